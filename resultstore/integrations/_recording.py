"""What the adapters share: when a framework's training opens, continues and ends an attempt."""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from resultstore.core import values
from resultstore.core.masking import masked_config
from resultstore.core.statuses import FOLLOW_UP, TERMINATED, TRAINING
from resultstore.db.location import portable
from resultstore.errors import InvalidTypeError, InvalidValueError, MissingExtraError
from resultstore.integrations._checkpoints import Checkpoints
from resultstore.integrations._configs import options_to_pickle, storable
from resultstore.loggers import jobs
from resultstore.loggers.sql import SQLLogger, open_in_launch

Folder = str | os.PathLike[str] | None

_OPTIONS = list(inspect.signature(SQLLogger).parameters)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes around an adapter's imports of its framework."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError.of(f"resultstore.integrations.{extra}", extra) from error


def check_options(options: Mapping[str, Any], taker: str) -> None:
    """Refuse unknown options now, since `SQLLogger` may get them much later."""
    if unknown := options.keys() - _OPTIONS:
        raise InvalidTypeError(f"Unknown argument {min(unknown)!r}. {taker} takes {', '.join(_OPTIONS)}.")


def sweep_config(config: Any) -> dict[str, Any]:
    """The config that all trials of a sweep share. Bad arguments raise here, before any trial has run."""
    if isinstance(config, SQLLogger):
        raise InvalidTypeError("A logger is one trial, and a sweep has many. Pass store= and experiment= instead.")
    return {} if config is None else values.plain_config(config)


def evaluation(dataset: str, metric: str, value: float, deviation: float | None = None) -> dict[str, float]:
    """One score of a boosting round. Cross-validation's mean takes the plain key, so that one query serves both."""
    key = f"{dataset}/{metric}"
    return {key: value} if deviation is None else {key: value, f"{key}-std": deviation}


class _OpenTrainings(threading.local):
    """This thread's trainings whose end has not been seen. Most frameworks tell a callback of no exception."""

    def __init__(self) -> None:
        self.recordings: list[Recording] = []


_open_trainings = _OpenTrainings()


class Recording:
    """One adapter's trial. It opens no logger until it is used, so it can be pickled and sent to any rank.

    A logger that the user opened is written to and never closed: its `with` block owns the status.
    """

    follows_up = False  # Whether what is logged outside a training is known to be no training, as a test is.
    _launch: str | None = None  # The first attempt that it opened in its trial.

    def __init__(self, config: Any, logdir: Folder, options: Mapping[str, Any]) -> None:
        check_options(options, "An adapter")
        self.borrowed = config if isinstance(config, SQLLogger) else None
        if self.borrowed and (options or logdir is not None):
            raise InvalidValueError("An open logger has its store and trial already. Pass it with no other argument.")
        own = self.borrowed.config if self.borrowed else config
        if own is None and jobs.current:
            own = jobs.current.read_config()
        self.options: dict[str, Any] = {"logdir": logdir, **options, "store": portable(options.get("store"))}
        self.trial: str | None = None
        self.is_training = False
        self._finished: Callable[[], bool] | None = None
        self._checkpoints: Checkpoints | None = None
        self._own_config = {} if own is None else values.plain_config(own)
        self._config = self._ended_config = self._own_config
        self._attempt: SQLLogger | None = None
        self._earlier_exception: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle may be saved, as in an XGBoost estimator, so it holds no secret."""
        configs = {name: masked_config(vars(self)[name]) for name in ("_own_config", "_config", "_ended_config")}
        loggers = {name: (one := vars(self)[name]) and one.without_secrets() for name in ("borrowed", "_attempt")}
        return {**vars(self), **configs, **loggers, "options": options_to_pickle(self.options), "_checkpoints": None}

    def start(
        self, config: Mapping[str, Any], resume_step: int | None = None, has_finished: Callable[[], bool] | None = None
    ) -> None:
        """A training starts, from a checkpoint if `resume_step` is the last step that it does not redo.

        `has_finished` stands in for the hook of a framework that does not say when it has ended.
        """
        for other in list(_open_trainings.recordings):
            if other is self or other._is_ended_by(self):
                other._abandon()
        self.end()
        merged = self._merged(config)
        if resume_step is None and merged != self._ended_config:
            self.trial = self._launch = None
        self._config, self.is_training, self.follows_up = merged, True, True
        if self.borrowed:
            if resume_step is not None:
                self.borrowed.rewind(resume_step)
            self.borrowed.update_config(merged)
            return
        recorder = self._open(resume_step).recorder
        recorder.in_training = True
        recorder.has_finished = self._finished = has_finished
        self._earlier_exception = id(getattr(sys, "last_value", None))
        _open_trainings.recordings.append(self)

    def configure(self, config: Mapping[str, Any]) -> None:
        """Add to the framework's part of the config."""
        self._config = self._merged({**self._config, **storable(config)})
        if logger := self.borrowed or self._attempt:
            logger.update_config(self._config)

    def keep_stored_config(self) -> None:
        """For a follow-up whose own config differs from that of the training, which its trial is to keep."""
        self._config = {}

    def logger(self) -> SQLLogger:
        """After an end, such as for a test that follows training, this opens the trial's next attempt."""
        return self.borrowed or self._attempt or self._open()

    def log(self, result: Mapping[str, Any], step: int | None) -> None:
        self.log_at(result, step, version=step)

    def log_at(self, result: Mapping[str, Any], step: int | None, version: int | None) -> None:
        """For a framework whose steps do not say which weights gave a result. `Checkpoints` says what a version is."""
        if self.is_training and step is not None and version is not None:
            self._own_checkpoints().logged(step, version)
        self.logger().on_result(result, step)

    def saved(self, path: str | os.PathLike[str], version: int, is_reused: bool = False) -> None:
        """The framework has saved a checkpoint."""
        if self.is_training:
            self._own_checkpoints().saved(os.fspath(path), version, is_reused)

    def rewind(self, steps: Mapping[str, int]) -> None:
        if not self._resumes_by_key():
            self.logger().rewind(steps)

    def end(self, status: str = TERMINATED) -> None:
        if attempt := self._release():
            attempt.close(status)

    def end_if_finished(self) -> None:
        if self._has_finished():
            self.end()

    def end_by(self, error: BaseException | None) -> None:
        """End a training that was cut short, by this exception if it is known."""
        if attempt := self._release():
            attempt.recorder.in_training = True
            attempt.close(attempt.recorder.status_after(error))

    def _merged(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return storable({**storable(config), **self._own_config})

    def _open(self, resume_step: int | None = None) -> SQLLogger:
        options = dict(self.options)
        if self.trial:
            options.update(trial=self.trial, if_exists="append", resume_from=None, fork_from=None)
        if resume_step is not None:
            options["resume_from"] = self.options["resume_from"] if self._resumes_by_key() else resume_step
        role = TRAINING if self.is_training else FOLLOW_UP if self.follows_up else None
        self._attempt = open_in_launch(self._launch, role, config=self._config or None, **options)
        self.trial, self._launch = self._attempt.trial, self._launch or self._attempt.recorder.journal.attempt
        return self._attempt

    def _own_checkpoints(self) -> Checkpoints:
        recorder = self.logger().recorder
        if not self._checkpoints or self._checkpoints.recorder is not recorder:
            self._checkpoints = Checkpoints(recorder)
        return self._checkpoints

    def _release(self) -> SQLLogger | None:
        checkpoints, self._checkpoints = self._checkpoints, None
        if checkpoints and self.borrowed and checkpoints.recorder.is_open_here:
            checkpoints.finish()
        if self in _open_trainings.recordings:
            _open_trainings.recordings.remove(self)
        if self._attempt:
            self._ended_config = self._config
        attempt, self._attempt, self._finished = self._attempt, None, None
        self.is_training = False
        return attempt

    def _resumes_by_key(self) -> bool:
        """A `resume_from` for several keys says more than a checkpoint can."""
        return isinstance(self.options.get("resume_from"), Mapping)

    def _has_finished(self) -> bool:
        return bool(self._finished and self._finished())

    def _is_ended_by(self, new: "Recording") -> bool:
        """Whether this training is over, given that its thread starts another."""
        if self._has_finished():
            return True
        same = all(self.options.get(key) == new.options.get(key) for key in ("store", "experiment", "trial", "logdir"))
        return same and bool(new.options.get("trial") or new.options["logdir"])

    def _abandon(self) -> None:
        # A retry may run inside the `except` block, and a notebook keeps what its last cell raised.
        printed = getattr(sys, "last_value", None)
        self.end_by(sys.exc_info()[1] or (printed if id(printed) != self._earlier_exception else None))
