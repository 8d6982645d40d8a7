"""A resumed W&B run finds its own trial and no other's, whatever state the store is in."""

import io
import os
import sqlite3
import time
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import pytest

from resultstore import Store
from resultstore.integrations import wandb
from resultstore.integrations.wandb import resuming
from tests.integrations.test_wandb import own_store as own_store
from tests.support import run_forked


def train(lr, late=False, exit_code=0, **options):
    run = wandb.init(project="p", config=None if late else {"lr": lr, "output_dir": os.urandom(4).hex()}, **options)
    run.config.update({"lr": lr})
    run.log({"score": lr})
    run.finish(exit_code)
    return run


def curves(store):
    return [(trial.config["lr"], trial.status, store.progress(trial.name)["score"].tolist()) for trial in trials(store)]


def trials(store):
    return [store.trial(name) for name in store.trials()["trial"]]


@pytest.mark.parametrize("late", [False, True])
def test_auto_goes_on_only_with_the_run_of_its_own_config(store, late):
    failed = train(0.1, late, exit_code=1, resume="auto")
    other = train(0.3, late, resume="auto")
    assert (other.resumed, other.id != failed.id, other.step) == (False, True, 1)
    assert curves(store) == [(0.1, "ERROR", [0.1]), (0.3, "TERMINATED", [0.3])]
    assert train(0.1, late, resume="auto").id == failed.id
    assert curves(store) == [(0.1, "TERMINATED", [0.1, 0.1]), (0.3, "TERMINATED", [0.3])]


def test_auto_leaves_a_run_that_ended_well_without_finish_and_reads_a_bare_id(store):
    run_forked("from resultstore.integrations import wandb; wandb.init(project='p', resume='auto')", check=True)
    first = train(0.1, late=True, exit_code=1, resume="auto")
    assert not first.resumed
    Path("wandb/resultstore-resume.txt").write_text(first.id)
    assert [train(lr, resume="auto").resumed for lr in (0.3, 0.1)] == [False, True]


@pytest.mark.parametrize(("lr", "expected"), [(0.3, [[0.1], [0.3, 0.3]]), (0.1, [[0.1, 0.1, 0.1]])])
def test_one_id_in_two_stores_is_one_trial_only_with_one_config(store, url, new_url, monkeypatch, lr, expected):
    def launch(lr):
        with wandb.init(project="p", id="seed0", resume="allow") as run:
            run.config.lr = lr
            run.log({"score": lr})

    launch(0.1)
    monkeypatch.setenv("RESULTSTORE_URL", other := new_url())
    launch(lr)
    with Store([url, other]) as both:
        assert len(both.trials()) == len(expected)
        for _ in range(2):
            store.merge(other)
        launch(lr)
        store.merge(other)
        assert [curve for *_, curve in curves(store)] == [curve for *_, curve in curves(both)] == expected


@contextmanager
def locked_against_readers(store):
    store.close()
    if store.path:
        with closing(sqlite3.connect(store.path)) as conn:
            conn.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; SELECT * FROM trials;")
            yield
    else:
        with store.engine.begin() as conn:
            conn.exec_driver_sql("LOCK _rs_trial")
            yield


@contextmanager
def down(store):
    store.close()
    os.system(f"{os.environ['RESULTSTORE_TEST_PG_CTL']} stop")
    try:
        yield
    finally:
        os.system(f"{os.environ['RESULTSTORE_TEST_PG_CTL']} start")


@pytest.mark.filterwarnings("ignore:Training goes on")
@pytest.mark.parametrize("resume", ["allow", "must"])
@pytest.mark.parametrize(
    "trouble", [locked_against_readers, pytest.param(down, marks=[pytest.mark.postgres_only, pytest.mark.outage])]
)
def test_requeued_job_trains_while_the_store_is_away_and_is_settled_later(store, monkeypatch, trouble, resume):
    monkeypatch.setattr(resuming, "_LONGEST_WAIT", 0.3)
    with wandb.init(project="p", id="job7", name="a", config={"lr": 1}) as run:
        run.config.added = 2
        for score in (0, 1):
            run.log({"score": score})
    store.rename("a", "renamed")
    with trouble(store):
        run = wandb.init(project="p", id="job7", name="a", resume=resume, config={"lr": 1})
        run.config.later = 3
        run.log({"score": 2}, commit=False), run.log({"other": 2}), run.log({"score": 3})
        run.summary["test"] = 1
        run.log_artifact(wandb.Artifact("m", "model"))
    run.finish()
    (trial,) = trials(store)
    assert (trial.name, trial.config, run.resumed) == ("renamed", {"lr": 1, "added": 2, "later": 3}, resume == "must")
    assert store.progress()[["step", "score"]].values.tolist() == [[step, step] for step in range(4)]
    assert (store.best("score", "max").result["test"], store.attachments()["step"].tolist()) == (1, [3])


@pytest.mark.posix
@pytest.mark.sqlite_only
@pytest.mark.filterwarnings("ignore:Training goes on")
@pytest.mark.parametrize("is_locked", [False, True])
def test_steps_go_on_after_those_that_only_a_dead_jobs_journal_has(store, url, is_locked):
    script = """
        from resultstore.integrations import wandb
        run = wandb.init(project="p", id="job7", resume="allow")
        run.log({"score": 0}), run._logger.flush(), run.log({"score": 1}), os.kill(os.getpid(), 9)
    """
    run_forked(script)
    with closing(sqlite3.connect(url)) if is_locked else nullcontext() as other:
        if is_locked:
            other.execute("BEGIN IMMEDIATE")
        run = wandb.init(project="p", id="job7", resume="allow")
        run.log({"score": 2})
    run.finish()
    assert run.resumed and store.progress()[["step", "score"]].values.tolist() == [[0, 0], [1, 1], [2, 2]]


def test_auto_finds_an_earlier_unfinished_run_by_a_config_that_comes_late(store):
    first, _ = (train(lr, late=True, exit_code=1, resume="auto") for lr in (0.1, 0.3))
    assert train(0.1, late=True, resume="auto").id == first.id
    assert curves(store) == [(0.1, "TERMINATED", [0.1, 0.1]), (0.3, "ERROR", [0.3])]


def test_each_resume_restores_the_latest_save_and_can_give_its_secret_again():
    starts = []
    for _ in range(4):
        with wandb.init(project="p", id="x", resume="allow") as run:
            run.config.setdefaults({"password": "hunter2"})
            with wandb.restore("epoch.txt") if run.resumed else io.StringIO("0") as file:
                starts.append((epoch := int(file.read()), run.config.password))
            time.sleep(0.02)  # A file's time is coarse.
            Path("epoch.txt").write_text(str(epoch + 3))
            run.save("epoch.txt")
    assert starts == [(epoch, "hunter2") for epoch in (0, 3, 6, 9)]
