"""Trials' results as the columns of `Store.progress`."""

import numpy as np
from sqlalchemy import func, select

from resultstore.errors import InvalidValueError, warn
from resultstore.query.inherited import Family
from resultstore.query.selection import Names, Selection, as_names, find_key, find_metric, logged_keys
from resultstore.stats import thinning
from resultstore.storage import series
from resultstore.storage.models import summaries, trials
from resultstore.storage.names import PROGRESS_COLUMNS
from resultstore.storage.series import Request, Series

_MANY_COLUMNS, _BYTES_A_CELL, _MUCH_MEMORY = 100, 16, 4e8


def progress(selection: Selection, metrics: Names, superseded: bool, max_points: int | None, inherited: bool) -> Series:
    check_max_points(max_points)
    chosen, family = selection, Family(selection, inherited)
    selection = family.everyone
    names = [name for name in as_names(metrics, "metric") if name not in PROGRESS_COLUMNS or find_key(selection, name)]
    wanted = logged_keys(selection, superseded) if metrics is None else [find_metric(selection, name) for name in names]
    request = Request(list({key.name: key for key in wanted}.values()), not names, superseded)
    if metrics is None:
        _warn_if_mostly_gaps(selection, len(wanted), max_points)
    batches = family.batches(chosen, request)
    thinned = [_thinned(batch, max_points, bool(names)) for batch in batches] if max_points else []
    found = series.joined(thinned) if thinned else family.read(chosen, request)
    for key in found.columns.keys() - {key.name for key in logged_keys(selection)} if superseded and not names else ():
        if np.isnan(found.columns[key].numbers).all() and not found.columns[key].has_other.any():
            del found.columns[key]
    return found._replace(attempt=np.maximum(found.attempt, 0)) if inherited else found


def check_max_points(max_points: int | None) -> None:
    if max_points is not None and (type(max_points) is not int or max_points < 4):
        raise InvalidValueError(f"max_points must be a whole number of 4 or more, not {max_points!r}.")


def _warn_if_mostly_gaps(selection: Selection, columns: int, max_points: int | None) -> None:
    """Before the memory is taken, since taking it may end the process."""
    if columns < _MANY_COLUMNS:
        return
    conn, condition = selection.conn, selection.condition
    lengths = list(conn.scalars(select(trials.c.num_results).where(condition)))
    # A trial is thinned once it has been read whole.
    rows = max(max(lengths), sum(min(length, max_points or length) for length in lengths))
    if (size := rows * columns * _BYTES_A_CELL) < _MUCH_MEMORY:
        return
    numbers = conn.scalar(select(func.sum(summaries.c["count"])).join_from(trials, summaries).where(condition))
    if (numbers or 0) * 10 < sum(lengths) * columns:
        warn(
            f"Reading all {columns:,} keys of {sum(lengths):,} results takes about {size / 1e9:.1f} GB, and most of "
            "it is gaps. Name the keys that you need in `metrics` (--metric), or query the `metrics` view.",
            stacklevel=4,
        )


def _thinned(batch: Series, max_points: int, named: bool) -> Series:
    """Keys of text get a share of the rows if they were `named`."""
    with_others = [column.has_other for column in batch.columns.values()]
    kept = [np.zeros(0, dtype=np.int64)]
    for _, rows in batch.by_trial():
        numbers, others = [], []
        for column, has_other in zip(batch.columns.values(), with_others, strict=True):
            if not np.isnan(column.numbers[rows]).all():
                numbers.append(column.numbers[rows])
            elif has_other[rows].any():
                # The extremes of rising places lie evenly among the results that have the key.
                others.append(np.where(has_other[rows], np.arange(rows.start, rows.stop), np.nan))
        columns = numbers + others if named or not numbers else numbers
        kept.append(rows.start + thinning.kept(columns, rows.stop - rows.start, max_points))
    return batch.take(np.concatenate(kept))
