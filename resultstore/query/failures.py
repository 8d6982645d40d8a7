"""Failures, silent crashes included, and their grouping by cause."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from sqlalchemy import and_, func, literal_column, or_, select

from resultstore.core import statuses
from resultstore.core.text import printable
from resultstore.db import dialect
from resultstore.journal.events import BY_RUN
from resultstore.query import secrets
from resultstore.query.configs import varying_values
from resultstore.query.divergence import diverged
from resultstore.query.equality import identity
from resultstore.query.selection import Selection
from resultstore.query.trials import trial_rows
from resultstore.storage.models import attempts, log_entries, trials
from resultstore.storage.names import CONFIG_PREFIX

# What differs between two failures of one cause: paths, ids, and numbers with their units of size.
_PARTICULARS = re.compile(
    r"(?<![\w.])(?:[A-Za-z]:|\.{0,2})[/\\][^\s'\"]+|[^\s'\"/]+/[^\s'\"]+/[^\s'\"]+"
    r"|0x[0-9a-fA-F]+|\b(?=[a-f]*\d)[0-9a-f]{5,}\b|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?: ?(?:[KMGT]i?B|bytes))?"
)
_COMPARED_LENGTH = 500


class Failure(NamedTuple):
    at: int
    trial_id: int
    experiment_id: int
    trial: str
    type: str | None
    message: str
    traceback: str | None


class Cause(NamedTuple):
    """`type` and `message` are those of its first failure."""

    experiment: str
    type: str | None
    message: str
    failures: list[Failure]
    shared: dict[str, Any]  # The varying config values that all of its trials have.


def failures(selection: Selection, latest: int | None = None) -> list[Failure]:
    """Oldest first: stored errors, and attempts that failed without storing one."""
    r, a, whose = log_entries.c, attempts.c, (trials.c.id, trials.c.experiment_id, trials.c.name)
    stored = select(r.logged_at, *whose, r.type, r.message, r.traceback).select_from(log_entries.join(trials))
    stored = stored.where(selection.condition, r.kind == "error").order_by(r.logged_at.desc(), r.id.desc())
    found = [Failure(*row) for row in selection.conn.execute(stored.limit(latest))][::-1]
    if found and secrets.is_masked(selection.conn):
        text = secrets.masker_for(selection.conn, selection.only({one.trial_id for one in found}).condition).text
        found = [
            one._replace(traceback=one.traceback and text(one.traceback), message=text(one.message)) for one in found
        ]

    explained = select(r.id).where(r.trial_id == a.trial_id, r.kind == "error", r.attempt == a.number).exists()
    gone_silent = and_(
        a.ended_at.is_(None), literal_column(dialect.is_stale(selection.conn, f"{attempts.name}.heartbeat_at"))
    )
    at = func.coalesce(a.ended_at, a.heartbeat_at)
    silent = (
        select(at, *whose, a.status).select_from(attempts.join(trials)).where(selection.condition, a.kind != "note")
    )
    vanished = and_(a.status == statuses.CRASHED, or_(a.ended_by.is_distinct_from(BY_RUN), ~explained))
    silent = silent.where(or_(vanished, gone_silent, and_(a.status == statuses.ERROR, ~explained)))
    for when, trial_id, experiment_id, name, ended_as in selection.conn.execute(
        silent.order_by(at.desc()).limit(latest)
    ):
        kind = ended_as if ended_as in statuses.UNEXPLAINED else statuses.CRASHED
        found.append(Failure(when, trial_id, experiment_id, name, kind, statuses.UNEXPLAINED[kind], None))
    return sorted(found, key=lambda failure: failure.at)[-(latest or 0) :]


def causes(selection: Selection) -> list[Cause]:
    """The most frequent first. A divergence is a cause too."""
    by_cause = defaultdict(list)
    keys = diverged(selection)
    divergences = [
        Failure(
            row.updated_at,
            row.id,
            row.experiment_id,
            row.name,
            "DIVERGED",
            statuses.ENDED_BADLY.format(keys[row.id]),
            None,
        )
        for row in trial_rows(selection.only(keys))
    ]
    for failure in (*failures(selection), *divergences):
        by_cause[failure.experiment_id, failure.type, gist(failure.message)].append(failure)
    # Against the whole experiment, as a value that every trial has explains nothing.
    varying = {id: varying_values(selection.whole(id)) for id in {key[0] for key in by_cause}}
    found = []
    for alike in sorted(by_cause.values(), key=len, reverse=True):
        first, ids = alike[0], {failure.trial_id for failure in alike}
        shared = {
            CONFIG_PREFIX + key: values[first.trial_id]
            for key, values in varying[first.experiment_id].items()
            if ids <= values.keys() and len({identity(values[id]) for id in ids}) == 1
        }
        experiment = selection.experiments[first.experiment_id]
        found.append(Cause(experiment, first.type, first.message, alike, shared))
    return found


def gist(message: str) -> str:
    """What two failures of one cause have in common."""
    return _PARTICULARS.sub("#", headline(message)[:_COMPARED_LENGTH])


def headline(message: str | None) -> str:
    """The line that says what went wrong. The rest is advice or a dump of values."""
    return printable((message or "").strip().partition("\n")[0].strip())
