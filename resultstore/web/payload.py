"""Gather what the HTML report shows, within a budget of bytes, and note what did not fit."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection

from resultstore.core.text import printable, shortened
from resultstore.core.values import MAX_EXACT_INT
from resultstore.errors import InvalidValueError
from resultstore.query import curves, leaderboard, seeds
from resultstore.query.defaults import Choice, by_interest, choose
from resultstore.query.failures import causes, headline
from resultstore.query.overview import overview
from resultstore.query.ranking import Rule, Score, scores
from resultstore.query.scope import Names, Scope, as_names, find_metric
from resultstore.query.settings import brief, config_keys, described, is_number
from resultstore.query.trials import ByKey, last_values, param_values, trial_rows, varying_keys
from resultstore.storage.names import CONFIG_PREFIX

_TRIALS, _SETTINGS, _METRICS, _CAUSES, _CONSTANTS = 2_000, 40, 30, 50, 300
_CELL, _TRACEBACK, _NAMES_IN_A_LIST = 120, 8_000, 20
_SETTING_BYTES = 1_000_000
# A point takes about 12 bytes, and up to 20.
_POINTS, _FEWEST_POINTS, _MOST_POINTS = 320_000, 60, 1_000
_LEADERS, _LEADER_POINTS = 10, 60_000


def digest(
    conn: Connection,
    scope: Scope,
    metric: str | None,
    mode: str | None,
    score_scope: str,
    max_step: int | None,
    over: Names,
    report: Names,
    report_at: str,
    metrics: Names,
) -> dict[str, Any]:
    choice = choose(conn, scope, metric, mode)
    rule = Rule.of((choice and choice.mode) or "min", score_scope, max_step)
    ranks = bool(choice and choice.mode)
    if not ranks and (over or report or score_scope != "last" or max_step is not None):
        raise InvalidValueError("To rank the trials, give a metric, and a mode of 'min' or 'max'.")
    ranked = scores(conn, scope, find_metric(conn, scope, choice.metric), rule) if choice and ranks else []
    scored = {score.trial_id: score for score in ranked}
    rank_of = {id: rank for rank, id in enumerate(scored, start=1)}
    notes: list[str] = []
    every = sorted(trial_rows(conn, scope), key=lambda row: rank_of.get(row.id, math.inf))
    rows = every[:_TRIALS]
    if len(rows) < len(every):
        notes.append(f"{len(every) - len(rows):,} trials, past the {'best' if ranks else 'first'} {_TRIALS:,}.")
    ids = [row.id for row in rows]
    shown = scope.only(ids)

    reported = leaderboard.Reported.of(conn, scope, report, report_at, rule)
    others = [find_metric(conn, scope, name).name for name in as_names(metrics, "metric")]
    keys = [
        *([choice.metric] if choice else []),
        *reported.keys,
        *(by_interest(conn, scope) if metrics is None else others),
    ]
    keys = _first(list(dict.fromkeys(keys)), _METRICS, "Metrics", notes)
    last = last_values(conn, shown)
    values = {key: last.get(key, {}) for key in keys}
    listed = [scored[id] for id in ids if id in scored]
    values |= reported.values(conn, scope, listed)
    if choice and ranks:
        values[choice.metric] = {score.trial_id: score.value for score in listed}
    basis = dict.fromkeys(reported.keys, reported.basis) | ({choice.metric: score_scope} if choice else {})

    params, varying = param_values(conn, scope), varying_keys(conn, scope)
    constants = _first([key for key in params if key not in varying], _CONSTANTS, "Shared config keys", notes)
    experiments = list(dict.fromkeys(scope.experiments[row.experiment_id] for row in every))
    return {
        "experiments": [_cell(name) for name in experiments[:_NAMES_IN_A_LIST]],
        "counts": overview(conn, scope, 1, 1).counts,
        "ranking": choice and ranks and _ranking(choice, score_scope, max_step),
        "trials": {
            "name": [_cell(row.name) for row in rows],
            "experiment": [_cell(scope.experiments[row.experiment_id]) for row in rows] if experiments[1:] else None,
            "status": [row.status for row in rows],
            "rank": [rank_of.get(id) for id in ids],
            "step": [scored[id].step if id in scored else None for id in ids],
        },
        "metrics": [_column(key, values[key], ids) | {"basis": basis.get(key, "last")} for key in keys],
        "settings": _settings(params, varying, ids, notes),
        "constants": [[_cell(key), _cell(next(iter(params[key].values())))] for key in constants],
        "seeds": ranks and _across_seeds(conn, scope, over, varying, scored, rule, reported, ids, notes),
        "curves": _curves(conn, shown, keys, ids, notes),
        "failures": _failures(conn, scope, len(experiments) > 1, notes),
        "notes": [printable(note) for note in notes],
    }


def _ranking(choice: Choice, score_scope: str, max_step: int | None) -> str:
    how = {"last": "its last value", "best": "its best value", "all": "its best value", "avg": "its average"}
    taken = how.get(score_scope) or f"the average of its last {score_scope.split('-')[1]} values"
    cap = "" if max_step is None else f" up to step {max_step}"
    return printable(f"Ranked by {choice.metric} ({choice.direction}). A trial's score is {taken}{cap}.")


def _cell(value: Any) -> Any:
    """A number that JavaScript holds exactly, or text."""
    if is_number(value) and math.isfinite(value) and (type(value) is float or abs(value) <= MAX_EXACT_INT):
        return value
    return shortened(printable(shortened(brief(value), 10 * _CELL)), _CELL)


def _column(key: str, values: dict[int, Any], ids: Sequence[int]) -> dict[str, Any]:
    return {"name": _cell(key), "values": [_cell(values[id]) if id in values else None for id in ids]}


def _first(keys: list[str], limit: int, kind: str, notes: list[str]) -> list[str]:
    if rest := keys[limit:]:
        more = f" and {len(rest) - _NAMES_IN_A_LIST:,} more" * (len(rest) > _NAMES_IN_A_LIST)
        notes.append(f"{kind}: {', '.join(map(_cell, rest[:_NAMES_IN_A_LIST]))}{more}.")
    return keys[:limit]


def _settings(params: ByKey, varying: list[str], ids: Sequence[int], notes: list[str]) -> list[dict[str, Any]]:
    made = [_column(key, params[key], ids) for key in varying[:_SETTINGS]]
    fitting = int((np.cumsum([len(json.dumps(column)) for column in made]) <= _SETTING_BYTES).sum())
    return made[: len(_first(varying, fitting, "Settings", notes))]


def _across_seeds(
    conn: Connection,
    scope: Scope,
    over: Names,
    varying: list[str],
    scored: dict[int, Score],
    rule: Rule,
    reported: leaderboard.Reported,
    ids: Sequence[int],
    notes: list[str],
) -> dict[str, Any] | None:
    named_seed = [key for key in varying if key.lower().replace("/", "_").rpartition("_")[2] == "seed"]
    keys = named_seed if over is None else config_keys(conn, scope, over)
    groups = seeds.groups(conn, scope, keys, quiet=over is None) if keys else []
    if not groups or (over is None and all(len(group.members) == 1 for group in groups)):
        return None
    if len(groups) > _TRIALS // 2:
        notes.append(f"{len(groups) - _TRIALS // 2:,} configs across seeds, past the best {_TRIALS // 2:,}.")
    groups = leaderboard.ranked_groups(groups, scored, rule.mode)[: _TRIALS // 2]
    frame = leaderboard.of_groups(conn, scope, groups, scored, reported)
    place = {id: index for index, id in enumerate(ids)}
    figures = [name for name in frame.loc[:, "n":].columns if name not in ("missing", "failed", "note")]
    several = len({group.experiment for group in groups}) > 1
    return {
        "over": _cell(", ".join(keys)),
        "config": [_cell(f"{g.experiment}: " * several + (described(g.settings) or "(one config)")) for g in groups],
        "members": [[place[one.trial_id] for one in g.members if one.trial_id in place] for g in groups],
        "figures": [
            {
                "name": _cell(name),
                "values": [_cell(value) if value == value else None for value in frame[name].tolist()],
            }
            for name in figures
        ],
        "note": [_cell(note) for note in frame["note"]],
    }


def _curves(conn: Connection, scope: Scope, keys: list[str], ids: Sequence[int], notes: list[str]) -> list[Any]:
    """For each of the first metrics, for each trial, its pieces as [the differences between steps, the values]."""
    lengths = curves.lengths(conn, scope, keys)
    least = np.cumsum([sum(min(length, _FEWEST_POINTS) for length in lengths[key]) for key in keys])
    keys = _first(keys, max(int((least <= _POINTS).sum()), 1), "The curves of", notes)
    every = np.array([length for key in keys for length in lengths[key]])
    limit = next((n for n in range(_MOST_POINTS, 0, -10) if np.minimum(every, n).sum() <= _POINTS), _FEWEST_POINTS)
    # The trials at the top are the ones that get looked at.
    finer = dict.fromkeys(ids[:_LEADERS], max(limit, min(_LEADER_POINTS // (_LEADERS * len(keys) or 1), _MOST_POINTS)))
    if (every > limit).any():
        leaders = f" ({finer[ids[0]]:,} for the top {_LEADERS} trials)" * (finer[ids[0]] > limit)
        notes.append(
            f"Points of long curves, which are thinned to at most {limit:,} each{leaders}. "
            "Their ends and spikes are kept, and scores come from all results."
        )
    made: dict[str, dict[int, Any]] = {key: {} for key in keys}
    for curve in curves.curves(conn, scope, keys):
        points = finer.get(curve.trial_id, limit)
        pieces = [curves.thinned(piece, curves.share(piece, curve.pieces, points)) for piece in curve.pieces]
        made[curve.metric][curve.trial_id] = [
            [np.diff(x, prepend=0).astype(np.int64).tolist(), [float(f"{value:.6g}") for value in y.tolist()]]
            for x, y in pieces
        ]
    return [[of_trial.get(id, []) for id in ids] for of_trial in made.values()]


def _failures(conn: Connection, scope: Scope, qualified: bool, notes: list[str]) -> list[dict[str, Any]]:
    found = causes(conn, scope)
    if len(found) > _CAUSES:
        notes.append(f"{len(found) - _CAUSES:,} causes of failure, past the {_CAUSES} most frequent.")
    found = found[:_CAUSES]
    texts = [(cause.traceback or cause.message or "").strip() for cause in found]
    if any(len(text) > _TRACEBACK for text in texts):
        notes.append(f"The middle of tracebacks that are longer than {_TRACEBACK:,} characters.")
    return [
        {
            "experiment": _cell(cause.experiment) if qualified else None,
            "type": _cell(cause.type or "Error"),
            "message": shortened(headline(cause.message), 300),
            "count": cause.failures,
            "trials": [_cell(name) for name in cause.trials[:_NAMES_IN_A_LIST]],
            "more": max(len(cause.trials) - _NAMES_IN_A_LIST, 0),
            "shared": _cell(described({k.removeprefix(CONFIG_PREFIX): v for k, v in cause.shared.items()})),
            "traceback": printable(shortened(text, _TRACEBACK).replace("\r\n", "\n"), keep_lines=True),
        }
        for cause, text in zip(found, texts, strict=True)
    ]
