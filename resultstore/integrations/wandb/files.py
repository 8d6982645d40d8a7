"""A run's saved files and artifacts, as attachments."""

import glob
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from resultstore.core import values
from resultstore.core.attachments import Attachment
from resultstore.core.cells import json_safe
from resultstore.core.rich.file import File, reference
from resultstore.errors import InvalidValueError
from resultstore.ingest.background.alarms import say
from resultstore.integrations.wandb.errors import UsageError, unavailable
from resultstore.integrations.wandb.media import converted
from resultstore.integrations.wandb.opening import FILES
from resultstore.loggers.recorder import Recorder

FETCH_INSTEAD = "Find its files with resultstore.Store's attachments(), or with `resultstore files TRIAL -o FOLDER`."

_MAX_FILES = 1000  # At one go. Past this many bytes at one go, the rest are referred to and not copied:
_MAX_COPIED = 256 * 2**20


class Artifact:
    """Files under a name. They are read when they are added, and stored when the artifact is logged."""

    def __init__(
        self, name: str, type: str, description: str | None = None, metadata: Any = None, *_: object, **__: object
    ) -> None:
        self.name, self.type, self.description, self.metadata = name, type, description, dict(metadata or {})
        self.aliases: list[str] = []
        self.entries: dict[str, Attachment] = {}

    def add_file(self, local_path: str | os.PathLike[str], name: str | None = None, *_: object, **__: object) -> None:
        self.entries[name or Path(local_path).resolve().name] = File(local_path)

    add_dir = add_file

    def add_reference(self, uri: str, name: str | None = None, *_: object, **__: object) -> None:
        self.entries[name or uri.rstrip("/").rpartition("/")[2]] = reference(uri.removeprefix("file://"))

    def add(self, obj: Any, name: str, overwrite: bool = False) -> None:
        if not isinstance(held := next(iter(converted({name: obj}).values()), None), Attachment):
            raise UsageError(f"An artifact's add() takes a value such as a wandb.Table, not {type(obj).__name__}.")
        self.entries[name] = held

    def __setitem__(self, name: str, item: Any) -> None:
        self.add(item, name)

    @contextmanager
    def new_file(self, name: str, mode: str = "x", encoding: str | None = None, **_: object) -> Iterator[IO[Any]]:
        handle, path = tempfile.mkstemp(suffix=Path(name).suffix)
        with open(handle, mode.replace("x", "w"), encoding=encoding) as file:
            yield file
        held = self.entries[name] = File(path)
        if held.sha256:  # A larger one can only be referred to, so it stays.
            os.remove(path)
            held.path = name

    def wait(self, timeout: float | None = None) -> "Artifact":
        return self

    def save(self, *_: object, **__: object) -> None:
        from resultstore.integrations import wandb

        wandb.log_artifact(self)

    download = get_entry = get_path = unavailable("Artifact.download", FETCH_INSTEAD)

    def attachments(self) -> Iterator[tuple[str, Attachment]]:
        yield from ((f"artifacts/{self.name}/{name}", held) for name, held in self.entries.items())
        about = {"type": self.type, "description": self.description, "aliases": self.aliases, "metadata": self.metadata}
        text = json.dumps(json_safe(values.plain_value(about)), indent=1)
        yield f"artifacts/{self.name}", Attachment("text", "application/json", text.encode())


class SavedFiles:
    """W&B keeps only a file's latest state. So a file is stored when it is first seen, and at the end if it differs."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._patterns: dict[tuple[str, str], None] = {}  # Each with the folder that names start from.
        self._stored: dict[str, tuple[str, int, int]] = {}
        recorder.before_end.append(self._store_the_rest)

    def save(self, pattern: str, base: str, policy: str) -> list[str]:
        found = _matching(pattern, base)
        if policy != "now":
            self._patterns[pattern, base] = None
        if policy != "end":
            self.store({key: path for key, path in found.items() if policy == "now" or key not in self._stored})
        return list(found.values())

    def store(self, paths: Mapping[str, str]) -> None:
        """By key. Those that have not changed since they were stored are left out."""
        copied = 0
        if len(paths) > _MAX_FILES:
            say(f"Of {len(paths):,} files to save, the first {_MAX_FILES:,} are kept. Save an archive of them instead.")
        for key, path in list(paths.items())[:_MAX_FILES]:
            try:
                status = os.stat(path)
                if self._stored.get(key) != (state := (path, status.st_mtime_ns, status.st_size)):
                    held = File(path, copy=None if copied < _MAX_COPIED else False)
                    self._recorder.attach(key, held)
                    self._stored[key], copied = state, copied + len(held.data or b"")
            except (OSError, InvalidValueError) as error:
                say(f"The file {path!r} is not saved: {error}")

    def _store_the_rest(self) -> None:
        self.store({key: path for one in self._patterns for key, path in _matching(*one).items()})


def named(paths: Iterable[str], base: str, prefix: str) -> dict[str, str]:
    return {prefix + Path(os.path.relpath(path, base)).as_posix(): path for path in sorted(paths)}


def source_files(root: str) -> Iterator[str]:
    """Outside hidden folders and virtual environments."""
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name[0] != "." and not Path(parent, name, "pyvenv.cfg").exists()]
        yield from (os.path.join(parent, name) for name in names)


def _matching(pattern: str, base: str) -> dict[str, str]:
    found = [pattern] if os.path.isfile(pattern) else filter(os.path.isfile, glob.glob(pattern, recursive=True))
    return named(found, base, FILES)
