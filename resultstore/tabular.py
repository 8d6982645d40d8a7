"""The process's own logger: record values by key, then dump them as a table, a result and a TensorBoard step."""

import os
import sys
import threading
from typing import Any

from resultstore.core import values
from resultstore.core.text import printable
from resultstore.db.location import StoreLocation, locate
from resultstore.errors import InvalidTypeError
from resultstore.loggers.files import Folder, append, encoded, make_folder
from resultstore.loggers.sql import SQLLogger
from resultstore.loggers.tensorboard.events import TbWriter, as_float

__all__ = [
    *("DEBUG", "INFO", "WARN", "ERROR", "DISABLED", "TbWriter"),
    *("start", "stop", "get_dir", "get_expt_dir", "record_tabular", "dump_tabular"),
    *("log", "debug", "info", "warn", "error", "set_level"),
]

DEBUG, INFO, WARN, ERROR, DISABLED = 10, 20, 30, 40, 50

_WIDEST = 33


class _Run:
    """The outputs, besides the terminal, between a start and a stop."""

    def __init__(self, dir: Folder, store: StoreLocation | None, options: dict[str, Any]) -> None:
        self.folder = make_folder(dir)
        self.dir = os.fspath(dir)
        self.arguments = (self.folder, store, options)
        self.sql = SQLLogger(logdir=self.folder, store=locate(store, self.folder).url, **options)
        self.events = TbWriter(self.folder, "events")
        self.text_file = self.folder / "log.txt"
        append(self.text_file, b"")


_lock = threading.RLock()
_run: _Run | None = None
_level = INFO
_recorded: dict[str, Any] = {}


def start(dir: Folder, store: StoreLocation | None = None, **options: Any) -> None:
    """Log into a folder from now on, at the level `INFO`. A second start warns, and stops a run that differs.

    Args:
        dir: The folder for `log.txt` and the TensorBoard file, which is created.
        store: A path or URL. Default: `RESULTSTORE_URL`, else `results.db` in `dir`.
        **options: `SQLLogger`'s, such as `config` and `if_exists`. It raises as that does.
    """
    global _run, _level
    with _lock:
        if _run:
            _complain(f"tabular.start was called again without tabular.stop for {_run.dir}.")
        if not _run or _run.arguments != (make_folder(dir), store, options):
            # Opened first, so that a start that fails leaves the last run logging.
            new = _Run(dir, store, options)
            if _run:
                stop()
            _run = new
        _level = INFO


def stop() -> None:
    """Dump what is still recorded, and end the run. Called while an exception passes, it stores that failure."""
    global _run
    with _lock:
        if not _run:
            _complain("tabular.stop was called without tabular.start, so there is nothing to stop.")
            return
        try:
            dump_tabular()
        finally:
            ended, _run = _run, None
            ended.sql.__exit__(*sys.exc_info())
            ended.events.close()


def get_dir() -> str | None:
    """Return the folder given to `start`, or None."""
    return _run.dir if _run else None


def get_expt_dir() -> str | None:
    """Deprecated: use `get_dir`."""
    _complain("tabular.get_expt_dir is deprecated. Use tabular.get_dir.")
    return get_dir()


def record_tabular(key: str, val: Any) -> None:
    """Keep `val` under `key` for the next dump. Recording a key again replaces its value."""
    with _lock:
        _recorded.update(values.flatten({key: val}))


def dump_tabular() -> None:
    """Print the recorded values, store them as one result, and clear them."""
    with _lock:
        result = _recorded.copy()
        _recorded.clear()
        if not result:
            return
        # The store comes first, so that a closed pipe or a full disk costs no result.
        if _run:
            _run.sql.on_result(result)
            _run.events.write_values(result)
        _print(_table(result))


def log(*args: object, level: int = INFO) -> None:
    """Print `args` as one line with no separator, and store it as a message, unless `level` is below `set_level`'s."""
    if _checked_level(level) >= _level:
        text = "".join(map(str, args))
        with _lock:
            if _run:
                _run.sql.on_message(text, level)
            _print(printable(text, keep_lines=True) + "\n")


def debug(*args: object) -> None:
    """`log` the `args` at the level `DEBUG`."""
    log(*args, level=DEBUG)


def info(*args: object) -> None:
    """`log` the `args` at the level `INFO`."""
    log(*args, level=INFO)


def warn(*args: object) -> None:
    """`log` the `args` at the level `WARN`."""
    log(*args, level=WARN)


def error(*args: object) -> None:
    """`log` the `args` at the level `ERROR`."""
    log(*args, level=ERROR)


def set_level(level: int) -> None:
    """Leave out the lines below `level`, an integer, or raise `InvalidTypeError`. Tables are always printed."""
    global _level
    _level = _checked_level(level)


def _checked_level(level: object) -> int:
    if not isinstance(level, int):
        raise InvalidTypeError(f"level must be a number such as tabular.INFO (20), not {level!r}.")
    return level


def _print(text: str) -> None:
    if _run:
        append(_run.text_file, encoded(text))
    print(text, end="", flush=True)


def _complain(text: str) -> None:
    print(f"WARNING: {printable(text)}", file=sys.stderr)


def _table(result: dict[str, Any]) -> str:
    rows = [(_cut(key), _cut(_shown(value))) for key, value in result.items()]
    key_width, value_width = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"| {key:{key_width}} | {value:{value_width}} |\n" for key, value in rows]
    rule = "-" * (key_width + value_width + 7) + "\n"
    return "".join([rule, *lines, rule])


def _shown(value: Any) -> str:
    return f"{as_float(value):<8.3g}" if type(value) in (int, float) else str(value)


def _cut(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."


def _unlock_in_child() -> None:
    """Another thread may have held the lock at the fork."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
