"""One round of the writer: find the store, and apply what the open journals have gained."""

import os
import time
from contextlib import suppress

from resultstore.db.database import Database
from resultstore.db.permissions import Permissions
from resultstore.errors import (
    NotAStoreError,
    NotFoundError,
    ResultStoreError,
    StoreBusyError,
    StoreUnavailableError,
    TrialExistsError,
    say,
)
from resultstore.ingest import tables
from resultstore.ingest.applier import Applier, Outcome, StoreBehindError
from resultstore.ingest.background import file_delivery, recovery
from resultstore.ingest.background.journal_cursor import JournalCursor
from resultstore.ingest.background.outage_warnings import OutageWarnings
from resultstore.journal.events import Batch
from resultstore.journal.waiting_files import waiting_files
from resultstore.storage import versions

_FILES_RETRY = 60.0
_REFUSALS = TrialExistsError, NotFoundError  # Of what a logger asks for as it opens.


class Delivery:
    """Used by the writer's thread alone, and told through the flags what callers want."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.outage_warnings = OutageWarnings(database)
        self._batches = 0
        self.behind: list[JournalCursor] = []  # Those that the latest round left waiting for a large table.
        self.prepared = self.reached = self.look_for_journals = False
        self._applier = Applier(database)
        self._has_recovered = self._has_old_tables = self._gives_way = False
        self._files_due = 0.0

    @property
    def progress(self) -> int:
        """Rises with each transaction that has stored something."""
        return self._batches + self._applier.table_transactions

    def run(self, cursors: list[JournalCursor], timeout: float, urgent: bool) -> None:
        """`urgent` says that a caller is waiting."""
        for cursor in cursors:
            cursor.journal.rotate()
            if cursor.journal.offline:
                cursor.journal.touch()
        cursors = [cursor for cursor in cursors if not cursor.journal.offline]
        if not cursors:
            self.behind = []
            return
        ending = any(cursor.ending for cursor in cursors)
        self._find_store(cursors, timeout, urgent)
        if self.look_for_journals:
            self._recover(cursors, timeout)
        replaced = [(cursor.journal.replaced, len(cursor.journal.replaced)) for cursor in cursors]
        for cursor in cursors:
            cursor.set_goal()
        batches = self._batches
        while work := self._gather(cursors):
            has_news = any(cursor.pending_bytes for cursor, _ in work)
            self._apply(work, timeout)
            self._batches += has_news
        # A caller whose results have just been stored is let go first, but not twice in a row.
        self._gives_way = urgent and self._batches > batches and not self._gives_way
        self._store_tables(cursors, timeout, urgent and not ending)
        for cursor, (digests, count) in zip(cursors, replaced, strict=True):
            if count and cursor not in self.behind:
                with suppress(StoreUnavailableError):
                    file_delivery.remove_unused(self.database, digests[:count], timeout)
                    del digests[:count]
        self._applier.refresh_views()
        self.outage_warnings.warn_once(self._applier.take_view_problems())
        if ending:
            self.database.checkpoint()

    def move_files(self, cursors: list[JournalCursor], urgent: bool) -> None:
        """Move a round's large files into the store. A copy can take long, so this runs outside `fork_lock`."""
        journals = [cursor.journal for cursor in cursors if cursor.journal.has_files and not cursor.journal.offline]
        is_due = urgent or time.monotonic() >= self._files_due or any(cursor.ending for cursor in cursors)
        if not (self._has_recovered or (journals and is_due)):
            return
        self._has_recovered, own = False, {journal.attempt: journal.tables for journal in journals}
        for journal in journals:
            journal.has_files = False
        try:
            problems = file_delivery.deliver(self.database, self.database.lock_wait, own)
        except Exception as error:
            problems = [f"Large files wait beside their journal, as the store failed: {error}"] if own else []
        self.outage_warnings.warn_once(problems)
        self._files_due = time.monotonic() + (_FILES_RETRY if problems else 0)
        left = {file.attempt for file in waiting_files(self.database.location)} if journals else ()
        for journal in journals:
            journal.has_files |= journal.attempt in left

    def release_connections(self, drop_caches: bool) -> None:
        self.reached = False
        if drop_caches:
            self._applier.forget()
        self.database.close()

    def after_failure(self, failure: Exception, cursors: list[JournalCursor]) -> None:
        """Answer the loggers that are still opening, as far as possible without writing."""
        if not isinstance(failure, StoreBusyError):
            self._recheck_store(cursors)
        for cursor in cursors:
            if not cursor.awaited or cursor.stored or cursor.journal.offline:
                continue
            if isinstance(failure, NotAStoreError):
                cursor.refuse(failure)
            elif isinstance(failure, StoreBusyError) and self.prepared:
                with suppress(ResultStoreError):
                    try:
                        cursor.record_outcome(self._applier.preview(cursor.journal.attempt, cursor.journal.started))
                    except _REFUSALS as error:
                        cursor.refuse(error)

    def _recheck_store(self, cursors: list[JournalCursor]) -> None:
        self.prepared = False
        self._applier.forget()
        for cursor in cursors:
            cursor.force_heartbeat()

    def _find_store(self, cursors: list[JournalCursor], timeout: float, urgent: bool) -> None:
        path = self.database.location.path
        if self.database.was_replaced(timeout):
            self._recheck_store(cursors)
        if self.prepared:
            if path and not self.reached:  # A new connection parses every view, which should not hold the lock.
                self.reached = versions.version_of(self.database, wait=False) is not None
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
        self.prepared = self._has_old_tables = True

    def _store_tables(self, cursors: list[JournalCursor], timeout: float, hurried: bool) -> None:
        """One transaction a round, so that the process's other loggers need not wait for a large table."""
        self.behind = [cursor for cursor in cursors if cursor.tables]
        for cursor in () if self._gives_way else self.behind:
            self._applier.store_some_rows(cursor.tables, timeout)
            if heartbeat := cursor.heartbeat():
                self._applier.apply([heartbeat], timeout)
        if self._has_old_tables and not hurried:
            with suppress(StoreUnavailableError):
                self._has_old_tables = not tables.backfill(self.database, timeout, seconds=0)

    def _recover(self, cursors: list[JournalCursor], timeout: float) -> None:
        self.look_for_journals = False
        try:
            report = recovery.recover(self._applier, timeout, skip={cursor.journal.attempt for cursor in cursors})
        except BaseException:
            self.look_for_journals = True
            raise
        self._has_recovered = True
        for problem in report.problems:
            say(problem)

    def _gather(self, cursors: list[JournalCursor]) -> list[tuple[JournalCursor, Batch]]:
        work = []
        room = recovery.BATCH_BYTES
        for cursor in cursors:
            if room > 0 and not cursor.refusal and not cursor.tables:
                cursor.load(room)
                room -= cursor.pending_bytes
                if batch := cursor.batch():
                    work.append((cursor, batch))
        return work

    def _apply(self, work: list[tuple[JournalCursor, Batch]], timeout: float) -> None:
        awaited = {batch.attempt for cursor, batch in work if cursor.awaited}
        try:
            outcomes = self._applier.apply([batch for _, batch in work], timeout, awaited, patient=False)
        except StoreBehindError as behind:
            (cursor,) = (cursor for cursor, batch in work if batch.attempt == behind.attempt)
            self.outage_warnings.store_lost(cursor, behind.results, behind.applied)
            cursor.start_over()
        except Exception as error:
            if isinstance(error, ResultStoreError | MemoryError) and not isinstance(error, _REFUSALS):
                raise
            if len(work) > 1:
                for item in work:
                    self._apply([item], timeout)
            elif isinstance(error, tables.TablesFirst):
                work[0][0].tables = error.tables
            elif isinstance(error, _REFUSALS):
                work[0][0].refuse(error)
            else:
                self._apply_around_bad_records(*work[0], timeout)
        else:
            for (cursor, _), outcome in zip(work, outcomes, strict=True):
                _report_outcome(cursor, outcome)
                cursor.applied()

    def _apply_around_bad_records(self, cursor: JournalCursor, batch: Batch, timeout: float) -> None:
        folder = cursor.journal.folder
        rejects = recovery.Rejects(folder, batch.attempt, Permissions.of_folder(self.database.location, folder))
        for outcome in self._applier.apply_what_can_be(batch, timeout, rejects):
            _report_outcome(cursor, outcome)
        cursor.applied()
        for problem in rejects.problems():
            say(problem)


def _report_outcome(cursor: JournalCursor, outcome: Outcome) -> None:
    cursor.record_outcome(outcome)
    for message in cursor.take_warnings(outcome):
        say(message)
