"""Commands that copy or look after a store as a whole."""

from typing import Annotated

import typer

from resultstore.cli import options
from resultstore.cli.app import complain
from resultstore.cli.options import Format
from resultstore.cli.output import print_frame, say
from resultstore.cli.stores import one_store, open_for_writing, open_store
from resultstore.core.text import printable
from resultstore.render import frames
from resultstore.render.fitting import Layout
from resultstore.storage.versions import REVISIONS
from resultstore.store import Store, merge_sources


def views(
    experiments: Annotated[list[str] | None, typer.Argument(help="Default: all.")] = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    table: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Make the view of this logged table instead. May be repeated."),
    ] = None,
    format: options.OutputFormat = Format.table,
    wide: options.Wide = False,
) -> None:
    """Make the wide views of experiments or of logged tables, and list their names."""
    named = [*(experiments or ()), *(experiment or ())]
    opened = open_for_writing(store)
    if table:
        made = [row for key in table for row in opened.create_table_views(key).items()]
        print_frame(frames.of_rows(["table", "view"], made), format, wide=wide, layout=Layout([], ["table", "view"]))
        return
    opened.create_views(named or None)
    frame = opened.experiments()[["experiment", "progress_view", "trials_view"]]
    layout = Layout([], list(frame.columns), advice="Get whole names with --wide.")
    print_frame(frame[frame["experiment"].isin(named)] if named else frame, format, wide=wide, layout=layout)


def sync(store: options.Store = None) -> None:
    """Bring in the journals of offline and stopped loggers."""
    report = Store.sync(one_store(store))
    say(
        f"{report.results:,} new results from {report.journals} journals; "
        f"{report.crashed} had crashed, and {report.unfinished} may still be growing."
    )
    _fail_for(report.problems)


def check(store: options.Store = None) -> None:
    """Check the file, its summaries, and the files that it keeps or refers to."""
    _fail_for(open_store(store).check())
    print("ok")


def backup(
    destination: Annotated[str, typer.Argument(help="A new file.")],
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
) -> None:
    """Copy the store, or some of its trials, to a new file.

    The copy is consistent, and others may go on writing.
    """
    print(printable(f"Wrote {open_store(store).backup(destination, experiment, where)}"))


def redact(store: options.Store = None) -> None:
    """Remove for good the secrets that an earlier release stored."""
    count = open_for_writing(store).redact()
    say(
        f"Masked {count:,} stored value(s)."
        + (" Backups, reports and trials' own folders may still have them." if count else "")
    )


def files_folder(
    folder: Annotated[str | None, typer.Argument(help="For PostgreSQL, a folder that all machines see.")] = None,
    store: options.Store = None,
) -> None:
    """Show or move the folder of the files of over 32 MiB."""
    opened = open_for_writing(store)
    if folder is not None:
        complain(f"Moved {opened.move_files(folder):,} file(s).")
    print(printable(str(opened.files_folder)))


def upgrade(store: options.Store = None) -> None:
    """Bring a store to this release's format."""
    Store.upgrade(one_store(store)).close()
    print(f"The store has format {REVISIONS[-1]}, the latest.")


def merge(
    stores: Annotated[list[str], typer.Argument(help="The stores to copy in.")], store: options.Store = None
) -> None:
    """Copy other stores into this one.

    It is created if need be.
    """
    sources = merge_sources(stores)
    with Store.create(one_store(store)) as opened:
        report = opened.merge(*sources)
    print(f"Merged {report.trials:,} trials, with {report.results:,} new results.")
    for experiment, had, name in report.renamed:
        say(printable(f"Different trials of {experiment!r} are named {had!r}; one is kept as {name!r}."))


def _fail_for(problems: list[str]) -> None:
    for problem in problems:
        complain(problem)
    if problems:
        raise typer.Exit(1)
