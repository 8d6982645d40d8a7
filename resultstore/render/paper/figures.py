"""A comparison's figures, at the size at which a paper prints them. Sizes are in points."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from resultstore.curves.figures import Figure
from resultstore.curves.labels import Labels
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.render.altair_chart import Chart, Look, alt, panel
from resultstore.render.paper.table import AGGREGATE_NAMES
from resultstore.scoring.comparison.analysis import Analysis

# Okabe and Ito's colours, which colour-blind readers can tell apart, without the yellow that is faint on white.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ([1, 0], [4, 2], [1, 1.5], [5, 1.5, 1, 1.5])
_SMALL, _LARGE, _LETTER = 7, 8, 4.2  # Type sizes, and the width of a small letter on the wide side.
_PADDING, _ROW = 2, 11
_GRID = "#e6e6e6"


def intervals(analysis: Analysis, labels: Labels, part: str, width: float, columns: int | None) -> Chart:
    """A panel for each task or aggregate, with a point and its interval for each method."""
    study, methods = analysis.study, labels.arranged(analysis.study.methods)
    x_title = labels.of(study.design.metric)
    if part == "cells":
        found = analysis.spread
        panels = {
            name if study.design.across else "": (found.mean[:, task], found.ci_low[:, task], found.ci_high[:, task])
            for task, name in labels.arranged(study.tasks).items()
        }
    elif analysis.shared_tasks:
        panels = {
            labels.of(key, name): tuple(analysis.aggregates[:, :, index].T)
            for index, (key, name) in enumerate(AGGREGATE_NAMES.items())
        }
        x_title = f"normalized {x_title}" if study.scales else x_title
    else:
        raise NotFoundError("No task has a score for every method. Leave a method out with `where`.")
    names, gap = list(methods.values()), 12
    margin = min(_LETTER * max(map(len, names)) + 6, _checked(width, columns) * 0.45)
    narrowest = max(_LETTER * max(map(len, panels)), 48)
    # The last tick's label may stand out to the right.
    columns, each = _grid(len(panels), width - margin - 5, columns, gap, narrowest)
    color = alt.Color("method:N", scale=_colors(names), legend=None)
    made = []
    for place, (title, parts) in enumerate(panels.items()):
        data = pd.DataFrame(dict(zip(("value", "low", "high"), parts, strict=True))).iloc[list(methods)]
        extent = 0 if place % columns else margin
        y_axis = alt.Axis(labels=bool(extent), ticks=False, labelLimit=margin - 3, minExtent=extent, maxExtent=extent)
        x_axis = alt.Axis(
            tickCount=max(each // 32, 4),
            labelFlush=True,
            labelSeparation=3,
            titleLimit=each + gap,
            **_format(data["value"].abs().max()),
        )
        base = alt.Chart().encode(
            x=alt.X(
                "value:Q",
                title=x_title if place + columns >= len(panels) else None,
                scale=alt.Scale(zero=False, nice=False, padding=5),
                axis=x_axis,
            ),
            y=alt.Y("method:N", title=None, scale=alt.Scale(domain=names), axis=y_axis),
            color=color,
        )
        bars = base.mark_rule(strokeWidth=1.2, aria=False).encode(x="low:Q", x2="high:Q")
        points = base.mark_circle(size=20, opacity=1, aria=False)
        layered: Any = alt.layer(points, bars, data=data.assign(method=names))
        made.append(_sized(layered, title, each, _ROW * len(names)))
    return _together(made, columns, gap, 32)


def curves(figures: Sequence[Figure], names: list[str], width: float, columns: int | None) -> Chart:
    """`names` are all the methods, so that each has the colour that it has in the other figures."""
    ticks = _LETTER * max(_tick_length(figure) for figure in figures) + 6
    margin, gap = ticks + 12, ticks + 6
    columns, each = _grid(len(figures), _checked(width, columns) - margin, columns, gap, 70)
    room = width - margin
    entry = min(_LETTER * max(map(len, names)) + 26, room)
    legend = alt.Legend(
        orient="bottom",
        columns=_evenly(len(names), int(room // entry)),
        labelLimit=room - 26,
        symbolType="stroke",
        symbolSize=160,
        symbolStrokeWidth=1.5,
        symbolOpacity=1,
        symbolLimit=0,
        offset=4,
        columnPadding=6,
    )
    color = alt.Color("color:N", title=None, scale=_colors(names), legend=legend)
    dashes = [_DASHES[index // len(COLORS) % len(_DASHES)] for index in range(len(names))]
    dash = alt.StrokeDash("color:N", title=None, scale=alt.Scale(domain=names, range=dashes), legend=legend)
    height = round(min(each * 0.75, 130))
    made = []
    for place, figure in enumerate(figures):
        longest = max(abs(line.x).max() for _, line in figure.curves)
        x_axis: dict[str, Any] = {
            "tickCount": max(each // 28, 4),
            "labelFlush": True,
            "labelSeparation": 3,
            "titleLimit": each + gap,
        }
        x_axis |= _format(longest)
        y_axis: dict[str, Any] = {
            "tickCount": 4,
            "labelFlush": True,
            "minExtent": ticks,
            "maxExtent": ticks,
            "titleLimit": height + 24,
        }
        y_axis |= {} if figure.log else _format(_largest(figure))
        titled = figure._replace(
            metric="" if place % columns else figure.metric,
            x_title=figure.x_title if place + columns >= len(figures) else "",
        )
        look = Look(color, x_axis, y_axis, 1.0, dash if len(names) > len(COLORS) else alt.Undefined)
        made.append(
            _sized(panel(titled, [subject.color for subject, _ in figure.curves], look), figure.panel, each, height)
        )
    return _together(made, columns, gap, 36)


def _checked(width: float, columns: int | None) -> float:
    if not isinstance(width, numbers.Real) or not 100 <= width <= 5000:
        raise InvalidValueError(f"width is in points, from 100 to 5000, such as 234 for a column, not {width!r}.")
    if columns is not None and (type(columns) is not int or columns < 1):
        raise InvalidValueError(f"columns must be a whole number of 1 or more, not {columns!r}.")
    return width


def _grid(panels: int, room: float, columns: int | None, gap: float, narrowest: float) -> tuple[int, int]:
    """How many panels stand side by side, and how wide each is."""
    room += gap - 2 * _PADDING - 2
    columns = min(columns, panels) if columns else _evenly(panels, int(room // (narrowest + gap)))
    if (each := int(room / columns - gap)) < 20:
        raise InvalidValueError(f"{columns} panels do not fit side by side. Give fewer `columns`, or a larger `width`.")
    return columns, each


def _evenly(count: int, most: int) -> int:
    """The fewest columns that need no more rows than `most` would."""
    return math.ceil(count / math.ceil(count / max(most, 1)))


def _format(largest: float) -> dict[str, Any]:
    """Short tick labels for numbers with many zeros, which would not fit under a narrow panel."""
    kind = "~s" if largest >= 1e4 else "~e" if 0 < largest < 1e-3 else ""
    return {"labelExpr": f"datum.value ? format(datum.value, '{kind}') : '0'"} if kind else {}


def _largest(figure: Figure) -> float:
    return max(map(abs, _range(figure)))


def _range(figure: Figure) -> tuple[float, float]:
    values = np.concatenate([line.y[np.isfinite(line.y)] for _, line in figure.curves])
    return float(values.min()), float(values.max())


def _tick_length(figure: Figure) -> int:
    """About how many characters the longest label of the y axis has."""
    if _format(_largest(figure)) and not figure.log:
        return 7
    low, high = _range(figure)
    step = low if figure.log else (high - low) / 5 or abs(high) or 1
    decimals = min(max(-math.floor(math.log10(step)), 0), 8)
    return min(max(len(f"{end:,.{decimals}f}") for end in (low, high)), 12)


def _colors(names: list[str]) -> Any:
    return alt.Scale(domain=names, range=[COLORS[index % len(COLORS)] for index in range(len(names))])


def _sized(layered: Any, title: str, width: int, height: int) -> Any:
    heading = alt.Title(title, limit=width, frame="group") if title else alt.Undefined
    return layered.properties(title=heading, width=width, height=height)


def _together(panels: list[Any], columns: int, gap: float, row_gap: float) -> Chart:
    joined: Any = alt.concat(*panels, columns=columns, bounds="flush", spacing={"column": gap, "row": row_gap})
    made: Chart = (
        joined.resolve_scale(color="shared", strokeDash="shared")
        .configure(font="Helvetica, Arial, Liberation Sans, sans-serif", padding=_PADDING)
        .configure_title(fontSize=_LARGE, fontWeight="normal", offset=3)
        .configure_legend(labelFontSize=_SMALL)
        .configure_view(stroke=None)
        .configure_axis(
            labelFontSize=_SMALL,
            titleFontSize=_LARGE,
            titleFontWeight="normal",
            titlePadding=3,
            gridColor=_GRID,
            gridWidth=0.5,
            domainWidth=0.5,
            tickWidth=0.5,
            tickSize=3,
            domainColor="#444",
            tickColor="#444",
        )
    )
    return made
