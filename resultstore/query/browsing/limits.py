"""A user's SQL, under a limit of time and of rows."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection

from resultstore.db import dialect
from resultstore.errors import LimitError, QueryError
from resultstore.query import usersql

_GIVES_ROWS = ("select", "with", "values", "table")
_ENDING = re.compile(r";(?:\s|--[^\n']*(?:\n|\Z))*\Z")


def limited(conn: Connection, sql: str, seconds: float, rows: int) -> tuple[list[str], list[tuple[Any, ...]], bool]:
    """The columns, the first rows, and whether there are more."""
    if next(usersql.names_in(sql), ("", False))[0].lower() in _GIVES_ROWS:
        # In the query, since PostgreSQL's driver fetches every row before it gives the first.
        sql = f"SELECT * FROM (\n{_ENDING.sub('', sql)}\n) AS query LIMIT {rows + 1}"
    started = time.monotonic()
    try:
        with _stopping(conn, seconds):
            names, found = usersql.query(conn, sql)
    except QueryError:
        if time.monotonic() - started < seconds:
            raise
        raise LimitError(
            f"The query was stopped after {seconds:g} seconds. Narrow it, or run it with `resultstore sql`."
        ) from None
    return names, found[:rows], len(found) > rows


@contextmanager
def _stopping(conn: Connection, seconds: float) -> Iterator[None]:
    if not dialect.is_sqlite(conn):
        dialect.run(conn, f"SET LOCAL statement_timeout = {seconds * 1000:.0f}")
        yield
        return
    driver: Any = conn.connection.driver_connection
    deadline = time.monotonic() + seconds
    driver.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    try:
        yield
    finally:
        driver.set_progress_handler(None, 0)
