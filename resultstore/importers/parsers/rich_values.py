"""Make rich values of the files and descriptions that a log holds."""

import mimetypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import ValidationError, convert

from resultstore.core.attachments import MAX_BYTES, Attachment
from resultstore.core.references import stamp_of
from resultstore.core.rich.table import Table
from resultstore.core.values import flatten
from resultstore.errors import ResultStoreError
from resultstore.importers.parsers.cells import MISSING
from resultstore.importers.parsers.diagnostics import Diagnostics

_SHOWN = ("image", "audio", "video")
_UNKNOWN = "application/octet-stream"
# Python's own table, not the machine's, so that every machine stores the same.
_TYPES = mimetypes.MimeTypes().types_map[True] | {".webp": "image/webp", ".wav": "audio/wav", ".ogg": "audio/ogg"}


class LeftOutError(Exception):
    """A rich value cannot be read. The message names no value, so that equal causes are reported once."""


def inside(folder: Path, name: str) -> Path:
    """The file that a log names. Neither `..`, a whole path nor a link may lead out of the folder."""
    if "\0" in name:
        raise LeftOutError("names files that are not there, so those values were left out.")
    path = Path(os.path.realpath(folder / name.replace("\\", "/")))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise LeftOutError("names files outside the run's folder, so those values were left out.")
    if not os.path.isfile(path):
        raise LeftOutError("names files that are not there, so those values were left out.")
    return path


def attached(folder: Path, name: str, caption: object = None, kind: str | None = None) -> Attachment:
    """A copy of a file in the folder, or a reference to one that is too large."""
    path = inside(folder, name)
    try:
        if path.stat().st_size > MAX_BYTES:
            size, stamp = stamp_of(path)
            text = None if caption is None else str(caption)
            return Attachment("file", _media_type(path.name), None, text, str(path), size, stamp=stamp)
        return attachment_of(path.read_bytes(), path.name, caption, kind)
    except OSError as error:
        raise LeftOutError(f"names files that cannot be read ({error.strerror}).") from None


def attachment_of(data: bytes, name: str, caption: object = None, kind: str | None = None) -> Attachment:
    """A copy has no path, so that it is the same value once its folder has moved."""
    media_type, text = _media_type(name), None if caption is None else str(caption)
    if (family := media_type.partition("/")[0]) in _SHOWN:
        return Attachment(kind or family, media_type, data, text)
    return Attachment("file", media_type, data, text or Path(name).name)


def _media_type(name: str) -> str:
    return _TYPES.get(Path(name).suffix.lower(), _UNKNOWN)


def table_of(rows: Any, columns: Any = None) -> Attachment:
    return Table(convert(rows, list[list[Any] | dict[str, Any]]), convert(columns, list[Any] | None))


def or_missing(make: Callable[[], Any], path: Path, diagnostics: Diagnostics) -> Any:
    """The result of `make`, or `MISSING` with a diagnostic, so that a bad rich value does not cost its row."""
    try:
        return make()
    except LeftOutError as error:
        diagnostics.skip(path, str(error))
    except (ResultStoreError, ValidationError, ValueError, OverflowError):
        diagnostics.skip(path, "has rich values that are damaged or past a limit, so those were left out.")
    return MISSING


def with_rich_values(
    record: dict[str, Any], rich: Callable[[dict[str, Any]], Any], path: Path, diagnostics: Diagnostics
) -> dict[str, Any]:
    """A record's flat values, where `rich` makes the value of each object that has a `_type`."""

    def converted(value: Any) -> Any:
        if type(value) is list:
            return [one for one in map(converted, value) if one is not MISSING]
        if type(value) is not dict:
            return value
        if type(value.get("_type")) is str:
            return or_missing(lambda: rich(value), path, diagnostics)
        return entries(value) or (MISSING if value else value)

    def entries(mapping: dict[str, Any]) -> dict[str, Any]:
        return {key: one for key, value in mapping.items() if (one := converted(value)) is not MISSING}

    try:
        return flatten(entries(record))
    except (ResultStoreError, RecursionError):
        diagnostics.skip(path, "has results that are too large or too deeply nested, so those were left out.")
        return {}
