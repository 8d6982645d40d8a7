"""A metric that is reported beside a score, such as the test accuracy of the step that validation chose."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from resultstore.core.cells import FLOAT
from resultstore.query.metric_keys import of_summaries
from resultstore.query.selection import Selection
from resultstore.scoring.scores import Score
from resultstore.storage import contents, generations, points
from resultstore.storage.models import keys, summaries, trials
from resultstore.storage.rows import Key, key_names

_Logged = list[tuple[int, float]]  # The attempt and the value of each result at one step.


def at_scored_steps(
    selection: Selection, metric: Key, scored: Key, scores: Sequence[Score], max_step: int | None
) -> dict[int, Any]:
    """By trial id, the metric at the step of the score. Failing that, its last value if it is no curve.

    That is so where it has one step, or where later jobs logged it once training was over.
    """
    from resultstore.storage import series

    conn = selection.conn
    places = {score.trial_id: (score.experiment_id, score.trial_id, score.step) for score in scores}
    logged = points.at_steps(conn, metric, places.values())
    query = of_summaries(selection, trials.c.id, trials.c.num_attempts, *summaries.c["last_attempt", "last_step"])
    training = {row.id: row for row in conn.execute(query.where(keys.c.name == scored.name))}
    # A step that was trained twice has two models, and the value must be that of the one that was scored.
    twice = [one for one in scores if len(logged.get(one.trial_id, ())) * training[one.trial_id].num_attempts > 1]
    scoring = points.at_steps(conn, scored, (places[one.trial_id] for one in twice))
    for one in twice:
        logged[one.trial_id] = _of_scored_model(logged[one.trial_id], scoring[one.trial_id], one.value)
    found: dict[int, Any] = {id: values[-1][1] for id, values in logged.items() if values}

    lacking = selection.only(places.keys() - logged.keys())
    request, orders = series.Request([metric], numbers_only=True), generations.of_trials(conn, lacking.trial_ids or ())
    for batch in series.batches(conn, lacking.condition, request) if lacking.trial_ids else ():
        for id, rows in batch.by_trial():
            steps, attempts, end = batch.step[rows], batch.attempt[rows], training[id]
            is_no_curve = steps.min() == steps.max() or (
                attempts.min() > end.last_attempt and steps.min() >= end.last_step
            )
            if is_no_curve and (max_step is None or steps.max() <= max_step):
                last = rows.start + batch.last_order(rows, orders[id])[-1]
                found[id] = float(batch.columns[metric.name].numbers[last])
                places[id] = (*places[id][:2], int(batch.step[last]))

    # Text, attachments and the type of a whole number are only in the result itself.
    names = {id: key_names(conn, id) for id in metric.positions} if metric.kinds != FLOAT else {}
    for experiment_id, id, step in places.values():
        if experiment_id in names and metric.name in (
            result := contents.logged_at(conn, id, step, names[experiment_id])
        ):
            value, number = result[metric.name], found.get(id, math.nan)
            if type(value) not in (int, float, bool) or (
                id in found and (value == number or number != number or abs(number) >= 2**53)
            ):
                found[id] = value
    return found


def is_finite(value: Any) -> bool:
    return type(value) in (int, float, bool) and abs(value) <= sys.float_info.max


def _of_scored_model(logged: _Logged, scoring: _Logged, score: float) -> _Logged:
    places = [index for index, (_, value) in enumerate(scoring) if value == score]
    if len(scoring) == 1 or not places:
        return logged
    if [attempt for attempt, _ in logged] == [attempt for attempt, _ in scoring]:
        return [logged[places[-1]]]
    # A later attempt that did not train this step again, such as `add_result`, tests the same model.
    attempt = scoring[places[-1]][0]
    again = min((other for other, _ in scoring if other > attempt), default=math.inf)
    return [one for one in logged if attempt <= one[0] < again]
