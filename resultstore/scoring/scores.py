"""Rank trials by one metric."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from resultstore.core.cells import INT, NUMERIC, from_json, unescape
from resultstore.core.text import as_text, brief
from resultstore.core.values import MAX_EXACT_INT, checked_step
from resultstore.db import dialect
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.query.selection import Selection, find_metric
from resultstore.query.trials import trial_rows
from resultstore.storage import contents, series
from resultstore.storage.rows import Key, fetch, id_list, key_names
from resultstore.storage.writing.tally import Tally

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
            f"Best(experiment={self.experiment!r}, trial={self.trial!r}, value={as_text(self.value)}, "
            f"step={self.step}, status={self.status!r}, config={brief(self.config)})"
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


def scores(selection: Selection, metric: Key, rule: Rule, limit: int | None = None) -> list[Score]:
    """Best first; of equal scores, the trial that started first. Trials without a score are left out."""
    if rule.window is None and rule.max_step is None:
        ranked = _from_summaries(selection, metric, rule, limit)
    else:
        scored = _from_series(selection, metric, rule)
        ranked = sorted(scored, key=lambda score: score.value, reverse=rule.mode == "max")[:limit]
    if metric.kinds & NUMERIC == INT and rule.statistic != "mean":
        return [score._replace(value=int(score.value)) for score in ranked]
    return ranked


def best(selection: Selection, metric_name: str, rule: Rule) -> Best:
    metric = find_metric(selection, metric_name)
    ranked = scores(selection, metric, rule, limit=1)
    if not ranked:
        cap = "" if rule.max_step is None else f" up to step {rule.max_step}"
        raise NotFoundError(
            f"No chosen trial in {selection.place} has a number for {metric.name!r}{cap}: it is missing, text or NaN. "
            "Try scope='best', or a wider choice of trials."
        )
    score = ranked[0]
    ((logdir, status, config, exact),) = fetch(
        selection.conn,
        f"SELECT t.logdir, {dialect.trial_status(selection.conn, 't')}, c.json, c.exact FROM _rs_trial t "
        f"JOIN _rs_config c ON c.trial_id = t.id AND c.number = t.config_number WHERE t.id = {score.trial_id}",
    )
    logdir, config, value = logdir and unescape(logdir), from_json(unescape(config), exact), score.value
    result = contents.logged_at(
        selection.conn, score.trial_id, score.step, key_names(selection.conn, score.experiment_id)
    )
    if rule.statistic != "mean":
        logged: Any = result.get(metric.name)
        is_long_int = type(logged) is int and abs(logged) > MAX_EXACT_INT
        # A step can be logged twice, and the value that won is the one to show.
        value = result[metric.name] = logged if logged == value or is_long_int else score.value
    return Best(
        selection.experiments[score.experiment_id], score.trial, value, score.step, config, logdir, status, result
    )


def _from_summaries(selection: Selection, metric: Key, rule: Rule, limit: int | None) -> list[Score]:
    step = f"{rule.mode}_step" if rule.statistic == rule.mode else "last_step"
    alike = defaultdict(list)
    for experiment_id, position in metric.positions.items():
        alike[position].append(experiment_id)
    positions = " ".join(f"WHEN t.experiment_id IN {id_list(ids)} THEN {position}" for position, ids in alike.items())
    found = fetch(
        selection.conn,
        f"SELECT t.id, t.experiment_id, t.name, x.{rule.statistic}, x.{step} FROM _rs_trial t CROSS JOIN _rs_summary x "
        f"WHERE x.trial_id = t.id AND x.position = CASE {positions} END AND {selection.sql('t')} "
        f"AND x.{rule.statistic} IS NOT NULL ORDER BY 4 {'DESC' if rule.mode == 'max' else 'ASC'}, t.started_at, t.id"
        + ("" if limit is None else f" LIMIT {int(limit)}"),
    )
    return [Score(id, experiment_id, unescape(name), value, at) for id, experiment_id, name, value, at in found]


def _from_series(selection: Selection, metric: Key, rule: Rule) -> Iterator[Score]:
    """In the order in which the trials started."""
    named = {row.id: (row.id, row.experiment_id, row.name) for row in trial_rows(selection)}
    last = 1 if rule.statistic == "value" else rule.window
    request = series.Request([metric], max_step=rule.max_step, numbers_only=True, last=last)
    for batch in series.batches(selection.conn, selection.condition, request):
        for trial_id, rows in batch.by_trial():
            values, steps = batch.columns[metric.name].numbers[rows], batch.step[rows]
            if rule.statistic == rule.mode:
                extreme = (np.fmin if rule.mode == "min" else np.fmax).reduce(values)  # These skip NaN.
                order = np.flatnonzero(values == extreme)[:1]
            else:
                order = np.lexsort((steps, batch.attempt[rows]))[-(last or 0) :]
            tally, counted = Tally(), values[order][~np.isnan(values[order])].tolist()
            tally.add_numbers(counted, range(len(counted)))
            if tally.mean is not None:
                yield Score(*named[trial_id], tally.mean, int(steps[order[-1]]))
