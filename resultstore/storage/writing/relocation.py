"""Give a trial's values the positions that their keys have in another experiment."""

import itertools
import marshal
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

from sqlalchemy import Connection, Table, delete, insert, select

from resultstore.core.packing import pack, unpack
from resultstore.storage.models import Trial, param_changes, params, summaries
from resultstore.storage.packed import SLOTS, rows, side_values
from resultstore.storage.rows import slots_of, stored_results
from resultstore.storage.writing.packer import Packer, ResultBuffer

_BATCH_VALUES = 100_000


def used_positions(conn: Connection, trial_id: int, of_config: bool) -> set[int]:
    if of_config:
        return set(conn.scalars(select(param_changes.c.position).where(param_changes.c.trial_id == trial_id)))
    masks = conn.execute(select(rows.c.block, rows.c.present).where(rows.c.trial_id == trial_id).distinct())
    return {block * SLOTS + slot for block, present in masks for slot in slots_of(present)}


def relocate(conn: Connection, trial: Trial, moves: Mapping[int, int], of_config: bool) -> None:
    """`moves` has the new position for each old one."""
    if all(old == new for old, new in moves.items()):
        return
    for table in (params, param_changes) if of_config else (summaries,):
        _renumber(conn, table, trial.id, moves)
    if not of_config:
        _repack(conn, trial, moves)


def _renumber(conn: Connection, table: Table, trial_id: int, moves: Mapping[int, int]) -> None:
    where = table.c.trial_id == trial_id
    stored = conn.execute(select(table).where(where)).mappings()
    found = [{**row, "position": moves[row["position"]]} for row in stored]
    conn.execute(delete(table).where(where))
    if found:
        conn.execute(insert(table), found)


def _repack(conn: Connection, trial: Trial, moves: Mapping[int, int]) -> None:
    # By way of a file, since the old rows and the new have the same primary keys.
    with tempfile.TemporaryFile() as spool:
        for row in stored_results(conn, trial.id):
            place = row.step, row.seq, row.event, row.logged_at - trial.epoch, row.step_key, int(row.superseded)
            values = {str(position): value for position, value in row.values.items()}
            marshal.dump(pack((row.attempt_id, row.attempt, place, values), contents=False), spool)
        for table in (rows, side_values):
            conn.execute(delete(table).where(table.c.trial_id == trial.id))
        for (attempt_id, attempt, _), results in itertools.groupby(_spooled(spool), lambda found: found[0]):
            placed = ResultBuffer()
            for _, (step, seq, event, elapsed, step_key, superseded), values in results:
                placed.add(step, seq, event, elapsed, step_key, superseded, values)
            packer = Packer(placed)
            packer.insert(conn, trial.id, attempt_id, attempt, {name: moves[int(name)] for name in packer.kinds})


def _spooled(spool: IO[bytes]) -> Iterator[tuple[tuple[int, int, int], list[int], dict[str, Any]]]:
    """Each result, led by what it shares with the others of its batch."""
    end, count = spool.tell(), 0
    spool.seek(0)
    while spool.tell() < end:
        attempt_id, attempt, place, values = unpack(marshal.load(spool))
        count += len(values) + 1
        yield (attempt_id, attempt, count // _BATCH_VALUES), place, values
