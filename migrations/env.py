"""Runs revisions for the library, which passes a connection, and for the `alembic` command."""

from typing import Any, Literal

from alembic import context
from sqlalchemy import Connection

from resultstore.db import dialect
from resultstore.db.backends import database_at
from resultstore.db.database import store_timeout
from resultstore.db.location import locate
from resultstore.storage import versions
from resultstore.storage.models import PREFIX, Base, FreeText


def is_ours(name: str | None, kind: str, parents: Any) -> bool:
    return kind != "table" or (name or "").startswith(PREFIX)


def render(kind: str, item: Any, _: Any) -> str | Literal[False]:
    """A revision must not import the models, which go on changing after it."""
    return "sa.Text()" if kind == "type" and isinstance(item, FreeText) else False


def migrate(conn: Connection) -> None:
    versions.stored_version(conn, "The store")  # Raises for what must be left alone.
    before = dialect.relation_names(conn)
    context.configure(
        connection=conn,
        target_metadata=Base.metadata,
        version_table=versions.VERSION_TABLE,
        version_table_pk=False,
        include_name=is_ours,
        render_item=render,
        render_as_batch=True,
    )
    context.run_migrations()
    if context.get_context().get_current_revision() == versions.REVISIONS[-1]:
        versions.finish_upgrade(conn, before)


def main() -> None:
    if conn := context.config.attributes.get("connection"):
        migrate(conn)
        return
    store = context.get_x_argument(as_dictionary=True).get("store")
    database = database_at(locate(store or context.config.get_main_option("sqlalchemy.url")))
    try:
        with database.write(store_timeout(), migrating=True) as conn:
            migrate(conn)
    finally:
        database.close()


main()
