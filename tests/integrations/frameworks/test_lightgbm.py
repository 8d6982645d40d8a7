"""The LightGBM adapter."""

import json
import socket
from contextlib import suppress

import lightgbm
import pytest

from resultstore import SQLLogger
from resultstore.integrations.lightgbm import ResultStoreCallback
from tests.integrations.frameworks.records import (
    files,
    only_error,
    rounds,
    statuses,
    stored,
)
from tests.support import run_python, start_python

PARAMS = {"objective": "regression", "metric": ["l1", "l2"], "learning_rate": 0.5, "min_data": 3, "verbose": -1}
SCRIPT = """
    import json, lightgbm, numpy as np
    from resultstore.integrations.lightgbm import ResultStoreCallback

    x = np.random.default_rng(0).normal(size=(200, 3))
    data, curves = lightgbm.Dataset(x, x[:, 0]), {}
    noise = lightgbm.Dataset(x, -x[:, 0], reference=data)
    callbacks = [ResultStoreCallback(store=sys.argv[1], trial="a"), lightgbm.record_evaluation(curves)]
"""


@pytest.fixture
def train(xy):
    x, y = xy

    def run(count, *callbacks, **options):
        sets, curves = [lightgbm.Dataset(x[:64], y[:64]), lightgbm.Dataset(x[64:], y[64:])], {}
        callbacks = [*callbacks, lightgbm.record_evaluation(curves)]
        return lightgbm.train(PARAMS, sets[0], count, sets, ["train", "val"], callbacks=callbacks, **options), curves

    return run


def test_store_equals_recorded_evaluations(store, names, train):
    _, curves = train(5, ResultStoreCallback(**names))
    assert stored(store) == rounds(curves)
    assert statuses(store) == ["TERMINATED"]
    assert PARAMS.items() <= store.trial("a").config.items()


def test_early_stopping_keeps_the_last_round_and_ends_the_trial(store, names, train):
    stopper = lightgbm.early_stopping(2, first_metric_only=True)
    booster, curves = train(200, stopper, ResultStoreCallback(**names))
    assert len(rounds(curves)) < 200
    assert stored(store) == rounds(curves)
    assert store.best("val/l1", "min", scope="best").step + 1 == booster.best_iteration
    assert statuses(store) == ["TERMINATED"]


def test_early_stopping_ends_a_cross_validation(store, url, xy):
    params, (x, y) = {**PARAMS, "early_stopping_round": 2}, xy
    callbacks = [ResultStoreCallback(store=url, trial="cv")]
    lightgbm.cv(params, lightgbm.Dataset(x, y), 200, nfold=3, stratified=False, callbacks=callbacks)
    assert statuses(store, "cv") == ["TERMINATED"]
    assert store.progress()["step"].max() < 199


def test_estimator_that_stops_early_ends_its_trial(store, url, xy):
    params, (x, y) = {**PARAMS, "early_stopping_round": 2}, xy
    callbacks = [ResultStoreCallback(store=url, trial="fit")]
    lightgbm.LGBMRegressor(n_estimators=200, **params).fit(x, y, eval_set=[(x, -y)], callbacks=callbacks)
    assert statuses(store, "fit") == ["TERMINATED"]
    assert store.progress()["step"].max() < 199


def test_training_whose_exception_was_caught_has_not_finished(store, names, train):
    callback = ResultStoreCallback(**names)
    with suppress(ZeroDivisionError):
        train(5, callback, lambda env: 1 / (2 - env.iteration))
    assert statuses(store) == ["RUNNING"]
    callback.close()


def test_training_grows_the_same_model_as_without_it_and_saves_no_file(url, train):
    ours, _ = train(200, lightgbm.early_stopping(2), ResultStoreCallback(logdir="with/a", store=url))
    plain, _ = train(200, lightgbm.early_stopping(2))
    assert (ours.model_to_string(), ours.best_score) == (plain.model_to_string(), plain.best_score)
    assert files("with/a") == set()


def test_early_stopped_trial_is_not_blamed_for_a_later_exception(store, url):
    train = "lightgbm.train({'early_stopping_round': 2}, data, 50, [noise], callbacks=callbacks)"
    assert "ZeroDivisionError" in run_python(f"{SCRIPT}\n    {train}\n    1 / 0", url).stderr
    assert statuses(store) == ["TERMINATED"]
    assert len(stored(store)) == 3


def test_cross_validation_stores_means_and_deviations(store, names, xy):
    callbacks = [ResultStoreCallback(**names)]
    table = lightgbm.cv(PARAMS, lightgbm.Dataset(*xy), 4, nfold=3, stratified=False, callbacks=callbacks)
    progress = store.progress("a")
    assert list(progress["valid/l2"]) == table["valid l2-mean"]
    assert list(progress["valid/l2-std"]) == table["valid l2-stdv"]


def test_training_from_a_saved_model_supersedes_the_later_rounds(store, names, train):
    booster, first = train(6, ResultStoreCallback(**names))
    booster.save_model("three.txt", num_iteration=3)
    _, second = train(3, ResultStoreCallback(**names), init_model="three.txt")
    assert stored(store) == rounds(first)[:3] + rounds(second, 3)
    assert len(store.progress("a", superseded=True)) == 9


def test_failure_is_stored_with_its_traceback(store, names, train):
    def fail(env):
        if env.iteration == 2:
            raise OSError("disk full")

    with pytest.raises(OSError), SQLLogger(**names) as logger:
        train(5, ResultStoreCallback(logger), fail)
    assert statuses(store) == ["ERROR"]
    assert "in fail" in only_error(store).traceback
    assert len(stored(store)) == 2


def test_two_machines_grow_the_same_model_as_without_it_and_the_first_logs(store, url):
    script = f"""{SCRIPT}
    params = dict(tree_learner="data", num_machines=2, machines=sys.argv[2], local_listen_port=int(sys.argv[3]))
    model = lightgbm.train(dict(params, verbose=-1), data, 3, [data], callbacks=callbacks[int(sys.argv[4]) :])
    print(json.dumps([curves, model.dump_model()["tree_info"]]))
    """

    def train_on_two(skipped_callbacks):
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            ports = [one.getsockname()[1], other.getsockname()[1]]
        machines = ",".join(f"127.0.0.1:{port}" for port in ports)
        workers = [start_python(script, url, machines, port, skipped_callbacks) for port in ports]
        outputs = [worker.communicate() for worker in workers]
        assert [worker.returncode for worker in workers] == [0, 0], outputs
        return workers[0].pid, *json.loads(outputs[0][0].splitlines()[-1])

    pid, curves, trees = train_on_two(0)
    assert trees == train_on_two(1)[2]
    assert list(store.attempts()["pid"]) == [pid]
    assert stored(store) == rounds(curves)
