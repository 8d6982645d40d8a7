"""Whether two models differ on the same examples.

The standard errors are those of Miller (2024), "Adding error bars to evals".
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resultstore.stats.significance import ALPHA, differences
from resultstore.storage.series import Floats

POWER = 0.8
MCNEMAR, STUDENT, CLUSTERED = "McNemar's exact test", "paired t-test", "paired t-test with clustered errors"
SIGN = "sign test"

# McNemar's test needs 6 examples that all go one way, and has them four times in five where this many are expected.
_FEWEST_DISCORDANT = 8

Clusters = NDArray[np.intp] | None  # Each example's, numbered from 0.


class Paired(NamedTuple):
    """Of `a` minus `b`. What too few examples cannot tell is NaN."""

    difference: float
    stderr: float
    ci_low: float
    ci_high: float
    p: float
    detectable: float  # The true difference that the test would find with the chance `POWER`.
    test: str


def is_binary(scores: Floats) -> bool:
    return bool(((scores == 0) | (scores == 1)).all())


def share_interval(scores: Floats) -> tuple[float, float]:
    """Wilson's 95% interval, for scores of 0 and 1."""
    from scipy.stats import binomtest

    low, high = binomtest(int(scores.sum()), len(scores)).proportion_ci(1 - ALPHA, "wilson")
    return low, high


def stderr(scores: Floats, clusters: Clusters = None) -> float:
    """Of the mean. Clusters get the small-sample correction that statsmodels and Stata make."""
    deviations = differences(scores, np.full(len(scores), scores.mean()))
    sums = deviations if clusters is None else np.bincount(clusters, deviations)
    if len(sums) < 2:
        return math.nan
    return float(np.hypot.reduce(sums)) * math.sqrt(len(sums) / (len(sums) - 1)) / len(scores)


def paired(a: Floats, b: Floats, clusters: Clusters = None) -> Paired:
    from scipy.special import stdtr, stdtrit

    changes = differences(a, b)
    mean, error = float(changes.mean()), stderr(changes, clusters)
    if clusters is None and is_binary(a) and is_binary(b):
        return _mcnemar(int((changes > 0).sum()), int((changes < 0).sum()), len(changes), error)
    freedom = len(changes) - 1 if clusters is None else int(clusters.max())
    critical, powerful = stdtrit(freedom, [1 - ALPHA / 2, POWER]).tolist()
    # Differences that are all alike have no t. They get the sign test.
    p = float(2 * stdtr(freedom, -abs(mean / error))) if error else 0.5**freedom if mean else 1.0
    test, margin = SIGN if mean and not error else STUDENT if clusters is None else CLUSTERED, critical * error
    return Paired(mean, error, mean - margin, mean + margin, p, (critical + powerful) * error, test)


def _mcnemar(only_a: int, only_b: int, count: int, error: float) -> Paired:
    """The interval is Bonett and Price's (2012), which holds where few examples differ, or none."""
    from scipy.special import bdtr, ndtri

    p = min(2 * float(bdtr(min(only_a, only_b), only_a + only_b, 0.5)), 1) if only_a != only_b else 1.0
    critical, powerful = ndtri([1 - ALPHA / 2, POWER]).tolist()
    share_a, share_b = (only_a + 1) / (count + 2), (only_b + 1) / (count + 2)
    centre, discordant = share_a - share_b, share_a + share_b
    margin = critical * math.sqrt((discordant - centre**2) / (count + 2))
    detectable = max((critical + powerful) * math.sqrt(discordant / count) + 0.5 / count, _FEWEST_DISCORDANT / count)
    difference = (only_a - only_b) / count
    low, high = min(max(centre - margin, -1), difference), max(min(centre + margin, 1), difference)
    return Paired(difference, error, low, high, p, detectable if detectable <= 1 else math.nan, MCNEMAR)
