"""Tables of the best: trials, configs across seeds, and the trials that no other beats on every objective."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from resultstore.errors import InvalidTypeError, InvalidValueError, warn
from resultstore.query.configs import config_keys, is_number, varying_columns
from resultstore.query.selection import Names, Selection, as_names, find_key, find_metric
from resultstore.query.trials import ByKey, Columns, config_values, last_values, name_columns, trial_rows
from resultstore.scoring import scores, seed_groups
from resultstore.scoring.scores import Rule, Score
from resultstore.stats.fronts import front
from resultstore.stats.intervals import Spread, spread
from resultstore.storage import contents
from resultstore.storage.names import CONFIG_PREFIX, frame_columns
from resultstore.storage.rows import key_names

_OUR_COLUMNS = ("n", "mean", "std", "ci_low", "ci_high", "missing", "failed", "note")


class Reported(NamedTuple):
    """The metrics to show beside a score, and which of their values."""

    keys: list[str]
    at: str
    max_step: int | None

    @classmethod
    def of(cls, selection: Selection, report: Names, at: str, rule: Rule) -> "Reported":
        if at not in ("step", "last"):
            raise InvalidValueError(f"report_at must be 'step' (that of the score) or 'last', not {at!r}.")
        keys = dict.fromkeys(find_metric(selection, name).name for name in as_names(report, "metric"))
        return cls(list(keys), at, rule.max_step)

    @property
    def basis(self) -> str:
        return "at the chosen step" if self.at == "step" else "last"

    def values(self, selection: Selection, scores: Sequence[Score]) -> ByKey:
        if self.at == "last":
            return self._last(selection.only(score.trial_id for score in scores), self.keys)
        values = _at_chosen_steps(selection, scores, self.keys)
        lacking = [key for key in self.keys if not values[key]]
        for key, last in self._last(selection.only(score.trial_id for score in scores), lacking).items():
            if last:
                warn(
                    f"No trial logged {key!r} at the step that gave its score. For a test that runs after training, "
                    "take its last value with report_at='last' (--report-at last)."
                )
        return values

    def _last(self, selection: Selection, keys: list[str]) -> ByKey:
        if self.max_step is None:
            last = last_values(selection) if keys else {}
            return {key: last.get(key, {}) for key in keys}
        rule = Rule.of("min", "last", self.max_step)
        found = {key: scores.scores(selection, find_metric(selection, key), rule) for key in keys}
        return {key: {score.trial_id: score.value for score in scores} for key, scores in found.items()}


def top(
    selection: Selection, metric: str, rule: Rule, n: int | None, over: Names, report: Names, report_at: str
) -> tuple[Columns, int]:
    """The first `n` rows, and how many there are."""
    reported = Reported.of(selection, report, report_at, rule)
    if n is not None and (type(n) is not int or n < 0):
        raise InvalidValueError(f"n must be a whole number of rows, or None for all, not {n!r}.")
    found = find_metric(selection, metric)
    ranked = scores.scores(selection, found, rule)
    if over is None:
        return _of_trials(selection, found.name, ranked[:n], reported), len(ranked)
    scored = {score.trial_id: score for score in ranked}
    logging_it = {selection.experiments[id] for id in found.positions}
    groups = [group for group in seed_groups.groups(selection, over) if group.experiment in logging_it]
    seed_groups.warn_of_short_runs(groups, scored, rule.max_step)
    return of_groups(selection, ranked_groups(groups, scored, rule.mode)[:n], scored, reported), len(groups)


def ranked_groups(groups: Sequence[seed_groups.Group], scored: dict[int, Score], mode: str) -> list[seed_groups.Group]:
    """Best mean first, then those with no mean. Of equal means, the group that started first."""
    means = _spread(groups, {id: score.value for id, score in scored.items()}).mean
    return [groups[index] for index in np.argsort(means if mode == "min" else -means, kind="stable")]


def of_groups(
    selection: Selection, groups: Sequence[seed_groups.Group], scored: dict[int, Score], reported: Reported
) -> Columns:
    own = _spread(groups, {id: score.value for id, score in scored.items()})
    keys = dict.fromkeys(key for group in groups for key in group.config)
    made = {
        "experiment": [group.experiment for group in groups],
        **{CONFIG_PREFIX + key: [group.config.get(key) for group in groups] for key in keys},
        **own._asdict(),
    }
    caveats = [group.caveats(scored) for group in groups]
    shown = (scored[member.trial_id] for group in groups for member in group.members if member.trial_id in scored)
    values = reported.values(selection, list(shown))
    names = frame_columns(reported.keys, {*made, *_OUR_COLUMNS})
    for key, name in names.items():
        other = _spread(groups, values[key])
        made[name] = other.mean
        for part in ("std", "ci_low", "ci_high"):
            (column,) = frame_columns([f"{name}_{part}"], {*made, *names.values()}).values()
            made[column] = getattr(other, part)
        for index in np.flatnonzero(other.n < own.n):
            caveats[index].append(f"{key} {reported.basis}: {other.n[index]} of {own.n[index]}")
    made["missing"] = np.array([group.missing(scored) for group in groups], dtype=np.int64)
    made["failed"] = np.array([group.failed for group in groups], dtype=np.int64)
    made["note"] = ["; ".join(said) for said in caveats]
    return made


def pareto(selection: Selection, objectives: Mapping[str, str], scope: str, max_step: int | None) -> Columns:
    if not isinstance(objectives, Mapping) or not objectives:
        raise InvalidTypeError("Give the objectives as a dict, such as {'val/acc': 'max', 'latency': 'min'}.")
    rules = {name: Rule.of(mode, scope, max_step) for name, mode in objectives.items()}
    values = {name: _objective(selection, name, rule) for name, rule in rules.items()}
    rows = [row for row in trial_rows(selection) if all(row.id in of_trial for of_trial in values.values())]
    signs = [1.0 if rule.mode == "min" else -1.0 for rule in rules.values()]
    costs = np.array([[of_trial[row.id] for row in rows] for of_trial in values.values()], dtype=float).T * signs
    rows = [rows[place] for place in front(costs)]
    made = name_columns(selection, [(row.experiment_id, row.name) for row in rows])
    made |= {name: [values[key][row.id] for row in rows] for key, name in frame_columns(values).items()}
    config = varying_columns(selection, [row.id for row in rows])
    return made | {name: column for name, column in config.items() if name not in made}


def _objective(selection: Selection, name: str, rule: Rule) -> dict[int, Any]:
    """A cost such as a model's size is often a config value, not a metric."""
    if isinstance(name, str) and name.startswith(CONFIG_PREFIX) and not find_key(selection, name):
        (key,) = config_keys(selection, name)
        given = config_values(selection).get(key, {})
        return {id: value for id, value in given.items() if is_number(value) and value == value}
    return {score.trial_id: score.value for score in scores.scores(selection, find_metric(selection, name), rule)}


def _at_chosen_steps(selection: Selection, scores: Sequence[Score], keys: Sequence[str]) -> ByKey:
    """What each trial logged for the keys at its score's step. A value of another step never stands in."""
    values: ByKey = {key: {} for key in keys}
    names = {id: key_names(selection.conn, id) for id in {score.experiment_id for score in scores if keys}}
    for score in scores if keys else ():
        result = contents.logged_at(selection.conn, score.trial_id, score.step, names[score.experiment_id])
        for key in result.keys() & keys:
            values[key][score.trial_id] = result[key]
    return values


def _of_trials(selection: Selection, metric: str, ranked: list[Score], reported: Reported) -> Columns:
    ids = [score.trial_id for score in ranked]
    config = varying_columns(selection, ids)
    made = name_columns(selection, [(score.experiment_id, score.trial) for score in ranked])
    made["step"] = [score.step for score in ranked]
    made[frame_columns([metric], config)[metric]] = [score.value for score in ranked]
    values = reported._replace(keys=[key for key in reported.keys if key != metric]).values(selection, ranked)
    names = frame_columns(values, {*made, *config})
    return made | {name: list(map(values[key].get, ids)) for key, name in names.items()} | config


def _spread(groups: Sequence[seed_groups.Group], values: dict[int, Any]) -> Spread:
    sample = np.full((max((len(group.members) for group in groups), default=0), len(groups)), math.nan)
    for column, group in enumerate(groups):
        numbers: list[Any] = [values.get(member.trial_id) for member in group.members]
        # Sorted, so that equal scores in another order round to the same mean, and tie.
        numbers = sorted(value for value in numbers if (is_number(value) or type(value) is bool) and value == value)
        sample[: len(numbers), column] = numbers
    return spread(sample)
