"""Create, replace and drop our views, and leave users' own tables, views and grants as they are."""

from collections.abc import Callable, Iterable

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from resultstore.core.cells import escape, unescape
from resultstore.db import dialect
from resultstore.errors import InvalidValueError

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
    if not is_ours(conn, name):
        return
    if dialect.is_sqlite(conn):
        dialect.run(conn, f"DROP VIEW {dialect.quote(name)}")
    elif refusal := _try_statements(conn, [f"DROP VIEW {dialect.quote(name)}"]):
        raise InvalidValueError(f"The view {name!r} cannot be dropped, so nothing changed: {refusal}.")


def set_view(conn: Connection, name: str, query: str, in_place: Callable[[list[str]], str] | None = None) -> str | None:
    """Create the view or replace it. Returns the reason if that fails.

    PostgreSQL drops no view that a user's is built on. `in_place` then gives a query that starts with its columns.
    """
    ours, view = is_ours(conn, name), dialect.quote(name)
    if ours is False:
        return "another table or view has its name. Rename that one"
    if dialect.is_sqlite(conn):
        drop_view(conn, name)
        dialect.run(conn, f"CREATE VIEW {view} AS {query}")
        return None
    refusal = _try_statements(conn, [f"CREATE OR REPLACE VIEW {view} AS {query}"])
    if refusal and ours:
        owner = _query_relation(conn, f"SELECT relowner::regrole::text FROM pg_class WHERE oid = {_RELATION}", name)[0]
        anew = [f"DROP VIEW {view}", f"CREATE VIEW {view} AS {query}", f"ALTER VIEW {view} OWNER TO {owner}"]
        refusal = _try_statements(conn, [*anew, *_grants(conn, name, name)])
    if refusal and ours and in_place:
        sql = f"SELECT attname FROM pg_attribute WHERE attrelid = {_RELATION} AND attnum > 0 ORDER BY attnum"
        columns = list(map(unescape, _query_relation(conn, sql, name)))
        refusal = _try_statements(conn, [f"CREATE OR REPLACE VIEW {view} AS {in_place(columns)}"])
    return refusal


def rename_view(conn: Connection, old: str, new: str) -> None:
    """On SQLite the view is dropped, for the caller to create under the new name."""
    if dialect.is_sqlite(conn):
        drop_view(conn, old)
    elif is_ours(conn, old):
        dialect.run(conn, f"ALTER VIEW {dialect.quote(old)} RENAME TO {dialect.quote(new)}")


def share_like(conn: Connection, model: str, names: Iterable[str]) -> None:
    """Give new tables or views the grants of the relation `model`."""
    for name in () if dialect.is_sqlite(conn) else names:
        for statement in _grants(conn, model, name):
            dialect.run(conn, statement)


def _grants(conn: Connection, source: str, target: str) -> list[str]:
    owners = "acldefault(CAST(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END AS \"char\"), relowner)"
    sql = (
        "SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, is_grantable "
        f"FROM pg_class, aclexplode(coalesce(relacl, {owners})) WHERE oid = {_RELATION}"
    )
    return [
        f"GRANT {privilege} ON {dialect.quote(target)} TO {role}{' WITH GRANT OPTION' if grantable else ''}"
        for privilege, role, grantable in conn.exec_driver_sql(sql, (escape(source),))
    ]


def _query_relation(conn: Connection, sql: str, name: str) -> list[str]:
    return list(conn.exec_driver_sql(sql, (escape(name),)).scalars())


def _try_statements(conn: Connection, statements: list[str]) -> str | None:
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
