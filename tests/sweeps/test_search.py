"""`bayes`, with a history as its only memory."""

import json
import math
import statistics
import sys

import pytest

from resultstore.errors import MissingExtraError
from resultstore.sweeps.definition import parse_sweep
from resultstore.sweeps.parameters import random_config
from resultstore.sweeps.search import Tried, propose

optuna = pytest.importorskip("optuna")

UNIT = {"min": 0.0, "max": 1.0}
RATE = {"distribution": "log_uniform_values", "min": 1e-6, "max": 1}


def sweep_of(goal="minimize", **parameters):
    return parse_sweep({"method": "bayes", "metric": {"name": "m", "goal": goal}, "parameters": parameters})


def search(sweep, function, count, seed=0):
    history = []
    for index in range(count):
        config = json.loads(json.dumps(propose(sweep, history, seed, index)))
        history.append(Tried(config, function(**config), "finished"))
    return history


def branin(x, y):
    bowl = (y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6) ** 2
    return bowl + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10 - 0.397887


def log_sphere(x, y):
    return (math.log10(x) + 4) ** 2 + (math.log10(y) + 2) ** 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "x", "y"),
    [(branin, {"min": -5.0, "max": 10.0}, {"min": 0.0, "max": 15.0}), (log_sphere, RATE, RATE)],
)
def test_bayes_does_as_well_as_optuna_alone(function, x, y):
    def objective(trial):
        ranges = {"x": x, "y": y}.items()
        return function(*(trial.suggest_float(name, at["min"], at["max"], log=at is RATE) for name, at in ranges))

    ours, theirs = [], []
    for seed in range(7):
        ours.append(min(tried.score for tried in search(sweep_of(x=x, y=y), function, 40, seed)))
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.optimize(objective, n_trials=40)
        theirs.append(study.best_value)
    assert statistics.median(ours) <= max(theirs)  # The best of a search varies tenfold between seeds.
    blind = [min(function(**random_config(sweep_of(x=x, y=y), seed, n)) for n in range(40)) for seed in range(7)]
    assert statistics.median(ours) < statistics.median(blind) / 2


@pytest.mark.parametrize(("goal", "low"), [("minimize", True), ("maximize", False)])
def test_proposals_follow_the_goal(goal, low):
    history = [Tried({"x": n / 40}, n, "finished") for n in range(41)]
    assert all((propose(sweep_of(goal, x=UNIT), history, 0, index)["x"] < 0.5) == low for index in range(5))


@pytest.mark.parametrize(("score", "state"), [(math.nan, "finished"), (None, "finished"), (0, "failed"), (0, "pruned")])
def test_proposals_move_away_from_trials_that_ended_badly(score, state):
    history = [Tried({"x": n / 40}, *((score, state) if n < 20 else (-n, "finished"))) for n in range(41)]
    history += [Tried({"x": n / 40 + 0.001}, score, state) for n in range(20)]
    assert all(propose(sweep_of(x=UNIT), history, 0, index)["x"] > 0.5 for index in range(5))


def test_proposals_keep_clear_of_running_trials():
    history = [Tried({"x": n / 40}, abs(n - 20), "finished") for n in range(41)]
    running = [Tried({"x": 0.49 + n / 1000}, None, "running") for n in range(20)]

    def distance(trials):
        return statistics.median(abs(propose(sweep_of(x=UNIT), trials, 0, index)["x"] - 0.5) for index in range(7))

    assert distance(history) < 0.04 < distance(history + running)


def test_small_space_is_used_up_before_a_config_repeats():
    net = {"parameters": {"sizes": {"values": [(1, 2), {"a": 1}, None, True]}, "fixed": {"value": 1.0}}}
    history = search(sweep_of(net=net, n={"min": 1, "max": 4}), lambda net, n: n, 18)
    assert len({str(tried.config) for tried in history[:16]}) == 16


def test_history_outside_the_space_is_skipped():
    sweep = sweep_of(x=UNIT, net={"parameters": {"n": {"values": [1, 2]}}})
    history = search(sweep, lambda x, net: x, 12)
    stale = [{"x": 2, "net": {"n": 1}}, {"x": "a", "net": {"n": 1}}, {"x": 0, "net": {"n": 3}}, {"x": 0, "net": 1}, {}]
    as_floats = [Tried({**t.config, "net": {"n": float(t.config["net"]["n"])}}, t.score, t.state) for t in history]
    edited = [Tried(config, -1, "finished") for config in stale] + as_floats
    assert propose(sweep, edited, 0, 12) == propose(sweep, history, 0, 12) != propose(sweep, [], 0, 12)


@pytest.mark.filterwarnings("error")
def test_optuna_is_silent_and_keeps_its_settings(caplog, monkeypatch):
    monkeypatch.setattr(optuna.logging.get_logger("optuna"), "propagate", True)
    before = optuna.logging.get_verbosity()
    search(sweep_of(x=UNIT), lambda x: math.inf if x > 0.5 else x, 12)
    assert (caplog.text, optuna.logging.get_verbosity()) == ("", before)


def test_missing_optuna_names_the_extra_at_the_first_proposal(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(MissingExtraError, match=r"resultstore\[sweeps\]"):
        propose(sweep_of(x=UNIT), [], 0, 0)
