"""What the store holds about one trial, and the rich values and text of a few."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, exists, func, select

from resultstore.core.cells import TEXT
from resultstore.core.statuses import FOLLOW_UP
from resultstore.query import usersql
from resultstore.query.selection import Selection, find_key
from resultstore.storage import series
from resultstore.storage.models import (
    attempts,
    experiments,
    forks,
    has_format_0003,
    keys,
    log_entries,
    openings,
    summaries,
    trials,
)

Record = dict[str, Any]
Named = tuple[str, str]  # An experiment and a trial.

ITEM = "step, kind, caption, media_type, size, sha256, path"  # The columns of an attachment that a page shows.

_OF_KEY = "AND key = :key AND :kind IN ('', kind)"
_OF_TRIAL = "experiment = :experiment AND trial = :trial"


def records(conn: Connection, view: str, columns: str, whose: Named, rest: str = "", **params: Any) -> list[Record]:
    """`view`, `columns` and `rest` are our own SQL."""
    sql = f"SELECT {columns} FROM {view} WHERE {_OF_TRIAL} {rest}"
    names, rows = usersql.query(conn, sql, {"experiment": whose[0], "trial": whose[1], **params})
    return [dict(zip(names, row, strict=True)) for row in rows]


def latest(conn: Connection, trial_id: int, kind: str, most: int) -> tuple[Sequence[Any], int]:
    """A trial's last messages or lines of output, and how many came before them. Their times can tie."""
    c = log_entries.c
    its = (c.trial_id == trial_id) & (c.kind == kind)
    query = select(*c["step", "logged_at", "level", "type", "message"]).where(its).order_by(c.id.desc()).limit(most)
    found = conn.execute(query).all()[::-1]
    return found, (conn.scalar(select(func.count()).where(its)) or 0) - len(found)


def training_attempts(conn: Connection, trial_id: int) -> set[int]:
    """The numbers of a trial's attempts, but for follow-ups and late results."""
    c = attempts.c
    query = select(c.number).where(c.trial_id == trial_id, c.kind != "note")
    if has_format_0003(conn):
        query = query.where(~exists().where(openings.c.attempt_id == c.id, openings.c.role == FOLLOW_UP))
    return set(conn.scalars(query))


def relatives(conn: Connection, trial_id: int) -> tuple[Sequence[Any], Sequence[Any]]:
    """A trial's parent, if it has one, and its forks: each one's uid, experiment and name, and the step of the fork."""
    if not has_format_0003(conn):
        return [], []
    c, its_parent = forks.c, attempts.c.uid == forks.c.parent_attempt
    above = forks.outerjoin(attempts, its_parent).outerjoin(trials, trials.c.id == attempts.c.trial_id)
    parent = select(trials.c.uid, experiments.c.name, func.coalesce(trials.c.name, c.parent_name), c.step)
    parent = parent.select_from(above.outerjoin(experiments, experiments.c.id == trials.c.experiment_id))
    below = forks.join(attempts, its_parent).join(trials, trials.c.id == c.trial_id)
    children = select(trials.c.uid, experiments.c.name, trials.c.name, c.step).order_by(c.step, trials.c.id)
    children = children.select_from(below.join(experiments, experiments.c.id == trials.c.experiment_id))
    found = parent.where(c.trial_id == trial_id), children.where(attempts.c.trial_id == trial_id)
    return conn.execute(found[0]).all(), conn.execute(found[1]).all()


def media_keys(conn: Connection, experiments: Sequence[str]) -> list[tuple[Any, ...]]:
    """Each key with rich values, with its kind and the experiment and name of a trial that has it."""
    sql = "SELECT DISTINCT key, kind, experiment, trial FROM attachments WHERE experiment = ?"
    return [row for experiment in experiments for row in usersql.query(conn, sql, [experiment])[1]]


def text_keys(selection: Selection) -> list[tuple[str, str]]:
    """Each key whose last value is a string, with the uid of a trial of which that is so."""
    its_key = (keys.c.experiment_id == trials.c.experiment_id) & ~keys.c.is_param & (keys.c.kinds.op("&")(TEXT) > 0)
    its_summary = (summaries.c.trial_id == trials.c.id) & (summaries.c.position == keys.c.position)
    query = select(keys.c.name, trials.c.uid).select_from(trials).join(keys, its_key).join(summaries, its_summary)
    found = selection.conn.execute(query.where(selection.condition, summaries.c.type == "str"))
    return [(key, uid) for key, uid in found]


def text_changes(selection: Selection, key: str) -> Iterator[tuple[int, list[tuple[int, str]]]]:
    """For each trial's id, the steps at which the key's text became another, with that text."""
    found = find_key(selection, key)
    for batch in series.batches(selection.conn, selection.condition, series.Request([found])) if found else ():
        for trial_id, rows in batch.by_trial():
            changes: list[tuple[int, str]] = []
            for step, text in zip(batch.step[rows].tolist(), batch.columns[key].others[rows], strict=True):
                if type(text) is str and not (changes and changes[-1][1] == text):
                    changes.append((step, text))
            yield trial_id, changes


def media_steps(conn: Connection, whose: Named, key: str, kind: str = "") -> list[int]:
    rest = f"{_OF_KEY} AND step IS NOT NULL"
    found = records(conn, "attachments", "DISTINCT step", whose, rest, key=key, kind=kind)
    return sorted(record["step"] for record in found)


def media_at(conn: Connection, whose: Named, key: str, step: int | None, kind: str = "") -> list[Record]:
    rest = f"{_OF_KEY} AND " + ("step IS NULL" if step is None else f"step = {step:d}")
    rest += " ORDER BY attempt, logged_at, position"
    return records(conn, "attachments", ITEM, whose, rest, key=key, kind=kind)
