"""Trackio's `inbox/<writer>/<number>.jsonl`, which it writes on network mounts and later moves into its databases."""

import itertools
import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, ValidationError, convert

from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.jsonlines import json_records

_FRAGMENT = re.compile(r"\d{8}\.jsonl")
# As in Trackio's database, less what we do not read. A record that is in both places has one id.
_COLUMNS = {
    "metrics": ("log_id", "step", "metrics"),
    "system_metrics": ("log_id", "metrics"),
    "alerts": ("alert_id", "step", "title", "text", "level"),
    "configs": ("id", "config", "created_at"),
}


class _Record(Struct):
    v: Literal[1]
    kind: Literal["metric", "system_metric", "alert"]
    project: str
    run: str
    run_id: str | None = None
    metrics: dict[str, Any] = {}
    config: dict[str, Any] | None = None


class Inbox:
    """Holds each project's records in a temporary database, which spills to disk."""

    def __init__(self, path: Path, cleanup: ExitStack, diagnostics: Diagnostics) -> None:
        self.projects: defaultdict[str, sqlite3.Connection] = defaultdict(lambda: _new_database(cleanup))
        self.runs: defaultdict[Path, dict[tuple[str, str], None]] = defaultdict(dict)  # Each writer's projects and ids.
        writers = (fragments_among(sorted(writer.glob("*.jsonl"))) for writer in sorted(path.glob("*")))
        for fragment in itertools.chain.from_iterable(writers):
            with diagnostics.guarding(fragment), suppress(FileNotFoundError):  # Moved into the database meanwhile.
                for line, given in json_records(fragment, diagnostics):
                    try:
                        self._add(fragment.parent, convert(given, _Record), given)
                    except (ValidationError, ValueError, OverflowError, sqlite3.Error):
                        diagnostics.skip(fragment, "no record of Trackio's inbox, in version 1 of its format.", line)

    def _add(self, writer: Path, record: _Record, given: dict[str, Any]) -> None:
        project = re.sub(r"[^\w-]", "", record.project) or "default"  # As Trackio names the project's file.
        conn, id = self.projects[project], record.run_id or record.run
        row = given | {"run_id": id, "run_name": record.run, "metrics": json.dumps(_without_traces(record.metrics))}
        _insert(conn, f"{record.kind}s", row)
        if record.config:
            _insert(conn, "configs", row | {"config": json.dumps(record.config), "created_at": row.get("timestamp")})
        if record.kind == "metric":
            self.runs[writer][project, id] = None


def fragments_among(paths: Iterable[Path]) -> list[Path]:
    """Of one folder's files. Any that is whole shows that the folder is a writer's."""
    numbered = [path for path in paths if _FRAGMENT.fullmatch(path.name) and path.is_file()]
    for path in numbered:
        with suppress(OSError, BadFileError):
            for _, first in json_records(path, Diagnostics()):
                return numbered if {"v", "kind", "project", "run"} <= first.keys() else []
    return []


def add_database(conn: sqlite3.Connection, database: sqlite3.Connection) -> None:
    """Add the rows of a project's own database to those of its inbox."""
    for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
        for row in map(dict, database.execute(f"SELECT * FROM {table} ORDER BY rowid")) if table in _COLUMNS else ():
            _insert(conn, table, {"run_id": row.get("run_name")} | row)


def _new_database(cleanup: ExitStack) -> sqlite3.Connection:
    conn = cleanup.enter_context(closing(sqlite3.connect("")))
    conn.row_factory = sqlite3.Row
    for table, (id, *columns) in _COLUMNS.items():
        conn.execute(f"CREATE TABLE {table} (run_id, run_name, timestamp, {id} UNIQUE, {', '.join(columns)})")
        conn.execute(f"CREATE INDEX {table}_by_run ON {table} (run_id)")
    return conn


def _insert(conn: sqlite3.Connection, table: str, row: dict[str, Any]) -> None:
    values = [row.get(column) for column in ("run_id", "run_name", "timestamp", *_COLUMNS[table])]
    conn.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(values))})", values)


def _without_traces(metrics: dict[str, Any]) -> dict[str, Any]:
    """The database keeps them in a table of their own."""

    def is_trace(value: Any) -> bool:
        return type(value) is dict and value.get("_type") == "trackio.trace"

    kept: dict[str, Any] = {}
    for key, value in metrics.items():
        if type(value) is list and any(map(is_trace, value)):
            kept |= {key: rest} if (rest := [one for one in value if not is_trace(one)]) else {}
        elif not is_trace(value):
            kept[key] = value
    return kept
