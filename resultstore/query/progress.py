"""Keys over time: as the series of `progress`, and as curves that are read a few trials at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import func, select

from resultstore.core.cells import BOOL
from resultstore.errors import InvalidValueError, warn
from resultstore.query.selection import Names, Selection, as_names, find_key, find_metric, logged_keys
from resultstore.query.trials import trial_rows
from resultstore.stats import thinning
from resultstore.stats.lines import Piece, pieces_of
from resultstore.storage import series
from resultstore.storage.models import keys, summaries, trials
from resultstore.storage.names import PROGRESS_COLUMNS
from resultstore.storage.rows import Key
from resultstore.storage.series import Request, Series

STEP, TIME = "step", "time"

_MANY_COLUMNS, _BYTES_A_CELL, _MUCH_MEMORY = 100, 16, 4e8


class Curve(NamedTuple):
    trial_id: int
    metric: str
    pieces: list[Piece]
    undrawable: int  # Of the results read, those without a finite number for it.


def numeric_keys(selection: Selection) -> list[str]:
    """The keys under which these trials logged numbers, in the order first logged."""
    query = _summaries(selection, keys.c.name).where(summaries.c.has_numbers, keys.c.kinds != BOOL)
    return list(selection.conn.scalars(query.group_by(keys.c.name).order_by(func.min(keys.c.position), keys.c.name)))


def lengths(selection: Selection, metrics: Sequence[str]) -> dict[str, list[int]]:
    """How many numbers each of a metric's curves has."""
    found: dict[str, list[int]] = {metric: [] for metric in metrics}
    for name, count in selection.conn.execute(
        _summaries(selection, keys.c.name, summaries.c["count"]).where(keys.c.name.in_(metrics))
    ):
        found[name].append(count)
    return found


def curves(selection: Selection, metrics: Sequence[str], x: str | Key = STEP) -> Iterator[Curve]:
    """`x` is `STEP`, `TIME` (seconds since the trial started) or a key, which may have one of those names."""
    wanted = dict.fromkeys([*metrics, x.name] if isinstance(x, Key) else metrics)
    request = Request([find_metric(selection, name) for name in wanted], numbers_only=True)
    started = {row.id: row.started_at for row in trial_rows(selection)}
    for batch in series.batches(selection.conn, selection.condition, request) if metrics else ():
        xs = batch.columns[x.name].numbers if isinstance(x, Key) else batch.step if x == STEP else batch.logged_at
        for trial_id, rows in batch.by_trial():
            order = rows.start + np.lexsort((xs[rows], batch.attempt[rows]))
            its_x = (xs[order] - min(started[trial_id], xs[rows].min())) / 1e6 if x == TIME else xs[order].astype(float)
            for key in metrics:
                y = batch.columns[key].numbers[order]
                finite = np.isfinite(y) & np.isfinite(its_x)
                yield Curve(trial_id, key, pieces_of(its_x[finite], y[finite]), int((~finite).sum()))


def progress(selection: Selection, metrics: Names, superseded: bool, max_points: int | None) -> Series:
    check_max_points(max_points)
    names = [name for name in as_names(metrics, "metric") if name not in PROGRESS_COLUMNS or find_key(selection, name)]
    wanted = logged_keys(selection, superseded) if metrics is None else [find_metric(selection, name) for name in names]
    request = Request(list({key.name: key for key in wanted}.values()), not names, superseded)
    if metrics is None:
        _warn_if_mostly_gaps(selection, len(wanted), max_points)
    batches = series.batches(selection.conn, selection.condition, request)
    thinned = [_thinned(batch, max_points, bool(names)) for batch in batches] if max_points else []
    found = series.joined(thinned) if thinned else series.read(selection.conn, selection.condition, request)
    for key in found.columns.keys() - {key.name for key in logged_keys(selection)} if superseded and not names else ():
        if np.isnan(found.columns[key].numbers).all() and not found.columns[key].has_other.any():
            del found.columns[key]
    return found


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


def _summaries(selection: Selection, *selected: Any) -> Any:
    its_key = (keys.c.experiment_id == trials.c.experiment_id) & (keys.c.position == summaries.c.position)
    joined = trials.join(summaries).join(keys, its_key & ~keys.c.is_param)
    return select(*selected).select_from(joined).where(selection.condition)
