"""The data that the front end reads; its types are generated from these. Lists about trials share one order."""

import datetime
import hashlib
import math
from typing import Any, TypedDict

from resultstore.core.text import printable, shortened
from resultstore.core.values import MAX_EXACT_INT
from resultstore.query.configs import brief, is_number

Cell = float | str | None
Fields = dict[str, Cell]

_CELL, _SQL_CELL = 400, 20_000


class Column(TypedDict):
    kind: str  # `config`, `tag` or `result`.
    name: str
    basis: str  # For a result, which of a trial's values it shows.
    values: list[Cell]


class Trials(TypedDict):
    id: list[str]
    color: list[int]
    name: list[str]
    experiment: list[int]  # Places in `Leaderboard.experiments`.
    status: list[str]
    rank: list[int | None]
    step: list[int | None]  # That of the score, or else the last.
    started: list[int]  # Seconds since 1970.
    revision: list[int]  # Changes with its curves.
    duration: list[float]  # Seconds.
    parent: list[str | None]


class Ranking(TypedDict):
    metric: str
    mode: str | None
    scope: str
    text: str


class Leaderboard(TypedDict):
    """The ranked list of trials whole, as a report holds it."""

    experiments: list[str]
    counts: dict[str, int]
    ranking: Ranking | None
    trials: Trials
    archived: list[int]  # Places among the trials.
    diverged: list[tuple[int, str]]  # A place, and the key that ended in NaN or an infinity.
    columns: list[Column]  # The score comes first, if there is a ranking.
    constants: list[tuple[str, Cell]]
    keys: list[str]  # Those with numbers, the most telling first.
    axes: list[tuple[str, str, str]]  # A key that has an axis tag, its x, and a note that says so.
    notes: list[str]


class Experiment(TypedDict):
    name: str
    trials: int
    running: int
    updated_at: int
    version: str


class StoreState(TypedDict):
    experiments: list[Experiment]
    read_only: bool
    following: str | None  # What the last import of a followed folder skipped.


class Field(TypedDict):
    """What trials can be sorted, filtered, grouped or plotted by."""

    id: str  # Its path and, for a result, its basis.
    kind: str  # `trial`, `config`, `tag` or `result`.
    name: str
    basis: str


class Catalog(TypedDict):
    """The names of the fields that some trials have."""

    keys: list[str]  # Those with numbers, the most telling first.
    bookkeeping: list[str]  # Among them.
    modes: list[tuple[str, str]]  # A key, and whether `min` or `max` is better.
    own: list[str]
    varying: list[str]  # Config keys.
    constants: list[str]
    tags: list[str]
    defaults: list[str]  # The ids of the columns that follow the score.


class GroupCounts(TypedDict):
    size: int
    shown: int
    selected: int
    counted: list[int | None]  # For each cell that is a mean, of how many values.
    folded: bool


class _Row(TypedDict):
    id: str  # A trial's, or a group's label.
    name: str
    line: str  # The id of the row whose colour it has: its own, or its group's.
    color: int  # From 1.
    cells: list[Cell]


class Row(_Row, total=False):
    """A group has only `group` of these, and a trial all the others."""

    group: GroupCounts
    number: int  # Later trials have higher ones.
    status: str
    rank: int | None
    step: int | None  # That of the score, or else the last.
    revision: int  # Changes with its curves.
    archived: bool
    diverged: str | None  # The key that ended in NaN or an infinity.
    tags: list[tuple[str, str]]
    listed: bool
    drawn: bool


class Rows(TypedDict):
    columns: list[Field]
    rows: list[Row]
    first: int
    count: int  # Of all, of which `rows` are some.


class Subject(TypedDict):
    """One line in the charts: a trial, or a group's mean."""

    label: str
    line: str  # These two are as in a row.
    color: int
    ids: list[str]
    revision: int


class Listing(TypedDict):
    """All about a list of trials but its rows."""

    experiments: list[str]
    catalog: Catalog
    ranking: Ranking | None
    score: str  # The id of its field.
    axes: list[tuple[str, str, str]]  # As in `Leaderboard`, by the drawn trials' tags.
    notes: list[str]
    counts: dict[str, int]  # By status.
    total: int
    newest: int  # The highest number of a trial.
    listed: int
    shown: int
    selected: int
    unlisted: int  # Of the selected ones.
    diverged: int
    unscored: int
    grouped: bool
    seedless: bool  # It is to be grouped across seeds, and has none.
    unfinished: bool  # Whether such trials count in means.
    left_out: int  # Shown trials that are in no mean.
    subjects: list[Subject]
    wanted: int  # How many there would be with no limit.
    running: int  # How many are past the limit, and drawn because they run.
    current: Row | None  # The trial that was asked for, or else the first.
    problem: str  # With the filter.
    choices: list[str]  # The filter, with each meaning of an ambiguous name.


class Progress(TypedDict):
    """Of a change to trials."""

    id: str
    done: int
    kept: int  # Of those that an undo has done, how many were changed again or deleted, and so stay as they are.
    total: int
    ended: bool
    problem: str


class Counting(TypedDict):
    configs: list[tuple[str, list[str]]]  # A label, and the trials that are equal but for their seeds.
    runs: list[list[str]]  # For each seed, the runs that can count, the preferred one first.
    diverged: list[str]  # The trials that put their groups after the others.
    unfinished: bool


class LineHeader(TypedDict):
    """It also has a count for each of `curves.line.NOTES`."""

    points: int
    parts: list[str]
    starts: list[int]
    ends: list[float]
    marks: list[tuple[float, str]]  # An x, and `fork` or `resume`.
    origin: float | None  # Along a time: when the trial started, in seconds since 1970.


class Extras(TypedDict, total=False):
    """What a report's curve has beside its points. Each list of numbers has an entry for each point."""

    x: str  # Unless it is the step.
    notes: dict[str, int]
    starts: list[int]
    steps: list[float]  # Unless x is the step. Seeds are averaged by step if a key as x does not only rise.
    marks: list[tuple[float, str]]
    origin: float
    low: list[float | str]
    high: list[float | str]
    means: list[float | str]  # Where it is thinned: of the finite values since the point before,
    counts: list[int]  # and how many they are.


class Seeds(TypedDict):
    over: str
    config: list[str]
    members: list[list[str]]
    figures: list[tuple[str, list[Cell]]]
    note: list[str]
    more: int  # Configs that were left out.


class Entry(TypedDict):
    text: str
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


class Sweep(TypedDict):
    experiment: str
    method: str
    counts: str  # In words.
    segments: dict[str, int]  # Trials by their state, in the bar's order.


class Alert(TypedDict):
    experiment: str
    trial: str | None  # A sweep's own alert has none.
    id: str | None  # The trial's.
    at: int  # Seconds since 1970.
    kind: str
    level: str
    title: str
    text: str
    sent: bool


class Alerts(TypedDict):
    newest: list[Alert]
    total: int
    more: int


class Tail(TypedDict):
    lines: list[Fields]
    earlier: int


class Samples(TypedDict):
    key: str
    x: list[float]
    y: list[Cell]


class Ending(TypedDict):
    """Why a trial, or a later job on it, did not end well."""

    title: str
    when: str
    message: str
    traceback: str


class Relative(TypedDict):
    id: str | None  # None for a parent that the store lacks.
    experiment: str | None
    name: str
    step: int | None  # A report lacks it.


class Details(TypedDict):
    name: str
    experiment: str
    endings: list[Ending]
    command: str
    parent: Relative | None
    forks: list[Relative]
    checkpoints: list["Item"]  # At the step that was asked for, or else at the latest before it.
    files: list["Item"]
    more_files: int
    tags: dict[str, str]  # Whole, unlike the list's.
    config: list[tuple[str, Cell]]
    history: list[tuple[str, int, Cell]]
    results: list[Fields]
    attempts: list[Fields]
    errors: list[Fields]
    messages: Tail
    console: Tail
    system: list[Samples]


class MediaKey(TypedDict):
    key: str
    kind: str
    trials: list[str]


class _Logged(TypedDict):
    step: int | None
    kind: str


class Item(_Logged, total=False):
    key: str
    caption: str | None
    media_type: str | None
    size: int | None
    sha256: str | None
    path: str | None
    text: str


class Items(TypedDict):
    items: list[Item]
    more: int


class TrialItems(Items):
    id: str


class StepItems(Items):
    step: int | None


class Shelf(TypedDict):
    """A key's values of one kind."""

    key: str
    kind: str
    having: int  # How many of the shown or selected trials.
    trials: list[Row]  # The first of them, the selected ones before the others.


class Shown(TypedDict):
    steps: list[int]
    trials: list[TrialItems]


class Histograms(TypedDict):
    histograms: list[Any]  # Each one's step, and its stored JSON.
    total: int


class Gallery(TypedDict):
    """A report's rich values, in the forms of the dashboard's routes."""

    keys: list[MediaKey]
    steps: dict[str, dict[str, list[StepItems]]]  # By key and trial.
    histograms: dict[str, dict[str, Histograms]]
    contents: dict[str, str]  # Base64, by sha256.
    notes: list[str]  # What did not fit.


class Part(TypedDict):
    """A report's data on one experiment, or on all of them pooled."""

    board: Leaderboard
    catalog: Catalog
    seeds: Seeds | None
    counting: Counting
    sweeps: list[Sweep]
    comparison: Comparison | None  # Only the part that the report opens on has these two.
    importance: Importances | None


class Report(TypedDict):
    parts: list[Part]
    failures: Failures
    x: str  # Empty, unless one was chosen for every curve.
    media: Gallery
    curves: dict[
        str, dict[str, tuple[list[float], list[float | str], Extras]]
    ]  # By key and trial: x's differences, and y.
    own_curves: dict[str, dict[str, tuple[list[float], list[float | str], Extras]]]  # Likewise, by x, a space and key.
    tables: Any  # The `TableViews`.
    notes: list[str]  # What did not fit.
    view: str  # The state that it opens in.


def cell(value: Any, whole: bool = False) -> Cell:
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
    if whole:
        return printable(text.replace("\r\n", "\n"), keep_lines=True)
    if len(text) > _CELL:
        # Trials are grouped by these, so two that differ only in the part that is cut must stay apart.
        text = f"{shortened(text, _CELL)} #{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}"
    return printable(text)


def plain(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{name: sql_cell(value) for name, value in record.items()} for record in records]


def sql_cell(value: Any) -> Cell:
    if isinstance(value, bytes | memoryview):
        return f"<{len(value):,} bytes>"
    if isinstance(value, str):
        return printable(shortened(value, _SQL_CELL).replace("\r\n", "\n"), keep_lines=True)
    if type(value) is int and abs(value) > MAX_EXACT_INT:
        return str(value)
    return None if value is None else cell(value)
