"""Export trials, results or logged rows as one table: CSV, JSON Lines, JSON or Parquet."""

import csv
import io
import itertools
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import reduce
from operator import or_
from pathlib import Path
from typing import IO, Any, NamedTuple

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
from resultstore.storage.chunks import results
from resultstore.storage.names import CONFIG_PREFIX, DIVERGED, TAG_PREFIX, frame_columns
from resultstore.storage.rows import StoredResult, key_names, live_results

_TIME = 16  # A kind of column, beside the store's kinds of value.
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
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


class Listing(NamedTuple):
    kinds: dict[str, int]  # Of each column, in order.
    rows: Iterator[dict[str, Any]]  # Without the values that were not logged.


def progress(chosen: Chosen) -> Listing:
    """The columns of `Store.progress`."""
    kinds = dict.fromkeys(chosen.keys or (), 0)
    kinds |= {key.name: key.kinds for key in logged_keys(chosen.selection) if chosen.keys is None or key.name in kinds}
    columns = frame_columns(kinds)

    def rows() -> Iterator[dict[str, Any]]:
        for trial in chosen.trials:
            which = {"experiment": chosen.selection.experiments[trial.experiment_id], "trial": trial.name}
            names = {at: columns[key] for at, key in chosen.names[trial.experiment_id].items() if key in columns}
            for result in results.live(chosen.selection.conn, trial.id, names):
                values = {names[position]: value for position, value in result.values.items() if position in names}
                if values or chosen.keys is None:
                    when = {"attempt": result.attempt, "step": result.step, "logged_at": _time(result.logged_at)}
                    yield which | when | values

    ours = {"experiment": TEXT, "trial": TEXT, "attempt": INT, "step": INT, "logged_at": _TIME}
    return Listing(ours | {columns[key]: held for key, held in kinds.items()}, rows())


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
    rows = (
        {"experiment": selection.experiments[trial.experiment_id], "trial": trial.name, "status": trial.status}
        | {"started_at": _time(trial.started_at), "updated_at": _time(trial.updated_at)}
        | {column: values[trial.id] for column, values in by_column.items() if trial.id in values}
        for trial in chosen.trials
    )
    kinds = {"experiment": TEXT, "trial": TEXT, "status": TEXT, "started_at": _TIME, "updated_at": _TIME}
    for column, values in by_column.items():
        kinds[column] = reduce(or_, (to_cell(value).kind for value in values.values()), 0)
    return Listing(kinds, rows)


def logged_rows(listing: RowListing) -> Listing:
    """The columns of `Store.table`."""
    by_row = (zip(*chunk.values(), strict=True) for chunk in listing.chunks())
    return Listing(listing.kinds, (dict(zip(listing.kinds, row, strict=True)) for some in by_row for row in some))


def write(listing: Listing, path: Path | None, format: str, permissions: Permissions) -> int:
    """Returns the number of rows."""
    count = itertools.count()
    counted = listing._replace(rows=(row for row, _ in zip(listing.rows, count, strict=False)))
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
    return next(count)


def _time(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def _as_text(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, list | dict):
        return json.dumps(json_safe(value), ensure_ascii=False)
    return str(json_safe(value) if type(value) is int else value)


@contextmanager
def _as_utf8(file: IO[bytes]) -> Iterator[IO[str]]:
    text = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
    try:
        yield text
    finally:
        text.detach()


def _write_csv(listing: Listing, file: IO[bytes], delimiter: str = ",") -> None:
    on_terminal = file.isatty()

    def cell(value: Any) -> Any:
        if value is None or type(value) is float:
            return value
        text = _as_text(value)
        # Python 3.10's csv cannot write a NUL.
        text = printable(text, keep_lines=True) if on_terminal else text.replace("\0", "\\x00")
        return spreadsheet_safe(text) if type(value) is str else text

    with _as_utf8(file) as text:
        writer = csv.writer(text, delimiter=delimiter)
        writer.writerow(map(cell, listing.kinds))
        writer.writerows(map(cell, map(row.get, listing.kinds)) for row in listing.rows)


def json_line(value: Any) -> str:
    """With NaN and the infinities as Python's `json` writes them."""
    try:
        return json.dumps(value, default=_as_text) + "\n"
    except ValueError:  # An integer with more digits than Python prints.
        return json.dumps(json_safe(value), default=_as_text) + "\n"


def _write_json_lines(listing: Listing, file: IO[bytes]) -> None:
    file.writelines(json_line(row).encode() for row in listing.rows)


def _write_json(listing: Listing, file: IO[bytes]) -> None:
    file.write(b"[")
    for number, row in enumerate(listing.rows):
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
                pa.array([None if (value := row.get(name)) is None else convert(value) for row in group], kind)
                for name, (kind, convert) in types.items()
            ]
            writer.write_batch(pa.record_batch(arrays, schema=schema))


def _row_group(listing: Listing) -> list[dict[str, Any]]:
    """As many rows as take a fixed room, be they wide or full of long text."""
    texts = [name for name, kinds in listing.kinds.items() if kinds & TEXT]
    group, cells = [], 0
    for row in listing.rows:
        group.append(row)
        cells += len(listing.kinds) + sum(len(value) for name in texts if isinstance(value := row.get(name), list))
        cells += sum(len(value) for name in texts if isinstance(value := row.get(name), str)) // 32
        if cells > _GROUP_CELLS:
            break
    return group


WRITERS: dict[str, Callable[[Listing, IO[bytes]], None]] = {
    "csv": _write_csv,
    "tsv": lambda listing, file: _write_csv(listing, file, "\t"),
    "jsonl": _write_json_lines,
    "json": _write_json,
    "parquet": _write_parquet,
}
