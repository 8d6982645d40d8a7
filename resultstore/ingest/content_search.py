"""Find an attachment's bytes: in the database, in the store's folder, or still beside a journal."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection

from resultstore.db import dialect
from resultstore.db.backends import database_at
from resultstore.db.location import Location
from resultstore.errors import NotFoundError
from resultstore.journal.waiting_files import waiting_files
from resultstore.storage import contents, files_folder


def content(conn: Connection, stores: Sequence[Location], sha256: str) -> bytes | Path:
    """An attachment's bytes, or the file that should have them. `stores` are those whose trials `conn` reads."""
    if (data := contents.read(conn, sha256)) is not None:
        return data
    if not files_folder.is_used(conn, sha256):
        raise NotFoundError(f"This store has no content {sha256!r}. Take a sha256 from `attachments`.")
    return find(conn, stores, sha256)


def find(conn: Connection, stores: Sequence[Location], sha256: str) -> Path:
    """The path of a large file or, if the file is missing, the path that it should have."""
    homes = [_folder(conn, location) / sha256 for location in stores]
    waiting = (file.path for location in stores for file in waiting_files(location) if file.sha256 == sha256)
    defaults = (files_folder.default_folder(location) / sha256 for location in stores)
    return next((path for paths in (homes, waiting, defaults) for path in paths if os.path.exists(path)), homes[0])


def _folder(conn: Connection, location: Location) -> Path:
    if location.path or not dialect.is_sqlite(conn):
        return files_folder.folder_of(location, conn)
    with closing(database_at(location)) as server, server.read() as own:  # `conn` reads only a copy.
        return files_folder.folder_of(location, own)
