"""Choose the points that keep a long curve's shape."""

from collections.abc import Sequence

import numpy as np

from resultstore.storage.series import Floats, Indexes

Points = tuple[Indexes | None, Floats]  # The places of some values, none of them NaN. None if every place has one.


def kept(columns: Sequence[Points], length: int, max_points: int) -> Indexes:
    """The places of the ends, and of the lowest and highest value in each bin of each column."""
    if length <= max_points or not columns:
        return evenly(length, max_points)
    chosen = [0, length - 1]
    for places, values in columns:
        extremes = _extremes(values, -(-len(values) // max((max_points - 2) // (2 * len(columns)), 1)))
        chosen += (extremes if places is None else places[extremes]).tolist()
    # With more columns than points, the first columns' extremes are the ones that fit.
    return np.sort(list(dict.fromkeys(chosen))[: max(max_points, 4)])


def evenly(length: int, most: int) -> Indexes:
    """Evenly spread places, with both ends."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(np.int64)


def _extremes(values: Floats, width: int) -> Indexes:
    """The places of the lowest value in each bin, then those of the highest."""
    full = len(values) // width * width
    bins = [part for part in (values[:full].reshape(-1, width), values[None, full:]) if part.size]
    lows, highs = (np.concatenate([find(part, axis=1) for part in bins]) for find in (np.argmin, np.argmax))
    starts = np.arange(0, len(values), width)
    return np.concatenate([starts + lows, starts + highs])
