"""Reduce a line to what a chart of some width can show."""

from typing import NamedTuple

import numpy as np

from resultstore.curves.line import Line
from resultstore.storage.series import Floats, Indexes


class Window(NamedTuple):
    columns: int
    low: float = -np.inf
    high: float = np.inf
    log: bool = False
    max_points: int | None = None

    @classmethod
    def of_points(cls, max_points: int) -> "Window":
        return cls(max_points // 2, max_points=max_points)


def kept(line: Line, window: Window) -> tuple[Indexes, bool]:
    """The places to draw, and whether any in the window is left out.

    Each pixel column keeps the lowest and highest of each part, and the first and last place where y is not finite.
    The nearest point past each side is kept too, so that the line runs to the edge.
    """
    found, in_view = [np.zeros(0, dtype=np.int64)], 0
    for piece in line.pieces():
        places = np.arange(piece.start, piece.stop)
        if window.low > -np.inf or window.high < np.inf:
            side = (line.x[piece] > window.high).astype(np.int8) - (line.x[piece] < window.low)
            crossings = np.diff(side, prepend=side[:1], append=side[-1:]) != 0
            places = piece = places[(side == 0) | crossings[1:] | crossings[:-1]]
        in_view += len(places)
        if len(places) > 2 * window.columns:
            x, parts = line.x[piece], [part[piece] for part in line.parts.values()]
            if line.notes["winding"]:  # Its columns are stretches of the logged order.
                places = places[_extremes(np.arange(len(x), dtype=float), [*parts, x], Window(window.columns))]
            else:
                places = places[_extremes(x, parts, window)]
        found.append(places)
    places = np.concatenate(found)
    if window.max_points and len(places) > window.max_points and window.columns > 1:
        narrower = window._replace(columns=max(window.columns * window.max_points // len(places), 1))
        places = places[kept(line.take(places), narrower)[0]]
    return places, len(places) < in_view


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
