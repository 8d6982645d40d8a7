"""What a trial's attempts mean together: its status, and whose results a resume supersedes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from resultstore.core.statuses import CRASHED, HEARTBEAT_SECONDS, STALE_MICROSECONDS, WORST_FIRST
from resultstore.core.values import MAX_EXACT_INT
from resultstore.journal.events import RUN
from resultstore.storage.models import Attempt, Trial

_EVERY_STEP = -MAX_EXACT_INT - 1
_MISSED_HEARTBEATS = 3 * HEARTBEAT_SECONDS * 10**6


def settle_status(trial: Trial, attempts: Sequence[Attempt], now: int) -> None:
    """Set the status as it is now, and as it will be if no more heartbeats come."""
    runs = [attempt for attempt in attempts if attempt.kind == RUN]
    if not runs:
        return
    trial.started_at = min(run.started_at for run in runs)
    trial.status = _status(runs, now - STALE_MICROSECONDS)
    trial.heartbeat_at = max((run.heartbeat_at for run in runs if run.ended_at is None), default=None)
    trial.silent_status = trial.status if trial.heartbeat_at is None else _status(runs, trial.heartbeat_at + 1)


def _status(runs: list[Attempt], silent_before: int) -> str:
    """The worst status among the latest attempt and those that overlap it."""
    latest = max(runs, key=lambda run: (run.started_at, run.number))
    statuses = []
    for run in runs:
        silent = run.ended_at is None and run.heartbeat_at < silent_before
        end = run.heartbeat_at if silent else run.ended_at
        if run is latest or (not _replaced(run, latest) and (end is None or end > latest.started_at)):
            statuses.append(CRASHED if silent else run.status)
    return min(statuses, key=WORST_FIRST.index)


def _replaced(earlier: Attempt, later: Attempt) -> bool:
    """Whether a rank has started again with no word from its last attempt since."""
    return earlier.rank is not None and earlier.rank == later.rank and earlier.heartbeat_at <= later.started_at


def are_ranks(one: Attempt, other: Attempt) -> bool:
    return one.rank is not None and other.rank is not None and one.rank != other.rank


def cuts(changed: Attempt, attempts: Sequence[Attempt], now: int) -> Iterator[tuple[Attempt, int]]:
    """The attempts whose results past a step are newly superseded, given that one attempt changed."""
    launches = Counter[object]()
    launch = {}
    for attempt in sorted(attempts, key=lambda attempt: attempt.started_at):
        launches[attempt.rank, _cut(attempt)] += attempt.kind == RUN
        launch[attempt.id] = launches[attempt.rank, _cut(attempt)]
    for other in attempts:
        for resumed, earlier in ((changed, other), (other, changed)):
            step = _cut(resumed)
            if step is None or other is changed or not _stopped_before(earlier, resumed, now):
                continue
            # A quick rank can finish before a slow one of the same launch has opened.
            if are_ranks(earlier, resumed) and _cut(earlier) == step and launch[earlier.id] >= launch[resumed.id]:
                continue
            if earlier.superseded_after is None or step < earlier.superseded_after:
                yield earlier, step


def _cut(attempt: Attempt) -> int | None:
    return _EVERY_STEP if attempt.replaces else attempt.resume_from


def _stopped_before(earlier: Attempt, later: Attempt, now: int) -> bool:
    if earlier.ended_at is not None:
        return earlier.ended_at <= later.started_at and (earlier.started_at, earlier.id) < (
            later.started_at,
            later.id,
        )
    # It died where no recovery could see it, such as on another host.
    silent = earlier.heartbeat_at < min(later.started_at, now - _MISSED_HEARTBEATS)
    return silent or _replaced(earlier, later)
