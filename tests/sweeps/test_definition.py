"""Sweep files and mappings, as people write them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from resultstore.errors import InvalidValueError, LimitError, ResultStoreWarning
from resultstore.sweeps.definition import parse_sweep, read_sweep
from resultstore.sweeps.parameters import grid_config, grid_size
from resultstore.sweeps.sweep import Hyperband

FULL = """\
program: train.py
project: digits
entity: lab
description: Größe
controller: {type: local}
method: bayes
metric: {name: val/acc, goal: Maximise, target: 9e-1}
run_cap: 1e2
early_terminate: {type: hyperband, max_iter: 27, s: 2}
parameters:
  lr: &rate {distribution: log_uniform_values, min: 1e-4, max: 1e-1}
  head:
    parameters:
      lr: {<<: *rate, max: 1}
      since: {value: 2024-01-31}
"""
GRID = "method: grid\nparameters: {a: {values: [1, 2]}}\n"


def read(text, name="sweep.yaml", encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return read_sweep(name)


def one(parameter, method="random"):
    return f"method: {method}\nparameters: {{a: {parameter}}}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_part_of_a_file_is_read(encoding):
    sweep = read(FULL, "wide.yml", encoding)
    assert (sweep.name, sweep.project, sweep.method, sweep.program) == ("wide", "digits", "bayes", "train.py")
    assert (sweep.metric, sweep.mode, sweep.target, sweep.run_cap) == ("val/acc", "max", 0.9, 100)
    assert sweep.early_terminate == Hyperband(max_iter=27, s=2, eta=3, strict=True)
    assert [parameter.path for parameter in sweep.parameters] == [("lr",), ("head", "lr"), ("head", "since")]


def test_source_gives_the_same_sweep_after_json():
    sweep = read(FULL)
    assert parse_sweep(json.loads(json.dumps(sweep.source))) == sweep
    assert read(json.dumps(sweep.source, indent="\t"), "other.json") == sweep


def test_program_and_metric_may_be_absent():
    sweep = read(GRID)
    assert (sweep.program, sweep.metric, sweep.mode) == (None, None, None)


def test_exponents_are_numbers_unless_quoted():
    sweep = read(one('{value: [1e-4, "1e-4", 1e6, -2.5E3, 1.0, 1e, 3e5a]}', "grid"))
    assert repr(grid_config(parse_sweep(sweep.source), 0)["a"]) == "[0.0001, '1e-4', 1000000, -2500, 1.0, '1e', '3e5a']"


def test_mapping_that_plain_yaml_loaded_can_have_its_numbers_back():
    mapping = {"method": "grid", "parameters": {"a": {"values": ["1e-4"]}}}
    assert grid_config(parse_sweep(parse_sweep(mapping, numbers_from_text=True).source), 0) == {"a": 1e-4}
    assert grid_config(parse_sweep(mapping), 0) == {"a": "1e-4"}


def test_mapping_takes_numpy_tuples_and_ranges():
    given = [np.linspace(0, 1, 3), range(2), ((1, 2), (3, 4)), np.array([7]), [np.int64(5)]]
    sweep = parse_sweep({"method": "grid", "parameters": {key: {"values": each} for key, each in enumerate(given)}})
    assert grid_size(sweep) == 12
    assert json.dumps(grid_config(sweep, 11)) == '{"0": 1.0, "1": 1, "2": [3, 4], "3": 7, "4": 5}'


@pytest.mark.parametrize(
    ("goal", "mode"), [("max", "max"), ("MINIMIZE", "min"), ("minimise the loss", "min"), ("min or max", None)]
)
def test_goal_is_read_where_it_is_clear(goal, mode):
    assert read(GRID + f"metric: {{name: loss, goal: {goal}}}").mode == mode


def test_bayes_without_a_goal_minimises():
    assert read(one("{min: 0, max: 1}", "bayes") + "\nmetric: {name: loss}").mode == "min"


def test_unknown_key_is_ignored_with_one_warning():
    with pytest.warns(ResultStoreWarning, match="owner is not a known key"):
        sweep = read(GRID + "owner: me")
    assert parse_sweep(sweep.source) == sweep


def test_log_uniform_with_bounds_that_look_like_values_warns():
    with pytest.warns(ResultStoreWarning, match=r"from 1\.0001 to 1\.10517.*log_uniform_values"):
        read(one("{distribution: log_uniform, min: 1e-4, max: 0.1}"))


BAD = {
    "": "The sweep is empty",
    "a: [": "not valid YAML",
    "a: !!bool maybe": "not valid YAML",
    "a: !!python/name:os.getcwd": "not valid YAML",
    "method: grid": "parameters is missing",
    "parameters: {}": "method is missing. Give one of grid, random, bayes",
    "method: bayesian": "Did you mean 'bayes'?",
    "method: grid\nparamters: {}": "Did you mean 'parameters'?",
    GRID + "method: random": "'method' is given 2 times",
    GRID + "run_cap: 0": "run_cap is 0. Give a number above 0",
    GRID + "metric: [a]": "metric is ['a']",
    GRID + "metric: {name: a, goal: best, target: 1}": "metric.goal is 'best'. Give minimize or maximize",
    GRID + "early_terminate: {type: hyperband, min_iter: 1}": "metric.name is missing",
    GRID + "early_terminate: {type: hyperband, max_iter: 9}": "or max_iter with s",
    GRID + "early_terminate: {type: hyperband, min_iter: 1, eta: 1}": "early_terminate.eta is 1",
    GRID + "command: python train.py": "one word in each item",
    GRID + "command: ['${args_no_hyphen}']": "Did you mean '${args_no_hyphens}'?",
    one("{value: 1}", "bayes"): "which bayes needs",
    one("0.1"): "parameters.a is 0.1. Put one value under `value`",
    one("{lr: {value: 1}}"): "put them under `parameters`",
    one("{parameters: {b: {vlaues: [1]}}}"): "parameters.a.parameters.b.vlaues is not a known key. Did you mean",
    one("{values: []}"): "parameters.a.values is empty",
    one("{values: [1], min: 0}"): "parameters.a.min is 0. Remove it",
    one("{values: [1, 2], probabilities: [1]}"): "each of the 2 values",
    one("{min: 2, max: 1}"): "above its max",
    one("{min: 0}"): "parameters.a.max is missing",
    one("{min: 0, max: .inf}"): "Give a number",
    one("{min: 0.0, max: 1.0}", "grid"): "which a grid cannot list",
    one("{distribution: loguniform}"): "Did you mean 'log_uniform'?",
    one("{distribution: int_uniform, min: 0.5, max: 2}"): "Give a whole number",
    one("{distribution: log_uniform_values, min: 0, max: 1}"): "above 0",
    one("{distribution: q_log_uniform, min: 32, max: 1024}"): "use q_log_uniform_values",
    one("{distribution: log_normal, mu: 1000}"): "natural log",
}


@pytest.mark.parametrize("text", BAD)
def test_bad_file_is_refused_with_the_key_and_the_cause(text):
    with pytest.raises(InvalidValueError, match=r"^sweep\.yaml: .*" + re.escape(BAD[text])):
        read(text)


def test_missing_file_and_repeated_json_key_are_refused():
    with pytest.raises(InvalidValueError, match="cannot be read"):
        read_sweep("absent.yaml")
    with pytest.raises(InvalidValueError, match="'a' is given 2 times"):
        read('{"a": 1, "a": 2}', "sweep.json")


HUGE = {
    "aliases": "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
    "merges": "a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
    "cycle": "a: &a [*a]",
    "nesting": "- " * 5000,
    "size": "#" * 2**21,
}


@pytest.mark.parametrize("kind", HUGE)
def test_file_past_a_limit_is_refused(kind):
    with pytest.raises(LimitError, match="limit of"):
        read(HUGE[kind])
