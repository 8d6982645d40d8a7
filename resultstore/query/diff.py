"""Two trials side by side."""

from contextlib import suppress
from typing import Any

import pandas as pd
from sqlalchemy import Connection

from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.query import columns
from resultstore.query.ranking import Best
from resultstore.query.scope import Names, Scope, TrialRef, find_trial
from resultstore.query.settings import identity
from resultstore.query.trials import Trial, last_values, load_trials, param_values
from resultstore.storage.names import CONFIG_PREFIX, frame_columns

Named = str | Trial | Best


def side_by_side(conn: Connection, a: Named, b: Named, experiment: Names) -> pd.DataFrame:
    pair = [_find(conn, given, experiment) for given in (a, b)]
    if pair[0] == pair[1]:
        raise InvalidValueError(f"Both names mean the trial {pair[0].name!r}. Name two different trials.")
    scope = Scope({one.experiment_id: one.experiment for one in pair}, [one.id for one in pair])
    loaded = load_trials(conn, scope)
    rows: dict[str, dict[int, Any]] = {
        CONFIG_PREFIX + key: values
        for key, values in param_values(conn, scope).items()
        if len(values) < 2 or len(set(map(identity, values.values()))) > 1
    }
    rows["status"] = {id: trial.status for id, trial in loaded.items()}
    rows["step"] = {id: trial.last_step for id, trial in loaded.items() if trial.last_step is not None}
    last = last_values(conn, scope)
    rows |= {name: last[key] for key, name in frame_columns(last, rows).items()}
    qualified = len({"key", *(one.name for one in pair)}) < 3
    made = {"key": columns.typed(list(rows))}
    for one in pair:
        heading = f"{one.experiment}/{one.name}" if qualified else one.name
        made[heading] = columns.objects([values.get(one.id, pd.NA) for values in rows.values()])
    return columns.frame(made)


def _find(conn: Connection, given: Named, experiment: Names) -> TrialRef:
    """Text is a trial's name or, failing that, `experiment/trial`."""
    if isinstance(given, Trial | Best):
        return find_trial(conn, given.name if isinstance(given, Trial) else given.trial, given.experiment)
    try:
        return find_trial(conn, given, experiment)
    except NotFoundError:
        parts = str(given).split("/")
        for cut in range(1, len(parts)):
            with suppress(NotFoundError):
                return find_trial(conn, "/".join(parts[cut:]), "/".join(parts[:cut]))
        raise
