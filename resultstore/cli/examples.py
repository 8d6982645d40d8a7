"""Commands for logged tables: list their rows, and compare two of them example by example."""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from resultstore.cli import options
from resultstore.cli.app import complain
from resultstore.cli.options import Format
from resultstore.cli.output import matching, print_frame, print_json, say, table_width
from resultstore.cli.stores import open_store, trial_names
from resultstore.core.text import printable
from resultstore.core.wording import counted
from resultstore.errors import InvalidValueError
from resultstore.render.fitting import Layout

_ON_A_SCREEN = 50

_Key = Annotated[str, typer.Argument(help="The table's key, such as samples.")]


def table(
    key: _Key,
    store: options.Store = None,
    trial: options.Trials = None,
    experiment: options.Experiments = None,
    step: Annotated[str | None, typer.Option(metavar="N|all", help="Default: each trial's last.")] = None,
    where: Annotated[
        str | None,
        typer.Option(metavar="SQL", help="A SQL condition on the rows and their trials, such as 'correct = 0'."),
    ] = None,
    order_by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Sort by this. May be repeated.")] = None,
    descending: Annotated[bool, typer.Option("--descending", help="The highest, or the last, first.")] = False,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=0, help="Default: 50 on a terminal, else all.")
    ] = None,
    offset: Annotated[int, typer.Option(min=0, help="Skip this many rows.")] = 0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write them to a .csv, .tsv, .jsonl, .json or .parquet file.")
    ] = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """Show or export the rows of a logged table."""
    opened, at = open_store(store), int(step) if step and step.isdecimal() else step
    if columns:
        columns = matching(columns, list(opened.table(key, trial, at, experiment=experiment, limit=0).columns))
    if output:
        if order_by or descending or offset or limit is not None:
            raise InvalidValueError("--output writes every chosen row, in logged order. For a page, use --format csv.")
        report = opened.export(
            output, table=key, step=at, trial=trial, experiment=experiment, where=where, metrics=columns
        )
        print(printable(f"Wrote {counted(report.rows, 'row')} to {report.path}"))
        return
    is_capped = limit is None and bool(table_width(format, wide))
    frame = opened.table(
        key,
        trial,
        at,
        experiment=experiment,
        where=where,
        columns=columns,
        order_by=order_by,
        descending=descending,
        limit=_ON_A_SCREEN + 1 if is_capped else limit,
        offset=offset,
    )
    shown = frame.head(_ON_A_SCREEN) if is_capped else frame
    layout = _layout(frame, ["experiment", "trial", "step", "key", "id"], [*(columns or ()), *(order_by or ())])
    print_frame(shown, format, None, wide, layout)
    if len(shown) < len(frame):
        say(f"The first {_ON_A_SCREEN} rows. Get more with --limit or --offset, or all with --format csv.")


def compare_examples(
    a: Annotated[str, typer.Argument(help="A trial's name, or EXPERIMENT/TRIAL.", autocompletion=trial_names)],
    b: Annotated[str, typer.Argument(help="The trial to compare it with.", autocompletion=trial_names)],
    key: _Key,
    column: Annotated[str, typer.Argument(help="The table's column with each example's score.")],
    store: options.Store = None,
    experiment: options.Experiments = None,
    step_a: Annotated[int | None, typer.Option(help="The step of A's table. Default: its last.")] = None,
    step_b: Annotated[int | None, typer.Option(help="The step of B's table.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="COLUMN", help="What related examples share.")] = None,
    rows: Annotated[bool, typer.Option("--rows", help="Print the examples whose scores differ.")] = False,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """Say whether two trials differ on the same examples, and on which."""
    found = open_store(store).compare_examples((a, step_a), (b, step_b), key, column, cluster, experiment=experiment)
    if rows or columns:
        layout = _layout(found.rows, ["id"], [f"{column}_a", f"{column}_b"])
        print_frame(found.rows, format, columns, wide, layout)
        for note in found.notes:
            complain(f"note: {note}")
    elif format is Format.table:
        say(found.verdict)
    elif format is Format.json:
        print_json(found.to_dict())
    else:
        print_frame(pd.DataFrame([found.to_dict()]).drop(columns="notes"), format)


def _layout(frame: pd.DataFrame, names: list[str], asked: list[str]) -> Layout:
    """Scores come before long text, which would leave them no room, and columns such as `doc/title` come last."""
    numbers = frame.select_dtypes(["number", "bool"]).columns
    return Layout(names, asked, [sorted(frame.columns, key=lambda name: ("/" in name, name not in numbers))])
