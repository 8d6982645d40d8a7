"""New rows of a sheet, as the private tables take them.

They are held by column, as plain values: an object for each cell would set off full garbage collections, which stop the
training thread too.
"""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from resultstore.core.attachments import Attachment, attachments_in, table_cell
from resultstore.core.cells import TEXT, Cell, escape, to_cell
from resultstore.core.rich import table_json
from resultstore.core.text import Namer
from resultstore.storage.tables import chunks, layout
from resultstore.storage.tables.layout import SLOTS


class Texts:
    """Those of one transaction, by their digests."""

    def __init__(self) -> None:
        self.cells: dict[str, tuple[str, str, bytes | None]] = {}  # Each one's type, text and exact form.
        self.contents: dict[str, list[Attachment]] = {}

    def add(self, number: int, type: str, text: str, exact: bytes | None = None) -> str:
        self.cells[digest := layout.digest(number >> layout.STRETCH_BITS, type, text, exact)] = type, text, exact
        return digest


class _Column:
    def __init__(self) -> None:
        self.values: list[float | None] = []
        self.types: list[str] = []
        self.digests: list[str | None] = []

    def extend(self, encoded: Sequence[Any], first: int, texts: Texts) -> int:
        """Returns the kinds of these values."""
        if set(map(type, encoded)) == {str}:
            self.values += [None] * len(encoded)
            self.types += ["str"] * len(encoded)
            self.digests += [texts.add(number, "str", text) for number, text in enumerate(encoded, first)]
            return TEXT
        kinds = 0
        for number, one in enumerate(encoded, first):
            cell = to_cell(value := table_cell(one))
            digest = None if cell.text is None else texts.add(number, cell.type, cell.text, cell.exact)
            if digest and '"sha256"' in (cell.text or ""):
                texts.contents[digest] = [held for held in attachments_in(value) if held.sha256]
            kinds |= cell.kind
            self.values.append(cell.value)
            self.types.append(cell.type)
            self.digests.append(digest)
        return kinds


class OpenSheet:
    def __init__(self, id: int, header: bytes, num_rows: int) -> None:
        self.id, self.header, self.num_rows, self._first = id, header, num_rows, num_rows
        self.names, id_name = table_json.named_in(header)
        self._id_position = self.names.index(id_name) if id_name in self.names else None
        self._columns = [_Column() for _ in self.names]
        self._ids: list[str | None] = []

    def append(self, rows: list[list[Any]], texts: Texts) -> list[int]:
        """Returns the kinds of each column in these rows. If this raises, the sheet is as it was."""
        try:
            kinds = [
                one.extend([row[at] for row in rows], self.num_rows, texts) for at, one in enumerate(self._columns)
            ]
        except Exception:
            for column in self._columns:
                del column.values[len(self._ids) :], column.types[len(self._ids) :], column.digests[len(self._ids) :]
            raise
        at = self._id_position
        self._ids += [None if at is None else id_text(to_cell(table_cell(row[at]))) for row in rows]
        self.num_rows += len(rows)
        return kinds

    def rows(self, text_ids: Mapping[str | None, int | None]) -> Iterator[list[tuple[Any, ...]]]:
        """Each block's, without the slots that no column has."""
        for block, start in enumerate(range(0, len(self._columns) or 1, SLOTS)):
            columns = self._columns[start : start + SLOTS]
            masks = [_mask(columns, type, len(self._ids)) for type in ("int", "bool")]
            slots = (part for one in columns for part in (one.values, map(text_ids.__getitem__, one.digests)))
            place = itertools.repeat(self.id), itertools.repeat(block), itertools.count(self._first)
            yield list(zip(*place, self._ids, *masks, *slots, strict=False))

    def digests(self) -> Iterator[str]:
        return (digest for column in self._columns for digest in column.digests if digest)

    def chunks(self) -> Iterator[chunks.Chunk]:
        for position, column in enumerate(self._columns):
            yield from chunks.of(self.id, position, self._first, column.values)

    def columns(self) -> Iterator[tuple[int, int, str]]:
        namer = Namer()
        for position, name in enumerate(self.names):
            yield self.id, position, escape(namer.take(name))


def _mask(columns: Sequence[_Column], type: str, count: int) -> list[int]:
    masks = [0] * count
    for slot, column in enumerate(columns):
        if type in column.types:
            masks = [mask | (own == type) << slot for mask, own in zip(masks, column.types, strict=True)]
    return masks


def id_text(cell: Cell) -> str:
    """7, 7.0 and "7" are one id, as a DataFrame or a file may turn one into another."""
    if cell.type == "none" or (cell.type, cell.text) == ("float", "NaN"):
        return ""
    if cell.text is not None or cell.value is None:
        return escape(cell.text or "")
    return str(int(cell.value)) if cell.value.is_integer() else json.dumps(cell.value)
