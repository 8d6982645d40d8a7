"""Gather what an import has to tell: the files and rows that it skipped, and why."""

import csv
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import ValidationError

from resultstore.errors import InvalidTypeError

_LISTED_RANGES = 50
_MISSHAPEN = (ValueError, OverflowError, InvalidTypeError, ValidationError, csv.Error, sqlite3.Error)


class BadFileError(Exception):
    """A file cannot be read any further. The message says why."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(reason)
        self.path = path


@dataclass
class Remark:
    """Something about a whole file or, where there are `lines`, about that many `rows` of it."""

    path: Path
    reason: str
    rows: int = 0
    lines: list[range] = field(default_factory=list)  # The first 50 stretches, counted from 1.
    unlisted: int = 0

    def __str__(self) -> str:
        if not self.rows:
            return f"{self.path}: {self.reason}"
        listed = ", ".join(f"{lines[0]}-{lines[-1]}" if len(lines) > 1 else str(lines[0]) for lines in self.lines)
        more = f" and {self.unlisted:,} more" if self.unlisted else ""
        return f"{self.path}, {'line' if listed.isdigit() else 'lines'} {listed}{more}: {self.reason}"


class Remarks:
    """Takes the same room for a million bad rows as for a hundred."""

    def __init__(self, advance: Callable[[int], None] = lambda _: None) -> None:
        self.advance = advance  # Told how much more has been read, in bytes or characters.
        self.interrupted = False  # Whether a read failed in a way that the next might not.
        self.skipped: dict[tuple[Path, str], Remark] = {}
        self.told: dict[tuple[Path, str], Remark] = {}

    def skip(self, path: Path, reason: str, line: int | None = None, last_line: int | None = None) -> None:
        remark = self.skipped.setdefault((path, reason), Remark(path, reason))
        if line is None:
            return
        remark.rows += 1
        end = (last_line or line) + 1
        if remark.lines and remark.lines[-1].stop == line:
            remark.lines[-1] = range(remark.lines[-1].start, end)
        elif len(remark.lines) < _LISTED_RANGES:
            remark.lines.append(range(line, end))
        else:
            remark.unlisted += 1

    def tell(self, path: Path, text: str) -> None:
        self.told.setdefault((path, text), Remark(path, text))

    def add(self, skipped: Iterable[Remark], notes: Iterable[Remark]) -> None:
        for own, others in ((self.skipped, skipped), (self.told, notes)):
            for remark in others:
                own.setdefault((remark.path, remark.reason), remark)

    def passed_over(self, path: Path) -> None:
        self.tell(path, "not read, as its run was read from a more exact log. To get it too, import it by its path.")

    @contextmanager
    def guarding(self, path: Path) -> Iterator[None]:
        """Turn a failure to read `path` into a remark, so that one bad file does not stop the rest."""
        try:
            yield
        except BadFileError as error:
            self.skip(error.path, str(error))
        except OSError as error:
            self.interrupted = True
            self.skip(Path(error.filename or path), f"cannot be read ({error.strerror or error}).")
        except RecursionError:
            self.skip(path, "nested too deeply to be read.")
        except _MISSHAPEN as error:
            self.interrupted = True
            self.skip(path, f"damaged, or not laid out as its format's writer does it ({error!s:.200}).")
