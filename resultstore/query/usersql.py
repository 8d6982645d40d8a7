"""Run SQL that a user wrote: read-only, and with no misspelt name passing for text."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection

from resultstore.core.cells import escape, unescape
from resultstore.db import dialect
from resultstore.errors import InvalidTypeError, QueryError

_TOKEN = re.compile(
    r"""(?P<skip>'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/|::|\[[^\]]*\]|\d[\w.]*)
      | "(?P<quoted>(?:[^"]|"")*)" | `(?P<ticked>(?:[^`]|``)*)`
      | :(?P<parameter>[^\W\d]\w*) | (?P<mark>\?) | (?P<word>[^\W\d]\w*)""",
    re.VERBOSE | re.DOTALL,
)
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
_FAULTS_OF_THE_STORE = ("locked", "malformed", "disk i/o", "unable to open")

Parameters = Mapping[str, Any] | Sequence[Any] | None
Rows = tuple[list[str], list[tuple[Any, ...]]]  # With the names of their columns.


def names_in(sql: str) -> Iterator[tuple[str, bool]]:
    """Each name or keyword, and whether it was quoted."""
    for token in _TOKEN.finditer(sql):
        if (name := _quoted_name(token)) is not None or token["word"]:
            yield token["word"] or name or "", name is not None


def with_names(sql: str, spell: Callable[[str], str]) -> str:
    """The SQL with each quoted name spelt by `spell`."""
    return _TOKEN.sub(lambda token: token[0] if (name := _quoted_name(token)) is None else spell(name), sql)


def query(conn: Connection, sql: str, params: Parameters = None) -> Rows:
    """The column names and rows of one statement. Parameters are `:name` or `?` on either database."""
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
            with _sqlite_errors(), _reading_only(driver):
                # SQLite takes a double-quoted name that it does not know for text, but never a backticked one.
                strict = with_names(sql, lambda name: "`" + name.replace("`", "``") + "`")
                if strict != sql:
                    explained = next(names_in(sql), ("", False))[0].lower() == "explain"
                    cursor.execute(strict if explained else f"EXPLAIN {strict}", bound)
                found = cursor.execute(sql, bound).fetchall()
        else:
            with _postgres_errors():
                # A prepared statement is one statement, so no COMMIT can end the read-only transaction first.
                cursor.execute(_for_psycopg(sql, bound), bound or None, binary=True)
                found = cursor.fetchall() if cursor.description else []
        names = [unescape(column[0]) for column in cursor.description or ()]
    return names, [tuple(map(_fetched, row)) for row in found]


def _quoted_name(token: re.Match[str]) -> str | None:
    if token["quoted"] is not None:
        return token["quoted"].replace('""', '"')
    return None if token["ticked"] is None else token["ticked"].replace("``", "`")


def _bound(value: Any) -> Any:
    if isinstance(value, str):
        return escape(value)
    return value.item() if getattr(value, "shape", None) == () else value


def _fetched(value: Any) -> Any:
    if type(value) is Decimal:  # PostgreSQL's sum or average of integers.
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return unescape(value) if type(value) is str else value


def _for_psycopg(sql: str, params: Mapping[str, Any] | Sequence[Any]) -> str:
    def spelt(token: re.Match[str]) -> str:
        if token["parameter"] and isinstance(params, Mapping):
            return f"%({token['parameter']})s"
        return "%s" if token["mark"] and not isinstance(params, Mapping) else token[0]

    return _TOKEN.sub(spelt, sql.replace("%", "%%")) if params else sql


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
def _sqlite_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, sqlite3.Warning, ValueError, OverflowError) as error:
        if any(fault in str(error).lower() for fault in _FAULTS_OF_THE_STORE) and "JSON" not in str(error):
            raise
        raise _refused(str(error)) from None


@contextmanager
def _postgres_errors() -> Iterator[None]:
    import psycopg

    try:
        yield
    except psycopg.Error as error:
        if isinstance(error, psycopg.OperationalError) and not (error.sqlstate or "").startswith("5"):
            raise
        raise _refused(error.diag.message_primary or str(error)) from None


def _refused(reason: str) -> QueryError:
    if any(sign in reason for sign in ("not authorized", "authorization denied", "read-only", "cannot modify")):
        return QueryError(
            "The query would change the store, and `sql` is read-only. Use `tag`, `add_result` or `delete`."
        )
    return QueryError(
        f"The database refused the SQL: {reason.rstrip('.')}. Write text in 'single quotes' and names such as "
        '"val/acc" in double quotes; the `experiments` and `keys` views list the names.'
    )
