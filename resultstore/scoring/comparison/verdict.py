"""Say in words which method is better, and no more than the tests support."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from resultstore.core.wording import counted, listed
from resultstore.scoring.comparison.analysis import Analysis
from resultstore.stats.significance import ALPHA

_TASKS_TOLD = 6


def verdict(analysis: Analysis, methods: Sequence[str] | None = None, tasks: Sequence[str] | None = None) -> list[str]:
    """A line for each task, or for each winner where tasks are many, then one across tasks. Names can be given."""
    study = analysis.study
    methods = methods or [method.name for method in study.methods]
    tasks = tasks or [task.name for task in study.tasks]
    if len(methods) == 1:
        return [f"There is nothing to compare {methods[0]} with."]
    if study.design.across is None:
        return [_on_a_task(analysis, methods, 0)]
    if len(tasks) <= _TASKS_TOLD:
        lines = [f"{task}: {_on_a_task(analysis, methods, index)}" for index, task in enumerate(tasks)]
    else:
        lines = list(_wins(analysis, methods))
    return [*lines, _across_tasks(analysis, methods)] if len(tasks) > 1 else lines


def _on_a_task(analysis: Analysis, methods: Sequence[str], task: int) -> str:
    def named(which: NDArray[np.bool_]) -> str:
        return listed([methods[index] for index in np.flatnonzero(which).tolist()])

    best, tied, diverged = analysis.best[:, task], analysis.tied[:, task], analysis.diverged[:, task] > 0
    scored = analysis.spread.n[:, task] > 0
    ending = f" Seeds of {named(diverged)} diverged." if diverged.any() else ""
    if scored.sum() < 2:
        return (f"only {named(scored)} has a score." if scored.any() else "no method has a score.") + ending
    if not best.any():
        return "no method is best." + ending
    rivals = scored & ~best & ~tied & ~diverged
    untested = rivals & np.isnan(analysis.p_holm[best, :, task]).any(axis=0)
    verdict = f"{named(best)} {'has' if best.sum() == 1 else 'share'} the best mean"
    verdict += " of the methods that did not diverge" if (scored & diverged).any() else ""
    if (beaten := rivals & ~untested).any():
        verdict += f", and {'beats' if best.sum() == 1 else 'beat'} {named(beaten)}"
    verdict += f", but cannot be told from {named(tied)}." if tied.any() else "."
    too_few = f" There are too few {analysis.study.design.unit}s for a test against {named(untested)}."
    return verdict + (too_few if untested.any() else "") + ending


def _wins(analysis: Analysis, methods: Sequence[str]) -> Iterator[str]:
    best, contested = analysis.best, (analysis.spread.n > 0).sum(axis=0) > 1
    tested = ~np.isnan(analysis.p_holm) | (analysis.spread.n == 0) | np.eye(len(methods), dtype=bool)[:, :, None]
    alone = (best.sum(axis=0) == 1) & ~analysis.tied.any(axis=0) & ~analysis.diverged.any(axis=0) & contested
    clear = (best & tested.all(axis=1) & alone).sum(axis=1)
    wins = (best & contested).sum(axis=1)
    for index in np.argsort(-wins, kind="stable")[: np.count_nonzero(wins)]:
        yield (
            f"{methods[index]} has the best mean on {wins[index]} of {counted(int(contested.sum()), 'task')}, "
            f"and beats every other method on {clear[index] or 'none'}."
        )


def _across_tasks(analysis: Analysis, methods: Sequence[str]) -> str:
    count, ranks = len(analysis.shared_tasks), analysis.mean_ranks
    if count < 2:
        return "Too few tasks have a score for every method to compare them across tasks."
    leaders = np.flatnonzero(ranks == ranks.min()).tolist()
    said = (
        f"Across {count} tasks, {listed([methods[index] for index in leaders])} "
        f"{'has' if len(leaders) == 1 else 'share'} the best mean rank ({ranks.min():.2f})"
    )
    # A method that wins every task gets p = 2 / 2**tasks, which Holm's correction multiplies by the pairs.
    needed = math.floor(math.log2(2 * math.comb(len(methods), 2) / ALPHA)) + 1
    tests = analysis.across_tasks
    beaten = np.flatnonzero(((tests.p_holm < ALPHA) & tests.leads)[leaders].all(axis=0)).tolist()
    if count < needed and not beaten:
        return f"{said}. A test across tasks would need at least {needed} of them."
    rest = [name for index, name in enumerate(methods) if index not in (*beaten, *leaders)]
    if beaten:
        said += f", and {'beats' if len(leaders) == 1 else 'beat'} {listed([methods[i] for i in beaten])}"
    return said + (f", but cannot be told from {listed(rest)}." if rest else ".")
