"""A store's alerts: those of the view, and those that take a look at the moment, which nobody may have recorded yet."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import func, select

from resultstore.core.cells import unescape
from resultstore.core.scalars import digest
from resultstore.core.statuses import RUNNING
from resultstore.errors import InvalidValueError
from resultstore.journal.events import now
from resultstore.query import secrets, sweeps
from resultstore.query.configs import described
from resultstore.query.filter_columns import Columns
from resultstore.query.filter_parser import UnknownName
from resultstore.query.filters import columns_in, narrowed
from resultstore.query.selection import Selection
from resultstore.storage import alerts as stored, models, series
from resultstore.storage.models import alert_rules, attempts, openings, trials
from resultstore.storage.names import RESULT_PREFIX
from resultstore.storage.rows import among, fetch, id_list
from resultstore.storage.versions import check_has_sweeps_and_alerts

STALL_GAPS, SHORTEST_STALL = 10, 60.0
_FEWEST_GAPS = 2


class Alert(NamedTuple):
    """It is of a trial, or else of an experiment."""

    key: str
    experiment_id: int | None
    trial_id: int | None
    logged_at: int
    kind: str
    level: int
    title: str
    text: str


class Listed(NamedTuple):
    key: str
    experiment: str
    trial: str | None
    logged_at: int
    kind: str
    level: str
    title: str
    text: str
    sent_at: int | None


def listed(selection: Selection) -> list[Listed]:
    """Oldest first. A sweep's own alerts count unless only some trials are chosen."""
    check_has_sweeps_and_alerts(selection.conn)
    in_view = _read(selection, stored.everything(selection.conn))
    return _named(selection, [*in_view, *((*alert, None) for alert in _of_the_moment(selection))])


def unsent(selection: Selection) -> list[Listed]:
    """Among those that are recorded."""
    return _named(selection, list(_read(selection, f"{stored.RECORDED} WHERE sent_at IS NULL")))


def _named(selection: Selection, found: list[tuple[Any, ...]]) -> list[Listed]:
    conn = selection.conn
    its_trials = selection.only({row[2] for row in found} - {None})
    named = select(*trials.c["id", "experiment_id", "name"]).where(its_trials.condition)
    places = {id: (experiment_id, name) for id, experiment_id, name in conn.execute(named)}
    text = secrets.masker_for(conn, its_trials.condition).text if found and secrets.is_masked(conn) else str
    made = []
    for key, experiment_id, trial_id, at, kind, level, title, detail, sent_at in sorted(found, key=lambda row: row[3]):
        experiment_id, trial = places.get(trial_id, (experiment_id, None))
        word = stored.level_name(level)
        made.append(
            Listed(key, selection.experiments[experiment_id], trial, at, kind, word, text(title), text(detail), sent_at)
        )
    return made


def unrecorded(selection: Selection) -> list[Alert]:
    return [*map(Alert._make, _read(selection, stored.implied(selection.conn))), *_of_the_moment(selection)]


def rules(selection: Selection) -> list[tuple[int | None, str]]:
    """Each rule's experiment, or None for all, and its condition."""
    c = alert_rules.c
    applies = c.experiment_id.is_(None) | among(c.experiment_id, selection.experiments)
    return [
        (id, text)
        for id, text in selection.conn.execute(select(c.experiment_id, c.condition).where(applies).order_by(c.id))
    ]


def _read(selection: Selection, source: str) -> Iterator[tuple[Any, ...]]:
    whole = id_list(selection.experiments if selection.trial_ids is None else ())
    chosen = f"x.trial_id IN (SELECT t.id FROM _rs_trial t WHERE {selection.sql('t')}) OR x.experiment_id IN {whole}"
    for row in fetch(selection.conn, f"SELECT * FROM ({source}) x WHERE {chosen} ORDER BY x.key"):
        yield tuple(unescape(part) if type(part) is str else part for part in row)


def _of_the_moment(selection: Selection) -> list[Alert]:
    c = models.alerts.c
    known = set(selection.conn.scalars(select(c.key).where(c.kind.in_(("stall", "rule", "sweep")))))
    active = replace(selection, archived=False)
    found = (*_stalls(active, known), *_met_rules(active, known), *_ended_sweeps(selection))
    return list({alert.key: alert for alert in found if alert.key not in known}.values())


def _stalls(selection: Selection, known: set[str]) -> Iterator[Alert]:
    """A pause counts only if it is twice the trial's longest so far, so that each validation is no new alarm."""
    c, moment = trials.c, now()
    skew = select(func.max(attempts.c.skew)).where(attempts.c.trial_id == c.id, attempts.c.ended_at.is_(None))
    running = select(c.id, c.uid, c.last_seq, c.updated_at + skew.scalar_subquery())
    running = running.where(
        selection.condition, c.status == RUNNING, selection.status == RUNNING, c.num_results > _FEWEST_GAPS
    )
    for id, uid, seq, updated_at in selection.conn.execute(running).all():
        key, silence = f"stall/{uid}/{seq}", (moment - (updated_at or moment)) / 1e6
        if key in known or silence < SHORTEST_STALL:
            continue
        results = series.read(selection.conn, c.id == id, series.Request([], every_result=True))
        gaps = np.diff(np.sort(results.logged_at[results.attempt == results.attempt.max()])) / 1e6
        if len(gaps) >= _FEWEST_GAPS and silence > max(STALL_GAPS * (usual := float(np.median(gaps))), 2 * gaps.max()):
            text = f"It has logged nothing for {silence:,.0f} s. Its usual gap is {usual:.3g} s."
            yield Alert(key, None, id, updated_at, "stall", logging.WARNING, "Stalled", text)


def _met_rules(selection: Selection, known: set[str]) -> Iterator[Alert]:
    for experiment_id, condition in rules(selection):
        for id in selection.experiments if experiment_id is None else [experiment_id]:
            try:
                yield from _meeting(selection, selection.whole(id), condition, known)
            except UnknownName:  # The experiment has not logged its keys, or not yet.
                pass
            except InvalidValueError as error:
                key, text = (
                    f"rule/{digest(condition, selection.experiments[id])}",
                    f"The rule cannot be checked. {error}",
                )
                yield Alert(key, id, None, now(), "rule", logging.WARNING, condition, text)


def _meeting(selection: Selection, whole: Selection, condition: str, known: set[str]) -> Iterator[Alert]:
    met = select(*trials.c["id", "uid", "updated_at"]).where(narrowed(whole, condition).condition, selection.condition)
    new = {row: key for row in whole.conn.execute(met) if (key := f"rule/{digest(condition)}/{row.uid}") not in known}
    columns = Columns(whole.only(row.id for row in new))
    named = filter(None, map(columns.exact, columns_in(whole, condition))) if new else ()
    values = {column.path.removeprefix(RESULT_PREFIX): columns.values(column) for column in named}
    for row, key in new.items():
        text = described({path: held[row.id] for path, held in values.items() if row.id in held})
        yield Alert(key, None, row.id, row.updated_at, "rule", logging.WARNING, condition, text)


def _ended_sweeps(selection: Selection) -> Iterator[Alert]:
    """A sweep that is extended or retried has more claims, and ends anew."""
    for sweep in sweeps.progress(selection) if selection.trial_ids is None else ():
        if sweep.has_ended:
            claims = select(func.max(attempts.c.uid), func.max(trials.c.updated_at))
            claims = claims.select_from(trials.join(attempts).join(openings)).where(sweeps.IS_CLAIM)
            latest, at = selection.conn.execute(claims.where(trials.c.experiment_id == sweep.experiment_id)).one()
            level = logging.WARNING if sweep.failed or sweep.diverged else logging.INFO
            if latest:
                yield Alert(
                    f"sweep/{latest}", sweep.experiment_id, None, at, "sweep", level, "Sweep ended", sweep.counts
                )
