"""Keep superseded exactly those of a trial's results that its history has replaced.

Cuts come first, in the order of time; then final scores; then values that were given again at one step. Each has its
cause recorded, so where news undoes a cause, all is restored and derived again.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import ColumnElement, exists, select

from resultstore.core.key_meanings import is_counter
from resultstore.core.statuses import FOLLOW_UP, TRAINING
from resultstore.ingest import final_scores, launches, lifecycle
from resultstore.ingest.history import UNSETTLED, History, Rewind
from resultstore.ingest.launches import Judgement
from resultstore.journal.events import LATE
from resultstore.storage import contents, key_use
from resultstore.storage.chunks.sealing import Sealer
from resultstore.storage.models import Attempt, Opening, supersessions
from resultstore.storage.writing import corrections, summaries
from resultstore.storage.writing.corrections import Corrector, Place
from resultstore.storage.writing.supersession import Cause, Cut, Events, attempt_totals, attempts_past, supersede


class _Cutting(NamedTuple):
    attempt: Attempt
    cut: Cut
    cause: Cause
    events: Events = Events()


class Superseder:
    def __init__(self, history: History, sealer: Sealer) -> None:
        self._history, self._sealer = history, sealer
        self._conn, self._trial = history.conn, history.trial
        self.changed: dict[Attempt, None] = {}  # Those whose stored results have changed.
        self.steps: set[int] = set()  # Those at which the attempt that is being written has new values.
        self.finals: dict[str, int | None] = {}  # Its new final scores' keys, each with a step below which it has none.
        self.summaries_are_stale = False
        self._stale_keys: dict[int, int | None] = {}
        self._has_cut = self.is_undone = False

    def cut(self, attempt: Attempt, cut: Cut, cause: Cause | None, events: Events = Events()) -> None:  # noqa: B008
        cause = cause if self._history.is_recorded else None
        contents.supersede(self._conn, attempt, cut, cause, events)
        if supersede(self._conn, self._trial.experiment_id, attempt, cut, cause, events):
            self.summaries_are_stale = self._has_cut = True
            self.changed[attempt] = None

    def cause_of(self, cut: Cut, resumed: Attempt | None = None) -> Cause | None:
        """When an attempt named this checkpoint. By default it is the first to do so after the one being written."""
        history = self._history
        if resumed is None:
            own = history.own.attempt
            later = (one for one in history.attempts if one is not own and lifecycle.start(one) >= lifecycle.start(own))
            resumed = next((one for one in later if cut in lifecycle.own_cuts(one)), None)
        if resumed is None or not history.is_recorded:
            return None
        has_rewound = history[resumed.id].resumed_at is not None and not resumed.replaces
        times = (
            (one.at for one in history.rewinds() if one.attempt is resumed and one.cut == cut) if has_rewound else ()
        )
        return Cause(resumed.id, min(times, default=lifecycle.start(resumed)))

    def rewind(self, rewind: Rewind) -> None:
        self._cut_all(self._rewound([rewind], self._followers() if self._history[rewind.attempt.id].if_exists else ()))

    def resume(self, stops: lifecycle.Stops, changed: Attempt | None) -> None:
        self._cut_all(self._resumed(stops, changed))

    def restore_values(self, steps: Collection[int]) -> None:
        """Make results whole again, for later calls at their steps to add to. `judge` then takes them apart anew."""
        if steps and self._has_records(supersessions.c.whole_seq.is_not(None)) and self._restore(steps):
            self.is_undone = True
            self._cut_all(self._rewound(self._history.rewinds(), ()))

    def restore_all(self) -> None:
        self._restore(None)
        for opening in self._history.everyone:
            opening.attempt.superseded_after = opening.attempt.superseded_cuts = None

    def judge(self, is_unsettled: bool = False, everything: bool = False) -> Judgement:
        """Give the attempts their verdicts, and supersede what follows from these and from the new results."""
        history, found = self._history, launches.judge(self._history)
        judged_anew, inferred = [], []
        for late in history.late if is_unsettled else ():
            late.follows = 0
        for opening, verdict in found.verdicts.items():
            if (opening.role, opening.redoes, opening.follows) != verdict[:-1]:
                judged_anew.append(opening)
                is_unsettled |= opening.follows == UNSETTLED
                if _corrects(opening):
                    inferred.append(opening.attempt.id)
            self.summaries_are_stale |= (
                opening.generation != verdict.generation and opening.attempt.base_step is not None
            )
            if (opening.role, opening.redoes, opening.follows, opening.generation) != verdict:
                opening.role, opening.redoes, opening.follows, opening.generation = verdict
        everything |= self.is_undone or bool(
            inferred and self._has_records(supersessions.c.by_attempt_id.in_(inferred))
        )
        if not history.is_recorded:
            self.resume(found.stops, history.own.attempt)
        elif not everything:
            if is_unsettled:
                self._derive(found)
            else:
                self._advance(found, judged_anew)
            everything = self._has_cut and self._has_records(supersessions.c.whole_seq.is_not(None))
        if everything:
            self.restore_all()
            self._derive(found)
        return found

    def refresh_summaries(self) -> None:
        trial, history = self._trial, self._history
        if not (self.summaries_are_stale or self._stale_keys):
            return
        generations, trial.revision = history.generations, os.urandom(6).hex()
        if self.summaries_are_stale:
            summaries.rebuild(self._conn, trial.id, generations)
            by_attempt = attempt_totals(self._conn, trial.id)
            trial.num_results = sum(count for *_, count in by_attempt)
            latest = ((generations[number], step) for number, step, _ in by_attempt)
            trial.last_attempt, trial.last_step = max(latest, default=(0, None))
        else:
            lows = [step for step in self._stale_keys.values() if step is not None]
            from_step = min(lows) if len(lows) == len(self._stale_keys) else None
            summaries.rebuild(self._conn, trial.id, generations, self._stale_keys.keys(), from_step)
        self.summaries_are_stale, self._stale_keys = False, {}

    def _derive(self, found: Judgement) -> None:
        history = self._history
        rewinds = history.rewinds() if any(lifecycle.own_cuts(attempt) for attempt in history.attempts) else []
        everyone = history.everyone
        self._cut_all(
            [
                *self._resumed(found.stops, None),
                *self._rewound(rewinds, self._followers()),
                *self._redone(found, history.openings, everyone),
            ]
        )
        self._replace_finals(found, {key: None for one in history.openings for key in one.finals or ()})
        if correcting := [one.attempt.id for one in everyone if _corrects(one)]:
            self._correct(found, corrections.steps_of(self._conn, self._trial.id, correcting))

    def _advance(self, found: Judgement, judged_anew: Collection[Opening]) -> None:
        """Apply the rules to what is new: the attempt's latest results, and the attempts whose verdict has changed."""
        history, own = self._history, self._history.own
        cuttings = [] if own.attempt.kind == LATE else list(self._resumed(found.stops, own.attempt))
        if redoing := [one for one in judged_anew if one.redoes]:
            cuttings += self._redone(found, redoing, history.everyone)
        if self.steps:
            cuttings += self._redone(found, history.openings, [own])
        if own.role == FOLLOW_UP and own.attempt.ended_at is not None and own.attempt.kind != LATE:
            cuttings += self._rewound(
                [one for one in history.rewinds() if one.attempt is not own.attempt], [own.attempt]
            )
        self._cut_all(cuttings)
        keys = dict(self.finals)
        for one in history.openings:
            if one in judged_anew or (self.steps and own.attempt.kind != LATE and history.openings[-1] is not own):
                keys |= dict.fromkeys(one.finals or ())
        self._replace_finals(found, keys)
        steps = self.steps
        if correcting := [
            one.attempt.id for one in judged_anew if _corrects(one) and one.attempt.base_step is not None
        ]:
            steps = steps | corrections.steps_of(self._conn, self._trial.id, correcting)
        if steps and (_corrects(own) or any(map(_corrects, history.openings)) or history.late):
            self._correct(found, steps)

    def _cut_all(self, cuttings: Iterable[_Cutting]) -> None:
        for cutting in sorted(cuttings, key=lambda cutting: cutting.cause.at):
            self.cut(*cutting)

    def _resumed(self, stops: lifecycle.Stops, changed: Attempt | None) -> Iterator[_Cutting]:
        history, attempts = self._history, self._history.attempts
        if not any(map(lifecycle.own_cuts, attempts)):
            return
        if changed is None or lifecycle.own_cuts(changed):
            attempts += [one.attempt for one in history.late]
        causes: dict[tuple[Attempt, str], Cause] = {}
        for earlier, resumed, cut in lifecycle.take_new_cuts(attempts, stops, changed):
            if (resumed, str(cut)) not in causes:
                causes[resumed, str(cut)] = self.cause_of(cut, resumed) or Cause(resumed.id, 0)
            yield _Cutting(earlier, cut, causes[resumed, str(cut)])

    def _followers(self) -> list[Attempt]:
        return [one.attempt for one in self._history.everyone if one.role == FOLLOW_UP]

    def _rewound(self, rewinds: Iterable[Rewind], followers: Collection[Attempt]) -> Iterator[_Cutting]:
        """A rewind supersedes its attempt's earlier results, and those that finished follow-ups had added."""
        for attempt, event, at, cut in rewinds:
            yield _Cutting(attempt, cut, Cause(attempt.id, at), Events(end=event))
            for follower in followers if self._history[attempt.id].if_exists else ():
                if follower.ended_at is not None and follower.ended_at + follower.skew <= at:
                    yield _Cutting(follower, cut, Cause(attempt.id, at))

    def _redone(
        self, found: Judgement, redoing: Collection[Opening], others: Collection[Opening]
    ) -> Iterator[_Cutting]:
        """A launch that goes back supersedes the earlier training from where it first does a usual key again."""
        firsts = (next((one for one in launch if one.redoes), None) for launch in found.launches)
        for first in (one for one in firsts if one is not None and one in redoing):
            cut, cause = min(first.redoes.values()) - 1, Cause(first.attempt.id, lifecycle.start(first.attempt))
            if not (
                stopped := [one for one in others if lifecycle.stopped_before(one.attempt, first.attempt, found.stops)]
            ):
                continue
            reaching = attempts_past(self._conn, self._trial.id, cut)
            steps = {at: first.redoes[name] for at, name in self._history.names().items() if name in first.redoes}
            for other in stopped:
                if other.attempt.id in reaching:
                    event = key_use.first_event_from(self._conn, other.attempt, steps) if other.role == TRAINING else 0
                    if event is not None:
                        yield _Cutting(other.attempt, cut, cause, Events(first=event))

    def _replace_finals(self, found: Judgement, keys: Mapping[str, int | None]) -> None:
        for position, key in self._history.names().items() if keys else ():
            if key in keys:
                pairs = list(final_scores.replaced(self._history, found.stops, key, position, keys[key]))
                self._supersede_values((old, position, new) for old, new in pairs)
                if pairs:
                    self._stale_keys[position] = keys[key]
                # The trial's last result may be gone.
                self.summaries_are_stale |= any(
                    old.step == self._trial.last_step and old.step > new.step for old, new in pairs
                )

    def _correct(self, found: Judgement, steps: Collection[int]) -> None:
        history, names = self._history, self._history.names()
        by_step = defaultdict[int, list[Place]](list)
        for place in corrections.at_shared_steps(self._conn, self._trial.id, steps, len(names)):
            by_step[place.step].append(place)
        launch_of = {member: launch for launch in found.launches for member in launch}
        counters = {at for at, name in names.items() if is_counter(name)} if by_step else set()

        def replaces(new: Opening, old: Opening) -> bool:
            if LATE in (new.attempt.kind, old.attempt.kind):
                return True
            if new is old:
                return new.role == FOLLOW_UP
            is_sibling = launch_of[new] is launch_of[old] and (new.role == old.role and new.joins is None)
            return not is_sibling and lifecycle.stopped_before(old.attempt, new.attempt, found.stops)

        replaced = []
        for places in by_step.values():
            live: dict[int, tuple[Place, set[int]]] = {}
            for new in self._in_order(places):
                for old, left in list(live.values()) if _corrects(history[new.attempt_id]) else ():
                    if not (again := left & new.positions) or not replaces(
                        history[new.attempt_id], history[old.attempt_id]
                    ):
                        continue
                    # A counter stays with the values that it counts.
                    if left - again and not new.positions <= counters:
                        again -= counters
                    replaced += [(old, position, new) for position in again]
                    left -= again
                    if not left:
                        del live[old.seq]
                live[new.seq] = new, set(new.positions)
        self._supersede_values(replaced)
        self._stale_keys |= dict.fromkeys(position for _, position, _ in replaced)

    def _in_order(self, places: list[Place]) -> list[Place]:
        """By time, but each attempt's as it logged them: its clock may have been set back."""
        times: dict[int, int] = {}
        timed = []
        for place in sorted(places, key=lambda place: (place.event, place.seq)):
            times[place.attempt_id] = at = max(self._cause(place).at, times.get(place.attempt_id, 0))
            timed.append((at, place))
        return [place for _, place in sorted(timed, key=lambda pair: pair[0])]

    def _cause(self, place: Place) -> Cause:
        return Cause(place.attempt_id, corrections.time_of(self._trial, self._history[place.attempt_id].attempt, place))

    def _supersede_values(self, replaced: Iterable[tuple[Place, int, Place]]) -> None:
        """Each is (the result that loses a value, the key's position, the result that has the new value)."""
        causes = defaultdict[int, defaultdict[tuple[int, int], dict[int, Cause]]](lambda: defaultdict(dict))
        for old, position, new in replaced:
            causes[old.attempt_id][old.step, old.seq][position] = self._cause(new)
        for attempt_id, its_causes in causes.items():
            self.changed[attempt := self._history[attempt_id].attempt] = None
            self._corrector().supersede_values(attempt, its_causes)

    def _restore(self, steps: Collection[int] | None) -> bool:
        attempts = {one.attempt.id: one.attempt for one in self._history.everyone}
        restored = self._corrector().restore(attempts, steps)
        self.summaries_are_stale |= bool(restored)
        self.changed |= dict.fromkeys(restored)
        return bool(restored)

    def _corrector(self) -> Corrector:
        return Corrector(self._conn, self._trial, self._history.names(), self._sealer)

    def _has_records(self, condition: ColumnElement[bool]) -> bool:
        found = exists().where(supersessions.c.trial_id == self._trial.id, condition)
        return self._history.is_recorded and bool(self._conn.scalar(select(found)))


def _corrects(opening: Opening) -> bool:
    return opening.role == FOLLOW_UP or opening.redoes is not None
