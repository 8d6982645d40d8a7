"""lm-evaluation-harness: a file of results for each run, and beside it a file of samples for each task."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, ValidationError, convert, field

from resultstore.core.masking import may_name_secret
from resultstore.core.values import flatten, plain_config
from resultstore.core.wording import listed
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.jsonlines import json_records
from resultstore.importers.parsers.runs import Folder, Row, Run, microseconds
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

LOOKS_FOR = "lm-evaluation-harness results"

_TIME = r"_(?P<time>\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?)"
_TIMED = re.compile(rf"{_TIME}\.json$")
_RESULTS_NAME, _SAMPLES_NAME = re.compile(rf"results{_TIME}\.json"), re.compile(rf"samples_.+{_TIME}\.jsonl")
_RESULTS_START = re.compile(r'\s*\{\s*"results"\s*:\s*\{.*(?:"alias"|_stderr[,"])', re.DOTALL)
_SAMPLES_START = re.compile(r'[\s\[]*\{\s*"doc_id"\s*:\s*\d+,\s*"doc"\s*:')
_MODEL_KEYS = ("peft", "delta", "pretrained", "model", "path", "engine")  # In the harness's own order.
_SETTINGS = ("limit", "model_dtype", "model_revision", "random_seed", "numpy_seed", "torch_seed", "fewshot_seed")


class _Filter(Struct):
    name: str


class _Task(Struct):
    output_type: str = "generate_until"
    target_delimiter: str = " "
    filter_list: list[_Filter] | None = None
    num_fewshot: int | None = None
    generation_kwargs: Any = None
    metadata: Any = None


class _Count(Struct):
    effective: int | None = None


class _Results(Struct):
    results: dict[str, dict[str, Any]]
    config: dict[str, Any]
    configs: dict[str, _Task] = {}
    shots: dict[str, Any] = field(default={}, name="n-shot")
    counts: dict[str, _Count] = field(default={}, name="n-samples")
    model_name: str | None = None
    model_name_sanitized: str | None = None
    system_instruction: str | None = None
    chat_template: str | None = None
    fewshot_as_multiturn: bool | None = None
    date: Any = None
    total_evaluation_time_seconds: float | None = None


class _Record(Struct):
    doc_id: int
    doc: Any = None
    target: Any = None
    arguments: dict[str, dict[str, Any]] | list[list[Any]] = []  # Lists before 0.4.3.
    resps: list[Any] = []
    filtered_resps: list[Any] = []
    filter: str | None = None
    metrics: Any = None
    doc_hash: Any = None
    prompt_hash: Any = None
    target_hash: Any = None


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    names = [name for name in folder.files if name.endswith(".json")]
    if folder.named and folder.files and (given := _SAMPLES_NAME.fullmatch(folder.files[0])):
        names = [name for name in os.listdir(folder.path) if name.endswith(f"{given['time']}.json")]
    runs = []
    for path in (folder.path / name for name in names):
        with diagnostics.guarding(path):
            if _RESULTS_NAME.fullmatch(path.name) or files.begins_with(path, _RESULTS_START):
                runs += _runs(folder, path)
    taken = {path.name for run in runs for path in (*run.sources, *run.companions)}
    for path in folder.take(lambda name: name in taken or _is_samples(folder.path / name)):
        if path.name not in taken:
            diagnostics.skip(path, "holds samples of lm-evaluation-harness, but no results beside it name them.")
    return runs


def _is_samples(path: Path) -> bool:
    return path.suffix == ".jsonl" and bool(
        _SAMPLES_NAME.fullmatch(path.name) or files.begins_with(path, _SAMPLES_START)
    )


def _runs(folder: Folder, path: Path) -> list[Run]:
    """The file's run, or none if another tool wrote it."""
    try:
        given = files.read_json(path)
    except BadFileError:
        folder.take(path.name.__eq__)
        raise
    if not isinstance(given, dict) or not {"results", "versions", "config"} <= given.keys():
        return []
    folder.take(path.name.__eq__)
    log = convert(given, _Results, strict=False)
    time = timed["time"] if (timed := _TIMED.search(path.name)) else ""
    # Before 0.4.3, a file of samples was named after the model's arguments.
    old_prefix = re.sub("[/=]", "__", str(log.config.get("model_args")))
    beside = set(os.listdir(folder.path) if folder.named else folder.files)
    names = {task: f"samples_{task}_{time}.jsonl" if time else f"{old_prefix}_{task}.jsonl" for task in log.results}
    samples = {task: folder.path / name for task, name in names.items() if name in beside}

    run: Run = Run("lm-evaluation-harness", folder.path, [path], lambda found, _: _rows(run, log, samples, found))
    run.companions, run.config = list(samples.values()), plain_config(_config(log))
    run.key, run.key_is_id = path.name, bool(time)
    if not time:  # A secret among the arguments is in the files' names, so the store must not keep those.
        run.summary = [(one.stat().st_size, files.modified_at(one)) for one in run.watched]
    run.name = trial_name(run.config["model"], time.partition(".")[0])
    root = folder.root.parent if folder.root.name == log.model_name_sanitized else folder.root
    run.experiment = root.name or run.experiment
    run.started_at = microseconds(log.date)
    if run.started_at:
        run.ended_at = microseconds(log.date + (log.total_evaluation_time_seconds or 0))
    return [run]


def _config(log: _Results) -> dict[str, Any]:
    backend, model_args = log.config.get("model"), _arguments(log.config.get("model_args"))
    model = log.model_name or next((model_args[key] for key in _MODEL_KEYS if key in model_args), backend)

    def own(metadata: Any) -> dict[str, Any]:
        """The harness adds the model's arguments to each task's metadata."""
        return {key: value for key, value in _arguments(metadata).items() if key not in model_args}

    config = {
        "model": str(model or "unknown"),
        "backend": backend,
        "model_args": model_args,
        "tasks": sorted(log.configs or log.results),
        "num_fewshot": _by_task({name: log.shots.get(name, task.num_fewshot) for name, task in log.configs.items()}),
        "gen_kwargs": _arguments(log.config.get("gen_kwargs")),
        "task_gen_kwargs": _by_task({name: task.generation_kwargs for name, task in log.configs.items()}),
        "task_metadata": _by_task({name: own(task.metadata) for name, task in log.configs.items()}),
        "system_instruction": log.system_instruction,
        "apply_chat_template": bool(log.chat_template) or None,
        "fewshot_as_multiturn": log.fewshot_as_multiturn,
    }
    return settings(config | {key: log.config.get(key) for key in ("num_fewshot", *_SETTINGS) if key in log.config})


def _arguments(given: Any) -> dict[str, Any]:
    """`a=1,b=x` as a dict. A password of digits stays text, since only text gets masked."""
    if not isinstance(given, str):
        return given if isinstance(given, dict) else {}
    pairs = (pair.partition("=") for pair in re.split(r",(?=\s*[\w.-]+=)", given.strip(", ")) if pair)
    return {key.strip(): value if may_name_secret(key) else _parsed(value) for key, _, value in pairs}


def _parsed(text: str) -> Any:
    """A number, boolean or list that the harness has turned into text; other text stays."""
    with suppress(ValueError):
        return json.loads(text.lower() if text in ("True", "False") else text)
    return text


def _number(score: Any) -> Any:
    """The harness writes NumPy's booleans and 32-bit floats as text."""
    parsed = _parsed(score) if isinstance(score, str) else score
    return float(parsed) if isinstance(parsed, bool | float) else parsed if isinstance(parsed, int) else score


def _by_task(values: dict[str, Any]) -> Any:
    """The one value that all tasks have, or else each task's."""
    first = next(iter(values.values()), None)
    return first if all(value == first for value in values.values()) else settings(values)


def _rows(run: Run, log: _Results, paths: dict[str, Path], diagnostics: Diagnostics) -> Iterator[Row]:
    scores = {}
    for task, stated in log.results.items():
        for key, value in stated.items():
            metric, _, filter = key.partition(",")
            if type(value) in (int, float) or (filter and value != "N/A"):
                scores["/".join([task, metric] if filter in ("", "none") else [task, filter, metric])] = _number(value)
    values = flatten(scores)
    for task, path in paths.items():
        with diagnostics.guarding(path):
            tables = _samples(path, task, log, diagnostics)
            for filter, samples in tables.items():
                name = f"{task}/{filter}" if len(tables) > 1 else task
                check_count(path, name, len(samples), log.counts.get(task, _Count()).effective, diagnostics)
                values |= {f"samples/{name}": samples_table(samples)} if samples else {}
    if missing := {task: count.effective or 0 for task, count in log.counts.items() if task not in paths}:
        check_count(run.sources[0], listed(list(missing), 3), 0, sum(missing.values()), diagnostics)
    run.latest = Row(values, 0, run.ended_at or files.modified_at(run.sources[0]))
    yield from ()


def _samples(path: Path, name: str, log: _Results, diagnostics: Diagnostics) -> dict[str, list[Sample]]:
    """A task's samples by filter."""
    task = log.configs.get(name, _Task())
    stated = (key.partition(",")[2] for key in log.results[name] if "," in key)
    filters = [one.name for one in task.filter_list or []] or list(dict.fromkeys(stated)) or ["none"]
    tables: dict[str, list[Sample]] = {filter: [] for filter in filters}
    seen = Counter[int]()
    for line, given in json_records(path, diagnostics):
        try:
            record = convert(given, _Record, strict=False)
            sample = _sample(record, {key: given[key] for key in given if key not in _Record.__struct_fields__}, task)
        except (ValidationError, ValueError, LookupError, TypeError):
            diagnostics.skip(path, "not a sample as lm-evaluation-harness writes it.", line)
            continue
        # Older rows name no filter. A document has one row for each, in their order.
        tables.setdefault(record.filter or filters[seen[record.doc_id] % len(filters)], []).append(sample)
        seen[record.doc_id] += 1
    return {filter: _with_target_texts(sorted(rows, key=lambda row: row.id)) for filter, rows in tables.items()}


def _sample(record: _Record, scores: dict[str, Any], task: _Task) -> Sample:
    if isinstance(requests := record.arguments, dict):
        numbered = (requests[f"gen_args_{index}"] for index in range(len(requests)))
        requests = [[request["arg_0"], request.get("arg_1")] for request in numbered]
    scores = {key: _number(value) for key, value in scores.items()}
    fields = short_fields("doc", record.doc) if isinstance(record.doc, dict) else {}
    sample = Sample(record.doc_id, _prompt(requests[0][0]) if requests else None, record.target, None, scores, fields)
    if task.output_type == "multiple_choice":
        return _with_choice(sample, requests, record.filtered_resps, task.target_delimiter)
    if task.output_type.startswith("loglikelihood"):
        return sample
    answer, output = _only(record.filtered_resps), _only(record.resps)
    return sample._replace(answer=answer, fields={"sample/output": None if output == answer else output} | fields)


def _only(value: Any) -> Any:
    return _only(value[0]) if isinstance(value, list) and len(value) == 1 else value


def _prompt(given: Any) -> Any:
    """A chat API's prompt is its messages as JSON, in a list of one."""
    with suppress(ValueError, ValidationError, TypeError):
        if isinstance(given, list):
            return chat_text(convert(json.loads(_only(given)), list[Message]))
    return given


def _with_choice(sample: Sample, requests: list[list[Any]], responses: list[Any], delimiter: str) -> Sample:
    """The answer is the likeliest choice, as for `acc`."""
    if "acc_mutual_info" in sample.scores:  # Each choice is asked for again, without the prompt.
        requests = requests[: len(requests) // 2]
    best = max(range(len(requests)), key=lambda index: float(responses[index][0]))
    prompts = [str(request[0]) for request in requests]
    if len(set(prompts)) == 1:
        choices = [str(request[1]).removeprefix(delimiter) for request in requests]
        return sample._replace(answer=choices[best], fields={"sample/choices": choices} | sample.fields)
    # As in Winogrande, the choices end the prompt. The logged target is what follows them, so only `acc` tells which
    # is right.
    shared = os.path.commonprefix(prompts)  # noqa: RUF071
    start = max(shared.rfind(" "), shared.rfind("\n")) + 1
    choices = [f"{prompt[start:]}{request[1]}" for prompt, request in zip(prompts, requests, strict=True)]
    right = [choice for index, choice in enumerate(choices) if (index == best) == sample.scores.get("acc")]
    target, fields = right[0] if len(right) == 1 else None, {"sample/choices": choices} | sample.fields
    return sample._replace(input=shared[:start], target=target, answer=choices[best], fields=fields)


def _with_target_texts(samples: list[Sample]) -> list[Sample]:
    """A task's targets are its choices or their indexes. Both are written as text, so one row cannot tell which."""
    if all(sample.target in sample.fields.get("sample/choices", [sample.target]) for sample in samples):
        return samples

    def text(target: Any, choices: list[str]) -> Any:
        index = _parsed(target) if isinstance(target, str) else target
        if isinstance(index, list):
            return [text(one, choices) for one in index]
        return choices[index] if type(index) is int and 0 <= index < len(choices) else target

    return [sample._replace(target=text(sample.target, sample.fields["sample/choices"])) for sample in samples]
