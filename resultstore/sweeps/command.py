"""Turn a sweep's command and a config into a program's arguments, as W&B's agent formats them."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from resultstore.errors import InvalidValueError
from resultstore.sweeps.section import Section, did_you_mean
from resultstore.sweeps.sweep import Sweep

_DEFAULT = ("${env}", "${interpreter}", "${program}", "${args}")
_PREFIXES = {"${args}": "--", "${args_no_hyphens}": "", "${args_append_hydra}": "+", "${args_override_hydra}": "++"}
_MACROS = {*_DEFAULT, *_PREFIXES, "${args_no_boolean_flags}", "${args_no_equals}", "${args_json}", "${args_json_file}"}
_VARIABLE = re.compile(r"\$\{envvar:(\w+)\}")
# Any other macro is a whole word. Within a word, `${...}` is the program's own, such as Hydra's interpolation.
_MACRO = re.compile(r"\$\{[^{}]*\}")


def read_command(sweep: Section) -> tuple[str, ...]:
    if sweep.content.get("command") in (None, []):
        return _DEFAULT
    words = sweep.content["command"]
    if not isinstance(words, list) or any(isinstance(word, dict | list) for word in words):
        raise sweep.error("command", "Give a list with one word in each item, and quote a word that has ': ' or '['.")
    for word in map(str, words):
        if _MACRO.fullmatch(word) and word not in _MACROS and not _VARIABLE.fullmatch(word):
            hint = did_you_mean(word, _MACROS, cutoff=0.75) or "For an environment variable, write ${envvar:NAME}."
            raise InvalidValueError(f"The sweep's command has the unknown macro {word}. {hint}")
    return tuple(map(str, words))


def check_runnable(sweep: Sweep, environ: Mapping[str, str]) -> None:
    """Raise if the command needs a program or an environment variable that is not there."""
    if sweep.program is None and "${program}" in sweep.command:
        raise InvalidValueError("The sweep names no program to run. Add one, such as `program: train.py`.")
    for word in sweep.command:
        for name in _VARIABLE.findall(word):
            if name not in environ:
                raise InvalidValueError(f"The sweep's command needs the environment variable {name}. Set it.")


def command_line(
    sweep: Sweep, config: Mapping[str, Any], *, json_file: Callable[[], str], environ: Mapping[str, str]
) -> list[str]:
    """The words to run, without a shell. `json_file` gives the path of the config as JSON, if that is needed."""
    check_runnable(sweep, environ)

    def expanded(word: str) -> list[str]:
        match word:
            case "${env}":
                return [] if sys.platform == "win32" else ["/usr/bin/env"]
            case "${interpreter}":
                return [sys.executable]
            case "${program}":
                return [str(sweep.program)]
            case "${args_json}":
                return [json.dumps(dict(config))]
            case "${args_json_file}":
                return [json_file()]
            case "${args_no_equals}":
                return [part for key, value in config.items() for part in (f"--{key}", str(value))]
            case "${args_no_boolean_flags}":
                given = {key: value for key, value in config.items() if value is not False}
                return [f"--{key}" if value is True else f"--{key}={value}" for key, value in given.items()]
            case _ if word in _PREFIXES:
                return [f"{_PREFIXES[word]}{key}={value}" for key, value in config.items()]
        return [_VARIABLE.sub(lambda found: environ[found[1]], word)]

    return [part for word in sweep.command for part in expanded(word)]
