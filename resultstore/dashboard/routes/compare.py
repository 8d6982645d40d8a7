"""The Compare screen: configs across seeds, `compare` and `importance`, with defaults for what is not chosen."""

import math
import re
from typing import NamedTuple

from resultstore.core.text import printable, shortened
from resultstore.core.wording import counted, listed
from resultstore.curves.labels import Labels
from resultstore.dashboard.arguments import Averaged, Compared, Weighed
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.payloads import Comparison, Entry, Importances, Seeds, Table
from resultstore.dashboard.ranked_trials import RankedTrials
from resultstore.dashboard.rewording import for_the_page
from resultstore.errors import InvalidValueError, LimitError, MissingExtraError
from resultstore.query import launch_keys
from resultstore.query.configs import described
from resultstore.query.equality import identity
from resultstore.render.paper import markup, table as paper
from resultstore.scoring.comparison.analysis import Analysis
from resultstore.scoring.comparison.cells import study_of
from resultstore.scoring.comparison.design import Cell, Design
from resultstore.scoring.comparison.verdict import verdict
from resultstore.scoring.defaults import choose, scope_of
from resultstore.scoring.importance import importance as weighed
from resultstore.scoring.scores import Rule
from resultstore.scoring.seed_groups import seed_keys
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


def choices_of(asked: Compared) -> Choices:
    over = asked.over and tuple(filter(None, asked.over))
    return Choices(asked.by, asked.across, over, asked.select, asked.ignore)


def seeds(backend: Backend, asked: Averaged) -> Seeds | None:
    with backend.ranked(asked) as ranked:
        found = ranked.across_seeds()
    return best_configs(found, asked.most) if found and asked.most else found


def best_configs(found: Seeds, most: int) -> Seeds:
    return {
        "over": found["over"],
        "config": found["config"][:most],
        "members": found["members"][:most],
        "figures": [(name, values[:most]) for name, values in found["figures"]],
        "note": found["note"][:most],
        "more": max(len(found["config"]) - most, 0),
    }


def comparison(backend: Backend, asked: Compared) -> Comparison:
    with backend.ranked(asked) as ranked:
        return compared(ranked, choices_of(asked))


def importance(backend: Backend, asked: Weighed) -> Importances:
    with backend.ranked(asked) as ranked:
        return importances(ranked, asked.within, asked.ignore)


def compared(found: RankedTrials, given: Choices) -> Comparison:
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
            *_objective(found),
            by,
            across or None,
            over,
            selector,
            scope_of(found.selection, *selector, asked.scope) if selector else found.scope,
            asked.max_step,
            unfinished=asked.unfinished,
            ignore=given.ignore,
        )
        study = study_of(found.selection, design)
        if len(study.methods) > _MOST_METHODS or len(study.tasks) > _MOST_TASKS:
            raise LimitError(
                f"This makes {counted(len(study.methods), 'method')} on {counted(len(study.tasks), 'task')}, and the "
                f"page shows up to {_MOST_METHODS} on {_MOST_TASKS}. Filter the trials, or use `resultstore compare`."
            )
    except InvalidValueError as error:
        made["problem"] = for_the_page(str(error))
        return made
    analysis = Analysis(study)
    cells, *overall = paper.tables_of(analysis, Labels(None), paper.Options())
    made["tables"] = [_table(cells, study.cells), *map(_table, overall)]
    made["verdict"], made["notes"] = list(map(printable, verdict(analysis))), list(map(for_the_page, analysis.notes))
    return made


def importances(found: RankedTrials, within: str, ignore: tuple[str, ...] = ()) -> Importances:
    try:
        metric, mode = _objective(found)
        rule = Rule.of(mode, found.scope, found.asked.max_step)
        made = weighed(found.selection, metric, rule, within or None, found.asked.unfinished, ignore)
    except (InvalidValueError, MissingExtraError) as error:
        return no_importances(for_the_page(str(error)))
    keys, shares, correlations = (made.columns[name] for name in ("key", "importance", "correlation"))
    where = f", within each {within.removeprefix(CONFIG_PREFIX)}" if within else ""
    ignored = [f"Config keys that vary, and did not count: {listed(made.ignored, 20)}."] if made.ignored else []
    return {
        "bars": [(key, float(share), _number(r)) for key, share, r in zip(keys, shares, correlations, strict=True)],
        "legend": f"for {metric}{where}, from {counted(made.trials, 'trial')}; R² {made.r2:.2f} on held-out ones.",
        "notes": list(map(for_the_page, [*made.warnings, *ignored])),
        "problem": "",
    }


def no_importances(problem: str) -> Importances:
    return {"bars": [], "legend": "", "notes": [], "problem": problem}


def _objective(found: RankedTrials) -> tuple[str, str]:
    if not (found.choice and found.choice.mode):
        raise InvalidValueError("The trials are not ranked. Choose a metric, and whether less or more is better.")
    return found.choice.metric, found.choice.mode


def _completed(found: RankedTrials, given: Choices) -> tuple[str, str, tuple[str, ...], str]:
    """Each default is taken from the varying config keys that no other choice has."""
    by, across, over, select, ignore = given
    values = launch_keys.comparable_configs(found.selection)
    varying = launch_keys.varying(values, filter(values.__contains__, found.varying), [row.id for row in found.trials])
    taken = {name.removeprefix(CONFIG_PREFIX) for name in (by, across, *(over or ()), *ignore) if name}
    taken |= set(launch_keys.launch_keys(values, varying))
    free = [key for key in varying if key not in taken]

    def take(keys: list[str]) -> str:
        if keys:
            free.remove(keys[0])
        return CONFIG_PREFIX + keys[0] if keys else ""

    named_seeds = seed_keys(free)
    if over is None:
        over = tuple(take([key]) for key in named_seeds)
    else:
        # A seed that is left out of `over` must be refused, not chosen among.
        free = [key for key in free if key not in named_seeds]
    if across is None:
        across = take([key for key in free if _TASK.fullmatch(key.lower())])
    if by is None:
        few = [key for key in free if 1 < len(set(map(identity, values[key].values()))) <= _FEW_METHODS]
        named = [key for key in few if _METHOD.fullmatch(key.lower())]
        text = [key for key in few if all(type(value) is str for value in values[key].values())]
        by = take(named or text or (few if over and len(free) == 1 else []))
    if select is None:
        choice = choose(found.selection, None, None, found.tags) if by and free else None
        # The page's metric may have a mode that the user gave.
        choice = found.choice if choice and found.choice and choice.metric == found.choice.metric else choice
        select = f"{choice.metric}:{choice.mode}" if choice and choice.mode else ""
    return by, across, over, select


def _table(table: paper.Table, cells: list[list[Cell]] | None = None) -> Table:
    """With `cells`, each entry says what its seeds and its config are."""

    def entry(shown: paper.Entry, cell: Cell | None) -> Entry:
        about = [counted(len(cell.runs), "seed"), shortened(described(cell.config), 400), *cell.caveats] if cell else []
        mark = "best" if shown.best else "tied" if shown.tied else ""
        made = {"value": _number(shown.number), "spread": [float(one) for one in shown.around if math.isfinite(one)]}
        return {**made, "text": markup.plain(shown), "mark": mark, "about": printable("; ".join(filter(None, about)))}  # type: ignore[typeddict-item]

    rows = [
        (name, [entry(shown, cells[method][task] if cells else None) for task, shown in enumerate(entries)])
        for method, (name, entries) in enumerate(zip(table.rows, table.entries, strict=True))
    ]
    return {"columns": [table.corner, *table.columns], "rows": rows, "legend": table.styled_legend}


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
