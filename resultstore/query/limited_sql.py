"""A user's SQL, under limits of time, rows and bytes."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import Connection

from resultstore.db import dialect
from resultstore.errors import LimitError, QueryError
from resultstore.query import usersql
from resultstore.query.sql_tokens import names_in

_GIVES_ROWS = ("select", "with", "values", "table")
_LIMIT_LENGTH, _LONGEST_VALUE = 0, 2**27
_ENDING = re.compile(r";(?:\s|--[^\n']*(?:\n|\Z))*\Z")


class Limits(NamedTuple):
    seconds: float
    rows: int
    size: int  # About how many bytes the rows take in memory.


def limited(conn: Connection, sql: str, limits: Limits) -> tuple[list[str], list[tuple[Any, ...]], bool]:
    """The columns, the first rows, and whether there are more."""
    more = False

    def take(rows: Iterator[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        nonlocal more
        kept: list[tuple[Any, ...]] = []
        room = limits.size
        for row in rows:
            if more := len(kept) >= limits.rows or room <= 0:
                break
            room -= sum(map(sys.getsizeof, row))
            kept.append(row)
        return kept

    if gives_rows := next(names_in(sql), "").lower() in _GIVES_ROWS:
        sql = f"SELECT * FROM (\n{_ENDING.sub('', sql)}\n) AS query LIMIT {limits.rows + 1}"
    with time_limit(conn, limits.seconds):
        names, found = usersql.query(conn, sql, take=take if gives_rows else None)
    return names, found if gives_rows else take(iter(found)), more


@contextmanager
def time_limit(conn: Connection, seconds: float) -> Iterator[None]:
    started = time.monotonic()
    try:
        with _stopping(conn, seconds):
            yield
    except QueryError:
        if time.monotonic() - started < seconds:
            raise
        raise LimitError(
            f"The query was stopped after {seconds:g} seconds. Narrow it, or run it with `resultstore sql`."
        ) from None


@contextmanager
def _stopping(conn: Connection, seconds: float) -> Iterator[None]:
    if not dialect.is_sqlite(conn):
        dialect.run(conn, f"SET LOCAL statement_timeout = {seconds * 1000:.0f}")
        yield
        return
    driver: Any = conn.connection.driver_connection
    deadline = time.monotonic() + seconds
    driver.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    # A query can build one value of a gigabyte. Python 3.10 cannot limit that.
    longest = driver.setlimit(_LIMIT_LENGTH, _LONGEST_VALUE) if hasattr(driver, "setlimit") else None
    try:
        yield
    finally:
        driver.set_progress_handler(None, 0)
        if longest:
            driver.setlimit(_LIMIT_LENGTH, longest)
