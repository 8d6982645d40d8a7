"""A store's format version: reading it, creating the current one, and upgrading to it."""

from importlib import resources
from pathlib import Path

from sqlalchemy import Connection

from resultstore.db import dialect
from resultstore.db.database import Database
from resultstore.errors import NotAStoreError, StoreVersionError
from resultstore.storage import views, wide
from resultstore.storage.models import Base
from resultstore.storage.names import folded

# Our own, so that a store can share a database with another Alembic project.
VERSION_TABLE = "_rs_version"

# Oldest first. Listed here so that opening a store need not import Alembic; a test keeps them in step.
REVISIONS = ["0001"]


def stored_version(conn: Connection, name: str) -> str | None:
    """The revision, or None where a store could be created. Raises for what must be left alone."""
    if not dialect.has_table(conn, VERSION_TABLE):
        taken = set(map(folded, dialect.relation_names(conn)))
        if clashes := [view for view in views.definitions(conn) if folded(view) in taken]:
            raise NotAStoreError(
                f"{name} is not a store: it is another program's database, with a table named {clashes[0]!r}. "
                "Choose another location. `resultstore import` reads MLflow's and Optuna's databases."
            )
        return None
    version: str | None = dialect.run(conn, f"SELECT version_num FROM {VERSION_TABLE}").scalar()
    if version is not None and version not in REVISIONS:
        raise StoreVersionError(
            f"{name} has format {version}, from a newer release; this one reads up to {REVISIONS[-1]}. "
            "Upgrade the resultstore library. The store was not changed."
        )
    return version


def version_of(database: Database, wait: bool = True) -> str | None:
    if not database.may_exist():
        return None
    with database.read(wait) as conn:
        return stored_version(conn, str(database.location))


def prepare(database: Database, timeout: float, may_upgrade: bool = False) -> None:
    """Create the store, or bring it up to date."""
    if version_of(database, wait=False) == REVISIONS[-1]:
        return
    with database.write(timeout, migrating=True) as conn:
        version = stored_version(conn, str(database.location))
        if version is None:
            create(conn)
        elif version != REVISIONS[-1]:
            if not (may_upgrade or database.upgrades_on_open):
                raise StoreVersionError(
                    f"{database.location} has the older format {version}. It is shared, so it upgrades only "
                    "on request: stop its writers and run `resultstore upgrade`."
                )
            upgrade(conn)


def create(conn: Connection) -> None:
    Base.metadata.create_all(conn, checkfirst=False)
    dialect.run(conn, f"CREATE TABLE IF NOT EXISTS {VERSION_TABLE} (version_num VARCHAR(32) NOT NULL)")
    dialect.run(conn, f"INSERT INTO {VERSION_TABLE} VALUES ('{REVISIONS[-1]}')")
    views.create_missing(conn)


def upgrade(conn: Connection) -> None:
    """Run the migrations in the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", str(migrations_folder()).replace("%", "%%"))
    command.upgrade(config, "head")


def migrations_folder() -> Path:
    return Path(str(resources.files("resultstore.migrations")))


def drop_views(conn: Connection) -> None:
    wide.drop(conn)
    views.drop(conn)


def create_views(conn: Connection) -> None:
    views.create_missing(conn)
    wide.refresh_all(conn)
