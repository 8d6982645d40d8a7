"""Copy other stores in, and copy this one out."""

import itertools
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection, func, select, update

from resultstore.admin import access
from resultstore.admin.replay import Stream, trial_events
from resultstore.db.backends import database_at
from resultstore.db.database import Database, patience
from resultstore.db.location import locate
from resultstore.db.sqlite import SQLiteDatabase
from resultstore.errors import InvalidValueError
from resultstore.ingest.applier import Applier
from resultstore.ingest.bulk import apply_stream
from resultstore.ingest.recovery import waiting_journals
from resultstore.journal import events
from resultstore.storage import versions
from resultstore.storage.models import attempts, experiments, trials
from resultstore.storage.rows import key_names


@dataclass
class MergeReport:
    trials: int = 0  # In the stores that were merged.
    results: int = 0  # New to this store.
    # (experiment, the name that it had, its name here) for each trial that shares its name with a different one.
    renamed: list[tuple[str, str, str]] = field(default_factory=list)


def merge(target: Database, sources: Iterable[Database]) -> MergeReport:
    access.before_writing(target)
    report, applier = MergeReport(), Applier(target)
    touched = set()
    for source in sources:
        if source.location == target.location:
            raise InvalidValueError(f"{source.location} is the store being merged into. Name only the others.")
        with source.read() as conn:
            report.trials += conn.scalar(select(func.count(trials.c.id))) or 0
            for _, outcome in apply_stream(applier, _but_false_crashes(target, _all_events(conn)), patience()):
                report.results += outcome.new_results
                touched.add(outcome.experiment)
    for experiment in sorted(touched):
        with target.write(patience()) as conn:
            report.renamed += [(experiment, *names) for names in _settle_names(conn, experiment)]
    target.checkpoint()
    return report


def backup(database: Database, destination: str | os.PathLike[str]) -> Path:
    """One SQLite file, which appears whole or not at all."""
    path = locate(destination).path
    if path is None:
        raise InvalidValueError("A backup is a file. To copy into PostgreSQL, use `resultstore merge`.")
    if os.path.lexists(path):
        raise InvalidValueError(f"{path} exists, and a backup never overwrites. Choose another name.")
    with database.translating():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".backup-") as folder:
            draft = Path(folder, path.name)
            if isinstance(database, SQLiteDatabase):
                database.copy_to(draft)
            else:
                copy = database_at(locate(draft))
                versions.prepare(copy, patience())
                merge(copy, [database])
                copy.close()
            draft.replace(path)
    return path


def _all_events(conn: Connection) -> Stream:
    for experiment in conn.execute(select(experiments).order_by(experiments.c.id)).all():
        names = key_names(conn, experiment.id)
        for trial in conn.execute(
            select(trials).where(trials.c.experiment_id == experiment.id).order_by(trials.c.id)
        ).all():
            yield from trial_events(conn, experiment, trial, names)


def _but_false_crashes(target: Database, stream: Stream) -> Stream:
    """In a copy of a live store the journals have no writers, so its running attempts are taken for dead there."""
    with target.read() as conn:
        unended = select(attempts.c.uid, attempts.c.heartbeat_at).where(attempts.c.ended_at.is_(None))
        heard = {uid: at for uid, at in conn.execute(unended)}
    journals = waiting_journals(target.location)
    for attempt, seq, event in stream:
        crashed = type(event) is events.Ended and event.ended_by == events.RECOVERY
        if not (crashed and (attempt in journals or heard.get(attempt, 0) > event.at)):
            yield attempt, seq, event


def _settle_names(conn: Connection, experiment: str) -> list[tuple[str, str]]:
    """Name the merged trials by a rule that ignores the order of merging. The store's own keep their names.

    Of those that had one name, the first to start keeps it, and the others become `name-2` and so on.
    """
    first_attempt = select(func.min(attempts.c.uid)).where(attempts.c.trial_id == trials.c.id).scalar_subquery()
    query = select(trials.c.started_at, first_attempt, trials.c.id, trials.c.name, trials.c.merged_name).join(
        experiments
    )
    found = sorted(map(tuple, conn.execute(query.where(experiments.c.name == experiment))))
    taken = {name for *_, name, had in found if had is None}
    merged = [(id, name, had) for *_, id, name, had in found if had is not None]
    settled: dict[int, str] = {}
    for id, _, had in merged:
        if had not in taken:
            taken.add(settled.setdefault(id, had))
    for id, _, had in merged:
        if id not in settled:
            settled[id] = next(name for number in itertools.count(2) if (name := f"{had}-{number}") not in taken)
            taken.add(settled[id])
    moving = [id for id, name, _ in merged if name != settled[id]]
    for names in ({id: os.urandom(16).hex() for id in moving}, settled):  # Two may swap names.
        for id in moving:
            conn.execute(update(trials).where(trials.c.id == id).values(name=names[id]))
    return [(had, settled[id]) for id, _, had in merged if settled[id] != had]
