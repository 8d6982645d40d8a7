"""Judge a trial's launches in the order in which they started: which train, which go back, and which is a rerun.

The verdicts follow from what is stored, so they are the same in whatever order the journals arrived.
"""

import bisect
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from resultstore.core.key_meanings import is_counter
from resultstore.core.statuses import FOLLOW_UP, TERMINATED, TRAINING
from resultstore.ingest import lifecycle
from resultstore.ingest.history import History
from resultstore.journal.events import CHILD, RUN
from resultstore.storage.key_use import KeyUse
from resultstore.storage.models import Attempt, Opening

Launch = list[Opening]  # The ranks and workers of one job, and its loggers that opened again.

_INFERRING = ("auto", "new", "error")  # The others say what they want, or come from an import or an earlier release.
_CURVE = 3  # So many values of a key are more than a correction.
_COUNTED_ON = (
    "did not finish, and these results are counted on from its step {}. After loading a checkpoint, pass its step as "
    'resume_from. To start over, pass if_exists="replace".'
)
_LACKS_KEYS = (
    "logged {} as often as any key, and this job did not. So it counts as an evaluation of that trial, and the values "
    'that it gave again are superseded. To train with fewer keys, pass if_exists="new" or resume_from.'
)


class Verdict(NamedTuple):
    """The columns of an `Opening` that are judged."""

    role: str
    redoes: dict[str, int] | None
    follows: int
    generation: int


@dataclass
class Judgement:
    launches: list[Launch]
    stops: lifecycle.Stops
    verdicts: dict[Opening, Verdict] = field(default_factory=dict)
    leaving: list[Launch] = field(default_factory=list)  # The first rerun of a finished trial, and all after it.
    warnings: dict[Opening, str] = field(default_factory=dict)  # Each goes on from the trial's name.


class _Training(NamedTuple):
    """How a launch began to train. `firsts` is None where it said from where."""

    firsts: dict[str, int] | None = None  # The step that it first gave for each of the trial's usual keys.
    is_counted: bool = False
    is_stated: bool = False


def grouped(openings: Sequence[Opening]) -> list[Launch]:
    launches: list[Launch] = []
    by_uid: dict[str | None, Launch] = {}
    by_job: dict[str | None, tuple[Launch, set[int | None]]] = {}
    for opening in openings:
        attempt, launch = opening.attempt, by_uid.get(opening.joins)
        if launch is None:
            launch, ranks = by_job.get(opening.job, ([], set()))
            if not launch or attempt.rank in ranks:
                launch, ranks = [], set()
                launches.append(launch)
            if opening.job is not None:
                by_job[opening.job] = launch, ranks | {attempt.rank}
        launch.append(opening)
        by_uid[attempt.uid] = launch
    return launches


def launch_of(opening: Opening, launches: Sequence[Launch]) -> Launch:
    return next((launch for launch in launches if opening in launch), [opening])


def judge(history: History) -> Judgement:
    found = Judgement(grouped(history.openings), lifecycle.stops(history.attempts))
    past, roles = _Past(history, found.stops), {}
    for index, launch in enumerate(found.launches):
        first, redoes = launch[0], None
        training = _Training() if found.leaving else _training(history, launch, past)
        if training and training.firsts is not None:
            goes_back = past.has_reached(training.firsts)
            is_auto, start = first.if_exists == "auto", lifecycle.start(first.attempt)
            if is_auto and past.had_finished(start):
                if training.is_stated or training.is_counted or goes_back:
                    found.leaving = found.launches[index:]
            elif is_auto and training.is_counted:
                found.warnings |= {
                    one: _COUNTED_ON.format(one.attempt.base_step)
                    for one in launch
                    if one.attempt.base_step is not None
                }
            if past.stopped_at <= start and not found.leaving and (goes_back or not training.is_counted):
                redoes = training.firsts if goes_back else {}
        elif not training and history.own in launch and (lacking := _lacking_keys(history, past)):
            found.warnings[history.own] = _LACKS_KEYS.format(", ".join(map(repr, lacking)))
        for member in launch:
            trains = training and not _only_follows_up(member, first)
            roles[member] = (TRAINING, redoes) if trains else (FOLLOW_UP, None)
        past.add([member for member in launch if roles[member][0] == TRAINING], redoes)
    stops, leaving = sorted(found.stops.values()), {member for launch in found.leaving for member in launch}
    for opening, generation in _generations(found, history.openings, roles):
        follows = bisect.bisect_right(stops, lifecycle.start(opening.attempt)) if opening.if_exists else 0
        found.verdicts[opening] = Verdict(
            *roles[opening], follows, opening.generation if opening in leaving else generation
        )
    return found


def settle_status(history: History, launches: Sequence[Launch], now: int) -> None:
    """The trial has its training's status, unless a user has set another since that was last heard."""
    trial, runs = history.trial, history.deciding_runs
    if runs:
        trial.started_at = history.runs[0].attempt.started_at
    if corrected := _corrected_status(history, runs, math.inf):
        trial.status, trial.silent_status, trial.heartbeat_at = corrected, corrected, None
    elif runs:
        lifecycle.settle_status(trial, [one.attempt for one in runs], _ranks(launch_of(runs[-1], launches)), now)


def _corrected_status(history: History, runs: Sequence[Opening], before: float) -> str | None:
    corrected = [edit for edit in history.corrected_statuses if edit[0] <= before]
    return (
        corrected[-1][1]
        if corrected and all(lifecycle.last_heard(o.attempt) < corrected[-1][0] for o in runs)
        else None
    )


def _ranks(launch: Launch) -> list[Attempt]:
    """Each rank's latest attempt."""
    return list({one.attempt.rank: one.attempt for one in launch if one.job and one.attempt.kind == RUN}.values())


def _only_follows_up(member: Opening, first: Opening) -> bool:
    return member.stated_role == FOLLOW_UP and first.if_exists in _INFERRING and member.resumed_at is None


def _training(history: History, launch: Launch, past: "_Past") -> _Training | None:
    first = launch[0]
    if first.if_exists not in _INFERRING or first.resumed_at == 0 or not (usual := past.usual_keys()):
        return _Training()
    seen: dict[str, tuple[Opening, KeyUse]] = {}
    for member in launch:
        if _only_follows_up(member, first):
            continue
        for key, use in history.uses(member).items():
            if key in usual and (member.resumed_at is None or use.first_event < member.resumed_at):
                seen.setdefault(key, (member, use))
        is_stated = member.stated_role == TRAINING and member.resumed_at != 0
        if is_stated or len(seen) == len(usual):
            given = _given_steps(seen)
            return _Training(given, len(given) < len(seen), is_stated)
        if member.resumed_at is not None:
            return _Training()
    given = _given_steps(seen)
    # A training that failed in its first epoch may not have come to all of its keys.
    has_failed = any(
        one.attempt.status != TERMINATED and past.stops[one.attempt] < math.inf for one, _ in seen.values()
    )
    return _Training(given) if has_failed and past.starts_over(given) else None


def _lacking_keys(history: History, past: "_Past") -> list[str]:
    """For a follow-up that has ended with a curve of its own for some usual keys, a few of those that it lacks."""
    own, usual = history.own, past.usual_keys()
    if own.stated_role or own.attempt.ended_at is None:
        return []
    uses = history.uses(own)
    has_curve = any(uses[key].values >= _CURVE and not is_counter(key) for key in usual & uses.keys())
    return sorted(usual - uses.keys())[:_CURVE] if has_curve else []


def _given_steps(seen: dict[str, tuple[Opening, KeyUse]]) -> dict[str, int]:
    """Each key's first step, where the script gave it."""
    return {
        key: use.first_step
        for key, (opening, use) in seen.items()
        if opening.counted_until is not None and use.first_event >= opening.counted_until
    }


class _Past:
    """The training that came before a launch. Its keys are read only if a launch depends on them."""

    def __init__(self, history: History, stops: lifecycle.Stops) -> None:
        self._history, self.stops = history, stops
        self._unread: list[tuple[Launch, dict[str, int] | None]] = []
        self._counts = Counter[str]()
        self._usual: set[str] = set()
        self._began: dict[str, int] = {}
        self._reached: dict[str, int] = {}
        self._runs: list[Opening] = []  # Those of the latest launch, and those that went on beside it.
        self._latest: Launch = []
        self.stopped_at = -math.inf

    def add(self, trained: Launch, redoes: dict[str, int] | None) -> None:
        if runs := [one for one in trained if one.attempt.kind == RUN]:
            start = lifecycle.start(runs[0].attempt)
            self._runs = [*(one for one in self._runs if lifecycle.last_heard(one.attempt) > start), *runs]
            self._latest = runs
            self.stopped_at = max(self.stopped_at, *(self.stops[one.attempt] for one in runs))
        if trained:
            self._unread.append((trained, redoes))

    def had_finished(self, start: int) -> bool:
        runs = [one.attempt for one in self._runs]
        if not runs or any(lifecycle.last_heard(run) > start for run in runs):
            return False
        corrected = _corrected_status(self._history, self._runs, start)
        return (corrected or lifecycle.status(runs, _ranks(self._latest), start)) == TERMINATED

    def usual_keys(self) -> set[str]:
        """The keys logged most often. Counters alone would fit any evaluation too."""
        if self._unread:
            self._read()
            self._usual = _most_often(self._counts)
            if all(map(is_counter, self._usual)):
                self._usual |= _most_often({key: count for key, count in self._counts.items() if not is_counter(key)})
        return self._usual

    def has_reached(self, steps: dict[str, int]) -> bool:
        return any(step <= self._reached.get(key, -math.inf) for key, step in steps.items())

    def starts_over(self, steps: dict[str, int]) -> bool:
        """Whether a step is the first of its key's curve."""
        return any(step <= self._began[key] < self._reached[key] for key, step in steps.items())

    def _read(self) -> None:
        for trained, redoes in self._unread:
            cuts = [cut for one in trained for cut in lifecycle.own_cuts(one.attempt) if isinstance(cut, int)]
            if cuts := [*cuts, *(step - 1 for step in (redoes or {}).values())]:
                self._reached = {key: min(step, *cuts) for key, step in self._reached.items()}
            for one in trained:
                if one.attempt.replaces and one is trained[0]:
                    self._counts.clear()
                for key, use in self._history.uses(one).items():
                    self._counts[key] += use.values
                    self._began.setdefault(key, use.first_step)
                    self._reached[key] = max(use.highest_step, self._reached.get(key, use.highest_step))
        self._unread = []


def _most_often(counts: dict[str, int]) -> set[str]:
    most = max(counts.values(), default=0)
    return {key for key, count in counts.items() if count == most}


def _generations(
    found: Judgement, openings: Sequence[Opening], roles: dict[Opening, tuple[str, dict[str, int] | None]]
) -> Iterator[tuple[Opening, int]]:
    """Training that starts after all earlier training has stopped begins a generation."""
    first_of = {member: launch[0] for launch in found.launches for member in launch}
    by_uid: dict[str | None, int] = {}
    current = top = 0
    heard = stop = -math.inf  # Of the current generation's training.
    for opening in openings:
        attempt, first, trains = opening.attempt, first_of[opening], roles[opening][0] == TRAINING
        start = lifecycle.start(attempt)
        # An attempt whose end is unknown may be running still, unless this one resumes from it.
        overlaps = heard > start or (stop > start and not lifecycle.own_cuts(attempt))
        if opening.if_exists is None:
            generation = attempt.number
        elif attempt.kind == CHILD and opening.joins in by_uid:
            generation = by_uid[opening.joins]
        elif opening is not first and opening.joins is None:
            generation = by_uid[first.attempt.uid]
        else:
            generation = current if current and (overlaps or not trains) else max(attempt.number, top + 1)
        if generation > top:
            current = top = generation
            heard = stop = -math.inf
        if trains and generation == current and attempt.kind == RUN:
            heard, stop = max(heard, lifecycle.last_heard(attempt)), max(stop, found.stops[attempt])
        by_uid[attempt.uid] = generation
        yield opening, generation
