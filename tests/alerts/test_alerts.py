"""What raises an alert, and how alerts are listed."""

import math
import time
from pathlib import Path

import pytest

from resultstore import InvalidValueError, NotFoundError, QueryError, ResultStoreWarning, Store
from resultstore.integrations import wandb
from resultstore.query import alerts
from tests.support import cli, crash


def listed(store, *columns, **options):
    return store.alerts(**options)[list(columns)].values.tolist()


def test_alerts_failures_crashes_and_divergences_are_in_the_view_with_nobody_watching(store, logger, log, new_url):
    with logger("a") as one:
        one.alert("Läuft: gut", "line\nline", "info")
        one.on_message("no alert")
    with pytest.raises(ValueError), logger("b"):
        raise ValueError("bad batch")
    crash(logger("c"))
    log("d", [{"val/loss": 1.0}, {"val/loss": math.inf}])
    log("e", [{"reward": math.nan}], tags={"objective": "reward:max"})
    log("recovered", [{"loss": math.nan, "grad": math.nan}, {"loss": 1.0}])
    logger("stopped").close("INTERRUPTED")
    expected = [
        ["a", "alert", "INFO", "Läuft: gut", "line\nline"],
        ["b", "failure", "ERROR", "Failed", "ValueError: bad batch"],
        [
            "c",
            "crash",
            "ERROR",
            "Crashed",
            "The process vanished: it was killed, ran out of memory or lost its machine.",
        ],
        ["d", "divergence", "ERROR", "Diverged", "val/loss ended in NaN or an infinity."],
        ["e", "divergence", "ERROR", "Diverged", "reward ended in NaN or an infinity."],
    ]
    with Store.create(new_url()) as copy:
        copy.merge(store)
        assert listed(copy, "trial", "kind", "level", "title", "text") == expected
    assert store.sql("SELECT trial, kind, level, title, text FROM alerts ORDER BY trial").values.tolist() == expected
    assert list(store.alerts().columns) == list(store.sql("SELECT * FROM alerts").columns)
    assert listed(store, "trial", where="status = ERROR") == [["b"]] and store.alerts()["sent_at"].isna().all()


@pytest.mark.sqlite_only
def test_an_alert_is_checked_and_masked(store, logger):
    log = logger(config={"password": "hunter2222"})
    for bad in (("",), ("x" * 201,), ("t", "x", "loud")):
        with pytest.raises(InvalidValueError):
            log.alert(*bad)
    log.alert("hunter2222 failed", "with hunter2222")
    log.flush()
    assert listed(store, "level", "title", "text") == [["WARN", "*** failed", "with ***"]]


@pytest.mark.sqlite_only
def test_wandb_raises_an_alert_of_one_title_once_in_its_wait(store, url, monkeypatch):
    monkeypatch.setenv("RESULTSTORE_URL", url)
    with wandb.init():
        for text in "ab":
            wandb.alert("Low", text, level=wandb.AlertLevel.ERROR)
            wandb.alert("Each", text, wait_duration=0)
    assert listed(store, "level", "title", "text") == [
        ["ERROR", "Low", "a"],
        ["INFO", "Each", "a"],
        ["INFO", "Each", "b"],
    ]
    assert len(store.messages()) == 4


@pytest.mark.sqlite_only
def test_imported_runs_raise_none(store):
    Path("old").mkdir()
    Path("old/progress.csv").write_text("step,loss\n1,1\n2,nan\n")
    store.import_logs("old")
    assert store.trials()["diverged"].all() and store.alerts().empty


@pytest.mark.parametrize(
    ("gaps", "silence", "is_stalled"),
    [([20] * 5, 190, False), ([20] * 5, 210, True), ([1] * 5, 50, False), ([1, 1, 300, 1, 1], 400, False)],
    ids=["under ten gaps", "over ten gaps", "under a minute", "like an earlier pause"],
)
def test_a_running_trial_stalls_after_ten_times_its_usual_gap(store, logger, monkeypatch, gaps, silence, is_stalled):
    log, at = logger(), time.time() - sum(gaps)
    for step, gap in enumerate([0, *gaps]):
        log.add_to_step({"x": step}, step, at=(at := at + gap))
    log.flush()
    monkeypatch.setattr(alerts, "now", lambda: round((at + silence) * 1e6))
    text = "It has logged nothing for 210 s. Its usual gap is 20 s."
    assert listed(store, "kind", "text") == [["stall", text]] * is_stalled
    log.close()
    assert store.alerts().empty


def test_a_rule_raises_an_alert_for_each_trial_that_meets_it(store, url, log):
    added = cli("alerts", "-s", url, "--when", "val/loss > 5 and lr < 1")
    assert added.returncode == 0 and "raises nothing until its keys are logged" in added.stderr
    log("a", [{"val/loss": 9.0}], {"lr": 0.1})
    log("b", [{"val/loss": 1.0}], {"lr": 0.1})
    log("c", [{"other": 1.0}], experiment="unrelated")
    store.add_alert_rule("val/loss > 5 and lr < 1")
    assert listed(store, "trial", "title", "text") == [["a", "val/loss > 5 and lr < 1", "val/loss=9, config/lr=0.1"]]
    assert cli("alerts", "-s", url, "--rules", "-f", "csv").stdout.split("\n")[1] == ",val/loss > 5 and lr < 1"
    with pytest.raises(QueryError):
        store.add_alert_rule("lr <")
    with pytest.warns(ResultStoreWarning, match="Closest: 'lr'"):
        store.add_alert_rule("lrr < 1", "exp")
    with pytest.raises(NotFoundError, match="Closest"):
        store.remove_alert_rule("val/loss > 6")
    assert cli("alerts", "-s", url, "--remove", "val/loss > 5 and lr < 1").returncode == 0
    assert store.alerts().empty and len(store.alert_rules()) == 1


def test_a_rule_that_cannot_be_checked_says_so_and_one_with_a_secret_is_refused(store, log):
    with pytest.warns(ResultStoreWarning):
        store.add_alert_rule("lr > 1")
    log("a", [{"x": 1}], {"lr": "high"})
    assert "cannot be checked" in store.alerts()["text"].item()
    with pytest.raises(InvalidValueError, match="secret"):
        store.add_alert_rule("lr = 'postgres://me:hunter22@db/runs'")
