"""Commands that bring other tools' logs in, and take results out."""

from typing import Annotated

import typer

from resultstore.cli.app import ExperimentsOption, MetricsOption, StoreOption, WhereOption, app, complain
from resultstore.core.text import printable
from resultstore.store import Store


@app.command("import")
def import_(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Folders to search, or single log files.")],
    store: StoreOption = None,
    experiment: Annotated[
        str | None, typer.Option("--experiment", "-e", help="Put every run here. Default: each run's parent folder.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with status 1 if anything was skipped.")] = False,
) -> None:
    """Import other tools' logs into a store, which is created if need be. Safe to repeat."""
    report = Store.import_into(store, paths, experiment)
    print(report)
    if strict and report.skipped:
        complain("error: something was skipped, which --strict makes a failure. The rest was imported.")
        raise typer.Exit(1)


@app.command()
def export(
    destination: Annotated[str, typer.Argument(help="A file, a new folder, or - for standard output.")] = "-",
    store: StoreOption = None,
    what: Annotated[str, typer.Option(metavar="progress|trials", help="A row per result, or per trial.")] = "progress",
    format: Annotated[
        str | None,
        typer.Option("--format", "-f", help="csv, tsv, jsonl, json, parquet, tensorboard or tune. Default: by suffix."),
    ] = None,
    trial: Annotated[list[str] | None, typer.Option("--trial", "-t", help="Only this trial. May be repeated.")] = None,
    experiment: ExperimentsOption = None,
    where: WhereOption = None,
    metrics: MetricsOption = None,
) -> None:
    """Write results or trials as a table, as TensorBoard events, or as a Tune-style folder."""
    with Store(store) as opened:
        report = opened.export(
            destination, what=what, format=format, trial=trial, experiment=experiment, where=where, metrics=metrics
        )
    if report.path:
        print(printable(f"Wrote {report.rows:,} rows of {report.trials:,} trials to {report.path}"))
