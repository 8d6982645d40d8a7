"""The Tables screen: a table's rows, or those of several joined by id."""

import io
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from starlette.responses import Response, StreamingResponse

from resultstore.core.attachments import Attachment
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.tables.pages import ChosenSides, chosen_rows, shown_cell
from resultstore.dashboard.tables.payloads import RowsWanted, Sides, TablePage, Verdict
from resultstore.errors import not_found
from resultstore.query.tables.texts import cell_text
from resultstore.render.rows import Plain, write_csv

_TEXT, _CELLS_AT_ONCE = 1_500, 50_000
_READ_AHEAD_FROM, _READ_AHEAD_BYTES = 100_000, 256 * 2**20  # Rows, and their text by a sample. It must fit the cache.


def table_rows(backend: Backend, asked: RowsWanted) -> TablePage:
    with backend.reading() as conn:
        chosen = ChosenSides(conn, asked, backend.tables)
        table, width = chosen.joined(), None if asked.whole else _TEXT
        rows, count = chosen_rows(table, asked, asked.first, asked.count)
        by_column = []
        for column, values in zip(table.columns, table.cells(rows, table.columns), strict=True):
            inline = any(table.sides[side].rows.is_from_json for side, _ in column.sources)
            by_column.append([shown_cell(value, width, inline) for value in values])
        sizes = [sys.getsizeof(cell) for cells in by_column for cell in cells if type(cell) is str]
        if len(table) >= _READ_AHEAD_FROM and 0 < sum(sizes) * len(table) <= _READ_AHEAD_BYTES * len(rows):
            backend.ahead((asked.key, asked.sides), lambda: _read_texts(backend, asked))
        return chosen.page(table, list(map(list, zip(*by_column, strict=True))), count, asked.first)


def _read_texts(backend: Backend, asked: Sides) -> None:
    with backend.reading() as conn:
        ChosenSides(conn, asked, backend.tables).joined().read_texts()


def table_verdicts(backend: Backend, asked: Sides) -> list[Verdict]:
    with backend.reading() as conn:
        return ChosenSides(conn, asked, backend.tables).verdicts()


def table_file(backend: Backend, asked: RowsWanted) -> Response:
    """All rows that pass, as CSV. It is written to a temporary file, so that a slow download holds no transaction."""
    with backend.reading() as conn:
        chosen = ChosenSides(conn, asked, backend.tables)
        table = chosen.joined()
        known = {column.id: column for column in table.columns}
        if unknown := [id for id in asked.columns if id not in known]:
            raise not_found("column", unknown[0], known, f"the table {asked.key!r}")
        columns = [known[id] for id in asked.columns or known]
        rows, size = chosen_rows(table, asked, 0, len(table))[0], _CELLS_AT_ONCE // (len(columns) or 1) + 1
        file = tempfile.TemporaryFile()  # noqa: SIM115
        for start in range(0, len(rows) or 1, size):
            cells = table.cells(rows[start : start + size], columns)
            shown = [[None if one != one else one for one in map(_file_cell, own)] for own in cells]
            write_csv(Plain(list(map(chosen.heading, columns)), shown), text := io.StringIO(newline=""), not start)
            file.write(text.getvalue().encode(errors="backslashreplace"))
    name = re.sub(r"[^\w.-]+", "_", asked.key, flags=re.ASCII)[:100]
    headers = {"content-disposition": f"attachment; filename={name}.csv", "content-length": str(file.tell())}
    return StreamingResponse(_blocks(file), headers=headers, media_type="text/csv")


def _file_cell(value: Any) -> Any:
    return cell_text(value) if isinstance(value, list | dict | Attachment) else value


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while block := file.read(2**20):
            yield block
