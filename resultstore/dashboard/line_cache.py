"""The lines that were sent before, so that only the trials that have changed are read again."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from resultstore.dashboard.payloads import LineHeader

_MOST_BYTES, _BYTES_OF_AN_ENTRY = 200 * 2**20, 500


class PackedLine(NamedTuple):
    header: LineHeader | None  # None for a subject that lacks the key.
    data: bytes


class LineCache:
    """Hold `lock` to use it. One chart at a time is quicker too: threads that read rows pass the GIL on for each."""

    def __init__(self) -> None:
        self._lines: OrderedDict[Hashable, PackedLine] = OrderedDict()
        self._size, self.lock = 0, threading.Lock()

    def get(self, key: Hashable) -> PackedLine | None:
        if key in self._lines:
            self._lines.move_to_end(key)
        return self._lines.get(key)

    def put(self, key: Hashable, line: PackedLine) -> None:
        if key not in self._lines:
            self._lines[key] = line
            self._size += len(line.data) + _BYTES_OF_AN_ENTRY
        while self._size > _MOST_BYTES:
            self._size -= len(self._lines.popitem(last=False)[1].data) + _BYTES_OF_AN_ENTRY
