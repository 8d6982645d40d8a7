"""Ray Tune and RLlib: a folder for each trial, beside the experiment's state files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from resultstore.core.constants import EXTRAS_FILE
from resultstore.core.statuses import ERROR, PAUSED, PENDING, RUNNING, TERMINATED
from resultstore.core.text import printable
from resultstore.core.values import failure_in, flatten, plain_config
from resultstore.importers.formats.tune import extras
from resultstore.importers.formats.tune.experiment_state import (
    ExperimentState,
    TrialState,
    read_state,
    time_of,
    zone_of,
)
from resultstore.importers.parsers import files
from resultstore.importers.parsers.cells import MISSING, cell_value
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.jsonlines import json_records
from resultstore.importers.parsers.records import plain_name, rows_of
from resultstore.importers.parsers.runs import Bookmark, Failure, Folder, Row, Run
from resultstore.importers.parsers.tables import Record, Table
from resultstore.storage.names import CONFIG_PREFIX, ERROR_FILE

LOOKS_FOR = "Ray Tune trials (result.json, progress.csv, experiment_state*.json)"
RESULT_FILE, PROGRESS_FILE, PARAMS_FILE = "result.json", "progress.csv", "params.json"

_TEXT_KEYS = frozenset({"trial_id", "experiment_id", "experiment_tag", "hostname", "node_ip", "date"})
_FAILURE_START = re.compile(r"^(?=Failure # \d+ \(occurred at )", re.MULTILINE)
_OCCURRED = re.compile(r"Failure # \d+ \(occurred at ([^)]*)\)\n*")
_RAISED = re.compile(r"^(?:\w+\.)*([A-Z]\w*(?:Error|Exception|Exit|Interrupt))(?::|$)", re.MULTILINE)


class Finder:
    """Caches the state of each experiment being searched, so that its files are read once for all its trials."""

    def __init__(self) -> None:
        self._states: dict[Path, ExperimentState] = {}

    def __call__(self, folder: Folder, diagnostics: Diagnostics) -> list[Run]:
        path = folder.path
        self._states = {place: state for place, state in self._states.items() if place in path.parents}
        if folder.take(lambda name: name.startswith("experiment_state") and name.endswith(".json")):
            self._states[path] = read_state(path, diagnostics)
            _report_absent_trials(self._states[path], folder, diagnostics)
        if not {RESULT_FILE, PROGRESS_FILE, PARAMS_FILE, ERROR_FILE}.intersection(folder.files):
            return []
        if path.parent not in self._states:
            self._states[path.parent] = read_state(path.parent, diagnostics)
        state = self._states[path.parent]
        if not _is_trial(folder, state):
            return []
        run = _run(path, state, diagnostics)
        if (path / PARAMS_FILE).is_file() or path.name in state.by_folder:
            # What else is in there, checkpoints and other loggers' files, repeats this run.
            folder.files.clear()
            folder.take(lambda name: not (path / name / PARAMS_FILE).is_file(), folders=True)
        folder.take(lambda name: name in (RESULT_FILE, PROGRESS_FILE) or "tfevents" in name)
        folder.has_run = True
        return [run]


def _is_trial(folder: Folder, state: ExperimentState) -> bool:
    """Other tools use these file names too."""
    path = folder.path
    known = path.name in state.by_folder
    if (path / RESULT_FILE).is_file() and (known or (path / PARAMS_FILE).is_file()):
        return True
    if (path / RESULT_FILE).is_file() or (path / PROGRESS_FILE).is_file():
        return known or "training_iteration" in _first_values(path)
    only_events = any("tfevents" in name for name in folder.files) and ERROR_FILE not in folder.files
    return not only_events and (known or {PARAMS_FILE, ERROR_FILE}.issubset(folder.files))


def _source(folder: Path) -> Path | None:
    return next((folder / name for name in (RESULT_FILE, PROGRESS_FILE) if files.has_content(folder / name)), None)


def _records(source: Path, launched: dict[str, Any], diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Record]:
    if source.name == RESULT_FILE:
        return json_records(source, diagnostics, bookmark)
    return _csv_records(source, launched, diagnostics, bookmark)


def _first_values(folder: Path) -> dict[str, Any]:
    with Diagnostics().guarding(folder):
        if source := _source(folder):
            return next(_records(source, {}, Diagnostics(), Bookmark()), (0, {}))[1]
    return {}


def _report_absent_trials(state: ExperimentState, folder: Folder, diagnostics: Diagnostics) -> None:
    absent = {name: trial for name, trial in state.by_folder.items() if not (folder.path / name).is_dir()}
    if not absent or not state.path:
        return
    renamed = {_first_values(folder.path / name).get("trial_id") for name in set(folder.folders) - set(state.by_folder)}
    for name, trial in absent.items():
        if trial.trial_id not in renamed and trial.status != PENDING:
            reason = "a state file names this trial, but its folder is not here."
            diagnostics.skip(folder.path / name.lstrip("/"), reason)


def _run(folder: Path, state: ExperimentState, diagnostics: Diagnostics) -> Run:
    source, first = _source(folder), _first_values(folder)
    own_id = None if first.get("trial_id") is None else str(first["trial_id"])
    trial = state.trial(folder.name, own_id)
    launched = _launch_config(folder, trial, diagnostics)

    def rows(diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Row]:
        if not source:
            return
        last, records = None, _records(source, launched, diagnostics, bookmark)
        for last in rows_of(records, source, diagnostics, bookmark, ("training_iteration", "step")):
            # A result's config can lack keys that the trial was launched with.
            yield last if last.config is None else last._replace(config={**launched, **last.config})
        if last:
            bookmark.kept["last"] = last.at, last.values.get("done") is True, "timestamp" in last.values
        if "last" in bookmark.kept:
            update_status(*bookmark.kept["last"])

    def update_status(last_at: int, is_done: bool, is_timed: bool) -> None:
        """A state file is written now and then, so a result can be newer."""
        if is_done and run.status != ERROR:
            run.status = TERMINATED
        elif run.status == PENDING:
            run.status = PAUSED
        elif trial.status is None and run.failures and last_at > run.failures[-1].at + 10**6:
            run.status = TERMINATED if is_timed else ERROR

    run = Run("Ray Tune", folder, [source] if source else [], rows, config=launched, driver=state.driver)
    run.source_id, run.started_at = trial.trial_id or own_id, trial.started_at
    if (folder / EXTRAS_FILE).is_file():
        with diagnostics.guarding(folder / EXTRAS_FILE):
            return extras.restored(run)
    timestamp = first.get("timestamp")
    zone = zone_of(first.get("date"), int(timestamp) * 10**6) if isinstance(timestamp, int) else state.zone
    with diagnostics.guarding(folder / ERROR_FILE):
        run.failures = _failures(folder, trial, zone)
    if trial.status in (PENDING, RUNNING, PAUSED, TERMINATED, ERROR):
        run.status = str(trial.status)
    elif run.failures or files.has_content(folder / ERROR_FILE):
        run.status = ERROR
    return run


def _launch_config(folder: Path, trial: TrialState, diagnostics: Diagnostics) -> dict[str, Any]:
    path = folder / PARAMS_FILE
    launched = files.read_config(path, diagnostics) if files.has_content(path) else {}
    if not launched and isinstance(trial.config, dict):
        with diagnostics.guarding(folder):
            return plain_config(trial.config)
    return launched


def _is_text(column: str) -> bool:
    return plain_name(column) in _TEXT_KEYS or column.startswith(CONFIG_PREFIX)


def _csv_records(
    path: Path, launched: dict[str, Any], diagnostics: Diagnostics, bookmark: Bookmark
) -> Iterator[Record]:
    """With the `config/` columns of Ray 0.7 to 1.x gathered into a config again."""
    flat_launched = flatten(launched)
    last: dict[str, str] = {}
    for line, values in Table(path).records(diagnostics, _is_text, bookmark):
        texts = {key: values.pop(key) for key in list(values) if key.startswith(CONFIG_PREFIX)}
        if texts and texts != last:
            last, config = texts, plain_config(launched)
            for column, text in texts.items():
                key = column.removeprefix(CONFIG_PREFIX)
                # params.json knows whether `1e5` was text.
                if key not in flat_launched or str(flat_launched[key]) != text:
                    _put(config, key, text if (value := cell_value(text)) is MISSING else value)
            values["config"] = config
        yield line, values


def _put(config: dict[str, Any], key: str, value: Any) -> None:
    head, nested, rest = key.partition("/")
    if nested and key not in config and isinstance(config.setdefault(head, {}), dict):
        _put(config[head], rest, value)
    else:
        config[key] = value


def _failures(folder: Path, trial: TrialState, zone: int | None) -> list[Failure]:
    path = folder / ERROR_FILE
    there = files.has_content(path)
    text = files.text_of(path, errors="replace") if there else trial.error or ""
    failures = []
    for part in filter(str.strip, _FAILURE_START.split(printable(text, keep_lines=True))):
        heading = _OCCURRED.match(part)
        at = (heading and time_of(heading[1], zone)) or files.modified_at(path if there else folder)
        body = part[heading.end() :] if heading else part
        # Ray cuts the first line off a worker's traceback, so the exception is found by its name.
        raised = [*_RAISED.finditer(body)][-1:]
        kind, message = (raised[0][1], body[raised[0].end() :].strip()) if raised else failure_in(body)
        failures.append(Failure(at, kind, message, part.strip("\n")))
    return failures
