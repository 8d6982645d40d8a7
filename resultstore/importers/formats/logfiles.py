"""Runs that are one file of rows: a table, JSON Lines or ASCII tables.

That covers baselines, Stable-Baselines3, Spinning Up, Lightning, Keras, Ultralytics and hand-written loggers.
"""

import itertools
import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from resultstore.core.values import flatten
from resultstore.importers.formats.gym_monitor import is_monitor
from resultstore.importers.parsers import files
from resultstore.importers.parsers.ascii_tables import ascii_table_records
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.jsonlines import json_records
from resultstore.importers.parsers.records import STEP_KEYS, plain_name, rows_of
from resultstore.importers.parsers.runs import Bookmark, Folder, Row, Run
from resultstore.importers.parsers.several_runs import split
from resultstore.importers.parsers.tables import Record, RecordReader, Table
from resultstore.importers.parsers.totals import without_totals

LOOKS_FOR = "CSV, TSV and JSON Lines files; progress.txt; log.txt with boxed tables"

_TABLE_SUFFIXES, _LINES_SUFFIXES, _TEXT_SUFFIXES = (".csv", ".tsv"), (".jsonl", ".ndjson"), (".txt", ".log")
_PROGRESS = ("progress.json", "progress.csv", "progress.txt")
# A file with a name that only means "log" holds its folder's main run.
_GENERIC_NAME = re.compile(r"(?:(?:train|training|history|logs?|metrics|results?|progress|stats|scalars)[-_. ]?)+")
_IDS = frozenset({"id", "run_id", "trial_id", "experiment_id", "uuid", "hash", "commit"})
_SAMPLED_ROWS = 100


class _Kind(NamedTuple):
    format: str
    records: RecordReader


def _table_records(path: Path, diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Record]:
    return Table(path).records(diagnostics, lambda name: plain_name(name) in _IDS, bookmark)


# From the most exact: JSON says which values are text, and an ASCII table rounds.
_JSON_LINES, _TABLE, _ASCII_TABLES = _KINDS = (
    _Kind("JSON Lines", partial(without_totals, json_records)),
    _Kind("table", partial(without_totals, _table_records)),
    _Kind("boxed tables", ascii_table_records),
)


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    """A run for each table and JSON Lines file but for copies, and for the side tables of a known tool's run."""
    logs: dict[Path, _Kind] = {}
    for name in folder.files:
        with diagnostics.guarding(folder.path / name):
            if not is_monitor(name) and (kind := _kind_of(folder.path / name, folder.named)):
                logs[folder.path / name] = kind
    folder.take(lambda name: folder.path / name in logs)
    if not logs:
        return [] if folder.has_run else _unstarted(folder, diagnostics)
    config = files.config_in(folder.path, diagnostics)
    runs: list[Run] = []
    stems: set[str] = set()
    is_tools = folder.has_run
    for path in sorted(logs, key=lambda path: (path.name not in _PROGRESS, _KINDS.index(logs[path]), path.name)):
        is_copy = path.stem in stems
        stems.add(path.stem)
        if is_copy and path.name in _PROGRESS:
            continue
        if is_tools or is_copy:
            diagnostics.passed_over(path)
            continue
        is_main_run = not folder.has_run and bool(_GENERIC_NAME.fullmatch(path.stem.lower()))
        with diagnostics.guarding(path):
            runs += split(_run(path, logs[path], config, own_name=not is_main_run), logs[path].records, diagnostics)
        if is_main_run:
            folder.has_run, is_tools = True, path.name in _PROGRESS or bool(config)
    if folder.path / "progress.txt" in logs:
        for path in folder.take(lambda name: name.endswith(".txt") and name != "log.txt"):
            diagnostics.passed_over(path)
    if "progress" in stems:
        folder.take("tb".__eq__, folders=True)  # Where baselines puts its TensorBoard copy.
    return runs


def find_ascii_tables(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    """Runs from text logs of ASCII tables, in folders that have no more exact log."""
    runs = []
    for path in folder.take(lambda name: folder.named or name.lower().endswith(_TEXT_SUFFIXES)):
        is_main_run = bool(_GENERIC_NAME.fullmatch(path.stem.lower()))
        if folder.has_run or is_monitor(path.name):
            folder.files.append(path.name)
            continue
        with diagnostics.guarding(path):
            if (folder.named or is_main_run or path.suffix == ".log") and _has_ascii_table(path):
                runs.append(_run(path, _ASCII_TABLES, files.config_in(folder.path, diagnostics), not is_main_run))
                folder.has_run = is_main_run
    return runs


def _unstarted(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    """A run whose progress file is still empty, unless something else in the folder may have its results."""
    empty = [folder.path / name for name in _PROGRESS if name in folder.files]
    if not empty or any(map(files.has_content, empty)) or any("tfevents" in name for name in folder.files):
        return []
    if any(_has_lines(folder.path / name, 3) for name in filter(is_monitor, folder.files)):
        return []
    if "log.txt" in folder.files and _has_ascii_table(folder.path / "log.txt"):
        return []
    folder.has_run = True
    return [_run(empty[0], _TABLE, files.config_in(folder.path, diagnostics), own_name=False)]


def _has_lines(path: Path, count: int) -> bool:
    filled = (line for line in files.lines(path, Diagnostics()) if line.strip())
    return any(itertools.islice(filled, count - 1, None))


def _has_ascii_table(path: Path) -> bool:
    return next(ascii_table_records(path, Diagnostics()), None) is not None


def _kind_of(path: Path, named: bool) -> _Kind | None:
    """None for a file that is no log of rows. Raises if the file is named like a log but is none."""
    suffix, is_generic = path.suffix.lower(), bool(_GENERIC_NAME.fullmatch(path.stem.lower()))
    is_table = suffix in _TABLE_SUFFIXES or path.name == "progress.txt"
    is_lines = suffix in _LINES_SUFFIXES or path.name == "progress.json"
    may_be_log = named or suffix == ".json" or suffix == ".log" or (suffix == ".txt" and is_generic)
    if not (is_table or is_lines or may_be_log) or "tfevents" in path.name or not files.has_content(path):
        return None
    if is_table or is_lines:
        return _checked(path, _TABLE if is_table else _JSON_LINES)
    if named and suffix in (".xls", ".xlsx", ".ods", ".gz", ".zip", ".parquet", ".pkl"):
        raise BadFileError(path, "not a text file. Unpack it, or save it as CSV.")
    try:
        return _by_content(path, named, is_generic)
    except BadFileError:
        if named:
            raise
        return None


def _by_content(path: Path, named: bool, is_generic: bool) -> _Kind | None:
    start = files.first_line(path)
    if path.suffix.lower() == ".json" or start.startswith("{"):
        if named or (is_generic and start.startswith("[")):
            return _checked(path, _JSON_LINES)
        # A config file is one object too, but on many lines or on only one.
        return _checked(path, _JSON_LINES) if _is_object(start) and (is_generic or _has_lines(path, 2)) else None
    if _has_ascii_table(path):
        return None
    if named or any(plain_name(name) in STEP_KEYS for name in Table(path).names):
        return _checked(path, _TABLE)
    return None


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _checked(path: Path, kind: _Kind) -> _Kind:
    has_rows = False
    for _, values in itertools.islice(kind.records(path, Diagnostics(), Bookmark()), _SAMPLED_ROWS):
        if _has_number(values):
            return kind
        has_rows = True
    if has_rows:
        reason = f"holds no number in its first {_SAMPLED_ROWS} rows. Check how its numbers are written."
        raise BadFileError(path, reason)
    return kind


def _has_number(record: dict[str, Any]) -> bool:
    try:
        return any(type(value) in (int, float) for value in flatten(record).values())
    except ValueError:
        return True  # Past a limit, which reading it will report.


def _run(path: Path, kind: _Kind, config: dict[str, Any], own_name: bool) -> Run:
    def rows(diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Row]:
        return rows_of(kind.records(path, diagnostics, bookmark), path, diagnostics, bookmark)

    if path.name == "progress.txt":
        # Spinning Up saves its logger object in the config.
        config = {key: value for key, value in config.items() if key != "logger"}
    run = Run(kind.format, path.parent, [path], rows, config=config)
    if own_name:
        run.key, run.name, run.experiment = path.name, path.stem, path.parent.name or run.experiment
    return run
