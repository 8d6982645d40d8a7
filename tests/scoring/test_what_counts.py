"""One rule says which trials count, for `top`, `compare`, `importance`, plots and status lines."""

import math

import numpy as np
import pytest

from resultstore import ResultStoreWarning
from resultstore.stats import significance
from tests.dashboard.browsing import data_of
from tests.studies import AXES, fill, trial
from tests.support import cli

SELECT = {"select": ("val", "max")}


def test_seed_that_failed_is_named_and_counts_only_when_asked(store):
    fill(store, [trial("a", "x", 0, 0.9), trial("a", "x", 1, 0.1, "ERROR")])
    for options, mean in ({}, 0.9), ({"unfinished": True}, 0.5):
        assert store.top("score", "max", over="seed", **options)["mean"].tolist() == [mean]
        assert store.compare("score", "max", **AXES, **options).cells["mean"].tolist() == [mean]
        assert store.plot("score", over="seed", **options).data["y"][0] == [mean]
    assert "a-x-1" in store.top("score", "max", over="seed").attrs["notes"][0]
    assert "Left out, ERROR: a-x-1" in str(store.plot("score", over="seed").title.subtitle)


def test_while_nothing_has_finished_a_plot_counts_every_seed_and_top_says_how_to(store):
    fill(store, [trial("a", "x", seed, seed, "INTERRUPTED") for seed in range(2)])
    assert store.plot("score", over="seed").data["y"][0] == [0.5]
    with pytest.warns(ResultStoreWarning, match="unfinished=True"):
        assert store.top("score", "max", over="seed")["n"].tolist() == [0]


def test_config_with_a_diverged_seed_is_chosen_only_if_all_have_one(store):
    for lr, losses, score in (1, [0.1, math.nan, math.inf], 0.99), (0.1, [0.2] * 3, 0.8):
        runs = [{"train_loss": loss, "val": score, "score": score} for loss in losses]
        fill(store, [trial("a", "x", seed, [run], lr=lr) for seed, run in enumerate(runs)])
    assert store.top("val", "max", over="seed")[["config/lr", "diverged"]].values.tolist() == [[0.1, 0], [1, 2]]
    assert store.compare("score", "max", **AXES, **SELECT).cells["config"][0] == {"lr": 0.1}
    (cell,) = store.compare("score", "max", **AXES, **SELECT, where="lr = 1").cells.itertuples()
    assert (cell.mean, cell.best, cell.diverged) == (0.99, False, 2)


def test_divergence_is_a_column_a_count_and_a_cause(store, url):
    fill(
        store,
        [
            trial("a", "x", seed, [{"Loss/train": 1}, {"Loss/train": loss}])
            for seed, loss in enumerate([1, math.nan, -math.inf])
        ],
    )
    assert store.trials()["diverged"].tolist() == [False, True, True]
    assert len(store.trials(where="diverged")) == len(store.trials(where={"diverged": True})) == 2
    for status in store.status(), cli("status", "-s", url).stdout, cli("watch", "-s", url).stdout:
        assert "(3 TERMINATED), 2 diverged" in status
    assert store.errors(group=True)[["type", "count"]].values.tolist() == [["DIVERGED", 2]]


def test_cell_that_lacks_seeds_says_so_in_every_format_and_is_tied_only_by_a_test(store):
    fill(store, [trial("a", "x", seed, 0.95 + seed / 100) for seed in range(3)] + [trial("b", "x", 0, 0.9)])
    found = store.compare("score", "max", **AXES)
    page = str(data_of(store.report())["parts"][0]["comparison"])
    for text in str(found), found.to_latex(), found.to_markdown(), found._repr_html_(), page:
        assert "0.900 (1/3)" in text
    assert not found.cells["tied"].any()


def test_rerun_with_no_test_score_does_not_displace_the_scored_run(store):
    fill(store, [trial("a", "x", seed, [{"val": 0.5, "score": 0.9}]) for seed in range(2)])
    fill(store, [trial("a", "x", 1, [{"val": 0.6}])])
    assert store.compare("score", "max", **AXES, **SELECT).cells[["n", "mean"]].values.tolist() == [[2, 0.9]]
    assert store.top("val", "max", over="seed", report="score")[["n", "score"]].values.tolist() == [[2, 0.9]]
    assert store.top("val", "max", over="seed")["mean"].tolist() == [0.55]


@pytest.mark.parametrize("late", [False, True])
def test_score_that_is_logged_after_training_is_found_by_top_and_compare(store, log, late):
    config = {"method": "a", "task": "x", "seed": 0}
    log("a", [{"val": 0.9}, {"val": 0.5}] + ([] if late else [{"score": 0.7}]), config)
    for score in (0.1, 0.7) if late else ():
        store.add_result("a", {"score": score})
    assert store.top("val", "max", scope="best", report="score")["score"].tolist() == [0.7]
    assert store.compare("score", "max", **AXES, **SELECT, scope="best").cells["mean"].tolist() == [0.7]


def test_wilcoxon_is_exact_where_few_tasks_differ():
    differences = np.array([[1.0, 2, 3, 4, *[0] * 10]])
    assert significance.wilcoxon(differences + 1, np.ones((1, 14)))[0] == [0.125]


def test_ranking_counts_the_trials_that_lack_the_metric_and_names_a_key_spelt_alike(store, log):
    log("a", [{"eval/loss": 1}])
    log("b", [{"other": 1}])
    assert store.top("eval/loss", "min").attrs["notes"] == ["1 trial did not log 'eval/loss'."]
    log("c", [{"eval_loss": 0.5}])
    for pick in store.top, store.best:
        with pytest.warns(
            ResultStoreWarning, match="2 trials did not log 'eval/loss', and 1 of them logged 'eval_loss'"
        ):
            pick("eval/loss", "min")


def test_memory_addresses_in_a_config_make_no_methods(store, log):
    for seed in range(3):
        env = f"<function make.<locals>.<lambda> at 0x7f00{seed}0>"
        config = {"seed": seed, "env_fn": env, "logger": {f"<Logger object at 0x7f11{seed}0>": {"name": "ppo"}}}
        log(f"s{seed}", [{"reward": seed}], config)
    (part,) = data_of(store.report())["parts"]
    assert dict(part["seeds"]["figures"])["n"] == [3] and not part["comparison"]["tables"]


def test_max_step_does_not_make_a_curve_a_single_value(store, log):
    log("a", [{"val": 1 / step} | ({"test": step} if step % 3 == 0 else {}) for step in range(1, 7)])
    with pytest.warns(ResultStoreWarning, match="No trial logged 'test' at the step"):
        assert store.top("val", "max", scope="best", report="test", max_step=4)["test"].isna().all()


def test_ranked_metric_that_ends_in_nan_is_a_divergence_wherever_it_is_known(store, url, log):
    log("a", [{"acc": 0.9}, {"acc": math.nan}])
    assert store.best("acc", "max", scope="best").diverged and not store.trials()["diverged"].any()
    assert "1 diverged" in cli("watch", "acc", "--mode=max", "-s", url).stdout
    store.tag("a", {"objective": "acc:max"})
    assert store.trials()["diverged"].all()
