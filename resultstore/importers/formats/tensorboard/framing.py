"""The framing of a TensorBoard event file: each record's length and data, both with a checksum."""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf.message import DecodeError
from tensorboardX.proto.event_pb2 import Event

from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.runs import Position

_HEADER = struct.Struct("<QI")  # The data's length, and the checksum of that length.
_CHECKSUM_BYTES = 4


def read_events(path: Path, diagnostics: Diagnostics, position: Position) -> Iterator[Any]:
    """The events from `position` on, which is moved past the last whole record. Each record counts as a line."""
    position.is_exact, size = False, path.stat().st_size
    with open(path, "rb") as file:
        file.seek(position.offset)
        while header := file.read(_HEADER.size):
            if (length := _length(header) if len(header) == _HEADER.size else size) is None:
                reason = f"record {position.line + 1} is damaged, or no TensorBoard event. Reading stopped there."
                raise BadFileError(path, reason)
            if (end := position.offset + _HEADER.size + length + _CHECKSUM_BYTES) > size:
                diagnostics.skip(path, f"its last record is {files.TORN}")
                break
            diagnostics.advance(end - position.offset)
            position.offset, position.line = end, position.line + 1
            if length > files.MAX_LINE:
                diagnostics.skip(path, f"holds records past the limit of {files.MAX_LINE:,} bytes.")
                file.seek(end)
                continue
            data = file.read(length)
            try:
                if int.from_bytes(file.read(_CHECKSUM_BYTES), "little") != _masked_crc(data):
                    raise DecodeError
                event = Event.FromString(data)
            except DecodeError:
                diagnostics.skip(path, "damaged (each record counts as a line).", position.line)
            else:
                yield event
    position.is_exact = True


@functools.lru_cache(maxsize=1024)
def _length(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return length if checksum == _masked_crc(header[:8]) else None


def _masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
