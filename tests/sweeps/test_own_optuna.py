"""A script that runs its own Optuna study, and logs inside its objective."""

import pytest

from resultstore import SQLLogger, Store
from resultstore.integrations import wandb
from tests.support import rows

optuna = pytest.importorskip("optuna")


@pytest.fixture
def optimize(url, monkeypatch):
    from resultstore.integrations.optuna import ResultStoreCallback

    def run(objective, wrapped=False, count=3):
        callback, study = ResultStoreCallback(), optuna.create_study(study_name="study")
        objective = callback.wrap(objective) if wrapped else objective
        study.optimize(objective, n_trials=count, callbacks=[callback], catch=ValueError)
        return study

    monkeypatch.setenv("RESULTSTORE_URL", url)
    return run


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("opened", [SQLLogger, wandb.init])
def test_each_config_is_one_trial_with_its_curve_and_its_outcome(store, optimize, opened, wrapped):
    def objective(trial):
        lr = trial.suggest_float("lr", 0, 1)
        with opened(config={"epochs": 2}) as log:
            for step in (1, 2):
                log.log({"loss": lr / step}, step)
            if trial.number:
                raise ValueError("no") if trial.number == 1 else optuna.TrialPruned
        return lr / 2

    study = optimize(objective, wrapped)
    found = store.trials().fillna({"tag/pruned": "no"})
    assert found[["experiment", "trial", "status", "tag/pruned", "config/epochs"]].values.tolist() == [
        ["study", "trial_0", "TERMINATED", "no", 2],
        ["study", "trial_1", "ERROR", "no", 2],
        ["study", "trial_2", "TERMINATED", "yes", 2],
    ]
    assert list(found["config/lr"]) == [trial.params["lr"] for trial in study.trials] == list(2 * found["loss"])
    assert store.best("value", "min").value == study.best_value and list(store.errors()["message"]) == ["no"]
    assert list(store.alerts()["text"]) == ["ValueError: no"]
    assert [row["step"] for row in rows(store, "trial_0") if "loss" in row] == [1, 2] and not store.check()


def test_a_trial_keeps_the_names_that_the_script_gave_it(store, optimize):
    def objective(trial):
        with SQLLogger(experiment="mine", trial=f"run{trial.number}") as log:
            log.log({"loss": 1})
        return trial.number

    optimize(objective, count=2)
    assert store.trials()[["experiment", "trial", "value", "tag/optuna"]].values.tolist() == [
        ["mine", f"run{n}", n, f"study/trial_{n}"] for n in range(2)
    ]


@pytest.mark.sqlite_only
def test_the_study_keeps_its_own_trials_beside_a_shared_trial_or_another_store(store, optimize, new_url):
    def objective(trial):
        where = {"store": other} if trial.number == 2 else {"trial": "shared", "if_exists": "append"}
        with SQLLogger(**where) as log:
            log.log({"loss": 1})
        return trial.number

    other = new_url()
    optimize(objective)
    assert list(store.trials("study")["value"]) == [0, 1, 2] and "value" not in store.trials("default")
    with Store(other) as its_own:
        assert list(its_own.trials()["value"]) == [2]
