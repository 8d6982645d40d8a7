"""Turn what W&B keeps of a logged dict into a result's values."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec import Struct, convert

from resultstore.core.rich.histogram import MAX_BINS, Histogram
from resultstore.core.statuses import ERROR, INTERRUPTED, TERMINATED
from resultstore.importers.formats.wandb.tables import KINDS, TableReader, Tables
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.rich_values import attached, with_rich_values
from resultstore.storage.names import AXIS_TAG, GOAL_TAG, SCOPE_TAG

NO_PROJECT = "uncategorized"
OWN_KEYS = frozenset({"_step", "_timestamp", "_runtime", "_wandb"})

_SCOPES = {"min": "best", "max": "best", "best": "best", "mean": "avg", "last": "last"}  # The first that fits.
_LISTS = ("videos", "audio", "html")
_STOPPED_BY_KEY = 255


class _PackedBins(Struct):
    min: float
    size: float
    count: int


class Media:
    """Where a run's rich values are: at `prefix` and their path, inside `folder`."""

    def __init__(
        self, folder: Path, prefix: str, source: Path, diagnostics: Diagnostics, tables: Tables | None = None
    ) -> None:
        self._folder, self._prefix, self._source, self._diagnostics = folder, prefix, source, diagnostics
        self._tables = TableReader(tables or Tables(), folder, prefix, source, diagnostics)

    def values(self, logged: dict[str, Any]) -> dict[str, Any]:
        given = {key: _with_names(key, value, logged.get("_step")) for key, value in logged.items()}
        return with_rich_values(without_own_keys(given), self._rich, self._source, self._diagnostics)

    def _rich(self, about: dict[str, Any]) -> Any:
        kind = about["_type"]
        if kind == "histogram":
            return Histogram.from_counts(convert(about.get("values"), list[float]), _edges(about))
        if kind in KINDS:
            return self._tables.table(about)
        if "path" in about:
            return self._file(about)
        if kind in ("images/separated", "images"):
            each = [{"path": name} for name in convert(about.get("filenames"), list[str])]
        elif kind in _LISTS:
            each = convert(about.get(kind), list[dict[str, Any]])
        else:
            return about
        captions = about["captions"] if type(about.get("captions")) is list else []
        captions = captions if len(captions) == len(each) else [None] * len(each)
        return [self._file({"caption": caption, **one}) for one, caption in zip(each, captions, strict=True)]

    def _file(self, about: dict[str, Any]) -> Any:
        kind = "video" if about.get("_type") == "video-file" else None  # A video may be a GIF.
        return attached(self._folder, self._prefix + convert(about.get("path"), str), about.get("caption"), kind)


def without_own_keys(given: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if key not in OWN_KEYS}


def unwrapped(config: dict[str, Any]) -> dict[str, Any]:
    """The settings in one of W&B's YAML files, which may put each under `value`."""
    return {
        key: entry["value"] if isinstance(entry, dict) and "value" in entry else entry
        for key, entry in config.items()
        if key != "wandb_version"
    }


def definition_tags(name: str, axis: str | None, goal: str | None, summary: Collection[str]) -> dict[str, str]:
    """What `define_metric` says of a key or a pattern. With both "min" and "max" it gives no direction."""
    name, extremes = key_of(name), {"min", "max"}.intersection(summary)
    said = {
        AXIS_TAG: axis != "_step" and key_of(axis or ""),
        GOAL_TAG: goal or (len(extremes) == 1 and min(extremes)),
        SCOPE_TAG: next((scope for word, scope in _SCOPES.items() if word in summary), None),
    }
    return {kind + name: value for kind, value in said.items() if value}


def key_of(name: str) -> str:
    """W&B puts a backslash before a dot that is part of a key."""
    return name.replace("\\.", ".")


def status_of(exit_code: int) -> str:
    return {0: TERMINATED, _STOPPED_BY_KEY: INTERRUPTED}.get(exit_code, ERROR)


def _edges(about: dict[str, Any]) -> list[float]:
    if "packedBins" not in about:
        return convert(about.get("bins"), list[float])
    bins = convert(about["packedBins"], _PackedBins)
    return [bins.min + bins.size * number for number in range(min(bins.count, MAX_BINS) + 1)]


def _with_names(key: str, about: Any, step: object) -> Any:
    """Old releases list no files for several images: each is named by key and step, or all share one picture."""
    if type(about) is not dict or "filenames" in about or about.get("_type") not in ("images", "images/separated"):
        return about
    count = about.get("count")
    ends = [""] if about["_type"] == "images" or type(count) is not int else [f"_{n}" for n in range(min(count, 1000))]
    return {**about, "filenames": [f"media/images/{key}_{step}{end}.{about.get('format', 'jpg')}" for end in ends]}
