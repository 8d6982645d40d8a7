"""Record `sys.exit(1)`, as W&B does. Exit handlers are not given the code, so the run would read as finished."""

import atexit
import functools
import sys
import weakref
from typing import Any, NoReturn

from resultstore.loggers.recorder import Recorder

_recorders: "weakref.WeakKeyDictionary[Recorder, Any]" = weakref.WeakKeyDictionary()  # With the latest exit code.


def follow(recorder: Recorder) -> None:
    _recorders[recorder] = None
    _wrap_exit()


@functools.cache
def _wrap_exit() -> None:
    leave = sys.exit

    def exit(status: Any = None, /) -> NoReturn:
        _recorders.update(dict.fromkeys(_recorders, status))
        leave(status)

    sys.exit = exit


@atexit.register
def _end_those_that_failed() -> None:
    """Runs before the attempts are ended, as it is registered later."""
    for recorder, status in list(_recorders.items()):
        if status and recorder.is_open_here:
            recorder.end(recorder.status_after(SystemExit(status)), "exit")
