"""Draw a figure with Braille dots, and a curve as a sparkline."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len
from rich.text import Text

from resultstore.core.text import shortened
from resultstore.curves.figures import Figure, color_labels
from resultstore.query.configs import brief
from resultstore.storage.series import Floats

_COLORS = ("blue", "dark_orange", "green", "red", "magenta", "cyan", "yellow", "purple", "orange4", "grey62")
_BLANK_BRAILLE = 0x2800
_DOT_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_SPIKE = 4
_BARS = "▁▂▃▄▅▆▇█"


def drawing(figure: Figure, width: int, height: int) -> Text:
    """`width` and `height` are the terminal's."""
    (labels, order), lines = color_labels(figure.curves), [curve.line for curve in figure.curves]
    scale = np.log10 if figure.log else np.asarray
    x_low, x_high = _bounds([line.x for line in lines])
    edges = [[edge for edge in (line.low, line.high) if edge is not None] for line in lines]
    y_low, y_high = _bounds([scale(values) for values in (*(line.y for line in lines), *itertools.chain(*edges))])
    rows = max(min(height - 6 - len(figure.captions) - min(len(order), len(_COLORS)), 20), 8)
    marked = sorted({round(part * (rows - 1) / 4) for part in range(5)})
    levels = [y_high + (y_low - y_high) * row / (rows - 1) for row in marked]
    ticks = dict(zip(marked, _distinct([10**level if figure.log else level for level in levels]), strict=True))
    margin = max(map(len, ticks.values()))
    columns = max(min(width, 120) - margin - 2, 10)

    dots = np.zeros((rows * 4, columns * 2), dtype=bool)
    owners = np.zeros((rows, columns), dtype=int)

    def trace(x: Floats, y: Floats, color: int, every: int = 1) -> None:
        finite = np.flatnonzero(np.isfinite(y))
        for unbroken in np.split(finite, np.flatnonzero(np.diff(finite) > 1) + 1):
            draw(x[unbroken], y[unbroken], color, every)

    def draw(x: Floats, y: Floats, color: int, every: int) -> None:
        across = _fraction(x, x_low, x_high) * (columns * 2 - 1)
        # The first and last rows' middles stand for the ends of the axis, as their labels say.
        down = 1.5 + (1 - _fraction(scale(y), y_low, y_high)) * (rows - 1) * 4
        xs, ys = _joined(across, down)
        xs, ys = xs[xs % every == 0], ys[xs % every == 0]
        dots[ys, xs] = True
        owners[ys // 4, xs // 2] = color

    color_of = {label: index % len(_COLORS) for index, label in enumerate(order)}
    for line, band, label in zip(lines, edges, labels, strict=True):
        for edge in band:
            trace(line.x, edge, color_of[label], every=4)
    for line, label in zip(lines, labels, strict=True):
        trace(line.x, line.y, color_of[label])

    cells = (dots.reshape(rows, 4, columns, 2) * _DOT_BITS[:, None, :]).sum(axis=(1, 3))
    text = Text.assemble((figure.metric, "bold"), " (log scale)" if figure.log else "", "\n")
    for row in range(rows):
        text.append(f"{ticks.get(row, ''):>{margin}} {'┤' if row in ticks else '│'}")
        for cell, owner in zip(cells[row].tolist(), owners[row].tolist(), strict=True):
            text.append(chr(_BLANK_BRAILLE + cell) if cell else " ", _COLORS[owner] if cell else None)
        text.append("\n")
    first, last = _distinct([x_low, x_high])
    room = columns - len(first) - len(last)
    title = shortened(figure.x_title, max(room - 2, 5))
    gap = max(room - cell_len(title), 2)
    text.append(
        f"{'':{margin}} └{'─' * columns}\n{'':{margin}}  {first}{'':{gap // 2}}{title}{'':{gap - gap // 2}}{last}"
    )
    if len(order) <= len(_COLORS):
        for label in order:
            alike = [curve for curve, its in zip(figure.curves, labels, strict=True) if its == label]
            named = label if label == alike[0].subject.name else f"{figure.color_title}={label}"
            ends = f"  ends at {brief(float(alike[0].line.y[-1]))}" if len(alike) == 1 else ""
            text.append("\n━━ ", _COLORS[color_of[label]]).append(shortened(named, max(width - 24, 20)))
            text.append(ends, "dim")
    else:
        text.append(
            f"\n{len(order):,} lines share {len(_COLORS)} colours. Tell them apart with --color or --over.", "dim"
        )
    for caption in figure.captions:
        text.append(f"\n{caption}", "dim")
    return text


def sparkline(x: Floats, y: Floats, width: int) -> str:
    """A bar for each stretch: its median, or its spike where one outweighs both the trend and the noise."""
    if len(y) > width:
        stretch_of = np.minimum(_fraction(x, x.min(), x.max()) * width, width - 1).astype(int)
        stretches = [y[stretch_of == index] for index in np.unique(stretch_of)]
        with np.errstate(all="ignore"):
            middles = np.array([np.quantile(one, 0.5, method="nearest") for one in stretches])
            farthest = np.array([one[np.abs(one - mid).argmax()] for one, mid in zip(stretches, middles, strict=True)])
            strays = np.abs(farthest - middles)
            y = np.where(strays > max(np.ptp(middles), _SPIKE * np.median(strays)), farthest, middles)
    return "".join(_BARS[round(part * (len(_BARS) - 1))] for part in _fraction(y, y.min(), y.max()).tolist())


def _bounds(arrays: list[Floats]) -> tuple[float, float]:
    values = np.concatenate(arrays)
    finite = values[np.isfinite(values)]
    return float(finite.min()), float(finite.max())


def _fraction(values: Floats, low: float, high: float) -> Floats:
    # Halved first, as the distance between two finite floats can overflow.
    return (values / 2 - low / 2) / (high / 2 - low / 2) if high > low else np.full(len(values), 0.5)


def _distinct(values: list[float]) -> list[str]:
    """With as many digits as it takes to tell them apart."""
    enough = (digits for digits in range(3, 15) if len({brief(v, digits) for v in values}) == len(set(values)))
    digits = next(enough, 15)
    return [brief(value, digits) for value in values]


def _joined(across: Floats, down: Floats) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Every dot on the way from each point to the next."""
    if len(across) > 1:
        strides = np.ceil(np.maximum(np.abs(np.diff(across)), np.abs(np.diff(down))))
        way = np.concatenate([[0], np.cumsum(np.maximum(strides, 1))])
        across, down = (np.interp(np.arange(math.floor(way[-1]) + 1), way, part) for part in (across, down))
    return across.round().astype(np.int64), down.round().astype(np.int64)
