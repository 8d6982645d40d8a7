"""The one renderer of text and HTML tables."""

import html
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate, tabulate_formats

from resultstore.core.text import printable, shortened
from resultstore.errors import not_found

CELL_WIDTH = 60


class Verbatim(str):
    """A cell that is of no use when shortened, such as a path."""


def is_html(fmt: str) -> bool:
    return fmt in ("html", "unsafehtml")


def line(text: str, fmt: str) -> str:
    """Text that stands beside a table."""
    return html.escape(printable(text)) if is_html(fmt) else printable(text)


def join_lines(parts: Iterable[str], fmt: str) -> str:
    return ("<br>" if is_html(fmt) else "\n").join(filter(None, parts))


def render(headings: Sequence[str], rows: Sequence[Sequence[Any]], fmt: str = "psql", width: int = CELL_WIDTH) -> str:
    """None is an empty cell. Text stays text, even where it looks like a number."""
    if fmt not in tabulate_formats:
        raise not_found("table format", fmt, tabulate_formats, "tabulate")
    return str(
        tabulate(
            [[_cell(value, width) for value in row] for row in rows],
            headers=[_cell(heading, width) for heading in headings],
            tablefmt="html" if is_html(fmt) else fmt,
            disable_numparse=True,
            colalign=[_alignment(column) for column in zip(*rows, strict=True)] or None,
        )
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _alignment(column: Sequence[Any]) -> str:
    filled = [value for value in column if value is not None]
    return "decimal" if filled and all(map(_is_number, filled)) else "left"


def _cell(value: Any, width: int) -> str:
    if value is None:
        return ""
    if isinstance(value, Verbatim):
        return printable(value)
    if _is_number(value) and not isinstance(value, numbers.Integral):
        return f"{float(value):g}"
    if isinstance(value, int) and value.bit_length() > 1000:
        return f"<{value.bit_length()}-bit integer>"
    return shortened(printable(shortened(str(value), 10 * width)), width)
