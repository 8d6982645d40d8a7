"""Find stored results that later calls at their step add to, and put the fuller results in their place."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, func, select

from resultstore.core.cells import to_cell
from resultstore.core.packing import pack
from resultstore.storage.models import Attempt
from resultstore.storage.packed import SLOTS, rows, side_values
from resultstore.storage.rows import StoredResult, among, fetch, id_list, stored_results
from resultstore.storage.writing.packer import Change, Changes, Packer


def latest_seqs(conn: Connection, attempt: Attempt, steps: Collection[int]) -> dict[int, int]:
    """The seq of the attempt's latest live result at each of the steps that has one."""
    c = rows.c
    highest = conn.scalar(select(func.max(c.step)).where(c.trial_id == attempt.trial_id, c.block == 0))
    reached = [] if highest is None else [step for step in steps if step <= highest]
    own = f"trial_id = {attempt.trial_id} AND block = 0 AND step = w.column1 AND attempt_id = {attempt.id}"
    latest = f"SELECT seq FROM _rs_row WHERE {own} AND NOT superseded ORDER BY seq DESC LIMIT 1"
    sql = f"SELECT w.column1, ({latest}) FROM (VALUES {','.join(f'({step})' for step in reached)}) w"
    return {step: seq for step, seq in fetch(conn, sql) if seq} if reached else {}


def seqs_by_event(conn: Connection, attempt: Attempt, steps: Collection[int]) -> dict[int, int]:
    there = f"trial_id = {attempt.trial_id} AND block = 0 AND step IN {id_list(steps)} AND attempt_id = {attempt.id}"
    return dict(fetch(conn, f"SELECT event, seq FROM _rs_row WHERE {there}"))


def read(conn: Connection, trial_id: int, steps: Mapping[int, int], key_count: int) -> list[StoredResult]:
    """`steps` has the step of each seq that is wanted."""
    return list(stored_results(conn, trial_id, *chosen(steps, key_count)))


def is_same(one: Any, other: Any) -> bool:
    """Compares packed values, in which NaN equals itself, and 1, 1.0 and True differ."""
    return pack(one, contents=False) == pack(other, contents=False)


def replace(
    conn: Connection,
    attempt: Attempt,
    old: Collection[StoredResult],
    new: Packer,
    positions: Mapping[str, int],
    key_count: int,
) -> Changes:
    """`new` has each of the old results, in the same place. Returns the changes to live results."""
    steps = {result.seq: result.step for result in old}
    remove(conn, attempt.trial_id, steps, key_count)
    new.insert(conn, attempt.trial_id, attempt.id, attempt.number, positions)
    now: dict[int, dict[int, Any]] = {seq: {} for seq in steps}
    for group in new.groups:
        for name, column in group.columns.items():
            for seq, value in zip(group.seqs, column.values, strict=True):
                now[seq][positions[name]] = value
    changes: Changes = defaultdict(list)
    for result in sorted(old, key=lambda result: result.seq):
        before, after = result.values, now[result.seq]
        for position in () if result.superseded else before | after:
            if position not in before or position not in after or not is_same(before[position], after[position]):
                cells = (to_cell(values[position]) if position in values else None for values in (before, after))
                changes[position].append(Change(result.seq, result.step, *cells))
    return changes


def remove(conn: Connection, trial_id: int, steps: Mapping[int, int], key_count: int) -> None:
    conn.execute(delete(rows).where(rows.c.trial_id == trial_id, *chosen(steps, key_count)))
    conn.execute(delete(side_values).where(side_values.c.trial_id == trial_id, *_places(side_values, steps)))


def chosen(steps: Mapping[int, int], key_count: int) -> list[ColumnElement[bool]]:
    return [among(rows.c.block, range(key_count // SLOTS + 1)), *_places(rows, steps)]  # The blocks allow a lookup.


def _places(table: Table, steps: Mapping[int, int]) -> list[ColumnElement[bool]]:
    # The sum keeps SQLite from trying every seq at every step, and the range from reading all of a crowded step.
    seq = table.c.seq
    in_range = seq.between(min(steps, default=0), max(steps, default=0))
    return [among(table.c.step, set(steps.values())), in_range, among(seq + 0, steps)]
