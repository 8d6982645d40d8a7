"""The folder of an MMEngine run, as MMDetection, MMPose and their kin write it: `<work_dir>/<time>/vis_data`."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from resultstore.core.values import flatten, plain_config, whole_number
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.jsonlines import json_records
from resultstore.importers.parsers.key_lists import Entry, rows_by_step
from resultstore.importers.parsers.rich_values import attached, or_missing, with_rich_values
from resultstore.importers.parsers.runs import Folder, Row, Run, microseconds

LOOKS_FOR = "MMEngine runs (vis_data)"

_DATA, _SCALARS, _CONFIG = "vis_data", "scalars.json", "config.py"
_STARTED = re.compile(r"\d{8}_\d{6}")
_TRAINED = re.compile(r"(\d{4}/\d\d/\d\d \d\d:\d\d:\d\d) - mmengine - INFO - (?:Epoch|Iter)\(train\)")
_IMAGE = re.compile(r"(.+)_(\d{1,15})\.png")
_OF_TRAINING = frozenset({"iter", "epoch", "lr", "base_lr"})


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    is_data = folder.path.name == _DATA and (not folder.named or _SCALARS in folder.files)
    if not is_data and _DATA not in folder.folders:
        return []
    home = folder.path.parent if is_data else folder.path
    scalars, config = home / _DATA / _SCALARS, home / _DATA / _CONFIG
    is_own = bool(_STARTED.fullmatch(home.name))
    if not scalars.is_file() and not (is_own and config.is_file()):
        return []
    if is_data or is_own:
        folder.take_all()
    folder.take(_DATA.__eq__, folders=True)
    sources = [scalars] if scalars.is_file() else []
    run: Run = Run("MMEngine", home, sources, lambda diagnostics, _: _rows(run, diagnostics))
    run.companions = [
        *filter(Path.is_file, [home / f"{home.name}.json"]),
        *sorted(home.glob(f"{_DATA}/vis_image/*.png")),
    ]
    run.started_at = _local_time(home.name, "%Y%m%d_%H%M%S")
    if config.is_file():
        with diagnostics.guarding(config):
            run.config = plain_config(_assigned(config))
    return [run]


def _rows(run: Run, diagnostics: Diagnostics) -> Iterator[Row]:
    last = Row({}, 0, run.started_at or files.modified_at(run.folder))
    for path in run.sources:
        for last in _scalars(path, _training_times(run.folder / f"{run.folder.name}.log"), diagnostics):
            yield last
    images: defaultdict[str, list[Entry]] = defaultdict(list)
    for path in run.companions:
        if path.suffix == ".json":
            for _, tested in json_records(path, diagnostics):
                yield Row(flatten({"test": tested}), last.step, max(last.at, files.modified_at(path)), None, 0)
        elif named := _IMAGE.fullmatch(path.name):
            read = partial(attached, run.folder, str(path.relative_to(run.folder)))
            entry = Entry(int(named[2]), files.modified_at(path), partial(or_missing, read, run.folder, diagnostics))
            images[f"images/{named[1]}"].append(entry)
    yield from rows_by_step({key: sorted(entries, key=lambda entry: entry.step) for key, entries in images.items()})


def _scalars(path: Path, times: Iterator[int], diagnostics: Diagnostics) -> Iterator[Row]:
    """A validation's `step` is its epoch, where training goes by epochs. Its row gets the latest training step."""
    step, epoch, at = 0, None, 0
    shared = {"time", "data_time"}
    for line, record in json_records(path, diagnostics):
        if (own := whole_number(record.pop("step", None))) is None:
            diagnostics.skip(path, "its step is no whole number.", line)
            continue
        if not _OF_TRAINING.isdisjoint(record):
            step, epoch, at = own, record.get("epoch"), next(times, at)
            shared.update(record)
        else:
            record = {f"val/{key}" if key in shared else key: value for key, value in record.items()}
            if own == epoch and own <= step:
                own, record["epoch"] = step, epoch
        if values := with_rich_values(record, dict, path, diagnostics):
            yield Row(values, own, at or files.modified_at(path), None, 0)


def _training_times(log: Path) -> Iterator[int]:
    """The text log has a line for each row of training, and only it has their times."""
    for line in files.lines(log, Diagnostics()) if log.is_file() else ():
        if (found := _TRAINED.match(line)) and (at := _local_time(found[1], "%Y/%m/%d %H:%M:%S")):
            yield at


def _local_time(text: str, layout: str) -> int | None:
    try:
        return microseconds(datetime.strptime(text, layout).timestamp())
    except (ValueError, OverflowError, OSError):
        return None


def _assigned(path: Path) -> dict[str, Any]:
    """The config is Python source, which is parsed and never run."""
    try:
        statements = ast.parse(files.text_of(path)).body
    except (SyntaxError, MemoryError) as error:
        raise BadFileError(path, f"not valid Python ({error}).") from None
    return {
        target.id: _value(statement.value)
        for statement in statements
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }


def _value(node: ast.expr) -> Any:
    """What is no plain value stays as its source text."""
    match node:
        case ast.Call(ast.Name("dict"), [], keywords) if all(one.arg for one in keywords):
            return {one.arg: _value(one.value) for one in keywords}
        case ast.Call(ast.Name("dict"), [ast.Dict() as inner], []):
            return _value(inner)
        case ast.Dict(keys, values):
            return {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.List(items) | ast.Tuple(items):
            return list(map(_value, items))
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    return ast.unparse(node)
