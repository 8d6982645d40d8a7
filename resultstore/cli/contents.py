"""Commands for what a trial keeps beside its numbers: rich values, console lines and system samples."""

import itertools
import os
import re
from pathlib import Path, PurePath
from typing import Annotated, Any

import pandas as pd
import typer

from resultstore.cli import options
from resultstore.cli.app import complain
from resultstore.cli.options import Format
from resultstore.cli.output import print_frame, say
from resultstore.cli.stores import open_store
from resultstore.core.attachments import suffix
from resultstore.core.filecopies import digest_of
from resultstore.core.text import printable
from resultstore.errors import FileChangedError
from resultstore.render.fitting import Layout
from resultstore.store import Store

_NOT_IN_A_NAME = re.compile(r"\W")
_KEY_LENGTH = 50  # Characters of up to four bytes each, in a file name of at most 255 bytes.


def files(
    trial: options.TrialArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="Save them here. Default: list them.")
    ] = None,
    key: Annotated[
        list[str] | None, typer.Option("--key", "-k", metavar="KEY", help="Only this key. May be repeated.")
    ] = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """List or save a trial's images, tables and other files."""
    opened = open_store(store)
    frame = opened.attachments(trial, key=key or None, experiment=experiment)
    if output is None:
        turns = [["position", "caption", "path", "media_type"]]
        layout = Layout(["experiment", "trial", "step"], ["key", "kind", "size"], turns)
        print_frame(frame, format, columns, wide, layout)
        return
    count, missing = _save(opened, frame, output)
    say(printable(f"Saved {count:,} file(s) in {output}"))
    if missing:
        raise typer.Exit(1)


def console(
    trial: options.TrialArgument,
    store: options.Store = None,
    experiment: options.Experiments = None,
    format: options.OutputFormat = Format.table,
) -> None:
    """Show what a trial printed."""
    frame = open_store(store).console(trial, experiment)
    if format is not Format.table:
        print_frame(frame, format)
    elif frame.empty:
        complain("This trial has no console lines. A logger keeps them with console=True.")
    else:
        for attempt, lines in frame.groupby("attempt")["line"]:
            if frame["attempt"].nunique() > 1:
                print(f"== Attempt {attempt!s} ==")
            print(printable("\n".join(lines), keep_lines=True))


def system(
    trial: options.TrialArgument,
    samples: Annotated[bool, typer.Option("--samples", help="List every sample, as CSV and JSON do.")] = False,
    store: options.Store = None,
    experiment: options.Experiments = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """Show a trial's use of CPU, memory, disk and GPUs."""
    frame = open_store(store).system(trial, experiment)
    if samples or format is not Format.table:
        print_frame(frame, format, columns, wide, Layout(asked=["logged_at", "key", "value"]))
    elif frame.empty:
        complain("This trial has no system samples. A logger takes its first after 10 seconds, unless system=False.")
    else:
        by_key = frame.groupby("key", sort=False)["value"]
        summary = by_key.agg(samples="count", min="min", mean="mean", max="max", last="last").reset_index()
        print_frame(summary, format, columns, wide, Layout(["key"], turns=[["mean", "max"]]))


def _save(store: Store, frame: pd.DataFrame, folder: Path) -> tuple[int, int]:
    """Returns how many were saved, and how many could not be.

    A reference's file is not copied: it may be huge, and a store that someone shared may name any path.
    """
    folder.mkdir(parents=True, exist_ok=True)
    stored = frame[frame["sha256"].notna()].to_dict("records")
    digits = len(str(max((int(row["step"]) for row in stored if pd.notna(row["step"])), default=0)))
    in_lists = {row["key"] for row in stored if row["position"]}
    taken: set[str] = set()
    missing = 0
    for row in stored:
        when = f"step{int(row['step']):0{digits}}" if pd.notna(row["step"]) else f"attempt{row['attempt']}"
        place = f"-{row['position']}" if row["key"] in in_lists else ""
        stem = f"{_NOT_IN_A_NAME.sub('_', row['key'])[-_KEY_LENGTH:]}-{when}{place}"
        try:
            _write_new(folder, stem, _suffix(row), store, row["sha256"], taken)
        except FileChangedError as error:
            missing += 1
            complain(f"Not saved: {row['key']}. {error}")
    for key, path in frame[frame["sha256"].isna()][["key", "path"]].drop_duplicates().itertuples(index=False):
        complain(printable(f"Not saved: {key} is only a reference to {path}"))
    return len(stored) - missing, missing


def _suffix(row: dict[Any, Any]) -> str:
    own = PurePath(row["path"]).suffix if isinstance(row["path"], str) else ""
    return own if re.fullmatch(r"\.[A-Za-z0-9]{1,12}", own) else suffix(row["media_type"])


def _write_new(folder: Path, stem: str, ending: str, store: Store, sha256: str, taken: set[str]) -> None:
    """Under the first name that is free, or that has these bytes from an earlier run of the command."""
    for number in itertools.count(1):
        path = folder / f"{stem}{f'~{number}' if number > 1 else ''}{ending}"
        if path.name.casefold() in taken:
            continue
        taken.add(path.name.casefold())
        if not os.path.lexists(path):
            store.save_attachment(sha256, path)
            return
        if path.is_file():
            with path.open("rb") as file:
                if digest_of(file)[1] == sha256:
                    return
