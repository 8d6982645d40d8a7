"""Trials' results as the columns of `Store.progress`."""

import functools
from collections.abc import Collection, Sequence

import numpy as np
from sqlalchemy import func, select

from resultstore.errors import InvalidValueError
from resultstore.query.inherited import Family
from resultstore.query.selection import Names, Selection, as_names, find_key, find_metric, logged_keys
from resultstore.stats import thinning
from resultstore.storage import series
from resultstore.storage.models import summaries, trials
from resultstore.storage.names import PROGRESS_COLUMNS
from resultstore.storage.series import Column, Indexes, Request, Series

SPARSE = 10  # Results for each value, past which a column counts as sparse.

_MANY_COLUMNS, _MANY_CELLS = 100, 25_000_000


def progress(selection: Selection, metrics: Names, superseded: bool, max_points: int | None, inherited: bool) -> Series:
    check_max_points(max_points)
    chosen, family = selection, Family(selection, inherited)
    selection = family.everyone
    names = [name for name in as_names(metrics, "metric") if name not in PROGRESS_COLUMNS or find_key(selection, name)]
    wanted = logged_keys(selection, superseded) if metrics is None else [find_metric(selection, name) for name in names]
    keys = list({key.name: key for key in wanted}.values())
    is_sparse = not family.has_ancestors and _is_mostly_gaps(selection, len(keys))
    thin = functools.partial(_kept, max_points, bool(names)) if max_points else None
    request = Request(keys, not names, superseded, sparse=is_sparse, thin=thin)
    thinned = list(family.batches(chosen, request)) if thin else []
    found = series.joined(thinned) if thinned else family.read(chosen, request)
    for key in found.columns.keys() - {key.name for key in logged_keys(selection)} if superseded and not names else ():
        if np.isnan(found.columns[key].numbers).all() and not found.columns[key].has_other.any():
            del found.columns[key]
    return found._replace(attempt=np.maximum(found.attempt, 0)) if inherited else found


def check_max_points(max_points: int | None) -> None:
    if max_points is not None and (type(max_points) is not int or max_points < 4):
        raise InvalidValueError(f"max_points must be a whole number of 4 or more, not {max_points!r}.")


def _is_mostly_gaps(selection: Selection, columns: int) -> bool:
    """Whether a value for every key in every result would take much memory, and most of it for nothing."""
    if columns < _MANY_COLUMNS:
        return False
    conn, condition = selection.conn, selection.condition
    cells = columns * (conn.scalar(select(func.sum(trials.c.num_results)).where(condition)) or 0)
    numbers = select(func.sum(summaries.c["count"])).join_from(trials, summaries).where(condition)
    return cells > _MANY_CELLS and (conn.scalar(numbers) or 0) * SPARSE < cells


def _kept(max_points: int, named: bool, columns: Collection[Column], by_trial: Sequence[slice]) -> Indexes:
    """Keys of text get a share of the rows if they were `named`."""
    kept = [np.zeros(0, dtype=np.int64)]
    with_others = [column.has_other for column in columns]
    for rows in by_trial:
        numbers: list[thinning.Points] = []
        others: list[thinning.Points] = []
        for column, has_other in zip(columns, with_others, strict=True):
            its = rows if column.rows is None else slice(*np.searchsorted(column.rows, (rows.start, rows.stop)))
            values = column.numbers[its]
            gaps = np.isnan(values)
            if column.rows is None and not gaps.any():
                numbers.append((None, values))
                continue
            has_numbers = not gaps.all()
            held = np.flatnonzero(~gaps if has_numbers else has_other[its])
            places = held if column.rows is None else column.rows[its][held] - rows.start
            if has_numbers:
                numbers.append((places, values[held]))
            elif len(places):  # The extremes of rising places lie evenly among the results that have the key.
                others.append((places, places.astype(float)))
        shown = numbers + others if named or not numbers else numbers
        kept.append(rows.start + thinning.kept(shown, rows.stop - rows.start, max_points))
    return np.concatenate(kept)
