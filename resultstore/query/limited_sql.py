"""A user's SQL, under limits of time, rows and bytes, and open to being cancelled."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import Connection

from resultstore.db import dialect
from resultstore.errors import LimitError, QueryError
from resultstore.query import usersql
from resultstore.query.sql_tokens import tokens

_LIMIT_LENGTH, _LONGEST_VALUE = 0, 2**27


class Limits(NamedTuple):
    seconds: float
    rows: int
    size: int  # About how many bytes the rows take in memory.


class Cancellation:
    """Lets one thread stop the queries of others, before they start or while they run."""

    def __init__(self) -> None:
        self._cancelled = False
        self._interrupts: list[Callable[[], None]] = []
        self._changed = threading.Condition()

    def cancel(self) -> None:
        """Returns when they have stopped."""
        with self._changed:
            self._cancelled = True
            # A database ignores an interrupt that comes between two statements, so it is repeated.
            while self._interrupts:
                for interrupt in self._interrupts:
                    interrupt()
                self._changed.wait(0.05)

    @contextmanager
    def watching(self, conn: Connection) -> Iterator[None]:
        driver: Any = conn.connection.driver_connection
        interrupt = driver.interrupt if dialect.is_sqlite(conn) else driver.cancel_safe
        with self._changed:
            self._check()
            self._interrupts.append(interrupt)
        try:
            yield
        finally:
            with self._changed:  # From here on no interrupt can reach the connection's next user.
                self._interrupts.remove(interrupt)
                self._changed.notify_all()
            self._check()

    def _check(self) -> None:
        if self._cancelled:
            raise QueryError("The query was cancelled.") from None


def limited(conn: Connection, sql: str, limits: Limits) -> tuple[list[str], list[tuple[Any, ...]], bool]:
    """The columns, the first rows, and whether there are more."""
    if all(token[0] == ";" for token in tokens(sql)):
        raise QueryError("The query is empty. Write one, such as SELECT * FROM trials.")
    if "\0" in sql:  # PostgreSQL would run only the text before it.
        raise QueryError("The query has a null character. Remove it.")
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

    with time_limit(conn, limits.seconds):
        names, found = usersql.query(conn, sql, take=take)
    return names, found, more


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
