"""`wandb.integration.keras`, with W&B's keys, on any backend of Keras 3."""

import os
from contextlib import suppress
from typing import Any

from keras import callbacks, ops

from resultstore.integrations import wandb


class WandbMetricsLogger(callbacks.Callback):
    """Logs `epoch/<key>` and, with a `log_freq` of "batch" or a number of batches, `batch/<key>`."""

    def __init__(self, log_freq: str | int = "epoch", initial_global_step: int = 0) -> None:
        super().__init__()
        run = wandb._open_run("integration.keras.WandbMetricsLogger")
        self.log_freq = 1 if log_freq == "batch" else log_freq if isinstance(log_freq, int) else None
        self.global_batch = 0
        axis = "batch/batch_step" if self.log_freq else "epoch/epoch"
        run.define_metric(f"{axis.partition('/')[0]}/*", step_metric=axis)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._log("epoch", {**(logs or {}), "epoch": epoch})

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.log_freq and not batch % self.log_freq:
            self._log("batch", {**(logs or {}), "batch_step": self.global_batch})
            self.global_batch += self.log_freq

    def _log(self, period: str, logs: dict[str, Any]) -> None:
        with suppress(AttributeError):  # A model may keep optimizers of its own.
            logs["learning_rate"] = float(ops.convert_to_numpy(self.model.optimizer.learning_rate))
        wandb.log({f"{period}/{key}": value for key, value in logs.items()})


class WandbModelCheckpoint(callbacks.ModelCheckpoint):
    """Each checkpoint that is written is an artifact."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        wandb._open_run("integration.keras.WandbModelCheckpoint")

    def _save_model(self, epoch: int, batch: int | None, logs: Any) -> None:
        path = self._get_file_path(epoch, batch, logs)
        before = _modified(path)
        super()._save_model(epoch, batch, logs)
        if _modified(path) != before and wandb.run:
            wandb.log_model(path, f"run_{wandb.run.id}_model", ["latest", f"epoch_{epoch}"])


def _modified(path: str) -> int | None:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else None
