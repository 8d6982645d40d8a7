"""Commands that compare methods, and weigh config keys."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from resultstore.cli import options
from resultstore.cli.app import complain
from resultstore.cli.options import Format
from resultstore.cli.output import print_frame, say
from resultstore.cli.stores import config_names, open_store
from resultstore.errors import InvalidValueError
from resultstore.render.fitting import terminal_width
from resultstore.render.paper.comparison import COLUMN_WIDTH, Comparison
from resultstore.render.shortening import widest


class PaperFormat(str, enum.Enum):
    table = "table"
    latex = "latex"
    markdown = "markdown"
    csv = "csv"
    json = "json"


class Part(str, enum.Enum):
    cells = "cells"
    pairs = "pairs"
    overall = "overall"
    improvement = "improvement"
    trials = "trials"
    left_out = "left_out"


IgnoreOption = Annotated[
    list[str] | None,
    typer.Option(help="A config key that changes nothing. May be repeated.", autocompletion=config_names),
]


def compare(
    metric: options.MetricArgument,
    mode: options.Mode,
    by: Annotated[
        str, typer.Option(help="The method: a config key, tag/KEY or experiment.", autocompletion=config_names)
    ],
    across: Annotated[str | None, typer.Option(help="The task, named likewise.", autocompletion=config_names)] = None,
    over: options.Over = None,
    select: Annotated[
        str | None, typer.Option(metavar="METRIC:MODE", help="Choose steps and configs on this, such as val/acc:max.")
    ] = None,
    table: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", help="Take logged tables such as 'samples/*' as tasks, and their examples as seeds."
        ),
    ] = None,
    store: options.Store = None,
    scope: options.Scope = None,
    max_step: options.MaxStep = None,
    normalize: Annotated[
        list[str] | None, typer.Option(metavar="TASK=LOW:HIGH", help="Rescale a task's scores. Repeat it for each.")
    ] = None,
    paired: Annotated[bool, typer.Option("--paired", help="Test seed against the same seed.")] = False,
    unfinished: options.Unfinished = False,
    ignore: IgnoreOption = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    archived: options.Archived = False,
    format: Annotated[
        PaperFormat, typer.Option("--format", "-f", help="How to print it.", case_sensitive=False)
    ] = PaperFormat.table,
    part: Annotated[Part | None, typer.Option(help="Print only this part. Default for other formats: cells.")] = None,
    label: options.Labels = None,
    spread: Annotated[
        str | None, typer.Option(metavar="std|ci", help="What follows the ±. Default: std, or ci with --table.")
    ] = None,
    digits: Annotated[int | None, typer.Option(help="Decimals. Default: as the spread warrants.")] = None,
    transpose: Annotated[bool, typer.Option("--transpose", help="Give each task a row.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the means and intervals to a .pdf, .svg or .png.")] = None,
    curves: Annotated[Path | None, typer.Option(help="Draw the curves to such a file.")] = None,
    width: Annotated[float, typer.Option(help="The figures' width in points.")] = COLUMN_WIDTH,
) -> None:
    """Say which method is better, with a paper's table and figures."""
    labels = options.labels_of(label)
    found = open_store(store).compare(
        metric,
        mode,
        by=by,
        across=across,
        over=over,
        select=_selector(select),
        scope=scope,
        max_step=max_step,
        normalize=dict(map(_scale, normalize)) if normalize else None,
        paired=paired,
        unfinished=unfinished,
        ignore=ignore,
        experiment=experiment,
        where=where,
        archived=archived,
        table=table,
    )
    if plot or curves:
        from resultstore.render.altair_chart import save

        if plot:
            save(found.plot(labels, part="overall" if part is Part.overall else "cells", width=width), plot)
            complain(f"Wrote {plot}")
        if curves:
            save(found.curves(labels, width=width), curves)
            complain(f"Wrote {curves}")
    name = (part or Part.cells).value
    if format in (PaperFormat.latex, PaperFormat.markdown):
        write = found.to_latex if format is PaperFormat.latex else found.to_markdown
        print(write(labels, part=name, spread=spread, digits=digits, transpose=transpose))
    elif format is PaperFormat.table and part is None:
        _print_whole(found, labels, spread, digits, transpose)
    else:
        print_frame(getattr(found, name), Format(format.value))
        for note in found.notes:
            complain(f"note: {note}")


def importance(
    metric: options.MetricArgument,
    mode: options.Mode,
    within: Annotated[
        list[str] | None,
        typer.Option(help="The task, whose own effect is removed. May be repeated.", autocompletion=config_names),
    ] = None,
    store: options.Store = None,
    scope: options.Scope = None,
    max_step: options.MaxStep = None,
    unfinished: options.Unfinished = False,
    ignore: IgnoreOption = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    archived: options.Archived = False,
    format: options.OutputFormat = Format.table,
) -> None:
    """Rank the config keys by how much the score depends on them."""
    frame = open_store(store).importance(
        metric,
        mode,
        scope=scope,
        within=within,
        max_step=max_step,
        unfinished=unfinished,
        ignore=ignore,
        experiment=experiment,
        where=where,
        archived=archived,
    )
    print_frame(frame.round(3) if format is Format.table else frame, format)
    if format is Format.table:
        ignored = f" Not weighed: {', '.join(frame.attrs['ignored'])}." if frame.attrs["ignored"] else ""
        say(f"From {frame.attrs['trials']:,} trials; R² on held-out ones is {frame.attrs['r2']:.2f}.{ignored}")


def _print_whole(
    found: Comparison, labels: dict[str, str], spread: str | None, digits: int | None, transpose: bool
) -> None:
    """On a terminal, a table that is too wide is turned if that makes it narrower."""
    text, turned = (found.to_text(labels, spread=spread, digits=digits, transpose=one) for one in (transpose, True))
    room, (needs, turned_needs) = terminal_width(), (widest(one.splitlines()[:1]) for one in (text, turned))
    for line in (turned if room and needs > max(room, turned_needs) else text).splitlines():
        (print if line.startswith(("+-", "|")) else say)(line)


def _selector(given: str | None) -> tuple[str, str] | None:
    if given is None:
        return None
    metric, _, mode = given.rpartition(":")
    if not metric or mode not in ("min", "max"):
        raise InvalidValueError(f"--select takes a metric and its mode, such as val/acc:max, not {given!r}.")
    return metric, mode


def _scale(given: str) -> tuple[str, tuple[float, float]]:
    task, _, ends = given.rpartition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        raise InvalidValueError(f"--normalize takes TASK=LOW:HIGH, such as pong=-21:15, not {given!r}.") from None
    return task, (low, high)
