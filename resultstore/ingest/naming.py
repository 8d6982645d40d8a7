"""Decide which trial an opening attempt belongs to."""

from typing import NamedTuple

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from resultstore.core.cells import config_digest
from resultstore.core.statuses import PENDING, TERMINATED
from resultstore.errors import TrialExistsError
from resultstore.journal.events import Started
from resultstore.storage.models import Attempt, Config, Experiment, Trial

_CHOICES = 'Choose with if_exists="append", "replace", "new" or "error", or pass resume_from.'


class Choice(NamedTuple):
    name: str
    trial: Trial | None = None  # None: create it.
    notice: str | None = None


def choose(session: Session, started: Started, strict: bool) -> Choice:
    """Reads only. Where nobody waits to be told (`strict` is false), "error" takes a new name instead."""
    if started.joins:
        joined = session.scalar(select(Trial).join(Attempt).where(Attempt.uid == started.joins))
        if joined:
            return Choice(joined.name, joined)
    experiment_id = session.scalar(select(Experiment.id).where(Experiment.name == started.experiment))
    named = None if experiment_id is None else _named(session, experiment_id, started.trial)
    if named is None:
        return Choice(started.trial)
    if started.if_exists in ("append", "replace"):
        return Choice(named.name, named)
    described = f"Trial {named.name!r} exists in experiment {started.experiment!r}"
    if started.if_exists == "error" and strict:
        raise TrialExistsError(f"{described}. Use another name, or delete that trial.")
    if started.if_exists == "auto" and (same := _continued(session, started, named)):
        notice = None
        if same.status == TERMINATED and started.resume_from is None:
            notice = (
                f"Trial {same.name!r} of experiment {started.experiment!r} has finished; "
                f"these results are appended to it. {_CHOICES}"
            )
        return Choice(same.name, same, notice)
    name = free_name(session, named.experiment_id, started.trial)
    cause = "" if started.if_exists == "error" else " with another config or logdir"
    notice = f"{described}{cause}, so these results go to {name!r}. {_CHOICES}"
    return Choice(name, None, None if started.if_exists == "new" else notice)


def free_name(session: Session, experiment_id: int, requested: str) -> str:
    family = select(func.count()).where(Trial.experiment_id == experiment_id, Trial.requested_name == requested)
    number = max(session.scalar(family) or 0, 1) + 1
    while _named(session, experiment_id, f"{requested}-{number}"):
        number += 1
    return f"{requested}-{number}"


def _named(session: Session, experiment_id: int, name: str) -> Trial | None:
    return session.scalar(select(Trial).where(Trial.experiment_id == experiment_id, Trial.name == name))


def _continued(session: Session, started: Started, named: Trial) -> Trial | None:
    """The trial that "auto" appends to: the named one, or one that was renamed away from it."""
    if named.status == PENDING:
        return named
    family = (Trial.requested_name == started.trial) & (Trial.experiment_id == named.experiment_id)
    query = select(Trial).where(family | (Trial.id == named.id)).order_by(Trial.id != named.id, Trial.id)
    if started.config is not None:
        had_config = exists().where(Config.trial_id == Trial.id, Config.digest == config_digest(started.config))
        query = query.where(had_config)
    same = session.scalar(query.where(Trial.logdir.is_not_distinct_from(started.logdir)).limit(1))
    if same or started.resume_from is None:
        return same
    return session.scalar(query.limit(1)) or named
