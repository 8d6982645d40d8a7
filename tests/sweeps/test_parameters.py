"""Grids, and each distribution against its definition."""

import itertools
import json
import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from resultstore.errors import InvalidValueError
from resultstore.sweeps.definition import parse_sweep
from resultstore.sweeps.parameters import grid_config, grid_size, random_config

CONTINUOUS = {
    "uniform": ({"min": -2, "max": 30}, stats.uniform(-2, 32)),
    "log_uniform": ({"min": -1, "max": 3}, stats.loguniform(math.exp(-1), math.exp(3))),
    "log_uniform_values": ({"min": 0.01, "max": 20}, stats.loguniform(0.01, 20)),
    "inv_log_uniform": ({"min": -1, "max": 3}, stats.loguniform(math.exp(-3), math.exp(1))),
    "inv_log_uniform_values": ({"min": 0.01, "max": 20}, stats.loguniform(0.01, 20)),
    "normal": ({"mu": 3, "sigma": 2}, stats.norm(3, 2)),
    "log_normal": ({"mu": 1, "sigma": 0.5}, stats.lognorm(0.5, scale=math.e)),
    "beta": ({"a": 2, "b": 5}, stats.beta(2, 5)),
}


def sweep_of(method="random", **parameters):
    return parse_sweep({"method": method, "parameters": parameters})


def draws(count=1000, **parameter):
    """Checks too that `bayes` would find each of them in the space."""
    sweep = sweep_of(x=parameter)
    values = [random_config(sweep, 0, index)["x"] for index in range(count)]
    assert None not in map(sweep.parameters[0].distribution.locate, values)
    return values


@pytest.mark.parametrize("name", CONTINUOUS)
def test_draws_follow_their_distribution(name):
    keys, expected = CONTINUOUS[name]
    values = draws(distribution=name, **keys)
    assert stats.kstest(values, expected.cdf).pvalue > 0.001
    assert expected.support()[0] <= min(values) <= max(values) <= expected.support()[1]
    distribution = sweep_of(x={"distribution": name, **keys}).parameters[0].distribution
    assert [distribution.locate(value) for value in values[:20]] == pytest.approx(expected.cdf(values[:20]))


@pytest.mark.parametrize("name", [name for name in CONTINUOUS if not name.startswith("inv_")])
def test_q_rounds_to_the_nearest_multiple_without_dust(name):
    keys, _ = CONTINUOUS[name]
    plain = draws(100, distribution=name, **keys)
    assert draws(100, distribution=f"q_{name}", q=0.1, **keys) == [round(value, 1) for value in plain]
    assert repr(draws(100, distribution=f"q_{name}", q=2, **keys)) == repr([round(value / 2) * 2 for value in plain])


@pytest.mark.parametrize(
    ("parameter", "shares"),
    [
        ({"min": -1, "max": 2}, dict.fromkeys([-1, 0, 1, 2], 0.25)),
        ({"values": ["a", None, "a", 2]}, {"a": 0.5, None: 0.25, 2: 0.25}),
        ({"values": [1, 2, 3], "probabilities": [0.9, 0, 0.1]}, {1: 0.9, 3: 0.1}),
    ],
)
def test_discrete_draws_have_their_shares(parameter, shares):
    counts = Counter(draws(**parameter))
    assert counts.keys() == shares.keys()
    assert stats.chisquare([counts[key] for key in shares], [1000 * share for share in shares.values()]).pvalue > 0.001


def test_only_whole_bounds_mean_integers():
    assert type(draws(1, min=0, max=5)[0]) is int
    assert type(draws(1, min=0, max=5.0)[0]) is float


def test_draw_depends_only_on_seed_index_and_parameter():
    unit = {"min": 0.0, "max": 1.0}
    both = [random_config(sweep_of(y=unit, x=unit), 0, index) for index in range(200)]
    assert [config["x"] for config in both] == draws(200, **unit)
    assert abs(np.corrcoef([list(config.values()) for config in both], rowvar=False)[0, 1]) < 0.2
    assert [random_config(sweep_of(x={"min": 0, "max": 999}), seed, 3)["x"] for seed in (0, 1)] == [859, 504]


def test_grid_is_the_product_in_the_order_of_the_file():
    group = {"parameters": {"n": {"min": 1, "max": 3}, "a.b": {"value": None}}}
    sweep = sweep_of("grid", z={"values": ["x", [1]]}, net=group)
    expected = [{"z": z, "net": {"n": n, "a.b": None}} for z, n in itertools.product(["x", [1]], [1, 2, 3])]
    assert [grid_config(sweep, index) for index in range(grid_size(sweep))] == expected
    with pytest.raises(InvalidValueError, match="from 0 to 5"):
        grid_config(sweep, 6)


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ({"values": [1, 1.0, True, "True", [1], [1.0]]}, '[1, true, "True", [1]]'),
        ({"distribution": "q_uniform", "min": 0.1, "max": 0.4, "q": 0.1}, "[0.1, 0.2, 0.3]"),
        ({"distribution": "q_uniform", "min": 1, "max": 10, "q": 4}, "[1, 5, 9]"),
    ],
)
def test_grid_has_each_value_once(parameter, expected):
    sweep = sweep_of("grid", x=parameter)
    assert json.dumps([grid_config(sweep, index)["x"] for index in range(grid_size(sweep))]) == expected


def test_huge_grid_is_never_listed():
    sweep = sweep_of("grid", a={"min": 1, "max": 10**30}, b={"min": 1, "max": 10**30})
    assert grid_size(sweep) == 10**60
    assert grid_config(sweep, 10**60 - 2) == {"a": 10**30, "b": 10**30 - 1}


def test_changing_a_config_leaves_the_sweep_alone():
    sweep = sweep_of("grid", a={"value": [1]})
    grid_config(sweep, 0)["a"].append(2)
    assert grid_config(sweep, 0) == {"a": [1]}
