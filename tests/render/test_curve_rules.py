"""The rules of a curve, where plots, the dashboard and the report could disagree."""

import math

import numpy as np
import pytest

from tests.dashboard.browsing import data_of
from tests.studies import fill, trial


def captions(chart):
    return " ".join(chart.to_dict()["title"]["subtitle"])


def test_mean_breaks_where_a_seed_goes_nan_and_stays_broken_after_it_stops(store, log):
    for seed, losses in enumerate([[1] * 4, [1] * 4]):
        log(f"s{seed}", [{"loss": loss} for loss in losses], {"seed": seed})
    log("worst", [{"loss": loss} for loss in (4, 4, math.nan)], {"seed": 2})
    chart = store.plot("loss", over="seed")
    assert chart.data["y"][0] == [2, 2, None, None] and "Diverged: worst" in captions(chart)


def test_every_value_of_an_epoch_counts_for_one_trial_as_for_several(store, log):
    for seed in range(2):
        losses = [1, 100, 1, 2, math.nan, 2, 3, 3, 3]
        log(f"s{seed}", [{"loss": loss, "epoch": at // 3} for at, loss in enumerate(losses)], {"seed": seed})
    one, several = store.plot("loss", x="epoch", trial="s0"), store.plot("loss", x="epoch", over="seed")
    assert one.data["y"][0] == several.data["y"][0] == [34, None, 3]
    assert one.data["high"][0][0] == 100 and "Values at the same epoch are averaged" in captions(one)


@pytest.mark.parametrize("x", ["step", "epoch", "time"])
def test_seed_that_ends_early_is_noted_and_marked_along_any_x(store, logger, x):
    for seed, length in enumerate([3, 6]):
        with logger(f"s{seed}", {"seed": seed}) as one:
            for step in range(1, length + 1):
                one.add_to_step({"loss": seed, "epoch": step}, step, at=1e9 + step - 1)
    chart = store.plot("loss", x=x, over="seed")
    assert "Means that lack a seed for some or all of their length: 1" in captions(chart)
    assert chart.data["end_x"][0] == [2 if x == "time" else 3]


def test_x_of_another_call_at_the_same_step_is_joined_and_that_of_another_step_is_not(store, logger):
    with logger() as one:
        for step in (1, 2, 3):
            one.on_result({"loss": step}, step)
            if step != 2:
                one.on_result({"epoch": 10 * step}, step)
    chart = store.plot("loss", x="epoch")
    assert chart.data[["x", "y"]].values.tolist() == [[[10, 30], [1, 3]]] and "has no epoch: 1" in captions(chart)


def test_results_that_share_a_step_keep_their_own_x(store, logger):
    with logger() as one:
        for batch in range(6):
            one.on_result({"batch": batch} | ({"loss": batch} if batch % 2 else {}), step=0)
    assert store.plot("loss", x="batch").data["x"][0] == [1, 3, 5]


def test_x_that_rises_and_falls_is_drawn_and_smoothed_in_logged_order(store, log):
    rates = [1, 2, 3, 2, 1]
    log("a", [{"loss": loss, "lr": lr} for loss, lr in zip([8, 8, 8, 0, 0], rates, strict=True)])
    chart = store.plot("loss", x="lr", smooth=0.5)
    assert chart.data["x"].tolist() == [rates] and chart.data["y"][0][:3] == [8, 8, 8]
    assert "logged order" in captions(chart)
    assert all(layer["mark"]["order"] is False for layer in chart.to_dict()["layer"])


def test_logs_with_no_times_are_drawn_by_step_with_a_note(store):
    fill(store, [trial("a", "x", 0, [{"loss": 3}, {"loss": 2}])])
    chart = store.plot("loss", x="time")
    assert chart.data["x"][0] == [1, 2] and "hold no times" in captions(chart)


def test_default_x_is_the_axis_that_the_trials_define(store, log):
    log("a", [{"loss": 1, "acc": 1, "epoch": 7}], tags={"axis/l*": "epoch"})
    assert [store.plot(key).data["x"][0] for key in ("loss", "acc")] == [[7], [1]]
    assert store.plot("loss", x="step").data["x"][0] == [1]


def test_report_keeps_the_mean_and_count_of_what_it_thinned_away(store):
    values = np.random.default_rng(0).exponential(size=20_000)
    fill(store, [trial("a", "x", 0, [{"loss": value} for value in values.tolist()])])
    ((_, kept, extras),) = data_of(store.report())["curves"]["loss"].values()
    assert np.mean(kept) > 1.5 and sum(extras["counts"]) == len(values)
    assert np.average(extras["means"], weights=extras["counts"]) == pytest.approx(values.mean(), 1e-5)


def test_none_and_text_are_no_points_and_no_divergence(store, log):
    log("a", [{"loss": loss} for loss in (3, None, "warm", 2, None)])
    log("b", [{"loss": loss} for loss in (1, math.nan, 1)])
    chart = store.plot("loss")
    assert chart.data["y"].tolist() == [[3, 2], [1, None, 1]] and "Diverged" not in captions(chart)


def test_seed_that_diverged_and_then_failed_is_named_and_in_no_mean(store):
    fill(store, [trial("a", "x", 0, [{"acc": 0.9}]), trial("a", "x", 1, [{"acc": 0.1, "loss": math.nan}], "ERROR")])
    chart = store.plot("acc", over="seed")
    assert (
        chart.data["y"][0] == [0.9]
        and "Left out, ERROR: a-x-1" in captions(chart)
        and "Diverged: a-x-1" in captions(chart)
    )
