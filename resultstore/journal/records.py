"""The journal's file format: a header line, then checksummed records.

A record is two marker bytes, the payload's length and CRC-32 (little-endian, 4 bytes each), and the
payload: MessagePack of the event's kind and its fields. Its offset serves as its sequence number.
`shapes.py` gives the payload of a result that has only numbers.
"""

import struct
import time
from collections.abc import Callable
from typing import Any
from zlib import crc32

from resultstore.core.packing import Keep, pack, unpack
from resultstore.errors import LimitError, StoreVersionError
from resultstore.journal import shapes
from resultstore.journal.events import KINDS, Event, Numbered
from resultstore.journal.shapes import NO_STEP, Shape

FORMAT = 3
_HEADER_START = b"resultstore journal "
HEADER = b"%s%d\n" % (_HEADER_START, FORMAT)

_MARKER = b"\xc1\xf5"  # Bytes that UTF-8 never uses, so that no logged text can pass for a record.
_FRAME = struct.Struct("<2sII")
_MAX_PAYLOAD = 2**29
_SEARCH_BYTES = 2**20
_SEGMENT_BITS = 40
_KIND_NUMBERS: dict[type[Event], int] = {kind: number for number, kind in enumerate(KINDS)}


def frame(fields: tuple[Any, ...], keep: Keep | None = None) -> bytes:
    payload = pack(fields, True, keep)
    if len(payload) > _MAX_PAYLOAD:
        raise LimitError(f"This call passes the limit of {_MAX_PAYLOAD >> 20} MiB. Log its files in several calls.")
    return _FRAME.pack(_MARKER, len(payload), crc32(payload)) + payload


def encode(event: Event, keep: Keep | None = None) -> bytes:
    return frame((_KIND_NUMBERS[type(event)], *event), keep)


class Framer:
    """Frames results of numbers. It tries the shape of the last one first."""

    __slots__ = ("_shape",)

    def __init__(self) -> None:
        self._shape = shapes.EMPTY

    def frame(self, result: dict[Any, Any], step: int | None) -> bytes | None:
        """None for any other result."""
        result, shape = result.copy(), self._shape
        types = [*map(type, result.values())]
        if types != shape.types or [*result] != shape.keys:
            if len(types) > shapes.MOST_KEYS or not (found := shapes.shape_of((*result,), (*types,))):
                return None
            shape = self._shape = found
        at = time.time_ns() // 1000
        try:
            payload = shape.pack(shape.prefix, at, NO_STEP if step is None else step, *result.values())
        except struct.error:  # An integer past 64 bits.
            return None
        return _FRAME.pack(_MARKER, len(payload), crc32(payload)) + payload


def checked_format(start: bytes, name: object) -> int:
    """The format that a segment's first bytes give; ours, where they are damaged."""
    number = start.partition(b"\n")[0].removeprefix(_HEADER_START)
    found = int(number) if start.startswith(_HEADER_START) and number.isdigit() else FORMAT
    if found > FORMAT:
        raise _newer(name)
    return found


def _newer(name: object) -> StoreVersionError:
    return StoreVersionError(f"{name} was written by a newer release, and is kept. Upgrade the resultstore library.")


class RecordReader:
    """Reads one segment in order. A torn tail is left unread; damage is skipped and noted."""

    def __init__(self, read: Callable[[int, int], bytes], segment_number: int, name: object = "A journal") -> None:
        self._read, self._name = read, name
        self._base = segment_number << _SEGMENT_BITS
        self.offset = len(HEADER)
        self.damaged = False

    def take(self, end: int, limit: int, skip_damage: bool = True) -> list[Numbered]:
        """The next records before offset `end`: about `limit` bytes of them, or none when there are no more."""
        while self.offset + _FRAME.size <= end:
            wanted = max(min(limit, end - self.offset), self._whole_size(self.offset, end))
            if records := self._parse(self._read(self.offset, wanted)):
                return records
            if not skip_damage:
                break
            following = self._next_record(end)
            if following is None:
                # A kill leaves a record cut short, and a power cut zeros. Anything else was overwritten.
                tail = self._read(self.offset, _SEARCH_BYTES)
                cut_short = tail.startswith(_MARKER) and not self._whole_size(self.offset, end)
                self.damaged |= bool(tail.strip(b"\0")) and not (cut_short and not self._only_length_is_wrong(end))
                break
            self.damaged, self.offset = True, following
        return []

    def _parse(self, data: bytes) -> list[Numbered]:
        records: list[Numbered] = []
        position, base, size, head = 0, self._base + self.offset, len(data), _FRAME.size
        while (start := position + head) <= size:
            marker, length, checksum = _FRAME.unpack_from(data, position)
            payload = data[start : start + length]
            if marker != _MARKER or len(payload) != length or crc32(payload) != checksum:
                break
            try:
                kind, *fields = unpack(payload)
                shape = shapes.stored_shape(tuple(fields[0]), fields[1]) if kind == shapes.KIND else None
            except (ValueError, TypeError, LookupError, RecursionError):
                break
            if shape:
                if (
                    end := self._parse_alike(data, position, shape, payload[: -shape.numbers.size], records)
                ) == position:
                    break
                position = end
                continue
            try:
                records.append((base + position, KINDS[kind](*fields)))
            except (TypeError, IndexError):
                # The checksum is right, so the record is not damaged.
                if type(kind) is int and (kind >= len(KINDS) or (kind >= 0 and len(fields) > len(KINDS[kind]._fields))):
                    raise _newer(self._name) from None
                break
            position = start + length
        self.offset += position
        return records

    def _parse_alike(self, data: bytes, first: int, shape: Shape, prefix: bytes, records: list[Numbered]) -> int:
        """Add the records of this shape that follow each other from `first` on. Returns where they end."""
        skipped, numbers = len(prefix), shape.numbers.unpack_from
        length, flat, count = skipped + shape.numbers.size, list[Any](), 0
        size, start = _FRAME.size + length, _FRAME.pack(_MARKER, length, 0)[:-4]
        whole = memoryview(data)[first : first + (len(data) - first) // size * size]
        for found, checksum, payload in struct.iter_unpack(f"<6sI{length}s", whole):
            if found != start or not payload.startswith(prefix) or crc32(payload) != checksum:
                break
            flat += numbers(payload, skipped)
            count += 1
        end = first + count * size
        base = self._base + self.offset
        records += shape.events(range(base + first, base + end, size), flat)
        return end

    def _whole_size(self, offset: int, end: int) -> int:
        """The size of the record at `offset` if all of it lies before `end`, else 0."""
        head = self._read(offset, _FRAME.size)
        if len(head) < _FRAME.size:
            return 0
        marker, length, _ = _FRAME.unpack(head)
        size: int = _FRAME.size + length
        return size if marker == _MARKER and length <= _MAX_PAYLOAD and offset + size <= end else 0

    def _only_length_is_wrong(self, end: int) -> bool:
        rest = self._read(self.offset, min(end - self.offset, _MAX_PAYLOAD))
        return len(rest) > _FRAME.size and bool(_FRAME.unpack_from(rest)[2] == crc32(rest[_FRAME.size :]))

    def _next_record(self, end: int) -> int | None:
        for start in range(self.offset + 1, end, _SEARCH_BYTES):
            data, found = self._read(start, _SEARCH_BYTES + 1), -1
            while (found := data.find(_MARKER, found + 1)) >= 0:
                if (size := self._whole_size(start + found, end)) > _FRAME.size:
                    record = self._read(start + found, size)
                    if _FRAME.unpack_from(record)[2] == crc32(record[_FRAME.size :]):
                        return start + found
        return None
