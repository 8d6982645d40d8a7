"""TensorBoard event files: scalars, as simple values and as tensors, and hparams."""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from resultstore.importers.readers import files
from resultstore.importers.readers.points import Point, gathered
from resultstore.importers.readers.remarks import Remarks
from resultstore.importers.readers.runs import Folder, Row, Run, microseconds

LOOKS_FOR = "TensorBoard event files"

_SPLITS = frozenset({"train", "training", "val", "valid", "validation", "eval", "test", "metrics"})
_HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")  # PyTorch's add_hparams names it by the time.
_CREATED = re.compile(r"tfevents\.(\d+)")
# By TensorFlow's number for the type: how `struct` reads it, and the field that holds it otherwise.
_TYPES = {1: ("<f", "float_val"), 2: ("<d", "double_val"), 3: ("<i", "int_val"), 9: ("<q", "int64_val")}


def is_events(name: str) -> bool:
    return "tfevents" in name and not name.endswith(".profile-empty")


def find(folder: Folder, remarks: Remarks) -> list[Run]:
    """One run for a folder's own files with those of its parts, such as `train` and `validation`."""
    affixes = dict.fromkeys(folder.take(is_events), ("", ""))  # What goes before and after each file's tags.
    dated = [name for name in folder.folders if _HPARAMS_FOLDER.fullmatch(name)]
    has_own = bool(affixes)
    for name in list(folder.folders):
        inside = _only_events(folder.path / name) if has_own or name.lower() in _SPLITS else []
        if name.lower() in _SPLITS and all(path.parent.name == name for path in inside):
            part = dict.fromkeys(inside, (f"{name}/", ""))
        elif has_own and dated == [name]:
            part = dict.fromkeys(inside, ("", ""))
        else:
            lines = {path: _line_of_chart(path, folder.path) for path in inside if has_own}
            part = {path: ("", f"/{line}") for path, line in lines.items()} if all(lines.values()) else {}
        if part:
            affixes |= part
            folder.folders.remove(name)
    for path in affixes if folder.has_run else ():
        remarks.passed_over(path)
    if not affixes or folder.has_run:
        return []
    sources = sorted(affixes, key=lambda path: (_created(path), path))

    def points(remarks: Remarks) -> Iterator[Point]:
        for path in sources:
            before, after = affixes[path]
            with remarks.guarding(path):
                for tag, value, step, at in _points(path, run.config, remarks):
                    yield Point(before + tag + after, value, step, at)

    def rows(remarks: Remarks) -> Iterator[Row]:
        return gathered(points(remarks), folder.path, remarks)

    run = Run("TensorBoard", folder.path, sources, rows, config=files.config_in(folder.path, remarks))
    run.started_at = microseconds(_created(sources[0]))
    folder.has_run = True
    return [run]


def _created(path: Path) -> int:
    match = _CREATED.search(path.name)
    return int(match[1]) if match else 0


def _only_events(folder: Path) -> list[Path]:
    """The event files under a folder; none if it holds anything else, and so is a run of its own."""
    found = []
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"plugins"})
        if not all("tfevents" in name or name.startswith(".") for name in names):
            return []
        found += [Path(place, name) for name in sorted(names) if is_events(name) and not name.startswith(".")]
    return [path for path in found if path.is_file()]


def _line_of_chart(path: Path, run_folder: Path) -> str:
    """`add_scalars` gives each line of a chart a folder: `<tag>_<line>` in PyTorch, `<tag>/<line>` in tensorboardX."""
    unheard, place = Remarks(), path.parent.relative_to(run_folder).as_posix()
    with unheard.guarding(path):
        first = next(_points(path, {}, unheard), None)
        if first and place.replace("/", "_").startswith(first.key.replace("/", "_") + "_"):
            return place[len(first.key) + 1 :]
    return ""


def _points(path: Path, config: dict[str, Any], remarks: Remarks) -> Iterator[Point]:
    """Adds the hparams that it meets to `config`, where that lacks them."""
    # Imported here, as protobuf is slow to load.
    from resultstore.importers.readers import tensorboard_records
    from resultstore.loggers import tensorboard_hparams

    plugins: dict[str, str] = {}  # Only a tag's first value need name its plugin.
    fallback = files.modified_at(path)
    for event in tensorboard_records.read_events(path, remarks):
        at = microseconds(event.wall_time) or fallback
        for value in event.summary.value:
            if value.HasField("simple_value"):
                yield Point(value.tag, value.simple_value, event.step, at)
                continue
            plugin = plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
            if plugin == tensorboard_hparams.PLUGIN:
                for name, given in tensorboard_hparams.read_hparams(value.metadata.plugin_data.content).items():
                    config.setdefault(name, given)
            elif plugin in ("scalars", "") and (number := _scalar(value.tensor)) is not None:
                yield Point(value.tag, number, event.step, at)


def _scalar(tensor: Any) -> float | None:
    if tensor.dtype not in _TYPES or any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
        return None
    layout, field = _TYPES[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(layout):
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    return next(map(float, getattr(tensor, field)), None)
