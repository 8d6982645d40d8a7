"""Escape, shorten and number users' text, for a terminal, a spreadsheet or a page."""

import itertools
import re
import reprlib
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

# Controls, the marks that reorder or break a line, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str, keep_lines: bool = False) -> str:
    """The text without colour codes, and with other control characters escaped."""

    def escaped(match: re.Match[str]) -> str:
        return match[0] if keep_lines and match[0] in "\n\t" else ascii(match[0])[1:-1]

    return _UNPRINTABLE.sub(escaped, _COLOUR.sub("", text))


def shortened(text: str, width: int) -> str:
    """Cut in the middle, because names in a sweep often differ only at one end."""
    if len(text) <= width:
        return text
    tail = (width - 3) // 2
    return f"{text[: width - 3 - tail]}...{text[len(text) - tail :]}"


def star_matcher(pattern: str) -> Callable[[str], object]:
    """Tells whether a whole name fits a pattern in which `*` stands for any text."""
    return re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.DOTALL).fullmatch


class Namer:
    """Gives the first of `name`, `name-2`, `name-3`... that is not taken. `form` joins the name and the number."""

    def __init__(self, taken: Iterable[str] = (), form: str = "{}-{}") -> None:
        self.taken, self._form, self._numbers = set(taken), form, dict[str, int]()

    def take(self, name: str) -> str:
        candidate = name
        while candidate in self.taken:
            self._numbers[name] = self._numbers.get(name, 1) + 1
            candidate = self._form.format(name, self._numbers[name])
        self.taken.add(candidate)
        return candidate


def as_text(value: Any, convert: Callable[[Any], str] = str) -> str:
    """`convert(value)`, even if the value is or holds an integer with more digits than Python will print."""
    try:
        return convert(value)
    except ValueError:
        return convert(_long_ints_as_text(value))


def _long_ints_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _long_ints_as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_long_ints_as_text(item) for item in value]
    return str(Decimal(value)) if isinstance(value, int) and value.bit_length() > 2000 else value


def one_line(values: dict[str, Any], most: int = 8) -> str:
    """A dict's repr with its first few items, as an RLlib config would fill a screen."""
    items = [f"{key!r}: {as_text(value, reprlib.repr)}" for key, value in itertools.islice(values.items(), most)]
    return "{" + ", ".join(items) + (f", ... {len(values) - most} more" if len(values) > most else "") + "}"


def spreadsheet_safe(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def script_safe(json_text: str) -> str:
    """The same JSON, unable to end the script element that holds it."""
    return json_text.replace("<", "\\u003c")
