"""Give chunks to the results that lack them, such as an older release's, without blocking loggers."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Select, select, text, update
from sqlalchemy.orm import Session

from resultstore.core.statuses import STALE_MICROSECONDS
from resultstore.db import dialect
from resultstore.db.database import Database
from resultstore.storage.chunks import layout, sealing
from resultstore.storage.models import Attempt, Trial, attempts, formats, trials

_LOCKED, _PAUSE = 0.1, 0.025  # Seconds with the lock, and without. A waiting logger tries for it every 20 ms.
_UNACCOUNTED = select(trials.c.id).where(text(f"NOT {sealing.is_accounted_for(trials.name)}"))


def is_due(conn: Connection) -> bool:
    """Whether the store has been upgraded, and no backfill has finished since."""
    return bool(dialect.run(conn, f"SELECT lacks_chunks FROM {formats.name}").scalar())


def run(database: Database, timeout: float, seconds: float = math.inf) -> int:
    """Work for about `seconds`, and return how many results were sealed. Safe to interrupt, and while jobs write."""
    end = time.monotonic() + seconds
    with database.read() as conn:
        was_due = is_due(conn)
        waiting = deque(sorted({*conn.scalars(_UNACCOUNTED), *conn.scalars(_due(attempts.c.trial_id))}))
    work = _Backfill()
    while waiting and time.monotonic() < end:
        with _transaction(database, timeout) as session:
            deadline = time.monotonic() + _LOCKED
            while waiting:
                if not work.advance(session, waiting[0]):
                    waiting.popleft()
                    if not database.one_transaction_for_many_trials:
                        break
                if time.monotonic() >= deadline:
                    break
        if waiting and database.one_transaction_for_many_trials:
            time.sleep(_PAUSE)
    if was_due and not waiting:
        with database.write(timeout) as conn:
            conn.execute(update(formats).values(lacks_chunks=False))
    return work.sealed


@contextmanager
def _transaction(database: Database, timeout: float) -> Iterator[Session]:
    with database.write(timeout) as conn, Session(conn) as session:
        yield session
        session.flush()
    database.allow_fork()


def _due(selected: Any) -> Select[Any]:
    """The attempts with unchunked results that no logger is about to seal."""
    c = attempts.c
    is_silent = c.heartbeat_at < time.time_ns() // 1000 - STALE_MICROSECONDS
    return select(selected).where(c.loose > 0, c.ended_at.is_not(None) | is_silent | (c.loose > layout.STRETCH_RESULTS))


class _Backfill:
    def __init__(self) -> None:
        self.sealed = 0
        # An attempt's spans, valid until another writer changes its `loose_mark`.
        self._spans: deque[sealing.Span] = deque()
        self._mark = self._counted = 0

    def advance(self, session: Session, trial_id: int) -> bool:
        """Seal one more stretch of a trial. Returns whether there may be more."""
        conn = session.connection()
        trial = session.get(Trial, trial_id, with_for_update={"key_share": True})
        if self._counted != trial_id:
            self._counted = trial_id
            if conn.scalar(_UNACCOUNTED.where(trials.c.id == trial_id)):
                sealing.mark_unchunked(conn, trial_id)
        attempt = session.scalar(_due(Attempt).where(Attempt.trial_id == trial_id).order_by(Attempt.id).limit(1))
        if trial is None or attempt is None:
            return False
        if not self._spans or attempt.loose_mark != self._mark:
            self._spans = deque(sealing.unchunked_spans(conn, trial, attempt))
        if not (self._spans and sealing.seal_span(conn, trial, attempt, span := self._spans.popleft())):
            return False  # The attempt's rows are damaged.
        self._mark = attempt.loose_mark = sealing.new_mark()
        self.sealed += span.results
        return True
