"""Rank a selection's trials whole, for a report and for the table across seeds."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from resultstore.dashboard.payloads import Column, Counting, Leaderboard, Ranking, Seeds, cell
from resultstore.dashboard.rewording import for_the_page
from resultstore.errors import InvalidValueError, warn
from resultstore.query import trial_list
from resultstore.query.configs import described, digits_for
from resultstore.query.divergence import diverged
from resultstore.query.overview import PRUNED, pruned
from resultstore.query.selection import Names, Selection, as_names, find_metric
from resultstore.query.trial_list import TrialRow
from resultstore.query.trials import ByKey, config_values, fork_values, tag_values, varying_keys
from resultstore.scoring import rankings
from resultstore.scoring.defaults import Choice, axes, by_interest, choose, scope_of
from resultstore.scoring.scores import Rule, Score, scores
from resultstore.scoring.seed_groups import Group, default_over
from resultstore.scoring.table import ScoredTrials
from resultstore.storage.names import CONFIG_PREFIX, OBJECTIVE_TAG, PARENT

_SCOPES = {"last": "its last value", "best": "its best value", "all": "its best value", "avg": "its average"}


class Question(NamedTuple):
    """The arguments of `Store.report`."""

    metric: str | None = None
    mode: str | None = None
    scope: str | None = None
    max_step: int | None = None
    over: Names = None
    report: Names = None
    report_at: str = "step"
    metrics: Names = None
    unfinished: bool | None = None
    scope_can_wait: bool = False  # A page keeps its scope while it shows a metric that has no mode.


class RankedTrials:
    """Making one checks the question. What is costly to read waits until it is asked for."""

    def __init__(self, selection: Selection, asked: Question) -> None:
        self.selection, self.asked = selection, asked
        self.tags = tag_values(selection)
        telling = by_interest(selection, self.tags) if asked.metrics is None else []
        choice = chosen(selection, asked.metric, asked.mode, telling, self.tags)
        self.choice = choice
        self._rule = Rule.of("min", asked.scope or "last", asked.max_step)
        self.ranks, self.scope = bool(choice and choice.mode), "last"  # With no mode there is no best value.
        if choice and choice.mode:
            self.scope = scope_of(selection, choice.metric, choice.mode, asked.scope)
            self._rule = Rule.of(choice.mode, self.scope, asked.max_step)
        needs_mode = asked.scope not in (None, "last") and not asked.scope_can_wait
        if not self.ranks and (needs_mode or asked.over or asked.report or asked.max_step is not None):
            raise InvalidValueError("To rank the trials, give a metric, and a mode of 'min' or 'max'.")
        self.reported = rankings.Reported.of(selection, asked.report, asked.report_at, self._rule)
        named = [find_metric(selection, name).name for name in as_names(asked.metrics, "metric")]
        self.keys = list(dict.fromkeys([*([choice.metric] if choice else []), *self.reported.keys, *telling, *named]))

    @cached_property
    def scored(self) -> dict[int, Score]:
        """By trial id, the best first."""
        if not (self.choice and self.ranks):
            return {}
        ranked = scores(self.selection, find_metric(self.selection, self.choice.metric), self._rule)
        return {score.trial_id: score for score in ranked}

    @cached_property
    def trials(self) -> list[TrialRow]:
        """The best first, then those with no score in the order in which they started."""
        places = {id: place for place, id in enumerate(self.scored)}
        return sorted(trial_list.listed(self.selection), key=lambda row: places.get(row.id, math.inf))

    @cached_property
    def varying(self) -> list[str]:
        return varying_keys(self.selection)

    def board(
        self, rows: Sequence[TrialRow], statistics: Sequence[tuple[str, str]], whole: bool = False
    ) -> Leaderboard:
        """Of some of `trials`, with a column for each pair of one of `trial_list.STATISTICS` and a key."""
        selection, scored = self.selection, self.scored
        ids, uids, experiment_ids, names, started, _, last_steps, _, _, archived, _, statuses = (
            zip(*rows, strict=True) if rows else [()] * 12
        )
        cut_short, counts = pruned(selection, Counter(row.status for row in self.trials))
        config, varying = config_values(selection), set(self.varying)
        experiments = {id: place for place, id in enumerate(dict.fromkeys(experiment_ids))}
        ranks = {id: rank for rank, id in enumerate(scored, start=1)}
        ended_badly = diverged(selection, self.choice and self.choice.metric, self.asked.max_step)
        metric = find_metric(selection, self.choice.metric) if self.choice else None

        def column(kind: str, name: str, values: dict[int, Any], basis: str = "") -> Column:
            cells = [cell(values[id], whole) if id in values else None for id in ids]
            return {"kind": kind, "name": name, "basis": basis, "values": cells}

        results = self._scores(ids)
        for which, key in statistics:
            if (key, which) not in results:
                results[key, which] = trial_list.statistic(selection, key, which)
        return {
            "experiments": [selection.experiments[id] for id in experiments],
            "counts": counts,
            "ranking": ranking_of(self.choice, self.scope, self._cap),
            "trials": {
                "id": list(uids),
                "color": list(ids),
                "name": list(names),
                "experiment": [experiments[id] for id in experiment_ids],
                "status": [PRUNED if id in cut_short else status for id, status in zip(ids, statuses, strict=True)],
                "rank": list(map(ranks.get, ids)),
                "step": [scored[id].step if id in scored else last for id, last in zip(ids, last_steps, strict=True)],
                "started": [at // 10**6 for at in started],
                "revision": [row.curves_revision for row in rows],
                "duration": [row.duration for row in rows],
                "parent": list(map(fork_values(selection).get(PARENT, {}).get, ids)),
            },
            "archived": [place for place, is_archived in enumerate(archived) if is_archived],
            "diverged": [(place, ended_badly[id]) for place, id in enumerate(ids) if id in ended_badly],
            "columns": [
                *(column("result", key, values, basis) for (key, basis), values in results.items()),
                *(column("config", key, config.get(key, {})) for key in self.varying),
                *(column("tag", key, values) for key, values in self.tags.items()),
            ],
            "constants": [
                (key, cell(next(iter(held.values())), whole)) for key, held in config.items() if key not in varying
            ],
            "keys": self.keys,
            "axes": [(key, *axis) for key, axis in axes(selection, self.keys, self.tags).items()],
            "notes": rankings.lacking(selection, metric, only_misspelt=True)[1] if metric else [],
        }

    def across_seeds(self) -> Seeds | None:
        table, groups, reported, labels = self._groups
        if not labels:
            return None
        columns, uids = rankings.group_columns(groups, reported, self.reported), self._uids
        figures = list(columns)[list(columns).index("n") : list(columns).index("missing")] if self.ranks else []
        return {
            "over": ", ".join(key.removeprefix(CONFIG_PREFIX) for key in as_names(self._over(table), "config key")),
            "config": labels,
            "members": [[uids[trial.id] for trial in group.trials] for group in groups],
            "figures": [(name, [cell(v) if v == v else None for v in columns[name].tolist()]) for name in figures],
            "note": [for_the_page(note) if self.ranks else "" for note in columns["note"]],
            "more": 0,
        }

    def counting(self) -> Counting:
        (table, groups, _, labels), uids = self._groups, self._uids
        runs = ([uids[trial.id] for trial in runs if trial.drawable] for group in groups for runs in group.seeds)
        return {
            "configs": [
                (label, [uids[one.id] for one in group.trials]) for label, group in zip(labels, groups, strict=False)
            ],
            "runs": list(filter(None, runs)),
            "diverged": [uids[trial.id] for group in groups for trial in group.diverged],
            "unfinished": table.unfinished,
        }

    @cached_property
    def _groups(self) -> tuple[ScoredTrials, list[Group], ByKey, list[str]]:
        """With the reported values, and labels. There are none where no `over` is given and no seed makes a group."""
        metric = find_metric(self.selection, self.choice.metric) if self.choice and self.ranks else None
        table = ScoredTrials(self.selection, metric, self._rule, self.asked.unfinished)
        over = self._over(table)
        groups, reported, warnings = rankings.ranked_groups(table, over, self.reported)
        for warning in warnings if self.asked.over else ():
            warn(warning)
        if not self.asked.over and (over == ["trial"] or len(groups) == len(table.trials)):
            return table, groups, reported, []
        several = len({group.trials[0].experiment for group in groups}) > 1
        digits = digits_for([group.config for group in groups])
        labels = [
            (f"{group.trials[0].experiment}: " if several else "") + (described(group.config, digits) or "(one config)")
            for group in groups
        ]
        return table, groups, reported, [str(cell(label)) for label in labels]

    def _over(self, table: ScoredTrials) -> Names:
        return self.asked.over or default_over(table)

    @cached_property
    def _uids(self) -> dict[int, str]:
        return {row.id: row.uid for row in self.trials}

    @property
    def _cap(self) -> str:
        return "" if self.asked.max_step is None else f" up to step {self.asked.max_step}"

    def _scores(self, ids: Sequence[int]) -> dict[tuple[str, str], dict[int, Any]]:
        """The score and what is reported beside it, by key and basis."""
        if not self.choice:
            return {}
        metric, listed = self.choice.metric, [self.scored[id] for id in ids if id in self.scored]
        values = {score.trial_id: score.value for score in listed}
        if self.scope == "last" and not self._cap:
            # NaN is no score, but is worth seeing.
            values = trial_list.statistic(self.selection, metric, "last") | values
        found = {(metric, self.scope + self._cap): values}
        basis = self.reported.basis + (self._cap if self.reported.at == "last" else "")
        scored = find_metric(self.selection, metric)
        for key, reported in self.reported.values(self.selection, scored, listed).items():
            found.setdefault((key, basis), reported)
        return found


def chosen(selection: Selection, metric: str | None, mode: str | None, keys: list[str], tags: ByKey) -> Choice | None:
    """With thousands of keys, their order is too costly for `choose` to work out again."""
    first = keys[0] if keys and OBJECTIVE_TAG not in tags else None
    return choose(selection, first if metric is None else metric, mode, tags)


def ranking_of(choice: Choice | None, scope: str, cap: str = "") -> Ranking | None:
    if not choice:
        return None
    taken = _SCOPES.get(scope) or f"the average of its last {scope.split('-')[1]} values"
    text = f"Ranked by {choice.metric} ({choice.direction}). A trial's score is {taken}{cap}."
    unranked = f"Not ranked: nothing says whether less or more {choice.metric} is better."
    return {"metric": choice.metric, "mode": choice.mode, "scope": scope, "text": text if choice.mode else unranked}
