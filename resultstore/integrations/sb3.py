"""The adapter for Stable-Baselines3."""

import os
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from resultstore.core.rich import image, inputs, video
from resultstore.errors import InvalidValueError, warn
from resultstore.integrations._configs import config_part, constructor_arguments
from resultstore.integrations._recording import Folder, Recording, needs_extra

with needs_extra("sb3"):
    from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
    from stable_baselines3.common.logger import Figure, HParam, Image, KVWriter, Video, filter_excluded_keys
    from stable_baselines3.common.vec_env import DummyVecEnv

_NOT_HYPERPARAMETERS = {"policy", "env", "device", "verbose", "tensorboard_log"}
_ENV_ID = re.compile(r"<\w+<([^<>\s]+)>>+$")


class ResultStoreCallback(BaseCallback):
    """Also stores what the model's logger dumps, by timestep: `model.learn(10_000, callback=ResultStoreCallback())`.

    Args:
        config: Added to the framework's config. Or an open `SQLLogger` to log to, as the only argument.
        logdir: The trial's folder.
        **options: `SQLLogger`'s. An unknown one raises `InvalidTypeError`.
    """

    def __init__(self, config: Any = None, logdir: Folder = None, **options: Any) -> None:
        super().__init__()
        self._recording = Recording(config, logdir, options)
        self._writer = _Writer(self._recording)

    def _on_training_start(self) -> None:
        self._recording.start(_config(self.model), self.model.num_timesteps or None)
        if self._writer not in self.logger.output_formats:
            self.logger.output_formats.append(self._writer)
        self._writer.savers = [
            _Saver(other)
            for other in _all_of(self.locals.get("callback"))
            if isinstance(other, CheckpointCallback) or (isinstance(other, EvalCallback) and other.best_model_save_path)
        ]

    def _on_step(self) -> bool:
        self._writer.record_saves()
        return True

    def _on_training_end(self) -> None:
        self._writer.record_saves()
        self._writer.savers = []
        self.logger.output_formats.remove(self._writer)
        self._recording.end()


class _Saver:
    """Follows a callback that saves the model, and tells nobody. Its hook may run before ours or after it."""

    def __init__(self, callback: Any) -> None:
        self._callback, self._calls = callback, callback.n_calls
        self._best = getattr(callback, "best_mean_reward", None)

    def record_save(self, recording: Recording) -> None:
        callback, calls, self._calls = self._callback, self._calls, self._callback.n_calls
        if isinstance(callback, CheckpointCallback):
            if self._calls != calls and self._calls % callback.save_freq == 0:
                recording.saved(callback._checkpoint_path(extension="zip"), callback.num_timesteps)
        elif callback.best_mean_reward != self._best:
            self._best = callback.best_mean_reward
            path = os.path.join(callback.best_model_save_path, "best_model.zip")
            recording.saved(path, callback.num_timesteps, is_reused=True)


class _Writer(KVWriter):
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.savers: list[_Saver] = []

    def record_saves(self) -> None:
        for saver in self.savers:
            saver.record_save(self._recording)

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        # A training that failed leaves its writer in a logger that the user set.
        if not self._recording.is_training:
            return
        self.record_saves()
        result = {}
        for key, value in filter_excluded_keys(key_values, key_excluded, "resultstore").items():
            if isinstance(value, HParam):
                self._recording.configure(value.hparam_dict)
            elif not isinstance(value, Figure | Image | Video):
                result[key] = value
            else:
                try:
                    result[key] = _rich(value)
                except InvalidValueError as error:
                    warn(f"The {type(value).__name__} {key!r} is not stored. {error}")
        if result:
            self._recording.log(result, step)

    def close(self) -> None:
        """The callback ends the attempt: a model never closes its logger."""


def _all_of(callback: Any) -> Iterator[Any]:
    """A callback, and those inside it."""
    if callback is not None:
        yield callback
        inner = [getattr(callback, name, None) for name in ("callback", "callback_on_new_best")]
        for one in (*getattr(callback, "callbacks", ()), *inner):
            yield from _all_of(one if isinstance(one, BaseCallback) else None)


def _rich(value: Any) -> Any:
    if isinstance(value, Video):
        return video.Video(value.frames, value.fps)
    if isinstance(value, Figure):
        figures = value.figure
        stored = list(map(image.Image, figures)) if isinstance(figures, list) else image.Image(figures)
        if value.close and (pyplot := sys.modules.get("matplotlib.pyplot")):
            for figure in figures if isinstance(figures, list) else [figures]:
                pyplot.close(figure)
        return stored
    if isinstance(value.image, str):
        return image.Image(value.image)
    pixels, axes = inputs.numbers(value.image, "Image"), value.dataformats.upper()
    if len(axes) != pixels.ndim or sorted(axes) != sorted(set("NHWC") & set(axes)):
        raise InvalidValueError(f"Its dataformats {axes!r} do not describe the shape {pixels.shape}.")
    pixels = np.transpose(pixels, [axes.index(axis) for axis in "NHWC" if axis in axes])
    return list(map(image.Image, pixels)) if "N" in axes else image.Image(pixels)


def _config(model: Any) -> dict[str, Any]:
    config = {"algorithm": type(model).__name__, "policy": type(model.policy).__name__, "n_envs": model.n_envs}
    with config_part("'env'"):
        config["env"] = _env_id(model.env.unwrapped)
    with config_part("the algorithm's arguments"):
        config |= constructor_arguments(model, without=_NOT_HYPERPARAMETERS)
    return config


def _env_id(envs: Any) -> str | None:
    if isinstance(envs, DummyVecEnv):
        spec = envs.envs[0].unwrapped.spec
        return str(spec.id) if spec else None
    # A worker dies of an answer that it cannot pickle, and a spec holds the wrappers' arguments. So ask for text:
    # "<Monitor<CartPoleEnv<CartPole-v1>>>".
    match = _ENV_ID.search(envs.env_method("__str__", indices=0)[0])
    return match[1] if match else None
