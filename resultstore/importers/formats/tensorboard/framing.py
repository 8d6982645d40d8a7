"""The framing of a TensorBoard event file: each record's length and data, both with a checksum."""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from tensorboardX.crc32c import CRC_TABLE
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Remarks
from resultstore.importers.parsers.runs import Place

_HEADER = struct.Struct("<QI")
# What is larger than this is an image or a graph, and would need a larger table of checksums.
_CHECKED_BYTES = 2**14
_BATCH_BYTES = 2**17

_Record = tuple[int, bytes, bytes]  # Its number, its data and their checksum.


def read_events(path: Path, remarks: Remarks, place: Place) -> Iterator[Any]:
    """A remark's line is the number of a record. They begin at `place`, which is moved past the last whole one."""
    place.is_exact = False
    with open(path, "rb") as file:
        for batch in _batches(file, path, remarks, place):
            for (number, data, _), is_sound in zip(batch, _soundness(batch), strict=True):
                try:
                    if not is_sound:
                        raise DecodeError
                    event = Event.FromString(data)
                except DecodeError:
                    remarks.skip(path, "damaged (each record counts as a line).", number)
                else:
                    yield event
    place.is_exact = True


def _batches(file: BinaryIO, path: Path, remarks: Remarks, place: Place) -> Iterator[list[_Record]]:
    size, start = path.stat().st_size, file.seek(place.offset)
    batch: list[_Record] = []
    while header := file.read(_HEADER.size):
        if (length := _length(header) if len(header) == _HEADER.size else size) is None:
            yield batch
            reason = f"record {place.line + 1} is damaged, or no TensorBoard event. Reading stopped there."
            raise BadFileError(path, reason)
        if (end := place.offset + length + 16) > size:
            remarks.skip(path, f"its last record is {files.TORN}")
            break
        place.offset, place.line = end, place.line + 1
        if length > files.MAX_LINE:
            remarks.skip(path, f"holds records past the limit of {files.MAX_LINE:,} bytes.")
            file.seek(end)
        else:
            batch.append((place.line, file.read(length), file.read(4)))
        if end - start > _BATCH_BYTES:
            remarks.advance(end - start)
            yield batch
            batch, start = [], end
    remarks.advance(place.offset - start)
    yield batch


@functools.lru_cache(maxsize=1024)
def _length(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return length if checksum == masked_crc32c(header[:8]) else None


def _soundness(batch: list[_Record]) -> list[bool]:
    """A CRC is linear: the XOR of what each byte adds at its distance from the end. So NumPy does all at once."""
    checked = [data if len(data) <= _CHECKED_BYTES else b"" for _, data, _ in batch]
    lengths = np.array(list(map(len, checked)), np.int64)
    table, ends = _shares(int(lengths.max(initial=0)).bit_length()), lengths.cumsum()
    joined = np.frombuffer(b"".join(checked), np.uint8)
    running = np.zeros(len(joined) + 1, np.uint32)
    np.bitwise_xor.accumulate(table[(ends - 1).repeat(lengths) - np.arange(len(joined)), joined], out=running[1:])
    crc = ~(running[ends] ^ running[ends - lengths] ^ table[lengths, -1])
    masked = (crc >> 15 | crc << 17) + np.uint32(0xA282EAD8)
    written = np.frombuffer(b"".join(checksum.ljust(4) for *_, checksum in batch), "<u4")
    unchecked = np.array([len(data) > _CHECKED_BYTES for _, data, _ in batch], bool)
    return list(((masked == written) | unchecked).tolist())


@functools.cache
def _shares(bits: int) -> NDArray[np.uint32]:
    """Row n has what each byte adds when n more follow it, and last what the initial state does after n bytes."""
    table = np.empty((min(2**bits, _CHECKED_BYTES + 1), 257), np.uint32)
    table[0] = [*CRC_TABLE, 0xFFFFFFFF]
    for row in range(1, len(table)):
        table[row] = table[0, table[row - 1] & 255] ^ table[row - 1] >> 8
    return table
