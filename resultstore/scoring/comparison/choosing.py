"""What every study does with its trials: name their methods and tasks, and choose each cell's config."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from resultstore.core.wording import listed
from resultstore.errors import InvalidValueError
from resultstore.query import launch_keys
from resultstore.query.configs import brief, config_keys, of_trial
from resultstore.query.dimensions import Level, dimension
from resultstore.query.equality import identity
from resultstore.query.selection import as_names
from resultstore.query.trials import trial_rows
from resultstore.scoring.comparison.design import Cell, Design
from resultstore.scoring.seed_groups import Group, Grouping, seed_keys
from resultstore.scoring.table import TO_COUNT_UNFINISHED, Reason, ScoredTrial, ScoredTrials


class ConfigChooser:
    """`design` has the names as they are stored. `complete` is as for `Grouping`."""

    def __init__(self, table: ScoredTrials, design: Design, complete: Container[int] = ()) -> None:
        self._table, selection = table, table.selection
        self.by = dimension(selection, design.by, "by", table.configs)
        self.across = None if design.across is None else dimension(selection, design.across, "across", table.configs)
        over = [dimension(selection, name, "over", table.configs) for name in as_names(design.over, "over key")]
        dimensions = [self.by, *filter(None, [self.across]), *over]
        if len({(one.name, one.config_key) for one in dimensions}) < len(dimensions):
            raise InvalidValueError("by, across and over must name different things: the method, the task, the seed.")
        self.design = replace(
            design,
            by=self.by.name,
            across=self.across and self.across.name,
            over=[one.name for one in over],
            select=design.select and table.metric and (table.metric.name, design.select[1]),
        )
        self._asked_to_ignore = [key for key in config_keys(selection, design.ignore) if key in table.configs]
        fixed = [*self._asked_to_ignore, *(one.config_key for one in dimensions)]
        self._grouping = Grouping(table, over, fixed, complete)
        self.ignored: dict[str, None] = {}
        self.warnings: dict[str, None] = {}

    def ranked(self, trials: list[ScoredTrial], place: str) -> list[Group]:
        """A cell's configs, the chosen one first. Only the selecting metric's values decide."""
        configs, groups = self._table.configs, self._grouping.groups(trials)
        groups = [group for group in groups if group.drawn] or [
            Group(trials, list({one.seed: [one] for one in trials}.values()))
        ]
        telling = launch_keys.varying(
            configs, self._grouping.telling_keys(groups), [one.trials[0].id for one in groups]
        )
        if len(groups) > 1:
            self._check_choice(place, telling, groups)
        groups.sort(key=lambda group: group.rank(self._table.rule.mode))
        ids = [trial.id for trial in groups[0].trials]
        self.ignored |= dict.fromkeys(
            launch_keys.varying(configs, [*self._grouping.launch, *self._asked_to_ignore], ids)
        )
        groups[0].config = of_trial(configs, ids[0], telling) if groups[0].counted else {}
        return groups

    def _check_choice(self, place: str, telling: list[str], groups: list[Group]) -> None:
        """Refuse to average configs as if they were seeds, or to choose among seeds as if they were configs."""
        reruns = [key for key in telling if key in self._grouping.launch]
        if self.design.select is None or any(group.isolated for group in groups):
            if reruns == telling or self.design.select:
                advice = f"A seed is there twice. If it only ran again, pass ignore={reruns!r}, and the latest counts."
                if not self.design.over:
                    advice += " If they are repeats, name what they repeat over, such as over='seed'."
            else:
                advice = (
                    "Choose a config on validation with `select`, or fix one with `where`. "
                    "Name seeds in `over`, and keys that change nothing in `ignore`."
                )
            raise InvalidValueError(
                f"The trials of {place} differ in {listed(list(map(repr, telling)), 20)}, "
                f"so they are not seeds of one config. {advice}"
            )
        seeds = {trial.id: trial.seed for group in groups for trial in group.trials}
        if named := seed_keys(telling):
            self.warnings[f"select chose among values of {listed(named)}. To average over them, add them to over."] = (
                None
            )
        elif len(groups) == len(seeds) and (labels := launch_keys.labels_among(self._table.configs, telling, seeds)):
            warning = (
                f"select chose among single trials, because each has its own {listed(list(map(repr, labels)))}. "
                f"If that only names the run, pass ignore={labels!r}."
            )
            self.warnings[warning] = None

    def archived(self) -> Iterator[ScoredTrial]:
        names = self._table.selection.experiments
        for row in () if self._table.selection.archived else trial_rows(replace(self._table.selection, archived=True)):
            if row.archived:
                yield ScoredTrial(
                    row.id, names[row.experiment_id], row.name, row.status, None, left_out=Reason.ARCHIVED
                )

    def why_nothing(self, trials: Sequence[ScoredTrial], metric: str) -> str:
        left_out = [trial for trial in trials if trial.left_out]
        reasons = [f"{reason} ({count:,})" for reason, count in Counter(one.reason for one in left_out).most_common()]
        unfinished = any(trial.left_out is Reason.UNFINISHED for trial in left_out)
        return (
            f"No chosen trial in {self._table.selection.place} has a score for {metric!r}. "
            + (f"Left out: {listed(reasons)}. " if reasons else "")
            + (TO_COUNT_UNFINISHED if unfinished else "Choose other trials or metrics.")
        )

    def notes(self) -> Iterator[str]:
        if self.ignored:
            yield f"Config keys that differ among seeds, and did not count: {listed(list(self.ignored), 20)}."


def short_cells(cells: dict[str, Cell], expected: int) -> Iterator[str]:
    if empty := [place for place, cell in cells.items() if not cell.runs]:
        yield f"No score: {listed(empty)}."
    if short := [f"{place} ({len(cell.runs)})" for place, cell in cells.items() if 0 < len(cell.runs) < expected]:
        yield f"Fewer than {expected} seeds: {listed(short)}."


def scales_of(design: Design, tasks: list[Level]) -> list[tuple[float, float]] | None:
    if design.normalize is None:
        return None
    if design.across is None:
        raise InvalidValueError("normalize rescales each task's scores, so it needs `across`.")
    given = {identity(task): ends for task, ends in design.normalize.items()}
    found = [given.get(identity(task.value), given.get(task.name)) for task in tasks]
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
