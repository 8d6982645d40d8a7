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

GIT = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false")

# Each launcher's rank and count of ranks. A launcher runs inside those after it, whose variables its ranks inherit.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "PMIX_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_LAUNCH_IDS = ("WORLD_SIZE", "TORCHELASTIC_RUN_ID")  # The same for all ranks of one launch.
_GIT_TIMEOUT = 1.0
_GIT_CACHE_SECONDS = 10


def is_wanted() -> bool:
    return os.environ.get("RESULTSTORE_PROVENANCE", "").lower() not in ("0", "false", "no", "off")


def provenance() -> dict[str, Any] | None:
    if not is_wanted():
        return None
    try:
        cwd = os.getcwd()
    except OSError:
        cwd = None
    commit, dirty = _git_state(launch_folder(), int(time.monotonic() / _GIT_CACHE_SECONDS)) if cwd else (None, None)
    return {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "rank": rank(),
        "launcher": [os.environ.get(name) for name in _LAUNCH_IDS],
        "command": shlex.join(sys.orig_argv),
        "cwd": cwd,
        "git_commit": commit,
        "git_dirty": dirty,
        "job_id": next(filter(None, map(os.environ.get, _JOB_IDS)), None),
    }


def launch_folder() -> str:
    """The working directory, or the one that Hydra has left for a job's own."""
    hydra = getattr(sys.modules.get("hydra.core.hydra_config"), "HydraConfig", None)
    return str(hydra.get().runtime.cwd) if hydra and hydra.initialized() else os.getcwd()


def rank() -> int | None:
    """The one that the innermost launcher gave this process."""
    if (own := _number("RANK")) is not None:
        return own
    found = ((_number(variable), _number(size)) for variable, size in _LAUNCHERS)
    outer, tasks = next((one for one in found if one[0] is not None), (None, None))
    local, world = _number("LOCAL_RANK"), _number("WORLD_SIZE")
    if local is None:
        return outer
    # Lightning starts a node's ranks itself, from one task, and gives them only a local rank.
    if world and tasks and world > tasks:
        return (outer or 0) * (world // tasks) + local
    return outer or local


def _number(variable: str) -> int | None:
    return int(text) if (text := os.environ.get(variable, "")).isdecimal() else None


@functools.lru_cache(maxsize=1)
def _git_state(cwd: str, period: int) -> tuple[str | None, bool | None]:
    """The commit, and whether tracked files differ from it. A sweep in one process asks git once a period."""
    if not any(os.path.exists(folder / ".git") for folder in (Path(cwd), *Path(cwd).parents)):
        return None, None
    commit = _git(cwd, "rev-parse", "HEAD")
    changes = commit and _git(cwd, "status", "--porcelain", "--untracked-files=no")
    return commit, None if changes is None else bool(changes)


def _git(cwd: str, *arguments: str) -> str | None:
    try:
        done = subprocess.run([*GIT, *arguments], cwd=cwd, capture_output=True, timeout=_GIT_TIMEOUT, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).strip()
