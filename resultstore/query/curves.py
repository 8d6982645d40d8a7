"""Metrics as curves: read a few trials at a time, smoothed, averaged across seeds and thinned."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sqlalchemy import Connection, func, select

from resultstore.core.cells import BOOL
from resultstore.query.progress import Floats, Indexes, progress_frame
from resultstore.query.scope import Scope
from resultstore.query.settings import is_number
from resultstore.stats.intervals import spread
from resultstore.storage.models import keys, summaries, trials
from resultstore.storage.names import frame_columns

STEP, TIME = "step", "time"
BANDS = {"std": "± one standard deviation", "ci": "its 95% confidence interval", "range": "the lowest to the highest"}

_VALUES_AT_ONCE = 1_000_000


class Piece(NamedTuple):
    """Finite values by rising x. A curve has several pieces where an attempt went back over the same x."""

    x: Floats
    y: Floats


class Curve(NamedTuple):
    trial_id: int
    metric: str
    pieces: list[Piece]
    undrawable: int  # Of the results read, those without a finite number for it.


def numeric_keys(conn: Connection, scope: Scope) -> list[str]:
    """The keys under which these trials logged numbers, in the order first logged."""
    query = _summaries(scope, keys.c.name).where(summaries.c.has_numbers, keys.c.kinds != BOOL)
    return list(conn.scalars(query.group_by(keys.c.name).order_by(func.min(keys.c.position), keys.c.name)))


def lengths(conn: Connection, scope: Scope, metrics: Sequence[str]) -> dict[str, list[int]]:
    """How many numbers each of a metric's curves has."""
    found: dict[str, list[int]] = {metric: [] for metric in metrics}
    for name, count in conn.execute(
        _summaries(scope, keys.c.name, summaries.c["count"]).where(keys.c.name.in_(metrics))
    ):
        found[name].append(count)
    return found


def curves(
    conn: Connection, scope: Scope, metrics: Sequence[str], x: str = STEP, max_points: int | None = None
) -> Iterator[Curve]:
    """`x` is `STEP`, `TIME` (seconds since the trial started) or a metric's key. `max_points` thins in SQL."""
    wanted = list(dict.fromkeys([*metrics, *[x] * (x not in (STEP, TIME))]))
    names = frame_columns(wanted)
    for batch in _batches(conn, scope, len(wanted)) if metrics else ():
        frame = progress_frame(conn, scope.only(row.id for row in batch), wanted, max_points=max_points)
        row_of = {(scope.experiments[row.experiment_id], row.name): row for row in batch}
        numbers = {key: _numbers(frame[name]) for key, name in names.items()}
        if x == TIME:
            xs = frame["logged_at"].dt.tz_localize(None).to_numpy("datetime64[us]").astype(float)
        else:
            xs = frame["step"].to_numpy(float) if x == STEP else numbers[x]
        attempts = frame["attempt"].to_numpy()
        places: Any = frame.groupby(["experiment", "trial"], sort=False).indices
        for owner, its in places.items():
            row, its = row_of[owner], its[np.lexsort((xs[its], attempts[its]))]
            its_x = (xs[its] - min(row.started_at, xs[its].min())) / 1e6 if x == TIME else xs[its]
            for key in metrics:
                y = numbers[key][its]
                finite = np.isfinite(y) & np.isfinite(its_x)
                yield Curve(row.id, key, _pieces(its_x[finite], y[finite]), int((~finite).sum()))


def smoothed(piece: Piece, weight: float) -> Piece:
    """An exponential moving average, with no pull towards zero at its start."""
    return Piece(piece.x, pd.Series(piece.y).ewm(alpha=1 - weight).mean().to_numpy()) if weight else piece


def thinned(piece: Piece, max_points: int) -> Piece:
    kept = extremes(piece.y, max_points)
    return Piece(piece.x[kept], piece.y[kept])


def extremes(y: Floats, max_points: int) -> Indexes:
    """The places of the ends and of each stretch's lowest and highest value.

    The same choice as `progress(max_points=...)` makes in SQL, for values that were computed from the stored ones.
    """
    if len(y) <= max_points:
        return np.arange(len(y))
    width = -(-len(y) // max((max_points - 2) // 2, 1))
    stretches = np.pad(y, (0, -len(y) % width), mode="edge").reshape(-1, width)
    starts = np.arange(len(stretches)) * width
    kept = np.concatenate([[0, len(y) - 1], starts + stretches.argmin(axis=1), starts + stretches.argmax(axis=1)])
    return np.unique(kept)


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


def _summaries(scope: Scope, *selected: Any) -> Any:
    its_key = (keys.c.experiment_id == trials.c.experiment_id) & (keys.c.position == summaries.c.position)
    joined = trials.join(summaries).join(keys, its_key & ~keys.c.is_param)
    return select(*selected).select_from(joined).where(scope.condition)


def _batches(conn: Connection, scope: Scope, num_keys: int) -> Iterator[list[Any]]:
    c = trials.c
    query = select(c.id, c.experiment_id, c.name, c.started_at, c.last_seq).where(scope.condition)
    rows = conn.execute(query.order_by(c.started_at, c.id)).all()
    totals = itertools.accumulate(row.last_seq * (num_keys + 5) for row in rows)
    for _, batch in itertools.groupby(zip(totals, rows, strict=True), lambda pair: pair[0] // _VALUES_AT_ONCE):
        yield [row for _, row in batch]


def _numbers(column: "pd.Series[Any]") -> Floats:
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    return np.array([value if is_number(value) else np.nan for value in column], dtype=float)


def _pieces(x: Floats, y: Floats) -> list[Piece]:
    cuts = np.flatnonzero(np.diff(x) < 0) + 1
    return list(map(Piece, np.split(x, cuts), np.split(y, cuts))) if len(x) else []


def _latest(pieces: Sequence[Piece]) -> Piece:
    """One value for each x: the one logged last."""
    x, y = (np.concatenate(part)[::-1] for part in zip(*pieces, strict=True))
    x, places = np.unique(x, return_index=True)
    return Piece(x, y[places])
