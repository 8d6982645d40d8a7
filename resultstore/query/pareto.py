"""The trials that no other trial beats on every objective."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from resultstore.errors import InvalidTypeError
from resultstore.query import columns
from resultstore.query.ranking import Rule, scores
from resultstore.query.scope import Scope, find_key, find_metric
from resultstore.query.settings import config_keys, is_number, varying_columns
from resultstore.query.trials import param_values, trial_rows
from resultstore.storage.names import CONFIG_PREFIX, frame_columns


def front(
    conn: Connection, scope: Scope, objectives: Mapping[str, str], score_scope: str, max_step: int | None
) -> pd.DataFrame:
    if not isinstance(objectives, Mapping) or not objectives:
        raise InvalidTypeError("Give the objectives as a dict, such as {'val/acc': 'max', 'latency': 'min'}.")
    rules = {name: Rule.of(mode, score_scope, max_step) for name, mode in objectives.items()}
    values = {name: _values(conn, scope, name, rule) for name, rule in rules.items()}
    rows = [row for row in trial_rows(conn, scope) if all(row.id in of_trial for of_trial in values.values())]
    signs = [1.0 if rule.mode == "min" else -1.0 for rule in rules.values()]
    costs = np.array([[of_trial[row.id] for row in rows] for of_trial in values.values()], dtype=float).T * signs

    kept = []
    left = np.lexsort(costs.T[::-1])
    while len(left):
        # Nothing that sorts later can beat the first.
        first, left = left[0], left[1:]
        kept.append(rows[first])
        left = left[(costs[left] < costs[first]).any(axis=1) | (costs[left] == costs[first]).all(axis=1)]

    ids = [row.id for row in kept]
    made = {
        "experiment": columns.typed([scope.experiments[row.experiment_id] for row in kept]),
        "trial": columns.typed([row.name for row in kept]),
        **{name: columns.typed([values[key][id] for id in ids]) for key, name in frame_columns(values).items()},
    }
    settings = varying_columns(conn, scope, ids)
    return columns.frame(made | {name: column for name, column in settings.items() if name not in made})


def _values(conn: Connection, scope: Scope, name: str, rule: Rule) -> dict[int, Any]:
    """A cost such as a model's size is often a config value, not a metric."""
    if isinstance(name, str) and name.startswith(CONFIG_PREFIX) and not find_key(conn, scope, name):
        (key,) = config_keys(conn, scope, name)
        given = param_values(conn, scope).get(key, {})
        return {id: value for id, value in given.items() if is_number(value) and value == value}
    return {score.trial_id: score.value for score in scores(conn, scope, find_metric(conn, scope, name), rule)}
