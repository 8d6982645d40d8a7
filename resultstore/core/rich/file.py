"""Any file or folder: a copy of it, or a reference to where it lies."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from resultstore.core.attachments import Attachment
from resultstore.core.rich.inputs import MAX_BYTES, caption_text, check_size, existing
from resultstore.errors import InvalidTypeError, InvalidValueError

_UNKNOWN = "application/octet-stream"
_FOLDER = "inode/directory"


class File(Attachment):
    """Its bytes, up to 32 MiB, with a folder as a ZIP. Past that, or with `copy=False`, only its path and size."""

    def __init__(self, path: str | os.PathLike[str], copy: bool | None = None, caption: object = None) -> None:
        if copy not in (None, True, False):
            raise InvalidTypeError(f"copy must be True, False or None, not {copy!r}.")
        whole, status = existing(path, "File")
        members = dict(_members(whole)) if stat.S_ISDIR(status.st_mode) else None
        size = status.st_size if members is None else sum(members.values())
        data = None
        if size <= MAX_BYTES and (copy or copy is None):
            data = _start_of(whole) if members is None else _zipped(whole, members)
        needed = size if data is None else len(data)
        if copy:
            check_size(needed, f"A copy of {str(whole)!r}")
        if needed > MAX_BYTES:
            data = None
        media_type = _media_type(whole) if members is None else _FOLDER if data is None else "application/zip"
        super().__init__("file", media_type, data, caption_text(caption), str(whole), size if data is None else needed)


def reference(path: str, caption: str | None = None) -> Attachment:
    """`File(path, copy=False)`, also for what is in a bucket, or is still being written in the background."""
    if "://" not in path:
        with suppress(OSError, InvalidValueError):
            return File(path, copy=False, caption=caption)
        path = os.path.abspath(path)
    return Attachment("file", _UNKNOWN, None, caption, path)


def _media_type(path: Path) -> str:
    import mimetypes

    media_type, encoding = mimetypes.guess_type("file" + "".join(path.suffixes[-2:]))
    return media_type if media_type and not encoding else _UNKNOWN


def _start_of(path: Path) -> bytes:
    """Enough to tell that it has grown past the limit."""
    with open(path, "rb") as file:
        return file.read(MAX_BYTES + 1)


def _members(folder: Path) -> Iterator[tuple[Path, int]]:
    """Its ordinary files and their sizes. Links to files are followed, and links to folders are not."""
    for parent, folders, names in os.walk(folder, onerror=_raise_unless_gone):
        folders.sort()
        for name in sorted(names):
            with suppress(FileNotFoundError):
                if stat.S_ISREG((status := os.stat(path := Path(parent, name))).st_mode):
                    yield path, status.st_size


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _zipped(folder: Path, members: dict[Path, int]) -> bytes:
    """With no times in it, so that an unchanged folder is stored once. Weights do not compress."""
    import zipfile

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in members:
            member = zipfile.ZipInfo(path.relative_to(folder).as_posix().encode(errors="backslashreplace").decode())
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            with suppress(FileNotFoundError):
                archive.writestr(member, _start_of(path))
    return content.getvalue()
