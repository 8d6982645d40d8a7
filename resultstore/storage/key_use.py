"""Which keys each attempt has logged, how often, and at which steps."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, case, exists, func, select

from resultstore.db import dialect
from resultstore.storage.models import Attempt, supersessions
from resultstore.storage.packed import SLOTS, rows
from resultstore.storage.rows import among, slots_of
from resultstore.storage.writing.packer import Packer

_NO_STEP = -(2**53)  # Below any step.


class KeyUse(NamedTuple):
    """Superseded values count too, but `highest_step` leaves out those that the attempt itself took back."""

    values: int
    first_event: int
    first_step: int
    highest_step: int

    def plus(self, other: "KeyUse") -> "KeyUse":
        return KeyUse(self.values + other.values, *min(self[1:3], other[1:3]), max(self[3], other[3]))


def add(uses: dict[str, KeyUse], key: str, use: KeyUse) -> None:
    uses[key] = use.plus(uses[key]) if key in uses else use


def in_batch(packer: Packer) -> Iterator[tuple[str, KeyUse]]:
    for group in packer.groups:
        use = KeyUse(len(group.steps), group.events[0], group.steps[0], max(group.steps))
        yield from ((key, use) for key in group.columns)


def stored(conn: Connection, attempts: Collection[Attempt], names: Mapping[int, str]) -> dict[int, dict[str, KeyUse]]:
    """By the id of each of some attempts of one trial."""
    c, s, found = rows.c, supersessions.c, defaultdict[int, dict[str, KeyUse]](dict)
    theirs = c.trial_id == next(iter(attempts)).trial_id, among(c.attempt_id, (attempt.id for attempt in attempts))
    by_another = exists().where(
        s.trial_id == c.trial_id, s.step == c.step, s.seq == c.seq, s.by_attempt_id != c.attempt_id
    )
    highest = func.coalesce(func.max(case((~c.superseded | by_another, c.step))), _NO_STEP)
    shape = c.attempt_id, c.block, c.present
    query = select(*shape, func.count().label("n"), func.min(c.event).label("event"), highest.label("step"))
    shapes = dialect.fetch_at_once(conn, query.where(*theirs).group_by(*shape))
    firsts = select(c.attempt_id, c.event, c.step).where(
        *theirs, c.block == 0, among(c.event, {found[4] for found in shapes})
    )
    step_of = {(id, event): step for id, event, step in dialect.fetch_at_once(conn, firsts)}
    for id, block, present, count, event, step in shapes:
        for slot in slots_of(present):
            add(found[id], names[block * SLOTS + slot], KeyUse(count, event, step_of[id, event], step))
    return found


def first_event_from(conn: Connection, attempt: Attempt, steps: Mapping[int, int]) -> int | None:
    """The attempt's first event that has any of these positions at its step or past it."""
    c, events = rows.c, []
    for position, step in steps.items():
        block, slot = divmod(position, SLOTS)
        there = c.trial_id == attempt.trial_id, c.block == block, c.step >= step, c.attempt_id == attempt.id
        events.append(conn.scalar(select(func.min(c.event)).where(*there, c.present.op("&")(1 << slot) != 0)))
    return min((event for event in events if event is not None), default=None)
