"""Commands that rank trials and explain failures."""

import dataclasses
from typing import Annotated

import pandas as pd
import typer

from resultstore.cli.app import (
    ExperimentsOption,
    Format,
    FormatOption,
    MaxStepOption,
    MetricArgument,
    ModeOption,
    ScopeOption,
    StoreOption,
    WhereOption,
    app,
)
from resultstore.cli.output import print_frame, print_json
from resultstore.report.tables import Verbatim, render
from resultstore.store import Store
from resultstore.text import printable
from resultstore.values import flatten


@app.command()
def best(
    metric: MetricArgument,
    mode: ModeOption,
    store: StoreOption = None,
    scope: ScopeOption = "last",
    experiment: ExperimentsOption = None,
    where: WhereOption = None,
    max_step: MaxStepOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Show the best trial, its config, and what it logged at that step."""
    with Store(store) as opened:
        found = opened.best(metric, mode, scope=scope, experiment=experiment, where=where, max_step=max_step)
    fields = dataclasses.asdict(found)
    if format is Format.json:
        print_json([fields])
        return
    nested = {name: fields.pop(name) for name in ("config", "result")}
    flat = fields | flatten({name: values for name, values in nested.items() if values})
    if format is Format.csv:
        print_frame(pd.DataFrame([flat], dtype=object), format)
    else:
        print(
            render(
                ["", "best"],
                [[Verbatim(k), Verbatim(v) if k in fields and isinstance(v, str) else v] for k, v in flat.items()],
            )
        )


@app.command()
def top(
    metric: MetricArgument,
    mode: ModeOption,
    n: Annotated[int, typer.Option("-n", "--n", help="How many rows.")] = 10,
    store: StoreOption = None,
    scope: ScopeOption = "last",
    experiment: ExperimentsOption = None,
    where: WhereOption = None,
    max_step: MaxStepOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Rank trials, with the config keys that vary."""
    with Store(store) as opened:
        print_frame(
            opened.top(metric, mode, n, scope=scope, experiment=experiment, where=where, max_step=max_step),
            format,
        )


@app.command()
def errors(
    trial: Annotated[str | None, typer.Argument(help="Show this trial's tracebacks in full.")] = None,
    store: StoreOption = None,
    experiment: ExperimentsOption = None,
    where: WhereOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List failures."""
    with Store(store) as opened:
        frame = opened.errors(trial, experiment, where=where)
    if format is not Format.table:
        print_frame(frame, format)
        return
    print_frame(frame.drop(columns="traceback"), format)
    for traceback in frame["traceback"].dropna() if trial else ():
        print(f"\n{printable(traceback.rstrip(), keep_lines=True)}")
