"""The SQL screen: a read-only query under limits, and the views that it can read."""

import io
from typing import Any

from sqlalchemy import Connection
from starlette.responses import Response

from resultstore.dashboard.arguments import Cancel, Chosen, Query
from resultstore.dashboard.backend import Backend, as_json
from resultstore.dashboard.listing.view import SQL_SECONDS
from resultstore.dashboard.payloads import Cell, cell, sql_cell
from resultstore.db import dialect
from resultstore.errors import LimitError
from resultstore.query import usersql
from resultstore.query.limited_sql import Cancellation, Limits, limited
from resultstore.query.secrets import masked_rows, masker_for
from resultstore.query.sql_tokens import names_in
from resultstore.render.rows import Plain, write_csv
from resultstore.storage import views

LIMITS = {"json": Limits(SQL_SECONDS, 10_000, 32 * 2**20), "csv": Limits(SQL_SECONDS, 1_000_000, 128 * 2**20)}
_RESULT_VIEWS = ("metrics", "summaries", "histograms", "system")


def sql(backend: Backend, asked: Query) -> object:
    """The CSV is what `resultstore sql --format csv` prints. It is whole, or refused."""
    cancellation = backend.cancellation(asked.ticket) if asked.ticket else Cancellation()
    with backend.reading() as conn, cancellation.watching(conn):
        names, rows, more = _masked_rows(conn, asked.query, LIMITS[asked.format])
    if asked.format == "json":
        shown = _fitting(rows, LIMITS["json"].size - len(as_json(names)))
        return {"columns": names, "rows": shown, "more": more or len(shown) < len(rows)}
    if more:
        raise LimitError(
            "The answer is too large to save from here. Run the query with `resultstore sql --format csv`."
        )
    write_csv(Plain.of_rows(names, rows), text := io.StringIO(newline=""))
    headers = {"content-disposition": "attachment; filename=query.csv"}
    return Response(text.getvalue().encode(errors="backslashreplace"), headers=headers, media_type="text/csv")


def cancel(backend: Backend, asked: Cancel) -> dict[str, object]:
    backend.cancellation(asked.ticket).cancel()
    return {}


def schema(backend: Backend, asked: Chosen) -> list[tuple[str, list[str]]]:
    """The public views with their columns, and the wide ones of some experiments."""
    with backend.reading() as conn:
        listed = usersql.query(conn, "SELECT experiment, progress_view, trials_view FROM experiments")[1]
        wide = [name for experiment, *names in listed if experiment in asked.experiment[:5] for name in names if name]
        quoted = {name: '"' + name.replace('"', '""') + '"' for name in (*views.definitions(conn), *wide)}
        return [(name, usersql.query(conn, f"SELECT * FROM {spelt} LIMIT 0")[0]) for name, spelt in quoted.items()]


def _fitting(rows: list[tuple[Any, ...]], size: int) -> list[list[Cell]]:
    """The first rows that take at most `size` bytes as JSON, in which text can be several times as long."""
    shown: list[list[Cell]] = []
    room = size
    for row in rows:
        cells = list(map(_whole, row))
        if (room := room - len(as_json(cells)) - 1) < 0:
            break
        shown.append(cells)
    if rows and not shown:
        raise LimitError("The first row is too large to show. Select less of it, or save it as CSV.")
    return shown


def _whole(value: Any) -> Cell:
    return cell(value, whole=True) if isinstance(value, str | list | dict) else sql_cell(value)


def _masked_rows(conn: Connection, query: str, limits: Limits) -> tuple[list[str], list[tuple[Any, ...]], bool]:
    """Any column can hold a secret, unless the query reads only results."""
    known = set(map(str.lower, dialect.relation_names(conn)))
    read = {name.lower() for name in names_in(query)} & known
    masker = None if all(name in _RESULT_VIEWS or name.endswith("_progress") for name in read) else masker_for(conn)
    names, rows, more = limited(conn, query, limits)
    return names, masked_rows(masker, names, rows) if masker else rows, more
