"""A cache of key layouts over `flatten`, as most records repeat an earlier one's keys."""

from collections.abc import Mapping
from typing import Any

from resultstore.core.values import MAX_DEPTH, flatten

_SCALARS = frozenset({float, int, bool, str, type(None)})
_CACHED_LAYOUTS, _SHORT_LIST = 256, 10_000


class Flattener:
    """Gives what `flatten` would, for records that hold only what JSON can."""

    def __init__(self) -> None:
        self._keys: dict[tuple[Any, ...], list[str]] = {}

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        path: list[Any] = []
        scalars: list[Any] = []
        if not _walk(record, path, scalars, 2):
            return flatten(record)
        if keys := self._keys.get(layout := tuple(path)):
            return dict(zip(keys, scalars, strict=False))
        clashes: dict[str, str] = {}
        flat = flatten(record, clashes)
        if not clashes:
            if len(self._keys) == _CACHED_LAYOUTS:
                self._keys.clear()
            self._keys[layout] = list(flat)
        return flat


def _walk(record: Mapping[str, Any], path: list[Any], scalars: list[Any], depth: int) -> bool:
    """Gather the keys, with where each inner dict begins, and the values. False if `flatten` must check it."""
    path += record
    values = record.values()
    if _SCALARS.issuperset(map(type, values)):
        scalars += values
        return True
    for at, value in enumerate(values):
        kind = type(value)
        if kind is dict and value:
            path.append(at)
            if depth >= MAX_DEPTH or not _walk(value, path, scalars, depth + 1):
                return False
            path.append(None)
        elif kind is not list or (len(value) < _SHORT_LIST and _SCALARS.issuperset(map(type, value))):
            scalars.append(value)
        else:
            return False
    return True
