"""The adapter for Stable-Baselines3."""

import re
from typing import Any

from resultstore.integrations._configs import config_part, constructor_arguments
from resultstore.integrations._recording import Folder, Recording, needs_extra

with needs_extra("sb3"):
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.logger import Figure, HParam, Image, KVWriter, Video, filter_excluded_keys
    from stable_baselines3.common.vec_env import DummyVecEnv

_NOT_HYPERPARAMETERS = {"policy", "env", "device", "verbose", "tensorboard_log"}
_ENV_ID = re.compile(r"<\w+<([^<>\s]+)>>+$")


class ResultStoreCallback(BaseCallback):
    """Stores what the model's logger dumps, at its timestep: `model.learn(10_000, callback=ResultStoreCallback())`.

    Takes the arguments of `SQLLogger`, or an open one. The model's other outputs go on as before.
    """

    def __init__(self, config: Any = None, logdir: Folder = None, **options: Any) -> None:
        super().__init__()
        self._recording = Recording(config, logdir, options)
        self._writer = _Writer(self._recording)

    def _on_training_start(self) -> None:
        self._recording.start(_config(self.model), self.model.num_timesteps or None)
        if self._writer not in self.logger.output_formats:
            self.logger.output_formats.append(self._writer)

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self.logger.output_formats.remove(self._writer)
        self._recording.end()


class _Writer(KVWriter):
    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        # A training that failed leaves its writer in a logger that the user set.
        if not self._recording.is_training:
            return
        result = {}
        for key, value in filter_excluded_keys(key_values, key_excluded, "resultstore").items():
            if isinstance(value, HParam):
                self._recording.configure(value.hparam_dict)
            elif not isinstance(value, Figure | Image | Video):
                result[key] = value
        if result:
            self._recording.log(result, step)

    def close(self) -> None:
        """The callback ends the attempt: a model never closes its logger."""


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
