"""A config that was logged as text: a Markdown table of keys and values, as CleanRL gives TensorBoard."""

import re
from typing import Any

from resultstore.importers.parsers.cells import printed_value

_RULE = re.compile(r"\|(?:\s*:?-+:?\s*\|){2}")
_KEY_HEADING = re.compile(r"(?:hyper[-_ ]?)?param(?:eter)?s?|keys?|args?|arguments?|settings?|options?", re.IGNORECASE)


def table_config(text: str) -> dict[str, Any] | None:
    """None for any other text. A value has the type that prints exactly as it is written."""
    lines = [line.strip() for line in text.strip().splitlines()]
    if len(lines) < 3 or not _RULE.fullmatch(lines[1]):
        return None
    key_heading, value_heading = _cells(lines[0])
    if not _KEY_HEADING.fullmatch(key_heading) or value_heading.lower() not in ("value", "values"):
        return None
    rows: list[str] = []
    for line in lines[2:]:
        # Nothing is escaped, so a value may hold bars and line ends.
        if rows and not (rows[-1].endswith("|") and line.startswith("|")):
            rows[-1] += "\n" + line
        else:
            rows.append(line)
    if not all(row.startswith("|") and row.endswith("|") and row.count("|") > 2 for row in rows):
        return None
    return {key: printed_value(value) if value else "" for key, value in map(_cells, rows)}


def _cells(row: str) -> tuple[str, str]:
    key, _, value = row.removeprefix("|").removesuffix("|").partition("|")
    return key.strip(), value.strip()
