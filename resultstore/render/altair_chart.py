"""Draw a figure as an Altair chart, and save one to a file."""

import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from resultstore.core.text import script_safe
from resultstore.curves.figures import Curve, Figure, color_labels
from resultstore.curves.line import Line
from resultstore.errors import InvalidValueError, MissingExtraError
from resultstore.query.configs import is_number
from resultstore.storage.series import Floats

try:
    import altair as alt
    import vl_convert  # noqa: F401  Altair saves with it.
except ImportError as error:
    raise MissingExtraError.of("A chart", "plot") from error

__all__ = ["Chart", "Look", "alt", "chart", "panel", "save"]

Chart: TypeAlias = alt.LayerChart | alt.ConcatChart

_FORMATS = ("png", "svg", "pdf", "html")
_FEW_COLORS, _MOST_COLORS = 10, 20
_MANY_LINES, _MOST_COLUMNS = 40, 4
_GRID = "#eee"
_SHAPES = {"lone": "circle", "end": "M0,-1.5V1.5", "break": "M-1,-1L1,1M-1,1L1,-1"}


class Look(NamedTuple):
    """What panels have in common."""

    color: Any  # The channel.
    x_axis: dict[str, Any]
    y_axis: dict[str, Any]
    weight: float = 1.75
    dash: Any = alt.Undefined


def chart(*figures: Figure) -> Chart:
    """Several are panels under one legend: a row for each metric where there are facets, wrapped where it is long."""
    first = figures[0]
    colors, color = _colors([curve for figure in figures for curve in figure.curves], first.color_title)
    shades, single = iter(colors), len(figures) == 1 and not first.panel
    look = Look(color, {"tickCount": 8 if single else 5, "gridColor": _GRID}, {"gridColor": _GRID})
    panels = [panel(figure, list(itertools.islice(shades, len(figure.curves))), look) for figure in figures]
    metrics = list(dict.fromkeys(figure.metric for figure in figures))
    subtitle = list(first.captions) or alt.Undefined
    title = alt.Title(", ".join(metrics), subtitle=subtitle, anchor="start", subtitleColor="#555")
    if single:
        made: Chart = panels[0].properties(title=title, width=600, height=340)
        return made
    facets = len({figure.panel for figure in figures})
    columns = facets if 1 < facets <= _MOST_COLUMNS else min(math.ceil(math.sqrt(len(figures))), _MOST_COLUMNS)
    sized = [
        one.properties(title=alt.Title(figure.panel or figure.metric, limit=280), width=280, height=190)
        for one, figure in zip(panels, figures, strict=True)
    ]
    return alt.ConcatChart(concat=sized, columns=columns, title=title, resolve=alt.Resolve(scale={"color": "shared"}))


def panel(figure: Figure, colors: Sequence[Any], look: Look) -> Any:
    """The data has a row for each line, with its points in lists, as Altair refuses more than 5,000 rows.

    Users' text is only ever a value or a title. Vega would read it as code in a field's name, a tooltip's title
    or an accessibility label.
    """
    lines = [curve.line for curve in figure.curves]
    data = {
        "line": range(len(lines)),
        "name": [curve.subject.name for curve in figure.curves],
        "color": colors,
        "x": [_listed(line.x) for line in lines],
        "y": [_listed(line.y) for line in lines],
    }
    xs = np.concatenate([line.x for line in lines])
    x_axis = alt.Axis(tickMinStep=1 if (xs % 1 == 0).all() else alt.Undefined, **look.x_axis)
    x_scale = alt.Scale(zero=False, nice=False)
    y_scale = alt.Scale(type="log" if figure.log else "linear", zero=False, nice=False, padding=round(6 * look.weight))

    def layer(x: str, y: str, *more: str) -> Any:
        return (
            alt.Chart()
            .transform_flatten([x, y, *more])
            .encode(
                x=alt.X(f"{x}:Q", title=figure.x_title or None, scale=x_scale, axis=x_axis),
                y=alt.Y(f"{y}:Q", title=figure.metric or None, scale=y_scale, axis=alt.Axis(**look.y_axis)),
                color=look.color,
                detail="line:N",
            )
        )

    def marks(name: str, places: list[tuple[Floats, Floats]]) -> list[Any]:
        if not any(len(x) for x, _ in places):
            return []
        data[f"{name}_x"], data[f"{name}_y"] = (list(map(_listed, part)) for part in zip(*places, strict=True))
        return [layer(f"{name}_x", f"{name}_y")]

    # Without `order=False`, Vega would join the points by rising x.
    layers, joined = [], dict[str, Any](strokeJoin="round", aria=False, order=False)
    if any(line.low is not None for line in lines):
        data["low"], data["high"] = [_listed(line.low) for line in lines], [_listed(line.high) for line in lines]
        layers.append(layer("x", "low", "high").mark_area(opacity=0.18, aria=False, order=False).encode(y2="high:Q"))
    raws = marks("raw", [(line.x[:0], line.x[:0]) if line.raw is None else (line.x, line.raw) for line in lines])
    layers += [one.mark_line(opacity=0.2, strokeWidth=1, **joined) for one in raws]
    weight = {"strokeWidth": 1, "opacity": 0.6} if len(lines) > _MANY_LINES else {"strokeWidth": look.weight}
    tooltip = ["name:N", "x:Q", "y:Q"]
    layers.append(layer("x", "y").mark_line(**joined, **weight).encode(strokeDash=look.dash, tooltip=tooltip))
    for name, shape in _SHAPES.items():
        marked = marks(name, [_marked(line, name) for line in lines])
        layers += [
            one.mark_point(size=26 * look.weight, shape=shape, filled=name == "lone", aria=False) for one in marked
        ]
    return alt.layer(*layers, data=pd.DataFrame(data))


def save(made: Chart, path: Path) -> None:
    kind: Any = path.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise InvalidValueError(f"Cannot tell a format from {path.name!r}. End it with .png, .svg, .pdf or .html.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "html":
        actions = {"export": True, "source": False, "compiled": False, "editor": False}
        made.save(path, kind, inline=True, json_kwds={"cls": _ScriptEncoder}, embed_options={"actions": actions})
    else:
        made.save(path, kind, scale_factor=2 if kind == "png" else 1)


class _ScriptEncoder(json.JSONEncoder):
    def encode(self, o: Any) -> str:
        return script_safe(super().encode(o))


def _listed(values: Floats | None) -> list[float | None]:
    return [] if values is None else [value if math.isfinite(value) else None for value in values.tolist()]


def _marked(line: Line, kind: str) -> tuple[Floats, Floats]:
    """The points that have no neighbour, those at which a seed ends early, or those after which the line breaks."""
    if (finite := np.isfinite(line.y)).all() and len(finite) > 1 and not line.ends:
        return line.x[:0], line.y[:0]
    before, after = np.concatenate([[False], finite[:-1]]), np.concatenate([finite[1:], [kind == "break"]])
    places = {"lone": ~before & ~after, "end": np.isin(line.x, line.ends), "break": ~after}[kind] & finite
    return line.x[places], line.y[places]


def _colors(curves: Sequence[Curve], title: str) -> tuple[list[Any], Any]:
    """Each line's value for the colour channel, and the channel."""
    labels, order = color_labels(curves)
    values = [curve.subject.color for curve in curves]
    if len(order) > _FEW_COLORS and all(is_number(value) and math.isfinite(value) for value in values):
        spans_decades = min(values) > 0 and max(values) >= 100 * min(values)
        scale = alt.Scale(scheme="viridis", type="log" if spans_decades else "linear")
        return list(map(float, values)), alt.Color("color:Q", title=title, scale=scale)
    scale = alt.Scale(domain=order, scheme="tableau20" if _FEW_COLORS < len(order) <= _MOST_COLORS else "tableau10")
    # With more labels than colours, a legend would name the wrong lines.
    legend = alt.Legend(labelLimit=320, symbolOpacity=1, symbolType="stroke") if len(order) <= _MOST_COLORS else None
    return labels, alt.Color("color:N", title=title, scale=scale, legend=legend)
