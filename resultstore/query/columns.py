"""Python values as DataFrame columns, in the narrowest type that changes none of them."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from resultstore.core.values import MAX_EXACT_INT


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


def times(microseconds: Any) -> Any:
    return pd.DatetimeIndex(np.asarray(microseconds, dtype=np.int64).view("datetime64[us]"), tz="UTC").array


def frame(columns: dict[str, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(columns)
    except UnicodeError:
        made = pd.DataFrame(dict(enumerate(columns.values())))
        made.columns = pd.Index(list(columns), dtype=object)
        return made


def frame_of_rows(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pd.DataFrame:
    """Names may repeat, as they can in a query."""
    by_column = list(zip(*rows, strict=True)) or [()] * len(names)
    made = pd.DataFrame(dict(enumerate(map(typed, by_column))))
    made.columns = pd.Index(list(names))
    return made
