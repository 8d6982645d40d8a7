"""Run the one filter on held trials. Those that a condition cannot tell apart get one answer, so it runs on a few."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from resultstore.dashboard.listing.columns import Column as Values, combined
from resultstore.dashboard.listing.held import HeldTrials
from resultstore.query import filters
from resultstore.query.filter_columns import Column, Columns, Searched, searched
from resultstore.query.filter_parser import Term, comparisons_in, terms_of
from resultstore.query.selection import Selection
from resultstore.query.trial_list import statistic
from resultstore.storage.names import CONFIG_PREFIX, DIVERGED, PARENT, RESULT_PREFIX
from resultstore.storage.series import Indexes, Mask

_SUGGESTED_NUMBERS = 1_000  # More are measurements, which nobody picks from a list.


class HeldColumns(Columns):
    """They read nothing that is held already."""

    def __init__(self, held: HeldTrials, selection: Selection) -> None:
        super().__init__(selection)
        self._held = held

    def arrays(self, column: Column) -> Values:
        name = "to filter", column.path, self.selection.ranked
        return self._held.derived(name, lambda: Values(self._held.ids, self._of_all(column)))

    def distinct(self, column: Column) -> list[Any]:
        return self.arrays(column).others

    def shown_values(self, column: Column) -> list[Any]:
        def make() -> list[Any]:
            is_measured = len(np.unique(self.arrays(column).numbers)) > _SUGGESTED_NUMBERS
            return [] if is_measured else Columns.shown_values(HeldColumns(self._held, self._held.selection), column)

        return self._held.derived(("to suggest", column.path), make)

    @property
    def _judged(self) -> Selection:
        return replace(self._held.selection, ranked=self.selection.ranked)

    def _shown(self, column: Column) -> dict[int, Any]:
        is_config = column.path.startswith(CONFIG_PREFIX)
        return (
            self._held.masked_config(column.path.removeprefix(CONFIG_PREFIX)) if is_config else super()._shown(column)
        )

    @property
    def _searched(self) -> dict[int, Searched]:
        every, ids = self._held.by_trial("searched", searched), self.selection.trial_ids
        return every if ids is None else {id: every[id] for id in ids if id in every}

    @property
    def _tags(self) -> list[str]:
        return self._held.lasting("names of tags", lambda: Columns(self._held.selection)._tags)

    def _read(self, selection: Selection, column: Column) -> dict[int, Any]:
        every = self._of_all(column)
        return every if selection.trial_ids is None else {id: every.get(id) for id in selection.trial_ids}

    def _of_all(self, column: Column) -> dict[int, Any]:
        held, name = self._held, column.key.name if column.key else ""
        if column.path.startswith(CONFIG_PREFIX):
            return held.config(name)
        if column.path.startswith(RESULT_PREFIX):
            return held.by_trial(("result", name, "last"), lambda some: statistic(some, name, "last"))
        if column.path in (DIVERGED, PARENT):  # Other trials decide these too.
            whole = Columns(self._judged)
            return whole.values(whole.exact(column.path) or column)
        return held.by_trial(("to filter", column.path), lambda some: Columns(some).values(column))


def matching(held: HeldTrials, condition: str, ranked: str | None) -> tuple[Mask, list[str]]:
    """For each trial whether it passes, and the paths of the columns that the condition names."""
    columns = HeldColumns(held, replace(held.selection, ranked=ranked))
    terms = terms_of(condition, columns)
    firsts, classes = combined(list(_told_apart(held, columns, terms)), len(ids := held.ids))
    tried = [ids[place] for place in firsts.tolist()]
    some = columns if 2 * len(tried) > len(ids) else HeldColumns(held, columns.selection.only(tried))
    passed = np.isin(tried, filters.by_condition(some, condition))
    return passed[classes], list(dict.fromkeys(term.meaning.path for term in terms if term.letter == "n"))


def _told_apart(held: HeldTrials, columns: HeldColumns, terms: list[Term]) -> Iterator[Indexes]:
    """For each thing that the condition reads, codes that are equal for the trials that it treats alike."""
    compared = [one for one in comparisons_in(terms) if not one.column.is_label]
    others = [term for term in terms if not any(one.start <= term.start < one.end for one in compared)]
    # A function or a subquery can read anything.
    if any(term.letter not in "AON()f" for term in others):
        yield np.arange(len(held.ids))
        return
    for one in compared:
        edges = [0.0, 1.0]  # A boolean may stand for them.
        for value in one.values:
            with contextlib.suppress(ValueError, OverflowError):
                edges.append(float(value))
        arrays = columns.arrays(one.column)
        yield arrays.levels if any(type(value) is str for value in one.values) else arrays.bins(np.sort(edges))
    for term in others:
        if term.letter == "f":
            yield held.mask(columns.search(term.meaning)).astype(np.int64)
