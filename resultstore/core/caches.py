"""Values that are kept for their next use, up to a count or a size."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

_BYTES_OF_AN_ENTRY = 500

T = TypeVar("T")


class SizedCache:
    """Nothing expires, so a key must hold all that its value depends on. The least recently used values go first."""

    most_bytes: int

    def __init__(self, size_of: Callable[[Any], int]) -> None:
        self._size_of = size_of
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
        size = self._size_of(value) + _BYTES_OF_AN_ENTRY
        with self._lock:
            if size <= self.most_bytes and key not in self._entries:
                self._entries[key] = value, size
                self._size += size
            while self._size > self.most_bytes:
                self._size -= self._entries.popitem(last=False)[1][1]


def remembered(memory: "OrderedDict[Any, Any]", most: int, name: Hashable, make: Callable[[], T]) -> T:
    """What was used longest ago is forgotten first."""
    if name not in memory:
        memory[name] = make()
        if len(memory) > most:
            memory.popitem(last=False)
    memory.move_to_end(name)
    found: T = memory[name]
    return found
