"""What a process gives to TensorBoard's writers also goes to its open run, at the writers' own steps.

That is `sync_tensorboard`, and it is always so under `resultstore run`.
"""

import importlib
import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from resultstore.core.values import flatten
from resultstore.errors import LoggerClosedError
from resultstore.integrations.tensorboard import trials
from resultstore.integrations.wandb.errors import warn_once
from resultstore.integrations.wandb.mappings import Config
from resultstore.loggers import recorder as recording
from resultstore.loggers.monitors import scheduler

APART = "tensorboard/"  # Before a key that `wandb.log` gives too, at other steps.

_HOLD_SECONDS = 1.0
_SINGLE_PRECISION = 1e-6  # An event has 32 bits.


class _Run(Protocol):
    config: Config
    on_log: Callable[[Mapping[str, Any], int], object] | None

    def logged(self) -> tuple[dict[str, Any], int | None]: ...

    def add(self, data: dict[str, Any], step: int, at: float | None) -> None: ...

    def add_final(self, scores: dict[str, Any], step: int | None) -> None: ...


class _Value(NamedTuple):
    value: Any
    step: int | None
    at: float | None = None

    def repeats(self, other: "_Value | None") -> bool:
        if other is None or not isinstance(self.value, float) or not isinstance(other.value, int | float):
            return other is not None and not isinstance(self.value, float)  # Media are encoded differently.
        return math.isclose(self.value, other.value, rel_tol=_SINGLE_PRECISION) or f"{self.value}" == f"{other.value}"


class RunDestination(trials.Destination):
    """A value that `wandb.log` is given too is stored once, as W&B would have it.

    Either call may come first. So where W&B may be next, a writer's value waits for a moment: a key's first value,
    and the values of keys that both have given.
    """

    keeps_values = True

    def __init__(self, run: _Run, is_asked: bool) -> None:
        super().__init__()
        self.run, self._is_asked = run, is_asked
        self._first: Path | None = None
        self._logged: dict[str, _Value | None] = {}  # W&B's latest value of each key, until a writer has repeated it.
        self._written: dict[str, _Value] = {}
        self._held: dict[str, float] = {}  # When each key's written value is due.
        self._in_step: set[str] = set()  # The keys that both give at the same steps.

    def __reduce__(self) -> tuple[Any, ...]:
        return RunDestination, (self.run, self._is_asked)

    def open(self, logdir: Any) -> tuple[trials.Destination, str]:
        """With what goes before a writer's tags. Only the first folder's have nothing."""
        folder = Path(os.path.abspath(logdir))
        if not self._first:
            self._first, self.run.on_log = folder, self._on_log
            self._on_log(*self.run.logged())
        if folder == self._first:
            return self, trials.split_prefix(folder)
        return (
            self,
            f"{folder.relative_to(self._first).as_posix() if folder.is_relative_to(self._first) else folder.name}/",
        )

    def add(self, result: dict[str, Any], step: int, at: float | None) -> None:
        with recording.opening_lock:
            for key, value in result.items():
                self._release(key)
                is_new, written = key not in self._written, _Value(value, step, at)
                self._written[key] = written
                if written.repeats(self._logged.get(key)):
                    self._pair(key)
                elif key in self._logged or (is_new and (self._logged or not self._is_asked)):
                    if not self._held:
                        scheduler.schedule(self._release_those_due, _HOLD_SECONDS)
                    self._held[key] = time.monotonic() + _HOLD_SECONDS
                else:
                    self._store(key)

    def add_final(self, scores: dict[str, Any], step: int | None) -> None:
        with suppress(LoggerClosedError):
            self.run.add_final(scores, step)

    def add_config(self, config: dict[str, Any]) -> None:
        with suppress(LoggerClosedError):
            self.run.config.setdefaults(config)

    def release_all(self) -> None:
        self._release_those_due(math.inf)

    def _on_log(self, data: Mapping[str, Any], step: int | None) -> None:
        with recording.opening_lock:
            for key, value in flatten(data).items():
                self._logged[key] = logged = _Value(value, step)
                if key in self._held and self._written[key].repeats(logged):
                    self._pair(key)
                elif key in self._written and self._written[key].step == step:
                    self._in_step.add(key)

    def _pair(self, key: str) -> None:
        logged, self._logged[key] = self._logged[key], None
        self._held.pop(key, None)
        if logged and logged.step == self._written[key].step:
            self._in_step.add(key)

    def _release_those_due(self, now: float | None = None) -> float | None:
        with recording.opening_lock:
            for key in [key for key, due in self._held.items() if due <= (now or time.monotonic())]:
                self._release(key)
            return _HOLD_SECONDS / 2 if self._held else None

    def _release(self, key: str) -> None:
        if self._held.pop(key, None):
            self._store(key)

    def _store(self, key: str) -> None:
        value, step, at = self._written[key]
        name = APART + key if key in self._logged and key not in self._in_step else key
        with suppress(LoggerClosedError):  # A writer may outlast its run.
            self.run.add({name: value}, step or 0, at)


_current: RunDestination | None = None


def start(run: _Run, recorder: recording.Recorder, is_asked: bool) -> None:
    global _current
    if not (_current and _current.run is run):
        _current = RunDestination(run, is_asked)
        trials.redirect = _current.open
        recorder.before_end.append(_current.release_all)
    if is_asked:
        from resultstore.integrations.tensorboard import hearing

        for name in hearing.WRITERS:
            with suppress(ImportError):
                hearing.hear(importlib.import_module(name).EventFileWriter)
        if "tensorflow" in sys.modules:
            warn_once(
                "sync_tensorboard does not hear TensorFlow's writers. Use resultstore's Keras adapter, or bring their "
                "files in with `resultstore import --follow`."
            )


def stop(run: _Run) -> None:
    global _current
    if _current and _current.run is run:
        _current.release_all()
        _current = trials.redirect = None
