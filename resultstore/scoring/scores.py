"""Turn each trial's values of one metric into its score."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from resultstore.core.cells import INT, NUMERIC, unescape
from resultstore.core.values import checked_step
from resultstore.errors import InvalidValueError
from resultstore.query.selection import Selection, is_of_key
from resultstore.query.trials import trial_rows
from resultstore.storage import generations
from resultstore.storage.rows import Key, fetch
from resultstore.storage.writing.tally import Tally

_WINDOW = re.compile(r"last-(\d{1,18})-avg")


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


def best_scores(selection: Selection, metric: Key, rule: Rule, limit: int | None) -> tuple[list[Score], int]:
    """The first of `scores`, and how many there are in all."""
    if rule.window is None and rule.max_step is None and limit is not None:
        ((count,),) = fetch(selection.conn, f"SELECT count(*) {_scored(selection, metric, rule)}")
        return scores(selection, metric, rule, min(limit, count)), count
    ranked = scores(selection, metric, rule)
    return ranked[:limit], len(ranked)


def _scored(selection: Selection, metric: Key, rule: Rule) -> str:
    return (
        f"FROM _rs_trial t CROSS JOIN _rs_summary x WHERE x.trial_id = t.id AND {is_of_key(metric)} "
        f"AND {selection.sql('t')} AND x.{rule.statistic} IS NOT NULL"
    )


def _from_summaries(selection: Selection, metric: Key, rule: Rule, limit: int | None) -> list[Score]:
    step = f"{rule.mode}_step" if rule.statistic == rule.mode else "last_step"
    found = fetch(
        selection.conn,
        f"SELECT t.id, t.experiment_id, t.name, x.{rule.statistic}, x.{step} {_scored(selection, metric, rule)} "
        f"ORDER BY 4 {'DESC' if rule.mode == 'max' else 'ASC'}, t.started_at, t.id"
        + ("" if limit is None else f" LIMIT {int(limit)}"),
    )
    return [Score(id, experiment_id, unescape(name), value, at) for id, experiment_id, name, value, at in found]


def _from_series(selection: Selection, metric: Key, rule: Rule) -> Iterator[Score]:
    """In the order in which the trials started."""
    import numpy as np

    from resultstore.storage import series

    named = {row.id: (row.id, row.experiment_id, row.name) for row in trial_rows(selection)}
    orders = generations.of_trials(selection.conn, named)
    last = 1 if rule.statistic == "value" else rule.window
    request = series.Request([metric], max_step=rule.max_step, numbers_only=True, last=last)
    for batch in series.batches(selection.conn, selection.condition, request):
        for trial_id, rows in batch.by_trial():
            values, steps = batch.columns[metric.name].numbers[rows], batch.step[rows]
            if rule.statistic == rule.mode:
                extreme = (np.fmin if rule.mode == "min" else np.fmax).reduce(values)  # These skip NaN.
                order = np.flatnonzero(values == extreme)[:1]
            else:
                order = batch.last_order(rows, orders[trial_id])[-(last or 0) :]
            tally, counted = Tally(), values[order][~np.isnan(values[order])].tolist()
            tally.add_numbers(counted, range(len(counted)))
            if tally.mean is not None:
                yield Score(*named[trial_id], tally.mean, int(steps[order[-1]]))
