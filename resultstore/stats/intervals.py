"""The mean of a few numbers, with their standard deviation and Student's 95% confidence interval."""

import math
from collections.abc import Sequence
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


def spread_of(samples: Sequence[Sequence[float]]) -> Spread:
    """Of each list. They are sorted, so that equal numbers in another order round to the same mean, and tie."""
    table = np.full((max(map(len, samples), default=0), len(samples)), math.nan)
    for column, numbers in enumerate(samples):
        table[: len(numbers), column] = sorted(numbers)
    return steady_spread(table)


def steady_spread(sample: NDArray[np.float64]) -> Spread:
    """`spread`, in which equal numbers have none: a test would take the rounding of their mean for a spread."""
    found = spread(sample)
    low, high = (end.reduce(sample, axis=0, initial=math.nan) for end in (np.fmin, np.fmax))
    equal = (low == high) & (found.n > 1)
    exact = (low, 0.0, low, low)
    return Spread(found.n, *(np.where(equal, one, part) for one, part in zip(exact, found[1:], strict=True)))


def spread(sample: NDArray[np.float64]) -> Spread:
    """Of each column, skipping NaN. What too few numbers cannot tell is NaN."""
    from scipy.special import stdtrit

    present = ~np.isnan(sample)
    n = present.sum(axis=0)
    freedoms, places = np.unique(np.maximum(n - 1, 1), return_inverse=True)
    with np.errstate(all="ignore"):
        mean = np.where(present, sample, 0).sum(axis=0) / n
        squares = np.where(present, (sample - mean) ** 2, 0).sum(axis=0)
        std = np.where(n > 1, np.sqrt(squares / (n - 1)), math.nan)
        margin = stdtrit(freedoms, (1 + _CONFIDENCE) / 2)[places] * std / np.sqrt(n)
        return Spread(n, mean, std, mean - margin, mean + margin)
