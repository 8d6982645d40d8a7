"""Rankings across seeds, and other metrics at the chosen step."""

import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from resultstore import ResultStoreError, ResultStoreWarning
from resultstore.stats.intervals import spread
from tests.support import cli

SCORES = {
    "last": lambda curve, mode: curve.iloc[-1],
    "best": lambda curve, mode: curve.agg(mode),
    "last-3-avg": lambda curve, mode: curve.tail(3).mean(),
}


@pytest.fixture
def sweep(log):
    """Every result of a generated sweep, whose configs have from two to five seeds."""
    rng, rows = np.random.default_rng(8), []
    for lr, depth in itertools.product([0.1, 0.01], [2, 3]):
        for seed in range(rng.integers(2, 6)):
            results = [{"val/loss": rng.normal(lr * depth), "test/acc": rng.random()} for _ in range(6)]
            log(f"{lr}-{depth}-{seed}", results, {"lr": lr, "net": {"depth": depth}, "seed": seed, "data": "x"})
            rows += [{"lr": lr, "depth": depth, "seed": seed, **result} for result in results]
    return pd.DataFrame(rows)


def test_means_deviations_and_intervals_agree_with_scipy(store, sweep):
    for (scope, score), mode in itertools.product(SCORES.items(), ["min", "max"]):
        scores = sweep.groupby(["lr", "depth", "seed"])["val/loss"].apply(score, mode)
        top = store.top("val/loss", mode, scope=scope, over="seed")
        assert list(top.filter(like="config/")) == ["config/lr", "config/net/depth"]
        order = scores.groupby(["lr", "depth"]).mean().sort_values(ascending=mode == "min").index
        assert list(zip(top["config/lr"], top["config/net/depth"], strict=True)) == list(order)
        for row, config in zip(top.itertuples(), order, strict=True):
            sample = scores[config]
            interval = stats.ttest_1samp(sample, 0).confidence_interval(0.95)
            expected = (len(sample), sample.mean(), sample.std(), *interval)
            assert (row.n, row.mean, row.std, row.ci_low, row.ci_high) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("n", [*range(2, 12), 30, 31, 200, 1001, 20_000])
def test_interval_is_students_for_any_number_of_seeds(n):
    sample = np.random.default_rng(n).normal(size=n)
    found = spread(sample[:, None])
    assert (found.ci_high - found.mean)[0] == pytest.approx(stats.t.ppf(0.975, n - 1) * stats.sem(sample), rel=1e-8)


def test_reported_metric_is_taken_at_the_step_that_validation_chose(store, sweep):
    chosen = sweep.loc[sweep.groupby(["lr", "depth", "seed"])["val/loss"].idxmin()].sort_values("val/loss")
    top = store.top("val/loss", "min", 5, scope="best", report=["test/acc"])
    assert list(top)[:5] == ["experiment", "trial", "step", "val/loss", "test/acc"]
    assert top["test/acc"].tolist() == chosen["test/acc"].head(5).tolist()

    across = store.top("val/loss", "min", scope="best", over="seed", report="test/acc")
    expected = chosen.groupby(["lr", "depth"])["test/acc"].agg(["mean", "std"])
    found = across.set_index(["config/lr", "config/net/depth"]).loc[expected.index, ["test/acc", "test/acc_std"]]
    np.testing.assert_allclose(found, expected)


def test_value_of_another_step_never_stands_in_for_a_reported_one(store, log):
    log("a", [{"loss": 1}, {"loss": 2, "test": 0.5}, {"loss": 3, "test": 0.6}], {"seed": 0})
    log("b", [{"loss": 3}, {"loss": 2}], {"seed": 1})
    store.add_result("b", {"test": 0.7})
    np.testing.assert_equal(store.top("loss", "min", scope="best", report="test")["test"].tolist(), [math.nan, 0.7])
    (row,) = store.top("loss", "min", scope="best", over="seed", report="test").to_dict("records")
    assert (row["n"], row["test"], row["note"]) == (2, 0.7, "test at the chosen step: 1 of 2")


def test_groups_say_which_seeds_are_missing_or_failed(store, log, logger):
    for seed in range(3):
        log(f"whole{seed}", [{"loss": 1.0}], {"lr": 1, "seed": seed})
    log("short", [{"loss": 2.0}], {"lr": 2, "seed": 0})
    log("diverged", [{"loss": math.nan}], {"lr": 2, "seed": 1})
    for name, lr, results in [("broke", 3, [{"loss": 3.0}]), ("never", 0, [])]:
        with pytest.raises(ZeroDivisionError), logger(name, {"lr": lr, "seed": 2}) as one:
            for result in results:
                one.on_result(result)
            raise ZeroDivisionError
    top = store.top("loss", "min", over="seed")
    assert top[["config/lr", "n", "missing", "failed", "note"]].values.tolist() == [
        [1, 3, 0, 0, ""],
        [2, 1, 2, 0, "seed=1: diverged, no finite score; seed=2: no trial"],
        [3, 0, 3, 1, "seed=2: ERROR; seed=0 & seed=1: no trial"],
        [0, 0, 3, 1, "seed=2: ERROR; seed=0 & seed=1: no trial"],
    ]
    assert top[["std", "ci_low", "ci_high"]][1:].isna().all(axis=None)
    assert store.top("loss", "max", 1, over="seed", unfinished=True)["config/lr"].tolist() == [3]


def test_configs_with_seeds_of_their_own_are_compared_by_count(store, log):
    for seed, lr in enumerate([1, 1, 2, 2, 3]):
        log(f"t{seed}", [{"loss": lr}], {"lr": lr, "seed": seed})
    top = store.top("loss", "min", over="seed")
    assert top[["missing", "note"]].values.tolist() == [[0, ""], [0, ""], [1, "1 of 2 seeds"]]


def test_seed_that_ran_twice_is_named(store, log):
    for name in "ab":
        log(name, [{"loss": 1}], {"seed": 0})
    assert store.top("loss", "min", over="seed")["note"].tolist() == [
        "seed=0: ran more than once, and the latest complete run counts"
    ]


def test_groups_follow_config_equality_and_stay_within_an_experiment(store, log):
    values = [[1, 2], [1.0, 2.0], math.nan, math.nan, None, "None"]
    for index, value in enumerate(values):
        log(f"t{index}", [{"loss": index}], {"x": value, "seed": index % 2, "fold": index})
    log("unset", [{"loss": 6}], {"seed": 0, "fold": 0})
    log("t0", [{"loss": 7}], {"x": [1, 2], "seed": 0, "fold": 0}, experiment="other")
    log("t0", [{"acc": 7}], {"seed": 0}, experiment="unrelated")
    top = store.top("loss", "min", over=["seed", "config/fold"])
    assert top["n"].tolist() == [2, 2, 1, 1, 1, 1]
    assert top["experiment"].tolist() == ["exp"] * 5 + ["other"]


def test_unknown_key_that_names_the_run_is_pointed_out(store, log):
    for seed in range(2):
        log(f"t{seed}", [{"loss": 1}], {"seed": seed, "alias": f"runs/{seed}"})
    with pytest.warns(ResultStoreWarning, match=r"over=\['seed', 'alias'\]"):
        store.top("loss", "min", over="seed")
    assert store.top("loss", "min", over=["seed", "alias"])["n"].tolist() == [2]


def test_keys_that_only_say_how_a_run_was_launched_do_not_split_a_group(store, log):
    for lr, seed in itertools.product([1, 2], range(2)):
        launch = {"output_dir": f"runs/{lr}/{seed}", "trainer": {"runName": f"r{lr}{seed}"}, "device": f"cuda:{seed}"}
        resumed = {"resume_from_checkpoint": "ck.pt"} if seed else {}
        log(f"t{lr}{seed}", [{"loss": lr}], {"lr": lr, "seed": seed, **launch, **resumed})
    top = store.top("loss", "min", over="seed")
    assert (list(top.filter(like="config/")), top["n"].tolist()) == (["config/lr"], [2, 2])


def test_keys_that_can_change_a_result_are_no_launch_keys(store, log):
    keys = {"data_dir": "ab", "model/name": "ab", "model_checkpoint": "ab", "dropout": "ab", "out": (1, 2)}
    for (index, key), seed in itertools.product(enumerate(keys), range(2)):
        log(f"t{seed}", [{"loss": 1}], {key: keys[key][seed], "seed": seed}, experiment=f"e{index}")
    assert store.top("loss", "min", None, over="seed")["n"].tolist() == [1] * 10


def test_launch_key_counts_where_a_group_would_have_a_seed_twice(store, log):
    for name, seed in itertools.product("ab", range(2)):
        log(f"{name}{seed}", [{"loss": 1}], {"exp_name": name, "log_dir": f"{name}/{seed}", "seed": seed})
    top = store.top("loss", "min", over="seed")
    assert top.filter(regex="config/|^n$").values.tolist() == [["a", 2], ["b", 2]]
    log("again", [{"loss": 1}], {"exp_name": "a", "log_dir": "again", "seed": 0})
    with pytest.warns(ResultStoreWarning, match="log_dir"):
        assert store.top("loss", "min", over="seed")["n"].max() == 1


def test_reported_key_does_not_displace_a_column_of_ours(store, log):
    log("a", [{"loss": 1.0, "mean": 5.0, "trial": 6.0}], {"seed": 0})
    assert store.top("loss", "min", report=["trial", "loss"]).iloc[0].tolist() == ["exp", "a", 1, 1.0, 6.0]
    row = store.top("loss", "min", over="seed", report="mean").iloc[0]
    assert (row["mean"], row["result/mean"]) == (1.0, 5.0)


def test_no_chosen_trial_gives_no_rows(store, log):
    log("a", [{"loss": 1}], {"seed": 0})
    assert store.top("loss", "min", over="seed", report="loss", where={"status": "ERROR"}).empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "sed"}, "No config key 'sed'.*'seed'"),
        ({"over": []}, "over='seed'"),
        ({"report": ["los"]}, "No metric 'los'.*'loss'"),
        ({"over": "seed", "n": -1}, "whole number"),
    ],
)
def test_bad_argument_says_what_to_do(store, log, options, message):
    log("a", [{"loss": 1}], {"seed": 0})
    with pytest.raises(ResultStoreError, match=message):
        store.top("loss", "min", **options)


def test_command_gives_the_same_ranking(store, url, sweep):
    done = cli("top", "val/loss", "--mode=min", "--over=seed", "--report=test/acc", "-s", url, "-f", "json")
    assert json.loads(done.stdout) == store.top("val/loss", "min", over="seed", report=["test/acc"]).to_dict("records")


def test_report_at_last_gives_the_end_of_a_curve_that_lacks_the_chosen_step(store, url, log):
    for seed in range(2):
        training = [{"val": 2.0}, {"val": 1.0 + seed / 2}, {"val": 3.0}]
        log(f"s{seed}", [*training, {"test": 0.0}, {"test": 0.5 + seed}], {"seed": seed})
    options = {"scope": "best", "report": "test"}
    with pytest.warns(UserWarning, match="No trial logged 'test' at the step.*report_at='last'"):
        assert store.top("val", "min", **options)["test"].isna().all()
    assert store.top("val", "min", report_at="last", **options)[["step", "test"]].values.tolist() == [
        [2, 0.5],
        [2, 1.5],
    ]
    assert store.top("val", "min", over="seed", report_at="last", **options)["test"].tolist() == [1]
    assert store.top("val", "min", max_step=3, report_at="last", **options)["test"].isna().all()
    page = store.report("report.html", "val", "min", report_at="last", **options).read_text(encoding="utf-8")
    assert '"name":"test","basis":"last","values":[0.5,1.5]' in page
    done = cli("top", "val", "--mode=min", "--scope=best", "--report=test", "--report-at=last", "-s", url, "-f", "json")
    assert [row["test"] for row in json.loads(done.stdout)] == [0.5, 1.5]
    with pytest.raises(ResultStoreError, match="report_at must be"):
        store.top("val", "min", report_at="best")
