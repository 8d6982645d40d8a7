"""Keep SQLite's locks on a store, whatever else the process does with its files.

SQLite's locks belong to the process, and closing any descriptor of a file drops them all: a script that copies its
own folder unlocks the store, and the next outside reader deletes the live WAL. Linux also has locks that belong to
one descriptor. A guard holds such locks on the same bytes for as long as we have a connection.
"""

import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

AVAILABLE = sys.platform == "linux"

Identity = tuple[int, int]  # A file's device and inode.

# As (start, length). Held on the main file by every connection, and on `-shm` by all who use the WAL.
_CONNECTED, _USING_WAL = (0x40000002, 510), (128, 1)
_CHECKPOINT = (123, 1)  # Of `-shm`. While it is shared, nobody copies the WAL into the main file.
_CLAIMS = 2**48  # Our own: a lock on `-shm` this far out, plus an inode, says which main file the WAL belongs to.
_FLOCK = struct.Struct("hhqqi4x")
_WAL_VERSION_OFFSET = 18
_IDLE_DESCRIPTORS = 32

_mutex = threading.RLock()
_guards: dict[Identity, "Guard"] = {}
# Kept open after use, since closing a descriptor would drop the locks of the user's own connections.
_descriptors: dict[Identity, int] = {}


class Guard:
    """Shared by the process's connections to one main file."""

    def __init__(self, path: Path, file: Identity) -> None:
        self._path, self._file = path, file
        self._main = _descriptors[file]
        self._index: int | None = None
        self._connections = self._readers = 0

    @classmethod
    def of(cls, path: Path, file: Identity, start_reading: Callable[[], object]) -> "Guard | None":
        """Guard one more connection, unless its file is not in WAL mode or has left the path."""
        with _mutex:
            main = _descriptor(path)
            if main is None or main != _descriptors.get(file) or os.pread(main, 1, _WAL_VERSION_OFFSET) != b"\2":
                return None
            guard = _guards.setdefault(file, cls(path, file))
            guard._connections += 1
            _lock(main, _CONNECTED)
        try:
            # First, because SQLite rebuilds `-shm` after a crash only if nobody has it locked.
            start_reading()
            guard._join_wal()
        except BaseException:
            guard.release(lambda: None, checkpoint=False)
            raise
        return guard

    def release(self, close: Callable[[], None], checkpoint: bool) -> None:
        """Close one connection. The last of all empties the WAL into the main file, if `checkpoint` lets it."""
        with _mutex:
            self._connections -= 1
            if self._connections or _guards.get(self._file) is not self:
                close()
                return
            if not checkpoint:
                close()
                clear_orphaned_wal(self._path)
            for descriptor, span in ((self._main, _CONNECTED), (self._index, _USING_WAL)):
                if descriptor is not None:
                    if checkpoint:  # Hand SQLite back the lock that it believes it has.
                        _lock(descriptor, span, command=fcntl.F_SETLK)
                    _lock(descriptor, (0, 0), fcntl.F_UNLCK)
            if checkpoint:
                close()
            del _guards[self._file]
            _close_idle_descriptors()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keep a snapshot's pages as they are, even if SQLite's own mark of it is dropped."""
        with _mutex:
            self._readers += 1
            if self._index is not None:
                _lock(self._index, _CHECKPOINT)
        try:
            yield
        finally:
            with _mutex:
                self._readers -= 1
                if self._index is not None and not self._readers and _guards.get(self._file) is self:
                    _lock(self._index, _CHECKPOINT, fcntl.F_UNLCK)

    def _join_wal(self) -> None:
        with _mutex:
            _lock(self._main, _CONNECTED)
            if self._index is None and identity(self._path) == self._file:
                self._index = _descriptor(Path(f"{self._path}-shm"))
                if self._index is not None:
                    _lock(self._index, _USING_WAL)
                    _lock(self._index, (_claim(self._file), 1))


def identity(path: Path | str) -> Identity | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def header(path: Path) -> bytes:
    """The start of a main file, read without dropping anybody's locks. Empty where that cannot be done."""
    with _mutex:
        main = _descriptor(path) if AVAILABLE else None
        return b"" if main is None else os.pread(main, 100, 0)


def clear_orphaned_wal(path: Path) -> None:
    """Remove a WAL whose main file has been deleted or replaced under its writers. It would corrupt the new file."""
    with _mutex:
        index = _descriptor(Path(f"{path}-shm"))
        if index is None:
            return
        asked = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, _CLAIMS, _CLAIMS, 0)
        held, _, claim, _, _ = _FLOCK.unpack(fcntl.fcntl(index, fcntl.F_GETLK, asked))
        if held == fcntl.F_UNLCK or claim < _CLAIMS or ((file := identity(path)) and claim == _claim(file)):
            return
        fcntl.flock(index, fcntl.LOCK_EX)
        try:
            if os.fstat(index).st_nlink:
                remove_wal(path)
        finally:
            fcntl.flock(index, fcntl.LOCK_UN)


def remove_wal(path: Path) -> None:
    for suffix in ("wal", "shm"):
        with suppress(OSError):
            os.unlink(f"{path}-{suffix}")


def _claim(file: Identity) -> int:
    return _CLAIMS + file[1] % _CLAIMS


def _lock(descriptor: int, span: tuple[int, int], kind: int | None = None, command: int | None = None) -> None:
    """Take a shared lock, or apply `kind`, without waiting. Failure is ignored."""
    request = _FLOCK.pack(fcntl.F_RDLCK if kind is None else kind, os.SEEK_SET, *span, 0)
    with suppress(OSError):
        fcntl.fcntl(descriptor, command or fcntl.F_OFD_SETLK, request)


def _descriptor(path: Path) -> int | None:
    file = identity(path)
    if file is None:
        return None
    if file not in _descriptors:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except OSError:
            return None
        _close_idle_descriptors()
        opened = os.fstat(descriptor)
        return _descriptors.setdefault((opened.st_dev, opened.st_ino), descriptor)
    _descriptors[file] = _descriptors.pop(file)
    return _descriptors[file]


def _close_idle_descriptors() -> None:
    used = {descriptor for guard in _guards.values() for descriptor in (guard._main, guard._index)}
    idle = [(file, descriptor) for file, descriptor in _descriptors.items() if descriptor not in used]
    for place, (file, descriptor) in enumerate(reversed(idle)):
        if place >= _IDLE_DESCRIPTORS or not os.fstat(descriptor).st_nlink:
            os.close(_descriptors.pop(file))


def _leave_guards_to_parent() -> None:
    # A child's descriptors share their locks with the parent's, so it closes them and unlocks nothing.
    global _mutex
    _mutex = threading.RLock()
    _guards.clear()
    while _descriptors:
        os.close(_descriptors.popitem()[1])


if AVAILABLE:
    os.register_at_fork(after_in_child=_leave_guards_to_parent)
