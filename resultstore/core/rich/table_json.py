"""A table's bytes: `{"columns":[...],"data":[[...],...]}`, written and read a few rows at a time.

`"id"` stands between the two where the ids are in a column of another name. A cell that JSON cannot hold is an object,
whose `type` is `float`, `dict` or the kind of a rich value. Equal tables have equal bytes, those of Python's own
`json`, so a store can keep only the rows and still give the bytes that have the table's SHA-256.
"""

import base64
import codecs
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import msgspec

from resultstore.core import scalars
from resultstore.core.attachments import MAX_BYTES, Attachment
from resultstore.core.rich.image import Image, is_figure, is_picture
from resultstore.core.rich.inputs import check_size
from resultstore.errors import LimitError

ID = "id"
END = b"]}"

_START, _ROWS = b'{"columns":[', b',"data":['
_READ_BYTES = 2**19
_MAX_DEPTH = 32
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_encode = msgspec.json.Encoder().encode
_decode_row = json.JSONDecoder().raw_decode


def header(names: Sequence[str], id: str | None) -> bytes:
    return _dumps({"columns": names} if id in (None, ID) else {"columns": names, "id": id})[:-1] + _ROWS


def named_in(header: bytes) -> tuple[list[str], str]:
    """The columns, and the name of the column that has the ids if there is one."""
    content = json.loads(header + END)
    return content["columns"], content.get("id", ID)


def rows_json(columns: Sequence[Sequence[Any]], count: int) -> bytes:
    """`count` rows, with commas between them."""
    cells = [one if _AS_THEY_ARE.issuperset(map(type, one)) else [_cell(value, 0) for value in one] for one in columns]
    text = _dumps(list(zip(*cells, strict=True)) if cells else [()] * count)[1:-1]
    for cell in (cell for column in cells for cell in column) if len(text) > MAX_BYTES else ():
        if type(cell) is str and len(cell) > MAX_BYTES:
            check_size(len(cell), "A table's cell")
    return text


def read_header(file: IO[bytes]) -> bytes:
    """Raises `ValueError` for what is no table."""
    file.seek(0)
    read = file.read(len(_START))
    while read.startswith(_START) and (more := file.read(max(len(read), 1000))):
        if (end := (read := read + more).find(_ROWS)) >= 0:
            return read[: end + len(_ROWS)]
    raise ValueError("no header")


def read_rows(file: IO[bytes], offset: int, width: int) -> Iterator[tuple[list[list[Any]], int]]:
    """The rows from a byte on, some at a time, with the byte after them. The last of these is the table's size."""
    size = _READ_BYTES
    while True:
        file.seek(offset)
        data = file.read(size)
        text, rows, end = codecs.utf_8_decode(data)[0], [], 0
        try:
            while text[end : end + 1] != "]":
                row, after = _decode_row(text, end + text.startswith(",", end))
                if type(row) is not list or len(row) != width:
                    raise ValueError("no row")
                rows.append(row)
                end = after
        except json.JSONDecodeError:
            if len(data) < size:
                raise
        offset += len(text[:end].encode())
        if text.startswith("]", end):
            yield rows, offset + len(END)
            return
        if rows:
            yield rows, offset
        else:
            size *= 2


def _dumps(content: Any) -> bytes:
    try:
        return _encode(content)
    except UnicodeEncodeError:
        # A lone surrogate is written as JSON's own escape. Reading joins two that form a pair, so that is done first.
        plain = json.loads(json.dumps(content, default=lambda number: float(bytes(number))))
        return json.dumps(plain, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def _cell(value: Any, depth: int) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, float):
        if 1e-4 <= abs(value) < 1e16 or not value:
            return float(value)
        # msgspec spells an exponent in its own way.
        text = json.dumps(value)
        return msgspec.Raw(text.encode()) if math.isfinite(value) else {"type": "float", "value": text}
    if depth > _MAX_DEPTH:
        raise LimitError(f"A table's cell is nested deeper than the limit of {_MAX_DEPTH} levels. Flatten it.")
    if isinstance(value, list | tuple):
        return [_cell(item, depth + 1) for item in value]
    if is_picture(value) or is_figure(value):
        value = Image(value)
    if isinstance(value, Attachment):
        check_size((value.sha256 and value.size) or 0, "A table's cell")
        data = None if value.sha256 is None else base64.b64encode(value.read()).decode()
        about = {"media_type": value.media_type, "caption": value.caption, "path": value.path, "size": value.size}
        return {"type": value.kind, **about, "data": data} | ({"stamp": value.stamp} if value.stamp else {})
    if isinstance(value, Mapping):
        return {"type": "dict", "value": {scalars.key_text(key): _cell(item, depth + 1) for key, item in value.items()}}
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    plain = scalars.unpacked(value)
    return scalars.key_text(value) if plain is value else _cell(plain, depth + 1)
