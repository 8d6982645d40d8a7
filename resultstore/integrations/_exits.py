"""How a script ends when it does not close its run: by `sys.exit`, or with its job in Hydra's multirun."""

import atexit
import builtins
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from resultstore.integrations._frames import calls_in
from resultstore.loggers.monitors import code as code_state
from resultstore.loggers.recorder import Recorder

_recorders: "weakref.WeakSet[Recorder]" = weakref.WeakSet()
_codes: list[Any] = []


class _Exit(SystemExit):
    """Exit handlers are not told the code. Python reads it from outside any function only if nobody caught this."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and not sys._getframe().f_back:
            _codes.append(value)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return SystemExit, self.args


_Exit.__name__ = _Exit.__qualname__ = "SystemExit"
_Exit.__module__ = "builtins"


def follow(recorder: Recorder) -> None:
    """Record `sys.exit(1)` as a failure, as W&B does."""
    _recorders.add(recorder)
    _wrap_exit()


@functools.cache
def _wrap_exit() -> None:
    sys.exit = _noting(sys.exit)
    for name in ("exit", "quit") if not hasattr(sys, "ps1") else ():
        if type(leave := getattr(builtins, name, None)).__name__ == "Quitter":
            setattr(builtins, name, _noting(leave))


def _noting(leave: Any) -> Any:
    def exit(code: Any = None) -> Any:
        if code and threading.current_thread() is threading.main_thread():
            raise _Exit(code)
        return leave(code)

    return exit


@atexit.register
def _end_those_that_failed() -> None:
    """Runs before the attempts are ended, as it is registered later."""
    for recorder in list(_recorders) if _codes and _codes[-1] else ():
        if recorder.is_open_here:
            code_state.wait(recorder)
            recorder.end(recorder.status_after(SystemExit(_codes[-1])), "exit")


class _JobEnd:
    """One of Hydra's callbacks, until the job ends."""

    def __init__(self, among: list[Any], end: Callable[[BaseException | None], object]) -> None:
        self._among, self._end = among, end
        among.insert(0, self)  # They are called from the last, and the user's own may still log.

    def on_job_end(self, config: Any, job_return: Any, **_: object) -> None:
        self._among.remove(self)
        if job_return.status.name == "FAILED":
            self._end(job_return._return_value)  # The public property prints the error and raises it.
        elif "num" in config.hydra.job:  # After a single job, the script may go on logging.
            self._end(None)

    on_run_end = on_multirun_end = on_job_start = staticmethod(lambda **_: None)


def at_job_end(end: Callable[[BaseException | None], object]) -> None:
    """Hydra catches a job's error, starts the next job, and raises it only after the last."""
    for call in calls_in("hydra.core.utils"):
        if call.f_code.co_name == "run_job" and (callbacks := call.f_locals.get("callbacks")):
            _JobEnd(callbacks.callbacks, end)
            return
