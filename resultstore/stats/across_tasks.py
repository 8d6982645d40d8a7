"""Scores summed up across tasks, with 95% intervals that hold from 3 seeds upward.

The figures are those of Agarwal et al. (2021), "Deep reinforcement learning at the edge of the statistical precipice".
Their percentile bootstrap covers about 83% with 3 seeds on 3 tasks, so the intervals are ours.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resultstore.stats.significance import ALPHA
from resultstore.storage.series import Floats

RESAMPLES = 2000
_VALUES_AT_ONCE = 2_000_000

Scores = Sequence[Floats]  # A method's scores, task by task.


class Estimate(NamedTuple):
    value: Floats
    ci_low: Floats  # NaN where no task has two seeds: an interval of no width would read as certainty.
    ci_high: Floats


def aggregates(scores: Scores) -> Estimate:
    """The mean and the median of the tasks' means, and the interquartile mean of all scores.

    Each task's seeds are resampled with their deviations scaled by sqrt(n / (n - 1)), which undoes the bootstrap's
    shrinking. An interval is Student's, at Satterthwaite's degrees of freedom, and is widened by the bootstrap's bias.
    """
    from scipy.stats import t, trim_mean

    counts = np.array([len(one) for one in scores])
    starts, flat = np.cumsum(counts) - counts, np.concatenate([np.sort(one) for one in scores])

    def figures(samples: Floats) -> Floats:
        """For each sample, the three figures and then each task's mean."""
        means = np.add.reduceat(samples, starts, axis=1) / counts
        return np.column_stack([means.mean(axis=1), np.median(means, axis=1), trim_mean(samples, 0.25, axis=1), means])

    value, task_means = np.split(figures(flat[None])[0], [3])
    if counts.max() == 1:
        return Estimate(value, *np.full((2, 3), math.nan))
    first, among, centre = (np.repeat(part, counts) for part in (starts, counts, task_means))
    widened = centre + (flat - centre) * np.sqrt(among / np.maximum(among - 1, 1))
    rng, batch = np.random.default_rng(0), max(_VALUES_AT_ONCE // len(flat), 1)
    sizes = [min(batch, RESAMPLES - done) for done in range(0, RESAMPLES, batch)]
    drawn = np.concatenate([figures(widened[first + (rng.random((n, len(flat))) * among).astype(int)]) for n in sizes])
    bias, error, deviations = drawn[:, :3].mean(axis=0) - value, drawn[:, :3].std(axis=0), drawn - drawn.mean(axis=0)
    # How much of a figure's variance comes from each task.
    with np.errstate(all="ignore"):
        units = np.nan_to_num(deviations / deviations.std(axis=0))
        shares = (units[:, :3].T @ units[:, 3:] / RESAMPLES) ** 2
        freedom = shares.sum(axis=1) ** 2 / (shares**2 / np.maximum(counts - 1, 1)).sum(axis=1)
    # A median may rest on one task, and so on its few seeds. The interquartile mean rests on half of the scores.
    freedom = np.fmax(freedom * [1, 0, 0.5], counts[counts > 1].min() - 1)
    margin = t.ppf(1 - ALPHA / 2, freedom) * error
    return Estimate(value, value - margin - np.maximum(bias, 0), value + margin - np.minimum(bias, 0))


def of_task_means(means: Floats, errors: Floats) -> Estimate:
    """The same three figures of the tasks' means alone, for tasks of many examples, whose means are near normal."""
    from scipy.stats import norm, trim_mean

    def figures(samples: Floats) -> Floats:
        return np.column_stack([samples.mean(axis=1), np.median(samples, axis=1), trim_mean(samples, 0.25, axis=1)])

    value = figures(means[None])[0]
    drawn = figures(means + errors * np.random.default_rng(0).standard_normal((RESAMPLES, len(means))))
    # Tasks that only seem close would hide that a median may rest on the one or two in the middle.
    middle = errors[np.argsort(means)][(len(means) - 1) // 2 : len(means) // 2 + 1]
    error = np.maximum(drawn.std(axis=0), [0, np.linalg.norm(middle) / len(middle), 0])
    bias, margin = drawn.mean(axis=0) - value, norm.ppf(1 - ALPHA / 2) * error
    return Estimate(value, value - margin - np.maximum(bias, 0), value + margin - np.minimum(bias, 0))


def improvement(methods: Sequence[Scores]) -> Estimate:
    """At [a, b], the chance that a seed of `a` scores above one of `b` on a random task. A tie counts half.

    The interval is Wilson's, which has a width even where one method always wins. It takes the larger of two
    variances: DeLong's estimate, and that of Mann and Whitney's statistic where the methods do not differ in spread.
    """
    from scipy.special import ndtri

    count, tasks = len(methods), len(methods[0])
    chance, estimated, unit = np.zeros((3, count, count))
    for task in zip(*methods, strict=True):
        seeds = np.array([len(scores) for scores in task])
        flat, starts = np.concatenate(task), np.cumsum(seeds) - seeds
        # For each seed and each method, the share of that method's seeds which it beats.
        beaten = np.column_stack(
            [(one.searchsorted(flat) + one.searchsorted(flat, "right")) / 2 / len(one) for one in map(np.sort, task)]
        )
        own = np.add.reduceat(beaten, starts) / seeds[:, None]
        squares = np.add.reduceat((beaten - np.repeat(own, seeds, axis=0)) ** 2, starts)
        variance = squares / (seeds * np.maximum(seeds - 1, 1))[:, None]
        chance += own / tasks
        estimated += (variance + variance.T) / tasks**2
        unit += (seeds[:, None] + seeds + 1) / (3 * seeds[:, None] * seeds) / tasks**2
    chance = chance.clip(0, 1)
    weight = ndtri(1 - ALPHA / 2) ** 2 * np.maximum(unit, estimated / np.maximum(chance * (1 - chance), 1e-12))
    repeated = np.array([max(map(len, scores)) > 1 for scores in methods])
    centre = np.where(repeated[:, None] | repeated, (chance + weight / 2) / (1 + weight), math.nan)
    margin = np.sqrt(weight * chance * (1 - chance) + weight**2 / 4) / (1 + weight)
    return Estimate(chance, np.minimum(centre - margin, chance).clip(0), np.maximum(centre + margin, chance).clip(0, 1))
