"""Keep what the process prints, and still print it.

Each stream keeps its identity and gets a `write` of ours, so output through an earlier reference, as a `logging`
handler's, is captured too. The descriptors are left alone: a pipe would hide the terminal, and lose a crash's output.

Under `resultstore run`, one process at a time takes the whole command's output from `run` instead.
"""

import ctypes
import itertools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resultstore.core.masking import Masker
from resultstore.db.locks import Lock
from resultstore.errors import LoggerClosedError
from resultstore.journal.events import CHILD
from resultstore.loggers import supervision
from resultstore.loggers.monitors import scheduler
from resultstore.loggers.monitors.screen import Screen
from resultstore.loggers.recorder import Recorder

if TYPE_CHECKING:
    from resultstore.loggers.monitors.relay import Relay

# An attempt's allowance, in characters. A short line counts as `LEAST_COST`, for its row.
BURST, PER_SECOND, LEAST_COST = 5_000_000, 500, 100
LAST_LINES = 100

_TICK = 0.5
_LOCK_TIMEOUT = 2.0
_LAST_READS = 10
_STREAMS = ("stdout", "stderr")

Printed = list[tuple[str, list[str]]]  # Lines, each run of them with its stream.


class _Listener:
    """One attempt's rate limit. Of a flood it keeps the first and last lines, and counts those between."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._allowance, self._at = float(BURST), time.monotonic()
        self._admitted: deque[tuple[str, list[str]]] = deque()
        self._last: deque[tuple[str, str]] = deque(maxlen=LAST_LINES)
        self._waiting = 0

    def admit(self, printed: Printed) -> None:
        now = time.monotonic()
        self._allowance, self._at = min(self._allowance + (now - self._at) * PER_SECOND, BURST), now
        for stream, lines in printed:
            count = 0
            while not self._waiting and count < len(lines) and (cost := _cost(lines[count])) <= self._allowance:
                self._allowance, count = self._allowance - cost, count + 1
            if count:
                self._admitted.append((stream, lines[:count]))
            self._waiting += len(lines) - count
            self._last.extend((stream, line) for line in lines[count:][-LAST_LINES:])

    def catch_up(self, ending: bool = False) -> None:
        cost = LEAST_COST + sum(_cost(line) for _, line in self._last)
        if not self._waiting or (cost > self._allowance and not ending):
            return
        if left_out := self._waiting - len(self._last):
            self._admitted.append((self._last[0][0], [f"[{left_out:,} lines left out]"]))
        self._admitted.extend((stream, [line]) for stream, line in self._last)
        self._allowance, self._waiting = self._allowance - cost, 0
        self._last.clear()

    def record(self) -> None:
        """Under the journal's lock, so that the attempt cannot end between taking a line and appending it."""
        with suppress(LoggerClosedError), self.recorder.journal.appending:
            while self._admitted:
                self.recorder.print_lines(*self._admitted.popleft())


class _Tap:
    """Stands in for one stream's `write`."""

    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self._name, self._write = stream, name, stream.write
        self._had_own = "write" in vars(stream)
        stream.write = self

    def __call__(self, text: Any) -> Any:
        # One stream may write to another, as a notebook's does, and our own work may warn.
        if _busy.is_set:
            return self._write(text)
        _busy.is_set = True
        try:
            written = self._write(text)
            with suppress(Exception):
                _console.on_write(self._name, text)
            return written
        finally:
            _busy.is_set = False

    def remove(self) -> None:
        if self._had_own:
            self._stream.write = self._write
        else:
            del self._stream.write


class _Busy(threading.local):
    is_set = False


class _CommandOutput:
    """The output that `run` relays, while this process has the lock on it."""

    def __init__(self, pipes: Path, lock: Lock) -> None:
        self.pipe, self._lock = supervision.Output(pipes), lock
        with suppress(AttributeError, OSError, ValueError, RuntimeError):  # Or a kill would take the buffered lines.
            sys.__stdout__.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    @classmethod
    def claim(cls) -> "_CommandOutput | None":
        with suppress(OSError):
            if (pipes := supervision.relayed_through()) and (
                lock := Lock(pipes / supervision.OUTPUT_LOCK)
            ).try_acquire():
                return cls(pipes, lock)
        return None

    def rest(self) -> Iterator[tuple[str, str]]:
        """Until the pipe stays empty, which it may never do while another process prints."""
        with suppress(Exception):
            ctypes.CDLL(None).fflush(None)  # What C libraries have printed.
            sys.__stdout__.flush()  # type: ignore[union-attr]
        for _ in range(_LAST_READS):
            time.sleep(supervision.RELAY_SECONDS)
            if not (pieces := list(self.pipe.take())):
                return
            yield from pieces

    def release(self) -> None:
        self.pipe.close()
        self._lock.release()


class _Console:
    def __init__(self, tapped: dict[int, Any], parents: list["Relay"], parent_attempts: set[str]) -> None:
        self.tapped, self.parents = tapped, parents
        self.parent_attempts = parent_attempts  # The attempts that listened when this process was forked.
        self.children: Relay | None = None
        self.command: _CommandOutput | None = None
        self.listeners: list[_Listener] = []
        self._latest_masker = Masker()
        self._screens = {name: Screen() for name in _STREAMS}
        self._lock = threading.RLock()

    @property
    def attempts(self) -> set[str]:
        return {listener.recorder.journal.attempt for listener in self.listeners}

    def add(self, recorder: Recorder) -> None:
        listener = _Listener(recorder)
        with self._lock:
            if not self.listeners:
                self._screens = {name: Screen() for name in _STREAMS}
                self._from_others()  # What children printed while nobody listened.
                self.command = None if self.tapped else _CommandOutput.claim()
            if not self.command and recorder.journal.started.kind == CHILD and supervision.relayed_through():
                return  # The process that it joins has its lines.
            self.listeners = [*self.listeners, listener]
            self.tap()
        if self.command:
            supervision.tell(supervision.LISTENS, recorder.journal.attempt)
            for secret in self._latest_masker.known:  # What was printed since that attempt ended comes to this one.
                recorder.masker.learn(secret)
            self._latest_masker = recorder.masker
        recorder.before_end.append(lambda: self._remove(listener))
        scheduler.schedule(self._tick, _TICK)

    def on_write(self, name: str, text: str) -> None:
        if not (self.listeners or self.parents) or not self._lock.acquire(timeout=_LOCK_TIMEOUT):
            return
        try:
            printed = lines_after(self._screens, name, text)
            if not printed and self.parents and text.endswith("\n") and text != "\n":
                printed = [(name, self._screens[name].above_cursor())]  # A forked child has no clock to settle it.
            self._deliver(printed)
        finally:
            self._lock.release()
        for listener in self.listeners if printed else ():
            listener.record()

    def _tick(self) -> float | None:
        with self._try_lock() as is_locked:
            if is_locked:
                self._deliver([(name, screen.settled()) for name, screen in self._screens.items()])
                self._admit(self._from_others())
                for listener in self.listeners:
                    listener.catch_up()
        for listener in self.listeners:
            listener.record()
        return _TICK if self.listeners else None

    def _remove(self, listener: _Listener) -> None:
        with self._try_lock() as is_locked:
            if is_locked:
                self._admit(self._from_others(ending=True))
                listener.admit([(name, screen.rest()) for name, screen in self._screens.items()])
                listener.catch_up(ending=True)
            self.listeners = [other for other in self.listeners if other is not listener]
            if not self.listeners and not self.parents:
                self._untap()
            if not self.listeners and (command := self.command):
                self.command = None
                command.release()
        listener.record()

    @contextmanager
    def _try_lock(self) -> Iterator[bool]:
        """Gives up rather than wait long. Journals are written outside it, as a holder of their locks may print."""
        is_locked = self._lock.acquire(timeout=_LOCK_TIMEOUT)
        try:
            yield is_locked
        finally:
            if is_locked:
                self._lock.release()

    def _deliver(self, printed: Printed) -> None:
        """This process's own lines. Its children send theirs to each of their ancestors themselves."""
        if printed := [(name, lines) for name, lines in printed if lines]:
            self._admit(printed)
            for relay, (name, lines) in itertools.product(self.parents, printed):
                with suppress(OSError):
                    relay.send(name, lines)

    def _admit(self, printed: Printed) -> None:
        for listener in self.listeners:
            if not listener.recorder.is_idle:
                listener.admit(printed)

    def _from_others(self, ending: bool = False) -> Printed:
        if self.command:
            pieces = self.command.rest() if ending else self.command.pipe.take()
            return [run for name, text in pieces for run in lines_after(self._screens, name, text)]
        received: Printed = []
        with suppress(OSError):
            received = self.children.receive() if self.children else []
        runs = itertools.groupby(received, lambda item: item[0])
        return [(name, [line for _, lines in run for line in lines]) for name, run in runs]

    def tap(self) -> None:
        for name in () if self.command else _STREAMS:
            for stream in (getattr(sys, name), getattr(sys, f"__{name}__")):
                with suppress(AttributeError, TypeError):  # There may be no stream, as under pythonw.
                    if not isinstance(stream.write, _Tap):
                        _Tap(stream, name)
                    self.tapped[id(stream)] = stream

    def _untap(self) -> None:
        """A tap stays, and only passes text on, where another library has put its own `write` over it."""
        tapped, self.tapped = self.tapped, {}
        for stream in tapped.values():
            if isinstance(stream.write, _Tap):
                stream.write.remove()


_busy = _Busy()
_console = _Console({}, [], set())


def capture(recorder: Recorder) -> None:
    """Until the attempt ends. A child attempt whose lines reach its parent's already gets none."""
    joins = recorder.journal.started.joins
    if joins not in _console.parent_attempts | _console.attempts and recorder.journal.attempt not in _console.attempts:
        _console.add(recorder)
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell and _before_cell not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", _before_cell)


def _before_cell(_: object) -> None:
    """After each cell, IPython puts back the `write` that a stream had before it."""
    if _console.listeners:
        _console.tap()


def lines_after(screens: dict[str, Screen], name: str, text: str) -> Printed:
    """The lines that this text ends. A bar that has finished on the other stream came first."""
    if not (lines := screens[name].write(text)):
        return []
    return [*((other, screen.above_cursor()) for other, screen in screens.items() if other != name), (name, lines)]


def _cost(line: str) -> int:
    return max(len(line), LEAST_COST)


def _before_fork() -> None:
    if _console.listeners and not (_console.children or _console.command):
        from resultstore.loggers.monitors.relay import Relay

        with suppress(OSError):
            _console.children = Relay()


def _relay_to_parent() -> None:
    global _console
    own = [_console.children] if _console.children and _console.listeners else []
    _console = _Console(_console.tapped, _console.parents + own, _console.parent_attempts | _console.attempts)


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_relay_to_parent)
