"""Open a store for a reader: refuse what is none, upgrade it, and bring in what dead writers left."""

import functools
import os
import shutil
import tempfile
import weakref
from contextlib import closing, suppress
from pathlib import Path

from resultstore.db import dialect
from resultstore.db.backends import database_at
from resultstore.db.database import Database, patience
from resultstore.db.location import Location, locate
from resultstore.db.mounts import Mount
from resultstore.db.sqlite import SQLiteDatabase
from resultstore.errors import NotAStoreError, StoreNotFoundError, StoreUnavailableError, warn
from resultstore.ingest import recovery
from resultstore.ingest.applier import Applier
from resultstore.storage import versions

# Kept for the SQL that they have compiled, which is most of the cost of a quick question.
_known_database = functools.lru_cache(maxsize=16)(database_at)


def open_existing(location: Location, upgrade: bool = False) -> Database:
    database = _known_database(location)
    database.close()  # The file may be another one by now.
    try:
        version = versions.version_of(database)
        # An empty file with journals beside it is a store whose first writer is, or was, creating it.
        if version is None and not (location.path and database.may_exist() and recovery.waiting_journals(location)):
            raise _missing(database)
        if version == versions.REVISIONS[-1]:
            return database
        if isinstance(database, SQLiteDatabase) and database.read_only:
            return _upgraded_copy(database)
        versions.prepare(database, patience(), upgrade)
    except BaseException:
        database.close()
        raise
    return database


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
    with closing(open_existing(location)) as database, database.translating():
        report = recovery.recover(Applier(database), patience(), everything=True)
        if report.journals:
            database.checkpoint()
    return report


def bring_in_journals(database: Database, timeout: float, told: set[str]) -> None:
    """Recover what can be, and warn of the rest unless that is in `told`."""
    location = database.location
    if not recovery.waiting_journals(location):
        return
    problems = []
    if not isinstance(database, SQLiteDatabase) or database.mount is not Mount.NETWORK_WITH_LOCAL_LOCKS:
        with suppress(StoreUnavailableError), database.translating():
            problems = recovery.recover(Applier(database), timeout).problems
    if left := recovery.abandoned_journals(location):
        problems.append(
            f"Journals in {left[0].parent} hold results that may not be in the store yet. "
            f"Where the store can be written, run: resultstore sync --store {location}"
        )
    for problem in problems:
        if problem not in told:
            told.add(problem)
            warn(problem, stacklevel=4)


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


def _upgraded_copy(original: SQLiteDatabase) -> Database:
    """An older store that cannot be written is read through a temporary copy."""
    folder = Path(tempfile.mkdtemp(prefix="resultstore-"))
    original.copy_to(folder / original.path.name)
    original.close()
    copy = SQLiteDatabase(locate(folder / original.path.name), folder / original.path.name)
    weakref.finalize(copy, shutil.rmtree, folder, ignore_errors=True)
    versions.prepare(copy, patience())
    copy.close()
    copy.location, copy.frozen = original.location, True
    return copy
