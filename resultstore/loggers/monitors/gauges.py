"""Read the machine: this process with its children, its job, the host, a disk, and NVIDIA's GPUs."""

import functools
import glob
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pynvml

from resultstore.loggers.monitors.cgroups import Job

Sample = dict[str, float]

_FIRST_LOAD_SECONDS = 0.1  # Seconds over which the host's first load is taken.
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


class Gauges:
    """A load is the mean since the previous `read`, or since `cpu_seconds` and `since` for the process's first."""

    def __init__(self, cpu_seconds: float, since: float) -> None:
        self._process = psutil.Process()
        self._own, self._at = cpu_seconds, since
        self._children: dict[psutil.Process, float] | None = None
        self._latest: Sample | None = None
        self._job = Job()

    def read(self, fresh_for: float) -> Sample:
        """Many open loggers share one reading, while it is younger than `fresh_for` seconds."""
        if self._latest is None or time.monotonic() - self._at >= fresh_for:
            self._latest = self._read()
        return self._latest

    def _read(self) -> Sample:
        sample: Sample = {}
        for gauge in (self._of_process, self._of_host, self._of_job):
            with suppress(psutil.Error, OSError):
                sample |= gauge()
        for index, handle in _gpus().items():
            sample |= {f"gpu/{index}/{key}": float(value) for key, value in _of_gpu(handle).items()}
        return sample

    def _of_process(self) -> Sample:
        own, at = time.process_time(), time.monotonic()
        used, memory, children = own - self._own, self._process.memory_info().rss, {}
        for child in _descendants(self._process):
            with suppress(psutil.Error):
                children[child] = seconds = sum(child.cpu_times()[:2])
                memory += child.memory_info().rss
                if self._children is not None:
                    used += seconds - self._children.get(child, 0)
                else:
                    # Of a child that is older than the logger, only its mean over its life is known.
                    used += seconds * min((at - self._at) / max(time.time() - child.create_time(), 1e-3), 1)
        elapsed, self._own, self._at, self._children = at - self._at, own, at, children
        return {"process/cpu_percent": round(100 * used / max(elapsed, 1e-3), 1), "process/memory_bytes": float(memory)}

    def _of_host(self) -> Sample:
        memory = psutil.virtual_memory()
        sample = {"host/memory_bytes": float(memory.total - memory.available), "host/memory_percent": memory.percent}
        # psutil keeps each thread's previous reading apart, so this disturbs no call of the user's.
        return sample | {"host/cpu_percent": psutil.cpu_percent(_FIRST_LOAD_SECONDS if self._latest is None else None)}

    def _of_job(self) -> Sample:
        return self._job.read(psutil.virtual_memory().total, psutil.cpu_count() or 1)


def of_disk(folder: Path) -> Sample:
    try:
        usage = psutil.disk_usage(str(folder))
    except OSError:
        return {}
    return {"disk/free_bytes": float(usage.free), "disk/used_percent": usage.percent}


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    """psutil reads every process of the host for this, which on a shared server costs more than all the rest."""
    if not _LISTS_CHILDREN:
        return process.children(recursive=True)
    found, parents = [], [process.pid]
    for parent in parents:
        for listing in glob.glob(f"/proc/{parent}/task/*/children"):
            with suppress(OSError), open(listing, "rb", buffering=0) as file:
                parents += map(int, file.read().split())
    for pid in parents[1:]:
        with suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found


@functools.cache
def _gpus() -> dict[int, Any]:
    """By the driver's index. There are none without a driver, and a container may be denied some."""
    handles = {}
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):
                handles[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
    return handles


def _of_gpu(handle: Any) -> Sample:
    """Each may be unsupported by itself, as the load is under MIG, and all fail once a GPU is lost."""
    sample = {}
    with suppress(pynvml.NVMLError):
        sample["load_percent"] = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    with suppress(pynvml.NVMLError):
        memories = list(map(_memory, _mig_slices(handle) or [handle]))
        used, total = sum(one.used for one in memories), sum(one.total for one in memories)
        sample |= {"memory_bytes": used, "memory_percent": round(100 * used / max(total, 1), 1)}
    with suppress(pynvml.NVMLError):
        sample["power_watts"] = pynvml.nvmlDeviceGetPowerUsage(handle) / 1000
    with suppress(pynvml.NVMLError):
        sample["temperature_celsius"] = _first_that_works(
            lambda: pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU),
            lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
        )
    return sample


def _memory(handle: Any) -> Any:
    return _first_that_works(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2),
        # Before driver 510, what the driver reserves counts as used.
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
    )


def _mig_slices(handle: Any) -> list[Any]:
    """Those that `CUDA_VISIBLE_DEVICES` names, else all that are visible."""
    given = (name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))
    names = tuple(name for name in given if name.startswith("MIG-"))
    visible, named = {}, {}  # By GPU instance, whose compute instances share its memory.
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
                with suppress(pynvml.NVMLError):
                    device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
                    instance = pynvml.nvmlDeviceGetGpuInstanceId(device)
                    visible[instance] = device
                    if pynvml.nvmlDeviceGetUUID(device).startswith(names):
                        named[instance] = device
    return list((named or visible).values())


def _first_that_works(newer: Callable[[], Any], older: Callable[[], Any]) -> Any:
    """An older driver or binding lacks the newer call, and NVIDIA is removing the older."""
    try:
        return newer()
    except (pynvml.NVMLError, AttributeError):
        return older()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_gpus.cache_clear)
