"""The adapter for Ray Tune."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from resultstore.core.attachments import Attachment
from resultstore.core.masking import masked_config
from resultstore.core.rich.file import reference
from resultstore.core.statuses import ERROR, INTERRUPTED, PAUSED, TERMINATED
from resultstore.db.location import StoreLocation, portable
from resultstore.integrations._checkpoints import KEY as CHECKPOINT
from resultstore.integrations._configs import storable
from resultstore.integrations._recording import needs_extra, sweep_config
from resultstore.loggers.recorder import Recorder
from resultstore.loggers.sql import SQLLogger

with needs_extra("ray"):
    from ray.tune.experiment import Trial
    from ray.tune.logger import LoggerCallback

_FAILURE = re.compile(r"^Failure # \d+ \(occurred at .*\)\n", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TASK = re.compile(r"^\S.*\(\) \(pid=\d+, ip=.*$", re.MULTILINE)


class ResultStoreCallback(LoggerCallback):
    """Stores every trial of a sweep, from the driver: `RunConfig(callbacks=[ResultStoreCallback()])`.

    Args:
        config: Added to every trial's config.
        store: A path or URL. Default: `RESULTSTORE_URL`, else `results.db` in the experiment's folder.
        experiment: Its name. Default: `RESULTSTORE_EXPERIMENT`, else the name of the experiment's folder.
        offline: As for `SQLLogger`.
    """

    def __init__(
        self,
        config: Any = None,
        *,
        store: StoreLocation | None = None,
        experiment: str | None = None,
        offline: bool = False,
    ) -> None:
        self._config = sweep_config(config)
        self._experiment = experiment
        self._options: dict[str, Any] = {"store": portable(store), "offline": offline}
        self._running: dict[Trial, SQLLogger] = {}
        self._paused: set[Trial] = set()
        self._last_ended: Recorder | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Tune saves its callbacks in `tuner.pkl`."""
        config = masked_config(self._config)
        return {**vars(self), "_config": config, "_running": {}, "_paused": set(), "_last_ended": None}

    def log_trial_start(self, trial: Trial) -> None:
        if trial in self._running:
            self._end(trial, PAUSED)
        # With no checkpoint, a trial that has run before starts over.
        checkpoint = trial.latest_checkpoint_result
        self._open(trial, checkpoint.metrics.get("training_iteration", 0) if checkpoint else 0)

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        # The result's config is the one that made it: a scheduler may have changed the trial's by now.
        config = storable({**self._config, **result.get("config", trial.config)})
        logger, step = self._logger(trial), result.get("training_iteration")
        logger.on_result({**result, "config": config}, step)
        # A function reports its checkpoint with its result. A class saves afterwards.
        if folder := result.get("checkpoint_dir_name"):
            saved = _checkpoint(trial.storage.storage_filesystem, f"{trial.storage.trial_fs_path}/{folder}")
            logger.recorder.attach(CHECKPOINT, saved, step)

    def on_checkpoint(self, iteration: int, trials: list[Trial], trial: Trial, checkpoint: Any, **_: Any) -> None:
        if trial in self._running and not trial.last_result.get("checkpoint_dir_name"):
            saved = _checkpoint(checkpoint.filesystem, checkpoint.path)
            self._running[trial].recorder.attach(CHECKPOINT, saved, trial.last_result.get("training_iteration"))

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        if failed and trial.error_file:
            self._logger(trial).on_error(_last_failure(trial.error_file))
        self._end(trial, ERROR if failed else TERMINATED)

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self.log_trial_end(trial, failed=True)

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        """No hook tells of a pause, or of a stop by the experiment's time budget or stopper."""
        for trial in list(self._running):
            if trial.status == Trial.PAUSED:
                self._end(trial, PAUSED)
            elif trial.status in (Trial.TERMINATED, Trial.ERROR):
                self.log_trial_end(trial, failed=trial.status == Trial.ERROR)

    def on_experiment_end(self, trials: list[Trial], **_: Any) -> None:
        # Tune calls this while it handles the exception that ends a sweep, as with fail_fast="raise".
        error = sys.exc_info()[1]
        for trial, logger in list(self._running.items()):
            if error:
                logger.on_error(error)
            self._end(trial, ERROR if error else INTERRUPTED)
        for trial in list(self._paused):
            if trial.status == Trial.TERMINATED:
                self._end(trial, TERMINATED)
        self._paused.clear()
        if self._last_ended:
            self._last_ended.wait_for_end()

    def _logger(self, trial: Trial) -> SQLLogger:
        return self._running.get(trial) or self._open(trial, None)

    def _open(self, trial: Trial, resume_from: int | None) -> SQLLogger:
        storage = trial.storage
        logger = self._running[trial] = SQLLogger(
            storable({**self._config, **trial.config}),
            trial.path if storage.storage_filesystem.type_name == "local" else None,
            experiment=self._experiment or os.environ.get("RESULTSTORE_EXPERIMENT") or storage.experiment_dir_name,
            # The id makes the name this trial's alone, whatever a `trial_name_creator` returns.
            trial=str(trial) if trial.trial_id in str(trial) else f"{trial}_{trial.trial_id}",
            if_exists="append",
            resume_from=resume_from,
            system=False,  # This is the driver, and the trial runs elsewhere.
            **self._options,
        )
        logger.recorder.identify(trial.trial_id)
        self._paused.discard(trial)
        return logger

    def _end(self, trial: Trial, status: str) -> None:
        # Not `close`, which waits for the store: while that is down, the driver must go on scheduling.
        self._last_ended = self._logger(trial).recorder
        self._last_ended.end(status)
        del self._running[trial]
        if status == PAUSED:
            self._paused.add(trial)


def _checkpoint(filesystem: Any, path: str) -> Attachment:
    scheme = {"gcs": "gs"}.get(filesystem.type_name, filesystem.type_name.removeprefix("py::fsspec+"))
    return reference(path if scheme == "local" else f"{scheme}://{path}")


def _last_failure(error_file: str) -> str:
    """Tune appends each failure to the file, with the task's name where a traceback has its first line."""
    text = _FAILURE.split(_COLOUR.sub("", Path(error_file).read_text(errors="replace")))[-1]
    return _TASK.sub(r"\g<0>\nTraceback (most recent call last):", text)
