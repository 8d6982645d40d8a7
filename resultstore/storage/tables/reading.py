"""Read sheets' cells, and give a table's JSON again."""

import hashlib
import itertools
import struct
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection

from resultstore.core.attachments import reading_from
from resultstore.core.cells import from_cell, to_cell, unescape
from resultstore.core.rich import table_json
from resultstore.db import dialect
from resultstore.errors import NotFoundError
from resultstore.storage import blobs
from resultstore.storage.rows import fetch, id_list
from resultstore.storage.tables import chunks
from resultstore.storage.tables.layout import SLOTS, Range

_CELLS_AT_ONCE, _FEWEST_ROWS = 10_000, 50


class Sheet(NamedTuple):
    positions: dict[str, int]  # Of its columns.
    id: str | None  # The column with its ids.


def sheets(conn: Connection, ids: Collection[int]) -> dict[int, Sheet]:
    found, named_in = {}, cache(lambda header: table_json.named_in(unescape(header).encode()))
    for id, header in fetch(conn, f"SELECT id, header FROM _rs_sheet WHERE id IN {id_list(ids)}"):
        names, id_name = named_in(header)
        found[id] = Sheet({}, id_name if id_name in names else None)
    sql = f"SELECT sheet_id, position, name FROM _rs_sheet_column WHERE sheet_id IN {id_list(ids)} ORDER BY 1, 2"
    for id, position, name in fetch(conn, sql):
        found[id].positions[unescape(name)] = position
    return found


def column_kinds(sheets: Mapping[int, Sheet], tables: Iterable[tuple[int, str]]) -> dict[str, int]:
    """In the order in which the columns come, from the sheet and the `kinds` of each table."""
    found: dict[str, int] = {}
    for sheet, kinds in dict.fromkeys(tables):
        for name, position in sheets[sheet].positions.items():
            found[name] = found.get(name, 0) | int(kinds[position], 16)
    return found


def ids(conn: Connection, sheet: int, numbers: range) -> list[str | None]:
    """Still escaped."""
    return _whole(conn, sheet, 0, numbers, "example")


def text_ids(conn: Connection, sheet: int, position: int, numbers: range) -> list[int | None]:
    return _whole(conn, sheet, position // SLOTS, numbers, f"t{position % SLOTS}")


def texts(conn: Connection, ids: Sequence[int]) -> list[Any]:
    """The values that have these text ids, which rise."""
    is_dense = ids[-1] - ids[0] + 1 == len(ids)
    which = f"BETWEEN {ids[0]} AND {ids[-1]}" if is_dense else f"IN {id_list(ids)}"
    query = f"SELECT id AS number, CASE WHEN type = 'str' THEN text END AS text FROM _rs_text WHERE id {which}"
    found = _as_list(conn, f"{query} ORDER BY id", "text")
    if set(map(type, found)) == {str}:
        return list(map(unescape, found))
    others = _texts(conn, [id for id, text in zip(ids, found, strict=True) if text is None])
    return [others[id] if text is None else unescape(text) for id, text in zip(ids, found, strict=True)]


def _whole(conn: Connection, sheet: int, block: int, numbers: range, column: str) -> list[Any]:
    return _as_list(conn, _query(sheet, block, numbers, f"number, {column}"), column)


def _as_list(conn: Connection, query: str, column: str) -> list[Any]:
    """A column of text or integers comes as one value, which is several times quicker than a row for each."""
    whole = (
        f"json_group_array({column})"
        if dialect.is_sqlite(conn)
        else f"CAST(json_agg({column} ORDER BY number) AS text)"
    )
    ((found,),) = fetch(conn, f"SELECT {whole} FROM ({query}) r")
    return msgspec.json.decode(found, type=list)


def _query(sheet: int, block: int, numbers: Sequence[int], selected: str) -> str:
    is_dense = numbers[-1] - numbers[0] + 1 == len(numbers)
    which = f"BETWEEN {numbers[0]} AND {numbers[-1]}" if is_dense else f"IN {id_list(numbers)}"
    where = f"sheet_id = {sheet} AND block = {block} AND number {which}"
    return f"SELECT {selected} FROM _rs_sheet_row WHERE {where} ORDER BY number"


def cells(conn: Connection, sheet: int, numbers: Sequence[int], positions: Collection[int]) -> dict[int, list[Any]]:
    """The values at some positions, as they were logged, for rows whose numbers rise."""
    found = {}
    for block, its in itertools.groupby(sorted(positions), lambda position: position // SLOTS):
        own = [position % SLOTS for position in its]
        selected = ", ".join(f"v{slot}, t{slot}" for slot in own)
        ints, bools, *held = zip(*fetch(conn, _query(sheet, block, numbers, f"ints, bools, {selected}")), strict=True)
        by_id = _texts(conn, set().union(*held[1::2]) - {None})
        for slot, values, ids in zip(own, held[::2], held[1::2], strict=True):
            bit = 1 << slot
            found[block * SLOTS + slot] = [
                by_id[id] if id else _number(value, whole & bit, flag & bit)
                for value, id, whole, flag in zip(values, ids, ints, bools, strict=True)
            ]
    return found


def json_pieces(conn: Connection, sha256: str, check_chunks: bool = False) -> Iterator[bytes]:
    """A table's bytes. Nothing, unless it has all its rows."""
    sql = (
        "SELECT x.sheet_id, x.first_row, x.first_row + x.num_rows, s.header FROM _rs_table x "
        f"JOIN _rs_sheet s ON s.id = x.sheet_id WHERE x.sha256 = {dialect.literal(sha256)} AND x.stored = x.size"
    )
    for sheet, first, stop, stored_header in fetch(conn, sql):
        yield (header := unescape(stored_header).encode())
        positions = range(len(table_json.named_in(header)[0]))
        size = max(_CELLS_AT_ONCE // (len(positions) or 1), _FEWEST_ROWS)
        for numbers in (range(start, min(start + size, stop)) for start in range(first, stop, size)):
            with reading_from(partial(_content, conn)):
                found = cells(conn, sheet, numbers, positions)
            for at in positions if check_chunks else ():
                copied = chunks.values(conn, Range(sheet, numbers.start, numbers.stop), at)
                if copied != [to_cell(one).value if isinstance(one, int | float) else None for one in found[at]]:
                    raise ValueError("the chunks differ")
            yield b"," * (numbers.start > first) + table_json.rows_json([found[at] for at in positions], len(numbers))
        yield table_json.END


def is_intact(conn: Connection, sha256: str) -> bool:
    found = hashlib.sha256()
    try:
        for piece in json_pieces(conn, sha256, check_chunks=True):
            found.update(piece)
    except (LookupError, ValueError, TypeError, struct.error, NotFoundError):
        return False
    return found.hexdigest() == sha256


def _number(value: Any, is_int: int, is_bool: int) -> Any:
    return int(value) if is_int else bool(value) if is_bool else value


def _texts(conn: Connection, ids: Collection[int]) -> dict[int, Any]:
    found = fetch(conn, f"SELECT id, type, text, exact FROM _rs_text WHERE id IN {id_list(ids)}") if ids else ()
    return {id: from_cell(None, unescape(text), type, exact) for id, type, text, exact in found}


def _content(conn: Connection, sha256: str) -> bytes:
    if (data := blobs.get(conn, sha256)) is None:
        raise NotFoundError(f"This store has no content {sha256!r}. Run `resultstore check`.")
    return data
