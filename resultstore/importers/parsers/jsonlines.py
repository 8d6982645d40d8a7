"""The one reader of JSON Lines."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec import DecodeError
from msgspec.json import Decoder

from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.runs import Bookmark
from resultstore.importers.parsers.tables import Record

_NO_OBJECT = "not a JSON object."
# Several times quicker than Python's decoder, which gets the lines that this one refuses, such as those with NaN.
_strict_object: Callable[[str], Any] = Decoder(dict).decode


def json_records(path: Path, diagnostics: Diagnostics, bookmark: Bookmark | None = None) -> Iterator[Record]:
    """One object a line, with NaN as Python writes it; or, once an editor has laid it out, one object or a list."""
    start = files.first_line(path)
    if start == "{" or (start.startswith("[") and start[1:].lstrip()[:1] in ("", "{")):
        yield from _document(path, diagnostics)
        return
    position = (bookmark or Bookmark()).position(path)
    for number, line in enumerate(files.lines(path, diagnostics, position), position.line + 1):
        try:
            record = _strict_object(line)
        except (DecodeError, UnicodeError, RecursionError):
            record = _lenient_object(line)
            if isinstance(record, str):
                diagnostics.skip(path, record, number)
        if isinstance(record, dict):
            yield number, record


def _lenient_object(line: str) -> dict[str, Any] | str | None:
    """The line's object, or why it has none; None if it is blank."""
    if not (text := line.strip("\0\x1a\ufeff \t\n")):
        return None
    try:
        record = json.loads(text)
    except RecursionError:
        return files.TOO_DEEP
    except ValueError:
        if not line.endswith("\n"):
            return files.TORN
        return "not valid JSON." if files.is_utf8(line) else files.NOT_UTF8
    if not files.is_utf8(line):
        return files.NOT_UTF8
    return record if isinstance(record, dict) else _NO_OBJECT


def _document(path: Path, diagnostics: Diagnostics) -> Iterator[Record]:
    loaded = files.read_json(path)
    for number, record in enumerate(loaded if isinstance(loaded, list) else [loaded], 1):
        if isinstance(record, dict):
            yield number, record
        else:
            diagnostics.skip(path, f"holds an item that is {_NO_OBJECT}")
