"""Optuna's SQLite storage. Names and keys are those that the Optuna adapter logs."""

import json
import math
import sqlite3
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal

from msgspec import convert

from resultstore.core.statuses import ERROR, PENDING, RUNNING, TERMINATED
from resultstore.core.values import checked_step, flatten, plain_config
from resultstore.importers.parsers.databases import columns, rows_by, summaries
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.files import modified_at
from resultstore.importers.parsers.runs import Bookmark, Failure, Row, Run, microseconds
from resultstore.storage.names import OBJECTIVE_TAG, PRUNED_TAG

LOOKS_FOR = "Optuna studies (SQLite)"
TABLES = frozenset({"studies", "trials", "trial_params"})

_STATUSES = {"COMPLETE": TERMINATED, "PRUNED": TERMINATED, "FAIL": ERROR, "RUNNING": RUNNING, "WAITING": PENDING}
_NOT_FINITE = {"INF_POS": math.inf, "INF_NEG": -math.inf, "NAN": math.nan}
_MODES = {"MINIMIZE": "min", "MAXIMIZE": "max"}
# Earlier releases store local times. A file names only the release that created it, though others may add trials.
_FIRST_IN_UTC = 5
_READ_AS_LOCAL = (
    "was created by Optuna before 5, whose times have no zone, so all were read in this machine's. "
    "Those of trials that ran in another zone, or under Optuna 5 (which writes UTC), are off by the difference."
)
_READ_AS_UTC = (
    "has trials that start after the file was last written. If Optuna before 5 added them, their times are local "
    "ones that were read as UTC."
)


class _Storage:
    def __init__(self, conn: sqlite3.Connection, path: Path) -> None:
        self.conn, self.path = conn, path
        if not conn.execute("SELECT 1 FROM sqlite_master WHERE name = 'trial_intermediate_values'").fetchall():
            raise BadFileError(path, "was written by Optuna before 2.4. Run `optuna storage upgrade` on a copy.")
        (version,) = conn.execute("SELECT ifnull(max(0 + library_version), 0) FROM version_info").fetchone()
        self.zone = timezone.utc if version >= _FIRST_IN_UTC else None
        self.studies = {id: str(name) for id, name in conn.execute("SELECT study_id, study_name FROM studies")}
        self.of_study = rows_by(conn, "study_system_attributes", "study_id")
        self.directions = rows_by(conn, "study_directions", "study_id")
        self.reported = summaries(conn, "trial_intermediate_values", "trial_id", "intermediate_value")
        self.configs = rows_by(conn, "trial_params", "trial_id")
        self.values = rows_by(conn, "trial_values", "trial_id")
        self.of_user = rows_by(conn, "trial_user_attributes", "trial_id")
        self.of_system = rows_by(conn, "trial_system_attributes", "trial_id")

    def run(self, trial: dict[str, Any]) -> Run:
        id, number, state = columns(trial, trial_id=int, number=int, state=Literal[tuple(_STATUSES)])
        study = self.studies.get(trial["study_id"], self.path.stem)
        started_at, ended_at = map(self._time, columns(trial, datetime_start=str | None, datetime_complete=str | None))
        began = started_at or modified_at(self.path)

        def rows(_diagnostics: Diagnostics, _: Bookmark) -> Iterator[Row]:
            step = 0
            query = "SELECT * FROM trial_intermediate_values WHERE trial_id = ? ORDER BY step"
            for row in map(dict, self.conn.execute(query, [id])):
                step = checked_step(row["step"])
                yield Row({"intermediate_value": _number(row, "intermediate_value")}, step, began)
            if state not in ("RUNNING", "WAITING"):
                duration = {"duration_s": (ended_at - started_at) / 1e6} if started_at and ended_at else {}
                outcome = {"state": state, **self._objectives(trial), **duration}
                attributes = _attributes(self.of_user[id])
                yield Row(outcome | flatten({"user_attrs": attributes} if attributes else {}), step, ended_at or began)

        run = Run("Optuna", self.path.parent, [self.path], rows, f"{study}#{number}")
        run.name, run.experiment, run.status = f"trial_{number}", study, _STATUSES[state]
        run.config = plain_config(dict(map(_config_item, self.configs[id])))
        run.started_at, run.ended_at = began, ended_at
        run.summary = self.reported.get(id), self._objectives(trial), self.of_user[id]
        run.tags = self._objective_tag(trial["study_id"]) | (PRUNED_TAG if state == "PRUNED" else {})
        if state == "FAIL" and (reason := _attributes(self.of_system[id]).get("fail_reason")):
            run.failures = [Failure(ended_at or began, None, str(reason), None)]
        return run

    def _objectives(self, trial: dict[str, Any]) -> dict[str, float]:
        """A pruned trial has a value too, but Optuna never picks it as the best."""
        if trial["state"] != "COMPLETE":
            return {}
        values = sorted(self.values[trial["trial_id"]], key=lambda row: columns(row, objective=int))
        names = self._metric_names(trial["study_id"], len(values))
        return {name: _number(row, "value") for name, row in zip(names, values, strict=False)}

    def _metric_names(self, study_id: int, count: int) -> list[str]:
        unnamed = ["value"] if count == 1 else [f"values/{objective}" for objective in range(count)]
        return convert(_attributes(self.of_study[study_id]).get("study:metric_names") or unnamed, list[str])

    def _objective_tag(self, study_id: int) -> dict[str, str | None]:
        directions = self.directions[study_id]
        mode = next((_MODES.get(row.get("direction", "")) for row in directions if row.get("objective") == 0), None)
        return {OBJECTIVE_TAG: f"{self._metric_names(study_id, len(directions))[0]}:{mode}"} if mode else {}

    def _time(self, text: str | None) -> int | None:
        return microseconds(datetime.fromisoformat(text).replace(tzinfo=self.zone).timestamp()) if text else None


def database_runs(conn: sqlite3.Connection, path: Path, diagnostics: Diagnostics) -> Iterator[Run]:
    # Read first, so that a trial that ends meanwhile is not seen as complete and without its value.
    trials = conn.execute("SELECT * FROM trials ORDER BY study_id, number").fetchall()
    storage = _Storage(conn, path)
    written_at = max(modified_at(part) for part in (path, Path(f"{path}-wal")) if part.exists())
    for trial in trials:
        with diagnostics.guarding(path):
            run = storage.run(dict(trial))
            if storage.zone is None:
                diagnostics.note(path, _READ_AS_LOCAL)
            elif (run.started_at or 0) > written_at + 60 * 10**6:
                diagnostics.note(path, _READ_AS_UTC)
            yield run


def _attributes(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: json.loads(text) for key, text in (columns(row, key=str, value_json=str) for row in rows)}


def _number(row: dict[str, Any], column: str) -> float:
    given = convert(row.get(column), float | None)
    return _NOT_FINITE.get(row.get(f"{column}_type", ""), math.nan if given is None else given)


def _config_item(row: dict[str, Any]) -> tuple[str, Any]:
    """Every value is stored as a float; a categorical one, as its place among the choices."""
    key, value, text = columns(row, param_name=str, param_value=float, distribution_json=str)
    distribution = convert(json.loads(text), dict)
    if choices := convert(distribution.get("attributes", distribution), dict).get("choices"):
        return key, convert(choices, list)[range(len(convert(choices, list))).index(value)]
    kind = str(distribution.get("name") or distribution.get("type"))
    return key, int(value) if kind.lower().startswith("int") else value
