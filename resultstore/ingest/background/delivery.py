"""One round of the writer: find the store, and apply what the open journals have gained."""

import os
import time
from contextlib import suppress

from resultstore.db.database import Database
from resultstore.db.permissions import Permissions
from resultstore.errors import (
    NotAStoreError,
    ResultStoreError,
    StoreBusyError,
    StoreUnavailableError,
    TrialExistsError,
    say,
)
from resultstore.ingest.applier import Applier, Outcome, StoreBehindError
from resultstore.ingest.background import file_delivery, recovery
from resultstore.ingest.background.journal_cursor import Feed
from resultstore.ingest.background.outage_warnings import Alarms
from resultstore.journal.events import Batch
from resultstore.journal.waiting_files import waiting_files
from resultstore.storage import versions

_FILES_RETRY = 60.0


class Delivery:
    """Used by the writer's thread alone, which is told through the flags what its callers want."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.alarms = Alarms(database)
        self.batches = 0
        self.prepared = self.reached = self.look_for_journals = False
        self._applier = Applier(database)
        self._has_recovered = False
        self._files_due = 0.0

    def run(self, feeds: list[Feed], timeout: float, urgent: bool) -> None:
        """`urgent` says that a caller is waiting."""
        for feed in feeds:
            feed.journal.tend()
            if feed.journal.offline:
                feed.journal.touch()
        feeds = [feed for feed in feeds if not feed.journal.offline]
        if not feeds:
            return
        ending = any(feed.ending for feed in feeds)
        self._find_store(feeds, timeout, urgent)
        if self.look_for_journals:
            self._recover(feeds, timeout)
        replaced = [(feed.journal.replaced, len(feed.journal.replaced)) for feed in feeds]
        for feed in feeds:
            feed.aim()
        while work := self._gather(feeds):
            has_news = any(feed.pending_bytes for feed, _ in work)
            self._apply(work, timeout)
            self.batches += has_news
        for digests, count in replaced:
            if count:
                with suppress(StoreUnavailableError):
                    file_delivery.remove_unused(self.database, digests[:count], timeout)
                    del digests[:count]
        self._applier.refresh_views()
        self.alarms.tell_once(self._applier.take_view_problems())
        if ending:
            self.database.checkpoint()

    def move_files(self, feeds: list[Feed], urgent: bool) -> None:
        """After a round, bring in the large files of its results. A copy can take long, so this is outside the gate."""
        journals = [feed.journal for feed in feeds if feed.journal.has_files and not feed.journal.offline]
        is_due = urgent or time.monotonic() >= self._files_due or any(feed.ending for feed in feeds)
        if not (self._has_recovered or (journals and is_due)):
            return
        self._has_recovered, own = False, {journal.attempt for journal in journals}
        for journal in journals:
            journal.has_files = False
        try:
            problems = file_delivery.deliver(self.database, self.database.lock_wait, own)
        except Exception as error:
            problems = [f"Large files wait beside their journal, as the store failed: {error}"] if own else []
        self.alarms.tell_once(problems)
        self._files_due = time.monotonic() + (_FILES_RETRY if problems else 0)
        left = {one.attempt for one in waiting_files(self.database.location)} if journals else ()
        for journal in journals:
            journal.has_files |= journal.attempt in left

    def rest(self, for_good: bool) -> None:
        self.reached = False
        if for_good:
            self._applier.forget()
        self.database.close()

    def after_failure(self, failure: Exception, feeds: list[Feed]) -> None:
        """Answer those who are opening as well as reading alone can."""
        if not isinstance(failure, StoreBusyError):
            self._suspect_loss(feeds)
        for feed in feeds:
            if not feed.awaited or feed.stored or feed.journal.offline:
                continue
            if isinstance(failure, NotAStoreError):
                feed.refuse(failure)
            elif isinstance(failure, StoreBusyError) and self.prepared:
                with suppress(ResultStoreError):
                    try:
                        feed.hear(self._applier.preview(feed.journal.attempt, feed.journal.started))
                    except TrialExistsError as error:
                        feed.refuse(error)

    def _suspect_loss(self, feeds: list[Feed]) -> None:
        self.prepared = False
        self._applier.forget()
        for feed in feeds:
            feed.ask_store()

    def _find_store(self, feeds: list[Feed], timeout: float, urgent: bool) -> None:
        path = self.database.location.path
        if self.database.was_replaced(timeout):
            self._suspect_loss(feeds)
        if self.prepared:
            return
        if path and not os.path.isdir(path.parent):
            if not urgent:
                raise StoreUnavailableError(f"The folder {path.parent} is gone.")
            with self.database.translating():
                path.parent.mkdir(parents=True, exist_ok=True)
        versions.version_of(self.database, wait=False)
        self.reached = True
        versions.prepare(self.database, timeout)
        self.database.was_replaced(timeout)
        self.prepared = True

    def _recover(self, feeds: list[Feed], timeout: float) -> None:
        self.look_for_journals = False
        try:
            report = recovery.recover(self._applier, timeout, skip={feed.journal.attempt for feed in feeds})
        except BaseException:
            self.look_for_journals = True
            raise
        self._has_recovered = True
        for problem in report.problems:
            say(problem)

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
        awaited = {batch.attempt for feed, batch in work if feed.awaited}
        try:
            outcomes = self._applier.apply([batch for _, batch in work], timeout, awaited)
        except StoreBehindError as behind:
            (feed,) = (feed for feed, batch in work if batch.attempt == behind.attempt)
            self.alarms.store_lost(feed, behind.results, behind.applied)
            feed.start_over()
        except Exception as error:
            if isinstance(error, ResultStoreError | MemoryError) and not isinstance(error, TrialExistsError):
                raise
            if len(work) > 1:
                for one in work:
                    self._apply([one], timeout)
            elif isinstance(error, TrialExistsError):
                work[0][0].refuse(error)
            else:
                self._apply_around_bad_records(*work[0], timeout)
        else:
            for (feed, _), outcome in zip(work, outcomes, strict=True):
                _hear(feed, outcome)
                feed.applied()

    def _apply_around_bad_records(self, feed: Feed, batch: Batch, timeout: float) -> None:
        folder = feed.journal.folder
        rejects = recovery.Rejects(folder, batch.attempt, Permissions.of_folder(self.database.location, folder))
        for outcome in self._applier.apply_what_can_be(batch, timeout, rejects):
            _hear(feed, outcome)
        feed.applied()
        for problem in rejects.problems():
            say(problem)


def _hear(feed: Feed, outcome: Outcome) -> None:
    feed.hear(outcome)
    for message in feed.take_warnings(outcome):
        say(message)
