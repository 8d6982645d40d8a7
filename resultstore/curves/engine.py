"""The one curves engine: a request in, lines out. It reads, smooths, averages across seeds, and only then thins."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from resultstore.curves.formulas import Formula
from resultstore.curves.line import STEP, TIME, Line
from resultstore.curves.reading import trial_lines
from resultstore.curves.thinning import Window, kept
from resultstore.query.selection import Selection
from resultstore.stats.intervals import spread
from resultstore.storage.series import Floats

_MEAN_POINTS = 20_000_000  # Seeds times xs. Seeds that share no x would otherwise cost the square of their number.
_CLOCK_JITTER = 0.01  # Of a mean's length: no two seeds end at the same second.


class Request(NamedTuple):
    window: Window | None = None  # None keeps every point.
    x: str = STEP
    smooth: float = 0.0
    band: str = "std"
    max_step: int | None = None


def lines(
    selection: Selection, key: str | Formula, subjects: Mapping[int, Sequence[int]], request: Request
) -> Iterator[tuple[int, Line]]:
    """The line of each subject that has the key. A subject is the id of one trial, or those of several to average.

    Each is made as soon as its last trial is read, so that few are in memory at once.
    """
    owners, members = defaultdict(list), defaultdict(list)
    for subject, ids in subjects.items():
        for id in ids:
            owners[id].append(subject)
    for id, line in trial_lines(selection.only(owners), key, request.x, request.max_step) if owners else ():
        for subject in owners[id]:
            members[subject].append(_smoothed(line, request.smooth))
            if len(members[subject]) == len(subjects[subject]):
                yield subject, _finished(members.pop(subject), len(subjects[subject]), request)
    for subject, found in members.items():
        yield subject, _finished(found, len(subjects[subject]), request)


def _finished(members: list[Line], expected: int, request: Request) -> Line:
    line = members[0] if expected == 1 else _mean(members, expected, request)
    if request.window is None:
        return line
    places, thinned = kept(line, request.window)
    line = line.take(places) if len(places) < len(line.x) else line
    if line.ends and len(places):  # Each mark moves to the nearest point that is kept.
        line = line._replace(ends=sorted({float(line.x[np.abs(line.x - end).argmin()]) for end in line.ends}))
    return line.noting("thinned") if thinned else line


def _smoothed(line: Line, weight: float) -> Line:
    """An exponential moving average with no pull towards zero. What is not finite stays, and adds nothing to it."""
    if not weight:
        return line
    y = line.y.copy()
    for piece in line.pieces():
        finite = piece.start + np.flatnonzero(np.isfinite(y[piece]))
        y[finite] = pd.Series(y[finite]).ewm(alpha=1 - weight).mean().to_numpy()
    return line._replace(y=y, raw=line.y)


def _mean(members: list[Line], expected: int, request: Request) -> Line:
    """At every x that a seed has, or at every step where x does not only rise.

    A seed is interpolated between its own points, and never past its ends. Where one is not finite, and after one
    that ends so, the mean is NaN: that of the others would flatter the config.
    """
    notes = sum((member.notes for member in members), Counter[str]())
    if not (seeds := [_one_value_each(member, bool(notes["winding"])) for member in members if len(member.x)]):
        return members[0]._replace(notes=notes)
    grid = seeds[0][0]
    if not all(np.array_equal(along, grid) for along, _, _ in seeds):
        grid = np.unique(np.concatenate([along for along, _, _ in seeds]))
        if request.window and len(grid) * len(seeds) > _MEAN_POINTS and not notes["winding"]:
            window = request.window._replace(columns=max(_MEAN_POINTS // 10 // len(seeds) ** 2, 10), max_points=None)
            grid = np.unique(np.concatenate([member.x[kept(member, window)[0]] for member in members]))
            notes["thinned"] = 1
    sample, broken = np.empty((len(seeds), len(grid))), np.zeros(len(grid), dtype=bool)
    for row, (along, _, y) in zip(sample, seeds, strict=True):
        row[:] = np.interp(grid, along, y)
        broken |= np.isnan(row) & (grid >= along[0])
        row[: grid.searchsorted(along[0])] = row[grid.searchsorted(along[-1], "right") :] = np.nan
    sample[:, broken] = np.nan
    found = spread(sample)
    if request.band == "range":
        low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
    else:
        low, high = (
            (found.ci_low, found.ci_high) if request.band == "ci" else (found.mean - found.std, found.mean + found.std)
        )
    x = grid
    if notes["winding"]:
        x = np.nanmean([np.interp(grid, along, xs, np.nan, np.nan) for along, xs, _ in seeds], axis=0)
    last = max(along[-1] for along, _, _ in seeds)
    early = last - (_CLOCK_JITTER * last if request.x == TIME else 0)
    ends = sorted({float(np.interp(along[-1], grid, x)) for along, _, _ in seeds if along[-1] < early})
    notes["uneven"] = int(bool(ends) or len(seeds) < expected)
    return Line(x, found.mean, grid, notes, low=low, high=high, ends=ends)


def _one_value_each(line: Line, by_step: bool) -> tuple[Floats, Floats, Floats]:
    """Its rising xs or steps, with x and y at each. Where attempts overlap, the latest counts."""
    along, y = line.steps.astype(float) if by_step else line.x, np.where(np.isfinite(line.y), line.y, np.nan)
    if not (line.starts or by_step):
        return along, line.x, y
    along, places = np.unique(along[::-1], return_index=True)
    return along, line.x[::-1][places], y[::-1][places]
