"""Read the limits that Linux's control groups put on a container or a cluster's job, and its use of them."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_PROC = Path("/proc/self")
_UNIFIED = ""  # The one hierarchy of version 2. Version 1 has one for each controller.
_UNREADABLE = (OSError, ValueError, LookupError, ZeroDivisionError)

_Groups = dict[PurePosixPath, Path]  # The folders of our group and its visible ancestors.


class _Limit(NamedTuple):
    amount: float
    group: PurePosixPath


class Job:
    """The group with the tightest limit, of this process's own and its ancestors. It is found anew for each sample."""

    def __init__(self) -> None:
        self._used: tuple[PurePosixPath, float, float] | None = None  # The group, its CPU seconds, and when.

    def read(self, host_bytes: int, host_cores: int) -> dict[str, float]:
        """Nothing for a resource that has no limit below the host's."""
        sample: dict[str, float] = {}
        with suppress(*_UNREADABLE):
            hierarchies = _hierarchies()
            with suppress(*_UNREADABLE):
                sample |= _memory(hierarchies, host_bytes)
            if limit := _tightest(_cpu_limits(hierarchies), host_cores):
                sample["job/cpu_limit_cores"] = limit.amount
                sample |= self._load(hierarchies, limit)
        return sample

    def _load(self, hierarchies: dict[str, _Groups], limit: _Limit) -> dict[str, float]:
        """The mean since the previous sample."""
        if "cpuacct" in hierarchies:
            seconds = _number(hierarchies["cpuacct"][limit.group] / "cpuacct.usage") / 1e9
        else:
            seconds = _statistics(hierarchies[_UNIFIED][limit.group] / "cpu.stat")["usage_usec"] / 1e6
        at = time.monotonic()
        before, self._used = self._used, (limit.group, seconds, at)
        if not before or before[0] != limit.group:
            return {}
        return {"job/cpu_percent": round(100 * (seconds - before[1]) / max(at - before[2], 1e-3) / limit.amount, 1)}


def kills_for_memory() -> float:
    """How many processes the system has killed for lack of memory, in this one's nearest group or else on the host."""
    with suppress(*_UNREADABLE):
        hierarchies = _hierarchies()
        controller, name = ("memory", "memory.oom_control") if "memory" in hierarchies else (_UNIFIED, "memory.events")
        for folder in hierarchies[controller].values():
            with suppress(FileNotFoundError):
                return _statistics(folder / name)["oom_kill"]
    with suppress(*_UNREADABLE):
        return _statistics(_PROC.parent / "vmstat")["oom_kill"]
    return 0


def _memory(hierarchies: dict[str, _Groups], host_bytes: int) -> dict[str, float]:
    if groups := hierarchies.get("memory"):
        limit_file, use_file, cache = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
    else:
        groups, limit_file, use_file, cache = hierarchies[_UNIFIED], "memory.max", "memory.current", "inactive_file"
    if not (limit := _tightest(_limits(groups, lambda folder: _number(folder / limit_file)), host_bytes)):
        return {}
    # The kernel frees the cache of files that were read once before it kills anything.
    folder = groups[limit.group]
    used = max(_number(folder / use_file) - _statistics(folder / "memory.stat").get(cache, 0), 0.0)
    percent = round(100 * used / limit.amount, 1)
    return {"job/memory_limit_bytes": limit.amount, "job/memory_bytes": used, "job/memory_percent": percent}


def _cpu_limits(hierarchies: dict[str, _Groups]) -> list[_Limit]:
    """Docker and Kubernetes give a share of time, and SLURM a set of cores."""
    readers: list[tuple[str, Callable[[Path], float]]] = [
        (_UNIFIED, _quota),
        (_UNIFIED, lambda folder: _cores(folder / "cpuset.cpus.effective")),
        ("cpu", lambda folder: _number(folder / "cpu.cfs_quota_us") / _number(folder / "cpu.cfs_period_us")),
        ("cpuset", lambda folder: _cores(folder / "cpuset.cpus")),
    ]
    return [limit for controller, read in readers for limit in _limits(hierarchies.get(controller, {}), read)]


def _limits(groups: _Groups, read: Callable[[Path], float]) -> list[_Limit]:
    """No limit is written as `max`, as -1, or as no file."""
    found = []
    for group, folder in groups.items():
        with suppress(*_UNREADABLE):
            found.append(_Limit(read(folder), group))
    return found


def _tightest(limits: list[_Limit], of_host: int) -> _Limit | None:
    """Of equal limits the outermost, since its use is the highest."""
    binding = [limit for limit in limits if 0 < limit.amount < of_host]
    return min(binding, key=lambda limit: (limit.amount, len(limit.group.parts)), default=None)


def _hierarchies() -> dict[str, _Groups]:
    """By controller. A container may have only its own part of a hierarchy mounted."""
    own: dict[str, PurePosixPath] = {}
    for line in (_PROC / "cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, group = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    found: dict[str, _Groups] = {}
    for line in (_PROC / "mountinfo").read_text(errors="surrogateescape").splitlines():
        mount, is_cgroup, system = line.partition(" - cgroup")
        if not is_cgroup:
            continue
        root, folder = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), one) for one in mount.split()[3:5])
        for controller in own.keys() & ([_UNIFIED] if system.startswith("2") else system.split()[-1].split(",")):
            groups = [one for one in (own[controller], *own[controller].parents) if one.is_relative_to(root)]
            if groups and ".." not in own[controller].parts:
                found[controller] = {one: Path(folder, one.relative_to(root)) for one in groups}
    return found


def _number(path: Path) -> float:
    return float(path.read_text())


def _statistics(path: Path) -> dict[str, float]:
    return {key: float(value) for key, value in map(str.split, path.read_text().splitlines())}


def _quota(folder: Path) -> float:
    allowed, period = map(float, (folder / "cpu.max").read_text().split())
    return allowed / period


def _cores(path: Path) -> float:
    """Of a list such as `0-3,8`."""
    ranges = [part.split("-") for part in path.read_text().split(",")]
    return float(sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges))
