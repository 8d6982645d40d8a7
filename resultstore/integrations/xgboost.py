"""The adapter for XGBoost."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from resultstore.integrations._configs import as_written, config_part
from resultstore.integrations._recording import Folder, Recording, evaluation, needs_extra

with needs_extra("xgboost"):
    from xgboost import Booster, collective
    from xgboost.callback import TrainingCallback


class ResultStoreCallback(TrainingCallback):
    """Stores each round's evaluations, from step 0: `xgboost.train(..., callbacks=[ResultStoreCallback()])`.

    Args:
        config: Added to the framework's config. Or an open `SQLLogger` to log to, as the only argument.
        logdir: The trial's folder.
        **options: `SQLLogger`'s. An unknown one raises `InvalidTypeError`.
    """

    def __init__(self, config: Any = None, logdir: Folder = None, **options: Any) -> None:
        super().__init__()
        self._recording = Recording(config, logdir, options)
        self._history: Mapping[str, Mapping[str, list[Any]]] = {}
        self._first_round = self._logged = 0

    def before_training(self, model: Any) -> Any:
        self._history, self._first_round, self._logged = {}, model.num_boosted_rounds(), 0
        if collective.get_rank() == 0:
            config = {}
            with config_part("the booster's parameters"):
                config = _config(model if isinstance(model, Booster) else model.cvfolds[0].bst)
            self._recording.start(config, self._first_round - 1 if self._first_round else None)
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
        "base_score": _base_score(learner["learner_model_param"]),
        "multi_strategy": learner["learner_train_param"]["multi_strategy"],
        **_parameters(learner["objective"]),
        **_parameters(learner["gradient_booster"]),
    }


def _base_score(model: Mapping[str, str]) -> Any:
    """None where XGBoost estimates it from the labels: a saved model holds the estimate, which is no config."""
    if model["boost_from_average"] != "0":
        return None
    scores = [as_written(text) for text in model["base_score"].strip("[]").split(",")]
    return scores[0] if len(set(scores)) == 1 else scores


def _parameters(section: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, part in section.items():
        if name.endswith("_param"):
            found |= {key: _typed(text) for key, text in part.items() if key != "num_trees"}  # Those grown so far.
        elif isinstance(part, dict):
            found |= _parameters(part)
    return found


def _typed(text: str) -> Any:
    """XGBoost gives every parameter as text, and 0.3 as the float32 "0.300000012"."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return as_written(text)
    return text
