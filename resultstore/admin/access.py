"""Open a store: check its format, and recover dead writers' journals. Only a write upgrades a store.

The code that writes is imported where it is needed, since a reader seldom needs it.
"""

import functools
import math
import os
import shutil
import tempfile
import threading
import time
import weakref
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from resultstore.db import dialect, guards
from resultstore.db.backends import database_at
from resultstore.db.database import Database, store_timeout
from resultstore.db.location import Location, locate
from resultstore.db.locks import is_free
from resultstore.db.mounts import Mount
from resultstore.db.sqlite import SQLiteDatabase
from resultstore.errors import NotAStoreError, StoreNotFoundError, StoreUnavailableError, warn
from resultstore.journal.waiting_files import waiting_files
from resultstore.journal.waiting_journals import (
    abandoned_journals,
    is_dead,
    is_of_older_release,
    live_locks,
    waiting_journals,
)
from resultstore.storage import versions

if TYPE_CHECKING:
    from resultstore.ingest.background.recovery import SyncReport

_RECOVERY_INTERVAL, _BACKFILL_WAIT, _BACKFILL_SECONDS = 1.0, 0.2, 2.0

# Databases are cached for their compiled SQL, which is most of the cost of a quick query.
_known_database = functools.lru_cache(maxsize=16)(database_at)


@dataclass
class _ReaderState:
    """The state of a store's files at a reader's last check."""

    file: object = None
    at: float = -math.inf
    folders: object = None
    live: list[Path] = field(default_factory=list)  # The locks of the journals that were being written.
    problems: list[str] = field(default_factory=list)
    copy: Database | None = None  # An upgraded copy, read when the store's format is too old.
    copied: object = None  # The store's state when `copy` was made.
    lock: threading.RLock = field(default_factory=threading.RLock)


_reader_states: "weakref.WeakKeyDictionary[Database, _ReaderState]" = weakref.WeakKeyDictionary()


def open_existing(location: Location) -> Database:
    database = _known_database(location)
    _check_store(database, force=True)
    return database


def readable(database: Database) -> Database:
    """The store itself, or the upgraded copy that is read in its place."""
    return _reader_states[database].copy or database


def upgrade(location: Location) -> None:
    from resultstore.ingest import tables
    from resultstore.storage.chunks import backfill

    with closing(_known_database(location)) as database:
        _checked_version(database)
        versions.prepare(database, store_timeout(), may_upgrade=True)
        with suppress(StoreUnavailableError):
            backfill.run(database, store_timeout())
            tables.backfill(database, store_timeout())


def before_writing(database: Database) -> None:
    """Upgrade the store if it upgrades automatically, and recover dead writers' journals."""
    from resultstore.ingest import tables
    from resultstore.storage.chunks import backfill

    _checked_version(database)
    versions.prepare(database, store_timeout())
    _check_store(database, force=True)
    recover(database, store_timeout())
    with database.read() as conn:
        lacks_chunks = backfill.is_due(conn)
    # Reads are correct without chunks and tables' rows, so a large or busy store is backfilled over several writes.
    with suppress(StoreUnavailableError):
        if lacks_chunks:
            backfill.run(database, _BACKFILL_WAIT, _BACKFILL_SECONDS)
        tables.backfill(database, _BACKFILL_WAIT, _BACKFILL_SECONDS)


def source_at(location: Location) -> Database:
    """The database that a merge reads. Dead writers' journals go into a copy, to leave a SQLite source unchanged."""
    database = open_existing(location)
    if not isinstance(database, SQLiteDatabase):
        recover_if_due(database, store_timeout(), set())
        return database
    with closing(database):
        return _upgraded_copy(database, everything=True) if abandoned_journals(location) else readable(database)


def _check_store(database: Database, force: bool = False) -> None:
    """Check that the location still holds a store that this release can read."""
    location, last = database.location, _reader_states.setdefault(database, _ReaderState())
    with last.lock:
        file = guards.identity(location.path) if location.path else location
        seen = _state_with_journals(location) if last.copy else None
        if file and file == last.file and seen == last.copied and not force:
            return
        try:
            version, copy = _checked_version(database), None
            if version and not versions.is_usable(version) and isinstance(database, SQLiteDatabase):
                seen = _state_with_journals(location)
                copy = last.copy if (file, seen) == (last.file, last.copied) else _upgraded_copy(database)
            elif not versions.is_usable(version):
                versions.prepare(database, store_timeout())
        except BaseException:
            database.close()
            raise
        # Threads that are reading the earlier copy keep it until they are done.
        if last.copy and last.copy is not copy:
            last.copy.forget_engines()  # Engines refer to the copy, and would keep it on disk until collected.
        last.file, last.copy, last.copied, last.at = file, copy, seen if copy else None, -math.inf


def _checked_version(database: Database) -> str | None:
    version, location = versions.version_of(database), database.location
    # An empty file with journals beside it is a store whose first writer is, or was, creating it.
    if version is None and not (location.path and database.may_exist() and waiting_journals(location)):
        raise _missing(database)
    return version


def _state_with_journals(location: Location) -> object:
    return state(location), abandoned_journals(location)


def state(location: Location) -> object:
    """A token that changes with the store's contents, and when a logger opens or closes."""
    paths = (location.path, Path(f"{location.path}-wal"), location.journal_folders[0]) if location.path else ()
    # An empty WAL comes and goes with each reader.
    return [stamp for stamp in map(_stamp, paths) if stamp and stamp[1]]


def _stamp(path: Path | str) -> tuple[int, int] | None:
    with suppress(OSError):
        return (found := os.stat(path)).st_mtime_ns, found.st_size
    return None


def create(location: Location) -> None:
    with closing(database_at(location)) as database:
        if location.path:
            with database.translating():
                location.path.parent.mkdir(parents=True, exist_ok=True)
        if versions.version_of(database) is None:
            versions.prepare(database, store_timeout())


def sync(location: Location) -> "SyncReport":
    from resultstore.ingest.applier import Applier
    from resultstore.ingest.background import file_delivery, recovery

    if waiting_journals(location):
        create(location)
    with closing(_known_database(location)) as database, database.translating():
        _checked_version(database)
        versions.prepare(database, store_timeout())
        report = recovery.recover(Applier(database), store_timeout(), everything=True)
        report.problems += file_delivery.deliver(database, store_timeout(), everything=True)
        if report.journals:
            database.checkpoint()
    return report


def recover_if_due(database: Database, timeout: float, warned: set[str]) -> None:
    """Recover dead writers' journals, and warn of each problem that is not yet in `warned`.

    Recovery runs about once a second, and whenever a journal has appeared or gone, or its writer has died.
    """
    _check_store(database)
    last, folders = _reader_states[database], [_stamp(folder) for folder in database.location.journal_folders]
    if time.monotonic() - last.at >= _RECOVERY_INTERVAL or folders != last.folders or any(map(is_free, last.live)):
        last.problems = recover(database, timeout)
        last.live = live_locks(database.location)
        # Modification times are coarse: a folder that has just changed may change again unseen.
        settled = all(stamp is None or time.time_ns() - stamp[0] > 20_000_000 for stamp in folders)
        last.at, last.folders = time.monotonic(), folders if settled and not last.problems else None
    for problem in last.problems:
        if problem not in warned:
            warned.add(problem)
            warn(problem, stacklevel=5)


def recover(database: Database, timeout: float) -> list[str]:
    """Apply dead writers' journals and large files, if the store can be written. Returns the problems."""
    location = database.location
    journals = waiting_journals(location).values()
    have_writers = (
        not one[0][0].offline and is_dead(one) is False and not is_of_older_release(one) for one in journals
    )
    if all(have_writers) and not waiting_files(location):
        return []
    from resultstore.ingest.applier import Applier
    from resultstore.ingest.background import file_delivery, recovery

    problems, is_copied = [], readable(database) is not database
    if not (is_copied or (isinstance(database, SQLiteDatabase) and database.mount is Mount.NETWORK_WITH_LOCAL_LOCKS)):
        with suppress(StoreUnavailableError), database.translating():
            problems = recovery.recover(Applier(database), timeout).problems
            problems += file_delivery.deliver(database, timeout)
    if left := [path for path in abandoned_journals(location) if not is_copied or path.suffix == ".offline"]:
        problems.append(
            f"Journals in {left[0].parent} hold results that may not be in the store yet. "
            f"Where the store can be written, run: resultstore sync --store {location}"
        )
    return problems


def _missing(database: Database) -> Exception:
    location = database.location
    if waiting_journals(location):
        return StoreNotFoundError(
            f"No store at {location} yet, but results wait for it. Run: resultstore sync --store {location}"
        )
    if location.path and database.may_exist():
        with database.read() as conn:
            if dialect.relation_names(conn):
                return NotAStoreError(
                    f"{location} is not a store: it is a database without resultstore's tables. Check the path."
                )
    nearby = ""
    if location.path and os.path.isdir(location.path.parent):
        found = next(location.path.parent.glob(f"*/{location.path.name}"), None)
        nearby = f" There is one at {found}." if found else ""
    return StoreNotFoundError(
        f"No store at {location}.{nearby} Give the path of a results.db or of its folder; "
        "a SQLLogger or Store.create makes a new one."
    )


def _upgraded_copy(original: SQLiteDatabase, everything: bool = False) -> Database:
    """A temporary copy with dead writers' journals applied. The copy is removed when garbage collected."""
    from resultstore.ingest.applier import Applier
    from resultstore.ingest.background import recovery

    folder = tempfile.mkdtemp(prefix="resultstore-")
    copy = database_at(locate(Path(folder, original.path.name)))
    weakref.finalize(copy, _remove_copy, folder, os.getpid())
    with closing(copy):
        original.copy_to(Path(folder, original.path.name))
        versions.prepare(copy, store_timeout())
        with copy.translating():
            recovery.recover(Applier(copy), store_timeout(), everything, of=original.location)
    return copy


def _remove_copy(folder: str, pid: int) -> None:
    if pid == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)
