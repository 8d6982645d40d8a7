"""A trial's table as it was at a step, as one side of a join."""

import hashlib
from collections.abc import Callable, Hashable
from typing import TypeVar

from resultstore.query.selection import Selection
from resultstore.query.tables.cache import TableCache
from resultstore.query.tables.finding import last_of, tables_under, up_to
from resultstore.query.tables.rows import TableRows
from resultstore.storage.series import Floats

T = TypeVar("T")


class SideTable:
    """`selection` has the one trial. Before its first table, `table` is None and there are no rows."""

    def __init__(self, selection: Selection, key: str, step: int | None, cache: TableCache) -> None:
        self.selection, self.cache = selection, cache
        tables = next(iter(tables_under(selection, [key])), [])
        self.steps = sorted({part.step for table in tables for part in table.parts if part.step is not None})
        self.table = last_of(tables) if tables and step is None else up_to(tables, step)
        # The parts are known by their SHA-256, so any change of the rows gives another version.
        self.version = hashlib.sha256(repr(self.table and self.table.parts).encode()).digest()
        spans = cache.find((self.version, "spans"))
        self.rows = TableRows(selection.conn, [self.table] if self.table else [], spans=spans)
        if spans is None:
            cache.put((self.version, "spans"), self.rows.spans)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """For what follows from the rows' values. Text ids do not: a table that is stored again gets others."""
        return self.cache.get((self.version, key), make)

    def numbers(self, name: str) -> Floats:
        return self.cached(("numbers", name), lambda: self.rows.numbers(name))
