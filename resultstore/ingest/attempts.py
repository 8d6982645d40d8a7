"""Create an attempt, and its trial and experiment where they are new."""

import os

from sqlalchemy import Connection, bindparam, func, select
from sqlalchemy.orm import Session

from resultstore.core.statuses import FOLLOW_UP, PENDING, RUNNING, TERMINATED
from resultstore.db import dialect
from resultstore.db.database import Database
from resultstore.db.mounts import clock_lead
from resultstore.ingest import claims, forks, lifecycle, naming, openings
from resultstore.ingest.history import is_status_edit, opening_of
from resultstore.journal.events import CHILD, LATE, RUN, Batch, Started, now
from resultstore.storage import wide
from resultstore.storage.models import Attempt, Experiment, Opening, Trial, edits

PROVENANCE = ("host", "pid", "rank", "command", "cwd", "git_commit", "git_dirty", "job_id")
_ATTEMPTS = select(Attempt).where(Attempt.trial_id == bindparam("trial"))
_CORRECTED_AT = select(func.max(edits.c.updated_at)).where(edits.c.trial_id == bindparam("trial"), is_status_edit())
_NOT_UPGRADED = (
    "Trial {!r} has finished, and these results are appended to it. "
    "To tell reruns from evaluations, this store needs `resultstore upgrade`."
)


def start(
    database: Database, session: Session, batch: Batch, started: Started, awaited: bool, is_recorded: bool
) -> tuple[Experiment, Trial, Opening, str | None]:
    """Create an attempt. Returns (experiment, trial, the attempt's opening, notice for the user)."""
    conn, uid = session.connection(), batch.attempt
    choice, locked = naming.choose(session, uid, started, awaited), None
    while choice.trial and choice.trial is not locked and not dialect.is_sqlite(conn):
        # While the lock was awaited, the launch that this attempt belongs to may have left the trial.
        locked = session.get(Trial, choice.trial.id, with_for_update={"key_share": True}, populate_existing=True)
        choice = naming.choose(session, uid, started, awaited)
    trial = choice.trial
    if trial is None:
        experiment = experiment_named(session, choice.experiment or started.experiment)
        trial = new_trial(experiment, choice.name, uid, started)
        session.add(trial)
        session.flush()
    else:
        experiment = session.get_one(Experiment, trial.experiment_id)
    is_late, started = started.kind == LATE, claims.as_training(session, trial, uid, started)
    trial.num_attempts += not is_late
    if started.kind == RUN:
        trial.logdir = started.logdir or trial.logdir
    copied = started.copied or {}
    skew = copied.get("skew", 0) if started.skew is None else _skew(database, session, choice.trial, started, batch)
    number = _late_attempt_number(session, trial, started, is_recorded) if is_late else trial.num_attempts
    attempt = new_attempt(uid, trial, number, started, skew)
    if started.resume_from is not None:
        lifecycle.resume(attempt, started.resume_from)
    attempt.resume_cuts = copied.get("resume_cuts", attempt.resume_cuts)
    if claims.starts_over(started) and trial.last_seq:
        attempt.previous_step = 0
    session.add(attempt)
    session.flush()
    if started.fork_from and attempt.previous_step is None:
        attempt.previous_step = started.fork_from[1]
    stored = openings.new(attempt, started, not trial.config_number) if is_recorded else None
    if stored:
        session.add(stored)
        session.flush()
        if stored.claim:
            claims.admit(session, trial, stored, started.skew is None)
    if is_recorded:
        forks.add(session, trial, attempt, started, batch.live)
    elif trial.status == TERMINATED and started.if_exists == "auto" and started.resume_from is None:
        choice = choice._replace(notice=_NOT_UPGRADED.format(trial.name))
    return experiment, trial, opening_of(attempt, stored), choice.notice


def lock_names(conn: Connection, started: Started) -> None:
    dialect.lock_name(conn, f"resultstore trial {started.experiment}/{started.trial}")
    if started.settled:
        dialect.lock_name(conn, f"resultstore uid {started.settled[0]}")


def _skew(database: Database, session: Session, trial: Trial | None, started: Started, batch: Batch) -> int:
    """What to add to a logger's times to put them in order with the times of the trial's other attempts."""
    lead = database.clock_lead(session.connection())
    skew = (started.skew or 0) + lead
    if trial is None:
        return skew
    if started.kind == CHILD:  # It runs beside its parent, so its arrival tells nothing of their order.
        parent_start = session.scalar(select(Attempt.started_at + Attempt.skew).where(Attempt.uid == started.joins))
        return skew if parent_start is None else max(skew, parent_start + 1 - started.at)
    # A time in the future comes from a clock that was set during a run, and then only arrival can tell the order.
    future = now() + clock_lead(database.location.journal_folders[0]) + lead + 10**6
    rank = (started.provenance or {}).get("rank")
    for other in session.scalars(_ATTEMPTS, {"trial": trial.id}):
        # Another rank may have run at the same time, and only been quicker to reach the store.
        may_be_sibling = None not in (rank, other.rank) and rank != other.rank
        # This one may have waited for the store while a later launch got in.
        began_later = other.uid > batch.attempt and lifecycle.start(other) > started.at + skew
        if (heard := lifecycle.last_heard(other)) > future or (batch.live and not may_be_sibling and not began_later):
            skew = max(skew, heard + 1 - started.at)
    corrected = session.connection().scalar(_CORRECTED_AT, {"trial": trial.id})
    return max(skew, corrected + 1 - started.at) if corrected and corrected > future - 10**6 else skew


def _late_attempt_number(session: Session, trial: Trial, late: Started, is_recorded: bool) -> int:
    """The number of the attempt that a late result adds to: the attempt in `joins`, else the latest that trained."""
    if late.joins:
        return session.scalar(select(Attempt.number).where(Attempt.uid == late.joins)) or 0
    if not is_recorded or trial.num_attempts == 1:
        return trial.last_attempt or trial.num_attempts
    in_generation = func.coalesce(Opening.generation, Attempt.number) == trial.last_attempt
    query = (
        select(Attempt.number)
        .outerjoin(Opening)
        .where(Attempt.trial_id == trial.id, Attempt.kind != LATE, in_generation)
    )
    best_first = Opening.role.is_not_distinct_from(FOLLOW_UP), Attempt.base_step.is_(None), Attempt.number.desc()
    return session.scalar(query.order_by(*best_first).limit(1)) or trial.num_attempts


def experiment_named(session: Session, name: str) -> Experiment:
    """The experiment of this name, created if needed."""
    named = select(Experiment).where(Experiment.name == name)
    if experiment := session.scalar(named):
        return experiment
    if not dialect.is_sqlite(session.connection()):
        dialect.lock_name(session.connection(), "resultstore experiments")
        if experiment := session.scalar(named):
            return experiment
    gets_views = (session.scalar(select(func.count(Experiment.id))) or 0) < wide.AUTOMATIC_EXPERIMENTS
    experiment = Experiment(
        uid=os.urandom(8).hex(), name=name, key_revision=0, view_revision=-1 if gets_views else None
    )
    session.add(experiment)
    session.flush()
    return experiment


def new_attempt(uid: str, trial: Trial, number: int, started: Started, skew: int) -> Attempt:
    is_late, provenance = started.kind == LATE, started.provenance or {}
    return Attempt(
        uid=uid,
        trial_id=trial.id,
        number=number,
        kind=started.kind,
        applied=0,
        status=TERMINATED if is_late else RUNNING,
        started_at=started.at,
        heartbeat_at=started.at,
        ended_at=started.at if is_late else None,
        skew=skew,
        replaces=started.if_exists == "replace",
        **{name: provenance.get(name) for name in PROVENANCE},
    )


def new_trial(experiment: Experiment, name: str, uid: str, started: Started) -> Trial:
    copied = started.copied or {}
    return Trial(
        experiment_id=experiment.id,
        uid=started.settled[0] if started.settled else uid,
        name=name,
        requested_name=copied.get("requested_name", started.trial),
        status=PENDING,
        silent_status=PENDING,
        started_at=started.at,
        updated_at=started.at,
        epoch=started.at,
        revision="",
        num_attempts=0,
        num_results=0,
        num_failures=0,
        last_seq=0,
        last_attempt=0,
        config_number=0,
        merged_name=copied.get("merged_name"),
        logdir=started.logdir,
        opened_in=copied.get("opened_in", started.experiment if started.experiment != experiment.name else None),
    )
