"""The XGBoost adapter, and through it what all adapters of one training share."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xgboost
from sklearn.model_selection import GridSearchCV
from xgboost.tracker import RabitTracker

from resultstore import ResultStoreError, SQLLogger
from resultstore.errors import ResultStoreWarning
from resultstore.integrations.xgboost import ResultStoreCallback
from tests.integrations.frameworks.records import (
    files,
    makes_a_second_trial,
    only_error,
    rounds,
    statuses,
    stored,
)
from tests.support import run_python

PARAMS = {"eta": 0.3, "max_depth": 2, "eval_metric": ["mae", "rmse"], "nthread": 1}
FAILING = """
    import numpy as np, xgboost
    from resultstore.integrations.xgboost import ResultStoreCallback

    def metric(predictions, data, calls=[]):
        calls.append(1)
        return "inverse", 1 / (3 - len(calls))

    def train():
        data = xgboost.DMatrix(np.eye(4), np.arange(4))
        callback = ResultStoreCallback(store=sys.argv[1], trial="a")
        xgboost.train({}, data, 5, evals=[(data, "train")], custom_metric=metric, callbacks=[callback])
"""


class FailAt(xgboost.callback.TrainingCallback):
    def __init__(self, epoch):
        self.epoch = epoch

    def after_iteration(self, model, epoch, evals_log):
        if epoch == self.epoch:
            raise OSError("disk full")


@pytest.fixture
def train(xy):
    x, y = xy
    evals = [(xgboost.DMatrix(x[:64], y[:64]), "train"), (xgboost.DMatrix(x[64:], y[64:]), "val")]

    def run(count, *callbacks, params=PARAMS, **options):
        curves = {}
        options |= {"evals": evals, "evals_result": curves, "callbacks": callbacks, "verbose_eval": False}
        return xgboost.train(params, evals[0][0], count, **options), curves

    return run


def test_store_equals_evals_result(store, names, train):
    _, curves = train(5, ResultStoreCallback({"features": "raw"}, **names))
    assert stored(store) == rounds(curves)
    trial = store.trial("a")
    assert trial.status == "TERMINATED"
    expected = {"eta": 0.3, "max_depth": 2, "objective": "reg:squarederror", "features": "raw"}
    assert expected.items() <= trial.config.items()


def test_last_round_is_stored_when_an_earlier_callback_stops_the_training(store, names, train):
    _, curves = train(200, xgboost.callback.EarlyStopping(rounds=2), ResultStoreCallback(**names))
    assert len(rounds(curves)) < 200
    assert stored(store) == rounds(curves)


def test_cross_validation_stores_means_and_deviations(store, names, xy):
    table = xgboost.cv(PARAMS, xgboost.DMatrix(*xy), 4, callbacks=[ResultStoreCallback(**names)])
    progress = store.progress("a")
    assert list(progress["test/rmse"]) == list(table["test-rmse-mean"])
    assert list(progress["train/mae-std"]) == list(table["train-mae-std"])


def test_training_from_a_saved_model_supersedes_the_later_rounds(store, names, train):
    booster, first = train(6, ResultStoreCallback(**names))
    _, second = train(2, ResultStoreCallback(**names), xgb_model=booster[:3])
    assert stored(store) == rounds(first)[:3] + rounds(second, 3)
    assert len(store.progress("a", superseded=True)) == 8


def test_training_that_goes_on_with_another_rate_continues_the_trial_and_says_so(store, names, train):
    booster, first = train(3, ResultStoreCallback(**names))
    with pytest.warns(ResultStoreWarning, match="differs in 'eta'"):
        _, second = train(2, ResultStoreCallback(**names), params={**PARAMS, "eta": 0.1}, xgb_model=booster)
    assert stored(store) == rounds(first) + rounds(second, 3)
    assert store.trial("a").config["eta"] == 0.1


def test_retry_in_one_process_ends_the_failed_attempt_and_supersedes_its_rounds(store, names, train):
    checkpoint, _ = train(2)
    try:
        train(9, ResultStoreCallback(**names), FailAt(4))
    except OSError:
        train(4, ResultStoreCallback(**names), xgb_model=checkpoint)
    assert statuses(store) == ["ERROR", "TERMINATED"]
    assert only_error(store).message == "disk full"
    assert list(store.progress("a")["attempt"]) == [1, 1, 2, 2, 2, 2]


def test_exception_that_ends_the_process_is_stored(store, url):
    assert run_python(FAILING + "\n    train()", url).returncode == 1
    assert statuses(store) == ["ERROR"]
    assert "in metric" in only_error(store).traceback
    assert [result["train/inverse"] for result in stored(store)] == [0.5, 1]


def test_training_whose_exception_was_caught_does_not_count_as_finished(store, url):
    done = run_python(FAILING + "\n    try: train()\n    except ZeroDivisionError: pass", url)
    assert done.returncode == 0, done.stderr
    assert statuses(store) == ["INTERRUPTED"]


def test_with_block_of_an_open_logger_owns_the_status(store, names, train):
    with pytest.raises(KeyError), SQLLogger({"features": "raw"}, **names) as logger:
        _, curves = train(3, ResultStoreCallback(logger))
        logger.on_result({"test/rmse": 1.5}, 2)
        raise KeyError("after training")
    assert statuses(store) == ["ERROR"]
    assert stored(store) == [*rounds(curves), {"test/rmse": 1.5, "step": 2}]
    assert {"features": "raw", "max_depth": 2}.items() <= store.trial("a").config.items()


def test_one_callback_gives_each_config_a_trial(store, url, train):
    callback = ResultStoreCallback(store=url)
    for depth in (1, 3):
        train(2, callback, params={**PARAMS, "max_depth": depth})
    assert sorted(store.trials()["config/max_depth"]) == [1, 3]


def test_scikit_learn_can_clone_and_pickle_a_model_with_the_callback(store, url, xy):
    model = xgboost.XGBRegressor(n_estimators=3, n_jobs=1, callbacks=[ResultStoreCallback(store=url)])
    search = GridSearchCV(model, {"max_depth": [1, 2]}, cv=2).fit(*xy, eval_set=[xy], verbose=False)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    trials = store.trials()
    assert list(trials["status"]) == ["TERMINATED"] * 5
    assert best.evals_result()["validation_0"]["rmse"][-1] in list(trials["validation_0/rmse"])


@pytest.mark.parametrize(("key", "both"), [("num_parallel_tree", [1, 2]), ("base_score", [0.3, 0.5])])
@makes_a_second_trial
def test_parameters_of_the_model_tell_trials_apart(store, names, train, key, both):
    for value in both:
        train(2, ResultStoreCallback(**names), params={**PARAMS, key: value})
    assert [store.trial(name).config[key] for name in ("a", "a-2")] == both


def test_what_a_saved_model_has_learnt_is_no_part_of_the_config(store, names, train):
    booster, _ = train(2, ResultStoreCallback(**names))
    config = store.trial("a").config
    train(2, ResultStoreCallback(**names), xgb_model=booster)
    assert store.trial("a").config == config
    assert config["base_score"] is None


def test_training_grows_and_saves_the_same_model_as_without_it(url, train):
    def grow(folder, *callbacks):
        os.makedirs(folder)
        saver = xgboost.callback.TrainingCheckPoint(folder, interval=2)
        return train(5, *callbacks, saver, params={**PARAMS, "subsample": 0.5, "colsample_bytree": 0.5})[0].save_raw()

    assert grow("with/a", ResultStoreCallback(logdir="with/a", store=url)) == grow("without/a")
    assert files("with/a") == files("without/a") != set()


def test_two_ranks_grow_the_same_model_as_without_it_and_the_first_logs(store, names, xy):
    tracker = RabitTracker(n_workers=2, host_ip="127.0.0.1")
    tracker.start()

    def work(part):
        with xgboost.collective.CommunicatorContext(**tracker.worker_args()):
            data, curves = xgboost.DMatrix(xy[0][part::2], xy[1][part::2]), {}
            callbacks = [ResultStoreCallback(**names)]
            ours = xgboost.train(PARAMS, data, 3, evals=[(data, "train")], evals_result=curves, callbacks=callbacks)
            assert ours.save_raw() == xgboost.train(PARAMS, data, 3, evals=[(data, "train")]).save_raw()
            return curves

    with ThreadPoolExecutor(2) as pool:
        curves, _ = pool.map(work, range(2))
    tracker.wait_for()
    assert len(store.attempts()) == 1
    assert stored(store) == rounds(curves)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"experimnet": "exp"}, "Unknown argument 'experimnet'.*experiment"),
        ({"config": "runs/a"}, "must be a mapping"),
        ({"store": "mysql://me:secret@localhost/db"}, "not supported"),
    ],
)
def test_bad_argument_raises_before_training(arguments, advice):
    with pytest.raises(ResultStoreError, match=advice) as raised:
        ResultStoreCallback(**arguments)
    assert "secret" not in str(raised.value)


def test_open_logger_takes_no_other_argument(logger):
    with pytest.raises(ResultStoreError, match="no other argument"):
        ResultStoreCallback(logger(), trial="b")


def test_pickled_estimator_has_no_password():
    store = "postgresql://me:hunter2hunter2@127.0.0.1/db"
    callback = ResultStoreCallback({"store": store}, store=store, offline=True)
    x = np.random.default_rng(0).random((20, 2))
    model = xgboost.XGBRegressor(n_estimators=2, callbacks=[callback]).fit(x, x[:, 0], eval_set=[(x, x[:, 0])])
    assert b"hunter2" not in pickle.dumps(model)
