"""Export trials, results or logged rows as one table: CSV, JSON Lines, JSON or Parquet."""

import itertools
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache, reduce
from operator import or_
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
from sqlalchemy import Row

from resultstore.core.cells import BOOL, FLOAT, INT, TEXT, json_safe, to_cell
from resultstore.core.filecopies import replacing
from resultstore.core.text import printable, spreadsheet_safe
from resultstore.db.permissions import Permissions
from resultstore.errors import InvalidValueError, MissingExtraError
from resultstore.query.divergence import diverged
from resultstore.query.selection import Selection, logged_keys
from resultstore.query.tables.listing import RowListing
from resultstore.query.trials import config_values, last_values, tag_values, trial_rows
from resultstore.storage.names import CONFIG_PREFIX, DIVERGED, TAG_PREFIX, frame_columns
from resultstore.storage.rows import StoredResult, key_names, live_columns, live_results

_TIME = 16  # A kind of column, beside the store's kinds of value. It holds microseconds since 1970.
_to_json = msgspec.json.Encoder().encode
_GROUP_CELLS = 500_000


@dataclass
class Chosen:
    """The trials and keys to export."""

    selection: Selection
    trials: list[Row[Any]]
    keys: list[str] | None
    names: dict[int, dict[int, str]]  # Each experiment's chosen keys, by position.

    @classmethod
    def of(cls, selection: Selection, keys: list[str] | None) -> "Chosen":
        names = {id: key_names(selection.conn, id) for id in selection.experiments}
        if keys is not None:
            names = {id: {at: name for at, name in every.items() if name in keys} for id, every in names.items()}
        return cls(selection, trial_rows(selection), keys, names)

    def results(self, trial: Row[Any]) -> Iterator[tuple[StoredResult, dict[str, Any]]]:
        """The results that are not superseded and have a chosen key, each with its chosen values."""
        names = self.names[trial.experiment_id]
        for result in live_results(self.selection.conn, trial.id):
            values = {names[position]: value for position, value in result.values.items() if position in names}
            if values or self.keys is None:
                yield result, values


Page = Mapping[str, Sequence[Any]]  # Some rows, as columns. It lacks those that were not logged in them.


class Listing(NamedTuple):
    kinds: dict[str, int]  # Of each column, in order.
    pages: Iterator[Page]


def progress(chosen: Chosen) -> Listing:
    """The columns of `Store.progress`."""
    kinds = dict.fromkeys(chosen.keys or (), 0)
    kinds |= {key.name: key.kinds for key in logged_keys(chosen.selection) if chosen.keys is None or key.name in kinds}
    columns = frame_columns(kinds)

    def pages() -> Iterator[Page]:
        for trial in chosen.trials:
            which = {"experiment": chosen.selection.experiments[trial.experiment_id], "trial": trial.name}
            names = {at: columns[key] for at, key in chosen.names[trial.experiment_id].items() if key in columns}
            for found in live_columns(chosen.selection.conn, trial.id, names):
                values = {names[position]: column for position, column in found.columns.items() if position in names}
                if values or chosen.keys is None:
                    alike = {
                        name: [one] * len(found.seqs) for name, one in (*which.items(), ("attempt", found.attempt))
                    }
                    yield {**alike, "step": found.steps, "logged_at": found.times, **values}

    ours = {"experiment": TEXT, "trial": TEXT, "attempt": INT, "step": INT, "logged_at": _TIME}
    return Listing(ours | {columns[key]: held for key, held in kinds.items()}, pages())


def trials(chosen: Chosen) -> Listing:
    """The columns of `Store.trials`."""
    selection = chosen.selection
    by_column = {CONFIG_PREFIX + key: values for key, values in config_values(selection).items()}
    by_column |= {TAG_PREFIX + key: values for key, values in tag_values(selection).items()}
    last = last_values(selection)
    keys = list(last) if chosen.keys is None else chosen.keys
    by_column |= {column: last.get(key, {}) for key, column in frame_columns(keys, by_column).items()}
    ended_badly = diverged(selection)
    by_column[DIVERGED] = {trial.id: trial.id in ended_badly for trial in chosen.trials}
    pages = (
        {"experiment": [selection.experiments[trial.experiment_id]], "trial": [trial.name], "status": [trial.status]}
        | {"started_at": [trial.started_at], "updated_at": [trial.updated_at]}
        | {column: [values[trial.id]] for column, values in by_column.items() if trial.id in values}
        for trial in chosen.trials
    )
    kinds = {"experiment": TEXT, "trial": TEXT, "status": TEXT, "started_at": _TIME, "updated_at": _TIME}
    for column, values in by_column.items():
        kinds[column] = reduce(or_, (to_cell(value).kind for value in values.values()), 0)
    return Listing(kinds, pages)


def logged_rows(listing: RowListing) -> Listing:
    """The columns of `Store.table`."""
    return Listing(listing.kinds, listing.chunks())


def write(listing: Listing, path: Path | None, format: str, permissions: Permissions) -> int:
    """Returns the number of rows."""
    count = 0

    def pages() -> Iterator[Page]:
        nonlocal count
        for page in listing.pages:
            count += _length(page)
            yield page

    counted = listing._replace(pages=pages())
    if path is None:
        sys.stdout.flush()
        WRITERS[format](counted, sys.stdout.buffer)
    elif path.is_dir():
        raise InvalidValueError(f"{path} is a folder. Name a file, such as {path / f'results.{format}'}.")
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_pipe_or_device = path.exists() and not path.is_file()  # Written to in place, never replaced.
        with open(path, "wb") if is_pipe_or_device else replacing(path, permissions.narrowing) as file:
            WRITERS[format](counted, file)
    return count


def _length(page: Page) -> int:
    return len(next(iter(page.values())))


def _rows(listing: Listing) -> Iterator[dict[str, Any]]:
    for page in listing.pages:
        columns = (_times(column) if listing.kinds[name] == _TIME else column for name, column in page.items())
        yield from (dict(zip(page, row, strict=True)) for row in zip(*columns, strict=True))


def _times(microseconds: Sequence[int]) -> list[str]:
    return [f"{_second(at // 10**6)}.{at % 10**6:06}+00:00" for at in microseconds]


@lru_cache(maxsize=1)
def _second(since_1970: int) -> str:
    return (datetime(1970, 1, 1) + timedelta(seconds=since_1970)).isoformat()


def _floats(numbers: Sequence[float]) -> list[str]:
    """As `repr` gives them, in a fifth of the time. JSON has the same digits, and spells only some otherwise."""
    whole = _to_json(numbers)[1:-1].decode()
    if "e" in whole or "n" in whole or "0.0000" in whole:
        pairs = zip(numbers, whole.split(","), strict=True)
        return [text if 1e-4 <= abs(number) < 1e15 else repr(number) for number, text in pairs]
    return whole.split(",")


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(json_safe(value), ensure_ascii=False)
    return str(json_safe(value) if type(value) is int else value)


def _write_csv(listing: Listing, file: IO[bytes], delimiter: str = ",") -> None:
    """Only text is quoted here, where the `csv` module would look at every digit and take half as long again."""
    on_terminal, needs_quotes = file.isatty(), re.compile(f'[{delimiter}"\r\n]').search

    def cell(value: Any) -> str:
        if value is None or type(value) is float:
            return "" if value is None else repr(value)
        text = _as_text(value)
        # Python 3.10's csv cannot read a NUL.
        text = printable(text, keep_lines=True) if on_terminal else text.replace("\0", "\\x00")
        text = spreadsheet_safe(text) if type(value) is str else text
        return '"' + text.replace('"', '""') + '"' if needs_quotes(text) else text

    def cells(page: Page, name: str) -> Iterable[str]:
        if (column := page.get(name)) is None:
            return itertools.repeat("")
        if listing.kinds[name] == _TIME:
            return _times(column)
        types = set(map(type, column)) if len(column) > 1 else None
        if types == {float}:
            return _floats(column)
        if types in ({str}, {int}) and column.count(column[0]) == len(column):
            return [cell(column[0])] * len(column)
        return map(str if types == {int} and listing.kinds[name] == INT else cell, column)

    def write_lines(lines: Iterable[Iterable[str]]) -> None:
        file.write("\r\n".join([*map(delimiter.join, lines), ""]).encode(errors="backslashreplace"))

    write_lines([map(cell, listing.kinds)])
    for page in listing.pages:
        write_lines(zip(*(cells(page, name) for name in listing.kinds), strict=False))


def json_line(value: Any) -> str:
    """With NaN and the infinities as Python's `json` writes them."""
    try:
        return json.dumps(value, default=_as_text) + "\n"
    except ValueError:  # An integer with more digits than Python prints.
        return json.dumps(json_safe(value), default=_as_text) + "\n"


def _write_json_lines(listing: Listing, file: IO[bytes]) -> None:
    file.writelines(json_line(row).encode() for row in _rows(listing))


def _write_json(listing: Listing, file: IO[bytes]) -> None:
    file.write(b"[")
    for number, row in enumerate(_rows(listing)):
        file.write((",\n" if number else "\n").encode() + json_line(json_safe(row))[:-1].encode())
    file.write(b"\n]\n")


def _write_parquet(listing: Listing, file: IO[bytes]) -> None:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise MissingExtraError.of("Export to Parquet", "parquet") from None

    def utf8(value: Any) -> str:
        return _as_text(value).encode(errors="backslashreplace").decode()

    def type_of(kinds: int) -> tuple[Any, Callable[[Any], Any]]:
        if kinds & TEXT:
            return pa.string(), utf8
        exact = {INT: pa.int64(), BOOL: pa.bool_(), _TIME: pa.timestamp("us", "UTC")}
        if kinds in exact:
            return exact[kinds], lambda value: value
        return pa.float64(), lambda value: value if type(value) is float else to_cell(value).value

    types = {name: type_of(kinds or FLOAT) for name, kinds in listing.kinds.items()}
    schema = pa.schema([(utf8(name), kind) for name, (kind, _) in types.items()])
    with pq.ParquetWriter(file, schema) as writer:
        while group := _row_group(listing):
            arrays = [
                pa.array([None if value is None else convert(value) for value in _joined(group, name)], kind)
                for name, (kind, convert) in types.items()
            ]
            writer.write_batch(pa.record_batch(arrays, schema=schema))


def _row_group(listing: Listing) -> list[Page]:
    """As many rows as take a fixed room, be they wide or full of long text."""
    group, cells = [], 0
    for page in listing.pages:
        group.append(page)
        texts = [value for name, column in page.items() if listing.kinds[name] & TEXT for value in column]
        cells += len(listing.kinds) * _length(page) + sum(len(value) for value in texts if isinstance(value, list))
        cells += sum(len(value) for value in texts if isinstance(value, str)) // 32
        if cells > _GROUP_CELLS:
            break
    return group


def _joined(pages: Sequence[Page], name: str) -> Iterator[Any]:
    return itertools.chain.from_iterable(page.get(name) or [None] * _length(page) for page in pages)


WRITERS: dict[str, Callable[[Listing, IO[bytes]], None]] = {
    "csv": _write_csv,
    "tsv": lambda listing, file: _write_csv(listing, file, "\t"),
    "jsonl": _write_json_lines,
    "json": _write_json,
    "parquet": _write_parquet,
}
