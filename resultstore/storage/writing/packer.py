"""Pack a batch of results into rows, side values and summaries, a column at a time."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from sqlalchemy import Connection

from resultstore.core.cells import BOOL, FLOAT, INT, TEXT, Cell, escape, to_cell
from resultstore.core.values import MAX_EXACT_INT
from resultstore.db import dialect
from resultstore.storage.packed import SLOTS, rows, side_values
from resultstore.storage.rows import StoredResults
from resultstore.storage.writing.tally import Tally

_SIZE_STEP = 64
_PLACE_FIELDS = 6
_FIXED_COLUMNS = rows.c.keys()[:-SLOTS]


class Change(NamedTuple):
    """A change to one value of a stored result. `old` or `new` is None where the result lacks the key."""

    seq: int
    step: int
    old: Cell | None
    new: Cell | None


Changes = dict[int, list[Change]]  # By the key's position, in logged order.


class ResultBuffer:
    """Results whose steps and places in their trial are settled, by their keys.

    In flat lists: an object for each result would set off Python's garbage collector, which stops training too.
    """

    def __init__(self) -> None:
        self._flat: defaultdict[tuple[Any, ...], list[Any]] = defaultdict(list)
        self._columns: dict[tuple[Any, ...], list[list[Any]]] = {}  # These come before any flat results.

    def __bool__(self) -> bool:
        return bool(self._flat)

    def add(
        self, step: int, seq: int, event: int, elapsed: int, step_key: int, superseded: int, values: dict[Any, Any]
    ) -> None:
        flat = self._flat[tuple(values)]
        flat += (step, seq, event, elapsed, step_key, superseded)
        flat += values.values()

    def add_alike(
        self,
        steps: Sequence[int],
        seqs: Iterable[int],
        events: Iterable[int],
        elapsed: Iterable[int],
        step_key: int,
        columns: Mapping[Any, Sequence[Any]],
    ) -> None:
        """Results that are not superseded."""
        given = steps, seqs, events, elapsed, repeat(step_key, len(steps)), repeat(0, len(steps)), *columns.values()
        for column, more in zip(self._as_columns(tuple(columns)), given, strict=True):
            column += more

    def add_stored(self, results: StoredResults, epoch: int) -> None:
        """Their keys are then positions."""
        elapsed = map((-epoch).__add__, results.times)
        self.add_alike(results.steps, results.seqs, results.events, elapsed, results.step_key, results.columns)

    def by_keys(self) -> Iterator[tuple[tuple[Any, ...], list[list[Any]]]]:
        """With a column for each of the first six arguments of `add`, and for each key."""
        return ((names, self._as_columns(names)) for names in self._flat)

    def _as_columns(self, names: tuple[Any, ...]) -> list[list[Any]]:
        flat, width = self._flat[names], _PLACE_FIELDS + len(names)
        if (columns := self._columns.get(names)) is None:
            columns = self._columns[names] = [flat[start::width] for start in range(width)]
        elif flat:
            for start, column in enumerate(columns):
                column += flat[start::width]
        flat.clear()
        return columns


class _Column:
    """One key's values in results of one group."""

    __slots__ = ("cells", "kinds", "numbers", "values")

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values
        self.numbers: Sequence[Any] = values
        self.cells: list[Cell] | None = None  # None where all are numbers of one type that slots hold exactly.
        types = {float} if operator.countOf(map(type, values), float) == len(values) else set(map(type, values))
        if types == {float} and _all_plain(values):
            self.kinds = FLOAT
        elif types == {int} and min(values) >= -MAX_EXACT_INT and max(values) <= MAX_EXACT_INT:
            self.kinds = INT
        elif types == {bool}:
            self.kinds, self.numbers = BOOL, list(map(float, values))
        else:
            self.cells = list(map(to_cell, values))
            self.kinds = TEXT if types == {str} else functools.reduce(operator.or_, (c.kind for c in self.cells))
            self.numbers = [cell.value for cell in self.cells]


def _all_plain(floats: Sequence[float]) -> bool:
    """Whether there is no NaN and no negative zero."""
    if math.isnan(sum(floats)):
        return False
    return all(floats) or all(value or math.copysign(1, value) > 0 for value in floats)


class ResultGroup:
    """The results of a batch that have the same keys."""

    def __init__(self, names: tuple[str, ...], columns: list[list[Any]]) -> None:
        self.steps, self.seqs, self.events, self.times, self.step_keys, self.superseded, *values = columns
        self.columns = dict(zip(names, map(_Column, values), strict=True))
        self.all_live, self.last = not any(self.superseded), _last_of(self.steps)


def _last_of(steps: Sequence[int]) -> int:
    """The index of the highest step, and of the last if several are equal."""
    return len(steps) - 1 - steps[::-1].index(max(steps))


class Packer:
    def __init__(self, results: ResultBuffer) -> None:
        self.groups = [ResultGroup(names, columns) for names, columns in results.by_keys()]
        self._parts: dict[str, list[tuple[ResultGroup, _Column]]] = {}
        self.kinds: dict[str, int] = {}
        for group in self.groups:
            for name, column in group.columns.items():
                self._parts.setdefault(name, []).append((group, column))
                self.kinds[name] = self.kinds.get(name, 0) | column.kinds

    def live_steps(self) -> list[int]:
        steps = []
        for group in self.groups:
            pairs = zip(group.steps, group.superseded, strict=True)
            steps += group.steps if group.all_live else [step for step, superseded in pairs if not superseded]
        return steps

    def insert(
        self, conn: Connection, trial_id: int, attempt_id: int, attempt: int, positions: Mapping[str, int]
    ) -> None:
        slots = sorted({position % SLOTS for position in positions.values()})
        packed: list[Iterable[tuple[Any, ...]]] = []
        side: list[tuple[Any, ...]] = []
        count = 0
        for group in self.groups:
            blocks: dict[int, dict[int, _Column]] = {0: {}}
            for name, column in group.columns.items():
                block, slot = divmod(positions[name], SLOTS)
                blocks.setdefault(block, {})[slot] = column
                if column.cells:
                    side += (
                        (
                            trial_id,
                            step,
                            seq,
                            positions[name],
                            cell.text and escape(cell.text),
                            cell.type,
                            cell.exact,
                        )
                        for step, seq, cell in zip(group.steps, group.seqs, column.cells, strict=True)
                        if needs_side_value(cell)
                    )
            for block, columns in blocks.items():
                rows_of_block = zip(
                    *(repeat(trial_id), repeat(block), group.steps, group.seqs, repeat(attempt_id)),
                    *(group.events, group.times, *_masks(columns, len(group.steps))),
                    *(repeat(attempt), group.step_keys, group.superseded),
                    *(columns[slot].numbers if slot in columns else repeat(None) for slot in slots),
                    strict=False,
                )
                packed.append(rows_of_block)
                count += len(group.steps)
        waiting, names = chain.from_iterable(packed), _FIXED_COLUMNS + [f"v{slot}" for slot in slots]
        for size in _statement_sizes(conn, count, len(names)) if dialect.is_sqlite(conn) else [count]:
            dialect.insert_rows(conn, rows, islice(waiting, size), names)
        side.sort(key=operator.itemgetter(1, 2, 3))
        dialect.insert_rows(conn, side_values, side)

    def add_to(self, tally: Tally, name: str, generation: int, attempt: int) -> None:
        """Add one key's values, but for the superseded ones, to its summary."""
        parts = self._parts[name]
        group, column = parts[0]
        steps: Sequence[int] = group.steps
        last = group.last
        if len(parts) > 1 or not group.all_live:
            live = sorted(
                (seq, step, value)
                for group, column in parts
                for seq, step, value, gone in zip(group.seqs, group.steps, column.values, group.superseded, strict=True)
                if not gone
            )
            if not live:
                return
            _, steps, values = zip(*live, strict=True)
            column, last = _Column(values), _last_of(steps)
        cell = column.cells[last] if column.cells else to_cell(column.values[last])
        tally.offer_last(generation, steps[last], attempt, cell)
        tally.has_numbers |= bool(column.kinds & ~TEXT)
        if column.cells is None:
            tally.add_numbers(column.numbers, steps)
        elif kept := [(number, step) for number, step in zip(column.numbers, steps, strict=True) if number is not None]:
            tally.add_numbers(*zip(*kept, strict=True))


def _statement_sizes(conn: Connection, count: int, width: int) -> list[int]:
    """Row counts for INSERTs, rounded so that they recur. Preparing takes SQLite several times as long as running."""
    most = dialect.max_variables(conn) // width
    whole, rest = divmod(count, most)
    parts = [whole * most, *([rest] if rest < 2 * _SIZE_STEP else [rest - rest % _SIZE_STEP, rest % _SIZE_STEP])]
    return [size for size in parts if size]


def needs_side_value(cell: Cell) -> bool:
    return cell.text is not None or cell.value is None


def _masks(columns: dict[int, _Column], length: int) -> list[Iterable[int]]:
    """The `present`, `ints`, `bools` and `aside` masks of one block, for each result."""
    present = sum(1 << slot for slot in columns)
    common = dict.fromkeys((FLOAT, INT, BOOL, TEXT, 0), 0)
    mixed = {}
    for slot, column in columns.items():
        if column.cells is None or column.kinds in (TEXT, 0):
            common[column.kinds] |= 1 << slot
        else:
            mixed[1 << slot] = column.cells
    ints, bools, in_side_table = ([mask] * length for mask in (common[INT], common[BOOL], common[TEXT] | common[0]))
    for bit, cells in mixed.items():
        for index, cell in enumerate(cells):
            if needs_side_value(cell):
                in_side_table[index] |= bit
            elif cell.type != "float":
                (ints if cell.type == "int" else bools)[index] |= bit
    return [repeat(present), ints, bools, in_side_table]
