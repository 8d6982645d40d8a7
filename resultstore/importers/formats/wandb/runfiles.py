"""W&B's `run-*.wandb`, which has all that a run logged. A resumed run has one for each attempt."""

import filecmp
import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, convert, to_builtins

from resultstore.core.statuses import ERROR, RUNNING
from resultstore.core.values import failure_in, plain_config, whole_number
from resultstore.errors import LimitError
from resultstore.importers.formats.wandb import framing, messages
from resultstore.importers.formats.wandb.messages import Header, Message
from resultstore.importers.formats.wandb.values import Media, definition_tags, status_of, without_own_keys
from resultstore.importers.parsers.diagnostics import BadFileError, Remarks
from resultstore.importers.parsers.files import modified_at
from resultstore.importers.parsers.runs import Bookmark, Failure, Folder, Row, Run, Said, Span, microseconds
from resultstore.importers.parsers.system_and_console import Aside, Asides
from resultstore.importers.sources import digest

LOOKS_FOR = "W&B runs (run-*.wandb, or wandb-history.jsonl)"
RUN_FOLDER = re.compile(r"(?:offline-|dry)?run-\d{8}_\d{6}-(.+)")

_LATEST, _METADATA = "latest-run", "files/wandb-metadata.json"
_HEAD_RECORDS = 200
_TAG_LENGTH = 250
_KEPT_STDERR = 2**14
_TRACEBACK = "Traceback (most recent call last):"
_STREAMS = ("stderr", "stdout")
_LEVELS = {"INFO": logging.INFO, "ERROR": logging.ERROR}
_MODES = {1: "min", 2: "max"}  # The values of a metric's goal, and the fields of its summary.
_MISSHAPEN = "has records that are not laid out as W&B writes them, so those were left out."


class _Attempt(Struct):
    """What is known of one file so far."""

    started_at: int
    at: int = 0  # The latest time in it.
    exit_code: int | None = None
    runtime: int = 0
    stderr: str = ""  # Its end.


class _State(Struct):
    """All that reading on from a bookmark needs."""

    attempts: list[_Attempt] = []
    config: dict[str, Any] = {}
    tags: dict[str, str | None] = {}
    alerts: list[Said] = []
    step: int = -1
    at: int = 0
    has_exited: bool = False
    logged: set[str] = set()  # The keys of the history.
    summarized: dict[str, str] = {}  # A digest of the latest value of each key that only the summary has.


class Finder:
    """Joins the files of one run, which lie in folders side by side."""

    def __init__(self) -> None:
        self._runs: dict[tuple[Path, str, str], Run] = {}

    def __call__(self, folder: Folder, remarks: Remarks) -> list[Run]:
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
            with remarks.guarding(path):
                if header := _header(path):
                    runs.append(self._run(path, header, is_own))
                elif is_own:
                    remarks.skip(path, "holds no run yet. W&B writes this file in blocks of 32 KiB.")
                else:
                    remarks.skip(path, "holds no run.")
        return runs

    def _run(self, path: Path, header: Header, is_own: bool) -> Run:
        known_by = path.parent.parent if is_own else path, header.project, header.id
        if run := self._runs.get(known_by):
            run.sources[:] = sorted({*run.sources, path}, key=lambda one: one.parent.name.removeprefix("offline-"))
            run.folder = run.sources[0].parent
            return run
        made: Run = Run("W&B", path.parent, [path], lambda remarks, bookmark: _rows(made, remarks, bookmark))
        made.key, made.source_id = "" if is_own else path.name, header.id or None
        made.name, made.experiment = header.name or header.id or path.stem, header.project or "uncategorized"
        self._runs[known_by] = made
        return made


def is_run_folder(path: Path) -> bool:
    return path.name == _LATEST or bool(RUN_FOLDER.fullmatch(path.name))


def _is_copy(latest: Path, beside: list[str]) -> bool:
    """W&B makes it a link to a run's folder, which zipping or copying turns into a second folder."""
    if ids := {path.stem.removeprefix("run-") for path in latest.glob("*.wandb")}:
        return any(name.endswith(f"-{id}") for name in beside for id in ids)
    others = [latest.parent / name / _METADATA for name in beside]
    return (latest / _METADATA).is_file() and any(
        other.is_file() and filecmp.cmp(latest / _METADATA, other, shallow=False) for other in others
    )


def _header(path: Path) -> Header | None:
    """As it stood at the first result, since scripts often name a run just after starting it."""
    found, said = None, Remarks()
    for record, _ in itertools.islice(framing.records(path, said), _HEAD_RECORDS):
        with suppress(ValueError, RecursionError):  # Reading the rows tells of it.
            kind, data = messages.kind_of(record)
            if kind == messages.RUN:
                found = Header.of(Message(data))
            elif kind == messages.HISTORY:
                break
    if found is None and (reason := next((why for _, why in said.skipped if "damaged" in why), None)):
        raise BadFileError(path, f"{reason.partition('.')[0]}, and its first record, which names the run, is lost.")
    return found


def _rows(run: Run, remarks: Remarks, bookmark: Bookmark) -> Iterator[Row]:
    """Two passes, since the config and the attempts must be known before the first row."""
    if len(run.sources) > 1:
        bookmark = Bookmark()  # Reading cannot go on in a run whose attempts are listed.
    state = convert(bookmark.kept.get("wandb", {}), _State)
    ends = [_survey(path, index, state, remarks, bookmark.place(path).offset) for index, path in enumerate(run.sources)]
    _describe(run, state, remarks)
    stretches = {path: range(bookmark.place(path).offset, end) for path, end in zip(run.sources, ends, strict=True)}
    for index, (path, stretch) in enumerate(stretches.items()):
        place = bookmark.place(path)
        if not place.offset:
            state.at, state.has_exited = state.attempts[index].started_at, False
        yield from _results(path, index, state, remarks, stretch)
        place.offset, place.is_exact = stretch.stop, True
    bookmark.kept["wandb"] = to_builtins(state)
    run.asides = lambda _: _asides(stretches, state, bookmark)


def _survey(path: Path, index: int, state: _State, remarks: Remarks, end: int) -> int:
    """Take in all but the results. Returns where the last whole record ends."""
    if index == len(state.attempts):
        header = _header(path)
        state.attempts.append(_Attempt(microseconds(header and header.started_at) or modified_at(path)))
    for record, end in framing.records(path, remarks, end):  # noqa: B007, B020
        try:
            kind, data = messages.kind_of(record)
            if kind not in (0, messages.HISTORY, messages.SUMMARY, messages.STATS):
                _take_in(kind, Message(data), index, state)
        except (ValueError, RecursionError):
            remarks.skip(path, _MISSHAPEN)
    return end


def _take_in(kind: int, message: Message, index: int, state: _State) -> None:
    attempt = state.attempts[index]
    if kind == messages.RUN:
        header = Header.of(message)
        state.tags |= header.tags
        messages.nested(header.config, state.config)
    elif kind == messages.CONFIG:
        messages.nested(message.items(1), state.config)
        for keys, _ in message.items(2):
            messages.remove(state.config, keys)
    elif kind == messages.EXIT:
        attempt.exit_code, attempt.runtime = message.integer(1), message.integer(4) or 1000 * message.integer(2)
    elif kind == messages.METRIC:
        summary, goal = Message(message.last(7)), _MODES.get(message.integer(8))
        modes = {goal} if goal else {mode for number, mode in _MODES.items() if summary.integer(number)}
        if not message.integer(10):  # W&B repeats a pattern's record for each key that fits it.
            state.tags |= definition_tags(message.text(1) or message.text(2), message.text(4), modes)
    elif kind == messages.ALERT:
        text, level = f"{message.text(1)}: {message.text(2)}", _LEVELS.get(message.text(3), logging.WARNING)
        state.alerts.append(Said(max(attempt.at, attempt.started_at), text, level, None, index))
    else:
        attempt.at = max(attempt.at, microseconds(message.seconds(2)) or 0)
        if message.integer(1) == 0:
            attempt.stderr = (attempt.stderr + message.text(3))[-_KEPT_STDERR:]
    state.config.pop("_wandb", None)


def _describe(run: Run, state: _State, remarks: Remarks) -> None:
    spans, run.failures = [], []
    for index, attempt in enumerate(state.attempts):
        status = RUNNING if attempt.exit_code is None else status_of(attempt.exit_code)
        ended_at = max(microseconds(attempt.started_at + 1000 * attempt.runtime, 10**6) or 0, attempt.at)
        spans.append(Span(attempt.started_at, ended_at, status))
        if status == ERROR:
            run.failures.append(_failure(attempt, ended_at, index))
    run.tags = {key[:_TAG_LENGTH]: text for key, text in state.tags.items()}
    try:
        run.config = plain_config(state.config)
    except (LimitError, RecursionError):
        remarks.skip(run.folder, "has a config that is too large or too deeply nested, so it was left out.")
        state.config = {}
    run.started_at, run.ended_at, run.status = spans[0].started_at, spans[-1].ended_at, spans[-1].status
    run.spans = spans if len(spans) > 1 else []
    run.messages = lambda _: state.alerts


def _failure(attempt: _Attempt, at: int, index: int) -> Failure:
    _, found, rest = attempt.stderr.rpartition(_TRACEBACK)
    if not found:
        return Failure(at, None, f"The run ended with exit code {attempt.exit_code}.", None, None, index)
    return Failure(at, *failure_in(found + rest), found + rest, None, index)


def _within(path: Path, stretch: range) -> Iterator[bytes]:
    for record, end in framing.records(path, Remarks(), stretch.start):
        if end > stretch.stop:
            return
        yield record


def _asides(stretches: dict[Path, range], state: _State, bookmark: Bookmark) -> Iterator[Aside]:
    asides = convert(bookmark.kept.get("asides", {}), Asides)
    for index, (path, stretch) in enumerate(stretches.items()):
        at = state.attempts[index].started_at
        for record in _within(path, stretch):
            with suppress(ValueError, RecursionError):
                kind, data = messages.kind_of(record)
                if kind == messages.EXIT:
                    for stream in _STREAMS:
                        yield from asides.printed(at, stream, "\n", index)
                elif kind in (messages.STATS, messages.OUTPUT, messages.RAW_OUTPUT):
                    message = Message(data)
                    at = microseconds(message.seconds(2)) or at
                    if kind == messages.STATS:
                        yield from asides.sampled(at, messages.nested(message.items(3)), index)
                    else:
                        yield from asides.printed(at, _STREAMS[message.integer(1) == 1], message.text(3), index)
    bookmark.kept["asides"] = to_builtins(asides)


def _results(path: Path, index: int, state: _State, remarks: Remarks, stretch: range) -> Iterator[Row]:
    media = Media(path.parent, "files/", path)
    for record in _within(path, stretch):
        remarks.advance(len(record))
        try:
            kind, data = messages.kind_of(record)
            state.has_exited |= kind == messages.EXIT
            if kind == messages.HISTORY:
                logged = _history(Message(data), state)
            elif kind == messages.SUMMARY:
                logged = _summary(data, state)
            else:
                continue
        except (ValueError, RecursionError):
            remarks.skip(path, _MISSHAPEN)
            continue
        if logged and (values := media.values(logged, remarks)):
            yield Row(values, max(state.step, 0), state.at, None, index)


def _history(message: Message, state: _State) -> dict[str, Any]:
    logged = messages.nested(message.items())
    step = whole_number(logged.get("_step"))
    if step is None and message.all(2):
        step = whole_number(Message(message.last(2)).integer(1))
    state.step = state.step + 1 if step is None else step
    state.at = microseconds(logged.get("_timestamp")) or state.at
    state.logged.update(logged)
    return logged


def _summary(data: bytes, state: _State) -> dict[str, Any]:
    """The values that the script put in the summary itself.

    A record with a `_step` is W&B's own copy of the history. Only the one after the exit may have more.
    """
    is_copy = b"\x05_step" in data
    if is_copy and not state.has_exited:
        return {}
    new = {}
    for key, value in without_own_keys(messages.nested(Message(data).items())).items():
        if key in state.logged and is_copy:
            continue
        name = f"summary/{key}" if key in state.logged else key
        if state.summarized.get(name) != (now := digest(value, length=16)):
            new[name], state.summarized[name] = value, now
    return new
