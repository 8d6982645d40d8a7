"""Join tables by their rows' ids, and find the paired cells that differ."""

from collections.abc import Iterator, Sequence

import numpy as np

from resultstore.core.cells import TEXT
from resultstore.core.values import MAX_EXACT_INT
from resultstore.query.equality import is_same
from resultstore.query.tables.rows import Indexes, TableRows
from resultstore.storage.series import Floats, Mask

ABSENT = -1

_FIRST_LOOK, _AT_ONCE = 100, 5000


def outer_join(tables: Sequence[TableRows]) -> tuple[Indexes, bool]:
    """For each table its row in each joined row, or `ABSENT`; and whether an id repeats in a table.

    The first table's rows come first. The n-th rows with an id are paired, and a row with an empty id is alone.
    """
    if len(tables) == 1:
        return np.arange(len(tables[0]))[None], False
    ids = _id_numbers(tables)
    if all(np.array_equal(ids[0], own) for own in ids) and (np.diff(ids[0]) > 0).all():
        return np.tile(np.arange(len(ids[0])), (len(ids), 1)), False
    every, ends = np.concatenate(ids), np.cumsum(list(map(len, ids)))[:-1]
    codes = np.unique(every, return_inverse=True)[1]
    codes[np.isnan(every)] = len(every) + np.arange(np.isnan(every).sum())
    turns = np.concatenate(list(map(_turns, np.split(codes, ends))))
    _, firsts, keys = np.unique(turns * 2 * len(every) + codes, return_index=True, return_inverse=True)
    joined_rows = np.argsort(np.argsort(firsts))[keys]
    found = np.full((len(ids), len(firsts)), ABSENT)
    for side, own in enumerate(np.split(joined_rows, ends)):
        found[side, own] = np.arange(len(own))
    return found, bool(turns.any())


def differing_pairs(name: str, a: TableRows, of_a: Indexes, b: TableRows, of_b: Indexes) -> Iterator[Indexes]:
    """The pairs of rows that differ in a column, in order and some at a time."""

    def are_unequal(pairs: Indexes) -> list[bool]:
        cells = (rows.cells(rows.places_of(its[pairs]), [name])[name] for rows, its in ((a, of_a), (b, of_b)))
        return [not is_same(*both) for both in zip(*cells, strict=True)]

    first = np.arange(min(len(of_a), _FIRST_LOOK))  # Most columns that differ do so here, before any scan.
    if len(found := first[are_unequal(first)]):
        yield found
    x, y = a.numbers(name)[of_a], b.numbers(name)[of_b]
    unequal, unsure = ~_are_alike(x, y), ~(np.abs(x) < MAX_EXACT_INT)
    if a.conn is b.conn and unsure.any():  # Cells that are stored alike are equal, and need not be read.
        unsure &= ~_are_alike(a.text_ids(name)[of_a], b.text_ids(name)[of_b])
    suspects = len(first) + np.flatnonzero((unequal | unsure)[len(first) :])
    for start in range(0, len(suspects), _AT_ONCE):
        pairs = suspects[start : start + _AT_ONCE]
        to_read = pairs[~unequal[pairs]]
        unequal[to_read] = are_unequal(to_read)
        if len(found := pairs[unequal[pairs]]):
            yield found


def _are_alike(a: Floats, b: Floats) -> Mask:
    return np.asarray((a == b) | np.isnan(a) & np.isnan(b))


def _id_numbers(tables: Sequence[TableRows]) -> list[Floats]:
    """Equal for equal ids, and NaN for none. In a table with no ids, a row's id is its place."""
    if all(map(_has_numeric_ids, tables)):
        found = [rows.numbers(rows.id_column) if rows.id_column else np.arange(float(len(rows))) for rows in tables]
        if not any((np.abs(own) >= MAX_EXACT_INT).any() for own in found):
            return found
    codes: dict[str, int] = {}
    ids = (rows.ids() if rows.id_column else map(str, range(len(rows))) for rows in tables)
    return [np.array([codes.setdefault(id, len(codes)) if id else np.nan for id in own], dtype=float) for own in ids]


def _has_numeric_ids(rows: TableRows) -> bool:
    name = rows.id_column
    return name is None or (not rows.kinds[name] & TEXT and all(sheet.id == name for sheet in rows.sheets.values()))


def _turns(codes: Indexes) -> Indexes:
    """For each, how many equal ones are before it."""
    order, found = np.argsort(codes, kind="stable"), np.empty_like(codes)
    found[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return found
