"""The callback under real Hydra. A launch runs in this process, unless its launcher starts others."""

import itertools
import logging
import os
import runpy
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest

from resultstore import SQLLogger, Store
from tests.integrations.frameworks.records import example, makes_a_second_trial, only_error, statuses
from tests.support import ROOT

SCRIPT = """
import os
import hydra
from resultstore import SQLLogger

@hydra.main(".", "config", version_base=None)
def main(cfg):
{}

main()
"""
LOGS = """
log = SQLLogger()
log.on_result({"loss": cfg.lr, "pid": os.getpid()})
if cfg.lr > 1:
    raise ValueError("diverged")
"""


@pytest.fixture(autouse=True)
def own_logging(monkeypatch):
    """Hydra closes every handler, and the one that Keras brings would close pytest's stream with it."""
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "_handlerList", [])


@pytest.fixture
def launch(monkeypatch):
    """Runs a job's body under the manual's config, each time with an output folder of its own."""
    Path("config.yaml").write_text(example("Hydra", "yaml") + "twice: ${lr}\nlater: ???\n")
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    numbers = itertools.count()

    def run(body, *arguments):
        Path("train.py").write_text(SCRIPT.format(textwrap.indent(body, "    ")))
        folders = [f"hydra.{mode}.dir=out/{next(numbers)}" for mode in ("run", "sweep")]
        monkeypatch.setattr(sys, "argv", ["train.py", *arguments, *folders])
        runpy.run_path(os.path.abspath("train.py"), run_name="__main__")

    return run


@pytest.fixture
def store():
    with Store.create("results.db") as opened:
        yield opened


def outcomes(store):
    return dict(store.trials()[["trial", "status"]].values)


@pytest.mark.parametrize("chdir", [False, True])
def test_runs_and_sweeps_from_one_folder_share_a_store(launch, store, chdir):
    launch(LOGS, f"hydra.job.chdir={chdir}")
    launch(LOGS, "--multirun", "net.depth=5", "lr=0.2,0.3", f"hydra.job.chdir={chdir}")
    assert outcomes(store) == dict.fromkeys(["default", "lr=0.2,net.depth=5", "lr=0.3,net.depth=5"], "TERMINATED")
    best = store.best("loss", "max", experiment="train")
    assert best.config == {"lr": 0.3, "net": {"depth": 5}, "twice": 0.3, "later": "???"}
    assert Path(best.logdir) == Path("out/3/1").resolve()
    assert list(Path().rglob("*.db")) == [Path("results.db")]


@makes_a_second_trial
def test_same_overrides_launched_again_are_another_trial(launch, store):
    launch(LOGS, "lr=0.2")
    launch(LOGS, "lr=0.2")
    assert list(outcomes(store)) == ["lr=0.2", "lr=0.2-2"]


@pytest.mark.parametrize(
    ("body", "attempts"),
    [
        ("log = SQLLogger()\n1 / 0", ["ERROR"]),
        ("with SQLLogger():\n    1 / 0", ["ERROR"]),
        ("1 / 0", ["ERROR"]),
        ("log = SQLLogger()\ntry:\n    1 / 0\nfinally:\n    log.close()", ["TERMINATED", "ERROR"]),
    ],
)
def test_job_that_raised_is_an_error_with_its_traceback(launch, store, body, attempts):
    with pytest.raises(ZeroDivisionError):
        launch(body, "lr=2")
    assert (outcomes(store), statuses(store, "lr=2")) == ({"lr=2": "ERROR"}, attempts)
    assert "1 / 0" in only_error(store, "lr=2").traceback
    assert store.trial("lr=2").config["lr"] == 2


@pytest.mark.parametrize("launcher", [[], ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.job.chdir=true"]])
def test_failed_job_of_a_sweep_leaves_the_others_finished(launch, store, monkeypatch, launcher):
    from joblib.externals.loky import get_reusable_executor

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    try:
        with pytest.raises(ValueError, match="diverged"):
            launch(LOGS, "--multirun", "lr=0.1,2,0.3", *launcher)
    finally:
        get_reusable_executor().shutdown(kill_workers=True)
    assert outcomes(store) == {"lr=0.1": "TERMINATED", "lr=2": "ERROR", "lr=0.3": "TERMINATED"}
    assert "line 12, in main" in only_error(store, "lr=2").traceback
    assert (next(store.results("lr=2"))["pid"] != os.getpid()) == bool(launcher)


def test_arguments_win_over_the_job_and_folders_name_trials_within_it(launch, store):
    launch('SQLLogger({"own": 1}, experiment="mine", trial="a")\nSQLLogger(logdir="folds/0")', "lr=0.5")
    assert store.trial("a", "mine").config == {"own": 1}
    assert store.trial("lr=0.5/0", "train").config["lr"] == 0.5


def test_writers_and_adapters_in_a_job_log_to_its_store(launch, store):
    body = """
from resultstore.integrations.lightning import ResultStoreLogger
from resultstore.integrations.tensorboard import SummaryWriter
writer = SummaryWriter("tb")
writer.add_scalar("loss", cfg.lr, 0)
logger = ResultStoreLogger()
logger.log_metrics({"loss": cfg.lr}, 0)
assert cfg.lr < 1
"""
    with pytest.raises(AssertionError):
        launch(body, "--multirun", "lr=2,0.5")
    assert outcomes(store) == {"lr=2": "ERROR", "lr=2/tb": "ERROR", "lr=0.5": "TERMINATED", "lr=0.5/tb": "TERMINATED"}
    for name in outcomes(store):
        assert [store.trial(name).config["lr"]] == list(store.progress(name)["loss"])


def test_relative_store_is_taken_from_where_the_launch_came_from(launch):
    own = "+hydra.callbacks.resultstore"
    launch(LOGS, "hydra.job.chdir=true", f"{own}.store=all.db", f"{own}.experiment=digits")
    with Store("all.db") as store:
        assert store.trial("default", "digits").status == "TERMINATED"


def test_excluded_keys_stay_out_of_the_name(launch, store):
    launch(LOGS, "net.depth=2", "+from=a.pt", "lr=0.5", "hydra.job.config.override_dirname.exclude_keys=[from]")
    assert store.trials()["trial"].tolist() == ["lr=0.5,net.depth=2"]


def test_any_overrides_give_a_name(launch, store):
    launch(LOGS, "twice=${net.depth}", "+db='postgresql://me:secret@host/db'", "+z=" + "x" * 3000)
    (name,) = outcomes(store)
    assert name.startswith("+db='postgresql://me:***@host/db',+z=xxx")
    launch(LOGS, "twice=${net.depth}")
    assert store.trial("twice=${net.depth}").config["twice"] == 3


def test_logger_after_the_job_has_none_of_its_defaults(launch, store):
    with suppress(ValueError):
        launch(LOGS, "lr=2")
    with SQLLogger() as log:
        assert (log.experiment, log.config, log.logdir) == ("default", None, None)


def test_example_of_the_manual(launch, store, monkeypatch):
    Path("train.py").write_text(example("Hydra"))
    monkeypatch.setattr(sys, "argv", ["train.py", "--multirun", "lr=0.1,0.01"])
    runpy.run_path(os.path.abspath("train.py"), run_name="__main__")
    assert store.best("loss", "min", experiment="train").trial == "lr=0.01"
