"""Numbers, arrays and texts from objects that have no fields to read."""

import enum
import hashlib
import math
import numbers
import re
import sys
from typing import Any

MAX_ARRAY = 10_000
MAX_EXACT_INT = 2**53  # Up to here a float holds every integer.

_MAX_DIGESTED = 2**26  # An array on disk may be larger than memory.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# Their texts hold a thread's or process's id, or a descriptor.
_OF_THIS_PROCESS = {"threading.Thread", "multiprocessing.process.BaseProcess", "subprocess.Popen", "socket.socket"}


def as_text(value: object) -> str:
    """An object's text, free of what differs between two runs of one program."""
    try:
        if isinstance(value, enum.Enum):
            return f"{type(value).__name__}.{value.name}"
        if is_unordered(value):
            return _in_order(value)
        if _OF_THIS_PROCESS.isdisjoint(f"{kind.__module__}.{kind.__name__}" for kind in type(value).__mro__):
            return without_addresses(str(value))
    except Exception:
        pass
    return f"<{type(value).__qualname__} object>"


def is_unordered(value: Any) -> bool:
    """Whether the value is a frozenset, or a tuple with one, whose own text can have another order in each process."""
    if type(value) is frozenset and len(value) > 1:
        return any(type(item) is not int for item in value)
    return type(value) in (tuple, frozenset) and any(map(is_unordered, value))


def _in_order(value: Any) -> str:
    if not is_unordered(value):
        return without_addresses(repr(value))
    items = list(map(_in_order, value))
    if type(value) is frozenset:
        return "frozenset({" + ", ".join(sorted(items)) + "})"
    return "(" + ", ".join(items) + ("," if len(items) == 1 else "") + ")"


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def key_text(key: object) -> str:
    return str.__str__(key) if isinstance(key, str) else as_text(key)


def unpacked(value: Any) -> Any:
    """A number of any type as Python's, and an array or tensor as a number or a list. Anything else is itself."""
    try:
        return _unpacked_array(value) if hasattr(value, "shape") else _number(value)
    except Exception:
        return value


def array_text(array: Any) -> str | None:
    """For an array or table whose own text leaves elements out, a text with a digest of them all."""
    try:
        shape = tuple(array.shape)
        if "..." not in as_text(array):
            return None
        if hasattr(array, "detach"):
            array = array.detach().cpu()
            array = array.float() if "bfloat" in str(array.dtype) else array
        elements = sys.modules["numpy"].asarray(array)
        if elements.size > _MAX_DIGESTED:
            elements = elements.flat[:: -(-elements.size // _MAX_DIGESTED)]
        # The bytes of these two are addresses, and padding.
        by_text = elements.dtype.hasobject or elements.dtype.char in "gG"
        content = without_addresses(repr(elements.tolist())) if by_text else elements.tobytes()
        names = repr(list(getattr(array, "columns", ())))
        return f"<{type(array).__name__} {shape} {elements.dtype}, digest {digest(names, content)}>"
    except Exception:
        return None


def digest(*parts: str | bytes) -> str:
    found = hashlib.sha256()
    for part in parts:
        found.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
    return found.hexdigest()[:16]


def _unpacked_array(array: Any) -> Any:
    size = math.prod(array.shape)
    if size > MAX_ARRAY or getattr(getattr(array, "dtype", None), "kind", "") in ("M", "m"):
        return array
    source = array if hasattr(array, "tolist") else array.numpy()
    items = source.item() if size == 1 else source.tolist()
    # NumPy's long doubles have no Python twins, and unpack to themselves.
    if hasattr(items, "shape"):
        return {"f": float, "c": complex}[items.dtype.kind](items)
    return items


def _number(value: Any) -> Any:
    if isinstance(value, numbers.Integral):
        return int(value)
    # A Decimal is registered only as a Number.
    if isinstance(value, numbers.Real) or (
        isinstance(value, numbers.Number) and not isinstance(value, numbers.Complex)
    ):
        real: Any = value
        nearest = float(real)
        return int(real) if MAX_EXACT_INT <= abs(nearest) < math.inf and real == int(real) else nearest
    return value
