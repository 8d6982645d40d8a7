"""The logger that passes every call on to several others."""

import functools
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import Any

from resultstore.core import values
from resultstore.core.constants import NODE_IP
from resultstore.core.pickling import pickle_under, public
from resultstore.core.rich import detection
from resultstore.core.rich.table import rows_to_add
from resultstore.errors import InvalidTypeError, LoggerClosedError, WarnOnce, warn
from resultstore.journal import events
from resultstore.loggers.csvfile import CSVLogger
from resultstore.loggers.files import FileLogger, Folder
from resultstore.loggers.jsonlines import JsonLogger
from resultstore.loggers.sql import SQLLogger, checked_alert
from resultstore.loggers.syncing import Syncer, SyncFunction
from resultstore.loggers.tensorboard.events import TFLogger

MakeLogger = Callable[[Any, Any], Any]

_OURS = (SQLLogger, JsonLogger, CSVLogger, TFLogger)
DEFAULT_LOGGERS: tuple[MakeLogger, ...] = _OURS


@public
class UnifiedLogger(FileLogger):
    """Passes every call on to several loggers.

    A logger's failure is a warning, given once for each kind, and after the others have had the call.

    Args:
        config: The trial's config, for each logger.
        logdir: The trial's folder, which is created.
        loggers: Callables of `(config, logdir)` that each make a logger. Default: `DEFAULT_LOGGERS`.
        sync_function: Copies the folder from and to the machine in a result's `node_ip`: a callable of
            `(source, target)`, or a command with `{source}` and `{target}`.

    Attributes:
        loggers: The loggers that started.

    Raises:
        InvalidValueError: `logdir`, `loggers` or `sync_function` cannot be used.
    """

    def __init__(
        self,
        config: Any,
        logdir: Folder,
        loggers: Iterable[MakeLogger] | None = None,
        sync_function: SyncFunction | None = None,
    ) -> None:
        if not isinstance(loggers, Iterable | None):
            raise InvalidTypeError("loggers must be a list, such as [JsonLogger], even for one logger.")
        self._makers = list(DEFAULT_LOGGERS if loggers is None else loggers)
        self._sync_function = sync_function
        super().__init__(config, logdir)

    def _init(self) -> None:
        self._id_columns: dict[str, object] = {}
        super()._init()
        self._syncer = None if self._sync_function is None else Syncer(self._folder, self._sync_function)
        self._closed = False
        self._warn_once = WarnOnce()
        self.loggers: list[Any] = []
        for make in self._makers:
            try:
                self.loggers.append(make(self.config, self.logdir))
            except Exception as error:
                warn(f"{_name(make)} could not start, and is skipped: {_reason(error)}", stacklevel=4)

    def on_result(self, result: Mapping[str, Any]) -> None:
        self._check_open()
        values.checked_result(result)
        # Each gets its own dict, as loggers commonly delete the keys that they do not want.
        # Ours share one encoding of a figure; a user's own gets what was logged.
        encoded = functools.cache(lambda: detection.replace_attachments(result, lambda attachment: attachment))
        self._each(
            "on_result",
            lambda logger: logger.on_result(dict(encoded() if type(logger) in _OURS else result)),
            stacklevel=3,
        )
        if self._syncer:
            self._syncer.on_result(result.get(NODE_IP))

    def update_config(self, config: Any) -> None:
        self._pass_on("update_config", config)
        self.config = config

    def rewind(self, step: int | Mapping[str, int]) -> None:
        """`SQLLogger.rewind` to `step`, for the loggers that have it."""
        self._pass_on("rewind", events.checked_cut(step, "step"))

    def log(self, result: Mapping[str, Any]) -> None:
        """Another name for `on_result`, which explains `result`."""
        self.on_result(result)

    def add_config(self, config: Any) -> None:
        """Merge `config` into the trial's. A logger without `add_config` gets the whole in `update_config`."""
        known = {} if self.config is None else values.plain_config(self.config)
        added = values.plain_config(config)
        self._check_open()
        self.config = whole = events.merged(known, added)
        self._each(
            "add_config",
            lambda one: one.add_config(added) if hasattr(one, "add_config") else one.update_config(whole),
            stacklevel=3,
        )

    def add_rows(
        self,
        key: str,
        rows: Any,
        step: int | None = None,
        *,
        columns: Iterable[object] | None = None,
        id: object = None,
    ) -> None:
        """`SQLLogger.add_rows` with `key`, `rows`, `step`, `columns` and `id`, for the loggers that have it."""
        key, step = values.checked_name(key, "table"), None if step is None else values.checked_step(step)
        if table := rows_to_add(key, rows, columns, id, self._id_columns):
            self._pass_on("add_rows", key, table, step)

    def tag(self, tags: Mapping[str, Any]) -> None:
        """`SQLLogger.tag` with `tags`, for the loggers that have it."""
        self._pass_on("tag", events.checked_tags(tags))

    def on_error(self, exception_or_text: BaseException | str) -> None:
        """`SQLLogger.on_error` with `exception_or_text`, for the loggers that have it."""
        self._pass_on("on_error", exception_or_text)

    def on_message(self, text: str, level: int = 20) -> None:
        """`SQLLogger.on_message` with `text` and `level`, for the loggers that have it."""
        self._pass_on("on_message", text, level)

    def alert(self, title: str, text: str = "", level: int | str = "WARN") -> None:
        """`SQLLogger.alert` with `title`, `text` and `level`, for the loggers that have it."""
        self._pass_on("alert", *checked_alert(title, text, level))

    def flush(self) -> None:
        if not self._closed:
            self._pass_on("flush")
            self._pull()

    def close(self, status: str | None = None) -> None:
        """Close every logger, and pull the folder a last time. `status` is as in `SQLLogger.close`."""
        for logger in self.loggers:
            # Unguarded, so that a wrong status raises while everything is still open.
            if status is not None and isinstance(logger, SQLLogger):
                logger.close(status)
        self._end(lambda logger: logger.close())

    def __exit__(  # type: ignore[override]
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._end(
            lambda logger: logger.__exit__(kind, error, traceback) if hasattr(logger, "__exit__") else logger.close()
        )

    def sync_results_to_new_location(self, worker_ip: str) -> None:
        """Push the folder to the trial's new worker at `worker_ip`, and wait. Raises `SyncError` if that fails."""
        if self._syncer and not self._syncer.is_worker(worker_ip):
            if not self._closed:
                self._pass_on("flush")
            self._syncer.move_to(worker_ip)

    def _end(self, close: Callable[[Any], object]) -> None:
        if not self._closed:
            self._closed = True
            self._each("close", close)
            self._pull()

    def _pull(self) -> None:
        if self._syncer:
            self._syncer.pull()

    def _check_open(self) -> None:
        if self._closed:
            raise LoggerClosedError(f"The logger of {self._folder} is closed. Open a new UnifiedLogger to go on.")

    def _pass_on(self, method: str, *arguments: Any) -> None:
        self._check_open()
        self._each(method, lambda logger: hasattr(logger, method) and getattr(logger, method)(*arguments))

    def _each(self, method: str, call: Callable[[Any], object], stacklevel: int = 4) -> None:
        failures = []
        for number, logger in enumerate(self.loggers):
            try:
                call(logger)
            except Exception as error:
                message = f"{type(logger).__name__}.{method} failed, and the rest go on: {_reason(error)}"
                failures.append((message, (number, method, type(error))))
        for message, kind in failures:
            self._warn_once(message, kind, stacklevel)


pickle_under(UnifiedLogger, _Syncer=Syncer)


def _name(make: object) -> str:
    named = getattr(make, "func", make)  # A functools.partial has no name of its own.
    return getattr(named, "__name__", None) or values.as_text(named)


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {values.as_text(error)}"
