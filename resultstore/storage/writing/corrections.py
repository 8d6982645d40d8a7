"""Supersede single values of stored results, and undo any supersession that has a recorded cause.

Where a result has other values too, those that were given again move to a superseded result of the same event.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, false, func, select, update

from resultstore.db import dialect
from resultstore.storage.chunks.layout import STEPS
from resultstore.storage.chunks.sealing import Sealer, unseal
from resultstore.storage.models import Attempt, Trial, attachments, attempts, has_format_0003, supersessions
from resultstore.storage.packed import SLOTS, chunks, rows, side_values
from resultstore.storage.rows import (
    StoredResult,
    StoredResults,
    among,
    last_position,
    slots_of,
    stored_columns,
    stored_results,
)
from resultstore.storage.writing import amendments
from resultstore.storage.writing.packer import Packer, ResultBuffer
from resultstore.storage.writing.recent_rows import LOWEST_STEP, Recent
from resultstore.storage.writing.supersession import Cause, record


class Place(NamedTuple):
    """A result that is not superseded."""

    step: int
    seq: int
    attempt_id: int
    event: int
    elapsed: int
    positions: set[int]


def time_of(trial: Trial, attempt: Attempt, place: Place) -> int:
    """By the store's clock. A logger may give its results times of its own, which can lie before its start."""
    return max(trial.epoch + place.elapsed, attempt.started_at) + attempt.skew


def at_shared_steps(conn: Connection, trial_id: int, steps: Collection[int], key_count: int) -> list[Place]:
    """The results at those of the steps that have several."""
    c = rows.c
    live = select(c.step).where(c.trial_id == trial_id, c.block == 0, among(c.step, steps), ~c.superseded)
    shared = [step for (step,) in dialect.fetch_at_once(conn, live.group_by(c.step).having(func.count() > 1))]
    return (
        _places(conn, trial_id, among(c.block, range(key_count // SLOTS + 1)), among(c.step, shared)) if shared else []
    )


def with_key(conn: Connection, trial_id: int, position: int, from_step: int | None) -> list[Place]:
    """Only the positions of that key's block are given."""
    block, slot = divmod(position, SLOTS)
    has_key = rows.c.block == block, rows.c.present.op("&")(1 << slot) != 0
    return _places(conn, trial_id, *has_key, *([] if from_step is None else [rows.c.step >= from_step]))


def steps_of(conn: Connection, trial_id: int, attempt_ids: Collection[int]) -> set[int]:
    c = rows.c
    query = select(c.step).where(c.trial_id == trial_id, c.block == 0, among(c.attempt_id, attempt_ids), ~c.superseded)
    return {step for (step,) in dialect.fetch_at_once(conn, query)}


def _places(conn: Connection, trial_id: int, *conditions: ColumnElement[bool]) -> list[Place]:
    query = select(*rows.c[Place._fields[:-1]], rows.c.block, rows.c.present)
    query = query.where(rows.c.trial_id == trial_id, ~rows.c.superseded, *conditions)
    found: dict[int, Place] = {}
    for step, seq, attempt_id, event, elapsed, block, present in dialect.fetch_at_once(conn, query):
        place = found.setdefault(seq, Place(step, seq, attempt_id, event, elapsed, set()))
        place.positions.update(block * SLOTS + slot for slot in slots_of(present))
    return list(found.values())


class Corrector:
    """Changes one trial's rows and chunks. Its summaries are left to the caller."""

    def __init__(self, conn: Connection, trial: Trial, names: Mapping[int, str], sealer: Sealer) -> None:
        self._conn, self._trial, self._names, self._sealer = conn, trial, names, sealer

    def supersede_values(self, attempt: Attempt, causes: Mapping[tuple[int, int], Mapping[int, Cause]]) -> None:
        """`causes` has, for each (step, seq) of the attempt's, the cause for each position that goes."""
        conn, trial = self._conn, self._trial
        records: list[tuple[int, int, int | None, Cause]] = []
        parts, rests, emptied = [], [], {}
        for result in amendments.read(conn, trial.id, {seq: step for step, seq in causes}, len(self._names)):
            by_cause, rest = defaultdict[Cause, dict[int, Any]](dict), dict(result.values)
            for position, cause in causes[result.step, result.seq].items():
                by_cause[cause][position] = rest.pop(position)
            if not rest:  # The result itself holds the values that went last.
                rest = by_cause.pop(last := max(by_cause, key=lambda cause: cause.at))
                records.append((result.step, result.seq, result.seq, last))
                emptied[result.seq] = result.step
            for cause, values in by_cause.items():
                trial.last_seq += 1
                parts.append(result._replace(seq=trial.last_seq, superseded=True, step_key=0, values=values))
                records.append((result.step, trial.last_seq, result.seq, cause))
                self._relink(result.step, result.seq, trial.last_seq, values)
            if by_cause:
                rests.append((result, rest))
        self._rewrite(attempt, rests)
        packer, positions = self._packed(parts)
        packer.insert(conn, trial.id, attempt.id, attempt.number, positions)
        record(conn, trial.id, records)
        if emptied:
            self._flag(attempt, emptied, True)

    def restore(self, attempt_of: Mapping[int, Attempt], steps: Collection[int] | None) -> list[Attempt]:
        """Undo all supersessions or, at `steps`, those of single values. Returns the attempts that had any."""
        conn, s = self._conn, supersessions.c
        chosen = [s.trial_id == self._trial.id]
        if steps is not None:
            chosen += [among(s.step, steps), s.whole_seq.is_not(None)]
        its_row = [rows.c[name] == s[name] for name in ("trial_id", "step", "seq")]
        query = select(rows.c.attempt_id, s.step, s.seq, s.whole_seq).where(*chosen, *its_row, rows.c.block == 0)
        found = sorted(dialect.fetch_at_once(conn, query), key=lambda record: record[0])
        for attempt_id, group in itertools.groupby(found, lambda record: record[0]):
            records = list(group)
            if flagged := {seq: step for _, step, seq, whole in records if whole in (None, seq)}:
                self._flag(attempt_of[attempt_id], flagged, False)
            self._rejoin(
                attempt_of[attempt_id], [record[1:] for record in records if record[3] not in (None, record[2])]
            )
        linked = attachments.c.id.in_(select(s.attachment_id).where(*chosen))
        conn.execute(
            update(attachments).where(attachments.c.trial_id == self._trial.id, linked).values(superseded=False)
        )
        conn.execute(delete(supersessions).where(*chosen))
        return [attempt_of[id] for id in {record[0] for record in found}]

    def _rejoin(self, attempt: Attempt, parts: Sequence[Sequence[int]]) -> None:
        """Each part is (step, seq, whole_seq)."""
        if not parts:
            return
        conn, trial_id, count = self._conn, self._trial.id, len(self._names)
        whole_of, steps = {seq: whole for _, seq, whole in parts}, {seq: step for step, seq, _ in parts}
        wholes = amendments.read(conn, trial_id, {whole: step for step, _, whole in parts}, count)
        values = {result.seq: dict(result.values) for result in wholes}
        for part in amendments.read(conn, trial_id, steps, count):
            values[whole_of[part.seq]] |= part.values
            self._relink(part.step, part.seq, whole_of[part.seq], part.values)
        amendments.remove(conn, trial_id, steps, count)
        self._rewrite(attempt, [(result, values[result.seq]) for result in wholes])

    def _rewrite(self, attempt: Attempt, changed: list[tuple[StoredResult, dict[int, Any]]]) -> None:
        if changed:
            packer, positions = self._packed([result._replace(values=values) for result, values in changed])
            old = [result for result, _ in changed]
            changes = amendments.replace(self._conn, attempt, old, packer, positions, len(self._names))
            self._sealer.amend(self._conn, attempt, changes)

    def _packed(self, results: list[StoredResult]) -> tuple[Packer, dict[str, int]]:
        placed = ResultBuffer()
        for one in results:
            elapsed = one.logged_at - self._trial.epoch
            placed.add(one.step, one.seq, one.event, elapsed, one.step_key, int(one.superseded), one.values)
        packer = Packer(placed)
        return packer, {position: int(position) for position in packer.kinds}

    def _flag(self, attempt: Attempt, steps: Mapping[int, int], superseded: bool) -> None:
        chosen = rows.c.trial_id == attempt.trial_id, *amendments.chosen(steps, len(self._names))
        self._conn.execute(update(rows).where(*chosen).values(superseded=superseded))
        self._trial.num_results += -len(steps) if superseded else len(steps)
        unseal(self._conn, attempt, min(steps))

    def _relink(self, step: int, old_seq: int, new_seq: int, values: Mapping[int, Any]) -> None:
        if names := [self._names[at] for at, value in values.items() if not isinstance(value, float | int | str)]:
            c = attachments.c
            links = c.trial_id == self._trial.id, c.step == step, c.seq == old_seq, c.key.in_(names)
            self._conn.execute(update(attachments).where(*links).values(seq=new_seq))


def as_logged(conn: Connection, trial_id: int, attempt_ids: Collection[int], recent: Recent) -> Iterator[StoredResults]:
    """Some attempts' results, as they were before any supersession that has a recorded cause."""
    c, s = rows.c, supersessions.c
    theirs = [among(c.attempt_id, attempt_ids)]
    if recent.from_step > LOWEST_STEP:  # Naming the blocks lets the steps be looked up.
        theirs += [among(c.block, range(last_position(conn, trial_id) // SLOTS + 1)), c.step >= recent.from_step]
    recorded = select(s.seq, s.whole_seq).where(s.trial_id == trial_id, s.step >= recent.from_step, s.seq.is_not(None))
    whole_of = {seq: whole or seq for seq, whole in conn.execute(recorded)} if has_format_0003(conn) else {}
    moved = defaultdict[int, dict[int, list[Any]]](dict)
    if parts := [seq for seq, whole in whole_of.items() if whole != seq]:
        for part in stored_results(conn, trial_id, *theirs, among(c.seq, parts)):
            moved[whole_of[part.seq]] |= {position: [value] for position, value in part.values.items()}
    is_amended = false() if recent.amended_step is None else c.step >= recent.amended_step
    for results in stored_columns(conn, trial_id, *theirs, (c.seq > recent.seq) | is_amended):
        if whole_of.keys().isdisjoint(results.seqs) and moved.keys().isdisjoint(results.seqs):
            yield results
            continue
        for at, seq in enumerate(results.seqs):
            if whole_of.get(seq, seq) == seq:
                one = results.part(at, at + 1)
                superseded = one.superseded and seq not in whole_of
                yield one._replace(superseded=superseded, columns={**one.columns, **moved.get(seq, {})})


def corrected_attempts(conn: Connection, trial_ids: Iterable[int]) -> dict[tuple[int, int, int], list[int]]:
    """By (trial id, attempt, another attempt), the steps at which the first has replaced values of the other."""
    s, found = supersessions.c, defaultdict(list)
    its_row = (rows.c.trial_id == s.trial_id) & (rows.c.block == 0) & (rows.c.step == s.step) & (rows.c.seq == s.seq)
    source = supersessions.join(rows, its_row).join(attempts, attempts.c.id == s.by_attempt_id)
    query = select(s.trial_id, attempts.c.number, rows.c.attempt, s.step).select_from(source)
    query = query.where(among(s.trial_id, trial_ids), s.whole_seq.is_not(None), attempts.c.number != rows.c.attempt)
    for trial_id, new, old, step in (
        sorted(dialect.fetch_at_once(conn, query), reverse=True) if has_format_0003(conn) else ()
    ):
        found[trial_id, new, old].append(step)
    return found


def attachments_with_a_cause(conn: Connection, trial_id: int) -> set[int]:
    s = supersessions.c
    query = select(s.attachment_id).where(s.trial_id == trial_id, s.attachment_id.is_not(None))
    return set(conn.scalars(query)) if has_format_0003(conn) else set()


def remove_attempts(conn: Connection, trial_id: int, attempt_ids: Collection[int]) -> None:
    """Delete their results, with the chunks and causes of those."""
    theirs = rows.c.trial_id == trial_id, among(rows.c.attempt_id, attempt_ids)
    seqs = select(rows.c.seq).where(*theirs, rows.c.block == 0)
    for table in (side_values, supersessions):
        conn.execute(delete(table).where(table.c.trial_id == trial_id, table.c.seq.in_(seqs)))
    c = chunks.c
    stretches = select(c.first_seq).where(c.trial_id == trial_id, c.position == STEPS, among(c.attempt_id, attempt_ids))
    conn.execute(delete(chunks).where(c.trial_id == trial_id, c.first_seq.in_(stretches.correlate(None))))
    conn.execute(delete(rows).where(*theirs))
