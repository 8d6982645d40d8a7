"""The mean of a few numbers, with their standard deviation and Student's 95% confidence interval."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_CONFIDENCE = 0.95


class Spread(NamedTuple):
    """One entry for each column of a sample."""

    n: NDArray[np.int64]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    ci_low: NDArray[np.float64]
    ci_high: NDArray[np.float64]


def spread(sample: NDArray[np.float64]) -> Spread:
    """Of each column, skipping NaN. What too few numbers cannot tell is NaN."""
    present = ~np.isnan(sample)
    n = present.sum(axis=0)
    critical = np.array([_critical_t(count - 1) if count > 1 else math.nan for count in np.unique(n).tolist()])
    with np.errstate(all="ignore"):
        mean = np.where(present, sample, 0).sum(axis=0) / n
        squares = np.where(present, (sample - mean) ** 2, 0).sum(axis=0)
        std = np.where(n > 1, np.sqrt(squares / (n - 1)), math.nan)
        margin = critical[np.searchsorted(np.unique(n), n)] * std / np.sqrt(n)
        return Spread(n, mean, std, mean - margin, mean + margin)


@functools.lru_cache(maxsize=1024)
def _critical_t(freedom: int) -> float:
    """The t that |T| stays under with our confidence, by bisection on the angle atan(t / sqrt(freedom))."""
    low, high = 0.0, math.pi / 2
    while low < (angle := (low + high) / 2) < high:
        low, high = (angle, high) if _within(angle, freedom) < _CONFIDENCE else (low, angle)
    return math.sqrt(freedom) * math.tan(angle)


def _within(angle: float, freedom: int) -> float:
    """P(|T| < t), which for whole degrees of freedom is a finite series in the angle's cosine."""
    sin, cos, odd = math.sin(angle), math.cos(angle), freedom % 2
    k = np.arange(2 + odd, freedom - 1, 2)
    series = 1 + float(np.cumprod(cos**2 * (k - 1) / k).sum())
    return (angle + (freedom > 1) * sin * cos * series) * 2 / math.pi if odd else sin * series
