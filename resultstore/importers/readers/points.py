"""Gather values that were logged one at a time, as in TensorBoard and MLflow, into one row a step."""

import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from resultstore.core.values import MAX_EXACT_INT, MAX_NAME_BYTES
from resultstore.importers.readers.remarks import Remarks
from resultstore.importers.readers.runs import Row


class Point(NamedTuple):
    key: str
    value: float
    step: int
    at: int


def gathered(points: Iterable[Point], path: Path, remarks: Remarks, by_time: bool = False) -> Iterator[Row]:
    """The points come in logged order, unless `by_time`. A key that comes twice at a step makes two rows.

    All of them are read before the first row. They wait in a temporary database, which spills to disk.
    """
    names: dict[str, int] = {}

    def packed() -> Iterator[tuple[int, str, int, int]]:
        for key, value, step, at in points:
            if abs(step) > MAX_EXACT_INT or len(key) > MAX_NAME_BYTES // 4:
                remarks.skip(path, f"holds steps past 2**53, or keys of over {MAX_NAME_BYTES // 4} characters.")
            else:
                # As text, since SQLite keeps neither NaN nor the sign of a zero.
                yield names.setdefault(key, len(names)), value.hex(), step, at

    with closing(sqlite3.connect("")) as spool:
        ordered: Iterable[tuple[int, str, int, int]] = packed()
        if by_time:
            spool.execute("CREATE TABLE unsorted (key, value, step, at)")
            spool.executemany("INSERT INTO unsorted VALUES (?, ?, ?, ?)", ordered)
            ordered = spool.execute("SELECT * FROM unsorted ORDER BY at, step, rowid")
        spool.execute("CREATE TABLE point (attempt, step, turn, at, key, value)")
        spool.executemany("INSERT INTO point VALUES (?, ?, ?, ?, ?, ?)", _placed(ordered))
        keys = list(names)
        found = spool.execute("SELECT * FROM point ORDER BY attempt, step, turn, rowid")
        for (attempt, step, _), group in itertools.groupby(found, lambda point: point[:3]):
            together = list(group)
            values = {keys[key]: float.fromhex(value) for *_, key, value in together}
            yield Row(values, step, together[0][3], attempt=attempt)


def _placed(points: Iterable[tuple[int, str, int, int]]) -> Iterator[tuple[int, int, int, int, int, str]]:
    """Keys may count steps on different scales, so each is compared with itself alone."""
    attempt, latest = 0, dict[int, tuple[int, int]]()
    for key, value, step, at in points:
        previous, turn = latest.get(key, (step, -1))
        if step < previous:
            attempt += 1
            latest.clear()
        latest[key] = step, (turn := turn + 1 if step == previous else 0)
        yield attempt, step, turn, at, key, value
