"""The Typer application, and the options that commands share."""

import enum
import sys
from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from resultstore.cli.stores import config_names, experiment_names, metric_names, trial_names
from resultstore.core.masking import masked
from resultstore.core.text import printable

# The groups of --help, in order. A command names its own: `@app.command(rich_help_panel=DECIDE)`.
_GROUPS = LOOK, INSPECT, DECIDE, SEE, TIDY, TRANSFER, CARE = (
    "Look at a store",
    "Look into trials",
    "Rank and compare",
    "Watch and draw",
    "Tidy up",
    "Bring in and take out",
    "Look after a store",
)


class _ByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {group: [] for group in _GROUPS}
        longest = max(map(len, self.commands))
        for name, command in self.commands.items():
            panel = getattr(command, "rich_help_panel", None)
            row = name.ljust(longest), command.get_short_help_str(limit=200)
            groups.setdefault(panel if isinstance(panel, str) else "Other commands", []).append(row)
        for group, rows in groups.items():
            if rows:
                with formatter.section(group):
                    formatter.write_dl(rows)


app = typer.Typer(
    cls=_ByTask,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"resultstore {metadata.version('resultstore')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", "-V", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Training results in one SQL file. `resultstore COMMAND --help` lists a command's options."""


class Format(str, enum.Enum):
    table = "table"
    csv = "csv"
    json = "json"


# Open it with `stores.open_store` or `stores.open_for_writing`.
StoreOption = Annotated[
    list[str] | None,
    typer.Option(
        "--store",
        "-s",
        metavar="STORE",
        help="A file, its folder, or a URL. To read several as one, repeat it or name a folder above them. "
        "Default: RESULTSTORE_URL, else results.db.",
    ),
]
FormatOption = Annotated[Format, typer.Option("--format", "-f", help="How to print rows.", case_sensitive=False)]
ColumnsOption = Annotated[
    list[str] | None,
    typer.Option("--columns", "-c", metavar="A,B", help="Only these columns, such as 'lr,val/*'. May be repeated."),
]
WideOption = Annotated[bool, typer.Option("--wide", "-w", help="Print every column, however narrow the terminal.")]
ExperimentsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--experiment",
        "-e",
        metavar="NAME",
        help="Only this experiment. May be repeated.",
        autocompletion=experiment_names,
    ),
]
TrialsOption = Annotated[
    list[str] | None,
    typer.Option("--trial", "-t", metavar="NAME", help="Only this trial. May be repeated.", autocompletion=trial_names),
]
MetricsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--metric",
        "--metrics",
        "-m",
        metavar="KEY",
        help="Only this key. May be repeated.",
        autocompletion=metric_names,
    ),
]
WhereOption = Annotated[
    str | None,
    typer.Option(metavar="SQL", help="A SQL condition on the trials, such as 'lr < 0.1 and status = ERROR'."),
]
UnfinishedOption = Annotated[bool, typer.Option("--unfinished", help="Count running and failed trials too.")]
ArchivedOption = Annotated[bool, typer.Option("--archived", help="Include archived trials.")]
TrialArgument = Annotated[str, typer.Argument(help="A trial's name.", autocompletion=trial_names)]
AnyTrialArgument = Annotated[
    str | None, typer.Argument(help="A trial's name. Default: all trials.", autocompletion=trial_names)
]
MetricArgument = Annotated[
    str, typer.Argument(help="The key to rank by, such as val/acc.", autocompletion=metric_names)
]
ModeOption = Annotated[
    str, typer.Option(metavar="min|max", help="Whether less or more is better.", autocompletion=lambda: ["min", "max"])
]
ScopeOption = Annotated[
    str,
    typer.Option(
        help="The score of a trial: last, best, avg, or such as last-5-avg.",
        autocompletion=lambda: ["last", "best", "avg", "last-5-avg"],
    ),
]
MaxStepOption = Annotated[int | None, typer.Option(help="Count each trial only up to this step.")]
OverOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY",
        help="Average across this config key, such as seed. May be repeated.",
        autocompletion=config_names,
    ),
]
ReportOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY",
        help="Also give this metric, at the step that was chosen. May be repeated.",
        autocompletion=metric_names,
    ),
]
LabelsOption = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="NAME=SHOWN", help="Rename something. Repeat it, in the order to show them."),
]
ReportAtOption = Annotated[
    str, typer.Option(metavar="step|last", help="Give --report at the chosen step, or as it was logged last.")
]


def labels_of(given: list[str] | None) -> dict[str, str]:
    """A name alone only takes its place in the order."""
    return {name: shown or name for name, _, shown in (one.partition("=") for one in given or ())}


def complain(message: str) -> None:
    print(printable(masked(message), keep_lines=True), file=sys.stderr)
