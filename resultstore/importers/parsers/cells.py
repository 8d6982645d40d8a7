"""Parse the text of a table's cell into a value."""

import json
import re
from typing import Any

MISSING: Any = object()

_NUMBER = re.compile(
    r"[+-]?(?:(0|[1-9]\d{0,999})|(?:\d+\.\d*|\.\d+|(?:0|[1-9]\d*)(?=[eE]))(?:[eE][+-]?\d+)?)", re.ASCII
)
_WORDS = {
    **{sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("nan", "inf", "infinity")},
    **dict.fromkeys(("", "na", "n/a", "#n/a", "<na>", "null"), MISSING),
    "true": True,
    "false": False,
}
_AS_ASCII = {0x2212: ord("-")} | {wide: wide - 0xFEE0 for wide in range(0xFF0B, 0xFF1A)}  # A minus, and wide digits.
_WRAPPED = re.compile(r"(?:tensor|(?:np|numpy)\.\w+)\(([\w.+-]+)(?:, [^()]*)?\)")
_PYTHON_TOKEN = re.compile(r"""'((?:[^'\\]|\\.)*)'|"(?:[^"\\]|\\.)*"|\b(?:None|True|False|nan|inf)\b|,?\)|\(""")
_AS_JSON = {"None": "null", "True": "true", "False": "false", "nan": "NaN", "inf": "Infinity"}
_AS_JSON |= {"(": "[", ")": "]", ",)": "]"}
_STRING_ESCAPE = re.compile(r'\\.|"')

# 1,234 and 1.234 fit both ways of writing numbers.
EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SPACES = " \u00a0\u202f'\u2019"
WITH_MARK = {
    mark: re.compile(rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+|\d+)(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?")
    for mark, group in (".,", ",.")
}
_PLAIN = {
    ".": str.maketrans("", "", "," + _SPACES),
    ",": str.maketrans(",", ".", "." + _SPACES),
}


def number(text: str) -> int | float | None:
    """With every digit that a float holds. `007` and `1_000` are no numbers."""
    match = _NUMBER.fullmatch(text)
    return match and (int(text) if match[1] else float(text))


def local_number(text: str, mark: str) -> int | float | None:
    """A number with this decimal mark, and perhaps with its thousands set apart."""
    return number(text.translate(_PLAIN[mark])) if WITH_MARK[mark].fullmatch(text) else None


def cell_value(text: str) -> Any:
    """A number, boolean, list or dict as Python prints it; `MISSING` for a blank; else the text."""
    if (found := number(text)) is not None:
        return found
    if len(text) < 10 and (word := text.lower()) in _WORDS:
        return _WORDS[word]
    if text[0] in "[{(":
        return _container(text)
    if not text.isascii() and (found := number(text.translate(_AS_ASCII))) is not None:
        return found
    if text[-1] == ")" and (wrapped := _WRAPPED.fullmatch(text)):
        return cell_value(wrapped[1])
    return None if text == "None" else text


def printed_value(text: str) -> Any:
    """The value that `str()` turns into exactly this text, else the text: `1e-05` is a number, `1e5` is not."""
    value = cell_value(text)
    return value if str(value) == text or (isinstance(value, list) and text[0] == "(" and "," in text) else text


def _container(text: str) -> Any:
    """A printed list, tuple or dict, parsed as JSON so that nothing is evaluated."""
    if text[0] == "(" and "," not in text:
        return text
    for rewrite in (str, _as_json):
        try:
            return json.loads(rewrite(text))
        except (ValueError, RecursionError):
            continue
    return text


def _as_json(text: str) -> str:
    def token(match: re.Match[str]) -> str:
        if match[1] is None:
            return _AS_JSON.get(match[0], match[0])
        return '"' + _STRING_ESCAPE.sub(lambda part: {'"': '\\"', "\\'": "'"}.get(part[0], part[0]), match[1]) + '"'

    return _PYTHON_TOKEN.sub(token, _WRAPPED.sub(r"\1", text))
