"""What a trial's attempts mean together: its status, and whose results a resume supersedes.

Attempts are put in order by the store's clock, which is an attempt's own clock plus its `skew`.
"""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from resultstore.core.statuses import CRASHED, HEARTBEAT_SECONDS, STALE_MICROSECONDS, WORST_FIRST
from resultstore.core.values import MAX_EXACT_INT
from resultstore.journal.events import RUN
from resultstore.storage.models import Attempt, Trial
from resultstore.storage.writing.supersession import EVERY_KEY, Cut

_EVERY_STEP = -MAX_EXACT_INT - 1
_MISSED_HEARTBEATS = 3 * HEARTBEAT_SECONDS * 10**6

Stops = dict[Attempt, float]


def settle_status(trial: Trial, runs: Sequence[Attempt], ranks: Collection[Attempt], now: int) -> None:
    """Set the status as it is now, and as it will be if no more heartbeats come."""
    trial.status = status(runs, ranks, now - STALE_MICROSECONDS)
    trial.heartbeat_at = max((run.heartbeat_at for run in runs if run.ended_at is None), default=None)
    trial.silent_status = trial.status if trial.heartbeat_at is None else status(runs, ranks, trial.heartbeat_at + 1)


def status(runs: Sequence[Attempt], ranks: Collection[Attempt], silent_before: int) -> str:
    """The worst status among the latest attempt, the `ranks` of its launch, and those that overlap it."""
    latest = max(runs, key=lambda run: (start(run), run.number))
    statuses = []
    for run in runs:
        silent = run.ended_at is None and run.heartbeat_at < silent_before
        concurrent = last_heard(run) > start(latest) if silent else overlaps(run, latest)
        if run is latest or run in ranks or (concurrent and not _replaced(run, latest)):
            statuses.append(CRASHED if silent else run.status)
    return min(statuses, key=WORST_FIRST.index)


def start(attempt: Attempt) -> int:
    return attempt.started_at + attempt.skew


def stops(attempts: Sequence[Attempt]) -> Stops:
    """When each attempt stopped, or infinity. They are given in the order in which they started.

    One that died where no recovery could see it has stopped once it has missed heartbeats, or its rank starts again.
    """
    now = max(map(last_heard, attempts), default=0)
    latest_of_rank = {attempt.rank: attempt for attempt in attempts if attempt.kind == RUN}
    found: Stops = {}
    for attempt in attempts:
        again = latest_of_rank.get(attempt.rank, attempt)
        if attempt.ended_at is not None:
            found[attempt] = attempt.ended_at + attempt.skew
        elif last_heard(attempt) < now - _MISSED_HEARTBEATS or (again is not attempt and _replaced(attempt, again)):
            found[attempt] = last_heard(attempt)
        else:
            found[attempt] = math.inf
    return found


def stopped_before(earlier: Attempt, later: Attempt, stops: Stops) -> bool:
    """A late addition needs no entry in `stops`."""
    stop = stops.get(earlier, start(earlier))
    return stop <= start(later) and (start(earlier), earlier.id) < (start(later), later.id)


def last_heard(attempt: Attempt) -> int:
    return max(attempt.heartbeat_at, attempt.ended_at or 0) + attempt.skew


def overlaps(earlier: Attempt, later: Attempt) -> bool:
    return earlier.ended_at is None or earlier.ended_at + earlier.skew > start(later)


def are_ranks(attempt: Attempt, other: Attempt) -> bool:
    return attempt.rank is not None and other.rank is not None and attempt.rank != other.rank


def resume(attempt: Attempt, cut: Cut) -> None:
    """Note that the attempt goes on from a checkpoint."""
    step = cut.get(EVERY_KEY) if isinstance(cut, dict) else cut
    if isinstance(cut, dict) or attempt.resume_cuts:
        attempt.resume_cuts = _with_cut(json.dumps(own_cuts(attempt)), cut)
    if step is not None:
        attempt.previous_step = step
        attempt.resume_from = step if attempt.resume_from is None else min(attempt.resume_from, step)


def own_cuts(attempt: Attempt) -> list[Cut]:
    """The cuts that the attempt applies to earlier attempts."""
    if attempt.replaces:
        return [_EVERY_STEP]
    return parse_cuts(attempt.resume_cuts) or ([] if attempt.resume_from is None else [attempt.resume_from])


def parse_cuts(cuts: str | None) -> list[Cut]:
    return json.loads(cuts) if cuts else []


def take_new_cuts(
    attempts: Sequence[Attempt], stops: Stops, changed: Attempt | None
) -> Iterator[tuple[Attempt, Attempt, Cut]]:
    """(earlier, resumed, cut) for the cuts that are new, given that one attempt changed, or any. Each is given once."""
    launches = Counter[object]()
    launch = {}
    in_order = sorted(attempts, key=start)
    for attempt in in_order:
        alike = attempt.rank, str(own_cuts(attempt))
        launches[alike] += attempt.kind == RUN
        launch[attempt.id] = launches[alike]
    for resumed in in_order:
        if not (cuts := own_cuts(resumed)):
            continue
        for earlier in attempts if changed is None or changed is resumed else [changed]:
            if not stopped_before(earlier, resumed, stops):
                continue
            # A quick rank can finish before a slow one of the same launch has opened.
            if are_ranks(earlier, resumed) and own_cuts(earlier) == cuts and launch[earlier.id] >= launch[resumed.id]:
                continue
            for cut in cuts:
                if isinstance(cut, int):
                    if earlier.superseded_after is None or cut < earlier.superseded_after:
                        earlier.superseded_after = cut
                        yield earlier, resumed, cut
                elif cut not in parse_cuts(earlier.superseded_cuts):
                    earlier.superseded_cuts = _with_cut(earlier.superseded_cuts, cut)
                    yield earlier, resumed, cut


def _with_cut(cuts: str | None, cut: Cut) -> str:
    return json.dumps([*(known for known in parse_cuts(cuts) if known != cut), cut], sort_keys=True)


def _replaced(earlier: Attempt, later: Attempt) -> bool:
    """Whether a rank has started again with no word from its last attempt since."""
    same_rank = earlier.rank is not None and earlier.rank == later.rank
    return same_rank and earlier.heartbeat_at + earlier.skew <= start(later)
