"""Plain data as DataFrames, each column in the narrowest type that changes none of its values."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from resultstore.core.cells import BOOL, FLOAT, INT
from resultstore.core.values import MAX_EXACT_INT
from resultstore.query.alerts import Listed
from resultstore.query.failures import Cause
from resultstore.query.progress import SPARSE
from resultstore.query.trials import ByKey, Columns, Typed
from resultstore.storage.names import frame_columns
from resultstore.storage.series import Column, Series

_WIDE = 48
_UTC = pd.DatetimeTZDtype("us", "UTC")
_ORDER = {"experiments": ["started_at", "experiment"], "attempts": ["started_at", "attempt"]}
_OPTIONAL: dict[str, Any] = {"git_dirty": "boolean", **dict.fromkeys(("resume_from", "pid", "rank", "step"), "Int64")}


def typed(values: Sequence[Any]) -> Any:
    """None stands for a missing value."""
    types = set(map(type, values))
    has_gaps = type(None) in types
    types.discard(type(None))
    if types == {str}:
        try:
            return pd.Series(values).array
        except UnicodeError:  # Arrow's strings hold no lone surrogate.
            return objects(values)
    if types == {bool}:
        return pd.array(list(values), dtype="boolean") if has_gaps else np.array(values)
    if types and types <= {int, float}:
        largest = max(abs(value) for value in values if type(value) is int) if int in types else 0
        if types == {int} and largest < 2**63:
            return pd.array(list(values), dtype="Int64") if has_gaps else np.array(values, dtype=np.int64)
        if largest <= MAX_EXACT_INT:
            return np.array(values, dtype=float)
    return objects(values)


def objects(values: Collection[Any]) -> Any:
    return pd.Series(np.fromiter(values, dtype=object, count=len(values)), dtype=object, copy=False)


def frame(given: Columns) -> pd.DataFrame:
    """It takes the arrays over."""
    columns = {name: typed(one) if isinstance(one, list) else _in_utc(one) for name, one in given.items()}
    try:
        # Copying joins columns of one type, without which pandas warns when a wide frame gains one more.
        return pd.DataFrame(columns, copy=len(columns) > _WIDE)
    except UnicodeError:
        made = pd.DataFrame(dict(enumerate(columns.values())))
        made.columns = pd.Index(list(columns), dtype=object)
        return made


def of_rows(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pd.DataFrame:
    """Names may repeat, as they can in a query."""
    by_column = list(zip(*rows, strict=True)) or [()] * len(names)
    made = pd.DataFrame(dict(enumerate(map(typed, by_column))))
    made.columns = pd.Index(list(names))
    return made


def of_view(view: str, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pd.DataFrame:
    frame = of_rows(names, rows)
    for name in names:
        if name.endswith("_at"):
            # To the millisecond, which is all that SQLite's views show.
            frame[name] = pd.to_datetime(frame[name], utc=True).dt.as_unit("us").dt.floor("ms")
        elif name in _OPTIONAL:
            frame[name] = frame[name].astype(_OPTIONAL[name])
    return frame.sort_values(_ORDER.get(view, "logged_at"), kind="stable", ignore_index=True)


def of_alerts(alerts: Sequence[Listed]) -> pd.DataFrame:
    frame = of_rows(Listed._fields, alerts).drop(columns="key")
    for name in ("logged_at", "sent_at"):
        frame[name] = pd.to_datetime(frame[name].astype("Int64"), unit="us", utc=True).dt.as_unit("us").dt.floor("ms")
    return frame


def of_diff(ids: Mapping[str, int], rows: ByKey) -> pd.DataFrame:
    sides = {heading: objects([values.get(id, pd.NA) for values in rows.values()]) for heading, id in ids.items()}
    return frame({"key": list(rows), **sides})


def of_series(series: Series, names: Columns, ids: Sequence[int], superseded: bool) -> pd.DataFrame:
    """`names` has a row for each of `ids`. Empties the series, so that a long one is not held twice."""
    row_of, found = {id: row for row, id in enumerate(ids)}, series.by_trial()
    owners = np.array([row_of[id] for id, _ in found], dtype=np.intp).repeat([its.stop - its.start for _, its in found])
    made = {name: typed(column).take(owners) for name, column in names.items()}
    # Given bare objects, pandas before 3 looks for their type, with several arrays of their length.
    made = {name: one if isinstance(one.dtype, pd.StringDtype) else _object_column(one) for name, one in made.items()}
    made |= {"attempt": series.attempt, "step": series.step, "logged_at": series.logged_at.view("datetime64[us]")}
    made |= {"superseded": series.superseded} if superseded else {}
    for key, name in frame_columns(series.columns).items():
        column, length = series.columns.pop(key), len(series.step)
        is_sparse = column.rows is not None and len(column.rows) * SPARSE < length
        made[name] = _sparse(column, length) if is_sparse else _values(column.dense(length))
    return frame(made)


def _sparse(column: Column, length: int) -> Any:
    values = _values(column)
    values = objects(values).to_numpy() if isinstance(values, list) else np.asarray(values)
    values = values.astype(float if values.dtype.kind in "if" else object)
    if from_indices := getattr(pd.arrays.SparseArray, "from_indices", None):  # Since pandas 3.1.
        return from_indices(values, column.rows, length, fill_value=np.nan)
    whole = np.full(length, np.nan, values.dtype)
    whole[column.rows] = values
    return pd.arrays.SparseArray(whole, fill_value=np.nan)


def _object_column(values: Any) -> Any:
    return pd.Series(np.asarray(values), dtype=object, copy=False)


def _in_utc(column: Any) -> Any:
    column = np.array(*column) if isinstance(column, Typed) else column
    if column.dtype.kind != "M":
        return column
    return pd.DatetimeIndex(column.view(np.int64), dtype=_UTC, copy=False).array


def _values(column: Column) -> Any:
    numbers, kinds, others, _ = column
    if len(numbers) and not kinds.strides[0] and not others.strides[0] and kinds[0] == FLOAT:
        return numbers
    present, rows = ~np.isnan(numbers), np.flatnonzero(column.has_other)
    types = set(map(type, others[rows]))
    held = {kind for kind in (FLOAT, INT, BOOL) if (present & (kinds == kind)).any()}
    if held in ({INT}, {BOOL}) and not types:
        whole = np.where(present, numbers, 0).astype(np.int64 if held == {INT} else bool)
        masked = pd.arrays.IntegerArray if held == {INT} else pd.arrays.BooleanArray
        return whole if present.all() else masked(whole, ~present)
    if BOOL not in held and types <= {float}:
        numbers[rows] = others[rows]
        return numbers
    mixed = np.full(len(numbers), None, dtype=object)
    for kind in held:
        these = present & (kinds == kind)
        mixed[these] = numbers[these].astype({FLOAT: float, INT: np.int64, BOOL: bool}[kind])
    mixed[rows] = others[rows]
    return mixed.tolist()


def of_causes(causes: Sequence[Cause]) -> pd.DataFrame:
    rows = [
        (*about, len(failures), list(dict.fromkeys(one.trial for one in failures)), shared, failures[0].traceback)
        for *about, failures, shared in causes
    ]
    return of_rows(["experiment", "type", "message", "count", "trials", "shared", "traceback"], rows)
