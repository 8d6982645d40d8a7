"""A summary's mean is that of the live values, whatever has been added, superseded or overwritten."""

import math
import random

import pytest

from resultstore.storage.writing import summaries


def mean_of(store, key="x"):
    return store.sql(f"SELECT mean FROM summaries WHERE key = '{key}'")["mean"][0]


def log_steps(log, values, first_step=0):
    for step, value in enumerate(values, first_step):
        log.add_to_step({"x": value}, step, overwrite=True)
        log.flush()


def rebuild_summaries(log, last_step):
    log.add_to_step({"x": 0.0}, last_step + 1)
    log.rewind(last_step)
    log.flush()


@pytest.mark.parametrize("outlier", [1e18, -1e18, 1e40, 1e300, math.inf])
def test_overwritten_outlier_leaves_no_trace_in_the_mean(store, logger, outlier):
    log = logger()
    log_steps(log, [1.0, 2.0, 3.0, outlier])
    rebuild_summaries(log, 3)
    log_steps(log, [4.0], 3)
    assert mean_of(store) == 2.5


@pytest.mark.parametrize(
    "large", [[1e18, -1e18], [1e300, 1e18, -1e300, -1e18], [1.7e308, 1.7e308, -1.7e308, -1.7e308]], ids=str
)
def test_values_that_cancel_leave_the_small_ones_in_the_mean(store, logger, large):
    log = logger()
    log_steps(log, [1.0, *large])
    assert mean_of(store) == 1 / (len(large) + 1)
    rebuild_summaries(log, len(large))
    assert mean_of(store) == 1 / (len(large) + 1)


def test_values_that_cancel_across_attempts_leave_the_small_ones_in_the_mean(store, log):
    for value in (1e300, 1e18, 1.0, -1e300, -1e18):
        log("a", [{"x": value}], if_exists="append", config={})
    assert mean_of(store) == 0.2


@pytest.mark.parametrize("seed", range(4))
def test_mean_equals_the_exact_mean_after_any_rewinds_and_overwrites(store, logger, seed):
    chance, log, live = random.Random(seed), logger(), []
    pools = {
        "wide": [1e300, 1e18, 1.0, 0.1, 1e-300, 5e-324],
        "outliers": [1e18, 1e18 + 256, 1.0, 2.0, 0.3],
        "ladder": [1.1 * 2.0**power for power in range(0, 160, 20)],
    }
    for _ in range(50):
        for _ in range(chance.randint(1, 3)):
            result = {key: chance.choice(pool) * chance.choice((1, -1)) for key, pool in pools.items()}
            if live and chance.random() < 0.5:
                result = {key: -value for key, value in chance.choice(live).items()}
            step = chance.randrange(len(live) + 1) if chance.random() < 0.5 else len(live)
            log.add_to_step(result, step, overwrite=True)
            live[step : step + 1] = [result]
        if chance.random() < 0.3:
            del live[chance.randint(1, len(live)) :]
            log.rewind(len(live) - 1)
        log.flush()
        exact = {key: math.fsum(result[key] for result in live) / len(live) for key in pools}
        stored = dict(store.sql("SELECT key, mean FROM summaries").values)
        assert stored == pytest.approx(exact, rel=1e-13, abs=0)
    assert store.check() == []


def test_ordinary_values_are_never_summed_again(store, logger, monkeypatch):
    rescans = []
    monkeypatch.setattr(summaries, "_sum_rows", lambda *arguments: rescans.append(arguments))
    chance, log = random.Random(0), logger()
    for step in range(40):
        log.add_to_step({"noise": chance.gauss(0, 1), "sign": (-1) ** step, "zero": 0.0, "x": 0.5**step}, step)
        log.flush()
    log.rewind(30)
    log.flush()
    assert not rescans
