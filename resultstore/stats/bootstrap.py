"""Scores summed up across tasks, with intervals from resampling the seeds within each task.

The definitions are those of Agarwal et al. (2021), "Deep reinforcement learning at the edge of the statistical
precipice".
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from resultstore.stats.significance import ALPHA
from resultstore.storage.series import Floats

RESAMPLES = 2000
_SEED = 0
_VALUES_AT_ONCE = 2_000_000

Scores = Sequence[Floats]  # A method's scores, task by task.


class Estimate(NamedTuple):
    value: Floats
    ci_low: Floats
    ci_high: Floats


def aggregates(scores: Scores) -> Estimate:
    """The mean and the median of the tasks' means, and the interquartile mean of all scores."""
    from scipy.stats import trim_mean

    counts = np.array([len(one) for one in scores])
    starts, flat = np.cumsum(counts) - counts, np.concatenate([np.sort(one) for one in scores])

    def of(samples: Floats) -> Floats:
        means = np.add.reduceat(samples, starts, axis=1) / counts
        return np.column_stack([means.mean(axis=1), np.median(means, axis=1), trim_mean(samples, 0.25, axis=1)])

    rng, first, among = np.random.default_rng(_SEED), np.repeat(starts, counts), np.repeat(counts, counts)
    batch = max(_VALUES_AT_ONCE // len(flat), 1)
    sizes = [min(batch, RESAMPLES - done) for done in range(0, RESAMPLES, batch)]
    resampled = [of(flat[first + (rng.random((size, len(flat))) * among).astype(int)]) for size in sizes]
    return _estimate(of(flat[None])[0], np.concatenate(resampled), counts.max() > 1)


def improvement(methods: Sequence[Scores]) -> Estimate:
    """At [a, b], the chance that a seed of `a` scores above one of `b` on a random task. A tie counts half."""
    rng, count = np.random.default_rng(_SEED), len(methods)
    # The first entry of the last axis takes each seed once, and so is the estimate itself.
    sums = np.zeros((count, count, RESAMPLES + 1))
    for task in zip(*methods, strict=True):
        ordered = [np.sort(scores) for scores in task]
        weights = [_weights(rng, len(scores)) for scores in ordered]
        for b, (scores, weight) in enumerate(zip(ordered, weights, strict=True)):
            below = np.vstack([np.zeros(RESAMPLES + 1), np.cumsum(weight, axis=0)])
            for a in range(b):
                less, at_most = scores.searchsorted(ordered[a], "left"), scores.searchsorted(ordered[a], "right")
                beaten = below[less] if (less == at_most).all() else (below[less] + below[at_most]) / 2
                sums[a, b] += np.einsum("ij,ij->j", weights[a], beaten)
    chances = (sums / len(methods[0])).clip(0, 1)
    later, earlier = np.tril_indices(count, -1)
    chances[later, earlier] = 1 - chances[earlier, later]
    repeated = np.array([max(map(len, scores)) > 1 for scores in methods])
    return _estimate(chances[..., 0], np.moveaxis(chances[..., 1:], -1, 0), repeated[:, None] | repeated)


def _weights(rng: np.random.Generator, seeds: int) -> Floats:
    """Each seed's share of each resample: seeds by resamples."""
    drawn = rng.integers(seeds, size=(seeds, RESAMPLES)) * RESAMPLES + np.arange(RESAMPLES)
    times = np.bincount(drawn.ravel(), minlength=seeds * RESAMPLES).reshape(seeds, RESAMPLES)
    shares: Floats = np.column_stack([np.ones(seeds), times.astype(float)]) / seeds
    return shares


def _estimate(value: Floats, resampled: Floats, has_repeats: ArrayLike) -> Estimate:
    """Resampling single seeds gives an interval of no width, which would read as certainty."""
    low, high = np.where(has_repeats, np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2], axis=0), math.nan)
    return Estimate(value, low, high)
