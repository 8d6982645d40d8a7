"""The table of `compare` and the bars of `importance`, with defaults for what the user has not chosen."""

import math
import re
from typing import NamedTuple

from resultstore.core.text import printable
from resultstore.dashboard.payloads import Comparison, Entry, Importances, Table, cell
from resultstore.dashboard.ranked_trials import Findings
from resultstore.errors import InvalidValueError, LimitError, MissingExtraError
from resultstore.query import launch_keys
from resultstore.query.configs import described
from resultstore.query.dimensions import counted, listed
from resultstore.query.trials import config_values
from resultstore.scoring.comparison.analysis import Analysis
from resultstore.scoring.comparison.cells import gather
from resultstore.scoring.comparison.design import Design
from resultstore.scoring.comparison.verdict import verdict
from resultstore.scoring.defaults import choose
from resultstore.scoring.importance import importance
from resultstore.scoring.scores import Rule
from resultstore.storage.names import CONFIG_PREFIX

_METHOD = re.compile(r"(.*[/_.])?(method|algo|algorithm|agent|model|arch|architecture|optimizer|variant)([/_]name)?")
_TASK = re.compile(r"(.*[/_.])?(task|data|dataset|env|environment|game|benchmark|problem)([/_](name|id))?")
_FEW_METHODS = 12
# Every two methods are tested on every task.
_MOST_METHODS, _MOST_TASKS = 50, 100


class Choices(NamedTuple):
    """As in `Store.compare`, with `select` as `val/acc:max`. None asks for the default, and an empty one for none."""

    by: str | None = None
    across: str | None = None
    over: tuple[str, ...] | None = None
    select: str | None = None
    ignore: tuple[str, ...] = ()


def comparison(found: Findings, given: Choices) -> Comparison:
    """What cannot be compared has no tables, and says why."""
    by, across, over, select = _completed(found, given)
    made: Comparison = {
        "by": by,
        "across": across,
        "over": list(over),
        "select": select,
        "ignore": list(given.ignore),
        "tables": [],
        "verdict": [],
        "notes": [],
        "problem": "",
    }
    if not by:
        return made
    try:
        key, _, its_mode = select.rpartition(":")
        selector, asked = (key, its_mode) if select else None, found.asked
        design = Design(
            *_objective(found), by, across or None, over, selector, asked.scope, asked.max_step, ignore=given.ignore
        )
        study = gather(found.selection, design)
        if len(study.methods) > _MOST_METHODS or len(study.tasks) > _MOST_TASKS:
            raise LimitError(
                f"This makes {counted(len(study.methods), 'method')} on {counted(len(study.tasks), 'task')}, and the "
                f"page shows up to {_MOST_METHODS} on {_MOST_TASKS}. Filter the trials, or use `resultstore compare`."
            )
    except InvalidValueError as error:
        made["problem"] = printable(str(error))
        return made
    analysis = Analysis(study)
    made["tables"] = [_cells(analysis), *([_overall(analysis)] if len(analysis.shared_tasks) > 1 else [])]
    made["verdict"], made["notes"] = list(map(printable, verdict(analysis))), list(map(printable, analysis.notes))
    return made


def importances(found: Findings, within: str, ignore: tuple[str, ...] = ()) -> Importances:
    try:
        metric, mode = _objective(found)
        rule = Rule.of(mode, found.asked.scope, found.asked.max_step)
        made = importance(found.selection, metric, rule, within or None, ignore=ignore)
    except (InvalidValueError, MissingExtraError) as error:
        return no_importances(printable(str(error)))
    keys, shares, correlations = (made.columns[name] for name in ("key", "importance", "correlation"))
    where = f", within each {within.removeprefix(CONFIG_PREFIX)}" if within else ""
    ignored = [f"Config keys that vary, and did not count: {listed(made.ignored, 20)}."] if made.ignored else []
    return {
        "bars": [(key, float(share), _number(r)) for key, share, r in zip(keys, shares, correlations, strict=True)],
        "legend": f"for {metric}{where}, from {counted(made.trials, 'trial')}; R² {made.r2:.2f} on held-out ones.",
        "notes": list(map(printable, [*made.warnings, *ignored])),
        "problem": "",
    }


def no_importances(problem: str) -> Importances:
    return {"bars": [], "legend": "", "notes": [], "problem": problem}


def _objective(found: Findings) -> tuple[str, str]:
    if not (found.choice and found.choice.mode):
        raise InvalidValueError("The trials are not ranked. Choose a metric, and whether less or more is better.")
    return found.choice.metric, found.choice.mode


def _completed(found: Findings, given: Choices) -> tuple[str, str, tuple[str, ...], str]:
    """Each default is taken from the varying config keys that no other choice has."""
    by, across, over, select, ignore = given
    values = config_values(found.selection)
    taken = {name.removeprefix(CONFIG_PREFIX) for name in (by, across, *(over or ()), *ignore) if name}
    taken |= set(launch_keys.launch_keys(values, found.varying))
    free = [key for key in found.varying if key not in taken]

    def take(keys: list[str]) -> str:
        if keys:
            free.remove(keys[0])
        return CONFIG_PREFIX + keys[0] if keys else ""

    seeds = [key for key in free if key in found.seed_keys]
    if over is None:
        over = tuple(take([key]) for key in seeds)
    else:
        # A seed that is left out of `over` must be refused, not chosen among.
        free = [key for key in free if key not in seeds]
    if across is None:
        across = take([key for key in free if _TASK.fullmatch(key.lower())])
    if by is None:
        few = [key for key in free if 1 < len(set(map(launch_keys.token, values[key].values()))) <= _FEW_METHODS]
        named = [key for key in few if _METHOD.fullmatch(key.lower())]
        text = [key for key in few if all(type(value) is str for value in values[key].values())]
        by = take(named or text or (few if over and len(free) == 1 else []))
    if select is None:
        choice = choose(found.selection, None, None, found.tags) if by and free else None
        # The page's metric may have a mode that the user gave.
        choice = found.choice if choice and found.choice and choice.metric == found.choice.metric else choice
        select = f"{choice.metric}:{choice.mode}" if choice and choice.mode else ""
    return by, across, over, select


def _cells(analysis: Analysis) -> Table:
    study, design, spread = analysis.study, analysis.study.design, analysis.spread

    def entry(method: int, task: int) -> Entry:
        own, at = study.cells[method][task], (method, task)
        about = [counted(len(own.runs), "seed"), str(cell(described(own.config))), *own.caveats]
        return {
            "value": _number(spread.mean[at]),
            "spread": [float(spread.std[at])] if math.isfinite(spread.std[at]) else [],
            "mark": "best" if analysis.best[at] else "tied" if analysis.tied[at] else "",
            "about": printable("; ".join(filter(None, about))),
        }

    fewest, most = int(spread.n[spread.n > 0].min()), int(spread.n.max())
    seeds = ("" if fewest == most else f"{fewest} to ") + counted(most, "seed")
    legend = f"{design.metric}, {'higher' if design.mode == 'max' else 'lower'} is better: "
    legend += f"mean ± standard deviation over {seeds}." if most > 1 else "one seed each."
    if design.select:
        tuned = list(dict.fromkeys(key for row in study.cells for own in row for key in own.config))
        if chosen := (["the step"] if design.scope in ("best", "all") else []) + tuned:
            legend += f" Chosen on {design.select[0]}: {listed(chosen)}."
    return {
        "columns": [design.by, *(task.name for task in study.tasks)],
        "rows": [(one.name, [entry(m, t) for t in range(len(study.tasks))]) for m, one in enumerate(study.methods)],
        "legend": f"{legend} Bold: best. Underlined: cannot be told from the best "
        "(Welch's t-test, Holm's correction within each task, 5% level).",
    }


def _overall(analysis: Analysis) -> Table:
    def entry(value: float, *ends: float) -> Entry:
        spread = list(map(float, ends)) if all(map(math.isfinite, ends)) else []
        return {"value": _number(value), "spread": spread, "mark": "", "about": ""}

    by_method = zip(analysis.study.methods, analysis.aggregates, analysis.mean_ranks, strict=True)
    return {
        "columns": [analysis.study.design.by, "Mean", "Median", "IQM", "Mean rank"],
        "rows": [(one.name, [*(entry(*part) for part in its.T), entry(rank)]) for one, its, rank in by_method],
        "legend": f"Across {counted(len(analysis.shared_tasks), 'task')}, with 95% bootstrap intervals. "
        "IQM is the interquartile mean.",
    }


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
