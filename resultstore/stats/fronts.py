"""The Pareto front."""

import numpy as np

from resultstore.storage.series import Floats


def front(costs: Floats) -> list[int]:
    """The rows that no other row beats, by rising first column. Less is better."""
    kept, left = [], np.lexsort(costs.T[::-1])
    while len(left):
        # Nothing that sorts later can beat the first.
        first, left = left[0], left[1:]
        kept.append(int(first))
        left = left[(costs[left] < costs[first]).any(axis=1) | (costs[left] == costs[first]).all(axis=1)]
    return kept
