"""The adapter for Keras 3."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from resultstore.integrations._configs import as_written, config_part, constructor_arguments
from resultstore.integrations._frames import calls_in
from resultstore.integrations._recording import Folder, Recording, needs_extra

with needs_extra("keras"):
    from keras.callbacks import Callback, CallbackList, ModelCheckpoint
    from keras.optimizers import Optimizer


class ResultStoreCallback(Callback):
    """Stores each epoch's logs, with steps from 0: `model.fit(x, y, callbacks=[ResultStoreCallback()])`.

    Args:
        config: Added to the framework's config. Or an open `SQLLogger` to log to, as the only argument.
        logdir: The trial's folder.
        **options: `SQLLogger`'s. An unknown one raises `InvalidTypeError`.
    """

    def __init__(self, config: Any = None, logdir: Folder = None, **options: Any) -> None:
        super().__init__()
        self._recording = Recording(config, logdir, options)
        self._savers: list[_Saver] = []
        self._starting_config: dict[str, Any] | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        # Keras shows a callback none of the others, but the list of them is its caller.
        lists = (getattr(call.f_locals.get("self"), "callbacks", ()) for call in calls_in(CallbackList.__module__))
        others: Sequence[Any] = next((found for found in lists if self in found), ())
        self._savers = [
            _Saver(other, is_earlier=place < others.index(self))
            for place, other in enumerate(others)
            if isinstance(other, ModelCheckpoint) and other.save_freq == "epoch"
        ]
        if int(os.environ.get("RANK", 0)) == 0:
            self._starting_config = config = {
                "epochs": self.params.get("epochs"),
                "steps_per_epoch": self.params.get("steps"),
            }
            with config_part("'num_parameters'"):
                config["num_parameters"] = self.model.count_params() if self.model.built else None
            with config_part("'optimizer'"):
                config["optimizer"] = self.model.optimizer and _optimizer_config(self.model.optimizer)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._record_saves()
        # Only here does it show where `initial_epoch` or `BackupAndRestore` made the training start.
        if self._starting_config is not None:
            self._recording.start(self._starting_config, epoch - 1 if epoch else None)
            self._starting_config = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._recording.is_training:
            for saver in self._savers:
                saver.ended = epoch, logs or {}
                if saver.is_earlier:
                    saver.record_save(self._recording)
            self._recording.log(logs or {}, epoch)

    def on_train_end(self, logs: Any = None) -> None:
        self._record_saves()
        self._savers = []
        self._recording.end()

    def _record_saves(self) -> None:
        for saver in self._savers:
            saver.record_save(self._recording)


class _Saver:
    """Follows a `ModelCheckpoint`, which tells nobody when it has saved."""

    def __init__(self, callback: Any, is_earlier: bool) -> None:
        self.is_earlier = is_earlier  # Whether its hooks run before ours.
        self.ended: tuple[int, dict[str, Any]] | None = None  # An epoch that has not been looked at, and its logs.
        self._callback, self._best = callback, callback.best

    def record_save(self, recording: Recording) -> None:
        if not self.ended:
            return
        (epoch, logs), self.ended = self.ended, None
        pattern, before, self._best = str(self._callback.filepath), self._best, self._callback.best
        is_best = self._best != before and self._best == logs.get(self._callback.monitor)
        if is_best or not self._callback.save_best_only:
            with suppress(KeyError):
                recording.saved(pattern.format(epoch=epoch + 1, **logs), epoch, is_reused="{epoch" not in pattern)


def _optimizer_config(optimizer: Any) -> dict[str, Any]:
    try:
        config = optimizer.get_config()
    except Exception:
        # A schedule needs `get_config` only if the model is saved, so many have none.
        config = constructor_arguments(optimizer, without={"inner_optimizer"})
        if isinstance(inner := getattr(optimizer, "inner_optimizer", None), Optimizer):
            config["inner_optimizer"] = {"class_name": type(inner).__name__, "config": _optimizer_config(inner)}
        else:
            schedule = optimizer._learning_rate  # The public `learning_rate` is the schedule's current value.
            config["learning_rate"] = {"class_name": type(schedule).__name__, "config": _fields(schedule)}
    return _as_given(config)


def _fields(schedule: object) -> dict[str, Any]:
    return {name: value for name, value in vars(schedule).items() if not name.startswith("_")}


def _as_given(config: dict[str, Any]) -> dict[str, Any]:
    """Keras keeps a learning rate in a float32 variable, and numbers the names of a process's optimizers."""
    config = {key: _as_given(value) if isinstance(value, dict) else value for key, value in config.items()}
    if isinstance(rate := config.get("learning_rate"), float) and float(np.float32(rate)) == rate:
        config["learning_rate"] = as_written(rate)
    if isinstance(name := config.get("name"), str):
        config["name"] = re.sub(r"_\d+$", "", name)
    return config
