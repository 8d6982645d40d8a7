"""Print rows as a table, CSV or JSON."""

import csv
import datetime
import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from resultstore.cli.app import Format
from resultstore.core.cells import json_safe
from resultstore.core.text import printable, spreadsheet_safe
from resultstore.display.fitting import Layout, fitted, paragraphs, terminal_width
from resultstore.display.tables import render
from resultstore.errors import not_found
from resultstore.storage.names import CONFIG_PREFIX


def table_width(format: Format, wide: bool = False) -> int | None:
    """The width that a table is fitted to. None where it is printed whole."""
    return terminal_width() if format is Format.table and not wide else None


def print_frame(
    frame: pd.DataFrame,
    format: Format,
    columns: Sequence[str] | None = None,
    wide: bool = False,
    layout: Layout | None = None,
) -> None:
    """`columns` and `wide` are the options of those names."""
    layout = layout or Layout()
    if columns:
        names = list(map(str, frame.columns))
        asked = matching(columns, names)
        naming = [name for name in layout.names if name in ("experiment", "trial", "step") and format is Format.table]
        kept = [*(name for name in naming if name not in asked), *asked]
        frame = frame.iloc[:, [at for one in kept for at, name in enumerate(names) if name == one]]
        layout = replace(layout, names=[name for name in naming if name not in asked], asked=asked)
    names = list(map(str, frame.columns))
    if width := table_width(format, wide):
        print(fitted(names, list(zip(*_rows(frame), strict=True)), width, layout))
    elif format is Format.table:
        print(render(names, [[_for_table(value) for value in row] for row in _rows(frame)], whole=wide))
    elif format is Format.json:
        print_json([dict(zip(names, row, strict=True)) for row in _rows(frame)])
    else:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_for_csv, names))
        writer.writerows(map(_for_csv, row) for row in _rows(frame))


def matching(given: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names that patterns with `*` mean, in the order given. A config key needs no `config/`."""
    found = []
    for pattern in (part for one in given for part in ([one] if one in names else map(str.strip, one.split(",")))):
        shape = ".*".join(map(re.escape, pattern.split("*")))
        matches = [name for name in names if re.fullmatch(shape, name, re.DOTALL)]
        matches = matches or [name for name in names if re.fullmatch(CONFIG_PREFIX + shape, name, re.DOTALL)]
        if not matches:
            raise not_found("column", pattern, names, "this table")
        found += matches
    return list(dict.fromkeys(found))


def say(text: str) -> None:
    """Print sentences, wrapped on a terminal."""
    print(paragraphs(printable(text, keep_lines=True), terminal_width()))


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
