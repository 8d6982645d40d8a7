"""DVCLive's folder: a table for each metric, `params.yaml`, `metrics.json`, images and plots."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import convert

from resultstore.core.values import flatten, whole_number
from resultstore.importers.parsers import files
from resultstore.importers.parsers.cells import MISSING
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.key_lists import Entry, rows_by_step
from resultstore.importers.parsers.rich_values import attached, inside, or_missing, table_of
from resultstore.importers.parsers.runs import Folder, Row, Run, microseconds
from resultstore.importers.parsers.tables import Table

LOOKS_FOR = "DVCLive folders"


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    path = folder.path
    if folder.named or (home := _home_of_metrics(folder)) is None:
        return []
    tables = _below(home, "*.tsv")
    summary = next((one for one in (path / "metrics.json", Path(f"{path}.json")) if one.is_file()), None)
    images = _below(path / "plots/images", "*") or _below(path / "images", "*")
    plots = _below(path / "plots/custom", "*.json") | _below(path / "plots/sklearn", "*.json")
    folder.take(("plots", "scalars", "images", "static", "artifacts").__contains__, folders=True)
    folder.take(lambda name: name in ("metrics.json", "dvc.yaml"))
    if home == path:
        folder.take_all()

    def rows(diagnostics: Diagnostics, _: object) -> Iterator[Row]:
        # Read before the tables, which are written first and so have every key that the summary got from them.
        last = _summary(run, summary, diagnostics)
        series: defaultdict[str, list[Entry]] = defaultdict(list)
        for key, table in tables.items():
            with diagnostics.guarding(table):
                series[key] += _entries(table, diagnostics)
        last = {key: value for key, value in last.items() if key not in tables and key != "step"}
        for key, image in sorted(images.items(), key=lambda item: (len(item[0]), item[0])):
            read = partial(or_missing, partial(attached, path, str(image.relative_to(path))), path, diagnostics)
            name, _, step = key.rpartition("/")
            if name and step.isascii() and step.isdigit() and len(step) < 16:
                series[f"images/{name}"].append(Entry(int(step), files.modified_at(image), read))
            else:
                last[f"images/{key}"] = read()
        for key, plot in plots.items():
            with diagnostics.guarding(plot):
                last[f"plots/{key}"] = or_missing(partial(_plot, path, plot), path, diagnostics)
        ends = [entries[-1] for entries in series.values() if entries]
        at = max((end.at for end in ends), default=files.modified_at(summary or path))
        kept = {key: value for key, value in last.items() if value is not MISSING}
        run.latest = Row(kept, max((end.step for end in ends), default=0), at)
        yield from rows_by_step(series)

    run: Run = Run("DVCLive", path, list(tables.values()), rows)
    run.companions = [*filter(None, [summary]), *images.values(), *plots.values()]
    if files.has_content(path / "params.yaml"):
        run.config = files.read_config(path / "params.yaml", diagnostics)
    folder.has_run = True
    return [run]


def _home_of_metrics(folder: Folder) -> Path | None:
    """Release 1 keeps the tables in `plots/metrics`; earlier ones, in `scalars` or the folder, beside a summary."""
    path = folder.path
    homes = [path / "plots/metrics"] if "plots" in folder.folders else []
    if Path(f"{path}.json").is_file():
        homes.append(path / "scalars" if "scalars" in folder.folders else path)
    for home in homes:
        if (table := next(filter(files.has_content, home.rglob("*.tsv")), None)) and _is_metric(table):
            return home
    return path / "plots/metrics" if path.name == "dvclive" and "metrics.json" in folder.files else None


def _is_metric(path: Path) -> bool:
    try:
        return "step" in (table := Table(path)).names and _column_of_values(table) is not None
    except BadFileError:
        return False


def _below(folder: Path, pattern: str) -> dict[str, Path]:
    """A key with slashes is a file in subfolders."""
    found = (path for path in sorted(folder.rglob(pattern)) if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in found}


def _summary(run: Run, path: Path | None, diagnostics: Diagnostics) -> dict[str, Any]:
    """DVCLive rewrites the summary at every step, so a failure to read it marks the run as partial."""
    if path is None:
        return {}
    with diagnostics.guarding(path):
        return flatten(convert(files.read_json(path), dict[str, Any]))
    run.is_partial = True
    return {}


def _entries(path: Path, diagnostics: Diagnostics) -> Iterator[Entry]:
    table, modified_at = Table(path), files.modified_at(path)
    if not table.names:
        return
    if "step" not in table.names:
        raise BadFileError(path, "has no column 'step', as DVCLive's tables do.")
    if (column := _column_of_values(table)) is None:
        raise BadFileError(path, f"has no column {path.stem!r}, as DVCLive's table of that name does.")
    for line, record in table.records(diagnostics):
        if (step := whole_number(record.get("step") or 0)) is None:
            diagnostics.skip(path, "its step is no whole number.", line)
        elif isinstance(record.get("timestamp"), str):
            diagnostics.skip(path, "its timestamp is no number.", line)
        elif column in record:
            yield Entry(step, microseconds(record.get("timestamp"), 1000) or modified_at, record[column])


def _column_of_values(table: Table) -> str | None:
    """The column named after the file, wherever a spreadsheet has put it; else the only other column."""
    others = [name for name in table.names if name not in ("timestamp", "step")]
    return table.path.stem if table.path.stem in others else others[0] if len(others) == 1 else None


def _plot(folder: Path, path: Path) -> Any:
    """A list of points, which scikit-learn's plots have under one key."""
    points = files.read_json(inside(folder, str(path.relative_to(folder))))
    return table_of(next(iter(points.values()), None) if isinstance(points, dict) else points)
