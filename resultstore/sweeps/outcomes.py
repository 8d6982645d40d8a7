"""How a sweep's trials have done on its metric."""

from typing import Any

from sqlalchemy import select

from resultstore.core.cells import from_json
from resultstore.core.statuses import PENDING, RUNNING, TERMINATED
from resultstore.query.configs import brief, described
from resultstore.query.selection import Selection, find_key
from resultstore.query.sweeps import IS_PRUNED, IS_QUEUED
from resultstore.query.trials import load_trials
from resultstore.scoring.defaults import rule_for
from resultstore.scoring.scores import scores
from resultstore.storage.models import configs, trials
from resultstore.storage.names import SUMMARY_PREFIX
from resultstore.storage.rows import Key
from resultstore.sweeps.search import Tried
from resultstore.sweeps.sweep import Sweep


def metric_of(selection: Selection, sweep: Sweep) -> Key | None:
    """W&B joins a nested key's parts with dots."""
    names = [sweep.metric, sweep.metric.replace(".", "/")] if sweep.metric else []
    return next(
        filter(None, (find_key(selection, start + name) for start in ("", SUMMARY_PREFIX) for name in names)), None
    )


def scores_of(selection: Selection, sweep: Sweep) -> dict[int, float]:
    if not (metric := metric_of(selection, sweep)):
        return {}
    rule = rule_for(selection, metric.name, sweep.mode or "min", None, None)
    return {score.trial_id: score.value for score in scores(selection, metric, rule)}


def history(selection: Selection, sweep: Sweep) -> list[Tried]:
    scored, history = scores_of(selection, sweep), []
    query = select(trials.c.id, selection.status, IS_PRUNED, IS_QUEUED, configs.c.json, configs.c.exact).join(configs)
    for id, status, is_pruned, is_queued, *config in selection.conn.execute(
        query.where(selection.condition, configs.c.number == 1).order_by(trials.c.id)
    ):
        state: Any = "running" if status in (PENDING, RUNNING) else "finished" if status == TERMINATED else "failed"
        if is_queued or id in scored:
            history.append(Tried(from_json(*config), scored.get(id), "pruned" if is_pruned else state))
    return history


def best_finished(selection: Selection, sweep: Sweep) -> tuple[int, float] | None:
    """A trial's id and its score."""
    finished = select(trials.c.id).where(selection.condition, trials.c.status == TERMINATED, ~trials.c.archived)
    return next(iter(scores_of(selection.only(selection.conn.scalars(finished)), sweep).items()), None)


def best_in_words(selection: Selection, sweep: Sweep | None) -> str:
    """Empty where the sweep has no goal, or no score yet."""
    if not (sweep and sweep.mode and (best := best_finished(selection, sweep))):
        return ""
    (trial,) = load_trials(selection.only([best[0]])).values()
    config = f" ({described(trial.evaluated_params)})" if trial.evaluated_params else ""
    return f"Best: {trial.name}{config}, with {sweep.metric} {brief(best[1])}"
