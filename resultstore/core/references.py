"""Detect changes in a file or folder that was logged by its path alone.

A stamp is `<how>:<value>`. Hashing a large checkpoint would hold training up, so its stamp has its time and samples.
"""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from resultstore.errors import FileChangedError

_HASHED_BYTES = 32 * 2**20
_SAMPLES, _SAMPLE_BYTES = 16, 4096
_CLOCK_SLACK = 10**6


def stamp_of(path: Path) -> tuple[int, str]:
    """The size, and the stamp."""
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        return status.st_size, _file_stamp(path, status, status.st_size <= _HASHED_BYTES)
    found = dict(members(path))
    size = sum(one.st_size for one in found.values())
    whole = size <= _HASHED_BYTES
    stamps = [(one.relative_to(path).as_posix(), _file_stamp(one, found[one], whole)) for one in found]
    return size, f"folder:{hashlib.sha256(ascii(stamps).encode()).hexdigest()}"


def stamp_of_time(logged_at: int) -> str:
    """For a reference that was stored with no stamp: its file must be no newer than the record."""
    return f"before:{logged_at}"


def change_in(path: str, size: int | None, stamp: str | None) -> str | None:
    """What has become of a reference's file; None if it is as it was, as far as the reference tells."""
    how, _, value = (stamp or "").partition(":")
    try:
        status = os.stat(path)
        if size is None:
            return None
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            return "has changed"
        if how not in ("", "before"):
            return None if stamp_of(Path(path)) == (size, stamp) else "has changed"
        files = [one for _, one in members(Path(path))] if stat.S_ISDIR(status.st_mode) else [status]
    except (FileNotFoundError, NotADirectoryError):
        return "has gone"
    is_younger = how and any(one.st_mtime_ns // 1000 > int(value) + _CLOCK_SLACK for one in files)
    return "has changed" if is_younger or sum(one.st_size for one in files) != size else None


def checked(path: str, size: int | None, stamp: str | None) -> Path:
    if change := change_in(path, size, stamp):
        raise FileChangedError(
            f"{path} {change} since it was logged, and the store has only its path. "
            "To keep a file's bytes, log File(path, copy=True)."
        )
    return Path(path)


def members(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """The folder's ordinary files, in order. Links to files are followed, and links to folders are not."""
    for parent, folders, names in os.walk(folder, onerror=_raise_unless_gone):
        folders.sort()
        for name in sorted(names):
            with suppress(FileNotFoundError):
                if stat.S_ISREG((status := os.stat(path := Path(parent, name))).st_mode):
                    yield path, status


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _file_stamp(path: Path, status: os.stat_result, whole: bool) -> str:
    with open(path, "rb") as file:
        if whole:
            return f"sha256:{hashlib.sha256(file.read(_HASHED_BYTES + 1)).hexdigest()}"
        samples = hashlib.sha256()
        for place in range(_SAMPLES if status.st_size > _HASHED_BYTES else 0):
            file.seek(place * (status.st_size - _SAMPLE_BYTES) // (_SAMPLES - 1))
            samples.update(file.read(_SAMPLE_BYTES))
    return f"sampled:{status.st_size}:{status.st_mtime_ns}:{samples.hexdigest()[:32]}"
