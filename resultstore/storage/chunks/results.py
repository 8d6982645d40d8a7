"""A trial's results one by one and in flat memory, from its chunks and its unchunked rows."""

import heapq
import itertools
import operator
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from resultstore.core.cells import BOOL, INT, from_cell
from resultstore.db import dialect
from resultstore.storage.chunks import layout
from resultstore.storage.chunks.layout import SIDE_VALUE, Chunk
from resultstore.storage.chunks.sealing import is_accounted_for
from resultstore.storage.models import attempts
from resultstore.storage.packed import SLOTS, rows, side_values
from resultstore.storage.rows import among, id_list, stored_results

_AS_LOGGED: dict[int, Any] = {INT: int, BOOL: bool}
_SEQ = operator.itemgetter(0)


class Result(NamedTuple):
    seq: int
    step: int
    attempt: int
    logged_at: int
    values: dict[int, Any]  # By the key's position, in that order.


def live(conn: Connection, trial_id: int, positions: Collection[int]) -> Iterator[Result]:
    """The live results in logged order, with the values at `positions` and perhaps others."""
    epoch, trusted, loose_step = dialect.run(
        conn,
        f"SELECT epoch, {is_accounted_for('t')}, (SELECT min(loose_step) FROM _rs_attempt WHERE trial_id = t.id) "
        f"FROM _rs_trial t WHERE id = {trial_id}",
    ).one()
    if not trusted:
        return _from_rows(conn, trial_id)
    sealed = _with_side_values(conn, trial_id, positions, _sealed(conn, trial_id, epoch, positions))
    if loose_step is None:
        return sealed
    sealed_seq = select(attempts.c.sealed_seq).where(attempts.c.id == rows.c.attempt_id).scalar_subquery()
    return heapq.merge(sealed, _from_rows(conn, trial_id, rows.c.step >= loose_step, rows.c.seq > sealed_seq), key=_SEQ)


def _from_rows(conn: Connection, trial_id: int, *conditions: Any) -> Iterator[Result]:
    for row in stored_results(conn, trial_id, ~rows.c.superseded, *conditions):
        yield Result(row.seq, row.step, row.attempt, row.logged_at, row.values)


def _sealed(conn: Connection, trial_id: int, epoch: int, positions: Collection[int]) -> Iterator[Result]:
    source = f"FROM _rs_chunk WHERE trial_id = {trial_id} AND position"
    shared = (layout.shared_position(position // SLOTS) for position in positions)
    wanted = {layout.STEPS, layout.TIMES, *positions, *shared}
    sql = f"SELECT {', '.join(Chunk._fields)} {source} IN {id_list(wanted)} AND first_seq = "
    pending: list[Result] = []
    for first_seq in sorted(dialect.run(conn, f"SELECT first_seq {source} = {layout.STEPS}").scalars()):
        # Attempts that ran together have stretches that overlap.
        yield from itertools.takewhile(lambda result: result.seq < first_seq, pending)  # noqa: B023
        pending = [result for result in pending if result.seq > first_seq]
        found = map(Chunk._make, dialect.run(conn, f"{sql}{first_seq}"))
        pending += _of_stretch({chunk.position: chunk for chunk in found}, epoch)
        pending.sort(key=_SEQ)
    yield from pending


def _of_stretch(chunks: dict[int, Chunk], epoch: int) -> Iterator[Result]:
    head, times = chunks.pop(layout.STEPS), chunks.pop(layout.TIMES)
    length = head.length
    values: list[dict[int, Any]] = [{} for _ in range(length)]
    by_position: dict[int, Any] = {}
    for chunk in chunks.values():
        numbers = layout.as_sequence(chunk.numbers, chunk.length)
        if chunk.kinds & (INT | BOOL):
            types = chunk.types or itertools.repeat(chunk.kinds)
            numbers = [_AS_LOGGED.get(kind, float)(number) for kind, number in zip(types, numbers, strict=False)]
        entries = zip(layout.unpacked("H", chunk.places) if chunk.places else range(length), numbers, strict=True)
        if chunk.slots is None:
            by_position[chunk.position] = entries
            continue
        for slot, entry in zip(chunk.slots, entries, strict=True):
            by_position.setdefault(layout.shared_position(chunk.position) * SLOTS + slot, []).append(entry)
    for position in sorted(by_position):
        for place, number in by_position[position]:
            values[place][position] = number
    seqs = layout.seqs_of(head)
    steps, elapsed = layout.as_sequence(head.numbers, length), layout.as_sequence(times.numbers, length)
    attempt = itertools.repeat(head.attempt, length)
    return map(Result._make, zip(seqs, steps, attempt, map(epoch.__add__, elapsed), values, strict=True))


def _with_side_values(
    conn: Connection, trial_id: int, positions: Collection[int], results: Iterator[Result]
) -> Iterator[Result]:
    flagged = f"SELECT 1 FROM _rs_chunk WHERE trial_id = {trial_id} AND (kinds & {SIDE_VALUE}) <> 0 LIMIT 1"
    if not dialect.run(conn, flagged).first():
        yield from results
        return
    c = side_values.c
    query = select(c.seq, c.position, c.text, c.type, c.exact)
    query = query.where(c.trial_id == trial_id, among(c.position, positions)).order_by(c.seq)
    with conn.execute(query, execution_options={"yield_per": 1000}) as found:
        side = next(found, None)
        for result in results:
            values = dict(result.values)  # Its stretch would otherwise keep all its text alive.
            while side and side.seq <= result.seq:
                if side.seq == result.seq:
                    values[side.position] = from_cell(values[side.position], *side[2:])
                side = next(found, None)
            yield result._replace(values=values)
