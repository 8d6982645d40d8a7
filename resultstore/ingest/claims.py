"""What a claim on a queued trial means for the trial's attempts.

A claim is an attempt, whose `Opening.claim` is its own uid. Those that a worker opens under it have that uid too.
"""

from collections.abc import Iterator, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from resultstore.core.statuses import CRASHED, FOLLOW_UP, TRAINING
from resultstore.ingest import lifecycle
from resultstore.journal import events
from resultstore.storage.models import Attempt, Opening, Trial

_KEPT = (events.Started, events.Message, events.Failed, events.Printed, events.Sampled)


def as_training(session: Session, trial: Trial, uid: str, started: events.Started) -> events.Started:
    """A claim is there to train, and so is the first launch under it. Later ones are judged as any are."""
    if not started.claim or started.kind != events.RUN or started.joins:
        return started
    ranks = select(Attempt.rank).join(Opening).where(Attempt.trial_id == trial.id, Opening.claim == started.claim)
    others = ranks.where(Attempt.kind == events.RUN, Attempt.uid != started.claim)
    earlier = set() if uid == started.claim else set(session.scalars(others))
    rank = (started.provenance or {}).get("rank")
    is_first = not earlier or (rank is not None and earlier.isdisjoint((None, rank)))
    return started._replace(role=TRAINING) if is_first else started


def starts_over(started: events.Started) -> bool:
    """Whether steps that it does not give are counted from the start, so that it goes back over the stored ones."""
    is_plain = started.if_exists == "auto" and started.resume_from is None and not (started.joins or started.fork_from)
    return bool(started.claim) and started.role == TRAINING and is_plain


def admit(session: Session, trial: Trial, new: Opening, is_copy: bool) -> None:
    """For a new attempt under a claim. Only the latest claim holds the trial."""
    attempt = new.attempt
    if trial.num_attempts == 1:
        return
    found = select(Opening).join(Attempt).where(Attempt.trial_id == trial.id, Opening.claim.is_not(None))
    everyone = session.scalars(found).all()
    claims = [one for one in everyone if one.claim == one.attempt.uid]
    for claim in claims:
        if claim.claim == new.claim and claim is not new and attempt.kind == events.RUN:
            _step_aside(trial, claim, new)
    if claims and not is_copy:
        latest = max(claims, key=lambda one: lifecycle.start(one.attempt))
        taken_at = lifecycle.start(latest.attempt)
        if new.claim != latest.claim:
            attempt.skew = min(attempt.skew, taken_at - 2 - attempt.started_at)
        for other in (one.attempt for one in everyone if one.claim != latest.claim):
            if other.ended_at is None or other.ended_by == events.IDLE:  # An idle worker could go on.
                other.status = CRASHED if other.ended_at is None else other.status
                other.ended_by, other.ended_at = events.TAKEN_OVER, taken_at - 1 - other.skew
    session.flush()


def _step_aside(trial: Trial, claim: Opening, new: Opening) -> None:
    """An agent's attempt stands for the training only until that opens one. It then is just the lease, in no view."""
    lease = claim.attempt
    if lease.kind == events.RUN and lease.base_step is None:
        if new.attempt.number == lease.number + 1:
            trial.num_attempts = new.attempt.number = new.generation = lease.number
        lease.kind, lease.number, claim.role = events.LATE, 0, FOLLOW_UP


def fenced(attempt: Attempt, batch: Sequence[events.Numbered]) -> Iterator[events.Numbered]:
    """The events of a worker that has lost its trial. What it has logged since is kept, as superseded."""
    for seq, event in events.one_by_one(batch):
        is_late = event.at > (attempt.ended_at or 0)
        if isinstance(event, events.Result | events.Joined) and is_late:
            event = events.Result(event.at, event.step, event.values, superseded=True)
        elif isinstance(event, events.Attached) and is_late:
            event = event._replace(superseded=True, replaces=False)
        elif isinstance(event, events.Ended | events.Reopened) or (is_late and not isinstance(event, _KEPT)):
            event = events.Heartbeat(attempt.started_at)
        yield seq, event
