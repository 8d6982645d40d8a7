"""The Typer application, and the options that commands share."""

import enum
import sys
from typing import Annotated

import typer

from resultstore.core.text import printable
from resultstore.db.location import hide_passwords

app = typer.Typer(
    help="Training results in one SQL file.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Format(str, enum.Enum):
    table = "table"
    csv = "csv"
    json = "json"


StoreOption = Annotated[
    str | None,
    typer.Option("--store", "-s", help="A file, its folder, or a URL. Default: RESULTSTORE_URL, else results.db."),
]
FormatOption = Annotated[Format, typer.Option("--format", "-f", help="How to print rows.", case_sensitive=False)]
ExperimentsOption = Annotated[
    list[str] | None, typer.Option("--experiment", "-e", help="Only this experiment. May be repeated.")
]
MetricsOption = Annotated[
    list[str] | None, typer.Option("--metric", "--metrics", "-m", help="Only this key. May be repeated.")
]
WhereOption = Annotated[
    str | None,
    typer.Option(help="A SQL condition on the columns of `trials`, such as '\"config/lr\" < 0.1'."),
]
MetricArgument = Annotated[str, typer.Argument(help="The key to rank by, such as val/acc.")]
ModeOption = Annotated[str, typer.Option(metavar="min|max", help="Whether less or more is better.")]
ScopeOption = Annotated[str, typer.Option(help="The score of a trial: last, best, avg, or such as last-5-avg.")]
MaxStepOption = Annotated[int | None, typer.Option(help="Count each trial only up to this step.")]


def complain(message: str) -> None:
    print(printable(hide_passwords(message), keep_lines=True), file=sys.stderr)
