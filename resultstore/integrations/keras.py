"""The adapter for Keras 3."""

import os
from typing import Any

from resultstore.integrations._recording import Folder, Recording, needs_extra

with needs_extra("keras"):
    from keras.callbacks import Callback


class ResultStoreCallback(Callback):
    """Stores each epoch's logs: `model.fit(x, y, callbacks=[ResultStoreCallback(logdir="runs/digits/a")])`.

    Takes the arguments of `SQLLogger`, or an open one. Steps are epochs, from 0.
    """

    def __init__(self, config: Any = None, logdir: Folder = None, **options: Any) -> None:
        super().__init__()
        self._recording = Recording(config, logdir, options)
        self._starting_config: dict[str, Any] | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        if int(os.environ.get("RANK", 0)) == 0:
            self._starting_config = {
                "epochs": self.params.get("epochs"),
                "steps_per_epoch": self.params.get("steps"),
                "num_parameters": self.model.count_params() if self.model.built else None,
                "optimizer": self.model.optimizer and self.model.optimizer.get_config(),
            }

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Only here does it show where `initial_epoch` or `BackupAndRestore` made the training start.
        if self._starting_config is not None:
            self._recording.start(self._starting_config, epoch - 1 if epoch else None)
            self._starting_config = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._recording.is_training:
            self._recording.log(logs or {}, epoch)

    def on_train_end(self, logs: Any = None) -> None:
        self._recording.end()
