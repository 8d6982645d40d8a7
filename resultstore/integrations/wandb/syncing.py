"""What a process gives to TensorBoard's writers also goes to its open run, at the writers' own steps.

That is `sync_tensorboard`, and it is always so under `resultstore run`.
"""

import importlib
import math
import os
import sys
import threading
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

# Before a key that both give, with other values at other steps: for the writer's, and for those of `wandb.log`.
WRITERS_APART, WANDB_APART = "tensorboard/", "wandb/"

_HOLD_SECONDS = 1.0
_SINGLE_PRECISION = 1e-6  # An event has 32 bits.


class _Run(Protocol):
    config: Config
    on_log: Callable[[Mapping[str, Any], int], Mapping[str, Any]] | None

    def take_logdir(self, folder: Path) -> None: ...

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
    and the values of keys that both have given. If W&B comes later than that, the key's curve is the writer's.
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
        self._own: set[str] = set()  # The keys whose curves the writers have begun.
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RunDestination, (self.run, self._is_asked)

    def open(self, logdir: Any) -> tuple[trials.Destination, str]:
        """With what goes before a writer's tags. Only the first folder's have nothing."""
        folder = Path(os.path.abspath(logdir))
        if not self._first:
            self._first, self.run.on_log = folder, self._on_log
            self._on_log(*self.run.logged())
            self.run.take_logdir(trials.trial_folder(logdir))
        if folder == self._first:
            return self, trials.split_prefix(folder)
        place = folder.relative_to(self._first).as_posix() if folder.is_relative_to(self._first) else folder.name
        return self, f"{place}/"

    def add(self, result: dict[str, Any], step: int, at: float | None) -> None:
        with self._lock:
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
            self.run.config._add_written(config)

    def release_all(self) -> None:
        """At an attempt's end the journal is locked, and a thread that holds our lock may be waiting for it."""
        if self._held and self._lock.acquire(timeout=_HOLD_SECONDS):
            try:
                self._release_those_due(math.inf)
            finally:
                self._lock.release()

    def _on_log(self, data: Mapping[str, Any], step: int | None) -> Mapping[str, Any]:
        """What is to be stored of a call."""
        with self._lock:
            for key, value in (flat := flatten(data)).copy().items():
                logged, written = _Value(value, step), self._written.get(key)
                if key in self._own:
                    data = flat
                    del flat[key]
                    flat |= {} if written and written.repeats(logged) else {WANDB_APART + key: value}
                    continue
                self._logged[key] = logged
                if written and key in self._held and written.repeats(logged):
                    self._pair(key)
        return data

    def _pair(self, key: str) -> None:
        logged, self._logged[key] = self._logged[key], None
        self._held.pop(key, None)
        if logged and logged.step == self._written[key].step:
            self._in_step.add(key)

    def _release_those_due(self, now: float | None = None) -> float | None:
        with self._lock:
            for key in [key for key, due in self._held.items() if due <= (now or time.monotonic())]:
                self._release(key)
            return _HOLD_SECONDS / 2 if self._held else None

    def _release(self, key: str) -> None:
        if self._held.pop(key, None):
            self._store(key)

    def _store(self, key: str) -> None:
        value, step, at = self._written[key]
        name = WRITERS_APART + key if key in self._logged and key not in self._in_step else key
        if key not in self._logged:
            self._own.add(key)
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
        from resultstore.integrations.tensorboard import real_writers

        for name in real_writers.WRITERS:
            with suppress(ImportError):
                real_writers.hear(importlib.import_module(name).EventFileWriter)
        if "tensorflow" in sys.modules:
            warn_once(
                "sync_tensorboard does not hear TensorFlow's writers. Use resultstore's Keras adapter, or bring their "
                "files in with `resultstore import --follow`."
            )


def _new_lock_in_child() -> None:
    if _current:
        _current._lock, _current._held = threading.RLock(), {}


def stop(run: _Run) -> None:
    global _current
    if _current and _current.run is run:
        _current.release_all()
        _current = trials.redirect = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock_in_child)
