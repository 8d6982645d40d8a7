"""The adapter for Optuna."""

import functools
import os
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from resultstore.core.masking import masked_config
from resultstore.core.statuses import ERROR, FOLLOW_UP, INTERRUPTED, TERMINATED
from resultstore.db.location import StoreLocation, locate, portable
from resultstore.importers.formats.wandb.values import NO_PROJECT
from resultstore.integrations._configs import storable
from resultstore.integrations._recording import needs_extra, sweep_config
from resultstore.journal import events
from resultstore.loggers import jobs
from resultstore.loggers.sql import SQLLogger, add_final, open_in_launch
from resultstore.storage.names import DEFAULT_EXPERIMENT, OBJECTIVE_TAG, PRUNED_TAG

with needs_extra("optuna"):
    from optuna import Study, Trial, TrialPruned
    from optuna.study import StudyDirection
    from optuna.trial import FrozenTrial, TrialState

_Value = TypeVar("_Value")
_NO_TRACEBACK = (
    "The objective raised an exception or returned no usable value. "
    "To store its traceback, optimize callback.wrap(objective)."
)


class ResultStoreCallback:
    """Stores each trial of a study as it ends: `study.optimize(objective, callbacks=[ResultStoreCallback()])`.

    If the objective logs to a trial of its own, that one gets the parameters and the outcome.

    Args:
        config: Added to every trial's parameters.
        store: A path or URL. Default: `RESULTSTORE_URL`, else `results.db`.
        experiment: Its name. Default: `RESULTSTORE_EXPERIMENT`, else the study's name.
        if_exists: As for `SQLLogger`.
        offline: As for `SQLLogger`.
    """

    def __init__(
        self,
        config: Any = None,
        *,
        store: StoreLocation | None = None,
        experiment: str | None = None,
        if_exists: str = "auto",
        offline: bool = False,
    ) -> None:
        self._config = sweep_config(config)
        self._experiment = experiment
        self._options: dict[str, Any] = {"store": portable(store), "if_exists": if_exists, "offline": offline}
        self._stored_by_wrapper: set[tuple[str, int]] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_config": masked_config(self._config)}

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        if (key := (study.study_name, trial.number)) in self._stored_by_wrapper:
            self._stored_by_wrapper.remove(key)
        else:
            self._store(study, trial, _NO_TRACEBACK if trial.state == TrialState.FAIL else None)

    def wrap(self, objective: Callable[[Trial], _Value]) -> Callable[[Trial], _Value]:
        """Return `objective`, wrapped to store its exceptions, which Optuna never shows to a callback."""

        @functools.wraps(objective)
        def watched(trial: Trial) -> _Value:
            self._stored_by_wrapper.discard((trial.study.study_name, trial.number))
            try:
                return objective(trial)
            except TrialPruned:
                raise
            except (Exception, KeyboardInterrupt) as error:
                self._store(trial.study, trial.study.get_trials(deepcopy=False)[trial.number], error)
                self._stored_by_wrapper.add((trial.study.study_name, trial.number))
                raise

        return watched

    def _store(self, study: Study, trial: FrozenTrial, failure: BaseException | str | None) -> None:
        experiment = self._experiment or os.environ.get("RESULTSTORE_EXPERIMENT") or study.study_name
        config = storable({**self._config, **trial.params})
        name, inside = f"trial_{trial.number}", _logged_inside(trial)
        if inside:
            _add_to(inside, study, trial, failure, config, experiment, name)
            if inside.recorder.location == locate(self._options["store"]):
                return
        with SQLLogger(config, experiment=experiment, trial=name, **self._options) as logger:
            logger.tag(_tags(study, trial))
            logger.on_result(_outcome(study, trial, failure is not None), _log_reports(logger, trial) or 0)
            _close(logger, failure)


def _logged_inside(trial: FrozenTrial) -> jobs.Opened | None:
    """The first attempt of the one trial that the objective has made."""
    opened = jobs.opened_since(int(trial.datetime_start.timestamp() * 1e6)) if trial.datetime_start else []
    if len({(one.recorder.location, one.recorder.trial) for one in opened}) != 1:
        return None
    journal = opened[0].recorder.journal
    is_new = (journal.started.settled or [journal.attempt])[0] == journal.attempt
    return opened[0] if is_new and journal.started.if_exists != "append" else None


def _add_to(
    inside: jobs.Opened,
    study: Study,
    trial: FrozenTrial,
    failure: BaseException | str | None,
    config: dict[str, Any],
    experiment: str,
    name: str,
) -> None:
    """The trial keeps the names that the script gave it, and gets the study's in place of those that were made up."""
    own, started = inside.recorder, inside.recorder.journal.started
    is_stored = own.has_stored(failure) if isinstance(failure, BaseException) else own.has_failed
    unstored = None if is_stored else failure
    place = {
        "store": own.location,
        "experiment": started.experiment,
        "trial": own.trial,
        "offline": own.journal.offline,
    }
    role = FOLLOW_UP if unstored is None else None
    with open_in_launch(own.journal.attempt, role, **place, if_exists="append", system=False, code=False) as logger:
        logger.add_config(config)
        logger.tag(_tags(study, trial) | {"optuna": f"{study.study_name}/{name}"})
        if not inside.has_own_name:
            if started.experiment in (DEFAULT_EXPERIMENT, NO_PROJECT):
                logger.recorder.log(events.Edited(events.now(), events.EXPERIMENT, experiment))
            logger.recorder.log(events.Edited(events.now(), events.NAME, name))
        # As a final score, it stays off the script's own curves.
        add_final(logger, _outcome(study, trial, failure is not None), _log_reports(logger, trial))
        _close(logger, unstored)


def _log_reports(logger: SQLLogger, trial: FrozenTrial) -> int | None:
    """Returns the last one's step."""
    for step, value in sorted(trial.intermediate_values.items()):
        logger.on_result({"intermediate_value": value}, step)
    return max(trial.intermediate_values, default=None)


def _close(logger: SQLLogger, failure: BaseException | str | None) -> None:
    if isinstance(failure, KeyboardInterrupt):
        logger.close(INTERRUPTED)
    elif failure is not None:
        logger.on_error(failure)
    logger.close(TERMINATED if failure is None else ERROR)


def _objective_keys(study: Study) -> list[str]:
    count = len(study.directions)
    return list(study.metric_names or (["value"] if count == 1 else [f"values/{index}" for index in range(count)]))


def _tags(study: Study, trial: FrozenTrial) -> dict[str, str]:
    mode = "max" if study.directions[0] == StudyDirection.MAXIMIZE else "min"
    tags = {OBJECTIVE_TAG: f"{_objective_keys(study)[0]}:{mode}"}
    return tags | PRUNED_TAG if trial.state == TrialState.PRUNED else tags


def _outcome(study: Study, trial: FrozenTrial, failed: bool) -> dict[str, Any]:
    outcome: dict[str, Any] = {"state": (TrialState.FAIL if failed else trial.state).name}
    # A pruned trial has a value too, but Optuna never picks it as the best.
    if trial.state == TrialState.COMPLETE:
        outcome.update(zip(_objective_keys(study), trial.values, strict=True))
    if trial.datetime_start:
        outcome["duration_s"] = ((trial.datetime_complete or datetime.now()) - trial.datetime_start).total_seconds()
    if trial.user_attrs:
        outcome["user_attrs"] = trial.user_attrs
    return outcome
