"""Commands that list what a store holds."""

from typing import Annotated

import typer

from resultstore.cli.app import (
    INSPECT,
    LOOK,
    ExperimentsOption,
    Format,
    FormatOption,
    MetricsOption,
    StoreOption,
    WhereOption,
    app,
)
from resultstore.cli.output import print_frame
from resultstore.cli.stores import open_store
from resultstore.query.overview import overview


@app.command(rich_help_panel=LOOK)
def status(
    store: StoreOption = None,
    experiment: ExperimentsOption = None,
    metric: MetricsOption = None,
    max_rows: Annotated[int, typer.Option(min=0, help="The most rows in a table; 0 for all.")] = 20,
    format: FormatOption = Format.table,
) -> None:
    """Show trials by status, and their errors."""
    with open_store(store) as opened:
        report = opened.status(experiment, metrics=metric, max_rows=max_rows)
        if format is Format.table:
            print(report)
            return
        with opened.snapshot() as now:
            shown = {(one.experiment, one.name) for one in overview(now.select(experiment), max_rows, 1).shown.values()}
        frame = opened.trials(experiment)
        frame = frame[[names in shown for names in zip(frame["experiment"], frame["trial"], strict=True)]]
        print_frame(frame.filter(["experiment", "trial", "status", *metric]) if metric else frame, format)


@app.command(rich_help_panel=LOOK)
def experiments(store: StoreOption = None, format: FormatOption = Format.table) -> None:
    """List the experiments."""
    with open_store(store) as opened:
        print_frame(opened.experiments(), format)


@app.command(rich_help_panel=LOOK)
def trials(
    store: StoreOption = None,
    experiment: ExperimentsOption = None,
    where: WhereOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List trials with their configs, tags and last values."""
    with open_store(store) as opened:
        print_frame(opened.trials(experiment, where=where), format)


@app.command(rich_help_panel=INSPECT)
def progress(
    trial: Annotated[str | None, typer.Argument(help="A trial's name. Default: all trials.")] = None,
    store: StoreOption = None,
    experiment: ExperimentsOption = None,
    metric: MetricsOption = None,
    where: WhereOption = None,
    superseded: Annotated[bool, typer.Option("--superseded", help="Include results that a resume superseded.")] = False,
    max_points: Annotated[int | None, typer.Option(help="Thin each trial to this many rows, keeping spikes.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Show a trial's results in logged order."""
    with open_store(store) as opened:
        frame = opened.progress(
            trial, experiment=experiment, metrics=metric, where=where, superseded=superseded, max_points=max_points
        )
        print_frame(frame, format)


@app.command(rich_help_panel=LOOK)
def sql(
    query: Annotated[str, typer.Argument(help="One read-only statement over the views.")],
    store: StoreOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Run a SQL query."""
    with open_store(store) as opened:
        print_frame(opened.sql(query), format)
