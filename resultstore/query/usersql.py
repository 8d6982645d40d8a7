"""Run SQL that a user wrote: read-only, and with no misspelt name passing for text."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from resultstore.core.cells import escape, unescape
from resultstore.db import dialect
from resultstore.errors import InvalidTypeError, QueryError
from resultstore.query.sql_tokens import Token, names_in, replaced, tokens, unquoted
from resultstore.storage import views
from resultstore.storage.models import experiments

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, 33}  # 33: a recursive query.
_READING_PRAGMAS = {
    "table_info",
    "table_xinfo",
    "table_list",
    "index_list",
    "index_info",
    "integrity_check",
    "quick_check",
}
_SETTINGS = {
    "journal_mode",
    "page_count",
    "page_size",
    "freelist_count",
    "schema_version",
    "user_version",
    "database_list",
}
# Every other error is the query's. Its message can hold any word, since it quotes the user's names.
# These are how SQLite's messages for BUSY, LOCKED, IOERR, CORRUPT, FULL, CANTOPEN, PROTOCOL and NOTADB start,
# as Python 3.10 does not give the codes.
_SQLITE_FAULTS: dict[int, str | tuple[str, ...]] = {
    5: "database is locked",
    6: ("database table is locked", "database schema is locked"),
    10: "disk I/O error",
    11: ("database disk image is malformed", "malformed database schema"),
    13: "database or disk is full",
    14: "unable to open database file",
    15: "locking protocol",
    26: "file is not a database",
}
_POSTGRES_FAULTS = ("08", "40", "53", "55P03", "57P", "58", "XX001", "XX002")
_SQLITE_CAUSES: dict[str, str | tuple[str, ...]] = {
    "write": ("not authorized", "authorization denied", "cannot modify", "attempt to write"),
    "table": "no such table",
    "column": "no such column",
    "function": ("no such function", "wrong number of arguments", "user-defined aggregate"),
}
_POSTGRES_CAUSES = {"25006": "write", "42P01": "table", "42703": "column", "42883": "function"}

Parameters = Mapping[str, Any] | Sequence[Any] | None
Take = Callable[[Iterator[tuple[Any, ...]]], list[tuple[Any, ...]]]
Rows = tuple[list[str], list[tuple[Any, ...]]]  # With the names of their columns.


def query(conn: Connection, sql: str, params: Parameters = None, take: Take | None = None) -> Rows:
    """The column names and rows of one statement. Parameters are `:name` or `?` on either database.

    `take` gets the rows one at a time, as they are fetched, and returns those to keep.
    """
    if not isinstance(sql, str) or not sql.strip():
        raise InvalidTypeError("The query must be SQL text, such as 'SELECT * FROM trials'.")
    if isinstance(params, str | bytes) or not isinstance(params, Mapping | Sequence | None):
        raise InvalidTypeError("params must be a dict, for :name, or a list, for each ? in the query.")
    bound = (
        {k: _bound(v) for k, v in params.items()} if isinstance(params, Mapping) else list(map(_bound, params or ()))
    )
    driver: Any = conn.connection.driver_connection
    with closing(driver.cursor()) as cursor:
        if not dialect.is_sqlite(conn):
            cursor.execute("SET LOCAL jit = off")  # To compile the views' long expressions can take ten seconds.
        if dialect.is_sqlite(conn):
            _add_aggregates(conn, driver)
            with _sqlite_errors(conn), _reading_only(driver):
                # SQLite takes a double-quoted name that it does not know for text, but never a backticked one.
                if '"' in sql and (strict := replaced(sql, "quoted", _backticked)) != sql:
                    explained = next(names_in(sql), "").lower() == "explain"
                    cursor.execute(strict if explained else f"EXPLAIN {strict}", bound)
                found = (take or list)(cursor.execute(sql, bound))
        elif take:
            with _postgres_errors(conn):
                with closing(cursor.stream(_with_median(sql), binary=True)) as rows:
                    found = take(rows)
                if not found:  # A stream with no rows names no columns.
                    cursor.execute(f"SELECT * FROM ({_with_median(sql)}) AS query LIMIT 0", binary=True)
        else:
            with _postgres_errors(conn):
                # A prepared statement is one statement, so no COMMIT can end the read-only transaction first.
                cursor.execute(_for_psycopg(_with_median(sql), bound), bound or None, binary=True)
                found = cursor.fetchall() if cursor.description else []
        names = [unescape(column[0]) for column in cursor.description or ()]
    return names, [tuple(map(_fetched, row)) for row in found]


def _bound(value: Any) -> Any:
    if isinstance(value, str):
        return escape(value)
    return value.item() if getattr(value, "shape", None) == () else value


def _fetched(value: Any) -> Any:
    if type(value) is Decimal:  # PostgreSQL's sum or average of integers.
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return unescape(value) if type(value) is str else value


def _backticked(name: Token) -> str:
    return "`" + unquoted(name).replace("`", "``") + "`"


def _for_psycopg(sql: str, params: Mapping[str, Any] | Sequence[Any]) -> str:
    def placeholder(token: Token) -> str:
        if isinstance(params, Mapping):
            return token[0] if token[0] == "?" else f"%({token[0][1:]})s"
        return "%s" if token[0] == "?" else token[0]

    return replaced(sql.replace("%", "%%"), "parameter", placeholder) if params else sql


def _with_median(sql: str) -> str:
    """PostgreSQL has it under another name, and a reader cannot define functions there."""
    found = tokens(sql) if "median" in sql.lower() else []
    for token in reversed([token for token in found if token[0].lower() == "median"]):
        before, after = sql[: token.start()], sql[token.end() :].lstrip()
        if after.startswith("(") and not before.endswith("."):
            sql = f"{before}percentile_cont(0.5) WITHIN GROUP (ORDER BY {after[1:]}"
    return sql


class _Median:
    def __init__(self) -> None:
        self.numbers: list[float] = []

    def step(self, value: float | None) -> None:
        if value is not None:
            self.numbers.append(value + 0.0)  # Raises for text, which `float` might take.

    def finalize(self) -> float | None:
        with np.errstate(all="ignore"):
            return float(np.median(self.numbers)) if self.numbers else None


class _Deviation(_Median):
    def finalize(self) -> float | None:
        with np.errstate(all="ignore"):
            return float(np.std(self.numbers, ddof=1)) if len(self.numbers) > 1 else None


def _add_aggregates(conn: Connection, driver: Any) -> None:
    if not conn.info.get("has_aggregates"):
        driver.create_aggregate("median", 1, _Median)
        driver.create_aggregate("stddev", 1, _Deviation)
        conn.info["has_aggregates"] = True


@contextmanager
def _reading_only(driver: sqlite3.Connection) -> Iterator[None]:
    def authorize(action: int, first: str | None, second: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_PRAGMA:
            name = (first or "").lower()
            allowed = name in _READING_PRAGMAS or (name in _SETTINGS and second is None)
        else:
            # Loading a table-valued function, such as json_each, is reported as an update of the schema.
            allowed = action in _READING or (action == sqlite3.SQLITE_UPDATE and first == "sqlite_master")
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    driver.set_authorizer(authorize)
    try:
        yield
    finally:
        driver.set_authorizer(lambda *_: sqlite3.SQLITE_OK)  # Python 3.10 does not take None.


@contextmanager
def _sqlite_errors(conn: Connection) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, sqlite3.Warning, ValueError, OverflowError) as error:
        reason, code = str(error), getattr(error, "sqlite_errorcode", None)
        if code & 0xFF in _SQLITE_FAULTS if code else any(map(reason.startswith, _SQLITE_FAULTS.values())):
            raise
        cause = next((cause for cause, start in _SQLITE_CAUSES.items() if reason.startswith(start)), None)
        raise _refused(conn, reason, cause) from None


@contextmanager
def _postgres_errors(conn: Connection) -> Iterator[None]:
    import psycopg

    try:
        yield
    except psycopg.Error as error:
        state = error.sqlstate or ""
        if state.startswith(_POSTGRES_FAULTS) or (not state and isinstance(error, psycopg.OperationalError)):
            raise
        conn.rollback()  # A transaction that has failed takes no more queries, and the advice needs some.
        raise _refused(conn, error.diag.message_primary or str(error), _POSTGRES_CAUSES.get(state)) from None
    except (ValueError, TypeError) as error:
        raise _refused(conn, str(error), None) from None


def _refused(conn: Connection, reason: str, cause: str | None) -> QueryError:
    if cause == "write":
        return QueryError(
            "The query would change the store, and `sql` is read-only. Use `tag`, `add_result` or `delete`."
        )
    advice = """Write text in 'single quotes' and names such as "val/acc" in double quotes."""
    if cause == "table":
        wide = conn.execute(
            select(*experiments.c["progress_view", "trials_view"]).order_by(experiments.c.id.desc()).limit(5)
        )
        names = [*views.definitions(conn), *(name for pair in wide for name in pair if name)]
        advice = f"The views are {', '.join(names)}. The `experiments` view names those of every experiment."
    elif cause == "function":
        database = "SQLite" if dialect.is_sqlite(conn) else "PostgreSQL"
        advice = f"The functions are {database}'s own, and `median(x)` and `stddev(x)` of numbers."
    elif cause == "column":
        advice += " The `keys` view lists the names of the keys' columns."
    return QueryError(f"The database refused the SQL: {reason.rstrip('.')}. {advice}")
