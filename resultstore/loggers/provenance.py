"""Where and how this process was started."""

import functools
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from resultstore.db.location import hide_passwords

GIT = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false")

_RANKS = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK")
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_GIT_TIMEOUT = 1.0
_GIT_CACHE_SECONDS = 10


def provenance() -> dict[str, Any] | None:
    if os.environ.get("RESULTSTORE_PROVENANCE", "").lower() in ("0", "false", "no", "off"):
        return None
    try:
        cwd = os.getcwd()
    except OSError:
        cwd = None
    commit, dirty = _git_state(cwd, int(time.monotonic() / _GIT_CACHE_SECONDS)) if cwd else (None, None)
    rank = _first_set(_RANKS)
    return {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "rank": int(rank) if rank and rank.isdecimal() else None,
        "command": shlex.join(map(hide_passwords, sys.orig_argv)),
        "cwd": cwd,
        "git_commit": commit,
        "git_dirty": dirty,
        "job_id": _first_set(_JOB_IDS),
    }


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


@functools.lru_cache(maxsize=1)
def _git_state(cwd: str, period: int) -> tuple[str | None, bool | None]:
    """The commit, and whether tracked files differ from it. A sweep in one process asks git once a period."""
    if not any(os.path.exists(folder / ".git") for folder in (Path(cwd), *Path(cwd).parents)):
        return None, None
    commit = _git(cwd, "rev-parse", "HEAD")
    changes = commit and _git(cwd, "status", "--porcelain", "--untracked-files=no")
    return commit, None if changes is None else bool(changes)


def _git(cwd: str, *arguments: str) -> str | None:
    command = [*GIT, *arguments]
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, timeout=_GIT_TIMEOUT, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).strip()
