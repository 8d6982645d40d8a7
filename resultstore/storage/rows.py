"""Packed rows, read back as the results that were logged."""

import itertools
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, literal_column, select, text

from resultstore.core.cells import from_cell, unescape
from resultstore.storage.models import attempts, trials
from resultstore.storage.packed import SLOTS, rows, side_values

STEP_KEY_INT, STEP_KEY_FLOAT = 1, 2
# What reading raises for rows that have been tampered with.
DAMAGE = RuntimeError, LookupError, ValueError, TypeError, struct.error

# As text, because compiling this many columns takes longer than reading a result.
_SHAPE_COLUMNS = ["attempt", "attempt_id", "superseded", "step_key", "block", "present", "ints", "bools", "aside"]
_COLUMNS, _SLOT_NAMES = ["seq", "step", "event", "epoch + elapsed", *_SHAPE_COLUMNS], rows.c.keys()[-SLOTS:]
_SHAPE = itemgetter(slice(len(_COLUMNS) - len(_SHAPE_COLUMNS), len(_COLUMNS)))
_STREAM = {"yield_per": 256}
_PORTION_ROWS, _PORTION_TEXT = 256, 2**18


class Key(NamedTuple):
    name: str
    positions: dict[int, int]  # By experiment.
    kinds: int


class StoredResult(NamedTuple):
    seq: int
    step: int
    attempt: int
    attempt_id: int
    event: int
    logged_at: int
    superseded: bool
    step_key: int
    values: dict[int, Any]  # By the key's position.

    def as_logged(self, names: Mapping[int, str]) -> dict[str, Any]:
        return self.with_step({names[position]: value for position, value in self.values.items()})

    def with_step(self, values: dict[str, Any]) -> dict[str, Any]:
        """With the `step` key, if one gave the step."""
        if self.step_key:
            return {"step": float(self.step) if self.step_key == STEP_KEY_FLOAT else self.step, **values}
        return values


class StoredResults(NamedTuple):
    """Consecutive results of one attempt that have the same keys, as columns."""

    seqs: Sequence[int]
    steps: Sequence[int]
    attempt: int
    attempt_id: int
    events: Sequence[int]
    times: Sequence[int]
    superseded: bool
    step_key: int
    columns: dict[int, Sequence[Any]]  # By the key's position.
    text_size: int  # The characters in the side values that were read with them.

    def each(self) -> Iterator[StoredResult]:
        _, _, attempt, attempt_id, _, _, superseded, step_key, columns, _ = self
        for seq, step, event, at, *row in zip(*self[:2], *self[4:6], *columns.values(), strict=True):
            values = dict(zip(columns, row, strict=True))
            yield StoredResult(seq, step, attempt, attempt_id, event, at, superseded, step_key, values)

    def part(self, start: int, end: int | None = None) -> "StoredResults":
        cut = slice(start, end)
        columns = {position: column[cut] for position, column in self.columns.items()}
        return self._replace(
            seqs=self.seqs[cut], steps=self.steps[cut], events=self.events[cut], times=self.times[cut], columns=columns
        )

    def as_logged(self, names: Mapping[int, str]) -> dict[str, Sequence[Any]]:
        steps = list(map(float, self.steps)) if self.step_key == STEP_KEY_FLOAT else self.steps
        columns = {names[position]: column for position, column in self.columns.items()}
        return {"step": steps, **columns} if self.step_key else columns


def id_list(ids: Iterable[int]) -> str:
    """Written into the SQL, as there can be more ids than a statement may have parameters."""
    return f"({','.join(map(str, map(int, ids))) or 'NULL'})"


def among(column: ColumnElement[Any], ids: Iterable[int]) -> ColumnElement[bool]:
    ids = list(ids)
    # With a parameter, the statement is compiled only once.
    return column == int(ids[0]) if len(ids) == 1 else column.bool_op("IN")(literal_column(id_list(ids)))


def fetch(conn: Connection, sql: str) -> list[tuple[Any, ...]]:
    """A few rows straight from the driver, so text is still escaped, and SQLite's booleans are numbers.

    For the quickest queries, where building and compiling an expression would take longer than running it.
    """
    with closing(conn.connection.cursor()) as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())


def key_names(conn: Connection, experiment_id: int, is_param: bool = False) -> dict[int, str]:
    sql = f"SELECT position, name FROM _rs_key WHERE experiment_id = {experiment_id} AND is_param = {is_param}"
    return {position: unescape(name) for position, name in fetch(conn, f"{sql} ORDER BY position")}


def last_position(conn: Connection, trial_id: int) -> int:
    """Among the result keys of the trial's experiment."""
    experiment = f"(SELECT experiment_id FROM _rs_trial WHERE id = {trial_id})"
    sql = f"SELECT max(position) FROM _rs_key WHERE experiment_id = {experiment} AND is_param = False"
    return fetch(conn, sql)[0][0] or 0


def origin_of_result(conn: Connection, trial_uid: str, seq: int) -> Iterable[Any]:
    """The (attempt uid, event number) that logged the trial's result with this `seq`, if there is such a result."""
    source = trials.join(rows).join(attempts, attempts.c.id == rows.c.attempt_id)
    query = select(attempts.c.uid, rows.c.event).select_from(source)
    query = query.where(trials.c.uid == trial_uid, rows.c.block == 0, rows.c.seq == seq)
    return conn.execute(query.order_by(rows.c.step.desc()).limit(1)).all()  # A late one is then found soon.


def slots_of(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def stored_columns(conn: Connection, trial_id: int, *conditions: ColumnElement[bool]) -> Iterator[StoredResults]:
    """A trial's results in logged order, streamed. `conditions` are on the rows table."""
    chosen = (rows.c.trial_id == trial_id, *conditions)
    slots = _SLOT_NAMES[: last_position(conn, trial_id) + 1]
    query = select(text(", ".join(_COLUMNS + slots))).select_from(rows.join(trials)).where(*chosen)
    with conn.execute(query.order_by(rows.c.seq, rows.c.block), execution_options=_STREAM) as found:
        yield from _unpacked(
            map(tuple, itertools.chain.from_iterable(found.partitions())),
            _side_values(conn, chosen),
            len(slots) < SLOTS,
        )


def stored_results(conn: Connection, trial_id: int, *conditions: ColumnElement[bool]) -> Iterator[StoredResult]:
    """`stored_columns`, one by one."""
    return (result for alike in stored_columns(conn, trial_id, *conditions) for result in alike.each())


def _unpacked(found: Iterable[Any], texts: Iterator[Any], has_one_block: bool = False) -> Iterator[StoredResults]:
    by_shapes: Iterator[tuple[list[Any], Iterator[Any]]]
    if has_one_block:  # The same, with no Python for each result.
        by_shapes = (([shape], zip(alike)) for shape, alike in itertools.groupby(found, _SHAPE))
    else:
        results = map(tuple, map(itemgetter(1), itertools.groupby(found, itemgetter(0))))
        by_shapes = itertools.groupby(results, lambda blocks: [*map(_SHAPE, blocks)])
    for shapes, alike in by_shapes:
        side_count = sum(side.bit_count() for *_, side in shapes)
        for some, side_cells, size in _portions(alike, max(_PORTION_ROWS // len(shapes), 1), side_count, texts):
            columns: dict[int, Sequence[Any]] = {}
            side_columns = (side_cells[start::side_count] for start in range(side_count))
            for shape, block_rows in zip(shapes, zip(*some, strict=True), strict=True):
                attempt, attempt_id, superseded, step_key, block, present, ints, bools, side = shape
                fields = list(zip(*block_rows, strict=True))
                for slot in slots_of(present):
                    column: Sequence[Any] = fields[len(_COLUMNS) + slot]
                    if side >> slot & 1:
                        column = [from_cell(one, *cell) for one, cell in zip(column, next(side_columns), strict=True)]
                    elif (ints | bools) >> slot & 1:
                        column = list(map(int if ints >> slot & 1 else bool, column))
                    columns[block * SLOTS + slot] = column
            seqs, steps, events, times = fields[:4]
            yield StoredResults(
                seqs, steps, attempt, attempt_id, events, times, bool(superseded), step_key, columns, size
            )


def _portions(
    results: Iterator[Any], most: int, side_count: int, texts: Iterator[Any]
) -> Iterator[tuple[list[Any], list[Any], int]]:
    """Some of the results at a time, with their side values and the size of those, so that none takes much memory."""
    while not side_count and (some := list(itertools.islice(results, most))):
        yield some, [], 0
    some, cells, size = [], [], 0
    for result in results:
        some.append(result)
        for _ in range(side_count):
            cells.append(cell := next(texts))
            size += len(cell[0] or "")
        if len(some) == most or size > _PORTION_TEXT:
            yield some, cells, size
            some, cells, size = [], [], 0
    if some:
        yield some, cells, size


def live_columns(conn: Connection, trial_id: int, positions: Iterable[int] | None = None) -> Iterator[StoredResults]:
    """With the values at `positions`, and perhaps others."""
    blocks = [] if positions is None else [among(rows.c.block, {0, *(position // SLOTS for position in positions)})]
    return stored_columns(conn, trial_id, ~rows.c.superseded, *blocks)


def live_results(conn: Connection, trial_id: int) -> Iterator[StoredResult]:
    return stored_results(conn, trial_id, ~rows.c.superseded)


def result_at(conn: Connection, trial_id: int, step: int, names: Mapping[int, str]) -> dict[str, Any]:
    """All that a trial logged at a step. Later attempts and later results win."""
    # Naming the blocks lets the step be looked up, where it would otherwise be scanned for.
    where = f"r.trial_id = {trial_id} AND r.step = {step} AND NOT r.superseded"
    source = f"_rs_row r, (SELECT epoch FROM _rs_trial WHERE id = {trial_id}) t"
    blocks = id_list(range(len(names) // SLOTS + 1))
    columns = ", ".join(_COLUMNS + _SLOT_NAMES)
    packed_sql = f"SELECT {columns} FROM {source} WHERE {where} AND block IN {blocks} ORDER BY seq, block"

    def texts() -> Iterator[Any]:
        sql = (
            "SELECT x.text, x.type, x.exact FROM _rs_row r JOIN _rs_aside x ON x.trial_id = r.trial_id "
            f"AND x.step = r.step AND x.seq = r.seq WHERE {where} AND r.block = 0 ORDER BY x.seq, x.position"
        )
        yield from ((text and unescape(text), type, exact) for text, type, exact in fetch(conn, sql))

    found = (result for alike in _unpacked(fetch(conn, packed_sql), texts()) for result in alike.each())
    in_order = sorted(found, key=lambda result: result.attempt)
    return {key: value for result in in_order for key, value in result.as_logged(names).items()}


def _side_values(conn: Connection, chosen: tuple[ColumnElement[bool], ...]) -> Iterator[Any]:
    """The side values of the chosen rows, in the order in which those rows ask for them."""
    first = rows.c.block * SLOTS
    same_result = and_(*(side_values.c[name] == rows.c[name] for name in ("trial_id", "step", "seq")))
    query = (
        select(side_values.c.text, side_values.c.type, side_values.c.exact)
        .select_from(rows.join(side_values, same_result & side_values.c.position.between(first, first + (SLOTS - 1))))
        .where(*chosen, rows.c.aside != 0)
        .order_by(rows.c.seq, side_values.c.position)
    )
    with conn.execute(query, execution_options=_STREAM) as found:
        yield from found
