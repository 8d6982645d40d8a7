"""The trial that a writer's folder stands for, which is the one that importing event files there would make."""

import os
import time
import weakref
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from resultstore.core import values
from resultstore.core.cells import config_digest
from resultstore.core.constants import SPLITS
from resultstore.core.masking import masked_config
from resultstore.core.statuses import TERMINATED, WORST_FIRST
from resultstore.db.location import locate
from resultstore.errors import LoggerClosedError, StoreUnavailableError, WarnOnce, warn
from resultstore.ingest.configs import current_config
from resultstore.integrations import _exits
from resultstore.integrations._configs import options_to_pickle
from resultstore.journal import events
from resultstore.loggers import jobs, recorder as recording
from resultstore.loggers.provenance import provenance
from resultstore.loggers.sql import SQLLogger, add_final, open_in_launch
from resultstore.storage.models import Attempt, Trial

MARKER = "events.resultstore"  # Where an event file would be. Removing it, or its folder, starts a run afresh.

_FLUSH_SECONDS, _FLUSH_BACKOFF_SECONDS = 1.0, 60.0


class Destination:
    """Where writers' values go. This base class drops them."""

    keeps_values = False

    def __init__(self) -> None:
        self.number_keys: set[str] = set()
        self._warn_once = WarnOnce(limit=100)

    def attach(self, writer: Any, purge_step: int | None) -> None:
        """A file writer opens."""

    def detach(self, writer: Any) -> None:
        """A file writer closes."""

    def fail(self, error: BaseException) -> None:
        """An exception leaves a writer's `with` block."""

    def add(self, result: dict[str, Any], step: int, at: float | None) -> None:
        """Values to join to the result at a step."""

    def add_final(self, scores: dict[str, Any], step: int | None) -> None:
        """Scores that stay off curves. With no step, they replace earlier ones."""

    def add_config(self, config: dict[str, Any]) -> None:
        """A config that was written as text."""

    def add_hparams(self, config: dict[str, Any], result: dict[str, Any], step: int | None, name: str | None) -> None:
        """A config with its scores."""
        self.add_config(config)
        if result:
            self.add_final(result, step)

    def flush(self) -> None:
        """Let readers see what was added."""

    def warn_once(self, key: str, message: str, stacklevel: int = 4) -> None:
        if self.keeps_values:
            self._warn_once(message, key, stacklevel)


class FolderTrial(Destination):
    """Shared by a process's writers in one folder and its `train`, `val` and so on, so that they make one attempt.

    In a folder that was written before, it opens only when it must: a config that comes first chooses the trial.
    """

    keeps_values = True
    _launch: str | None = None  # The first attempt that it opened.
    _was_unused: bool | None = None

    def __init__(self, folder: Path | None, options: dict[str, Any], was_unused: bool | None = None) -> None:
        """`was_unused` is given for a writer that makes event files, which mark the folder."""
        super().__init__()
        self._folder, self._options, self._was_unused = folder, options, was_unused
        self._writers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._logger: SQLLogger | None = None
        self._status = TERMINATED
        self._has_ended = self._is_idle = self._has_values = False
        self._config: dict[str, Any] = {}  # All that this launch has given.
        self._hparams: dict[str, Any] = {}  # What `add_hparams` has, flattened.
        self._may_continue = False  # Whether the trial may have an earlier launch's config.
        self._earlier: dict[str, Any] = {}  # That config, flattened, once it has been read.
        self._other_trials: dict[str, str] = {}  # By their configs' digests.
        self._next_flush = 0.0
        _trials.add(self)

    def __getstate__(self) -> dict[str, Any]:
        self.open_for_children()
        configs = {name: masked_config(vars(self)[name]) for name in ("_config", "_hparams", "_earlier")}
        logger, options = self._logger and self._logger.without_secrets(), options_to_pickle(self._options)
        return {**vars(self), **configs, "_logger": logger, "_options": options, "_writers": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _writers=weakref.WeakSet())

    def takes(self, prefix: str) -> bool:
        """Whether a new writer joins this launch. If it replaces a writer that has logged, it starts the next."""
        prefixes = [writer.prefix for writer in self._writers]
        return bool(prefixes) and not (self._has_values and prefix in prefixes)

    def attach(self, writer: Any, purge_step: int | None) -> None:
        cut = None if purge_step is None else {f"{writer.prefix}*": int(purge_step) - 1}
        with recording.opening_lock:
            is_fresh = self._folder is not None and self._mark(self._folder, writer.prefix)
            self._writers.add(writer)
            if self._logger:
                if self._is_idle:
                    self._is_idle = False
                    self._opened().recorder.log(events.Reopened(events.now()))
                if cut:
                    self._opened().rewind(cut)
            elif cut:
                self._open(resume_from=cut)
            elif (
                jobs.current
                or self._has_ended
                or self._options.keys() & {"config", "resume_from", "if_exists", "fork_from"}
            ):
                self._open()
            elif is_fresh:
                # Of several ranks, any may be the one that finds the folder empty.
                self._open(if_exists="new" if (provenance() or {}).get("rank") is None else "auto")

    def detach(self, writer: Any) -> None:
        with recording.opening_lock:
            self._writers.discard(writer)
            if self._writers or not (logger := self._logger):
                return
            status, self._status = self._status, TERMINATED
            # Some scripts close their writer at every step, and each attempt would slow the next.
            self._is_idle = self._has_ended and status == TERMINATED and not self._is_closed()
            if self._is_idle:
                logger.recorder.log(events.Ended(events.now(), TERMINATED, events.IDLE))
            else:
                self._logger, self._has_ended = None, True
        if self._is_idle:
            self.flush()
        else:
            logger.close(status)

    def fail(self, error: BaseException) -> None:
        self._status = min(self._status, self._opened().recorder.status_after(error), key=WORST_FIRST.index)

    def add(self, result: dict[str, Any], step: int, at: float | None) -> None:
        self._has_values = True
        try:
            (self._logger or self._opened()).add_to_step(result, step, at=at)
        except LoggerClosedError:
            self._opened().add_to_step(result, step, at=at)

    def add_final(self, scores: dict[str, Any], step: int | None) -> None:
        self._has_values = True
        add_final(self._opened(), scores, step)

    def add_config(self, config: dict[str, Any]) -> None:
        """A key keeps its first value, as it does in an import."""
        new = {key: value for key, value in config.items() if key not in self._config}
        if differing := _differing(self._earlier_config(), new):
            self.warn_once(
                "config",
                f"Trial {self._opened().trial!r} keeps the config of an earlier launch into its folder, although this "
                f"one differs in {differing}. Give each config a log_dir of its own.",
            )
        elif new:
            self._configure(new)

    def add_hparams(self, config: dict[str, Any], result: dict[str, Any], step: int | None, name: str | None) -> None:
        """A sweep may give one writer many configs, and one config never gets another's scores."""
        if differing := _differing(self._hparams, config) or _differing(self._earlier_config(), config):
            self._add_other_trial(config, result, step, name, differing)
            return
        self._hparams |= values.flatten(config)
        self._configure(config)
        if result:
            self.add_final(result, step)

    def flush(self) -> None:
        """The values are safe already, so a store that is slow to take them is not waited for at every step."""
        if self._logger and time.monotonic() >= self._next_flush:
            try:
                self._logger.flush(_FLUSH_SECONDS)
            except StoreUnavailableError:
                self._next_flush = time.monotonic() + _FLUSH_BACKOFF_SECONDS

    def open_for_children(self) -> None:
        """Open before a fork or a pickle, so that children join this attempt and do not count in the status."""
        if self._writers and not self._logger:
            self._opened()

    def _opened(self) -> SQLLogger:
        with recording.opening_lock:
            if self._logger and not self._is_closed():
                return self._logger
            self._may_continue |= "config" not in self._options
            return self._open()

    def _is_closed(self) -> bool:
        """The end of a launcher's job closes its loggers."""
        try:
            return not (self._logger and self._logger.recorder)
        except LoggerClosedError:
            return True

    def _open(self, **defaults: Any) -> SQLLogger:
        options = {"logdir": self._folder, **defaults, **self._options}
        self._logger = logger = open_in_launch(self._launch, None, **options)
        _exits.follow(logger.recorder)
        self._launch = self._launch or logger.recorder.journal.attempt
        names = {"store": logger.recorder.location.url, "experiment": logger.experiment, "trial": logger.trial}
        self._options |= {
            **names,
            "if_exists": "append",
            "config": None,
            "tags": None,
            "code": False,
            "fork_from": None,
        }
        self._options.pop("resume_from", None)
        return logger

    def _configure(self, config: dict[str, Any]) -> None:
        with recording.opening_lock:
            if self._logger or "config" in self._options:
                self._opened().add_config(config)
            else:
                self._open(config=config)
            self._config |= config

    def _earlier_config(self) -> dict[str, Any]:
        if self._may_continue and self._logger:
            self._may_continue, recorder = False, self._opened().recorder
            self.flush()  # A rerun has left for a trial of its own, once the store has its results.
            attempt = recorder.journal.started.joins or recorder.journal.attempt
            with suppress(StoreUnavailableError), recorder.writer.database.read() as conn, Session(conn) as session:
                if trial := session.scalar(select(Trial).join(Attempt).where(Attempt.uid == attempt)):
                    self._earlier = values.flatten(current_config(conn, trial) or {})
        return self._earlier

    def _add_other_trial(
        self, config: dict[str, Any], result: dict[str, Any], step: int | None, name: str | None, differing: str
    ) -> None:
        own, digest = self._opened().trial, config_digest(config)
        known = self._other_trials.get(digest)
        options = {"trial": known or f"{own}/{name or 'hparams'}", "if_exists": "append" if known else "new"}
        with SQLLogger(**{**self._options, **options, "config": config, "system": False, "console": False}) as other:
            if result:
                add_final(other, result, step)
        self._other_trials[digest] = other.trial
        self.warn_once(
            "hparams",
            f"Trial {own!r} has another value for {differing}, so add_hparams made the trial {other.trial!r}, as it "
            f"will for each further config. Other calls still go to {own!r}: give each config a log_dir of its own.",
            stacklevel=5,
        )

    def _mark(self, folder: Path, prefix: str) -> bool:
        """Whether this is the first writer in the folder."""
        if self._was_unused is not None:
            return self._was_unused
        with suppress(OSError):
            (folder / prefix).mkdir(parents=True, exist_ok=True)
            if (folder / prefix / MARKER).exists():
                return False
            is_fresh = is_unused(folder)
            store = locate(self._options.get("store") or (jobs.current.store if jobs.current else None), folder.parent)
            with open(folder / prefix / MARKER, "x", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"What was logged here is in {store}\n")
            return is_fresh
        return False


_trials: "weakref.WeakSet[FolderTrial]" = weakref.WeakSet()
_latest: "weakref.WeakValueDictionary[Hashable, FolderTrial]" = weakref.WeakValueDictionary()


# While a run of the stand-in for wandb syncs TensorBoard, it takes the values of new writers.
redirect: Callable[[Any], tuple[Destination, str]] | None = None


def destination_of(log_dir: Any, options: Mapping[str, Any], was_unused: bool | None = None) -> tuple[Destination, str]:
    """The folder's trial, or the run that syncs it, and what goes before the tags of a writer in it."""
    if redirect and not options:
        return redirect(log_dir)
    options, given = dict(options), os.fspath(log_dir)
    is_url, folder, prefix = "://" in given, trial_folder(given), split_prefix(_path(given))
    is_placed = options.get("store") or os.environ.get("RESULTSTORE_URL") or jobs.current
    if is_url:
        experiment = os.environ.get("RESULTSTORE_EXPERIMENT") or folder.parent.name or None
        options = {"experiment": experiment, "trial": folder.name or None, **options}
    elif not is_placed and _must_hold_its_store(folder):
        options["store"] = f"{folder}{os.sep}"
    store = locate(options.get("store"), None if is_url else folder.parent)
    if is_url and not is_placed:
        warn(f"A store cannot be written at {given}, so the results go to {store}. Set RESULTSTORE_URL to choose.", 3)
    key = folder, store, options.get("experiment"), options.get("trial"), jobs.current and jobs.current.folder
    with recording.opening_lock:
        if not (trial := _latest.get(key)) or not trial.takes(prefix):
            trial = _latest[key] = FolderTrial(None if is_url else folder, options, was_unused)
    return trial, prefix


def trial_folder(log_dir: Any) -> Path:
    folder = _path(log_dir)
    return folder.parent if split_prefix(folder) else folder


def is_unused(folder: Path) -> bool:
    """Whether no writer has written in a trial's folder."""
    with suppress(OSError):
        parts = [folder, *(part for part in folder.iterdir() if part.name.lower() in SPLITS and part.is_dir())]
        return not any(name == MARKER or "tfevents" in name for part in parts for name in os.listdir(part))
    return not os.path.exists(folder)


def is_open(folder: Path) -> bool:
    return any(trial._folder == folder and trial._logger for trial in list(_trials))


def _path(log_dir: Any) -> Path:
    given = os.fspath(log_dir)
    return Path(given.partition("://")[2] if "://" in given else os.path.abspath(os.path.expanduser(given)))


def split_prefix(folder: Path) -> str:
    """What goes before the tags of a writer in a folder such as `train`."""
    return f"{folder.name}/" if folder.name.lower() in SPLITS else ""


def _must_hold_its_store(folder: Path) -> bool:
    """Whether the folder above is not the script's to write in, or lies outside the volume that it was given."""
    is_closed = folder.parent.exists() and not os.access(folder.parent, os.W_OK)
    return is_closed or os.path.ismount(folder) or Path.cwd().is_relative_to(folder.resolve())


def _differing(known: Mapping[str, Any], config: dict[str, Any]) -> str:
    """The keys that have another value, for a message. Scripts turn into text what the plugin cannot hold."""
    known, given = masked_config(dict(known)), masked_config(values.flatten(config))
    pairs = ((key, known[key], value) for key, value in given.items() if key in known)
    return ", ".join([repr(key) for key, old, new in pairs if old != new and str(old) != str(new)][:10])


def _open_for_children() -> None:
    for trial in list(_trials):
        trial.open_for_children()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_open_for_children)
