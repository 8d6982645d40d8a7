"""What `define_metric` asks of later calls: an axis to go with each key, and statistics in the summary."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from resultstore.core.values import flatten
from resultstore.importers.formats.wandb.values import key_of

if TYPE_CHECKING:
    from resultstore.query.trials import Identified

STATISTICS = ("min", "max", "mean", "last", "first")


class Definition(NamedTuple):
    axis: str | None = None  # Only one whose latest value is added to calls that lack it.
    summary: frozenset[str] = frozenset()


class Statistics(NamedTuple):
    min: float = math.inf
    max: float = -math.inf
    mean: float = 0
    last: float = math.nan
    number: int = 0
    first: float | None = None

    def after(self, value: float) -> "Statistics":
        mean, first = self.mean + (value - self.mean) / (self.number + 1), self.first if self.number else value
        return Statistics(min(self.min, value), max(self.max, value), mean, value, self.number + 1, first)


class Definitions:
    """By a name or a pattern, in which a dot also stands for the slash of a nested key."""

    def __init__(self) -> None:
        self._statistics: dict[str, Statistics] = {}
        self.has_axes = self.has_summaries = False
        self._counted: dict[str, tuple[int, Statistics]] = {}  # Each key's latest step, and its statistics before it.
        self.overridden: set[str] = set()  # The keys that the script has set in the summary since it logged them.
        self._by_name: dict[str, Definition] = {}
        self._by_key: dict[str, Definition] = {}

    def define(self, name: str, axis: str | None, summary: Iterable[str], overwrite: bool) -> None:
        """A key that has been logged adds to what a pattern gave it."""
        name, axis = key_of(name), key_of(axis or "")
        earlier = self._by_name.get(name) or self._by_key.get(name) or self._by_key.get(name.replace(".", "/"))
        earlier = Definition() if overwrite or not earlier else earlier
        self._by_name[name] = Definition(axis or earlier.axis, earlier.summary.union(summary))
        seen, self._by_key = self._by_key, {}
        self._by_key = {key: self.of(key) for key in seen}
        self.has_axes = any(one.axis for one in self._by_name.values())
        self.has_summaries = any(one.summary for one in self._by_name.values())

    def of(self, key: str) -> Definition:
        """A key's own definition wins over a pattern, and a longer pattern over a shorter one."""
        if (found := self._by_key.get(key)) is None:
            spellings = str(key), str(key).replace("/", ".")
            fitting = [
                (name in spellings, len(name), name)
                for name in self._by_name
                if name in spellings or (name.endswith("*") and any(one.startswith(name[:-1]) for one in spellings))
            ]
            in_order = [self._by_name[name] for *_, name in sorted(fitting, reverse=True)] or [Definition()]
            axis = next((one.axis for one in in_order if one.axis), None)  # As the tags have it.
            found = self._by_key[key] = Definition(axis, in_order[0].summary)
        return found

    def with_axes(self, data: Mapping[str, Any], last: Mapping[str, Any], is_flat: bool) -> Mapping[str, Any]:
        """A key whose x axis is not in the call gets that axis's latest value or, as in W&B, 0."""
        keys = data if is_flat else flatten(data)
        if not (axes := {self.of(key).axis for key in keys}.difference(keys, [None, "_step"])):
            return data
        last = last if last.keys() >= axes else flatten(last)
        lacking = {}
        for axis in map(str, axes):
            nested = axis.replace(".", "/")
            if (name := nested if axis not in last and (nested in last or nested in keys) else axis) not in keys:
                lacking[name] = last.get(name, 0)
        return {**data, **lacking}

    def lack_statistics(self, logged: Iterable[str]) -> bool:
        return any(self.of(key).summary and key not in self._counted for key in logged)

    def take(self, stored: "Identified | None") -> None:
        """The store's statistics, for the keys that have not been counted here. It does not keep a first value."""
        found = stored.statistics if stored else {}
        self._statistics |= {key: Statistics(*numbers) for key, numbers in found.items() if key not in self._counted}

    def count(self, flat: Mapping[str, Any], step: int) -> None:
        """A value takes the place of an earlier one at its step."""
        for key, value in flat.items():
            if self.of(key).summary and type(value) in (int, float) and value == value:
                if key not in self._counted or self._counted[key][0] != step:
                    self._counted[key] = step, self._statistics.get(key, Statistics())
                self._statistics[key] = self._counted[key][1].after(value)
                self.overridden.discard(key)

    def summary_of(self, key: str) -> dict[str, Any] | None:
        """None where the summary has the key's last value."""
        if key in self.overridden or key not in self._statistics:
            return None
        wanted = self.of(key).summary
        return {name: getattr(self._statistics[key], name) for name in STATISTICS if name in wanted} or None
