"""One column of the list as arrays, by which its trials are sorted, grouped and filtered."""

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from resultstore.core.text import as_text
from resultstore.core.values import MAX_EXACT_INT
from resultstore.dashboard.payloads import Cell, cell
from resultstore.query.configs import is_number
from resultstore.storage.series import Floats, Indexes, Mask

_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)")
_GAP = object()


class Column:
    """Its arrays have an entry for each of `ids`. A trial that `values` lacks has a gap."""

    def __init__(self, ids: Sequence[int], values: Mapping[int, Any]) -> None:
        self._items = list(map(values.get, ids, itertools.repeat(_GAP)))
        self.numbers: Floats = np.array(
            [
                one if type(one) is float or (type(one) is int and abs(one) <= MAX_EXACT_INT) else np.nan
                for one in self._items
            ],
            dtype=float,
        )

    @cached_property
    def _others(self) -> tuple[Indexes, list[Any]]:
        """For each entry, 0 for a number, or its place from 1 among the distinct other values; and those values."""
        places = np.flatnonzero(np.isnan(self.numbers)).tolist()
        items = [self._items[place] for place in places]
        # True is not 1, and a list has no hash.
        keys = [one if type(one) is str or one is _GAP else (as_text(one, repr),) for one in items]
        distinct = dict(zip(keys, items, strict=True))
        numbered, codes = dict(zip(distinct, itertools.count(1))), np.zeros(len(self._items), dtype=np.int64)
        codes[places] = list(map(numbered.__getitem__, keys))
        return codes, list(distinct.values())

    @cached_property
    def _other_cells(self) -> list[Cell]:
        return [None if one is _GAP else cell(one) for one in self._others[1]]

    @property
    def others(self) -> list[Any]:
        """The distinct values that are not in `numbers`."""
        return [one for one in self._others[1] if one is not _GAP]

    def value(self, place: int) -> Any:
        return self._items[place]

    def cell(self, place: int) -> Cell:
        return None if self._items[place] is _GAP else cell(self._items[place])

    @cached_property
    def levels(self) -> Indexes:
        """Equal for equal values."""
        return self.bins(np.unique(self.numbers))

    def bins(self, edges: Floats) -> Indexes:
        """Equal for numbers that no comparison with one of `edges` can tell apart, and for equal other values."""
        codes = self._others[0]
        return np.where(codes, -codes, edges.searchsorted(self.numbers) + edges.searchsorted(self.numbers, "right"))

    def order(self, rows: Indexes, descending: bool) -> Indexes:
        """Either way round, numbers come first, then text such as NaN, then gaps. Ties keep their order in `rows`."""
        codes, (tiers, keys) = self._others[0][rows], self._order_of_others
        by_value = np.where(codes, keys[codes], self.numbers[rows]) * (-1 if descending else 1)
        return rows[np.lexsort((by_value, tiers[codes]))]

    @cached_property
    def _order_of_others(self) -> tuple[Indexes, Floats]:
        """By code, a tier and what sorts within it. An integer that no float holds is still among the numbers."""
        others, natural = self._others[1], [_natural(str(one)) for one in self._other_cells]
        tiers, keys = np.zeros(len(others) + 1, dtype=np.int64), np.zeros(len(others) + 1)
        keys[1:][sorted(range(len(others)), key=natural.__getitem__)] = np.arange(len(others))
        for code, one in enumerate(others, 1):
            if type(one) is int and is_number(one):
                keys[code] = one
            else:
                tiers[code] = 2 if one is _GAP else 1
        return tiers, keys

    def between(self, low: float, high: float) -> Mask:
        return (self.numbers >= low) & (self.numbers <= high)

    def among(self, cells: Sequence[Any]) -> Mask:
        """Of values as a page has them."""
        numbers = [float(one) for one in cells if type(one) in (int, float) or one in ("Infinity", "-Infinity")]
        codes = [code for code, one in enumerate(self._other_cells, 1) if one in cells]
        return np.isin(self.numbers, numbers) | np.isin(self._others[0], codes)


def combined(parts: Sequence[Indexes], length: int) -> tuple[Indexes, Indexes]:
    """The first entry of each distinct combination of the parts' codes, and each entry's combination."""
    firsts, codes = np.zeros(min(length, 1), dtype=np.int64), np.zeros(length, dtype=np.int64)
    for part in parts if length else ():
        both = codes * (int(part.max() - part.min()) + 1) + part - part.min()
        _, firsts, codes = np.unique(both, return_index=True, return_inverse=True)
    return firsts, codes


def _natural(text: str) -> list[Any]:
    """`lr0.05` comes before `lr0.1`, and `lr1e-4` before both."""
    parts: list[Any] = _NUMBER.split(text.lower())
    parts[1::2] = map(float, parts[1::2])
    return parts
