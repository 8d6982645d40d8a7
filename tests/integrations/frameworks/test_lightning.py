"""The Lightning adapter. Run as a script, this file trains on two spawned ranks."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.profilers import SimpleProfiler
from torch.utils.data import DataLoader

from resultstore import SQLLogger, Store
from resultstore.errors import ResultStoreWarning
from resultstore.integrations.lightning import ResultStoreLogger
from tests.integrations.frameworks.records import (
    checkpoints,
    csv_rows,
    files,
    makes_a_second_trial,
    only_error,
    statuses,
    stored,
)
from tests.support import ROOT, run_python

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")
BATCHES = DataLoader(torch.linspace(-1, 1, 32).reshape(16, 2), batch_size=4)
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu", "log_every_n_steps": 1}


class Line(lightning.LightningModule):
    def __init__(self, lr: float = 0.1):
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
    return lightning.Trainer(
        logger=[logger, CSVLogger(".", record, 0)],
        callbacks=[LearningRateMonitor("epoch"), *callbacks],
        **{"max_epochs": 3, **QUIET, **options},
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


class Writes(Line):
    """Logs through `logger.experiment` in every kind of hook, as modules written for TensorBoard do."""

    def setup(self, stage):
        self.logger.experiment.add_text("stage", stage)

    def training_step(self, batch):
        self.logger.experiment.add_scalars("batch", {"mean": batch.mean()}, self.global_step)
        return super().training_step(batch)

    def on_validation_epoch_end(self):
        self.logger.experiment.add_histogram("weights", self.layer.weight, self.global_step)
        self.logger.experiment.close()


def test_experiment_writes_what_tensorboards_does_to_the_attempt_of_the_fit(store, names):
    for logger in (ResultStoreLogger(**names), TensorBoardLogger(".", "tb", "b", default_hp_metric=False)):
        torch.manual_seed(0)
        lightning.Trainer(logger=logger, max_epochs=2, **QUIET).fit(Writes(), BATCHES, BATCHES)
    store.import_logs("tb")
    ours, theirs = (
        store.sql("SELECT key, step, value FROM metrics WHERE trial = ? AND value IS NOT NULL ORDER BY 1, 2", [name])
        for name in "ab"
    )
    assert {"batch/mean", "train/loss"} < set(ours["key"])
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6)
    assert list(store.attachments("a", key="weights")["step"]) == [0, 4, 8]
    assert (statuses(store), next(store.results("a"))["stage"]) == (["TERMINATED"], "fit")


@makes_a_second_trial
def test_what_experiment_writes_before_the_config_is_known_goes_to_that_configs_trial(store, names):
    for lr in (0.1, 0.2):
        trainer(ResultStoreLogger(**names), max_epochs=1, record=f"csv{lr}").fit(Writes(lr), BATCHES)
    for name, lr in (("a", 0.1), ("a-2", 0.2)):
        assert (store.trial(name).config, store.progress(name)["stage"].count()) == ({"lr": lr}, 1)


def test_experiment_of_another_rank_stores_nothing(store, names, monkeypatch):
    logger = ResultStoreLogger(**names)
    from_before = logger.experiment
    monkeypatch.setattr(lightning.pytorch.utilities.rank_zero_only, "rank", 1)
    for writer in (from_before, logger.experiment):
        writer.add_scalar("loss", 1, 0)
        writer.add_hparams({"lr": 1}, {"score": 1})
    assert store.trials().empty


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


class ByEpoch(Line):
    def on_train_epoch_end(self):
        self.log_dict({"step": float(self.current_epoch), "own[0]": 1.0})


class BySample(Line):
    def training_step(self, batch):
        self.log_dict({"step": 4.0 * self.global_step + 4, "own[0]": 1.0})
        return super().training_step(batch)


class ValidatedBySample(Line):
    def on_validation_epoch_end(self):
        self.log_dict({"step": 4.0 * self.global_step, "own[0]": 1.0})


@pytest.mark.parametrize(
    ("module", "told", "steps"),
    [
        (ByEpoch, None, range(5)),
        (BySample, None, range(4, 81, 4)),
        (ValidatedBySample, {"*": 11, "val/*": 48, "own*": 48}, range(16, 81, 16)),
    ],
)
def test_resuming_a_module_that_logs_its_own_step_stores_each_step_once(store, names, module, told, steps):
    saver = ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    trainer(ResultStoreLogger(**names), saver, max_epochs=5).fit(module(), BATCHES, BATCHES)
    resumed = trainer(ResultStoreLogger(**names, resume_from=told), record="resumed", max_epochs=5)
    resumed.fit(module(), BATCHES, BATCHES, ckpt_path="saved/epoch=2.ckpt")
    assert [result["step"] for result in stored(store) if "own[0]" in result] == list(steps)
    assert stored(store) == recorded()


def test_testing_a_checkpoint_later_supersedes_nothing(store, names):
    trainer(ResultStoreLogger(**names), ModelCheckpoint("saved", "{step}", save_top_k=-1)).fit(Line(), BATCHES)
    later = trainer(ResultStoreLogger(**names), record="test")
    later.test(Line(), BATCHES, ckpt_path="saved/step=4.ckpt")
    assert stored(store) == recorded() + [row | {"step": 4} for row in recorded("test")]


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


def test_checkpoint_that_a_test_cannot_load_is_a_failure_of_the_finished_trial(store, names):
    trainer(ResultStoreLogger(**names), max_epochs=1).fit(Line(), BATCHES)
    with pytest.raises(FileNotFoundError):
        trainer(ResultStoreLogger(**names)).test(Line(), BATCHES, ckpt_path="missing.ckpt")
    assert store.attempts()[["role", "status"]].values.tolist() == [["training", "TERMINATED"], ["follow-up", "ERROR"]]
    assert (store.trial("a").status, only_error(store).type) == ("TERMINATED", "FileNotFoundError")


def test_later_test_of_a_checkpoint_is_at_its_step_and_replaces_the_score(store, names):
    run, model = trainer(ResultStoreLogger(**names), max_epochs=1), Line()
    run.fit(model, BATCHES), run.test(model, BATCHES), run.save_checkpoint("last.ckpt")
    before = store.progress()["step"].tolist()
    trainer(ResultStoreLogger(**names)).test(Line(), BATCHES, ckpt_path="last.ckpt")
    assert store.progress()[["attempt", "step"]].values.tolist()[-1] == [3, run.global_step]
    assert store.progress()["step"].tolist() == before


def test_script_that_is_run_twice_makes_two_trials_each_with_its_own_test(store, names):
    for _ in range(2):
        run, model = trainer(ResultStoreLogger(**names), max_epochs=1), Line()
        run.validate(model, BATCHES), run.fit(model, BATCHES), run.test(model, BATCHES)
    roles = store.attempts().groupby("trial")["role"].apply(list).to_dict()
    assert roles == {name: ["follow-up", "training", "follow-up"] for name in ("a", "a-2")}
    assert store.progress("a")["step"].equals(store.progress("a-2")["step"])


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


def test_score_of_the_test_after_a_fit_is_reported_beside_the_validation_pick(store, names):
    run = trainer(ResultStoreLogger(**names), ModelCheckpoint(monitor="val/loss"))
    run.fit(Line(), BATCHES, BATCHES)
    (scores,) = run.test(dataloaders=DataLoader(BATCHES.dataset * 2, 4), ckpt_path="best")
    (pick,) = store.top("val/loss", "min", scope="best", report="test/loss", report_at="last").to_dict("records")
    assert pick["val/loss"] == run.checkpoint_callback.best_model_score.item()
    assert pick["test/loss"] == scores["test/loss"]


def test_fabric_logs_through_it(store, names):
    fabric = lightning.Fabric(accelerator="cpu", loggers=ResultStoreLogger(**names))
    fabric.logger.log_hyperparams({"lr": 0.1})
    fabric.log_dict({"loss": torch.tensor(0.5)}, step=7)
    fabric.logger.finalize("success")
    assert stored(store) == [{"loss": 0.5, "step": 7}]
    assert store.trial("a").config == {"lr": 0.1}


def saved(folder):
    """What Lightning itself wrote there."""
    return {name for name in files(folder) if Path(name).name not in ("metrics.csv", "hparams.yaml")}


@pytest.mark.parametrize("names_in_store", [{}, {"experiment": "exp", "trial": "other"}])
@makes_a_second_trial
def test_files_go_to_the_logdir_whatever_the_trial_is_called(store, url, names_in_store):
    for lr in (0.1, 0.2):
        ours = ResultStoreLogger(logdir="with/line/a", store=url, **names_in_store)
        for logger in (ours, CSVLogger("without", "line", "a")):
            checkpoint = None
            for epochs in (1, 2):
                run = lightning.Trainer(
                    logger=logger, max_epochs=epochs, profiler=SimpleProfiler(filename="p"), **QUIET
                )
                run.fit(Line(lr), BATCHES, ckpt_path=checkpoint)
                checkpoint = run.checkpoint_callback.best_model_path
    assert ours.trial == names_in_store.get("trial", "a") + "-2"
    assert saved("with") == saved("without")
    assert "line/a/fit-p.txt" in saved("with")


def test_files_go_under_the_default_root_dir_when_there_is_no_logdir(store, names):
    def fit(epochs, **options):
        saver = ModelCheckpoint(save_last=True)
        logger = ResultStoreLogger(**names)
        run = lightning.Trainer(logger=logger, default_root_dir="root", max_epochs=epochs, callbacks=[saver], **QUIET)
        run.fit(Line(), BATCHES, **options)
        return run

    assert Path(fit(1).log_dir).resolve() == Path("root/exp/a").resolve()
    fit(2, ckpt_path="last")
    assert {name for name in files(".") if name.endswith("last.ckpt")} == {"root/exp/a/checkpoints/last.ckpt"}
    progress = store.progress("a")
    assert progress[["attempt", "step"]].values.tolist() == [[1 + step // 4, step] for step in range(8)]


def test_command_line_saves_each_config_in_its_own_logdir(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py"])
    for name, lr in [("a", 0.1), ("b", 0.2)]:
        arguments = [
            f"--model.lr={lr}",
            "--trainer.logger=resultstore.integrations.lightning.ResultStoreLogger",
            f"--trainer.logger.logdir=runs/line/{name}",
        ]
        cli = LightningCLI(Line, args=arguments, run=False, trainer_defaults={"max_epochs": 1, **QUIET})
        cli.trainer.fit(cli.model, BATCHES)
        assert files(f"runs/line/{name}") == {"config.yaml", "checkpoints/epoch=0-step=4.ckpt"}
    with Store("runs/line") as store:
        assert store.trials()[["trial", "config/lr"]].values.tolist() == [["a", 0.1], ["b", 0.2]]


def test_hyperparameter_past_a_limit_is_named_and_the_rest_are_stored(store, names):
    model = Line()
    model.save_hyperparameters({"vocabulary": {"x" * 3000: 1}})
    with pytest.warns(ResultStoreWarning, match="lacks 'vocabulary'.*limit"):
        lightning.Trainer(logger=ResultStoreLogger(**names), max_epochs=1, **QUIET).fit(model, BATCHES)
    assert (statuses(store), store.trial("a").config) == (["TERMINATED"], {"lr": 0.1})


STANDALONE = """
import pytorch_lightning, torch
from pytorch_lightning.demos.boring_classes import BoringModel
from resultstore.integrations.lightning import ResultStoreLogger

class Model(BoringModel):
    def training_step(self, batch, index):
        self.log("index", float(index))
        return super().training_step(batch, index)

for epochs, checkpoint in [(2, None), (3, "runs/line/a/checkpoints/epoch=0.ckpt")]:
    logger = ResultStoreLogger(logdir="runs/line/a")
    assert isinstance(logger, pytorch_lightning.loggers.Logger)
    saver = pytorch_lightning.callbacks.ModelCheckpoint(filename="{epoch}", save_top_k=-1)
    trainer = pytorch_lightning.Trainer(
        logger=logger, callbacks=saver, max_epochs=epochs,
        limit_train_batches=2, limit_val_batches=0, log_every_n_steps=1,
    )
    trainer.fit(Model(), ckpt_path=checkpoint)
    assert trainer.log_dir == os.path.abspath("runs/line/a")
"""


@pytest.mark.parametrize("alone", [False, True])
def test_standalone_package_trains_and_resumes(alone):
    if alone:
        done = run_python(f"sys.modules['lightning'] = None\n{STANDALONE}")
        assert done.returncode == 0, done.stderr
    else:
        exec(STANDALONE, {"os": os, "__name__": __name__})
    with Store("runs/line") as store:
        progress = store.progress("a")
        assert (list(progress["step"]), list(progress["attempt"])) == (list(range(6)), [1, 1, 2, 2, 2, 2])


def test_two_ranks_with_loader_workers_train_and_save_as_with_the_csv_logger_and_the_first_logs(store, url):
    subprocess.run([sys.executable, __file__, url], env={**os.environ, "PYTHONPATH": str(ROOT)}, check=True)
    (name,) = saved("with")
    assert saved("without") == {name}
    ours, plain = (torch.load(f"{folder}/{name}", weights_only=False) for folder in ("with", "without"))
    torch.testing.assert_close(ours["state_dict"], plain["state_dict"], rtol=0, atol=0)
    assert (ours.keys(), ours["callbacks"].keys()) == (plain.keys(), plain["callbacks"].keys())
    assert statuses(store) == ["TERMINATED"]
    assert stored(store) == csv_rows("without/line/a/metrics.csv")


@pytest.mark.parametrize("when", [{}, {"save_on_train_epoch_end": False}], ids=["epoch's end", "validation's end"])
def test_best_leads_to_the_weights_that_were_validated(store, names, when):
    saver = ModelCheckpoint("saved", monitor="val/loss", save_top_k=-1, save_last=True, **when)
    trainer(ResultStoreLogger(**names), saver).fit(Line(), BATCHES, BATCHES)
    assert stored(store) == recorded()
    assert checkpoints(store) == [(4 * n + 3, f"epoch={n}-step={4 * n + 4}.ckpt") for n in range(3)]
    best = store.best("val/loss", "min", scope="best")
    assert best.result["checkpoint"].path == saver.best_model_path
    (again,) = lightning.Trainer(logger=False, **QUIET).validate(Line(), BATCHES, saver.best_model_path, verbose=False)
    assert again["val/loss"] == best.value


def test_checkpoint_makes_no_step_and_a_reused_name_belongs_to_its_last_save(store, names):
    often = ModelCheckpoint("saved", "{step}", every_n_train_steps=3, save_top_k=-1)
    worst = ModelCheckpoint("saved", "worst", monitor="val/loss", mode="max")
    trainer(ResultStoreLogger(**names), often, worst, max_epochs=2, log_every_n_steps=2).fit(Line(), BATCHES, BATCHES)
    assert checkpoints(store) == [(3, "worst.ckpt"), (5, "step=6.ckpt"), (None, "step=3.ckpt")]
    assert set(store.progress()["step"]) == {row["step"] for row in recorded()}


if __name__ == "__main__":
    # A forked rank starts sooner, and a spawned one is sent a pickle of the logger.
    for strategy, each in [
        ("ddp_fork", CSVLogger("without", "line", "a")),
        ("ddp_spawn", ResultStoreLogger(logdir="with/line/a", store=sys.argv[1])),
    ]:
        lightning.seed_everything(0, workers=True)
        loader = DataLoader(BATCHES.dataset, 4, shuffle=True, num_workers=2, multiprocessing_context="fork")
        ranks = lightning.Trainer(logger=each, strategy=strategy, devices=2, max_epochs=2, **QUIET)
        ranks.fit(Line(), loader, BATCHES)
