"""Read the records of a `.wandb` file: a short header, then LevelDB's log format."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.files import TORN

MAX_RECORD = 64 * 2**20

_MAGIC, _VERSION = b":W&B\xe1\xbe", b"\0"
_START = len(_MAGIC + _VERSION)
_BLOCK = 2**15
_PIECE = struct.Struct("<IHB")  # A checksum of its kind and its bytes, their length, and its kind.
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_SEEDS = {kind: zlib.crc32(bytes([kind])) for kind in (_FULL, _FIRST, _MIDDLE, _LAST)}
_DAMAGED = "is damaged in places. The records there were left out, and the rest were read."


def records(path: Path, diagnostics: Diagnostics, offset: int = 0) -> Iterator[tuple[bytes, int]]:
    """Each whole record from `offset` on, with the offset of its end."""
    record: bytearray | None = None
    for kind, data, end in _pieces(path, diagnostics, offset):
        if kind not in (_MIDDLE, _LAST):
            if record is not None:
                diagnostics.skip(path, _DAMAGED)
            record = bytearray(data) if kind == _FIRST else None
            if kind == _FULL:
                yield data, end
        elif record is None:
            diagnostics.skip(path, _DAMAGED)
        elif len(record) + len(data) > MAX_RECORD:
            diagnostics.skip(path, f"has a record past the limit of {MAX_RECORD >> 20} MiB.")
            record = None
        else:
            record += data
            if kind == _LAST:
                yield bytes(record), end
                record = None
    if record is not None:
        diagnostics.skip(path, TORN)


def _pieces(path: Path, diagnostics: Diagnostics, offset: int) -> Iterator[tuple[int, bytes, int]]:
    """No piece crosses a block's end, so reading goes on at the next block after damage, which is kind 0."""
    with open(path, "rb") as file:
        header = file.read(_START)
        if not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise BadFileError(path, "does not begin as a W&B run file does.")
        if header[len(_MAGIC) :] not in (b"", _VERSION):
            raise BadFileError(path, f"has version {header[-1]} of W&B's format, and only version 0 can be read.")
        offset = file.seek(max(offset, _START))
        while block := file.read(room := _BLOCK - offset % _BLOCK):
            at = 0
            while at < len(block) and at + _PIECE.size <= room:
                checksum, length, kind = _PIECE.unpack(block[at : at + _PIECE.size].ljust(_PIECE.size, b"\0"))
                end = at + _PIECE.size + length
                if len(block) < end <= room:
                    diagnostics.skip(path, TORN)
                    return
                data = block[at + _PIECE.size : end]
                if end > room or kind not in _SEEDS or zlib.crc32(data, _SEEDS[kind]) != checksum:
                    diagnostics.skip(path, _DAMAGED)
                    yield 0, b"", offset + at
                    break
                yield kind, data, offset + (at := end)
            if len(block) < room:  # What a writer adds meanwhile is the rest of this block.
                return
            offset += room
