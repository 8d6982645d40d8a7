"""Training results in one SQL file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from resultstore.errors import ResultStoreError, ResultStoreWarning

if TYPE_CHECKING:
    from resultstore.loggers.base import Logger
    from resultstore.loggers.sql import SQLLogger
    from resultstore.read.ranking import Best
    from resultstore.read.trials import Trial
    from resultstore.store import Store

# Imported on first use, so that a process that only logs never pays for pandas.
_HOMES = {
    "Best": "read.ranking",
    "Logger": "loggers.base",
    "SQLLogger": "loggers.sql",
    "Store": "store",
    "Trial": "read.trials",
}

__all__ = ["Best", "Logger", "ResultStoreError", "ResultStoreWarning", "SQLLogger", "Store", "Trial"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'resultstore' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"resultstore.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
