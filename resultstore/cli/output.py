"""Print rows as a table, CSV or JSON."""

import datetime
import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from resultstore.cli.options import Format
from resultstore.core.cells import json_safe
from resultstore.core.text import printable, star_matcher
from resultstore.errors import not_found
from resultstore.render.fitting import Layout, fitted, paragraphs, terminal_width
from resultstore.render.rows import Plain, as_text, write_csv
from resultstore.render.tables import render
from resultstore.storage.names import CONFIG_PREFIX

if TYPE_CHECKING:
    import pandas as pd


def table_width(format: Format, wide: bool = False) -> int | None:
    """The width that a table is fitted to. None where it is printed whole."""
    return terminal_width() if format is Format.table and not wide else None


def print_frame(
    frame: "pd.DataFrame | Plain",
    format: Format,
    columns: Sequence[str] | None = None,
    wide: bool = False,
    layout: Layout | None = None,
) -> None:
    """`columns` and `wide` are the options of those names."""
    table, layout = frame if isinstance(frame, Plain) else Plain.of_frame(frame), layout or Layout()
    if columns:
        asked = matching(columns, table.names)
        naming = [name for name in layout.names if name in ("experiment", "trial", "step") and format is Format.table]
        layout = replace(layout, names=[name for name in naming if name not in asked], asked=asked)
        table = table.only([*layout.names, *asked])
    if width := table_width(format, wide):
        print(fitted(table.names, table.columns, width, layout))
    elif format is Format.table:
        print(render(table.names, [[_for_table(value) for value in row] for row in table.rows], whole=wide))
    elif format is Format.json:
        print_json([dict(zip(table.names, row, strict=True)) for row in table.rows])
    else:
        write_csv(table, sys.stdout)


def matching(given: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names that patterns with `*` mean, in the order given. A config key needs no `config/`."""
    found = []
    for pattern in (part for one in given for part in ([one] if one in names else map(str.strip, one.split(",")))):
        matches = list(filter(star_matcher(pattern), names))
        matches = matches or list(filter(star_matcher(CONFIG_PREFIX + pattern), names))
        if not matches:
            raise not_found("column", pattern, names, "this table")
        found += matches
    return list(dict.fromkeys(found))


def say(text: str) -> None:
    """Print sentences, wrapped on a terminal."""
    print(paragraphs(printable(text, keep_lines=True), terminal_width()))


def print_json(value: Any) -> None:
    print(json.dumps(json_safe(value), indent=2, default=as_text))


def _for_table(value: Any) -> Any:
    return f"{value:%Y-%m-%d %H:%M:%S}" if isinstance(value, datetime.datetime) else value
