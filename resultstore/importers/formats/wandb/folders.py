"""W&B's folders that have no `.wandb` file: those of releases before 0.10, and copies of a run's `files`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from resultstore.core.statuses import ERROR, INTERRUPTED, RUNNING, TERMINATED
from resultstore.core.values import whole_number
from resultstore.importers.formats.wandb.runfiles import RUN_FOLDER, is_run_folder
from resultstore.importers.formats.wandb.values import NO_PROJECT, Media, unwrapped
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.jsonlines import json_records
from resultstore.importers.parsers.runs import Folder, Row, Run, iso_time, microseconds
from resultstore.importers.parsers.system_and_console import EventBuilder, NumberedEvent

_HISTORY, _SUMMARY, _METADATA, _EVENTS = _FILES = (
    "wandb-history.jsonl",
    "wandb-summary.json",
    "wandb-metadata.json",
    "wandb-events.jsonl",
)
STATUSES = {"finished": TERMINATED, "failed": ERROR, "killed": INTERRUPTED, "running": RUNNING, "crashed": RUNNING}


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    path = folder.path
    found = [one.name for one in folder.take(_FILES.__contains__)]
    home = path.parent if path.name == "files" else path
    named = RUN_FOLDER.fullmatch(home.name)
    if found and is_run_folder(home):
        folder.take_all()
    if _HISTORY not in found and _SUMMARY not in found:
        if found:
            diagnostics.skip(path, "has no results of its W&B run: no .wandb file, history or summary.")
        return []
    folder.take("media".__eq__, folders=True)
    about = files.read_config(path / _METADATA, diagnostics) if files.has_content(path / _METADATA) else {}
    sources = [path / _HISTORY if (path / _HISTORY).is_file() else path / _SUMMARY]
    run: Run = Run("W&B", home, sources, lambda diagnostics, _: _rows(run, diagnostics))
    run.config = _config(path, diagnostics)
    run.companions = [path / name for name in (_SUMMARY, _EVENTS) if (path / name).is_file()]
    run.system_and_console = lambda diagnostics: _samples(path / _EVENTS, diagnostics)
    run.source_id = named[1] if named else None
    run.name = str(about.get("name") or run.source_id or run.name)
    run.experiment = str(about.get("project") or (NO_PROJECT if is_run_folder(home) else run.experiment))
    run.status = STATUSES.get(str(about.get("state")), TERMINATED)
    run.started_at, run.ended_at = iso_time(about.get("startedAt")), iso_time(about.get("heartbeatAt"))
    run.tags = {tag: str(about[key]) for tag, key in (("job_type", "jobType"), ("notes", "notes")) if about.get(key)}
    return [run]


def _config(folder: Path, diagnostics: Diagnostics) -> dict[str, Any]:
    path = folder / "config.yaml"
    wrapped = files.read_config(path, diagnostics) if files.has_content(path) else {}
    wrapped.pop("_wandb", None)
    return unwrapped(wrapped)


def _records(path: Path, diagnostics: Diagnostics) -> Iterator[tuple[dict[str, Any], int, int]]:
    step, at = -1, files.modified_at(path)
    for _, logged in json_records(path, diagnostics):
        own = whole_number(logged.get("_step"))
        step, at = step + 1 if own is None else own, microseconds(logged.get("_timestamp")) or at
        yield logged, step, at


def _samples(path: Path, diagnostics: Diagnostics) -> Iterator[NumberedEvent]:
    builder = EventBuilder()
    for record, _, at in _records(path, diagnostics) if path.is_file() else ():
        yield from builder.sampled(at, record)


def _rows(run: Run, diagnostics: Diagnostics) -> Iterator[Row]:
    (source,) = run.sources
    media, has_history = Media(source.parent, "", source, diagnostics), source.name == _HISTORY
    if not has_history:
        diagnostics.note(run.folder, "has no .wandb file and no history, so only its summary was read.")
    if files.has_content(path := source.with_name(_SUMMARY)):
        # Before the history, which is written first and so has every key that the summary got from it.
        summary = list(_records(path, diagnostics))
        run.is_partial = not summary
        logged = {key for record, *_ in _records(source, Diagnostics()) for key in record} if has_history else set()
        for record, step, at in summary[:1]:
            own = {key: value for key, value in record.items() if key not in logged}
            run.latest = Row(media.values(own), step, at)
    for record, step, at in _records(source, diagnostics) if has_history else ():
        if values := media.values(record):
            yield Row(values, step, at)
