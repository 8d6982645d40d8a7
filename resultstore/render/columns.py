"""One column of a table as text: how wide it would like to be, how narrow it can be, and its lines at a width."""

import datetime
import math
import numbers
import re
from collections.abc import Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.cells import cell_len

from resultstore.core.text import as_text, printable
from resultstore.query.configs import brief
from resultstore.render.shortening import clipped, told_apart, widest
from resultstore.render.tables import Verbatim

if TYPE_CHECKING:
    from rich.console import Console

_HEADING_LINES, _WIDEST_HEADING, _PROSE_LINES = 3, 22, 4
_SHORT, _LONGEST_TEXT, _MEAN_DIGITS = 8, 2000, 4
_AFTER_SEPARATOR = re.compile(r"(?<=[/_ ])|(?<=[a-z]\.)(?=[a-z])|(?<=[a-z][a-z])(?=[A-Z][a-z])")
_BREAK = "\x1f"  # White space of no width, so rich may break a line there. `printable` text never has it.
_WHOLE_PART = re.compile(r"-?\d*")


class Mean(NamedTuple):
    """A mean and its standard deviation, in one cell."""

    value: float
    std: float | None


class Column:
    """Floats get `digits` digits, or up to `most_digits` where fewer would make different values look alike."""

    def __init__(self, name: str, values: Sequence[Any], digits: int, most_digits: int, is_prose: bool) -> None:
        self.name = self.heading = printable(name)
        self.values, self.is_prose = values, is_prose
        digits = _MEAN_DIGITS if isinstance(values[0], Mean) else digits
        self._digits = range(digits, max(digits, most_digits) + 1)

    @cached_property
    def is_numeric(self) -> bool:
        filled = [value for value in self.values if value is not None]
        return bool(filled) and all(type(one) is not bool and isinstance(one, numbers.Real | Mean) for one in filled)

    @cached_property
    def is_empty(self) -> bool:
        return all(value is None or (isinstance(value, str) and not value) for value in self.values)

    @cached_property
    def is_constant(self) -> bool:
        first = self.values[0]
        return all(type(value) is type(first) and value == first for value in self.values)

    @cached_property
    def texts(self) -> list[str]:
        floats = {value for value in self.values if isinstance(value, float | Mean)}
        enough = (n for n in self._digits[:-1] if len({_text(value, n) for value in floats}) == len(floats))
        digits = next(enough, self._digits[-1])
        texts = [_text(value, digits) for value in self.values]
        return _lined_up(texts) if self.is_numeric else texts

    @cached_property
    def text_width(self) -> int:
        return len(self.texts[0]) if self.is_numeric else widest(self.texts)  # Numbers are padded to one width.

    @property
    def full_width(self) -> int:
        return max(self.text_width, cell_len(self.heading))

    def least_width(self, of_text: int) -> int:
        """With text cut to `of_text`, and the heading folded. A number or a time is never cut."""
        is_cuttable = not self.is_numeric and not any(isinstance(value, datetime.datetime) for value in self.values)
        cells = min(self.text_width, of_text) if is_cuttable else self.text_width
        words = _AFTER_SEPARATOR.split(self.heading)
        most = max(cells, min(of_text, _WIDEST_HEADING))
        whole = (size for size in map(cell_len, (self.heading, self.heading.rpartition("/")[2])) if size <= _SHORT)
        widths = range(max(cells, widest(word.rstrip() for word in words), *whole, 1), most)
        return next((width for width in widths if len(self._folded_heading(width)) <= _HEADING_LINES), most)

    def heading_lines(self, width: int) -> list[str]:
        """The end of a key says most, so the lines that go are the middle ones."""
        lines = self._folded_heading(width)
        if len(lines) > _HEADING_LINES:
            kept = len(lines) - _HEADING_LINES + 1
            lines = [clipped("".join(lines[:kept]), width), *lines[kept:]]
        return lines

    def _folded_heading(self, width: int) -> list[str]:
        return wrapped(_AFTER_SEPARATOR.sub(_BREAK, self.heading), width)

    def cells(self, width: int) -> list[list[str]]:
        """Each cell's lines."""
        if not self.is_prose:
            return [[text] for text in told_apart(self.texts, width)]
        cells = [wrapped(text, width) for text in self.texts]
        for lines, value in zip(cells, self.values, strict=True):
            if len(lines) > _PROSE_LINES and not isinstance(value, Verbatim):
                lines[_PROSE_LINES - 1 :] = [clipped(" ".join(lines[_PROSE_LINES - 1 :]), width)]
        return cells


@cache
def console() -> "Console":
    """Only lays text out, and never prints. Output to a pipe does without it, and without the wait for its import."""
    from rich.console import Console

    return Console(force_jupyter=False)


def wrapped(text: str, width: int) -> list[str]:
    """Between words and, in a key or a path that is too long for a line, after a separator."""
    if cell_len(text) <= width:
        return [text.replace(_BREAK, "").rstrip()]
    from rich.text import Text

    words = (word if cell_len(word) < width else _AFTER_SEPARATOR.sub(_BREAK, word) for word in text.split(" "))
    lines = Text(" ".join(words)).wrap(console(), max(width, 2), overflow="fold")
    return [line.plain.replace(_BREAK, "").rstrip() for line in lines if line.plain.strip()] or [""]


def _text(value: Any, digits: int) -> str:
    if value is None:
        return ""
    if isinstance(value, Mean):
        return _mean(value, digits)
    if isinstance(value, datetime.datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, float | int):
        return brief(float(value) if isinstance(value, float) else value, digits)
    text = as_text(value)
    return printable(text if isinstance(value, Verbatim) else clipped(text, _LONGEST_TEXT, _LONGEST_TEXT // 2))


def _mean(mean: Mean, digits: int) -> str:
    """Both to one decimal place, unless that would make a small deviation read as none."""
    value, std = mean
    if not 1e-3 <= abs(value) < 1e7:
        return brief(value, digits) + ("" if std is None else f" ± {brief(std, 2)}")
    places = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    if std is None:
        return f"{value:.{places}f}"
    is_visible = std == 0 or 10**-places <= std < 1e7
    return f"{value:.{places}f} ± " + (f"{std:.{places}f}" if is_visible else brief(std, 2))


def _lined_up(texts: list[str]) -> list[str]:
    """At the decimal point, where that takes little more room than at the right."""
    wholes = [len(match[0]) or len(text) for text in texts if (match := _WHOLE_PART.match(text))]
    most, width = max(wholes), max(map(len, texts))
    lined = [" " * (most - whole) + text for text, whole in zip(texts, wholes, strict=True)]
    if (lined_width := max(map(len, lined))) > width + 2:
        return [text.rjust(width) for text in texts]
    return [text.ljust(lined_width) for text in lined]
