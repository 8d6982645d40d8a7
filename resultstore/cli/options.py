"""The options and arguments that commands share."""

import enum
from typing import Annotated

import typer

from resultstore.cli.stores import config_names, experiment_names, metric_names, trial_names


class Format(str, enum.Enum):
    table = "table"
    csv = "csv"
    json = "json"


# Open it with `stores.open_store` or `stores.open_for_writing`.
Store = Annotated[
    list[str] | None,
    typer.Option(
        "--store",
        "-s",
        metavar="STORE",
        help="A file, its folder, or a URL. To read several as one, repeat it or name a folder above them. "
        "Default: RESULTSTORE_URL, else results.db.",
    ),
]
OutputFormat = Annotated[Format, typer.Option("--format", "-f", help="How to print rows.", case_sensitive=False)]
Columns = Annotated[
    list[str] | None,
    typer.Option("--columns", "-c", metavar="A,B", help="Only these columns, such as 'lr,val/*'. May be repeated."),
]
Wide = Annotated[bool, typer.Option("--wide", "-w", help="Print every column, however narrow the terminal.")]
Experiments = Annotated[
    list[str] | None,
    typer.Option(
        "--experiment",
        "-e",
        metavar="NAME",
        help="Only this experiment. May be repeated.",
        autocompletion=experiment_names,
    ),
]
Trials = Annotated[
    list[str] | None,
    typer.Option("--trial", "-t", metavar="NAME", help="Only this trial. May be repeated.", autocompletion=trial_names),
]
Metrics = Annotated[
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
Where = Annotated[
    str | None,
    typer.Option(metavar="SQL", help="A SQL condition on the trials, such as 'lr < 0.1 and status = ERROR'."),
]
Unfinished = Annotated[bool, typer.Option("--unfinished", help="Count running and failed trials too.")]
Archived = Annotated[bool, typer.Option("--archived", help="Include archived trials.")]
TrialArgument = Annotated[str, typer.Argument(help="A trial's name.", autocompletion=trial_names)]
AnyTrialArgument = Annotated[
    str | None, typer.Argument(help="A trial's name. Default: all trials.", autocompletion=trial_names)
]
MetricArgument = Annotated[
    str, typer.Argument(help="The key to rank by, such as val/acc.", autocompletion=metric_names)
]
Mode = Annotated[
    str, typer.Option(metavar="min|max", help="Whether less or more is better.", autocompletion=lambda: ["min", "max"])
]
Scope = Annotated[
    str | None,
    typer.Option(
        help="The score of a trial: last, best, avg, or such as last-5-avg. Default: last, or as defined.",
        autocompletion=lambda: ["last", "best", "avg", "last-5-avg"],
    ),
]
MaxStep = Annotated[int | None, typer.Option(help="Count each trial only up to this step.")]
Over = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY",
        help="Average across this config key, such as seed. May be repeated.",
        autocompletion=config_names,
    ),
]
Report = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY",
        help="Also give this metric, at the step that was chosen. May be repeated.",
        autocompletion=metric_names,
    ),
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="NAME=SHOWN", help="Rename something. Repeat it, in the order to show them."),
]
ReportAt = Annotated[
    str, typer.Option(metavar="step|last", help="Give --report at the chosen step, or as it was logged last.")
]


def labels_of(given: list[str] | None) -> dict[str, str]:
    """A name alone only takes its place in the order."""
    return {name: shown or name for name, _, shown in (one.partition("=") for one in given or ())}
