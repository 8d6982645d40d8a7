"""Rank a selection's trials, for the list that stands beside every screen and for the table across seeds."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Row

from resultstore.core.text import printable
from resultstore.dashboard.payloads import Board, Column, Ranking, Seeds, cell
from resultstore.errors import InvalidValueError
from resultstore.query import key_tags, trial_list
from resultstore.query.configs import config_keys, described
from resultstore.query.overview import PRUNED, pruned
from resultstore.query.selection import Names, Selection, as_names, find_metric
from resultstore.query.trials import config_values, tag_values, varying_keys
from resultstore.scoring import rankings, seed_groups
from resultstore.scoring.defaults import Choice, by_interest, choose
from resultstore.scoring.scores import Rule, Score, scores
from resultstore.storage.names import AXIS_TAG

_SCOPES = {"last": "its last value", "best": "its best value", "all": "its best value", "avg": "its average"}


class Question(NamedTuple):
    """The arguments of `Store.report`."""

    metric: str | None = None
    mode: str | None = None
    scope: str = "last"
    max_step: int | None = None
    over: Names = None
    report: Names = None
    report_at: str = "step"
    metrics: Names = None


class Layout(NamedTuple):
    """What a board takes from all of its trials together."""

    choice: Choice | None
    keys: list[str]
    varying: list[str]
    tags: list[str]


class Findings:
    """Making one checks the question. What is costly to read waits until it is asked for."""

    def __init__(self, selection: Selection, asked: Question, layout: Layout | None = None) -> None:
        """With the `layout` of more trials, these few are shown as they would be among those."""
        self.selection, self.asked = selection, asked
        self.tags = tag_values(selection)
        if layout:
            self.tags = {name: self.tags.get(name, {}) for name in layout.tags}
            self.varying, telling, choice = layout.varying, layout.keys, layout.choice
        else:
            telling = by_interest(selection, self.tags) if asked.metrics is None else []
            # With thousands of keys, their order is too costly for `choose` to work out again.
            first = telling[0] if telling and key_tags.OBJECTIVE not in self.tags else None
            choice = choose(selection, first if asked.metric is None else asked.metric, asked.mode, self.tags)
        self.choice = choice
        self._rule = Rule.of((choice and choice.mode) or "min", asked.scope, asked.max_step)
        self.ranks = bool(choice and choice.mode)
        if not self.ranks and (asked.over or asked.report or asked.scope != "last" or asked.max_step is not None):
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
    def trials(self) -> list[Row[Any]]:
        """The best first, then those with no score in the order in which they started."""
        places = {id: place for place, id in enumerate(self.scored)}
        return sorted(trial_list.listed(self.selection), key=lambda row: places.get(row[0], math.inf))

    @cached_property
    def varying(self) -> list[str]:
        return varying_keys(self.selection)

    @cached_property
    def seed_keys(self) -> list[str]:
        return [key for key in self.varying if key.lower().replace("/", "_").rpartition("_")[2] == "seed"]

    @property
    def layout(self) -> Layout:
        return Layout(self.choice, self.keys, self.varying, list(self.tags))

    def sort_keys(self) -> dict[int, tuple[Any, ...]]:
        """By trial id, what puts `trials` in their order, and then the uid."""
        sign, scored = 1 if self._rule.mode == "min" else -1, self.scored
        return {
            id: (0, sign * scored[id].value, started, id, uid) if id in scored else (1, 0, started, id, uid)
            for id, uid, started in map(itemgetter(0, 1, 4), self.trials)
        }

    def board(self, rows: Sequence[Row[Any]], statistics: Sequence[tuple[str, str]]) -> Board:
        """Of some of `trials`, with a column for each pair of one of `trial_list.STATISTICS` and a key."""
        selection, scored = self.selection, self.scored
        ids, uids, experiment_ids, names, started, last_steps, seqs, attempts, archived, revisions, statuses = (
            zip(*rows, strict=True) if rows else [()] * 11
        )
        cut_short, counts = pruned(selection, Counter(row[-1] for row in self.trials))
        config, varying = config_values(selection), set(self.varying)
        experiments = {id: place for place, id in enumerate(dict.fromkeys(experiment_ids))}
        ranks = {id: rank for rank, id in enumerate(scored, start=1)}
        diverged = trial_list.diverged(selection, self.choice.metric if self.choice else None)

        def column(kind: str, name: str, values: dict[int, Any], basis: str = "") -> Column:
            cells = [cell(values[id]) if id in values else None for id in ids]
            return {"kind": kind, "name": name, "basis": basis, "values": cells}

        results = self._scores(ids)
        for which, key in statistics:
            if (key, which) not in results:
                results[key, which] = trial_list.statistic(selection, key, which)
        return {
            "experiments": [selection.experiments[id] for id in experiments],
            "counts": counts,
            "ranking": self._ranking(),
            "trials": {
                "id": list(uids),
                "color": list(ids),
                "name": list(names),
                "experiment": [experiments[id] for id in experiment_ids],
                "status": [PRUNED if id in cut_short else status for id, status in zip(ids, statuses, strict=True)],
                "rank": list(map(ranks.get, ids)),
                "step": [scored[id].step if id in scored else last for id, last in zip(ids, last_steps, strict=True)],
                "started": [at // 10**6 for at in started],
                "revision": [zlib.crc32(repr(one).encode()) for one in zip(seqs, attempts, revisions, strict=True)],
            },
            "archived": [place for place, is_archived in enumerate(archived) if is_archived],
            "diverged": [(place, diverged[id]) for place, id in enumerate(ids) if id in diverged],
            "columns": [
                *(column("result", key, values, basis) for (key, basis), values in results.items()),
                *(column("config", key, config.get(key, {})) for key in self.varying),
                *(column("tag", key, values) for key, values in self.tags.items()),
            ],
            "constants": [(key, cell(next(iter(held.values())))) for key, held in config.items() if key not in varying],
            "keys": self.keys,
            "axes": self._axes(),
            "omitted": [],
        }

    def across_seeds(self) -> Seeds | None:
        """Over the keys that were asked for or else, if that makes any group, those named like a seed."""
        over = self.asked.over
        keys = self.seed_keys if over is None else config_keys(self.selection, over)
        groups = seed_groups.groups(self.selection, keys, quiet=over is None) if keys else []
        if over is None and all(len(group.members) == 1 for group in groups):
            return None
        groups = rankings.ranked_groups(groups, self.scored, self._rule.mode)
        table = rankings.of_groups(self.selection, groups, self.scored, self.reported)
        figures = list(table)[list(table).index("n") : list(table).index("missing")] if self.ranks else []
        several, uids = len({group.experiment for group in groups}) > 1, {row.id: row.uid for row in self.trials}
        digits = 4 if len({(g.experiment, described(g.config)) for g in groups}) == len(groups) else 15
        labels = [
            (f"{g.experiment}: " if several else "") + (described(g.config, digits) or "(one config)") for g in groups
        ]
        return {
            "over": ", ".join(keys),
            "config": [str(cell(label)) for label in labels],
            "members": [[uids[member.trial_id] for member in group.members] for group in groups],
            "figures": [(name, [cell(v) if v == v else None for v in table[name].tolist()]) for name in figures],
            "note": [printable(note) if self.ranks else "" for note in table["note"]],
        }

    def _axes(self) -> list[tuple[str, list[int]]]:
        names = key_tags.by_precedence(self.tags, AXIS_TAG)
        return [(name, [at for at, key in enumerate(self.keys) if key_tags.applies(name, key)]) for name in names]

    @property
    def _cap(self) -> str:
        return "" if self.asked.max_step is None else f" up to step {self.asked.max_step}"

    def _scores(self, ids: Sequence[int]) -> dict[tuple[str, str], dict[int, Any]]:
        """The score and what is reported beside it, by key and basis."""
        if not self.choice:
            return {}
        metric, listed = self.choice.metric, [self.scored[id] for id in ids if id in self.scored]
        values = {score.trial_id: score.value for score in listed}
        if self.asked.scope == "last" and not self._cap:
            values = (
                trial_list.statistic(self.selection, metric, "last") | values
            )  # NaN is no score, but is worth seeing.
        found = {(metric, self.asked.scope + self._cap): values}
        basis = self.reported.basis + (self._cap if self.reported.at == "last" else "")
        for key, reported in self.reported.values(self.selection, listed).items() if self.reported.keys else ():
            found.setdefault((key, basis), reported)
        return found

    def _ranking(self) -> Ranking | None:
        if not (choice := self.choice):
            return None
        scope = self.asked.scope
        taken = _SCOPES.get(scope) or f"the average of its last {scope.split('-')[1]} values"
        text = f"Ranked by {choice.metric} ({choice.direction}). A trial's score is {taken}{self._cap}."
        unranked = f"Not ranked: nothing says whether less or more {choice.metric} is better."
        return {"metric": choice.metric, "mode": choice.mode, "scope": scope, "text": text if self.ranks else unranked}
