"""The live status: one screen of trials, fitted to the terminal and redrawn until Ctrl-C."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from rich.cells import set_cell_size
from rich.console import Console
from rich.live import Live
from rich.text import Text

from resultstore.core import statuses
from resultstore.core.pacing import rest_after
from resultstore.core.text import printable, shortened
from resultstore.core.values import flatten
from resultstore.curves import engine
from resultstore.curves.thinning import Window
from resultstore.errors import InvalidValueError, NotFoundError, StoreNotFoundError, StoreUnavailableError
from resultstore.query.configs import brief, described
from resultstore.query.failures import failures, headline
from resultstore.query.overview import PRUNED, overview, pruned
from resultstore.query.selection import Names, Selection, find_metric
from resultstore.query.snapshot import Cursor, Snapshot
from resultstore.query.sweeps import progress
from resultstore.query.trials import Trial, load_trials
from resultstore.render.shortening import clipped, told_apart, widest
from resultstore.render.status import status_of
from resultstore.render.terminal_chart import sparkline
from resultstore.scoring import scores
from resultstore.scoring.defaults import Choice, choose, rule_for
from resultstore.scoring.rankings import lacking
from resultstore.scoring.scores import Rule

_STYLES = {
    statuses.RUNNING: "green",
    statuses.ERROR: "bold red",
    statuses.CRASHED: "bold red",
    statuses.INTERRUPTED: "yellow",
    PRUNED: "dim",
}
_FAILURES = _SWEEPS = 3
_SPARK, _NAME, _SHORT_NAME, _CONFIG, _SHORT_HEADING = 12, 40, 12, 12, 6


def watch(
    snapshot: Callable[[], AbstractContextManager[Snapshot]], screen: "Screen", interval: float, once: bool
) -> None:
    """Each refresh is a snapshot of its own, so that nothing is held between two."""
    if not isinstance(interval, int | float) or not 0 < interval < 1e6:
        raise InvalidValueError(f"interval must be a number of seconds above 0, not {interval!r}.")
    console = Console()

    def refreshed(height: int) -> Text:
        with snapshot() as now:
            return screen.draw(now, console.width, height)

    if once or not (console.is_terminal or console.is_jupyter):
        console.print(refreshed(max(console.height - 1, 24)))
        return
    with suppress(KeyboardInterrupt), Live(console=console, auto_refresh=False) as live:
        while True:
            began = time.monotonic()
            try:
                shown = refreshed(console.height - 1)
            except (NotFoundError, StoreNotFoundError, StoreUnavailableError) as error:
                shown = Text(f"Waiting. {printable(str(error))}")
            live.update(shown, refresh=True)
            time.sleep(max(interval, rest_after(time.monotonic() - began)))


class Screen:
    """Remembers what it drew, and reads again only the trials that have changed since."""

    def __init__(
        self, metric: str | None, mode: str | None, scope: str | None, experiment: Names, archived: bool = False
    ) -> None:
        Rule.of("min" if mode is None else mode, "last" if scope is None else scope, None)
        self._metric, self._mode, self._scope, self._experiment = metric, mode, scope, experiment
        self._archived = archived
        self._cursor: Cursor = {}
        self._drawn: dict[tuple[int, int], Text] = {}
        self._sparks: dict[tuple[int, str], str] = {}

    def draw(self, snapshot: Snapshot, width: int, height: int) -> Text:
        selection = snapshot.select(self._experiment)
        self._cursor, changed = snapshot.changes(selection, self._cursor)
        if changed or (width, height) not in self._drawn:
            self._sparks = {key: spark for key, spark in self._sparks.items() if key[0] not in changed}
            self._drawn = {}  # So that it is tried again, should this raise.
            self._drawn[width, height] = self._screen(selection, width, height)
        return self._drawn[width, height]

    def _screen(self, everything: Selection, width: int, height: int) -> Text:
        selection = replace(everything, archived=self._archived)
        choice = choose(selection, self._metric, self._mode)
        selection = replace(selection, ranked=choice and choice.metric)
        best, best_lines = self._best(selection, choice)
        failed = [
            Text.assemble(
                (f"{shortened(printable(failure.trial), 24)}: ", "red"),
                ": ".join(filter(None, (printable(failure.type or ""), headline(failure.message)))),
            )
            for failure in reversed(failures(selection, _FAILURES))
        ]
        failed = [Text("Latest failures", "bold"), *failed] if failed else []
        notes = itertools.chain(*lacking(selection, find_metric(selection, choice.metric))) if choice else ()
        footer = [*(Text(printable(note), "yellow") for note in notes), *failed]
        sweeps = progress(selection)
        best_lines = [*(Text(printable(str(sweep))) for sweep in sweeps[-_SWEEPS:]), *best_lines]
        seen = overview(selection, max(height - len(best_lines) - len(footer) - 5, 1), 1, sweeps)
        cut_short, counted = pruned(selection, seen.counts)
        shown = {id: replace(trial, status=PRUNED) if id in cut_short else trial for id, trial in seen.shown.items()}
        total = sum(seen.counts.values())
        name = (
            printable(next(iter(selection.experiments.values())))
            if len(selection.experiments) == 1
            else selection.place
        )
        counts = Text(", ").join(Text(f"{count} {one}", _STYLES.get(one, "")) for one, count in counted.items())
        head = Text.assemble((shortened(name, 24), "bold"), f": {total} trial{'' if total == 1 else 's'}")
        lines = [head + Text.assemble(" (", counts, ")") if total else head, *best_lines]
        if seen.num_diverged:
            lines[0].append(f", {seen.num_diverged} diverged", "bold red")
        if archived := len(self._cursor) - total:
            lines[0].append(f" and {archived} archived", "dim")
        if seen.shown:
            table, hidden = self._table(selection, shown, choice, best, width)
            omitted = [f"{total - len(seen.shown)} trials"] if total > len(seen.shown) else []
            omitted += [f"the config keys {', '.join(sorted(hidden))}"] if hidden else []
            lines += [Text(), *table, Text(f"Not shown: {'; '.join(omitted)}" if omitted else "", "dim")]
        lines += footer
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        return Text("\n").join(lines)

    def _best(self, selection: Selection, choice: Choice | None) -> tuple[int | None, list[Text]]:
        if choice is None:
            return None, []
        if choice.mode is None:
            return None, [Text(f"Give --mode min or max to see the best {printable(choice.metric)}.", "dim")]
        rule = rule_for(selection, choice.metric, choice.mode, self._scope, None)
        metric = find_metric(selection, choice.metric)
        best = next(iter(scores.scores(selection, metric, rule, 1)), None)
        if best is None:
            return None, [Text(f"No trial has a score for {printable(choice.metric)}.", "dim")]
        (trial,) = load_trials(selection.only([best.trial_id])).values()
        said, how = f"Best {shortened(choice.metric, 40)}: ", f" at step {best.step} ({choice.direction})"
        return best.trial_id, [
            Text.assemble(
                printable(said), (brief(best.value), "bold"), how, (", diverged" if trial.diverged else "", "bold red")
            ),
            Text(printable(f"* {shortened(trial.name, _NAME)}  {described(trial.evaluated_params)}")),
        ]

    def _table(
        self, selection: Selection, by_id: Mapping[int, Trial], choice: Choice | None, best: int | None, width: int
    ) -> tuple[list[Text], list[str]]:
        """The rows, and the config keys that did not fit."""
        trials, qualified = list(by_id.values()), len(selection.experiments) > 1
        results = [["step", *("" if trial.last_step is None else str(trial.last_step) for trial in trials)]]
        if choice:
            results.append(_column(choice.metric, [trial.last_result for trial in trials], 20))
            results.append(["", *self._sparklines(selection, list(by_id), choice.metric)])
        statuses = ["status", *map(status_of, trials)]
        names = ["trial", *(printable(f"{t.experiment}/{t.name}" if qualified else t.name) for t in trials)]
        varying = dict.fromkeys(key for trial in trials for key in trial.evaluated_params)
        configs = [flatten(trial.config) for trial in trials]
        config = {key: _column(key, configs, _CONFIG) for key in varying}
        gap, least = "  ", min(widest(names), _SHORT_NAME)

        def room() -> int:
            """What is left for the names."""
            return width - 2 - sum(widest(one) + len(gap) for one in (statuses, *config.values(), *results))

        if room() < least:
            gap = " "
            for key, column in config.items():
                column[0] = clipped(printable(key).rpartition("/")[2], max(widest(column[1:]), _SHORT_HEADING))
        hidden = []
        while config and room() < least:
            hidden.append(max(reversed(config), key=lambda key: widest(config[key])))
            del config[hidden[-1]]
        names = [names[0], *told_apart(names[1:], max(min(room(), _NAME), 5))]
        columns = (names, statuses, *config.values(), *results)
        padded = [[set_cell_size(cell, widest(column)) for cell in column] for column in columns]
        heading, *cells = zip(*padded, strict=True)
        lines = [Text(f"  {gap.join(heading)}".rstrip(), "bold")]
        for (id, trial), (name, shown, *rest) in zip(by_id.items(), cells, strict=True):
            mark = "* " if id == best else "  "
            styled = (shown, _STYLES.get(trial.status, ""))
            lines.append(Text.assemble(mark, name, gap, styled, gap, gap.join(rest).rstrip()))
        return lines, [printable(key) for key in hidden]

    def _sparklines(self, selection: Selection, ids: list[int], metric: str) -> list[str]:
        unknown = {id: [id] for id in ids if (id, metric) not in self._sparks}
        for id, line in engine.lines(selection, metric, unknown, engine.Request(Window.of_points(8 * _SPARK))):
            if (finite := np.isfinite(line.y)).any():
                self._sparks[id, metric] = sparkline(line.x[finite], line.y[finite], _SPARK)
        return [self._sparks.setdefault((id, metric), "") for id in ids]


def _column(key: str, rows: Sequence[dict[str, Any]], width: int) -> list[str]:
    return [
        clipped(printable(key), width, width // 2),
        *told_apart([printable(brief(row.get(key, ""))) for row in rows], width),
    ]
