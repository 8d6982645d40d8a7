"""Copy other stores in."""

import functools
import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Table, bindparam, exists, func, insert, select, update
from sqlalchemy.orm import Session

from resultstore.admin import large_files
from resultstore.core.attachments import reading_from
from resultstore.core.cells import from_json
from resultstore.core.statuses import FOLLOW_UP
from resultstore.core.text import Namer
from resultstore.db.database import Database, store_timeout
from resultstore.db.location import Location
from resultstore.errors import InvalidValueError, StoreVersionError
from resultstore.ingest import content_search
from resultstore.ingest.applier import Applier
from resultstore.ingest.attempts import experiment_named
from resultstore.ingest.bulk import apply_stream
from resultstore.ingest.replay import Stream, trial_events
from resultstore.journal import events
from resultstore.journal.waiting_journals import waiting_journals
from resultstore.query.selection import Selection, find_experiments
from resultstore.storage.equal_configs import masked_digest
from resultstore.storage.models import (
    alert_rules,
    attempts,
    configs,
    experiments,
    forks,
    has_format_0003,
    openings,
    saved_views,
    supersessions,
    sweeps,
    trials,
)
from resultstore.storage.rows import key_names

_RENAME = update(trials).where(trials.c.id == bindparam("its_id"))
_LOOKUP_SIZE = 900  # Within an old SQLite's limit on parameters.


@dataclass
class MergeReport:
    trials: int = 0  # In the stores that were merged.
    results: int = 0  # New to this store.
    # (experiment, former name, name here) for each trial whose name a different trial has.
    renamed: list[tuple[str, str, str]] = field(default_factory=list)


Choose = Callable[[Connection], Selection]


class Source(NamedTuple):
    database: Database  # The database to read.
    stores: Sequence[Location]  # The stores with its large files: not `database` itself for a copy or a union.
    # Called first, on the snapshot that is merged. It gives the ids of the only trials that have changed since an
    # earlier merge, each with its `last_seq` at that time.
    changed: Callable[[Connection], Mapping[int, int]] | None = None


def merge(
    target: Database, sources: Iterable[Source], choose: Choose | None = None, with_files: bool = True
) -> MergeReport:
    report, applier = MergeReport(), Applier(target)
    touched = set()
    for source, stores, changed in sources:
        if target.location in stores:
            raise InvalidValueError(f"{target.location} is the store being merged into. Name only the others.")
        with target.read() as conn:
            is_upgraded = has_format_0003(conn)
        with (
            closing(source),
            source.read() as conn,
            reading_from(functools.partial(content_search.content, conn, stores)),
        ):
            copied = changed(conn) if changed else {}
            if not is_upgraded and _needs_format_0003(conn):
                raise StoreVersionError(
                    f"{target.location} has an older format, which cannot hold the follow-ups, corrections or forks of "
                    f"{source.location}. Run `resultstore upgrade` on it first."
                )
            selection = choose(conn) if choose else find_experiments(conn, None)
            selection = selection.only(copied) if changed else selection
            known = _known_attempts(selection, target)
            applied = {attempt.uid: attempt.applied for attempt in known}
            heard = {attempt.uid: attempt.heartbeat_at for attempt in known if attempt.ended_at is None}
            report.trials += conn.scalar(select(func.count(trials.c.id)).where(selection.condition)) or 0
            large = large_files.located(conn, stores, selection.condition) if with_files else {}
            large_files.copy_in(target, large)
            stream = _all_events(selection, applied, _target_uids(selection, target, applied), copied)
            stream = _without_false_crashes(stream, heard, waiting_journals(target.location))
            for _, outcome in apply_stream(applier, stream, store_timeout(), copied=True):
                report.results += outcome.new_results
                touched.add(outcome.experiment)
            # Again: deleting another trial meanwhile may have removed a shared file.
            large_files.copy_in(target, {sha256: path for sha256, path in large.items() if os.path.exists(path)})
            views = [] if choose else conn.execute(select(saved_views)).mappings().all()
            planned = _sweeps_and_rules(selection, not choose) if is_upgraded and has_format_0003(conn) else []
        if planned:
            with target.write(store_timeout()) as conn:
                _add_missing(conn, planned)
        for view in views:
            with target.write(store_timeout()) as conn:
                if conn.scalar(select(saved_views.c.name).where(saved_views.c.name == view["name"])) is None:
                    conn.execute(insert(saved_views).values(**view))
    for experiment in sorted(touched):
        with target.write(store_timeout()) as conn:
            report.renamed += [(experiment, *names) for names in _settle_names(conn, experiment)]
    target.checkpoint()
    return report


def _known_attempts(selection: Selection, target: Database) -> list[Row[Any]]:
    """The target's record of those of the chosen trials' attempts that it has."""
    uids = selection.conn.scalars(select(attempts.c.uid).join(trials).where(selection.condition)).all()
    query = select(*attempts.c["uid", "applied", "heartbeat_at", "ended_at"])
    with target.read() as conn:
        parts = (uids[start : start + _LOOKUP_SIZE] for start in range(0, len(uids), _LOOKUP_SIZE))
        return [attempt for part in parts for attempt in conn.execute(query.where(attempts.c.uid.in_(part)))]


def _sweeps_and_rules(selection: Selection, is_whole: bool) -> list[tuple[Table, str | None, dict[str, Any]]]:
    """Each row's table, its experiment's name, and its other values."""
    return [
        (
            table,
            selection.experiments.get(row.experiment_id),
            {k: v for k, v in row._asdict().items() if k not in ("id", "experiment_id")},
        )
        for table in (sweeps, alert_rules)
        for row in selection.conn.execute(select(table))
        if is_whole or (selection.trial_ids is None and row.experiment_id in selection.experiments)
    ]


def _add_missing(conn: Connection, rows: Sequence[tuple[Table, str | None, dict[str, Any]]]) -> None:
    """An experiment that is a sweep already keeps its own."""
    for table, experiment, values in rows:
        id = experiment and experiment_named(Session(conn), experiment).id
        alike = select(table).where(table.c.experiment_id.is_not_distinct_from(id))
        if not conn.execute(
            alike if table is sweeps else alike.where(table.c.condition == values["condition"])
        ).first():
            conn.execute(insert(table).values(experiment_id=id, **values))


def _needs_format_0003(conn: Connection) -> bool:
    o = openings.c
    has_verdict = (o.role == FOLLOW_UP) & (attempts.c.kind != events.LATE) | o.redoes.is_not(None)
    judged = exists().where(o.attempt_id == attempts.c.id, has_verdict)
    corrected = exists().where(supersessions.c.whole_seq.is_not(None))
    return has_format_0003(conn) and bool(conn.scalar(select(judged | corrected | exists().select_from(forks))))


def _target_uids(selection: Selection, target: Database, known: Container[str]) -> dict[str, str]:
    """Source uid to target uid, for trials whose uid may mean a different trial in the target.

    A uid that is made from W&B's id is the same in every store. It means one trial only where the configs agree.
    """
    conn, target_uids = selection.conn, {}
    is_made = ~exists().where(attempts.c.uid == trials.c.uid)
    made = conn.execute(select(trials.c.id, trials.c.uid).where(selection.condition, is_made)).all()
    with target.read() as target_conn:
        for trial_id, uid in made:
            own = conn.scalars(
                select(attempts.c.uid).where(attempts.c.trial_id == trial_id).order_by(attempts.c.id)
            ).all()
            if shared := [attempt for attempt in own if attempt in known]:
                target_uids[uid] = (
                    target_conn.scalar(select(trials.c.uid).join(attempts).where(attempts.c.uid == shared[0])) or uid
                )
            elif _config_digest(target_conn, uid) not in (None, _config_digest(conn, uid)):
                target_uids[uid] = own[0]
    return target_uids


def _config_digest(conn: Connection, uid: str) -> str | None:
    current = trials.c.uid == uid, configs.c.number == trials.c.config_number
    found = conn.execute(select(configs.c.json, configs.c.exact).join(trials).where(*current)).first()
    return found and masked_digest(from_json(*found))


def _all_events(
    selection: Selection, applied: Mapping[str, int], uids: Mapping[str, str], copied: Mapping[int, int]
) -> Stream:
    conn = selection.conn
    used = experiments.c.id.in_(select(trials.c.experiment_id).where(selection.condition))
    for experiment in conn.execute(select(experiments).where(used).order_by(experiments.c.id)).all():
        names = key_names(conn, experiment.id)
        chosen_trials = select(trials).where(trials.c.experiment_id == experiment.id, selection.condition)
        for trial in conn.execute(chosen_trials.order_by(trials.c.id)).all():
            uid = uids.get(trial.uid, trial.uid)
            yield from trial_events(conn, experiment, trial, uid, names, applied, copied.get(trial.id, 0))


def _without_false_crashes(stream: Stream, heard: Mapping[str, int], journals: Container[str]) -> Stream:
    """In a copy of a live store the journals have no writers, so its running attempts are taken for dead there."""
    for attempt, seq, event in stream:
        crashed = type(event) is events.Ended and event.ended_by == events.RECOVERY
        if not (crashed and (attempt in journals or heard.get(attempt, 0) > event.at)):
            yield attempt, seq, event


def _settle_names(conn: Connection, experiment: str) -> list[tuple[str, str]]:
    """Name the merged trials by a rule that ignores the order of merging. Unmerged trials keep their names.

    Of trials with the same name, the first to start keeps it, and the others become `name-2` and so on.
    """
    first_attempt = select(func.min(attempts.c.uid)).where(attempts.c.trial_id == trials.c.id).scalar_subquery()
    query = select(trials.c.started_at, first_attempt, trials.c.id, trials.c.name, trials.c.merged_name).join(
        experiments
    )
    found = sorted(map(tuple, conn.execute(query.where(experiments.c.name == experiment))))
    namer = Namer(name for *_, name, former_name in found if former_name is None)
    merged = [(id, name, former_name) for *_, id, name, former_name in found if former_name is not None]
    settled = {id: namer.take(former_name) for id, _, former_name in merged if former_name not in namer.taken}
    settled |= {id: namer.take(former_name) for id, _, former_name in merged if id not in settled}
    moving = [id for id, name, _ in merged if name != settled[id]]
    for names in ({id: os.urandom(16).hex() for id in moving}, settled) if moving else ():  # Two may swap names.
        conn.execute(_RENAME, [{"its_id": id, "name": names[id]} for id in moving])
    return [(former_name, settled[id]) for id, _, former_name in merged if settled[id] != former_name]
