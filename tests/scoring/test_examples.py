"""Comparisons example by example, against SciPy, statsmodels and simulation."""

import json
import math

import numpy as np
import pytest
from scipy import stats

from resultstore import Table
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.stats import across_tasks, paired_examples
from tests.support import cli


@pytest.fixture
def versus(store, log):
    """Logs two tables, as dicts of columns, and compares their `s`."""

    def compare(a, b, **options):
        store.delete(experiment="exp") if len(store.experiments()) else None
        log("a", [{"t": Table(a)}]), log("b", [{"t": Table(b)}])
        return store.compare_examples("a", "b", "t", "s", **options)

    return compare


def test_right_and_wrong_get_mcnemars_exact_test_whatever_the_order_of_rows(versus):
    a = np.repeat([1, 0, 1, 0], [16, 8, 10, 16])
    b, order = np.repeat([0, 1, 1, 0], [16, 8, 10, 16]), np.random.default_rng(0).permutation(50)
    texts = np.array([f"q{id}" for id in range(50)])
    found = versus(
        {"id": range(50), "prompt": texts, "s": a, "said": a},
        {"id": order.astype(str), "prompt": texts[order], "s": b[order] == 1, "said": b[order]},
    )
    assert (found.n, found.only_a, found.only_b, found.unmatched, found.notes) == (50, 16, 8, 0, [])
    assert found.p == pytest.approx(stats.binomtest(8, 24).pvalue)
    figures = found.mean_a, found.mean_b, found.stderr_a, found.stderr_b, found.difference, found.stderr
    assert figures == pytest.approx((0.52, 0.36, stats.sem(a), stats.sem(b), 0.16, stats.sem(a - b)))
    assert found.verdict.startswith(
        "a cannot be told from b on s: 0.52 against 0.36, a difference of 0.16 (95% interval -0.03"
    )
    assert "could detect a difference of 0.29" in found.verdict
    assert list(found.rows.columns) == ["id", "s_a", "s_b", "difference", "prompt", "said_a", "said_b"]
    assert found.rows["id"].tolist() == list(range(24)) and found.rows["prompt"][23] == "q23"


def test_other_scores_get_the_paired_t_test_after_repeats_are_averaged(versus):
    a, b = np.random.default_rng(0).normal([[[0]], [[1]]], size=(2, 3, 20))
    found = versus({"id": np.tile(range(20), 3), "s": a.ravel()}, {"id": range(20), "s": b[0]})
    expected = stats.ttest_rel(a.mean(axis=0), b[0])
    assert (found.p, found.ci_low, found.ci_high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert found.verdict.startswith("b scores higher than a on s") and "a has 60 for 20 ids" in found.verdict
    assert found.rows["difference"].abs().is_monotonic_decreasing and found.n == 20


@pytest.mark.parametrize("binary", [False, True])
def test_clustered_errors_are_those_of_statsmodels(versus, binary):
    sm = pytest.importorskip("statsmodels.api")  # The run on the lowest dependencies lacks it.
    rng = np.random.default_rng(1)
    groups = rng.integers(12, size=200)
    a, b = rng.normal(size=(2, 12))[:, groups] + rng.normal(size=(2, 200))
    a, b = ((a > 0) * 1.0, (b > 0) * 1.0) if binary else (a, b)
    found = versus({"id": range(200), "s": a, "g": groups.astype(str)}, {"id": range(200), "s": b}, cluster="g")
    fits = [
        sm.OLS(y, np.ones(200)).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True) for y in (a, b, a - b)
    ]
    assert [found.stderr_a, found.stderr_b, found.stderr] == pytest.approx([fit.bse[0] for fit in fits])
    assert (found.p, found.ci_low, found.ci_high) == pytest.approx((fits[2].pvalues[0], *fits[2].conf_int()[0]))
    assert found.notes == ["Errors are clustered by g, in 12 clusters."]


def simulated(draw, truth, runs=1500):
    """How often the interval covers the truth, how often p is under 5%, and the usual detectable difference."""
    rng = np.random.default_rng(0)
    found = [paired_examples.paired(*draw(rng)) for _ in range(runs)]
    covered = np.mean([one.ci_low <= truth <= one.ci_high for one in found])
    return covered, np.mean([one.p < 0.05 for one in found]), np.median([one.detectable for one in found])


def right_or_wrong(n, only_a, only_b):
    def draw(rng):
        chance = rng.random(n)
        return (chance < only_a) * 1.0, (chance > 1 - only_b) * 1.0

    return draw


@pytest.mark.parametrize(("n", "only_a", "only_b"), [(10, 0.3, 0.1), (30, 0.05, 0), (50, 0.02, 0.02), (500, 0.1, 0.1)])
def test_interval_of_right_and_wrong_covers_and_the_test_keeps_its_level(n, only_a, only_b):
    covered, rejected, _ = simulated(right_or_wrong(n, only_a, only_b), only_a - only_b)
    assert covered >= 0.93 and (only_a != only_b or rejected <= 0.06)


def test_clustered_interval_covers_where_the_plain_one_does_not():
    groups = np.repeat(range(30), 10)

    def draw(rng):
        return rng.normal(size=30)[groups] + rng.normal(size=300), np.zeros(300)

    assert simulated(draw, 0)[0] < 0.7 and simulated(lambda rng: (*draw(rng), groups), 0)[0] >= 0.93


def test_the_detectable_difference_is_detected_four_times_in_five():
    for draw in (
        lambda by: right_or_wrong(400, 0.15 + by / 2, 0.15 - by / 2),
        lambda by: lambda rng: (rng.normal(by, size=25), np.zeros(25)),
    ):
        assert 0.75 < simulated(draw(simulated(draw(0), 0)[2]), 0)[1] < 0.85


def test_overall_intervals_of_tasks_means_cover():
    rng, truth = np.random.default_rng(0), np.array([0.3, 0.5, 0.52, 0.7, 0.9])
    errors, right = np.sqrt(truth * (1 - truth) / 100), [truth.mean(), 0.52, truth[1:4].mean()]
    found = [across_tasks.of_task_means(rng.binomial(100, truth) / 100, errors) for _ in range(800)]
    assert np.mean([(one.ci_low <= right) & (right <= one.ci_high) for one in found], axis=0).min() >= 0.93


def test_whatever_is_left_out_is_counted(versus):
    found = versus(
        {"id": [0, 1, 2, 3, 4, None, 6], "s": [1, math.nan, None, 0.5, 1, 1, 2], "prompt": list("abcdefg")},
        {"id": [0, 1, 2, 3, 5, 6], "s": [0, 1, 1, math.inf, 1, 0], "prompt": list("abcdxy")},
    )
    assert (found.n, found.unmatched, found.unscored, found.mean_a) == (2, 2, 3, 1.5)
    for said in ("no id: 1 row of a", "no finite s: 2 rows of a", "1 row of b", "only a has them: 1 example ('4')"):
        assert said in found.verdict
    assert "'prompt' differs in 1 of the 5 examples" in found.verdict


@pytest.mark.sqlite_only
def test_what_cannot_be_compared_is_refused_with_its_cause(versus):
    ids = {"id": [0, 1], "s": [0, 1]}
    for cause, a, b, options in [
        ("No column 's' in the table 't' of b. Closest", ids, {"id": [0], "ss": [1]}, {}),
        ("no numbers, such as 'C'.* numbers are 'id'", ids, {"id": [0, 1, 2], "s": [math.nan, 1, "C"]}, {}),
        ("no id in common: a has '0', '1' and b has 'x'", ids, {"id": ["x"], "s": [1]}, {}),
        ("No example has a finite 's' in both", ids, {"id": [0, 1], "s": [None, math.nan]}, {}),
        ("no rows", ids, {"id": [], "s": []}, {}),
        (
            "'prompt' differs, first in row 1: 'y' against 'z'",
            {"prompt": ["x", "y"], "s": [0, 1]},
            {"prompt": ["x", "z"], "s": [0, 1]},
            {},
        ),
        ("'label' differs", {"label": [1, 2], "s": [0, 1]}, {"label": [2, 1], "s": [0, 1]}, {}),
        ("'riddle' differs", {"riddle": ["x", "y"], "s": [0, 1]}, {"riddle": ["y", "x"], "s": [0, 1]}, {}),
        ("a has 2 examples and b 1", {"s": [0, 1]}, {"s": [0]}, {}),
        ("only a has ids", ids, {"s": [0, 1]}, {}),
        ("No column 'g'", ids, ids, {"cluster": "g"}),
        ("one cluster", ids | {"g": [1, 1]}, ids, {"cluster": "g"}),
        ("differ in the 'g' of example '1'", ids | {"g": [1, 2]}, ids | {"g": [1, 3]}, {"cluster": "g"}),
    ]:
        with pytest.raises((InvalidValueError, NotFoundError), match=cause):
            versus(a, b, **options)


@pytest.mark.sqlite_only
def test_rows_are_paired_by_place_where_only_the_answers_differ_and_few_rows_claim_little(versus):
    found = versus(
        {"prompt": ["x", "y", "z"], "answer": list("abc"), "s": [0, 1, 1]},
        {"prompt": ["x", "y"], "answer": list("de"), "s": [1, 1]},
    )
    assert (found.n, found.unmatched, found.rows["id"].tolist()) == (2, 1, [0])
    assert "paired by their place" in found.verdict and "could detect no difference" in found.verdict
    same = versus({"s": [1] * 30}, {"s": [1] * 30})
    assert (
        (same.p, len(same.rows)) == (1, 0) and same.ci_low < 0 < same.ci_high and "the same s on each" in same.verdict
    )
    assert "sign test, p = 0.5" in versus({"s": [0.3, 0.7]}, {"s": [0.2, 0.6]}).verdict
    assert versus({"s": [1e-170, 3e-170]}, {"s": [2e-170, 1e-170]}).p > 0.5
    assert "one example allows no test" in versus({"s": [0.5]}, {"s": [2]}).verdict


def test_rows_are_never_those_of_tables_that_came_later(versus):
    found = versus({"s": [0, 1]}, {"s": [1, 1]})
    versus({"s": [2, 3]}, {"s": [4, 5]})
    with pytest.raises(NotFoundError, match="deleted since"):
        _ = found.rows


def test_checkpoints_of_one_trial_are_compared_and_never_averaged(store, logger, url):
    with logger() as log:
        for step in (1, 2):
            rows = {"id": range(20), "s": [id < 10 * step for id in range(20)]}
            log.log({"loss": 1}, step), log.add_rows("at", rows, step), log.add_rows("on", rows)
        log.flush()
        for key in ("at", "on"):
            found = store.compare_examples(("a", 1), store.trial("a"), key, "s")
            assert (found.mean_a, found.mean_b, found.only_b) == (0.5, 1, 10)
        assert found.verdict.startswith("a at step 2 scores higher than a at step 1")
        assert "a later step has their id: 20 rows" in found.verdict and "is RUNNING" in found.verdict
    with pytest.raises(InvalidValueError, match="Name two trials, or two steps"):
        store.compare_examples("a", ("a", 2), "at", "s")
    command = "compare-examples", "a", "exp/a", "at", "s", "--step-a", "1", "--store", url
    assert json.loads(cli(*command, "-f", "json").stdout)["p"] == pytest.approx(2 / 2**10)
    assert len(cli(*command, "--rows", "-f", "csv").stdout.splitlines()) == 11
    assert "McNemar" in cli(*command).stdout and cli(*command, "-f", "csv").stdout.startswith("n,mean_a,")


def test_compare_takes_tables_as_tasks_and_examples_as_seeds(store, log, url):
    rng = np.random.default_rng(0)
    skill = {"base": 0.5, "tuned": 0.8, "other": 0.78}
    scores = {
        (model, task): rng.random(n) < chance for model, chance in skill.items() for task, n in (("x", 200), ("y", 80))
    }
    log("stale", [{"samples/x": Table({"id": [0], "ok": [0]})}], {"model": "base"})
    for (model, task), ok in scores.items():
        rows = {"id": range(len(ok)), "ok": ok}
        log(f"{model}-{task}", [{f"samples/{task}": Table(rows), "samples/z": Table({"bleu": [1]})}], {"model": model})
    log("bare", [{"loss": 1}], {"model": "bare"})
    found = store.compare("ok", "max", by="model", table="samples/*")
    cells, pairs = found.cells.set_index(["method", "task"]), found.pairs.set_index(["a", "b", "task"])
    assert cells["mean"].to_dict() == pytest.approx({key: ok.mean() for key, ok in scores.items()})
    assert cells["n"]["base"].tolist() == [200, 80] and not cells["missing"].any()
    pair = store.compare_examples("base-x", "tuned-x", "samples/x", "ok")
    assert pairs.loc[("base", "tuned", "x")][:4].tolist() == [pair.difference, pair.ci_low, pair.ci_high, pair.p]
    assert found.overall.set_index("method")["mean"]["base"] == pytest.approx(cells["mean"]["base"].mean())
    assert dict(found.left_out[["trial", "reason"]].values) == {
        "stale": "another run of its seed counts",
        "bare": "no table with ok",
    }
    assert "Left out, no column ok: 'samples/z'." in found.notes and len(found.trials) == 6
    assert "confidence interval over 80 to 200 examples" in found.to_latex() and "McNemar" in str(found)
    assert "beats base" in found.verdict and len(found.improvement) == 6 and found.plot().to_dict()
    assert (
        cli("compare", "ok", "--mode", "max", "--by", "model", "--table", "samples/*", "--store", url).stdout.count("±")
        > 6
    )
    with pytest.raises(NotFoundError, match=r"No column 'okay'.*'ok'"):
        store.compare("okay", "max", by="model", table="samples/*")


@pytest.mark.sqlite_only
def test_compare_of_tables_chooses_steps_and_averages_seeds_but_never_configs(store, log):
    for model, seed in ((model, seed) for model in "ab" for seed in (0, 1)):
        tables = [
            Table({"id": range(4 - (model == "b")), "s": [step + seed] * (4 - (model == "b"))}) for step in (1, 2, 3)
        ]
        log(
            f"{model}{seed}",
            [{"val": val, "t": one} for val, one in zip((1, 9, 5), tables, strict=True)],
            {"model": model, "seed": seed},
        )

    def compare(**options):
        return store.compare("s", "max", by="model", table="t", **options)

    with pytest.raises(InvalidValueError, match="differ in 'seed'"):
        compare()
    found = compare(over="seed")
    assert (
        found.cells["mean"].tolist() == [3.5, 3.5]
        and "(3/4)" in str(found)
        and "only the 3 of 4 examples" in str(found)
    )
    assert compare(over="seed", max_step=1).cells["mean"][0] == 1.5
    assert compare(over="seed", select=("val", "max"), scope="best").cells["mean"][0] == 2.5
    with pytest.raises(InvalidValueError, match="leave out `across`"):
        compare(across="seed")


def test_compare_of_tables_ranks_on_shared_examples_and_names_a_lacking_seed(store, log):
    full, part = (
        Table({"id": range(200), "c": [1] * 100 + [0] * 100}),
        Table({"id": range(100), "c": [1] * 70 + [0] * 30}),
    )
    for model, seed in ((model, seed) for model in ("full", "part") for seed in (0, 1)):
        tables = {"s/x": full if model == "full" else part} | ({} if (model, seed) == ("part", 1) else {"s/y": part})
        log(f"{model}{seed}", [tables], {"model": model, "seed": seed})
    found = store.compare("c", "max", by="model", over="seed", table="s/*")
    assert (
        "x: full has the best mean, and beats part." in found.verdict
        and "Fewer than 2 seeds: part on y (1)." in found.notes
    )
    best = found.cells.iloc[0]
    assert (best["mean"], best["n"], best["missing"]) == (1, 100, 100)
    assert (best["ci_low"], best["ci_high"]) == pytest.approx((100 / (100 + stats.norm.ppf(0.975) ** 2), 1))


def test_a_table_of_two_launches_or_of_one_batch_says_so(store, logger):
    for trial, ids, step in ("a", range(9), None), ("a", range(2), None), ("b", range(5), 1), ("b", range(5, 9), 2):
        with logger(trial) as log:
            log.add_rows("t", {"id": ids, "s": 1}, step)
    verdict = store.compare_examples("a", "b", "t", "s").verdict
    assert "a later one replaced 2 of them" in verdict and "Only step 2 of b counts" in verdict
