"""The framing of a TensorBoard event file: each record's length and data, both with a checksum."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from resultstore.importers.readers import files
from resultstore.importers.readers.remarks import BadFileError, Remarks
from resultstore.importers.readers.runs import Place

_HEADER = struct.Struct("<QI")
# Checksums are computed in Python, and what is larger than this is an image or a graph.
_CHECKED_BYTES = 2**14


def read_events(path: Path, remarks: Remarks, place: Place) -> Iterator[Any]:
    """A remark's line is the number of a record. They begin at `place`, which is moved past the last whole one."""
    size, place.is_exact = path.stat().st_size, False
    with open(path, "rb") as file:
        file.seek(place.offset)
        while header := file.read(_HEADER.size):
            number = place.line + 1
            length, checksum = _HEADER.unpack(header) if len(header) == _HEADER.size else (size, None)
            if checksum not in (None, masked_crc32c(header[:8])):
                raise BadFileError(path, f"record {number} is damaged, or no TensorBoard event. Reading stopped there.")
            if file.tell() + length + 4 > size:
                remarks.skip(path, f"its last record is {files.TORN}")
                break
            place.offset, place.line = place.offset + length + 16, number
            remarks.advance(length + 16)
            if length > files.MAX_LINE:
                remarks.skip(path, f"holds records past the limit of {files.MAX_LINE:,} bytes.")
                file.seek(length + 4, 1)
                continue
            data, checksum = file.read(length), int.from_bytes(file.read(4), "little")
            try:
                if length <= _CHECKED_BYTES and checksum != masked_crc32c(data):
                    raise DecodeError
                event = Event.FromString(data)
            except DecodeError:
                remarks.skip(path, "damaged (each record counts as a line).", number)
            else:
                yield event
    place.is_exact = True
