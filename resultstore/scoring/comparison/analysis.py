"""The statistics of a study, as plain columns. Each part is worked out when it is first asked for."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resultstore.core.wording import listed
from resultstore.query.trials import Columns
from resultstore.scoring.comparison.design import Study
from resultstore.stats import across_tasks, paired_examples, significance
from resultstore.stats.intervals import Spread, spread_of
from resultstore.stats.significance import ALPHA, Difference
from resultstore.storage.series import Floats

AGGREGATES = ("mean", "median", "iqm")
_OTHER_SCALE = 10


class AcrossTasks(NamedTuple):
    """Wilcoxon's tests, as methods by methods."""

    p: Floats
    p_holm: Floats
    leads: NDArray[np.bool_]


class Analysis:
    def __init__(self, study: Study) -> None:
        self.study = study
        self._shape = len(study.methods), len(study.tasks)
        self._cells = [cell for row in study.cells for cell in row]
        found = spread_of([cell.scores for cell in self._cells])
        for at, cell in enumerate(self._cells):
            if cell.examples and paired_examples.is_binary(scores := np.array(cell.scores)):
                found.ci_low[at], found.ci_high[at] = paired_examples.share_interval(scores)
        self.spread = Spread._make(part.reshape(self._shape) for part in found)
        # How many seeds a cell should have, or how many examples, by task.
        expected = np.array([[cell.expected for cell in row] for row in study.cells]).max(axis=0)
        self.expected = np.full_like(expected, expected.max()) if study.design.table is None else expected
        self.diverged = np.array([[cell.diverged for cell in row] for row in study.cells])
        merit = np.where(self.diverged, math.nan, significance.settled(self.spread.mean) * study.design.sign)
        self.best: NDArray[np.bool_] = merit == np.fmax.reduce(merit, axis=0)
        self.shared_tasks = np.flatnonzero(self.spread.n.all(axis=0)).tolist()

    @property
    def test(self) -> str:
        """The name of the test between two cells."""
        design = self.study.design
        names = dict.fromkeys(name for *_, name in self._on_examples) if design.table is not None else ()
        return " or ".join(names) or (paired_examples.STUDENT if design.paired else "Welch's t-test")

    def cells(self) -> Columns:
        methods, tasks = self.study.methods, self.study.tasks
        return {
            "method": [method.value for method in methods for _ in tasks],
            "task": [task.value for _ in methods for task in tasks],
            **{name: part.ravel() for name, part in self.spread._asdict().items()},
            "best": self.best.ravel(),
            "tied": self.tied.ravel(),
            "missing": (self.expected - self.spread.n).ravel(),
            "diverged": self.diverged.ravel(),
            "config": [dict(cell.config) for cell in self._cells],
            "note": ["; ".join(cell.caveats) for cell in self._cells],
        }

    def pairs(self) -> Columns:
        (task, a, b), tests, p_holm = self._pairs
        made = {"task": [self.study.tasks[index].value for index in task.tolist()], **self._named(a, b)}
        return made | tests._asdict() | {"p_holm": p_holm}

    def overall(self) -> Columns:
        made: Columns = {"method": [method.value for method in self.study.methods]}
        for index, name in enumerate(AGGREGATES):
            for part, suffix in enumerate(("", "_ci_low", "_ci_high")):
                made[name + suffix] = self.aggregates[:, part, index]
        return made | {"mean_rank": self.mean_ranks}

    def improvement(self) -> Columns:
        a, b = np.nonzero(~np.eye(self._shape[0], dtype=bool))
        found = np.full((3, len(a)), math.nan)
        if self.shared_tasks:
            # On the scores as they are: rescaling changes no order, and its rounding could.
            merits = [[scores * self.study.design.sign for scores in row] for row in self._scores(rescaled=False)]
            found = np.array(across_tasks.improvement(merits))[:, a, b]
        estimates = dict(zip(("probability", "ci_low", "ci_high"), found, strict=True))
        return self._named(a, b) | estimates | {"p": self.across_tasks.p[a, b]}

    def trials(self) -> Columns:
        found = [
            (method.value, task.value, run.trial.experiment, run.trial.name, run.step, run.score)
            for method, row in zip(self.study.methods, self.study.cells, strict=True)
            for task, cell in zip(self.study.tasks, row, strict=True)
            for run in cell.runs
        ]
        names = "method", "task", "experiment", "trial", "step", "score"
        return dict(zip(names, map(list, zip(*found, strict=True)), strict=True))

    @cached_property
    def p_holm(self) -> Floats:
        """Methods by methods by tasks. NaN where no test can be made."""
        (task, a, b), _, p_holm = self._pairs
        made = np.full((self._shape[0], *self._shape), math.nan)
        made[a, b, task] = made[b, a, task] = p_holm
        return made

    @cached_property
    def tied(self) -> NDArray[np.bool_]:
        """The cells that a test could not tell from a best one."""
        (task, a, b), tests, p_holm = self._pairs
        beats = np.zeros((self._shape[0], *self._shape), dtype=bool)
        # On the seeds that two methods share, the one with the better mean can be the worse.
        lead = tests.difference * self.study.design.sign
        beats[a, b, task], beats[b, a, task] = (p_holm < ALPHA) & (lead > 0), (p_holm < ALPHA) & (lead < 0)
        tested = self.best[:, None] & ~np.isnan(self.p_holm)
        tied: NDArray[np.bool_] = (tested & ~beats).any(axis=0) & ~self.best & (self.diverged == 0)
        return tied

    @cached_property
    def aggregates(self) -> Floats:
        """Methods by (value, low, high) by `AGGREGATES`."""
        if not self.shared_tasks:
            return np.full((self._shape[0], 3, len(AGGREGATES)), math.nan)
        if self.study.design.table is not None:
            by_method = (
                [(one.mean(), paired_examples.stderr(one)) for one in own] for own in self._scores(rescaled=True)
            )
            return np.array([across_tasks.of_task_means(*np.array(own).T) for own in by_method])
        return np.array([across_tasks.aggregates(scores) for scores in self._scores(rescaled=True)])

    @cached_property
    def mean_ranks(self) -> Floats:
        if not self.shared_tasks:
            return np.full(self._shape[0], math.nan)
        merits = np.where(self.diverged, -math.inf, self.spread.mean * self.study.design.sign)
        return significance.mean_ranks(merits[:, self.shared_tasks])

    @cached_property
    def across_tasks(self) -> AcrossTasks:
        count = self._shape[0]
        unknown = np.full((count, count), math.nan)
        made = AcrossTasks(unknown, unknown.copy(), np.zeros((count, count), dtype=bool))
        if len(self.shared_tasks) > 1 and count > 1:
            a, b = np.triu_indices(count, 1)
            widths = np.abs(np.diff(self.study.scales)[:, 0]) if self.study.scales else 1
            merits = (self.spread.mean * self.study.design.sign / widths)[:, self.shared_tasks]
            p, lead = significance.wilcoxon(merits[a], merits[b])
            made.p[a, b] = made.p[b, a] = p
            made.p_holm[a, b] = made.p_holm[b, a] = significance.holm(p)
            made.leads[a, b], made.leads[b, a] = lead > 0, lead < 0
        return made

    @cached_property
    def notes(self) -> list[str]:
        """The study's, then those on its statistics."""
        study, notes, unit = self.study, list(self.study.notes), self.study.design.unit
        if study.design.paired and any(len(set(map(frozenset, task)) - {frozenset()}) > 1 for task in self._seeds):
            notes.append("A paired test uses only the seeds that both methods have.")
        if not self.shared_tasks:
            return [*notes, "No task has a score for every method, so there are no overall figures."]
        if lacking := [task.name for index, task in enumerate(study.tasks) if index not in self.shared_tasks]:
            notes.append(f"The overall figures leave out what some method has no score for: {listed(lacking)}.")
        n = self.spread.n[:, self.shared_tasks]
        if n.max() == 1:
            notes.append(f"With one {unit} there are no intervals.")
        elif n.min() < 3:
            notes.append(f"With under 3 {unit}s on a task, the intervals of the overall figures may be too narrow.")
        if ended_badly := [
            study.methods[at].name for at in np.flatnonzero(self.diverged[:, self.shared_tasks].any(axis=1))
        ]:
            notes.append(f"Seeds of {listed(ended_badly)} diverged, so the overall figures may flatter them.")
        sizes = np.abs(self.spread.mean[:, self.shared_tasks]).max(axis=0)
        if study.scales is None and sizes.max() > _OTHER_SCALE * sizes.min():
            largest = study.tasks[self.shared_tasks[sizes.argmax()]].name
            notes.append(
                f"The tasks' scales differ, so {largest} dominates the overall mean. Rescale them with normalize."
            )
        return notes

    @cached_property
    def _pairs(self) -> tuple[tuple[NDArray[np.intp], ...], Difference, Floats]:
        """The places of each task and two methods with scores, their tests, and Holm's p within each task."""
        task, a, b = self._tested
        if self.study.design.table is not None:
            tests = Difference(*np.array([one[:4] for one in self._on_examples], dtype=float).reshape(-1, 4).T)
        elif self.study.design.paired:
            by_seed = np.full((max(len(set().union(*seeds)) for seeds in self._seeds), *self._shape), math.nan)
            for column, seeds in enumerate(self._seeds):
                place = {seed: index for index, seed in enumerate(sorted(set().union(*seeds)))}
                for method, own in enumerate(seeds):
                    by_seed[[place[seed] for seed in own], method, column] = list(own.values())
            tests = significance.paired(by_seed[:, a, task], by_seed[:, b, task])
        else:
            tests = significance.welch(*(Spread._make(part[side, task] for part in self.spread) for side in (a, b)))
        families = np.split(tests.p, np.flatnonzero(np.diff(task)) + 1)
        return (task, a, b), tests, np.concatenate([significance.holm(family) for family in families])

    @cached_property
    def _tested(self) -> tuple[NDArray[np.intp], ...]:
        scored = self.spread.n.T > 0
        return np.nonzero(np.triu(scored[:, :, None] & scored[:, None, :], 1))

    @cached_property
    def _on_examples(self) -> list[tuple[float, float, float, float, str]]:
        """For each of `_tested`, a `Difference` and its test's name."""
        found = []
        for task, a, b in zip(*self._tested, strict=True):
            of_a, of_b = self._seeds[task][a], self._seeds[task][b]
            one = paired_examples.paired(np.array(list(of_a.values())), np.array([of_b[id] for id in of_a]))
            found.append((one.difference, one.ci_low, one.ci_high, one.p, one.test))
        return found

    @cached_property
    def _seeds(self) -> list[list[Mapping[str, float]]]:
        """Each seed's score, or each example's, by task and then by method."""
        return [
            [cell.examples or {run.trial.seed: run.score for run in cell.runs} for cell in cells]
            for cells in zip(*self.study.cells, strict=True)
        ]

    def _scores(self, rescaled: bool) -> list[list[Floats]]:
        def of(method: int, task: int) -> Floats:
            low, high = self.study.scales[task] if rescaled and self.study.scales else (0, 1)
            return np.array([(score - low) / (high - low) for score in self.study.cells[method][task].scores])

        return [[of(method, task) for task in self.shared_tasks] for method in range(self._shape[0])]

    def _named(self, a: NDArray[np.intp], b: NDArray[np.intp]) -> Columns:
        values = [method.value for method in self.study.methods]
        return {"a": [values[index] for index in a.tolist()], "b": [values[index] for index in b.tolist()]}
