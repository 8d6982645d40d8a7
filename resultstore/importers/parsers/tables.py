"""The one reader of delimited tables, as programs write them and as people save them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from resultstore.importers.parsers import files
from resultstore.importers.parsers.cells import EITHER_MARK, MISSING, WITH_MARK, cell_value, local_number, number
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.runs import Bookmark, Position

NO_LINE_END = "has no final line end. If its writer was cut off, check the last value."

_DELIMITERS = ",\t;|"
_HEAD_LINES, _HEAD_SIZE = 60, 2**20
_NEARLY_NUMBER = re.compile(r"[-+($€£]{0,2}\d[\d.,]{0,40}(?:[)-]| ?%| [^\W\d]{1,5}|[eE][-+]?)")
_UNIT = re.compile(r"[-%]|[(\[].{0,12}[)\]]|n/a|[mµn]?s|sec|min|h|[KMG]i?B")

Record = tuple[int, dict[str, Any]]  # With its line's number.
RecordReader = Callable[[Path, Diagnostics, Bookmark], Iterator[Record]]


class _Cells(NamedTuple):
    line: int
    last_line: int
    cells: list[str]
    ended: bool  # Whether a line end follows the row.
    in_quotes: bool  # Whether the file ends inside one of its quoted cells.


class Table:
    """Finds the delimiter and the header on opening. `names` is empty for a file with nothing in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # The limit is the process's, and its default is under what one list in a Ray result takes.
        csv.field_size_limit(max(csv.field_size_limit(), files.MAX_LINE))
        head = self._head()
        # Whether more rows can change how these are read.
        self._is_settled = len(head) == _HEAD_LINES or (len(head) > 2 and sum(map(len, head)) > _HEAD_SIZE)
        marks = [mark for mark in _DELIMITERS if mark == "," or any(mark in line for line in head)]
        self.delimiter, self._header_line, self.names = ",", 0, list[str]()
        if found := [(*header, mark) for mark in marks for header in _headers(head, mark)]:
            _, header, self.delimiter = max(found, key=lambda candidate: candidate[0])
            self._header_line, self.names = header.last_line, _names(header.cells)
        elif any(line.strip() and not line.startswith("#") for line in head):
            raise BadFileError(path, "has no header. Put a line that names the columns above the first row.")

    def records(
        self,
        diagnostics: Diagnostics,
        is_text: Callable[[str], bool] = lambda _: False,
        bookmark: Bookmark | None = None,
    ) -> Iterator[Record]:
        """Each row's values by name, without the blank ones. Columns that are `is_text` stay as written."""
        bookmark = bookmark or Bookmark()
        position = bookmark.position(self.path)
        names, is_first = bookmark.kept.get(f"header of {self.path}", (self.names, True))
        readers = self._readers(names, is_text, diagnostics)
        for row in self._body(diagnostics, position):
            self._is_settled &= not row.in_quotes
            cells = row.cells
            if cells[0].startswith("#") and len(cells) < len(names):
                continue
            if _is_header(cells, names):
                names = _names(cells)
                readers = self._readers(names, is_text, diagnostics)
            elif fault := _fault(row, len(names)):
                diagnostics.skip(self.path, fault, row.line, row.last_line)
            elif is_first and _are_units(cells):
                diagnostics.skip(self.path, "units, not a result.", row.line)
            else:
                if not row.ended:
                    diagnostics.note(self.path, NO_LINE_END)
                is_first = False
                values = {
                    name: value
                    for name, read, cell in zip(names, readers, cells, strict=False)
                    if cell and (value := read(cell)) is not MISSING
                }
                yield row.line, values
        bookmark.kept[f"header of {self.path}"] = names, is_first
        position.is_exact &= self._is_settled

    def _readers(
        self, names: list[str], is_text: Callable[[str], bool], diagnostics: Diagnostics
    ) -> list[Callable[[str], Any]]:
        notes = [reason for path, reason in diagnostics.notes if path == self.path]
        doubtful = {name for name in names for reason in notes if reason.startswith(f"{name!r} has cells")}

        def read(name: str, cell: str) -> Any:
            value = self._value(cell)
            if type(value) is str and name not in doubtful and _NEARLY_NUMBER.fullmatch(cell):
                doubtful.add(name)
                reason = f"{name!r} has cells such as {cell!r}, which are no plain numbers and stay text."
                diagnostics.note(self.path, reason)
            return value

        return [str if is_text(name) else partial(read, name) for name in names]

    def _value(self, cell: str) -> Any:
        value = cell_value(cell)
        if type(value) is str:
            if not (WITH_MARK[","].fullmatch(cell) or WITH_MARK["."].fullmatch(cell)):
                return value
            if self._decimal_mark is None and EITHER_MARK.fullmatch(cell):
                raise BadFileError(
                    self.path,
                    f"the comma in {cell!r} may mark decimals or thousands, and no other number tells which. "
                    "Save the file with decimal points and no thousands separators.",
                )
            found = local_number(cell, self._decimal_mark or ".")
            return value if found is None else found
        if self.delimiter == ";" and type(value) is float and EITHER_MARK.fullmatch(cell):
            return local_number(cell, self._decimal_mark or ".")
        return value

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The mark that most of the file's unambiguous numbers use."""
        votes = Counter[str]()
        for row in self._body(Diagnostics(), Position()):
            for cell in row.cells:
                fitting = [mark for mark, pattern in WITH_MARK.items() if pattern.fullmatch(cell)]
                if len(fitting) == 1:
                    votes[fitting[0]] += 1
            if votes.total() > 10_000:
                break
        self._is_settled &= bool(votes)
        return max(".,", key=votes.__getitem__) if votes else None

    def _body(self, diagnostics: Diagnostics, position: Position) -> Iterator[_Cells]:
        above = max(self._header_line - position.line, 0)
        lines = itertools.islice(self._lines(diagnostics, position), above, None)
        return _rows(lines, self.delimiter, position.line + above)

    def _lines(self, diagnostics: Diagnostics, position: Position) -> Iterator[str]:
        for at, line in enumerate(files.lines(self.path, diagnostics, position), position.line + 1):
            if not files.is_utf8(line):
                raise BadFileError(self.path, f"line {at} is {files.NOT_UTF8}")
            # A power cut leaves NULs, and DOS an end-of-file mark.
            yield line.replace("\0", "").rstrip("\x1a")

    def _head(self) -> list[str]:
        head, size = [], 0
        for line in itertools.islice(self._lines(Diagnostics(), Position()), _HEAD_LINES):
            head.append(line)
            if (size := size + len(line)) > _HEAD_SIZE and len(head) > 2:
                break
        return head


def _rows(lines: Iterable[str], delimiter: str, offset: int = 0) -> Iterator[_Cells]:
    """The rows that are not blank, with their cells stripped."""
    last: str | None = ""

    def watched() -> Iterator[str]:
        nonlocal last
        for last in lines:  # noqa: UP028
            yield last
        last = None

    reader = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True)
    start = offset + 1
    for row in reader:
        cells = list(map(str.strip, row))
        if any(cells):
            yield _Cells(start, offset + reader.line_num, cells, bool(last and last.endswith("\n")), last is None)
        start = offset + reader.line_num + 1


def _is_number(cell: str) -> bool:
    return number(cell) is not None or bool(WITH_MARK[","].fullmatch(cell)) or cell.lower() == "nan"


def _headers(head: list[str], delimiter: str) -> Iterator[tuple[tuple[int, ...], _Cells]]:
    """The rows that could be the header, each with a score. A title has fewer cells, and no numbers below them."""
    rows = [row for row in _rows(head, delimiter) if row.line == 1 or not _are_units(row.cells)]
    first_data = None
    for row, below in itertools.zip_longest(rows, rows[1:]):
        named = [cell for cell in row.cells if cell]
        is_data = _is_number(named[0]) or any(_is_number(cell) for cell in named if not cell.isdigit())
        if is_data and first_data is None:
            first_data = row
        # A header further down, as in a file that was appended to, must not hide the rows above it.
        below_data = first_data is not None and sum(map(bool, first_data.cells)) > 2
        if is_data or below_data or row.in_quotes or named[0].startswith(("#{", "# {")):
            continue
        if len(named) == 1 and (named[0].startswith("#") or any(mark in named[0] for mark in _DELIMITERS)):
            continue
        fits = below is not None and len(_trimmed(below.cells)) <= len(row.cells) <= len(below.cells) + 1
        above_numbers = below is not None and any(map(_is_number, below.cells))
        after_rows = first_data is not None and _is_number(next(filter(None, first_data.cells)))
        no_numbers = not any(map(_is_number, named))
        yield (no_numbers, len(named) > 1, not after_rows, above_numbers, fits, len(named), -row.line), row


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def _names(cells: list[str]) -> list[str]:
    names, seen = [], Counter[str]()
    for position, cell in enumerate(_trimmed(cells), 1):
        name = cell.lstrip("\ufeff") or f"column {position}"
        if position == 1:
            name = name.removeprefix("# ")  # As numpy.savetxt writes it.
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _is_header(cells: list[str], names: list[str]) -> bool:
    """Whether a later writer has put its own header here."""
    if number(cells[0]) is not None or any(map(_is_number, cells)):
        return False
    return 2 * len(set(names).intersection(cells)) >= min(len(names), len(cells))


def _are_units(cells: list[str]) -> bool:
    units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    return 2 * units > sum(map(bool, cells)) and not any(any(map(str.isdigit, cell)) for cell in cells)


def _fault(row: _Cells, width: int) -> str | None:
    cells = row.cells
    if row.in_quotes:
        return files.TORN if row.line == row.last_line else "a quote opens here and never closes."
    if not row.ended and len(cells) < width:
        return files.TORN
    if len(cells) < width or any(cells[width:]):
        side = "narrower" if len(cells) < width else "wider"
        return (
            f"{side} than the header's {width} columns, so the values' names are not known. "
            "Put a header that names them above these rows."
        )
    return None
