"""The lines that were sent before, so that only the trials that have changed are read again."""

import threading
from typing import NamedTuple

from resultstore.core.caches import SizedCache
from resultstore.dashboard.payloads import LineHeader


class PackedLine(NamedTuple):
    header: LineHeader | None  # None for a subject that lacks the key.
    data: bytes


class LineCache(SizedCache):
    """Hold `lock` to use it. One chart at a time is quicker too: threads that read rows pass the GIL on for each."""

    most_bytes = 200 * 2**20

    def __init__(self) -> None:
        super().__init__(lambda line: len(line.data))
        self.lock = threading.Lock()
