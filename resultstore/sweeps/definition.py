"""Check a sweep's definition, in W&B's format, and read it into a `Sweep`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from resultstore.core.values import plain_config
from resultstore.errors import InvalidTypeError, InvalidValueError
from resultstore.sweeps import yaml_file
from resultstore.sweeps.command import read_command
from resultstore.sweeps.parameters import read_parameters
from resultstore.sweeps.section import Section, shown
from resultstore.sweeps.sweep import Hyperband, Method, Mode, Sweep

_READ = ("name", "project", "method", "program", "command", "metric", "run_cap", "early_terminate", "parameters")
_UNUSED = ("entity", "description", "controller", "apiVersion", "kind", "job", "image_uri", "scheduler", "metrics")


def read_sweep(path: str | os.PathLike[str]) -> Sweep:
    """The sweep in a YAML or JSON file. Without a `name`, it has the file's stem."""
    path = Path(path)
    try:
        content = yaml_file.load(path)
        if isinstance(content, dict) and content.get("name") in (None, ""):
            content["name"] = path.stem
        return parse_sweep(content)
    except InvalidValueError as error:
        raise type(error)(f"{path}: {error}") from None


def parse_sweep(mapping: Mapping[str, Any], *, numbers_from_text: bool = False) -> Sweep:
    """The sweep in a mapping. `numbers_from_text` reads the value "1e-4" as a number, as `wandb.sweep` does."""
    if not isinstance(mapping, Mapping):
        raise InvalidTypeError(f"The sweep is {shown(mapping)}. Give a mapping with `method` and `parameters`.")
    sweep = Section(plain_config(mapping))
    if numbers_from_text and sweep.has("parameters"):
        sweep.content["parameters"] = yaml_file.with_numbers(sweep.content["parameters"])
    sweep.drop_unknown(_READ + _UNUSED)
    method = cast(Method, sweep.one_of("method", ("grid", "random", "bayes")))
    early_terminate = _hyperband(sweep.child("early_terminate")) if sweep.has("early_terminate") else None
    needed_by = "bayes" if method == "bayes" else "early_terminate" if early_terminate else None
    metric, mode, target = _metric(sweep, needed_by)
    return Sweep(
        name=sweep.text("name"),
        project=sweep.text("project"),
        method=method,
        program=sweep.text("program"),
        command=read_command(sweep),
        metric=metric,
        mode=mode,
        target=target,
        run_cap=sweep.whole("run_cap", above=0) if sweep.has("run_cap") else None,
        early_terminate=early_terminate,
        parameters=tuple(read_parameters(sweep, is_grid=method == "grid")),
        source=sweep.content,
    )


def _metric(sweep: Section, needed_by: str | None) -> tuple[str | None, Mode | None, float | None]:
    given = sweep.content.get("metric") or {}
    metric = Section({"name": given} if isinstance(given, str) else given, "metric")
    metric.drop_unknown(("name", "goal", "target", "impute", "impute_while_running"))
    name, goal = metric.text("name"), metric.text("goal")
    target = metric.number("target") if metric.has("target") else None
    words = set(re.findall(r"\b(min|max)(?:im\w*)?\b", (goal or "").lower()))
    mode: Mode | None = words.pop() if len(words) == 1 else None
    if needed_by := needed_by or (None if target is None else "target"):
        if name is None:
            raise metric.error("name", f"Give the key of a logged metric, which {needed_by} needs.")
        if goal and mode is None:
            raise metric.error("goal", f"Give minimize or maximize, which {needed_by} needs.")
        mode = mode or "min"  # W&B's default.
    return name, mode, target


def _hyperband(section: Section) -> Hyperband:
    section.drop_unknown(("type", "min_iter", "max_iter", "s", "eta", "strict"))
    section.one_of("type", ("hyperband",))
    eta, strict = section.number("eta", 3, above=1), section.content.get("strict", True)
    if not isinstance(strict, bool):
        raise section.error("strict", "Give true or false.")
    if section.has("max_iter") and section.has("s"):
        return Hyperband(None, section.whole("max_iter", above=0), section.whole("s", above=0), eta, strict)
    if not section.has("min_iter"):
        raise section.error("min_iter", "Give the count of logged values at the first rung, or max_iter with s.")
    return Hyperband(section.whole("min_iter", above=0), None, None, eta, strict)
