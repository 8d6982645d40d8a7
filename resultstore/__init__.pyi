# Every public name. `__init__.py` reads this file, and so do type checkers.

from . import debug as debug, tabular as tabular
from .core.attachments import Attachment as Attachment
from .core.constants import (
    EPISODE_REWARD_MEAN as EPISODE_REWARD_MEAN,
    EXPR_PARAM_FILE as EXPR_PARAM_FILE,
    EXPR_PARAM_PICKLE_FILE as EXPR_PARAM_PICKLE_FILE,
    EXPR_PROGRESS_FILE as EXPR_PROGRESS_FILE,
    EXPR_RESULT_FILE as EXPR_RESULT_FILE,
    MEAN_ACCURACY as MEAN_ACCURACY,
    MEAN_LOSS as MEAN_LOSS,
    NODE_IP as NODE_IP,
    TIME_TOTAL_S as TIME_TOTAL_S,
    TIMESTEPS_TOTAL as TIMESTEPS_TOTAL,
    TRAINING_ITERATION as TRAINING_ITERATION,
)
from .core.rich.audio import Audio as Audio
from .core.rich.file import File as File
from .core.rich.histogram import Histogram as Histogram
from .core.rich.image import Image as Image
from .core.rich.table import Table as Table
from .core.rich.video import Video as Video
from .errors import (
    CorruptStoreError as CorruptStoreError,
    FileChangedError as FileChangedError,
    InvalidTypeError as InvalidTypeError,
    InvalidValueError as InvalidValueError,
    LimitError as LimitError,
    LoggerClosedError as LoggerClosedError,
    MissingExtraError as MissingExtraError,
    NotAStoreError as NotAStoreError,
    NotFoundError as NotFoundError,
    QueryError as QueryError,
    ResultStoreError as ResultStoreError,
    ResultStoreWarning as ResultStoreWarning,
    StoreBusyError as StoreBusyError,
    StoreNotFoundError as StoreNotFoundError,
    StoreUnavailableError as StoreUnavailableError,
    StoreVersionError as StoreVersionError,
    SyncError as SyncError,
    TrialExistsError as TrialExistsError,
    TrialStoppedError as TrialStoppedError,
    TuneError as TuneError,
)
from .loggers.base import Logger as Logger, NoopLogger as NoopLogger
from .loggers.csvfile import CSVLogger as CSVLogger
from .loggers.flatten import flatten_dict as flatten_dict, pretty_print as pretty_print
from .loggers.jsonlines import JsonLogger as JsonLogger
from .loggers.sql import SQLLogger as SQLLogger
from .loggers.tensorboard.events import TbWriter as TbWriter, TFLogger as TFLogger, to_tf_values as to_tf_values
from .loggers.unified import DEFAULT_LOGGERS as DEFAULT_LOGGERS, UnifiedLogger as UnifiedLogger
from .query.trials import Trial as Trial
from .render.example_comparison import ExampleComparison as ExampleComparison
from .render.paper.comparison import Comparison as Comparison
from .render.status import DEFAULT_COLUMNS as DEFAULT_COLUMNS, memory_debug_str as memory_debug_str
from .scoring.rankings import Best as Best
from .storage.names import CONFIG_PREFIX as CONFIG_PREFIX
from .store import Store as Store
from .tune.analysis import ExperimentAnalysis as ExperimentAnalysis, unnest_checkpoints as unnest_checkpoints
from .tune.reporters import (
    CLIReporter as CLIReporter,
    JupyterNotebookReporter as JupyterNotebookReporter,
    ProgressReporter as ProgressReporter,
    TuneReporterBase as TuneReporterBase,
    trial_errors_str as trial_errors_str,
    trial_progress_str as trial_progress_str,
)

__version__: str
