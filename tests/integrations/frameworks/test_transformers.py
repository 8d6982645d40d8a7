"""The transformers adapter. Run as a script, this file is one rank of a distributed training."""

import json
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from resultstore import SQLLogger, Store
from resultstore.errors import ResultStoreWarning
from resultstore.integrations.transformers import ResultStoreCallback
from tests.integrations.frameworks.records import (
    checkpoints,
    files,
    makes_a_second_trial,
    only_error,
    run_two_ranks,
    statuses,
    stored,
)
from tests.support import wait_until

DATA = [{"input_ids": torch.tensor([1, index % 7, index % 3]), "labels": index % 2} for index in range(16)]


class FailAtFive(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 5:
            raise OSError("disk full")


def trainer(*callbacks, folder="runs/tiny/a", **options):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    usual = {"max_steps": 6, "learning_rate": 0.01, "eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        logging_steps=1,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        **usual | options,
    )
    transformers.set_seed(0)
    model = BertForSequenceClassification(BertConfig(vocab_size=8, problem_type="single_label_classification", **sizes))
    return Trainer(model, arguments, train_dataset=DATA, eval_dataset=DATA, callbacks=list(callbacks))


def test_store_equals_log_history_with_evaluations_before_and_after_training(store, names):
    run = trainer(ResultStoreCallback(**names), hub_token="hf_secret")
    run.evaluate()
    before = list(run.state.log_history)
    run.train()
    run.evaluate()
    *earlier, replaced, summary, again = before + run.state.log_history
    assert stored(store) == [*earlier, summary, again]
    kept = store.progress(superseded=True)
    assert kept[kept["superseded"]]["eval_runtime"].tolist() == [replaced["eval_runtime"]]
    assert statuses(store) == ["TERMINATED"] * 3
    config = store.trial("a").config
    assert (config["learning_rate"], config["model"]["hidden_size"]) == (0.01, 8)
    assert "hf_secret" not in str(config)


def test_later_evaluation_of_a_checkpoint_follows_up_its_trial(store, names):
    trainer(ResultStoreCallback(**names)).train()
    config = store.trial("a").config
    model = BertForSequenceClassification.from_pretrained("runs/tiny/a/checkpoint-4")
    arguments = trainer(per_device_eval_batch_size=2).args
    Trainer(model, arguments, eval_dataset=DATA, callbacks=[ResultStoreCallback(**names)]).evaluate(
        metric_key_prefix="test"
    )
    assert store.progress(metrics="test_loss")[["trial", "step"]].values.tolist() == [["a", 4]]
    assert (store.trial("a").config, store.attempts()["role"].tolist()) == (config, ["training", "follow-up"])


def test_metrics_of_a_prediction_are_stored(store, names):
    metrics = trainer(ResultStoreCallback(**names)).predict(DATA).metrics
    assert stored(store) == [{**metrics, "step": 0}]


def test_score_of_the_best_models_prediction_is_reported_beside_the_validation_pick(store, names):
    run = trainer(ResultStoreCallback(**names), load_best_model_at_end=True, learning_rate=1.0)
    run.train()
    metrics = run.predict(DATA[:5]).metrics
    (pick,) = store.top("eval_loss", "min", scope="best", report="test_loss", report_at="last").to_dict("records")
    assert (pick["eval_loss"], pick["test_loss"]) == (run.state.best_metric, metrics["test_loss"])


def test_resuming_continues_the_trial_that_output_dir_names():
    trainer(ResultStoreCallback()).train()
    resumed = trainer(ResultStoreCallback())
    resumed.train(resume_from_checkpoint="runs/tiny/a/checkpoint-4")
    with Store("runs/tiny") as store:
        assert store.trials()[["experiment", "trial"]].values.tolist() == [["tiny", "a"]]
        assert stored(store) == resumed.state.log_history
        assert len(store.progress(superseded=True)) == len(resumed.state.log_history) + 4
        assert checkpoints(store) == [(step, f"checkpoint-{step}") for step in (2, 4, 6)]


@makes_a_second_trial
@pytest.mark.parametrize("added", [{}, {"resume_from_checkpoint": "runs/tiny/a/checkpoint-4"}])
def test_resuming_continues_the_interrupted_trial_not_the_finished_one_of_that_folder(added):
    first = trainer(ResultStoreCallback(), learning_rate=0.1)
    first.train()
    with pytest.raises(OSError):
        trainer(ResultStoreCallback(), FailAtFive(), learning_rate=0.5).train()
    resumed = trainer(ResultStoreCallback(), learning_rate=0.5, **added)
    with pytest.warns(ResultStoreWarning, match="resume_from_checkpoint") if added else nullcontext():
        resumed.train(resume_from_checkpoint="runs/tiny/a/checkpoint-4")
    with Store("runs/tiny") as store:
        assert store.trials()[["trial", "config/learning_rate"]].values.tolist() == [["a", 0.1], ["a-2", 0.5]]
        assert stored(store, "a") == first.state.log_history
        assert stored(store, "a-2") == resumed.state.log_history
        assert statuses(store, "a-2") == ["INTERRUPTED", "TERMINATED"]


def test_prediction_by_a_later_trainer_joins_the_trial_without_a_warning(store, names):
    run, later = trainer(ResultStoreCallback(**names)), trainer(ResultStoreCallback(**names))
    run.train()
    metrics = later.predict(DATA).metrics
    assert stored(store) == [*run.state.log_history, {**metrics, "step": 0}]


def test_failure_is_stored_and_resuming_supersedes_what_followed_the_checkpoint(store, names):
    with pytest.raises(OSError), SQLLogger(**names) as logger:
        trainer(ResultStoreCallback(logger), FailAtFive()).train()
    assert "in on_step_begin" in only_error(store).traceback
    with SQLLogger(**names) as logger:
        resumed = trainer(ResultStoreCallback(logger))
        resumed.train(resume_from_checkpoint=True)
    assert statuses(store) == ["ERROR", "TERMINATED"]
    assert stored(store) == resumed.state.log_history


@pytest.mark.parametrize(("stop", "status"), [("sigterm", "INTERRUPTED"), ("early", "TERMINATED")])
def test_stop_with_a_just_in_time_checkpoint_is_told_from_early_stopping(store, names, stop, status):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 3 and stop == "early":
                control.should_training_stop = True
            elif state.global_step == 3:
                signal.raise_signal(signal.SIGTERM)
                wait_until(lambda: manager.is_checkpoint_requested)

    before = signal.getsignal(signal.SIGTERM)
    run = trainer(ResultStoreCallback(**names), Stop(), max_steps=100, enable_jit_checkpoint=True)
    manager = signal.getsignal(signal.SIGTERM).__self__
    manager.kill_wait = 0
    run.train()
    assert run.state.global_step < 6
    assert statuses(store) == [status]
    assert signal.getsignal(signal.SIGTERM) is before


def test_two_ranks_with_loader_workers_train_and_save_as_without_it_and_the_first_logs(store, url):
    run_two_ranks(__file__, url)
    assert files("with/a") == files("without/a")
    ours, plain = (load_file(f"{folder}/a/checkpoint-6/model.safetensors") for folder in ("with", "without"))
    torch.testing.assert_close(ours, plain, rtol=0, atol=0)
    assert store.attempts()[["rank", "status"]].values.tolist() == [[0, "TERMINATED"]]
    assert stored(store) == json.loads(Path("history-0.json").read_text())


def test_best_leads_to_the_trainers_own_best_checkpoint(store, names):
    run = trainer(ResultStoreCallback(**names), load_best_model_at_end=True, learning_rate=1.0)
    run.train()
    assert checkpoints(store) == [(step, f"checkpoint-{step}") for step in (2, 4, 6)]
    checkpoint = store.best("eval_loss", "min", scope="best").result["checkpoint"]
    assert (checkpoint.load(), checkpoint.sha256) == (Path(run.state.best_model_checkpoint).absolute(), None)


if __name__ == "__main__":
    ranked = {"ddp_backend": "gloo", "dataloader_num_workers": 2, "eval_steps": 6}
    trainer(folder="without/a", **ranked).train()
    distributed = trainer(ResultStoreCallback(store=sys.argv[1]), folder="with/a", **ranked)
    distributed.train()
    Path(f"history-{distributed.args.process_index}.json").write_text(json.dumps(distributed.state.log_history))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
