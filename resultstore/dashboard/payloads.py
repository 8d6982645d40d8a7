"""The data that the front end reads; app/data/types.js says the same. Lists about trials share one order."""

import datetime
import hashlib
import math
from typing import Any, TypedDict

from resultstore.core.text import printable, shortened
from resultstore.core.values import MAX_EXACT_INT
from resultstore.query.configs import brief, is_number

Cell = float | str | None
# The differences between xs, the values, how many points it had, and how many values had no x.
Points = tuple[list[float], list[float | str], int, int]

_CELL = 400


class Column(TypedDict):
    kind: str  # `config`, `tag` or `result`.
    name: str
    basis: str  # For a result, which of a trial's values it shows.
    values: list[Cell]


class Trials(TypedDict):
    id: list[str]
    color: list[int]
    name: list[str]
    experiment: list[int]  # Places in `Board.experiments`.
    status: list[str]
    rank: list[int | None]
    step: list[int | None]  # That of the score, or else the last.
    started: list[int]  # Seconds since 1970.
    revision: list[int]  # Changes with its curves.


class Ranking(TypedDict):
    metric: str
    mode: str | None
    scope: str
    text: str


class Board(TypedDict):
    experiments: list[str]
    counts: dict[str, int]
    ranking: Ranking | None
    trials: Trials
    archived: list[int]  # Places among the trials.
    diverged: list[tuple[int, str]]  # A place, and the key that ended in NaN or an infinity.
    columns: list[Column]  # The score comes first, if there is a ranking.
    constants: list[tuple[str, Cell]]
    keys: list[str]  # Those with numbers, the most telling first.
    axes: list[tuple[str, list[int]]]  # A tag that names an x axis, and the places of the keys that it applies to.
    omitted: list[str]  # Columns that did not fit in a report.


class Seeds(TypedDict):
    over: str
    config: list[str]
    members: list[list[str]]
    figures: list[tuple[str, list[Cell]]]
    note: list[str]


class Entry(TypedDict):
    value: float | None
    spread: list[float]  # A standard deviation, an interval's two ends, or nothing.
    mark: str  # `best`, `tied` or nothing.
    about: str


class Table(TypedDict):
    columns: list[str]  # The first is over the rows' names.
    rows: list[tuple[str, list[Entry]]]
    legend: str


class Comparison(TypedDict):
    by: str  # These five are what was given, or else the defaults. Each is empty for none.
    across: str
    over: list[str]
    select: str
    ignore: list[str]
    tables: list[Table]  # Methods by tasks, then the figures across tasks if there are several.
    verdict: list[str]
    notes: list[str]
    problem: str


class Importances(TypedDict):
    bars: list[tuple[str, float, float | None]]  # A config key, its share and its correlation.
    legend: str
    notes: list[str]
    problem: str


class Failure(TypedDict):
    id: str
    trial: str
    text: int  # A place in `Failures.texts`, or -1 for one that did not fit.


class Cause(TypedDict):
    experiment: str
    type: str
    message: str
    shared: str
    failures: list[Failure]


class Failures(TypedDict):
    causes: list[Cause]
    texts: list[str]


class Gallery(TypedDict):
    """A report's rich values, in the forms of the dashboard's routes."""

    keys: list[dict[str, Any]]
    steps: dict[str, dict[str, list[dict[str, Any]]]]  # By key and trial: some steps, each with its items.
    histograms: dict[str, dict[str, dict[str, Any]]]
    contents: dict[str, str]  # Base64, by sha256.
    notes: list[str]  # What did not fit.


class Part(TypedDict):
    """A report's data on one experiment, or on all of them pooled."""

    board: Board
    seeds: Seeds | None
    comparison: Comparison | None  # Only the part that the report opens on has these two.
    importance: Importances | None


class Report(TypedDict):
    parts: list[Part]
    failures: Failures
    x: str  # Empty, unless one was chosen for every curve.
    axes: dict[str, dict[str, str]]  # Otherwise, by key and experiment, each x that is not the step.
    media: Gallery
    curves: dict[str, dict[str, Points]]  # By key and trial.
    notes: list[str]  # What did not fit.
    view: str  # The state that it opens in.


def cell(value: Any) -> Cell:
    """A number that JavaScript holds exactly, or text."""
    if type(value) is float and math.isfinite(value):
        return value
    if value is None:
        return "None"
    if is_number(value):
        if type(value) is int and abs(value) <= MAX_EXACT_INT:
            return value
        if type(value) is float:
            return "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "milliseconds")
    text = brief(value)
    if len(text) > _CELL:
        # Trials are grouped by these, so two that differ only in the part that is cut must stay apart.
        text = f"{shortened(text, _CELL)} #{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}"
    return printable(text)
