"""Say whether a rerun logged what its trial did, or where the two part."""

import math
from typing import NamedTuple

import pandas as pd

from resultstore.core.key_meanings import is_timing
from resultstore.core.wording import counted, listed
from resultstore.store import Store

_NAMING = ("experiment", "trial", "attempt", "logged_at")

Curves = dict[str, "pd.Series[float]"]


class Agreement(NamedTuple):
    equal: int  # How many numbers are.
    text: str


def numbers(store: Store, trial: str, experiment: str) -> Curves:
    """Each key's last number at each step."""
    frame = store.progress(trial, experiment=experiment).set_index("step")
    columns = {str(key): pd.to_numeric(frame[key], errors="coerce").dropna() for key in frame if key not in _NAMING}
    return {key: column.astype(float).groupby(level=0).last() for key, column in columns.items() if len(column)}


def agreement(name: str, before: Curves, again: Curves) -> Agreement:
    """Times and speeds always differ. A key that only one has may come from a later evaluation, so it is named."""
    shared = [key for key in before if key in again and (before[key].equals(again[key]) or not is_timing(key))]
    if not shared:
        return Agreement(0, f"It logged no number under a key of {name!r}, so there is nothing to compare.")
    reached, ran_to = (max(curves[key].index.max() for key in shared) for curves in (before, again))
    equal, partings = 0, []
    for key in shared:
        then, now = before[key].loc[:ran_to].align(again[key].loc[:reached])
        differing = then.index[then != now]
        equal += len(then) - len(differing)
        partings += [(step, key, _shown(then[step]), _shown(now[step])) for step in differing[:1]]
    if partings:
        step, key, was, has_become = min(partings)
        lines = [f"The results part from those of {name!r} at step {step:,}: {key} was {was}, and is {has_become} now."]
    else:
        how_many = f"{counted(equal, 'number')} under {counted(len(shared), 'key')}"
        lines = [f"The results are equal to those of {name!r}: {how_many}."]
    if reached != ran_to:
        lines.append(
            f"They are compared as far as both go: {name!r} reached step {reached:,}, and the rerun {ran_to:,}."
        )
    apart = {
        "Not compared, as they measure time": [key for key in before if key in again and key not in shared],
        f"Only in {name!r}": [key for key in before if key not in again],
        "Only in the rerun": [key for key in again if key not in before],
    }
    return Agreement(equal, "\n".join(lines + [f"{why}: {listed(keys)}." for why, keys in apart.items() if keys]))


def _shown(value: float) -> str:
    return "missing or NaN" if math.isnan(value) else repr(float(value))
