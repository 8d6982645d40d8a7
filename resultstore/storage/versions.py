"""A store's format version: reading it, creating the current one, and upgrading to it."""

import time
from collections.abc import Collection
from contextlib import nullcontext
from functools import cache
from importlib import resources
from pathlib import Path

from sqlalchemy import Connection, create_mock_engine, insert, select
from sqlalchemy.engine.mock import MockConnection

from resultstore.db import dialect, relations
from resultstore.db.database import Database
from resultstore.errors import NotAStoreError, StoreBusyError, StoreVersionError
from resultstore.storage import views, wide
from resultstore.storage.models import Base, formats, has_format_0003, trials
from resultstore.storage.names import folded
from resultstore.storage.rows import fetch

# Our own, so that a store can share a database with another Alembic project.
VERSION_TABLE = "_rs_version"

# Oldest first. Listed here so that opening a store need not import Alembic; a test keeps them in step.
REVISIONS = ["0001", "0002", "0003"]
# The oldest revision whose code can still read and write a store of the newest.
OLDEST_WRITER = "0002"
# For each revision, the older ones that its code reads and writes as they are.
_USED_AS_THEY_ARE = {"0003": ("0002",)}

_PAUSE = 0.25

# Another program's database is known by these. A later view gives way to a table that has its name.
_FIRST_VIEWS = (
    *("experiments", "trials", "attempts", "params", "param_history", "tags"),
    *("metrics", "summaries", "keys", "errors", "messages"),
)


def stored_version(conn: Connection, name: str) -> str | None:
    """The revision, or None where a store could be created. Raises for what must be left alone."""
    if not dialect.has_table(conn, VERSION_TABLE):
        taken = set(map(folded, dialect.relation_names(conn)))
        if clashes := [view for view in _FIRST_VIEWS if folded(view) in taken]:
            raise NotAStoreError(
                f"{name} is not a store: it is another program's database, with a table named {clashes[0]!r}. "
                "Choose another location. `resultstore import` reads MLflow's and Optuna's databases."
            )
        return None
    return checked_version(conn, name)


def checked_version(conn: Connection, name: str) -> str | None:
    """The revision of what is known to be a store. A newer revision that we may write counts as our latest."""
    version: str | None = next((found for (found,) in fetch(conn, f"SELECT version_num FROM {VERSION_TABLE}")), None)
    if version is None or version in REVISIONS:
        return version
    if dialect.has_table(conn, formats.name) and conn.scalar(select(formats.c.oldest_writer)) in REVISIONS:
        return REVISIONS[-1]
    raise StoreVersionError(
        f"{name} has format {version}, from a newer release; this one reads up to {REVISIONS[-1]}. "
        "Upgrade the resultstore library. The store was not changed."
    )


def is_usable(version: str | None) -> bool:
    """Whether this release works on such a store with no upgrade."""
    return version == REVISIONS[-1] or version in _USED_AS_THEY_ARE.get(REVISIONS[-1], ())


def check_has_sweeps_and_alerts(conn: Connection) -> None:
    if not has_format_0003(conn):
        raise StoreVersionError("This store has an older format, without sweeps and alerts. Run `resultstore upgrade`.")


def version_of(database: Database, wait: bool = True) -> str | None:
    if not database.may_exist():
        return None
    with database.read(wait) as conn:
        return stored_version(conn, str(database.location))


def prepare(database: Database, timeout: float, may_upgrade: bool = False) -> None:
    """For a writer: create the store, or bring it up to date. On a server that takes `may_upgrade`."""
    version, may_upgrade = version_of(database, wait=False), may_upgrade or database.upgrades_on_write
    if version == REVISIONS[-1] or (is_usable(version) and not may_upgrade):
        return None
    if version is not None:
        if not may_upgrade:
            raise StoreVersionError(
                f"{database.location} has the older format {version}. It is shared, so it upgrades only "
                "on request: stop its writers and run `resultstore upgrade`."
            )
        import alembic.command  # noqa: F401  (Slow, so it is done before the store is locked.)
    deadline = time.monotonic() + timeout
    while True:
        try:
            return _create_or_upgrade(database, timeout)
        except StoreBusyError:
            if database.location.path or time.monotonic() >= deadline:
                raise
            time.sleep(_PAUSE)


def _create_or_upgrade(database: Database, timeout: float) -> None:
    with database.write(timeout, migrating=True) as conn:
        version = stored_version(conn, str(database.location))
        if version is None:
            create(conn)
        elif version != REVISIONS[-1]:
            # On a server the upgrade times out early and is retried: others would queue behind it, or deadlock.
            with nullcontext() if dialect.is_sqlite(conn) else dialect.brief_lock_waits(conn):
                upgrade(conn)


def create(conn: Connection) -> None:
    for statement in _table_statements(conn.dialect.name):
        dialect.run(conn, statement)
    dialect.run(conn, f"CREATE TABLE IF NOT EXISTS {VERSION_TABLE} (version_num VARCHAR(32) NOT NULL)")
    dialect.run(conn, f"INSERT INTO {VERSION_TABLE} VALUES ('{REVISIONS[-1]}')")
    conn.execute(insert(formats).values(oldest_writer=OLDEST_WRITER, lacks_chunks=False))
    views.create_all(conn)


@cache
def _table_statements(kind: str) -> list[str]:
    """Compiling these takes longer than running them, and SQLAlchemy keeps no DDL."""
    statements: list[str] = []
    engine: MockConnection = create_mock_engine(
        f"{kind}://", lambda ddl, *_: statements.append(str(ddl.compile(dialect=engine.dialect)))
    )
    Base.metadata.create_all(engine, checkfirst=False)
    return statements


def upgrade(conn: Connection) -> None:
    """Run the migrations in the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", str(migrations_folder()).replace("%", "%%"))
    command.upgrade(config, "head")


def migrations_folder() -> Path:
    return Path(str(resources.files("resultstore.migrations")))


def finish_upgrade(conn: Connection, before: Collection[str]) -> None:
    """Bring the views up to date. Relations that are not in `before` get the older relations' grants."""
    views.create_all(conn)
    wide.refresh_all(conn)
    new = set(dialect.relation_names(conn)) - set(before)
    relations.share_like(conn, trials.name, (name for name in Base.metadata.tables if name in new))
    relations.share_like(conn, "_rs_trial_id_seq", (name for name in new if name.endswith("_id_seq")))
    relations.share_like(conn, "trials", (name for name in views.definitions(conn) if name in new))
