"""Decide which trial an opening attempt belongs to."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, bindparam, exists, func, select
from sqlalchemy.orm import Session

from resultstore.core.statuses import FOLLOW_UP, PENDING, TERMINATED
from resultstore.errors import TrialExistsError
from resultstore.ingest import configs, forks
from resultstore.journal.events import EXPERIMENT, NAME, Started
from resultstore.storage.equal_configs import equal_to
from resultstore.storage.models import Attempt, Config, Edit, Experiment, Trial
from resultstore.storage.source_ids import with_source_id
from resultstore.storage.writing.supersession import would_supersede

CHOICES = 'Choose with if_exists="append", "replace", "new" or "error", or pass resume_from.'
_NAMED_KEYS = 10
_WITH_UID = select(Trial).where(Trial.uid == bindparam("uid"))


class Choice(NamedTuple):
    name: str
    trial: Trial | None = None  # None: create it.
    notice: str | None = None
    experiment: str | None = None  # For a new trial whose experiment has been renamed since it opened.


def choose(session: Session, attempt: str, started: Started, strict: bool) -> Choice:
    """Reads only. Where nobody waits to be told (`strict` is false), "error" takes a new name instead."""
    uid, name = started.settled or (attempt, started.trial)
    # The attempt that it joins may have left the trial that was settled.
    known = session.scalar(select(Trial).join(Attempt).where(Attempt.uid == started.joins)) if started.joins else None
    known = known or session.scalar(_WITH_UID, {"uid": uid})
    if (
        not known
        and started.source_id
        and (id := session.scalar(with_source_id(started.experiment, started.source_id)))
    ):
        known = session.get(Trial, id)
    if known:
        return Choice(known.name, known)
    if strict and started.fork_from:
        forks.check(session, started, started.fork_from)
    experiment_id = session.scalar(select(Experiment.id).where(Experiment.name == started.experiment))
    named = None if experiment_id is None else trial_named(session, experiment_id, name)
    if started.settled:
        return Choice(free_name(session, named.experiment_id, name) if named else name)
    described = f"Trial {name!r} exists in experiment {started.experiment!r}"
    if named and started.if_exists in ("append", "replace"):
        return Choice(name, named)
    if named and started.if_exists == "error" and strict:
        raise TrialExistsError(f"{described}. Use another name, or delete that trial.")
    if started.if_exists in ("auto", "append", "replace") and (continued := _continued(session, started, named)):
        return continued
    if experiment_id is None and (renamed := _renamed_experiment(session, started)):
        taken = trial_named(session, renamed.id, name)
        return Choice(free_name(session, renamed.id, name) if taken else name, experiment=renamed.name)
    if named is None:
        return Choice(name)
    name = free_name(session, named.experiment_id, name)
    cause = "" if started.if_exists == "error" else " with another config or logdir"
    notice = f"{described}{cause}, so these results go to {name!r}. {CHOICES}"
    return Choice(name, None, None if started.if_exists == "new" or started.fork_from else notice)


def free_name(session: Session, experiment_id: int, requested: str) -> str:
    family = select(func.count()).where(Trial.experiment_id == experiment_id, Trial.requested_name == requested)
    number = max(session.scalar(family) or 0, 1) + 1
    while trial_named(session, experiment_id, f"{requested}-{number}"):
        number += 1
    return f"{requested}-{number}"


def trial_named(session: Session, experiment_id: int, name: str) -> Trial | None:
    return session.scalar(select(Trial).where(Trial.experiment_id == experiment_id, Trial.name == name))


def _has_checkpoint(started: Started) -> bool:
    cut = started.resume_from
    return cut is not None and (max(cut.values()) if isinstance(cut, dict) else cut) > 0


def _edited_since(started: Started, *fields: str) -> ColumnElement[bool]:
    """Whether a trial was edited after this attempt had opened, whose journal has only now arrived."""
    later = Edit.updated_at > started.at + (started.skew or 0)
    return exists().where(Edit.trial_id == Trial.id, Edit.field.in_(fields), later)


def _renamed_experiment(session: Session, started: Started) -> Experiment | None:
    if started.copied or started.skew is None:
        return None
    left = Trial.opened_in == started.experiment, _edited_since(started, EXPERIMENT)
    return session.scalar(select(Experiment).join(Trial).where(*left).limit(1))


def _candidates(started: Started, named: Trial | None) -> Select[Trial]:
    """The trials that were opened under this name, ordered by their last write, latest first."""
    has_name = Trial.requested_name == started.trial
    # One that a user has renamed or moved is skipped, unless its job clearly continues.
    goes_on = started.if_exists == "append" or _has_checkpoint(started)
    chosen = has_name & (Trial.opened_in == started.experiment)
    if not goes_on:
        chosen &= _edited_since(started, NAME, EXPERIMENT)
    if named:
        chosen |= has_name & (Trial.experiment_id == named.experiment_id) & Trial.opened_in.is_(None)
        chosen |= Trial.id == named.id
    if started.fork_from:
        chosen &= forks.is_same(started.fork_from)
    return select(Trial).where(chosen).order_by(Trial.recency.desc(), Trial.id.desc())


def _continued(session: Session, started: Started, named: Trial | None) -> Choice | None:
    if named and named.status == PENDING:
        return Choice(named.name, named)
    alike = candidates = _candidates(started, named)
    if started.config is not None and started.if_exists == "auto":
        among = Trial.id.in_(candidates.with_only_columns(Trial.id).order_by(None).correlate(None))
        is_equal = equal_to(session.connection(), started.config, among)
        alike = alike.where(exists().where(Config.trial_id == Trial.id, is_equal))
    same = session.scalar(alike.where(Trial.logdir.is_not_distinct_from(started.logdir)).limit(1))
    has_only_a_name = started.config is None and started.logdir is None
    goes_on = started.resume_from is not None or started.if_exists != "auto" or started.role == FOLLOW_UP
    if not same and (goes_on or has_only_a_name):
        same = session.scalar(alike.limit(1))
    if same is None:
        return _nearest(session, started, list(session.scalars(candidates))) if _has_checkpoint(started) else None
    return Choice(same.name, same)


def _nearest(session: Session, started: Started, candidates: list[Trial]) -> Choice | None:
    """The trial with the closest config, for a resume whose config is new, as when it holds the checkpoint's path."""
    if not candidates or started.resume_from is None:
        return None
    conn = session.connection()
    differences = {trial: configs.differing_keys(conn, trial, started.config or {}) for trial in candidates}
    trial = min(candidates, key=lambda trial: len(differences[trial]))
    if trial.status == TERMINATED and would_supersede(conn, trial.experiment_id, trial.id, started.resume_from):
        return None
    keys = differences[trial]
    more = f" and {len(keys) - _NAMED_KEYS} more keys" if len(keys) > _NAMED_KEYS else ""
    notice = (
        f"This resume continues trial {trial.name!r} of experiment {started.experiment!r}, whose config differs in "
        f'{", ".join(map(repr, keys[:_NAMED_KEYS]))}{more}. To start another trial, pass if_exists="new".'
    )
    return Choice(trial.name, trial, notice)
