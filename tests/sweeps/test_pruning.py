"""`early_terminate`: its rungs, and which trials stop at them."""

import math
import random

import pytest

from resultstore.sweeps.definition import parse_sweep
from resultstore.sweeps.pruning import rungs, should_stop

pytest.importorskip("optuna")


def sweep_of(goal="minimize", **rule):
    keys = {"metric": {"name": "m", "goal": goal}, "early_terminate": {"type": "hyperband", **rule} if rule else None}
    return parse_sweep({"method": "random", "parameters": {"a": {"value": 1}}, **keys})


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"min_iter": 3}, [3, 9, 27]),
        ({"min_iter": 1, "eta": 1.5}, [1, 2, 3, 5, 7, 11, 17, 25]),
        ({"max_iter": 27, "s": 2}, [3, 9]),
        ({"max_iter": 100, "s": 99, "eta": 2}, [1, 3, 6, 12, 25]),
        ({}, []),
    ],
)
def test_rungs_are_those_of_wandb(rule, expected):
    assert rungs(sweep_of(**rule), 27) == expected


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
@pytest.mark.parametrize(("count", "kept"), [(1, 1), (2, 1), (9, 3), (12, 4)])
def test_best_third_goes_on(goal, sign, count, kept):
    curves = [[sign * n] for n in range(count)]
    stops = [should_stop(sweep_of(goal, min_iter=1), own, [c for c in curves if c is not own]) for own in curves]
    assert stops == [False] * kept + [True] * (count - kept)


def test_trial_is_judged_at_the_last_rung_that_it_passed():
    sweep, others = sweep_of(min_iter=2, eta=2), [[5] * 9, [0], [math.nan] * 9]
    assert not should_stop(sweep, [9], others)
    assert should_stop(sweep, [1, 9, 1], others)
    assert not should_stop(sweep, [9, 9, 9, 1, 9], others)
    assert not should_stop(sweep, [5, 5], others)


def test_unless_strict_the_best_value_so_far_counts():
    sweep = sweep_of(min_iter=3, strict=False)
    assert not should_stop(sweep, [math.nan, 1, 9], [[5] * 3])
    assert should_stop(sweep, [math.nan, 8, 9], [[5] * 3])


def test_nan_stops_at_a_rung():
    assert not should_stop(sweep_of(min_iter=2), [math.nan], [])
    assert should_stop(sweep_of(min_iter=2), [1, math.nan], [])


@pytest.mark.parametrize("seed", range(3))
def test_early_stopping_saves_steps_and_keeps_the_best_trial(seed):
    sweep, rng = sweep_of(min_iter=1), random.Random(seed)
    floors = [n / 30 for n in rng.sample(range(30), 30)]
    logged = []
    for floor in floors:
        curve = [floor + 1 / step + rng.gauss(0, 0.005) for step in range(1, 51)]
        end = next((rung for rung in rungs(sweep, 50) if should_stop(sweep, curve[:rung], logged)), 50)
        logged.append(curve[:end])
    assert len(logged[floors.index(0)]) == 50
    assert sum(map(len, logged)) < 30 * 50 / 2
