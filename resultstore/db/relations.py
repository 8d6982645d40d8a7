"""Create, replace and drop our views, and leave users' own tables, views and grants as they are."""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from resultstore.core.cells import escape, unescape
from resultstore.db import dialect

_OUR_TABLES = "_rs_"
_RELATION = "to_regclass(quote_ident(current_schema()) || '.' || quote_ident(%s))"
_LOCK_NOT_AVAILABLE = "55P03"


def is_ours(conn: Connection, name: str) -> bool | None:
    """Whether the name is that of a view over our tables. None if it is free."""
    if dialect.is_sqlite(conn):
        sql = "SELECT type = 'view', sql FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type <> 'trigger'"
    else:
        sql = f"SELECT relkind = 'v', pg_get_viewdef(oid) FROM pg_class WHERE oid = {_RELATION}"
    found = conn.exec_driver_sql(sql, (escape(name),)).first()
    return None if found is None else bool(found[0]) and _OUR_TABLES in found[1]


def drop_view(conn: Connection, name: str) -> None:
    if is_ours(conn, name):
        dialect.run(conn, f"DROP VIEW {dialect.quote(name)}")


def set_view(conn: Connection, name: str, query: str) -> str | None:
    """Create the view or replace it. Returns why not, where that cannot be done."""
    ours, view = is_ours(conn, name), dialect.quote(name)
    if ours is False:
        return "another table or view has its name. Rename that one"
    if dialect.is_sqlite(conn):
        drop_view(conn, name)
        dialect.run(conn, f"CREATE VIEW {view} AS {query}")
        return None
    # In place where columns were only added, which keeps the views that users built on it.
    if _attempt(conn, [f"CREATE OR REPLACE VIEW {view} AS {query}"]) is None:
        return None
    drop = [f"DROP VIEW {view}"] if ours else []
    return _attempt(conn, [*drop, f"CREATE VIEW {view} AS {query}", *_grants(conn, name, name)])


def in_stored_order(conn: Connection, name: str, columns: Mapping[str, str]) -> dict[str, str]:
    """The columns in an order that PostgreSQL can take in place: those that the view has, then the new ones."""
    if dialect.is_sqlite(conn):
        return dict(columns)
    sql = f"SELECT attname FROM pg_attribute WHERE attrelid = {_RELATION} AND attnum > 0 ORDER BY attnum"
    there = map(unescape, conn.exec_driver_sql(sql, (escape(name),)).scalars())
    return {column: columns[column] for column in there if column in columns} | dict(columns)


def share_like(conn: Connection, model: str, names: Iterable[str]) -> None:
    """Give new tables or views the grants of an older one."""
    for name in () if dialect.is_sqlite(conn) else names:
        for statement in _grants(conn, model, name):
            dialect.run(conn, statement)


def _grants(conn: Connection, source: str, target: str) -> list[str]:
    sql = (
        "SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, is_grantable "
        f"FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = {_RELATION}"
    )
    return [
        f"GRANT {privilege} ON {dialect.quote(target)} TO {role}{' WITH GRANT OPTION' if grantable else ''}"
        for privilege, role, grantable in conn.exec_driver_sql(sql, (escape(source),))
    ]


def _attempt(conn: Connection, statements: list[str]) -> str | None:
    """Run all or none. Returns the server's reason for refusing; waiting too long for a lock still raises."""
    try:
        with conn.begin_nested():
            for statement in statements:
                dialect.run(conn, statement)
    except DBAPIError as error:
        if error.connection_invalidated or getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
            raise
        return str(error.orig).partition("\n")[0] + ". Mend that, or use the role that owns it"
    return None
