"""The SQL screen: a read-only query under limits, and the views that it can read."""

import io
from typing import Any

from sqlalchemy import Connection
from starlette.responses import Response

from resultstore.dashboard.arguments import Chosen, Query
from resultstore.dashboard.backend import SQL_SECONDS, Backend
from resultstore.dashboard.payloads import sql_cell
from resultstore.db import dialect
from resultstore.errors import LimitError
from resultstore.query import usersql
from resultstore.query.limited_sql import Limits, limited
from resultstore.query.secrets import masked_rows, masker_for
from resultstore.query.sql_tokens import names_in
from resultstore.render import frames
from resultstore.render.rows import write_csv
from resultstore.storage import views

LIMITS = {"json": Limits(SQL_SECONDS, 10_000, 32 * 2**20), "csv": Limits(SQL_SECONDS, 1_000_000, 128 * 2**20)}
_RESULT_VIEWS = ("metrics", "summaries", "histograms", "system")


def sql(backend: Backend, asked: Query) -> object:
    """The CSV is what `resultstore sql --format csv` prints. It is whole, or refused."""
    with backend.reading() as conn:
        names, rows, more = _masked_rows(conn, asked.query, LIMITS[asked.format])
    if asked.format == "json":
        return {"columns": names, "rows": [list(map(sql_cell, row)) for row in rows], "more": more}
    if more:
        raise LimitError(
            "The answer is too large to save from here. Run the query with `resultstore sql --format csv`."
        )
    write_csv(frames.of_rows(names, rows), text := io.StringIO(newline=""))
    headers = {"content-disposition": "attachment; filename=query.csv"}
    return Response(text.getvalue().encode(errors="backslashreplace"), headers=headers, media_type="text/csv")


def schema(backend: Backend, asked: Chosen) -> list[tuple[str, list[str]]]:
    """The public views with their columns, and the wide ones of some experiments."""
    with backend.reading() as conn:
        listed = usersql.query(conn, "SELECT experiment, progress_view, trials_view FROM experiments")[1]
        wide = [name for experiment, *names in listed if experiment in asked.experiment[:5] for name in names if name]
        quoted = {name: '"' + name.replace('"', '""') + '"' for name in (*views.definitions(conn), *wide)}
        return [(name, usersql.query(conn, f"SELECT * FROM {spelt} LIMIT 0")[0]) for name, spelt in quoted.items()]


def _masked_rows(conn: Connection, query: str, limits: Limits) -> tuple[list[str], list[tuple[Any, ...]], bool]:
    """Any column can hold a secret, unless the query reads only results."""
    known = set(map(str.lower, dialect.relation_names(conn)))
    read = {name.lower() for name in names_in(query)} & known
    masker = None if all(name in _RESULT_VIEWS or name.endswith("_progress") for name in read) else masker_for(conn)
    names, rows, more = limited(conn, query, limits)
    return names, masked_rows(masker, names, rows) if masker else rows, more
