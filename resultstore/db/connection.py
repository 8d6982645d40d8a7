"""A SQLite connection that keeps its locks, and knows whether its file is still the store."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from resultstore.db import guards
from resultstore.errors import StoreUnavailableError

OLDEST_SQLITE = (3, 25, 0)  # The views have window functions.


class FileConnection(sqlite3.Connection):
    guard: guards.Guard | None = None

    def __init__(self, path: Path, mode: str, timeout: float, cached_statements: int, guarded: bool) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StoreUnavailableError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and a store needs "
                f"{'.'.join(map(str, OLDEST_SQLITE))} or later. Use a newer Python, such as conda's or uv's."
            )
        self._path, self._guarded = path, guarded
        if guarded:
            guards.clear_orphaned_wal(path)
        before = guards.identity(path)
        super().__init__(
            f"file:{quote(os.fsencode(path))}?{mode}",
            uri=True,
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=cached_statements,
        )
        self._file = before or guards.identity(path)
        self._wal: guards.Identity | None = None
        self._size = 0
        # SQLite is told that such a file never changes, so SQLite would not notice a change.
        self._frozen = _stamp(path) if "immutable" in mode else None
        self.is_current()

    def keep_locks(self) -> None:
        """Takes effect once the file is in WAL mode, where a connection holds locks between transactions."""
        if self._guarded and self._file and not self.guard:
            self.guard = guards.Guard.of(self._path, self._file, lambda: self.execute("PRAGMA schema_version").close())
            self._wal = guards.identity(f"{self._path}-wal") if self.guard else None

    def is_current(self) -> bool:
        """False once its files have been deleted, replaced or cut short."""
        try:
            found = os.stat(self._path)
        except OSError:
            return False
        if (found.st_dev, found.st_ino) != self._file or found.st_size < self._size:
            return False
        if self._frozen and self._frozen != _stamp(self._path):
            return False
        self._size = found.st_size
        return not self._wal or self._wal == guards.identity(f"{self._path}-wal")

    def close(self) -> None:
        guard, self.guard = self.guard, None
        if guard:
            guard.release(super().close, checkpoint=self.is_current())
        else:
            super().close()

    def __del__(self) -> None:
        if self.guard:
            with suppress(Exception):  # The interpreter may be half gone.
                self.close()


def _stamp(path: Path) -> tuple[int, bool]:
    return os.stat(path).st_mtime_ns, os.path.exists(f"{path}-wal")
