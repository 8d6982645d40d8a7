"""Rows and columns, stored as JSON: `{"columns": [...], "data": [[...], ...]}`.

A cell that JSON cannot hold is an object, whose `type` is `float`, `dict` or the kind of a rich value.
"""

import base64
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from resultstore.core import scalars
from resultstore.core.attachments import Attachment
from resultstore.core.containers import is_a
from resultstore.core.pickling import public
from resultstore.core.rich.image import Image, is_figure, is_picture
from resultstore.core.rich.inputs import caption_text, check_size
from resultstore.errors import InvalidTypeError, InvalidValueError, LimitError

MAX_CELLS = 2_000_000

_MAX_DEPTH = 32
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})


@public
class Table(Attachment):
    """Rows and columns, stored as JSON. A cell may be an `Image` or another rich value.

    Args:
        data: A DataFrame, rows (lists or dicts) or a dict of columns.
        columns: The names for rows that are lists; otherwise the columns to keep.
        caption: Text to show with it.

    Raises:
        InvalidValueError: The lengths differ, a column is unknown, or the table is past the limit of cells or bytes.
    """

    def __init__(self, data: Any, columns: Iterable[object] | None = None, caption: object = None) -> None:
        if isinstance(columns, str):
            raise InvalidTypeError(f"columns must be a list of names, such as [{columns!r}].")
        names, rows = _rows(data, None if columns is None else list(columns))
        _check_cells(len(rows), len(names))
        for number, row in enumerate(rows):
            if len(row) != len(names):
                raise InvalidValueError(f"Row {number} of the table has {len(row)} cells for {len(names)} columns.")
        content = {"columns": list(map(_name, names)), "data": [[_cell(value, 0) for value in row] for row in rows]}
        # A lone surrogate is written as JSON's own escape.
        text = json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
        check_size(len(text), "The table")
        super().__init__("table", "application/json", text, caption_text(caption))


def is_frame(value: object) -> bool:
    return is_a(value, "pandas", "DataFrame")


def _rows(data: Any, columns: list[Any] | None) -> tuple[list[Any], list[Any]]:
    if is_frame(data):
        return _rows_of_frame(data, columns)
    if isinstance(data, Mapping):
        _check_known(columns or [], data)
        names = list(data) if columns is None else columns
        held = [_listed(data[name], f"Column {name!r}") for name in names]
        if len(lengths := set(map(len, held))) > 1:
            raise InvalidValueError(f"The table's columns differ in length, from {min(lengths)} to {max(lengths)}.")
        return names, list(zip(*held, strict=True))
    rows = _listed(data, "A table's data")
    if rows and all(isinstance(row, Mapping) for row in rows):
        known = dict.fromkeys(name for row in rows for name in row)
        _check_known(columns or [], known)
        names = list(known) if columns is None else columns
        _check_cells(len(rows), len(names))
        return names, [[row.get(name) for name in names] for row in rows]
    if columns is None and not rows:
        raise InvalidValueError("The table has no rows and no columns. For an empty one, give its columns.")
    columns = getattr(rows[0], "_fields", None) if columns is None else columns
    rows = [_listed(row, f"Row {number} of the table") for number, row in enumerate(rows)]
    return list(range(len(rows[0])) if columns is None else columns), rows


def _rows_of_frame(frame: Any, columns: list[Any] | None) -> tuple[list[Any], list[Any]]:
    _check_known(columns or [], frame.columns)
    frame = frame if columns is None else frame[columns]
    _check_cells(*frame.shape)
    # An index that only numbers the rows says nothing.
    if any(name is not None for name in frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    return list(frame.columns), list(frame.itertuples(index=False, name=None))


def _listed(items: Any, what: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable) or getattr(items, "ndim", 1) == 0:
        raise InvalidTypeError(f"{what} must be a list, not {type(items).__name__}. Table takes a DataFrame or rows.")
    _check_cells(math.prod(getattr(items, "shape", ())), 1)
    return list(items.tolist() if hasattr(items, "tolist") else items)


def _check_known(columns: list[Any], known: Any) -> None:
    if missing := [name for name in columns if name not in known]:
        raise InvalidValueError(f"The table's data has no column {missing[0]!r}. It has {list(known)[:20]}.")


def _check_cells(rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise LimitError(
            f"A table of {rows * columns:,} cells is past the limit of {MAX_CELLS:,}. Save it, and log it as a File."
        )


def _name(column: object) -> str:
    parts = column if isinstance(column, tuple) else (column,)
    return "/".join(filter(None, map(scalars.key_text, parts)))


def _cell(value: Any, depth: int) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"type": "float", "value": json.dumps(value)}
    if depth > _MAX_DEPTH:
        raise LimitError(f"A table's cell is nested deeper than the limit of {_MAX_DEPTH} levels. Flatten it.")
    if is_picture(value) or is_figure(value):
        value = Image(value)
    if isinstance(value, Attachment):
        check_size((value.sha256 and value.size) or 0, "A table's cell")
        data = None if value.sha256 is None else base64.b64encode(value.read()).decode()
        about = {"media_type": value.media_type, "caption": value.caption, "path": value.path, "size": value.size}
        return {"type": value.kind, **about, "data": data} | ({"stamp": value.stamp} if value.stamp else {})
    if isinstance(value, Mapping):
        return {"type": "dict", "value": {scalars.key_text(key): _cell(item, depth + 1) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_cell(item, depth + 1) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    plain = scalars.unpacked(value)
    return scalars.key_text(value) if plain is value else _cell(plain, depth + 1)
