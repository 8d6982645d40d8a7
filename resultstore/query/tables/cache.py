"""Arrays that were computed from whole tables, kept for the next request."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

_MOST_BYTES, _BYTES_OF_AN_ENTRY = 512 * 2**20, 500

T = TypeVar("T")


class TableCache:
    """Nothing expires, so a key must hold all that its value depends on. The least recently used values go first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()
        self._making: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Threads that want one value wait for the first of them to make it."""
        with self._lock:
            turn = self._making.setdefault(key, threading.Semaphore())
        with turn:
            if (value := self.find(key)) is None:
                self.put(key, value := make())
            return value  # type: ignore[no-any-return]

    def find(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: object) -> None:
        size = _size_of(value) + _BYTES_OF_AN_ENTRY
        with self._lock:
            if size <= _MOST_BYTES and key not in self._entries:
                self._entries[key] = value, size
                self._size += size
            while self._size > _MOST_BYTES:
                self._size -= self._entries.popitem(last=False)[1][1]


def _size_of(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if not isinstance(value, list | tuple):
        return sys.getsizeof(value)
    is_text = isinstance(value, list) and value and type(value[0]) is str
    return sys.getsizeof(value) + sum(map(str.__sizeof__, value) if is_text else map(_size_of, value))
