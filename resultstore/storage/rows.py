"""Packed rows, read back as the results that were logged."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, literal_column, select, text

from resultstore.core.cells import from_cell, unescape
from resultstore.storage.models import attempts, trials
from resultstore.storage.packed import SLOTS, rows, side_values

STEP_KEY_INT, STEP_KEY_FLOAT = 1, 2

# As text, because compiling this many columns takes longer than reading a result.
_COLUMNS = text(", ".join("epoch + elapsed" if name == "elapsed" else name for name in rows.c.keys()))  # noqa: SIM118
_STREAM = {"yield_per": 1000}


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


def id_list(ids: Iterable[int]) -> str:
    """Written into the SQL, as there can be more ids than a statement may have parameters."""
    return f"({','.join(map(str, map(int, ids))) or 'NULL'})"


def among(column: ColumnElement[Any], ids: Iterable[int]) -> ColumnElement[bool]:
    return column.bool_op("IN")(literal_column(id_list(ids)))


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


def origin_of_result(conn: Connection, trial_uid: str, seq: int) -> Iterable[Any]:
    """The (attempt uid, event number) that logged the trial's result with this `seq`, if there is such a result."""
    source = trials.join(rows).join(attempts, attempts.c.id == rows.c.attempt_id)
    query = select(attempts.c.uid, rows.c.event).select_from(source)
    return conn.execute(query.where(trials.c.uid == trial_uid, rows.c.block == 0, rows.c.seq == seq)).all()


def slots_of(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def stored_results(conn: Connection, trial_id: int, *conditions: ColumnElement[bool]) -> Iterator[StoredResult]:
    """A trial's results in logged order, streamed. `conditions` are on the rows table."""
    chosen = (rows.c.trial_id == trial_id, *conditions)
    texts = _side_values(conn, chosen)
    query = select(_COLUMNS).select_from(rows.join(trials)).where(*chosen).order_by(rows.c.seq, rows.c.block)
    with conn.execute(query, execution_options=_STREAM) as found:
        yield from _unpacked(found, texts)


def _unpacked(found: Iterable[Any], texts: Iterator[Any]) -> Iterator[StoredResult]:
    for seq, blocks in itertools.groupby(found, lambda row: row[3]):
        values: dict[int, Any] = {}
        for row in blocks:
            _, block, step, _, attempt_id, event, at, present, ints, bools, side, attempt, key, superseded = row[
                :-SLOTS
            ]
            numbers = row[-SLOTS:]
            for slot in slots_of(present):
                value, bit = numbers[slot], 1 << slot
                if side & bit:
                    value = from_cell(value, *next(texts))
                elif (ints | bools) & bit:
                    value = int(value) if ints & bit else bool(value)
                values[block * SLOTS + slot] = value
        yield StoredResult(seq, step, attempt, attempt_id, event, at, bool(superseded), key, values)


def live_results(conn: Connection, trial_id: int) -> Iterator[StoredResult]:
    return stored_results(conn, trial_id, ~rows.c.superseded)


def result_at(conn: Connection, trial_id: int, step: int, names: Mapping[int, str]) -> dict[str, Any]:
    """All that a trial logged at a step. Later attempts and later results win."""
    # Naming the blocks lets the step be looked up, where it would otherwise be scanned for.
    where = f"r.trial_id = {trial_id} AND r.step = {step} AND NOT r.superseded"
    source = f"_rs_row r, (SELECT epoch FROM _rs_trial WHERE id = {trial_id}) t"
    blocks = id_list(range(len(names) // SLOTS + 1))
    packed_sql = f"SELECT {_COLUMNS.text} FROM {source} WHERE {where} AND block IN {blocks} ORDER BY seq, block"

    def texts() -> Iterator[Any]:
        sql = (
            "SELECT x.text, x.type, x.exact FROM _rs_row r JOIN _rs_aside x ON x.trial_id = r.trial_id "
            f"AND x.step = r.step AND x.seq = r.seq WHERE {where} AND r.block = 0 ORDER BY x.seq, x.position"
        )
        yield from ((text and unescape(text), type, exact) for text, type, exact in fetch(conn, sql))

    found = _unpacked(fetch(conn, packed_sql), texts())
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
