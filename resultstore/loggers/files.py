"""What the loggers that write files share: their folder, and changes that a kill cannot leave half made."""

import os
from pathlib import Path
from typing import TypeVar

from resultstore.errors import InvalidTypeError, warn
from resultstore.loggers.base import Logger

Folder = str | os.PathLike[str]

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
