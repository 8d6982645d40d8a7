"""Command lines, in the form that W&B's agent gives them."""

import sys

import pytest

from resultstore.errors import InvalidValueError
from resultstore.sweeps.command import check_runnable, command_line
from resultstore.sweeps.definition import parse_sweep

CONFIG = {"lr": 1e-5, "on": True, "off": False, "zero": 0, "net": {"act": None, "sizes": [1, "a"]}}
PAIRS = ["lr=1e-05", "on=True", "off=False", "zero=0", "net={'act': None, 'sizes': [1, 'a']}"]
EXPANDED = {
    "${args}": [f"--{pair}" for pair in PAIRS],
    "${args_no_hyphens}": PAIRS,
    "${args_append_hydra}": [f"+{pair}" for pair in PAIRS],
    "${args_override_hydra}": [f"++{pair}" for pair in PAIRS],
    "${args_no_equals}": [part for pair in PAIRS for part in f"--{pair}".split("=")],
    "${args_no_boolean_flags}": ["--lr=1e-05", "--on", "--zero=0", f"--{PAIRS[-1]}"],
    "${args_json}": ['{"lr": 1e-05, "on": true, "off": false, "zero": 0, "net": {"act": null, "sizes": [1, "a"]}}'],
    "${envvar:DATA}/${envvar:DATA}": ["my data/my data"],
    "dir=${now:%Y}": ["dir=${now:%Y}"],
    3: ["3"],
}


def sweep_of(*command, **keys):
    return parse_sweep({"method": "grid", "parameters": {"a": {"value": 1}}, "command": command, **keys})


def line(sweep, config=CONFIG, json_file=pytest.fail, data="my data"):
    return command_line(sweep, config, json_file=json_file, environ={"DATA": data})


@pytest.mark.parametrize("word", EXPANDED)
def test_macro_expands_as_in_wandb(word):
    assert line(sweep_of(word)) == EXPANDED[word]


def test_default_command_runs_the_program_in_this_interpreter():
    env = [] if sys.platform == "win32" else ["/usr/bin/env"]
    assert line(sweep_of(program="my train.py"), {"a": 1}) == [*env, sys.executable, "my train.py", "--a=1"]


def test_json_file_is_passed_by_its_path():
    assert line(sweep_of("${args_json_file}"), json_file=lambda: "a.json") == ["a.json"]


def test_values_are_never_expanded():
    sweep = sweep_of("${args_no_equals}", "${envvar:DATA}")
    assert line(sweep, {"a": "${envvar:DATA}"}, data="${args}") == ["--a", "${envvar:DATA}", "${args}"]


def test_missing_program_or_variable_is_refused_only_where_needed():
    check_runnable(sweep_of("python", "train.py"), {})
    with pytest.raises(InvalidValueError, match="names no program"):
        check_runnable(sweep_of(), {})
    with pytest.raises(InvalidValueError, match="variable DATA"):
        check_runnable(sweep_of("--data=${envvar:DATA}"), {})
