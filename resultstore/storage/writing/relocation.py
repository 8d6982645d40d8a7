"""Give trials' values the positions that their keys have in another experiment. The database does the copying."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, Table, select

from resultstore.db import dialect
from resultstore.storage.chunks import layout
from resultstore.storage.chunks.chunk_builder import ChunkBuilder
from resultstore.storage.chunks.layout import Chunk
from resultstore.storage.models import param_changes, params, summaries
from resultstore.storage.packed import SLOTS, chunks, rows, side_values
from resultstore.storage.rows import among, fetch, id_list, slots_of

_MASKS = ("present", "ints", "bools", "aside")
_ALIKE_IN_BLOCKS = [name for name in rows.c.keys()[:-SLOTS] if name not in ("block", *_MASKS)]
_ASIDE = 2**40  # Added to positions for a moment, since two may swap.


def used_positions(conn: Connection, trial_ids: Collection[int], of_config: bool) -> set[int]:
    if of_config:
        changes = select(param_changes.c.position).where(among(param_changes.c.trial_id, trial_ids))
        return set(conn.scalars(changes.distinct()))
    masks = conn.execute(select(rows.c.block, rows.c.present).where(among(rows.c.trial_id, trial_ids)).distinct())
    return {block * SLOTS + slot for block, present in masks for slot in slots_of(present)}


def relocate(conn: Connection, trial_ids: Collection[int], moves: Mapping[int, int], of_config: bool) -> None:
    """`moves` has the new position for each old one."""
    theirs, changed = f"trial_id IN {id_list(trial_ids)}", {old: new for old, new in moves.items() if old != new}
    if not changed:
        return
    for table in (params, param_changes) if of_config else (summaries, side_values, chunks):
        _renumber(conn, table, theirs, changed)
    if of_config:
        return
    _regroup_rare_keys(conn, theirs, moves)
    by_block = defaultdict[int, dict[int, int]](dict)
    for old, new in moves.items():
        by_block[new // SLOTS][old] = new % SLOTS
    if all(old // SLOTS == new // SLOTS for old, new in changed.items()):
        for block in {position // SLOTS for position in changed}:
            _change_slots(conn, theirs, block, by_block[block])
    else:
        _change_blocks(conn, theirs, {0: {}} | by_block)


def _renumber(conn: Connection, table: Table, theirs: str, changed: Mapping[int, int]) -> None:
    # By block first, so that no row is held against every key.
    cases = (
        f"WHEN {block} THEN CASE position {' '.join(f'WHEN {old} THEN {changed[old]}' for old in olds)} END"
        for block, olds in itertools.groupby(sorted(changed), lambda position: position // SLOTS)
    )
    new = f"{_ASIDE} + CASE position / {SLOTS} {' '.join(cases)} END"
    dialect.run(conn, f"UPDATE {table.name} SET position = {new} WHERE {theirs} AND position IN {id_list(changed)}")
    dialect.run(conn, f"UPDATE {table.name} SET position = position - {_ASIDE} WHERE {theirs} AND position >= {_ASIDE}")


def _regroup_rare_keys(conn: Connection, theirs: str, moves: Mapping[int, int]) -> None:
    source = f"FROM {chunks.name} WHERE {theirs} AND position <= {layout.shared_position(0)}"
    found = map(Chunk._make, fetch(conn, f"SELECT {', '.join(Chunk._fields)} {source} ORDER BY trial_id, first_seq"))
    regrouped: list[Chunk] = []
    for (trial_id, first_seq), shared in itertools.groupby(found, lambda chunk: (chunk.trial_id, chunk.first_seq)):
        builder = ChunkBuilder.of_chunks(Chunk(trial_id, layout.STEPS, first_seq, layout.RARE), shared)
        builder.renumber(moves)
        regrouped += builder.chunks_of_keys(trial_id)
    dialect.run(conn, f"DELETE {source}")
    dialect.insert_rows(conn, chunks, regrouped)


def _change_slots(conn: Connection, theirs: str, block: int, slots: Mapping[int, int]) -> None:
    """`slots` has the new slot for each old position."""
    values = {old % SLOTS: "NULL" for old in slots} | {new: f"v{old % SLOTS}" for old, new in slots.items()}
    changes = [f"{mask} = {_moved_bits(mask, slots)}" for mask in _MASKS] + [f"v{n} = {v}" for n, v in values.items()]
    dialect.run(conn, f"UPDATE {rows.name} SET {', '.join(changes)} WHERE {theirs} AND block = {block}")


def _change_blocks(conn: Connection, theirs: str, by_block: Mapping[int, Mapping[int, int]]) -> None:
    """The new rows are made under negative blocks, as they have the primary keys of the old ones."""
    alike = ", ".join(_ALIKE_IN_BLOCKS)
    for block, slots in by_block.items():
        sources = defaultdict[int, dict[int, int]](dict, {} if block else {0: {}})  # Every result has a block 0.
        for old, new in slots.items():
            sources[old // SLOTS][old] = new
        masks = [
            f"sum(CASE block {' '.join(f'WHEN {n} THEN {_moved_bits(mask, its)}' for n, its in sources.items())} END)"
            for mask in _MASKS
        ]
        values = [f"max(CASE block WHEN {old // SLOTS} THEN v{old % SLOTS} END)" for old in slots]
        dialect.run(
            conn,
            f"INSERT INTO {rows.name} ({', '.join([alike, 'block', *_MASKS, *(f'v{n}' for n in slots.values())])}) "
            f"SELECT {', '.join([alike, str(-1 - block), *masks, *values])} FROM {rows.name} "
            f"WHERE {theirs} AND block IN {id_list(sources)} GROUP BY {alike} HAVING {block} = 0 OR {masks[0]} <> 0",
        )
    dialect.run(conn, f"DELETE FROM {rows.name} WHERE {theirs} AND block >= 0")
    dialect.run(conn, f"UPDATE {rows.name} SET block = -1 - block WHERE {theirs}")


def _moved_bits(mask: str, slots: Mapping[int, int]) -> str:
    by_shift = defaultdict[int, int](int)
    for old, new in slots.items():
        by_shift[new - old % SLOTS] |= 1 << old % SLOTS
    terms = (f"(({mask} & {bits}) {'<<' if shift > 0 else '>>'} {abs(shift)})" for shift, bits in by_shift.items())
    return f"CASE WHEN {mask} = 0 THEN 0 ELSE {' | '.join(terms) or 0} END"
