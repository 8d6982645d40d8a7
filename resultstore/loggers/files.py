"""What the loggers that write files share: their folder, rich values as files, and changes that survive a kill."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from resultstore.core import filecopies
from resultstore.core.attachments import Attachment, suffix
from resultstore.core.rich.detection import replace_attachments
from resultstore.errors import InvalidTypeError, warn
from resultstore.loggers.base import Logger

Folder = str | os.PathLike[str]

_MEDIA = "media"
_Self = TypeVar("_Self", bound="FileLogger")


class FileLogger(Logger):
    """A logger that writes into `logdir`, and closes at the end of a `with` block."""

    def _init(self) -> None:
        self._folder = make_folder(self.logdir)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def make_folder(logdir: Folder | None) -> Path:
    """Absolute, so that it stays the same folder when the program changes its working directory."""
    if not isinstance(logdir, str | os.PathLike):
        raise InvalidTypeError(f"The folder to log into must be a path, not {type(logdir).__name__}. Give one.")
    folder = Path(os.path.abspath(os.path.expanduser(logdir)))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def with_files(result: Mapping[str, Any], folder: Path) -> Mapping[str, Any]:
    """For the formats that hold only text: each rich value's bytes go to a file, which the result names.

    A file is named by its content, so loggers that share a folder write it once. A histogram is its JSON text.
    """

    def named(attachment: Attachment) -> str | None:
        if attachment.sha256 is None:
            return attachment.path
        if attachment.kind == "histogram":
            return attachment.read().decode()
        name = f"{_MEDIA}/{attachment.sha256[:32]}{suffix(attachment.media_type)}"
        if not (folder / name).exists():
            (folder / _MEDIA).mkdir(exist_ok=True)
            with attachment.open() as source, filecopies.replacing(folder / name) as file:
                filecopies.copy(source, file)
        return name

    return replace_attachments(result, named)


def encoded(text: str) -> bytes:
    """UTF-8, with lone surrogates escaped."""
    return text.encode(errors="backslashreplace")


def append(path: Path, data: bytes) -> None:
    """The file is opened each time, because a sync or a wider header may have replaced it."""
    with open(path, "ab") as file:
        file.write(data)


def move_torn_tail(path: Path, tail: bytes) -> None:
    """Move the unfinished record at a file's end to `<name>.torn`, so that the next record starts a line."""
    torn = path.with_name(f"{path.name}.torn")
    append(torn, tail + b"\n")
    os.truncate(path, path.stat().st_size - len(tail))
    warn(f"{path} ended in an unfinished line, as after a kill or a full disk. That line is now in {torn.name}.")
