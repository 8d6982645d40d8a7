"""TensorBoard event files: scalars, as simple values and as tensors, and hparams."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from resultstore.formats import files
from resultstore.formats.points import Point, gathered
from resultstore.formats.remarks import Remarks
from resultstore.formats.runs import Folder, Row, Run, microseconds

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
    prefixes = dict.fromkeys(folder.take(is_events), "")
    dated = [name for name in folder.folders if _HPARAMS_FOLDER.fullmatch(name)]
    for name in list(folder.folders):
        if name.lower() not in _SPLITS and not prefixes:
            continue
        inside = sorted(path for path in (folder.path / name).glob("*tfevents*") if is_events(path.name))
        if not inside or any(path.is_dir() and path.name != "plugins" for path in (folder.path / name).iterdir()):
            continue
        if name.lower() in _SPLITS:
            prefix = f"{name}/"
        elif dated == [name]:
            prefix = ""
        elif not folder.has_run and _is_line_of_chart(inside[0]):
            prefix = f"{name}\0"
        else:
            continue
        prefixes |= dict.fromkeys(inside, prefix)
        folder.folders.remove(name)
    for path in prefixes if folder.has_run else ():
        remarks.passed_over(path)
    if not prefixes or folder.has_run:
        return []
    sources = sorted(prefixes, key=lambda path: (_created(path), path))

    def points(remarks: Remarks) -> Iterator[Point]:
        for path in sources:
            with remarks.guarding(path):
                for point in _points(path, run.config, remarks):
                    yield point._replace(key=_key(prefixes[path], point.key)) if prefixes[path] else point

    def rows(remarks: Remarks) -> Iterator[Row]:
        return gathered(points(remarks), folder.path, remarks)

    run = Run("TensorBoard", folder.path, sources, rows, config=files.config_in(folder.path, remarks))
    run.started_at = microseconds(_created(sources[0]))
    folder.has_run = True
    return [run]


def _created(path: Path) -> int:
    match = _CREATED.search(path.name)
    return int(match[1]) if match else 0


def _is_line_of_chart(path: Path) -> bool:
    """PyTorch's add_scalars puts each line of a chart in a folder `<tag>_<line>`."""
    unheard = Remarks()
    with unheard.guarding(path):
        first = next(_points(path, {}, unheard), None)
        return first is not None and path.parent.name.startswith(first.key.replace("/", "_") + "_")
    return False


def _key(prefix: str, tag: str) -> str:
    return f"{tag}/{prefix[len(tag) + 1 : -1]}" if prefix.endswith("\0") else prefix + tag


def _points(path: Path, config: dict[str, Any], remarks: Remarks) -> Iterator[Point]:
    """Adds the hparams that it meets to `config`, where that lacks them."""
    # Imported here, as protobuf is slow to load.
    from resultstore.formats import tensorboard_hparams, tensorboard_records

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
                for name, setting in tensorboard_hparams.read_hparams(value.metadata.plugin_data.content).items():
                    config.setdefault(name, setting)
            elif plugin in ("scalars", "") and (number := _scalar(value.tensor)) is not None:
                yield Point(value.tag, number, event.step, at)


def _scalar(tensor: Any) -> float | None:
    if tensor.dtype not in _TYPES or any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
        return None
    layout, field = _TYPES[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(layout):
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    return next(map(float, getattr(tensor, field)), None)
