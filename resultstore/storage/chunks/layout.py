"""What a chunk holds, and the bytes that hold it."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

STRETCH_RESULTS, STRETCH_VALUES = 2048, 2**18  # A stretch is sealed once it has either.
MOST_RESULTS = 2**16 - 1  # A place in a stretch takes two bytes.
RARE = 16  # A key with fewer values in a stretch shares one chunk with the other such keys of its block.

# The positions of the chunks that belong to no single key. The chunk of steps also describes its stretch.
STEPS, TIMES, _FIRST_SHARED = -1, -2, -3

SIDE_VALUE = 128  # A bit beside the kinds of value: the side table has the value as it was logged.

# The last byte of an array says how to read the rest: as `struct` does, or as a start and a stride.
RANGE = "r"


class Chunk(NamedTuple):
    """A row of the chunks table."""

    trial_id: int
    position: int
    first_seq: int
    length: int
    kinds: int = 0
    attempt_id: int | None = None
    attempt: int | None = None
    last_seq: int | None = None
    low_step: int | None = None
    high_step: int | None = None
    places: bytes | None = None
    slots: bytes | None = None
    types: bytes | None = None
    numbers: bytes = b""


def shared_position(block: int) -> int:
    """The position of a block's shared chunk. The function is its own inverse, so it also gives the block."""
    return _FIRST_SHARED - block


def packed(code: str, values: Sequence[Any]) -> bytes:
    return struct.pack(f"<{len(values)}{code}", *values)


def unpacked(code: str, data: bytes | bytearray) -> tuple[Any, ...]:
    return struct.unpack(f"<{len(data) // struct.calcsize(code)}{code}", data)


def of_integers(values: list[int]) -> bytes:
    stride = values[1] - values[0] if len(values) > 1 else 1
    end = values[0] + stride * len(values)
    if stride and values[-1] == end - stride and values == list(range(values[0], end, stride)):
        return packed("q", (values[0], stride)) + RANGE.encode()
    try:
        return packed("i", values) + b"i"
    except struct.error:
        return packed("q", values) + b"q"


def of_doubles(data: bytes | bytearray) -> bytes:
    """Encode doubles losslessly in the fewest bytes. A constant chunk stores a single number."""
    first = bytes(data[:8])
    if data.endswith(first) and data == first * (len(data) // 8):
        return first + b"d"
    return (_as_singles(data[-32:]) and _as_singles(data)) or b"".join((data, b"d"))


def _as_singles(doubles: bytes | bytearray) -> bytes | None:
    try:
        singles = packed("f", unpacked("d", doubles))
    except OverflowError:
        return None
    return singles + b"f" if packed("d", unpacked("f", singles)) == doubles else None


def as_sequence(array: bytes, length: int) -> Sequence[Any]:
    code, data = chr(array[-1]), array[:-1]
    if code == RANGE:
        start, stride = unpacked("q", data)
        return range(start, start + stride * length, stride)
    values = unpacked(code, data)
    return values * length if len(values) == 1 else values


def seqs_of(head: Chunk) -> Sequence[int]:
    """The `seq` of each result in a stretch, given its chunk of steps."""
    return as_sequence(head.places, head.length) if head.places else range(head.first_seq, head.first_seq + head.length)
