"""Tables with every column, as text or HTML. `fitting` makes those that must fit a terminal."""

import html
import numbers
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from resultstore.core.text import as_text, printable, shortened
from resultstore.errors import not_found

CELL_WIDTH = 60

# An underscore between two letters or digits marks nothing up, and most keys have one.
_MARKUP = re.compile(r"[\\`*\[\]{}<>|~&$^]|(?<![^\W_])_|_(?![^\W_])|''|!(?=\S)")
_BACKSLASH_FORMATS = ("github", "pipe", "youtrack", "rst")
_ENTITY_FORMATS = ("mediawiki", "moinmoin", "textile", "jira", "asciidoc")


class Verbatim(str):
    """A cell that is of no use when shortened, such as a path."""


def is_html(fmt: str) -> bool:
    return fmt in ("html", "unsafehtml")


def line(text: str, fmt: str) -> str:
    """Text that stands beside a table."""
    return html.escape(printable(text)) if is_html(fmt) else _unmarked(printable(text), fmt)


def join_lines(parts: Iterable[str], fmt: str) -> str:
    return ("<br>" if is_html(fmt) else "\n").join(filter(None, parts))


def render(headings: Sequence[str], rows: Sequence[Sequence[Any]], fmt: str = "psql", whole: bool = False) -> str:
    """None is an empty cell. Text stays text, even where it looks like a number, and is cut unless `whole`."""
    from tabulate import tabulate, tabulate_formats  # A terminal's tables do without it.

    width = sys.maxsize if whole else CELL_WIDTH
    if fmt not in tabulate_formats:
        raise not_found("table format", fmt, tabulate_formats, "tabulate")
    return str(
        tabulate(
            [[_unmarked(_cell(value, width), fmt) for value in row] for row in rows],
            headers=[_unmarked(_cell(heading, width), fmt) for heading in headings],
            tablefmt="html" if is_html(fmt) else fmt,
            disable_numparse=True,
            colalign=[_alignment(column) for column in zip(*rows, strict=True)] or None,
        )
    )


def _unmarked(text: str, fmt: str) -> str:
    """Of the markup languages, tabulate itself escapes only HTML and LaTeX."""

    def escaped(match: re.Match[str]) -> str:
        if fmt in _ENTITY_FORMATS:
            return "".join(f"&#{ord(character)};" for character in match[0])
        if match[0] in ("''", "!"):
            return match[0]
        return html.escape(match[0]) if match[0] in "<>&" and fmt != "rst" else f"\\{match[0]}"

    if fmt == "orgtbl":
        return text.replace("|", "\\vert{}")
    return _MARKUP.sub(escaped, text) if fmt in (*_BACKSLASH_FORMATS, *_ENTITY_FORMATS) else text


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
    return shortened(printable(shortened(as_text(value), 10 * width)), width)
