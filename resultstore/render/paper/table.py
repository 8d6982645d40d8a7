"""A comparison's table before it has a markup: rounded numbers, what is best or tied, and the legend."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from resultstore.core.wording import counted, listed
from resultstore.curves.labels import Labels
from resultstore.errors import InvalidValueError
from resultstore.scoring.comparison.analysis import Analysis
from resultstore.stats.significance import settled
from resultstore.storage.series import Floats

AGGREGATE_NAMES = {"mean": "Mean", "median": "Median", "iqm": "IQM"}
_PLAIN_POWERS = range(-4, 7)


class Entry(NamedTuple):
    number: float
    around: Sequence[float]  # Its spread, or its interval's ends. The other fields are as they are printed.
    value: str  # Empty where there is none.
    spread: str = ""
    interval: tuple[str, str] | None = None
    power: int = 0  # Of ten, by which all its numbers are multiplied.
    best: bool = False
    tied: bool = False
    seeds: str = ""  # Such as `(1/3)`, where some are lacking.


class Table(NamedTuple):
    corner: str
    columns: list[str]
    rows: list[str]
    entries: list[list[Entry]]
    legend: str
    tie: str  # What a tied cell is, in a table that can have one.

    @property
    def styled_legend(self) -> str:
        """For formats that have bold and underlined text."""
        return f"{self.legend} Bold: best." + (f" Underlined: {self.tie}" if self.tie else "")


class Options(NamedTuple):
    part: str = "cells"
    spread: str | None = None
    digits: int | None = None
    transpose: bool = False


def table_of(analysis: Analysis, labels: Labels, options: Options) -> Table:
    check_part(options.part)
    if options.spread not in (None, "std", "ci"):
        raise InvalidValueError(f"spread must be 'std' or 'ci', not {options.spread!r}.")
    if options.digits is not None and (type(options.digits) is not int or not 0 <= options.digits <= 15):
        raise InvalidValueError(f"digits must be a whole number from 0 to 15, not {options.digits!r}.")
    design, methods = analysis.study.design, labels.arranged(analysis.study.methods)
    columns, legend = (_cells if options.part == "cells" else _overall)(analysis, labels, options)
    entries = [[column[index] for index in methods] for column in columns.values()]
    tie = f"cannot be told from the best ({analysis.test}, Holm's correction within each task, 5% level)."
    tie = tie if options.part == "cells" else ""
    if options.transpose:
        corner = labels.of(design.across) if design.across and options.part == "cells" else ""
        return Table(corner, list(methods.values()), list(columns), entries, legend, tie)
    by_method = list(map(list, zip(*entries, strict=True)))
    return Table(labels.of(design.by), list(columns), list(methods.values()), by_method, legend, tie)


def tables_of(analysis: Analysis, labels: Labels, options: Options) -> list[Table]:
    """The cells and, where there are several tasks, the overall figures."""
    overall = [Options("overall", digits=options.digits)] if len(analysis.shared_tasks) > 1 else []
    return [table_of(analysis, labels, one) for one in (options, *overall)]


def check_part(part: str) -> None:
    if part not in ("cells", "overall"):
        raise InvalidValueError(f"part must be 'cells' or 'overall', not {part!r}.")


def _cells(analysis: Analysis, labels: Labels, options: Options) -> tuple[dict[str, list[Entry]], str]:
    found, design = analysis.spread, analysis.study.design
    is_std = options.spread == "std" or (options.spread is None and design.table is None)
    spreads = found.std if is_std else (found.ci_high - found.ci_low) / 2
    columns = {}
    for task, name in labels.arranged(analysis.study.tasks).items():
        form = _Form.of(found.mean[:, task], spreads[:, task], options.digits)
        expected = analysis.expected[task]
        counts = [f"({n}/{expected})" if 0 < n < expected else "" for n in found.n[:, task]]
        parts = found.mean[:, task], spreads[:, task], analysis.best[:, task], analysis.tied[:, task], counts
        columns[name] = [
            Entry(mean, [spread], form.text(mean), form.text(spread), None, form.power, bool(best), bool(tied), count)
            for mean, spread, best, tied, count in zip(*parts, strict=True)
        ]
    fewest, most = int(found.n[found.n > 0].min()), int(found.n.max())
    seeds = ("" if fewest == most else f"{fewest:,} to ") + counted(most, design.unit)
    spread = "standard deviation" if is_std else "95% confidence interval"
    legend = f"{labels.of(design.metric)}, {'higher' if design.mode == 'max' else 'lower'} is better: "
    legend += f"mean ± {spread} over {seeds}." if most > 1 else f"one {design.unit} each."
    if ((found.n > 0) & (found.n < analysis.expected)).any():
        legend += f" (n/{analysis.expected[0] if design.table is None else 'N'}): only n of the {design.unit}s count."
    if design.select:
        tuned = any(cell.config for row in analysis.study.cells for cell in row)
        chosen = ["steps"] if design.scope in ("best", "all") else []
        if chosen := chosen + (["configs"] if tuned else []):
            legend += f" {listed(chosen).capitalize()} are chosen on {labels.of(design.select[0])}."
    return columns, legend


def _overall(analysis: Analysis, labels: Labels, options: Options) -> tuple[dict[str, list[Entry]], str]:
    study, columns, diverged = analysis.study, {}, analysis.diverged[:, analysis.shared_tasks].any(axis=1)
    sign = study.design.sign * (-1 if study.scales and study.scales[0][0] > study.scales[0][1] else 1)
    for index, (key, name) in enumerate(AGGREGATE_NAMES.items()):
        values, lows, highs = analysis.aggregates[:, :, index].T
        form = _Form.of(values, (highs - lows) / 2, options.digits)
        columns[labels.of(key, name)] = [
            Entry(
                value,
                [low, high],
                form.text(value),
                "",
                None if math.isnan(low) else (form.text(low), form.text(high)),
                form.power,
                best,
            )
            for value, low, high, best in zip(values, lows, highs, _highest(values * sign, diverged), strict=True)
        ]
    ranks = analysis.mean_ranks
    columns[labels.of("mean_rank", "Mean rank")] = [
        Entry(rank, [], _Form(2, 0).text(rank), best=best)
        for rank, best in zip(ranks, _highest(-ranks, diverged), strict=True)
    ]
    legend = (
        f"{labels.of(study.design.metric)}{', normalized,' if study.scales else ''} across "
        f"{counted(len(analysis.shared_tasks), 'task')}, with 95% intervals. "
        f"IQM is the interquartile mean{'' if study.design.table is None else ' of the tasks'}."
    )
    return columns, legend


def _highest(values: Floats, diverged: ArrayLike) -> Sequence[bool]:
    values = np.where(diverged, math.nan, settled(values))
    return [bool(one) for one in values == np.fmax.reduce(values)]


class _Form(NamedTuple):
    """How the numbers of one column are written."""

    decimals: int
    power: int

    @classmethod
    def of(cls, values: Floats, spreads: Floats, digits: int | None) -> "_Form":
        """To two digits of the typical spread. With none, to four of the value, and more if two would look alike."""
        values, spreads = settled(values[np.isfinite(values)]), spreads[np.isfinite(spreads) & (spreads > 0)]
        if digits is not None or not values.any():
            return cls(2 if digits is None else digits, 0)
        sizes = np.abs(values[values != 0])
        # The median, so that one method that diverged does not round the others away.
        size = _power(np.quantile(sizes, 0.5, method="lower"))
        power = 0 if size in _PLAIN_POWERS else size
        if len(spreads):
            last = _power(float(f"{np.quantile(spreads, 0.5, method='lower'):.2g}")) - 1
            last = max(min(last, _power(spreads.min())), last - 1, size - 8)
            return cls(max(power - last, 0), power)
        whole = not power and bool((values % 1 == 0).all())
        fewest = 0 if whole else max(power - size + 3, 0)
        forms = [cls(decimals, power) for decimals in range(fewest, fewest + 4)]
        return next((form for form in forms if len(set(map(form.text, values))) == len(set(values))), forms[-1])

    def text(self, value: float) -> str:
        if math.isnan(value):
            return ""
        scaled = value / 10.0**self.power
        text = f"{scaled:.{self.decimals}f}" if abs(scaled) < 1e9 else f"{scaled:.1e}"
        return text if float(text) else text.lstrip("-")


def _power(value: float) -> int:
    return math.floor(math.log10(value))
