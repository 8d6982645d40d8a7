"""The background thread that carries a process's journals into one store, and the waiting for it."""

import os
import random
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from resultstore.db.backends import database_at
from resultstore.db.database import QueuedError
from resultstore.db.location import Location
from resultstore.errors import StoreBusyError
from resultstore.ingest.background.delivery import Delivery
from resultstore.ingest.background.journal_cursor import JournalCursor

INTERVAL = 1.0

_RETRY = 0.25
_LOCK_WAIT = 0.15
_CONNECT_WAIT, _SERVER_WAIT, _OPEN_WAIT = 0.7, 1.5, 5.0
_QUEUE_FACTOR = 10
_IDLE_WRITERS = 16
# A crowd that went on trying eagerly would take the cores from the lock's holder, and nothing would be stored.
_MOST_BACKOFF, _LONGEST_TURN = 8, 1.5


class Writer:
    """A failure of the store never leaves the thread: it is retried, and `flush` reports it."""

    def __init__(self, location: Location) -> None:
        self.database = database_at(location)
        self.cursors: list[JournalCursor] = []
        self._delivery = Delivery(self.database)
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        # Callers take tickets. A round serves, or fails, every ticket taken before it began.
        self._tickets = self._tried = self._served = self._waiting = 0
        self._failure: Exception | None = None
        self._behind: list[JournalCursor] = []  # The cursors that the latest served round did not finish.
        self._is_copying = False
        self._backoff = 1  # Stretches its pauses while it keeps finding other writers in the store.
        self._waiting_since = 0.0

    @property
    def is_idle(self) -> bool:
        return self._thread is None

    def open(self, cursor: JournalCursor) -> None:
        """Start carrying a journal. Waits for its name to be settled, but not for a locked or absent store."""
        # A refusal can only be raised now, so if_exists="error" is worth queueing behind other loggers.
        must_be_new = cursor.journal.started.if_exists == "error"
        with self._changed:
            self.cursors.append(cursor)
            self._start_thread()
            if cursor.stored:  # As a claim is.
                return
            if cursor.journal.offline:
                if any(other.ending for other in self.cursors):
                    self._take_ticket()  # So that a quick loop of loggers does not pile up descriptors.
                    self._changed.wait(0.05)
                return
            self._delivery.prepared, self._delivery.look_for_journals = False, True
            began = time.monotonic()
            with self._queueing() as ticket:
                while self._served < ticket and not cursor.refusal:
                    failed = self._tried >= ticket and not (must_be_new and isinstance(self._failure, QueuedError))
                    if failed or time.monotonic() - began > self._longest_opening(must_be_new):
                        return
                    self._changed.wait(0.05)

    def flush(self, timeout: float, ending: bool = False, own: JournalCursor | None = None) -> None:
        """Return once all that was logged is in the store. Raises after `timeout` seconds with no progress.

        Given its `own` cursor, it does not wait for the large tables of other loggers that are still open.
        """

        def is_served() -> bool:
            is_behind = any(own in (None, one) or (ending and one.ending) for one in self._behind)
            return self._served >= ticket and not is_behind

        with self._changed, self._queueing() as ticket:
            self._delivery.look_for_journals |= ending
            began = progressed = time.monotonic()
            batches, others = self._delivery.progress, self.database.activity()
            while not is_served() and self._thread:
                self._changed.wait(max(self._patience(), 0.05))
                moment = time.monotonic()
                if batches != self._delivery.progress or self._is_copying:
                    batches, began, progressed = self._delivery.progress, moment, moment
                elif isinstance(self._failure, QueuedError) and others != (others := self.database.activity()):
                    progressed = moment
                late = moment - progressed > timeout or moment - began > timeout * _QUEUE_FACTOR
                if late and not is_served():
                    cause = self._failure or f"{self.database.location} does not answer."
                    raise StoreBusyError(f"Gave up waiting for the store after {timeout:g} s. {cause}")

    @contextmanager
    def _queueing(self) -> Iterator[int]:
        try:
            self._waiting += 1
            self._waiting_since = time.monotonic()
            self._start_thread()
            yield self._take_ticket()
        finally:
            self._waiting -= 1

    def _take_ticket(self) -> int:
        self._tickets += 1
        self._changed.notify_all()
        return self._tickets

    def _start_thread(self) -> None:
        # Ctrl-C can leave a thread made and not started.
        if self.cursors and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._run, name="resultstore writer", daemon=True)
            self._thread.start()

    def _longest_opening(self, must_be_new: bool) -> float:
        """A file says at once that it is locked. A server that is locked or gone says nothing."""
        if self.database.location.path or (must_be_new and self._delivery.reached):
            return _OPEN_WAIT
        return _SERVER_WAIT if self._delivery.reached or must_be_new else _CONNECT_WAIT

    def _run(self) -> None:
        while True:
            with self._changed:
                if self._thread is not threading.current_thread():
                    return
                if self._tried == self._tickets:
                    self._changed.wait(self._pause())
                ticket, cursors, urgent = self._tickets, list(self.cursors), self._waiting > 0
            with self._copying():
                for cursor in cursors:
                    cursor.journal.sync_files()
            with self.database.fork_lock:
                finished, failure = self._round(cursors, urgent)
            if failure is None:
                with self._copying():
                    self._delivery.move_files(cursors, urgent)
            if len(finished) == len(self.cursors) or not (urgent or self.database.keeps_connections):
                with self.database.fork_lock:
                    self._delivery.release_connections(drop_caches=len(finished) == len(self.cursors))
            with self._changed:
                self.cursors = [cursor for cursor in self.cursors if cursor not in finished]
                self._tried, self._failure = ticket, failure
                is_queued = isinstance(failure, QueuedError)
                self._backoff = min(2 * self._backoff, _MOST_BACKOFF) if is_queued else max(self._backoff // 2, 1)
                if failure is None:
                    self._served, self._behind = ticket, self._delivery.behind
                self._changed.notify_all()
                if not self.cursors:
                    self._thread = None

    @contextmanager
    def _copying(self) -> Iterator[None]:
        """A flush does not give up meanwhile, however large the files are."""
        self._is_copying = self._failure is None and any(cursor.journal.has_files for cursor in self.cursors)
        try:
            yield
        finally:
            self._is_copying = False

    def _round(self, cursors: list[JournalCursor], urgent: bool) -> tuple[list[JournalCursor], Exception | None]:
        finished, failure = [cursor for cursor in cursors if cursor.ending], None
        try:
            self._delivery.run(cursors, max(self.database.lock_wait, _LOCK_WAIT if urgent else 0), urgent)
        except Exception as error:
            # Without its traceback, which would keep a whole batch alive.
            finished, failure = [], error.with_traceback(None)
            self._delivery.after_failure(failure, cursors)
        finished = [cursor for cursor in finished if cursor not in self._delivery.behind]
        finished += [cursor for cursor in cursors if cursor.refusal and cursor not in finished]
        for cursor in finished:
            cursor.journal.close(keep=cursor.journal.offline, damaged=cursor.damaged)
        self._delivery.outage_warnings.update(failure, cursors)
        return finished, failure

    def _pause(self) -> float:
        if self._failure is None:
            return 0 if self._behind else INTERVAL * self._backoff
        if not isinstance(self._failure, QueuedError):
            return 0.1 if self._waiting else random.uniform(0.5, 1.5) * INTERVAL
        return random.uniform(0.5, 1.5) * (self._patience() if self._waiting else _RETRY * self._backoff)

    def _patience(self) -> float:
        """A pause that adds little to what a caller has waited already."""
        return min(0.01 + (time.monotonic() - self._waiting_since) / 10, _LONGEST_TURN)


_writers: dict[Location, Writer] = {}
_registering = threading.RLock()


def writer_for(location: Location) -> Writer:
    """The process's one writer for a store. Idle writers are cached for their compiled SQL."""
    with _registering:
        writer = _writers.pop(location, None) or Writer(location)
        for idle in [known for known, other in _writers.items() if other.is_idle][:-_IDLE_WRITERS]:
            del _writers[idle]
        _writers[location] = writer
        return writer


def _forget_parent_writers() -> None:
    global _registering
    _registering = threading.RLock()
    _writers.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parent_writers)
