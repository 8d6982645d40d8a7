"""The table of scored trials: each one counts, or is left out for a reason."""

import enum
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from resultstore.core.statuses import TERMINATED
from resultstore.core.wording import listed
from resultstore.query.divergence import diverged
from resultstore.query.launch_keys import comparable_configs
from resultstore.query.selection import Selection
from resultstore.query.trials import ByKey, trial_rows
from resultstore.scoring.scores import Rule, Score, scores
from resultstore.storage.rows import Key

# The library, the command line and the dashboard all show it.
TO_COUNT_UNFINISHED = "Unfinished trials count with --unfinished on the command line, or unfinished=True in Python."


class Reason(enum.Enum):
    """Why a trial does not count, in the words of a note."""

    UNFINISHED = "{status}"
    NO_SCORE = "no finite {what}"
    NO_VALUE = "no {what}"  # Of the method, the task or another dimension.
    REPEATED = "another run of its seed counts"
    ARCHIVED = "archived"


@dataclass(slots=True)
class ScoredTrial:
    id: int
    experiment: str
    name: str
    status: str
    last_step: int | None
    score: Score | None = None  # Only a finite one.
    diverged: bool = False
    seed: str = ""  # Such as `seed=2`, once it has been grouped.
    left_out: Reason | None = None
    what: str = "score"  # What it lacks.

    @property
    def finished(self) -> bool:
        return self.status == TERMINATED

    @property
    def drawable(self) -> bool:
        """Whether its curves can stand for its seed in a mean. A NaN at its end is no score, and breaks the line."""
        return self.left_out in (None, Reason.NO_SCORE, Reason.REPEATED)

    @property
    def reason(self) -> str:
        return self.left_out.value.format(status=self.status, what=self.what) if self.left_out else ""

    def leave_out(self, reason: Reason, what: str = "score") -> None:
        self.left_out, self.what = reason, what


class ScoredTrials:
    """A selection's trials, in the order in which they started.

    `unfinished` counts running and failed trials too; None does that only while no trial has finished.
    With no `metric`, nothing needs a score.
    """

    def __init__(self, selection: Selection, metric: Key | None, rule: Rule, unfinished: bool | None) -> None:
        self.selection, self.metric, self.rule = selection, metric, rule
        scored = {
            one.trial_id: one for one in (scores(selection, metric, rule) if metric else ()) if math.isfinite(one.value)
        }
        ended_badly = diverged(selection, metric and metric.name, rule.max_step)
        self.trials = [
            ScoredTrial(id, selection.experiments[experiment], name, status, step, scored.get(id), id in ended_badly)
            for id, experiment, name, status, _, _, step, _ in map(tuple, trial_rows(selection))
        ]
        self.unfinished = not any(trial.finished for trial in self.trials) if unfinished is None else unfinished
        for trial in self.trials:
            if not (trial.finished or self.unfinished):
                trial.leave_out(Reason.UNFINISHED)
            elif metric and not trial.score:
                trial.leave_out(Reason.NO_SCORE)

    @cached_property
    def configs(self) -> ByKey:
        return comparable_configs(self.selection)

    def named(self, trials: Sequence[ScoredTrial]) -> str:
        qualified = len(self.selection.experiments) > 1
        return listed([f"{trial.experiment}/{trial.name}" if qualified else trial.name for trial in trials])

    def notes(self, trials: Iterable[ScoredTrial]) -> list[str]:
        """Name those that are left out, and those that diverged or count unfinished."""
        by_note = defaultdict(list)
        for trial in trials:
            if trial.left_out:
                by_note[f"Left out, {trial.reason}"].append(trial)
            elif not trial.finished:
                by_note["Counted, though not finished"].append(trial)
            if trial.diverged:
                by_note["Diverged"].append(trial)
        return [f"{note}: {self.named(some)}." for note, some in by_note.items()]
