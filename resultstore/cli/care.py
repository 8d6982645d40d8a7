"""Commands that change or look after a store."""

import sys
from typing import Annotated

import typer

from resultstore.cli.app import (
    CARE,
    TIDY,
    TRANSFER,
    ExperimentsOption,
    Format,
    FormatOption,
    StoreOption,
    WideOption,
    app,
    complain,
)
from resultstore.cli.output import print_frame, say
from resultstore.cli.stores import one_store, open_store
from resultstore.core.text import printable
from resultstore.display.fitting import Layout
from resultstore.errors import InvalidValueError
from resultstore.storage.versions import REVISIONS
from resultstore.store import Store


@app.command(rich_help_panel=TIDY)
def tag(
    trial: str,
    tags: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Tags to set.")] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="KEY", help="A tag to remove. May be repeated.")] = None,
    store: StoreOption = None,
    experiment: ExperimentsOption = None,
) -> None:
    """Set or remove a trial's tags, and show them."""
    changes: dict[str, str | None] = dict.fromkeys(remove or ())
    for given in tags or ():
        key, equals, changes[key] = given.partition("=")
        if not equals:
            raise InvalidValueError(f"Write a tag as KEY=VALUE, such as {key}=yes. To remove one, use --remove {key}.")
    with open_store(store) as opened:
        if changes:
            opened.tag(trial, changes, experiment)
        for key, value in opened.trial(trial, experiment).tags.items():
            print(printable(f"{key}={value}"))


@app.command(rich_help_panel=CARE)
def views(
    experiments: Annotated[list[str] | None, typer.Argument(help="Default: all.")] = None,
    store: StoreOption = None,
    experiment: ExperimentsOption = None,
    format: FormatOption = Format.table,
    wide: WideOption = False,
) -> None:
    """Make the wide views of experiments, and list their names."""
    named = [*(experiments or ()), *(experiment or ())]
    with open_store(store) as opened:
        opened.create_views(named or None)
        frame = opened.experiments()[["experiment", "progress_view", "trials_view"]]
    print_frame(
        frame[frame["experiment"].isin(named)] if named else frame,
        format,
        wide=wide,
        layout=Layout([], list(frame.columns), advice="Get whole names with --wide."),
    )


@app.command(rich_help_panel=TRANSFER)
def sync(store: StoreOption = None) -> None:
    """Bring in the journals of offline and stopped loggers."""
    report = Store.sync(one_store(store))
    say(
        f"{report.results:,} new results from {report.journals} journals; "
        f"{report.crashed} had crashed, and {report.unfinished} may still be growing."
    )
    _fail_for(report.problems)


@app.command(rich_help_panel=CARE)
def check(store: StoreOption = None) -> None:
    """Check the file, and every summary against its results."""
    with open_store(store) as opened:
        _fail_for(opened.check())
    print("ok")


@app.command(rich_help_panel=TRANSFER)
def backup(destination: Annotated[str, typer.Argument(help="A new file.")], store: StoreOption = None) -> None:
    """Write a consistent copy, while others go on writing."""
    with open_store(store) as opened:
        print(printable(f"Wrote {opened.backup(destination)}"))


@app.command(rich_help_panel=CARE)
def upgrade(store: StoreOption = None) -> None:
    """Bring a store to this release's format."""
    Store.upgrade(one_store(store)).close()
    print(f"The store has format {REVISIONS[-1]}, the latest.")


@app.command(rich_help_panel=TRANSFER)
def merge(
    stores: Annotated[list[str], typer.Argument(help="The stores to copy in.")], store: StoreOption = None
) -> None:
    """Copy other stores into this one.

    It is created if need be.
    """
    sources = [Store(source) for source in stores]
    with Store.create(one_store(store)) as opened:
        report = opened.merge(*sources)
    for source in sources:
        source.close()
    print(f"Merged {report.trials:,} trials, with {report.results:,} new results.")
    for experiment, had, name in report.renamed:
        say(printable(f"Different trials of {experiment!r} are named {had!r}; one is kept as {name!r}."))


@app.command(rich_help_panel=TIDY)
def delete(
    trials: Annotated[list[str] | None, typer.Argument(help="Default: the whole of --experiment.")] = None,
    store: StoreOption = None,
    experiment: ExperimentsOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Delete trials or an experiment for good."""
    with open_store(store) as opened:
        if not yes and (trials or experiment):
            doomed = (
                [opened.trial(name, experiment).name for name in trials]
                if trials
                else opened.trials(experiment)["trial"].tolist()
            )
            listed = ", ".join(map(repr, doomed[:10])) + (", ..." if len(doomed) > 10 else "")
            print(
                printable(f"This deletes {len(doomed)} trial(s) with all their results: {listed}"),
                file=sys.stderr,
            )
            typer.confirm("Go on? (--yes skips this question)", abort=True, err=True)
        print(f"Deleted {opened.delete(trials or None, experiment)} trial(s).")


def _fail_for(problems: list[str]) -> None:
    for problem in problems:
        complain(problem)
    if problems:
        raise typer.Exit(1)
