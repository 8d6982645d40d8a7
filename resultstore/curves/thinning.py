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
        return cls(max_points // 2 - 1, max_points=max_points)


def kept(line: Line, window: Window) -> tuple[Indexes, bool]:
    """The places to draw, and whether any in the window is left out.

    Each pixel column keeps the lowest and highest of each part, and the first and last place where y is not finite.
    The nearest point past each side is kept too, so that the line runs to the edge.
    """
    pieces = [_in_view(line, piece, window) for piece in line.pieces()]
    in_view = sum(map(len, pieces))
    if in_view > (window.max_points or 0):
        pieces = [_thinned(line, places, window) if len(places) > 2 * window.columns else places for places in pieces]
    places = np.concatenate([np.arange(one.start, one.stop) if isinstance(one, range) else one for one in pieces])
    if window.max_points and len(places) > window.max_points and window.columns > 1:
        narrower = window._replace(columns=max(window.columns * window.max_points // len(places), 1))
        places = places[kept(line.take(places), narrower)[0]]
    return places, len(places) < in_view


def _in_view(line: Line, piece: slice, window: Window) -> range | Indexes:
    x, places = line.x[piece], range(piece.start, piece.stop)
    if window.low == -np.inf and window.high == np.inf:
        return places
    if not line.notes["winding"]:
        return places[max(int(x.searchsorted(window.low)) - 1, 0) : int(x.searchsorted(window.high, "right")) + 1]
    side = (x > window.high).astype(np.int8) - (x < window.low)
    crossings = np.diff(side, prepend=side[:1], append=side[-1:]) != 0
    return np.compress((side == 0) | crossings[1:] | crossings[:-1], places)


def _thinned(line: Line, places: range | Indexes, window: Window) -> Indexes:
    if line.notes["winding"]:  # Its columns are stretches of the logged order.
        rows, parts = np.asarray(places), [*line.parts.values(), line.x]
        return rows[
            _extremes(np.arange(len(rows), dtype=float), [part[rows] for part in parts], Window(window.columns))
        ]
    piece = slice(places[0], places[-1] + 1)
    return piece.start + _extremes(line.x[piece], [part[piece] for part in line.parts.values()], window)


def _extremes(x: Floats, ys: list[Floats], window: Window) -> Indexes:
    low, high = max(x[0], window.low), min(x[-1], window.high)
    if window.log and high > 0:
        edges = np.geomspace(max(low, x[x.searchsorted(0, "right")]), high, window.columns + 1)[:-1]
    else:
        edges = low + np.arange(window.columns) * ((high - low) / window.columns)
    # The points past the window's sides get columns of their own, or they could hide an extreme inside it.
    bounds = np.concatenate([[0], x.searchsorted(edges), [x.searchsorted(high, "right"), len(x)]])
    sizes = bounds[1:] - bounds[:-1]
    starts, gaps, sizes = bounds[:-1][sizes > 0], bounds[:-1][sizes == 0], sizes[sizes > 0]
    keep = np.zeros(len(x) + 1, dtype=bool)
    # A line across empty columns must leave and arrive at the right points.
    keep[0] = keep[len(x) - 1] = keep[gaps] = keep[gaps - 1] = True
    for y in ys:
        holes = (~np.isfinite(y)).nonzero()[0]
        numbers = np.where(np.isfinite(y), y, np.nan) if len(holes) else y
        for extreme in (np.fmin, np.fmax):
            keep[_first_from((numbers == extreme.reduceat(numbers, starts).repeat(sizes)).nonzero()[0], starts)] = True
        if len(holes) and y is ys[0]:
            keep[_first_from(holes, starts)] = keep[holes[holes.searchsorted(starts + sizes) - 1]] = True
    return keep[:-1].nonzero()[0]


def _first_from(places: Indexes, starts: Indexes) -> Indexes:
    found = places.searchsorted(starts)
    return places[found[found < len(places)]]
