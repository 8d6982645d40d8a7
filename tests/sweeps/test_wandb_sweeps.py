"""`wandb.sweep` and `wandb.agent`."""

from pathlib import Path

import pytest

from resultstore import SQLLogger
from resultstore.integrations import wandb
from tests.support import rows
from tests.sweeps.queues import grid, statuses


@pytest.fixture(autouse=True)
def in_the_store(url, monkeypatch):
    monkeypatch.setenv("RESULTSTORE_URL", url)
    yield
    wandb.finish()


def test_an_agent_calls_the_function_once_for_each_config(store):
    def train():
        wandb.init(config={"lr": 9, "epochs": 2})
        wandb.log({"loss": wandb.config.lr * wandb.config.epochs})

    sweep_id = wandb.sweep({"method": "grid", "parameters": {"lr": {"values": ["1e-1", 0.5, 2]}}}, project="p")
    wandb.agent(sweep_id, train, count=1)
    wandb.agent(f"entity/p/{sweep_id}", function=train)
    found = store.trials(sweep_id)
    assert found[["config/lr", "loss", "status"]].values.tolist() == [
        [lr, 2 * lr, "TERMINATED"] for lr in (0.1, 0.5, 2)
    ]
    assert len(store.attempts()) == 3 and wandb.run is None
    assert wandb.init(config={"lr": 9}).config.lr == 9


def test_a_function_that_raises_fails_its_trial_and_the_agent_goes_on(store, capsys):
    def train():
        if not seen.append(0) and len(seen) == 1:
            raise ImportError("before init")
        wandb.init()
        try:
            if wandb.config.n < 3:
                raise ValueError("in training")
        finally:
            if wandb.config.n == 2:
                wandb.finish()

    seen = []
    wandb.agent(wandb.sweep(grid(n=range(4))), train)
    assert list(statuses(store).values()) == ["ERROR", "ERROR", "ERROR", "TERMINATED"]
    assert list(store.errors()["message"]) == ["before init", "in training", "in training"]
    assert "ValueError: in training" in capsys.readouterr().err


@pytest.mark.sqlite_only
def test_an_agent_raises_after_five_failures_in_a_row(store):
    with pytest.raises(wandb.Error, match="5 failures in a row"):
        wandb.agent(wandb.sweep(grid(n=range(6))), lambda: 1 / 0)
    assert statuses(store)["trial_5"] == "PENDING"


def test_a_run_that_marks_itself_as_preempting_is_claimed_again_and_starts_over(store):
    def train():
        with wandb.init() as run:
            ids.append(run.id)
            run.log({"x": len(ids)})
            if len(ids) == 1:
                run.mark_preempting()
                raise SystemExit(1)

    ids = []
    wandb.agent(wandb.sweep(grid(n=[0])), train)
    assert ids == [ids[0]] * 2 and rows(store, "trial_0") == [{"step": 0, "x": 2}]
    assert list(store.attempts()["status"]) == ["INTERRUPTED", "TERMINATED"] and store.errors().empty


def test_a_functions_later_runs_are_trials_of_their_own_with_the_sweeps_values(store):
    def train():
        for fold in range(10):
            with wandb.init(config={"fold": fold}) as run:
                run.log({"x": fold})
        wandb.agent("s", print)

    wandb.agent(wandb.sweep(grid(n=[7])), train)
    assert store.trials("s")[["config/n", "config/fold", "x"]].values.tolist() == [[7, n, n] for n in range(10)]
    assert "1 of 1 done (1 failed)" in store.status() and "one agent at a time" in store.errors()["message"].item()


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.sqlite_only
def test_an_agent_with_no_function_runs_the_command(store):
    wandb.agent(wandb.sweep(grid(n=[1]) | {"command": ["touch", "${args_no_hyphens}"]}))
    assert Path("n=1").exists() and statuses(store) == {"trial_0": "TERMINATED"}


def test_an_evaluation_under_a_claim_leaves_a_failed_training_as_it_is(store):
    def train_and_evaluate():
        with pytest.raises(ValueError), SQLLogger(trial="mine") as log:
            for _ in range(3):
                log.log({"loss": 1, "acc": 0.5})
            raise ValueError
        with SQLLogger(trial="mine") as log:
            log.log({"acc": 0.7})

    wandb.agent(wandb.sweep(grid(n=[0])), train_and_evaluate)
    assert statuses(store) == {"trial_0": "ERROR"} and list(store.progress()["acc"]) == [0.5, 0.5, 0.5, 0.7]
