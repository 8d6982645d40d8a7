"""`Comparison`: what `Store.compare` returns."""

import html
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from resultstore.core.pickling import public
from resultstore.core.text import printable
from resultstore.curves.figures import Style
from resultstore.curves.labels import GivenLabels, Labels
from resultstore.curves.method_curves import method_curves
from resultstore.query.snapshot import Snapshot
from resultstore.render import frames, tables
from resultstore.render.paper import markup
from resultstore.render.paper.latex import latex
from resultstore.render.paper.table import Options, check_part, table_of, tables_of
from resultstore.scoring.comparison.analysis import Analysis
from resultstore.scoring.comparison.design import Study
from resultstore.scoring.comparison.verdict import verdict

if TYPE_CHECKING:
    from resultstore.render.altair_chart import Chart

COLUMN_WIDTH = 234  # 3.25 inches, in points.


@public
class Comparison:
    """What `Store.compare` returns. It prints as a table with its verdict, and every part counts the same trials.

    Its methods raise `InvalidValueError` for a bad argument, and those that draw need the `plot` extra.
    """

    def __init__(self, study: Study, snapshot: Callable[[], AbstractContextManager[Snapshot]]) -> None:
        self._study, self._analysis, self._snapshot = study, Analysis(study), snapshot

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row for each method and task. `tied` cannot be told from the best."""
        return frames.frame(self._analysis.cells())

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """For each task and two methods, the test of `a` minus `b`. `p_holm` corrects for the task's other pairs."""
        return frames.frame(self._analysis.pairs())

    @cached_property
    def overall(self) -> pd.DataFrame:
        """Each method across the tasks that all methods have, with 95% intervals."""
        return frames.frame(self._analysis.overall())

    @cached_property
    def improvement(self) -> pd.DataFrame:
        """The chance that a run of `a` is better than one of `b`, and the `p` of Wilcoxon's test across tasks."""
        return frames.frame(self._analysis.improvement())

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The trials that count, with their steps and scores."""
        return frames.frame(self._analysis.trials())

    @cached_property
    def left_out(self) -> pd.DataFrame:
        """The trials that could not count, each with its reason."""
        return frames.of_rows(["experiment", "trial", "reason"], self._study.left_out)

    @property
    def ignored(self) -> list[str]:
        """The config keys that differ among a cell's seeds, and did not count."""
        return list(self._study.ignored)

    @property
    def notes(self) -> list[str]:
        """What was left out, and what makes the comparison less fair or less sure."""
        return list(self._analysis.notes)

    @property
    def verdict(self) -> str:
        """Which method is better, in words, and no more than the tests support."""
        return "\n".join(self._verdict(Labels(None)))

    def to_text(
        self,
        labels: GivenLabels = None,
        *,
        spread: str | None = None,
        digits: int | None = None,
        transpose: bool = False,
    ) -> str:
        """Return what `print` shows.

        Args:
            labels: A dict that renames methods, tasks and keys, in the order to show them, or a list that only orders.
            spread: What follows the ±: "std" or "ci". Default: "std" across seeds, and "ci" across examples.
            digits: How many decimals. Default: as the spread warrants.
            transpose: Give each task a row.
        """
        shown = Labels(labels)
        cells, *overall = tables_of(self._analysis, shown, Options("cells", spread, digits, transpose))
        blocks = [f"{markup.text(cells)}\n{cells.legend}\n* best, ~ {cells.tie}"]
        blocks += [f"{markup.text(table)}\n{table.legend}" for table in overall]
        blocks += ["\n".join(self._verdict(shown)), "\n".join(f"- {printable(note)}" for note in self.notes)]
        return "\n\n".join(filter(None, blocks))

    def to_markdown(
        self,
        labels: GivenLabels = None,
        *,
        part: str = "cells",
        spread: str | None = None,
        digits: int | None = None,
        transpose: bool = False,
    ) -> str:
        """Return the table of a `part`, "cells" or "overall", then its legend and the notes.

        `labels`, `spread`, `digits` and `transpose` are as for `to_text`.
        """
        table = table_of(self._analysis, Labels(labels), Options(part, spread, digits, transpose))
        legend, *notes = (tables.line(text, "pipe") for text in (table.styled_legend, *self.notes))
        return "\n\n".join(filter(None, (markup.markdown(table), legend, "\n".join(f"- {note}" for note in notes))))

    def to_latex(
        self,
        labels: GivenLabels = None,
        *,
        part: str = "cells",
        spread: str | None = None,
        digits: int | None = None,
        transpose: bool = False,
        caption: str | None = None,
        label: str | None = None,
        escape: bool = True,
    ) -> str:
        """Return a booktabs `tabular`, with the legend and the notes as comments above it.

        Args:
            labels, part, spread, digits, transpose: As for `to_markdown`.
            caption, label: Put it in a `table` with this caption, which is LaTeX, and this label.
            escape: False takes the values of `labels` as LaTeX. Names from the store are escaped in any case.
        """
        shown = Labels(labels)
        table = table_of(self._analysis, shown, Options(part, spread, digits, transpose))
        raw = () if escape else shown.renamed
        return latex(table, [table.styled_legend, *self.notes], caption, label, raw)

    def plot(
        self,
        labels: GivenLabels = None,
        *,
        part: str = "cells",
        width: float = COLUMN_WIDTH,
        columns: int | None = None,
    ) -> "Chart":
        """Return a chart of each method's mean and 95% interval.

        Args:
            labels: As for `to_text`.
            part: "cells" gives each task a panel, and "overall" each figure across tasks.
            width: In points.
            columns: How many panels stand side by side. Default: as many as fit.
        """
        from resultstore.render.paper import figures

        check_part(part)
        return figures.intervals(self._analysis, Labels(labels), part, width, columns)

    def curves(
        self,
        labels: GivenLabels = None,
        *,
        metric: str | None = None,
        x: str | None = None,
        band: str = "std",
        smooth: float = 0.0,
        log: bool = False,
        width: float = COLUMN_WIDTH,
        columns: int | None = None,
    ) -> "Chart":
        """Return a chart with a panel for each task, and each method's mean curve in its seeds' band.

        Args:
            labels, width, columns: As for `plot`.
            metric: Default: the compared metric or, where that was logged just once, the selecting one.
            x, band, smooth, log: As for `Store.plot`.
        """
        from resultstore.render.paper import figures

        with self._snapshot() as now:
            panels = method_curves(now.select(), self._study, metric, Style(x, log, smooth, band=band, labels=labels))
        return figures.curves(panels, list(Labels(labels).arranged(self._study.methods).values()), width, columns)

    def __repr__(self) -> str:
        return self.to_text(transpose=self._is_wide)

    def _repr_html_(self) -> str:
        shown = Labels(None)
        found = tables_of(self._analysis, shown, Options(transpose=self._is_wide))
        parts = [f"{markup.page(table)}<p>{html.escape(table.styled_legend)}</p>" for table in found]
        parts.append(f"<p>{'<br>'.join(map(html.escape, self._verdict(shown)))}</p>")
        notes = "".join(f"<li>{tables.line(note, 'html')}</li>" for note in self.notes)
        return "".join(parts) + (f"<ul>{notes}</ul>" if notes else "")

    @property
    def _is_wide(self) -> bool:
        return len(self._study.tasks) > max(len(self._study.methods), 5)

    def _verdict(self, labels: Labels) -> list[str]:
        methods, tasks = ([labels.of(one.name) for one in side] for side in (self._study.methods, self._study.tasks))
        return verdict(self._analysis, methods, tasks)
