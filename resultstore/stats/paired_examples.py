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


def stderr(scores: Floats, clusters: Clusters = None) -> float:
    """Of the mean. Clusters get the small-sample correction that statsmodels and Stata make."""
    deviations = scores - scores.mean() if np.ptp(scores) else np.zeros(len(scores))
    sums = deviations if clusters is None else np.bincount(clusters, deviations)
    if len(sums) < 2:
        return math.nan
    return float(np.linalg.norm(sums)) * math.sqrt(len(sums) / (len(sums) - 1)) / len(scores)


def paired(a: Floats, b: Floats, clusters: Clusters = None) -> Paired:
    from scipy.special import stdtr, stdtrit

    changes = differences(a, b)
    mean, error = float(changes.mean()), stderr(changes, clusters)
    if clusters is None and all(((scores == 0) | (scores == 1)).all() for scores in (a, b)):
        return _mcnemar(int((changes > 0).sum()), int((changes < 0).sum()), len(changes), error)
    freedom = len(changes) - 1 if clusters is None else int(clusters.max())
    critical, powerful = stdtrit(freedom, [1 - ALPHA / 2, POWER]).tolist()
    p = float(2 * stdtr(freedom, -abs(mean / error))) if error else float(mean == 0)
    test, margin = STUDENT if clusters is None else CLUSTERED, critical * error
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
