"""Rank trials by one metric."""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from sqlalchemy import Connection, select

from resultstore.core.cells import INT, NUMERIC
from resultstore.core.text import brief
from resultstore.core.values import MAX_EXACT_INT, checked_step
from resultstore.db import dialect
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.query import columns
from resultstore.query.scope import Metric, Scope, among, find_metric, status_column
from resultstore.query.trials import as_columns, current_configs, param_values, varying_keys
from resultstore.storage.models import SLOTS, keys, rows, summaries, trials
from resultstore.storage.names import CONFIG_PREFIX, frame_columns
from resultstore.storage.rows import key_names, stored_results
from resultstore.storage.tally import Tally

_WINDOW = re.compile(r"last-(\d+)-avg")


@dataclass(frozen=True)
class Best:
    """The winning trial. `result` is all that it logged at `step`."""

    experiment: str
    trial: str
    value: float
    step: int
    config: dict[str, Any]
    logdir: str | None
    status: str
    result: dict[str, Any]

    def __repr__(self) -> str:
        return (
            f"Best(experiment={self.experiment!r}, trial={self.trial!r}, value={self.value!r}, step={self.step}, "
            f"status={self.status!r}, config={brief(self.config)})"
        )


class Score(NamedTuple):
    trial_id: int
    experiment_id: int
    trial: str
    value: float
    step: int


class Rule(NamedTuple):
    """How a trial's values become its score."""

    mode: str
    statistic: str  # `value` (the last), `min`, `max` or `mean`, as in the summaries table.
    window: int | None
    max_step: int | None

    @classmethod
    def of(cls, mode: str, scope: str, max_step: int | None) -> "Rule":
        if mode not in ("min", "max"):
            raise InvalidValueError(f"mode must be 'min' or 'max', not {mode!r}. Say whether less or more is better.")
        cap = None if max_step is None else checked_step(max_step, "max_step")
        if isinstance(scope, str):
            if statistic := {"last": "value", "best": mode, "all": mode, "avg": "mean"}.get(scope):
                return cls(mode, statistic, None, cap)
            if (window := _WINDOW.fullmatch(scope)) and int(window[1]):
                return cls(mode, "mean", int(window[1]), cap)
        raise InvalidValueError(f"scope must be 'last', 'best', 'all', 'avg' or such as 'last-5-avg', not {scope!r}.")


def scores(conn: Connection, scope: Scope, metric: Metric, rule: Rule, limit: int | None = None) -> list[Score]:
    """Best first; of equal scores, the trial that started first. Trials without a score are left out."""
    if rule.window is None and rule.max_step is None:
        ranked = _from_summaries(conn, scope, metric, rule, limit)
    else:
        found = {score.trial_id: score for score in _from_rows(conn, scope, metric, rule)}
        by_start = conn.scalars(select(trials.c.id).where(scope.condition).order_by(trials.c.started_at, trials.c.id))
        ranked = [found[id] for id in by_start if id in found]
        ranked = sorted(ranked, key=lambda score: score.value, reverse=rule.mode == "max")[:limit]
    if metric.kinds & NUMERIC == INT and rule.statistic != "mean":
        return [score._replace(value=int(score.value)) for score in ranked]
    return ranked


def best(conn: Connection, scope: Scope, metric_name: str, rule: Rule) -> Best:
    metric = find_metric(conn, scope, metric_name)
    ranked = scores(conn, scope, metric, rule, limit=1)
    if not ranked:
        cap = "" if rule.max_step is None else f" up to step {rule.max_step}"
        raise NotFoundError(
            f"No chosen trial in {scope.place} has a number for {metric.name!r}{cap}: it is missing, text or NaN. "
            "Try scope='best', or a wider choice of trials."
        )
    score = ranked[0]
    logdir, status = conn.execute(
        select(trials.c.logdir, status_column(conn)).where(trials.c.id == score.trial_id)
    ).one()
    result, value = result_at(conn, score, key_names(conn, score.experiment_id)), score.value
    if rule.statistic != "mean":
        logged: Any = result.get(metric.name)
        is_long_int = type(logged) is int and abs(logged) > MAX_EXACT_INT
        # A step can be logged twice, and the value that won is the one to show.
        value = result[metric.name] = logged if logged == value or is_long_int else score.value
    config = current_configs(conn, scope.only([score.trial_id]))[score.trial_id]
    return Best(scope.experiments[score.experiment_id], score.trial, value, score.step, config, logdir, status, result)


def result_at(conn: Connection, score: Score, names: dict[int, str]) -> dict[str, Any]:
    """All that the trial logged at the score's step. Later attempts and later results win."""
    # Naming the blocks lets the step be looked up, where it would otherwise be scanned for.
    blocks = among(rows.c.block, range(len(names) // SLOTS + 1))
    found = stored_results(conn, score.trial_id, blocks, rows.c.step == score.step, ~rows.c.superseded)
    merged: dict[str, Any] = {}
    for result in sorted(found, key=lambda result: result.attempt):
        merged |= result.as_logged(names)
    return merged


def top(conn: Connection, scope: Scope, metric_name: str, rule: Rule, n: int | None) -> pd.DataFrame:
    if n is not None and (type(n) is not int or n < 0):
        raise InvalidValueError(f"n must be a whole number of trials, or None for all, not {n!r}.")
    metric = find_metric(conn, scope, metric_name)
    ranked = scores(conn, scope, metric, rule, n)
    ids = [score.trial_id for score in ranked]
    values = param_values(conn, scope.only(ids))
    settings = as_columns({key: values.get(key, {}) for key in varying_keys(conn, scope)}, ids, CONFIG_PREFIX)
    return columns.frame(
        {
            "experiment": columns.typed([scope.experiments[score.experiment_id] for score in ranked]),
            "trial": columns.typed([score.trial for score in ranked]),
            "step": columns.typed([score.step for score in ranked]),
            frame_columns([metric.name], settings)[metric.name]: columns.typed([score.value for score in ranked]),
            **settings,
        }
    )


def _from_summaries(conn: Connection, scope: Scope, metric: Metric, rule: Rule, limit: int | None) -> list[Score]:
    value = summaries.c[rule.statistic]
    step = summaries.c[f"{rule.mode}_step" if rule.statistic == rule.mode else "last_step"]
    its_key = (keys.c.experiment_id == trials.c.experiment_id) & ~keys.c.is_param & (keys.c.name == metric.name)
    query = (
        select(trials.c.id, trials.c.experiment_id, trials.c.name, value, step)
        .join(keys, its_key)
        .join(summaries, (summaries.c.trial_id == trials.c.id) & (summaries.c.position == keys.c.position))
        .where(scope.condition, value.is_not(None))
        .order_by(value.desc() if rule.mode == "max" else value, trials.c.started_at, trials.c.id)
    )
    return [Score(*row) for row in conn.execute(query.limit(limit))]


def _from_rows(conn: Connection, scope: Scope, metric: Metric, rule: Rule) -> Iterator[Score]:
    query = select(trials.c.id, trials.c.experiment_id, trials.c.name).where(scope.condition)
    for trial_id, experiment_id, name in conn.execute(query).all():
        if experiment_id not in metric.positions:
            continue
        sql = _values_query(metric.positions[experiment_id], rule).format(trial=trial_id)
        found = list(itertools.chain.from_iterable(dialect.stream(conn, sql, 10_000)))
        if not found:
            continue
        value, step = found[0][:2]
        if rule.statistic == "mean":
            tally, numbers = Tally(), [row[0] for row in found if row[0] is not None]
            tally.add_numbers(numbers, range(len(numbers)))
            value, step = tally.mean, max(found, key=lambda row: (row[2], row[1]))[1]
        if value is not None:
            yield Score(trial_id, experiment_id, name, value, step)


@functools.lru_cache(maxsize=64)
def _values_query(position: int, rule: Rule) -> str:
    """The (value, step, attempt) that a trial's score needs, with `{trial}` left to fill in."""
    block, slot = divmod(position, SLOTS)
    sql = (
        f"SELECT v{slot}, step, attempt FROM _rs_row WHERE trial_id = {{trial}} AND block = {block} "
        f"AND (present & {1 << slot}) <> 0 AND NOT superseded"
    )
    if rule.max_step is not None:
        sql += f" AND step <= {rule.max_step}"
    if rule.statistic == rule.mode:
        return f"{sql} AND v{slot} IS NOT NULL ORDER BY v{slot} {'DESC' if rule.mode == 'max' else 'ASC'}, seq LIMIT 1"
    if rule.statistic == "mean" and rule.window is None:
        return sql
    return f"{sql} ORDER BY attempt DESC, step DESC, seq DESC LIMIT {min(rule.window or 1, MAX_EXACT_INT)}"
