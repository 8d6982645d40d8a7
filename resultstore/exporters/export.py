"""Write a store's trials or results out, in a format that the destination's name or the caller gives."""

import os
from pathlib import Path
from typing import NamedTuple

from resultstore.db.permissions import Permissions
from resultstore.errors import InvalidValueError, not_found
from resultstore.exporters import folders, tables
from resultstore.query.filters import Where
from resultstore.query.selection import Names, as_names, find_metric
from resultstore.query.snapshot import Snapshot
from resultstore.query.tables.finding import Step
from resultstore.query.tables.listing import Asked, RowListing

FORMATS = (*tables.WRITERS, *folders.WRITERS)
STANDARD_OUTPUT = "-"

_TABLES = {"progress": tables.progress, "trials": tables.trials}
_SPELLINGS = {"ndjson": "jsonl", "pq": "parquet", "ray": "tune"}


class ExportReport(NamedTuple):
    """What an export wrote.

    Attributes:
        path: The file or folder, as an absolute path. None for standard output.
        format: The format's name, such as "csv" or "tensorboard".
        trials: The number of trials that were selected.
        rows: The number of rows written: one for each result, each trial, or each row of a table.
    """

    path: Path | None
    format: str
    trials: int
    rows: int


def export(
    snapshot: Snapshot,
    store: Path | None,
    permissions: Permissions,
    destination: str | os.PathLike[str],
    what: str,
    format: str | None,
    trial: Names,
    experiment: Names,
    where: Where,
    metrics: Names,
    table: str | None,
    step: Step,
) -> ExportReport:
    """Stream results from one snapshot. A file appears whole or not at all; a folder must be new or empty."""
    path = None if destination == STANDARD_OUTPUT else Path(os.path.abspath(os.path.expanduser(destination)))
    format = _format(format, path)
    if what not in _TABLES:
        raise InvalidValueError(f"what must be 'progress' or 'trials', not {what!r}.")
    if (table is None and step is not None) or (table is not None and what != "progress"):
        raise InvalidValueError("A table's rows are exported with `table` and `step`, and without `what`.")
    if format in folders.WRITERS and (what == "trials" or table is not None):
        asked = what if table is None else "rows"
        raise InvalidValueError(f"The {format} format holds results. Export {asked} as csv, jsonl or parquet.")
    if path is None and format not in ("csv", "jsonl", "json"):
        raise InvalidValueError(f"The {format} format cannot go to standard output. Give it a path.")
    if path and store and os.path.realpath(path) in [f"{store}{end}" for end in ("", "-wal", "-shm", ".lock")]:
        raise InvalidValueError(f"{path} belongs to the store. Export to another path.")
    if table is not None:
        listing = RowListing(snapshot.select(experiment, None, trial), Asked(table, step, where, metrics))
        count = tables.write(tables.logged_rows(listing), path, format, permissions)
        return ExportReport(path, format, len({one.trial_id for one in listing.rows.tables}), count)
    selection = snapshot.select(experiment, where, trial)
    keys = None if metrics is None else [find_metric(selection, key).name for key in as_names(metrics, "metric")]
    chosen = tables.Chosen.of(selection, keys)
    if path and format in folders.WRITERS:
        rows = folders.write(chosen, path, format, permissions)
    else:
        rows = tables.write(_TABLES[what](chosen), path, format, permissions)
    return ExportReport(path, format, len(chosen.trials), rows)


def _format(given: str | None, path: Path | None) -> str:
    name = (given or (path.suffix[1:] if path else "csv")).lower()
    name = _SPELLINGS.get(name, name)
    if name in FORMATS:
        return name
    if given:
        raise not_found("format", given, FORMATS, f"the export formats ({', '.join(FORMATS)})")
    raise InvalidValueError(
        f"The name {path and path.name!r} does not tell the format. "
        f"End it in .csv, .jsonl or .parquet, or give the format: {', '.join(FORMATS)}."
    )
