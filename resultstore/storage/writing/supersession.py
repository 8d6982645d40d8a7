"""Mark the results that a resume will do again, and record why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, insert, literal, or_, select, update

from resultstore.core.text import star_matcher
from resultstore.db import dialect
from resultstore.storage.chunks.sealing import unseal
from resultstore.storage.models import ID, Attempt, attachments, supersessions
from resultstore.storage.packed import SLOTS, rows
from resultstore.storage.rows import key_names

EVERY_KEY = "*"

# The last step that stays: for all results, or by patterns of their keys.
Cut = int | dict[str, int]


class Cause(NamedTuple):
    """The attempt that supersedes, and the time by the store's clock. None in its place records nothing."""

    by_attempt_id: int
    at: int


class Events(NamedTuple):
    """A range of an attempt's event numbers."""

    first: int = 0
    end: int = 2**63 - 1

    def of(self, table: Table) -> ColumnElement[bool]:
        return table.c.event.between(self.first, self.end - 1)


def supersede(
    conn: Connection, experiment_id: int, attempt: Attempt, cut: Cut, cause: Cause | None, events: Events
) -> bool:
    """Mark the attempt's results past the cut as superseded. Returns whether there were any."""
    firsts = []
    for past in _past(conn, experiment_id, attempt.trial_id, cut):
        conditions = [*past, rows.c.attempt_id == attempt.id, events.of(rows)]
        if first := conn.scalar(select(func.min(rows.c.seq)).where(*conditions, rows.c.block == 0)):
            firsts.append(first)
            record_all(conn, rows, "seq", rows.c.seq, [*conditions, rows.c.block == 0], cause)
            conn.execute(update(rows).where(*conditions).values(superseded=True))
    if firsts:
        unseal(conn, attempt, min(firsts))
    return bool(firsts)


def record_all(
    conn: Connection, table: Table, name: str, id: ColumnElement[Any], conditions: list[Any], cause: Cause | None
) -> None:
    """Record the cause for the rows of a table that are about to be superseded."""
    if cause:
        chosen = select(table.c.trial_id, table.c.step, id, *(literal(part, ID) for part in cause)).where(*conditions)
        conn.execute(insert(supersessions).from_select(["trial_id", "step", name, *Cause._fields], chosen))


def record(conn: Connection, trial_id: int, results: Iterable[tuple[int, int, int | None, Cause]]) -> None:
    """Record the cause for each (step, seq, whole_seq)."""
    records = [(trial_id, *place, *cause) for *place, cause in results]
    dialect.insert_rows(conn, supersessions, records, ["trial_id", "step", "seq", "whole_seq", *Cause._fields])


def would_supersede(conn: Connection, experiment_id: int, trial_id: int, cut: Cut) -> bool:
    pasts = _past(conn, experiment_id, trial_id, cut)
    return any(conn.scalar(select(rows.c.seq).where(*past).limit(1)) for past in pasts)


def attempts_past(conn: Connection, trial_id: int, step: int) -> set[int]:
    """The ids of the attempts that have a live result or attachment after the step."""
    results, attached = (
        select(c.attempt_id).where(c.trial_id == trial_id, c.step > step, ~c.superseded)
        for c in (rows.c, attachments.c)
    )
    return set(conn.scalars(results.where(rows.c.block == 0).union(attached)))


def attempt_totals(conn: Connection, trial_id: int) -> list[list[int]]:
    """Each attempt's number, its highest step and its count, of the results that are not superseded."""
    query = select(rows.c.attempt, func.max(rows.c.step).label("step"), func.count().label("results"))
    live = query.where(rows.c.trial_id == trial_id, rows.c.block == 0, ~rows.c.superseded)
    return dialect.fetch_at_once(conn, live.group_by(rows.c.attempt))


def count_results(conn: Connection, trial_id: int, attempt_id: int) -> int:
    """How many results the attempt has, superseded or not."""
    of_attempt = rows.c.trial_id == trial_id, rows.c.block == 0, rows.c.attempt_id == attempt_id
    return conn.scalar(select(func.count()).where(*of_attempt)) or 0


def _past(conn: Connection, experiment_id: int, trial_id: int, cut: Cut) -> Iterator[list[ColumnElement[bool]]]:
    """Conditions on rows. A result has one step, so the most specific pattern that fits any of its keys decides."""
    live = [rows.c.trial_id == trial_id, ~rows.c.superseded]
    steps = cut if isinstance(cut, dict) else {EVERY_KEY: cut}
    names = key_names(conn, experiment_id) if steps.keys() - {EVERY_KEY} else {}
    for pattern in sorted(steps, key=lambda pattern: (-len(pattern.replace("*", "")), pattern.count("*"), pattern)):
        if pattern == EVERY_KEY:
            yield [*live, rows.c.step > steps[pattern]]
        elif masks := _masks(pattern, names):
            other = rows.alias()
            has_key = or_(*((other.c.block == b) & (other.c.present.op("&")(mask) != 0) for b, mask in masks.items()))
            fitting = select(other.c.seq).where(other.c.trial_id == trial_id, has_key)
            yield [*live, rows.c.step > steps[pattern], rows.c.seq.in_(fitting)]
            live.append(rows.c.seq.not_in(fitting))


def _masks(pattern: str, names: Mapping[int, str]) -> dict[int, int]:
    fits = star_matcher(pattern)
    masks: defaultdict[int, int] = defaultdict(int)
    for position, name in names.items():
        if fits(name):
            masks[position // SLOTS] |= 1 << position % SLOTS
    return masks
