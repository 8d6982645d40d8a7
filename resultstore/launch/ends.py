"""Give the attempts that a command left open their true end, and the output that nobody else has stored."""

import signal
from collections.abc import Iterator
from dataclasses import dataclass

from resultstore.core.masking import Masker
from resultstore.core.statuses import CRASHED, ERROR, INTERRUPTED, TERMINATED
from resultstore.db.location import Location, locate
from resultstore.db.locks import is_free
from resultstore.journal import events, records
from resultstore.journal.appender import Journal
from resultstore.journal.secrets import masked_event
from resultstore.journal.segments import lock_path
from resultstore.launch.outcome import Finished
from resultstore.loggers import supervision
from resultstore.loggers.monitors.console import lines_after
from resultstore.loggers.monitors.screen import Screen

ENDED_BY = "run"

_LAST_SEGMENT = 999_999  # Its events follow all that the attempt's own process wrote.
_LAST_LINES = 1000
_SHELL_SIGNALS = 128  # A shell adds the signal that killed its last command to this.
_INTERRUPTING = {signal.SIGINT, signal.SIGTERM}


@dataclass
class Attempt:
    uid: str
    pid: int
    location: Location
    offline: bool
    started: events.Started
    end: events.Ended | None = None  # As its own process gave it.

    @property
    def is_alive(self) -> bool:
        return not all(is_free(lock_path(folder, self.uid)) for folder in self.location.journal_folders)


def settle(finished: Finished, store: str) -> list[Attempt]:
    """Write the ends to journals, so that they wait there for a store that is down, as results do."""
    attempts: dict[str, Attempt] = {}
    masker, listener, default = Masker.of_process(), None, locate(store)
    for kind, first, *rest in finished.news:
        if kind == supervision.OPENED:
            pid, where, offline, at, experiment, trial, of_kind = rest
            location = default if where == str(default) else locate(where)
            attempts[first] = Attempt(
                first, pid, location, offline, events.Started(at, experiment, trial, kind=of_kind)
            )
        elif kind == supervision.ENDED and first in attempts:
            attempts[first].end = events.Ended(rest[2], *rest[:2])
        elif kind == supervision.WITHDRAWN:
            attempts.pop(first, None)
        elif kind == supervision.LISTENS:
            listener = first
        elif kind == supervision.SECRET:
            masker.learn(first)
    for attempt in attempts.values():
        added = list(_last_lines(finished.output) if attempt.uid == listener else ())
        added += _true_end(attempt, finished) if attempt.started.kind == events.RUN else ()
        if added and not attempt.is_alive:
            _append(attempt, [masked_event(event, masker) for event in added])
    return list(attempts.values())


def _true_end(attempt: Attempt, finished: Finished) -> list[events.Event]:
    """The command's end says nothing of a process that had gone before the command started another."""
    status, is_command, now = finished.status, attempt.pid == finished.pid, events.now()
    if attempt.end:
        # An exit handler is not told the exit code.
        if not (is_command and status > 0 and attempt.end[1:] == (TERMINATED, "exit")):
            return []
    elif not is_command and (not status or attempt.pid not in finished.latest):
        return []
    number = -status if status < 0 else 0 if is_command else max(status - _SHELL_SIGNALS, 0)
    number = number if number in signal.valid_signals() else 0
    if not status:
        return [events.Ended(now, TERMINATED, ENDED_BY)]
    if not is_command and not number and finished.ran_out_of_memory:
        number = signal.SIGKILL  # A launcher such as torchrun has an exit code of its own.
    if number in _INTERRUPTING or (not number and not is_command and finished.signals & _INTERRUPTING):
        return [events.Ended(now, INTERRUPTED, ENDED_BY)]
    if number == signal.SIGKILL and finished.ran_out_of_memory:
        failure = events.Failed(now, "OutOfMemory", "The system ran out of memory, and killed it with SIGKILL.", None)
    elif number:
        name = next((one.name for one in signal.Signals if one == number), f"signal {number}")
        failure = events.Failed(now, name, f"The process was killed by {name}.", None)
    else:
        failure = events.Failed(now, "SystemExit", f"The command ended with exit code {status}.", None)
    return [failure, events.Ended(now, CRASHED if number else ERROR, ENDED_BY)]


def _last_lines(output: list[tuple[str, str]]) -> Iterator[events.Event]:
    screens = {"stdout": Screen(), "stderr": Screen()}
    runs = [run for stream, text in output for run in lines_after(screens, stream, text)]
    runs += [(stream, screen.rest()) for stream, screen in screens.items()]
    lines = [(stream, line) for stream, some in runs for line in some]
    if (left_out := len(lines) - _LAST_LINES) > 0:
        lines[:left_out] = [(lines[0][0], f"[{left_out:,} lines left out]")]
    return (events.Printed(events.now(), stream, [line]) for stream, line in lines)


def _append(attempt: Attempt, added: list[events.Event]) -> None:
    if attempt.end and not any(isinstance(event, events.Ended) for event in added):
        added.append(attempt.end)  # Or recovery would report a crash.
    journal = Journal(attempt.location, attempt.uid, attempt.started, attempt.offline)
    try:
        journal.start(_LAST_SEGMENT)
        for event in added:
            journal.append(records.encode(event))
        journal.sync()
    finally:
        journal.close(keep=True)
