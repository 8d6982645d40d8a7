"""Give the attempts that a command left open their true end, and the output that nobody else has stored."""

import itertools
import os
import signal
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing

from sqlalchemy import select

from resultstore.admin import access
from resultstore.core.masking import Masker
from resultstore.core.statuses import CRASHED, ERROR, INTERRUPTED, TERMINATED
from resultstore.core.values import failure_in
from resultstore.db.location import Location, locate
from resultstore.db.locks import is_free
from resultstore.errors import ResultStoreError, StoreUnavailableError
from resultstore.journal import events, records
from resultstore.journal.appender import Journal
from resultstore.journal.secrets import masked_event
from resultstore.journal.segments import lock_path
from resultstore.journal.waiting_journals import waiting_journals
from resultstore.launch.outcome import Attempt, Outcome
from resultstore.loggers.monitors.console import BURST, LEAST_COST, lines_after
from resultstore.loggers.monitors.screen import Screen
from resultstore.storage.models import attempts

_LAST_SEGMENT = 999_999  # Its events follow all that the attempt's own process wrote.
_LAST_LINES = BURST // LEAST_COST
_LAST_WORDS = 10_000
_SHELL_SIGNALS = 128  # A shell adds the signal that killed its last command to this.
_INTERRUPTING = {signal.SIGINT, signal.SIGTERM}
# Programs that run one other, and fail only if it does.
_WRAPPERS = {
    "accelerate",
    "conda",
    "micromamba",
    "pixi",
    "poetry",
    "srun",
    "time",
    "timeout",
    "torchrun",
    "uv",
    "xvfb-run",
}


def settle(outcome: Outcome, store: str, command: Sequence[str]) -> dict[Location, list[Attempt]]:
    """Write the ends to journals, so that they wait there for a store that is down, as results do."""
    masker, default, by_store = Masker.of_process(), locate(store), defaultdict(list)
    for secret in outcome.secrets:
        masker.learn(secret)
    pids = {attempt.pid for attempt in outcome.attempts.values() if attempt.kind == events.RUN}
    wrapped = pids if len(pids) == 1 and os.path.basename(command[0]) in _WRAPPERS else set()
    claimed = claimed_attempts(outcome)
    for attempt in outcome.attempts.values():
        by_store[location := default if attempt.store == str(default) else locate(attempt.store)].append(attempt)
        added = list(_last_lines(attempt.output))
        if attempt in claimed and outcome.verdict:
            added.append(events.Ended(events.now(), outcome.verdict, events.BY_RUN))
        elif attempt in claimed[:1] and outcome.status and all(one.end and one.end[1] == TERMINATED for one in claimed):
            added += _end_by_status(outcome, attempt.pid == outcome.pid)  # A trial is the whole of its command.
        elif attempt.kind == events.RUN:
            added += _true_end(attempt, outcome, attempt.pid in wrapped)
        if added and not is_alive(attempt, location) and _can_go_on(attempt, location):
            _append(attempt, location, [masked_event(event, masker) for event in added])
    return by_store


def claimed_attempts(outcome: Outcome) -> list[Attempt]:
    return [
        one
        for one in outcome.attempts.values()
        if one.kind == events.RUN and (one.experiment, one.trial) == outcome.claimed
    ]


def of_command(outcome: Outcome) -> list[events.Event]:
    """For an attempt that stands for a command that opened none: its last lines, any failure, and its end."""
    told = list(_last_lines(outcome.unheard))
    if outcome.verdict:
        return [*told, events.Ended(events.now(), outcome.verdict)]
    *failures, ended = _end_by_status(outcome, is_command=False)
    printed = "".join(text for _, text in outcome.unheard)[-_LAST_WORDS:].strip()
    for failure in failures:
        if printed and isinstance(failure, events.Failed) and failure.type == "SystemExit":
            kind, message = failure_in(printed)
            message = message if kind else f"{failure.message} It last printed: {printed.splitlines()[-1]}"
            failure = failure._replace(type=kind or failure.type, message=message, traceback=printed)
        told.append(failure)
    return [*told, ended]


def is_alive(attempt: Attempt, location: Location) -> bool:
    return not all(is_free(lock_path(folder, attempt.uid)) for folder in location.journal_folders)


def _can_go_on(attempt: Attempt, location: Location) -> bool:
    """A last segment that reached the store alone would shut the others out, or bring a deleted trial back."""
    if attempt.journal_folders != list(map(str, location.journal_folders)):
        return False
    if attempt.uid in waiting_journals(location):
        return True
    try:
        with closing(access.open_existing(location)) as database, access.readable(database).read() as conn:
            return conn.scalar(select(attempts.c.id).where(attempts.c.uid == attempt.uid)) is not None
    except ResultStoreError as error:
        return isinstance(error, StoreUnavailableError)


def _true_end(attempt: Attempt, outcome: Outcome, is_wrapped: bool) -> list[events.Event]:
    """The command's end says nothing of a process that had gone before the command started another."""
    status, is_command = outcome.status, attempt.pid == outcome.pid
    if attempt.end:
        # An exit handler is not told the exit code.
        if not ((is_command or is_wrapped) and status > 0 and attempt.end[1:] == [TERMINATED, "exit"]):
            return []
    elif not is_command and (not status or attempt.pid not in outcome.latest):
        return []
    return _end_by_status(outcome, is_command)


def _end_by_status(outcome: Outcome, is_command: bool) -> list[events.Event]:
    status, now = outcome.status, events.now()
    number = -status if status < 0 else 0 if is_command else max(status - _SHELL_SIGNALS, 0)
    number = number if number in signal.valid_signals() else 0
    if not status:
        return [events.Ended(now, TERMINATED, events.BY_RUN)]
    if not is_command and not number and outcome.ran_out_of_memory:
        number = signal.SIGKILL  # A launcher such as torchrun has an exit code of its own.
    if number in _INTERRUPTING or (not number and not is_command and outcome.signals & _INTERRUPTING):
        return [events.Ended(now, INTERRUPTED, events.BY_RUN)]
    if number == signal.SIGKILL and outcome.ran_out_of_memory:
        failure = events.Failed(now, "OutOfMemory", "The system ran out of memory, and killed it with SIGKILL.", None)
    elif number:
        name = next((one.name for one in signal.Signals if one == number), f"signal {number}")
        failure = events.Failed(now, name, f"The process was killed by {name}.", None)
    else:
        failure = events.Failed(now, "SystemExit", f"The command ended with exit code {status}.", None)
    return [failure, events.Ended(now, CRASHED if number else ERROR, events.BY_RUN)]


def _last_lines(output: list[tuple[str, str]]) -> Iterator[events.Event]:
    screens = {"stdout": Screen(), "stderr": Screen()}
    runs = [run for stream, text in output for run in lines_after(screens, stream, text)]
    runs += [(stream, screen.rest()) for stream, screen in screens.items()]
    lines = [(stream, line) for stream, some in runs for line in some]
    if (left_out := len(lines) - _LAST_LINES) > 0:
        lines[:left_out] = [(lines[0][0], f"[{left_out:,} lines left out]")]
    for stream, run in itertools.groupby(lines, lambda line: line[0]):
        yield events.Printed(events.now(), stream, [line for _, line in run])


def _append(attempt: Attempt, location: Location, added: list[events.Event]) -> None:
    if attempt.end and not any(isinstance(event, events.Ended) for event in added):
        added.append(events.Ended(*attempt.end))  # Or recovery would report a crash.
    started = events.Started(attempt.started_at, attempt.experiment, attempt.trial, kind=attempt.kind)
    journal = Journal(location, attempt.uid, started, attempt.offline)
    try:
        journal.start(_LAST_SEGMENT)
        for event in added:
            journal.append(records.encode(event))
        journal.sync()
    finally:
        journal.close(keep=True)
