"""`wandb._attach`: the run of the process that spawned this one, with which it shares the count of steps."""

import mmap
import os
import tempfile
import weakref
from contextlib import suppress
from typing import Any

_BYTES = 16


class SharedSteps:
    """The next step and the highest that has a result, in a file that each process maps."""

    def __init__(self, path: str | None = None) -> None:
        if path is None:
            descriptor, path = tempfile.mkstemp(prefix="resultstore-steps-")
            os.close(descriptor)
            os.truncate(path, _BYTES)
            weakref.finalize(self, _remove, path, os.getpid())
        self._path, self._numbers = path, memoryview(bytearray(_BYTES)).cast("q")
        with suppress(OSError), open(path, "r+b") as file:  # On another machine, it counts by itself.
            self._numbers = memoryview(mmap.mmap(file.fileno(), _BYTES)).cast("q")

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedSteps, (self._path,)

    def meet(self, step: int, latest: int | None) -> tuple[int, int | None]:
        """The highest that any of the processes has come to."""
        self._numbers[0] = step = max(step, self._numbers[0])
        self._numbers[1] = count = max(0 if latest is None else latest + 1, self._numbers[1])
        return step, count - 1 if count else latest


def _remove(path: str, pid: int) -> None:
    if pid == os.getpid():
        with suppress(OSError):
            os.remove(path)
