"""The adapter for PyTorch Lightning, as either of its packages, and for Lightning Fabric."""

import functools
import importlib
import operator
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from resultstore.core import values
from resultstore.core.masking import masked_config
from resultstore.core.statuses import PAUSED
from resultstore.integrations._checkpoints import KEY as CHECKPOINT
from resultstore.integrations._configs import storable
from resultstore.integrations._frames import calls_in
from resultstore.integrations._recording import Folder, Recording, needs_extra
from resultstore.integrations.tensorboard import SummaryWriter
from resultstore.integrations.tensorboard.trials import Destination
from resultstore.loggers import jobs
from resultstore.loggers.sql import SQLLogger, add_final


def _installed(*names: str) -> list[ModuleType]:
    packages, errors = [], []
    for name in names:
        try:
            packages.append(importlib.import_module(name))
        except ImportError as error:
            errors.append(error)
    if not packages:
        raise errors[0]
    return packages


with needs_extra("lightning"):
    # The same code under two names. Each checks for its own classes, so ours derive from those of both.
    _PACKAGES = _installed("lightning.pytorch", "pytorch_lightning")

rank_zero_only = _PACKAGES[0].utilities.rank_zero_only

_JOB_OPTIONS = ("store", "experiment", "trial")


class ResultStoreLogger(*(package.loggers.Logger for package in _PACKAGES)):  # type: ignore[misc]
    """Stores what a module logs, at Lightning's step: `Trainer(logger=ResultStoreLogger(logdir="runs/digits/a"))`.

    Args:
        config: Added to the framework's config. Or an open `SQLLogger` to log to, as the only argument.
        logdir: Where Lightning saves its files; its last two parts are `name` and `version`. Without it, those are
            the experiment and the trial as they were asked for.
        **options: `SQLLogger`'s. An unknown one raises `InvalidTypeError`.
    """

    _tested_step = 0  # That of the checkpoint which a test or validation has loaded.

    def __init__(self, config: Any = None, logdir: Folder = None, **options: Any) -> None:
        super().__init__()
        if jobs.current and not isinstance(config, SQLLogger):  # Now, since spawned ranks are in no job.
            config, logdir, *names = jobs.filled(config, logdir, *map(options.get, _JOB_OPTIONS))
            options.update(zip(_JOB_OPTIONS, names, strict=True))
        self._recording = Recording(config, logdir, options)
        if isinstance(config, SQLLogger):
            logdir, options = config.logdir, {"experiment": config.experiment, "trial": config.trial}
        self._folder = folder = None if logdir is None else Path(os.path.abspath(os.path.expanduser(logdir)))
        # Lightning asks for the names before anything is logged, and spawned ranks must agree on them.
        self._names = {
            "experiment": options.get("experiment")
            or os.environ.get("RESULTSTORE_EXPERIMENT")
            or (folder and folder.parent.name)
            or "default",
            "trial": options.get("trial") or (folder and folder.name) or f"version_{os.urandom(4).hex()}",
        }
        self._recording.options.update(self._names)
        self._hyperparameters: dict[str, Any] = {}
        self._trainer_is_running = False
        self._pending: list[tuple[dict[str, Any], int | None]] | None = None
        self._waiting_calls: list[Callable[[SQLLogger], None]] = []  # The writer's, until the attempt opens.
        self._root = "."
        self._resume: _Resume | None = None
        self._writer: SummaryWriter | None = None
        self._batches = 0  # How many training batches have begun. Between two, the weights change once.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_hyperparameters": masked_config(self._hyperparameters)}

    @property
    def name(self) -> str:
        return self._folder.parent.name if self._folder else str(self._names["experiment"])

    @property
    def version(self) -> str:
        return self._folder.name if self._folder else str(self._names["trial"])

    @property
    def trial(self) -> str:
        """The trial's name in the store, such as `a-2` where `a` has another config. Final once something is logged."""
        return self._recording.trial or str(self._names["trial"])

    @property
    def save_dir(self) -> str:
        """Lightning puts checkpoints in `save_dir/name/version`: the `logdir`, or under `default_root_dir`."""
        if self._folder:
            return str(self._folder.parent.parent)
        # A trainer asks for the folder before any call in which it shows itself to a logger.
        for call in calls_in(*(package.Trainer.__module__ for package in _PACKAGES)):
            self._root = getattr(call.f_locals.get("self"), "default_root_dir", self._root)
        return self._root

    @property
    def root_dir(self) -> str:
        return os.path.join(self.save_dir, self.name)

    @property
    def log_dir(self) -> str:
        return os.path.join(self.root_dir, self.version)

    @property
    def experiment(self) -> SummaryWriter:
        """Writes to this logger's attempt, as `TensorBoardLogger`'s does to its files. Only rank zero's stores."""
        if rank_zero_only.rank:
            return SummaryWriter(self.log_dir, write_to_disk=False)
        self._writer = self._writer or SummaryWriter(self.log_dir, _destination=_Experiment(self))
        return self._writer

    @rank_zero_only
    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        self._hyperparameters |= storable(params)
        self._recording.configure(self._hyperparameters)

    @rank_zero_only
    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """The one call in which a logger meets the trainer, which alone knows of a checkpoint."""
        trainer = getattr(model, "_trainer", None)
        if trainer is None or trainer.state.status != "running":
            return
        self._trainer_is_running = True
        stage = trainer.state.fn
        self._recording.follows_up |= stage != "fit"
        loaded = getattr(trainer._checkpoint_connector, "_loaded_checkpoint", None) or {}
        self._tested_step = 0 if stage == "fit" else loaded.get("global_step", 0)
        if stage != "fit" or self._recording.is_training:
            self._add_waiting_calls()
            return
        self._pending, self._resume = [], None
        if not any(isinstance(callback, _FirstBatch) for callback in trainer.callbacks):
            trainer.callbacks.append(_FirstBatch())

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if self._pending is None:
            self._log(metrics, step, self._batches)
        else:
            self._pending.append((values.flatten(metrics), step))

    @rank_zero_only
    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        saver = checkpoint_callback
        if path := getattr(saver, "_last_checkpoint_saved", None):
            is_numbered = saver.filename is None or "{epoch" in saver.filename or "{step" in saver.filename
            self._recording.saved(path, self._batches, is_reused=path == saver.last_model_path or not is_numbered)

    @rank_zero_only
    def finalize(self, status: str) -> None:
        if self._pending or self._waiting_calls or status == "failed":
            self._start()
        self._pending = self._resume = None
        if status == "finished":
            # A SLURM requeue. The trainer runs on until the job is stopped.
            self._recording.end(PAUSED)
            return
        if status != "failed":
            self._recording.end()
        else:
            if self._trainer_is_running or self._follow_up_failed_to_start():
                self._recording.logger()  # A stage can fail before it has logged anything.
            self._recording.end_by(sys.exc_info()[1])
        self._trainer_is_running = False

    def _follow_up_failed_to_start(self) -> bool:
        """A trainer loads its checkpoint before it gives loggers the config, which is needed to find the trial."""
        calls = calls_in(*(f"{package.__name__}.trainer.call" for package in _PACKAGES))
        trainer = next((call.f_locals["trainer"] for call in calls if "trainer" in call.f_locals), None)
        if trainer is None or trainer.state.fn in (None, "fit"):
            return False
        self._recording.follows_up = True
        for part in (trainer.datamodule, trainer.lightning_module):
            if getattr(part, "_log_hyperparams", False):
                self.log_hyperparams(part.hparams_initial)
        return True

    def _start(self) -> None:
        """Open the fit's attempt, and log what waited for it."""
        pending, self._pending = self._pending, None
        if pending is not None:
            self._recording.start(self._hyperparameters, self._resume.kept if self._resume else None)
            for metrics, step in pending:
                self._log(metrics, step)
        self._add_waiting_calls()

    @rank_zero_only
    def _write(self, call: Callable[[SQLLogger], None]) -> None:
        self._waiting_calls.append(call)
        if self._pending is None and (self._trainer_is_running or not _is_setting_up()):
            self._add_waiting_calls()

    def _add_waiting_calls(self) -> None:
        waiting, self._waiting_calls = self._waiting_calls, []
        for call in waiting:
            call(self._recording.logger())

    def _log(self, metrics: Mapping[str, Any], step: int | None, weights_version: int | None = None) -> None:
        if step == 0 and "epoch" in metrics:  # A trainer that has not fitted gives 0, whatever checkpoint it loaded.
            step = self._tested_step
        if self._resume and (redone := self._resume.redone_by(metrics, step)):
            self._recording.rewind(redone | {CHECKPOINT: min(redone.values())})
        # The trainer adds the epoch to a module's results. What a callback logs by itself may be of the next batch.
        self._recording.log_at(metrics, step, weights_version if "epoch" in metrics else None)


def _is_setting_up() -> bool:
    """Whether a trainer is in the hooks, such as `setup`, that come before it gives loggers the config."""
    names = {call.f_code.co_name for call in calls_in(*(package.Trainer.__module__ for package in _PACKAGES))}
    return "_run" in names and "_run_stage" not in names


class _Experiment(Destination):
    """The trainer ends the attempt, so closing the writer does not."""

    keeps_values = True

    def __init__(self, logger: ResultStoreLogger) -> None:
        super().__init__()
        self._logger = logger

    def add(self, result: dict[str, Any], step: int, at: float | None) -> None:
        at = time.time() if at is None else at
        self._logger._write(operator.methodcaller("add_to_step", result, step, at=at))

    def add_final(self, scores: dict[str, Any], step: int | None) -> None:
        self._logger._write(functools.partial(add_final, scores=scores, step=step))

    def add_config(self, config: dict[str, Any]) -> None:
        self._logger.log_hyperparams(config | self._logger._hyperparameters)

    def add_hparams(self, config: dict[str, Any], result: dict[str, Any], step: int | None, name: str | None) -> None:
        self._logger.log_hyperparams(config)
        if result:
            self.add_final(result, step)


@dataclass
class _Resume:
    """Where a fit goes on. A module may log at steps of its own, such as epochs, which no checkpoint records."""

    done: int  # Lightning's last step before the checkpoint.
    kept: int  # The last step that any key keeps.
    seen: set[str] = field(default_factory=lambda: {"epoch"})  # Lightning adds that to results of every kind.

    def redone_by(self, metrics: Mapping[str, Any], step: int | None) -> dict[str, int]:
        """For each key that this result is the first to bring back to an earlier step, the last step to keep."""
        if not (new := metrics.keys() - self.seen):
            return {}
        self.seen |= new
        # A count that starts at 0 again, as that of validation batches does, was not restored and redoes nothing.
        if step is None or not 0 < step <= self.kept or step == self.done:
            return {}
        return dict.fromkeys(values.flatten({key: metrics[key] for key in new}), int(step) - 1)


for _package in _PACKAGES:
    # `Trainer.log_dir`, where LightningCLI and the profilers write, is a logger's `log_dir` only for such a class.
    _package.loggers.CSVLogger.register(ResultStoreLogger)


class _FirstBatch(*(package.Callback for package in _PACKAGES)):  # type: ignore[misc]
    """Tells the loggers of each batch, and where a fit starts. A restored step is not settled until the first batch."""

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, ResultStoreLogger):
                logger._batches += 1
        # The step that loggers are given. `global_step` runs ahead of it when there are several optimizers.
        step = trainer.fit_loop.epoch_loop._batches_that_stepped
        for logger in _waiting(trainer):
            if step:
                logger._resume = _Resume(step - 1, step - 1)
            else:
                logger._start()

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        for logger in _waiting(trainer):
            # A step of the module's own that runs ahead, such as a count of samples, must not lose its past.
            if logger._resume and (own := trainer.callback_metrics.get("step")) is not None:
                logger._resume.kept = max(logger._resume.kept, int(own) - 1)
            logger._start()


def _waiting(trainer: Any) -> list[ResultStoreLogger]:
    return [one for one in trainer.loggers if isinstance(one, ResultStoreLogger) and one._pending is not None]
