"""Commands that bring other tools' logs in, and take results out."""

import functools
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from resultstore.cli import options
from resultstore.cli.app import complain
from resultstore.cli.output import say
from resultstore.cli.stores import one_store, open_store
from resultstore.core.text import printable
from resultstore.store import Store

if TYPE_CHECKING:
    from resultstore.importers.pipeline import ImportReport


def import_(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Folders to search, or single log files.")],
    store: options.Store = None,
    experiment: Annotated[
        str | None, typer.Option("--experiment", "-e", help="Put every run here. Default: each run's parent folder.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with status 1 if anything was skipped.")] = False,
    follow: Annotated[bool, typer.Option("--follow", help="Go on importing what is new, until Ctrl-C.")] = False,
) -> None:
    """Import other tools' logs.

    The store is created if need be. Safe to repeat.
    """
    import_once = functools.partial(Store.import_into, one_store(store), paths, experiment)
    if follow:
        _follow(import_once)
        return
    report = import_once()
    say(str(report))
    if strict and report.skipped:
        complain("error: something was skipped, which --strict makes a failure. The rest was imported.")
        raise typer.Exit(1)


def _follow(import_once: Callable[[], "ImportReport"]) -> None:
    """Print the report of each round that adds something. An error that repeats is printed once."""
    from resultstore.importers.following import follow

    last_error = ""
    with suppress(KeyboardInterrupt):
        for found in follow(import_once, threading.Event()):
            if isinstance(found, Exception):
                if str(found) != last_error:
                    complain(f"warning: {found}")
                last_error = str(found)
            elif any(run.new_results or run.is_new for run in found.runs):
                say(str(found))
                sys.stdout.flush()


def export(
    destination: Annotated[str, typer.Argument(help="A file, a new folder, or - for standard output.")] = "-",
    store: options.Store = None,
    what: Annotated[str, typer.Option(metavar="progress|trials", help="A row per result, or per trial.")] = "progress",
    format: Annotated[
        str | None,
        typer.Option("--format", "-f", help="csv, tsv, jsonl, json, parquet, tensorboard or tune. Default: by suffix."),
    ] = None,
    trial: options.Trials = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    metrics: options.Metrics = None,
) -> None:
    """Write results or trials for other tools.

    As a table, as TensorBoard events, or as a Tune-style folder.
    """
    report = open_store(store).export(
        destination, what=what, format=format, trial=trial, experiment=experiment, where=where, metrics=metrics
    )
    if report.path:
        print(printable(f"Wrote {report.rows:,} rows of {report.trials:,} trials to {report.path}"))
