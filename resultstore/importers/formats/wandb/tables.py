"""W&B's tables. The run's folder has only the new rows of an incremental one, and a word for each image."""

import base64
import hashlib
import itertools
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, convert

from resultstore.core.attachments import MAX_BYTES
from resultstore.core.rich.table import as_more_rows
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.rich_values import LeftOutError, attachment_of, inside, table_of

KINDS = ("table-file", "incremental-table-file")

_WORDS = ("Image", "Video", "Audio", "Html")
_ARTIFACT = "wandb-client-artifact://"
_MEDIA_GONE = "has tables whose images or other media are only on W&B's servers now, so those cells are empty."


class Entry(Struct, array_like=True):
    """A file of an artifact, which W&B keeps outside the run's folder."""

    md5: str
    staged: str

    def read(self) -> bytes | None:
        """From where it waits to be uploaded, or from W&B's cache. A log cannot name other files: the hash must fit."""
        digest = base64.b64decode(self.md5).hex()
        cache = os.environ.get("WANDB_CACHE_DIR") or os.path.expanduser("~/.cache/wandb")
        for path in (Path(self.staged), Path(cache, "artifacts/obj/md5", digest[:2], digest[2:])):
            with suppress(OSError, ValueError):
                data = path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_BYTES else b""
                if data and hashlib.md5(data, usedforsecurity=False).hexdigest() == digest:
                    return data
        return None


class Tables(Struct):
    """What later tables need of a run's earlier records."""

    artifacts: dict[str, dict[str, Entry]] = {}  # By their ids, those with media whose table has not come yet.

    def note_artifact(self, id: str, entries: dict[str, Entry]) -> None:
        if any(name.startswith("media/") for name in entries):
            self.artifacts[id] = entries


class TableReader:
    def __init__(self, tables: Tables, folder: Path, prefix: str, source: Path, diagnostics: Diagnostics) -> None:
        self._tables, self._folder, self._prefix = tables, folder, prefix
        self._source, self._diagnostics = source, diagnostics

    def table(self, about: dict[str, Any]) -> Any:
        id, _, name = str(about.get("artifact_path")).removeprefix(_ARTIFACT).partition("/")
        entries, path = self._tables.artifacts.pop(id, {}), self._prefix + convert(about.get("path"), str)
        try:
            content = convert(files.read_json(inside(self._folder, path)), dict[str, Any])
        except (BadFileError, OSError):
            raise LeftOutError("names tables that cannot be read, so those values were left out.") from None
        rows = convert(content.get("data"), list[Any])
        if entries:
            whole = entries[name].read() if name in entries else None
            rows = self._cell(rows, convert(json.loads(whole), _Whole).data if whole else None, entries)
        table = table_of(rows, content.get("columns"))
        return as_more_rows(table) if about.get("previous_increments_paths") else table

    def _cell(self, cell: Any, about: Any, entries: dict[str, Entry]) -> Any:
        """`about` is what the artifact has in the same place, if it can be read."""
        if type(cell) is list:
            abouts = itertools.chain(about if type(about) is list else (), itertools.repeat(None))
            return [self._cell(*pair, entries) for pair in zip(cell, abouts, strict=False)]
        if cell not in _WORDS or cell == about:
            return cell
        name = str(about.get("path")) if type(about) is dict else ""
        if name in entries and (data := entries[name].read()):
            return attachment_of(data, name, about.get("caption"), "video" if cell == "Video" else None)
        self._diagnostics.note(self._source, _MEDIA_GONE)
        return None


class _Whole(Struct):
    data: list[list[Any]]
