"""Propose a `bayes` sweep's next config with Optuna's TPE, from the trials so far."""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from resultstore.core.scalars import digest
from resultstore.sweeps.distributions import Choice
from resultstore.sweeps.optuna_import import quiet_optuna
from resultstore.sweeps.parameters import nested, random_config
from resultstore.sweeps.sweep import Sweep

_STARTUP = 10  # Configs are random until this many trials have ended, as in Optuna.
_TPE_DRAWS, _RANDOM_DRAWS = 8, 100  # In search of a config that has not been tried.

# A config as Optuna sees it: for each parameter, the index of its choice or the share of its quantile.
_Point = tuple[float, ...]


@dataclass(frozen=True)
class Tried:
    config: Mapping[str, Any]
    score: float | None
    state: Literal["finished", "running", "failed", "pruned"]


def propose(sweep: Sweep, history: Sequence[Tried], seed: int, index: int) -> dict[str, Any]:
    """The next config. It repeats one of `history`, which is oldest first, only if no other turns up."""
    known = [(point, tried) for tried in history if (point := _point(sweep, tried.config)) is not None]
    taken = {point for point, _ in known}
    with quiet_optuna() as optuna, warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        has_model = sum(tried.state != "running" for _, tried in known) >= _STARTUP
        candidates = itertools.chain(
            _tpe_configs(optuna, sweep, known, int(digest(f"{seed} {index}"), 16) % 2**32) if has_model else (),
            (random_config(sweep, seed + draw, index) for draw in range(_RANDOM_DRAWS)),
        )
        first = next(candidates)
        return next((each for each in itertools.chain([first], candidates) if _point(sweep, each) not in taken), first)


def _point(sweep: Sweep, config: Mapping[str, Any]) -> _Point | None:
    """None for a config outside the sweep's space, as after an edit of its file."""
    point = []
    for parameter in sweep.parameters:
        try:
            place = parameter.distribution.locate(parameter.value_in(config))
        except (KeyError, TypeError):
            return None
        if place is None:
            return None
        point.append(place)
    return tuple(point)


def _tpe_configs(optuna: Any, sweep: Sweep, known: list[tuple[_Point, Tried]], seed: int) -> Iterator[dict[str, Any]]:
    distributions = {str(number): parameter.distribution for number, parameter in enumerate(sweep.parameters)}
    space = {
        name: optuna.distributions.CategoricalDistribution(range(len(each.values)))
        if isinstance(each, Choice)
        else optuna.distributions.FloatDistribution(0, 1)
        for name, each in distributions.items()
    }
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0, multivariate=True, constant_liar=True)
    study = optuna.create_study(sampler=sampler, direction="maximize" if sweep.mode == "max" else "minimize")
    for point, tried in known:
        params = dict(zip(space, point, strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=space, **_outcome(optuna, tried)))
    for _ in range(_TPE_DRAWS):
        params = study.ask(space).params
        values = (
            each.values[params[name]] if isinstance(each, Choice) else each.quantile(params[name])
            for name, each in distributions.items()
        )
        yield nested(sweep, values)


def _outcome(optuna: Any, tried: Tried) -> dict[str, Any]:
    """TPE ignores failed trials. It ranks pruned ones after finished ones, and last if they have no value."""
    states = optuna.trial.TrialState
    if tried.state == "running":
        return {"state": states.RUNNING}
    if tried.state == "failed" or tried.score is None or math.isnan(tried.score):
        return {"state": states.PRUNED}
    if tried.state == "pruned":
        return {"state": states.PRUNED, "intermediate_values": {0: tried.score}}
    return {"value": tried.score}
