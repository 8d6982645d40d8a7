"""What `run` learns of a command: how it ended, and what its loggers told."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from resultstore.loggers import supervision


@dataclass
class Attempt:
    uid: str
    pid: int
    store: str  # With no password.
    journal_folders: list[str]
    offline: bool
    started_at: int
    experiment: str
    trial: str
    kind: str
    end: list[Any] | None = None  # The fields of the `Ended` that its own process gave it.
    output: list[tuple[str, str]] = field(default_factory=list)  # What was printed after it had stopped listening.


@dataclass
class Outcome:
    pid: int
    status: int = 0  # Negative for a signal.
    signals: set[int] = field(default_factory=set)  # Those that `run` was sent.
    group_signals: set[int] = field(default_factory=set)  # Those that its whole process group was sent.
    ran_out_of_memory: bool = False
    has_nested_run: bool = False
    attempts: dict[str, Attempt] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    latest: set[int] = field(default_factory=set)  # The logging processes that were there when the last attempt opened.
    watched: set[int] = field(default_factory=set)  # Those below the command that have not been seen to end.
    unheard: list[tuple[str, str]] = field(default_factory=list)  # The output of a command that opened no attempt.
    claimed: tuple[str, str] | None = None  # For an agent's command: its experiment and trial,
    verdict: str | None = None  # and the trial's status, if the agent knows better than the exit code.
    _listener: Attempt | None = None  # The attempt that the command's output belongs to.

    def hear(self, kind: str, subject: str, *fields: Any) -> None:
        if kind == supervision.OPENED:
            self.attempts[subject] = opened = Attempt(subject, *fields)
            self.latest = set(filter(_exists, self.latest)) | {opened.pid}
            self.watched |= {opened.pid} - {self.pid}
            if self._listener and (self._listener.end or self._listener.pid not in self.latest):
                self._listener = None
        elif kind == supervision.ENDED and subject in self.attempts:
            self.attempts[subject].end = list(fields)
        elif kind == supervision.WITHDRAWN:
            self.attempts.pop(subject, None)
        elif kind == supervision.LISTENS:
            self._listener = self.attempts.get(subject)
        elif kind == supervision.SECRET:
            self.secrets.append(subject)
        elif kind == supervision.NESTED:
            self.has_nested_run = True

    def has_a_job_ended(self) -> bool:
        """Whether a logging process has gone since the last call, and left output that the next must not take."""
        gone = {pid for pid in self.watched if not _exists(pid)}
        self.watched -= gone
        return bool(gone) and not (self._listener and _exists(self._listener.pid))

    def keep(self, output: Iterable[tuple[str, str]]) -> None:
        """Where there are attempts and no listener, it is that of a job that wanted none kept."""
        (self._listener.output if self._listener else [] if self.attempts else self.unheard).extend(output)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
