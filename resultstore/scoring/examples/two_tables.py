"""Compare two tables of the same examples: the test, the verdict in words, and the rows that differ."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from resultstore.core.cells import unescape
from resultstore.core.statuses import TERMINATED
from resultstore.core.text import Namer
from resultstore.core.values import checked_step
from resultstore.core.wording import counted, listed
from resultstore.errors import InvalidValueError
from resultstore.query.diff import Named, find_named
from resultstore.query.equality import identity, is_same
from resultstore.query.selection import Names, as_names, find_experiments, selection_of
from resultstore.query.tables.finding import LoggedTable, find_tables, found_again
from resultstore.query.tables.rows import TableRows
from resultstore.query.trials import Columns, trial_rows
from resultstore.scoring.examples.pairing import Pairing
from resultstore.scoring.examples.scores import ExampleScores
from resultstore.stats import paired_examples
from resultstore.stats.paired_examples import MCNEMAR, POWER, Clusters, Paired
from resultstore.stats.significance import ALPHA, differences

_FEW_CLUSTERS = 10

Side = tuple[Named, int | None]  # A trial, and a step or None for its last.


class Outcome(NamedTuple):
    names: tuple[str, str]
    tables: tuple[LoggedTable, LoggedTable]
    column: str
    n: int
    means: tuple[float, float]
    stderrs: tuple[float, float]
    test: Paired
    higher: tuple[int, int]  # On how many examples each has the higher score.
    unmatched: int
    unscored: int
    notes: list[str]


def compare(
    conn: Connection, sides: Sequence[Side], key: str, column: str, cluster: str | None, experiment: Names
) -> Outcome:
    found = [_table(conn, *side, key, experiment) for side in sides]
    return compare_tables(conn, found, [step is not None for _, step in sides], column, cluster)


def compare_tables(
    conn: Connection, tables: Sequence[LoggedTable], has_step: list[bool], column: str, cluster: str | None
) -> Outcome:
    """`has_step` tells of each whether it was chosen by a step, and not as its trial's last."""
    a, b = tables
    if a._replace(before=None) == b._replace(before=None):
        raise InvalidValueError(f"Both mean the table of {a.trial!r} at step {a.step}. Name two trials, or two steps.")
    names = _names(a, b, has_step)
    (column,) = as_names([column], "column")
    pairing = _pairing(conn, (a, b), column, names)
    pairing.check_shared()
    of_a, of_b = pairing.a.scores[pairing.of_a], pairing.b.scores[pairing.of_b]
    scored = np.flatnonzero(~np.isnan(of_a + of_b))
    if not len(scored):
        raise InvalidValueError(f"No example has a finite {column!r} in both {names[0]} and {names[1]}.")
    notes = [*pairing.a.notes(), *pairing.b.notes(), *pairing.notes()]
    for name, table in zip(names, tables, strict=True):
        status = trial_rows(find_experiments(conn, table.experiment).only([table.trial_id]))[0].status
        notes += [] if status == TERMINATED else [f"{name} is {status}, so its table may be unfinished."]
    for is_given, scores in zip(has_step, (pairing.a, pairing.b), strict=True):
        notes += [] if is_given or scores.by_place else _other_batches(conn, scores)
    clusters = None if cluster is None else _clusters(pairing, as_names([cluster], "column")[0], scored, notes)
    of_a, of_b, unscored = of_a[scored], of_b[scored], len(of_a) - len(scored)
    changes = differences(of_a, of_b)
    return Outcome(
        names,
        (a, b),
        column,
        len(scored),
        (float(of_a.mean()), float(of_b.mean())),
        (paired_examples.stderr(of_a, clusters), paired_examples.stderr(of_b, clusters)),
        paired_examples.paired(of_a, of_b, clusters),
        (int((changes > 0).sum()), int((changes < 0).sum())),
        pairing.unmatched,
        unscored,
        notes,
    )


def verdict(outcome: Outcome) -> list[str]:
    """No more than the test supports. It says which score is higher, as only the user knows which is better."""
    test, column, examples = outcome.test, outcome.column, counted(outcome.n, "example")
    top = int(test.difference < 0)
    high, low, high_mean, low_mean = (
        outcome.names[top],
        outcome.names[1 - top],
        outcome.means[top],
        outcome.means[1 - top],
    )
    ends = sorted(end * (-1 if top else 1) + 0.0 for end in (test.ci_low, test.ci_high))
    shown = [number_text(value, test) for value in (high_mean, low_mean, abs(test.difference), *ends)]
    if math.isnan(test.p):
        return [f"{high} has {shown[0]} and {low} {shown[1]} on {column}, but one example allows no test."]
    if not any(outcome.higher):
        lines = [f"{high} and {low} have the same {column} on each of {examples}, with a mean of {shown[0]}."]
    else:
        said = (
            f"{high} scores higher than {low} on {column}"
            if test.p < ALPHA
            else f"{high} cannot be told from {low} on {column}"
        )
        p = "p < 1e-300" if test.p < 1e-300 else f"p = {test.p:.2g}"
        counts = f"{outcome.higher[top]:,} of {examples}, and {low} on {outcome.higher[1 - top]:,}"
        lines = [
            f"{said}: {shown[0]} against {shown[1]}, a difference of {shown[2]} "
            f"(95% interval {shown[3]} to {shown[4]}; {test.test}, {p}).",
            f"{high} {'alone scores 1' if test.test == MCNEMAR else 'is ahead'} on {counts}.",
        ]
    if math.isnan(test.detectable):
        return [*lines, "So few examples could detect no difference reliably."]
    if not test.detectable:
        return [*lines, "The differences do not vary, so they cannot tell what difference could be detected."]
    return [*lines, f"This many examples could detect a difference of {test.detectable:.2g}, with {POWER:.0%} power."]


def number_text(value: float, test: Paired) -> str:
    """To two digits of the interval's half."""
    half = (test.ci_high - test.ci_low) / 2
    if not 1e-7 < half < 1e9:
        return f"{value:.6g}"
    return f"{value:.{max(1 - math.floor(math.log10(half)), 0)}f}"


def differing_rows(conn: Connection, outcome: Outcome) -> Columns:
    """The largest differences first. A column in which these rows all agree is there once."""
    pairing = _pairing(conn, [found_again(conn, table) for table in outcome.tables], outcome.column, outcome.names)
    a, b = pairing.a, pairing.b
    scores = a.scores[pairing.of_a], b.scores[pairing.of_b]
    changes = np.nan_to_num(differences(*scores))
    pairs = np.argsort(-np.abs(changes), kind="stable")[: np.count_nonzero(changes)]
    id = a.rows.id_column
    names = [name for name in {**a.rows.kinds, **b.rows.kinds} if name != outcome.column]
    of_a, of_b = pairing.values(names, pairs)
    found: Columns = {"id": of_a[id] if id in of_a else [_id(a, at) for at in pairing.of_a[pairs].tolist()]}
    found |= {
        f"{outcome.column}_a": scores[0][pairs],
        f"{outcome.column}_b": scores[1][pairs],
        "difference": changes[pairs],
    }
    for name in (name for name in names if name != id):
        sides = {
            f"{name}_{side}": cells[name]
            for side, one, cells in (("a", a, of_a), ("b", b, of_b))
            if name in one.rows.kinds
        }
        agree = len(sides) == 2 and all(map(is_same, *sides.values()))
        for heading, values in ({name: of_a[name]} if agree else sides).items():
            found[Namer(found).take(heading)] = values
    return found


def _id(scores: ExampleScores, example: int) -> int | str:
    return example if scores.by_place else unescape(scores.ids[example])


def _table(conn: Connection, named: Named, step: int | None, key: str, experiment: Names) -> LoggedTable:
    selection = selection_of(conn, [find_named(conn, named, experiment)])
    table, *more = find_tables(selection, key, None if step is None else checked_step(step))
    if more:
        keys = listed([repr(one.key) for one in (table, *more)])
        raise InvalidValueError(
            f"{key!r} matches {keys}. Name one of them, or take them as tasks with compare(table=...)."
        )
    return table


def _other_batches(conn: Connection, scores: ExampleScores) -> list[str]:
    """Where each batch was given a step of its own, the last table is only the last batch."""
    table = scores.rows.tables[0]
    if table.before is None or not set(TableRows(conn, [table.before]).ids()).isdisjoint(scores.ids):
        return []
    return [
        f"Only step {table.step} of {scores.name} counts, and its step {table.before.step} has other examples. "
        "To make one table of batches, add them at one step, or with none."
    ]


def _names(a: LoggedTable, b: LoggedTable, has_step: list[bool]) -> tuple[str, str]:
    first, second = (
        (f"{table.experiment}/" if a.trial == b.trial and a.trial_id != b.trial_id else "")
        + table.trial
        + (f" at step {table.step}" if is_given or a.trial_id == b.trial_id else "")
        for table, is_given in zip((a, b), has_step, strict=True)
    )
    return first, second


def _pairing(conn: Connection, tables: Sequence[LoggedTable], column: str, names: Sequence[str]) -> Pairing:
    return Pairing(
        *(ExampleScores(TableRows(conn, [table]), column, name) for table, name in zip(tables, names, strict=True))
    )


def _clusters(pairing: Pairing, column: str, pairs: Any, notes: list[str]) -> Clusters:
    if column not in pairing.b.rows.kinds:
        pairing.a.check_has(column)
    of_a, of_b = (cells[column] for cells in pairing.values([column], pairs))
    numbers: dict[Any, int] = {}
    found, lacking = [], 0
    for pair, *values in zip(pairs.tolist(), of_a, of_b, strict=True):
        given = [value for value in values if value is not None and value == value]
        if given and not is_same(given[0], given[-1]):
            id = _id(pairing.a, pairing.of_a[pair])
            raise InvalidValueError(
                f"The tables differ in the {column!r} of example {id!r}. A cluster must belong to the example, "
                "as its passage or its subject does."
            )
        lacking += not given
        found.append(numbers.setdefault(identity(given[0]) if given else object(), len(numbers)))
    if len(numbers) < 2:
        raise InvalidValueError(f"Every example has the same {column!r}, and one cluster allows no test.")
    few = ", so few that the interval may be too narrow" if len(numbers) < _FEW_CLUSTERS else ""
    notes.append(f"Errors are clustered by {column}, in {len(numbers):,} clusters{few}.")
    notes += (
        [f"Each in a cluster of its own, for lack of a {column}: {counted(lacking, 'example')}."] if lacking else []
    )
    return np.array(found, dtype=np.intp)
