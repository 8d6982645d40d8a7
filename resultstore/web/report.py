"""Fit the findings into the report's budget of bytes, and say in words what did not fit."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from resultstore.core.text import printable, shortened
from resultstore.core.values import MAX_EXACT_INT
from resultstore.query.configs import brief, described, is_number
from resultstore.query.defaults import Choice
from resultstore.query.failures import Cause, headline
from resultstore.stats.lines import share, thinned
from resultstore.storage.names import CONFIG_PREFIX
from resultstore.web.findings import Findings
from resultstore.web.payload import Column, Failure, Payload, Points, Seeds

_TRIALS, _CONFIG_KEYS, _METRICS, _CAUSES, _CONSTANTS = 2_000, 40, 30, 50, 300
_CELL, _TRACEBACK, _NAMES_IN_A_LIST = 120, 8_000, 20
_CONFIG_BYTES = 1_000_000
# A point takes about 12 bytes, and up to 20.
_POINTS, _FEWEST_POINTS, _MOST_POINTS = 320_000, 60, 1_000
_LEADERS, _LEADER_POINTS = 10, 60_000


def payload(found: Findings) -> Payload:
    choice, asked, rows = found.choice, found.asked, found.trials[:_TRIALS]
    ids, past = [row.id for row in rows], len(found.trials) - _TRIALS
    left_out = [f"{past:,} trials, past the {'best' if found.ranks else 'first'} {_TRIALS:,}."] if past > 0 else []
    keys, values = _first(found.keys, _METRICS, "Metrics", left_out), found.values(ids)
    basis = dict.fromkeys(found.reported.keys, found.reported.basis) | ({choice.metric: asked.scope} if choice else {})
    constants = _first(
        [key for key in found.config if key not in found.varying], _CONSTANTS, "Shared config keys", left_out
    )
    experiments = list(dict.fromkeys(found.experiment_of.values()))
    return {
        "experiments": [_cell(name) for name in experiments[:_NAMES_IN_A_LIST]],
        "counts": found.counts,
        "ranking": _ranking(choice, asked.scope, asked.max_step) if choice and found.ranks else None,
        "trials": {
            "name": [_cell(row.name) for row in rows],
            "experiment": [_cell(found.experiment_of[id]) for id in ids] if experiments[1:] else None,
            "status": [found.status_of[id] for id in ids],
            "rank": [found.rank_of.get(id) for id in ids],
            "step": [found.scored[id].step if id in found.scored else None for id in ids],
        },
        "metrics": [{**_column(key, values.get(key, {}), ids), "basis": basis.get(key, "last")} for key in keys],
        "settings": _config(found, ids, left_out),
        "constants": [(_cell(key), _cell(next(iter(found.config[key].values())))) for key in constants],
        "seeds": _across_seeds(found, ids, left_out) if found.groups else None,
        "curves": _curves(found, keys, ids, left_out),
        "failures": _failures(found.causes, len(experiments) > 1, left_out),
        "notes": [printable(text) for text in left_out],
    }


def _ranking(choice: Choice, scope: str, max_step: int | None) -> str:
    how = {"last": "its last value", "best": "its best value", "all": "its best value", "avg": "its average"}
    taken = how.get(scope) or f"the average of its last {scope.split('-')[1]} values"
    cap = "" if max_step is None else f" up to step {max_step}"
    return printable(f"Ranked by {choice.metric} ({choice.direction}). A trial's score is {taken}{cap}.")


def _cell(value: Any) -> Any:
    """A number that JavaScript holds exactly, or text."""
    if is_number(value) and math.isfinite(value) and (type(value) is float or abs(value) <= MAX_EXACT_INT):
        return value
    return shortened(printable(shortened(brief(value), 10 * _CELL)), _CELL)


def _column(key: str, values: dict[int, Any], ids: Sequence[int]) -> Column:
    return {"name": _cell(key), "values": [_cell(values[id]) if id in values else None for id in ids]}


def _first(keys: list[str], limit: int, kind: str, left_out: list[str]) -> list[str]:
    if rest := keys[limit:]:
        more = f" and {len(rest) - _NAMES_IN_A_LIST:,} more" if len(rest) > _NAMES_IN_A_LIST else ""
        left_out.append(f"{kind}: {', '.join(map(_cell, rest[:_NAMES_IN_A_LIST]))}{more}.")
    return keys[:limit]


def _config(found: Findings, ids: Sequence[int], left_out: list[str]) -> list[Column]:
    made = [_column(key, found.config[key], ids) for key in found.varying[:_CONFIG_KEYS]]
    fitting = int((np.cumsum([len(json.dumps(column)) for column in made]) <= _CONFIG_BYTES).sum())
    return made[: len(_first(found.varying, fitting, "Settings", left_out))]


def _across_seeds(found: Findings, ids: Sequence[int], left_out: list[str]) -> Seeds:
    groups = found.groups[: _TRIALS // 2]
    if len(groups) < len(found.groups):
        left_out.append(f"{len(found.groups) - len(groups):,} configs across seeds, past the best {len(groups):,}.")
    table, place = found.of_groups(groups), {id: index for index, id in enumerate(ids)}
    names = list(table)[list(table).index("n") : list(table).index("missing")]
    several = len({group.experiment for group in groups}) > 1
    return {
        "over": _cell(", ".join(found.seed_keys)),
        "config": [
            _cell((f"{g.experiment}: " if several else "") + (described(g.config) or "(one config)")) for g in groups
        ],
        "members": [[place[one.trial_id] for one in g.members if one.trial_id in place] for g in groups],
        "figures": [
            {"name": _cell(name), "values": [_cell(v) if v == v else None for v in table[name].tolist()]}
            for name in names
        ],
        "note": [_cell(note) for note in table["note"]],
    }


def _curves(found: Findings, keys: list[str], ids: Sequence[int], left_out: list[str]) -> list[list[list[Points]]]:
    lengths = found.lengths(ids, keys)
    least = np.cumsum([sum(min(length, _FEWEST_POINTS) for length in lengths[key]) for key in keys])
    keys = _first(keys, max(int((least <= _POINTS).sum()), 1), "The curves of", left_out)
    every = np.array([length for key in keys for length in lengths[key]])
    limit = next((n for n in range(_MOST_POINTS, 0, -10) if np.minimum(every, n).sum() <= _POINTS), _FEWEST_POINTS)
    # The trials at the top are the ones that get looked at.
    finer = dict.fromkeys(ids[:_LEADERS], max(limit, min(_LEADER_POINTS // (_LEADERS * len(keys) or 1), _MOST_POINTS)))
    if (every > limit).any():
        leaders = f" ({finer[ids[0]]:,} for the top {_LEADERS} trials)" if finer[ids[0]] > limit else ""
        left_out.append(
            f"Points of long curves, which are thinned to at most {limit:,} each{leaders}. "
            "Their ends and spikes are kept, and scores come from all results."
        )
    made: dict[str, dict[int, Any]] = {key: {} for key in keys}
    for curve in found.curves(ids, keys):
        points = finer.get(curve.trial_id, limit)
        pieces = [thinned(piece, share(piece, curve.pieces, points)) for piece in curve.pieces]
        made[curve.metric][curve.trial_id] = [
            (np.diff(x, prepend=0).astype(np.int64).tolist(), [float(f"{value:.6g}") for value in y.tolist()])
            for x, y in pieces
        ]
    return [[of_trial.get(id, []) for id in ids] for of_trial in made.values()]


def _failures(found: list[Cause], qualified: bool, left_out: list[str]) -> list[Failure]:
    if len(found) > _CAUSES:
        left_out.append(f"{len(found) - _CAUSES:,} causes of failure, past the {_CAUSES} most frequent.")
    found = found[:_CAUSES]
    texts = [(cause.traceback or cause.message or "").strip() for cause in found]
    if any(len(text) > _TRACEBACK for text in texts):
        left_out.append(f"The middle of tracebacks that are longer than {_TRACEBACK:,} characters.")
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
