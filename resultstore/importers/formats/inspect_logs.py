"""Inspect's logs: one JSON file, or a ZIP named `.eval` with a header and a member for each sample."""

import json
import math
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, ValidationError, convert, field, to_builtins

from resultstore.core.statuses import ERROR, INTERRUPTED, RUNNING, TERMINATED
from resultstore.core.values import failure_in, flatten, plain_config
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.runs import Failure, Folder, Row, Run, iso_time
from resultstore.importers.parsers.samples import (
    Message,
    Sample,
    chat_text,
    check_count,
    samples_table,
    settings,
    short_fields,
    trial_name,
)

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

LOOKS_FOR = "Inspect logs"

# Past this, Inspect splits a member into several Zstandard frames, and zipfile reads only the first.
MAX_MEMBER_BYTES = 200 * 2**20

_HEADER, _START = "header.json", "_journal/start.json"
_JSON_NAME = re.compile(r"\d{4}-\d\d-\d\dT[\d:+-]+_.+_[A-Za-z0-9]{22}\.json")
_JSON_START = re.compile(r'\s*\{\s*(?:"version"\s*:\s*\d+,\s*)?"status"\s*:\s*"\w+",\s*"eval"\s*:\s*\{.*"run_id"', re.S)
_STATUSES = {"success": TERMINATED, "error": ERROR, "started": RUNNING}
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_SETTINGS = re.compile(r"limit|sample_id|sample_shuffle|epochs|epochs_reducer|\w+_limit")
_OF_CONNECTIONS = re.compile(r"\w*(?:retries|timeout|connections)|batch|cache|cache_prompt")


class _Dataset(Struct):
    name: str | None = None
    sample_ids: list[Any] | None = None


class _Scorer(Struct):
    name: str
    options: Any = None


class _Spec(Struct):
    task: str
    model: str
    created: str = ""
    eval_id: str = ""
    task_id: str = ""
    task_version: Any = None
    task_args: Any = None
    dataset: _Dataset = field(default_factory=_Dataset)
    model_args: Any = None
    model_roles: Any = None
    model_generate_config: dict[str, Any] = {}
    config: dict[str, Any] = {}
    scorers: list[_Scorer] | None = None
    tags: list[str] | None = None
    metadata: Any = None


class _Step(Struct):
    solver: str
    params: Any = None


class _Plan(Struct):
    steps: list[_Step] = []
    config: dict[str, Any] = {}


class _Value(Struct):
    value: Any = None
    answer: str | None = None


class _Stated(Struct):
    name: str
    scorer: str | None = None
    reducer: str | None = None
    metrics: dict[str, _Value] = {}


class _Results(Struct):
    total_samples: int | None = None
    scores: list[_Stated] = []


class _Error(Struct):
    message: str = ""
    traceback: str = ""


class _Header(Struct):
    eval: _Spec
    status: str = "started"
    plan: _Plan = field(default_factory=_Plan)
    results: _Results | None = None
    stats: dict[str, Any] = {}
    error: _Error | None = None


class _Choice(Struct):
    message: Message


class _Output(Struct):
    choices: list[_Choice] = []
    completion: str = ""


class _Sample(Struct):
    id: int | str
    epoch: int = 1
    input: str | list[Message] = ""
    choices: list[str] | None = None
    target: Any = None
    output: _Output = field(default_factory=_Output)
    scores: dict[str, _Value] | None = None
    metadata: dict[str, Any] | None = None
    error: _Error | None = None


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    runs = []
    for path in folder.take(lambda name: _is_log(folder.path / name)):
        with diagnostics.guarding(path):
            runs.append(_run(path, convert(_header(path), _Header), folder.root))
    return runs


def _is_log(path: Path) -> bool:
    if path.suffix == ".eval":  # Other tools give that suffix to text.
        return bool(_JSON_NAME.fullmatch(f"{path.stem}.json")) or files.begins_with(path, re.compile("PK"))
    return path.suffix == ".json" and bool(_JSON_NAME.fullmatch(path.name) or files.begins_with(path, _JSON_START))


def _run(path: Path, header: _Header, root: Path) -> Run:
    spec = header.eval
    task = spec.task.rpartition("/")[2]  # Without its package.
    run: Run = Run("Inspect", path.parent, [path], lambda diagnostics, _: _rows(run, header, task, diagnostics))
    run.source_id = spec.eval_id or spec.task_id or None
    run.key, run.key_is_id = f"{path.name} {run.source_id} {spec.created}", True
    run.name = trial_name(spec.model, task, spec.created[:19].replace(":", "-"))
    run.experiment = root.name or run.experiment
    run.config, run.tags = plain_config(_config(header)), dict.fromkeys(spec.tags or [])
    run.status = _STATUSES.get(header.status, INTERRUPTED)
    run.started_at = iso_time(header.stats.get("started_at") or spec.created)
    run.ended_at = iso_time(header.stats.get("completed_at"))
    if error := header.error:
        kind, message = failure_in(error.traceback)
        at = run.ended_at or files.modified_at(path)
        run.failures = [Failure(at, kind, message if kind else error.message, error.traceback or None)]
    return run


def _config(header: _Header) -> dict[str, Any]:
    spec = header.eval
    generate = settings(spec.model_generate_config) | settings(header.plan.config)
    config = {
        "model": spec.model,
        "model_args": spec.model_args,
        "model_roles": spec.model_roles,
        "task": spec.task,
        "task_version": spec.task_version,
        "task_args": spec.task_args,
        "dataset": spec.dataset.name,
        "generate": {key: value for key, value in generate.items() if not _OF_CONNECTIONS.fullmatch(key)},
        "solvers": to_builtins(header.plan.steps),
        "scorers": settings({scorer.name: scorer.options for scorer in spec.scorers or []}),
        "metadata": spec.metadata,
    }
    return settings(config | {key: value for key, value in spec.config.items() if _SETTINGS.fullmatch(key)})


def _rows(run: Run, header: _Header, task: str, diagnostics: Diagnostics) -> Iterator[Row]:
    path, results, samples = run.sources[0], header.results or _Results(), []
    scores: dict[str, Any] = {}
    for stated in results.scores:
        entry = None if stated.name == stated.scorer else stated.name
        reducer = None if stated.reducer == "mean" else stated.reducer
        prefix = "/".join(filter(None, [task, stated.scorer, entry, reducer]))
        scores |= {f"{prefix}/{name}": metric.value for name, metric in stated.metrics.items()}
    values = flatten(scores)
    with diagnostics.guarding(path):
        for given in _samples(path, diagnostics):
            try:
                samples.append(_sample(convert(given, _Sample)))
            except ValidationError as error:
                diagnostics.skip(path, f"has samples that are not as Inspect writes them ({error!s:.200}).")
        samples.sort(key=lambda sample: (str(sample.id).zfill(20), sample.fields["epoch"]))
        values |= {f"samples/{task}": samples_table(samples)} if samples else {}
    for name in (name for sample in samples for name, score in sample.scores.items() if isinstance(score, str)):
        diagnostics.note(path, f"has scores of {name} that are no grades or numbers, so they stay text.")
    planned = len(header.eval.dataset.sample_ids or []) * convert(header.eval.config.get("epochs") or 1, int)
    check_count(path, task, len(samples), results.total_samples or planned or None, diagnostics)
    run.latest = Row(values, 0, run.ended_at or files.modified_at(path))
    yield from ()


def _sample(given: _Sample) -> Sample:
    scores: dict[str, Any] = {}
    for name, score in (given.scores or {}).items():
        if isinstance(score.value, dict):
            scores |= {f"{name}/{key}": _number(value) for key, value in score.value.items()}
        else:
            scores[name] = _number(score.value)
    output = given.output.completion or next((choice.message.text() for choice in given.output.choices), None)
    answer = next((score.answer for score in (given.scores or {}).values() if score.answer), output)
    fields = {
        "epoch": given.epoch,
        "sample/choices": given.choices,
        "sample/output": None if output == answer else output,
        "sample/error": given.error and given.error.message,
    }
    text = given.input if isinstance(given.input, str) else chat_text(given.input)
    return Sample(given.id, text, given.target, answer, scores, fields | short_fields("metadata", given.metadata or {}))


def _number(score: Any) -> Any:
    """As Inspect's `value_to_float`, but what that cannot convert stays, and does not become 0."""
    if isinstance(score, str):
        with suppress(ValueError):
            if math.isfinite(number := float(score)):
                return number
        return _GRADES.get(score, _WORDS.get(score.lower(), score))
    if isinstance(score, int | float):
        return None if math.isnan(score) else float(score)  # NaN stands for no score.
    return score


def _header(path: Path) -> Any:
    if path.suffix == ".json":
        return files.read_json(path)
    with _unzipping(path, "not a whole ZIP file"), zipfile.ZipFile(path) as archive:
        if not (name := next((name for name in (_HEADER, _START) if name in archive.namelist()), None)):
            raise BadFileError(path, f"has neither {_HEADER} nor {_START}, so it is no log of Inspect.")
        return _member(archive, name, path)


def _samples(path: Path, diagnostics: Diagnostics) -> Iterator[Any]:
    if path.suffix == ".json":
        yield from convert(convert(files.read_json(path), dict).get("samples") or [], list)
        return
    with _unzipping(path, "not a whole ZIP file"), zipfile.ZipFile(path) as archive:
        # A sample that ran again is there twice. Its name opens the later one.
        for name in dict.fromkeys(archive.namelist()):
            if name.startswith("samples/") and name.endswith(".json"):
                diagnostics.advance(archive.getinfo(name).compress_size)
                with diagnostics.guarding(path):
                    yield _member(archive, name, path)


def _member(archive: zipfile.ZipFile, name: str, path: Path) -> Any:
    if archive.getinfo(name).file_size > MAX_MEMBER_BYTES:
        raise BadFileError(path, f"its {name} unpacks to more than the limit of {MAX_MEMBER_BYTES // 2**20} MiB.")
    with _unzipping(path, f"its {name} is damaged"), archive.open(name) as file:
        # In small reads, since zipfile unpacks all of a read before it looks at the stated size.
        return json.loads(b"".join(iter(partial(file.read, 4096), b"")))


@contextmanager
def _unzipping(path: Path, reason: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, RuntimeError, ValueError) as error:
        raise BadFileError(path, f"{reason} ({error!s:.200}).") from None
