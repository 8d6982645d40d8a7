"""Any file or folder: a copy of it, or a reference to where it lies."""

import io
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO

from resultstore.core import filecopies, references
from resultstore.core.attachments import MAX_BYTES, Attachment
from resultstore.core.masking import masked
from resultstore.core.pickling import public
from resultstore.core.rich.inputs import caption_text, existing
from resultstore.errors import InvalidTypeError, InvalidValueError, say

_UNKNOWN = "application/octet-stream"
_FOLDER, _ZIP = "inode/directory", "application/zip"


@public
class File(Attachment):
    """A file, or a folder as a ZIP, as it is now.

    Args:
        path: The file or folder.
        copy: True keeps the bytes, whatever their size. False keeps a reference: the path, and what tells whether
            the file has changed. None keeps the bytes up to 32 MiB, and past that a reference.
        caption: Text to show with it.

    Raises:
        InvalidValueError: There is no ordinary file or folder at `path`.
    """

    def __init__(self, path: str | os.PathLike[str], copy: bool | None = None, caption: object = None) -> None:
        if copy not in (None, True, False):
            raise InvalidTypeError(f"copy must be True, False or None, not {copy!r}.")
        whole, status = existing(path, "File")
        is_folder = stat.S_ISDIR(status.st_mode)
        super().__init__("file", _ZIP if is_folder else _media_type(whole), None, caption_text(caption), str(whole))
        if copy is not False:
            size = sum(one.st_size for _, one in references.members(whole)) if is_folder else status.st_size
            if size <= MAX_BYTES and len(data := _small_copy(whole, is_folder)) <= MAX_BYTES:
                self.data, self.size = data, len(data)
                return
        if not (copy and self._stage(whole, is_folder)):
            self.size, self.stamp = references.stamp_of(whole)
            self.media_type = _FOLDER if is_folder else self.media_type

    def _stage(self, path: Path, is_folder: bool) -> bool:
        def write(target: IO[bytes]) -> None:
            if is_folder:
                _zip(path, target)
            else:
                with open(path, "rb") as source:
                    filecopies.copy(source, target)

        try:
            self.hold(filecopies.Staged(write))
        except OSError as error:
            if not os.access(path, os.R_OK):
                raise
            say(f"No folder has room for a copy of {path} ({error}), so only its path is logged. Keep that file.")
        return self.sha256 is not None


def reference(path: str, caption: str | None = None) -> Attachment:
    """`File(path, copy=False)`, also for what is in a bucket, or is still being written in the background."""
    if "://" not in path:
        with suppress(OSError, InvalidValueError):
            return File(path, copy=False, caption=caption)
        path = os.path.abspath(path)
    return Attachment("file", _UNKNOWN, None, caption, masked(path) if "://" in path else path)


def _media_type(path: Path) -> str:
    import mimetypes

    media_type, encoding = mimetypes.guess_type("file" + "".join(path.suffixes[-2:]))
    return media_type if media_type and not encoding else _UNKNOWN


def _small_copy(path: Path, is_folder: bool) -> bytes:
    """Of a file, enough to tell that it has grown past the limit."""
    if is_folder:
        _zip(path, content := io.BytesIO())
        return content.getvalue()
    with open(path, "rb") as file:
        return file.read(MAX_BYTES + 1)


def _zip(folder: Path, target: IO[bytes]) -> None:
    """With no times in it, so that an unchanged folder is stored once. Weights do not compress."""
    import zipfile

    # The store may lie in the folder, and so may the file that is being written.
    members = [
        (path, status) for path, status in references.members(folder) if str(path) != getattr(target, "name", "")
    ]
    with zipfile.ZipFile(target, "w") as archive:
        for path, status in members:
            member = zipfile.ZipInfo(path.relative_to(folder).as_posix().encode(errors="backslashreplace").decode())
            member.external_attr, member.file_size = (stat.S_IFREG | 0o644) << 16, status.st_size
            with suppress(FileNotFoundError), open(path, "rb") as source, archive.open(member, "w") as copy:
                shutil.copyfileobj(source, copy, filecopies.BLOCK)
