"""Training results in one SQL file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from resultstore.constants import (
    EPISODE_REWARD_MEAN,
    EXPR_PARAM_FILE,
    EXPR_PARAM_PICKLE_FILE,
    EXPR_PROGRESS_FILE,
    EXPR_RESULT_FILE,
    MEAN_ACCURACY,
    MEAN_LOSS,
    NODE_IP,
    TIME_TOTAL_S,
    TIMESTEPS_TOTAL,
    TRAINING_ITERATION,
)
from resultstore.errors import (
    CorruptStoreError,
    InvalidTypeError,
    InvalidValueError,
    LimitError,
    LoggerClosedError,
    MissingExtraError,
    NotAStoreError,
    NotFoundError,
    QueryError,
    ResultStoreError,
    ResultStoreWarning,
    StoreBusyError,
    StoreNotFoundError,
    StoreUnavailableError,
    StoreVersionError,
    SyncError,
    TrialExistsError,
    TuneError,
)

if TYPE_CHECKING:
    from resultstore import debug, tabular
    from resultstore.analysis import ExperimentAnalysis, unnest_checkpoints
    from resultstore.loggers.base import Logger
    from resultstore.loggers.csvfile import CSVLogger
    from resultstore.loggers.jsonlines import JsonLogger
    from resultstore.loggers.noop import NoopLogger
    from resultstore.loggers.shapes import flatten_dict, pretty_print
    from resultstore.loggers.sql import SQLLogger
    from resultstore.loggers.tensorboard import TbWriter, TFLogger, to_tf_values
    from resultstore.loggers.unified import DEFAULT_LOGGERS, UnifiedLogger
    from resultstore.read.ranking import Best
    from resultstore.read.trials import Trial
    from resultstore.report.status import DEFAULT_COLUMNS, memory_debug_str
    from resultstore.reporters import (
        CLIReporter,
        JupyterNotebookReporter,
        ProgressReporter,
        TuneReporterBase,
        trial_errors_str,
        trial_progress_str,
    )
    from resultstore.schema.names import CONFIG_PREFIX
    from resultstore.store import Store

# Imported on first use, so that a process that only logs never pays for pandas.
_MODULES = ("debug", "tabular")
_HOMES = {
    "ExperimentAnalysis": "analysis",
    "unnest_checkpoints": "analysis",
    "Logger": "loggers.base",
    "CSVLogger": "loggers.csvfile",
    "JsonLogger": "loggers.jsonlines",
    "NoopLogger": "loggers.noop",
    "flatten_dict": "loggers.shapes",
    "pretty_print": "loggers.shapes",
    "SQLLogger": "loggers.sql",
    "TbWriter": "loggers.tensorboard",
    "TFLogger": "loggers.tensorboard",
    "to_tf_values": "loggers.tensorboard",
    "DEFAULT_LOGGERS": "loggers.unified",
    "UnifiedLogger": "loggers.unified",
    "Best": "read.ranking",
    "Trial": "read.trials",
    "DEFAULT_COLUMNS": "report.status",
    "memory_debug_str": "report.status",
    "CLIReporter": "reporters",
    "JupyterNotebookReporter": "reporters",
    "ProgressReporter": "reporters",
    "TuneReporterBase": "reporters",
    "trial_errors_str": "reporters",
    "trial_progress_str": "reporters",
    "CONFIG_PREFIX": "schema.names",
    "Store": "store",
}

__all__ = [
    "Best",
    "CLIReporter",
    "CONFIG_PREFIX",
    "CSVLogger",
    "CorruptStoreError",
    "DEFAULT_COLUMNS",
    "DEFAULT_LOGGERS",
    "EPISODE_REWARD_MEAN",
    "EXPR_PARAM_FILE",
    "EXPR_PARAM_PICKLE_FILE",
    "EXPR_PROGRESS_FILE",
    "EXPR_RESULT_FILE",
    "ExperimentAnalysis",
    "InvalidTypeError",
    "InvalidValueError",
    "JsonLogger",
    "JupyterNotebookReporter",
    "LimitError",
    "Logger",
    "LoggerClosedError",
    "MEAN_ACCURACY",
    "MEAN_LOSS",
    "MissingExtraError",
    "NODE_IP",
    "NoopLogger",
    "NotAStoreError",
    "NotFoundError",
    "ProgressReporter",
    "QueryError",
    "ResultStoreError",
    "ResultStoreWarning",
    "SQLLogger",
    "Store",
    "StoreBusyError",
    "StoreNotFoundError",
    "StoreUnavailableError",
    "StoreVersionError",
    "SyncError",
    "TFLogger",
    "TIMESTEPS_TOTAL",
    "TIME_TOTAL_S",
    "TRAINING_ITERATION",
    "TbWriter",
    "Trial",
    "TrialExistsError",
    "TuneError",
    "TuneReporterBase",
    "UnifiedLogger",
    "debug",
    "flatten_dict",
    "memory_debug_str",
    "pretty_print",
    "tabular",
    "to_tf_values",
    "trial_errors_str",
    "trial_progress_str",
    "unnest_checkpoints",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"resultstore.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'resultstore' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"resultstore.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
