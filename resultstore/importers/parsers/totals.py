"""Leave out the rows of totals or means at the end of a file of rows."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.records import plain_name
from resultstore.importers.parsers.runs import Bookmark
from resultstore.importers.parsers.several_runs import LABELS
from resultstore.importers.parsers.tables import Record, RecordReader

_TOTALS = frozenset({"total", "totals", "grand total"})
# Baselines and kinds of pooling have these names too.
_SUMS = frozenset({"sum", "mean", "average", "avg", "overall"})
_NAMES = _TOTALS | _SUMS | {"median", "std", "stdev", "sd", "min", "max"}


@dataclass
class _Column:
    count: int = 0
    total: float = 0
    lowest: float = math.inf
    highest: float = -math.inf
    decimals: int = 0

    def add(self, value: float) -> None:
        self.count, self.total = self.count + 1, self.total + value
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)
        self.decimals = max(self.decimals, _decimals(value))

    def is_summed_up_by(self, value: float) -> bool:
        """Whether it is the sum or the mean, to the digits written. Among longer numbers, 0.9 is 0.90."""
        rounding = 0.51 * 10.0 ** -max(_decimals(value), min(self.decimals, 2))
        return any(math.isclose(value, self.total / count, rel_tol=1e-3, abs_tol=rounding) for count in (1, self.count))


def without_totals(read: RecordReader, path: Path, diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Record]:
    """A name that another kind of row follows, or that comes twice, is a run's."""
    seen: list[str] = bookmark.kept.setdefault("names of totals", [])
    held: dict[str, Record] = {}
    keys, naming = list[str](), list[str]()
    for record in read(path, diagnostics, bookmark):
        if keys != (keys := list(record[1])):
            naming = [key for at, key in enumerate(keys) if at == 0 or plain_name(key) in LABELS]
        if (name := _name(record[1], naming)) and name not in seen:
            seen.append(name)
            held[name] = record
            continue
        while held:
            yield held.pop(next(iter(held)))
        yield record
    columns = defaultdict[str, _Column](_Column)
    named = {line: name for name, (line, _) in held.items()}
    for line, values in read(path, Diagnostics(), Bookmark()) if held else ():
        numbers = {key: value for key, value in values.items() if type(value) in (int, float) and abs(value) < 1e300}
        if line in named and _sums_up(named[line], numbers, columns):
            for last in [one for one in named if one >= line]:
                diagnostics.skip(path, "totals or means of the rows above, not a result.", last)
                del held[named[last]]
            bookmark.position(path).is_exact = False  # With more rows below, these would count.
            break
        for key, value in numbers.items():
            columns[key].add(value)
    yield from held.values()


def _name(values: dict[str, Any], keys: list[str]) -> str | None:
    for key in keys:
        if type(text := values[key]) is str and text.lower().removesuffix(":") in _NAMES:
            return text.removesuffix(":")
    return None


def _sums_up(name: str, numbers: dict[str, float], columns: dict[str, _Column]) -> bool:
    if not columns or not numbers.keys() <= columns.keys():
        return False
    # Any run has the mean of a column that never varies.
    telling = [key for key, value in numbers.items() if not columns[key].lowest == value == columns[key].highest]
    fitting = sum(columns[key].is_summed_up_by(numbers[key]) for key in telling)
    return name.lower() in _TOTALS or (name.lower() in _SUMS and 2 * fitting > len(telling))


def _decimals(value: float) -> int:
    return -int(Decimal(repr(value)).as_tuple().exponent)
