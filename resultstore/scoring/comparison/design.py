"""What a comparison is asked, and the study that answers it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from resultstore.errors import InvalidTypeError, InvalidValueError
from resultstore.query.dimensions import Level
from resultstore.query.selection import Names
from resultstore.scoring.scores import Rule
from resultstore.scoring.table import ScoredTrial

TASK = "task"  # What names the tasks in a study of tables.


@dataclass(frozen=True)
class Design:
    """The arguments of `Store.compare` that do not choose trials."""

    metric: str
    mode: str
    by: str
    across: str | None = None
    over: Names = None
    select: tuple[str, str] | None = None
    scope: str = "last"
    max_step: int | None = None
    normalize: Mapping[Any, tuple[float, float]] | None = None
    paired: bool = False
    unfinished: bool | None = False
    ignore: Names = None
    table: str | None = None

    def __post_init__(self) -> None:
        Rule.of(self.mode, self.scope, self.max_step)
        if self.select is not None:
            if not isinstance(self.select, tuple | list) or len(self.select) != 2:
                raise InvalidTypeError(
                    f"select must be a metric and its mode, such as ('val/acc', 'max'), not {self.select!r}."
                )
            Rule.of(self.select[1], self.scope, self.max_step)
        if self.table is not None and self.across not in (None, TASK):
            raise InvalidValueError("With `table`, each table that matches is a task, so leave out `across`.")
        if self.table is not None and self.scope != "last" and not self.select:
            raise InvalidValueError(
                "With `table`, each trial's last table counts. "
                "To choose another, give `max_step`, or `select` with `scope`."
            )
        if self.paired and not self.over and self.table is None:
            raise InvalidValueError("paired needs `over`, which says what pairs the trials, such as over='seed'.")
        if not isinstance(self.normalize, Mapping | None):
            raise InvalidTypeError("normalize must be a dict of each task's (low, high), such as {'pong': (-21, 15)}.")
        for task, ends in (self.normalize or {}).items():
            try:
                low, high = ends
                usable = math.isfinite(high - low) and low != high
            except (TypeError, ValueError):
                usable = False
            if not usable:
                raise InvalidValueError(f"normalize needs two different numbers for {task!r}, not {ends!r}.")

    @property
    def unit(self) -> str:
        """What a cell's mean is over."""
        return "seed" if self.table is None else "example"

    @property
    def sign(self) -> int:
        """Times a score, it makes more better."""
        return 1 if self.mode == "max" else -1


class Run(NamedTuple):
    """A trial that counts."""

    trial: ScoredTrial
    score: float
    step: int


class Cell(NamedTuple):
    runs: list[Run]
    config: dict[str, Any]  # What `select` chose: the values that tell it from the cell's other configs.
    caveats: list[str]
    expected: int = 0  # How many seeds it should have.
    diverged: int = 0  # How many seeds did.
    drawn: Sequence[ScoredTrial] = ()  # Those whose curves make its mean: its runs, and the seeds that diverged.
    examples: Mapping[str, float] | None = None  # In a study of tables, the scores by id.

    @property
    def scores(self) -> list[float]:
        """Those whose mean it shows."""
        return [run.score for run in self.runs] if self.examples is None else list(self.examples.values())


class Study(NamedTuple):
    """Plain data. Every table and figure of a comparison is made from one, so all count the same trials."""

    design: Design  # With its names as they are stored.
    methods: list[Level]
    tasks: list[Level]  # One, whose value is None, without `across`.
    cells: list[list[Cell]]  # By method, then by task.
    scales: list[tuple[float, float]] | None  # Each task's (low, high).
    ignored: list[str]  # The config keys that differ among a cell's seeds, and did not count.
    left_out: list[tuple[str, str, str]]  # Each one's experiment, trial and reason.
    notes: list[str]
    warnings: list[str]  # The notes that suggest a mistake in the call.
