"""Which trials a comparison counts, and what it says of the others."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

from resultstore import ResultStoreError, ResultStoreWarning
from tests.studies import AXES, compared, fill, trial

TUNED = {**AXES, "select": ("val", "min"), "scope": "best"}


def curve(val, test):
    return [{"val": float(one), "test": float(other)} for one, other in zip(val, test, strict=True)]


def test_steps_and_configs_are_chosen_as_pandas_would_and_never_on_the_test_metric(store):
    rng, rows = np.random.default_rng(0), []
    for method, task, lr, seed in itertools.product("ab", "xy", (1, 2, 3), range(3)):
        val, test = rng.random((2, 4))
        rows += [(method, task, lr, seed, *one) for one in zip(range(1, 5), val, test, strict=True)]
        # The same validation beside a test that is upside down, and one that is the best wherever validation is worst.
        tests = {"plain": test, "flipped": -test, "bait": val}
        fill(store, [trial(method, task, seed, curve(val, one), experiment=name, lr=lr) for name, one in tests.items()])
    frame = pd.DataFrame(rows, columns=["method", "task", "lr", "seed", "step", "val", "test"])
    picks = frame.loc[frame.groupby(["method", "task", "lr", "seed"])["val"].idxmin()]
    means = picks.groupby(["method", "task", "lr"])[["val", "test"]].mean()
    expected = means.loc[means.groupby(["method", "task"])["val"].idxmin()]
    plain, *others = (store.compare("test", "max", **TUNED, experiment=name) for name in tests)
    assert plain.cells["mean"].tolist() == pytest.approx(expected["test"].tolist())
    assert plain.cells["config"].tolist() == [{"lr": lr} for *_, lr in expected.index]
    for other in others:
        assert other.cells["config"].tolist() == plain.cells["config"].tolist()
        assert other.trials["step"].tolist() == plain.trials["step"].tolist()


def test_config_that_won_on_validation_stays_chosen_though_it_lacks_the_test(store):
    untested = [{"val": 0.0}, {"val": 1.0, "test": 1.0}, {"val": 1.0, "test": 2.0}]
    fill(store, [trial("a", "x", 0, untested, lr=1), trial("a", "x", 0, curve([1], [9]), lr=2)])
    fill(store, [trial("b", "x", 0, curve([1], [3]), lr=2)])
    cell = store.compare("test", "max", **TUNED).cells.iloc[0]
    assert (cell["n"], cell["config"], cell["note"]) == (0, {"lr": 1}, "seed=0: no finite test at the selected step")


def test_metric_logged_once_counts_unless_it_is_past_max_step(store):
    fill(store, [trial("a", "x", 0, [{"val": 1.0}, {"val": 2.0}, {"test": 0.5}])])
    assert store.compare("test", "max", **TUNED).cells["mean"].tolist() == [0.5]
    with pytest.raises(ResultStoreError, match="no finite test at the selected step"):
        store.compare("test", "max", **TUNED, max_step=2)


@pytest.mark.filterwarnings("ignore:.*resume_from")
def test_step_that_was_trained_twice_gives_the_test_of_the_model_that_was_picked(store, log):
    config = {"method": "a", "task": "x", "seed": 0}
    log("t", [{"step": 1, "val": 0.0, "test": 1.0}], config)
    log("t", [{"step": 1, "val": 5.0, "test": 2.0}], config, if_exists="append")
    assert store.compare("test", "max", **TUNED).cells["mean"].tolist() == [1]
    assert store.compare("test", "max", **{**TUNED, "scope": "last"}).cells["mean"].tolist() == [2]


def test_configs_are_never_averaged_as_seeds(store):
    fill(store, [trial("a", "x", seed, seed, lr=seed, output_dir=f"o{seed}", workers=seed) for seed in range(2)])
    with pytest.raises(ResultStoreError, match=r"a on x differ in 'lr' and 'workers', so.*`select`"):
        store.compare("score", "max", **AXES)
    found = store.compare("score", "max", **AXES, ignore=["lr", "config/workers"])
    assert (found.cells["n"].item(), found.ignored) == (2, ["output_dir", "lr", "workers"])
    assert "did not count: output_dir, lr and workers" in str(found)


def test_seeds_are_not_chosen_among_as_configs_without_a_word(store):
    fill(store, [trial("a", "x", seed, curve([seed], [1]), alias=f"run{seed}") for seed in range(2)])
    with pytest.warns(ResultStoreWarning, match=r"ignore=\['alias'\]"):
        store.compare("test", "max", **TUNED)
    with pytest.warns(ResultStoreWarning, match="among values of seed"):
        store.compare("test", "max", **{**TUNED, "over": None})


@pytest.mark.parametrize("select", [None, ("score", "max")])
def test_seed_that_ran_again_in_another_folder_is_refused_until_the_folder_is_ignored(store, select):
    fill(store, [trial("a", "x", seed, score, log_dir=f"d{score}") for seed, score in [(0, 9), (1, 2), (0, 4)]])
    with pytest.raises(ResultStoreError, match=r"ignore=\['log_dir'\]"):
        store.compare("score", "max", **AXES, select=select)
    cell = store.compare("score", "max", **AXES, select=select, ignore="log_dir").cells.iloc[0]
    assert (cell["mean"], cell["note"]) == (3, "seed=0: ran more than once, and the latest complete run counts")


def test_every_trial_is_counted_or_named_with_its_reason(store, log):
    fill(store, [trial("a", "x", seed, seed, out=f"o{seed}") for seed in range(5)])
    fill(store, [trial("a", "x", 0, 50, "ERROR", out="crashed"), trial("a", "y", 0, 7)])
    fill(store, [trial("b", "x", seed, score) for seed, score in enumerate([1, math.nan, math.inf, 4])])
    log("stray", [{"score": 1}], {"task": "x"})
    store.archive(where={"config/method": "b", "config/seed": 3})
    found = store.compare("score", "max", **AXES)
    assert found.cells[["n", "note"]].values.tolist() == [
        [5, "seed=0: ERROR"],
        [1, "seed=1 & seed=2 & seed=3 & seed=4: no trial"],
        [1, "seed=1 & seed=2: diverged, no finite score; seed=3 & seed=4: no trial"],
        [0, "no trial"],
    ]
    assert sorted(found.left_out["reason"]) == ["ERROR", "archived", "no finite score", "no finite score", "no method"]
    assert sorted([*found.trials["trial"], *found.left_out["trial"]]) == sorted(store.trials()["trial"])
    for text in (str(found), found.to_latex(), found.to_markdown(), found._repr_html_()):
        assert all(name in text for name in found.left_out["trial"]) and "No score: b on y" in text
    assert store.compare("score", "max", **AXES, archived=True).cells["n"].tolist() == [5, 1, 2, 0]


def test_unfinished_trials_count_when_asked_and_unequal_budgets_are_named(store):
    steps = [{"score": float(step)} for step in range(1, 11)]
    fill(store, [trial("a", "x", 0, steps), trial("a", "x", 1, steps[:3], "ERROR"), trial("b", "x", 0, steps[:5])])
    assert store.compare("score", "max", **AXES).cells["mean"].tolist() == [10, 5]
    for ask, options in [(store.compare, AXES), (store.importance, {})]:
        with pytest.raises(ResultStoreError, match="count with --unfinished"):
            ask("score", "max", where={"status": "ERROR"}, **options)
    found = store.compare("score", "max", **AXES, unfinished=True)
    assert found.cells["mean"].tolist() == [6.5, 5]
    assert "seed=1: ERROR, and counted" in found.cells["note"][0]
    assert "Unequal budgets, by each trial's last step: a 3 to 10 and b 5 against 10 on x." in found.notes
    capped = store.compare("score", "max", **AXES, unfinished=True, max_step=3)
    assert capped.cells["mean"].tolist() == [3, 3] and "budgets" not in str(capped)


def test_unequal_tuning_and_choosing_on_the_reported_metric_are_named(store):
    fill(store, [trial(method, "x", 0, lr, lr=lr) for method, lr in [("a", 1), ("a", 2), ("b", 1)]])
    notes = " ".join(store.compare("score", "max", **AXES, select=("score", "max")).notes)
    assert "a method tried: 1 to 2 on x" in notes and "configs were chosen on score itself" in notes


def test_methods_and_tasks_may_be_tags_or_experiments_and_trials_pool_otherwise(store):
    fill(store, [trial("a", "x", seed, seed, experiment=f"e{seed}") for seed in range(2)])
    assert store.compare("score", "max", by="method", over="seed").cells[["task", "n"]].values.tolist() == [[None, 2]]
    store.tag(tags={"arm": "new"}, where={"config/task": "x"})
    found = store.compare("score", "max", by="tag/arm", across="experiment")
    assert found.cells[["method", "task", "mean"]].values.tolist() == [["new", "e0", 0], ["new", "e1", 1]]


def test_repeats_without_a_seed_are_averaged_over_trial(store):
    fill(store, [trial("a", "x", 0, score) for score in (1, 3)])
    assert store.compare("score", "max", by="method").cells["mean"].item() == 3
    assert store.compare("score", "max", by="method", over="trial").cells["mean"].item() == 2


def test_values_are_told_apart_as_configs_are_and_ordered_as_people_would(store):
    methods = ["m10", "m9", 10, 2, 2.0, "2", True, [1]]
    fill(store, [trial(method, "x", seed, 1) for seed, method in enumerate(methods)])
    cells = store.compare("score", "max", **AXES).cells
    assert (cells["method"].tolist(), cells["n"].tolist()) == ([2, 10, "2", [1], "m9", "m10", True], [2, *[1] * 6])


@pytest.mark.sqlite_only
def test_bad_argument_says_what_to_do(store):
    compared(store, {"a": {"x": [1]}})
    for options, message in [
        ({"by": "metod"}, "Closest: 'method'"),
        ({"by": ["method"]}, "one config key"),
        ({"by": "tag/arm"}, "No tag 'arm'"),
        ({"by": "seed"}, "different things"),
        ({"select": "val"}, "a metric and its mode"),
        ({"select": ("score", "best")}, "'min' or 'max'"),
        ({"paired": True, "over": None}, "needs `over`"),
        ({"normalize": {"y": (0, 1)}}, r"no \(low, high\) for 'x', but for y"),
        ({"normalize": {"x": (1, 1)}}, "two different numbers"),
        ({"normalize": {"x": (1, 0)}}, "upside down"),
        ({"where": {"status": "ERROR"}}, "No chosen trial"),
    ]:
        with pytest.raises(ResultStoreError, match=message):
            store.compare("score", "max", **AXES | options)
