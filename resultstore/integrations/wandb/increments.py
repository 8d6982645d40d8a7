"""W&B's INCREMENTAL tables: each call stores the rows that are new."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from resultstore.core.rich.table import as_more_rows
from resultstore.integrations.wandb.data_types import Table, converted, is_incremental


class Logged(NamedTuple):
    table: Table
    step: int
    start: int
    stop: int
    goes_on: bool


class Increments:
    """One run's. In a `resumed` one, a key's first table goes on from the rows that are stored."""

    def __init__(self, resumed: bool) -> None:
        self._resumed = resumed
        self._latest: dict[Any, Logged] = {}

    def new_rows(self, data: Mapping[Any, Any], step: int, overwrites: bool) -> dict[Any, Any]:
        """A call that `overwrites` an increment at its step has that one's rows too."""
        found = {}
        for key, value in data.items():
            if not is_incremental(value):
                found[key] = value
                continue
            last = self._latest.get(key)
            if last is None or last.table is not value:
                start, goes_on = 0, self._resumed and last is None
            elif overwrites and last.step == step:
                start, goes_on = last.start, last.goes_on
            else:
                start, goes_on = last.stop, True
            self._latest[key] = Logged(value, step, start, len(value.data), goes_on)
            for rows in converted({key: Table(value.columns, value.data[start:])}).values():
                found[key] = as_more_rows(rows) if goes_on else rows
        return found
