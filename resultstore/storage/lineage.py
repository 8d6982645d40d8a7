"""The trials that a fork branched from, and how their results have changed since."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, or_, select

from resultstore.db import dialect
from resultstore.storage.models import attempts, forks, has_format_0003, supersessions, trials
from resultstore.storage.packed import rows


class Ancestor(NamedTuple):
    """A fork inherits this trial's results up to `step`, as they were at the time `at`."""

    id: int
    experiment_id: int
    last_seq: int
    step: int
    at: int


def ancestors(conn: Connection, trial_ids: Collection[int] | None = None) -> dict[int, list[Ancestor]]:
    """For each fork among the trials, its parent, then that one's parent, and so on."""
    if not has_format_0003(conn):
        return {}
    source = forks.join(attempts, attempts.c.uid == forks.c.parent_attempt).join(
        trials, trials.c.id == attempts.c.trial_id
    )
    query = select(forks.c.trial_id, *trials.c["id", "experiment_id", "last_seq"], forks.c.step, forks.c.at)
    parents = {id: Ancestor(*parent) for id, *parent in conn.execute(query.select_from(source))}
    found: dict[int, list[Ancestor]] = {}
    for id in parents.keys() if trial_ids is None else parents.keys() & trial_ids:
        seen, parent = {id}, parents.get(id)
        while parent and parent.id not in seen:  # Two offline jobs can each name the other as their parent.
            seen.add(parent.id)
            found.setdefault(id, []).append(parent)
            above = parents.get(parent.id)
            parent = above and above._replace(step=min(above.step, parent.step))
    return found


def changes_since(conn: Connection, ancestor: Ancestor) -> tuple[set[int], set[int]]:
    """The seqs of its inherited results that have been superseded since the fork, and of those logged since."""
    s, c, a = supersessions.c, rows.c, attempts.c
    gone = select(s.seq).where(
        s.trial_id == ancestor.id, s.step <= ancestor.step, s.at > ancestor.at, s.seq.is_not(None)
    )
    heard = or_(a.heartbeat_at + a.skew > ancestor.at, a.ended_at + a.skew > ancestor.at)
    is_later = or_(a.started_at + a.skew > ancestor.at, trials.c.epoch + c.elapsed + a.skew > ancestor.at)
    new = select(c.seq).select_from(rows.join(trials).join(attempts, a.id == c.attempt_id))
    new = new.where(c.trial_id == ancestor.id, c.block == 0, c.step <= ancestor.step, heard, is_later)
    superseded, logged = ({seq for (seq,) in dialect.fetch_at_once(conn, query)} for query in (gone, new))
    return superseded, logged
