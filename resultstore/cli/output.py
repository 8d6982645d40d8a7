"""Print rows as a table, CSV or JSON."""

import csv
import datetime
import json
import sys
from collections.abc import Iterator
from typing import Any

import pandas as pd

from resultstore.cli.app import Format
from resultstore.core.cells import json_safe
from resultstore.core.text import printable, spreadsheet_safe
from resultstore.display.tables import render


def print_frame(frame: pd.DataFrame, format: Format) -> None:
    names = [str(name) for name in frame.columns]
    if format is Format.table:
        print(render(names, [[_for_table(value) for value in row] for row in _rows(frame)]))
    elif format is Format.json:
        print_json([dict(zip(names, row, strict=True)) for row in _rows(frame)])
    else:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_for_csv, names))
        writer.writerows(map(_for_csv, row) for row in _rows(frame))


def print_json(value: Any) -> None:
    print(json.dumps(json_safe(value), indent=2, default=_as_text))


def _rows(frame: pd.DataFrame) -> Iterator[list[Any]]:
    """Python values, with None for what is missing or NaN."""
    for row in frame.astype(object).itertuples(index=False, name=None):
        yield [
            None if value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value) else value
            for value in row
        ]


def _as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, datetime.datetime) else str(value)


def _for_table(value: Any) -> Any:
    return f"{value:%Y-%m-%d %H:%M:%S}" if isinstance(value, datetime.datetime) else value


def _for_csv(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(json_safe(value))
    if type(value) is int:
        return json_safe(value)
    if not isinstance(value, str):
        return _as_text(value) if isinstance(value, datetime.datetime) else value
    # Text that goes to a file or a pipe keeps its control characters.
    text = printable(value, keep_lines=True) if sys.stdout.isatty() else value
    return spreadsheet_safe(text)
