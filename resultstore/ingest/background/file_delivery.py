"""Move the large files that wait beside journals to the store's folder, once the store has their attachments.

No transaction is open while a file is copied. Until a file has moved, readers take it from where it waits.
"""

from collections.abc import Collection, Container, Mapping
from contextlib import suppress
from pathlib import Path

from resultstore.core import filecopies
from resultstore.db import dialect
from resultstore.db.database import Database
from resultstore.db.locks import is_free
from resultstore.db.permissions import Permissions
from resultstore.errors import say
from resultstore.journal.segments import lock_path
from resultstore.journal.waiting_files import WaitingFile, waiting_files
from resultstore.storage import contents, files_folder
from resultstore.storage.models import has_format_0003


def deliver(
    database: Database, timeout: float, own: Mapping[str, Container[str]] = {}, everything: bool = False
) -> list[str]:
    """Move the files of attempts in `own` and of dead attempts or, with `everything`, of all. Returns the problems.

    A table that has its rows needs no file in the store. Its own stays while a journal could still ask for it:
    `own` has those tables for each attempt.
    """
    location = database.location
    for folder in location.journal_folders:
        filecopies.remove_abandoned(folder)
    if location.path:  # The store's permissions may have changed.
        Permissions.like(location.path).give(files_folder.default_folder(location))
    waiting = [file for file in waiting_files(location) if everything or file.attempt in own or _has_ended(file)]
    if not waiting:
        return []
    with database.fork_lock:
        with database.read() as conn:
            used = [file for file in waiting if files_folder.is_used(conn, file.sha256)]
            as_rows = files_folder.as_rows(conn, {file.sha256 for file in used})
        kept = [file for file in used if file.sha256 not in as_rows]
        folder = ensure_folder(database, timeout) if kept else files_folder.default_folder(location)
    problems = []
    for file in waiting:
        try:
            if file in kept:
                files_folder.put(file.path, location, folder, file.sha256, may_link=True)
            if file.sha256 in as_rows:
                if file.sha256 not in own[file.attempt] if file.attempt in own else not _has_journal(file):
                    file.path.unlink()
            elif file in used or _is_abandoned(file):
                file.path.unlink()
        except OSError as error:
            if file.path.exists():  # Or another process has moved it.
                problems.append(
                    f"A file cannot be put in {folder} ({error.strerror}), and is safe in {file.path.parent}. "
                    f"Mend that, then run: resultstore sync --store {location}"
                )
    return list(dict.fromkeys(problems))


def remove_unused(database: Database, digests: Collection[str], timeout: float) -> None:
    """Delete unused contents under the write lock, so that no logger counts on a file that is about to go."""
    with database.write(timeout) as conn:
        contents.free_unused(conn, digests)
        folder = files_folder.folder_of(database.location, conn)
        for sha256 in digests:
            if not files_folder.is_used(conn, sha256):
                (folder / sha256).unlink(missing_ok=True)


def _has_ended(file: WaitingFile) -> bool:
    return bool(is_free(lock_path(file.path.parent, file.attempt)))


def _is_abandoned(file: WaitingFile) -> bool:
    """Whether the file's logging call never returned, or its trial is deleted. Another host's journal may yet come."""
    return file.host == filecopies.this_host() and not _has_journal(file)


def _has_journal(file: WaitingFile) -> bool:
    with suppress(OSError):
        return any(path.suffix != ".file" for path in file.path.parent.glob(f"{file.attempt}.*"))
    return True


def ensure_folder(database: Database, timeout: float) -> Path:
    """The store's folder. A server's store that names none is given this machine's default."""
    folder = files_folder.default_folder(database.location)
    if database.location.path:
        return folder
    with database.write(timeout) as conn:
        dialect.lock_name(conn, "resultstore files folder")
        if named := files_folder.named_folder(conn):
            return named
        if has_format_0003(conn):
            files_folder.name_folder(conn, folder)
    say(
        f"Files of over 32 MiB are kept in {folder}. If that is not a lasting place that all your machines see, "
        f"name one with: resultstore files-folder FOLDER --store {database.location}"
    )
    return folder
