"""Open a store for a reader: refuse what is none, upgrade it, and bring in what dead writers left."""

import functools
import math
import os
import tempfile
import time
import weakref
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from resultstore.db import dialect, guards
from resultstore.db.backends import database_at
from resultstore.db.database import Database, patience
from resultstore.db.location import Location, locate
from resultstore.db.locks import is_free
from resultstore.db.mounts import Mount
from resultstore.db.sqlite import SQLiteDatabase
from resultstore.errors import NotAStoreError, StoreNotFoundError, StoreUnavailableError, warn
from resultstore.ingest.applier import Applier
from resultstore.ingest.background import recovery
from resultstore.journal.segments import lock_path
from resultstore.storage import versions
from resultstore.storage.chunks import backfill

_LOOK_EVERY, _BACKFILL_WAIT, _BACKFILL_SECONDS = 1.0, 0.2, 2.0

# Kept for the SQL that they have compiled, which is most of the cost of a quick question.
_known_database = functools.lru_cache(maxsize=16)(database_at)


@dataclass
class _LastLook:
    """What was found when a reader last looked at a store's files."""

    file: object = None
    at: float = -math.inf
    folders: object = None
    live: list[Path] = field(default_factory=list)  # The locks of the journals that were being written.
    problems: list[str] = field(default_factory=list)
    copied: object = None  # For a store that is read through a copy, the state that was copied.


_looks: "weakref.WeakKeyDictionary[Database, _LastLook]" = weakref.WeakKeyDictionary()


def open_existing(location: Location, upgrade: bool = False) -> Database:
    database = _known_database(location)
    _looks[database] = _LastLook()
    _follow(database, upgrade)
    if upgrade:
        with suppress(StoreUnavailableError):
            backfill.run(database, patience())
    return database


def before_writing(database: Database) -> None:
    """Upgrade the store if it is being read through a copy, and bring in what dead writers left."""
    _looks[database] = _LastLook()
    _follow(database, upgrade=isinstance(database, SQLiteDatabase) and not database.read_only)
    _recover(database, patience())


def _follow(database: Database, upgrade: bool = False) -> None:
    """Make sure that what is at the location now is a store that this release reads."""
    location, last = database.location, _looks.setdefault(database, _LastLook())
    file = guards.identity(location.path) if location.path else location
    is_copy = isinstance(database, SQLiteDatabase) and database.stand_in is not None
    if file and file == last.file and not (is_copy and last.copied != state(location)):
        return
    seen = state(location)
    if isinstance(database, SQLiteDatabase) and is_copy:
        database.read_through(None)
    try:
        version, lacks_chunks = None, False
        if database.may_exist():
            with database.read() as conn:
                version = versions.stored_version(conn, str(location))
                lacks_chunks = version == versions.REVISIONS[-1] and backfill.is_due(conn)
        # An empty file with journals beside it is a store whose first writer is, or was, creating it.
        if version is None and not (location.path and database.may_exist() and recovery.waiting_journals(location)):
            raise _missing(database)
        if version != versions.REVISIONS[-1]:
            if isinstance(database, SQLiteDatabase) and (
                database.read_only or (not upgrade and _in_older_use(location))
            ):
                _read_through_upgraded_copy(database)
            else:
                versions.prepare(database, patience(), upgrade)
                lacks_chunks = True
    except BaseException:
        database.close()
        raise
    last.file, last.copied = file, seen
    if lacks_chunks:
        # Reads are right without them, so a large or busy store gets them over several openings.
        with suppress(StoreUnavailableError):
            backfill.run(database, _BACKFILL_WAIT, _BACKFILL_SECONDS)


def state(location: Location) -> object:
    """Something that changes with the store's contents, and when a logger comes or goes."""
    paths = (location.path, Path(f"{location.path}-wal"), location.journal_folders[0]) if location.path else ()
    # An empty WAL comes and goes with each reader.
    return [stamp for stamp in map(_stamp, paths) if stamp and stamp[1]]


def _stamp(path: Path | str) -> tuple[int, int] | None:
    with suppress(OSError):
        return (found := os.stat(path)).st_mtime_ns, found.st_size
    return None


def _in_older_use(location: Location) -> bool:
    """Whether a logger of an older release is writing to the store. An upgrade would make its `flush()` raise."""
    return any(map(recovery.is_of_older_release, recovery.live_journals(location)))


def create(location: Location) -> None:
    database = database_at(location)
    try:
        if location.path:
            with database.translating():
                location.path.parent.mkdir(parents=True, exist_ok=True)
        if versions.version_of(database) is None:
            versions.prepare(database, patience())
    finally:
        database.close()


def sync(location: Location) -> recovery.SyncReport:
    if recovery.waiting_journals(location):
        create(location)
    with closing(open_existing(location, upgrade=bool(location.path))) as database, database.translating():
        report = recovery.recover(Applier(database), patience(), everything=True)
        if report.journals:
            database.checkpoint()
    return report


def bring_in_journals(database: Database, timeout: float, told: set[str]) -> None:
    """Recover what can be, and warn of the rest unless that is in `told`.

    That is tried about once a second, and whenever a journal has come or gone, or its writer has died.
    """
    _follow(database)
    last, folders = _looks[database], [_stamp(folder) for folder in database.location.journal_folders]
    if time.monotonic() - last.at >= _LOOK_EVERY or folders != last.folders or any(map(is_free, last.live)):
        last.problems = _recover(database, timeout)
        live = recovery.live_journals(database.location)
        last.live = [lock_path(segments[0][1].parent, segments[0][0].attempt) for segments in live]
        # A folder's time is coarse: one that has just changed may change again unseen.
        settled = all(stamp is None or time.time_ns() - stamp[0] > 20_000_000 for stamp in folders)
        last.at, last.folders = time.monotonic(), folders if settled and not last.problems else None
    for problem in last.problems:
        if problem not in told:
            told.add(problem)
            warn(problem, stacklevel=5)


def _recover(database: Database, timeout: float) -> list[str]:
    location = database.location
    if not recovery.waiting_journals(location):
        return []
    problems = []
    if not (
        isinstance(database, SQLiteDatabase) and (database.stand_in or database.mount is Mount.NETWORK_WITH_LOCAL_LOCKS)
    ):
        with suppress(StoreUnavailableError), database.translating():
            problems = recovery.recover(Applier(database), timeout).problems
    if left := recovery.abandoned_journals(location):
        problems.append(
            f"Journals in {left[0].parent} hold results that may not be in the store yet. "
            f"Where the store can be written, run: resultstore sync --store {location}"
        )
    return problems


def _missing(database: Database) -> Exception:
    location = database.location
    if recovery.waiting_journals(location):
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


def _read_through_upgraded_copy(original: SQLiteDatabase) -> None:
    folder = tempfile.TemporaryDirectory(prefix="resultstore-", ignore_cleanup_errors=True)
    path = Path(folder.name, original.path.name)
    original.copy_to(path)
    with closing(database_at(locate(path))) as copy:
        versions.prepare(copy, patience())
    original.read_through((folder, path))
