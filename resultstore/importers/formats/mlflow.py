"""MLflow's tracking data: the `mlruns` folder, and the SQLite database."""

import math
import re
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from resultstore.core.statuses import ERROR, INTERRUPTED, PENDING, RUNNING, TERMINATED
from resultstore.core.values import plain_config, whole_number
from resultstore.importers.parsers import files
from resultstore.importers.parsers.cells import cell_value, printed_value
from resultstore.importers.parsers.databases import columns, summaries
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.points import Point, point_rows
from resultstore.importers.parsers.runs import Bookmark, Folder, Position, Row, Run, microseconds

LOOKS_FOR = "MLflow runs (mlruns, or its SQLite file)"
TABLES = frozenset({"experiments", "runs", "metrics", "params", "tags"})

_NAMED = {"RUNNING": RUNNING, "SCHEDULED": PENDING, "FINISHED": TERMINATED, "FAILED": ERROR, "KILLED": INTERRUPTED}
_STATUSES = _NAMED | dict(zip("12345", _NAMED.values(), strict=True))
_RUN_ID = re.compile("[0-9a-f]{32}")
_META = "meta.yaml"
_NO_STEP = "has a step that is no whole number up to 2**53."


def find(experiments: dict[Path, object], folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    """`experiments` caches the name of each experiment found so far, by its folder."""
    path = folder.path
    if _RUN_ID.fullmatch(path.name):
        folder.take("artifacts".__eq__, folders=True)  # They stay in `mlruns` when the runs are in a database.
    if _META not in folder.files:
        return []
    with diagnostics.guarding(path / _META):
        meta = files.read_yaml(path / _META)
        if isinstance(meta, dict) and meta.keys() & {"run_uuid", "run_id"} and "start_time" in meta:
            folder.take_all()
            if path.parent not in experiments and (path.parent / _META).is_file():
                experiments[path.parent] = files.read_config(path.parent / _META, diagnostics).get("name")
            return [_folder_run(path, meta, experiments.get(path.parent), diagnostics)]
        if isinstance(meta, dict) and meta.keys() & {"model_id", "request_id", "trace_id"}:
            folder.take_all()
    return []


def _folder_run(path: Path, meta: dict[str, Any], experiment: object, diagnostics: Diagnostics) -> Run:
    metrics = _by_key(path / "metrics")

    def points(diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Point]:
        for key, source in metrics.items():
            with diagnostics.guarding(source):
                yield from _file_points(source, key, diagnostics, bookmark.position(source))

    def texts(name: str) -> dict[str, str]:
        found = {}
        for key, source in _by_key(path / name).items():
            with diagnostics.guarding(source):
                found[key] = files.text_of(source)
        return found

    run = _run(path, path.name, meta, texts("params"), texts("tags"), points)
    run.sources, run.experiment = list(metrics.values()), str(experiment or run.experiment)
    return run


def _by_key(folder: Path) -> dict[str, Path]:
    """A key with slashes is a file in subfolders."""
    found = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != ".DS_Store")
    return {path.relative_to(folder).as_posix(): path for path in found}


def _file_points(path: Path, key: str, diagnostics: Diagnostics, position: Position) -> Iterator[Point]:
    """A line is the time, the value, and since MLflow 1.0 the step."""
    for number, line in enumerate(files.lines(path, diagnostics, position), position.line + 1):
        if not (parts := line.split()):
            continue
        time, value, step = map(cell_value, [*parts, "0"][:3]) if len(parts) > 1 else (None, None, None)
        if len(parts) < 3 and not line.endswith("\n"):
            diagnostics.skip(path, files.TORN, number)
        elif not isinstance(time, int | float) or not isinstance(value, int | float):
            diagnostics.skip(path, "not `time value step`." if line.endswith("\n") else files.TORN, number)
        elif (whole := whole_number(step)) is None:
            diagnostics.skip(path, _NO_STEP, number)
        else:
            yield Point(key, float(value), whole, microseconds(time, 1000) or files.modified_at(path))


def database_runs(conn: sqlite3.Connection, path: Path, diagnostics: Diagnostics) -> Iterator[Run]:
    experiments = {id: name for id, name in conn.execute("SELECT experiment_id, name FROM experiments")}
    configs, tags = (_texts(conn, table) for table in ("params", "tags"))
    modified_at, logged = files.modified_at(path), summaries(conn, "metrics", "run_uuid", "value")

    def points(run_id: str, diagnostics: Diagnostics, _: Bookmark) -> Iterator[Point]:
        for row in map(dict, conn.execute("SELECT * FROM metrics WHERE run_uuid = ? ORDER BY rowid", [run_id])):
            key, given, time = columns(row, key=str, value=float | None, timestamp=Any)
            value = math.nan if row.get("is_nan") or given is None else given
            # MLflow stores an infinity as the largest float.
            value *= math.inf if abs(value) == sys.float_info.max else 1
            if (step := whole_number(row.get("step") or 0)) is None:
                diagnostics.skip(path, f"{key!r} {_NO_STEP}")
            else:
                yield Point(key, value, step, microseconds(time, 1000) or modified_at)

    for meta in map(dict, conn.execute("SELECT * FROM runs ORDER BY start_time, run_uuid").fetchall()):
        run_id = str(meta["run_uuid"])
        with diagnostics.guarding(path):
            run = _run(path.parent, run_id, meta, configs[run_id], tags[run_id], partial(points, run_id))
            run.key, run.sources, run.summary = run_id, [path], logged.get(run_id, [])
            run.experiment = str(experiments.get(meta.get("experiment_id")) or path.stem)
            yield run


def _texts(conn: sqlite3.Connection, table: str) -> dict[str, dict[str, str]]:
    found: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for run_id, key, value in conn.execute(f"SELECT run_uuid, key, value FROM {table} WHERE value NOT NULL"):
        found[run_id][str(key)] = str(value)
    return found


def _run(
    folder: Path,
    run_id: str,
    meta: Mapping[str, Any],
    printed: dict[str, str],
    tags: dict[str, str],
    points: Callable[[Diagnostics, Bookmark], Iterator[Point]],
) -> Run:
    def rows(diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Row]:
        return point_rows(points(diagnostics, bookmark), folder, diagnostics, bookmark, by_time=True)

    deleted = {"mlflow.lifecycle_stage": "deleted"} if meta.get("lifecycle_stage") == "deleted" else {}
    return Run(
        "MLflow",
        folder,
        [],
        rows,
        name=str(tags.get("mlflow.runName") or meta.get("run_name") or meta.get("name") or run_id),
        source_id=run_id,
        config=plain_config({key: printed_value(text) for key, text in sorted(printed.items())}),
        status=_STATUSES.get(str(meta.get("status")), TERMINATED),
        started_at=microseconds(meta.get("start_time"), 1000),
        ended_at=microseconds(meta.get("end_time"), 1000),
        tags={**tags, **deleted},
    )
