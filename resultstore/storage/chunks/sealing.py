"""Write and drop chunks, and keep each attempt's account of its unchunked results true."""

import bisect
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from resultstore.db import dialect
from resultstore.storage.chunks import layout
from resultstore.storage.chunks.chunk_builder import ChunkBuilder
from resultstore.storage.models import Attempt, Trial, attempts, summaries
from resultstore.storage.packed import SLOTS, chunks, rows
from resultstore.storage.rows import DAMAGE, among, last_position, stored_columns
from resultstore.storage.writing.packer import Changes, Packer, ResultBuffer

_MAX_BUILDERS = 256
_NUMBERS = frozenset({float, int, bool})
_SECONDS = 0.1  # For how long one transaction goes on to further stretches that it must read from the rows.


class Span(NamedTuple):
    """The range of rows that holds one stretch's results."""

    last_seq: int
    low_step: int
    high_step: int
    results: int
    later_step: int | None  # The lowest step of the unchunked results after it.


class Sealer:
    """Keeps a builder for each attempt that it writes, so that sealing seldom reads a row back."""

    def __init__(self) -> None:
        self._builders: dict[str, ChunkBuilder] = {}

    def add(self, attempt: Attempt, packer: Packer, positions: Mapping[str, int]) -> None:
        """Take account of results whose rows have just been written."""
        steps = packer.live_steps()
        if not steps:
            return
        builder = self._take(attempt) if attempt.loose else ChunkBuilder()
        attempt.loose += len(steps)
        attempt.loose_step = min(steps if attempt.loose_step is None else [attempt.loose_step, *steps])
        attempt.loose_mark = new_mark()
        if builder and attempt.loose <= layout.MOST_RESULTS:
            builder.add(packer, positions)
            builder.mark, self._builders[attempt.uid] = attempt.loose_mark, builder
            if len(self._builders) > _MAX_BUILDERS:
                del self._builders[next(iter(self._builders))]

    def amend(self, conn: Connection, attempt: Attempt, changes: Changes) -> None:
        """Take account of changes to its stored results. Only the chunks of the keys concerned are written again."""
        seqs = {change.seq for key_changes in changes.values() for change in key_changes}
        if sealed := sorted(seq for seq in seqs if seq <= attempt.sealed_seq):
            _amend_sealed(conn, attempt, changes, sealed)
        if len(sealed) < len(seqs):
            builder = self._take(attempt)
            attempt.loose_mark = new_mark()
            if builder:
                builder.amend(changes)
                builder.mark, self._builders[attempt.uid] = attempt.loose_mark, builder

    def seal(self, conn: Connection, trial: Trial, attempt: Attempt, has_stopped: bool) -> None:
        """Seal the stretches that are full and, of an attempt that has stopped, the last stretch too."""
        if builder := self._take(attempt):
            if has_stopped or builder.is_full:
                _write(conn, attempt, builder, None)
            else:
                self._builders[attempt.uid] = builder
        elif attempt.loose >= (1 if has_stopped else layout.STRETCH_RESULTS):
            spans = unchunked_spans(conn, trial, attempt)
            deadline = time.monotonic() + _SECONDS
            for span in spans:
                if not seal_span(conn, trial, attempt, span) or time.monotonic() > deadline:
                    break

    def _take(self, attempt: Attempt) -> ChunkBuilder | None:
        builder = self._builders.pop(attempt.uid, None)
        return builder if builder and builder.mark == attempt.loose_mark else None


def new_mark() -> int:
    return int.from_bytes(os.urandom(6), "big") + 1


def unchunked_spans(conn: Connection, trial: Trial, attempt: Attempt) -> list[Span]:
    """Divide an attempt's unchunked results into spans, in logged order, with one scan."""
    values = conn.scalar(select(func.sum(summaries.c["count"])).where(summaries.c.trial_id == trial.id))
    width = int(values or 0) // max(trial.num_results, 1) + 1
    length = max(min(layout.STRETCH_RESULTS, layout.STRETCH_VALUES // width), layout.RARE)
    seq, step = rows.c.seq, rows.c.step
    number = ((seq - attempt.sealed_seq - 1) // length).label("number")
    query = select(number, func.max(seq), func.min(step), func.max(step), func.count())
    query = query.where(*_unchunked_rows(attempt), rows.c.block == 0, step >= attempt.loose_step).group_by("number")
    spans: list[Span] = []
    later = None
    for _, last_seq, low, high, count in sorted(dialect.fetch_at_once(conn, query), reverse=True):
        # An attempt that takes turns with others has only some of the numbers in each span.
        if spans and (after := spans[-1]).results + count <= length:
            low, high = min(low, after.low_step), max(high, after.high_step)
            spans[-1] = after._replace(low_step=low, high_step=high, results=after.results + count)
        else:
            spans.append(Span(last_seq, low, high, count, later))
        later = low if later is None else min(later, low)
    return spans[::-1]


def seal_span(conn: Connection, trial: Trial, attempt: Attempt, span: Span) -> bool:
    """Seal the attempt's first unchunked results, reading them from the rows. Returns whether they could be read."""
    # Naming the blocks lets the steps be looked up, where they would otherwise be scanned for.
    blocks = among(rows.c.block, range(last_position(conn, trial.id) // SLOTS + 1))
    within = rows.c.step.between(span.low_step, span.high_step), rows.c.seq <= span.last_seq
    placed, builder = ResultBuffer(), ChunkBuilder()
    try:
        for results in stored_columns(conn, attempt.trial_id, blocks, *within, *_unchunked_rows(attempt)):
            # To a chunk, any text is as None: a value that the side table has.
            numbers = {at: _numbers_of(column) for at, column in results.columns.items()}
            placed.add_stored(results._replace(columns=numbers), trial.epoch)
    except DAMAGE:  # That is for `check` to tell, and must not stop new results.
        return False
    packer = Packer(placed)
    builder.add(packer, {position: int(position) for position in packer.kinds})
    _write(conn, attempt, builder, span.later_step)
    return True


def _numbers_of(column: Sequence[Any]) -> Sequence[Any]:
    if _NUMBERS.issuperset(map(type, column)):
        return column
    return [value if type(value) in _NUMBERS else None for value in column]


def unseal(conn: Connection, attempt: Attempt, seq: int) -> None:
    """For an attempt whose results, from `seq` on, have lost some to a resume: drop the stretches from there on."""
    if seq <= attempt.sealed_seq:
        c = chunks.c
        heads = c.trial_id == attempt.trial_id, c.position == layout.STEPS, c.attempt_id == attempt.id
        dropped = select(c.first_seq).where(*heads, c.last_seq >= seq)
        conn.execute(delete(chunks).where(c.trial_id == attempt.trial_id, c.first_seq.in_(dropped.correlate(None))))
        attempt.sealed_seq = conn.scalar(select(func.max(c.last_seq)).where(*heads)) or 0
    count = select(func.count(), func.min(rows.c.step)).where(*_unchunked_rows(attempt), rows.c.block == 0)
    attempt.loose, attempt.loose_step = conn.execute(count).one()
    attempt.loose_mark = 0


def drop(conn: Connection, trial_id: int) -> None:
    """Drop all of a trial's chunks. Whatever results it keeps are read from the rows until the next backfill."""
    conn.execute(delete(chunks).where(chunks.c.trial_id == trial_id))
    nothing = {"sealed_seq": 0, "loose": 0, "loose_step": None, "loose_mark": 0}
    conn.execute(update(attempts).where(attempts.c.trial_id == trial_id).values(nothing))


def mark_unchunked(conn: Connection, trial_id: int) -> None:
    """Drop a trial's chunks, and count all its results as unchunked."""
    drop(conn, trial_id)
    c = rows.c
    counts = select(c.attempt_id, func.count(), func.min(c.step)).group_by(c.attempt_id)
    for id, count, step in conn.execute(counts.where(c.trial_id == trial_id, c.block == 0, ~c.superseded)).all():
        conn.execute(update(attempts).where(attempts.c.id == id).values(loose=count, loose_step=step))


def is_accounted_for(trial: str) -> str:
    """SQL: whether each of a trial's results is in a chunk or counted as unchunked. Only then are its chunks read.

    False for results stored before chunks existed, and where chunks have been deleted.
    """
    sealed = f"SELECT sum(length) FROM _rs_chunk c WHERE c.trial_id = {trial}.id AND c.position = {layout.STEPS}"
    loose = f"SELECT sum(loose) FROM _rs_attempt a WHERE a.trial_id = {trial}.id"
    return f"(coalesce(({sealed}), 0) + coalesce(({loose}), 0) = {trial}.num_results)"


def _amend_sealed(conn: Connection, attempt: Attempt, changes: Changes, seqs: list[int]) -> None:
    c = chunks.c
    whole = select(*c[layout.Chunk._fields]).where(c.trial_id == attempt.trial_id)
    heads = c.position == layout.STEPS, c.attempt_id == attempt.id, c.first_seq <= seqs[-1], c.last_seq >= seqs[0]
    concerned = among(c.position, {*changes, *(layout.shared_position(position // SLOTS) for position in changes)})
    for head in map(layout.Chunk._make, conn.execute(whole.where(*heads)).all()):
        if seqs[bisect.bisect_left(seqs, head.first_seq)] <= (head.last_seq or 0):
            in_stretch = concerned, c.first_seq == head.first_seq
            builder = ChunkBuilder.of_chunks(head, map(layout.Chunk._make, conn.execute(whole.where(*in_stretch))))
            builder.amend(changes)
            conn.execute(delete(chunks).where(c.trial_id == attempt.trial_id, *in_stretch))
            dialect.insert_rows(conn, chunks, list(builder.chunks_of_keys(attempt.trial_id)))


def _unchunked_rows(attempt: Attempt) -> Iterator[ColumnElement[bool]]:
    c = rows.c
    yield from (c.trial_id == attempt.trial_id, c.attempt_id == attempt.id, c.seq > attempt.sealed_seq, ~c.superseded)


def _write(conn: Connection, attempt: Attempt, builder: ChunkBuilder, later_step: int | None) -> None:
    dialect.insert_rows(conn, chunks, list(builder.chunks(attempt.trial_id, attempt.id, attempt.number)))
    attempt.sealed_seq, attempt.loose = builder.seqs[-1], 0 if later_step is None else attempt.loose - len(builder.seqs)
    attempt.loose_step, attempt.loose_mark = later_step, 0
