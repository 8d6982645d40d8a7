"""Run the monitors' periodic tasks in one thread, which exists only while there are tasks."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from queue import Empty, SimpleQueue

Task = Callable[[], float | None]  # Returns the seconds until it is due again, or None when it is done.

_FORK_WAIT = 2.0
_LONGEST_SLEEP = 3600.0


class _Scheduler:
    def __init__(self) -> None:
        self.due: dict[Task, float] = {}
        self.changed = SimpleQueue[None]()  # Unlike a lock, safe to signal from the garbage collector.
        self.starting = threading.RLock()
        self.loading = threading.RLock()
        self.thread: threading.Thread | None = None

    def run(self) -> None:
        while True:
            with self.starting:
                if not (due := self.due.copy()):
                    self.thread = None
                    return
            task = min(due, key=due.__getitem__)
            if (wait := due[task] - time.monotonic()) > 0:
                with suppress(Empty):
                    self.changed.get(timeout=min(wait, _LONGEST_SLEEP))
                continue
            delay = None
            with suppress(Exception):  # A task that fails is dropped, and the others go on.
                delay = task()
            with self.starting:
                # Unless it was cancelled or scheduled anew meanwhile.
                if self.due.get(task) == due[task] and self.due.pop(task, 0) and delay is not None:
                    self.due[task] = time.monotonic() + delay


_scheduler = _Scheduler()


def schedule(task: Task, delay: float) -> None:
    with _scheduler.starting:
        _scheduler.due[task] = time.monotonic() + delay
        if _scheduler.thread and _scheduler.thread.is_alive():
            _scheduler.changed.put(None)
        else:
            _scheduler.thread = threading.Thread(target=_scheduler.run, name="resultstore monitors", daemon=True)
            _scheduler.thread.start()


def cancel(task: Task) -> None:
    """Never blocks. The task may still be called once."""
    if _scheduler.due.pop(task, None) is not None:
        _scheduler.changed.put(None)


def loading() -> AbstractContextManager[object]:
    """Hold forks back while a background thread imports: the child could never import that module."""
    return _scheduler.loading


def _before_fork() -> None:
    _scheduler.loading.acquire(timeout=_FORK_WAIT)


def _after_fork() -> None:
    with suppress(RuntimeError):
        _scheduler.loading.release()


def _reset_in_child() -> None:
    global _scheduler
    _scheduler = _Scheduler()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_reset_in_child)
