"""The transformers adapter. Run as a script, this file is one rank of a distributed training."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from resultstore import SQLLogger, Store
from resultstore.integrations.transformers import ResultStoreCallback
from tests.integrations.frameworks.records import only_error, statuses, stored
from tests.support import ROOT

DATA = [{"input_ids": torch.tensor([1, index % 7, index % 3]), "labels": index % 2} for index in range(16)]


class FailAtFive(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 5:
            raise OSError("disk full")


def trainer(*callbacks, **options):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    arguments = TrainingArguments(
        "runs/tiny/a",
        max_steps=6,
        per_device_train_batch_size=4,
        learning_rate=0.01,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    model = BertForSequenceClassification(BertConfig(vocab_size=8, **sizes))
    return Trainer(model, arguments, train_dataset=DATA, eval_dataset=DATA, callbacks=list(callbacks))


def test_store_equals_log_history_with_evaluations_before_and_after_training(store, names):
    run = trainer(ResultStoreCallback(**names), hub_token="hf_secret")
    run.evaluate()
    before = list(run.state.log_history)
    run.train()
    run.evaluate()
    assert stored(store) == before + run.state.log_history
    assert statuses(store) == ["TERMINATED"] * 3
    config = store.trial("a").config
    assert (config["learning_rate"], config["model"]["hidden_size"]) == (0.01, 8)
    assert "hf_secret" not in str(config)


def test_metrics_of_a_prediction_are_stored(store, names):
    metrics = trainer(ResultStoreCallback(**names)).predict(DATA).metrics
    assert stored(store) == [{**metrics, "step": 0}]


def test_resuming_continues_the_trial_that_output_dir_names():
    trainer(ResultStoreCallback()).train()
    resumed = trainer(ResultStoreCallback())
    resumed.train(resume_from_checkpoint="runs/tiny/a/checkpoint-4")
    with Store("runs/tiny") as store:
        assert store.trials()[["experiment", "trial"]].values.tolist() == [["tiny", "a"]]
        assert stored(store) == resumed.state.log_history
        assert len(store.progress(superseded=True)) == len(resumed.state.log_history) + 4


def test_failure_is_stored_and_resuming_supersedes_what_followed_the_checkpoint(store, names):
    with pytest.raises(OSError), SQLLogger(**names) as logger:
        trainer(ResultStoreCallback(logger), FailAtFive()).train()
    assert "in on_step_begin" in only_error(store).traceback
    with SQLLogger(**names) as logger:
        resumed = trainer(ResultStoreCallback(logger))
        resumed.train(resume_from_checkpoint=True)
    assert statuses(store) == ["ERROR", "TERMINATED"]
    assert stored(store) == resumed.state.log_history


def test_only_rank_zero_logs(store, url):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"PYTHONPATH": str(ROOT), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    ranks = [
        subprocess.Popen([sys.executable, __file__, url], env={**os.environ, **shared, "RANK": n, "LOCAL_RANK": n})
        for n in "01"
    ]
    try:
        assert [rank.wait() for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert list(store.attempts()["rank"]) == [0]
    assert stored(store) == json.loads(Path("history-0.json").read_text())


if __name__ == "__main__":
    distributed = trainer(ResultStoreCallback(store=sys.argv[1]), ddp_backend="gloo")
    distributed.train()
    Path(f"history-{distributed.args.process_index}.json").write_text(json.dumps(distributed.state.log_history))
    torch.distributed.destroy_process_group()
