"""The writer's place in one open attempt's journal."""

import threading
import time
from collections.abc import Callable

from resultstore.core.statuses import HEARTBEAT_SECONDS
from resultstore.errors import ResultStoreError
from resultstore.ingest.applier import Outcome
from resultstore.journal import events
from resultstore.journal.appender import Journal
from resultstore.journal.records import RecordReader
from resultstore.storage.tables.writing import NewTable


class JournalCursor:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.trial = journal.started.trial
        self._notice: str | None = None
        self.refusal: ResultStoreError | None = None
        self.awaited = True  # The logger's constructor is still waiting for the trial's name.
        self.ending = False
        self.stored = False  # A batch of this journal has been committed.
        self.on_takeover: Callable[[], object] | None = None
        self._named = self._warned = False
        self._opener_lock = threading.Lock()
        self.damaged = False
        self.reclaimed_results = 0
        self.reclaimed_join = 0  # The latest reclaimed `Joined`. How many results such events made is unknown.
        self.pending_bytes = 0
        self.tables: list[NewTable] = []  # Large ones, whose rows must be stored before the pending events.
        self._pending: list[events.Numbered] = []
        self._heartbeat_at = time.monotonic()
        self._goal = (0, 0)
        self._applied: int | None = None  # The latest event that the store is known to have had.
        self._confirmed = False  # Whether this round has seen that the store still has `_applied`.
        self._previous_step: int | None = None
        self._origin: tuple[int, int] | None = None  # (event number, step) just before the oldest segment.
        self._reader: RecordReader
        self._segment_results = self._segment_join = 0
        self._read_oldest()

    def start_over(self) -> None:
        """Send all that the journal still has, to a store that has lost it."""
        self._applied = None
        self._read_oldest()

    def set_goal(self) -> None:
        """Make the journal's current end the goal of this round."""
        last = self.journal.segments[-1]
        self._goal, self._confirmed = (last.number, last.size()), False

    def force_heartbeat(self) -> None:
        """Send a batch even if there is nothing new, to learn whether the store still has earlier batches."""
        self._heartbeat_at = -float("inf")

    def load(self, room: int) -> None:
        """Read on towards the goal, until about `room` bytes are pending."""
        while self.pending_bytes < room:
            oldest, reader = self.journal.segments[0], self._reader
            sealed = oldest.number < self._goal[0]
            offset = reader.offset
            taken = reader.take(oldest.size() if sealed else self._goal[1], room - self.pending_bytes)
            self._pending += taken
            self.pending_bytes += reader.offset - offset
            kinds = [type(event) for _, event in taken]
            self._segment_results += kinds.count(events.Result)
            self._segment_results += sum(len(event.events) for _, event in taken if type(event) is events.Results)
            if events.Joined in kinds:
                self._segment_join = taken[-1 - kinds[::-1].index(events.Joined)][0]
            self.damaged |= reader.damaged
            if taken:
                continue
            if not sealed or self._pending:
                return
            if not self._confirmed:
                self.force_heartbeat()
                return
            self.reclaimed_results += self._segment_results
            self.reclaimed_join = max(self.reclaimed_join, self._segment_join)
            if self._applied and self._previous_step is not None:
                self._origin = self._applied, self._previous_step
            self.journal.reclaim_oldest(damaged=reader.damaged)
            self._read_oldest()

    def batch(self) -> events.Batch | None:
        if not self._pending and time.monotonic() - self._heartbeat_at < HEARTBEAT_SECONDS:
            return None
        # Led by Started, the batch also applies to a store that has lost the attempt.
        numbered = [(events.UNNUMBERED, self.journal.started), *self._pending]
        if not self.ending:
            numbered.append((events.UNNUMBERED, events.Heartbeat(events.now())))
        return events.Batch(self.journal.attempt, numbered, True, self._applied, self._origin)

    def heartbeat(self) -> events.Batch | None:
        """One by itself if it is due, for while the pending events wait."""
        if not self.stored or time.monotonic() - self._heartbeat_at < HEARTBEAT_SECONDS:
            return None
        self._heartbeat_at = time.monotonic()
        numbered = [(events.UNNUMBERED, event) for event in (self.journal.started, events.Heartbeat(events.now()))]
        return events.Batch(self.journal.attempt, numbered, True)

    def applied(self) -> None:
        self._pending, self.pending_bytes, self._heartbeat_at, self._confirmed = [], 0, time.monotonic(), True

    def record_outcome(self, outcome: Outcome) -> None:
        """Record the trial name that the store gave or would give, and the latest event that the store has."""
        if outcome.notice and (not self._named or outcome.trial != self.trial):
            self._notice = outcome.notice
            self._warned = True
        self.trial, self._named = outcome.trial, True
        if outcome.is_taken_over and self.on_takeover:
            self.on_takeover()
        if outcome.trial_uid:
            self.stored, self._applied, self._previous_step = True, outcome.applied, outcome.previous_step
            if (
                outcome.trial_uid != (self.journal.started.settled or [outcome.trial_uid])[0]
                and not self.reclaimed_results
            ):
                self._origin = None  # The attempt has left for a trial of its own.
            self.journal.amend(settled=(outcome.trial_uid, outcome.trial))
            if self._origin is None and outcome.base_step is not None:
                self._origin = 1, outcome.base_step

    def refuse(self, error: ResultStoreError) -> None:
        """Record the store's refusal, but only while the logger's constructor is waiting to raise it."""
        with self._opener_lock:
            if self.awaited:
                self.refusal = error

    def stop_waiting(self) -> str | None:
        """For the logger's constructor: raise the store's refusal, or return a notice for the user."""
        with self._opener_lock:
            self.awaited = False
            notice, self._notice = self._notice, None
        if self.refusal:
            raise self.refusal
        return notice

    def take_warnings(self, outcome: Outcome) -> list[str]:
        """The warnings that the writer must give, because the logger's constructor has returned."""
        with self._opener_lock:
            if self.awaited:
                return []
            notice, self._notice = self._notice, None
        warning = None if self._warned else outcome.warning
        self._warned |= bool(warning)
        return [text for text in (notice, warning) if text]

    def _read_oldest(self) -> None:
        self._pending, self.pending_bytes, self._segment_results, self._segment_join = [], 0, 0, 0
        self._reader = RecordReader(self._read, self.journal.segments[0].number)

    def _read(self, offset: int, size: int) -> bytes:
        return self.journal.segments[0].read(offset, size)
