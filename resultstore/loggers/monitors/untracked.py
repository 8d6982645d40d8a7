"""Choose the source files among those that git does not track, which are mostly data and earlier runs' output."""

import os
import re
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import PurePosixPath

MOST_FILES, MOST_BYTES, LARGEST_FILE = 500, 2 * 2**20, 2**18

_CODE = {".py", ".pyx", ".sh", ".bash", ".sbatch", ".slurm", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp"}
_SETTINGS = {".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini", ".jsonnet"}
_SETTINGS_FOLDER = re.compile(r"conf|cfg|recipe", re.IGNORECASE)
_PRIVATE = re.compile(r"secret|credential|password|(?<![a-z])(?:tokens?|keys?)$", re.IGNORECASE)
_NOT_SOURCE = re.compile(r"(?:^|/)(?:\.|(?:site-packages|node_modules|wandb)/)")


def source_files(top: str, untracked: Iterable[str], tracked: Iterable[str], named: Collection[str]) -> list[str]:
    """Code anywhere, and settings that the command names, or that lie beside tracked files or in a folder of configs.

    Paths start from `top`. Within the limits, those that the command names come first, and then the shallowest.
    """
    known = {os.path.dirname(name) for name in tracked}

    def is_source(name: str) -> bool:
        path = PurePosixPath(name)
        if path.suffix in _CODE:
            return name in named or not (_NOT_SOURCE.search(name) or _PRIVATE.search(path.stem))
        if path.suffix not in (*_SETTINGS, ".json") or _NOT_SOURCE.search(name) or _PRIVATE.search(path.stem):
            return False
        folder = os.path.dirname(name)
        return name in named or bool(_SETTINGS_FOLDER.search(folder)) or (path.suffix in _SETTINGS and folder in known)

    chosen, room = [], MOST_BYTES
    for name in sorted(filter(is_source, untracked), key=lambda name: (name not in named, name.count("/")))[
        :MOST_FILES
    ]:
        with suppress(OSError):
            status = os.lstat(os.path.join(top, name))
            if stat.S_ISREG(status.st_mode) and status.st_size <= min(room, LARGEST_FILE):
                chosen.append(name)
                room -= status.st_size
    return chosen
