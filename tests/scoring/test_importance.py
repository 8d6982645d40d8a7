"""Which config keys matter, on sweeps whose truth is known."""

import json
import math
import sys

import numpy as np
import pytest
from scipy import stats

from resultstore import ResultStoreError, ResultStoreWarning
from tests.studies import fill, trial
from tests.support import cli

pytestmark = pytest.mark.sqlite_only


def test_numbers_text_and_absence_count_and_noise_does_not(store, url):
    rng, trials, rates, scores = np.random.default_rng(0), [], [], []
    for seed in range(120):
        method, lr, trick = str(rng.choice(list("abc"))), 10 ** rng.uniform(-6, 0), rng.random() < 0.5
        rates.append(lr)
        scores.append(-math.log10(lr) + 2.5 * (method == "b") + 1.3 * trick + (1e9 if seed == 7 else 0))
        more = {"lr": lr, "noise": rng.random(), "output_dir": f"o{seed}", **({"trick": None} if trick else {})}
        trials.append(trial(method, "x", seed, scores[-1], **more))
    fill(store, trials)
    found = store.importance("score", "max")
    assert found["key"].tolist()[:3] == ["lr", "method", "trick"]
    assert found["importance"].sum() == pytest.approx(1) and found["importance"][3:].sum() < 0.03
    assert found["correlation"][0] == pytest.approx(stats.spearmanr(rates, scores).statistic)
    assert math.isnan(found["correlation"][1]) and found.attrs["ignored"] == ["output_dir"]
    printed = json.loads(cli("importance", "score", "--mode=max", "-s", url, "-f", "json").stdout)
    assert [row["importance"] for row in printed] == found["importance"].tolist()


def test_within_removes_a_tasks_level_and_scale_and_the_keys_that_only_follow_it(store):
    rng = np.random.default_rng(1)
    drawn = [(task, *rng.random(2).tolist()) for task in (1, 1000) for _ in range(30)]
    # The best depth is opposite on the two tasks, so that it has no effect on average.
    scores = [task * (5 + (depth if task == 1 else -depth)) for task, depth, _ in drawn]
    trials = [
        trial("a", task, 0, score, depth=depth, noise=noise, size=task)
        for (task, depth, noise), score in zip(drawn, scores, strict=True)
    ]
    fill(store, trials)
    found = store.importance("score", "max", within="task")
    assert found["key"].tolist() == ["depth", "noise"] and found["importance"][0] > 0.9


def test_scores_that_are_noise_and_trials_left_out_are_warned_of(store):
    rng = np.random.default_rng(2)
    fill(store, [trial("a", "x", seed, rng.random(), lr=rng.random()) for seed in range(30)])
    fill(store, [trial("a", "x", 30, 1, "ERROR", lr=1), trial("a", "x", 31, math.nan, lr=1)])
    with pytest.warns(ResultStoreWarning) as caught:
        assert store.importance("score", "max")["importance"].sum() == pytest.approx(1)
    failed, _, diverged, poor = (str(one.message) for one in caught)
    assert "ERROR: a-x-30" in failed and "Diverged: a-x-31" in diverged and "held-out trials poorly" in poor


def test_what_cannot_be_weighed_is_refused_with_the_reason(store, monkeypatch):
    fill(store, [trial("a", "x", seed, [{"flat": 1, "score": seed}]) for seed in range(6)])
    monkeypatch.setitem(sys.modules, "sklearn.ensemble", None)
    for metric, options, message in [
        ("flat", {}, "the same 'flat'"),
        ("score", {"ignore": "seed"}, "No config key varies"),
        ("score", {"where": {"config/seed": 1}}, r"needs 5 finished trials.* Choose more trials\.$"),
        ("score", {}, r"resultstore\[importance\]"),
    ]:
        with pytest.raises(ResultStoreError, match=message):
            store.importance(metric, "max", **options)
