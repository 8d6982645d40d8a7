"""Experiments and trials as a page lists them, with versions that change when they do."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, case, func, select

from resultstore.core.statuses import RUNNING
from resultstore.errors import NotFoundError
from resultstore.query.selection import Selection, find_experiments, find_key, is_of_key
from resultstore.query.trials import key_values
from resultstore.storage.models import edits, tags, trials
from resultstore.storage.rows import fetch

STATISTICS = ("last", "min", "max", "mean")
_WRAP = 2**31  # Keeps a sum of times within 64 bits.
_UIDS_IN_A_QUERY = 900


class ExperimentState(NamedTuple):
    name: str
    trials: int
    running: int
    updated_at: int
    version: str  # Changes with its trials' results, statuses, configs, names and tags.


def experiment_states(conn: Connection) -> list[ExperimentState]:
    """One for each experiment. It is asked all the time, so only sums leave the database."""
    c, everything = trials.c, find_experiments(conn, None)
    counters = c.num_attempts + c.num_failures + c.config_number
    sums = map(func.sum, (c.id, c.last_seq, c.updated_at % _WRAP, counters, case((c.archived, c.id), else_=0)))
    status = everything.status
    query = select(c.experiment_id, status, func.count(), func.max(c.updated_at), *sums)
    states, changes = defaultdict(list), defaultdict(list)
    for id, *state in conn.execute(query.group_by(c.experiment_id, status)):
        states[id].append(state)
    for table in (tags, edits):
        edited = select(c.experiment_id, func.sum(table.c.updated_at % _WRAP)).join_from(table, trials)
        for id, total in conn.execute(edited.group_by(c.experiment_id)):
            changes[id].append(total)
    return [
        ExperimentState(
            name,
            sum(state[1] for state in states[id]),
            sum(state[1] for state in states[id] if state[0] == RUNNING),
            max((state[2] for state in states[id]), default=0),
            hashlib.sha256(repr((sorted(states[id]), changes[id])).encode()).hexdigest()[:12],
        )
        for id, name in everything.experiments.items()
    ]


class TrialRow(NamedTuple):
    id: int
    uid: str
    experiment_id: int
    name: str
    started_at: int
    updated_at: int
    last_step: int | None
    last_seq: int
    num_attempts: int
    archived: bool
    revision: int
    status: str

    @property
    def curves_revision(self) -> int:
        return zlib.crc32(repr((self.last_seq, self.num_attempts, self.revision)).encode())

    @property
    def duration(self) -> float:
        """The seconds from its start to the last that was heard of it."""
        return max(round((self.updated_at - self.started_at) / 1e6, 1), 0.0)


def listed(selection: Selection) -> list[TrialRow]:
    """In the order in which they started."""
    c = trials.c
    query = select(*c[TrialRow._fields[:-1]], selection.status).where(selection.condition)
    return list(map(TrialRow._make, selection.conn.execute(query.order_by(c.started_at, c.id)).all()))


def earliest(selection: Selection, count: int) -> Selection:
    query = select(trials.c.id).where(selection.condition).order_by(trials.c.id).limit(count)
    return selection.only(selection.conn.scalars(query))


def by_uid(conn: Connection, uids: Sequence[str]) -> tuple[Selection, dict[str, Row[Any]]]:
    """Those of the trials that still exist."""
    query = select(*trials.c["id", "uid", "experiment_id", "name", "started_at", "revision", "last_seq", "archived"])
    found = {
        row.uid: row
        for start in range(0, len(uids), _UIDS_IN_A_QUERY)
        for row in conn.execute(query.where(trials.c.uid.in_(uids[start : start + _UIDS_IN_A_QUERY])))
    }
    names = find_experiments(conn, None).experiments
    experiments = {row.experiment_id: names[row.experiment_id] for row in found.values()}
    return Selection(conn, experiments, [row.id for row in found.values()]), found


def one_by_uid(conn: Connection, uid: str) -> tuple[Selection, Row[Any]]:
    selection, found = by_uid(conn, [uid])
    if not found:
        raise NotFoundError(f"No trial has the id {uid!r}. It may have been deleted: choose another from the list.")
    return selection, found[uid]


def statistic(selection: Selection, key: str, which: str) -> dict[int, Any]:
    """One of `STATISTICS` of a key, by trial id."""
    if which == "last":
        return key_values(selection, key, of_config=False)
    if not (found := find_key(selection, key)):
        return {}
    sql = (
        f"SELECT t.id, x.{which} FROM _rs_trial t CROSS JOIN _rs_summary x WHERE x.trial_id = t.id "
        f"AND {is_of_key(found)} AND x.{which} IS NOT NULL AND {selection.sql('t')}"
    )
    return dict(fetch(selection.conn, sql))
