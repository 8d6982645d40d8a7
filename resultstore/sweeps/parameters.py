"""Read a sweep's parameters, and make the configs of a grid or of a random search."""

import copy
import json
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from resultstore.core.scalars import digest
from resultstore.errors import InvalidValueError, warn
from resultstore.sweeps.distributions import Choice, Continuous, Steps, exact, identity
from resultstore.sweeps.section import Section, as_number, did_you_mean
from resultstore.sweeps.sweep import Parameter, Sweep

_RANGE, _NORMAL = ("min", "max"), ("mu", "sigma")
_ROUNDABLE = {"uniform": _RANGE, "log_uniform": _RANGE, "log_uniform_values": _RANGE}
_ROUNDABLE |= {"normal": _NORMAL, "log_normal": _NORMAL, "beta": ("a", "b")}
_KEYS: dict[str, tuple[str, ...]] = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    **dict.fromkeys(("int_uniform", "inv_log_uniform", "inv_log_uniform_values"), _RANGE),
    **_ROUNDABLE,
    **{f"q_{name}": (*keys, "q") for name, keys in _ROUNDABLE.items()},
}
_ALL_KEYS = {"distribution", "parameters", *(key for keys in _KEYS.values() for key in keys)}
_MAX_LOG = 700  # Near the natural log of the largest float.


def grid_size(sweep: Sweep) -> int:
    return math.prod(map(_count, sweep.parameters))


def grid_config(sweep: Sweep, index: int) -> dict[str, Any]:
    """The config at `index`, from 0. The last parameter changes fastest."""
    if not 0 <= index < (size := grid_size(sweep)):
        raise InvalidValueError(f"The grid has no config {index}. Give an index from 0 to {size - 1}.")
    values = []
    for parameter in reversed(sweep.parameters):
        index, place = divmod(index, _count(parameter))
        axis = _axis(parameter)
        values.append(axis.at(place) if isinstance(axis, Steps) else axis.values[place])
    return nested(sweep, reversed(values))


def random_config(sweep: Sweep, seed: int, index: int) -> dict[str, Any]:
    """Each value depends only on the seed, the index and its own parameter."""
    shares = (int(digest(json.dumps([seed, index, each.path])), 16) / 2**64 for each in sweep.parameters)
    return nested(sweep, (each.distribution.quantile(at) for each, at in zip(sweep.parameters, shares, strict=True)))


def nested(sweep: Sweep, values: Iterable[Any]) -> dict[str, Any]:
    """The config with one value for each parameter, which the caller is free to change."""
    config: dict[str, Any] = {}
    for parameter, value in zip(sweep.parameters, values, strict=True):
        parent = config
        for name in parameter.path[:-1]:
            parent = parent.setdefault(name, {})
        parent[parameter.path[-1]] = copy.deepcopy(value)
    return config


def read_parameters(owner: Section, is_grid: bool, path: tuple[str, ...] = ()) -> Iterator[Parameter]:
    if not owner.content.get("parameters"):
        raise owner.error("parameters", "Give at least one, such as `lr: {values: [0.1, 0.01]}`.")
    parameters = owner.child("parameters")
    for name, content in parameters.content.items():
        if not isinstance(content, dict) or not content:
            raise parameters.error(name, "Put one value under `value`, a list under `values`, or give min and max.")
        section = parameters.child(name)
        if "parameters" in content:
            _check_keys(section, ("parameters",), "a group of parameters")
            yield from read_parameters(section, is_grid, (*path, name))
        else:
            yield Parameter((*path, name), _distribution(section, is_grid))


def _axis(parameter: Parameter) -> Choice | Steps:
    if isinstance(parameter.distribution, Continuous):
        raise InvalidValueError(f"The sweep is no grid: {'.'.join(parameter.path)} is continuous. Give it `values`.")
    return parameter.distribution


def _count(parameter: Parameter) -> int:
    axis = _axis(parameter)
    return axis.count if isinstance(axis, Steps) else len(axis.values)


def _distribution(section: Section, is_grid: bool) -> Choice | Steps | Continuous:
    name = section.one_of("distribution", _KEYS) if section.has("distribution") else _inferred(section)
    _check_keys(section, ("distribution", *_KEYS[name]), f"the distribution {name}")
    if name == "constant":
        if "value" not in section.content:
            raise section.error("value", "Give the constant.")
        return Choice((section.content["value"],), (1,))
    if name.startswith("categorical"):
        return _choice(section)
    if name == "int_uniform":
        _range(section)
        return Steps(section.whole("min"), 1, section.whole("max") - section.whole("min") + 1)
    q = section.number("q", 1, above=0) if name.startswith("q_") else None
    if not is_grid:
        return _continuous(section, name.removeprefix("q_"), q)
    if q is None or name != "q_uniform":
        raise InvalidValueError(
            f"The sweep's {section.path} is {name}, which a grid cannot list. Give it `values`, or use method: random."
        )
    low, high = _range(section)  # W&B's grid starts at min, and stops before max.
    return Steps(low, q, math.ceil((exact(high) - exact(low)) / exact(q)) or 1)


def _inferred(section: Section) -> str:
    content = section.content
    if "values" in content or "value" in content:
        return "categorical" if "values" in content else "constant"
    if "min" in content or "max" in content:
        return "int_uniform" if all(type(content.get(key)) is int for key in _RANGE) else "uniform"
    for key in content:
        if key not in _ALL_KEYS:
            hint = did_you_mean(key, _ALL_KEYS, cutoff=0.7) or "To nest parameters, put them under `parameters`."
            raise InvalidValueError(f"The sweep's {section.path}.{key} is not a known key. {hint}")
    raise section.error("distribution", "Name one, or give `value`, `values`, or min and max.")


def _check_keys(section: Section, allowed: tuple[str, ...], what: str) -> None:
    for key in section.content:
        if key in _ALL_KEYS and key not in allowed:
            raise section.error(key, f"Remove it: {what} takes only {', '.join(allowed)}.")
    section.drop_unknown(allowed)


def _choice(section: Section) -> Choice:
    given = section.content.get("values")
    values = [given] if isinstance(given, int | float) else section.items("values")  # An array of one is a number.
    weights = section.items("probabilities") if section.has("probabilities") else [1] * len(values)
    numbers = [number for number in map(as_number, weights) if number is not None and number >= 0]
    if not len(values) == len(weights) == len(numbers) or not 0 < sum(numbers) < math.inf:
        raise section.error("probabilities", f"Give a number from 0 to 1 for each of the {len(values)} values.")
    merged: dict[Hashable, tuple[Any, float]] = {}
    for value, weight in zip(values, numbers, strict=True):
        if weight:
            first, so_far = merged.get(identity(value), (value, 0))
            merged[identity(value)] = first, so_far + weight
    return Choice(*zip(*merged.values(), strict=True))


def _continuous(section: Section, name: str, q: float | None) -> Continuous:
    if name == "beta":
        return Continuous("beta", section.number("a", 1, above=0), section.number("b", 1, above=0), q=q)
    if name.endswith("normal"):
        mu, sigma = section.number("mu", 0), section.number("sigma", 1, above=0)
        if name == "log_normal" and mu + 9 * sigma > _MAX_LOG:
            raise section.error("mu" if mu > sigma else "sigma", "log_normal takes those of the value's natural log.")
        return Continuous("normal", mu, sigma, name == "log_normal", q)
    low, high = _range(section, above=0 if name.endswith("_values") else -math.inf)
    if name.endswith("log_uniform"):
        given = section.content["distribution"]
        advice = f"{given} takes natural logs as its bounds. For the values themselves, use {given}_values."
        if max(-low, high) > _MAX_LOG:
            raise section.error("max" if high > _MAX_LOG else "min", advice)
        looks_like_values = low > 0 and high <= 1
        low, high = (math.exp(-high), math.exp(-low)) if name.startswith("inv_") else (math.exp(low), math.exp(high))
        if looks_like_values:
            warn(f"The sweep's {section.path} goes from {low:.6g} to {high:.6g}: {advice}")
    return Continuous("uniform", low, high, name != "uniform", q)


def _range(section: Section, above: float = -math.inf) -> tuple[float, float]:
    low, high = section.number("min", above=above), section.number("max", above=above)
    if low > high:
        raise section.error("min", f"That is above its max, {high}. Swap them.")
    return low, high
