"""Ask the store what the HTML report is about."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from resultstore.errors import InvalidValueError
from resultstore.query import curves, leaderboard, seeds
from resultstore.query.configs import config_keys
from resultstore.query.defaults import by_interest, choose
from resultstore.query.failures import causes
from resultstore.query.overview import PRUNED, pruned
from resultstore.query.ranking import Rule, scores
from resultstore.query.selection import Names, Selection, as_names, find_metric
from resultstore.query.trials import ByKey, Columns, config_values, last_values, trial_rows, varying_keys


class Question(NamedTuple):
    """The arguments of `Store.report`."""

    metric: str | None
    mode: str | None
    scope: str
    max_step: int | None
    over: Names
    report: Names
    report_at: str
    metrics: Names


class Findings:
    """What is costly to read is a method, to be asked for as many trials and keys as fit."""

    def __init__(self, selection: Selection, asked: Question) -> None:
        self._selection, self.asked = selection, asked
        self.choice = choice = choose(selection, asked.metric, asked.mode)
        self._rule = Rule.of((choice and choice.mode) or "min", asked.scope, asked.max_step)
        self.ranks = bool(choice and choice.mode)
        if not self.ranks and (asked.over or asked.report or asked.scope != "last" or asked.max_step is not None):
            raise InvalidValueError("To rank the trials, give a metric, and a mode of 'min' or 'max'.")
        ranked = scores(selection, find_metric(selection, choice.metric), self._rule) if choice and self.ranks else []
        self.scored = {score.trial_id: score for score in ranked}
        self.rank_of = {id: rank for rank, id in enumerate(self.scored, start=1)}
        self.trials = sorted(trial_rows(selection), key=lambda row: self.rank_of.get(row.id, math.inf))
        self.experiment_of = {row.id: selection.experiments[row.experiment_id] for row in self.trials}
        cut_short, self.counts = pruned(selection, Counter(row.status for row in self.trials))
        self.status_of = {row.id: PRUNED if row.id in cut_short else row.status for row in self.trials}
        self.reported = leaderboard.Reported.of(selection, asked.report, asked.report_at, self._rule)
        named = [find_metric(selection, name).name for name in as_names(asked.metrics, "metric")]
        others = by_interest(selection) if asked.metrics is None else named
        self.keys = list(dict.fromkeys([*([choice.metric] if choice else []), *self.reported.keys, *others]))
        self.config, self.varying, self.causes = config_values(selection), varying_keys(selection), causes(selection)
        self.seed_keys, self.groups = self._groups()

    def values(self, ids: Sequence[int]) -> ByKey:
        listed = [self.scored[id] for id in ids if id in self.scored]
        values = last_values(self._selection.only(ids)) | self.reported.values(self._selection, listed)
        if self.choice and self.ranks:
            values[self.choice.metric] = {score.trial_id: score.value for score in listed}
        return values

    def of_groups(self, groups: Sequence[seeds.Group]) -> Columns:
        return leaderboard.of_groups(self._selection, groups, self.scored, self.reported)

    def lengths(self, ids: Sequence[int], keys: Sequence[str]) -> dict[str, list[int]]:
        return curves.lengths(self._selection.only(ids), keys)

    def curves(self, ids: Sequence[int], keys: Sequence[str]) -> Iterator[curves.Curve]:
        return curves.curves(self._selection.only(ids), keys)

    def _groups(self) -> tuple[list[str], list[seeds.Group]]:
        over = self.asked.over
        named_seed = [key for key in self.varying if key.lower().replace("/", "_").rpartition("_")[2] == "seed"]
        keys = named_seed if over is None else config_keys(self._selection, over)
        groups = seeds.groups(self._selection, keys, quiet=over is None) if keys and self.ranks else []
        if over is None and all(len(group.members) == 1 for group in groups):
            return [], []
        return keys, leaderboard.ranked_groups(groups, self.scored, self._rule.mode)
