"""Link a trial to the one that it branches from."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session

from resultstore.core.statuses import FOLLOW_UP
from resultstore.errors import NotFoundError
from resultstore.journal.events import RUN, Started
from resultstore.storage.models import Attempt, Experiment, Fork, Opening, Trial, has_format_0003
from resultstore.storage.source_ids import with_source_id

COPIED = ("parent_attempt", "parent_name", "is_source_id", "step", "at")


def check(session: Session, started: Started, fork_from: Sequence[Any]) -> None:
    """Raise if the store lacks the parent."""
    name, _, is_source_id = fork_from
    if not has_format_0003(session.connection()):
        raise NotFoundError("This store's format has no forks. Run `resultstore upgrade`.")
    if _parent(session, started.experiment, name, is_source_id) is None:
        wanted = f"run with the id {name!r}" if is_source_id else f"trial {name!r}"
        raise NotFoundError(
            f"There is no {wanted} to fork from in experiment {started.experiment!r}, nor just one elsewhere. "
            "If it ran offline, run `resultstore sync` first."
        )


def add(session: Session, trial: Trial, attempt: Attempt, started: Started, is_live: bool) -> None:
    """A trial that is a fork already, or has results, stays as it is."""
    copied = (started.copied or {}).get("fork")
    if not (copied or started.fork_from) or trial.last_seq:
        return
    if session.get(Fork, trial.id) is not None:
        return
    fork = Fork(trial_id=trial.id, **copied or {})
    if not copied and started.fork_from:
        fork.parent_name, fork.step, fork.is_source_id = started.fork_from
        fork.at = attempt.started_at + attempt.skew
        parent = _link(session, fork, started.experiment)
        # A clock that was set during a run gives times in the future, though what has ended has come before.
        ended = select(func.max(Attempt.ended_at + Attempt.skew)).where(
            Attempt.trial_id == parent, Attempt.uid < attempt.uid
        )
        fork.at = max(fork.at, session.scalar(ended) or 0) if is_live else fork.at
    session.add(fork)
    session.flush()


def link_waiting(session: Session) -> None:
    """Link the forks that reached the store before their parents."""
    waiting = select(Fork, Experiment.name).join_from(Fork, Trial).join(Experiment).where(Fork.parent_attempt.is_(None))
    for fork, experiment in session.execute(waiting).all():
        _link(session, fork, experiment)
    session.flush()


def is_same(fork_from: Sequence[Any]) -> ColumnElement[bool]:
    """A condition on trials."""
    return exists().where(Fork.trial_id == Trial.id, Fork.parent_name == fork_from[0], Fork.step == fork_from[1])


def _link(session: Session, fork: Fork, experiment: str) -> int | None:
    """Returns the parent's id."""
    parent = _parent(session, experiment, fork.parent_name, fork.is_source_id)
    if parent is None or parent == fork.trial_id:
        return None
    # An attempt's uid finds the parent again after a rename, a move or a merge.
    is_training = (Attempt.kind == RUN) & Opening.role.is_distinct_from(FOLLOW_UP)
    is_earlier = Attempt.started_at + Attempt.skew <= fork.at
    query = select(Attempt.uid).outerjoin(Opening).where(Attempt.trial_id == parent)
    fork.parent_attempt = session.scalar(
        query.order_by(is_training.desc(), is_earlier.desc(), Attempt.number.desc()).limit(1)
    )
    return parent


def _parent(session: Session, experiment: str, name: str, is_source_id: bool) -> int | None:
    """The trial of that experiment, else the only one of that name in the store."""
    if is_source_id and (found := session.scalar(with_source_id(experiment, name))):
        return found
    named = select(Trial.id).where((Trial.source_id if is_source_id else Trial.name) == name)
    if found := session.scalar(named.join(Experiment).where(Experiment.name == experiment)):
        return found
    elsewhere = session.scalars(named.limit(2)).all()
    return elsewhere[0] if len(elsewhere) == 1 else None
