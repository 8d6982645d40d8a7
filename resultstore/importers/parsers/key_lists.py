"""Make rows of values that a tool keeps in a list for each key."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from resultstore.core.values import flatten
from resultstore.importers.parsers.cells import MISSING
from resultstore.importers.parsers.runs import Row


class Entry(NamedTuple):
    step: int
    at: int
    value: Any  # Or a function that reads it, so that a run's images are not all in memory at once.


def rows_by_step(series: Mapping[str, Iterable[Entry]]) -> Iterator[Row]:
    """One row a step, all of one attempt. Each key's values keep their order, even where its steps do not rise."""
    rows: dict[tuple[int, int, int], tuple[int, dict[str, Any]]] = {}
    for key, entries in series.items():
        lap, previous, turn = 0, None, 0
        for step, at, value in entries:
            lap += previous is not None and step < previous
            previous, turn = step, turn + 1 if step == previous else 0
            rows.setdefault((lap, step, turn), (at, {}))[1][key] = value
    for (_, step, _), (at, given) in sorted(rows.items()):
        read = {key: value() if callable(value) else value for key, value in given.items()}
        if values := flatten({key: value for key, value in read.items() if value is not MISSING}):
            yield Row(values, step, at, None, 0)
