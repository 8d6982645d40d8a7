"""The folder that holds a store's contents of over 32 MiB, each under its SHA-256."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, exists, select, true

from resultstore.core import filecopies
from resultstore.core.attachments import MAX_BYTES
from resultstore.core.cells import escape
from resultstore.db import dialect
from resultstore.db.location import Location
from resultstore.db.permissions import Permissions
from resultstore.storage.models import attachments, contents, has_format_0003, settings, trials
from resultstore.storage.tables import writing

_SETTING = "files folder"
_SHA256 = re.compile("[0-9a-f]{64}")


def named_folder(conn: Connection) -> Path | None:
    """The folder that is set for a PostgreSQL store, if any."""
    if not has_format_0003(conn):
        return None
    named = conn.scalar(select(settings.c.value).where(settings.c.name == _SETTING))
    return Path(named) if named else None


def name_folder(conn: Connection, folder: Path) -> None:
    dialect.insert_rows(conn, settings, [(_SETTING, escape(str(folder)))], replace=True)


def default_folder(location: Location) -> Path:
    return Path(f"{location.path or location.journal_folders[0]}.files")


def folder_of(location: Location, conn: Connection) -> Path:
    return (None if location.path else named_folder(conn)) or default_folder(location)


def digests(conn: Connection, chosen: ColumnElement[bool] | None = None, spare: bool = False) -> list[str]:
    """The SHA-256 of each file that some trials, by default all, keep in the folder.

    With `spare`, also of the tables that are rows, any of which may have been a file before.
    """
    c = attachments.c
    outside = c.size > MAX_BYTES, c.sha256.is_not(None), ~exists().where(contents.c.sha256 == c.sha256)
    query = select(c.sha256).join(trials).where(*outside, true() if chosen is None else chosen).distinct()
    # A store may come from anyone, and these become names of files.
    found = set(filter(_SHA256.fullmatch, conn.scalars(query)))
    return sorted(found if spare else found - as_rows(conn, found))


def as_rows(conn: Connection, digests: Collection[str]) -> set[str]:
    """Those that are tables with all their rows, and so need no file."""
    return writing.whole(conn, digests) if digests and has_format_0003(conn) else set()


def is_used(conn: Connection, sha256: str) -> bool:
    return bool(_SHA256.fullmatch(sha256) and conn.scalar(select(exists().where(attachments.c.sha256 == sha256))))


def put(source: Path, location: Location, folder: Path, sha256: str, may_link: bool = False) -> None:
    """Returns once the file is on disk in the folder. Only a file that is about to be removed may be linked."""
    target, is_default = folder / sha256, folder == default_folder(location)
    with suppress(FileNotFoundError):
        if target.stat().st_size == source.stat().st_size:
            return
    # A folder that a user has named has the permissions that the user gave it.
    permissions = Permissions.of_folder(location, folder) if is_default else Permissions.like(folder)
    if is_default:
        permissions.make_folder(folder, parents=not location.path)
    filecopies.remove_abandoned(folder)
    if not (may_link and _link(source, target)):
        with open(source, "rb") as file, filecopies.replacing(target, permissions.open) as copy:
            filecopies.copy(file, copy)
            copy.flush()
            os.fsync(copy.fileno())
    permissions.give(target)
    filecopies.sync(folder)


def _link(source: Path, target: Path) -> bool:
    try:
        filecopies.sync(source)
        os.link(source, target)
    except OSError:
        return False
    return True
