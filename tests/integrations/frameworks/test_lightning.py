"""The Lightning adapter. Run as a script, this file trains on two spawned ranks."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from resultstore import SQLLogger, Store
from resultstore.integrations.lightning import ResultStoreLogger
from tests.integrations.frameworks.records import csv_rows, only_error, statuses, stored
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")
BATCHES = DataLoader(torch.linspace(-1, 1, 32).reshape(16, 2), batch_size=4)


class Line(lightning.LightningModule):
    def __init__(self, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, 1)

    def loss(self, key, batch):
        loss = (self.layer(batch) - batch.sum(1, keepdim=True)).square().mean()
        self.log(key, loss)
        return loss

    def training_step(self, batch):
        return self.loss("train/loss", batch)

    def validation_step(self, batch):
        self.loss("val/loss", batch)

    def test_step(self, batch):
        self.loss("test/loss", batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


def trainer(logger, *callbacks, record="csv", **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        logger=[logger, CSVLogger(".", record, 0)],
        callbacks=[LearningRateMonitor("epoch"), *callbacks],
        **{"max_epochs": 3, "log_every_n_steps": 1, "accelerator": "cpu", **quiet, **options},
    )


def recorded(record="csv"):
    return csv_rows(f"{record}/version_0/metrics.csv")


def at_step(step, action):
    return LambdaCallback(on_train_batch_start=lambda trainer, *_: trainer.global_step == step and action())


@pytest.fixture(autouse=True)
def signal_handlers():
    """Lightning leaves Ctrl-C ignored once it has caught one."""
    handler = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, handler)


def test_store_equals_the_csv_logger_through_validate_fit_and_test(store, names):
    run, model = trainer(ResultStoreLogger({"data": "line"}, **names)), Line()
    run.validate(model, BATCHES)
    run.fit(model, BATCHES, BATCHES)
    run.test(model, BATCHES)
    assert stored(store) == recorded()
    assert {"train/loss", "val/loss", "test/loss", "lr-SGD"} <= set(store.progress("a"))
    assert statuses(store) == ["TERMINATED"] * 3
    assert store.trial("a").config == {"lr": 0.1, "data": "line"}


def test_logdir_names_the_trial_and_holds_its_checkpoints():
    logger = ResultStoreLogger(logdir="runs/line/a")
    trainer(logger, max_epochs=1).fit(Line(), BATCHES)
    assert (logger.name, logger.version) == ("line", "a")
    assert list(Path("runs/line/a/checkpoints").glob("*.ckpt"))
    with Store("runs/line") as store:
        assert store.trial("a", "line").status == "TERMINATED"


@pytest.mark.parametrize(
    ("saving", "accumulated", "done"),
    [
        ({"every_n_epochs": 1}, 1, 4),
        ({"every_n_epochs": 1, "save_on_train_epoch_end": False}, 1, 4),
        ({"every_n_train_steps": 3}, 1, 6),
        ({"every_n_epochs": 1}, 2, 2),
    ],
)
def test_resuming_supersedes_exactly_the_steps_that_are_redone(store, names, saving, accumulated, done):
    saver = ModelCheckpoint("saved", "{step}", save_top_k=-1, **saving)
    trainer(ResultStoreLogger(**names), saver, accumulate_grad_batches=accumulated).fit(Line(), BATCHES, BATCHES)
    resumed = trainer(ResultStoreLogger(**names), record="resumed", accumulate_grad_batches=accumulated)
    resumed.fit(Line(), BATCHES, BATCHES, ckpt_path=f"saved/step={done}.ckpt")
    assert stored(store) == [row for row in recorded() if row["step"] < done] + recorded("resumed")
    assert list(store.progress("a", metrics="train/loss")["step"]) == list(range(resumed.global_step))


def test_testing_a_checkpoint_later_supersedes_nothing(store, names):
    trainer(ResultStoreLogger(**names), ModelCheckpoint("saved", "{step}", save_top_k=-1)).fit(Line(), BATCHES)
    later = trainer(ResultStoreLogger(**names, if_exists="append"), record="test")
    later.test(Line(), BATCHES, ckpt_path="saved/step=4.ckpt")
    assert stored(store) == recorded() + recorded("test")


@pytest.mark.parametrize("step", [0, 5])
def test_failure_is_stored_with_its_traceback(store, names, step):
    with pytest.raises(ZeroDivisionError):
        trainer(ResultStoreLogger(**names), at_step(step, lambda: 1 / 0)).fit(Line(), BATCHES)
    assert statuses(store) == ["ERROR"]
    assert "1 / 0" in only_error(store).traceback
    assert stored(store) == recorded()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_interrupts_the_trial(store, names, number):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(SystemExit):
        trainer(ResultStoreLogger(**names), at_step(5, lambda: signal.raise_signal(number))).fit(Line(), BATCHES)
    assert statuses(store) == ["INTERRUPTED"]


def test_logging_goes_on_after_the_notice_of_a_requeue(store, names):
    logger = ResultStoreLogger(**names)
    trainer(logger, at_step(5, lambda: logger.finalize("finished"))).fit(Line(), BATCHES)
    assert statuses(store) == ["PAUSED", "TERMINATED"]
    assert stored(store) == recorded()


def test_requeued_job_that_is_stopped_has_not_finished(store, names):
    logger = ResultStoreLogger(**names)
    notice = at_step(5, lambda: logger.finalize("finished"))
    with pytest.raises(SystemExit):
        trainer(logger, notice, at_step(7, lambda: signal.raise_signal(signal.SIGTERM))).fit(Line(), BATCHES)
    assert statuses(store) == ["PAUSED", "INTERRUPTED"]


def test_stage_that_fails_before_it_logs_is_stored(store, names):
    run, model = trainer(ResultStoreLogger(**names), max_epochs=1), Line()
    run.fit(model, BATCHES)
    with pytest.raises(RuntimeError):
        run.test(model, DataLoader(torch.zeros(4, 3)))
    assert statuses(store) == ["TERMINATED", "ERROR"]
    assert "in test_step" in only_error(store).traceback


def test_fit_with_other_hyperparameters_is_another_trial(store, names):
    logger = ResultStoreLogger(**names, if_exists="new")
    for lr in (0.1, 0.2):
        trainer(logger, max_epochs=1).fit(Line(lr), BATCHES)
    assert store.trials()[["trial", "config/lr"]].values.tolist() == [["a", 0.1], ["a-2", 0.2]]


def test_open_logger_outlives_the_fit(store, names):
    with SQLLogger(**names) as logger:
        trainer(ResultStoreLogger(logger)).fit(Line(), BATCHES)
        logger.on_result({"score": 1}, 12)
    assert statuses(store) == ["TERMINATED"]
    assert stored(store) == [*recorded(), {"score": 1, "step": 12}]


def test_fabric_logs_through_it(store, names):
    fabric = lightning.Fabric(accelerator="cpu", loggers=ResultStoreLogger(**names))
    fabric.logger.log_hyperparams({"lr": 0.1})
    fabric.log_dict({"loss": torch.tensor(0.5)}, step=7)
    fabric.logger.finalize("success")
    assert stored(store) == [{"loss": 0.5, "step": 7}]
    assert store.trial("a").config == {"lr": 0.1}


def test_only_rank_zero_logs(store, url):
    subprocess.run([sys.executable, __file__, url], env={**os.environ, "PYTHONPATH": str(ROOT)}, check=True)
    ((trial, status),) = store.attempts()[["trial", "status"]].values
    assert status == "TERMINATED"
    assert stored(store, trial) == recorded()


if __name__ == "__main__":
    trainer(ResultStoreLogger(store=sys.argv[1]), strategy="ddp_spawn", devices=2).fit(Line(), BATCHES, BATCHES)
