"""The logger that writes `progress.csv`, whose header grows with the keys."""

import csv
import io
import json
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from resultstore.core import values
from resultstore.core.constants import EXPR_PROGRESS_FILE
from resultstore.core.filecopies import replacing
from resultstore.core.masking import Masker
from resultstore.core.pickling import public
from resultstore.core.text import spreadsheet_safe
from resultstore.loggers.files import FileLogger, append, encoded, move_torn_tail, with_files
from resultstore.storage.names import CONFIG_PREFIX

# A wider header means copying the file. Copying is held to this rate, after a first few seconds' worth.
_COPIED_BYTES_A_SECOND = 4_000_000
_BURST_SECONDS = 5


@public
class CSVLogger(FileLogger):
    """Appends flattened results to `progress.csv`. At every moment the file is a table that can be read.

    A row is in the file when `on_result` returns, unless new keys are coming faster than the header can
    cheaply follow. Then rows wait for a later result, `flush`, `close` or the end of the program.

    Args:
        config: The trial's config, which is not written.
        logdir: The folder for the file, which is created.
    """

    def _init(self) -> None:
        super()._init()
        self._masker = Masker.of_process()
        self._table = _Table(self._folder / EXPR_PROGRESS_FILE)
        weakref.finalize(self, _flush_at_end, self._table, os.getpid())

    def on_result(self, result: Mapping[str, Any]) -> None:
        row = values.flatten(with_files(values.checked_result(result), self._folder))
        if isinstance(result.get("config"), Mapping):
            row |= self._masker.config({key: value for key, value in row.items() if key.startswith(CONFIG_PREFIX)})
        self._table.add(row)

    def flush(self) -> None:
        self._table.flush()

    def close(self) -> None:
        self._table.flush()


class _Table:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._columns: list[str] = []
        self._places: dict[str, int] = {}
        self._size = -1
        self._waiting: list[dict[str, Any]] = []
        self._next_copy = float("-inf")
        append(path, b"")
        self._follow_file()
        self._finish_last_row()

    def add(self, row: dict[str, Any]) -> None:
        with self._lock:
            self._waiting.append(row)
            may_copy = time.monotonic() >= self._next_copy
            if may_copy or len(self._waiting) == 1:
                self._write(may_copy)

    def flush(self) -> None:
        with self._lock:
            if self._waiting:
                self._write(may_copy=True)

    def _write(self, may_copy: bool) -> None:
        self._follow_file()
        if new := list(dict.fromkeys(key for row in self._waiting for key in row if key not in self._places)):
            self._places |= _places_of(new, self._columns)
            if missing := [key for key in new if key not in self._places]:
                if not may_copy:
                    return
                self._widen(missing)
        rows, self._waiting = self._waiting, []
        if self._columns:
            data = b"".join(map(self._row, rows))
            append(self._path, data)
            self._size += len(data)

    def _row(self, row: dict[str, Any]) -> bytes:
        cells = [""] * len(self._columns)
        for key, value in row.items():
            cells[self._places[key]] = _cell(value)
        return _line(cells)

    def _follow_file(self) -> None:
        """Read the header, if the file is not as this logger left it."""
        size = self._path.stat().st_size if self._path.exists() else 0
        if size != self._size:
            with open(self._path, "a+b") as file:
                file.seek(0)
                self._columns = _cells(next(_records(file), b""))
            self._places, self._size = {}, size

    def _finish_last_row(self) -> None:
        with open(self._path, "rb") as file:
            last = b"".join(deque(_records(file), maxlen=1))
        if _has_open_quote(last):
            move_torn_tail(self._path, last)
        elif last and not last.endswith(b"\n"):
            # Editors save a whole last row without its line end. Only commas outside quotes part cells.
            if b"".join(last.split(b'"')[::2]).count(b",") + 1 < len(self._columns):
                move_torn_tail(self._path, last)
            else:
                append(self._path, b"\r\n")

    def _widen(self, keys: list[str]) -> None:
        columns = [*self._columns, *map(_cell, keys)]
        padding = b"," * len(keys) + b"\r\n"
        # The old file is closed before it is replaced, as Windows requires.
        with replacing(self._path) as new, open(self._path, "rb") as old:
            records = _records(old)
            next(records, None)
            new.write(_line(columns))
            new.writelines(row + padding for record in records if (row := record.rstrip(b"\r\n")))
            size = new.tell()
        self._places |= {key: place for place, key in enumerate(keys, len(self._columns))}
        self._columns, self._size = columns, size
        self._next_copy = max(self._next_copy, time.monotonic() - _BURST_SECONDS) + size / _COPIED_BYTES_A_SECOND


def _flush_at_end(table: _Table, pid: int) -> None:
    """A forked child has a copy of the waiting rows, which are its parent's to write."""
    if os.getpid() == pid:
        table.flush()


def _places_of(keys: list[str], columns: list[str]) -> dict[str, int]:
    """Where a header has these keys: as they are, which is how other tools write them, or made safe."""
    places = {name: place for place, name in enumerate(columns)}
    return {key: places[name] for key in keys for name in (_cell(key), key) if name in places}


def _cell(value: Any) -> str:
    if isinstance(value, str):
        # Readers take a NUL for the end of the cell.
        return encoded(spreadsheet_safe(value).replace("\0", "\\x00")).decode()
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return "" if value is None else repr(value)


def _line(cells: list[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().encode()


def _cells(record: bytes) -> list[str]:
    return next(csv.reader(io.StringIO(record.decode("utf-8-sig", "replace"), newline="")), [])


def _has_open_quote(text: bytes) -> bool:
    return text.count(b'"') % 2 == 1


def _records(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Each row's own bytes. The csv module would give neither those, nor a cell of over 128 KiB."""
    parts, quoted = [], False
    for line in lines:
        parts.append(line)
        quoted ^= _has_open_quote(line)
        if not quoted:
            yield b"".join(parts)
            parts = []
    if parts:
        yield b"".join(parts)
