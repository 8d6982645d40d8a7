"""Trackio's projects: each a SQLite file, with the records that are still in the inbox beside it."""

import json
import logging
import math
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from msgspec import convert

from resultstore.core.rich.histogram import Histogram
from resultstore.core.values import plain_config, whole_number
from resultstore.importers.formats.trackio_inbox import Inbox, add_database, fragments_among
from resultstore.importers.parsers.databases import UNKNOWN, opened, rows_by
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.files import has_content, modified_at
from resultstore.importers.parsers.rich_values import attached, table_of, with_rich_values
from resultstore.importers.parsers.runs import Bookmark, Folder, LogMessage, Row, Run, iso_time
from resultstore.importers.parsers.system_and_console import EventBuilder, NumberedEvent

LOOKS_FOR = "Trackio projects (SQLite, inbox)"
TABLES = frozenset({"metrics"})

_OWN_KEY = re.compile(r"_[A-Z][a-z]+")
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_LEVELS = {"info": logging.INFO, "error": logging.ERROR}


class _Project:
    def __init__(self, conn: sqlite3.Connection, path: Path, source: Path) -> None:
        self.conn, self.path, self.source = conn, path, source
        if not {"run_name", "timestamp", "step", "metrics"} <= (columns := self._columns("metrics")):
            raise BadFileError(path, UNKNOWN)
        # Earlier releases know a run only by its name.
        self.owner = "run_id" if "run_id" in columns else "run_name"
        # An inbox is emptied in no order of its writers. Releases before it wrote local times, which can go back.
        self.order = "timestamp, rowid" if "log_id" in columns else "rowid"
        self.configs, self.alerts = self._by_run("configs"), self._by_run("alerts")
        query = f"SELECT {self.owner}, run_name, count(*), max(rowid) FROM metrics GROUP BY 1 ORDER BY min(rowid)"
        self.logged = {id: figures for id, *figures in conn.execute(query)}
        query = f"SELECT {self.owner}, count(*) FROM system_metrics GROUP BY 1"
        has_samples = self.owner in self._columns("system_metrics")
        self.sampled = {id: count for id, count in conn.execute(query)} if has_samples else {}

    def _samples(self, id: Any) -> Iterator[NumberedEvent]:
        builder = EventBuilder()
        query = f"SELECT timestamp, metrics FROM system_metrics WHERE {self.owner} = ? ORDER BY {self.order}"
        for time, text in self.conn.execute(query, [id]) if id in self.sampled else ():
            yield from builder.sampled(self._time(time), _object(text))

    def _columns(self, table: str) -> set[str]:
        return {row["name"] for row in self.conn.execute(f"PRAGMA table_info({table})")}

    def _by_run(self, table: str) -> defaultdict[Any, list[dict[str, Any]]]:
        return rows_by(self.conn, table, self.owner) if self.owner in self._columns(table) else defaultdict(list)

    def run(self, id: Any) -> Run:
        path, about = self.source, max(self.configs.get(id) or [{}], key=lambda row: str(row.get("created_at")))
        config = _object(about.get("config") or "{}")

        def rows(diagnostics: Diagnostics, _: Bookmark) -> Iterator[Row]:
            query = f"SELECT step, timestamp, metrics FROM metrics WHERE {self.owner} = ? ORDER BY {self.order}"
            for given, time, text in self.conn.execute(query, [id]):
                try:
                    logged, step = _object(text), convert(whole_number(given), int)
                except (ValueError, RecursionError):
                    diagnostics.skip(path, "has rows without a whole step or a JSON object, so those were left out.")
                    continue
                if values := with_rich_values(logged, self._rich, path, diagnostics):
                    yield Row(values, step, self._time(time), None, 0)

        name = self.logged[id][0] if id in self.logged else about.get("run_name")
        run = Run("Trackio", self.path.parent, [path], rows, f"{self.path.name}#{id}", str(name), self.path.stem)
        run.source_id = str(id) if self.owner == "run_id" else None
        run.config = plain_config({key: value for key, value in config.items() if not _OWN_KEY.fullmatch(key)})
        run.tags = {"group": str(config["_Group"])} if config.get("_Group") else {}
        run.started_at = self._time(began) if (began := config.get("_Created") or about.get("created_at")) else None
        alerts = sorted(map(self._alert, self.alerts[id]), key=lambda alert: alert.at)
        run.messages, run.summary = lambda _: alerts, (self.logged.get(id), self.sampled.get(id), len(alerts))
        run.system_and_console = lambda _: self._samples(id)
        return run

    def _alert(self, row: dict[str, Any]) -> LogMessage:
        text = ": ".join(str(row[part]) for part in ("title", "text") if row.get(part))
        level = _LEVELS.get(str(row.get("level")), logging.WARNING)
        return LogMessage(self._time(row.get("timestamp")), text, level, whole_number(row.get("step")), 0)

    def _time(self, text: object) -> int:
        """Earlier releases write local times, with no zone."""
        return iso_time(text, zone=None) or modified_at(self.source)

    def _rich(self, about: dict[str, Any]) -> Any:
        kind = about["_type"].removeprefix("trackio.")
        if "file_path" in about:
            name = convert(about["file_path"], str)
            return attached(self.path.parent / "media", name, about.get("caption"), kind if kind == "video" else None)
        if kind == "histogram":
            return Histogram.from_counts(*(convert(about.get(key), list[float]) for key in ("values", "bins")))
        if kind == "table":
            rows = convert(about.get("_value"), list[dict[str, Any]])
            return table_of([{key: self._cell(cell) for key, cell in row.items()} for row in rows])
        return about.get("_value") if kind == "markdown" else about

    def _cell(self, cell: Any) -> Any:
        return self._rich(cell) if type(cell) is dict and type(cell.get("_type")) is str else cell


class Finder:
    """A run is read from both its database and the inbox, through whichever it was found."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._inboxes: dict[Path, Inbox] = {}
        self._projects: dict[tuple[Path, str], _Project] = {}

    def database_runs(self, conn: sqlite3.Connection, path: Path, diagnostics: Diagnostics) -> Iterator[Run]:
        project, inbox = _Project(conn, path, path), path.parent / "inbox"
        if path.suffix == ".db" and path.stem in self._inbox(inbox, diagnostics).projects:
            project = self._joined(inbox, path.stem)
        for id in {**project.logged, **project.configs}:
            with diagnostics.guarding(path):
                yield project.run(id)

    def inbox_runs(self, folder: Folder, diagnostics: Diagnostics) -> Iterator[Run]:
        if names := {path.name for path in fragments_among(folder.path / name for name in folder.files)}:
            folder.take(names.__contains__)
            for project, id in self._inbox(folder.path.parent, diagnostics).runs[folder.path]:
                with diagnostics.guarding(folder.path.parent.parent / f"{project}.db"):
                    yield self._joined(folder.path.parent, project).run(id)

    def _inbox(self, path: Path, diagnostics: Diagnostics) -> Inbox:
        if path not in self._inboxes:
            self._inboxes[path] = Inbox(path, self._cleanup, diagnostics)
        return self._inboxes[path]

    def _joined(self, inbox: Path, name: str) -> _Project:
        if (inbox, name) not in self._projects:
            conn, path = self._inboxes[inbox].projects[name], inbox.parent / f"{name}.db"
            if has_database := has_content(path):
                # Opened after the inbox was read, so that no record is missed on its way from one to the other.
                add_database(conn, opened(path, self._cleanup))
            self._projects[inbox, name] = _Project(conn, path, path if has_database else inbox)
        return self._projects[inbox, name]


def _object(text: object) -> dict[str, Any]:
    loaded = json.loads(text) if isinstance(text, str | bytes) else None
    return convert(_with_numbers(loaded), dict[str, Any])


def _with_numbers(value: Any) -> Any:
    """Trackio writes NaN and the infinities as text."""
    if type(value) is dict:
        return {key: _with_numbers(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_with_numbers, value))
    return _NOT_FINITE.get(value, value) if type(value) is str else value
