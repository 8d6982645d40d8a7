"""Notice that a store's file was emptied or written over in place, and detach it from its former WAL."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from resultstore.db import guards
from resultstore.db.connection import FileConnection
from resultstore.db.database import store_timeout
from resultstore.db.permissions import Permissions

_SCHEMA_VERSION = slice(40, 44)  # In SQLite's header.


class FileState(NamedTuple):
    file: guards.Identity | None = None
    size: int = 0
    schema_version: bytes = b""

    @classmethod
    def of(cls, path: Path) -> "FileState":
        try:
            found = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        return cls((found.st_dev, found.st_ino), found.st_size, guards.header(path)[_SCHEMA_VERSION])


def rescue(path: Path, before: FileState) -> None:
    """Detach a file that has shrunk from its WAL. SQLite would mix their pages, and its own checks can miss that."""
    now = FileState.of(path)
    if now.size and _was_vacuumed(path, before, now):
        return
    with closing(FileConnection(path, "mode=ro&immutable=1", store_timeout(), 1, guarded=False)) as alone:
        alone.execute("SELECT count(*) FROM sqlite_master")  # Raises if it is shorter than its header says.
    # Replace it with a new file, which every connection to the old file will notice.
    copy = shutil.copy(path, f"{path}.rescued")
    Permissions.like(path).give(Path(copy))
    guards.remove_wal(path)
    os.replace(copy, path)


def _was_vacuumed(path: Path, before: FileState, now: FileState) -> bool:
    """Either sign will do, as removing the right WAL would lose results."""
    if now.schema_version > before.schema_version:
        return True
    with closing(FileConnection(path, "mode=ro", store_timeout(), 1, guarded=False)) as conn:
        try:
            pages, page_size = (conn.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size"))
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            return False
    return bool(pages * page_size < before.size)
