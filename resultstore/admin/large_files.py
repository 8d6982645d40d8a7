"""List, copy and move the large files of a store."""

import os
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import ColumnElement, Connection

from resultstore.db.database import Database, store_timeout
from resultstore.db.location import Location
from resultstore.errors import InvalidValueError, StoreVersionError, warn
from resultstore.ingest.background.file_delivery import ensure_folder
from resultstore.ingest.content_search import find
from resultstore.storage import files_folder
from resultstore.storage.models import has_format_0003


def located(conn: Connection, stores: Sequence[Location], chosen: ColumnElement[bool] | None = None) -> dict[str, Path]:
    """The large files of some trials, by default of all, by their SHA-256."""
    return {sha256: find(conn, stores, sha256) for sha256 in files_folder.digests(conn, chosen)}


def copy_in(target: Database, sources: dict[str, Path]) -> None:
    """Copy large files into the target's folder. A missing file gives a warning, and the others are still copied."""
    if not sources:
        return
    folder = ensure_folder(target, store_timeout())
    for sha256, source in sources.items():
        if os.path.exists(source):
            with target.translating():
                files_folder.put(source, target.location, folder, sha256)
        elif not (folder / sha256).exists():
            warn(f"The file {source} is missing, so it was not copied. `resultstore check` names its trial.")


def move(database: Database, to: str | os.PathLike[str]) -> int:
    """Name the folder of a store on a server, and move there the files that this machine sees."""
    location, folder = database.location, Path(os.path.abspath(os.path.expanduser(to)))
    if location.path:
        raise InvalidValueError(
            f"A SQLite store keeps its large files in {files_folder.default_folder(location)}. "
            "To keep them on another disk, move that folder and leave a link in its place."
        )
    with database.read() as conn:
        if not has_format_0003(conn):
            raise StoreVersionError(
                f"{location} has an older format, which names no folder. Run `resultstore upgrade`."
            )
        before = [files_folder.folder_of(location, conn), files_folder.default_folder(location)]
    folder.mkdir(parents=True, exist_ok=True)
    moved: set[Path] = set()
    # Twice, for the files that arrive while the first are copied.
    for is_first in (True, False):
        with database.read() as conn:
            found = [
                old / sha256 for sha256 in files_folder.digests(conn) for old in before if os.path.exists(old / sha256)
            ]
        for path in found:
            if not os.path.samefile(path.parent, folder):
                files_folder.put(path, location, folder, path.name, may_link=True)
                moved.add(path)
        if is_first:
            with database.write(store_timeout()) as conn:
                files_folder.name_folder(conn, folder)
    for path in moved:
        path.unlink()
    return len(moved)
