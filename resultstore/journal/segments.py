"""The pieces of a journal: files named `<attempt>.<host>.<number>.journal`, or memory while no disk takes them."""

import ctypes
import errno
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from resultstore.db.permissions import Permissions

DAMAGED, REJECTED = ".damaged", ".rejected"

_NAME = re.compile(r"([0-9a-f]{32})\.([0-9a-f]{8})\.(\d+)\.(journal|offline)")

# The C library's write, called with the GIL held. `os.write` gives the GIL up, and any busy thread then
# keeps it for 5 ms, which is a thousand times what the write takes.
if sys.platform == "win32":
    _write = ctypes.PyDLL("ucrtbase", use_errno=True)._write
else:
    _write = ctypes.PyDLL(None, use_errno=True).write


class SegmentName(NamedTuple):
    attempt: str
    host: str
    number: int
    offline: bool

    def __str__(self) -> str:
        return f"{self.attempt}.{self.host}.{self.number:06}.{'offline' if self.offline else 'journal'}"

    @classmethod
    def parse(cls, name: str) -> "SegmentName | None":
        match = _NAME.fullmatch(name)
        return match and cls(match[1], match[2], int(match[3]), match[4] == "offline")


def lock_path(folder: Path, attempt: str) -> Path:
    # A file of its own, because a lock on Windows keeps readers out.
    return folder / f"{attempt}.lock"


class FileSegment:
    def __init__(self, path: Path, number: int, create: Permissions | None = None) -> None:
        self.path, self.number = path, number
        self._out = open(path, "ab", buffering=0, opener=create.open) if create else None  # noqa: SIM115
        self._in = open(path, "rb", buffering=0)  # noqa: SIM115

    def append(self, record: bytes) -> None:
        assert self._out
        if (written := _write(self._out.fileno(), record, len(record))) != len(record):
            code = ctypes.get_errno() if written < 0 else errno.ENOSPC
            raise OSError(code, os.strerror(code))

    def read(self, offset: int, size: int) -> bytes:
        self._in.seek(offset)
        return self._in.read(size)

    def size(self) -> int:
        return os.fstat(self._in.fileno()).st_size

    def is_on_disk(self) -> bool:
        return os.path.exists(self.path)

    def sync(self) -> None:
        """The writer thread may close the file meanwhile, once the segment or its copy has been synced."""
        if self._out:
            try:
                os.fsync(self._out.fileno())
            except (OSError, ValueError):
                if not self._out.closed:
                    raise

    def close(self) -> None:
        for file in (self._out, self._in):
            with suppress(OSError):
                if file:
                    file.close()

    def discard(self, damaged: bool = False) -> None:
        self.close()
        with suppress(OSError):
            if damaged:
                self.path.replace(f"{self.path}{DAMAGED}")
            else:
                self.path.unlink()

    def __del__(self) -> None:
        # A forked child drops its copies this way.
        with suppress(AttributeError):
            self.close()


class MemorySegment:
    path = None

    def __init__(self, number: int) -> None:
        self.number = number
        self._data = bytearray()

    def append(self, record: bytes) -> None:
        self._data += record

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._data[offset : offset + size])

    def size(self) -> int:
        return len(self._data)

    def is_on_disk(self) -> bool:
        return False

    def discard(self, damaged: bool = False) -> None:
        self._data = bytearray()


Segment = FileSegment | MemorySegment
