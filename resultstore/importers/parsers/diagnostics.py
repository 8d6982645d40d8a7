"""Collect an import's diagnostics: the files and rows that were skipped, with the reasons, and notes."""

import csv
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import ValidationError

from resultstore.core.wording import counted, listed
from resultstore.errors import InvalidTypeError

_LISTED_RANGES = 50
_UNGROUPED_FILES = 3
_MALFORMED = (ValueError, OverflowError, InvalidTypeError, ValidationError, csv.Error, sqlite3.Error)


class BadFileError(Exception):
    """A file cannot be read any further. The message says why."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(reason)
        self.path = path


@dataclass
class Diagnostic:
    """A message about a whole file or, if there are `lines`, about that many `rows` of the file."""

    path: Path
    reason: str
    rows: int = 0
    lines: list[range] = field(default_factory=list)  # The first 50 ranges, counted from 1.
    unlisted: int = 0  # The number of rows beyond those ranges.

    def __str__(self) -> str:
        if not self.rows:
            return f"{self.path}: {self.reason}"
        ranges = ", ".join(f"{lines[0]}-{lines[-1]}" if len(lines) > 1 else str(lines[0]) for lines in self.lines)
        more = f" and {self.unlisted:,} more" if self.unlisted else ""
        return f"{self.path}, {'line' if ranges.isdigit() else 'lines'} {ranges}{more}: {self.reason}"


def report_lines(diagnostics: Iterable[Diagnostic]) -> list[str]:
    """A line for each diagnostic, or one for all the files with a reason that many share."""
    by_reason: defaultdict[tuple[str, str], list[Diagnostic]] = defaultdict(list)
    for diagnostic in diagnostics:
        by_reason[diagnostic.reason, diagnostic.path.anchor].append(diagnostic)  # Two drives share no folder.
    lines = []
    for (reason, _), same in by_reason.items():
        if len(same) <= _UNGROUPED_FILES:
            lines += [f"{_rows_of(one.rows)}{one}" for one in same]
            continue
        folder = os.path.commonpath([one.path.parent for one in same])
        names = listed([str(one.path.relative_to(folder)) for one in same], _UNGROUPED_FILES)
        rows = _rows_of(sum(one.rows for one in same))
        lines.append(f"{rows}{len(same):,} files in {folder} ({names}): {reason}")
    return lines


def _rows_of(count: int) -> str:
    return f"{counted(count, 'row')} of " if count else ""


class Diagnostics:
    """Collects diagnostics by file and reason, so a million bad rows take no more memory than a hundred."""

    def __init__(self, advance: Callable[[int], None] = lambda _: None) -> None:
        self.advance = advance  # For the progress bar: called with each amount read, in bytes or characters.
        self.interrupted = False  # Whether a read failed in a way that the next might not.
        self.skipped: dict[tuple[Path, str], Diagnostic] = {}
        self.notes: dict[tuple[Path, str], Diagnostic] = {}

    def skip(self, path: Path, reason: str, line: int | None = None, last_line: int | None = None) -> None:
        diagnostic = self.skipped.setdefault((path, reason), Diagnostic(path, reason))
        if line is None:
            return
        diagnostic.rows += 1
        end = (last_line or line) + 1
        if diagnostic.lines and diagnostic.lines[-1].stop == line:
            diagnostic.lines[-1] = range(diagnostic.lines[-1].start, end)
        elif len(diagnostic.lines) < _LISTED_RANGES:
            diagnostic.lines.append(range(line, end))
        else:
            diagnostic.unlisted += 1

    def note(self, path: Path, text: str) -> None:
        self.notes.setdefault((path, text), Diagnostic(path, text))

    def add(self, skipped: Iterable[Diagnostic], notes: Iterable[Diagnostic]) -> None:
        for own, others in ((self.skipped, skipped), (self.notes, notes)):
            for diagnostic in others:
                own.setdefault((diagnostic.path, diagnostic.reason), diagnostic)

    def passed_over(self, path: Path) -> None:
        self.note(path, "not read, as its run was read from a more exact log. To get it too, import it by its path.")

    @contextmanager
    def guarding(self, path: Path) -> Iterator[None]:
        """Turn a failure to read `path` into a diagnostic, so that one bad file does not stop the rest."""
        try:
            yield
        except BadFileError as error:
            self.skip(error.path, str(error))
        except OSError as error:
            self.interrupted = True
            self.skip(Path(error.filename or path), f"cannot be read ({error.strerror or error}).")
        except RecursionError:
            self.skip(path, "nested too deeply to be read.")
        except _MALFORMED as error:
            self.interrupted = True
            self.skip(path, f"damaged, or not laid out as its format's writer does it ({error!s:.200}).")
