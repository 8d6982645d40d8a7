"""Reduce a curve to what a chart of some width can show. Its y may be NaN or infinite, and its x may go back."""

import itertools
from typing import NamedTuple

import numpy as np

from resultstore.stats import lines
from resultstore.stats.lines import Piece
from resultstore.storage.series import Floats, Indexes


class Window(NamedTuple):
    columns: int
    low: float = -np.inf
    high: float = np.inf
    log: bool = False


def visible(x: Floats, ys: list[Floats], window: Window) -> tuple[Indexes, bool]:
    """The places to draw, and whether that is every one in the window.

    Each pixel column keeps the lowest and highest of each of `ys`, and where the first of them is not finite.
    The nearest point past each side is kept too, so that the line runs to the edge.
    """
    kept, whole = [np.zeros(0, dtype=np.int64)], True
    for start, end in _stretches(x):
        first = start + max(int(np.searchsorted(x[start:end], window.low)) - 1, 0)
        last = min(start + int(np.searchsorted(x[start:end], window.high, side="right")) + 1, end)
        if last - first <= 2 * window.columns:
            kept.append(np.arange(first, last))
        else:
            kept.append(first + _extremes(x[first:last], [y[first:last] for y in ys], window))
            whole = whole and len(kept[-1]) == last - first
    return np.concatenate(kept), whole


def smoothed(curve: Piece, weight: float) -> Piece:
    """What is not finite stays, and adds nothing to the average."""
    y = curve.y.copy()
    for start, end in _stretches(curve.x) if weight else ():
        finite = start + np.flatnonzero(np.isfinite(y[start:end]))
        y[finite] = lines.smoothed(Piece(curve.x[finite], y[finite]), weight).y
    return Piece(curve.x, y)


def _stretches(x: Floats) -> list[tuple[int, int]]:
    return list(itertools.pairwise([0, *(np.flatnonzero(x[1:] < x[:-1]) + 1).tolist(), len(x)]))


def _extremes(x: Floats, ys: list[Floats], window: Window) -> Indexes:
    low, high = max(x[0], window.low), min(x[-1], window.high)
    if window.log and high > 0:
        edges = np.geomspace(max(low, x[np.searchsorted(x, 0, side="right")]), high, window.columns + 1)
    else:
        edges = np.linspace(low, high, window.columns + 1)
    # The points past the window's sides get columns of their own, or they could hide an extreme inside it.
    bounds = np.concatenate([[0], np.searchsorted(x, edges[:-1]), [np.searchsorted(x, high, side="right"), len(x)]])
    filled = bounds[1:] > bounds[:-1]
    starts, sizes = bounds[:-1][filled], np.diff(bounds)[filled]
    keep = np.zeros(len(x), dtype=bool)
    # A line across empty columns must leave and arrive at the right points.
    gaps = bounds[:-1][~filled]
    keep[[0, -1]] = keep[np.minimum(gaps, len(x) - 1)] = keep[np.maximum(gaps - 1, 0)] = True
    for y in ys:
        finite = np.isfinite(y)
        numbers = y if finite.all() else np.where(finite, y, np.nan)
        for extreme in (np.fmin, np.fmax):
            hits = np.flatnonzero(numbers == np.repeat(extreme.reduceat(numbers, starts), sizes))
            keep[_first_from(hits, starts)] = True
    if len(holes := np.flatnonzero(~np.isfinite(ys[0]))):
        keep[_first_from(holes, starts)] = keep[holes[np.searchsorted(holes, starts + sizes) - 1]] = True
    return np.flatnonzero(keep)


def _first_from(places: Indexes, starts: Indexes) -> Indexes:
    found = np.searchsorted(places, starts)
    return places[found[found < len(places)]]
