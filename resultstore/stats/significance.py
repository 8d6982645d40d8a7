"""Tests of whether two methods differ, many at a time, and Holm's correction for making many."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resultstore.stats.intervals import Spread, steady_spread
from resultstore.storage.series import Floats

ALPHA = 0.05
_DIGITS = 12
_MOST_ENUMERATED = 50  # As in SciPy. Past it, the normal approximation is close.


class Difference(NamedTuple):
    """One entry for each test. What too few numbers cannot tell is NaN."""

    difference: Floats
    ci_low: Floats
    ci_high: Floats
    p: Floats


def settled(values: Floats) -> Floats:
    """Without the last bits, so that (0.8 + 0.9) / 2 ties with 0.85."""
    return np.array([float(f"{value:.{_DIGITS}g}") for value in values.ravel().tolist()]).reshape(values.shape)


def welch(a: Spread, b: Spread) -> Difference:
    from scipy import stats

    with np.errstate(all="ignore"):
        # In units of the larger spread, as the degrees of freedom take its fourth power.
        unit = np.maximum(a.std, b.std)
        difference, of_a, of_b = a.mean - b.mean, (a.std / unit) ** 2 / a.n, (b.std / unit) ** 2 / b.n
        freedom = (of_a + of_b) ** 2 / (of_a**2 / (a.n - 1) + of_b**2 / (b.n - 1))
        margin = np.where(unit == 0, 0, stats.t.ppf(1 - ALPHA / 2, freedom) * np.sqrt(of_a + of_b) * unit)
        test = stats.ttest_ind_from_stats(difference / unit, a.std / unit, a.n, 0, b.std / unit, b.n, equal_var=False)
    p = np.where(unit == 0, _agree(a.mean, b.mean), test.pvalue)
    return Difference(difference, difference - margin, difference + margin, p)


def paired(a: Floats, b: Floats) -> Difference:
    """Student's test of each column's differences, over the rows that both have."""
    from scipy import stats

    found = steady_spread(differences(a, b))
    with np.errstate(all="ignore"):
        p = 2 * stats.t.sf(np.abs(found.mean) / found.std * np.sqrt(found.n), found.n - 1)
    return Difference(found.mean, found.ci_low, found.ci_high, np.where(found.std == 0, found.mean == 0, p))


def differences(a: Floats, b: Floats) -> Floats:
    """0 where the two differ only in their last bits."""
    return np.where(_agree(a, b), 0, a - b)


def holm(p: Floats) -> Floats:
    """NaN is a test that could not be made, and does not count."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), math.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def mean_ranks(means: Floats) -> Floats:
    """Of each row of methods by tasks. The highest is first, and equal ones share their ranks."""
    from scipy import stats

    ranks: Floats = stats.rankdata(-settled(means), axis=0).mean(axis=1)
    return ranks


def wilcoxon(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """For each row, the two-sided p of the signed-rank test, and the sum of the signed ranks: above 0 if `a` leads."""
    from scipy import stats

    # Differences that are equal on paper must tie, though they differ in their last bits.
    size = np.maximum(np.abs(a), np.abs(b)).clip(1e-280)
    grain = 10.0 ** (np.ceil(np.log10(size)) - _DIGITS)
    leads = settled(np.round((a - b) / grain) * grain)
    zeros = (leads == 0).sum(axis=1, keepdims=True)
    ranks = np.sign(leads) * (stats.rankdata(np.abs(leads), axis=1) - zeros)
    return np.array([_signed_rank_p(row[row != 0]) for row in ranks]), ranks.sum(axis=1)


def _signed_rank_p(ranks: Floats) -> float:
    """Exact, with ties too: the share of all ways to sign these ranks whose sum is at least as far from 0."""
    if len(ranks) > _MOST_ENUMERATED:
        return math.erfc(abs(ranks.sum()) / math.sqrt(2 * (ranks**2).sum()))
    doubled = np.rint(2 * ranks).astype(int)  # Tied ranks end in a half.
    lesser = min(doubled[doubled > 0].sum(), -doubled[doubled < 0].sum())
    chances = np.zeros(lesser + 1)  # Of each sum of the positive ranks, up to that.
    chances[0] = 1
    for rank in np.abs(doubled).tolist():
        chances[rank:] += chances[: max(len(chances) - rank, 0)].copy()
    return min(2 * float(chances.sum()) / 2 ** len(ranks), 1.0)


def _agree(a: Floats, b: Floats) -> NDArray[np.bool_]:
    return np.isclose(a, b, rtol=10.0**-_DIGITS, atol=0)
