"""A run's saved files and artifacts, as attachments."""

import glob
import json
import os
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from resultstore.core import values
from resultstore.core.attachments import MAX_BYTES, Attachment
from resultstore.core.cells import json_safe
from resultstore.core.filecopies import Staged
from resultstore.core.masking import masked_config
from resultstore.core.references import members
from resultstore.core.rich.file import File, reference
from resultstore.core.rich.inputs import existing
from resultstore.errors import InvalidValueError, say
from resultstore.integrations.wandb.data_types import converted
from resultstore.integrations.wandb.errors import UsageError, unavailable
from resultstore.integrations.wandb.opening import FILES
from resultstore.loggers.recorder import Recorder

FETCH_INSTEAD = "Find its files with resultstore.Store's attachments(), or with `resultstore files TRIAL -o FOLDER`."

_COARSE_TIME = 20_000_000  # Nanoseconds.
_MOST_IN_MEMORY = 64 * 2**20  # Of one artifact's files. The rest wait on disk.


class Artifact:
    """Files under a name. They are read when they are added, and stored when the artifact is logged."""

    _log_to_open_run: Callable[["Artifact"], object]  # Set by the package, which holds `wandb.run`.

    def __init__(
        self, name: str, type: str, description: str | None = None, metadata: Any = None, *_: object, **__: object
    ) -> None:
        self.name, self.type, self.description, self.metadata = name, type, description, dict(metadata or {})
        self.aliases: list[str] = []
        self.entries: dict[str, Attachment] = {}
        self._in_memory = 0

    def add_file(self, local_path: str | os.PathLike[str], name: str | None = None, *_: object, **__: object) -> None:
        if os.path.isdir(local_path):
            self.add_dir(local_path, name or Path(local_path).resolve().name)
            return
        held = File(local_path, copy=True)
        self._hold(name or _own_name(str(held.path), 1, {key: one.path for key, one in self.entries.items()}), held)

    def add_dir(self, local_path: str | os.PathLike[str], name: str | None = None, *_: object, **__: object) -> None:
        folder, status = existing(local_path, "add_dir")
        if not stat.S_ISDIR(status.st_mode):
            self.add_file(local_path, name)
            return
        for path, _status in list(members(folder)):
            with suppress(FileNotFoundError):
                self._hold(Path(name or "", path.relative_to(folder)).as_posix(), File(path, copy=True))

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
        self._hold(name, held := File(path, copy=True))
        if held.sha256:  # With no room for a copy it is only referred to, so it stays.
            os.remove(path)
            held.path = name

    def wait(self, timeout: float | None = None) -> "Artifact":
        return self

    def save(self, *_: object, **__: object) -> None:
        Artifact._log_to_open_run(self)

    download = get_entry = get_path = unavailable("Artifact.download", FETCH_INSTEAD)

    def _hold(self, name: str, held: Attachment) -> None:
        self.entries[name] = held
        if data := held.data:
            self._in_memory += len(data)
            if self._in_memory > _MOST_IN_MEMORY:
                with suppress(OSError):
                    held.hold(Staged(lambda file: file.write(data)))

    def attachments(self) -> Iterator[tuple[str, Attachment]]:
        yield from ((f"artifacts/{self.name}/{name}", held) for name, held in self.entries.items())
        about = {"type": self.type, "description": self.description, "aliases": self.aliases, "metadata": self.metadata}
        text = json.dumps(json_safe(masked_config(values.plain_value(about))), indent=1)
        yield f"artifacts/{self.name}", Attachment("text", "application/json", text.encode())


class _Version(NamedTuple):
    path: str
    modified: int
    state: object  # On disk.
    sha256: str | None
    lasting: bool


class SavedFiles:
    """A file is stored at each `save` that finds it changed, and at the end.

    W&B keeps only a file's latest state, and a checkpoint of every epoch would fill the disk. So each version but the
    first gives way to the next, unless its policy was "now".
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._patterns: dict[tuple[str, str | None], None] = {}  # Each with the folder that names start from.
        self._paths: dict[str, str | None] = {}  # By key.
        self._stored: dict[str, _Version] = {}
        recorder.before_end.append(self._store_the_rest)

    def save(self, pattern: str, base: str | None, policy: str) -> list[str]:
        """With no `base`, a name starts from the folder that the pattern's files are in, as W&B's do."""
        found = self._matching(pattern, base)
        if policy != "now":
            self._patterns[pattern, base] = None
        if policy != "end":
            self.store(found, lasting=policy == "now")
        return list(found.values())

    def store(self, paths: Mapping[str, str], lasting: bool = True) -> None:
        """Store files by key. Those that have not changed since they were stored are left out."""
        for key, path in paths.items():
            try:
                self._store(key, path, lasting)
            except (OSError, InvalidValueError) as error:
                say(f"The file {path!r} is not saved: {error}")

    def _store(self, key: str, path: str, lasting: bool) -> None:
        status, known = os.stat(path), self._stored.get(key)
        state = path, status.st_ino, status.st_mtime_ns, status.st_size
        if known and known.state == state:
            self._stored[key] = known._replace(lasting=known.lasting or lasting)
            return
        # A file's time is coarse: a small one that has just been written may be written again unseen.
        is_settled = status.st_size > MAX_BYTES or time.time_ns() - status.st_mtime_ns > _COARSE_TIME
        held = File(path, copy=True)
        if known and held.sha256 and held.sha256 == known.sha256:
            lasting |= known.lasting
        else:
            replaced = known.sha256 if known and not known.lasting and known.path == path and held.sha256 else None
            self._recorder.attach(key, held, instead_of=replaced)
        self._stored[key] = _Version(
            path, status.st_mtime_ns, state if is_settled else None, held.sha256, lasting or not known
        )

    def _matching(self, pattern: str, base: str | None) -> dict[str, str]:
        is_file = os.path.isfile(pattern)
        paths = [pattern] if is_file else list(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
        if base is not None:
            self._paths |= (found := named(paths, base, FILES))
            return found
        parts = Path(pattern).parts
        fixed = next((at for at, part in enumerate(parts) if glob.has_magic(part) and not is_file), len(parts) - 1)
        found = {}
        for path in sorted(paths):
            key = _own_name(path, len(Path(path).parts) - fixed + 1, self._paths, FILES)
            self._paths[key] = found[key] = path
        return found

    def _store_the_rest(self) -> None:
        """Of two files with one key, such as a checkpoint and the copy that `restore` made, the newer counts."""
        newest: dict[str, tuple[int, str]] = {}
        for key, path in (item for one in self._patterns for item in self._matching(*one).items()):
            with suppress(OSError):
                newest[key] = max(newest.get(key, (0, "")), (os.stat(path).st_mtime_ns, path))
        for key, (modified, path) in newest.items():
            known = self._stored.get(key)
            if not known or known.path == path or modified > known.modified:
                self.store({key: path})


def _own_name(path: str, length: int, taken: Mapping[str, str | None], prefix: str = "") -> str:
    """The last parts of a path, with as many more of its folders as tell it from the paths that have names."""
    parts = Path(path).parts[1:]
    names = [prefix + "/".join(parts[-count:]) for count in range(min(length, len(parts)), len(parts) + 1)]
    return next((name for name in names if taken.get(name, path) == path), names[-1])


def named(paths: Iterable[str], base: str, prefix: str) -> dict[str, str]:
    return {prefix + Path(os.path.relpath(path, base)).as_posix(): path for path in sorted(paths)}


def source_files(root: str) -> Iterator[str]:
    """Outside hidden folders and virtual environments."""
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name[0] != "." and not Path(parent, name, "pyvenv.cfg").exists()]
        yield from (os.path.join(parent, name) for name in names)
