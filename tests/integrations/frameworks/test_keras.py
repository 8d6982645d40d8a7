"""The Keras adapter."""

import keras
import pytest

from resultstore import SQLLogger
from resultstore.integrations.keras import ResultStoreCallback
from tests.integrations.frameworks.records import only_error, statuses, stored


@pytest.fixture
def fit(xy):
    def run(*callbacks, **options):
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.125), "mse", metrics=["mae"])
        history = model.fit(*xy, validation_split=0.25, verbose=0, callbacks=list(callbacks), **options)
        return [
            {**{key: values[index] for key, values in history.history.items()}, "step": epoch}
            for index, epoch in enumerate(history.epoch)
        ]

    return run


def failing_at(failing):
    def fail(epoch, logs):
        if epoch == failing:
            raise OSError("disk full")

    return keras.callbacks.LambdaCallback(on_epoch_end=fail)


def test_store_equals_history(store, names, fit):
    history = fit(ResultStoreCallback(**names), epochs=3)
    assert stored(store) == history
    assert history[0].keys() == {"step", "loss", "mae", "val_loss", "val_mae"}
    assert statuses(store) == ["TERMINATED"]
    config = store.trial("a").config
    assert (config["epochs"], config["num_parameters"], config["optimizer"]["learning_rate"]) == (3, 5, 0.125)


def test_initial_epoch_supersedes_that_epoch_and_the_later_ones(store, names, fit):
    first = fit(ResultStoreCallback(**names), epochs=4)
    second = fit(ResultStoreCallback(**names), epochs=3, initial_epoch=1)
    assert stored(store) == first[:1] + second


def test_backup_and_restore_continues_the_trial(store, names, fit):
    with pytest.raises(OSError):
        fit(ResultStoreCallback(**names), failing_at(2), keras.callbacks.BackupAndRestore("backup"), epochs=4)
    second = fit(ResultStoreCallback(**names), keras.callbacks.BackupAndRestore("backup"), epochs=4)
    assert statuses(store) == ["INTERRUPTED", "TERMINATED"]
    assert stored(store)[2:] == second
    assert list(store.progress("a", superseded=True)["step"]) == [0, 1, 2, 2, 3]


def test_failure_is_stored_with_its_traceback(store, names, fit):
    with pytest.raises(OSError), SQLLogger(**names) as logger:
        fit(ResultStoreCallback(logger), failing_at(1), epochs=4)
    assert statuses(store) == ["ERROR"]
    assert "in fail" in only_error(store).traceback
    assert len(stored(store)) == 2


def test_only_rank_zero_logs(store, names, fit, monkeypatch):
    for rank in "10":
        monkeypatch.setenv("RANK", rank)
        fit(ResultStoreCallback(**names), epochs=1)
    assert list(store.attempts()["rank"]) == [0]
