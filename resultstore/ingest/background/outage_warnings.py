"""Warn the user, once for each outage, that results are not reaching the store."""

import time
from collections.abc import Iterable, Sequence

from resultstore.db.database import Database, QueuedError
from resultstore.errors import StoreBusyError, say
from resultstore.ingest.background.journal_cursor import JournalCursor
from resultstore.journal.appender import MEMORY_BYTES, Journal

_LOCKED_GRACE, _QUEUED_GRACE = 2.0, 60.0


def where_results_wait(journal: Journal, database: Database) -> str:
    """Where an attempt's results are while the store lacks them, and how to bring them in."""
    if not journal.is_on_disk():
        return (
            f"No journal can be written ({journal.trouble}), so up to {MEMORY_BYTES >> 20} MiB of results wait in "
            "memory and end with this process. Free some space, or set RESULTSTORE_JOURNAL_DIR."
        )
    folders = " and ".join(sorted({str(segment.path.parent) for segment in journal.segments if segment.path}))
    return (
        f"The results are safe in {folders}. They arrive when the store works again; "
        f"after this process ends, run: resultstore sync --store {database.location}"
    )


class OutageWarnings:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._since: float | None = None
        self._activity: object = None
        self._has_warned = False
        self._problems: set[str] = set()
        self._failures = 0

    def update(self, failure: Exception | None, cursors: Sequence[JournalCursor]) -> None:
        """Warn if this round of the writer shows an outage."""
        live = [cursor for cursor in cursors if not cursor.refusal and not (cursor.ending and failure is None)]
        journals = [cursor.journal for cursor in live]
        unsafe = [journal for journal in journals if journal.segments[-1].path is None]
        if not journals or (failure is None and not unsafe):
            self._since, self._has_warned, self._failures = None, False, 0
        elif not self._has_warned and (unsafe or self._has_lasted(failure)):
            self._has_warned = True
            say(f"Training goes on. {failure or ''} {where_results_wait((unsafe or journals)[0], self._database)}")
        for cursor in cursors:
            if cursor.damaged and cursor.ending and failure is None:
                say(f"A journal in {cursor.journal.folder} is damaged, and kept. Its readable records were stored.")

    def warn_once(self, problems: Iterable[str]) -> None:
        for problem in set(problems) - self._problems:
            self._problems.add(problem)
            say(f"Results go on arriving. {problem}")

    def store_lost(self, cursor: JournalCursor, still_stored: int, applied: int) -> None:
        gone = cursor.reclaimed_results - still_stored
        if applied < cursor.reclaimed_join:
            fate = "Its earlier results went with the old one; the rest were written again."
        elif gone > 0:
            which = f"{gone:,} of its results" if still_stored else f"Its first {gone:,} results"
            fate = f"{which} went with the old one; the rest were written again."
        elif self._has_warned:
            return
        else:
            fate = "All its results were written again; what others had stored since may be gone."
        say(f"{self._database.location} was deleted or replaced while trial {cursor.trial!r} was logging. {fate}")

    def _has_lasted(self, failure: Exception | None) -> bool:
        if not isinstance(failure, StoreBusyError):
            self._failures += 1  # A store that was replaced fails once.
            return self._failures > 1
        activity = self._database.activity()
        if self._since is None or activity != self._activity:
            self._since, self._activity = time.monotonic(), activity
        return time.monotonic() - self._since >= (_QUEUED_GRACE if isinstance(failure, QueuedError) else _LOCKED_GRACE)
