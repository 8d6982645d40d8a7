"""The Optuna adapter."""

import numpy as np
import optuna
import pytest

from resultstore import ResultStoreError
from resultstore.integrations.optuna import ResultStoreCallback
from tests.integrations.frameworks.records import only_error, statuses, stored


@pytest.fixture
def objective(xy):
    x, y = xy

    def descend(trial):
        lr, weights = trial.suggest_float("lr", 1e-3, 0.3, log=True), np.zeros(4)
        trial.set_user_attr("rows", len(x))
        for step in range(5):
            weights -= lr * (x @ weights - y) @ x / len(x)
            loss = float(np.mean((x @ weights - y) ** 2))
            trial.report(loss, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return loss

    return descend


def new_study(**options):
    sampler, pruner = optuna.samplers.RandomSampler(seed=0), optuna.pruners.MedianPruner(n_startup_trials=2)
    return optuna.create_study(study_name="search", sampler=sampler, pruner=pruner, **options)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_store_equals_the_study(store, url, objective, n_jobs):
    study, callback = new_study(), ResultStoreCallback({"data": "linear"}, store=url)
    study.optimize(callback.wrap(objective), n_trials=10, n_jobs=n_jobs, callbacks=[callback])
    assert n_jobs > 1 or {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert list(store.trials("search")["status"]) == ["TERMINATED"] * 10
    for trial in study.trials:
        *reports, outcome = stored(store, f"trial_{trial.number}")
        assert {report["step"]: report["intermediate_value"] for report in reports} == trial.intermediate_values
        assert (outcome["state"], outcome["user_attrs/rows"]) == (trial.state.name, 96)
        pruned = {"pruned": "yes"} if trial.state.name == "PRUNED" else {}
        assert store.trial(f"trial_{trial.number}").tags == {"objective": "value:min", **pruned}
        assert outcome.get("value") == (trial.value if trial.state.name == "COMPLETE" else None)
    best = store.best("value", "min")
    assert (best.trial, best.value) == (f"trial_{study.best_trial.number}", study.best_value)
    assert best.config == {"data": "linear", **study.best_params}


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("metric_names", [None, ["loss", "size"]])
def test_each_of_several_objectives_has_a_key(store, url, metric_names):
    study = new_study(directions=["maximize", "minimize"])
    if metric_names:
        study.set_metric_names(metric_names)
    study.optimize(lambda trial: (trial.suggest_float("x", 0, 1), 7), 1, callbacks=[ResultStoreCallback(store=url)])
    (outcome,) = stored(store, "trial_0")
    assert [outcome[key] for key in metric_names or ["values/0", "values/1"]] == study.trials[0].values
    assert store.trial("trial_0").tags == {"objective": "loss:max" if metric_names else "values/0:max"}


@pytest.mark.parametrize("caught", [True, False])
def test_exception_is_stored_once_whether_or_not_the_study_goes_on(store, url, objective, caught):
    study, callback = new_study(), ResultStoreCallback(store=url)
    failing = callback.wrap(lambda trial: objective(trial) / 0)
    if caught:
        study.optimize(failing, 1, callbacks=[callback], catch=[ZeroDivisionError])
    else:
        with pytest.raises(ZeroDivisionError):
            study.optimize(failing, 1, callbacks=[callback])
    assert statuses(store, "trial_0") == ["ERROR"]
    assert "objective(trial) / 0" in only_error(store, "trial_0").traceback
    assert store.trial("trial_0").config == study.trials[0].params
    assert len(stored(store, "trial_0")) == 6


def test_ctrl_c_interrupts_the_trial(store, url):
    def interrupted(trial):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        new_study().optimize(ResultStoreCallback(store=url).wrap(interrupted), 1)
    assert statuses(store, "trial_0") == ["INTERRUPTED"]


def test_trial_that_returns_nan_has_failed(store, url):
    new_study().optimize(lambda trial: float("nan"), 1, callbacks=[ResultStoreCallback(store=url)])
    assert statuses(store, "trial_0") == ["ERROR"]


def test_resumed_study_continues_the_experiment(store, url, objective):
    for _ in range(2):
        study = new_study(storage="sqlite:///study.db", load_if_exists=True)
        study.optimize(objective, 2, callbacks=[ResultStoreCallback(store=url)])
    assert list(store.trials("search")["trial"]) == [f"trial_{number}" for number in range(4)]


def test_open_logger_is_refused_with_advice(logger):
    with pytest.raises(ResultStoreError, match="Pass store="):
        ResultStoreCallback(logger())


def test_study_tries_and_prunes_the_same_trials_as_without_it(url, objective):
    ours, plain, callback = new_study(), new_study(), ResultStoreCallback(store=url)
    ours.optimize(callback.wrap(objective), 10, callbacks=[callback])
    plain.optimize(objective, 10)
    timeless = [
        [(t.params, t.values, t.state, t.intermediate_values, t.user_attrs, t.system_attrs) for t in study.trials]
        for study in (ours, plain)
    ]
    assert timeless[0] == timeless[1]
