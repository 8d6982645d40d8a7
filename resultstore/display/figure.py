"""What a plot shows, whoever draws it: its lines, their labels and what was left out."""

import numbers
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from resultstore.core.text import printable
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.query import curves, seeds
from resultstore.query.configs import brief, config_keys, described, is_number
from resultstore.query.curves import STEP, TIME
from resultstore.query.selection import Names, Selection, find_metric
from resultstore.query.trials import config_values, trial_rows
from resultstore.stats import thinning
from resultstore.stats.lines import Piece, mean_and_band, share, smoothed, thinned
from resultstore.storage.rows import Key
from resultstore.storage.series import Floats

BANDS = {"std": "± one standard deviation", "ci": "its 95% confidence interval", "range": "the lowest to the highest"}
_MAX_LINES = 2_000
_POINTS_IN_ALL, _POINTS_IN_A_LINE = 100_000, 1_000
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


@dataclass(frozen=True)
class Style:
    """The arguments of `Store.plot` that say how to draw."""

    x: str = STEP
    log: bool = False
    smooth: float = 0.0
    color: str | None = None
    over: Names = None
    band: str = "std"
    max_points: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.smooth, numbers.Real) or not 0 <= self.smooth < 1:
            raise InvalidValueError(f"smooth must be at least 0 and under 1, such as 0.9, not {self.smooth!r}.")
        if self.band not in list(BANDS):
            raise InvalidValueError(f"band must be 'std', 'ci' or 'range', not {self.band!r}.")
        curves.check_max_points(self.max_points)
        if not isinstance(self.color, str | None):
            raise InvalidValueError(f"color must be one config key, such as 'lr', not {self.color!r}.")


class Line(NamedTuple):
    name: str
    color: Any  # The config value that colours it, or its name.
    x: Floats
    y: Floats
    band: tuple[Floats, Floats] | None = None
    raw: Piece | None = None  # Behind a smoothed line, where a spike would otherwise vanish.


class Figure(NamedTuple):
    metric: str
    x_title: str
    color_title: str
    log: bool
    lines: list[Line]
    captions: list[str]


def figure_of(selection: Selection, metric: str, style: Style) -> Figure:
    metric = find_metric(selection, metric).name
    x = style.x if style.x in (STEP, TIME) else find_metric(selection, style.x)
    (color,) = config_keys(selection, style.color) or [""]
    subjects = _subjects(selection, style.over, color)
    limit = style.max_points or max(min(_POINTS_IN_ALL // max(len(subjects), 1), _POINTS_IN_A_LINE), 50)
    left_out: Counter[str] = Counter()
    lines: list[Line] = []
    left_out["empty"] = len(subjects)
    for subject, members in _read(selection, subjects, metric, x, style.log, left_out):
        left_out["empty"] -= 1
        if len(lines) >= _MAX_LINES:
            left_out["lines"] += 1
        elif style.over is None:
            lines += _trial_lines(subject, members[0], style.smooth, limit, left_out)
        else:
            lines.append(_mean_line(subject, members, style, limit, left_out))
    if not lines:
        needs = f"a {'positive' if style.log else 'finite'} number for {metric!r}"
        beside = f" in a result that also has {x.name!r}" if isinstance(x, Key) else ""
        raise NotFoundError(f"No chosen trial has {needs}{beside}. Choose another metric, or other trials.")
    if x == TIME:
        longest = max(line.x[-1] for line in lines)
        unit, seconds = next((unit for unit in _TIME_UNITS if longest >= 3 * unit[1]), _TIME_UNITS[-1])
        lines = [
            line._replace(x=line.x / seconds, raw=line.raw and Piece(line.raw.x / seconds, line.raw.y))
            for line in lines
        ]
        x = f"{unit} since the trial started"
    color_title = color or ("trial" if style.over is None else "config")
    over = config_keys(selection, style.over)
    captions = [printable(text) for text in _captions(style, over, limit, left_out)]
    return Figure(
        printable(metric),
        printable(x.name if isinstance(x, Key) else x),
        printable(color_title),
        style.log,
        lines,
        captions,
    )


def color_labels(figure: Figure) -> tuple[list[str], list[str]]:
    """Each line's label, and the distinct labels in the legend's order: numbers rising, then the rest as they come."""
    values = [line.color for line in figure.lines]
    digits = 4 if len(set(map(brief, values))) == len({brief(value, 15) for value in values}) else 15
    labels = [printable(brief(value, digits)) for value in values]

    def place(pair: tuple[Any, str]) -> tuple[int, float]:
        return (0, pair[0]) if is_number(pair[0]) and pair[0] == pair[0] else (1, 0)

    return labels, list(dict.fromkeys(label for _, label in sorted(zip(values, labels, strict=True), key=place)))


class _Subject(NamedTuple):
    """A trial, or a config with its seeds."""

    name: str
    color: Any
    trial_ids: list[int]
    seeds: int = 1  # How many it should have.


def _subjects(selection: Selection, over: Names, color: str) -> list[_Subject]:
    rows = trial_rows(selection)
    qualified = len({row.experiment_id for row in rows}) > 1
    if over is None:
        named = [(selection.experiments[row.experiment_id], row.name, [row.id], 1) for row in rows]
    else:
        if color in config_keys(selection, over):
            raise InvalidValueError(f"{color!r} is averaged over, so it cannot colour the lines. Choose another key.")
        groups = seeds.groups(selection, over)
        digits = 4 if len({described(group.config) for group in groups}) == len(groups) else 15
        named = [
            (g.experiment, described(g.config, digits) or "mean", [one.trial_id for one in g.members], g.expected)
            for g in groups
        ]
    values = config_values(selection).get(color, {}) if color else {}
    subjects = []
    for experiment, name, ids, expected in named:
        name = printable(f"{experiment}/{name}" if qualified else name)
        subjects.append(_Subject(name, values.get(ids[0], "(not set)") if color else name, ids, expected))
    return subjects


def _read(
    selection: Selection, subjects: list[_Subject], metric: str, x: str | Key, log: bool, left_out: Counter[str]
) -> Iterator[tuple[_Subject, list[list[Piece]]]]:
    """Each subject that has something to draw, with its trials' curves."""
    # A group is read whole, while single trials stream by.
    alone = {subject.trial_ids[0]: subject for subject in subjects if len(subject.trial_ids) == 1}

    def drawable(trial_ids: Any) -> Iterator[tuple[int, list[Piece]]]:
        for curve in curves.curves(selection.only(trial_ids), [metric], x):
            pieces = [Piece(px[py > 0], py[py > 0]) for px, py in curve.pieces] if log else curve.pieces
            left_out["undrawable"] += curve.undrawable
            left_out["negative"] += sum(len(piece.x) for piece in curve.pieces) - sum(len(piece.x) for piece in pieces)
            if pieces := [piece for piece in pieces if len(piece.x)]:
                yield curve.trial_id, pieces

    if len(alone) == len(subjects):
        yield from ((alone[trial_id], [pieces]) for trial_id, pieces in drawable(alone))
        return
    for subject in subjects:
        if members := [pieces for _, pieces in drawable(subject.trial_ids)]:
            yield subject, members


def _trial_lines(
    subject: _Subject, pieces: list[Piece], smooth: float, limit: int, left_out: Counter[str]
) -> Iterator[Line]:
    for piece in pieces:
        points = share(piece, pieces, limit)
        left_out["thinned"] += len(piece.x) > points
        shown = thinned(smoothed(piece, smooth), points)
        yield Line(subject.name, subject.color, *shown, raw=thinned(piece, points) if smooth else None)


def _mean_line(subject: _Subject, members: list[list[Piece]], style: Style, limit: int, left_out: Counter[str]) -> Line:
    members = [[smoothed(piece, style.smooth) for piece in pieces] for pieces in members]
    mean, low, high = mean_and_band(members, style.band)
    uneven = style.x == STEP and len({max(piece.x[-1] for piece in pieces) for pieces in members}) > 1
    left_out["incomplete"] += uneven or len(members) < subject.seeds
    left_out["thinned"] += len(mean.x) > limit
    kept = thinning.kept([mean.y], len(mean.y), limit)
    if style.log:
        low = np.where(low <= 0, min(piece.y.min() for pieces in members for piece in pieces), low)
    return Line(subject.name, subject.color, mean.x[kept], mean.y[kept], (low[kept], high[kept]))


def _captions(style: Style, over: list[str], limit: int, left_out: Counter[str]) -> Iterator[str]:
    if over:
        yield f"Mean over {', '.join(over)}; the band is {BANDS[style.band]}."
    if style.smooth:
        yield f"Smoothed with weight {style.smooth:g}."
    told = {
        "incomplete": "Means that lack a seed for some or all of their length: {:,}.",
        "thinned": f"Thinned to {limit:,} points a line, keeping spikes.",
        "empty": f"{'Configs' if over else 'Trials'} with nothing to draw: {{:,}}.",
        "undrawable": "Values not drawn, as they are no finite number: {:,}.",
        "negative": "Values not drawn, as a log scale has no place for them: {:,}.",
        "lines": f"Lines not drawn, past the first {_MAX_LINES:,}: {{:,}}.",
    }
    yield from (text.format(left_out[kind]) for kind, text in told.items() if left_out[kind])
