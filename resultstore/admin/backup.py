"""Copy a store, or some of its trials, to a new SQLite file."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from resultstore.admin import large_files, redaction
from resultstore.admin.merge import Choose, Source, merge
from resultstore.db.backends import database_at
from resultstore.db.database import store_timeout
from resultstore.db.location import locate
from resultstore.db.permissions import Permissions
from resultstore.db.sqlite import SQLiteDatabase
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.storage import versions
from resultstore.storage.files_folder import default_folder


def backup(source: Source, destination: str | os.PathLike[str], choose: Choose | None = None) -> Path:
    """The backup appears atomically, and is as private as the store. Chosen trials lose their secrets."""
    location = locate(destination)
    if (path := location.path) is None:
        raise InvalidValueError("A backup is a file. To copy into PostgreSQL, use `resultstore merge`.")
    if os.path.lexists(path):
        raise InvalidValueError(f"{path} exists, and a backup never overwrites. Choose another name.")
    with source.database.translating():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".backup-") as folder:
            temporary = locate(Path(folder, path.name))
            open(str(temporary), "xb", opener=Permissions.of_stores(source.stores).narrowing).close()
            with closing(database_at(temporary)) as copy:
                if isinstance(source.database, SQLiteDatabase) and not choose:
                    source.database.copy_to(Path(str(temporary)))
                    with copy.read() as conn:
                        large = large_files.located(conn, source.stores)
                    large_files.copy_in(copy, large)
                else:
                    versions.prepare(copy, store_timeout())
                    if not merge(copy, [source], choose).trials and choose:
                        raise NotFoundError("No trial is chosen, so there is nothing to back up. Check `where`.")
                if choose:
                    redaction.redact(copy)
            _move_folder(default_folder(temporary), default_folder(location))
            os.replace(str(temporary), path)
    return path


def _move_folder(source: Path, target: Path) -> None:
    """The target may be there from a backup that was cut short."""
    if not target.exists() and source.exists():
        source.rename(target)
    for file in source.glob("*"):
        file.replace(target / file.name)
