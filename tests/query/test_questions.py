"""Trade-offs, what differs, what broke, and what is already done."""

import argparse
import json
import math

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import make_url

from resultstore import ResultStoreError, Store
from tests.support import cli, run_forked


def test_front_holds_exactly_the_trials_that_nothing_beats(store, log):
    points = np.random.default_rng(3).integers(0, 5, (25, 3)).tolist()
    points += points[:5]
    for index, (acc, latency, size) in enumerate(points):
        log(f"t{index}", [{"acc": 9}, {"acc": acc, "latency": latency}], {"size": size})
    log("diverged", [{"acc": 9, "latency": math.nan}], {"size": 0})
    log("unmeasured", [{"acc": 9}], {"size": 0})
    goals = [("acc", "max"), ("latency", "min"), ("config/size", "min")]
    for count in (1, 2, 3):
        costs = np.array(points)[:, :count] * [-1, 1, 1][:count]
        unbeaten = {f"t{i}" for i, own in enumerate(costs) if not ((costs <= own).all(1) & (costs < own).any(1)).any()}
        front = store.pareto(dict(goals[:count]), where="trial LIKE 't%'" if count == 1 else None)
        assert set(front["trial"]) == unbeaten
        assert front["acc"].is_monotonic_decreasing
    assert list(front) == ["experiment", "trial", "acc", "latency", "config/size"]
    assert store.pareto(dict(goals), where={"status": "ERROR"}).empty
    assert set(store.pareto({"acc": "max"}, scope="best")["acc"]) == {9}


@pytest.mark.parametrize(
    ("objectives", "message"),
    [({}, "as a dict"), (["acc"], "as a dict"), ({"acc": "high"}, "'min' or 'max'"), ({"ac": "max"}, "Closest: 'acc'")],
)
def test_bad_objectives_say_what_to_do(store, log, objectives, message):
    log("a", [{"acc": 1}])
    with pytest.raises(ResultStoreError, match=message):
        store.pareto(objectives)


def test_diff_gives_the_config_keys_that_differ_and_all_metrics(store, log):
    same = {"depth": 3, "clip": math.nan}
    log("a", [{"loss": 0.5, "acc": 0.9, "status": "ok"}], {"lr": 0.1, "wd": 0, "decay": None, **same})
    log("b", [{"loss": 0.7}, {"loss": 0.5}], {"lr": "0.1", "wd": 0.0, **same})
    assert store.diff("a", "b").to_dict("list") == {
        "key": ["config/lr", "config/decay", "status", "step", "loss", "acc", "result/status"],
        "a": [0.1, None, "TERMINATED", 1, 0.5, 0.9, "ok"],
        "b": ["0.1", None, "TERMINATED", 2, 0.5, None, None],
    }
    assert store.diff("a", "b")["b"][1] is pd.NA
    with pytest.raises(ResultStoreError, match="two different trials"):
        store.diff("a", "a")


def test_diff_compares_trials_of_one_name_in_two_experiments(store, log):
    log("a", [{"loss": 1}], {"lr": 1})
    log("a", [{"loss": 2}], {"lr": 2}, experiment="new/er")
    named = store.diff("exp/a", "new/er/a")
    assert named.iloc[0].to_dict() == {"key": "config/lr", "exp/a": 1, "new/er/a": 2}
    assert store.diff(store.best("loss", "min"), store.trial("a", "new/er")).equals(named)
    with pytest.raises(ResultStoreError, match="Several experiments"):
        store.diff("a", "exp/a")


def fail(logger, name, config, error):
    with pytest.raises(type(error)), logger(name, config):
        raise error


def test_failures_group_by_cause_with_the_settings_that_they_share(store, log, logger):
    log("fine", [{"loss": 1}], {"batch": 32, "lr": 0.1, "data": "x"})
    fail(logger, "key", {"batch": 32, "lr": 0.2, "data": "x"}, KeyError("image"))
    fail(logger, "other", {"batch": 32, "lr": 0.3, "data": "x"}, KeyError("label"))
    for index, text in enumerate(["2.5 GiB at 0x7f3a in /tmp/a/x", "512 MiB at 0x11bc in /tmp/b/y\nSee the docs"]):
        fail(logger, f"oom{index}", {"batch": 512, "lr": index, "data": "x"}, MemoryError(f"Tried to allocate {text}"))
    groups = store.errors(group=True)
    assert groups[["type", "count", "trials", "shared"]].values.tolist() == [
        ["MemoryError", 2, ["oom0", "oom1"], {"config/batch": 512}],
        ["KeyError", 1, ["key"], {"config/batch": 32, "config/lr": 0.2}],
        ["KeyError", 1, ["other"], {"config/batch": 32, "config/lr": 0.3}],
    ]
    assert "2.5 GiB" in groups["traceback"][0]
    assert store.errors(group=True, where={"config/batch": 512})["shared"].tolist() == [{"config/batch": 512}]
    assert store.errors("fine", group=True).empty


def test_failures_that_left_no_message_are_causes_too(store, url, logger):
    run_forked("log = SQLLogger({}, store=sys.argv[1], experiment='exp', trial='gone'); os._exit(9)", url)
    logger("mute").close("ERROR")
    assert store.errors(group=True)[["type", "trials"]].values.tolist() == [["CRASHED", ["gone"]], ["ERROR", ["mute"]]]


def test_find_gives_the_trials_with_exactly_that_config(store, log):
    log("a", [], {"lr": 1, "net": {"depth": 3}})
    log("more", [], {"lr": 1, "net": {"depth": 3}, "seed": 0})
    log("text", [], {"lr": "1", "net": {"depth": 3}})
    store.add_trial("planned", {"lr": 1, "net": {"depth": 3}}, "later")
    config = argparse.Namespace(net={"depth": np.int64(3)}, lr=1.0)
    assert [trial.name for trial in store.find(config)] == ["a", "planned"]
    assert [trial.name for trial in store.find(config, "later")] == ["planned"]
    assert [trial.name for trial in store.find(config, where={"status": "TERMINATED"})] == ["a"]
    assert store.find({"lr": 1}) == []


def test_find_knows_the_config_that_a_trial_started_with(store, logger):
    with logger("a", {"lr": 1}) as one:
        for lr in (2, 3):
            one.on_result({"loss": 1})
            one.update_config({"lr": lr})
    assert [len(store.find({"lr": lr})) for lr in (1, 2, 3)] == [1, 0, 1]


def test_find_answers_before_the_sweep_has_begun(store):
    assert store.find({"lr": 1}, "new", where={"config/lr": 1}) == []


def test_store_shows_where_it_is_and_in_a_notebook_its_status(store, log):
    log("<b>a</b>", [{"loss": 1}])
    assert repr(store) == f"Store({store.url.removeprefix('sqlite:///')!r})"
    assert "<td>&lt;b&gt;a&lt;/b&gt;" in store._repr_html_()


@pytest.mark.postgres_only
def test_repr_hides_the_password(store, url):
    given = make_url(url)
    with Store(given.set(password=given.password or "s3cret")) as opened:
        assert ":***@" in repr(opened)


@pytest.mark.sqlite_only
def test_commands_answer_the_same_questions(url, log, logger):
    log("a", [{"acc": 0.9, "ms": 5}], {"lr": 0.10000001, "decay": None})
    log("b", [{"acc": 0.8, "ms": 6}], {"lr": 0.1})
    fail(logger, "c", {"lr": 9}, ValueError("too \x1b]0;high\x07"))

    def names(*arguments):
        return [row["trial"] for row in json.loads(cli(*arguments, "-s", url, "-f", "json").stdout)]

    assert names("pareto", "--max", "acc", "--min", "ms") == ["a"]
    assert names("find", '{"lr": 1e-1}') == ["b"]
    table = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in cli("diff", "a", "b", "-s", url).stdout.split("\n")
    ]
    assert table[3:5] == [["config/lr", "0.10000001", "0.1"], ["config/decay", "None", ""]]
    assert cli("errors", "--group", "-s", url).stdout.splitlines() == [
        r"1 x ValueError: too \x1b]0;high\x07",
        "  experiment: exp",
        "  trials: c",
        "  shared: config/lr=9",
    ]
    for arguments, advice in [(["find", "lr=1"], "not JSON"), (["pareto"], "--max val/acc")]:
        done = cli(*arguments, "-s", url)
        assert (done.returncode, advice in done.stderr) == (1, True)
