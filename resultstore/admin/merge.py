"""Copy other stores in, and copy this one out."""

import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection, func, insert, select, update

from resultstore.admin.replay import Stream, trial_events
from resultstore.core.attachments import reading_from
from resultstore.db.backends import database_at
from resultstore.db.database import Database, patience
from resultstore.db.location import locate
from resultstore.db.sqlite import SQLiteDatabase
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.ingest.applier import Applier
from resultstore.ingest.background.recovery import waiting_journals
from resultstore.ingest.bulk import apply_stream
from resultstore.journal import events
from resultstore.query.selection import Selection, find_experiments
from resultstore.storage import contents, versions
from resultstore.storage.models import attempts, experiments, saved_views, trials
from resultstore.storage.rows import among, key_names


@dataclass
class MergeReport:
    trials: int = 0  # In the stores that were merged.
    results: int = 0  # New to this store.
    # (experiment, the name that it had, its name here) for each trial that shares its name with a different one.
    renamed: list[tuple[str, str, str]] = field(default_factory=list)


Choose = Callable[[Connection], Selection]


def merge(target: Database, sources: Iterable[Database], choose: Choose | None = None) -> MergeReport:
    report, applier = MergeReport(), Applier(target)
    touched = set()
    for source in sources:
        if source.location == target.location:
            raise InvalidValueError(f"{source.location} is the store being merged into. Name only the others.")
        with target.read() as conn:
            known = conn.execute(select(*attempts.c["uid", "applied", "heartbeat_at", "ended_at"])).all()
        applied = {attempt.uid: attempt.applied for attempt in known}
        heard = {attempt.uid: attempt.heartbeat_at for attempt in known if attempt.ended_at is None}
        with closing(source), source.read() as conn, reading_from(functools.partial(contents.read, conn)):
            selection = choose(conn) if choose else find_experiments(conn, None)
            report.trials += conn.scalar(select(func.count(trials.c.id)).where(selection.condition)) or 0
            stream = _but_false_crashes(_all_events(selection, applied), heard, waiting_journals(target.location))
            for _, outcome in apply_stream(applier, stream, patience()):
                report.results += outcome.new_results
                touched.add(outcome.experiment)
            views = [] if choose else conn.execute(select(saved_views)).mappings().all()
        for view in views:
            with target.write(patience()) as conn:
                if conn.scalar(select(saved_views.c.name).where(saved_views.c.name == view["name"])) is None:
                    conn.execute(insert(saved_views).values(**view))
    for experiment in sorted(touched):
        with target.write(patience()) as conn:
            report.renamed += [(experiment, *names) for names in _settle_names(conn, experiment)]
    target.checkpoint()
    return report


def backup(database: Database, destination: str | os.PathLike[str], choose: Choose | None = None) -> Path:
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
            if isinstance(database, SQLiteDatabase) and not choose:
                database.copy_to(draft)
            else:
                with closing(database_at(locate(draft))) as copy:
                    versions.prepare(copy, patience())
                    if not merge(copy, [database], choose).trials and choose:
                        raise NotFoundError("No trial is chosen, so there is nothing to back up. Check `where`.")
            draft.replace(path)
    return path


def _all_events(selection: Selection, applied: Mapping[str, int]) -> Stream:
    conn = selection.conn
    for experiment in conn.execute(select(experiments).where(among(experiments.c.id, selection.experiments))).all():
        names = key_names(conn, experiment.id)
        its = select(trials).where(trials.c.experiment_id == experiment.id, selection.condition)
        for trial in conn.execute(its.order_by(trials.c.id)).all():
            yield from trial_events(conn, experiment, trial, names, applied)


def _but_false_crashes(stream: Stream, heard: Mapping[str, int], journals: Container[str]) -> Stream:
    """In a copy of a live store the journals have no writers, so its running attempts are taken for dead there."""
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
