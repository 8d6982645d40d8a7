"""Turn tables' JSON into rows. The work can stop after any transaction, and go on in any process."""

import hashlib
import io
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from sqlalchemy import Connection, Table, func, select

from resultstore.core import filecopies
from resultstore.core.cells import escape, unescape
from resultstore.core.rich import table_json
from resultstore.db import dialect
from resultstore.errors import FileChangedError, NotFoundError
from resultstore.storage import blobs
from resultstore.storage.tables import layout
from resultstore.storage.tables.packing import OpenSheet, Texts

# A transaction takes about this many bytes of JSON, a cell counting as `_CELL_BYTES` more.
TRANSACTION_BYTES, _CELL_BYTES = 2_000_000, 50

_UNREADABLE = (ValueError, LookupError, TypeError, RecursionError, OSError, FileChangedError, NotFoundError)


@dataclass
class NewTable:
    sha256: str
    size: int
    find: Callable[[Connection], bytes | Path]  # Its JSON, or the file with that.
    after: str | None = None  # The table that its key had before.
    adds: bool = False  # Whether it has further rows for that table, and not all rows.
    unreadable: set[str] = field(default_factory=set)  # Gets its SHA-256 if it is. It then stays an attachment.
    _source: bytes | Path | None = None
    _is_longer: bool | None = None

    def open(self, conn: Connection) -> IO[bytes]:
        self._source = self._source or self.find(conn)
        return io.BytesIO(self._source) if isinstance(self._source, bytes) else self._source.open("rb")

    def close(self) -> None:
        self._source = None

    def starts_with(self, file: IO[bytes], earlier: "_Stored") -> bool:
        if self._is_longer is None:
            file.seek(0)
            found, size = hashlib.sha256(), earlier.size - len(table_json.END)
            for start in range(0, size, filecopies.BLOCK):
                found.update(file.read(min(filecopies.BLOCK, size - start)))
            found.update(table_json.END)
            self._is_longer = found.hexdigest() == earlier.sha256
        return self._is_longer

    def read_ahead(self, conn: Connection) -> None:
        """Do what takes time by the table's size, before the store is locked."""
        if self._source is None:
            with suppress(*_UNREADABLE), self.open(conn) as file:
                for earlier in _stored(conn, [self.after]).values() if self.after and not self.adds else ():
                    self.starts_with(file, earlier)


@dataclass
class _Stored:
    """A row of `layout.tables`."""

    sha256: str
    sheet_id: int
    first_row: int
    num_rows: int
    kinds: str
    size: int
    stored: int

    @property
    def is_whole(self) -> bool:
        return self.stored >= self.size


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
        except _UNREADABLE:
            table.unreadable.add(table.sha256)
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
        self._texts = Texts()
        ids = {table.sheet_id for table in self._tables.values()}
        self._sheets = {
            id: OpenSheet(id, unescape(header).encode(), count)
            for id, header, count in blobs.looked_up(conn, layout.sheets.c.id, ids, *layout.sheets.c[1:])
        }
        self._sheet_ids = _new_ids(conn, layout.sheets)

    def add(self, new: NewTable) -> bool:
        """Returns whether the table is whole."""
        table = self._tables.get(new.sha256)
        if table and table.is_whole:
            return True
        if self._room <= 0 or (self._changed and new.size > TRANSACTION_BYTES):
            return False
        with new.open(self._conn) as file:
            table = table or self._placed(new, file)
            sheet = self._sheets[table.sheet_id]
            for rows, offset in table_json.read_rows(file, table.stored, len(sheet.names)):
                kinds = itertools.zip_longest(sheet.append(rows, self._texts), table.kinds, fillvalue="0")
                table.kinds = "".join(f"{int(now) | int(before, 16):x}" for now, before in kinds)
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
                    return _Stored(new.sha256, sheet.id, sheet.num_rows, 0, "", new.size, len(header))
                if new.starts_with(file, earlier):
                    return replace(earlier, sha256=new.sha256, size=new.size, stored=earlier.size - len(table_json.END))
        sheet = OpenSheet(next(self._sheet_ids), header, 0)
        self._sheets[sheet.id] = sheet
        return _Stored(new.sha256, sheet.id, 0, 0, "", new.size, len(header))

    def insert(self) -> None:
        conn, sheets = self._conn, [self._sheets[id] for id in {table.sheet_id for table in self._changed.values()}]
        text_ids = self._insert_texts(dict.fromkeys(digest for sheet in sheets for digest in sheet.digests()))
        by_width: defaultdict[int, list[tuple[Any, ...]]] = defaultdict(list)
        for rows in filter(None, (rows for sheet in sheets for rows in sheet.rows(text_ids))):
            by_width[len(rows[0])] += rows
        for width, rows in by_width.items():
            dialect.insert_rows(conn, layout.rows, rows, layout.rows.c.keys()[:width])
        dialect.insert_rows(conn, layout.chunks, [chunk for sheet in sheets for chunk in sheet.chunks()])
        headers = [(sheet.id, escape(sheet.header.decode()), sheet.num_rows) for sheet in sheets]
        dialect.insert_rows(conn, layout.sheets, headers, replace=True)
        dialect.insert_rows(conn, layout.columns, [row for sheet in sheets for row in sheet.columns()], replace=True)
        dialect.insert_rows(conn, layout.tables, list(map(astuple, self._changed.values())), replace=True)

    def _insert_texts(self, digests: Collection[str]) -> dict[str | None, int | None]:
        """Returns the id for each digest, and None for none."""
        conn, c, cells = self._conn, layout.texts.c, self._texts.cells
        known = {digest: id for digest, id in blobs.looked_up(conn, c.digest, digests, c.id)}
        new = dict(
            zip((digest for digest in digests if digest not in known), _new_ids(conn, layout.texts), strict=False)
        )
        rows = [
            (id, digest, cells[digest][0], escape(cells[digest][1]), cells[digest][2]) for digest, id in new.items()
        ]
        dialect.insert_rows(conn, layout.texts, rows)
        contents = (
            (one, new[digest]) for digest, held in self._texts.contents.items() if digest in new for one in held
        )
        if rich := {(str(one.sha256), id): one for one, id in contents}:
            blobs.put(conn, {sha256: one for (sha256, _), one in rich.items()})
            dialect.insert_rows(conn, layout.text_contents, list(rich))
        return dict([(None, None), *known.items(), *new.items()])


def _new_ids(conn: Connection, table: Table) -> "itertools.count[int]":
    return itertools.count((conn.scalar(select(func.max(table.c.id))) or 0) + 1)
