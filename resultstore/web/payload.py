"""The data in the HTML report, as its script reads it. Every list about trials has them in one order."""

from typing import TypedDict

Cell = float | str | None
Points = tuple[list[int], list[float]]  # The differences between steps, and the values.


class Column(TypedDict):
    name: Cell
    values: list[Cell]


class Metric(Column):
    basis: str  # Which of a trial's values it shows.


class Trials(TypedDict):
    name: list[Cell]
    experiment: list[Cell] | None
    status: list[str]
    rank: list[int | None]
    step: list[int | None]


class Seeds(TypedDict):
    over: Cell
    config: list[Cell]
    members: list[list[int]]  # Places among the trials.
    figures: list[Column]
    note: list[Cell]


class Failure(TypedDict):
    experiment: Cell
    type: Cell
    message: str
    count: int
    trials: list[Cell]
    more: int
    shared: Cell
    traceback: str


class Payload(TypedDict):
    experiments: list[str]
    counts: dict[str, int]
    ranking: str | None
    trials: Trials
    metrics: list[Metric]
    settings: list[Column]
    constants: list[tuple[Cell, Cell]]
    seeds: Seeds | None
    curves: list[list[list[Points]]]  # By metric, trial and piece.
    failures: list[Failure]
    notes: list[str]  # What did not fit.
