"""The bytes of a large file wait beside its attempt's journal, as `<attempt>.<host>.<sha256>.file`."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from resultstore.core import filecopies
from resultstore.core.attachments import Attachment
from resultstore.db.location import Location
from resultstore.db.permissions import Permissions

_NAME = re.compile(r"([0-9a-f]{32})\.([0-9a-f]{8})\.([0-9a-f]{64})\.file")


class WaitingFile(NamedTuple):
    attempt: str
    host: str
    sha256: str
    path: Path


def waiting_files(location: Location) -> list[WaitingFile]:
    found = []
    for folder in location.journal_folders:
        with suppress(OSError):
            matches = filter(None, map(_NAME.fullmatch, os.listdir(folder)))
            found += [WaitingFile(match[1], match[2], match[3], folder / match[0]) for match in matches]
    return found


def put_beside_journal(attachment: Attachment, folder: Path, attempt: str, permissions: Permissions) -> Path:
    path = folder / f"{attempt}.{filecopies.this_host()}.{attachment.sha256}.file"
    # A second link would tie this store's permissions to those of the store with the first link.
    if (staged := attachment.staged) and not path.exists():
        with suppress(OSError):
            if staged.path.stat().st_nlink == 1:
                os.link(staged.path, path)
                permissions.give(path)
    if not path.exists():
        with attachment.open() as source, filecopies.replacing(path, permissions.open) as target:
            filecopies.copy(source, target)
    return path
