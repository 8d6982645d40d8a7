"""Final scores, as W&B's `summary` and `add_hparams` give them: they stay off curves, and replace earlier ones."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Select, select

from resultstore.ingest import lifecycle
from resultstore.ingest.history import History
from resultstore.journal.events import LATE, Joined, Numbered, Result
from resultstore.storage.models import Opening, keys, summaries
from resultstore.storage.names import SUMMARY_PREFIX
from resultstore.storage.writing import corrections
from resultstore.storage.writing.corrections import Place

_LOOKUP_SIZE = 900  # Within an old SQLite's limit on parameters.


class Final(NamedTuple):
    """An attempt's latest final score under a stored key."""

    step: int
    event: int  # 0 if it replaces nothing.
    given_key: str
    is_logged_too: bool = False  # The attempt has since logged the key as an ordinary value.


def of(opening: Opening) -> dict[str, Final]:
    return {key: Final._make(final) for key, final in (opening.finals or {}).items()}


def route(history: History, batch: Sequence[Numbered]) -> tuple[list[Numbered], dict[str, int | None]]:
    """Give final scores their stored keys. Also returns each such key, with a step below which it has no value."""
    own, finals = history.own, of(history.own)
    routed, logged, latest = [], set[str](), own.attempt.applied
    changed: dict[str, int | None] = {}
    for seq, event in batch:
        if 0 < seq <= own.attempt.applied:
            continue
        latest = max(latest, seq)
        if type(event) is Joined and event.final:
            values = {}
            for given, value in event.values.items():
                is_new = False
                if given in finals:
                    is_curve = finals[given].is_logged_too
                elif not (is_curve := given in logged or SUMMARY_PREFIX + given in finals):
                    stored = dict(history.conn.execute(with_summaries(history, [given, SUMMARY_PREFIX + given])).all())
                    is_curve, is_new = _is_curve(history, given, stored), not stored
                key = SUMMARY_PREFIX + given if is_curve else given
                known = finals.get(key)
                if key not in changed:
                    is_only = history.is_alone and known and known.event and not known.is_logged_too
                    changed[key] = event.step if is_new else known.step if known and is_only else None
                if (low := changed[key]) is not None:
                    changed[key] = min(low, event.step) if event.overwrites else None
                values[key], finals[key] = value, Final(event.step, latest if event.overwrites else 0, given)
            event = event._replace(values=values)
        elif type(event) is Joined or (type(event) is Result and not event.superseded):
            logged.update(event.values)
            for key in finals.keys() & event.values.keys():
                finals[key], changed[key] = finals[key]._replace(is_logged_too=True), None
        routed.append((seq, event))
    if finals != of(own):
        own.finals = {key: list(final) for key, final in finals.items()}
    return routed, {key: step for key, step in changed.items() if finals[key].event and not finals[key].is_logged_too}


def replaced(
    history: History, stops: lifecycle.Stops, key: str, position: int, from_step: int | None
) -> Iterator[tuple[Place, Place]]:
    """Each value of the key that a final score replaces, with that score's result."""
    givers = [(one, final) for one in history.openings if (final := of(one).get(key)) and final.event]
    places = defaultdict[Opening, list[Place]](list)
    for place in corrections.with_key(history.conn, history.trial.id, position, from_step):
        places[history[place.attempt_id]].append(place)
    for giver, final in givers:
        if not (own := [place for place in places[giver] if place.event <= final.event]):
            continue
        winner = max(own, key=lambda place: (place.step == final.step, place.seq))
        yield from ((place, winner) for place in own if place is not winner)
        places[giver] = [place for place in places[giver] if place is winner or place.event > final.event]
        earlier = {one for one in places if lifecycle.stopped_before(one.attempt, giver.attempt, stops)}
        curve = {place.step for one in earlier if _logged_plainly(one, key) for place in places[one]}
        for other, its in places.items() if len(curve) < 2 else ():
            if other.attempt.kind == LATE:
                is_earlier = lifecycle.start(other.attempt) < corrections.time_of(history.trial, giver.attempt, winner)
            else:
                is_earlier = other in earlier
            if is_earlier:
                yield from ((place, winner) for place in its)
                its.clear()


def with_summaries(history: History, names: Iterable[str]) -> Select[str, int]:
    """The name and position of those of the keys that the trial has values for."""
    query = select(keys.c.name, keys.c.position).join(summaries, summaries.c.position == keys.c.position)
    of_trial = keys.c.experiment_id == history.trial.experiment_id, summaries.c.trial_id == history.trial.id
    return query.where(*of_trial, ~keys.c.is_param, keys.c.name.in_(list(names)[:_LOOKUP_SIZE]))


def _logged_plainly(opening: Opening, key: str) -> bool:
    final = of(opening).get(key)
    return opening.attempt.kind != LATE and (final is None or final.is_logged_too)


def _is_curve(history: History, key: str, live_keys: Collection[str]) -> bool:
    """Whether this attempt has logged the key, or others have at several steps. Superseded values count too."""
    if (
        SUMMARY_PREFIX + key in live_keys
        or not history.is_recorded
        or (history.is_alone and not history.own.resumed_at)
    ):
        return bool(live_keys)
    uses = [(one, history.uses(one).get(key)) for one in history.openings if _logged_plainly(one, key)]
    steps = {step for _, use in uses if use for step in (use.first_step, max(use.first_step, use.highest_step))}
    return len(steps) > 1 or any(one is history.own and use for one, use in uses)
