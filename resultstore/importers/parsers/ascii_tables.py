"""A `log.txt` of ASCII tables, as baselines, Stable-Baselines3, Spinning Up and the tabular logger print them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from resultstore.core.text import Namer
from resultstore.importers.parsers import files
from resultstore.importers.parsers.cells import MISSING, cell_value
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.runs import Bookmark
from resultstore.importers.parsers.tables import Record

_RULE = re.compile(r"-{5,}")


def ascii_table_records(path: Path, diagnostics: Diagnostics, _bookmark: Bookmark | None = None) -> Iterator[Record]:
    """Text between the tables is passed over."""
    start, group = 0, ""
    values: dict[str, Any] = {}
    for number, line in enumerate(files.lines(path, diagnostics), 1):
        text = line.strip()
        if _RULE.fullmatch(text):
            if values:
                yield start, values
            start, group, values = number, "", {}
        elif start and text.startswith("|") and text.endswith("|") and text.count("|") == 3:
            _, key, cell, _ = text.split("|")
            name, value = key.strip(), cell_value(cell.strip())
            # Stable-Baselines3 prints `time/` on a line of its own, and the keys under it indented.
            if value is MISSING and name.endswith("/"):
                group = name
            elif value is not MISSING:
                # Long keys are printed cut short, which can make two alike.
                name = Namer(values, "{} ({})").take(group + name if key.startswith("  ") else name)
                values[name] = value
        elif text and not values:
            start = 0
    if values:
        diagnostics.skip(path, files.TORN, start, number)
