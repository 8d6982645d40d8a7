"""The claim that an agent hands to a training, whose logger then writes to the claimed trial."""

import json
import os
from typing import Any, NamedTuple

from resultstore.db.location import Location
from resultstore.loggers.recorder import Recorder

VARIABLE, VALUES = "RESULTSTORE_CLAIM", "RESULTSTORE_SWEEP_VALUES"


class Claim(NamedTuple):
    uid: str  # That of the agent's attempt.
    store: str  # With no password.
    experiment: str
    trial: str
    trial_uid: str

    def variables(self, config: dict[str, Any]) -> dict[str, str]:
        names = {"RESULTSTORE_TRIAL": self.trial, "WANDB_SWEEP_ID": self.experiment}
        return {VARIABLE: json.dumps(self._asdict()), VALUES: json.dumps(config), **names}


# The latest claim in this process, and the names that its first logger asked for.
_first: dict[str, tuple[str, str]] = {}
opened: list[Recorder] = []  # Under that claim.


def sweep_values() -> dict[str, Any] | None:
    """The config that a sweep has planned for this process's trial, or had for the one that it repeats."""
    return json.loads(text) if (text := os.environ.get(VALUES)) else None


def current(location: Location) -> Claim | None:
    """The claim that this process runs under, if it is on a trial of this store."""
    if not (text := os.environ.get(VARIABLE)):
        return None
    claim = Claim(**{name: value for name, value in json.loads(text).items() if name in Claim._fields})
    return claim if claim.store == str(location) else None


def taken_by(location: Location, experiment: str, trial: str) -> Claim | None:
    """A process's first logger takes the claim, whatever its names. Later ones with other names are other trials."""
    if not (claim := current(location)):
        return None
    if claim.uid not in _first:
        _first.clear()
        opened.clear()
    first = _first.setdefault(claim.uid, (experiment, trial))
    return claim if (experiment, trial) in (first, (claim.experiment, claim.trial)) else None
