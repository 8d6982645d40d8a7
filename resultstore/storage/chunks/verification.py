"""Compare a trial's chunks with the rows that they copy."""

import struct
from collections import deque
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, select

from resultstore.db import dialect
from resultstore.storage.chunks import layout
from resultstore.storage.chunks.chunk_builder import ChunkBuilder
from resultstore.storage.chunks.layout import STEPS, TIMES, Chunk
from resultstore.storage.chunks.sealing import is_accounted_for
from resultstore.storage.models import attempts
from resultstore.storage.packed import chunks
from resultstore.storage.rows import fetch, id_list
from resultstore.storage.writing.packer import Packer

_COLUMNS = ", ".join(Chunk._fields)


class Verifier:
    """Takes each attempt's live results in logged order, and builds its stretches again."""

    def __init__(self, conn: Connection, trial_id: int) -> None:
        self._conn, self._source = conn, f"FROM {chunks.name} WHERE trial_id = {trial_id}"
        self._heads: dict[int | None, deque[Chunk]] = {}
        self._builders: dict[int, ChunkBuilder] = {}
        self._wrong_steps: list[int] = []
        self._positions = [at for (at,) in fetch(conn, f"SELECT DISTINCT position {self._source}")]
        sql = f"SELECT {is_accounted_for('t')} FROM _rs_trial t WHERE id = {trial_id}"
        self._is_trusted = bool(dialect.run(conn, sql).scalar())  # Other chunks are never read.
        found = select(*attempts.c["id", "sealed_seq", "loose_step"]).where(attempts.c.trial_id == trial_id)
        self._attempts = {attempt.id: attempt for attempt in conn.execute(found)}
        about = _COLUMNS.replace("numbers", "NULL")
        for head in map(Chunk._make, fetch(conn, f"SELECT {about} {self._source} AND position = {STEPS} ORDER BY 3")):
            self._heads.setdefault(head.attempt_id, deque()).append(head)

    def end_of_stretch(self, attempt_id: int) -> int | None:
        """The `seq` that the next results for `add` must not pass."""
        return heads[0].last_seq if (heads := self._heads.get(attempt_id)) else None

    def add(self, attempt_id: int, number: int, results: Packer) -> None:
        """Their keys are positions."""
        if not self._is_trusted:
            return
        attempt, end = self._attempts[attempt_id], self.end_of_stretch(attempt_id)
        if end is None:
            low, first = min(results.live_steps()), min(group.seqs[0] for group in results.groups)
            if first <= attempt.sealed_seq or attempt.loose_step is None or low < attempt.loose_step:
                self._wrong_steps.append(low)
            return
        builder = self._builders.setdefault(attempt_id, ChunkBuilder())
        builder.add(results, {position: int(position) for position in results.kinds})
        if builder.seqs[-1] >= end:
            head = self._heads[attempt_id].popleft()
            expected = list(self._builders.pop(attempt_id).chunks(head.trial_id, attempt_id, number))
            if (step := self._first_difference(expected, head)) is not None or end > attempt.sealed_seq:
                self._wrong_steps.append(head.low_step or 0 if step is None else step)

    def first_wrong_step(self) -> int | None:
        """Once all results have been added."""
        left = [heads[0].low_step or 0 for heads in self._heads.values() if heads and self._is_trusted]
        return min([*self._wrong_steps, *left], default=None)

    def _first_difference(self, expected: list[Chunk], head: Chunk) -> int | None:
        there = f"position IN {id_list(self._positions)} AND first_seq = {head.first_seq}"
        stored = set(map(Chunk._make, fetch(self._conn, f"SELECT {_COLUMNS} {self._source} AND {there}")))
        # Other bytes may hold the same values, since their order depends on the batches that brought them.
        if not (unlike := stored.symmetric_difference(expected)):
            return None
        steps = layout.as_sequence(expected[0].numbers, expected[0].length)
        try:
            ours, theirs = (set(_entries(head, unlike.intersection(side))) for side in (expected, stored))
            return min((steps[place] for place, *_ in ours ^ theirs), default=None)
        except (LookupError, ValueError, TypeError, struct.error):
            return int(min(steps))


def _entries(head: Chunk, found: set[Chunk]) -> Iterator[tuple[Any, ...]]:
    """All that some chunks of one stretch say of each result, led by its place."""
    yield from ChunkBuilder.of_chunks(head, (one for one in found if one.position not in (STEPS, TIMES))).entries()
    for chunk in (one for one in found if one.position in (STEPS, TIMES)):
        numbers = zip(layout.seqs_of(chunk), layout.as_sequence(chunk.numbers, chunk.length), strict=True)
        yield from ((place, *chunk[:10], *pair) for place, pair in enumerate(numbers))
