"""The interface of every logger, and the logger that discards results."""

import os
from collections.abc import Mapping
from typing import Any

from resultstore.core.pickling import public


@public
class Logger:
    """Receives a trial's results. A subclass overrides `on_result`, and any of the rest that it needs.

    Args:
        config: The trial's config, kept as the attribute `config`.
        logdir: The trial's folder, kept as the attribute `logdir`.
    """

    def __init__(self, config: Any, logdir: str | os.PathLike[str] | None) -> None:
        self.config = config
        self.logdir = logdir
        self._init()

    def _init(self) -> None:
        """Set up, with `config` and `logdir` in place."""

    def on_result(self, result: Mapping[str, Any]) -> None:
        """Log `result`, a mapping of keys to values. Raises `NotImplementedError` unless overridden."""
        raise NotImplementedError(f"{type(self).__name__} must define on_result(result).")

    def update_config(self, config: Any) -> None:
        """Take `config` as the trial's config from now on."""

    def flush(self) -> None:
        """Make all that was logged visible to readers."""

    def close(self) -> None:
        """Flush, and release what the logger holds."""


@public
class NoopLogger(Logger):
    """Takes `Logger`'s arguments, writes nothing, and creates no folder."""

    def on_result(self, result: Mapping[str, Any]) -> None:
        pass
