"""Tell cheaply whether a file is as it was, has grown, or was written over."""

import os
import time
import zlib
from typing import BinaryIO, NamedTuple

# A longer file that grew in place is checked by samples of what it had, as it may be followed while it is written.
CHECKED_WHOLE = 4 * 2**20
_SAMPLES, _SAMPLE_BYTES, _READ_BYTES = 64, 4096, 2**16
_SECOND = 10**9


class Stamp(NamedTuple):
    """Stands for a file's first `size` bytes."""

    size: int
    checksum: int
    sampled: int
    inode: int
    times: tuple[int, int] | None  # None if a further change might have left them as they are.


def stamp_of(path: str, earlier: Stamp | None = None, size: int | None = None) -> Stamp:
    """Of the whole file, or of `size` bytes. Those that `earlier` stands for are not read again."""
    with open(path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        times = _trusted_times(status) if size is None else None
        size = status.st_size if size is None else size
        checksum = _checksum(file, earlier.size, size, earlier.checksum) if earlier else _checksum(file, 0, size)
        return Stamp(size, checksum, _sampled(file, size), status.st_ino, times)


def renewed(path: str, stamp: Stamp) -> Stamp | None:
    """The file's stamp now, if it still begins with the bytes that it had."""
    status = os.stat(path)
    in_place = status.st_ino == stamp.inode
    if in_place and status.st_size == stamp.size and (status.st_mtime_ns, status.st_ctime_ns) == stamp.times:
        return stamp
    # Taken first, so that its times are from before the bytes were compared.
    now = stamp_of(path, stamp)
    if now.size < stamp.size:
        return None
    with open(path, "rb", buffering=0) as file:
        if in_place and now.size > stamp.size > CHECKED_WHOLE:
            return now if _sampled(file, stamp.size) == stamp.sampled else None
        return now if _checksum(file, 0, stamp.size) == stamp.checksum else None


def _trusted_times(status: os.stat_result) -> tuple[int, int] | None:
    """No program can put a ctime back, but on Windows it is the time of creation. A file system's clock ticks."""
    tick = _SECOND // 20 if status.st_ctime_ns % _SECOND else 2 * _SECOND
    is_settled = os.name != "nt" and time.time_ns() - status.st_ctime_ns > tick
    return (status.st_mtime_ns, status.st_ctime_ns) if is_settled else None


def _checksum(file: BinaryIO, start: int, end: int, value: int = 0) -> int:
    file.seek(start)
    while start < end and (data := file.read(min(end - start, _READ_BYTES))):
        value, start = zlib.crc32(data, value), start + len(data)
    return value


def _sampled(file: BinaryIO, size: int) -> int:
    value = 0
    for number in range(_SAMPLES) if size > CHECKED_WHOLE else ():
        start = (size - _SAMPLE_BYTES) * number // (_SAMPLES - 1)
        value = _checksum(file, start, start + _SAMPLE_BYTES, value)
    return value
