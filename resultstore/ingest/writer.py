"""The background thread that carries a process's journals into one store."""

import os
import random
import sys
import threading
import time
from contextlib import suppress

from resultstore.db.backends import database_at
from resultstore.db.database import QueuedError
from resultstore.db.location import Location
from resultstore.errors import (
    NotAStoreError,
    ResultStoreError,
    StoreBusyError,
    StoreUnavailableError,
    TrialExistsError,
)
from resultstore.ingest import recovery
from resultstore.ingest.alarms import Alarms, say
from resultstore.ingest.applier import Applier, Outcome
from resultstore.ingest.feed import Feed
from resultstore.journal.appender import Journal
from resultstore.journal.events import Batch
from resultstore.storage import versions

INTERVAL = 1.0

_RETRY = 0.25
_LOCK_WAIT = 0.15
_CONNECT_WAIT, _SERVER_WAIT, _OPEN_WAIT = 0.7, 1.5, 5.0
_QUEUE_FACTOR = 10
_IDLE_WRITERS = 16


class Writer:
    """A failure of the store never leaves the thread: it is retried, and `flush` reports it."""

    def __init__(self, location: Location) -> None:
        self.database = database_at(location)
        self._applier = Applier(self.database)
        self._alarms = Alarms(self.database)
        self._feeds: list[Feed] = []
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        # Callers take tickets. A round serves, or fails, every ticket taken before it began.
        self._tickets = self._tried = self._served = self._waiting = 0
        self._failure: Exception | None = None
        self._prepared = self._reached = self._look_for_journals = self._remake_folder = False
        self._batches = 0

    @property
    def is_idle(self) -> bool:
        return self._thread is None

    def open(self, journal: Journal) -> Feed:
        """Start carrying a journal. Waits for its name to be settled, but not for a locked or absent store."""
        feed = Feed(journal)
        with self._changed:
            self._feeds.append(feed)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="resultstore writer", daemon=True)
                self._thread.start()
            if not journal.offline:
                self._prepared = False
                self._await_name(feed)
            feed.awaited = False
            refusal = feed.refusal
        if refusal:
            raise refusal
        return feed

    def flush(self, timeout: float, ending: bool = False) -> None:
        """Return once all that was logged is in the store. Raises after `timeout` seconds with no progress."""
        with self._changed:
            self._remake_folder = True
            self._look_for_journals |= ending
            ticket = self._take_ticket()
            began = progressed = time.monotonic()
            own, others = self._batches, self.database.activity()
            self._waiting += 1
            try:
                while self._served < ticket and self._thread:
                    self._changed.wait(0.05)
                    moment = time.monotonic()
                    if own != self._batches:
                        own, began, progressed = self._batches, moment, moment
                    elif isinstance(self._failure, QueuedError) and others != (others := self.database.activity()):
                        progressed = moment
                    late = moment - progressed > timeout or moment - began > timeout * _QUEUE_FACTOR
                    if late and self._served < ticket:
                        cause = self._failure or f"{self.database.location} does not answer."
                        raise StoreBusyError(f"Gave up waiting for the store after {timeout:g} s. {cause}")
            finally:
                self._waiting -= 1

    def _take_ticket(self) -> int:
        self._tickets += 1
        self._changed.notify_all()
        return self._tickets

    def _await_name(self, feed: Feed) -> None:
        self._look_for_journals = True
        ticket, began = self._take_ticket(), time.monotonic()
        # A refusal can only be raised now, so for that it is worth queueing behind other loggers.
        insist = feed.journal.started.if_exists == "error"
        self._waiting += 1
        try:
            while self._served < ticket and not feed.refusal:
                if self._tried >= ticket and not (insist and isinstance(self._failure, QueuedError)):
                    return
                if time.monotonic() - began > self._longest_opening(insist):
                    return
                self._changed.wait(0.05)
        finally:
            self._waiting -= 1

    def _longest_opening(self, insist: bool) -> float:
        """A file says at once that it is locked. A server that is locked or gone says nothing."""
        if self.database.location.path or (insist and self._reached):
            return _OPEN_WAIT
        return _SERVER_WAIT if self._reached or insist else _CONNECT_WAIT

    def _run(self) -> None:
        while True:
            with self._changed:
                if self._tried == self._tickets:
                    self._changed.wait(self._pause())
                ticket, feeds, urgent = self._tickets, list(self._feeds), self._waiting > 0
            failure = None
            with self.database.gate:
                finished = [feed for feed in feeds if feed.ending]
                try:
                    self._round(feeds, finished, max(self.database.lock_wait, _LOCK_WAIT if urgent else 0))
                except Exception as error:
                    # Without its traceback, which would keep a whole batch alive.
                    failure, finished = error.with_traceback(None), []
                    self._after_failure(failure, feeds)
                finished += [feed for feed in feeds if feed.refusal and feed not in finished]
                for feed in finished:
                    feed.journal.close(keep=feed.journal.offline, damaged=feed.damaged)
                self._alarms.update(failure, feeds)
                if len(finished) == len(self._feeds) or not (urgent or self.database.location.path):
                    # A server's connections are few, so one is held only while it is in use.
                    self._reached = False
                    self.database.close()
            with self._changed:
                self._feeds = [feed for feed in self._feeds if feed not in finished]
                self._tried, self._failure = ticket, failure
                if failure is None:
                    self._served = ticket
                self._changed.notify_all()
                if not self._feeds:
                    self._thread = None
                    return

    def _pause(self) -> float:
        if self._failure is None:
            return INTERVAL
        if self._waiting:
            return 0.01 if isinstance(self._failure, QueuedError) else 0.1
        return random.uniform(0.5, 1.5) * (_RETRY if isinstance(self._failure, QueuedError) else INTERVAL)

    def _round(self, feeds: list[Feed], finished: list[Feed], timeout: float) -> None:
        for feed in feeds:
            feed.journal.tend()
            if feed.journal.offline:
                feed.journal.touch()
        feeds = [feed for feed in feeds if not feed.journal.offline]
        if not feeds:
            return
        self._find_store(feeds, timeout)
        if self._look_for_journals:
            self._look_for_journals = False
            try:
                report = recovery.recover(self._applier, timeout, skip={feed.journal.attempt for feed in feeds})
            except BaseException:
                self._look_for_journals = True
                raise
            for problem in report.problems:
                say(problem)
        for feed in feeds:
            feed.aim()
        while work := self._gather(feeds):
            self._apply(work, timeout)
            self._batches += 1
        self._applier.refresh_views()
        if any(feed in finished for feed in feeds):
            self.database.checkpoint()

    def _find_store(self, feeds: list[Feed], timeout: float) -> None:
        path = self.database.location.path
        if self.database.was_replaced():
            self._prepared = False
            self._applier.forget()
            for feed in feeds:
                feed.restart()
        remake, self._remake_folder = self._remake_folder or self._waiting > 0, False
        if self._prepared:
            return
        if path and not os.path.isdir(path.parent):
            if not remake:
                raise StoreUnavailableError(f"The folder {path.parent} is gone.")
            with self.database.translating():
                path.parent.mkdir(parents=True, exist_ok=True)
        versions.version_of(self.database, wait=False)
        self._reached = True
        versions.prepare(self.database, timeout)
        self.database.was_replaced()
        self._prepared = True

    def _gather(self, feeds: list[Feed]) -> list[tuple[Feed, Batch]]:
        work = []
        room = recovery.BATCH_BYTES
        for feed in feeds:
            if room > 0 and not feed.refusal:
                feed.load(room)
                room -= feed.pending_bytes
                if batch := feed.batch():
                    work.append((feed, batch))
        return work

    def _apply(self, work: list[tuple[Feed, Batch]], timeout: float) -> None:
        strict = {batch.attempt for feed, batch in work if feed.awaited}
        try:
            outcomes = self._applier.apply([batch for _, batch in work], timeout, strict)
        except Exception as error:
            if isinstance(error, ResultStoreError | MemoryError) and not isinstance(error, TrialExistsError):
                raise
            if len(work) > 1:
                for one in work:
                    self._apply([one], timeout)
            elif isinstance(error, TrialExistsError):
                self._refuse(work[0][0], error)
            else:
                self._apply_around_bad_records(*work[0], timeout)
            return
        for (feed, _), outcome in zip(work, outcomes, strict=True):
            self._hear(feed, outcome)
            feed.applied()

    def _apply_around_bad_records(self, feed: Feed, batch: Batch, timeout: float) -> None:
        rejects = recovery.Rejects(feed.journal.folder, batch.attempt)
        for outcome in self._applier.apply_what_can_be(batch, timeout, rejects):
            self._hear(feed, outcome)
        feed.applied()
        for problem in rejects.problems():
            say(problem)

    def _hear(self, feed: Feed, outcome: Outcome) -> None:
        if outcome.created and feed.stored:
            self._alarms.store_lost(feed)
        with self._changed:
            feed.hear(outcome)
            feed.stored = True
            notice = None if feed.awaited else feed.take_notice()
        if notice:
            say(notice)

    def _refuse(self, feed: Feed, error: ResultStoreError) -> None:
        with self._changed:
            if feed.awaited:
                feed.refusal = error

    def _after_failure(self, failure: Exception, feeds: list[Feed]) -> None:
        """Answer those who are opening as well as reading alone can."""
        for feed in feeds:
            if not feed.awaited or feed.stored or feed.journal.offline:
                continue
            if isinstance(failure, NotAStoreError):
                self._refuse(feed, failure)
            elif isinstance(failure, StoreBusyError):
                with suppress(StoreUnavailableError):
                    try:
                        if self._prepared:
                            feed.hear(self._applier.preview(feed.journal.started))
                    except TrialExistsError as error:
                        self._refuse(feed, error)


_writers: dict[Location, Writer] = {}
_registering = threading.RLock()


def writer_for(location: Location) -> Writer:
    """The process's one writer for a store. Idle ones are kept a while, for the SQL that they have compiled."""
    with _registering:
        writer = _writers.pop(location, None) or Writer(location)
        for idle in [known for known, other in _writers.items() if other.is_idle][:-_IDLE_WRITERS]:
            del _writers[idle]
        _writers[location] = writer
        return writer


def _start_afresh() -> None:
    global _registering
    _registering = threading.RLock()
    _writers.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_start_afresh)
