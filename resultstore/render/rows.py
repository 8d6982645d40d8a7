"""A table's rows as Python values, and as CSV. This needs no pandas."""

import csv
import datetime
import json
from collections.abc import Iterable, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from resultstore.core.cells import json_safe
from resultstore.core.text import printable, spreadsheet_safe
from resultstore.core.values import MAX_EXACT_INT
from resultstore.query.trials import TIME, Columns, Typed

if TYPE_CHECKING:
    import pandas as pd

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)


class Plain(NamedTuple):
    """A table of Python values, with None for what is missing or NaN. Names may repeat."""

    names: Sequence[str]
    columns: Sequence[Sequence[Any]]

    @classmethod
    def of_frame(cls, frame: "pd.DataFrame") -> "Plain":
        columns = (column.astype(object) for _, column in frame.items())
        return cls(list(map(str, frame.columns)), [one.where(one.notna(), None).tolist() for one in columns])

    @classmethod
    def of_columns(cls, columns: Columns) -> "Plain":
        """With the values that a DataFrame of them would have."""
        return cls(list(columns), list(map(_plain, columns.values())))

    @classmethod
    def of_rows(cls, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> "Plain":
        return cls(names, list(map(_plain, list(zip(*rows, strict=True)) or [()] * len(names))))

    @property
    def rows(self) -> Iterable[Sequence[Any]]:
        return zip(*self.columns, strict=True)

    def only(self, names: Iterable[str]) -> "Plain":
        kept = [at for one in names for at, name in enumerate(self.names) if name == one]
        return Plain([self.names[at] for at in kept], [self.columns[at] for at in kept])


def _plain(column: Any) -> list[Any]:
    if isinstance(column, Typed):
        is_time = column.dtype == TIME
        return [_EPOCH + datetime.timedelta(microseconds=one) if is_time else one for one in column.values]
    values = column if isinstance(column, list | tuple) else column.tolist()
    if set(map(type, values)) - {type(None)} == {int, float} and all(
        abs(one) <= MAX_EXACT_INT for one in values if type(one) is int
    ):
        values = [one if one is None else float(one) for one in values]
    return [None if isinstance(one, float) and one != one else one for one in values]


def as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, datetime.datetime) else str(value)


def write_csv(table: Plain, file: IO[str], header: bool = True) -> None:
    on_terminal = file.isatty()

    def cell(value: Any) -> Any:
        if isinstance(value, list | dict):
            return json.dumps(json_safe(value))
        if type(value) is int:
            return json_safe(value)
        if not isinstance(value, str):
            return as_text(value) if isinstance(value, datetime.datetime) else value
        # Text that goes to a file or a pipe keeps its control characters.
        return spreadsheet_safe(printable(value, keep_lines=True) if on_terminal else value)

    writer = csv.writer(file, lineterminator="\n")
    if header:
        writer.writerow(map(cell, table.names))
    writer.writerows(map(cell, row) for row in table.rows)
