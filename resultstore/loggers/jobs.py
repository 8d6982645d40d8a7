"""A launcher's job that is under way in this process: the defaults that it gives loggers, and how it ends them."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from resultstore.db.location import StoreLocation
from resultstore.loggers.recorder import Recorder

_REMEMBERED = 8


@dataclass
class Job:
    read_config: Callable[[], dict[str, Any]]  # Not read until a logger needs it: the job may register resolvers first.
    folder: Path
    store: StoreLocation
    experiment: str
    trial: str
    # Each `SQLLogger` and its recorder. Weak, so that a dropped logger is ended as it is outside a job.
    opened: list[tuple[weakref.ref[Any], Recorder]] = field(default_factory=list)

    def trial_in(self, logdir: Any) -> str:
        """Loggers with folders of their own, such as one for each fold, are trials of their own."""
        folder = self.folder if logdir is None else Path(logdir).expanduser().resolve()
        return self.trial if folder == self.folder else f"{self.trial}/{folder.name}"


class _Opened(threading.local):
    """The latest attempts that this thread has opened, for a sweep that is told only afterwards of a trial's end."""

    def __init__(self) -> None:
        self.latest: deque[Opened] = deque(maxlen=_REMEMBERED)


class Opened(NamedTuple):
    recorder: Recorder
    has_own_name: bool  # Whether the script named its trial.


current: Job | None = None
_opened = _Opened()


def note_opened(recorder: Recorder, has_own_name: bool) -> None:
    _opened.latest.append(Opened(recorder, has_own_name))


def opened_since(moment: int) -> list[Opened]:
    return [one for one in _opened.latest if one.recorder.journal.started.at >= moment]


def filled(config: Any, logdir: Any, store: StoreLocation | None, experiment: Any, trial: Any) -> tuple[Any, ...]:
    """These arguments of `SQLLogger`, with the job's defaults in place of those that were not given."""
    if not (job := current):
        return config, logdir, store, experiment, trial
    return (
        job.read_config() if config is None else config,
        job.folder if logdir is None else logdir,
        job.store if store is None else store,
        job.experiment if experiment is None else experiment,
        job.trial_in(logdir) if trial is None else trial,
    )
