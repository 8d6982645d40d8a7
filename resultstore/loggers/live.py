"""An attempt that is open in this process, and its ending at exit."""

import atexit
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

from resultstore.db.database import patience
from resultstore.db.location import Location
from resultstore.db.mounts import Mount, mount_of
from resultstore.errors import StoreBusyError, StoreUnavailableError
from resultstore.ingest.alarms import say, whereabouts
from resultstore.ingest.writer import Writer, writer_for
from resultstore.journal import events, records
from resultstore.journal.appender import Journal
from resultstore.storage import versions

AtExit = Callable[[BaseException | None], None]

_open: dict["LiveAttempt", AtExit] = {}
_finalizer_pid: int | None = None


class LiveAttempt:
    """`at_exit` is called, with the exception that ends the process if any, when nobody has ended the attempt."""

    def __init__(self, location: Location, started: events.Started, offline: bool, at_exit: AtExit) -> None:
        patience()  # Raises for a bad setting now, not when closing.
        self.writer = writer_for(location)
        if location.path and not offline:
            offline = self._check_file(location)
        self.journal = Journal(location.journal_folders, events.new_attempt_id(), started, offline)
        self.append = self.journal.append
        self._dropped_told = 0
        self._earlier_exception = getattr(sys, "last_value", None)
        self.feed = self.writer.open(self.journal)
        _open[self] = at_exit
        _end_attempts_with_this_process()

    def log(self, event: events.Event) -> None:
        self.append(records.encode(event), droppable=not isinstance(event, events.Rewound))

    def flush(self, timeout: float | None = None, ending: bool = False) -> None:
        try:
            if self.journal.offline:
                self._flush_offline(ending)
            else:
                self.writer.flush(patience() if timeout is None else timeout, ending)
        except StoreBusyError as error:
            raise StoreBusyError(f"{error} {whereabouts(self.journal, self.writer.database)}") from None
        finally:
            if (dropped := self.journal.dropped) > self._dropped_told:
                self._dropped_told = dropped
                say(f"{dropped:,} results of trial {self.feed.trial!r} were dropped: neither disk nor memory had room.")

    def end(self, status: str, ended_by: str) -> None:
        _open.pop(self, None)
        self.journal.seal(records.encode(events.Ended(events.now(), status, ended_by)))
        if self.journal.offline:
            with suppress(OSError):
                self.journal.sync()
        self.feed.ending = True

    def wait_for_end(self, timeout: float | None = None) -> None:
        """Warns and returns where `flush` would raise: training may have more to do, such as saving its model."""
        try:
            self.flush(timeout, ending=True)
        except StoreUnavailableError as error:
            say(str(error))

    def _flush_offline(self, ending: bool) -> None:
        if ending or not self.journal.is_on_disk():
            with suppress(StoreBusyError):
                self.writer.flush(1.0)
        if not self.journal.is_on_disk():
            raise StoreBusyError("The results are not on disk.")
        if not ending:
            with self.writer.database.translating():
                self.journal.sync()

    def _check_file(self, location: Location) -> bool:
        """Raise for what is no store, before anything is put beside it. Returns whether to go offline."""
        if location.path and mount_of(location.path) is Mount.NETWORK_WITH_LOCAL_LOCKS:
            say(
                f"{location} is on a mount whose locks other nodes cannot see, so this logger is offline. "
                f"Bring its results in from one node with: resultstore sync --store {location}"
            )
            return True
        with suppress(StoreUnavailableError):
            versions.version_of(self.writer.database, wait=False)
        return False


def describe(error: BaseException) -> tuple[str, str, str]:
    """An exception's type, message and traceback."""
    summary = traceback.TracebackException.from_exception(error)
    return type(error).__name__, str(summary), "".join(summary.format())


def _end_all() -> None:
    # In a child of multiprocessing the exception is still being handled; elsewhere it has been printed.
    error = sys.exc_info()[1]
    printed = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    ending = list(_open.items())
    for attempt, at_exit in ending:
        at_exit(error or (printed if printed is not attempt._earlier_exception else None))
    waited: set[Writer] = set()
    for attempt, _ in ending:
        attempt.wait_for_end(0.2 if attempt.writer in waited and not attempt.writer.is_idle else None)
        waited.add(attempt.writer)


def _end_attempts_with_this_process() -> None:
    """A child of multiprocessing skips `atexit`, but runs that module's finalizers."""
    global _finalizer_pid
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and _finalizer_pid != os.getpid():
        from multiprocessing.util import Finalize

        Finalize(None, _end_all, exitpriority=0)
        _finalizer_pid = os.getpid()


atexit.register(_end_all)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_open.clear)
