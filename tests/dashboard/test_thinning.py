"""Thinning to a chart's width, against a plain computation."""

from collections import Counter

import numpy as np
import pytest

from resultstore.curves import thinning
from resultstore.curves.line import Line


@pytest.mark.parametrize("seed", range(20))
def test_each_column_keeps_its_extremes_and_no_line_crosses_a_nan_between_columns(seed):
    rng = np.random.default_rng(seed)
    x = np.cumsum(rng.choice([0.0, 1, 2, 400], 3000, p=[0.1, 0.6, 0.295, 0.005])) + 1
    y = np.where(rng.random(3000) < seed / 100, rng.choice([np.nan, np.inf], 3000), rng.normal(size=3000))
    window = thinning.Window(20, x[300] + 0.5, x[2500] + 0.5, log=bool(seed % 2))
    kept, thinned = thinning.kept(Line(x, y, x, Counter()), window)
    assert thinned and len(kept) < 7 * 22
    assert x[kept[0]] < window.low and x[kept[-1]] > window.high
    columns = np.searchsorted((np.geomspace if window.log else np.linspace)(window.low, window.high, 21), x, "right")
    for column in range(1, 21):
        inside = np.flatnonzero((columns == column) & np.isfinite(y))
        assert not len(inside) or {inside[y[inside].argmin()], inside[y[inside].argmax()]} <= set(kept)
    for a, b in zip(kept, kept[1:], strict=False):  # noqa: RUF007
        if columns[a] != columns[b] and np.isfinite(y[[a, b]]).all():
            assert np.isfinite(y[a:b]).all()
