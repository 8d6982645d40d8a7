"""A study whose tasks are tables, and whose samples are their examples."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from resultstore.core.wording import listed
from resultstore.errors import InvalidValueError, NotFoundError, not_found
from resultstore.query.dimensions import Level, levels
from resultstore.query.equality import identity
from resultstore.query.selection import Selection, find_metric
from resultstore.query.tables.finding import matching_keys, tables_under, up_to
from resultstore.query.tables.rows import TableRows
from resultstore.scoring.comparison.choosing import ConfigChooser, scales_of, short_cells
from resultstore.scoring.comparison.design import TASK, Cell, Design, Run, Study
from resultstore.scoring.examples.pairing import Pairing
from resultstore.scoring.examples.scores import ExampleScores
from resultstore.scoring.scores import Rule
from resultstore.scoring.table import Reason, ScoredTrial, ScoredTrials

_MOST_NOTES = 6


def study_of_examples(selection: Selection, design: Design) -> Study:
    return _Builder(selection, design).study()


class _Builder:
    def __init__(self, selection: Selection, design: Design) -> None:
        selector = find_metric(selection, design.select[0]) if design.select else None
        rule = Rule.of(design.select[1] if design.select else design.mode, design.scope, design.max_step)
        self._selection, self._table = selection, ScoredTrials(selection, selector, rule, design.unfinished)
        self._chooser = ConfigChooser(self._table, replace(design, across=None))
        self._design = replace(self._chooser.design, across=TASK, paired=True)
        self._keys = matching_keys(selection, design.table or "")
        self._logged = {(own[0].trial_id, own[0].key): own for own in tables_under(selection, self._keys)}
        self._columns: dict[str, None] = {}
        self._seen: list[ScoredTrial] = []  # A trial has a copy for each task, as it may count on only some.
        self._places: dict[str, Cell] = {}
        self._notes: list[str] = []
        self._doubts: list[str] = []  # The notes that may void a test.

    def study(self) -> Study:
        chooser, design = self._chooser, self._design
        members = {key: found for key in self._keys if (found := self._members(key))}
        if not members:
            raise not_found("column", design.metric, self._columns, f"the tables {design.table!r}")
        methods = levels(chooser.by.values[own[0][0].id] for found in members.values() for own in found.values())
        prefix = re.sub(r"[^/]*\*.*", "", design.table or "") if self._keys != [design.table] else ""
        tasks = [Level(name, name) for name in (key.removeprefix(prefix) or key for key in members)]
        by_task = [self._cells(methods, found, task) for found, task in zip(members.values(), tasks, strict=True)]
        if not any(cell.runs for cells in by_task for cell in cells):
            raise NotFoundError(chooser.why_nothing(self._seen, design.metric))
        with_tables = {trial.id for trial in self._seen}
        for trial in (trial for trial in self._table.trials if trial.id not in with_tables and not trial.left_out):
            trial.leave_out(Reason.NO_VALUE, f"table with {design.metric}")
        counted = {run.trial.id for cells in by_task for cell in cells for run in cell.runs}
        others = (trial for trial in self._table.trials if trial.id not in with_tables)
        named = list({(one.id, one.reason): one for one in (*self._seen, *others, *chooser.archived())}.values())
        lacking = [repr(key) for key in self._keys if key not in members]
        notes = [
            *chooser.warnings,
            *self._table.notes(one for one in named if one.left_out or one.id in counted),
            *([f"Left out, no column {design.metric}: {listed(lacking)}."] if lacking else []),
            *short_cells(self._places, max(len(cell.runs) for cell in self._places.values())),
            *_first(self._doubts),
            *_first(self._notes),
            *chooser.notes(),
        ]
        if design.over:
            notes.append("An example's score is its mean across the seeds, so the intervals leave out how seeds vary.")
        return Study(
            design,
            list(methods.values()),
            tasks,
            [list(cells) for cells in zip(*by_task, strict=True)],
            scales_of(design, tasks),
            list(chooser.ignored),
            [(trial.experiment, trial.name, trial.reason) for trial in named if trial.left_out],
            notes,
            list(chooser.warnings),
        )

    def _members(self, key: str) -> dict[Hashable, list[tuple[ScoredTrial, TableRows]]]:
        """By method, the trials that have this table with the metric's column."""
        members, by, design = defaultdict(list), self._chooser.by, self._design
        for trial in self._table.trials:
            step = trial.score.step if trial.score and design.scope != "last" else design.max_step
            if not (table := up_to(self._logged.get((trial.id, key), []), step)):
                continue
            rows = TableRows(self._selection.conn, [table])
            self._columns |= dict.fromkeys(rows.kinds)
            if design.metric in rows.kinds and len(rows):
                self._seen.append(copy := replace(trial))
                if trial.id in by.values:
                    members[identity(by.values[trial.id])].append((copy, rows))
                else:
                    copy.leave_out(Reason.NO_VALUE, by.name)
        return members

    def _cells(
        self,
        methods: dict[Hashable, Level],
        members: dict[Hashable, list[tuple[ScoredTrial, TableRows]]],
        task: Level,
    ) -> list[Cell]:
        cells, first = [], None
        for method, level in methods.items():
            place = f"{level.name} on {task.name}"
            tables = {trial.id: table for trial, table in members.get(method, ())}
            group = self._chooser.ranked([trial for trial, _ in members[method]], place)[0] if tables else None
            runs, notes = [], list[str]()
            for trial in group.counted if group else ():
                scores = ExampleScores(tables[trial.id], self._design.metric, trial.name)
                first = first or scores
                notes += scores.notes()
                if first is not scores:
                    (pairing := Pairing(first, scores)).check_shared()
                    self._doubts += (f"{task.name}, {first.name} and {trial.name}: {one}" for one in pairing.doubts())
                runs.append((trial, scores.rows.tables[0].step or 0, scores))
            self._notes += (f"{task.name}: {note}" for note in notes)
            cell = Cell([], {}, ["no trial"])
            if group:
                drawn = [trial for trial in group.drawn if trial.diverged or not trial.left_out]
                examples = _means([scores for *_, scores in runs])
                caveats = group.caveats() + notes
                cell = Cell(
                    list(_runs(runs)), group.config, caveats, len(examples), len(group.diverged), drawn, examples
                )
            cells.append(cell)
            self._places[place] = cell
        return self._on_shared_examples(cells, task)

    def _on_shared_examples(self, cells: list[Cell], task: Level) -> list[Cell]:
        """Means of different examples could rank the methods otherwise than their paired test does."""
        scored = [cell.examples for cell in cells if cell.examples]
        shared, most = set(scored[0]).intersection(*scored[1:]) if scored else set(), max(map(len, scored), default=0)
        if len(shared) == most:
            return cells
        if not shared:
            raise InvalidValueError(
                f"No example of {task.name} has a score for every method. Choose fewer with `where`."
            )
        self._doubts.append(
            f"{task.name}: only the {len(shared):,} of {most:,} examples that every method has a score for count."
        )
        return [
            cell._replace(examples={id: score for id, score in cell.examples.items() if id in shared})
            if cell.examples
            else cell
            for cell in cells
        ]


def _first(notes: list[str]) -> list[str]:
    more = len(notes) - _MOST_NOTES
    return notes[:_MOST_NOTES] + (
        [f"And {more:,} more of that kind. Compare one table to see its own."] if more > 0 else []
    )


def _runs(runs: list[tuple[ScoredTrial, int, ExampleScores]]) -> Iterator[Run]:
    for trial, step, found in runs:
        if len(scores := found.scores[~np.isnan(found.scores)]):
            yield Run(trial, float(scores.mean()), step)


def _means(seeds: list[ExampleScores]) -> dict[str, float]:
    by_id = defaultdict(list)
    for scores in seeds:
        for id, score in zip(scores.ids, scores.scores.tolist(), strict=True):
            if score == score:
                by_id[id].append(score)
    return {id: sum(scores) / len(scores) for id, scores in by_id.items()}
