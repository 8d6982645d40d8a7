"""The pieces of SQL that SQLite and PostgreSQL spell differently."""

import functools
import itertools
import json
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from sqlalchemy import Connection, Select, SelectBase, Table, Text, cast, func, select

from resultstore.core.cells import escape
from resultstore.core.statuses import STALE_MICROSECONDS

# A full statement is prepared once and reused; the remainder is prepared anew.
_VARIABLES = 10_000


def is_sqlite(conn: Connection) -> bool:
    return conn.dialect.name == "sqlite"


def max_variables(conn: Connection) -> int:
    """How many parameters to give one statement."""
    if not is_sqlite(conn):
        return _VARIABLES
    if sys.version_info < (3, 11):
        return _VARIABLES if sqlite3.sqlite_version_info >= (3, 32) else 999
    driver: Any = conn.connection.driver_connection
    return min(_VARIABLES, int(driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)))


def quote(name: str) -> str:
    return '"' + escape(name).replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + escape(text).replace("'", "''") + "'"


def placeholder(conn: Connection) -> str:
    return "?" if is_sqlite(conn) else "%s"


def run(conn: Connection, sql: str) -> Any:
    """Execute SQL that has no parameters, so that `%` and `:` in it mean themselves."""
    return conn.exec_driver_sql(sql, execution_options={"no_parameters": True})


def stream(conn: Connection, sql: str, size: int) -> Iterator[list[tuple[Any, ...]]]:
    """A query's rows in chunks, straight from the driver."""
    driver: Any = conn.connection.driver_connection
    with closing(driver.cursor() if is_sqlite(conn) else driver.cursor("chunks", binary=True)) as cursor:
        cursor.execute(sql)
        while chunk := cursor.fetchmany(size):
            yield chunk


def readable_time(conn: Connection, microseconds: str) -> str:
    if is_sqlite(conn):
        return f"strftime('%Y-%m-%d %H:%M:%f', {microseconds} / 1000 / 1e3, 'unixepoch')"
    return f"(to_timestamp({microseconds} / 1e6) AT TIME ZONE 'UTC')"


def is_stale(conn: Connection, heartbeat: str) -> str:
    now = "(julianday('now') - 2440587.5) * 86400" if is_sqlite(conn) else "extract(epoch FROM now())"
    return f"{heartbeat} < {now} * 1e6 - {STALE_MICROSECONDS}"


def trial_status(conn: Connection, trial: str) -> str:
    """The status that readers see: a trial that has long been silent shows as crashed."""
    return f"CASE WHEN {is_stale(conn, f'{trial}.heartbeat_at')} THEN {trial}.silent_status ELSE {trial}.status END"


def relation_names(conn: Connection) -> list[str]:
    """The names that a new table or view cannot take."""
    if is_sqlite(conn):
        return list(run(conn, "SELECT name FROM sqlite_master").scalars())
    sql = "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace(quote_ident(current_schema()))"
    return list(run(conn, sql).scalars())


def has_table(conn: Connection, name: str) -> bool:
    if is_sqlite(conn):
        sql = "SELECT 1 FROM sqlite_master WHERE name = ?"
    else:
        sql = "SELECT 1 FROM pg_tables WHERE tablename = %s AND schemaname = current_schema()"
    return conn.exec_driver_sql(sql, (name,)).first() is not None


def lock_name(conn: Connection, name: str, shared: bool = False) -> None:
    """Queue behind others who lock the same name, until commit. SQLite's writers queue anyway."""
    if not is_sqlite(conn):
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        conn.exec_driver_sql(f"SELECT {function}(hashtextextended(%s, 0))", (escape(name),))


@contextmanager
def brief_lock_waits(conn: Connection) -> Iterator[None]:
    """For PostgreSQL, where new readers of a view queue behind whoever waits to replace it."""
    before = run(conn, "SHOW lock_timeout").scalar()
    run(conn, "SET LOCAL lock_timeout = 250")
    yield
    run(conn, f"SET LOCAL lock_timeout = {literal(before)}")


def fetch_at_once(conn: Connection, query: SelectBase, values: Mapping[str, Any] | None = None) -> list[list[Any]]:
    """Rows of integers and still escaped text, fetched as one: SQLite retakes the GIL for each row."""
    found: list[list[Any]] = json.loads(conn.scalar(_as_one_value(query, is_sqlite(conn)), values) or "[]")
    return found


@functools.lru_cache(maxsize=8)
def _as_one_value(query: SelectBase, for_sqlite: bool) -> Select[Any]:
    columns = query.subquery().c
    if for_sqlite:
        return select(func.json_group_array(func.json_array(*columns)))
    return select(cast(func.json_agg(func.json_build_array(*columns)), Text))


def insert_rows(
    conn: Connection, table: Table, rows: Iterable[Sequence[Any]], columns: Iterable[str] = (), replace: bool = False
) -> None:
    """Insert rows whose text is already escaped. `columns` defaults to all of the table's."""
    if not rows:
        return
    names = list(columns) or table.c.keys()
    target = f"{table.name} ({', '.join(map(quote, names))})"
    if is_sqlite(conn):
        # Few statements, not executemany: each of its rows retakes the GIL under the write lock.
        marks = f"({','.join('?' * len(names))})"
        verb, size = "REPLACE" if replace else "INSERT", max_variables(conn) // len(names) * len(names)
        values = itertools.chain.from_iterable(rows)
        while chunk := tuple(itertools.islice(values, size)):
            conn.exec_driver_sql(f"{verb} INTO {target} VALUES {','.join([marks] * (len(chunk) // len(names)))}", chunk)
    elif replace:
        primary = table.primary_key.columns.keys()
        changes = ", ".join(f"{quote(name)} = excluded.{quote(name)}" for name in names if name not in primary)
        conn.exec_driver_sql(
            f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(names))}) "
            f"ON CONFLICT ({', '.join(map(quote, primary))}) DO UPDATE SET {changes}",
            [tuple(row) for row in rows],
        )
    else:
        driver: Any = conn.connection.driver_connection
        with driver.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types([table.c[name].type.compile(conn.dialect).lower() for name in names])
            for row in rows:
                copy.write_row(row)
