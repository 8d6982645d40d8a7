"""A second copy of a sheet's numbers, as a blob for each column and transaction, for scores and sorting to read."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete

from resultstore.db import dialect
from resultstore.storage.chunks.layout import as_sequence, of_doubles, packed
from resultstore.storage.tables.layout import Range, chunks

_MOST_ROWS = 8192


class Chunk(NamedTuple):
    """A row of `layout.chunks`. NaN stands for a cell with no number, and rows with none may have no chunk."""

    sheet_id: int
    position: int
    first_row: int
    num_rows: int
    numbers: bytes


def of(sheet: int, position: int, first: int, values: Sequence[float | None]) -> Iterator[Chunk]:
    for start in range(0, len(values), _MOST_ROWS):
        some = [math.nan if value is None else value for value in values[start : start + _MOST_ROWS]]
        if not all(map(math.isnan, some)):
            yield Chunk(sheet, position, first + start, len(some), of_doubles(packed("d", some)))


def read(conn: Connection, rows: Range, position: int) -> Iterator[Chunk]:
    """Those that have any of the rows, in order."""
    sql = (
        f"SELECT * FROM {chunks.name} WHERE sheet_id = {rows.sheet} AND position = {position} "
        f"AND first_row > {rows.first - _MOST_ROWS} AND first_row < {rows.stop} "
        f"AND first_row + num_rows > {rows.first} ORDER BY first_row"
    )
    return (Chunk(*row) for some in dialect.stream(conn, sql, 8 if dialect.is_sqlite(conn) else 64) for row in some)


def values(conn: Connection, rows: Range, position: int) -> list[Any]:
    """With None for no number."""
    found: list[float | None] = [None] * (rows.stop - rows.first)
    for chunk in read(conn, rows, position):
        for at, value in enumerate(as_sequence(chunk.numbers, chunk.num_rows), chunk.first_row - rows.first):
            if 0 <= at < len(found) and value == value:
                found[at] = value
    return found


def erase(conn: Connection, rows: Range, position: int) -> None:
    c = chunks.c
    for chunk in list(read(conn, rows, position)):
        numbers = enumerate(as_sequence(chunk.numbers, chunk.num_rows), chunk.first_row)
        kept = [None if rows.first <= number < rows.stop else value for number, value in numbers]
        conn.execute(
            delete(chunks).where(c.sheet_id == rows.sheet, c.position == position, c.first_row == chunk.first_row)
        )
        dialect.insert_rows(conn, chunks, list(of(rows.sheet, position, chunk.first_row, kept)))
