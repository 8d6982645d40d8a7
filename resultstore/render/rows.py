"""A DataFrame's rows as Python values, and as CSV."""

import csv
import datetime
import json
from collections.abc import Iterator
from typing import IO, Any

import pandas as pd

from resultstore.core.cells import json_safe
from resultstore.core.text import printable, spreadsheet_safe


def plain_rows(frame: pd.DataFrame) -> Iterator[list[Any]]:
    """Python values, with None for what is missing or NaN."""
    for row in frame.astype(object).itertuples(index=False, name=None):
        yield [
            None if value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value) else value
            for value in row
        ]


def as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, datetime.datetime) else str(value)


def write_csv(frame: pd.DataFrame, file: IO[str], header: bool = True) -> None:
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
        writer.writerow(map(cell, map(str, frame.columns)))
    writer.writerows(map(cell, row) for row in plain_rows(frame))
