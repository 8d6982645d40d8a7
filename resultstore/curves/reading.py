"""A key's values along an axis, with NaN and infinities left where they were logged."""

from collections.abc import Iterator, Mapping

import numpy as np

from resultstore.query.selection import Selection, find_key
from resultstore.stats.lines import Piece
from resultstore.storage import series
from resultstore.storage.names import RESULT_PREFIX
from resultstore.storage.rows import Key
from resultstore.storage.series import Floats, Request, Series

STEP, TIME = "step", "time"


def traces(selection: Selection, key: str, x: str, started: Mapping[int, int]) -> Iterator[tuple[int, Piece, int]]:
    """For each trial that has the key: its id, its points, and how many values have no x.

    `x` is `STEP`, `TIME` or a key after `result/`. It rises, except where an attempt went back.
    """
    found = find_key(selection, key)
    along = None if x in (STEP, TIME) else find_key(selection, x.removeprefix(RESULT_PREFIX))
    for batch in (
        series.batches(selection.conn, selection.condition, Request([found], numbers_only=True)) if found else ()
    ):
        if x == STEP:
            every_x = batch.step.astype(float)
        elif x == TIME:
            every_x = batch.logged_at.astype(float)
        else:
            every_x = _beside(selection, batch, along)
        for trial_id, rows in batch.by_trial():
            xs, ys, attempts = every_x[rows], batch.columns[key].numbers[rows], batch.attempt[rows]
            if x == TIME:
                xs = (xs - min(started[trial_id], xs.min())) / 1e6
            if not ((xs[1:] >= xs[:-1]).all() and np.isfinite(xs[[0, -1]]).all()):
                order = np.lexsort((xs, attempts))
                order = order[np.isfinite(xs[order])]
                xs, ys = xs[order], ys[order]
            yield trial_id, Piece(xs, ys), len(attempts) - len(xs)


def _beside(selection: Selection, batch: Series, along: Key | None) -> Floats:
    """For each result, the other key's value at the same attempt and step. Another step's never stands in."""
    xs = np.full(len(batch.step), np.nan)
    if along is None:
        return xs
    ours = dict(batch.by_trial())
    other = series.read(selection.conn, selection.only(ours).condition, Request([along], numbers_only=True))
    for trial_id, theirs in other.by_trial():
        rows, values = ours[trial_id], other.columns[along.name].numbers[theirs]
        wanted, held = (one.attempt[at] + 1j * one.step[at] for one, at in ((batch, rows), (other, theirs)))
        if np.array_equal(wanted, held):
            xs[rows] = values
        else:
            # Complex numbers sort by their real part, then by the other.
            order = np.argsort(held, kind="stable")
            places = order[np.searchsorted(held[order], wanted, side="right") - 1]
            xs[rows] = np.where(held[places] == wanted, values[places], np.nan)
    return xs
