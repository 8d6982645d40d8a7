"""What a plot shows, whoever draws it: its panels' curves, their labels, and captions on what was left out."""

import numbers
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from resultstore.core.text import printable
from resultstore.core.wording import listed
from resultstore.curves import engine
from resultstore.curves.labels import GivenLabels, Labels
from resultstore.curves.line import BANDS, STEP, TIME, Line, notes_on
from resultstore.curves.subjects import Panel, Subject, panels_of
from resultstore.curves.thinning import Window
from resultstore.errors import InvalidValueError, NotFoundError, warn
from resultstore.query.configs import brief, config_keys, is_number
from resultstore.query.progress import check_max_points
from resultstore.query.selection import Names, Selection, as_names, find_metric
from resultstore.scoring.defaults import axes
from resultstore.scoring.scores import Rule
from resultstore.scoring.table import Reason, ScoredTrials
from resultstore.storage.names import RESULT_PREFIX

_MAX_LINES, _MAX_PANELS = 2_000, 100
_POINTS_IN_ALL, _POINTS_IN_A_LINE = 100_000, 1_000
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
_ROUTINE_NOTES = ("merged", "winding", "thinned")


@dataclass(frozen=True)
class Style:
    """The arguments of `Store.plot` that say how to draw."""

    x: str | None = None
    log: bool = False
    smooth: float = 0.0
    color: str | None = None
    over: Names = None
    band: str = "std"
    max_points: int | None = None
    facet: str | None = None
    labels: GivenLabels = None
    unfinished: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.smooth, numbers.Real) or not 0 <= self.smooth < 1:
            raise InvalidValueError(f"smooth must be at least 0 and under 1, such as 0.9, not {self.smooth!r}.")
        if self.band not in list(BANDS):
            raise InvalidValueError(f"band must be 'std', 'ci' or 'range', not {self.band!r}.")
        check_max_points(self.max_points)
        if not isinstance(self.color, str | None):
            raise InvalidValueError(f"color must be one config key, such as 'lr', not {self.color!r}.")


class Curve(NamedTuple):
    """A subject's line or, where an attempt went back, one piece of it."""

    subject: Subject
    line: Line


class Figure(NamedTuple):
    metric: str
    x_title: str
    log: bool
    curves: list[Curve]
    panel: str  # Its title among others.
    color_title: str = ""
    captions: Sequence[str] = ()  # About all the panels that were made with it.
    caveats: Sequence[str] = ()  # The captions that tell of something missing.


def figures_of(selection: Selection, metrics: Names, style: Style) -> list[Figure]:
    """A panel for each metric and, within it, for each value of the facet."""
    keys = {key.name: key for key in (find_metric(selection, name) for name in as_names(metrics, "metric"))}
    if not keys:
        raise InvalidValueError("Name a metric to plot, such as 'val/loss'.")
    labels, panels, notes, warnings = Labels(style.labels), list[Panel](), dict[str, None](), dict[str, None]()
    (color,) = config_keys(selection, style.color) or [""]
    for name, key in keys.items():
        table = ScoredTrials(selection, key if style.over else None, Rule.of("min", "last", None), style.unfinished)
        if not table.trials:
            raise NotFoundError(f"No trial is chosen, so there is no {name!r} to draw. Choose other trials.")
        own, warned = panels_of(table, name, style.over, color, style.facet, labels)
        if len(panels := panels + own) > _MAX_PANELS:
            raise InvalidValueError(
                f"That makes {len(own) * len(keys):,} panels, and {_MAX_PANELS} is the most. "
                "Choose fewer metrics or trials, or another facet."
            )
        warnings |= dict.fromkeys(warned)
        if style.over:
            # A seed with no score is still drawn, as far as it has values.
            drawn_anyway = (
                replace(trial, left_out=None) if trial.left_out is Reason.NO_SCORE else trial for trial in table.trials
            )
            notes |= dict.fromkeys(table.notes(drawn_anyway))
    for warning in warnings:
        warn(warning, 3)
    legend = labels.of(color or ("trial" if style.over is None else "config"))
    figures = drawn(selection, panels, style, config_keys(selection, style.over), list(notes))
    return [figure._replace(color_title=legend) for figure in figures]


def drawn(
    selection: Selection,
    panels: Sequence[Panel],
    style: Style,
    over: Sequence[str],
    notes: Sequence[str] = (),
    max_step: int | None = None,
) -> list[Figure]:
    """A panel with nothing to draw is left out, and a caption names it."""
    labels, metrics = Labels(style.labels), list(dict.fromkeys(panel.metric for panel in panels))
    x_of = {key: axis.x for key, axis in axes(selection, metrics).items()} if style.x is None else {}
    x = style.x or STEP
    x = x if x in (STEP, TIME) else RESULT_PREFIX + find_metric(selection, x).name
    count, room = sum(len(panel.subjects) for panel in panels), _MAX_LINES // (len(panels) or 1)
    window = Window.of_points(style.max_points or max(min(_POINTS_IN_ALL // max(count, 1), _POINTS_IN_A_LINE), 50))
    figures, empty, named, left_out = [], [], [], Counter[str]()
    for metric, title, subjects in panels:
        request = engine.Request(window, x_of.get(metric, x), style.smooth, style.band, max_step)
        found = engine.lines(selection, metric, {at: one.trial_ids for at, one in enumerate(subjects)}, request)
        curves: list[Curve] = []
        left_out["empty"] += len(subjects)
        for at, line in sorted(found, key=lambda item: item[0]):
            subject = subjects[at]
            line = line.noting("uneven") if len(subject.trial_ids) < subject.seeds else line
            named.append((subject.name, line))
            if style.log:
                left_out["negative"] += int((line.y <= 0).sum())
                line = _positive(line)
            if np.isfinite(line.y).any():
                left_out["empty"] -= 1
                left_out["lines"] += len(curves) >= room
                pieces = [line.take(np.arange(one.start, one.stop)) for one in line.pieces()] if line.starts else [line]
                curves += [Curve(subject, piece) for piece in pieces] if len(curves) < room else []
        if curves:
            figures.append(Figure(labels.of(metric), labels.of(_name(request.x)), style.log, curves, title))
        else:
            empty.append(" of ".join(filter(None, (labels.of(metric), title))))
    if not figures and any(line.notes["untimed"] for _, line in named):
        notes = [*notes, "The logs hold no times, so x is the step."]
        return drawn(selection, panels, replace(style, x=STEP), over, notes, max_step)
    along = " or ".join(dict.fromkeys(_name(x_of.get(metric, x)) for metric in metrics))
    if not figures:
        needs = f"a {'positive' if style.log else 'finite'} number for {' or '.join(map(repr, metrics))}"
        needs += f" at a step that has {along!r}" if any(line.notes["unplaced"] for _, line in named) else ""
        raise NotFoundError(" ".join([f"No chosen trial has {needs}. Choose another metric, or other trials.", *notes]))
    on_lines = dict(notes_on(named, along))
    if over and notes:
        on_lines.pop("diverged", None)  # `notes` names the very trials.
    routine = [on_lines.pop(kind) for kind in _ROUTINE_NOTES if kind in on_lines]
    routine = [f"Smoothed with weight {style.smooth:g}.", *routine] if style.smooth else routine
    routine = [f"Mean over {', '.join(over)}; the band is {BANDS[style.band]}.", *routine] if over else routine
    caveats = list(map(printable, [*notes, *on_lines.values(), *_omissions(left_out, empty, bool(over))]))
    figures = _in_time_units(figures, labels) if x == TIME else figures
    return [figure._replace(captions=[*map(printable, routine), *caveats], caveats=caveats) for figure in figures]


def color_labels(curves: Sequence[Curve]) -> tuple[list[str], list[str]]:
    """Each curve's label, and the distinct labels in the legend's order: that of `labels`, numbers rising, the rest."""
    values = [curve.subject.color for curve in curves]
    digits = 4 if len(set(map(brief, values))) == len({brief(value, 15) for value in values}) else 15
    labels = [printable(brief(value, digits)) for value in values]

    def place(at: int) -> tuple[int, Any]:
        if (given := curves[at].subject.place) is not None:
            return -1, given
        return (0, values[at]) if is_number(values[at]) and values[at] == values[at] else (1, 0)

    return labels, list(dict.fromkeys(labels[at] for at in sorted(range(len(labels)), key=place)))


def _name(x: str) -> str:
    return x.removeprefix(RESULT_PREFIX)


def _positive(line: Line) -> Line:
    """For a log scale: a gap where a value is 0 or less, and a band that stops at the lowest value in view."""
    parts = {name: np.where(part > 0, part, np.nan) for name, part in line.parts.items()}
    if line.low is not None:
        floor = np.fmin.reduce(np.concatenate([parts["y"], parts["low"]]), initial=np.inf)
        parts["low"] = np.where(line.low <= 0, floor, line.low)
    return line._replace(**parts)  # type: ignore[arg-type]


def _in_time_units(figures: list[Figure], labels: Labels) -> list[Figure]:
    longest = max(line.x[-1] for figure in figures for _, line in figure.curves)
    unit, seconds = next((unit for unit in _TIME_UNITS if longest >= 3 * unit[1]), _TIME_UNITS[-1])
    title = f"{labels.of(TIME)} ({unit})" if labels.has(TIME) else f"{unit} since the trial started"

    def scaled(subject: Subject, line: Line) -> Curve:
        return Curve(subject, line._replace(x=line.x / seconds, ends=[end / seconds for end in line.ends]))

    return [figure._replace(x_title=title, curves=[scaled(*curve) for curve in figure.curves]) for figure in figures]


def _omissions(left_out: Counter[str], empty: list[str], grouped: bool) -> Iterator[str]:
    told = {
        "empty": f"{'Configs' if grouped else 'Trials'} with nothing to draw",
        "negative": "Values not drawn, as a log scale has no place for them",
        "lines": f"Lines not drawn, past the first {_MAX_LINES:,}",
    }
    yield from (f"{text}: {left_out[kind]:,}." for kind, text in told.items() if left_out[kind])
    if empty:
        yield f"No panel for {listed(empty)}."
