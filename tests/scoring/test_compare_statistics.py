"""A comparison's numbers against SciPy, published figures and simulation, and its verdict on awkward scores."""

import itertools

import numpy as np
import pytest
from scipy import stats

from resultstore.query.dimensions import Level
from resultstore.scoring.comparison.analysis import Analysis
from resultstore.scoring.comparison.design import Cell, Design, Run, Study
from resultstore.scoring.table import ScoredTrial
from resultstore.stats import across_tasks, significance
from tests.studies import AXES, compared

pytestmark = pytest.mark.sqlite_only

# Demšar (2006), Table 6: the AUC of four variants of C4.5 on 14 data sets, in thousandths. Of the two 975s,
# the paper ranks the first higher, by digits that it does not print.
DEMSAR = [
    [763, 599, 954, 628, 882, 936, 661, 583, 775, 1000, 940, 619, 972, 957],
    [768, 591, 971, 661, 888, 931, 668, 583, 838, 1000, 962, 666, 981, 978],
    [771, 590, 968, 654, 886, 916, 609, 563, 866, 1000, 965, 614, 975.1, 946],
    [798, 569, 967, 657, 898, 931, 685, 625, 875, 1000, 962, 669, 975, 970],
]


def random_scores(sizes, tasks=3):
    rng = np.random.default_rng(1)
    return {
        method: {f"t{task}": rng.normal(shift, 1 + shift, size).round(1) for task in range(tasks)}
        for shift, (method, size) in enumerate(zip("abc", sizes, strict=True))
    }


def simulated(scores, paired=False):
    """Of methods by tasks by seeds, with no store, as a simulation has thousands of cells."""
    cells = [
        [
            Cell(
                [Run(ScoredTrial(0, "", "", "", 1, seed=str(seed)), score, 1) for seed, score in enumerate(own)], {}, []
            )
            for own in row
        ]
        for row in scores.tolist()
    ]
    methods, tasks = ([Level(index, str(index)) for index in range(count)] for count in scores.shape[:2])
    return Analysis(Study(Design("score", "max", **AXES, paired=paired), methods, tasks, cells, None, [], [], [], []))


@pytest.mark.parametrize("paired", [False, True])
def test_cells_and_pairs_agree_with_scipy(store, paired):
    scores = random_scores([4, 6, 9])
    found = compared(store, scores, paired=paired)
    for cell in found.cells.itertuples():
        own = scores[cell.method][cell.task]
        expected = (len(own), own.mean(), own.std(ddof=1), *stats.ttest_1samp(own, 0).confidence_interval())
        assert (cell.n, cell.mean, cell.std, cell.ci_low, cell.ci_high) == pytest.approx(expected)
    assert len(found.pairs) == 9
    for pair in found.pairs.itertuples():
        a, b = scores[pair.a][pair.task], scores[pair.b][pair.task]
        b = b[: len(a)] if paired else b
        test = stats.ttest_rel(a, b) if paired else stats.ttest_ind(a, b, equal_var=False)
        expected = (a.mean() - b.mean(), *test.confidence_interval(), test.pvalue)
        assert (pair.difference, pair.ci_low, pair.ci_high, pair.p) == pytest.approx(expected)
    for _, task in found.pairs.sort_values("p").groupby("task"):
        assert task["p_holm"].tolist() == pytest.approx((task["p"] * [3, 2, 1]).cummax().clip(upper=1).tolist())
    assert ("only the seeds that both" in str(found)) == paired


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_overall_and_improvement_follow_the_definitions_of_agarwal_et_al(store, mode, sign):
    scores, ends = random_scores([4, 6, 9]), {"t0": (0, 1), "t1": (-5, 5), "t2": (1, 3)}
    found = compared(store, scores, mode, normalize=ends)
    scaled = {m: [(own[task] - low) / (high - low) for task, (low, high) in ends.items()] for m, own in scores.items()}
    for row in found.overall.itertuples():
        means = np.mean(scaled[row.method], axis=1)
        expected = (means.mean(), np.median(means), stats.trim_mean(np.ravel(scaled[row.method]), 0.25))
        assert (row.mean, row.median, row.iqm) == pytest.approx(expected)
    assert len(found.improvement) == 6
    for row in found.improvement.itertuples():
        a, b = sign * np.array(scaled[row.a]), sign * np.array(scaled[row.b])
        wins = stats.mannwhitneyu(a, b, axis=1, method="asymptotic").statistic
        assert row.probability == pytest.approx(wins.mean() / a.shape[1] / b.shape[1])
        assert row.p == pytest.approx(stats.wilcoxon(a.mean(axis=1), b.mean(axis=1)).pvalue)
    assert store.compare("score", mode, **AXES, normalize=ends).overall.equals(found.overall)


def test_mean_ranks_are_those_of_demsars_table_6(store):
    found = compared(store, {m: {t: [auc / 1000] for t, auc in enumerate(row)} for m, row in enumerate(DEMSAR)})
    assert found.overall["mean_rank"].round(3).tolist() == [3.143, 2.000, 2.893, 1.964]
    exact = stats.PermutationMethod(n_resamples=np.inf)
    assert found.improvement["p"][0] == pytest.approx(stats.wilcoxon(*DEMSAR[:2], method=exact).pvalue)


@pytest.mark.parametrize("tasks", [6, 10, 80])
def test_wilcoxon_agrees_with_scipy_with_ties_and_zeros(tasks):
    rng = np.random.default_rng(tasks)
    a, b = np.concatenate([rng.integers(9, size=(2, 4, tasks)), rng.normal(size=(2, 2, tasks))], axis=1)
    expected = [stats.wilcoxon(x, y).pvalue for x, y in zip(a, b, strict=True)]
    assert significance.wilcoxon(a / 10 + 0.1, b / 10 + 0.1)[0] == pytest.approx(expected)


@pytest.mark.parametrize("paired", [False, True])
def test_intervals_cover_95_percent_and_equal_methods_differ_on_at_most_5_percent_of_tasks(paired):
    found = simulated(np.random.default_rng(3).normal(0, np.arange(1, 5)[:, None, None], (4, 2000, 5)), paired)
    for part in (found.cells(), found.pairs()):
        assert 0.94 < np.mean((part["ci_low"] < 0) & (part["ci_high"] > 0)) < 0.965
    assert 0.02 < (found.p_holm < 0.05).any(axis=(0, 1)).mean() < 0.06
    assert (found.pairs()["p"].reshape(2000, 6) < 0.05).any(axis=1).mean() > 0.15


def test_equal_methods_are_rarely_told_apart_across_tasks():
    a, b = np.triu_indices(4, 1)
    means = np.random.default_rng(4).normal(size=(500, 4, 12))
    p, _ = significance.wilcoxon(means[:, a].reshape(-1, 12), means[:, b].reshape(-1, 12))
    assert 0.01 < np.mean([significance.holm(one).min() < 0.05 for one in p.reshape(500, 6)]) < 0.06


SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "uniform": lambda rng, size: rng.uniform(-2, 2, size),
    "tasks of unequal spread": lambda rng, size: rng.normal(size=size) * np.geomspace(0.3, 3, size[-2])[:, None],
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("tasks", "seeds"), [(3, 3), (3, 10), (8, 3), (26, 5)])
def test_every_interval_across_tasks_covers_at_least_93_percent(shape, tasks, seeds):
    rng, studies = np.random.default_rng(5), 400

    def drawn(count, seeds):
        return SHAPES[shape](rng, (count, tasks, seeds)) + np.linspace(0, 2, tasks)[:, None] ** 2

    # The true values, from so many seeds that they hardly vary.
    a, b = drawn(2, 40_000)
    truths = a.mean(), np.median(a.mean(axis=1)), stats.trim_mean(a.ravel(), 0.25)
    overall = simulated(drawn(studies, seeds)).overall()
    covered = {
        name: np.mean((overall[f"{name}_ci_low"] <= truth) & (overall[f"{name}_ci_high"] >= truth))
        for name, truth in zip(("mean", "median", "iqm"), truths, strict=True)
    }
    for lead in (0, 1):
        found = [
            across_tasks.improvement([one + lead, other])
            for one, other in drawn(2 * studies, seeds).reshape(-1, 2, tasks, seeds)
        ]
        covered[f"probability {lead}"] = np.mean(
            [one.ci_low[0, 1] <= (a + lead > b).mean() <= one.ci_high[0, 1] for one in found]
        )
    assert min(covered.values()) >= 0.93, covered


def test_lower_is_better_and_what_cannot_be_told_from_the_best_is_tied(store):
    found = compared(store, {"a": {"x": [1, 2, 3]}, "b": {"x": [2, 3, 4]}, "c": {"x": [20, 21, 22]}}, "min")
    assert found.cells[["best", "tied"]].values.tolist() == [[True, False], [False, True], [False, False]]
    assert found.verdict == "x: a has the best mean, and beats c, but cannot be told from b."
    assert found.overall["mean_rank"].tolist() == [1, 2, 3]


def test_one_seed_gives_no_interval_and_no_winner(store):
    found = compared(store, {"a": {"x": [1], "y": [2]}, "b": {"x": [3], "y": [4]}})
    for frame in (found.cells, found.pairs, found.overall, found.improvement):
        assert frame.filter(like="ci_").isna().all(axis=None)
    assert "too few seeds for a test against a" in found.verdict and "beats" not in found.verdict
    assert found.verdict.endswith("A test across tasks would need at least 6 of them.")


def test_equal_scores_share_the_best_whatever_their_rounding(store):
    scores = {"a": [0.1] * 3, "b": [0.1] * 7, "c": [0.05, 0.15], "d": [0.0, 0.0]}
    found = compared(store, {method: {"x": own, "y": own} for method, own in scores.items()})
    assert found.cells["best"].tolist() == [True] * 6 + [False] * 2
    assert found.pairs["p"][:3].tolist() == pytest.approx([1, 1, 0])
    assert found.overall["mean_rank"].tolist() == [2, 2, 2, 4]
    assert found.improvement[["probability", "p"]].values[0].tolist() == pytest.approx([0.5, 1])


def test_method_that_lacks_a_task_gains_nothing_by_it(store):
    found = compared(store, {"a": {"easy": [9, 9.2], "hard": [1, 2]}, "b": {"easy": [8, 8.2]}})
    assert found.overall["mean"].tolist() == pytest.approx([9.1, 8.1])
    assert "The overall figures leave out what some method has no score for: hard." in found.notes
    assert "hard: only a has a score." in found.verdict
    found = compared(store, {"c": {"hard": [1, 2]}})
    assert found.overall["mean"].isna().all() and found.improvement["probability"].isna().all()
    assert "No task has a score for every method" in str(found)


def test_verdict_on_many_tasks_counts_wins_and_tests_across_them(store):
    scores = {"a": {}, "b": {}}
    for task, method in itertools.product(range(8), "ab"):
        scores[method][task] = 10.0**task * np.array([1, 1.01, 1.02]) * (1 + (method == "a") * (1 if task else 0.001))
    found = compared(store, scores)
    assert found.verdict.splitlines() == [
        "a has the best mean on 8 of 8 tasks, and beats every other method on 7.",
        "Across 8 tasks, a has the best mean rank (1.00), and beats b.",
    ]
    assert any("7 dominates the overall mean" in note for note in found.notes)
