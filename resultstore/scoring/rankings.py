"""The best trial, tables of the best trials or configs, and the trials that no other beats on every objective."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import func, select

from resultstore.core.cells import from_json, unescape
from resultstore.core.pickling import public
from resultstore.core.text import as_text, one_line
from resultstore.core.values import MAX_EXACT_INT
from resultstore.core.wording import counted
from resultstore.db import dialect
from resultstore.errors import InvalidTypeError, InvalidValueError, NotFoundError
from resultstore.query import trial_list
from resultstore.query.configs import config_keys, is_number, varying_columns
from resultstore.query.divergence import diverged
from resultstore.query.metric_keys import of_summaries, spelt_alike
from resultstore.query.selection import Names, Selection, as_names, find_key, find_metric
from resultstore.query.trials import ByKey, Columns, config_values, name_columns, trial_rows
from resultstore.scoring.defaults import rule_for
from resultstore.scoring.reported import at_scored_steps, is_finite
from resultstore.scoring.scores import Rule, Score, best_scores, scores
from resultstore.scoring.seed_groups import Group, across_seeds
from resultstore.scoring.table import TO_COUNT_UNFINISHED, Reason, ScoredTrials
from resultstore.storage import contents
from resultstore.storage.models import keys, trials
from resultstore.storage.names import CONFIG_PREFIX, frame_columns
from resultstore.storage.rows import Key, fetch, key_names

_COUNTS = ("missing", "failed", "diverged", "note")


@public
@dataclass(frozen=True)
class Best:
    """The winning trial.

    Attributes:
        experiment, trial: Which trial it is.
        value: Its score.
        step: The step that gave the score; for an average, its last step.
        config: The trial's current config.
        logdir: Its folder, if it has one.
        status: Such as `RUNNING` or `TERMINATED`.
        result: All that it logged at `step`.
        diverged: Whether the metric, or a key with `loss` in its name, ends in NaN or an infinity.
    """

    experiment: str
    trial: str
    value: float
    step: int
    config: dict[str, Any]
    logdir: str | None
    status: str
    result: dict[str, Any]
    diverged: bool = False

    def __repr__(self) -> str:
        return (
            f"Best(experiment={self.experiment!r}, trial={self.trial!r}, value={as_text(self.value)}, "
            f"step={self.step}, status={self.status!r}, config={one_line(self.config)}"
            f"{', diverged=True' * self.diverged})"
        )


class Ranking(NamedTuple):
    columns: Columns
    ranked: int  # How many rows there are in all.
    notes: list[str]
    warnings: list[str]  # The notes that suggest a mistake.


class Reported(NamedTuple):
    """The metrics to show beside a score, and which of their values."""

    keys: list[str]
    at: str
    max_step: int | None

    @classmethod
    def of(cls, selection: Selection, report: Names, at: str, rule: Rule) -> "Reported":
        if at not in ("step", "last"):
            raise InvalidValueError(f"report_at must be 'step' (that of the score) or 'last', not {at!r}.")
        names = dict.fromkeys(find_metric(selection, name).name for name in as_names(report, "metric"))
        return cls(list(names), at, rule.max_step)

    @property
    def basis(self) -> str:
        return "at the chosen step" if self.at == "step" else "last"

    def values(self, selection: Selection, scored: Key, ranked: Sequence[Score]) -> ByKey:
        selection = selection.only(score.trial_id for score in ranked)
        metrics = {key: find_metric(selection, key) for key in self.keys}
        if self.at == "step":
            return {key: at_scored_steps(selection, one, scored, ranked, self.max_step) for key, one in metrics.items()}
        if self.max_step is None:
            return {key: trial_list.statistic(selection, key, "last") for key in metrics}
        last = Rule.of("min", "last", self.max_step)
        return {key: {one.trial_id: one.value for one in scores(selection, metrics[key], last)} for key in metrics}

    def warnings(self, selection: Selection, values: ByKey) -> list[str]:
        return [
            f"No trial logged {key!r} at the step that gave its score. "
            "Take its last value with report_at='last' (--report-at last)."
            for key in values
            if self.at == "step" and not values[key] and trial_list.statistic(selection, key, "last")
        ]


def best(selection: Selection, metric: Key, rule: Rule) -> Best:
    if not (ranked := scores(selection, metric, rule, limit=1)):
        cap = "" if rule.max_step is None else f" up to step {rule.max_step}"
        raise NotFoundError(
            f"No chosen trial in {selection.place} has a number for {metric.name!r}{cap}: it is missing, text or NaN. "
            "Try scope='best', or a wider choice of trials."
        )
    id, experiment_id, name, value, step = ranked[0]
    ((logdir, status, config, exact),) = fetch(
        selection.conn,
        f"SELECT t.logdir, {dialect.trial_status(selection.conn, 't')}, c.json, c.exact FROM _rs_trial t "
        f"JOIN _rs_config c ON c.trial_id = t.id AND c.number = t.config_number WHERE t.id = {id}",
    )
    result = contents.logged_at(selection.conn, id, step, key_names(selection.conn, experiment_id))
    if rule.statistic != "mean":
        logged: Any = result.get(metric.name)
        is_long_int = type(logged) is int and abs(logged) > MAX_EXACT_INT
        # A step can be logged twice, and the value that won is the one to show.
        value = result[metric.name] = logged if logged == value or is_long_int else value
    config, logdir = from_json(unescape(config), exact), logdir and unescape(logdir)
    ended_badly = id in diverged(selection.only([id]), metric.name, rule.max_step)
    return Best(selection.experiments[experiment_id], name, value, step, config, logdir, status, result, ended_badly)


def lacking(selection: Selection, metric: Key, only_misspelt: bool = False) -> tuple[list[str], list[str]]:
    """A note on the trials that lack the metric or, where they have a key that is spelt alike, a warning."""
    alike = spelt_alike(selection, metric.name)
    if only_misspelt and not alike:
        return [], []
    whole, positions = f"FROM _rs_trial t WHERE {selection.sql('t')}", "SELECT position FROM _rs_key k"
    positions += (
        f" WHERE k.experiment_id = t.experiment_id AND NOT k.is_param AND k.name = {dialect.literal(metric.name)}"
    )
    has_it = f"SELECT 1 FROM _rs_summary x WHERE x.trial_id = t.id AND x.position = ({positions})"
    if not (ids := [id for (id,) in fetch(selection.conn, f"SELECT t.id {whole} AND NOT EXISTS ({has_it})")]):
        return [], []
    note = f"{counted(len(ids), 'trial')} did not log {metric.name!r}"
    query = of_summaries(selection.only(ids), keys.c.name, trials.c.id).where(keys.c.name.in_(alike))
    if not (theirs := selection.conn.execute(query).all() if alike else []):
        return [f"{note}."], []
    key = min(name for name, _ in theirs)
    return [], [f"{note}, and {sum(name == key for name, _ in theirs):,} of them logged {key!r}, which is spelt alike."]


def top(
    selection: Selection,
    metric: str,
    rule: Rule,
    n: int | None,
    over: Names,
    report: Names,
    report_at: str,
    unfinished: bool,
) -> Ranking:
    """Of trials or, with `over`, of configs."""
    key, reported = find_metric(selection, metric), Reported.of(selection, report, report_at, rule)
    if over is None:
        return top_trials(selection, key, rule, n, reported)
    return top_configs(selection, key, rule, n, reported, over, unfinished)


def top_trials(selection: Selection, metric: Key, rule: Rule, n: int | None, reported: Reported) -> Ranking:
    shown, ranked = best_scores(selection, metric, rule, _checked(n))
    ids = [score.trial_id for score in shown]
    config = varying_columns(selection, ids)
    columns = name_columns(selection, [(score.experiment_id, score.trial) for score in shown])
    columns["step"] = [score.step for score in shown]
    columns[frame_columns([metric.name], config)[metric.name]] = [score.value for score in shown]
    reported = reported._replace(keys=[key for key in reported.keys if key != metric.name])
    values = reported.values(selection, metric, shown)
    columns |= {
        name: list(map(values[key].get, ids)) for key, name in frame_columns(values, {*columns, *config}).items()
    }
    chosen = selection.conn.scalar(select(func.count()).select_from(trials).where(selection.condition))
    notes, warnings = lacking(selection, metric) if ranked != chosen else ([], [])
    ended_badly = diverged(selection.only(ids), metric.name, rule.max_step)
    notes += [
        f"{one.trial} diverged: {ended_badly[one.trial_id]} ended in NaN or an infinity."
        for one in shown
        if one.trial_id in ended_badly
    ][:5]
    return Ranking(columns | config, ranked, notes, warnings + reported.warnings(selection.only(ids), values))


def ranked_groups(table: ScoredTrials, over: Names, reported: Reported) -> tuple[list[Group], ByKey, list[str]]:
    """The groups, the best first, with the reported values and any warnings. Of equals, the one that started first."""
    scored = [trial.score for trial in table.trials if trial.score and not trial.left_out]
    values = reported.values(table.selection, table.metric, scored) if table.metric else {}
    complete = {one.trial_id for one in scored if all(is_finite(held.get(one.trial_id)) for held in values.values())}
    groups, warnings = across_seeds(table, over, complete)
    warnings += reported.warnings(table.selection.only(one.trial_id for one in scored), values)
    return sorted(groups, key=lambda group: group.rank(table.rule.mode)), values, warnings


def top_configs(
    selection: Selection, metric: Key, rule: Rule, n: int | None, reported: Reported, over: Names, unfinished: bool
) -> Ranking:
    table = ScoredTrials(selection, metric, rule, unfinished)
    groups, values, warnings = ranked_groups(table, over, reported)
    logging_it = {selection.experiments[id] for id in metric.positions}
    groups = [group for group in groups if group.trials[0].experiment in logging_it]
    notes, misspelt = lacking(selection, metric)
    if waiting := [trial for trial in table.trials if trial.left_out is Reason.UNFINISHED]:
        (notes if len(waiting) < len(table.trials) else warnings).append(
            f"Left out, as not finished: {table.named(waiting)}. {TO_COUNT_UNFINISHED}"
        )
    return Ranking(group_columns(groups[: _checked(n)], values, reported), len(groups), notes, warnings + misspelt)


def group_columns(groups: Sequence[Group], values: ByKey, reported: Reported) -> Columns:
    import numpy as np

    from resultstore.stats.intervals import spread_of

    own = spread_of([[trial.score.value for trial in group.counted if trial.score] for group in groups])
    config_keys = dict.fromkeys(key for group in groups for key in group.config)
    columns = {
        "experiment": [group.trials[0].experiment for group in groups],
        **{CONFIG_PREFIX + key: [group.config.get(key) for group in groups] for key in config_keys},
        **own._asdict(),
    }
    caveats = [group.caveats() for group in groups]
    names = frame_columns(values, {*columns, *_COUNTS})
    for key, name in names.items():
        held = [[values[key].get(trial.id, math.nan) for trial in group.counted] for group in groups]
        other = spread_of([list(filter(is_finite, some)) for some in held])
        columns[name] = other.mean
        for part in ("std", "ci_low", "ci_high"):
            (column,) = frame_columns([f"{name}_{part}"], {*columns, *names.values()}).values()
            columns[column] = getattr(other, part)
        for index in np.flatnonzero(other.n < own.n):
            caveats[index].append(f"{key} {reported.basis}: {other.n[index]} of {own.n[index]}")
    return columns | {
        "missing": np.array([group.expected for group in groups], dtype=np.int64) - own.n,
        "failed": np.array([group.failed for group in groups], dtype=np.int64),
        "diverged": np.array([len(group.diverged) for group in groups], dtype=np.int64),
        "note": list(map("; ".join, caveats)),
    }


def pareto(selection: Selection, objectives: Mapping[str, str], scope: str | None, max_step: int | None) -> Columns:
    import numpy as np

    from resultstore.stats.fronts import front

    if not isinstance(objectives, Mapping) or not objectives:
        raise InvalidTypeError("Give the objectives as a dict, such as {'val/acc': 'max', 'latency': 'min'}.")
    rules = {name: rule_for(selection, name, mode, scope, max_step) for name, mode in objectives.items()}
    values = {name: _objective(selection, name, rule) for name, rule in rules.items()}
    rows = [row for row in trial_rows(selection) if all(row.id in of_trial for of_trial in values.values())]
    signs = [1.0 if rule.mode == "min" else -1.0 for rule in rules.values()]
    costs = np.array([[of_trial[row.id] for row in rows] for of_trial in values.values()], dtype=float).T * signs
    rows = [rows[place] for place in front(costs)]
    columns = name_columns(selection, [(row.experiment_id, row.name) for row in rows])
    columns |= {name: [values[key][row.id] for row in rows] for key, name in frame_columns(values).items()}
    config = varying_columns(selection, [row.id for row in rows])
    return columns | {name: column for name, column in config.items() if name not in columns}


def _objective(selection: Selection, name: str, rule: Rule) -> dict[int, Any]:
    """A cost such as a model's size is often a config value, not a metric."""
    if isinstance(name, str) and name.startswith(CONFIG_PREFIX) and not find_key(selection, name):
        (key,) = config_keys(selection, name)
        given = config_values(selection).get(key, {})
        return {id: value for id, value in given.items() if is_number(value) and value == value}
    return {score.trial_id: score.value for score in scores(selection, find_metric(selection, name), rule)}


def _checked(n: int | None) -> int | None:
    if n is not None and (type(n) is not int or n < 0):
        raise InvalidValueError(f"n must be a whole number of rows, or None for all, not {n!r}.")
    return n
