"""Run SQL that a user wrote: read-only, and with no misspelt name passing for text."""

import bisect
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Any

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
_TWO_STATEMENTS = ("You can only execute one statement", "cannot insert multiple commands")

Parameters = Mapping[str, Any] | Sequence[Any] | None
Take = Callable[[Iterator[tuple[Any, ...]]], list[tuple[Any, ...]]]
Rows = tuple[list[str], list[tuple[Any, ...]]]  # With the names of their columns.


def query(conn: Connection, sql: str, params: Parameters = None, take: Take | None = None) -> Rows:
    """The column names and rows of one statement. Parameters are `:name` or `?` on either database.

    `take` gets the rows one at a time, as they are fetched, and returns those to keep. It is for the SQL screen,
    where all of `sql` is the user's own text, so an error then names its line.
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
        if dialect.is_sqlite(conn):
            _add_aggregates(conn, driver)
            sql = _without_outer_semicolons(sql)
            with _sqlite_errors(conn, sql if take else ""), _reading_only(driver):
                _check_quoted_names(cursor, sql, bound)
                found = (take or list)(cursor.execute(sql, bound))
        else:
            cursor.execute("SET LOCAL jit = off")  # To compile the views' long expressions can take ten seconds.
            with _postgres_errors(conn, sql if take else ""):
                if take:
                    return _streamed(cursor, _with_median(sql), take)
                # A prepared statement is one statement, so no COMMIT can end the read-only transaction first.
                cursor.execute(_for_psycopg(_with_median(sql), bound), bound or None, binary=True)
                found = cursor.fetchall() if cursor.description else []
        return _unescaped([column[0] for column in cursor.description or ()], found)


def _streamed(cursor: Any, sql: str, take: Take) -> Rows:
    """Closing the stream stops the server, so the rows that `take` leaves are not fetched."""
    import psycopg

    no_rows = ValueError("only a query that returns rows can run here")
    if next(names_in(sql), "").lower() == "copy":  # It would leave the connection in the middle of a transfer.
        raise no_rows
    try:
        with closing(cursor.stream(sql, binary=True)) as rows:
            found = take(rows)
    except psycopg.ProgrammingError as error:
        if error.sqlstate:
            raise
        raise no_rows from None
    if found:
        return _unescaped([column[0] for column in cursor.description or ()], found)
    # A stream with no rows names no columns. The statement that it has just run does.
    described = cursor.connection.pgconn.describe_prepared(b"")
    return _unescaped([described.fname(i).decode() for i in range(described.nfields)], [])


def _without_outer_semicolons(sql: str) -> str:
    """Python's sqlite3 takes a second one for a second statement. Lines keep their numbers."""
    found = [token for token in tokens(sql) if token[0] != ";"] if ";" in sql else []
    if not found:
        return sql
    start, end = found[0].start(), found[-1].end()
    return sql[:start].replace(";", " ") + sql[start:end] + sql[end:].replace(";", " ")


def _check_quoted_names(cursor: sqlite3.Cursor, sql: str, bound: Any) -> None:
    """SQLite takes a double-quoted name that it does not know for text, but never a backticked one."""
    if '"' in sql and (strict := replaced(sql, "quoted", _backticked)) != sql:
        try:
            cursor.execute(_explained(strict), bound)
        except sqlite3.OperationalError as error:
            if "`" in str(error):
                cursor.execute(_explained(sql), bound)  # The same error, in the user's spelling.
            raise


def _explained(sql: str) -> str:
    return sql if next(names_in(sql), "").lower() == "explain" else f"EXPLAIN {sql}"


def _unescaped(names: list[str], found: list[tuple[Any, ...]]) -> Rows:
    return list(map(unescape, names)), [tuple(map(_fetched, row)) for row in found]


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
        before, after = sql[: token.start()], sql[token.end() :]
        if after.lstrip().startswith("(") and not before.endswith("."):
            sql = f"{before}percentile_cont(0.5) WITHIN GROUP (ORDER BY {after.replace('(', '', 1)}"
    return sql


class _Median:
    def __init__(self) -> None:
        self.numbers: list[float] = []

    def step(self, value: float | None) -> None:
        if value is not None:
            self.numbers.append(value + 0.0)  # Raises for text, which `float` might take.

    def finalize(self) -> float | None:
        import numpy as np

        with np.errstate(all="ignore"):
            return float(np.median(self.numbers)) if self.numbers else None


class _Deviation(_Median):
    def finalize(self) -> float | None:
        import numpy as np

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
def _sqlite_errors(conn: Connection, typed: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, sqlite3.Warning, ValueError, OverflowError) as error:
        reason, code = str(error), getattr(error, "sqlite_errorcode", None)
        if code & 0xFF in _SQLITE_FAULTS if code else any(map(reason.startswith, _SQLITE_FAULTS.values())):
            raise
        cause = next((cause for cause, start in _SQLITE_CAUSES.items() if reason.startswith(start)), None)
        if "\n" in typed and reason.endswith("syntax error"):
            reason += f", on line {_sqlite_line(conn.connection.driver_connection, typed, reason)}"
        raise _refused(conn, reason, cause, typed) from None


def _sqlite_line(driver: Any, sql: str, reason: str) -> int:
    """Python does not give a syntax error's place. It is on the first line up to which the text fails in that way."""
    lines = sql.split("\n")

    def fails(count: int) -> bool:
        try:
            driver.execute(_explained("\n".join(lines[:count]))).close()
        except (sqlite3.Error, sqlite3.Warning) as error:
            return str(error) == reason
        return False

    with _reading_only(driver):
        return bisect.bisect_left(range(len(lines)), True, key=fails)


@contextmanager
def _postgres_errors(conn: Connection, typed: str) -> Iterator[None]:
    import psycopg

    try:
        yield
    except psycopg.Error as error:
        state = error.sqlstate or ""
        if state.startswith(_POSTGRES_FAULTS) or (not state and isinstance(error, psycopg.OperationalError)):
            raise
        conn.rollback()  # A transaction that has failed takes no more queries, and the advice needs some.
        reason = error.diag.message_primary or str(error)
        if typed and "percentile_cont" not in typed.lower():
            reason = reason.replace("percentile_cont(numeric, ", "median(").replace("percentile_cont", "median")
        if "\n" in typed and (place := error.diag.statement_position):
            line = _with_median(typed).rstrip()[: int(place) - 1].count("\n") + 1
            reason += f", on line {line}"
        raise _refused(conn, reason, _POSTGRES_CAUSES.get(state), typed) from None
    except (ValueError, TypeError) as error:
        raise _refused(conn, str(error), None, typed) from None


def _refused(conn: Connection, reason: str, cause: str | None, typed: str) -> QueryError:
    """`typed` is the text on the SQL screen, or empty for a query from elsewhere."""
    if cause == "write" and typed:
        return QueryError("The query would change the store, and this screen is read-only.")
    if cause == "write":
        return QueryError(
            "The query would change the store, and `sql` is read-only. Use `tag`, `add_result` or `delete`."
        )
    if typed and reason.startswith(_TWO_STATEMENTS):
        return QueryError("The query has more than one statement. Run one at a time.")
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
