"""A rich value as it is stored: bytes of a media type, or a reference to a file."""

import hashlib
import mimetypes
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from resultstore.errors import NotFoundError

Reader = Callable[[str], bytes]  # A store's contents, by their SHA-256.

_reader: ContextVar[Reader | None] = ContextVar("reader", default=None)
_SUFFIXES = {"image/webp": ".webp", "audio/wav": ".wav", "application/octet-stream": ""}


class Attachment:
    """An image, sound, video, histogram, table, file or text. One from a store reads its bytes when asked."""

    def __init__(
        self,
        kind: str,
        media_type: str,
        data: bytes | None,
        caption: str | None = None,
        path: str | None = None,
        size: int | None = None,
        sha256: str | None = None,
    ) -> None:
        self.kind, self.media_type, self.caption, self.path = kind, media_type, caption, path
        self.data = data
        self.size = size if data is None else len(data)
        self._sha256 = sha256
        self._reader = _reader.get() if data is None and sha256 else None

    @property
    def sha256(self) -> str | None:
        """None for a reference."""
        if self._sha256 is None and self.data is not None:
            self._sha256 = hashlib.sha256(self.data).hexdigest()
        return self._sha256

    def description(self) -> dict[str, Any]:
        """All but the bytes, under the constructor's names."""
        names = "kind", "media_type", "caption", "path", "size", "sha256"
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def content(self) -> bytes | None:
        """The bytes that are stored. None for a reference."""
        if self.data is not None or self._sha256 is None:
            return self.data
        if self._reader is None:
            raise NotFoundError(f"{self} has left its store. Get its bytes with store.read_attachment(its sha256).")
        return self._reader(self._sha256)

    def read(self) -> bytes:
        """The stored bytes or, for a reference, those that its file has now."""
        content = self.content()
        return Path(str(self.path)).read_bytes() if content is None else content

    def load(self) -> Any:
        """By its kind: a PIL image, a DataFrame, an array of frames, `Sound`, `Bins`, text, bytes or a `Path`."""
        from resultstore.core.rich.loading import load

        return load(self)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write its bytes to a file. A reference's file or folder is copied."""
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if self.sha256:
            target.write_bytes(self.read())
        else:
            (shutil.copytree if os.path.isdir(str(self.path)) else shutil.copyfile)(str(self.path), target)
        return target

    def __getstate__(self) -> dict[str, Any]:
        """A copy carries its bytes, as the store's connection cannot go with it."""
        return {**vars(self), "data": self.content(), "_reader": None} if self._reader else vars(self)

    def _repr_html_(self) -> str:
        from resultstore.core.rich.markup import html

        return html(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attachment) and self.description() == other.description()

    def __hash__(self) -> int:
        return hash((self.kind, self.sha256, self.path))

    def __repr__(self) -> str:
        label = self.path if self.kind == "file" else self.caption
        size = "" if self.size is None else f", {self.size:,} bytes"
        return f"<{self.kind}{f' {label!r}' if label else ''}{size}>"


@contextmanager
def reading_from(reader: Reader) -> Iterator[None]:
    """The attachments that are read from a store meanwhile get their bytes this way."""
    token = _reader.set(reader)
    try:
        yield
    finally:
        _reader.reset(token)


def attachments_in(value: Any) -> Iterator[Attachment]:
    if isinstance(value, Attachment):
        yield value
    elif type(value) is list or type(value) is dict:
        for item in value.values() if type(value) is dict else value:
            if type(item) is not float:
                yield from attachments_in(item)


def suffix(media_type: str) -> str:
    return _SUFFIXES.get(media_type, mimetypes.guess_extension(media_type) or "")
