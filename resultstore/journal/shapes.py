"""Records for the usual result, a flat dict of numbers, which cost no work for each key.

The fields of such a record are its keys, their types as `struct` codes, and bytes: the time, the step and the values.
Every record has its keys, so damage to one costs no other.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from resultstore.core.packing import pack
from resultstore.core.values import flat_numbers
from resultstore.journal.events import FEW, Numbered, Result, Results

KIND = 64  # Apart from the numbers of events' kinds.
NO_STEP = -(2**63)
MOST_KEYS = 4096

_CODES = {float: "d", int: "q", bool: "?"}
_TYPES = {code: kind for kind, code in _CODES.items()}


class Shape:
    """The keys of a result, in order, and the types of its values."""

    __slots__ = ("keys", "numbers", "pack", "prefix", "types")

    def __init__(self, keys: Sequence[str], codes: str) -> None:
        self.keys, self.types = list(keys), [_TYPES[code] for code in codes]
        self.numbers = struct.Struct(f"<qq{codes}")
        self.prefix = pack((KIND, keys, codes, bytes(self.numbers.size)))[: -self.numbers.size]
        # Takes the prefix, the time, the step and the values, and gives the payload.
        self.pack = struct.Struct(f"<{len(self.prefix)}sqq{codes}").pack

    def events(self, numbers: Sequence[int], flat: list[Any]) -> list[Numbered]:
        """`flat` has the time, the step and the values of each of the records with these sequence numbers."""
        width = len(self.keys) + 2
        times, steps = flat[::width], flat[1::width]
        if NO_STEP in steps:
            steps = [None if step == NO_STEP else step for step in steps]
        if len(numbers) < FEW:
            rows = (dict(zip(self.keys, flat[at + 2 : at + width], strict=True)) for at in range(0, len(flat), width))
            return list(zip(numbers, map(Result, times, steps, rows), strict=True))
        columns = {key: flat[start::width] for start, key in enumerate(self.keys, 2)}
        return [(numbers[-1], Results(max(times), numbers, times, steps, columns))]


EMPTY = Shape((), "")


@lru_cache(maxsize=256)
def shape_of(keys: tuple[Any, ...], types: tuple[type, ...]) -> Shape | None:
    """None for a result that must be flattened."""
    if not _CODES.keys() >= set(types) or set(map(type, keys)) - {str} or flat_numbers(dict.fromkeys(keys)) is None:
        return None
    return Shape(keys, "".join(map(_CODES.__getitem__, types)))


stored_shape = lru_cache(maxsize=256)(Shape)
