"""Decide, with Optuna's pruner, whether `early_terminate` stops a trial."""

import math
from collections.abc import Sequence

from resultstore.sweeps.optuna_import import quiet_optuna
from resultstore.sweeps.sweep import Sweep


def rungs(sweep: Sweep, up_to: int) -> list[int]:
    """The counts of logged values at which a trial is judged, in order, up to and including `up_to`."""
    rule, found = sweep.early_terminate, set()
    if rule and rule.max_iter and rule.s:
        rung = float(rule.max_iter)
        for _ in range(rule.s):
            if (rung := rung / rule.eta) < 1:
                break
            found.add(int(rung))
    elif rule and rule.min_iter:
        rung = rule.min_iter
        while rung < up_to + 1:
            found.add(int(rung))
            rung *= rule.eta
    return sorted(count for count in found if count <= up_to)


def should_stop(sweep: Sweep, own: Sequence[float], others: Sequence[Sequence[float]]) -> bool:
    """Whether a trial is outside the best 1/eta at the last rung that it has passed, or had NaN there.

    Each sequence has one trial's values of the metric, in order. Unless `strict`, its best value so far counts.
    """
    passed = rungs(sweep, len(own))
    if sweep.early_terminate is None or not passed:
        return False
    at = passed[-1] - 1
    if math.isnan(own[at]):
        return True
    value = own[at]
    if not sweep.early_terminate.strict:
        value = (max if sweep.mode == "max" else min)(each for each in own if not math.isnan(each))
    rivals = [other[at] for other in others if len(other) > at and math.isfinite(other[at])]
    # SuccessiveHalvingPruner keeps its rungs in a study's private state, and takes only a whole eta.
    # One rung of it is a percentile.
    with quiet_optuna() as optuna:
        pruner = optuna.pruners.PercentilePruner(100 / sweep.early_terminate.eta, n_startup_trials=0)
        direction = "maximize" if sweep.mode == "max" else "minimize"
        study = optuna.create_study(pruner=pruner, sampler=optuna.samplers.RandomSampler(), direction=direction)
        study.add_trials(optuna.trial.create_trial(value=rival, intermediate_values={0: rival}) for rival in rivals)
        trial = study.ask()
        trial.report(value, 0)
        return bool(trial.should_prune())
