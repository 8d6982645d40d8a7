"""Turn tables' JSON into rows. The work can stop after any transaction, and go on in any process."""

import hashlib
import io
import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import IO, Any

from sqlalchemy import Connection, Table, func, select

from resultstore.core import filecopies
from resultstore.core.attachments import Attachment, attachments_in, table_cell
from resultstore.core.cells import Cell, escape, to_cell, unescape
from resultstore.core.rich import table_json
from resultstore.core.text import unused_name
from resultstore.db import dialect
from resultstore.errors import FileChangedError, NotFoundError
from resultstore.storage import blobs
from resultstore.storage.tables import chunks, layout
from resultstore.storage.tables.layout import SLOTS, STRETCH_BITS

# A transaction takes about this many bytes of JSON, a cell counting as `_CELL_BYTES` more.
TRANSACTION_BYTES, _CELL_BYTES = 2_500_000, 100

_UNREADABLE = (ValueError, LookupError, TypeError, RecursionError, OSError, FileChangedError, NotFoundError)


@dataclass
class NewTable:
    sha256: str
    size: int
    find: Callable[[Connection], bytes | Path]  # Its JSON, or the file with that.
    after: str | None = None  # The table that its key had before.
    adds: bool = False  # Whether it has further rows for that table, and not all rows.
    is_unreadable: bool | None = None  # Known once it is done. It is then kept as any other attachment.
    _source: bytes | Path | None = None

    def open(self, conn: Connection) -> IO[bytes]:
        self._source = self._source or self.find(conn)
        return io.BytesIO(self._source) if isinstance(self._source, bytes) else self._source.open("rb")

    def close(self) -> None:
        self._source = None


@dataclass
class _Stored:
    """A row of `layout.tables`."""

    sha256: str
    sheet_id: int
    first_row: int
    num_rows: int
    size: int
    stored: int

    @property
    def is_whole(self) -> bool:
        return self.stored >= self.size


@dataclass
class _Sheet:
    id: int
    header: bytes
    num_rows: int
    kinds: list[int]
    new_rows: list[list[Cell]] = field(default_factory=list)
    new_ids: list[str | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.names, id = table_json.named_in(self.header)
        self.id_position = self.names.index(id) if id in self.names else None
        self.kinds = self.kinds or [0] * len(self.names)
        self.first_new = self.num_rows


def whole(conn: Connection, digests: Iterable[str]) -> set[str]:
    """Those of these tables that have all their rows."""
    return {sha256 for sha256, table in _stored(conn, digests).items() if table.is_whole}


def store(conn: Connection, wanted: Sequence[NewTable]) -> list[NewTable]:
    """Give the tables their rows, as far as one transaction should. Returns the tables that are still to do."""
    blobs.lock(conn, shared=True)
    dialect.lock_name(conn, "resultstore tables")
    work, done = _Work(conn, wanted), 0
    for table in wanted:
        try:
            if not work.add(table):
                break
            table.is_unreadable = False
        except _UNREADABLE:
            table.is_unreadable = True
        table.close()
        done += 1
    work.insert()
    return list(wanted[done:])


def store_all(conn: Connection, wanted: Sequence[NewTable]) -> None:
    while wanted:
        wanted = store(conn, wanted)


def _stored(conn: Connection, digests: Iterable[str]) -> dict[str, _Stored]:
    sha256, *others = layout.tables.c
    return {row[0]: _Stored(*row) for row in blobs.looked_up(conn, sha256, digests, *others)}


class _Work:
    """One transaction's. However many tables it has, it costs the same few statements."""

    def __init__(self, conn: Connection, wanted: Sequence[NewTable]) -> None:
        self._conn, self._room = conn, TRANSACTION_BYTES
        self._tables = _stored(conn, {sha256 for one in wanted for sha256 in (one.sha256, one.after) if sha256})
        self._changed: dict[str, _Stored] = {}
        self._contents: dict[Cell, list[Attachment]] = {}
        ids, c = {table.sheet_id for table in self._tables.values()}, layout.columns.c
        kinds: dict[int, list[int]] = {id: [] for id in ids}
        for id, _, held in sorted(blobs.looked_up(conn, c.sheet_id, ids, c.position, c.kinds)):
            kinds[id].append(held)
        self._sheets = {
            id: _Sheet(id, unescape(header).encode(), count, kinds[id])
            for id, header, count in blobs.looked_up(conn, layout.sheets.c.id, ids, *layout.sheets.c[1:])
        }
        self._sheet_ids = _new_ids(conn, layout.sheets)

    def add(self, new: NewTable) -> bool:
        """Returns whether the table is whole."""
        table = self._tables.get(new.sha256)
        if table and table.is_whole:
            return True
        if self._room <= 0:
            return False
        with new.open(self._conn) as file:
            table = table or self._placed(new, file)
            sheet = self._sheets[table.sheet_id]
            for rows, offset in table_json.read_rows(file, table.stored, len(sheet.names)):
                self._append(sheet, rows)
                self._room -= offset - table.stored + _CELL_BYTES * len(rows) * len(sheet.names)
                table.num_rows, table.stored = table.num_rows + len(rows), offset
                self._tables[new.sha256] = self._changed[new.sha256] = table
                if self._room <= 0 and not table.is_whole:
                    return False
        if not table.is_whole:
            raise ValueError("bytes after the table")
        return True

    def _placed(self, new: NewTable, file: IO[bytes]) -> _Stored:
        header, earlier = table_json.read_header(file), self._tables.get(new.after or "")
        if earlier and earlier.is_whole:
            sheet = self._sheets[earlier.sheet_id]
            if sheet.header == header and earlier.first_row + earlier.num_rows == sheet.num_rows:
                if new.adds:
                    return _Stored(new.sha256, sheet.id, sheet.num_rows, 0, new.size, len(header))
                if _starts_with(file, earlier):
                    return replace(earlier, sha256=new.sha256, size=new.size, stored=earlier.size - len(table_json.END))
        sheet = _Sheet(next(self._sheet_ids), header, 0, [])
        self._sheets[sheet.id] = sheet
        return _Stored(new.sha256, sheet.id, 0, 0, new.size, len(header))

    def _append(self, sheet: _Sheet, rows: list[list[Any]]) -> None:
        cells = [
            [self._rich(value) if type(value) in (list, dict) else to_cell(value) for value in row] for row in rows
        ]
        at = sheet.id_position
        sheet.new_ids += [None if at is None else _id_text(row[at]) for row in cells]
        sheet.new_rows += cells
        sheet.num_rows += len(rows)

    def _rich(self, encoded: Any) -> Cell:
        cell = to_cell(value := table_cell(encoded))
        if '"sha256"' in (cell.text or ""):
            self._contents[cell] = [one for one in attachments_in(value) if one.sha256]
        return cell

    def insert(self) -> None:
        conn, sheets = self._conn, [self._sheets[id] for id in {table.sheet_id for table in self._changed.values()}]
        text_ids = self._insert_texts(sheets)
        by_width: dict[int, list[list[Any]]] = {}
        for sheet in sheets:
            for block in range(-(-len(sheet.names) // SLOTS)):
                packed = _packed(sheet, block, text_ids)
                by_width.setdefault(len(packed[0]) if packed else 0, []).extend(packed)
        for width, packed in by_width.items():
            dialect.insert_rows(conn, layout.rows, packed, layout.rows.c.keys()[:width])
        copies = (
            chunks.of(sheet.id, position, sheet.first_new, [cell.value for cell in cells])
            for sheet in sheets
            for position, cells in enumerate(zip(*sheet.new_rows, strict=True))
        )
        dialect.insert_rows(conn, layout.chunks, list(itertools.chain.from_iterable(copies)))
        headers = [(sheet.id, escape(sheet.header.decode()), sheet.num_rows) for sheet in sheets]
        dialect.insert_rows(conn, layout.sheets, headers, replace=True)
        dialect.insert_rows(conn, layout.columns, [row for sheet in sheets for row in _columns(sheet)], replace=True)
        dialect.insert_rows(conn, layout.tables, list(map(astuple, self._changed.values())), replace=True)

    def _insert_texts(self, sheets: list[_Sheet]) -> dict[tuple[int, Cell], int]:
        """The id of each text in each stretch."""
        used = dict.fromkeys(
            (number >> STRETCH_BITS, cell)
            for sheet in sheets
            for number, row in enumerate(sheet.new_rows, sheet.first_new)
            for cell in row
            if cell.text is not None
        )
        digests = {layout.in_stretch(layout.digest(cell), stretch): (stretch, cell) for stretch, cell in used}
        ids: dict[str, int] = dict(
            map(tuple, blobs.looked_up(self._conn, layout.texts.c.digest, digests, layout.texts.c.id))
        )
        fresh = _new_ids(self._conn, layout.texts)
        new = [(ids.setdefault(key, next(fresh)), key, cell) for key, (_, cell) in digests.items() if key not in ids]
        rows = [(id, key, cell.type, escape(cell.text or ""), cell.exact) for id, key, cell in new]
        dialect.insert_rows(self._conn, layout.texts, rows)
        if rich := {(str(one.sha256), id): one for id, _, cell in new for one in self._contents.get(cell, ())}:
            blobs.put(self._conn, {sha256: one for (sha256, _), one in rich.items()})
            dialect.insert_rows(self._conn, layout.text_contents, list(rich))
        return {place: ids[key] for key, place in digests.items()}


def _packed(sheet: _Sheet, block: int, text_ids: dict[tuple[int, Cell], int]) -> list[list[Any]]:
    packed, start = [], block * SLOTS
    for number, example, cells in zip(itertools.count(sheet.first_new), sheet.new_ids, sheet.new_rows):
        row: list[Any] = [sheet.id, block, number, example, 0, 0]
        for slot, cell in enumerate(cells[start : start + SLOTS]):
            row += cell.value, None if cell.text is None else text_ids[number >> STRETCH_BITS, cell]
            if cell.type == "int":
                row[4] |= 1 << slot
            elif cell.type == "bool":
                row[5] |= 1 << slot
        packed.append(row)
    return packed


def _columns(sheet: _Sheet) -> list[tuple[int, int, str, int]]:
    taken: set[str] = set()
    rows = []
    for position, (name, kinds) in enumerate(zip(sheet.names, sheet.kinds, strict=True)):
        taken.add(name := unused_name(name, taken.__contains__))
        unlike = {(cell.type, cell.text is None): cell for cell in (row[position] for row in sheet.new_rows)}
        rows.append((sheet.id, position, escape(name), reduce(or_, (cell.kind for cell in unlike.values()), kinds)))
    return rows


def _id_text(cell: Cell) -> str:
    """7, 7.0 and "7" are one id, as a DataFrame or a file may turn one into another."""
    if cell.type == "none" or (cell.type, cell.text) == ("float", "NaN"):
        return ""
    if cell.text is not None or cell.value is None:
        return escape(cell.text or "")
    return str(int(cell.value)) if cell.value.is_integer() else json.dumps(cell.value)


def _starts_with(file: IO[bytes], earlier: _Stored) -> bool:
    file.seek(0)
    found, size = hashlib.sha256(), earlier.size - len(table_json.END)
    for start in range(0, size, filecopies.BLOCK):
        found.update(file.read(min(filecopies.BLOCK, size - start)))
    found.update(table_json.END)
    return found.hexdigest() == earlier.sha256


def _new_ids(conn: Connection, table: Table) -> "itertools.count[int]":
    return itertools.count((conn.scalar(select(func.max(table.c.id))) or 0) + 1)
