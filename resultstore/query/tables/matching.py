"""Which rows of a whole table pass a condition.

Rows that are alike in all that the condition reads have one answer. So the database is asked about one row of each
class, where the classes are few, and otherwise scans the table.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from resultstore.core.cells import FLOAT, NUMERIC, TEXT
from resultstore.core.values import MAX_EXACT_INT
from resultstore.db import dialect
from resultstore.query import usersql
from resultstore.query.filter_columns import Column
from resultstore.query.filter_parser import Term, comparisons_in, lone_columns
from resultstore.query.filters import Condition
from resultstore.query.limited_sql import time_limit
from resultstore.query.tables.row_filter import RowColumns
from resultstore.query.tables.rows import Indexes, Span, TableRows
from resultstore.query.tables.sides import SideTable
from resultstore.storage.names import TABLE_PREFIX
from resultstore.storage.series import Floats, Mask
from resultstore.storage.tables import parts

_ROWS_PER_CLASS, _MOST_CLASSES = 30, 20_000  # To try one row costs about as much as to scan 30.
_MOST_COMBINATIONS, _SAMPLE = 2**22, 200

Classes = tuple[Indexes, int]  # Each row's, and a number above them all.


def passing(sides: Sequence[SideTable], text: str, seconds: float) -> list[Mask]:
    """For each side. A column that only the other sides have is empty in it."""
    kinds: defaultdict[str, int] = defaultdict(int)
    for name, own in (column for side in sides for column in side.rows.kinds.items()):
        kinds[name] |= own
    key = "passing", text, *(side.version for side in sides)
    found: list[Mask] | None = sides[0].cache.find(key)
    if found is None:
        found, lasts = [], True
        for side in sides:
            if not len(side.rows):
                found.append(np.zeros(0, dtype=bool))
                continue
            columns = _SideColumns(side, sides, kinds)
            condition = Condition(columns, text, columns.decided)
            found.append(_passing(side, condition, seconds))
            lasts &= not any(term.letter in "fq" or _is_of_trial(term) for term in condition.terms)
        if lasts:
            sides[0].cache.put(key, found)
    return found


class _SideColumns(RowColumns):
    """A word needs no quotes if any side has it as a text."""

    def __init__(self, side: SideTable, sides: Sequence[SideTable], kinds: Mapping[str, int]) -> None:
        super().__init__(side.selection, side.rows, {name: name for name in kinds}, kinds)
        self._sides = sides

    def texts(self, column: Column) -> list[str]:
        if (name := self._named.get(column.path)) is None:
            return super().texts(column)
        having = (side for side in self._sides if name in side.rows.kinds)
        return list(dict.fromkeys(text for side in having for text in _short_texts(side, name)))


def _short_texts(side: SideTable, name: str) -> list[str]:
    columns = RowColumns(side.selection, side.rows, {name: name})
    return side.cached(("short texts", name), lambda: columns.texts(columns.meanings(name)[0]))


def _is_of_trial(term: Term) -> bool:
    return term.letter == "n" and not term.meaning.path.startswith(TABLE_PREFIX)


def _passing(side: SideTable, condition: Condition, seconds: float) -> Mask:
    rows = side.rows
    if found := _classes(side, condition.terms):
        classes, count = found
        one_of_each = np.full(count, -1)
        one_of_each[classes] = np.arange(len(rows))
        tried = one_of_each[one_of_each >= 0]
        if len(tried) <= min(len(rows) // _ROWS_PER_CLASS, _MOST_CLASSES):
            spans = [rows.spans[span].cut(number, number + 1) for span, number in rows.places_of(tried)]
            passes = np.zeros(count, dtype=bool)
            passes[classes[_ask(rows, condition, tried.tolist(), spans, seconds)]] = True
            return passes[classes]
    starts = list(itertools.accumulate((len(span.numbers) for span in rows.spans[:-1]), initial=0))
    passes = np.zeros(len(rows), dtype=bool)
    passes[_ask(rows, condition, starts, rows.spans, seconds)] = True
    return passes


def _ask(rows: TableRows, condition: Condition, starts: list[int], spans: list[Span], seconds: float) -> Indexes:
    """The rows of these spans that pass. `starts` has the index of each span's first row."""
    selected = ", ".join(["p.span + r.number - p.first_row AS _rs_row", *condition.selected])
    inner = parts.rows_of(rows.spans_sql(zip(starts, spans, strict=True)), selected)
    as_one = "group_concat(_rs_row)" if dialect.is_sqlite(rows.conn) else "string_agg(CAST(_rs_row AS text), ',')"
    with time_limit(rows.conn, seconds), condition.explained():
        found = usersql.query(rows.conn, f"SELECT {as_one} FROM ({inner}) AS found WHERE {condition.sql}")[1]
    return np.fromstring(",".join(row[0] for row in found if row[0]), dtype=np.intp, sep=",")


def _classes(side: SideTable, terms: Sequence[Term]) -> Classes | None:
    """None where there would be too many, or where more than the cells decides."""
    if any(term.letter == "q" or (term.letter == "?" and "random" in str(term.meaning).lower()) for term in terms):
        return None
    classes, count = np.zeros(len(side.rows), dtype=np.intp), 1
    for name, bounds in dict(_read_by(terms)).items():
        if not (own := _classes_in(side, name, bounds)) or (count := count * own[1]) > _MOST_COMBINATIONS:
            return None
        classes *= own[1]
        classes += own[0]
    return classes, count


def _read_by(terms: Sequence[Term]) -> Iterator[tuple[str, list[float] | None]]:
    """The table's columns, each with the numbers that it is compared with, or None if it has any other use."""
    compared = {term.start: [0] for term in lone_columns(terms)}
    for one in comparisons_in(terms):
        if all(type(value) is not str and abs(value) < MAX_EXACT_INT for value in one.values):
            compared |= {term.start: one.values for term in terms if one.start <= term.start < one.end}
    uses = defaultdict(list)
    for term in terms:
        if term.letter == "n" and not _is_of_trial(term):
            uses[term.meaning.path.removeprefix(TABLE_PREFIX)].append(compared.get(term.start))
    for name, own in uses.items():
        yield name, sorted({float(value) for use in own for value in use or ()}) if all(own) else None


def _classes_in(side: SideTable, name: str, bounds: list[float] | None) -> Classes | None:
    kinds = side.rows.kinds.get(name)
    if kinds is None or (kinds & TEXT and kinds & NUMERIC):
        return None
    if kinds & TEXT:
        return side.cached(("text classes", name), lambda: _text_classes(side.rows, name)) or None
    numbers = side.numbers(name)
    if bounds is None:
        return None if kinds & FLOAT else _whole_number_classes(numbers)
    if len(bounds) > _ROWS_PER_CLASS:
        classes = np.searchsorted(bounds, numbers) + np.searchsorted(bounds, numbers, "right") + 1
        return classes * ~np.isnan(numbers), 2 * len(bounds) + 2
    # NaN is 0. Then come those below the first bound, those at it, those up to the next, and so on.
    small = (numbers == numbers).astype(np.uint8)
    for bound in bounds:
        small += numbers >= bound
        small += numbers > bound
    return small.astype(np.intp), 2 * len(bounds) + 2


def _whole_number_classes(numbers: Floats) -> Classes | None:
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if not high - low < _MOST_CLASSES:
        return None
    return np.nan_to_num(numbers - low + 1).astype(np.intp), int(high - low) + 2


def _text_classes(rows: TableRows, name: str) -> Classes | tuple[()]:
    """Empty if the texts seem to be many, since their ids take longer to read than a scan does."""
    sample = rows.cells(rows.places_of(np.linspace(0, len(rows) - 1, _SAMPLE, dtype=np.intp)), [name])[name]
    if len(set(map(repr, sample))) > _SAMPLE // 2:
        return ()
    ids, classes = np.unique(np.nan_to_num(rows.text_ids(name)), return_inverse=True)
    return classes, len(ids)
