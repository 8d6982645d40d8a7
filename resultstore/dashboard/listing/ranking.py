"""Held trials under one ranking: their scores, their order, and the values of each field."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from resultstore.dashboard.arguments import Ranked
from resultstore.dashboard.listing.columns import Column
from resultstore.dashboard.listing.fields import Path, is_label
from resultstore.dashboard.listing.held import HeldTrials, T
from resultstore.dashboard.payloads import Counting
from resultstore.dashboard.ranked_trials import Question, RankedTrials, chosen, ranking_of
from resultstore.query import trial_list
from resultstore.query.divergence import diverged
from resultstore.query.overview import PRUNED, in_order, pruned
from resultstore.query.selection import find_metric
from resultstore.query.trial_list import TrialRow
from resultstore.query.trials import fork_values
from resultstore.scoring import rankings
from resultstore.scoring.defaults import Choice, scope_of
from resultstore.scoring.scores import Rule, Score, scores
from resultstore.storage.names import OBJECTIVE_TAG, PARENT
from resultstore.storage.series import Indexes


class HeldRanking:
    def __init__(self, held: HeldTrials, asked: Ranked) -> None:
        self.held, self._asked, self.catalog = held, asked, held.catalog
        self.name = asked.metric, asked.mode, asked.scope
        self.choice, self.scope, self.notes = held.lasting(self.name, self._chosen)
        self.metric: str | None = self.choice.metric if self.choice else None
        self.mode: str | None = self.choice.mode if self.choice else None
        self.score = Path("result", self.metric, self.scope) if self.metric is not None else None
        self.payload = ranking_of(self.choice, self.scope)

    def _chosen(self) -> tuple[Choice | None, str, list[str]]:
        selection, tags, asked, keys = self.held.selection, self.held.catalog_tags, self._asked, self.catalog["keys"]
        Rule.of("min", asked.scope or "last", None)
        if not (choice := chosen(selection, asked.metric, asked.mode, keys, tags)):
            return None, "last", []
        scope = scope_of(selection, choice.metric, choice.mode, asked.scope or None) if choice.mode else "last"
        return choice, scope, rankings.lacking(selection, find_metric(selection, choice.metric), only_misspelt=True)[1]

    def derived(self, name: Hashable, make: Callable[[], T]) -> T:
        return self.held.derived((self.name, name), make)

    @property
    def scores(self) -> dict[int, Score]:
        if (metric := self.metric) is None or self.mode is None:
            return {}
        rule = Rule.of(self.mode, self.scope, None)
        return self.held.by_trial(
            (metric, rule), lambda some: {one.trial_id: one for one in scores(some, find_metric(some, metric), rule)}
        )

    @property
    def order(self) -> Indexes:
        """The best first, then those with no score in the order in which they started."""

        def make() -> Indexes:
            scored, sign = self.scores, -1 if self.mode == "max" else 1
            values = np.array([scored[id].value if id in scored else np.nan for id in self.held.ids], dtype=float)
            return np.argsort(sign * values, kind="stable")

        return self.derived("order", make)

    @property
    def diverged(self) -> dict[int, str]:
        objectives = frozenset(self.held.lasting("objectives", self._objectives))
        name = "diverged", self.metric, objectives
        return self.held.by_trial(name, lambda some: diverged(some, self.metric, also=objectives))

    def _objectives(self) -> set[str]:
        return {tag.rpartition(":")[0] for tag in self.held.catalog_tags.get(OBJECTIVE_TAG, {}).values()}

    @property
    def statuses(self) -> list[str]:
        def make() -> list[str]:
            cut_short = held.by_trial("pruned", lambda some: dict.fromkeys(pruned(some, {})[0], True))
            return [PRUNED if row.id in cut_short else row.status for row in held.rows]

        held = self.held
        return held.derived("statuses", make)

    @property
    def counts(self) -> dict[str, int]:
        return self.held.derived("counts", lambda: in_order(Counter(self.statuses)))

    def counting(self, unfinished: bool | None) -> Counting:
        asked = Question(self.metric, self.mode, self.scope, metrics=(), unfinished=unfinished)
        return self.derived(("counting", unfinished), lambda: RankedTrials(self.held.selection, asked).counting())

    def has(self, path: Path) -> bool:
        """A link may name a column of another experiment."""
        lists = {"trial": ["own"], "config": ["varying", "constants"], "tag": ["tags"], "result": ["keys"]}
        if path.kind not in lists or (path.kind == "result" and path != self.score and not _is_statistic(path)):
            return False
        catalog: Any = self.catalog
        known = self.held.lasting(path.kind, lambda: {name for part in lists[path.kind] for name in catalog[part]})
        return path.name in known or path == self.score

    def column(self, path: Path) -> Column:
        name = (self.name if path.kind == "trial" or path == self.score else None, path)
        return self.held.derived(name, lambda: Column(self.held.ids, self._values(path)))

    def _values(self, path: Path) -> dict[int, Any]:
        held, (kind, name, basis) = self.held, path
        if kind == "config":
            return held.masked_config(name)
        if kind == "tag":
            return {id: tags[name] for id, tags in held.tags.items() if name in tags}
        if kind == "trial":
            values = self.own(name, range(len(held.ids)))
            return {id: value for id, value in zip(held.ids, values, strict=True) if value is not None}
        if _is_statistic(path):
            return held.by_trial(tuple(path), lambda some: trial_list.statistic(some, name, basis))
        return {id: score.value for id, score in self.scores.items()}

    def own(self, name: str, places: Any) -> list[Any]:
        """One of the fields that every trial has, for some of them."""
        held, every = self.held, self.held.rows
        if name == "status":
            return list(map(self.statuses.__getitem__, places))
        rows, scored, experiments = [every[place] for place in places], self.scores, held.selection.experiments
        if name == "rank":
            ranks = self.derived("ranks", lambda: (np.argsort(self.order) + 1).tolist())
            return [ranks[place] if row.id in scored else None for place, row in zip(places, rows, strict=True)]
        if name == "tags":
            tags = held.tags
            return [", ".join(f"{k}={v}" if v else k for k, v in labels(tags.get(row.id, {}))) or None for row in rows]
        if name == PARENT:
            parents = fork_values(held.selection).get(PARENT, {})  # Not held, as one may be in another experiment.
            return [parents.get(row.id) for row in rows]
        read: dict[str, Callable[[TrialRow], Any]] = {
            "name": lambda row: row.name,
            "experiment": lambda row: experiments.get(row.experiment_id),
            "step": lambda row: scored[row.id].step if row.id in scored else row.last_step,
            "started": lambda row: row.started_at // 10**6,
            "duration": lambda row: row.duration,
        }
        return list(map(read[name], rows))


def labels(tags: dict[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in tags.items() if is_label(name)]


def _is_statistic(path: Path) -> bool:
    return path.basis in trial_list.STATISTICS
