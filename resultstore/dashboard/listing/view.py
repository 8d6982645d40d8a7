"""Which trials a page lists and in what order, their groups, and which of them its charts draw."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from resultstore.core.statuses import RUNNING
from resultstore.core.text import Namer
from resultstore.dashboard.arguments import View
from resultstore.dashboard.filter_box import as_condition
from resultstore.dashboard.listing.columns import Column, combined
from resultstore.dashboard.listing.fields import Path
from resultstore.dashboard.listing.matching import matching
from resultstore.dashboard.listing.ranking import HeldRanking
from resultstore.errors import InvalidValueError
from resultstore.query.configs import brief, digits_for
from resultstore.query.limited_sql import time_limit
from resultstore.storage.series import Floats, Indexes, Mask

SEEDS = "seeds"  # Groups the trials that are equal but for their seeds.
SQL_SECONDS = 10.0
MOST_LINES, MOST_AVERAGED = 2_000, 20_000


class Groups(NamedTuple):
    """Of all trials, numbered in the order of their first, so that no filter or new group changes a colour."""

    of_trial: Indexes
    labels: list[str]
    seed: Indexes  # For each trial that can count in a mean: its seed, or else -1,
    run: Indexes  # and its place among that seed's runs.
    unsound: Mask  # The trials that put their groups after the others.


class Subject(NamedTuple):
    """One line: a trial, or a group's mean."""

    group: int | None
    places: list[int]


class ListedTrials:
    """Trials are known by their places in the held arrays."""

    def __init__(self, ranking: HeldRanking, asked: View) -> None:
        self.ranking, self.held, self.asked = ranking, ranking.held, asked
        self.sorted = self.path(asked.sort)
        self.problem: InvalidValueError | None = None
        self.passes, self.named = np.ones(len(self.held.ids), dtype=bool), list[str]()
        if asked.where.strip():
            try:
                self.passes, self.named = ranking.derived(("where", asked.where), self._matching)
            except InvalidValueError as error:
                self.passes, self.problem = ~self.passes, error
        self.brushed: list[Path] = []
        self.is_listed = self.passes.copy()
        for path, kept in self._brushes():
            self.brushed.append(path)
            self.is_listed &= kept
        self.listed = self.order[self.is_listed[self.order]]
        self.is_shown = self._among(asked.exceptions) == asked.hidden
        self.shown = self.listed[self.is_shown[self.listed]]
        named = self._among(asked.selected)
        self.is_selected = (
            self.is_listed & ~named & (self.held.numbers <= asked.all_up_to) if asked.all_up_to else named
        )

    def path(self, id: str) -> Path | None:
        return path if self.ranking.has(path := Path.of(id)) else None

    def paths(self, ids: Iterable[str]) -> list[Path]:
        """Of those that these trials have."""
        return list(filter(None, map(self.path, ids)))

    def _matching(self) -> tuple[Mask, list[str]]:
        with time_limit(self.held.selection.conn, SQL_SECONDS):
            return matching(self.held, as_condition(self.asked.where), self.ranking.metric)

    def _brushes(self) -> Iterator[tuple[Path, Mask]]:
        for brush in self.asked.brushes:
            with suppress(ValueError, TypeError, AttributeError, OverflowError, RecursionError):  # From a link.
                id, kind, *given = json.loads(brush)
                if path := self.path(id):
                    column = self.ranking.column(path)
                    yield path, column.between(*map(float, given)) if kind == "range" else column.among(given)
                else:
                    self.problem = InvalidValueError(f"These trials have no column {id!r}. Remove its filter.")
                    yield Path.of(id), np.zeros(len(self.held.ids), dtype=bool)

    def _among(self, uids: Iterable[str]) -> Mask:
        found = np.zeros(len(self.held.ids), dtype=bool)
        found[self.held.places_of(uids)] = True
        return found

    @cached_property
    def order(self) -> Indexes:
        """Of all trials."""
        ranking, path, descending = self.ranking, self.sorted, self.asked.descending
        if not path:
            return ranking.order
        return ranking.derived((path, descending), lambda: ranking.column(path).order(ranking.order, descending))

    @property
    def selected(self) -> Indexes:
        """In the order in which they were ticked."""
        if self.asked.all_up_to:
            return self.listed[self.is_selected[self.listed]]
        return self.held.places_of(dict.fromkeys(self.asked.selected))

    @cached_property
    def groups(self) -> Groups | None:
        paths, by_seeds = tuple(self.paths(self.asked.group)), SEEDS in self.asked.group
        if not (paths or (by_seeds and self.ranking.counting(self.asked.unfinished)["configs"])):
            return None
        name = "groups", paths, by_seeds, self.asked.unfinished
        return self.ranking.derived(name, lambda: self._groups(paths, by_seeds))

    def _groups(self, paths: Sequence[Path], by_seeds: bool) -> Groups:
        held, counting = self.held, self.ranking.counting(self.asked.unfinished)
        configs = {uid: label for label, uids in counting["configs"] for uid in uids} if by_seeds else {}
        named = [Column(held.ids, {row.id: configs.get(row.uid, row.name) for row in held.rows})] if configs else []
        columns = list(map(self.ranking.column, paths))
        firsts, codes = combined([column.levels for column in (*named, *columns)], len(held.ids))
        parts = [[column.value(place) for place in firsts] for column in named]
        for path, column in zip(paths, columns, strict=True):
            cells = [column.cell(place) for place in firsts]
            digits = digits_for([{"": one} for one in cells])
            parts.append([f"{path.name}={'(not set)' if one is None else brief(one, digits)}" for one in cells])
        labels, oldest = list(map(", ".join, zip(*parts, strict=True))), np.argsort(firsts)
        namer = Namer(form="{} ({})")  # A label names its group, and 1 is written like "1".
        for at in oldest.tolist():
            labels[at] = namer.take(labels[at])
        seed, run = np.full((2, len(held.ids)), -1)
        places = held.places
        for number, uids in enumerate(counting["runs"]):
            for preference, uid in enumerate(filter(places.__contains__, uids)):
                seed[places[uid]], run[places[uid]] = number, preference
        unsound = self._among(counting["diverged"])
        return Groups(np.argsort(oldest)[codes], [labels[at] for at in oldest], seed, run, unsound)

    def counted(self, groups: Groups, among: Mask) -> Mask:
        """Of some trials, those that count in their groups' means: for each seed, the preferred run."""
        places = np.flatnonzero(among & (groups.seed >= 0))
        places = places[np.argsort(groups.run[places], kind="stable")]
        found = np.zeros(len(among), dtype=bool)
        found[places[combined([groups.of_trial[places], groups.seed[places]], len(places))[0]]] = True
        return found

    @cached_property
    def _in_means(self) -> Mask:
        return self.counted(self.groups, self.is_listed) if self.groups else self.is_listed

    def means(self, groups: Groups, path: Path) -> tuple[Floats, Indexes]:
        """For each group, the mean of the finite numbers of its listed trials that count, and how many those are."""
        numbers = self.ranking.column(path).numbers
        used = self._in_means & np.isfinite(numbers)
        its = groups.of_trial[used]
        counts = np.bincount(its, minlength=len(groups.labels))
        return np.where(counts, np.bincount(its, numbers[used] / counts[its], len(counts)), np.nan), counts

    @cached_property
    def members(self) -> dict[int, Indexes]:
        """The listed groups in their order, each with its listed trials in theirs."""
        if not (groups := self.groups) or not len(self.listed):
            return {}
        its = groups.of_trial[self.listed]
        numbers, firsts, sizes = np.unique(its, return_index=True, return_counts=True)
        parts = np.split(self.listed[np.argsort(its, kind="stable")], np.cumsum(sizes)[:-1])
        ranking, keys = self.ranking, [firsts]
        if (by := self.sorted or (ranking.score if ranking.mode else None)) and by.kind == "result":
            descending = self.asked.descending if self.sorted else ranking.mode == "max"
            means = self.means(groups, by)[0][numbers]
            unsound = np.isin(numbers, its[groups.unsound[self.listed]]) & (self.sorted is None)
            keys += [np.nan_to_num(means) * (-1 if descending else 1), np.where(np.isnan(means), 2, unsound)]
        return {int(numbers[at]): parts[at] for at in np.lexsort(keys)}

    def is_folded(self, label: str) -> bool:
        return (label in self.asked.toggled) != self.asked.folded

    @cached_property
    def items(self) -> Indexes:
        """The list's rows: a trial's place, or for a group the complement of its number."""
        if not (groups := self.groups) or not self.members:
            return self.listed
        rows = (
            ([~number], places[:0] if self.is_folded(groups.labels[number]) else places)
            for number, places in self.members.items()
        )
        return np.concatenate([part for both in rows for part in both]).astype(np.int64)

    def between(self, ends: Sequence[str]) -> Indexes:
        """The items from one row to another. A row is known by its trial's uid, or its group's label."""
        groups = [~number for number, label in enumerate(self.groups.labels if self.groups else ()) if label in ends]
        at = np.flatnonzero(np.isin(self.items, [*groups, *self.held.places_of(ends)]))
        return self.items[at[0] : at[-1] + 1] if len(at) else self.items[:0]

    @cached_property
    def drawable(self) -> Mask:
        shown = self.is_listed & self.is_shown
        return self.counted(self.groups, shown) if self.groups else shown

    @cached_property
    def subjects(self) -> tuple[list[Subject], int, int]:
        """Those that are drawn, how many could be, and how many are drawn only because they are running."""
        limit, held, drawable = min(self.asked.limit or 1, MOST_LINES), self.held, self.drawable
        is_running = held.derived("running", lambda: np.array([row.status == RUNNING for row in held.rows], dtype=bool))
        wanted = [(number, some) for number, places in self.members.items() if len(some := places[drawable[places]])]
        running = np.flatnonzero([is_running[some].any() for _, some in wanted] or is_running[self.shown])
        count = len(wanted if self.groups else self.shown)
        # A trial that has just started ranks low, and is the one that is being watched.
        chosen = sorted(
            list(dict.fromkeys([*running[: limit // 2 * bool(count)].tolist(), *range(min(limit, count))]))[:limit]
        )
        subjects, room = [], MOST_AVERAGED
        for at in chosen:
            number, places = wanted[at] if self.groups else (None, self.shown[at : at + 1])
            if (room := room - len(places)) < 0:
                break
            subjects.append(Subject(number, places.tolist()))
        return subjects, count, sum(at >= limit for at in chosen[: len(subjects)])
