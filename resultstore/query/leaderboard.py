"""Rankings of trials or of configs across seeds, with other metrics at the step that was chosen."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from resultstore.errors import InvalidValueError
from resultstore.query import columns, ranking, seeds
from resultstore.query.ranking import Rule, Score
from resultstore.query.scope import Names, Scope, as_names, find_metric
from resultstore.query.settings import is_number
from resultstore.query.trials import ByKey, trial_rows
from resultstore.stats.intervals import Spread, spread
from resultstore.storage.names import CONFIG_PREFIX, frame_columns
from resultstore.storage.rows import key_names

_OUR_COLUMNS = ("n", "mean", "std", "ci_low", "ci_high", "missing", "failed", "note")


def top(
    conn: Connection, scope: Scope, metric: str, rule: Rule, n: int | None, over: Names, report: Names
) -> pd.DataFrame:
    reported = list(dict.fromkeys(find_metric(conn, scope, name).name for name in as_names(report, "metric")))
    if over is None:
        return _of_trials(conn, scope, metric, rule, n, reported)
    if n is not None and (type(n) is not int or n < 0):
        raise InvalidValueError(f"n must be a whole number of configs, or None for all, not {n!r}.")
    found = find_metric(conn, scope, metric)
    scored = {score.trial_id: score for score in ranking.scores(conn, scope, found, rule)}
    logging_it = {scope.experiments[id] for id in found.positions}
    groups = [group for group in seeds.groups(conn, scope, over) if group.experiment in logging_it]
    return of_groups(conn, ranked_groups(groups, scored, rule.mode)[:n], scored, reported)


def ranked_groups(groups: Sequence[seeds.Group], scored: dict[int, Score], mode: str) -> list[seeds.Group]:
    """Best mean first, then those with no mean. Of equal means, the group that started first."""
    means = _spread(groups, {id: score.value for id, score in scored.items()}).mean
    return [groups[index] for index in np.argsort(means if mode == "min" else -means, kind="stable")]


def of_groups(
    conn: Connection, groups: Sequence[seeds.Group], scored: dict[int, Score], reported: Sequence[str]
) -> pd.DataFrame:
    own = _spread(groups, {id: score.value for id, score in scored.items()})
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    made = {
        "experiment": columns.typed([group.experiment for group in groups]),
        **{CONFIG_PREFIX + key: columns.typed([group.settings.get(key) for group in groups]) for key in keys},
        **own._asdict(),
    }
    remarks = [group.remarks(scored) for group in groups]
    shown = (scored[member.trial_id] for group in groups for member in group.members if member.trial_id in scored)
    values = at_chosen_steps(conn, shown, reported)
    names = frame_columns(reported, {*made, *_OUR_COLUMNS})
    for key, name in names.items():
        other = _spread(groups, values[key])
        made[name] = other.mean
        for part in ("std", "ci_low", "ci_high"):
            (column,) = frame_columns([f"{name}_{part}"], {*made, *names.values()}).values()
            made[column] = getattr(other, part)
        for index in np.flatnonzero(other.n < own.n):
            remarks[index].append(f"{key} at the chosen step: {other.n[index]} of {own.n[index]}")
    made["missing"] = np.array([group.missing(scored) for group in groups], dtype=np.int64)
    made["failed"] = np.array([group.failed for group in groups], dtype=np.int64)
    made["note"] = columns.typed(["; ".join(said) for said in remarks])
    return columns.frame(made)


def at_chosen_steps(conn: Connection, scores: Iterable[Score], keys: Sequence[str]) -> ByKey:
    """What each trial logged for the keys at its score's step. A value of another step never stands in."""
    values: ByKey = {key: {} for key in keys}
    names: dict[int, dict[int, str]] = {}
    for score in scores if keys else ():
        if score.experiment_id not in names:
            names[score.experiment_id] = key_names(conn, score.experiment_id)
        result = ranking.result_at(conn, score, names[score.experiment_id])
        for key in result.keys() & keys:
            values[key][score.trial_id] = result[key]
    return values


def _of_trials(
    conn: Connection, scope: Scope, metric: str, rule: Rule, n: int | None, reported: list[str]
) -> pd.DataFrame:
    frame = ranking.top(conn, scope, metric, rule, n)
    if not reported:
        return frame
    ranked_by = find_metric(conn, scope, metric).name
    rows = {(scope.experiments[row.experiment_id], row.name): row for row in trial_rows(conn, scope)}
    listed = [rows[names] for names in zip(frame["experiment"], frame["trial"], strict=True)]
    scores = [
        Score(row.id, row.experiment_id, row.name, math.nan, step)
        for row, step in zip(listed, frame["step"].tolist(), strict=True)
    ]
    values = at_chosen_steps(conn, scores, [key for key in reported if key != ranked_by])
    for place, (key, name) in enumerate(frame_columns(values, set(frame.columns)).items(), start=4):
        frame.insert(place, name, columns.typed([values[key].get(row.id) for row in listed]))
    return frame


def _spread(groups: Sequence[seeds.Group], values: dict[int, Any]) -> Spread:
    sample = np.full((max((len(group.members) for group in groups), default=0), len(groups)), math.nan)
    for column, group in enumerate(groups):
        numbers: list[Any] = [values.get(member.trial_id) for member in group.members]
        # Sorted, so that equal scores in another order round to the same mean, and tie.
        numbers = sorted(value for value in numbers if (is_number(value) or type(value) is bool) and value == value)
        sample[: len(numbers), column] = numbers
    return spread(sample)
