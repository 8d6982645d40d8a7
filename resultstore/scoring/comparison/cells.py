"""Sort trials into a study's cells, choose each cell's config, and account for every trial that does not count."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from resultstore.core.statuses import TERMINATED
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.query import launch_keys
from resultstore.query.configs import brief, config_keys, of_trial
from resultstore.query.dimensions import Axis, Level, axis, counted, levels, listed
from resultstore.query.launch_keys import token
from resultstore.query.selection import Selection, as_names, find_metric
from resultstore.query.trials import config_values, trial_rows
from resultstore.scoring import reported, seed_groups
from resultstore.scoring.comparison.design import TO_COUNT_UNFINISHED, Cell, Design, Run, Study
from resultstore.scoring.scores import Rule

_SEED_KEY = re.compile(r"(.*[/_.])?(seed|random_state)", re.IGNORECASE)
_NO_SCORE, _REPEATED = "no finite score", "its seed ran again later"


def gather(selection: Selection, design: Design) -> Study:
    return _Gathering(selection, design).study()


class _Choice(NamedTuple):
    """A cell, before its scores are read."""

    trial_ids: list[int]
    config: dict[str, Any]
    tried: int  # How many configs it was chosen from.
    seeds: set[str]  # Those that the config has any trial of.
    caveats: list[str]


class _Gathering:
    def __init__(self, selection: Selection, design: Design) -> None:
        self._selection = selection
        self._metric = find_metric(selection, design.metric)
        self._selector = find_metric(selection, design.select[0]) if design.select else self._metric
        rows, self._configs = trial_rows(selection), config_values(selection)
        self._rows = {row.id: row for row in rows}
        self._by = axis(selection, design.by, "by", rows, self._configs)
        self._across = None if design.across is None else axis(selection, design.across, "across", rows, self._configs)
        self._over = [axis(selection, name, "over", rows, self._configs) for name in as_names(design.over, "over key")]
        axes = [self._by, *filter(None, [self._across]), *self._over]
        if len({(one.name, one.config_key) for one in axes}) < len(axes):
            raise InvalidValueError("by, across and over must name different things: the method, the task, the seed.")
        self._design = replace(
            design,
            metric=self._metric.name,
            by=self._by.name,
            across=self._across and self._across.name,
            over=[one.name for one in self._over],
            select=design.select and (self._selector.name, design.select[1]),
        )
        self._asked_to_ignore = [key for key in config_keys(selection, design.ignore) if key in self._configs]
        aside = {*self._asked_to_ignore, *(one.config_key for one in axes)}
        self._keys = launch_keys.varying(
            self._configs, [key for key in self._configs if key not in aside], list(self._rows)
        )
        self._launch = launch_keys.launch_keys(self._configs, self._keys)
        self._seed = _seed_names(self._over, list(self._rows))
        rule = Rule.of(design.select[1] if design.select else design.mode, design.scope, design.max_step)
        self._rule, self._picks = rule, reported.finite_scores(selection, self._selector, rule)
        self._left_out: dict[int, str] = {}
        self._ignored: dict[str, None] = {}
        self._warnings: dict[str, None] = {}

    def study(self) -> Study:
        members = self._members()
        methods = levels(self._by.values[ids[0]] for ids in members.values())
        tasks: dict[Hashable, Level] = (
            levels(self._across.values[ids[0]] for ids in members.values())
            if self._across
            else {None: Level(None, self._metric.name)}
        )
        places = {(m, t): self._place(method, task) for m, method in methods.items() for t, task in tasks.items()}
        choices = {key: self._choose(members.get(key, []), place) for key, place in places.items()}
        scores = self._scores([id for choice in choices.values() for id in choice.trial_ids])
        if not scores:
            raise NotFoundError(self._why_nothing())
        plan = seed_groups.plan([dict.fromkeys(sorted(choice.seeds)) for choice in choices.values()])
        cells = {key: self._cell(choice, scores, *plan) for key, choice in choices.items()}
        budgets = [self._budgets(task, {m: cells[m, t] for m in methods}, methods) for t, task in tasks.items()]
        tried = {t: {choices[m, t].tried for m in methods} - {0} for t in tasks}
        notes = [
            *self._warnings,
            *self._notes_on_trials(cells),
            *_short_cells({places[key]: cell for key, cell in cells.items()}, plan[1]),
            *_summed("Unequal budgets, by each trial's last step", list(filter(None, budgets))),
            *_summed(
                "Unequal tuning, by the configs that a method tried",
                [f"{min(n)} to {max(n)}{self._on(tasks[t])}" for t, n in tried.items() if len(n) > 1],
            ),
            *self._notes_on_choices(any(choice.tried > 1 for choice in choices.values())),
        ]
        return Study(
            self._design,
            list(methods.values()),
            list(tasks.values()),
            [[cells[m, t] for t in tasks] for m in methods],
            _scales(self._design, list(tasks.values())),
            list(self._ignored),
            [(*self._named(id), reason) for id, reason in self._left_out.items()],
            notes,
            list(self._warnings),
        )

    def _members(self) -> dict[tuple[Hashable, Hashable], list[int]]:
        members = defaultdict(list)
        by, across = self._by, self._across
        for id in self._rows:
            if id not in by.values:
                self._left_out[id] = f"no {by.name}"
            elif across and id not in across.values:
                self._left_out[id] = f"no {across.name}"
            else:
                members[token(by.values[id]), token(across.values[id]) if across else None].append(id)
        return members

    def _choose(self, ids: list[int], place: str) -> _Choice:
        """On the selecting metric alone: the reported one has not been read yet."""
        eligible = {}
        for id in ids:
            if self._design.unfinished or self._rows[id].status == TERMINATED:
                eligible[id] = self._seed[id]
            else:
                self._left_out[id] = self._rows[id].status
        if not eligible:
            caveats = self._reasons(ids) or ["no trial"]
            return _Choice([], {}, 0, {self._seed[id] for id in ids}, caveats)
        configs = launch_keys.by_config(self._configs, self._keys, self._launch, eligible)
        needed = {key for config in configs for key in config.counted}
        keys = [key for key in self._keys if key not in self._launch or key in needed]
        telling = launch_keys.varying(self._configs, keys, [config.trial_ids[0] for config in configs])
        if len(configs) > 1:
            self._check_choice(place, telling, needed, configs, eligible)
        candidates = [self._latest(config.trial_ids) for config in configs]
        sign = 1 if self._rule.mode == "max" else -1
        means = [
            sign * math.fsum(self._picks[id].value / len(own) for id in own) if own else -math.inf for own in candidates
        ]
        index = means.index(max(means))
        chosen = configs[index].trial_ids
        self._ignored |= dict.fromkeys(
            launch_keys.varying(self._configs, [*self._launch, *self._asked_to_ignore], chosen)
        )
        # The config's trials that did not finish belong in its note too.
        signature = launch_keys.tokens(
            self._configs, [key for key in keys if key not in self._launch], [chosen[0], *ids]
        )
        own = [id for id, its in zip(ids, signature[1:], strict=True) if its == signature[0]]
        own = [id for id in own if id not in eligible or id in chosen]
        caveats = self._reasons(own)
        if candidates[index] and len(candidates[index]) < (most := max(map(len, candidates))):
            caveats.append(f"chosen on {counted(len(candidates[index]), 'seed')}, where another config has {most}")
        config = of_trial(self._configs, chosen[0], telling) if candidates[index] else {}
        return _Choice(candidates[index], config, len(configs), {self._seed[id] for id in own}, caveats)

    def _check_choice(
        self, place: str, telling: list[str], needed: set[str], configs: list[launch_keys.Alike], seed: dict[int, str]
    ) -> None:
        """Refuse to average configs as if they were seeds, or to choose among seeds as if they were configs."""
        reruns = [key for key in telling if key in needed]
        if self._design.select is None or any(config.isolated for config in configs):
            if reruns == telling or self._design.select:
                advice = f"A seed is there twice. If it only ran again, pass ignore={reruns!r}, and the latest counts."
                advice += "" if self._over else " If they are repeats, name what they repeat over, such as over='seed'."
            else:
                advice = (
                    "Choose a config on validation with `select`, or fix one with `where`. "
                    "Name seeds in `over`, and keys that change nothing in `ignore`."
                )
            raise InvalidValueError(
                f"The trials of {place} differ in {listed(list(map(repr, telling)), 20)}, "
                f"so they are not seeds of one config. {advice}"
            )
        if named := [key for key in telling if _SEED_KEY.fullmatch(key)]:
            said = f"select chose among values of {listed(named)}. To average over them, add them to over."
            self._warnings[said] = None
        elif len(configs) == len(seed) and (labels := launch_keys.labels_among(self._configs, telling, seed)):
            said = (
                f"select chose among single trials, because each has its own {listed(list(map(repr, labels)))}. "
                f"If that only names the run, pass ignore={labels!r}."
            )
            self._warnings[said] = None

    def _latest(self, ids: list[int]) -> list[int]:
        """One trial for each seed, if it has a score. An earlier run never stands in for one that diverged."""
        latest = {self._seed[id]: id for id in ids}
        for id in ids:
            if latest[self._seed[id]] != id:
                self._left_out[id] = _REPEATED
            elif id not in self._picks:
                self._left_out[id] = f"no finite {self._selector.name}" if self._design.select else _NO_SCORE
        return [id for id in latest.values() if id in self._picks]

    def _scores(self, ids: list[int]) -> dict[int, float]:
        picks = [self._picks[id] for id in ids]
        if self._selector.name == self._metric.name:
            return {pick.trial_id: float(pick.value) for pick in picks}
        found = reported.at_selected_steps(self._selection, self._metric, self._selector, picks, self._rule.max_step)
        self._left_out |= {id: f"no finite {self._metric.name} at the selected step" for id in ids if id not in found}
        return found

    def _cell(self, choice: _Choice, scores: dict[int, float], planned: list[str], expected: int) -> Cell:
        runs = [
            Run(id, *self._named(id), self._seed[id], scores[id], self._picks[id].step)
            for id in choice.trial_ids
            if id in scores
        ]
        caveats = choice.caveats + self._reasons([id for id in choice.trial_ids if id not in scores])
        for run in runs if self._design.unfinished else ():
            if (status := self._rows[run.trial_id].status) != TERMINATED:
                caveats.append(f"{run.seed or run.trial}: {status}, and counted")
        if choice.seeds and (absent := [seed for seed in planned if seed not in choice.seeds]):
            caveats.append(f"{seed_groups.listed(absent)}: no trial")
        elif 0 < len(choice.seeds) < expected:
            caveats.append(f"{len(choice.seeds)} of {expected} seeds")
        if len(runs) > 1 and len({run.score for run in runs}) == 1:
            caveats.append("every seed has the same score")
        return Cell(runs, choice.config, caveats)

    def _reasons(self, ids: list[int]) -> list[str]:
        by_reason = defaultdict(list)
        for id in ids:
            if reason := self._left_out.get(id):
                said = "ran more than once, and the latest counts" if reason == _REPEATED else reason
                by_reason[said].append(self._seed[id] or self._rows[id].name)
        return [f"{seed_groups.listed(list(dict.fromkeys(named)))}: {reason}" for reason, named in by_reason.items()]

    def _budgets(self, task: Level, cells: dict[Hashable, Cell], methods: dict[Hashable, Level]) -> str:
        """Note it in the cells whose trials did not all run as long as the task's longest, and name those."""
        cap = math.inf if self._rule.max_step is None else self._rule.max_step
        ends = {m: [min(self._rows[run.trial_id].last_step, cap) for run in cell.runs] for m, cell in cells.items()}
        longest = max((end for own in ends.values() for end in own), default=0)
        short = {m: _span(own) for m, own in ends.items() if own and min(own) < longest}
        for method, span in short.items():
            cells[method].caveats.append(f"ends at step {span}, where the longest reaches {longest}")
        named = listed([f"{methods[method].name} {span}" for method, span in short.items()], 3)
        return f"{named} against {longest}{self._on(task)}" if short else ""

    def _notes_on_trials(self, cells: dict[Any, Cell]) -> Iterator[str]:
        if not self._selection.archived:
            for row in trial_rows(replace(self._selection, archived=True)):
                if row.archived:
                    self._rows[row.id], self._left_out[row.id] = row, "archived"
        by_reason = defaultdict(list)
        for id, reason in self._left_out.items():
            by_reason[reason].append(id)
        for reason, ids in by_reason.items():
            yield f"Left out, {reason}: {self._trials(ids)}."
        ids = [run.trial_id for cell in cells.values() for run in cell.runs] if self._design.unfinished else []
        if unfinished := [id for id in ids if self._rows[id].status != TERMINATED]:
            yield f"Counted, though not finished: {self._trials(unfinished)}."

    def _notes_on_choices(self, tuned: bool) -> Iterator[str]:
        if self._ignored:
            yield f"Config keys that differ among seeds, and did not count: {listed(list(self._ignored), 20)}."
        chosen = ["steps"] if self._rule.statistic in ("min", "max") else []
        if self._selector.name == self._metric.name and (chosen := chosen + (["configs"] if tuned else [])):
            yield (
                f"The {listed(chosen)} were chosen on {self._metric.name} itself, which flatters the scores. "
                "Select on a validation metric."
            )

    def _why_nothing(self) -> str:
        reasons = [f"{reason} ({count:,})" for reason, count in Counter(self._left_out.values()).most_common()]
        unfinished = any(reason.isupper() for reason in self._left_out.values())
        return (
            f"No chosen trial in {self._selection.place} has a score for {self._metric.name!r}. "
            + (f"Left out: {listed(reasons)}. " if reasons else "")
            + (TO_COUNT_UNFINISHED if unfinished else "Choose other trials or metrics.")
        )

    def _named(self, id: int) -> tuple[str, str]:
        row = self._rows[id]
        return self._selection.experiments[row.experiment_id], row.name

    def _trials(self, ids: list[int]) -> str:
        qualified = len(self._selection.experiments) > 1
        return listed(["/".join(self._named(id)) if qualified else self._rows[id].name for id in ids])

    def _place(self, method: Level, task: Level) -> str:
        return method.name + self._on(task)

    def _on(self, task: Level) -> str:
        return f" on {task.name}" if self._across else ""


def _seed_names(over: Sequence[Axis], ids: list[int]) -> dict[int, str]:
    parts = []
    for one in over:
        names = {key: f"{one.name}={level.name}" for key, level in levels(one.values.values()).items()}
        parts.append([names[token(one.values[id])] if id in one.values else f"no {one.name}" for id in ids])
    return dict(zip(ids, map(", ".join, zip(*parts, strict=True)), strict=True)) if over else dict.fromkeys(ids, "")


def _short_cells(cells: dict[str, Cell], expected: int) -> Iterator[str]:
    if empty := [place for place, cell in cells.items() if not cell.runs]:
        yield f"No score: {listed(empty)}."
    if short := [f"{place} ({len(cell.runs)})" for place, cell in cells.items() if 0 < len(cell.runs) < expected]:
        yield f"Fewer than {expected} seeds: {listed(short)}."


def _summed(heading: str, items: list[str]) -> list[str]:
    more = f"; and so on {counted(len(items) - 3, 'more task')}" if len(items) > 3 else ""
    return [f"{heading}: {'; '.join(items[:3])}{more}."] if items else []


def _span(steps: Sequence[float]) -> str:
    return f"{min(steps)}" if min(steps) == max(steps) else f"{min(steps)} to {max(steps)}"


def _scales(design: Design, tasks: list[Level]) -> list[tuple[float, float]] | None:
    if design.normalize is None:
        return None
    if design.across is None:
        raise InvalidValueError("normalize rescales each task's scores, so it needs `across`.")
    given = {token(task): ends for task, ends in design.normalize.items()}
    found = [given.get(token(task.value), given.get(task.name)) for task in tasks]
    if lacking := [repr(task.name) for task, ends in zip(tasks, found, strict=True) if ends is None]:
        raise InvalidValueError(
            f"normalize has no (low, high) for {listed(lacking)}, "
            f"but for {listed(list(map(brief, design.normalize))) or 'nothing'}. "
            "Give one for every task, or leave tasks out with `where`."
        )
    scales = [(float(ends[0]), float(ends[1])) for ends in found if ends is not None]
    if len({low < high for low, high in scales}) > 1 or (design.mode == "max" and scales[0][0] > scales[0][1]):
        raise InvalidValueError(
            "normalize would turn a task's scores upside down. Give each as (low, high), with the lower number first."
        )
    return scales
