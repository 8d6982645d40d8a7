"""The adapter for XGBoost."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from resultstore.integrations._recording import Folder, Recording, evaluation, needs_extra

with needs_extra("xgboost"):
    from xgboost import Booster, collective
    from xgboost.callback import TrainingCallback


class ResultStoreCallback(TrainingCallback):
    """Stores each round's evaluations: `xgboost.train(params, data, evals=evals, callbacks=[ResultStoreCallback()])`.

    Takes the arguments of `SQLLogger`, or an open one. Steps are the model's rounds, from 0.
    """

    def __init__(self, config: Any = None, logdir: Folder = None, **options: Any) -> None:
        super().__init__()
        self._recording = Recording(config, logdir, options)
        self._history: Mapping[str, Mapping[str, list[Any]]] = {}
        self._first_round = self._logged = 0

    def before_training(self, model: Any) -> Any:
        self._history, self._first_round, self._logged = {}, model.num_boosted_rounds(), 0
        if collective.get_rank() == 0:
            booster = model if isinstance(model, Booster) else model.cvfolds[0].bst
            self._recording.start(_config(booster), self._first_round - 1 if self._first_round else None)
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._history = evals_log
        self._log_new_rounds()
        return False

    def after_training(self, model: Any) -> Any:
        # A callback that stops the training keeps the last round from those that follow it in the list.
        self._log_new_rounds()
        self._recording.end()
        return model

    def _log_new_rounds(self) -> None:
        curves = [(data, name, curve) for data, metrics in self._history.items() for name, curve in metrics.items()]
        while self._recording.is_training and curves and self._logged < len(curves[0][2]):
            result: dict[str, float] = {}
            for data, name, curve in curves:
                score = curve[self._logged]
                result |= evaluation(data, name, *(score if isinstance(score, tuple) else (score,)))
            self._recording.log(result, self._first_round + self._logged)
            self._logged += 1


def _config(booster: Any) -> dict[str, Any]:
    """A callback is not shown `params`, so they come from the booster, with their defaults filled in."""
    learner = json.loads(booster.save_config())["learner"]
    return {
        "booster": learner["gradient_booster"]["name"],
        "objective": learner["objective"]["name"],
        "seed": int(learner["generic_param"]["seed"]),
        **_parameters(learner["objective"]),
        **_parameters(learner["gradient_booster"]),
    }


def _parameters(section: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, part in section.items():
        # A `model_param` describes the trees grown so far.
        if name.endswith("_param") and not name.endswith("model_param"):
            found |= {key: _typed(text) for key, text in part.items()}
        elif isinstance(part, dict):
            found |= _parameters(part)
    return found


def _typed(text: str) -> Any:
    """XGBoost gives every parameter as text, and 0.3 as the float32 "0.300000012"."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float(str(np.float32(text)))
    return text
