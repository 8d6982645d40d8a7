"""Commands that rank, compare and find trials, and explain failures."""

import dataclasses
import json
import sys
from typing import Annotated, Any

import pandas as pd
import typer

from resultstore.cli.app import (
    DECIDE,
    INSPECT,
    ExperimentsOption,
    Format,
    FormatOption,
    MaxStepOption,
    MetricArgument,
    ModeOption,
    OverOption,
    ReportAtOption,
    ReportOption,
    ScopeOption,
    StoreOption,
    WhereOption,
    app,
)
from resultstore.cli.output import print_frame, print_json
from resultstore.cli.stores import open_store
from resultstore.core.text import as_text, printable, shortened
from resultstore.core.values import flatten
from resultstore.display.tables import Verbatim, render
from resultstore.errors import InvalidValueError
from resultstore.query.configs import described
from resultstore.query.failures import headline

_NAMED_TRIALS = 5


@app.command(rich_help_panel=DECIDE)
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
    with open_store(store) as opened:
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


@app.command(rich_help_panel=DECIDE)
def top(
    metric: MetricArgument,
    mode: ModeOption,
    n: Annotated[int, typer.Option("-n", "--n", help="How many rows.")] = 10,
    store: StoreOption = None,
    scope: ScopeOption = "last",
    experiment: ExperimentsOption = None,
    where: WhereOption = None,
    max_step: MaxStepOption = None,
    over: OverOption = None,
    report: ReportOption = None,
    report_at: ReportAtOption = "step",
    format: FormatOption = Format.table,
) -> None:
    """Rank trials, or configs across seeds, with the config keys that vary."""
    with open_store(store) as opened:
        frame = opened.top(
            metric,
            mode,
            n,
            scope=scope,
            experiment=experiment,
            where=where,
            max_step=max_step,
            over=over,
            report=report,
            report_at=report_at,
        )
    if over and format is Format.table:
        frame["note"] = pd.Series(map(Verbatim, frame["note"]), dtype=object)
    print_frame(frame, format)
    if len(frame) < (ranked := frame.attrs["ranked"]):
        said = f"{len(frame)} of {ranked} {'configs' if over else 'trials'}. For all, add: -n {ranked}"
        print(said, file=sys.stdout if format is Format.table else sys.stderr)


@app.command(rich_help_panel=DECIDE)
def pareto(
    higher: Annotated[list[str] | None, typer.Option("--max", help="A key of which more is better.")] = None,
    lower: Annotated[list[str] | None, typer.Option("--min", help="A key of which less is better.")] = None,
    store: StoreOption = None,
    scope: ScopeOption = "last",
    experiment: ExperimentsOption = None,
    where: WhereOption = None,
    max_step: MaxStepOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List the trials that no other beats on every objective. Both options may be repeated."""
    objectives = dict.fromkeys(higher or (), "max") | dict.fromkeys(lower or (), "min")
    if not objectives or {*(higher or ())} & {*(lower or ())}:
        raise InvalidValueError("Name each objective once, as in: resultstore pareto --max val/acc --min latency")
    with open_store(store) as opened:
        frame = opened.pareto(objectives, scope=scope, experiment=experiment, where=where, max_step=max_step)
    print_frame(frame, format)


@app.command(rich_help_panel=DECIDE)
def diff(
    a: Annotated[str, typer.Argument(help="A trial's name, or EXPERIMENT/TRIAL.")],
    b: Annotated[str, typer.Argument(help="The trial to compare it with.")],
    store: StoreOption = None,
    experiment: ExperimentsOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Show the config keys in which two trials differ, and their metrics side by side."""
    with open_store(store) as opened:
        frame = opened.diff(a, b, experiment)
    if format is not Format.table:
        print_frame(frame, format)
        return
    # Config values in full, and None apart from a missing value, as either may be all that differs.
    rows = [
        [
            None if value is pd.NA else as_text(value) if value is None or key.startswith("config/") else value
            for value in row
        ]
        for key, *row in frame.itertuples(index=False)
    ]
    print(render(list(frame.columns), [[key, *row] for key, row in zip(frame["key"], rows, strict=True)]))


@app.command(rich_help_panel=DECIDE)
def find(
    config: Annotated[str, typer.Argument(help="""The whole config as JSON, such as '{"lr": 0.01}'.""")],
    store: StoreOption = None,
    experiment: ExperimentsOption = None,
    where: WhereOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List the trials that have exactly this config."""
    try:
        wanted = json.loads(config)
    except ValueError as error:
        raise InvalidValueError(f"""The config is not JSON ({error}). Write it as '{{"lr": 0.01}}'.""") from None
    with open_store(store) as opened:
        found = opened.find(wanted, experiment, where=where)
    rows = [(trial.experiment, trial.name, trial.status, trial.last_step, trial.logdir) for trial in found]
    print_frame(
        pd.DataFrame(rows, columns=["experiment", "trial", "status", "last_step", "logdir"], dtype=object), format
    )


@app.command(rich_help_panel=INSPECT)
def errors(
    trial: Annotated[str | None, typer.Argument(help="Show this trial's tracebacks in full.")] = None,
    store: StoreOption = None,
    experiment: ExperimentsOption = None,
    where: WhereOption = None,
    group: Annotated[bool, typer.Option("--group", help="By cause, with the config values that they share.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """List failures."""
    with open_store(store) as opened:
        frame = opened.errors(trial, experiment, where=where, group=group)
    if format is not Format.table:
        print_frame(frame, format)
        return
    if group:
        print("\n\n".join(map(_cause, frame.to_dict("records"))) or "No failures.")
        return
    print_frame(frame.drop(columns="traceback"), format)
    for traceback in frame["traceback"].dropna() if trial else ():
        print(f"\n{printable(traceback.rstrip(), keep_lines=True)}")


def _cause(cause: dict[Any, Any]) -> str:
    """A paragraph, as messages and configs are too long for a table's cells."""
    kind = cause["type"] if isinstance(cause["type"], str) else "Error"
    more = len(cause["trials"]) - _NAMED_TRIALS
    lines = [
        f"{cause['count']} x {kind}: {shortened(headline(cause['message']), 300)}",
        f"  experiment: {cause['experiment']}",
        f"  trials: {', '.join(cause['trials'][:_NAMED_TRIALS])}" + (f" and {more} more" if more > 0 else ""),
        f"  shared: {shortened(described(cause['shared']), 600) or 'no setting'}",
    ]
    return "\n".join(map(printable, lines))
