"""TensorBoard event files: scalars, histograms, images, audio, text and hparams."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from resultstore.core.constants import SPLITS
from resultstore.errors import InvalidValueError
from resultstore.importers.formats.tensorboard import summaries
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.markdown_config import table_config
from resultstore.importers.parsers.points import Point, Purge, point_rows
from resultstore.importers.parsers.runs import Bookmark, Folder, Row, Run, microseconds

LOOKS_FOR = "TensorBoard event files"

HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")  # PyTorch's add_hparams names its folder by the time.
_CREATED = re.compile(r"tfevents\.(\d+)")
# By TensorFlow's number for the type: how `struct` reads it, and the field that holds it otherwise.
_TYPES = {1: ("<f", "float_val"), 2: ("<d", "double_val"), 3: ("<i", "int_val"), 9: ("<q", "int64_val")}


def is_events(name: str) -> bool:
    return "tfevents" in name and not name.endswith(".profile-empty")


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    """One run for a folder's own files with those of its parts, such as `train` and `validation`."""
    affixes = dict.fromkeys(folder.take(is_events), ("", ""))  # What goes before and after each file's tags.
    dated = [name for name in folder.folders if HPARAMS_FOLDER.fullmatch(name)]
    has_own = bool(affixes)
    for name in list(folder.folders):
        inside = _only_events(folder.path / name) if has_own or name.lower() in SPLITS else []
        if name.lower() in SPLITS and all(path.parent.name == name for path in inside):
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
        diagnostics.passed_over(path)
    if not affixes or folder.has_run:
        return []
    sources = sorted(affixes, key=lambda path: (_created(path), path))
    if _only_heads_runs(folder, sources):
        return []

    def points(diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Point | Purge]:
        for path in sources:
            with diagnostics.guarding(path):
                yield from _points(path, diagnostics, bookmark, *affixes[path])
        run.config |= {key: value for key, value in bookmark.kept.get("hparams", {}).items() if key not in run.config}

    def rows(diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Row]:
        # Release 0.1 read only numbers, and a run that has moved since is found by the first of those.
        run.head = {}
        return point_rows(points(diagnostics, bookmark), folder.path, diagnostics, bookmark, first_numbers=run.head)

    run = Run("TensorBoard", folder.path, sources, rows, config=files.config_in(folder.path, diagnostics))
    run.started_at = microseconds(_created(sources[0]))
    folder.has_run = True
    return [run]


def _only_heads_runs(folder: Folder, sources: list[Path]) -> bool:
    """Whether its own events hold no values, as where they declare the hparams of the runs in its subfolders."""
    if not any(next((folder.path / name).rglob("*tfevents*"), None) for name in folder.folders):
        return False
    scratch, bookmark = Diagnostics(), Bookmark()
    with scratch.guarding(folder.path):
        if any(isinstance(point, Point) for path in sources for point in _points(path, scratch, bookmark)):
            return False
    return not scratch.skipped and not bookmark.kept.get("hparams")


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
    place = path.parent.relative_to(run_folder).as_posix()
    with Diagnostics().guarding(path):
        points = _points(path, Diagnostics(), Bookmark())
        first = next((point for point in points if isinstance(point, Point) and type(point.value) is float), None)
        if first and place.replace("/", "_").startswith(first.key.replace("/", "_") + "_"):
            return place[len(first.key) + 1 :]
    return ""


def _points(
    path: Path, diagnostics: Diagnostics, bookmark: Bookmark, before: str = "", after: str = ""
) -> Iterator[Point | Purge]:
    """`before` and `after` go round each tag. The file's hparams are kept in the bookmark."""
    from resultstore.importers.formats.tensorboard.framing import read_events  # Here, as protobuf is slow to load.

    events = read_events(path, diagnostics, bookmark.position(path))
    return points_of(events, path, diagnostics, bookmark, files.modified_at(path), before, after)


def points_of(
    events: Iterable[Any],
    path: Path,
    diagnostics: Diagnostics,
    bookmark: Bookmark,
    fallback: int,
    before: str = "",
    after: str = "",
) -> Iterator[Point | Purge]:
    """The points in events from the file `path`. An event without a time gets `fallback`."""
    from google.protobuf.message import DecodeError

    from resultstore.loggers.tensorboard.hparams import PLUGIN as HPARAMS, read_hparams

    # Only a tag's first value need name its plugin.
    plugins, hparams = bookmark.kept.setdefault(f"plugins of {path}", {}), bookmark.kept.setdefault("hparams", {})
    part = str(path.parent)
    # TensorFlow 1 can write a launch's first values before its start, which then takes nothing back.
    has_values, has_started = bookmark.kept.get(f"start of {path}", (False, False))
    for event in events:
        at = microseconds(event.wall_time) or fallback
        if (what := event.WhichOneof("what")) == "session_log" and event.session_log.status == event.session_log.START:
            if has_started or not has_values:
                yield Purge(event.step, part)
            has_started = True
        elif what in ("graph_def", "meta_graph_def"):
            diagnostics.note(path, "holds a graph, which is not imported.")
        media: dict[str, Any] = {}
        # A slice, as iterating over the field itself ends in an IndexError, which is slow to make.
        for value in event.summary.value[:]:
            has_values = True
            if not isinstance(tag := value.tag, str):  # Protobuf gives bytes for text that is not UTF-8.
                diagnostics.skip(path, "holds tags that are not UTF-8.")
            elif value.HasField("simple_value"):
                yield Point(before + tag + after, value.simple_value, event.step, at, part)
            elif value.WhichOneof("value") in ("histo", "image", "audio"):
                _add_media(media, value, "", path, diagnostics)
            elif (plugin := plugins.setdefault(tag, str(value.metadata.plugin_data.plugin_name))) in ("scalars", ""):
                if (number := _scalar(value.tensor)) is not None:
                    yield Point(before + tag + after, number, event.step, at, part)
                else:
                    diagnostics.note(path, "holds tensors that are no single number, which are not imported.")
            elif plugin in summaries.PLUGINS:
                _add_media(media, value, plugin, path, diagnostics)
            elif plugin == HPARAMS:
                try:
                    found = read_hparams(value.metadata.plugin_data.content)
                except DecodeError:
                    diagnostics.skip(path, "holds hparams that are damaged.")
                else:
                    hparams |= {key: given for key, given in found.items() if key not in hparams}
            else:
                reason = f"holds values for TensorBoard's plugin {plugin[:40]!r}, which are not imported."
                diagnostics.note(path, reason)
        for key, held in media.items():
            if isinstance(held, str) and (table := table_config(held)):
                hparams |= {name: given for name, given in table.items() if name not in hparams}
            yield Point(before + key + after, held, event.step, at, part)
    bookmark.kept[f"start of {path}"] = has_values, has_started


def _add_media(media: dict[str, Any], value: Any, plugin: str, path: Path, diagnostics: Diagnostics) -> None:
    try:
        held = summaries.read(value, plugin)
    except InvalidValueError as error:
        cause = str(error).split(". ")[0].rstrip(".")
        diagnostics.skip(path, f"holds a value of {value.tag[:100]!r} that is left out. {cause}.")
        return
    if plugin == "text":
        media[value.tag.removesuffix("/text_summary")] = held
    elif (key := summaries.batch_of(value.tag)) and type(media.setdefault(key, [])) is list:
        media[key].append(held)
    else:
        media[value.tag] = held


def _scalar(tensor: Any) -> float | None:
    if tensor.dtype not in _TYPES or any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
        return None
    layout, field = _TYPES[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(layout):
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    return next(map(float, getattr(tensor, field)), None)
