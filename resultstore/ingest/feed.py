"""The writer's place in one open attempt's journal."""

import time

from resultstore.core.statuses import HEARTBEAT_SECONDS
from resultstore.errors import ResultStoreError
from resultstore.ingest.applier import Outcome
from resultstore.journal import events
from resultstore.journal.appender import Journal
from resultstore.journal.records import RecordReader


class Feed:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.trial = journal.started.trial
        self._notice: str | None = None
        self.refusal: ResultStoreError | None = None
        self.awaited = True  # Its opener still waits to hear how the name was settled.
        self.ending = False
        self.stored = False  # The store has had a batch of it.
        self._named = False
        self.damaged = False
        self.reclaimed_results = 0
        self.pending_bytes = 0
        self._pending: list[events.Numbered] = []
        self._beat_at = time.monotonic()
        self._goal = (0, 0)
        self.restart()

    def restart(self) -> None:
        """Go back to the oldest record that the journal still has."""
        self._pending, self.pending_bytes, self._segment_results = [], 0, 0
        self._reader = RecordReader(self._read, self.journal.segments[0].number)

    def aim(self) -> None:
        """Take all that has been logged so far as the work to do."""
        last = self.journal.segments[-1]
        self._goal = (last.number, last.size())

    def load(self, room: int) -> None:
        """Read on towards the goal, until about `room` bytes are pending."""
        while self.pending_bytes < room:
            oldest, reader = self.journal.segments[0], self._reader
            sealed = oldest.number < self._goal[0]
            offset = reader.offset
            taken = reader.take(oldest.size() if sealed else self._goal[1], room - self.pending_bytes)
            self._pending += taken
            self.pending_bytes += reader.offset - offset
            self._segment_results += [type(event) for _, event in taken].count(events.Result)
            self.damaged |= reader.damaged
            if taken:
                continue
            if not sealed or self._pending:
                return
            self.reclaimed_results += self._segment_results
            self.journal.reclaim_oldest(keep_aside=reader.damaged)
            self.restart()

    def heartbeat_is_due(self) -> bool:
        return time.monotonic() - self._beat_at >= HEARTBEAT_SECONDS

    def batch(self) -> events.Batch | None:
        if not self._pending and (self.ending or not self.heartbeat_is_due()):
            return None
        # Led by Started, the batch also applies to a store that has lost the attempt.
        numbered = [(events.UNNUMBERED, self.journal.started), *self._pending]
        if not self.ending:
            numbered.append((events.UNNUMBERED, events.Heartbeat(events.now())))
        return events.Batch(self.journal.attempt, numbered)

    def applied(self) -> None:
        self._pending, self.pending_bytes, self._beat_at = [], 0, time.monotonic()

    def hear(self, outcome: Outcome) -> None:
        """Take the name that the store gave, or would give."""
        if outcome.notice and (not self._named or outcome.trial != self.trial):
            self._notice = outcome.notice
        self.trial, self._named = outcome.trial, True

    def take_notice(self) -> str | None:
        notice, self._notice = self._notice, None
        return notice

    def _read(self, offset: int, size: int) -> bytes:
        return self.journal.segments[0].read(offset, size)
