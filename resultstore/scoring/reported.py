"""Each trial's score: by its own values, or at the step that another metric selects."""

import math
from collections.abc import Sequence

from sqlalchemy import select

from resultstore.query.selection import Selection
from resultstore.scoring import scores
from resultstore.scoring.scores import Rule, Score
from resultstore.storage import points
from resultstore.storage.models import keys, summaries, trials
from resultstore.storage.rows import Key


def finite_scores(selection: Selection, metric: Key, rule: Rule) -> dict[int, Score]:
    return {one.trial_id: one for one in scores.scores(selection, metric, rule) if math.isfinite(one.value)}


def at_selected_steps(
    selection: Selection, metric: Key, selector: Key, picks: Sequence[Score], max_step: int | None
) -> dict[int, float]:
    """The metric at each pick's step or, where a trial logged it just once, that value. Only finite ones."""
    logged = points.at_steps(selection.conn, metric, map(_place, picks))
    # A step that was trained twice has two models, and the score must be that of the one that was picked.
    repeats = [pick for pick in picks if pick.trial_id in logged]
    retried = _retried(selection) if repeats else set()
    repeats = [pick for pick in repeats if pick.trial_id in retried or len(logged[pick.trial_id]) > 1]
    selecting = points.at_steps(selection.conn, selector, map(_place, repeats))
    for pick in repeats:
        logged[pick.trial_id] = _of_picked(logged[pick.trial_id], selecting[pick.trial_id], pick.value)
    found = {id: values[-1][1] for id, values in logged.items() if values}
    if lacking := [pick.trial_id for pick in picks if pick.trial_id not in found]:
        found |= logged_once(selection.only(lacking), metric, max_step)
    return {id: value for id, value in found.items() if math.isfinite(value)}


def logged_once(selection: Selection, metric: Key, max_step: int | None = None) -> dict[int, float]:
    c = summaries.c
    its_key = (keys.c.experiment_id == trials.c.experiment_id) & ~keys.c.is_param & (keys.c.name == metric.name)
    query = (
        select(trials.c.id, c.value, c.last_step)
        .join(keys, its_key)
        .join(summaries, (c.trial_id == trials.c.id) & (c.position == keys.c.position))
        .where(selection.condition, c["count"] == 1, c.value.is_not(None))
    )
    return {id: value for id, value, step in selection.conn.execute(query) if max_step is None or step <= max_step}


def _of_picked(
    logged: list[tuple[int, float]], selecting: list[tuple[int, float]], picked: float
) -> list[tuple[int, float]]:
    """Of the values logged at one step, those that belong with the value that was picked there."""
    places = [index for index, (_, value) in enumerate(selecting) if value == picked]
    if len(selecting) == 1 or not places:
        return logged
    if [attempt for attempt, _ in logged] == [attempt for attempt, _ in selecting]:
        return [logged[places[-1]]]
    # A later attempt that did not train this step again, such as `add_result`, tests the same model.
    attempt = selecting[places[-1]][0]
    again = min((other for other, _ in selecting if other > attempt), default=math.inf)
    return [one for one in logged if attempt <= one[0] < again]


def _retried(selection: Selection) -> set[int]:
    return set(selection.conn.scalars(select(trials.c.id).where(selection.condition, trials.c.num_attempts > 1)))


def _place(pick: Score) -> tuple[int, int, int]:
    return pick.experiment_id, pick.trial_id, pick.step
