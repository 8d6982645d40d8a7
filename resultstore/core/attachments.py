"""A rich value as it is stored: bytes of a media type, or a reference to a file."""

import base64
import hashlib
import io
import json
import mimetypes
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from resultstore.core import decoding, filecopies, markup, references
from resultstore.core.pickling import pickle_under, public
from resultstore.errors import FileChangedError, InvalidValueError, NotFoundError

MAX_BYTES = 32 * 2**20  # Larger files are kept beside the database, and not in it.

MORE_ROWS = "application/vnd.resultstore.rows+json"  # A table that goes on from its key's rows at earlier steps.

Reader = Callable[[str], bytes | Path]  # A store's contents by their SHA-256, or the files that have them.

_reader: ContextVar[Reader | None] = ContextVar("reader", default=None)
_SUFFIXES = {"image/webp": ".webp", "audio/wav": ".wav", "application/octet-stream": "", MORE_ROWS: ".json"}


@public
class Attachment:
    """A rich value as a store returns it, and the base of `Image` and the rest. Its bytes are read when asked for.

    `load`, `read`, `open` and `save` raise `FileChangedError` if the file with the bytes has changed or gone.

    Attributes:
        kind: "image", "audio", "video", "histogram", "table", "file" or "text".
        media_type: Such as "image/png".
        caption: As logged, or None.
        path: Where a `File` was, or None.
        size: In bytes; None for a reference whose file could not be read.
    """

    def __init__(
        self,
        kind: str,
        media_type: str,
        data: bytes | None,
        caption: str | None = None,
        path: str | None = None,
        size: int | None = None,
        sha256: str | None = None,
        stamp: str | None = None,
    ) -> None:
        self.kind, self.media_type, self.caption, self.path = kind, media_type, caption, path
        self.data = data
        self.size = size if data is None else len(data)
        self.stamp = stamp  # Tells whether a reference's file has changed.
        self.staged: filecopies.Staged | None = None
        self._file: Path | None = None
        self._sha256 = sha256
        self._reader = _reader.get() if data is None and sha256 else None

    @property
    def sha256(self) -> str | None:
        """The hash of the stored bytes. None for a reference."""
        if self._sha256 is None and self.data is not None:
            self._sha256 = hashlib.sha256(self.data).hexdigest()
        return self._sha256

    def description(self) -> dict[str, Any]:
        """All but the bytes and the stamp, under the constructor's names."""
        names = "kind", "media_type", "caption", "path", "size", "sha256"
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def hold(self, staged: filecopies.Staged) -> None:
        """Keep the bytes in the temporary file `staged`, and not in memory."""
        self.data, self.staged, self._file = None, staged, staged.path
        self.size, self._sha256 = staged.size, staged.sha256

    def content(self) -> bytes | None:
        """The bytes that go into the database. None for a reference, and for a large file."""
        if self.data is not None or self._sha256 is None:
            return self.data
        if not self.is_large:
            return self.read()
        source = self._reader and self._reader(self._sha256)
        return source if isinstance(source, bytes) else None

    @property
    def is_large(self) -> bool:
        return self.data is None and self._sha256 is not None and (self.size or 0) > MAX_BYTES

    def source(self) -> bytes | Path:
        """The bytes, or the file or folder that has them. Raises `FileChangedError` if that has changed or gone."""
        if self.data is not None:
            return self.data
        if self._sha256 is None:
            if "://" in str(self.path):
                raise InvalidValueError(f"{self.path} is in remote storage. Fetch it with that storage's own client.")
            return references.checked(str(self.path), self.size, self.stamp)
        source = self._file or (self._reader and self._reader(self._sha256))
        if source is None:
            raise NotFoundError(f"{self} has left its store. Get its bytes with store.read_attachment(its sha256).")
        if isinstance(source, Path):
            self._check(references.change_in(str(source), self.size, None), source)
        return source

    def open(self) -> IO[bytes]:
        """Return a binary file to read the bytes from, so that a large file need not be in memory."""
        source = self.source()
        return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")

    def read(self) -> bytes:
        """Return the bytes that were logged."""
        if isinstance(source := self.source(), bytes):
            return source
        data = source.read_bytes()
        self._check("has changed" if self._sha256 not in (None, hashlib.sha256(data).hexdigest()) else None, source)
        return data

    def load(self) -> Any:
        """Decode the value.

        Returns:
            By its kind: a PIL image, a DataFrame, THWC frames, `(samples, sample_rate)`, `(counts, edges, not_finite)`
            or text. A reference or a large file gives its path, and any other file or format its bytes.
        """
        if self.sha256 is None and "://" in str(self.path):
            return self.path
        if self.sha256 is None or (self.is_large and self.kind == "file"):
            return self.source()
        if self.kind != "table":
            return decoding.decode(self.kind, self.media_type, self.read())
        import pandas as pd

        columns, rows = load_rows(self.read())
        return pd.DataFrame(rows, columns=columns)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the bytes to `path`, in little memory, and return that path. A reference's folder is copied."""
        target, source = Path(path), self.source()
        target.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            target.write_bytes(source)
        elif source.is_dir():
            shutil.copytree(source, target)
        else:
            with source.open("rb") as file, filecopies.replacing(target) as copy:
                filecopies.copy(file, copy)
                if self._sha256 and filecopies.digest_of(copy)[1] != self._sha256:
                    self._check("has changed", source)
        return target

    def _check(self, change: str | None, file: Path) -> None:
        if change:
            raise FileChangedError(
                f"The store's file {file} {change}. Restore it from a backup. If it was logged on another "
                "machine, run `resultstore sync` there."
            )

    def __getstate__(self) -> dict[str, Any]:
        """A copy carries its bytes, or where a large file lies, as the store's connection cannot go with it."""
        if not (self._reader or self.staged):
            return vars(self)
        if (data := self.content()) is not None:
            return {**vars(self), "data": data, "_reader": None, "staged": None, "_file": None}
        return {**vars(self), "_reader": None, "_file": self.source()}

    def _repr_html_(self) -> str:
        if self.sha256 is None or self.kind == "file":
            body = markup.code(str(self))
        elif self.kind == "table":
            body = markup.table(*load_rows(self.read()))
        else:
            body = markup.media(self.kind, self.media_type, self.read(), self.caption)
        return markup.figure(body, self.caption)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attachment) and self.description() == other.description()

    def __hash__(self) -> int:
        return hash((self.kind, self.sha256, self.path))

    def __repr__(self) -> str:
        label = self.path if self.kind == "file" else self.caption
        size = "" if self.size is None else f", {self.size:,} bytes"
        return f"<{self.kind}{f' {label!r}' if label else ''}{size}>"


pickle_under(Attachment, _Staged=filecopies.Staged)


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


def load_rows(data: bytes) -> tuple[list[str], list[list[Any]]]:
    """A table's column names and rows, from the JSON that `Table` writes."""
    content = json.loads(data)
    return content["columns"], [list(map(table_cell, row)) for row in content["data"]]


def table_cell(cell: Any) -> Any:
    if type(cell) is list:
        return list(map(table_cell, cell))
    if type(cell) is not dict:
        return cell
    if cell["type"] == "float":
        return float(cell["value"])
    if cell["type"] == "dict":
        return {key: table_cell(item) for key, item in cell["value"].items()}
    data = None if cell["data"] is None else base64.b64decode(cell["data"])
    return Attachment(
        cell["type"], cell["media_type"], data, cell["caption"], cell["path"], cell["size"], None, cell.get("stamp")
    )
