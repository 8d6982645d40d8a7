"""Sort trials into a study's cells, and account for every trial that does not count."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from resultstore.core.wording import counted, listed
from resultstore.errors import NotFoundError
from resultstore.query.dimensions import Level, levels
from resultstore.query.divergence import diverged
from resultstore.query.equality import identity
from resultstore.query.selection import Selection, find_metric
from resultstore.scoring.comparison.choosing import ConfigChooser, scales_of, short_cells
from resultstore.scoring.comparison.design import Cell, Design, Run, Study
from resultstore.scoring.rankings import lacking
from resultstore.scoring.reported import at_scored_steps, is_finite
from resultstore.scoring.scores import Rule
from resultstore.scoring.seed_groups import Group, plan_seeds
from resultstore.scoring.table import Reason, ScoredTrial, ScoredTrials


def study_of(selection: Selection, design: Design) -> Study:
    return _StudyBuilder(selection, design).study()


class _StudyBuilder:
    def __init__(self, selection: Selection, design: Design) -> None:
        self._selection, self._metric = selection, find_metric(selection, design.metric)
        self._selector = find_metric(selection, design.select[0]) if design.select else self._metric
        self._rule = Rule.of(design.select[1] if design.select else design.mode, design.scope, design.max_step)
        self._table = table = ScoredTrials(selection, self._selector, self._rule, design.unfinished)
        scores = [trial.score for trial in table.trials if trial.score and not trial.left_out]
        self._values = {score.trial_id: score.value for score in scores}
        if self._selector.name != self._metric.name:
            found = at_scored_steps(selection, self._metric, self._selector, scores, design.max_step)
            self._values = {id: value for id, value in found.items() if is_finite(value)}
        self._chooser = chooser = ConfigChooser(table, design, complete=self._values)
        self._design, self._by, self._across = (
            replace(chooser.design, metric=self._metric.name),
            chooser.by,
            chooser.across,
        )
        chooser.warnings |= dict.fromkeys(lacking(selection, self._metric, only_misspelt=True)[1])

    def study(self) -> Study:
        members = self._members()
        methods = levels(self._by.values[own[0].id] for own in members.values())
        tasks: dict[Hashable, Level] = (
            levels(self._across.values[own[0].id] for own in members.values())
            if self._across
            else {None: Level(None, self._metric.name)}
        )
        places = {(m, t): method.name + self._on(task) for m, method in methods.items() for t, task in tasks.items()}
        ranked = {key: self._chooser.ranked(members[key], place) for key, place in places.items() if key in members}
        chosen = self._with_reported([groups[0] for groups in ranked.values()])
        if not any(group.counted for group in chosen):
            raise NotFoundError(self._chooser.why_nothing(self._table.trials, self._metric.name))
        expected = plan_seeds(chosen)[0].expected
        cells = {key: self._cell(ranked[key]) if key in ranked else Cell([], {}, ["no trial"]) for key in places}

        budgets = [self._budgets(task, {methods[m].name: cells[m, t] for m in methods}) for t, task in tasks.items()]
        tried = {t: {len(ranked[m, t]) for m in methods if (m, t) in ranked} for t in tasks}
        tuning = [f"{min(n)} to {max(n)}{self._on(tasks[t])}" for t, n in tried.items() if len(n) > 1]
        in_cells = {trial.id for group in chosen for trial in group.trials}
        named = [one for one in self._table.trials if one.left_out or one.diverged or one.id in in_cells]
        named += self._chooser.archived()
        notes = [
            *self._chooser.warnings,
            *self._table.notes(named),
            *short_cells({places[key]: cell for key, cell in cells.items()}, expected),
            *_summed("Unequal budgets, by each trial's last step", list(filter(None, budgets))),
            *_summed("Unequal tuning, by the configs that a method tried", tuning),
            *self._notes_on_choices(any(len(groups) > 1 for groups in ranked.values())),
        ]
        return Study(
            self._design,
            list(methods.values()),
            list(tasks.values()),
            [[cells[m, t] for t in tasks] for m in methods],
            scales_of(self._design, list(tasks.values())),
            list(self._chooser.ignored),
            [(trial.experiment, trial.name, trial.reason) for trial in named if trial.left_out],
            notes,
            list(self._chooser.warnings),
        )

    def _members(self) -> dict[tuple[Hashable, Hashable], list[ScoredTrial]]:
        members = defaultdict(list)
        by, across = self._by, self._across
        for trial in self._table.trials:
            if absent := next((one for one in (by, across) if one and trial.id not in one.values), None):
                trial.leave_out(Reason.NO_VALUE, absent.name)
                continue
            members[identity(by.values[trial.id]), across and identity(across.values[trial.id])].append(trial)
            if trial.left_out is Reason.NO_SCORE and self._design.select:
                trial.what = self._selector.name
        return members

    def _with_reported(self, chosen: list[Group]) -> list[Group]:
        """Once configs are chosen, their trials need the compared metric too, and it must not have diverged."""
        if self._selector.name != self._metric.name:
            ended_badly = diverged(self._selection, self._metric.name, self._rule.max_step)
            for trial in (trial for group in chosen for trial in group.trials):
                trial.diverged |= trial.id in ended_badly
                if not trial.left_out and trial.id not in self._values:
                    trial.leave_out(Reason.NO_SCORE, f"{self._metric.name} at the selected step")
        return chosen

    def _cell(self, groups: list[Group]) -> Cell:
        group, caveats = groups[0], groups[0].caveats()
        runs = [Run(trial, float(self._values[trial.id]), trial.score.step) for trial in group.counted if trial.score]
        scored = [sum(bool(trial.score) for trial in one.drawn) for one in groups]
        if 0 < scored[0] < max(scored):
            caveats.append(f"chosen on {counted(scored[0], 'seed')}, where another config has {max(scored)}")
        if len(runs) > 1 and len({run.score for run in runs}) == 1:
            caveats.append("every seed has the same score")
        drawn = [trial for trial in group.drawn if trial.diverged or not trial.left_out]
        return Cell(runs, group.config, caveats, group.expected, len(group.diverged), drawn)

    def _budgets(self, task: Level, cells: dict[str, Cell]) -> str:
        """Note it in the cells whose trials did not all run as long as the task's longest, and name those."""
        cap = math.inf if self._rule.max_step is None else self._rule.max_step
        ends = {method: [min(run.trial.last_step or 0, cap) for run in cell.runs] for method, cell in cells.items()}
        longest = max((end for own in ends.values() for end in own), default=0)
        short = {method: _span(own) for method, own in ends.items() if own and min(own) < longest}
        for method, span in short.items():
            cells[method].caveats.append(f"ends at step {span}, where the longest reaches {longest}")
        named = listed([f"{method} {span}" for method, span in short.items()], 3)
        return f"{named} against {longest}{self._on(task)}" if short else ""

    def _notes_on_choices(self, tuned: bool) -> Iterator[str]:
        yield from self._chooser.notes()
        chosen = ["steps"] if self._rule.statistic in ("min", "max") else []
        if self._selector.name == self._metric.name and (chosen := chosen + (["configs"] if tuned else [])):
            yield (
                f"The {listed(chosen)} were chosen on {self._metric.name} itself, which flatters the scores. "
                "Select on a validation metric."
            )

    def _on(self, task: Level) -> str:
        return f" on {task.name}" if self._across else ""


def _summed(heading: str, items: list[str]) -> list[str]:
    more = f"; and so on {counted(len(items) - 3, 'more task')}" if len(items) > 3 else ""
    return [f"{heading}: {'; '.join(items[:3])}{more}."] if items else []


def _span(steps: Sequence[float]) -> str:
    return f"{min(steps)}" if min(steps) == max(steps) else f"{min(steps)} to {max(steps)}"
