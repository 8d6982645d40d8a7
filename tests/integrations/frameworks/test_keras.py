"""The Keras adapter. Run as a script, this file is one rank of a distributed training."""

import os
import sys

import keras
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from resultstore import SQLLogger
from resultstore.errors import ResultStoreWarning
from resultstore.integrations.keras import ResultStoreCallback
from tests.integrations.frameworks.records import (
    checkpoints,
    files,
    makes_a_second_trial,
    only_error,
    run_two_ranks,
    statuses,
    stored,
)


@pytest.fixture
def fit(xy):
    def run(*callbacks, optimizer=None, **options):
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile(optimizer or keras.optimizers.SGD(0.125), "mse", metrics=["mae"])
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
    second = fit(ResultStoreCallback(**names), epochs=4, initial_epoch=1)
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


class Halving(keras.optimizers.schedules.LearningRateSchedule):
    """It has no `get_config`."""

    def __init__(self, first):
        self.first = first

    def __call__(self, step):
        return self.first * 0.5 ** keras.ops.cast(step, "float32")


@pytest.mark.parametrize("wrap", [lambda optimizer: optimizer, keras.optimizers.LossScaleOptimizer])
@makes_a_second_trial
def test_schedules_without_a_config_train_and_are_told_apart(store, names, fit, wrap):
    for first in (0.1, 0.2):
        fit(ResultStoreCallback(**names), optimizer=wrap(keras.optimizers.Adam(Halving(first), beta_1=0.8)))
    trials = store.trials().set_index("trial")
    assert trials.filter(like="learning_rate/config/first").iloc[:, 0].to_dict() == {"a": 0.1, "a-2": 0.2}
    assert list(trials.filter(like="beta_1").iloc[:, 0]) == [0.8, 0.8]


def test_learning_rate_is_stored_as_it_was_written(store, names, fit):
    fit(ResultStoreCallback(**names), optimizer=keras.optimizers.Adam(0.001))
    assert store.trial("a").config["optimizer"]["learning_rate"] == 0.001


def test_part_of_the_config_that_cannot_be_read_is_named_and_the_training_goes_on(store, names, fit, monkeypatch):
    monkeypatch.setattr(keras.Sequential, "count_params", lambda self: 1 / 0)
    with pytest.warns(ResultStoreWarning, match="lacks 'num_parameters'.*ZeroDivisionError"):
        history = fit(ResultStoreCallback(**names))
    assert stored(store) == history
    assert store.trial("a").config["optimizer"]["learning_rate"] == 0.125


def train_a_rank(folder, *callbacks):
    keras.utils.set_random_seed(0)
    x = torch.randn(32, 4)
    data = TensorDataset(x, x.sum(1))
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.25), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    for weight in model.trainable_weights:
        weight.value.register_post_accumulate_grad_hook(lambda tensor: torch.distributed.all_reduce(tensor.grad))
    rank = os.environ["RANK"]
    os.makedirs(folder, exist_ok=True)  # Keras fails if two ranks make it at once.
    saver = keras.callbacks.ModelCheckpoint(f"{folder}/{rank}-{{epoch}}.weights.h5", save_weights_only=True)
    batches = DataLoader(data, 4, sampler=DistributedSampler(data), num_workers=2)
    history = model.fit(batches, epochs=2, shuffle=False, verbose=0, callbacks=[*callbacks, saver])
    np.savez(f"{folder}/{rank}.npz", *model.get_weights(), loss=history.history["loss"])


def test_two_ranks_with_loader_workers_train_and_save_as_without_it_and_the_first_logs(store, url):
    run_two_ranks(__file__, url)
    assert files("with/a") == files("without/a")
    assert len(files("with/a")) == 6
    for rank in "10":
        with np.load(f"with/a/{rank}.npz") as ours, np.load(f"without/a/{rank}.npz") as plain:
            np.testing.assert_equal(dict(ours), dict(plain))
            losses = list(ours["loss"])
    assert store.attempts()[["rank", "status"]].values.tolist() == [[0, "TERMINATED"]]
    assert list(store.progress("a")["loss"]) == losses


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "ours last"])
def test_best_leads_to_the_weights_of_its_epoch(store, names, fit, xy, order):
    saver = keras.callbacks.ModelCheckpoint("saved/{epoch}-{val_loss:.2f}.keras")
    history = fit(*[ResultStoreCallback(**names), saver][::order], epochs=3)
    assert stored(store) == history
    assert checkpoints(store) == [(n, f"{n + 1}-{row['val_loss']:.2f}.keras") for n, row in enumerate(history)]
    best = store.best("val_loss", "min", scope="best")
    model = keras.models.load_model(best.result["checkpoint"].path)
    assert model.evaluate(xy[0][72:], xy[1][72:], verbose=0)[0] == pytest.approx(best.value)


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "ours last"])
def test_file_that_is_written_over_belongs_to_its_last_save_alone(store, logger, fit, order):
    scores = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=[3, 1, 2, 1][epoch]))
    best = keras.callbacks.ModelCheckpoint("best.keras", "score", mode="min", save_best_only=True)
    with logger() as log:
        fit(scores, *[ResultStoreCallback(log), best][::order], epochs=4)
        log.on_result({"test": 1})
    assert checkpoints(store) == [(1, "best.keras")]
    assert store.best("score", "min", scope="best").result["checkpoint"].size == os.path.getsize("best.keras")
    assert store.progress(metrics="test")["step"].tolist() == [4]


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    train_a_rank("without/a")
    train_a_rank("with/a", ResultStoreCallback(logdir="with/a", store=sys.argv[1]))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
