"""Some sides' tables as one, whose rows can be filtered, searched and sorted. Each step works on whole columns."""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from resultstore.core.cells import FLOAT, INT, NUMERIC, TEXT
from resultstore.core.text import Namer
from resultstore.query.tables import matching
from resultstore.query.tables.joining import ABSENT, differing_pairs, outer_join
from resultstore.query.tables.rows import Indexes
from resultstore.query.tables.sides import SideTable
from resultstore.query.tables.texts import column_texts
from resultstore.stats.significance import differences
from resultstore.storage.series import Floats, Mask

ID, DIFFERENCE = "id", "difference"

T = TypeVar("T")


class JoinedColumn(NamedTuple):
    id: str
    name: str
    side: int | None
    kinds: int
    # Sides with their own name for it, or None for the row's place. A cell is that of the first to have the row.
    sources: tuple[tuple[int, str | None], ...]


class JoinedTable:
    """`score` names a column of numbers that is on every side, or is empty."""

    def __init__(self, sides: Sequence[SideTable], score: str) -> None:
        self.sides, self.score = sides, score
        self._having = [at for at, side in enumerate(sides) if side.rows.kinds]
        self.rows_of, self.has_repeats = self._cached("join", lambda: outer_join([side.rows for side in sides]))
        self.columns = list(self._columns()) if self._having else []

    def __len__(self) -> int:
        return int(self.rows_of.shape[1])

    def cells(self, rows: Indexes, columns: Sequence[JoinedColumn]) -> list[list[Any]]:
        """By column, as they were logged."""
        read, names = [], {name for column in columns for _, name in column.sources if name is not None}
        for side, own in zip(self.sides, self.rows_of[:, rows], strict=True):
            present = own[own != ABSENT]
            cells: dict[Any, list[Any]] = side.rows.cells(
                side.rows.places_of(present), list(names & side.rows.kinds.keys())
            )
            read.append((cells | {None: present.tolist()}, (np.cumsum(own != ABSENT) - 1).tolist()))
        found = []
        for column in columns:
            values: list[Any] = [None] * len(rows)
            if column.id == DIFFERENCE:
                values = [None if value != value else value for value in self._numbers(column)[rows].tolist()]
            for source, name, places, _ in self._sources(column, rows):
                cells, index = read[source]
                for at in places.tolist():
                    values[at] = cells[name][index[at]]
            found.append(values)
        return found

    def passing(self, condition: str, seconds: float) -> Mask:
        """The rows in which that of any side passes."""
        passes = matching.passing(self.sides, condition, seconds)
        if len(passes) == 1:
            return passes[0]
        joined = (np.append(own, False)[rows] for own, rows in zip(passes, self.rows_of, strict=True))
        return np.asarray(np.any(list(joined), axis=0))

    def having(self, word: str) -> Mask:
        """The rows with the word in a text, in any case, or with that number as their id."""

        def search() -> Mask:
            found = np.zeros(len(self), dtype=bool)
            for column in (column for column in self.columns if column.kinds & TEXT):
                texts, codes = self._folded_texts(column)
                has = map(operator.contains, texts, itertools.repeat(word.casefold()))
                found |= np.frombuffer(bytes(has) + b"\0", dtype=bool)[codes]
            with suppress(ValueError, IndexError):
                found |= float(word) == self._numbers(self.columns[0])
            return found

        return self._cached(("search", word), search)

    def differing(self) -> Mask:
        """The rows whose score, or with no score any cell, differs between the sides that have the row."""

        def find() -> Mask:
            found = np.zeros(len(self), dtype=bool)
            if not self.score:
                for name in {column.name for column in self.columns if column.side is not None}:
                    for rows in self._disagreements(name):
                        found[rows] = True
                return found
            for a, b in itertools.combinations(self._having, 2):
                x, y = self._scores(a), self._scores(b)
                are_paired = (self.rows_of[a] != ABSENT) & (self.rows_of[b] != ABSENT)
                found |= are_paired & (_change(x, y) != 0) & ~(np.isnan(x) & np.isnan(y))
            return found

        return self._cached(("differing", self.score), find)

    def difference(self) -> Floats:
        """The second side's score minus the first's."""
        return self._cached(("difference", self.score), lambda: _change(self._scores(0), self._scores(1)))

    def sort_keys(self, column: JoinedColumn, descending: bool) -> Floats:
        """Either way numbers come before text, which goes by its code points, and gaps get NaN."""
        sign, numbers = -1 if descending else 1, self._numbers(column)
        if not column.kinds & TEXT:
            return -numbers if descending else numbers
        of_text = sign * self._cached(("ranks", column.sources), lambda: self._text_ranks(column))
        if not column.kinds & NUMERIC:
            return of_text
        return np.where(np.isnan(numbers), of_text + 2 * len(self), np.unique(sign * numbers, return_inverse=True)[1])

    def read_texts(self) -> None:
        """Keep what a search, and a sort by text, would read."""
        columns = [column for column in self.columns if column.kinds & TEXT]
        for column in columns:
            self._folded_texts(column)
        for column in columns:
            self.sort_keys(column, False)

    def _cached(self, key: Hashable, make: Callable[[], T]) -> T:
        return self.sides[0].cache.get((key, *(side.version for side in self.sides)), make)

    def _columns(self) -> Iterator[JoinedColumn]:
        tables = {at: self.sides[at].rows for at in self._having}
        names = dict.fromkeys(name for rows in tables.values() for name in rows.kinds if name != rows.id_column)

        def column(id: str, name: str, side: int | None, *sources: tuple[int, str | None]) -> JoinedColumn:
            kinds = (INT if own is None else tables[at].kinds[own] for at, own in sources)
            return JoinedColumn(id, name, side, int(np.bitwise_or.reduce(list(kinds))), sources)

        ids = [(at, rows.id_column) for at, rows in tables.items()]
        yield column(ID, next((name for _, name in ids if name), Namer(names).take("row")), None, *ids)
        for name in sorted(names, key=lambda name: not self.score or name != self.score):
            sources = [(at, name) for at, rows in tables.items() if name in rows.kinds and name != rows.id_column]
            is_score = bool(self.score) and name == self.score
            if len(self.sides) == 1 or (not is_score and len(sources) == len(tables) > 1 and self._agree(name)):
                yield column(f"*:{name}", name, None, *sources)
            else:
                yield from (column(f"{at}:{name}", name, at, (at, name)) for at, _ in sources)
            if is_score and len(self.sides) == 2:
                yield JoinedColumn(DIFFERENCE, DIFFERENCE, None, FLOAT, ())

    def _agree(self, name: str) -> bool:
        return self._cached(("agree", name), lambda: next(self._disagreements(name), None) is None)

    def _disagreements(self, name: str) -> Iterator[Indexes]:
        """Each side's cells are held against those of the first side that has the row."""
        sources = tuple((at, name) for at in self._having if name in self.sides[at].rows.kinds)
        for a, _, rows, of_a in self._sources(JoinedColumn("", name, None, 0, sources)):
            for b in (at for at, _ in sources if at > a):
                of_b = self.rows_of[b, rows]
                if len(paired := np.flatnonzero(of_b != ABSENT)):
                    found = differing_pairs(name, self.sides[a].rows, of_a[paired], self.sides[b].rows, of_b[paired])
                    yield from (rows[paired[pairs]] for pairs in found)

    def _sources(
        self, column: JoinedColumn, rows: Indexes | None = None
    ) -> Iterator[tuple[int, str | None, Indexes, Indexes]]:
        """Each source, with the places among `rows` that it fills and its own rows for them."""
        is_open = np.ones(len(self if rows is None else rows), dtype=bool)
        for side, name in column.sources:
            own = self.rows_of[side] if rows is None else self.rows_of[side, rows]
            if len(places := np.flatnonzero(is_open & (own != ABSENT))):
                yield side, name, places, own[places]
                is_open &= own == ABSENT

    def _scores(self, side: int) -> Floats:
        return self._numbers(JoinedColumn("", self.score, side, NUMERIC, ((side, self.score),)))

    def _numbers(self, column: JoinedColumn) -> Floats:
        def join() -> Floats:
            found = np.full(len(self), np.nan)
            for side, name, places, own in self._sources(column):
                found[places] = own if name is None else self.sides[side].numbers(name)[own]
            return found

        if column.id == DIFFERENCE:
            return self.difference()
        if len(self.sides) == 1 and (only := column.sources[0][1]) is not None:
            return self.sides[0].numbers(only)
        return self._cached(("joined numbers", column.sources), join)

    def _texts(self, column: JoinedColumn, fold_case: bool) -> tuple[list[str], Indexes]:
        """The distinct texts, and each row's index among them, which is -1 for none."""
        index: dict[str | None, int] = {None: -1}
        codes = np.full(len(self), -1)
        for side, name, places, own in self._sources(column):
            if name is not None:
                texts, own_codes = column_texts(self.sides[side].rows, name, own, fold_case)
                codes[places] = np.array([index.setdefault(text, len(index) - 1) for text in texts])[own_codes]
        return [text for text in index if text is not None], codes

    def _folded_texts(self, column: JoinedColumn) -> tuple[list[str], Indexes]:
        return self._cached(("folded", column.sources), lambda: self._texts(column, fold_case=True))

    def _text_ranks(self, column: JoinedColumn) -> Floats:
        texts, codes = self._texts(column, fold_case=False)
        ranks = np.full(len(texts) + 1, np.nan)
        ranks[sorted(range(len(texts)), key=texts.__getitem__)] = np.arange(len(texts))
        return ranks[codes]


def in_order(rows: Indexes, keys: Floats, first: int, stop: int) -> Indexes:
    """`rows[first:stop]` after a stable sort by their keys, NaN last. It sorts only the rows near those."""
    keys = keys if len(keys) == len(rows) else keys[rows]
    is_gap = np.isnan(keys)
    numbers = keys[~is_gap]
    gaps = rows[is_gap][max(first - len(numbers), 0) : max(stop - len(numbers), 0)]
    if first >= len(numbers):
        return gaps
    last = min(stop, len(numbers)) - 1
    numbers.partition(last)
    high = numbers[last]
    numbers[: last + 1].partition(first)
    low = numbers[first]
    near, before = np.flatnonzero((keys >= low) & (keys <= high)), np.count_nonzero(keys < low)
    return np.concatenate([rows[near[np.argsort(keys[near], kind="stable")[first - before : stop - before]]], gaps])


def _change(before: Floats, after: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return differences(after, before)
