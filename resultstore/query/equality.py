"""The one rule by which a filter compares a trial's value, and the comparisons in a SQL condition."""

import operator
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from resultstore.core.cells import config_digest

NUMBER, BOOLEAN, TEXT, LIST = "numbers", "booleans", "text", "lists"
ORDERS: dict[str, Callable[..., bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "BETWEEN": lambda value, low, high: low <= value <= high,
}

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/) | (?P<text>'(?:[^']|'')*') | (?P<name>"(?:[^"]|"")*"|`(?:[^`]|``)*`)
      | (?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])) | (?P<word>\w+) | (?P<sign>[<>=!]+) | \S""",
    re.VERBOSE | re.DOTALL,
)
# A condition is matched with one letter for each token: n a name, v a value, s a sign, and a keyword's below.
_KEYWORDS = {"AND": "A", "OR": "O", "NOT": "N", "IN": "I", "BETWEEN": "B", "WHEN": "O", "THEN": "O"}
_KEYWORDS |= {"TRUE": "v", "FALSE": "v", "SELECT": "S", "WITH": "S", "IS": "?", "NULL": "?"}
_COMPARISON = re.compile(r"(?:^|(?<=[(AO]))N*(?P<whole>nsv|vsn|nN?I\(v(?:,v)*\)|nN?BvAv)(?=$|[)AO])")
_SIGNS = {"=": "=", "==": "=", "!=": "=", "<>": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}  # Each one's mirror.


class Comparison(NamedTuple):
    """A column against values that are written out."""

    span: slice
    name: str
    sign: str  # One of `ORDERS`, or `=` for any of the values.
    values: list[Any]
    negated: bool


def kind_of(value: Any) -> str:
    return {bool: BOOLEAN, int: NUMBER, float: NUMBER, str: TEXT}.get(type(value), LIST)


def identity(value: Any) -> str:
    """Hashable, and equal where configs count as equal: for NaN, for 1 and 1.0, but not for 1 and True."""
    return config_digest({"": value})


def as_held(wanted: Any, held: set[str]) -> Any:
    """1 means True where a key only holds booleans, and True means 1 where it only holds numbers."""
    if type(wanted) is bool:
        return int(wanted) if NUMBER in held and BOOLEAN not in held else wanted
    is_flag = BOOLEAN in held and NUMBER not in held
    return bool(wanted) if is_flag and kind_of(wanted) == NUMBER and wanted in (0, 1) else wanted


def comparisons_in(condition: str) -> Iterator[Comparison]:
    """Those that stand whole between AND, OR, NOT and brackets. A subquery's names are not ours, so it is skipped."""
    tokens = [token for token in _TOKEN.finditer(condition) if token.lastgroup != "comment"]
    letters, in_subquery = "", [False]
    for token in tokens:
        letter = _letter(token)
        if letter == "(":
            in_subquery.append(in_subquery[-1])
        in_subquery[-1] |= letter == "S"
        letters += "?" if in_subquery[-1] else letter
        if letter == ")" and len(in_subquery) > 1:
            in_subquery.pop()
    for match in _COMPARISON.finditer(letters):
        shape, its = match["whole"], tokens[match.start("whole") : match.end()]
        name = its[shape.index("n")]
        written = its[1][0] if "s" in shape else "BETWEEN" if "B" in shape else "="
        yield Comparison(
            slice(its[0].start(), its[-1].end()),
            _unquoted(name[0]) if name.lastgroup == "name" else name[0],
            _SIGNS[written] if shape == "vsn" else written if written in ORDERS else "=",
            [_value(token) for token, letter in zip(its, shape, strict=True) if letter == "v"],
            "N" in shape or written in ("!=", "<>"),
        )


def _letter(token: re.Match[str]) -> str:
    if token.lastgroup == "word":
        return _KEYWORDS.get(token[0].upper(), "n")
    if token.lastgroup is None:
        return token[0] if token[0] in "()," else "?"
    return {"name": "n", "text": "v", "number": "v"}.get(token.lastgroup, "s" if token[0] in _SIGNS else "?")


def _unquoted(text: str) -> str:
    return text[1:-1].replace(text[0] * 2, text[0])


def _value(token: re.Match[str]) -> Any:
    if token.lastgroup == "number":
        return int(Decimal(token[0])) if token[0].lstrip("+-").isdigit() else float(token[0])
    return _unquoted(token[0]) if token.lastgroup == "text" else token[0].upper() == "TRUE"
