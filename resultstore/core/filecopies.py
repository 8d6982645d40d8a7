"""Copy files of any size in little memory, and hold a copy until a logger takes it."""

import functools
import hashlib
import os
import re
import shutil
import socket
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

if sys.platform == "linux":
    import fcntl

BLOCK = 2**20

_FICLONE = 0x40049409
_TEMPORARY = re.compile(r"\.([0-9a-f]{8})\.(\d+)\.[0-9a-f]+\.part")

# The journal folders of the latest logger. A file that is staged there reaches the store without a second copy.
staging_folders: list[Path] = []


class Staged:
    """A temporary file that is deleted when nothing refers to it any more."""

    def __init__(self, write: Callable[[IO[bytes]], object]) -> None:
        """Raises `OSError` if no folder has room for the file."""
        self._pid = os.getpid()
        folders = [*staging_folders, Path(tempfile.gettempdir())]
        for folder in folders:
            self.path = temporary_name(folder)
            try:
                remove_abandoned(folder)
                with open(self.path, "x+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    write(file)
                    self.size, self.sha256 = digest_of(file)
                return
            except OSError:
                self.__del__()
                if folder is folders[-1]:
                    raise

    def __del__(self) -> None:
        # Not an exit handler, since one of those may still log it. A forked or unpickled copy leaves it alone.
        with suppress(Exception):
            if self._pid == os.getpid():
                self.path.unlink()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pid": None}

    def __deepcopy__(self, memo: Any) -> "Staged":
        return self


def temporary_name(folder: Path) -> Path:
    """The name holds the host and the pid, so that another process can tell when the file is abandoned."""
    return folder / f".{this_host()}.{os.getpid()}.{os.urandom(6).hex()}.part"


@functools.cache
def this_host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def remove_abandoned(folder: Path) -> None:
    """Remove the temporary files of this host's dead processes."""
    import psutil

    with suppress(OSError):
        for match in filter(None, map(_TEMPORARY.fullmatch, os.listdir(folder))):
            if match[1] == this_host() and not psutil.pid_exists(int(match[2])):
                with suppress(OSError):
                    (folder / match[0]).unlink()


def copy(source: IO[bytes], target: IO[bytes]) -> None:
    """A whole file into an empty one: as a reflink, which takes no time or space, where the filesystem has those."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.ioctl(target.fileno(), _FICLONE, source.fileno())
            return
    shutil.copyfileobj(source, target, BLOCK)


def digest_of(file: IO[bytes]) -> tuple[int, str]:
    """The size and the SHA-256."""
    file.seek(0)
    found = hashlib.sha256()
    while block := file.read(BLOCK):
        found.update(block)
    return file.tell(), found.hexdigest()


@contextmanager
def replacing(path: Path, opener: Callable[[str, int], int] | None = None) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` only once it is whole."""
    temporary = temporary_name(path.parent)
    try:
        with open(temporary, "x+b", opener=opener) as file:
            yield file
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Put a file, or a folder's names, on disk."""
    if sys.platform != "win32" or not path.is_dir():
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
