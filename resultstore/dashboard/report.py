"""Fit ranked trials into the report's budget of bytes, and say in words what did not fit."""

import itertools
import json
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from resultstore.core.cells import json_safe
from resultstore.core.text import shortened
from resultstore.core.wording import counted
from resultstore.curves import engine, thinning
from resultstore.curves.line import STEP, Line
from resultstore.dashboard.listing.fields import Path, catalog
from resultstore.dashboard.payloads import Extras, Failures, Importances, Leaderboard, Part, Report, Seeds
from resultstore.dashboard.ranked_trials import Question, RankedTrials
from resultstore.dashboard.routes import compare, media, sweeps
from resultstore.dashboard.routes.curves import formula_of
from resultstore.dashboard.routes.failures import by_cause
from resultstore.dashboard.tables.report import report_tables
from resultstore.errors import InvalidValueError
from resultstore.query import metric_keys
from resultstore.query.selection import Selection, as_names, find_key
from resultstore.query.trial_list import STATISTICS, TrialRow
from resultstore.storage.series import Floats

_TRIALS, _EXPERIMENTS, _METRICS, _CAUSES, _CONSTANTS = 2_000, 50, 30, 50, 300
_TRACEBACK, _NAMES_IN_A_LIST = 8_000, 20
_CONFIG_BYTES, _TRACEBACK_BYTES = 1_000_000, 1_000_000
# A point of a thinned curve takes about 22 bytes.
_POINTS, _FEWEST_POINTS, _MOST_POINTS = 200_000, 36, 1_000
_LEADERS, _LEADER_POINTS, _OWN_POINTS = 10, 40_000, 50_000
_WEIGHED_KEYS, _WEIGHED_VALUES = 20, 5_000

Points = tuple[list[float], list[float | str], Extras]


def payload(
    found: RankedTrials,
    x: str = "",
    view: str = "",
    choices: compare.Choices | None = None,
    media_keys: Collection[str] | None = None,
    charts: Sequence[tuple[str, str, bool]] = (),
    columns: Sequence[str] = (),
) -> Report:
    """With several experiments, each has a part of its own, and a last part pools them.

    `choices` are a dashboard's, which compares all that it exports. Without them, the first part is compared.
    """
    left_out: list[str] = []
    apart = _apart(found, left_out)
    # The experiments take turns, so that one that is ranked by another key is not crowded out.
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*(one.trials for one in apart)))
    rows = [row for row in in_turn if row is not None]
    if len(rows) > _TRIALS:
        left_out.append(f"{len(rows) - _TRIALS:,} trials, past the {'best' if found.ranks else 'first'} {_TRIALS:,}.")
    rows = rows[:_TRIALS]
    kept = {row.id for row in rows}
    parts = []
    for one in apart:
        lacks: list[str] = []
        parts.append(_part(one, kept, len(apart), columns, lacks))
        left_out += [f"In {one.selection.place}. {text}" if apart[1:] else text for text in lacks]
    keys = list(
        dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*(p["board"]["keys"] for p in parts)))))
    )
    if len(apart) > 1:
        parts.append(_part(found, kept, 1, columns, []))
    opened, part = (apart[0], parts[0]) if choices is None else (found, parts[-1])
    if opened.ranks:
        part["comparison"] = compared = compare.compared(opened, choices or _defaults(opened))
        part["importance"] = _importances(opened, compared["across"], tuple(compared["ignore"]))
    boards = [part["board"] for part in parts[: len(apart)]]
    axes = {(name, key): axis for board in boards for name in board["experiments"] for key, axis, _ in board["axes"]}
    if media_keys is None and found.asked.metrics is not None:
        media_keys = keys
    return {
        "parts": parts,
        "failures": _failures(by_cause(found.selection), left_out),
        "x": x,
        "curves": _curves(found.selection, keys, rows, x, axes, left_out),
        "own_curves": _own_curves(found.selection, charts, rows, left_out),
        "tables": report_tables(found.selection, rows, media_keys),
        "media": media.gallery(found.selection, rows, media_keys),
        "notes": list(dict.fromkeys(left_out)),
        "view": view or ("group=seeds" if found.asked.over else ""),
    }


def _defaults(found: RankedTrials) -> compare.Choices:
    return compare.Choices(over=tuple(as_names(found.asked.over, "config key")) or None)


def _importances(found: RankedTrials, within: str, ignore: tuple[str, ...]) -> Importances | None:
    keys = len(found.varying)
    if keys > _WEIGHED_KEYS or keys * len(found.trials) > _WEIGHED_VALUES:
        return compare.no_importances(
            f"Left out, since it is slow for {counted(keys, 'config key')} and {counted(len(found.trials), 'trial')}. "
            "The dashboard and `resultstore importance` give it."
        )
    # One key has all of the importance, whatever the scores.
    return compare.importances(found, within, ignore) if keys > 1 else None


def _apart(found: RankedTrials, left_out: list[str]) -> list[RankedTrials]:
    """The experiment that started a trial last comes first."""
    ids: dict[int, list[int]] = {}
    for row in sorted(found.trials, key=lambda row: -row.started_at):
        ids.setdefault(row.experiment_id, []).append(row.id)
    if len(ids) < 2:
        return [found]
    names = found.selection.experiments
    shown = _first([names[id] for id in ids], _EXPERIMENTS, "Experiments", left_out)
    return [_within(found.selection.whole(id).only(ids[id]), found.asked) for id in list(ids)[: len(shown)]]


def _within(selection: Selection, asked: Question) -> RankedTrials:
    """The question, as far as one experiment has the keys that it names."""

    def known(names: Any, of_config: bool, prefix: str) -> list[str]:
        spelt = ((name, name.removeprefix(prefix)) for name in as_names(names, "key"))
        return [both[0] for both in spelt if any(find_key(selection, name, of_config) for name in both)]

    metrics = None if asked.metrics is None else known(asked.metrics, False, "result/")
    over, report = known(asked.over, True, "config/") or None, known(asked.report, False, "result/")
    try:
        return RankedTrials(selection, asked._replace(over=over, report=report, metrics=metrics))
    except InvalidValueError:
        # It lacks the metric, or nothing gives a mode there. Its page says what it is ranked by instead.
        return RankedTrials(selection, Question(metrics=metrics, unfinished=asked.unfinished))


def _part(found: RankedTrials, kept: set[int], parts: int, columns: Sequence[str], left_out: list[str]) -> Part:
    keys = _first(found.keys, _METRICS, "Metrics", left_out)
    added = [(basis, key) for _, key, basis in map(Path.of, columns) if basis in STATISTICS and key in keys]
    board = found.board([row for row in found.trials if row.id in kept], [("last", key) for key in keys] + added, True)
    board["keys"], board["axes"] = keys, [axis for axis in board["axes"] if axis[0] in keys]
    _fit_config(board, _CONFIG_BYTES // parts, left_out)
    named = {kind: [one["name"] for one in board["columns"] if one["kind"] == kind] for kind in ("config", "tag")}
    tags = {name: found.tags[name] for name in named["tag"]}
    seeds, counting, ids = found.across_seeds(), found.counting(), set(board["trials"]["id"])
    counting["runs"] = [runs for runs in counting["runs"] if not ids.isdisjoint(runs)]
    counting["configs"] = [config for config in counting["configs"] if not ids.isdisjoint(config[1])]
    return {
        "board": board,
        "catalog": catalog(found.selection, keys, named["config"], [key for key, _ in board["constants"]], tags),
        "seeds": seeds and _fit_seeds(seeds, left_out),
        "counting": counting,
        "sweeps": sweeps.bars(found.selection),
        "comparison": None,
        "importance": None,
    }


def _fit_config(board: Leaderboard, budget: int, left_out: list[str]) -> None:
    others = [column for column in board["columns"] if column["kind"] != "result"]
    fitting = int((np.cumsum([len(json.dumps(column)) for column in others]) <= budget).sum())
    names = [f"{column['kind']}/{column['name']}" for column in others]
    shared = [f"config/{key}" for key, _ in board["constants"]]
    _first(names, fitting, "Config keys and tags", left_out)
    _first(shared, _CONSTANTS, "Shared config keys", left_out)
    board["columns"] = board["columns"][: len(board["columns"]) - len(others) + fitting]
    board["constants"] = board["constants"][:_CONSTANTS]


def _fit_seeds(seeds: Seeds, left_out: list[str]) -> Seeds:
    fitted = compare.best_configs(seeds, _TRIALS // 2)
    if fitted["more"]:
        left_out.append(f"{fitted['more']:,} configs across seeds, past the best {_TRIALS // 2:,}.")
    return fitted


def _first(names: list[str], limit: int, kind: str, left_out: list[str]) -> list[str]:
    if rest := names[limit:]:
        more = f" and {len(rest) - _NAMES_IN_A_LIST:,} more" if len(rest) > _NAMES_IN_A_LIST else ""
        left_out.append(f"{kind}: {', '.join(shortened(name, 120) for name in rest[:_NAMES_IN_A_LIST])}{more}.")
    return names[:limit]


def _curves(
    selection: Selection,
    keys: list[str],
    rows: Sequence[TrialRow],
    x: str,
    axes: dict[tuple[str, str], str],
    left_out: list[str],
) -> dict[str, dict[str, Points]]:
    uids = {row.id: row.uid for row in rows}
    lengths = metric_keys.lengths(selection.only(uids), keys)
    least = np.cumsum([sum(min(length, _FEWEST_POINTS) for length in lengths[key]) for key in keys])
    keys = _first(keys, max(int((least <= _POINTS).sum()), 1), "The curves of", left_out)
    every = np.array([length for key in keys for length in lengths[key]])
    limit = next((n for n in range(_MOST_POINTS, 0, -10) if np.minimum(every, n).sum() <= _POINTS), _FEWEST_POINTS)
    # The trials at the top are the ones that get looked at.
    finer = max(limit, min(_LEADER_POINTS // (_LEADERS * len(keys) or 1), _MOST_POINTS))
    leaders = {row.id for row in rows[:_LEADERS]}
    if (every > limit).any():
        more = f" ({finer:,} for the top {_LEADERS} trials)" if finer > limit else ""
        left_out.append(
            f"Points of long curves, which are thinned to about {limit:,} each{more}. "
            "Their ends and spikes are kept, and scores come from all results."
        )
    made: dict[str, dict[str, Points]] = {key: {} for key in keys}
    for key in keys:
        along: dict[str, dict[int, list[int]]] = {}
        for row in rows:
            axis = x or axes.get((selection.experiments[row.experiment_id], key), STEP)
            along.setdefault(axis, {})[row.id] = [row.id]
        for axis, subjects in along.items():
            for id, line in engine.lines(selection, key, subjects, engine.Request(x=axis)):
                made[key][uids[id]] = _points(line, axis, finer if id in leaders else limit)
    return made


def _own_curves(
    selection: Selection, charts: Sequence[tuple[str, str, bool]], rows: Sequence[TrialRow], left_out: list[str]
) -> dict[str, dict[str, Points]]:
    """For the charts that have an x or an expression of their own."""
    charts = charts[: len(_first([key for key, *_ in charts], _METRICS, "The charts of", left_out))]
    most = min(max(_OWN_POINTS // (len(charts) * len(rows) or 1), _FEWEST_POINTS), _MOST_POINTS)
    uids, made = {row.id: row.uid for row in rows}, {}
    for key, x, is_formula in charts:
        with suppress(InvalidValueError):  # Its chart says that it is not in the file.
            what = formula_of(selection, key) if is_formula else key
            lines = engine.lines(selection, what, {id: [id] for id in uids}, engine.Request(x=x))
            made[f"{x} {key}"] = {uids[id]: _points(line, x, most) for id, line in lines}
    return made


def _points(line: Line, x: str, most: int) -> Points:
    """The page smooths and averages a thinned line from its means and counts, as the kept points are extremes."""
    places, thinned = thinning.kept(line, thinning.Window(most // 2))
    shown, finite = line.take(places), np.isfinite(line.y)
    extras: Any = {name: _rounded(part) for name, part in shown.parts.items() if name != "y"}
    extras |= {"x": x != STEP and x, "notes": line.notes + Counter(thinned=int(thinned)), "starts": shown.starts}
    extras |= {"marks": shown.marks, "origin": shown.origin}
    if x != STEP:
        extras["steps"] = shown.steps.tolist()
    if thinned:
        firsts = np.concatenate([[0], places[:-1] + 1])
        counts, sums = (np.add.reduceat(part, firsts) for part in (finite.astype(int), np.where(finite, line.y, 0)))
        extras |= {"counts": counts.tolist(), "means": _rounded(sums / np.maximum(counts, 1))}
    gaps = [int(gap) if gap.is_integer() else gap for gap in np.diff(shown.x, prepend=0).tolist()]
    return gaps, _rounded(shown.y), cast(Extras, {name: part for name, part in extras.items() if part})


def _rounded(values: Floats) -> list[float | str]:
    return cast(list[Any], json_safe([one if one.is_integer() else float(f"{one:.6g}") for one in values.tolist()]))


def _failures(found: Failures, left_out: list[str]) -> Failures:
    causes = found["causes"][:_CAUSES]
    if len(found["causes"]) > _CAUSES:
        left_out.append(f"{len(found['causes']) - _CAUSES:,} causes of failure, past the {_CAUSES} most frequent.")
    places: dict[int, int] = {}
    texts: list[str] = []
    room = _TRACEBACK_BYTES
    # The causes take turns, so that each keeps a traceback.
    for failure in filter(None, itertools.chain(*itertools.zip_longest(*(cause["failures"] for cause in causes)))):
        text = found["texts"][failure["text"]]
        if failure["text"] not in places and room > 0:
            places[failure["text"]] = len(texts)
            texts.append(shortened(text, _TRACEBACK))
            room -= len(texts[-1])
            if len(text) > _TRACEBACK:
                left_out.append(f"The middle of tracebacks that are longer than {_TRACEBACK:,} characters.")
        failure["text"] = places.get(failure["text"], -1)
        if failure["text"] < 0:
            left_out.append(f"Tracebacks past the first {_TRACEBACK_BYTES // 10**6} MB.")
    return {"causes": causes, "texts": texts}
