"""Sample the machine for an attempt, ever less often."""

import math
import os
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resultstore.errors import InvalidValueError
from resultstore.loggers.monitors import scheduler
from resultstore.loggers.recorder import Recorder

if TYPE_CHECKING:
    from resultstore.loggers.monitors.gauges import Gauges

DEFAULT_SECONDS = 10.0
SHARE_OF_AGE = 1 / 360  # An interval is at least this much of the attempt's age, so a week makes about 2,200 samples.

_OFF, _ON = ("0", "false", "no", "off"), ("", "1", "true", "yes", "on")
_in_use: "weakref.WeakValueDictionary[int, Gauges]" = weakref.WeakValueDictionary()  # By process.


def checked_interval(system: Any) -> float | None:
    """The seconds between samples, or None for no samples. The variable can turn them off, or replace the default."""
    if system is None or isinstance(system, bool):
        system = DEFAULT_SECONDS if system else 0
    if isinstance(system, str) or not hasattr(system, "__float__") or not 0 <= system < math.inf:
        raise InvalidValueError(f"system must be the seconds between samples, such as 10, or False, not {system!r}.")
    variable = os.environ.get("RESULTSTORE_SYSTEM", "").strip().lower()
    if variable in _ON:
        return float(system) or None
    try:
        seconds = 0 if variable in _OFF else float(variable)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InvalidValueError(f"RESULTSTORE_SYSTEM must be 0, or the seconds between samples, not {variable!r}.")
    return (seconds if system == DEFAULT_SECONDS or not seconds else float(system)) or None


def next_interval(first: float, age: float) -> float:
    return max(first, age * SHARE_OF_AGE)


class Sampler:
    """Until its first sample, it has imported and read nothing."""

    def __init__(self, recorder: Recorder, interval: float) -> None:
        self._recorder, self._interval = recorder, interval
        self._began, self._cpu_seconds = time.monotonic(), time.process_time()
        self._gauges: Gauges | None = None

    def start(self) -> None:
        self._recorder.before_end.append(self._stop)
        scheduler.schedule(self._sample, self._interval)

    def _stop(self) -> None:
        scheduler.cancel(self._sample)
        self._gauges = None

    def _sample(self) -> float | None:
        if self._recorder.ended:
            return None
        with scheduler.loading():
            from resultstore.loggers.monitors import gauges
        shared = _in_use.get(os.getpid()) or gauges.Gauges(self._cpu_seconds, self._began)
        self._gauges = _in_use[os.getpid()] = shared
        path = self._recorder.location.path
        folder = self._recorder.journal.started.logdir or (path.parent if path else ".")
        self._recorder.sample(shared.read(self._interval / 2) | gauges.of_disk(Path(folder)))
        return next_interval(self._interval, time.monotonic() - self._began)
