"""`ExperimentAnalysis`: Ray Tune's questions about a sweep, answered from a store."""

import copy
import math
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import pandas as pd

from resultstore.core import values
from resultstore.core.constants import EXPR_PARAM_FILE, EXPR_PROGRESS_FILE, EXPR_RESULT_FILE
from resultstore.core.pickling import public
from resultstore.core.text import printable
from resultstore.db.location import DEFAULT_FILE, StoreLocation, locate
from resultstore.errors import (
    CorruptStoreError,
    InvalidValueError,
    NotAStoreError,
    StoreNotFoundError,
    StoreVersionError,
    TuneError,
    not_found,
    warn,
)
from resultstore.loggers.flatten import flatten_dict, nest
from resultstore.query.overview import driver_record, overview, time_span
from resultstore.query.selection import Names
from resultstore.query.trials import Trial, load_trials
from resultstore.render import frames
from resultstore.storage.names import CONFIG_PREFIX, RESULT_PREFIX
from resultstore.store import Store

_Trainable = TypeVar("_Trainable")
_RAY_FILES = (
    "experiment_state*.json",
    *(f"*/{name}" for name in (EXPR_RESULT_FILE, EXPR_PROGRESS_FILE, EXPR_PARAM_FILE)),
)


@public
class ExperimentAnalysis:
    """Answers Ray Tune's questions about one sweep.

    The `get_best_*` methods rank trials by their last values, and raise as `Store.best` does.

    Args:
        experiment_path: The sweep's folder, a store's location or an open `Store`. A Ray Tune folder with no store
            is read into a temporary one, and is never written to.
        trials: What the attribute `trials` returns in place of the stored trials.
        experiment: Chooses within a store that has several.

    Attributes:
        store: The `Store` that it reads.

    Raises:
        TuneError: The path holds no experiment.
    """

    def __init__(
        self, experiment_path: Store | StoreLocation, trials: Iterable[Any] | None = None, *, experiment: Names = None
    ) -> None:
        self._opened = ExitStack()
        self._close = weakref.finalize(self, self._opened.close)
        self._given_trials = trials
        self._frame: pd.DataFrame | None = None
        self._experiment = experiment
        self.store = experiment_path if isinstance(experiment_path, Store) else self._open(experiment_path)
        with self.store.snapshot() as now:
            if not now.select(self._experiment).experiments:
                raise TuneError(f"The store {self.store.url} has no experiment yet. Log a trial first.")

    @property
    def trials(self) -> Any:
        """The `trials` argument, else the stored trials as they are now."""
        return list(self._stored().values()) if self._given_trials is None else self._given_trials

    def dataframe(self, refresh: bool = False) -> pd.DataFrame:
        """Return a row per trial: `trial_id`, `status`, `logdir`, last values and config. Cached until `refresh`."""
        if refresh or self._frame is None:
            self._frame = self._frame_of(self._stored())
        return self._frame

    def trial_dataframe(self, trial_id: str) -> pd.DataFrame:
        """Return a row per result of the trial with this `trial_id`. Raises `NotFoundError` for an unknown id."""
        stored = self._stored()
        if str(trial_id) not in stored:
            raise not_found("trial", trial_id, stored, "this experiment")
        return self._progress(stored[str(trial_id)])

    def get_all_trial_dataframes(self) -> dict[str, pd.DataFrame]:
        """Return every trial's `trial_dataframe`, by `trial_id`."""
        return {trial_id: self._progress(trial) for trial_id, trial in self._stored().items()}

    def get_best_info(self, metric: str, mode: str = "max", flatten: bool = True) -> dict[str, Any]:
        """Return the `dataframe()` row of the best trial by `metric` and `mode`; without `flatten`, nested."""
        best = self.store.best(metric, mode, experiment=self._experiment)
        stored = self._stored()
        place, (trial_id, trial) = next(
            (place, item)
            for place, item in enumerate(stored.items())
            if (item[1].experiment, item[1].name) == (best.experiment, best.trial)
        )
        if flatten:
            row = self._frame_of(stored).iloc[[place]].to_dict("records")[0]
            return {str(key): value for key, value in row.items()}
        return {**self._identity(trial_id, trial), "config": trial.config, "last_result": nest(trial.last_result)}

    def get_best_config(self, metric: str, mode: str = "max") -> dict[str, Any]:
        """Return the config of the best trial by `metric` and `mode`."""
        return self.store.best(metric, mode, experiment=self._experiment).config

    def get_best_logdir(self, metric: str, mode: str = "max") -> str | None:
        """Return the folder of the best trial by `metric` and `mode`, where it is now. None if it had none."""
        return self._where_now(self.store.best(metric, mode, experiment=self._experiment).logdir)

    def get_best_trainable(
        self, metric: str, trainable_cls: Callable[..., _Trainable], mode: str = "max"
    ) -> _Trainable:
        """Return `trainable_cls`, called with the `config` of the best trial by `metric` and `mode`."""
        return trainable_cls(config=self.get_best_config(metric, mode))

    def stats(self) -> dict[str, Any]:
        """Return `start_time` and `timestamp` (last update) in seconds, `num_trials`, and `trial_counts` by status."""
        with self.store.snapshot() as now:
            selection = now.select(self._experiment)
            started, updated = time_span(selection)
            recorded = driver_record(selection, "stats")
            counts = overview(selection, 1, 1).counts
        return {
            "start_time": started,
            "timestamp": updated,
            # Ray records a `timestamp` of minus infinity until its first checkpoint.
            **{
                key: value for key, value in recorded.items() if isinstance(value, int | float) and math.isfinite(value)
            },
            "num_trials": sum(counts.values()),
            "trial_counts": counts,
        }

    def runner_data(self) -> dict[str, Any]:
        """Return what the sweep's driver recorded; empty if nothing."""
        with self.store.snapshot() as now:
            return driver_record(now.select(self._experiment), "runner_data")

    def close(self) -> None:
        """Close the store, unless it was passed in open."""
        self._close()

    def __enter__(self) -> "ExperimentAnalysis":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, given: StoreLocation) -> Store:
        folder = _as_folder(given)
        try:
            store = self._opened.enter_context(Store(given))
        except (CorruptStoreError, StoreVersionError):
            raise
        except (StoreNotFoundError, NotAStoreError) as error:
            if not folder:
                raise TuneError(f"{locate(given)} is no experiment. {error}") from None
            return self._open_shared(folder) or self._import(folder)
        if folder:
            self._choose_by_name(store, folder)
        return store

    def _open_shared(self, folder: Path) -> Store | None:
        """With `RESULTSTORE_URL` set, a sweep's loggers leave no store in its folder."""
        if os.environ.get("RESULTSTORE_URL"):
            with suppress(StoreNotFoundError):
                store = self._opened.enter_context(Store())
                if self._choose_by_name(store, folder):
                    return store
        return None

    def _choose_by_name(self, store: Store, folder: Path) -> bool:
        """Narrow to the experiment that is named after the folder, if no other was asked for."""
        if self._experiment is None and folder.name in set(store.experiments()["experiment"]):
            self._experiment = folder.name
        return self._experiment is not None

    def _import(self, folder: Path) -> Store:
        if not any(next(folder.glob(pattern), None) for pattern in _RAY_FILES):
            raise TuneError(
                f"{folder} is no experiment: it has no store, and none of Ray Tune's {', '.join(_RAY_FILES)}. "
                "Give the folder that holds the trials' folders."
            )
        temporary = self._opened.enter_context(tempfile.TemporaryDirectory(prefix="resultstore-"))
        store = self._opened.enter_context(Store.create(temporary))
        try:
            skipped = store.import_logs(folder).skipped
        except InvalidValueError as error:
            raise TuneError(f"{folder} is no experiment that can be read. {error}") from error
        if skipped:
            from resultstore.importers.parsers.diagnostics import report_lines

            listed = "\n".join(report_lines(skipped)[:10])
            warn(printable(f"Parts of {folder} could not be read. The first:\n{listed}", keep_lines=True), stacklevel=4)
        return store

    def _stored(self) -> dict[str, Trial]:
        """By `trial_id`. Trials that share one go by their names, or else by `<experiment>/<name>`."""
        with self.store.snapshot() as now:
            trials = list(load_trials(now.select(self._experiment)).values())
        uses = Counter(name for trial in trials for name in {trial.trial_id, trial.name})
        return {
            next((id for id in (trial.trial_id, trial.name) if uses[id] == 1), f"{trial.experiment}/{trial}"): trial
            for trial in trials
        }

    def _progress(self, trial: Trial) -> pd.DataFrame:
        return self.store.progress(trial.name, experiment=trial.experiment)

    def _identity(self, trial_id: str, trial: Trial) -> dict[str, Any]:
        return {"trial_id": trial_id, "status": trial.status, "logdir": self._where_now(trial.logdir)}

    def _frame_of(self, stored: dict[str, Trial]) -> pd.DataFrame:
        identities = [self._identity(*item) for item in stored.items()]
        columns = {key: [identity[key] for identity in identities] for key in ("trial_id", "status", "logdir")}
        config = _by_key([values.flatten(trial.config) for trial in stored.values()])
        prefixed = {CONFIG_PREFIX + key: column for key, column in config.items()}
        ours = columns | prefixed
        for key, column in _by_key([trial.last_result for trial in stored.values()]).items():
            # Ray repeats the trial's id in each result, which needs no second column.
            if key in ours and all(value in (None, own) for value, own in zip(column, ours[key], strict=True)):
                continue
            while key in columns or key in prefixed:
                key = RESULT_PREFIX + key
            columns[key] = column
        columns |= prefixed
        columns |= {key: column for key, column in config.items() if key not in columns}
        return frames.frame(columns)

    def _where_now(self, logdir: str | None) -> str | None:
        """A trial's folder beside the store, if the two have been moved or copied together."""
        file = self.store.path
        if not logdir or not file:
            return logdir
        home, was = file.parent, Path(logdir)
        was_copied = any((folder / file.name).is_file() for folder in (was, was.parent))
        if was.is_dir() and (was.resolve().is_relative_to(home) or not was_copied):
            return logdir
        parts = PureWindowsPath(logdir).parts  # Splits a path of any system.
        for start in range(1, len(parts)):
            if (moved := home.joinpath(*parts[start:])).is_dir():
                return str(moved)
        # The tabular logger keeps its store inside the trial's folder.
        return str(home) if file.name == DEFAULT_FILE and (home / "log.txt").is_file() else logdir


def unnest_checkpoints(checkpoints: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return flat copies of `checkpoints`, Tune's trial dicts, with `config` and then `last_result` lifted up."""
    unnested = []
    for checkpoint in checkpoints:
        rest = copy.deepcopy(dict(checkpoint))
        lifted = [rest.pop(key) for key in ("config", "last_result") if isinstance(rest.get(key), Mapping)]
        unnested.append({key: value for part in (rest, *lifted) for key, value in flatten_dict(part).items()})
    return unnested


def _as_folder(given: StoreLocation) -> Path | None:
    if isinstance(given, str | os.PathLike) and os.path.isdir(expanded := os.path.expanduser(given)):
        return Path(os.path.abspath(expanded))
    return None


def _by_key(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {key: [row.get(key) for row in rows] for key in dict.fromkeys(key for row in rows for key in row)}
