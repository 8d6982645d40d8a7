"""The stored form of one value: a number to compare, text to read, and its type."""

import hashlib
import json
import math
import re
from decimal import Decimal
from typing import Any, NamedTuple

from resultstore.core.attachments import Attachment
from resultstore.core.packing import pack, unpack
from resultstore.core.values import MAX_EXACT_INT, flatten

# The kinds of value that a key has held, as bits. They decide the type of its column.
FLOAT, INT, BOOL, TEXT = 1, 2, 4, 8
NUMERIC = FLOAT | INT | BOOL

# PostgreSQL's text holds no NUL, and no UTF-8 holds a lone surrogate. Both are written as U+FDD0,
# which Unicode reserves for a program's own use, and four hex digits.
_MARK = "\ufdd0"
_UNSTORABLE = re.compile("[\0\ud800-\udfff\ufdd0]")
_ESCAPED = re.compile("\ufdd0([0-9a-f]{4})")
_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class Cell(NamedTuple):
    value: float | None
    text: str | None
    type: str
    exact: bytes | None = None  # Only for what JSON cannot hold, such as a NaN in a list; and a reference's stamp.

    @property
    def kind(self) -> int:
        if self.type == "int":
            return INT if self.text is None else FLOAT
        return {"float": FLOAT, "bool": BOOL, "none": 0}.get(self.type, TEXT)


def escape(text: str) -> str:
    if text.isascii() and "\0" not in text:
        return text
    return _UNSTORABLE.sub(lambda match: f"{_MARK}{ord(match[0]):04x}", text)


def unescape(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text) if _MARK in text else text


def to_cell(value: Any) -> Cell:
    """A plain value's stored form. `text` is None exactly when the number and its type say it all."""
    kind = type(value)
    if kind is str:
        return Cell(None, value, "str")
    if kind is float:
        if value != value:
            return Cell(None, "NaN", "float")
        # SQLite drops the sign of a zero.
        return Cell(value, "-0.0" if value == 0 and math.copysign(1, value) < 0 else None, "float")
    if kind is bool:
        return Cell(float(value), None, "bool")
    if kind is int:
        if abs(value) <= MAX_EXACT_INT:
            return Cell(float(value), None, "int")
        digits = Decimal(value)  # Unlike int, it has no limit on digits and overflows to infinity.
        return Cell(float(digits), str(digits), "int")
    if value is None:
        return Cell(None, None, "none")
    if isinstance(value, Attachment):
        return Cell(None, _to_json(value.description()), "attachment", value.stamp.encode() if value.stamp else None)
    if kind is not list and kind is not dict:
        raise TypeError(f"{kind.__name__} is not a plain value")
    try:
        text = _to_json(value)
        return Cell(None, text, kind.__name__)
    except (ValueError, TypeError):
        return Cell(None, _to_json(json_safe(value)), kind.__name__, pack(value, contents=False))


def from_cell(value: Any, text: Any, type: str, exact: bytes | None = None) -> Any:
    if type == "float":
        return value if text is None else float(text)
    if type == "int":
        return int(value if text is None else Decimal(text))
    if type == "bool":
        return bool(value)
    if type == "str" or type == "none":
        return text
    if type == "attachment":
        return Attachment(data=None, stamp=bytes(exact).decode() if exact else None, **json.loads(text))
    return from_json(text, exact)


def from_json(text: str, exact: bytes | None) -> Any:
    return json.loads(text) if exact is None else unpack(exact)


def config_digest(config: dict[str, Any]) -> str:
    """Equal for equal configs, whatever the order of their keys, and for 1 and 1.0."""
    return hashlib.sha256(pack(_canonical(flatten(config)), contents=False)).hexdigest()[:32]


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, float) and value != value:
        return math.nan
    return int(value) if isinstance(value, float) and value.is_integer() else value


def json_safe(value: Any) -> Any:
    """With text for the numbers that JSON lacks: "NaN", "Infinity", "-Infinity" and very long integers."""
    if isinstance(value, dict):
        return {key: json_safe(item) for key, item in value.items()}
    if isinstance(value, list):
        return [json_safe(item) for item in value]
    if isinstance(value, Attachment):
        return value.description()
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return str(Decimal(value)) if isinstance(value, int) and value.bit_length() > 2000 else value
