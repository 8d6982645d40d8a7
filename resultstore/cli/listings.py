"""Commands that list what a store holds."""

import re
from collections.abc import Iterable
from typing import Annotated

import typer

from resultstore.cli import options
from resultstore.cli.options import Format
from resultstore.cli.output import print_frame, table_width
from resultstore.cli.stores import open_store, snapshot_of
from resultstore.query.filters import columns_in
from resultstore.query.overview import overview
from resultstore.query.selection import Selection, find_metric
from resultstore.query.trials import trial_columns
from resultstore.render.fitting import Layout
from resultstore.render.rows import Plain
from resultstore.render.status import fitted_report, in_turns, stored_report, telling_metrics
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


def status(
    store: options.Store = None,
    experiment: options.Experiments = None,
    metric: options.Metrics = None,
    max_rows: Annotated[int, typer.Option(min=0, help="The most rows in a table; 0 for all.")] = 20,
    format: options.OutputFormat = Format.table,
    wide: options.Wide = False,
) -> None:
    """Show trials by status, and their errors."""
    with snapshot_of(store) as now:
        selection = now.select(experiment)
        if width := table_width(format, wide):
            asked = [find_metric(selection, key).name for key in metric or ()]
            seen = overview(selection, max_rows, max_rows)
            print(fitted_report(seen, asked or telling_metrics(selection), bool(asked), width))
        elif format is Format.table:
            print(stored_report(selection, metric, max_rows, "psql"))
        else:
            for key in metric or ():
                find_metric(selection, key)
            shown = {(one.experiment, one.name) for one in overview(selection, max_rows, 1).shown.values()}
            table = Plain.of_columns(trial_columns(selection))
            table = table.only(["experiment", "trial", "status", *metric]) if metric else table
            print_frame(Plain.of_rows(table.names, [row for row in table.rows if row[:2] in shown]), format)


def experiments(
    store: options.Store = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """List the experiments."""
    layout = Layout(names=[], asked=["experiment", "num_trials"])
    print_frame(open_store(store).experiments(), format, columns, wide, layout)


def trials(
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """List trials with their configs, tags and last values."""
    with snapshot_of(store) as now:
        found, everyone = trial_columns(now.select(experiment, where)), now.select(experiment)
        metrics = _metrics(everyone) if table_width(format, wide) else []
        named = [path.removeprefix(RESULT_PREFIX) for path in columns_in(everyone, where or "")]
    turns = [*in_turns(metrics, _prefixed(found, CONFIG_PREFIX)), _prefixed(found, TAG_PREFIX)]
    layout = Layout(
        ["experiment", "trial", "status", "archived", PARENT, FORK_STEP],
        [*([DIVERGED] if any(found[DIVERGED].values) else []), *named],
        turns,
    )
    print_frame(Plain.of_columns(found), format, columns, wide, layout)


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
    with opened.snapshot() as now:
        metrics = _metrics(now.select(experiment)) if table_width(format, wide) else []
    logged = [name for name in frame.columns if name not in OUR_COLUMNS]
    layout = Layout(
        ["experiment", "trial", "attempt", "step", "superseded"], logged if metric else [], [metrics + logged]
    )
    print_frame(frame, format, columns, wide, layout)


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


def sql(
    query: Annotated[str, typer.Argument(help="One read-only statement over the views.")],
    store: options.Store = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """Run a SQL query."""
    with snapshot_of(store) as now:
        table = Plain.of_rows(*now.sql(query))
    # A query that names its columns has asked for each of them, in that order.
    has_star = re.search(r"(select|distinct|,|\.)\s*\*", query, re.IGNORECASE)
    print_frame(table, format, columns, wide, Layout() if has_star else Layout([], table.names))


def _metrics(selection: Selection) -> list[str]:
    return list(frame_columns(telling_metrics(selection)).values())


def _prefixed(names: Iterable[str], prefix: str) -> list[str]:
    return [name for name in names if name.startswith(prefix)]
