"""A curve's pieces: smoothed, thinned, and averaged across seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from resultstore.stats.intervals import spread
from resultstore.stats.thinning import kept
from resultstore.storage.series import Floats


class Piece(NamedTuple):
    """Finite values by rising x. A curve has several pieces where an attempt went back over the same x."""

    x: Floats
    y: Floats


def pieces_of(x: Floats, y: Floats) -> list[Piece]:
    cuts = np.flatnonzero(np.diff(x) < 0) + 1
    return list(map(Piece, np.split(x, cuts), np.split(y, cuts))) if len(x) else []


def smoothed(piece: Piece, weight: float) -> Piece:
    """An exponential moving average, with no pull towards zero at its start."""
    return Piece(piece.x, pd.Series(piece.y).ewm(alpha=1 - weight).mean().to_numpy()) if weight else piece


def thinned(piece: Piece, max_points: int) -> Piece:
    places = kept([piece.y], len(piece.y), max_points)
    return Piece(piece.x[places], piece.y[places])


def share(piece: Piece, pieces: Sequence[Piece], max_points: int) -> int:
    """A piece's part of its curve's points."""
    return max_points * len(piece.x) // sum(len(one.x) for one in pieces)


def mean_and_band(members: Sequence[Sequence[Piece]], band: str) -> tuple[Piece, Floats, Floats]:
    """At every x that a member has. A member is interpolated between its own points, and never past its ends."""
    lines = [_latest(pieces) for pieces in members]
    grid = np.unique(np.concatenate([line.x for line in lines]))
    sample = np.array([np.interp(grid, *line, left=np.nan, right=np.nan) for line in lines])
    found = spread(sample)
    if band == "range":
        low, high = np.nanmin(sample, axis=0), np.nanmax(sample, axis=0)
    else:
        low, high = (found.ci_low, found.ci_high) if band == "ci" else (found.mean - found.std, found.mean + found.std)
    return Piece(grid, found.mean), low, high


def _latest(pieces: Sequence[Piece]) -> Piece:
    """One value for each x: the one logged last."""
    x, y = (np.concatenate(part)[::-1] for part in zip(*pieces, strict=True))
    x, places = np.unique(x, return_index=True)
    return Piece(x, y[places])
