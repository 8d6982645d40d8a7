"""Picks, and generated histories against plain pandas."""

import itertools
import math

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from tests.support import exact, examples

quick = settings(
    max_examples=examples(30), derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
experiments = (f"e{number}" for number in itertools.count())


def test_nan_and_absence_never_win(log, store):
    log("a", [{"loss": 0.1}, {"loss": math.nan}])
    log("b", [{"loss": 0.3}])
    log("c", [{"other": 1}])
    assert store.top("loss", "min")["trial"].tolist() == store.top("loss", "max")["trial"].tolist() == ["b"]
    assert store.best("loss", "min", scope="best").trial == "a"


def test_last_and_best_differ(log, store):
    log("a", [{"acc": 0.9, "n": 1}, {"acc": 0.2}], {"lr": 1, "same": 0})
    log("b", [{"acc": 0.5}, {"acc": 0.6}], {"lr": 2, "same": 0})
    assert store.best("acc", "max").trial == "b"
    best = store.best("acc", "max", scope="best")
    assert (best.trial, best.step, best.value, best.result) == ("a", 1, 0.9, {"acc": 0.9, "n": 1})
    assert store.top("acc", "max", 1).to_dict("records") == [
        {"experiment": "exp", "trial": "b", "step": 2, "acc": 0.6, "config/lr": 2}
    ]


def test_last_is_from_the_latest_attempt_that_logged_the_key(log, store):
    log("a", [{"x": 1, "y": 1, "step": 100}])
    log("a", [{"x": 2, "step": 5}], if_exists="append")
    assert store.trial("a").last_result == {"x": 2, "y": 1}


def test_mean_does_not_depend_on_when_batches_were_written(logger, store):
    for name, flushing in (("a", True), ("b", False)):
        with logger(name) as log:
            for value in (1e16, 1.0, 0.1, -1e16):
                log.on_result({"x": value})
                if flushing:
                    log.flush()
    assert store.top("x", "max", scope="avg")["x"].tolist() == [1.1 / 4] * 2


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4)
keys = st.sampled_from(["a", "A", "b", "step", "trial", "é", *map(str, range(40))])
results = st.dictionaries(
    keys, st.recursive(leaves, lambda inner: st.lists(inner, max_size=3), max_leaves=4), max_size=40
)


@pytest.mark.slow
@quick
@given(history=st.lists(st.tuples(results, st.booleans()), max_size=8), cut=st.integers(0, 8))
def test_generated_history_comes_back_exactly(logger, store, history, cut):
    experiment = next(experiments)
    with logger(experiment=experiment) as log:
        for step, (result, flush) in enumerate(history, 1):
            log.on_result(result, step)
            if flush:
                log.flush()
    logged = [result for result, _ in history]
    assert exact(list(store.results("a", experiment))) == exact(logged)
    frame = store.progress(experiment=experiment)
    for row, result in enumerate(logged):
        for key in result.keys() - {"step", "trial"}:
            value, shown = result[key], frame[key].iloc[row : row + 1].tolist()[0]
            assert pd.isna(shown) if value is None or value != value else exact(shown) == exact(value) or shown == value
    logger(experiment=experiment, resume_from=cut).close()
    assert exact(list(store.results("a", experiment))) == exact(logged[:cut])
    assert store.check() == []
    store.delete(experiment=experiment)


numbers = (
    st.sampled_from([math.nan, math.inf, -math.inf]) | st.integers(-2, 2) | st.integers(-40, 40).map(lambda n: n / 8)
)
attempts = st.tuples(st.none() | st.integers(0, 6), st.lists(st.tuples(st.integers(0, 6), numbers), max_size=6))


def pandas_score(rows, mode, scope):
    """The (value, step) of one trial's rows, which are in logged order."""
    ordered = rows.sort_values(["attempt", "step"], kind="stable")
    if scope == "best":
        if rows["x"].isna().all():
            return math.nan, None
        place = rows["x"].idxmin() if mode == "min" else rows["x"].idxmax()
        return rows["x"][place], rows["step"][place]
    window = {"last": 1, "last-3-avg": 3, "avg": len(rows)}[scope]
    return ordered["x"].tail(window).mean(), ordered["step"].iloc[-1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@quick
@given(sweep=st.lists(st.lists(attempts, min_size=1, max_size=3), min_size=1, max_size=3))
def test_summaries_and_picks_equal_pandas(logger, store, sweep):
    experiment, live = next(experiments), []
    for trial, its_attempts in zip("cab", sweep, strict=False):
        for number, (resume_from, logged) in enumerate(its_attempts):
            if resume_from is not None:
                live = [row for row in live if row[0] != trial or row[2] <= resume_from]
            with logger(trial, experiment=experiment, if_exists="append", resume_from=resume_from) as log:
                for step, value in logged:
                    log.on_result({"x": value}, step)
                    live.append((trial, number, step, float(value)))
    if not live:
        return
    table = pd.DataFrame(live, columns=["trial", "attempt", "step", "x"])

    summaries = store.sql("SELECT * FROM summaries WHERE experiment = ?", [experiment]).set_index("trial")
    expected = table.groupby("trial")["x"].agg(["count", "min", "max", "mean"])
    pd.testing.assert_frame_equal(summaries[list(expected)].sort_index().astype(float), expected.astype(float))

    for mode, scope, cap in itertools.product(("min", "max"), ("last", "best", "avg", "last-3-avg"), (None, 3)):
        capped = table if cap is None else table[table["step"] <= cap]
        scores = [(trial, *pandas_score(rows, mode, scope)) for trial, rows in capped.groupby("trial", sort=False)]
        ranked = sorted((s for s in scores if not math.isnan(s[1])), key=lambda s: s[1], reverse=mode == "max")
        top = store.top("x", mode, scope=scope, max_step=cap, experiment=experiment)
        assert list(zip(top["trial"], top["x"], top["step"], strict=True)) == ranked
        if ranked:
            best = store.best("x", mode, scope=scope, max_step=cap, experiment=experiment)
            assert (best.trial, best.value, best.step) == ranked[0]
