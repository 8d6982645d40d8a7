"""The one reader of JSON Lines."""

import json
from collections.abc import Iterator
from pathlib import Path

from resultstore.importers.readers import files
from resultstore.importers.readers.remarks import Remarks
from resultstore.importers.readers.tables import Record

_NO_OBJECT = "not a JSON object."


def json_records(path: Path, remarks: Remarks) -> Iterator[Record]:
    """One object a line, with NaN as Python writes it; or, once an editor has laid it out, one object or a list."""
    start = files.first_line(path)
    if start == "{" or (start.startswith("[") and start[1:].lstrip()[:1] in ("", "{")):
        yield from _document(path, remarks)
        return
    for number, line in enumerate(files.lines(path, remarks), 1):
        if not (text := line.strip("\0\x1a\ufeff \t\n")):
            continue
        try:
            record = json.loads(text)
            fault = None if isinstance(record, dict) else _NO_OBJECT
        except RecursionError:
            fault = files.TOO_DEEP
        except ValueError:
            fault = "not valid JSON." if line.endswith("\n") else files.TORN
        if not files.is_utf8(line) and fault != files.TORN:
            fault = files.NOT_UTF8
        if fault:
            remarks.skip(path, fault, number)
        else:
            yield number, record


def _document(path: Path, remarks: Remarks) -> Iterator[Record]:
    loaded = files.read_json(path)
    for number, record in enumerate(loaded if isinstance(loaded, list) else [loaded], 1):
        if isinstance(record, dict):
            yield number, record
        else:
            remarks.skip(path, f"holds an item that is {_NO_OBJECT}")
