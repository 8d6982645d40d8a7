"""Commands that draw: the live status, plots and the report."""

import functools
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from resultstore.cli import options
from resultstore.cli.stores import config_names, metric_names, open_store
from resultstore.core.text import printable
from resultstore.curves.figures import Style, figures_of
from resultstore.render import watch as live
from resultstore.render.terminal_chart import drawing

ChosenMetric = Annotated[
    str | None,
    typer.Argument(
        help="The key to rank by. Default: by the objective tag, else by name.", autocompletion=metric_names
    ),
]
MaybeUnfinishedOption = Annotated[
    bool | None,
    typer.Option("--unfinished/--finished", help="Which trials count across seeds. Default: finished ones, if any."),
]
ChosenMode = Annotated[
    str | None, typer.Option(metavar="min|max", help="Whether less or more is better. Default: as for the metric.")
]


def watch(
    metric: ChosenMetric = None,
    mode: ChosenMode = None,
    store: options.Store = None,
    scope: options.Scope = None,
    experiment: options.Experiments = None,
    archived: options.Archived = False,
    interval: Annotated[float, typer.Option(help="Seconds between refreshes.")] = 2.0,
    once: Annotated[bool, typer.Option("--once", help="Print one screen and stop, as it does into a pipe.")] = False,
) -> None:
    """Show the live status, until Ctrl-C."""
    # Opened at the first refresh that finds it, as a sweep's store appears with its first trial.
    opened = functools.cache(lambda: open_store(store))
    live.watch(lambda: opened().snapshot(), live.Screen(metric, mode, scope, experiment, archived), interval, once)


def plot(
    metric: Annotated[
        list[str], typer.Argument(help="The keys to draw, such as val/loss.", autocompletion=metric_names)
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .png, .svg, .pdf or .html file. Default: the terminal.")
    ] = None,
    store: options.Store = None,
    trial: options.Trials = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    archived: options.Archived = False,
    x: Annotated[
        str | None, typer.Option("--x", "-x", help="step, time, or a key. Default: by its axis tag, else step.")
    ] = None,
    log: Annotated[bool, typer.Option("--log", help="Put the metric on a log scale.")] = False,
    smooth: Annotated[float, typer.Option(help="The weight of a moving average, from 0 to under 1.")] = 0.0,
    color: Annotated[str | None, typer.Option(help="Colour by this config key.", autocompletion=config_names)] = None,
    over: options.Over = None,
    unfinished: MaybeUnfinishedOption = None,
    band: Annotated[str, typer.Option(metavar="std|ci|range", help="The band around a mean.")] = "std",
    max_points: Annotated[int | None, typer.Option(help="Thin each line to this many points, keeping spikes.")] = None,
    facet: Annotated[
        str | None, typer.Option(help="A panel for each value of this config key.", autocompletion=config_names)
    ] = None,
    label: options.Labels = None,
) -> None:
    """Draw a metric's curves, in the terminal or to a file."""
    style = Style(x, log, smooth, color, over, band, max_points, facet, options.labels_of(label), unfinished)
    with open_store(store).snapshot() as now:
        figures = figures_of(now.select(experiment, where, trial, archived), metric, style)
    if output is None:
        console = Console()
        for figure in figures:
            title = ": ".join(filter(None, (figure.panel, figure.metric)))
            titled = figure._replace(metric=title, captions=figure.captions if figure is figures[-1] else [])
            console.print(drawing(titled, console.width, console.height))
        return
    from resultstore.render import altair_chart

    altair_chart.save(altair_chart.chart(*figures), output)
    print(printable(f"Wrote {output}"))


def report(
    metric: ChosenMetric = None,
    mode: ChosenMode = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("report.html"),
    store: options.Store = None,
    scope: options.Scope = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    archived: options.Archived = False,
    max_step: options.MaxStep = None,
    over: options.Over = None,
    unfinished: MaybeUnfinishedOption = None,
    report: options.Report = None,
    report_at: options.ReportAt = "step",
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metrics", "-m", metavar="KEY", help="Of the other keys, only this one. May be repeated."),
    ] = None,
    title: Annotated[str | None, typer.Option(help="The page's heading. Default: the experiments' names.")] = None,
) -> None:
    """Write one self-contained HTML page about a sweep."""
    written = open_store(store).report(
        output,
        metric,
        mode,
        scope=scope,
        experiment=experiment,
        where=where,
        max_step=max_step,
        over=over,
        unfinished=unfinished,
        report=report,
        report_at=report_at,
        metrics=metrics,
        title=title,
        archived=archived,
    )
    print(printable(f"Wrote {written}"))
