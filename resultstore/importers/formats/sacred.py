"""The folders of Sacred's `FileStorageObserver`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, convert

from resultstore.core.statuses import ERROR, INTERRUPTED, PENDING, RUNNING, TERMINATED
from resultstore.core.values import failure_in, flatten, plain_config, whole_number
from resultstore.importers.parsers import files
from resultstore.importers.parsers.cells import MISSING
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.jsonpickles import Decoder
from resultstore.importers.parsers.key_lists import Entry, rows_by_step
from resultstore.importers.parsers.rich_values import LeftOutError, attached, inside, or_missing
from resultstore.importers.parsers.runs import Failure, Folder, Row, Run, iso_time
from resultstore.importers.parsers.system_and_console import EventBuilder, NumberedEvent

LOOKS_FOR = "Sacred runs"

_RUN, _CONFIG, _METRICS, _INFO, _OUTPUT = "run.json", "config.json", "metrics.json", "info.json", "cout.txt"
# A script can be interrupted with a status of its own making.
_STATUSES = {"COMPLETED": TERMINATED, "FAILED": ERROR, "RUNNING": RUNNING, "QUEUED": PENDING}
_ENTRY_END = re.compile(r"\n  [\]}]")
_OLD_SACRED = re.compile(r"'sacred==0\.(?:[5-7]|8\.[0-2]\b)")  # These require jsonpickle before 2.


class _About(Struct):
    status: str
    experiment: dict[str, Any]
    start_time: str | None = None
    stop_time: str | None = None
    heartbeat: str | None = None
    fail_trace: list[str] | str = ""
    artifacts: list[str] = []
    result: Any = None
    meta: dict[str, Any] = {}


class _Metric(Struct):
    steps: list[Any]
    values: list[Any]
    timestamps: list[Any] = []


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    path = folder.path
    if "_sources" in folder.folders and any((path / name / _RUN).is_file() for name in folder.folders):
        folder.take(("_sources", "_resources").__contains__, folders=True)
    if not {_RUN, _METRICS, _INFO}.intersection(folder.files) or not (path / _RUN).is_file():
        return []
    try:
        given = files.read_json(path / _RUN)
    except BadFileError:
        if not (path / _OUTPUT).is_file():
            return []
        folder.take_all()
        raise
    if not isinstance(given, dict) or not {"experiment", "status", "command"} <= given.keys():
        return []
    folder.take_all()
    about = convert(given, _About)
    about.result = _decoder(given, path / _RUN, about, diagnostics).plain(given.get("result"))
    sources = [path / name for name in (_METRICS, _INFO) if (path / name).is_file()]
    run: Run = Run("Sacred", path, sources, lambda diagnostics, _: _rows(run, about, diagnostics))
    run.companions = [path / _RUN]
    run.experiment = str(about.experiment.get("name") or run.experiment)
    if (path / _CONFIG).is_file():
        config = files.read_config(path / _CONFIG, diagnostics)
        run.config = plain_config(_decoder(config, path / _CONFIG, about, diagnostics).plain(config))
    run.status = _STATUSES.get(about.status, INTERRUPTED)
    run.started_at, run.ended_at = iso_time(about.start_time), iso_time(about.stop_time)
    run.tags = {"comment": str(about.meta["comment"])} if about.meta.get("comment") else {}
    if (path / _OUTPUT).is_file():
        run.companions.append(path / _OUTPUT)
        run.system_and_console = lambda _: _printed(path, run.ended_at or files.modified_at(path / _OUTPUT))
    if trace := "".join(about.fail_trace):
        run.failures = [Failure(run.ended_at or files.modified_at(path / _RUN), *failure_in(trace), trace)]
    return [run]


def _rows(run: Run, about: _About, diagnostics: Diagnostics) -> Iterator[Row]:
    at = run.ended_at or iso_time(about.heartbeat) or files.modified_at(run.folder / _RUN)
    metrics, info = (_entries(run, run.folder / name, about, diagnostics) for name in (_METRICS, _INFO))
    series = {}
    for key, given in metrics.items():
        with diagnostics.guarding(run.folder / _METRICS):
            series[key] = _series(convert(given, _Metric), at, run.folder / _METRICS, diagnostics)
    # PyMARL and its many forks keep a curve in `info`, with its steps under `<key>_T`.
    for key in [key for key in info if isinstance(info[key], list) and isinstance(info.get(f"{key}_T"), list)]:
        curve = _Metric(info.pop(f"{key}_T", []), info.pop(key, []))
        series.setdefault(key, _series(curve, at, run.folder / _INFO, diagnostics))
    info.pop("metrics", None)  # Other observers' ids for the metrics.
    last = {} if about.result is None or about.result is MISSING else {"result": about.result}
    last |= {"info": info} if info else {}
    for name in about.artifacts:
        if (file := or_missing(partial(attached, run.folder, name), run.folder / _RUN, diagnostics)) is not MISSING:
            last[f"artifacts/{name}"] = file
    step = max((entries[-1].step for entries in series.values() if entries), default=0)
    run.latest = Row({key: value for key, value in flatten(last).items() if key not in series}, step, at)
    yield from rows_by_step(series)


def _printed(folder: Path, at: int) -> Iterator[NumberedEvent]:
    """Sacred keeps both streams as one, without times."""
    builder = EventBuilder()
    with suppress(LeftOutError), open(inside(folder, _OUTPUT), encoding="utf-8", errors="replace", newline="") as file:
        while text := file.read(2**16):
            yield from builder.printed(at, "stdout", text)


def _series(metric: _Metric, at: int, path: Path, diagnostics: Diagnostics) -> list[Entry]:
    """A step that is no whole number gives way to the value's place in the list."""
    steps = list(map(whole_number, metric.steps))
    if None in steps:
        diagnostics.note(path, "has steps that are no whole numbers. Each of those is its value's place in the list.")
    times = [iso_time(time) or at for time in metric.timestamps] + [at] * len(steps)
    listed = enumerate(zip(steps, times, metric.values, strict=False))
    return [Entry(place if step is None else step, time, value) for place, (step, time, value) in listed]


def _entries(run: Run, path: Path, about: _About, diagnostics: Diagnostics) -> dict[str, Any]:
    """Sacred writes the whole file anew at each heartbeat. A file that was cut off gives its whole entries."""
    if not path.is_file():
        return {}
    was_partial, run.is_partial = run.is_partial, True
    text = files.text_of(path, files.MAX_JSON_BYTES)
    try:
        loaded, run.is_partial = json.loads(text), was_partial
    except ValueError as error:
        is_torn = text[:1] in ("", "{") and not text.rstrip().endswith("\n}")
        diagnostics.skip(path, files.TORN if is_torn else f"not valid JSON ({error}).")
        end = max((found.end() for found in _ENTRY_END.finditer(text) if is_torn), default=0)
        loaded = json.loads(text[:end] + "}") if end else {}
    return convert(_decoder(loaded, path, about, diagnostics).plain(loaded), dict[str, Any])


def _decoder(whole: Any, path: Path, about: _About, diagnostics: Diagnostics) -> Decoder:
    has_jsonpickle_1 = bool(_OLD_SACRED.search(str(about.experiment.get("dependencies"))))
    return Decoder(whole, path, diagnostics, numbers_dicts=not has_jsonpickle_1)
