"""A sweep, once its definition has been read."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from resultstore.sweeps.distributions import Choice, Continuous, Steps

Method = Literal["grid", "random", "bayes"]
Mode = Literal["min", "max"]


@dataclass(frozen=True)
class Parameter:
    """`path` leads to its value in a nested config. A dot in a name does not nest."""

    path: tuple[str, ...]
    distribution: Choice | Steps | Continuous

    def value_in(self, config: Mapping[str, Any]) -> Any:
        """Raises `KeyError` or `TypeError` for a config that lacks it."""
        return functools.reduce(operator.getitem, self.path, config)


@dataclass(frozen=True)
class Hyperband:
    """Either `min_iter`, or `max_iter` with `s`. Both count the metric's logged values."""

    min_iter: int | None = None
    max_iter: int | None = None
    s: int | None = None
    eta: float = 3
    strict: bool = True


@dataclass(frozen=True)
class Sweep:
    """`parse_sweep(source)` gives the sweep again, also after a trip through JSON that keeps the order of keys."""

    name: str | None
    project: str | None
    method: Method
    program: str | None
    command: tuple[str, ...]
    metric: str | None
    mode: Mode | None
    target: float | None
    run_cap: int | None
    early_terminate: Hyperband | None
    parameters: tuple[Parameter, ...]
    source: dict[str, Any] = field(repr=False)
