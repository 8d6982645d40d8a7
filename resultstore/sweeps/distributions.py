"""The three kinds of distribution that W&B's come down to.

`quantile` gives the value at a share from 0 to 1. `locate` goes back, or gives None for a value that cannot be drawn.
"""

import bisect
import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from statistics import NormalDist
from typing import Any, Literal

_EDGE = 2**-53  # A normal distribution has no value at a share of 0 or 1.


@dataclass(frozen=True)
class Choice:
    """Distinct values, with positive weights."""

    values: tuple[Any, ...]
    weights: tuple[float, ...]

    def quantile(self, share: float) -> Any:
        ends = list(itertools.accumulate(self.weights))
        return self.values[bisect.bisect_left(ends, share * ends[-1])]

    def locate(self, value: Any) -> int | None:
        """The value's index, since choices have no order."""
        return self._indexes.get(identity(value))

    @cached_property
    def _indexes(self) -> dict[Hashable, int]:
        return {identity(value): index for index, value in enumerate(self.values)}


@dataclass(frozen=True)
class Steps:
    """`count` evenly spaced numbers, all equally likely."""

    first: float
    step: float
    count: int

    def at(self, index: int) -> float:
        value = exact(self.first) + index * exact(self.step)
        return int(value) if self.first % 1 == self.step % 1 == 0 else float(value)

    def quantile(self, share: float) -> float:
        return self.at(min(int(Fraction(share) * self.count), self.count - 1))

    def locate(self, value: Any) -> float | None:
        if not _is_finite(value):
            return None
        index = (exact(value) - exact(self.first)) / exact(self.step)
        return (int(index) + 0.5) / self.count if index.denominator == 1 and 0 <= index < self.count else None


@dataclass(frozen=True)
class Continuous:
    """`a` and `b` are the lowest and highest value, mu and sigma, or beta's own. `q` rounds to its multiples."""

    family: Literal["uniform", "normal", "beta"]
    a: float
    b: float
    log: bool = False
    q: float | None = None

    def quantile(self, share: float) -> float:
        value = self._unrounded(min(max(share, _EDGE), 1 - _EDGE))
        return value if self.q is None else _rounded(value, self.q)

    def locate(self, value: Any) -> float | None:
        low, high = self._bounds
        if not _is_finite(value) or not low <= value <= high or (self.q and _rounded(value, self.q) != value):
            return None
        if self.log and value <= 0:  # Rounded down to 0.
            return 0.0
        return min(max(self._share(value), 0.0), 1.0)

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        if self.family == "uniform" and self.q is None:
            return self.a, self.b
        return self.quantile(0), self.quantile(1)

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.log else value

    def _unrounded(self, share: float) -> float:
        if self.family == "beta":
            from scipy.special import betaincinv

            return float(betaincinv(self.a, self.b, share))
        if self.family == "normal":
            value = NormalDist(self.a, self.b).inv_cdf(share)
            return math.exp(value) if self.log else value
        value = (1 - share) * self._scaled(self.a) + share * self._scaled(self.b)
        return float(min(max(math.exp(value) if self.log else value, self.a), self.b))

    def _share(self, value: float) -> float:
        if self.family == "beta":
            from scipy.special import betainc

            return float(betainc(self.a, self.b, min(value, 1)))
        if self.family == "normal":
            return NormalDist(self.a, self.b).cdf(self._scaled(value))
        low, high = self._scaled(self.a), self._scaled(self.b)
        return (self._scaled(value) - low) / (high - low or 1)


def identity(value: Any) -> Hashable:
    """Equal for values that are the same after a trip through JSON or SQL: 1.0 is 1, but True is not."""
    if isinstance(value, dict):
        return frozenset((key, identity(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    plain: Hashable = value
    return str(value).encode() if isinstance(value, bool) or value != value else plain  # No config holds bytes.


def exact(number: float) -> Fraction:
    """The number as it is written, so that three times 0.1 is 0.3."""
    return Fraction(number if isinstance(number, int) else str(number))


def _rounded(value: float, q: float) -> float:
    multiple = round(exact(value) / exact(q)) * exact(q)
    return int(multiple) if q % 1 == 0 else float(multiple)


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf
