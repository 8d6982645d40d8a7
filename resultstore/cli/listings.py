"""Commands that list what a store holds."""

import re
from collections.abc import Sequence
from typing import Annotated

import pandas as pd
import typer

from resultstore.cli import options
from resultstore.cli.app import INSPECT, LOOK, app
from resultstore.cli.options import Format
from resultstore.cli.output import print_frame, table_width
from resultstore.cli.stores import open_store
from resultstore.query.filters import columns_in
from resultstore.query.overview import overview
from resultstore.query.selection import find_metric
from resultstore.render.fitting import Layout
from resultstore.render.status import fitted_report, in_turns, telling_metrics
from resultstore.storage.names import (
    CONFIG_PREFIX,
    DIVERGED,
    FORK_STEP,
    OUR_COLUMNS,
    PARENT,
    RESULT_PREFIX,
    TAG_PREFIX,
    frame_columns,
)
from resultstore.store import Store


@app.command(rich_help_panel=LOOK)
def status(
    store: options.Store = None,
    experiment: options.Experiments = None,
    metric: options.Metrics = None,
    max_rows: Annotated[int, typer.Option(min=0, help="The most rows in a table; 0 for all.")] = 20,
    format: options.OutputFormat = Format.table,
    wide: options.Wide = False,
) -> None:
    """Show trials by status, and their errors."""
    opened = open_store(store)
    if width := table_width(format, wide):
        with opened.snapshot() as now:
            selection = now.select(experiment)
            asked = [find_metric(selection, key).name for key in metric or ()]
            seen, metrics = overview(selection, max_rows, max_rows), asked or telling_metrics(selection)
        print(fitted_report(seen, metrics, bool(asked), width))
        return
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
def experiments(
    store: options.Store = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """List the experiments."""
    layout = Layout(names=[], asked=["experiment", "num_trials"])
    print_frame(open_store(store).experiments(), format, columns, wide, layout)


@app.command(rich_help_panel=LOOK)
def trials(
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """List trials with their configs, tags and last values."""
    opened = open_store(store)
    frame = opened.trials(experiment, where=where)
    metrics = _metrics(opened, experiment) if table_width(format, wide) else []
    with opened.snapshot() as now:
        named = [path.removeprefix(RESULT_PREFIX) for path in columns_in(now.select(experiment), where or "")]
    turns = [*in_turns(metrics, _prefixed(frame, CONFIG_PREFIX)), _prefixed(frame, TAG_PREFIX)]
    layout = Layout(
        ["experiment", "trial", "status", "archived", PARENT, FORK_STEP],
        [*([DIVERGED] if frame[DIVERGED].any() else []), *named],
        turns,
    )
    print_frame(frame, format, columns, wide, layout)


@app.command(rich_help_panel=INSPECT)
def progress(
    trial: options.AnyTrialArgument = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    metric: options.Metrics = None,
    where: options.Where = None,
    superseded: Annotated[bool, typer.Option("--superseded", help="Include results that were replaced.")] = False,
    inherited: Annotated[bool, typer.Option("--inherited", help="Start a fork with its ancestors' results.")] = False,
    max_points: Annotated[int | None, typer.Option(help="Thin each trial to this many rows, keeping spikes.")] = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """Show a trial's results in logged order."""
    opened = open_store(store)
    frame = opened.progress(
        trial,
        experiment=experiment,
        metrics=metric,
        where=where,
        superseded=superseded,
        max_points=max_points,
        inherited=inherited,
    )
    metrics = _metrics(opened, experiment) if table_width(format, wide) else []
    logged = [name for name in frame.columns if name not in OUR_COLUMNS]
    layout = Layout(
        ["experiment", "trial", "attempt", "step", "superseded"], logged if metric else [], [metrics + logged]
    )
    print_frame(frame, format, columns, wide, layout)


@app.command(rich_help_panel=INSPECT)
def attempts(
    trial: options.AnyTrialArgument = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """Show when and where trials ran, and how they ended."""
    turns = [["started_at", "resume_from", "ended_by", "host", "job_id", "rank", "ended_at", "git_commit"]]
    layout = Layout(["experiment", "trial", "attempt", "role", "status"], turns=turns)
    print_frame(open_store(store).attempts(trial, experiment, where=where), format, columns, wide, layout)


@app.command(rich_help_panel=INSPECT)
def messages(
    trial: options.AnyTrialArgument = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """Show the messages that trials logged."""
    layout = Layout(["experiment", "trial", "step", "level"], ["message"], prose=["message"])
    print_frame(open_store(store).messages(trial, experiment, where=where), format, columns, wide, layout)


@app.command(rich_help_panel=LOOK)
def sql(
    query: Annotated[str, typer.Argument(help="One read-only statement over the views.")],
    store: options.Store = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """Run a SQL query."""
    frame = open_store(store).sql(query)
    # A query that names its columns has asked for each of them, in that order.
    has_star = re.search(r"(select|distinct|,|\.)\s*\*", query, re.IGNORECASE)
    print_frame(frame, format, columns, wide, Layout() if has_star else Layout([], list(frame.columns)))


def _metrics(store: Store, experiment: Sequence[str] | None) -> list[str]:
    with store.snapshot() as now:
        return list(frame_columns(telling_metrics(now.select(experiment))).values())


def _prefixed(frame: pd.DataFrame, prefix: str) -> list[str]:
    return [name for name in frame.columns if name.startswith(prefix)]
