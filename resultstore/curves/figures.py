"""What a plot shows, whoever draws it: its lines, their labels and what was left out."""

import itertools
import math
import numbers
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from resultstore.core.text import printable
from resultstore.curves.labels import GivenLabels, Labels
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.query import progress
from resultstore.query.configs import brief, config_keys, described, is_number
from resultstore.query.dimensions import Axis, Level, axis, levels, listed
from resultstore.query.launch_keys import token
from resultstore.query.progress import STEP, TIME
from resultstore.query.selection import Names, Selection, as_names, find_metric
from resultstore.query.trials import config_values, trial_rows
from resultstore.scoring import seed_groups
from resultstore.stats import thinning
from resultstore.stats.lines import Piece, mean_and_band, share, smoothed, thinned
from resultstore.storage.rows import Key
from resultstore.storage.series import Floats

BANDS = {"std": "± one standard deviation", "ci": "its 95% confidence interval", "range": "the lowest to the highest"}
_MAX_LINES, _MAX_PANELS = 2_000, 100
_NOT_SET = "(not set)"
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
    facet: str | None = None
    labels: GivenLabels = None

    def __post_init__(self) -> None:
        if not isinstance(self.smooth, numbers.Real) or not 0 <= self.smooth < 1:
            raise InvalidValueError(f"smooth must be at least 0 and under 1, such as 0.9, not {self.smooth!r}.")
        if self.band not in list(BANDS):
            raise InvalidValueError(f"band must be 'std', 'ci' or 'range', not {self.band!r}.")
        progress.check_max_points(self.max_points)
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
    captions: list[str]  # About all the panels that were made with it.
    panel: str = ""  # Its title among others.
    order: Sequence[str] = ()  # The colours that come first in the legend.


class Subject(NamedTuple):
    """A trial, or a config with its seeds."""

    name: str
    color: Any
    trial_ids: list[int]
    seeds: int = 1  # How many it should have.


def figures_of(selection: Selection, metrics: Names, style: Style) -> list[Figure]:
    """A panel for each metric and, within it, for each value of the facet."""
    names = list(dict.fromkeys(find_metric(selection, name).name for name in as_names(metrics, "metric")))
    if not names:
        raise InvalidValueError("Name a metric to plot, such as 'val/loss'.")
    labels = Labels(style.labels)
    (color,) = config_keys(selection, style.color) or [""]
    facet = None
    if style.facet is not None:
        facet = axis(selection, style.facet, "facet", trial_rows(selection), config_values(selection))
    subjects, order = _subjects(selection, style.over, color, facet, labels)
    panels = _panels(subjects, facet, labels) if facet else [("", subjects)]
    if len(panels) * len(names) > _MAX_PANELS:
        raise InvalidValueError(
            f"That makes {len(panels) * len(names):,} panels, and {_MAX_PANELS} is the most. "
            "Choose fewer metrics or trials, or another facet."
        )
    legend = labels.of(color or ("trial" if style.over is None else "config"))
    figures = drawn(selection, names, panels, style, config_keys(selection, style.over))
    return [figure._replace(color_title=legend, order=order) for figure in figures]


def drawn(
    selection: Selection,
    metrics: Sequence[str],
    panels: Sequence[tuple[str, list[Subject]]],
    style: Style,
    over: Sequence[str],
    max_x: float = math.inf,
) -> list[Figure]:
    """`panels` are titles with their subjects. One with nothing to draw is left out, and a caption names it."""
    labels = Labels(style.labels)
    x = style.x if style.x in (STEP, TIME) else find_metric(selection, style.x)
    count = len(metrics) * sum(len(subjects) for _, subjects in panels)
    limit = style.max_points or max(min(_POINTS_IN_ALL // max(count, 1), _POINTS_IN_A_LINE), 50)
    left_out: Counter[str] = Counter()
    figures: list[Figure] = []
    empty, room = [], _MAX_LINES // (len(metrics) * len(panels) or 1)
    for metric, (title, subjects) in itertools.product(metrics, panels):
        lines: list[Line] = []
        left_out["empty"] += len(subjects)
        for subject, members in _read(selection, subjects, metric, x, style.log, left_out, max_x):
            left_out["empty"] -= 1
            if len(lines) >= room:
                left_out["lines"] += 1
            elif over:
                lines.append(_mean_line(subject, members, style, limit, left_out))
            else:
                lines += _trial_lines(subject, members[0], style.smooth, limit, left_out)
        if lines:
            figures.append(Figure(labels.of(metric), "", "", style.log, lines, [], title))
        else:
            empty.append(" of ".join(filter(None, (labels.of(metric), title))))
    if not figures:
        needs = f"a {'positive' if style.log else 'finite'} number for {' or '.join(map(repr, metrics))}"
        beside = f" in a result that also has {x.name!r}" if isinstance(x, Key) else ""
        raise NotFoundError(f"No chosen trial has {needs}{beside}. Choose another metric, or other trials.")
    x_title = labels.of(x.name if isinstance(x, Key) else x)
    if x == TIME:
        longest = max(line.x[-1] for figure in figures for line in figure.lines)
        unit, seconds = next((unit for unit in _TIME_UNITS if longest >= 3 * unit[1]), _TIME_UNITS[-1])
        for figure in figures:
            figure.lines[:] = [
                line._replace(x=line.x / seconds, raw=line.raw and Piece(line.raw.x / seconds, line.raw.y))
                for line in figure.lines
            ]
        x_title = f"{x_title} ({unit})" if labels.has(TIME) else f"{unit} since the trial started"
    captions = [*_captions(style, over, limit, left_out), *([f"No panel for {listed(empty)}."] if empty else [])]
    return [figure._replace(x_title=x_title, captions=list(map(printable, captions))) for figure in figures]


def color_labels(figure: Figure) -> tuple[list[str], list[str]]:
    """Each line's label, and the distinct labels in the legend's order.

    That is the order of `labels`, then numbers rising, then the rest as they come.
    """
    values = [line.color for line in figure.lines]
    digits = 4 if len(set(map(brief, values))) == len({brief(value, 15) for value in values}) else 15
    labels = [printable(brief(value, digits)) for value in values]

    def place(pair: tuple[Any, str]) -> tuple[int, float]:
        if pair[1] in figure.order:
            return -1, figure.order.index(pair[1])
        return (0, pair[0]) if is_number(pair[0]) and pair[0] == pair[0] else (1, 0)

    return labels, list(dict.fromkeys(label for _, label in sorted(zip(values, labels, strict=True), key=place)))


def _subjects(
    selection: Selection, over: Names, color: str, facet: Axis | None, labels: Labels
) -> tuple[list[Subject], list[str]]:
    """With the colours that `labels` orders."""
    rows = trial_rows(selection)
    by_experiment = facet and (facet.name, facet.config_key) == ("experiment", None)
    qualified = len({row.experiment_id for row in rows}) > 1 and not by_experiment
    named: list[tuple[str, str, list[Any], list[int], int]]
    if over is None:
        named = [(selection.experiments[r.experiment_id], labels.of(r.name), [r.name], [r.id], 1) for r in rows]
    else:
        apart = facet and facet.config_key
        for key, purpose in ((color, "colour the lines"), (apart, "make the panels")):
            if key in config_keys(selection, over):
                raise InvalidValueError(f"{key!r} is averaged over, so it cannot {purpose}. Choose another key.")
        groups = seed_groups.groups(selection, over)
        digits = 4 if len({described(group.config) for group in groups}) == len(groups) else 15
        hidden = _of_the_panel(groups, facet) if facet else set()
        named = []
        for group in groups:
            config = {key: value for key, value in group.config.items() if key not in hidden}
            ids = [member.trial_id for member in group.members]
            name = labels.of_config(config, digits) or "mean"
            named.append((group.experiment, name, [described(config, digits), *config.values()], ids, group.expected))
    values = config_values(selection).get(color, {}) if color else {}
    subjects, places = [], {}
    for experiment, name, parts, ids, expected in named:
        name = shade = printable(f"{labels.of(experiment)}/{name}" if qualified else name)
        if color:
            value = values.get(ids[0], _NOT_SET)
            parts, shade = [value], labels.of(value) if labels.has(value) else value
        if ranked := [labels.place(part) for part in parts if labels.has(part)]:
            places[shade] = min(ranked)
        subjects.append(Subject(name, shade, ids, expected))
    return subjects, sorted(places, key=places.__getitem__)


def _of_the_panel(groups: list[seed_groups.Group], facet: Axis) -> set[str | None]:
    """The keys that only repeat a panel's title, such as a task's size. In names, they would vary a line's colour."""
    seen: defaultdict[str, defaultdict[Hashable, set[Hashable]]] = defaultdict(lambda: defaultdict(set))
    keys = {key for group in groups for key in group.config}
    for group, key in itertools.product(groups, keys):
        panel = token(facet.values.get(group.members[0].trial_id, _NOT_SET))
        seen[key][panel].add(token(group.config.get(key, _NOT_SET)))
    constant = {key for key in keys if all(len(values) == 1 for values in seen[key].values())}
    return {facet.config_key, *(constant if constant != keys else ())}


def _panels(subjects: list[Subject], facet: Axis, labels: Labels) -> list[tuple[str, list[Subject]]]:
    found = levels(facet.values.get(id, _NOT_SET) for subject in subjects for id in subject.trial_ids)
    members: dict[Hashable, list[Subject]] = {key: [] for key in found}
    for subject in subjects:
        ids = defaultdict(list)
        for id in subject.trial_ids:
            ids[token(facet.values.get(id, _NOT_SET))].append(id)
        for key, own in ids.items():
            members[key].append(subject._replace(trial_ids=own))

    def title(level: Level) -> str:
        speaks_for_itself = labels.has(level.value) or (isinstance(level.value, str) and level.value != _NOT_SET)
        return (
            labels.of(level.value, level.name) if speaks_for_itself else labels.of_config({facet.name: level.value}, 15)
        )

    return [(title(found[key]), members[key]) for key in sorted(found, key=lambda key: labels.place(found[key].value))]


def _read(
    selection: Selection,
    subjects: list[Subject],
    metric: str,
    x: str | Key,
    log: bool,
    left_out: Counter[str],
    max_x: float,
) -> Iterator[tuple[Subject, list[list[Piece]]]]:
    """Each subject that has something to draw, with its trials' curves."""
    # A group is read whole, while single trials stream by.
    alone = {subject.trial_ids[0]: subject for subject in subjects if len(subject.trial_ids) == 1}

    def drawable(trial_ids: Any) -> Iterator[tuple[int, list[Piece]]]:
        for curve in progress.curves(selection.only(trial_ids), [metric], x):
            pieces = [Piece(px[py > 0], py[py > 0]) for px, py in curve.pieces] if log else curve.pieces
            left_out["undrawable"] += curve.undrawable
            left_out["negative"] += sum(len(piece.x) for piece in curve.pieces) - sum(len(piece.x) for piece in pieces)
            if max_x < math.inf:
                pieces = [Piece(px[px <= max_x], py[px <= max_x]) for px, py in pieces]
            if pieces := [piece for piece in pieces if len(piece.x)]:
                yield curve.trial_id, pieces

    if len(alone) == len(subjects):
        yield from ((alone[trial_id], [pieces]) for trial_id, pieces in drawable(alone))
        return
    for subject in subjects:
        if members := [pieces for _, pieces in drawable(subject.trial_ids)]:
            yield subject, members


def _trial_lines(
    subject: Subject, pieces: list[Piece], smooth: float, limit: int, left_out: Counter[str]
) -> Iterator[Line]:
    for piece in pieces:
        points = share(piece, pieces, limit)
        left_out["thinned"] += len(piece.x) > points
        shown = thinned(smoothed(piece, smooth), points)
        yield Line(subject.name, subject.color, *shown, raw=thinned(piece, points) if smooth else None)


def _mean_line(subject: Subject, members: list[list[Piece]], style: Style, limit: int, left_out: Counter[str]) -> Line:
    members = [[smoothed(piece, style.smooth) for piece in pieces] for pieces in members]
    mean, low, high = mean_and_band(members, style.band)
    uneven = style.x == STEP and len({max(piece.x[-1] for piece in pieces) for pieces in members}) > 1
    left_out["incomplete"] += uneven or len(members) < subject.seeds
    left_out["thinned"] += len(mean.x) > limit
    kept = thinning.kept([mean.y], len(mean.y), limit)
    if style.log:
        low = np.where(low <= 0, min(piece.y.min() for pieces in members for piece in pieces), low)
    return Line(subject.name, subject.color, mean.x[kept], mean.y[kept], (low[kept], high[kept]))


def _captions(style: Style, over: Sequence[str], limit: int, left_out: Counter[str]) -> Iterator[str]:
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
