"""Rankings of trials or of configs across seeds, with other metrics at the step that was chosen."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from resultstore.errors import InvalidValueError, warn
from resultstore.query import columns, ranking, seeds
from resultstore.query.ranking import Rule, Score
from resultstore.query.scope import Names, Scope, as_names, find_metric
from resultstore.query.settings import is_number
from resultstore.query.trials import ByKey, last_values, trial_rows
from resultstore.stats.intervals import Spread, spread
from resultstore.storage.names import CONFIG_PREFIX, frame_columns
from resultstore.storage.rows import key_names

_OUR_COLUMNS = ("n", "mean", "std", "ci_low", "ci_high", "missing", "failed", "note")


class Reported(NamedTuple):
    """The metrics to show beside a score, and which of their values."""

    keys: list[str]
    at: str
    max_step: int | None

    @classmethod
    def of(cls, conn: Connection, scope: Scope, report: Names, at: str, rule: Rule) -> "Reported":
        if at not in ("step", "last"):
            raise InvalidValueError(f"report_at must be 'step' (that of the score) or 'last', not {at!r}.")
        keys = dict.fromkeys(find_metric(conn, scope, name).name for name in as_names(report, "metric"))
        return cls(list(keys), at, rule.max_step)

    @property
    def basis(self) -> str:
        return "at the chosen step" if self.at == "step" else "last"

    def values(self, conn: Connection, scope: Scope, scores: Sequence[Score]) -> ByKey:
        if self.at == "last":
            return self._last(conn, scope.only(score.trial_id for score in scores), self.keys)
        values = at_chosen_steps(conn, scores, self.keys)
        lacking = [key for key in self.keys if not values[key]]
        for key, last in self._last(conn, scope.only(score.trial_id for score in scores), lacking).items():
            if last:
                warn(
                    f"No trial logged {key!r} at the step that gave its score. For a test that runs after training, "
                    "take its last value with report_at='last' (--report-at last)."
                )
        return values

    def _last(self, conn: Connection, scope: Scope, keys: list[str]) -> ByKey:
        if self.max_step is None:
            last = last_values(conn, scope) if keys else {}
            return {key: last.get(key, {}) for key in keys}
        rule = Rule.of("min", "last", self.max_step)
        found = {key: ranking.scores(conn, scope, find_metric(conn, scope, key), rule) for key in keys}
        return {key: {score.trial_id: score.value for score in scores} for key, scores in found.items()}


def top(
    conn: Connection, scope: Scope, metric: str, rule: Rule, n: int | None, over: Names, report: Names, report_at: str
) -> pd.DataFrame:
    reported = Reported.of(conn, scope, report, report_at, rule)
    if over is None:
        return _of_trials(conn, scope, metric, rule, n, reported)
    if n is not None and (type(n) is not int or n < 0):
        raise InvalidValueError(f"n must be a whole number of configs, or None for all, not {n!r}.")
    found = find_metric(conn, scope, metric)
    scored = {score.trial_id: score for score in ranking.scores(conn, scope, found, rule)}
    logging_it = {scope.experiments[id] for id in found.positions}
    groups = [group for group in seeds.groups(conn, scope, over) if group.experiment in logging_it]
    return of_groups(conn, scope, ranked_groups(groups, scored, rule.mode)[:n], scored, reported)


def ranked_groups(groups: Sequence[seeds.Group], scored: dict[int, Score], mode: str) -> list[seeds.Group]:
    """Best mean first, then those with no mean. Of equal means, the group that started first."""
    means = _spread(groups, {id: score.value for id, score in scored.items()}).mean
    return [groups[index] for index in np.argsort(means if mode == "min" else -means, kind="stable")]


def of_groups(
    conn: Connection, scope: Scope, groups: Sequence[seeds.Group], scored: dict[int, Score], reported: Reported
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
    values = reported.values(conn, scope, list(shown))
    names = frame_columns(reported.keys, {*made, *_OUR_COLUMNS})
    for key, name in names.items():
        other = _spread(groups, values[key])
        made[name] = other.mean
        for part in ("std", "ci_low", "ci_high"):
            (column,) = frame_columns([f"{name}_{part}"], {*made, *names.values()}).values()
            made[column] = getattr(other, part)
        for index in np.flatnonzero(other.n < own.n):
            remarks[index].append(f"{key} {reported.basis}: {other.n[index]} of {own.n[index]}")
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
    conn: Connection, scope: Scope, metric: str, rule: Rule, n: int | None, reported: Reported
) -> pd.DataFrame:
    frame = ranking.top(conn, scope, metric, rule, n)
    if not reported.keys:
        return frame
    ranked_by = find_metric(conn, scope, metric).name
    rows = {(scope.experiments[row.experiment_id], row.name): row for row in trial_rows(conn, scope)}
    listed = [rows[names] for names in zip(frame["experiment"], frame["trial"], strict=True)]
    scores = [
        Score(row.id, row.experiment_id, row.name, math.nan, step)
        for row, step in zip(listed, frame["step"].tolist(), strict=True)
    ]
    values = reported._replace(keys=[key for key in reported.keys if key != ranked_by]).values(conn, scope, scores)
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
