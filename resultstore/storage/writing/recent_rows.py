"""Find the results that a trial has gained or amended since its `last_seq` was lower, without reading the others."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from resultstore.storage.chunks.layout import STEPS
from resultstore.storage.models import Opening, attempts, openings, trials
from resultstore.storage.packed import chunks, rows
from resultstore.storage.rows import among

LOWEST_STEP = -(2**53)
_KEPT = 32


class Recent(NamedTuple):
    """The results past `seq`, and all from `amended_step` on. None of them is below `from_step`."""

    seq: int = 0
    from_step: int = LOWEST_STEP
    amended_step: int | None = None


def note_amendment(opening: Opening, last_seq: int, low_step: int) -> None:
    """Keep `Opening.amended` true. Its older entries are joined, which only makes a reader go further back."""
    kept = [entry for entry in opening.amended or () if entry[1] < low_step]
    if len(kept) >= _KEPT:
        kept[: _KEPT // 2] = [[kept[at + 1][0], kept[at][1]] for at in range(0, _KEPT // 2, 2)]
    opening.amended = [*kept, [last_seq, low_step]]


def since(conn: Connection, trial_id: int, seq: int, amending: Collection[int]) -> Recent:
    """`amending` has the ids of the attempts that may have amended results, each of which must have an opening."""
    amended = conn.scalars(select(openings.c.amended).where(among(openings.c.attempt_id, amending)))
    amended_step = min((step for entries in amended for at, step in entries or () if at >= seq), default=None)
    c = chunks.c
    sealed = select(func.min(c.low_step)).where(c.trial_id == trial_id, c.position == STEPS, c.last_seq > seq)
    unsealed = select(func.min(attempts.c.loose_step)).where(attempts.c.trial_id == trial_id)
    steps = conn.scalar(sealed), conn.scalar(unsealed), amended_step
    low = min((step for step in steps if step is not None), default=-LOWEST_STEP)
    # Superseded results are in no chunk, so they may lie lower.
    new = rows.c.trial_id == trial_id, rows.c.block == 0, rows.c.step >= low, rows.c.seq > seq
    found = select(func.count()).where(*new).scalar_subquery()
    has_all = conn.scalar(select(found == trials.c.last_seq - seq).where(trials.c.id == trial_id))
    return Recent(seq, low if has_all else LOWEST_STEP, amended_step)
