"""What a store must hold, worked out from the calls that were made. It knows nothing of resultstore."""

import random
from dataclasses import dataclass, field


def is_plain(number: int) -> bool:
    """A third of the results are in stretches of like numbers, which are journaled and stored as columns."""
    return number // 30 % 3 == 0


def logged(number: int) -> dict:
    """The result with this number. No two results of a store have the same one."""
    if is_plain(number):
        return {"n": number, "loss": 1 / number, f"key{number // 30 % 20}": number % 3 == 0}
    result = {"n": number, "loss": 1 / number, f"key{number % 20}": number % 3 == 0}
    return result | ({"text": "x" * (number % 5000)} if number % 7 == 0 else {})


def parts(number: int) -> list[dict]:
    """The calls at one step that make that result. Of three, the last writes over the second's value."""
    whole = logged(number)
    return [whole] if number % 5 or is_plain(number) else [{"n": whole.pop("n")}, {"loss": -number}, whole]


def attached(number: int) -> list[bytes]:
    """The contents that go with that result: one of its own, and one that other results and trials have too."""
    if number % 11 or is_plain(number):
        return []
    return [
        random.Random(number).randbytes(number * 97 % 30_000),
        b"shared %d" % (number % 5) * (number % 2 * 3000 + 1),
    ]


def table_rows(number: int) -> list[list]:
    """The table that goes with that result. Tables share rows and texts, and a few start with all of another."""
    return (
        []
        if number % 13 or is_plain(number)
        else [[row, f"text {row % 50} " * 9, row * (number % 3) / 7] for row in range(number % 300 + 1)]
    )


@dataclass
class Result:
    number: int
    step: int
    child: int  # 0 for the trial's own writers. A forked child's results are in order only among themselves.
    live: bool = True
    acknowledged: bool = False  # If not, its writer was killed during the call, and it may be stored or not.


@dataclass
class Score:
    """What an evaluation or `add_result` has given."""

    number: int
    step: int
    live: bool = True


@dataclass
class Trial:
    name: str
    configs: list[dict] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    statuses: set[str] = field(default_factory=set)  # Several where a kill may have come before or after a close.
    scores: list[Score] = field(default_factory=list)
    parent: str | None = None
    inherited: list[Result] = field(default_factory=list)

    @property
    def sure_step(self) -> int:
        """The highest step that it is certain to have."""
        return max((result.step for result in self.after(0) if result.acknowledged), default=0)

    @property
    def last_step(self) -> int:
        return max((result.step for result in self.after(0)), default=0)

    def after(self, step: int) -> list[Result]:
        return [result for result in self.results if result.live and result.step > step]

    def supersede(self, step: int) -> None:
        for result in (*self.results, *self.scores):
            result.live &= result.step <= step

    def score(self, number: int, step: int) -> None:
        for earlier in self.scores:
            earlier.live &= earlier.step != step
        self.scores.append(Score(number, step))


class Family:
    """The trials that were opened under one name, by one writer at a time."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.trials: list[Trial] = []  # The one that logged most recently comes first.

    @property
    def named(self) -> Trial:
        return next(trial for trial in self.trials if trial.name == self.name)

    def open(self, config: dict | None, resume_from: int | None, replace: bool, back_to: int | None = None) -> Trial:
        """With `back_to`, its results follow that step, and it has not said so."""
        trial = self.named if replace else self.continued(config, resume_from)
        merges = trial is not None and resume_from is None and not replace
        if back_to is not None and trial.statuses == {"TERMINATED"}:
            trial, merges = None, False
        elif back_to is not None:
            trial.supersede(back_to)
        if trial is None:
            trial = Trial(f"{self.name}-{len(self.trials) + 1}" if self.trials else self.name)
        self.trials = [trial, *(other for other in self.trials if other is not trial)]
        if config is not None or not trial.configs:
            trial.configs.append(trial.configs[-1] | config if merges else config or {})
        if replace or resume_from is not None:
            trial.supersede(-1 if replace else resume_from)
        trial.statuses = {"CRASHED"}  # Until it is closed.
        return trial

    def is_in_doubt(self, step: int) -> bool:
        """Whether it depends on an unacknowledged result that resuming at this step would lose some."""
        losses = [trial.after(step) for trial in self.trials]
        return any(lost and not any(result.acknowledged for result in lost) for lost in losses)

    def continued(self, config: dict | None, resume_from: int | None) -> Trial | None:
        for trial in self.trials:
            if config is None or config in trial.configs:
                return trial
        if config is None or not self.trials or not resume_from:
            return None
        nearest = min(self.trials, key=lambda trial: _distance(trial.configs[-1], config))
        return None if nearest.statuses == {"TERMINATED"} and nearest.after(resume_from) else nearest


def _distance(one: dict, other: dict) -> int:
    return sum(one.get(key) != other.get(key) for key in one.keys() | other.keys())
