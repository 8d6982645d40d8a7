"""Helpers for looking into a training loop: log something once, and summarize arrays."""

import pprint
import threading
import time
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from resultstore.core.text import printable

__all__ = ["disable_log_once_globally", "enable_periodic_logging", "log_once", "summarize"]

_PERIOD_SECONDS = 60

_lock = threading.Lock()
_seen: set[Hashable] = set()
_last_true = 0.0
_disabled = False
_periodic = False


def log_once(key: Hashable) -> bool:
    """Return True the first time for each `key`: `if log_once("batch"): print(summarize(batch))`."""
    global _last_true
    with _lock:
        if _disabled:
            return False
        if key not in _seen:
            _seen.add(key)
            _last_true = time.monotonic()
            return True
        if _periodic and time.monotonic() - _last_true > _PERIOD_SECONDS:
            _seen.clear()
        return False


def disable_log_once_globally() -> None:
    """Make `log_once` false for every key, in this process."""
    global _disabled
    _disabled = True


def enable_periodic_logging() -> None:
    """Make `log_once` true once more for each key, about every minute."""
    global _periodic
    _periodic = True


def summarize(obj: object) -> str:
    """Return `obj` pretty-formatted, with each array or tensor in it as its shape, type and range."""
    return pprint.pformat(_brief(obj, ()), indent=2, width=60)


class _Unquoted:
    def __init__(self, text: str) -> None:
        self._text = printable(text)

    def __repr__(self) -> str:
        return self._text


def _brief(obj: Any, within: tuple[int, ...]) -> Any:
    if id(obj) in within:
        return _Unquoted("<circular reference>")
    within = (*within, id(obj))
    classes = {kind.__name__ for kind in type(obj).__mro__}
    if "MultiAgentBatch" in classes:
        return {"type": "MultiAgentBatch", "policy_batches": _brief(obj.policy_batches, within), "count": obj.count}
    if "SampleBatch" in classes:
        # RLlib's batch at first held its columns in `data`, and later became a dict.
        return {
            "type": "SampleBatch",
            "data": _brief(dict(obj.items() if isinstance(obj, Mapping) else obj.data), within),
        }
    if isinstance(obj, Mapping):
        return {key: _brief(value, within) for key, value in obj.items()}
    if isinstance(obj, tuple) and hasattr(obj, "_asdict"):
        return {"type": type(obj).__name__, "data": _brief(obj._asdict(), within)}
    if isinstance(obj, list | tuple):
        items = [_brief(item, within) for item in obj]
        return items if isinstance(obj, list) else tuple(items)
    if (
        hasattr(obj, "shape")
        and hasattr(obj, "dtype")
        and hasattr(obj, "__array__")
        and not isinstance(obj, np.generic | type)
    ):
        return _Unquoted(_array_text(obj, within))
    return obj


def _array_text(array: Any, within: tuple[int, ...]) -> str:
    kind = type(array)
    name = "np.ndarray" if isinstance(array, np.ndarray) else f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    dtype = array.dtype if isinstance(array.dtype, np.dtype) else getattr(array.dtype, "name", array.dtype)
    return f"{name}({', '.join([str(tuple(array.shape)), f'dtype={dtype}', *_contents(array, within)])})"


def _contents(array: Any, within: tuple[int, ...]) -> list[str]:
    try:
        if hasattr(array, "detach"):
            # NumPy takes no PyTorch tensor that needs a gradient, lies on a GPU or is of bfloat16.
            array = array.detach().cpu()
            array = array.double() if array.is_floating_point() else array
        array = np.asarray(array)
    except Exception:
        return []  # A traced, sparse or meta tensor has no values to give.
    if not array.size:
        return []
    if not np.can_cast(array.dtype, np.longdouble):
        return [f"head={_brief(array.flat[0], within)}"]
    with np.errstate(all="ignore"):
        statistics = {"min": array.min(), "max": array.max(), "mean": array.mean(dtype=float)}
    return [f"{name}={round(float(value), 3)}" for name, value in statistics.items()]
