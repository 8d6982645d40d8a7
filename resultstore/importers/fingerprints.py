"""Tell cheaply whether a file is as it was, has grown, or was written over."""

import os
import time
import zlib
from typing import BinaryIO, NamedTuple

# A longer file that grew in place is checked by samples of what it had, as it may be followed while it is written.
CHECKED_WHOLE = 4 * 2**20
_SAMPLES, _SAMPLE_BYTES, _READ_BYTES = 64, 4096, 2**16
_SECOND = 10**9


class Fingerprint(NamedTuple):
    """Identifies a file's first `size` bytes."""

    size: int
    checksum: int
    sampled: int
    inode: int
    times: tuple[int, int] | None  # (mtime, ctime). None if a further write might leave both unchanged.


def fingerprint_of(path: str, earlier: Fingerprint | None = None, size: int | None = None) -> Fingerprint:
    """Of the whole file, or of its first `size` bytes. The bytes that `earlier` covers are not read again."""
    with open(path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        times = _trusted_times(status) if size is None else None
        size = status.st_size if size is None else size
        checksum = _checksum(file, earlier.size, size, earlier.checksum) if earlier else _checksum(file, 0, size)
        return Fingerprint(size, checksum, _sampled(file, size), status.st_ino, times)


def renewed(path: str, old: Fingerprint) -> Fingerprint | None:
    """The file's fingerprint now, if it still begins with the bytes that it had."""
    status = os.stat(path)
    in_place = status.st_ino == old.inode
    if in_place and status.st_size == old.size and (status.st_mtime_ns, status.st_ctime_ns) == old.times:
        return old
    # Taken first, so that its times are from before the bytes were compared.
    now = fingerprint_of(path, old)
    if now.size < old.size:
        return None
    with open(path, "rb", buffering=0) as file:
        if in_place and now.size > old.size > CHECKED_WHOLE:
            return now if _sampled(file, old.size) == old.sampled else None
        return now if _checksum(file, 0, old.size) == old.checksum else None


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
