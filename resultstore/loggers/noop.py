"""The logger that discards results."""

from collections.abc import Mapping
from typing import Any

from resultstore.core.pickling import public
from resultstore.loggers.base import Logger


@public
class NoopLogger(Logger):
    """Takes `Logger`'s arguments, writes nothing, and creates no folder."""

    def on_result(self, result: Mapping[str, Any]) -> None:
        pass
