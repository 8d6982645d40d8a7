"""W&B's `run-*.wandb`, which has all that a run logged. A resumed run has one for each attempt."""

import filecmp
import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from msgspec import Struct, convert, field, to_builtins

from resultstore.core.statuses import ERROR, RUNNING
from resultstore.core.values import failure_in, plain_config, whole_number
from resultstore.errors import LimitError
from resultstore.importers.formats.wandb import framing, messages
from resultstore.importers.formats.wandb.messages import seconds, text
from resultstore.importers.formats.wandb.tables import Entry, Tables
from resultstore.importers.formats.wandb.values import NO_PROJECT, Media, definition_tags, status_of, without_own_keys
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.files import modified_at
from resultstore.importers.parsers.runs import Bookmark, Failure, Folder, LogMessage, Row, Run, Span, microseconds
from resultstore.importers.parsers.system_and_console import EventBuilder, NumberedEvent
from resultstore.importers.sources import digest

LOOKS_FOR = "W&B runs (run-*.wandb, or wandb-history.jsonl)"
RUN_FOLDER = re.compile(r"(?:offline-|dry)?run-\d{8}_\d{6}-(.+)")

_LATEST, _METADATA = "latest-run", "files/wandb-metadata.json"
_WRITERS_STEP = "global_step"
_HEAD_RECORDS = 200
_TAG_LENGTH = 250
_KEPT_STDERR = 2**14
_TRACEBACK = "Traceback (most recent call last):"
_STREAMS = ("stderr", "stdout")
_LEVELS = {b"INFO": logging.INFO, b"ERROR": logging.ERROR}
_TAG_FIELDS = {"group": "run_group", "job_type": "job_type", "notes": "notes", "sweep": "sweep_id"}
_GOALS = {1: "min", 2: "max"}
_MALFORMED = "has records that are not laid out as W&B writes them, so those were left out."


class _Attempt(Struct):
    """What is known of one file so far."""

    started_at: int
    at: int = 0  # The latest time in the file.
    exit_code: int | None = None
    runtime: int = 0
    stderr: str = ""  # Only the last characters.
    labels: list[str] = []  # The tags of its latest `run` record.


class _State(Struct):
    """All that reading on from a bookmark needs."""

    attempts: list[_Attempt] = []
    config: dict[str, Any] = {}
    tags: dict[str, str | None] = {}
    alerts: list[LogMessage] = []
    step: int = -1
    at: int = 0
    has_exited: bool = False
    logged: set[str] = set()  # The keys of the history.
    summarized: dict[str, str] = {}  # A digest of the latest value of each key that only the summary has.
    tables: Tables = field(default_factory=Tables)
    writers_steps: set[str] = set()  # With sync_tensorboard, the keys that hold the writers' own step,
    own_rows: int = 0  # and how many rows have come from `wandb.log`.


class Finder:
    """Joins the files of one run, which lie in folders side by side."""

    def __init__(self) -> None:
        self._runs: dict[tuple[Path, str, str], Run] = {}

    def __call__(self, folder: Folder, diagnostics: Diagnostics) -> list[Run]:
        paths = folder.take(lambda name: name.endswith(".wandb"))
        is_own = is_run_folder(folder.path)
        if runs_here := list(filter(RUN_FOLDER.fullmatch, folder.folders)):
            folder.take(lambda name: name.startswith("debug") and name.endswith(".log"))
            folder.take(lambda name: name == _LATEST and _is_copy(folder.path / name, runs_here), folders=True)
        if is_own and "files" in folder.folders:
            folder.take("logs".__eq__, folders=True)
        if paths and is_own:
            folder.take_all()
        elif paths:
            folder.take(("files", "logs").__contains__, folders=True)
        runs = []
        for path in paths:
            with diagnostics.guarding(path):
                if header := _header(path):
                    runs.append(self._run(path, header, is_own))
                elif is_own:
                    diagnostics.skip(path, "holds no run yet. W&B writes this file in blocks of 32 KiB.")
                else:
                    diagnostics.skip(path, "holds no run.")
        return runs

    def _run(self, path: Path, header: Any, is_own: bool) -> Run:
        project, run_id = text(header.project), text(header.run_id)
        known_by = path.parent.parent if is_own else path, project, run_id
        if run := self._runs.get(known_by):
            run.sources[:] = sorted({*run.sources, path}, key=lambda one: one.parent.name.removeprefix("offline-"))
            run.folder = run.sources[0].parent
            return run
        new: Run = Run("W&B", path.parent, [path], lambda diagnostics, bookmark: _rows(new, diagnostics, bookmark))
        new.key, new.source_id = "" if is_own else path.name, run_id or None
        new.name, new.experiment = text(header.display_name) or run_id or path.stem, project or NO_PROJECT
        new.shares_name = True
        self._runs[known_by] = new
        return new


def is_run_folder(path: Path) -> bool:
    return path.name == _LATEST or bool(RUN_FOLDER.fullmatch(path.name))


def _is_copy(latest: Path, beside: list[str]) -> bool:
    """W&B makes `latest-run` a link to a run's folder, which zipping or copying turns into a second folder."""
    if ids := {path.stem.removeprefix("run-") for path in latest.glob("*.wandb")}:
        return any(name.endswith(f"-{id}") for name in beside for id in ids)
    others = [latest.parent / name / _METADATA for name in beside]
    return (latest / _METADATA).is_file() and any(
        other.is_file() and filecmp.cmp(latest / _METADATA, other, shallow=False) for other in others
    )


def _header(path: Path) -> Any:
    """The last `run` message before the first result, if any: scripts often name a run just after starting it."""
    found, scratch = None, Diagnostics()
    for record, _ in itertools.islice(framing.records(path, scratch), _HEAD_RECORDS):
        with suppress(ValueError):  # A bad record is reported when the rows are read.
            kind, message = messages.decode(record)
            if kind == "run":
                found = message
            elif kind == "history":
                break
    if found is None and (reason := next((why for _, why in scratch.skipped if "damaged" in why), None)):
        raise BadFileError(path, f"{reason.partition('.')[0]}, and its first record, which names the run, is lost.")
    return found


def _rows(run: Run, diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Row]:
    """Two passes, since the config and the attempts must be known before the first row."""
    if len(run.sources) > 1:
        bookmark = Bookmark()  # Reading cannot go on in a run whose attempts are listed.
    state = convert(bookmark.kept.get("wandb", {}), _State)
    ranges = {}
    for index, path in enumerate(run.sources):
        start = bookmark.position(path).offset
        ranges[path] = range(start, _scan(path, index, state, diagnostics, start))
    _describe(run, state, diagnostics)
    for index, (path, offsets) in enumerate(ranges.items()):
        position = bookmark.position(path)
        if not position.offset:
            state.at, state.has_exited = state.attempts[index].started_at, False
        for row in _results(path, index, state, diagnostics, offsets):
            run.read_anew.update(key for key, value in row.values.items() if getattr(value, "kind", None) == "table")
            yield row
        run.read_anew |= state.writers_steps
        position.offset, position.is_exact = offsets.stop, True
    bookmark.kept["wandb"] = to_builtins(state)
    run.system_and_console = lambda _: _system_and_console(ranges, state, bookmark)


def _scan(path: Path, index: int, state: _State, diagnostics: Diagnostics, end: int) -> int:
    """Update `state` with all but the results. Returns where the last whole record ends."""
    if index == len(state.attempts):
        header = _header(path)
        state.attempts.append(_Attempt(microseconds(header and seconds(header.start_time)) or modified_at(path)))
    for record, end in framing.records(path, diagnostics, end):  # noqa: B007, B020
        try:
            _update_state(*messages.decode(record), index, state)
        except (ValueError, RecursionError):
            diagnostics.skip(path, _MALFORMED)
    return end


def _update_state(kind: str, message: Any, index: int, state: _State) -> None:
    attempt = state.attempts[index]
    if kind == "run":
        messages.nested(message.config.update, state.config)
        tags = {text(label): "" for label in message.tags if label}
        tags |= {tag: text(value) for tag, name in _TAG_FIELDS.items() if (value := getattr(message, name))}
        state.tags |= dict.fromkeys(attempt.labels) | tags
        attempt.labels = list(tags)
    elif kind == "config":
        messages.nested(message.update, state.config)
        for item in message.remove:
            messages.remove(item, state.config)
    elif kind == "exit":
        attempt.exit_code, attempt.runtime = message.exit_code, message.relative_time_ms or 1000 * message.runtime
    elif kind == "metric" and not message.expanded_from_glob:  # W&B repeats a pattern's record for each key it fits.
        name, summary = message.name or message.glob_name, [one.name for one, on in message.summary.ListFields() if on]
        state.tags |= definition_tags(text(name), text(message.step_metric), _GOALS.get(message.goal), summary)
    elif kind == "alert":
        alert, level = f"{text(message.title)}: {text(message.text)}", _LEVELS.get(message.level, logging.WARNING)
        state.alerts.append(LogMessage(max(attempt.at, attempt.started_at), alert, level, None, index))
    elif kind in ("output", "output_raw"):
        attempt.at = max(attempt.at, microseconds(seconds(message.timestamp)) or 0)
        if message.output_type == 0:
            attempt.stderr = (attempt.stderr + text(message.line))[-_KEPT_STDERR:]
    state.config.pop("_wandb", None)


def _describe(run: Run, state: _State, diagnostics: Diagnostics) -> None:
    spans, run.failures = [], []
    for index, attempt in enumerate(state.attempts):
        status = RUNNING if attempt.exit_code is None else status_of(attempt.exit_code)
        ended_at = max(microseconds(attempt.started_at + 1000 * attempt.runtime, 10**6) or 0, attempt.at)
        spans.append(Span(attempt.started_at, ended_at, status))
        if status == ERROR:
            run.failures.append(_failure(attempt, ended_at, index))
    run.tags = {key[:_TAG_LENGTH]: value for key, value in state.tags.items()}
    try:
        run.config = plain_config(state.config)
    except (LimitError, RecursionError):
        diagnostics.skip(run.folder, "has a config that is too large or too deeply nested, so it was left out.")
        state.config = {}
    run.started_at, run.ended_at, run.status = spans[0].started_at, spans[-1].ended_at, spans[-1].status
    run.spans = spans if len(spans) > 1 else []
    run.messages = lambda _: state.alerts


def _failure(attempt: _Attempt, at: int, index: int) -> Failure:
    _, found, rest = attempt.stderr.rpartition(_TRACEBACK)
    if not found:
        return Failure(at, None, f"The run ended with exit code {attempt.exit_code}.", None, None, index)
    return Failure(at, *failure_in(found + rest), found + rest, None, index)


def _within(path: Path, offsets: range) -> Iterator[bytes]:
    for record, end in framing.records(path, Diagnostics(), offsets.start):
        if end > offsets.stop:
            return
        yield record


def _system_and_console(ranges: dict[Path, range], state: _State, bookmark: Bookmark) -> Iterator[NumberedEvent]:
    builder = convert(bookmark.kept.get("system_and_console", {}), EventBuilder)
    for index, (path, offsets) in enumerate(ranges.items()):
        at = state.attempts[index].started_at
        for record in _within(path, offsets):
            with suppress(ValueError, RecursionError):
                kind, message = messages.decode(record)
                if kind == "exit":
                    for stream in _STREAMS:
                        yield from builder.printed(at, stream, "\n", index)
                elif kind in ("stats", "output", "output_raw"):
                    at = microseconds(seconds(message.timestamp)) or at
                    if kind == "stats":
                        yield from builder.sampled(at, messages.nested(message.item), index)
                    else:
                        yield from builder.printed(at, _STREAMS[message.output_type == 1], text(message.line), index)
    bookmark.kept["system_and_console"] = to_builtins(builder)


def _results(path: Path, index: int, state: _State, diagnostics: Diagnostics, offsets: range) -> Iterator[Row]:
    media = Media(path.parent, "files/", path, diagnostics, state.tables)
    for record in _within(path, offsets):
        diagnostics.advance(len(record))
        try:
            kind, message = messages.decode(record)
            state.has_exited |= kind == "exit"
            if kind == "history":
                logged = _history(message, state)
            elif kind == "summary":
                logged = _summary(message, b"\x05_step" in record, state)
            else:
                _note_for_later_rows(kind, message, state)
                continue
        except (ValueError, RecursionError):
            diagnostics.skip(path, _MALFORMED)
            continue
        if logged and (values := media.values(logged)):
            yield Row(values, max(state.step, 0), state.at, None, index)


def _note_for_later_rows(kind: str, message: Any, state: _State) -> None:
    if kind == "tensorboard":
        state.own_rows = state.own_rows if state.writers_steps else state.step + 1
        # Older clients put a writer's folder before its keys.
        state.writers_steps |= {_WRITERS_STEP, f"{PurePath(text(message.log_dir)).name}/{_WRITERS_STEP}"}
    elif kind == "artifact" and b"table" in message.type:
        entries = {text(one.path): Entry(text(one.digest), text(one.local_path)) for one in message.manifest.contents}
        state.tables.note_artifact(text(message.client_id), entries)


def _history(message: Any, state: _State) -> dict[str, Any]:
    logged = messages.nested(message.item)
    step = whole_number(logged.get("_step"))
    if step is None and message.HasField("step"):
        step = whole_number(message.step.num)
    state.step = state.step + 1 if step is None else step
    state.at = microseconds(logged.get("_timestamp")) or state.at
    state.logged.update(logged)
    if state.writers_steps:  # W&B numbers the writers' rows among its own, and keeps their step under a key.
        written = {key: whole_number(logged[key]) for key in logged if key in state.writers_steps}
        if steps := [step for step in written.values() if step is not None]:
            state.step = max(steps)
            return {key: value for key, value in logged.items() if key not in written}
        state.step, state.own_rows = state.own_rows, state.own_rows + 1
    return logged


def _summary(message: Any, is_copy: bool, state: _State) -> dict[str, Any]:
    """The values that the script put in the summary itself.

    A record with a `_step` is W&B's own copy of the history. Only the one after the exit may have more.
    """
    if is_copy and not state.has_exited:
        return {}
    new = {}
    for key, value in without_own_keys(messages.nested(message.update)).items():
        if key in state.logged and is_copy:
            continue
        name = f"summary/{key}" if key in state.logged else key
        if state.summarized.get(name) != (now := digest(value, length=16)):
            new[name], state.summarized[name] = value, now
    return new
