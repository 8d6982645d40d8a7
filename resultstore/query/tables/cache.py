"""Arrays that were computed from whole tables, kept for the next request."""

import sys

import numpy as np

from resultstore.core.caches import SizedCache


class TableCache(SizedCache):
    most_bytes = 512 * 2**20

    def __init__(self) -> None:
        super().__init__(_size_of)


def _size_of(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if not isinstance(value, list | tuple):
        return sys.getsizeof(value)
    is_text = isinstance(value, list) and value and type(value[0]) is str
    return sys.getsizeof(value) + sum(map(str.__sizeof__, value) if is_text else map(_size_of, value))
