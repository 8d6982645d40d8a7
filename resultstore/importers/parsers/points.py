"""Gather values that were logged one at a time, as in TensorBoard and MLflow, into one row a step."""

import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, convert, to_builtins

from resultstore.core.packing import pack, unpack
from resultstore.core.values import MAX_EXACT_INT, MAX_NAME_BYTES
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.runs import Bookmark, Row

_Placed = tuple[int, int, int, int, int, str, str | bytes]  # Attempt, lap, step, turn, time, key and value.

_MAX_WAITING = 100
_FIRST_NUMBERS = """
SELECT key, value FROM point WHERE typeof(value) = 'text' AND (attempt, step, turn) = (
    SELECT attempt, step, turn FROM point WHERE typeof(value) = 'text' ORDER BY attempt, step, turn LIMIT 1
) ORDER BY rowid
"""


class Point(NamedTuple):
    key: str
    value: Any  # A float, or else text or attachments.
    step: int
    at: int
    part: str = ""  # Which of a run's writers logged the point.


class Purge(NamedTuple):
    """A writer has started again, and takes back what it logged from this step on."""

    step: int
    part: str


class _Attempts(Struct):
    """Divides points among attempts. Keys may count steps on different scales, so each is compared with itself."""

    number: int = 0
    latest: dict[str, tuple[int, int]] = {}  # Each key's step in this attempt, and how often it has repeated.
    highest: dict[str, int] = {}  # Each part's highest step that no purge has taken back.
    parts: list[str] = []  # The parts with points in this attempt.
    purges: list[dict[str, int]] = []  # For each attempt after the first, the step at which each part purged.
    of_numbers: list[str] = []  # The keys that have had a number.
    media: dict[str, tuple[int, int]] = {}  # Each key's step in this attempt, and how often it has gone back.
    last_row: tuple[int, int, list[str]] | None = None  # Its attempt, step and keys.

    def placed(self, points: Iterable[Point | Purge]) -> Iterator[_Placed]:
        """Media are often logged with no step, or at one of their own, so only numbers begin an attempt."""
        waiting: list[Point] = []  # Media whose step went back. The next number shows if the run restarted.
        for point in points:
            if isinstance(point, Purge):
                yield from self._placed_media(waiting)
                self._purge(*point)
                continue
            key, value, step, at, part = point
            if type(value) is not float:
                waiting.append(point)
                first = waiting[0]
                if len(waiting) > _MAX_WAITING or first.step >= self.media.get(first.key, (first.step,))[0]:
                    yield from self._placed_media(waiting)
                continue
            previous, turn = self.latest.get(key, (step, -1))
            if step < previous:
                self._begin()
            if waiting:
                yield from self._placed_media(waiting)
            self.latest[key] = step, (turn := turn + 1 if step == previous else 0)
            self._reach(part, step)
            # As text, since SQLite keeps neither NaN nor the sign of a zero.
            yield self.number, 0, step, turn, at, key, value.hex()
        yield from self._placed_media(waiting)

    def _placed_media(self, waiting: list[Point]) -> Iterator[_Placed]:
        """Each key's values keep their order, by which a run is recognised: going back begins another lap."""
        for key, value, step, at, part in waiting:
            previous, lap = self.media.get(key, (step, 0))
            self.media[key] = step, (lap := lap + (step < previous))
            self._reach(part, step)
            yield self.number, lap, step, 0, at, key, pack(value)
        waiting.clear()

    def purged_at(self, attempt: int) -> list[int]:
        return sorted(set(self.purges[attempt - 1].values())) if attempt else []

    def _reach(self, part: str, step: int) -> None:
        if step >= self.highest.get(part, step):
            self.highest[part] = step
        if part not in self.parts:
            self.parts.append(part)

    def _begin(self) -> None:
        self.number, self.latest, self.media, self.parts = self.number + 1, {}, {}, []
        self.purges.append({})

    def _purge(self, step: int, part: str) -> None:
        if part in self.highest and step <= self.highest[part]:
            if part in self.parts:
                self._begin()
            self.purges[-1][part], self.highest[part] = step, step - 1


def point_rows(
    points: Iterable[Point | Purge],
    path: Path,
    diagnostics: Diagnostics,
    bookmark: Bookmark,
    by_time: bool = False,
    first_numbers: dict[str, float] | None = None,
) -> Iterator[Row]:
    """The points come in logged order, unless `by_time`. A key that comes twice at a step makes two rows.

    All of them are read before the first row. They wait in a temporary database, which spills to disk.
    By then `first_numbers` is filled with the row that would be first if there were no text or media.
    """
    attempts = convert(bookmark.kept.get("points", {}), _Attempts)
    with closing(sqlite3.connect("")) as spool:
        points = _within_limits(points, path, diagnostics)
        placed = attempts.placed(_by_time(points, spool) if by_time else points)
        names: dict[tuple[str, type], int] = {}
        spool.execute("CREATE TABLE point (attempt, lap, step, turn, at, key, value)")
        numbered = ((*place, names.setdefault((key, type(held)), len(names)), held) for *place, key, held in placed)
        spool.executemany("INSERT INTO point VALUES (?, ?, ?, ?, ?, ?, ?)", numbered)
        # Numbers keep their key, and media logged under the same name get another.
        of_numbers = dict.fromkeys([*attempts.of_numbers, *(key for key, kind in names if kind is str)])
        keys = [f"{key} (2)" if kind is bytes and key in of_numbers else key for key, kind in names]
        attempts.of_numbers = list(of_numbers)
        if first_numbers is not None:
            first_numbers |= {keys[key]: float.fromhex(value) for key, value in spool.execute(_FIRST_NUMBERS)}
        found = spool.execute("SELECT * FROM point ORDER BY attempt, lap, step, turn, rowid")
        ended_with, last = attempts.last_row, None
        for attempt, attempt_points in itertools.groupby(found, lambda point: point[0]):
            purged_at = attempts.purged_at(attempt)
            if len(purged_at) > 1:
                reason = "its writers purged at different steps. Results are superseded from the highest."
                diagnostics.note(path, reason)
            resume_from = purged_at[-1] - 1 if purged_at else None
            for (_, step, _), group in itertools.groupby(attempt_points, lambda point: point[1:4]):
                for values, at in _rows_at_a_step(group, keys):
                    continues = last is None and _is_rest_of(ended_with, attempt, step, values)
                    last = attempt, step, [*ended_with[2], *values] if continues and ended_with else list(values)
                    yield Row(values, step, at, None, attempt, resume_from, continues)
        attempts.last_row = last or ended_with
    bookmark.kept["points"] = to_builtins(attempts)


def _is_rest_of(row: tuple[int, int, list[str]] | None, attempt: int, step: int, values: dict[str, Any]) -> bool:
    return row is not None and row[:2] == (attempt, step) and values.keys().isdisjoint(row[2])


def _rows_at_a_step(points: Iterable[Any], keys: list[str]) -> Iterator[tuple[dict[str, Any], int]]:
    """One row, and another whenever a key of text or media comes again."""
    values: dict[str, Any] = {}
    first_at = 0
    for *_, at, number, value in points:
        if keys[number] in values:
            yield values, first_at
            values = {}
        if not values:
            first_at = at
        values[keys[number]] = float.fromhex(value) if type(value) is str else unpack(value)
    yield values, first_at


def _within_limits(points: Iterable[Point | Purge], path: Path, diagnostics: Diagnostics) -> Iterator[Point | Purge]:
    for point in points:
        if abs(point.step) > MAX_EXACT_INT or (isinstance(point, Point) and len(point.key) > MAX_NAME_BYTES // 4):
            diagnostics.skip(path, f"holds steps past 2**53, or keys of over {MAX_NAME_BYTES // 4} characters.")
        else:
            yield point


def _by_time(points: Iterable[Any], spool: sqlite3.Connection) -> Iterator[Point]:
    names: dict[str, int] = {}
    packed = ((names.setdefault(key, len(names)), value.hex(), step, at) for key, value, step, at, _ in points)
    spool.execute("CREATE TABLE unsorted (key, value, step, at)")
    spool.executemany("INSERT INTO unsorted VALUES (?, ?, ?, ?)", packed)
    keys, found = list(names), spool.execute("SELECT * FROM unsorted ORDER BY at, step, rowid")
    return (Point(keys[key], float.fromhex(value), step, at) for key, value, step, at in found)
