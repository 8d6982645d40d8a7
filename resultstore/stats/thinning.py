"""Choose the points that keep a long curve's shape."""

from collections.abc import Sequence

import numpy as np

from resultstore.storage.series import Floats, Indexes


def kept(columns: Sequence[Floats], length: int, max_points: int) -> Indexes:
    """The places of the ends, and of the lowest and highest value in each stretch of each column. NaN is no value."""
    if length <= max_points or not columns:
        return np.linspace(0, length - 1, min(length, max_points)).round().astype(np.int64)
    chosen = [0, length - 1]
    for column in columns:
        if len(places := np.flatnonzero(~np.isnan(column))):
            width = -(-len(places) // max((max_points - 2) // (2 * len(columns)), 1))
            stretches = np.pad(column[places], (0, -len(places) % width), mode="edge").reshape(-1, width)
            starts = np.arange(len(stretches)) * width
            chosen += places[np.concatenate([starts + stretches.argmin(1), starts + stretches.argmax(1)])].tolist()
    # With more columns than points, the first columns' extremes are the ones that fit.
    return np.sort(list(dict.fromkeys(chosen))[: max(max_points, 4)])
