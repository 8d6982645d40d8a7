"""Rows and columns, from the shapes in which users have them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from resultstore.core import filecopies, scalars
from resultstore.core.attachments import MAX_BYTES, MORE_ROWS, Attachment
from resultstore.core.containers import is_a
from resultstore.core.pickling import public
from resultstore.core.rich import table_json
from resultstore.core.rich.inputs import caption_text
from resultstore.errors import InvalidTypeError, InvalidValueError, LimitError

MAX_ROWS, MAX_CELLS = 10_000_000, 50_000_000

_CELLS_AT_ONCE = 10_000

_Columns = tuple[list[Any], Sequence[Sequence[Any]], int]  # The names, each one's cells, and the number of rows.


@public
class Table(Attachment):
    """Rows and columns, which SQL can read. A cell may be an `Image` or another rich value.

    Args:
        data: A DataFrame, rows (lists or dicts) or a dict of columns.
        columns: The names for rows that are lists; otherwise the columns to keep.
        caption: Text to show with it.
        id: The column that says which example a row is. Default: the column `id`, else the row's place.

    Raises:
        InvalidValueError: The lengths differ, a column is unknown, or the table is past a limit.
    """

    def __init__(
        self, data: Any, columns: Iterable[object] | None = None, caption: object = None, *, id: object = None
    ) -> None:
        if isinstance(columns, str):
            raise InvalidTypeError(f"columns must be a list of names, such as [{columns!r}].")
        given, cells, count = _columns(data, None if columns is None else list(columns))
        names, id_name = list(map(_name, given)), None if id is None else _name(id)
        _check_known([] if id is None else [id_name], names)
        pieces = [table_json.header(names, id_name), *_pieces(cells, count), table_json.END]
        super().__init__("table", "application/json", None, caption_text(caption))
        if (size := sum(map(len, pieces))) > MAX_BYTES:
            with suppress(OSError):
                self.hold(filecopies.Staged(lambda file: file.writelines(pieces)))
        if self.staged is None:
            self.data, self.size = b"".join(pieces), size


def is_frame(value: object) -> bool:
    return is_a(value, "pandas", "DataFrame")


def as_more_rows(table: Attachment) -> Attachment:
    """The same rows, to go on from those that their key has at earlier steps."""
    more = Attachment.__new__(Attachment)
    vars(more).update(vars(table), media_type=MORE_ROWS)
    return more


def rows_to_add(
    key: str, rows: Any, columns: Iterable[object] | None, id: object, id_columns: dict[str, object]
) -> Attachment | None:
    """What `add_rows` is given, as a table. None for no rows. `id_columns` remembers each key's `id` for a logger."""
    if isinstance(rows, Attachment) and rows.kind == "table":
        if columns is not None or id is not None:
            raise InvalidValueError("A Table has its columns and its id already. Give them to Table(...) instead.")
        return rows
    id = id_columns.get(key) if id is None else id
    if isinstance(rows, Mapping) and not all(map(_is_list, rows.values())):
        ids: Any = rows.get(table_json.ID if id is None else id)
        if _is_list(ids):  # One value then stands for every row.
            rows = {name: cells if _is_list(cells) else [cells] * len(ids) for name, cells in rows.items()}
        else:
            rows = [rows]
    elif isinstance(rows, Iterator):
        rows = _listed(rows, "rows")
    if type(rows) in (list, tuple, dict) and not rows:
        return None
    table, id_columns[key] = Table(rows, columns, id=id), id
    return table


def _pieces(columns: Sequence[Sequence[Any]], count: int) -> Iterator[bytes]:
    size = max(_CELLS_AT_ONCE // (len(columns) or 1), 1)
    for start in range(0, count, size):
        if start:
            yield b","
        yield table_json.rows_json([cells[start : start + size] for cells in columns], min(size, count - start))


def _columns(data: Any, columns: list[Any] | None) -> _Columns:
    if type(data) is not list and is_frame(data):
        return _columns_of_frame(data, columns)
    if isinstance(data, Mapping):
        _check_known(columns or [], data)
        names = list(data) if columns is None else columns
        held = [_listed(data[name], f"Column {name!r}") for name in names]
        if len(lengths := set(map(len, held))) > 1:
            raise InvalidValueError(f"The table's columns differ in length, from {min(lengths)} to {max(lengths)}.")
        _check_cells(count := max(lengths, default=0), len(names))
        return names, held, count
    rows = _listed(data, "A table's data")
    kinds = set(map(type, rows))
    if rows and all(issubclass(kind, Mapping) for kind in kinds):
        known = dict.fromkeys(itertools.chain.from_iterable(rows))
        _check_known(columns or [], known)
        names = list(known) if columns is None else columns
        _check_cells(len(rows), len(names))
        return names, [[row.get(name) for row in rows] for name in names], len(rows)
    if columns is None and not rows:
        raise InvalidValueError("The table has no rows and no columns. For an empty one, give its columns.")
    columns = getattr(rows[0], "_fields", None) if columns is None else columns
    if not kinds <= {list, tuple}:
        rows = [_listed(row, f"Row {number} of the table") for number, row in enumerate(rows)]
    names = list(range(len(rows[0])) if columns is None else columns)
    _check_cells(len(rows), len(names))
    for number, row in enumerate(rows):
        if len(row) != len(names):
            raise InvalidValueError(f"Row {number} of the table has {len(row)} cells for {len(names)} columns.")
    return names, [[row[at] for row in rows] for at in range(len(names))], len(rows)


def _columns_of_frame(frame: Any, columns: list[Any] | None) -> _Columns:
    _check_known(columns or [], frame.columns)
    frame = frame if columns is None else frame[columns]
    _check_cells(*frame.shape)
    # An index that only numbers the rows says nothing.
    if any(name is not None for name in frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    return list(frame.columns), [cells.tolist() for _, cells in frame.items()], len(frame)


def _is_list(items: Any) -> bool:
    return (
        isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping) and getattr(items, "ndim", 1) > 0
    )


def _listed(items: Any, what: str) -> list[Any]:
    if type(items) is list:
        return items
    if not _is_list(items):
        raise InvalidTypeError(f"{what} must be a list, not {type(items).__name__}. Table takes a DataFrame or rows.")
    _check_cells(1, math.prod(getattr(items, "shape", ())))
    return list(items.tolist() if hasattr(items, "tolist") else itertools.islice(items, MAX_ROWS + 1))


def _check_known(columns: list[Any], known: Any) -> None:
    if missing := [name for name in columns if name not in known]:
        raise InvalidValueError(f"The table's data has no column {missing[0]!r}. It has {list(known)[:20]}.")


def _check_cells(rows: int, columns: int) -> None:
    for count, limit, what in (rows * columns, MAX_CELLS, "cells"), (rows, MAX_ROWS, "rows"):
        if count > limit:
            raise LimitError(
                f"A table of {count:,} {what} is past the limit of {limit:,}. Log it in parts, with add_rows."
            )


def _name(column: object) -> str:
    if type(column) is str:
        return column
    parts = column if isinstance(column, tuple) else (column,)
    return "/".join(filter(None, map(scalars.key_text, parts)))
