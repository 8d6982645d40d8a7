"""Which config keys a score depends on."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from resultstore.core.wording import counted
from resultstore.errors import InvalidValueError
from resultstore.query import launch_keys
from resultstore.query.configs import config_keys, is_number
from resultstore.query.dimensions import dimension
from resultstore.query.equality import identity
from resultstore.query.selection import Names, Selection, as_names, find_metric
from resultstore.query.trials import ByKey, Columns, trial_rows
from resultstore.scoring.scores import Rule
from resultstore.scoring.seed_groups import across_seeds, default_over
from resultstore.scoring.table import TO_COUNT_UNFINISHED, Reason, ScoredTrials
from resultstore.stats.forests import reliance
from resultstore.storage.series import Floats

_FEWEST_TRIALS, _MOST_CATEGORIES = 5, 32
_POOR_FIT = 0.3


class Importance(NamedTuple):
    columns: Columns
    trials: int
    r2: float  # Of the predictions for held-out trials.
    ignored: list[str]  # The config keys that vary, and have no row.
    warnings: list[str]


def importance(
    selection: Selection,
    metric: str,
    rule: Rule,
    within: Names = None,
    unfinished: bool | None = False,
    ignore: Names = None,
) -> Importance:
    """Scores count by their rank, so that no outlier decides it, nor one task's scale. A diverged trial ranks last."""
    key = find_metric(selection, metric)
    logging_it = selection.only(row.id for row in trial_rows(selection) if row.experiment_id in key.positions)
    table = ScoredTrials(logging_it, key, rule, unfinished)
    configs = table.configs
    dimensions = [dimension(selection, name, "within", configs) for name in as_names(within, "within key")]
    across_seeds(table, [*default_over(table), *as_names(within, "within key")])  # It leaves out repeated runs.
    for trial in table.trials:
        if absent := [one.name for one in dimensions if trial.id not in one.values]:
            trial.leave_out(Reason.NO_VALUE, absent[0])
    worst = math.inf if rule.mode == "min" else -math.inf
    scored = {
        trial.id: worst if trial.diverged or not trial.score else trial.score.value
        for trial in table.trials
        if not trial.left_out or (trial.diverged and trial.left_out is Reason.NO_SCORE)
    }
    ids = list(scored)
    warnings = table.notes(trial for trial in table.trials if trial.id not in scored or trial.diverged)
    if len(ids) < _FEWEST_TRIALS:
        needs = f"importance needs {_FEWEST_TRIALS} finished trials with a score for {key.name!r}, and has {len(ids)}."
        waiting = any(trial.left_out is Reason.UNFINISHED for trial in table.trials)
        raise InvalidValueError(" ".join([needs, *warnings, TO_COUNT_UNFINISHED if waiting else "Choose more trials."]))

    task_of = [tuple(identity(one.values[id]) for one in dimensions) for id in ids]
    places = defaultdict(list)
    for place, task in enumerate(task_of):
        places[task].append(place)
    tasks = list(places.values())
    keys, ignored = _keys(configs, ids, tasks, config_keys(selection, ignore), {one.config_key for one in dimensions})
    target = _ranks(np.array([scored[id] for id in ids], dtype=float), tasks)
    where = " within a task" if dimensions else ""
    if not keys:
        raise InvalidValueError(f"No config key varies{where} among the chosen trials. Choose the trials of a sweep.")
    if not target.any():
        raise InvalidValueError(f"Every trial has the same {key.name!r}{where}, so no key matters. Try another metric.")
    numbers = {name: np.array([_number(configs[name].get(id)) for id in ids]) for name in keys}
    groups = [_features(numbers[name], launch_keys.signatures(configs, [name], ids)) for name in keys]
    # The task is a feature too, since the best value of a key can depend on it.
    added, r2 = reliance([*groups, _one_hot(task_of)], target)
    shares = added[:-1].clip(0) if added[:-1].max() > 0 else np.ones(len(keys))
    if r2 < _POOR_FIT:
        warnings.append(
            f"The configs predict held-out trials poorly (R² {r2:.2f}, from {counted(len(ids), 'trial')}), "
            "so these importances may be noise. Run more trials"
            + ("." if dimensions else ", or name the task in `within`.")
        )
    order = np.argsort(-shares, kind="stable")
    columns = {
        "key": [keys[index] for index in order],
        "importance": shares[order] / shares.sum(),
        "correlation": np.array([_correlation(numbers[keys[index]], target, tasks) for index in order]),
    }
    return Importance(columns, len(ids), r2, ignored, warnings)


def _keys(
    configs: ByKey, ids: list[int], tasks: list[list[int]], ignore: list[str], dimensions: set[str | None]
) -> tuple[list[str], list[str]]:
    """Those that get a row, and the others that vary."""
    varying = launch_keys.varying(configs, [key for key in configs if key not in dimensions], ids)
    skipped = {*ignore, *launch_keys.launch_keys(configs, varying)}
    members = [[ids[place] for place in task] for task in tasks]
    keys = [
        key
        for key in varying
        if key not in skipped
        # Other text in every trial is a name, from which nothing can be learnt.
        and len({value for value in map(configs[key].get, ids) if type(value) is str}) < len(ids)
        and any(launch_keys.varying(configs, [key], own) for own in members)
    ]
    return keys, [key for key in varying if key not in keys]


def _number(value: Any) -> float:
    return float(value) if is_number(value) or type(value) is bool else math.nan


def _ranks(values: Floats, tasks: Sequence[Sequence[int]]) -> Floats:
    """Within each task, between -0.5 and 0.5. NaN stays."""
    from scipy.stats import rankdata

    ranks = np.full(len(values), math.nan)
    for task in map(np.array, tasks):
        if len(present := task[~np.isnan(values[task])]):
            ranks[present] = (rankdata(values[present]) - 0.5) / len(present) - 0.5
    return ranks


def _features(numbers: Floats, tokens: Sequence[Hashable]) -> Floats:
    """Numbers by their order, which suits any scale, and a column for each other value, absence included."""
    other = np.isnan(numbers)
    ordered = np.nan_to_num(_ranks(numbers, [range(len(numbers))]))
    kinds = [token if is_other else None for token, is_other in zip(tokens, other, strict=True)]
    return np.column_stack([ordered, _one_hot(kinds)])


def _one_hot(tokens: Sequence[Hashable]) -> Floats:
    common = [token for token, _ in Counter(tokens).most_common(_MOST_CATEGORIES)]
    return np.array([[token == one for one in common] for token in tokens], dtype=float)


def _correlation(numbers: Floats, target: Floats, tasks: list[list[int]]) -> float:
    """Spearman's, over the trials in which the key is a number."""
    present = ~np.isnan(numbers)
    x, y = (_ranks(np.where(present, values, math.nan), tasks)[present] for values in (numbers, target))
    return float(x @ y / math.sqrt((x @ x) * (y @ y))) if x.any() and y.any() else math.nan
