"""SQLLogger's calls: steps, configs, errors, statuses, defaults and bad input."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from resultstore import Logger, ResultStoreError, ResultStoreWarning, SQLLogger, Store
from tests.support import run_forked, run_python


def steps(store, trial="a", **options):
    return store.progress(trial, **options)["step"].tolist()


def test_step_is_the_argument_then_a_key_then_a_count(logger, store):
    with logger() as log:
        log.on_result({"x": 1})
        log.on_result({"step": 10, "training_iteration": 99})
        log.on_result({"training_iteration": 20})
        log.on_result({"step": 5}, step=30)
        log.on_result({"step": 0.5})
        log.on_result({"step": 40.0})
        log.on_result({"step": True})
        log.on_result({})
    assert steps(store) == [1, 10, 20, 30, 31, 40, 41, 42]
    assert [result.get("step") for result in store.results("a")] == [None, 10, None, 5, 0.5, 40.0, True, None]
    assert store.progress()["result/step"].dropna().tolist() == [5, 0.5, True]


def test_step_key_that_gave_the_step_appears_once(log, store):
    log("a", [{"step": 3, "x": 1}])
    assert list(store.progress()) == ["experiment", "trial", "attempt", "step", "logged_at", "x"]
    assert list(store.sql("SELECT * FROM exp_progress"))[4:] == ["step", "logged_at", "x"]
    assert list(store.results("a")) == [{"step": 3, "x": 1}]


def test_reopened_trial_counts_on(log, store):
    log("a", [{"x": 1}] * 2)
    log("a", [{"x": 1}] * 2, if_exists="append")
    assert store.progress()[["attempt", "step"]].values.tolist() == [[1, 1], [1, 2], [2, 3], [2, 4]]


def test_earlier_step_and_repeated_step_remove_nothing(logger, store):
    with logger() as log:
        for step, value in [(100, 1.0), (100, 1.0), (100, 2.0), (50, 3.0)]:
            log.on_result({"x": value}, step)
    assert store.progress()[["step", "x"]].values.tolist() == [[100, 1], [100, 1], [100, 2], [50, 3]]
    assert (store.best("x", "max").value, store.best("x", "max").step) == (2.0, 100)


def test_config_in_a_result_is_stored_when_it_changes(logger, store):
    with logger("a", {"lr": 1, "depth": 3}) as log:
        config = {"lr": 1, "depth": 3}
        for lr in (1, 1, 0.5, 0.5):
            config["lr"] = lr
            log.on_result({"x": 0, "config": config})
        log.update_config({"lr": 0.25})
        log.on_result({"config": "not a mapping"})
    history = store.sql("SELECT key, value, from_step FROM param_history ORDER BY key, from_step")
    assert history.dropna().values.tolist() == [["depth", 3, 0], ["lr", 1, 0], ["lr", 0.5, 3], ["lr", 0.25, 5]]
    assert store.sql("SELECT key, value FROM params").values.tolist() == [["lr", 0.25]]
    assert list(store.results("a")) == [{"x": 0}] * 4 + [{"config": "not a mapping"}]
    assert log.config == store.trial("a").config == {"lr": 0.25}


def test_flush_makes_calls_visible_to_any_client(logger, store):
    log = logger()
    log.on_result({"x": 1})
    log.on_message("hello", level=30)
    log.flush()
    assert pd.read_sql("SELECT x FROM exp_progress", store.engine)["x"].tolist() == [1]
    assert store.messages()[["step", "level", "message"]].values.tolist() == [[1, 30, "hello"]]
    assert store.trial("a").status == "RUNNING"


@pytest.mark.parametrize(
    ("raised", "status", "failures"),
    [
        (ValueError("bad"), "ERROR", 1),
        (SystemExit(3), "ERROR", 1),
        (SystemExit(0), "TERMINATED", 0),
        (SystemExit(), "TERMINATED", 0),
        (KeyboardInterrupt(), "INTERRUPTED", 0),
    ],
)
def test_exception_that_leaves_the_block_sets_the_status(logger, store, raised, status, failures):
    with pytest.raises(type(raised)), logger():
        raise raised
    assert (store.trial("a").status, store.trial("a").num_failures) == (status, failures)


def test_error_is_stored_once_with_its_traceback_and_in_error_txt(url, store):
    with pytest.raises(KeyError), SQLLogger(None, "runs/a", store=url) as log:
        log.on_result({"x": 1})
        try:
            {}["missing"]
        except KeyError as error:
            log.on_error(error)
            raise
    (error,) = store.errors().itertuples()
    assert (error.type, error.message, error.step, error.attempt) == ("KeyError", "'missing'", 1, 1)
    assert '{}["missing"]' in error.traceback
    assert Path("runs/a/error.txt").read_text() == error.traceback


def test_error_given_as_text(logger, store):
    with logger() as log:
        log.on_error("out of luck")
        log.on_error('Traceback (most recent call last):\n  File "x.py", line 1\ntorch.OutOfMemoryError: no room\n')
    assert store.errors()[["type", "message"]].fillna("").values.tolist() == [
        ["", "out of luck"],
        ["OutOfMemoryError", "no room"],
    ]
    assert store.trial("a").status == "TERMINATED"


def test_closing_twice_is_harmless_and_logging_afterwards_raises(logger, store):
    log = logger()
    log.close("PAUSED")
    log.close()
    log.flush()
    assert store.trial("a").status == "PAUSED"
    for call in (
        lambda: log.on_result({}),
        lambda: log.on_message("x"),
        lambda: log.update_config({}),
        lambda: log.rewind(1),
    ):
        with pytest.raises(ResultStoreError, match="closed"):
            call()


@pytest.mark.parametrize(
    ("call", "kind", "named"),
    [
        (lambda log: log.on_result([("x", 1)]), TypeError, "must be a mapping"),
        (lambda log: log.on_result(0.5), TypeError, "not float"),
        (lambda log: log.on_result({"x": 1}, step=1.5), ValueError, "whole number"),
        (lambda log: log.on_result({"x": 1}, step="3"), TypeError, "'3'"),
        (lambda log: log.on_result({"x": 1}, step=True), TypeError, "True"),
        (lambda log: log.on_result({"x": 1}, step=2**70), ValueError, "2\\*\\*53"),
        (lambda log: log.rewind(None), TypeError, "whole number"),
        (lambda log: log.update_config("lr=1"), TypeError, "config must be"),
        (lambda log: log.on_message("x", level="INFO"), TypeError, "level"),
        (lambda log: log.close("DONE"), ValueError, "TERMINATED"),
    ],
)
def test_bad_call_is_named_and_changes_nothing(logger, store, call, kind, named):
    with logger("a", {"lr": 1}) as log:
        with pytest.raises(kind, match=named) as raised:
            call(log)
        log.on_result({"x": 2})
    assert isinstance(raised.value, ResultStoreError)
    assert (list(store.results("a")), store.trial("a").config) == ([{"x": 2}], {"lr": 1})


@pytest.mark.parametrize(
    "options",
    [
        {"if_exists": "skip"},
        {"resume_from": "last"},
        {"trial": ""},
        {"config": "runs/a"},
        {"logdir": {}},
        {"store": ":memory:"},
        {"store": "mysql://h/d"},
    ],
    ids=str,
)
def test_bad_opening_creates_nothing(tmp_path, options):
    with pytest.raises(ResultStoreError):
        SQLLogger(**options)
    assert list(tmp_path.iterdir()) == []


def test_defaults_follow_the_logdir():
    with SQLLogger({}, "runs/digits/a") as log:
        assert isinstance(log, Logger)
        assert (log.experiment, log.trial, log.logdir) == ("digits", "a", "runs/digits/a")
    assert Store("runs/digits").trial("a").logdir == str(Path("runs/digits/a").absolute())
    assert Path("runs/digits/a").is_dir()


def test_defaults_without_a_logdir_and_from_the_environment(monkeypatch):
    for _ in range(2):
        SQLLogger().close()
    assert Store().trials()["experiment"].tolist() == ["default", "default"]
    monkeypatch.setenv("RESULTSTORE_URL", "odd #%20name/x.db")
    monkeypatch.setenv("RESULTSTORE_EXPERIMENT", "named")
    SQLLogger({}, "runs/digits/a").close()
    assert Store().trials()[["experiment", "trial"]].values.tolist() == [["named", "a"]]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_attempt_records_its_provenance(monkeypatch, tmp_path):
    def git(*arguments):
        return subprocess.check_output(
            ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments], text=True
        )

    Path("code.py").write_text("1")
    git("init", "-q"), git("add", "code.py"), git("commit", "-qm", "Start")
    Path("code.py").write_text("2")
    monkeypatch.setenv("RANK", "3"), monkeypatch.setenv("SLURM_JOB_ID", "77")
    done = run_python("SQLLogger(trial='on').close(); print(os.getpid())", "--lr", "postgresql://u:secret@h/d")
    monkeypatch.setenv("RESULTSTORE_PROVENANCE", "0")
    SQLLogger(trial="off").close()
    on, off = (row for _, row in Store().attempts().iterrows())
    assert on[["pid", "rank", "job_id", "git_dirty", "cwd"]].tolist() == [
        int(done.stdout),
        3,
        "77",
        True,
        str(tmp_path),
    ]
    assert on["git_commit"] == git("rev-parse", "HEAD").strip()
    assert on["command"].endswith("--lr 'postgresql://u:***@h/d'") and sys.executable in on["command"]
    assert off["host":"job_id"].isna().all()


def test_logging_imports_neither_pandas_nor_alembic_and_leaves_the_process_alone():
    done = run_python("""
        import logging, signal
        with SQLLogger() as log:
            log.on_result({"x": 1})
        unwanted = {"pandas", "alembic", "numpy", "sqlalchemy.dialects.postgresql"}
        print(unwanted & set(sys.modules), logging.root.handlers)
        print(signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
    """)
    assert done.stdout.splitlines() == ["set() []", "True"]


def test_log_tag_and_add_config_survive_a_kill(url, store):
    script = """
        log = SQLLogger({"lr": 1, "net": {"depth": 2, "act": "relu"}}, store=sys.argv[1], trial="a",
                        tags={"n": 1, "gone": 2})
        log.log({"x": 1}), log.log({"x": 2}, step=7), log.tag({"good": True, "gone": None})
        log.add_config({"net": {"depth": 3}}), log.add_config({"batch": 8, "net/act": "tanh"})
        os._exit(1)
    """
    run_forked(script, url)
    trial = store.trial("a")
    assert (trial.tags, trial.last_step) == ({"n": "1", "good": "True"}, 7)
    assert trial.config == {"lr": 1, "net": {"depth": 3, "act": "tanh"}, "batch": 8}


def test_add_config_keeps_the_stored_config_of_a_trial_that_was_opened_with_none(log, logger, store):
    log("a", [], {"lr": 1})
    with logger(resume_from=0) as resumed:
        resumed.add_config({"batch": 8})
    assert store.trial("a").config == {"lr": 1, "batch": 8}


def test_changing_the_config_attribute_warns_and_reusing_ones_own_dict_does_not(logger, store, capsys):
    with pytest.warns(ResultStoreWarning, match="'batch'.*add_config"), logger("a", {"lr": 1}) as log:
        log.config["batch"] = 32
    with pytest.warns(ResultStoreWarning, match="'lr'.*add_config"), logger("b", {"lr": 1}) as log:
        log.config = {"lr": 2}
    with logger("c", own := {"lr": 1}):
        own["lr"] = 2
    with logger("d", {"lr": 1}) as log:
        log.config["lr"] = 2
        log.update_config(log.config)
    assert (store.trials()["config/lr"].tolist(), capsys.readouterr().err) == ([1, 1, 1, 2], "")


def test_timeout_may_be_infinite(log, store, monkeypatch):
    monkeypatch.setenv("RESULTSTORE_TIMEOUT", "inf")
    log("a", [{"x": 1}])
    store.close(), store.tag("a", {"seen": "yes"})
    assert store.delete("a") == 1


def test_store_may_be_a_folder_that_the_logdir_is_about_to_make():
    SQLLogger({}, "runs/x/a", store="runs/x").close()
    assert Store("runs/x/results.db").trial("a").status == "TERMINATED"
