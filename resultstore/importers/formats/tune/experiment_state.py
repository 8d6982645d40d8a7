"""Read the `experiment_state*.json` files of a Ray Tune experiment. The pickles inside stay text."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from msgspec import convert

from resultstore.core.values import plain_config
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.runs import microseconds

STATE_FILES = "experiment_state*.json"
DATE_FORMAT = "%Y-%m-%d_%H-%M-%S"


class TrialState(NamedTuple):
    trial_id: str | None = None
    folder: str = ""  # The name that Ray gave the folder.
    status: str | None = None
    config: Any = None
    started_at: int | None = None
    error: str | None = None


@dataclass
class ExperimentState:
    """The trials of every launch, each taken from the latest state file that lists it."""

    path: Path | None = None  # The latest file, which `driver` is from.
    driver: dict[str, Any] | None = None
    zone: int | None = None  # How far the driver's clock was ahead of UTC.
    by_folder: dict[str, TrialState] = field(default_factory=dict)
    by_id: dict[str | None, list[TrialState]] = field(default_factory=dict)

    def trial(self, folder: str, trial_id: str | None) -> TrialState:
        """By its folder's name or, where that was changed, by an id that only one trial has."""
        same_id = self.by_id.get(trial_id, []) if trial_id else []
        return self.by_folder.get(folder) or (same_id[0] if len(same_id) == 1 else TrialState())


def read_state(folder: Path, diagnostics: Diagnostics) -> ExperimentState:
    state = ExperimentState()
    # Their names end in the time of the launch, which a copy keeps and a file's own time does not.
    for path in sorted(folder.glob(STATE_FILES), key=lambda path: path.stem):
        with diagnostics.guarding(path):
            loaded = files.read_json(path)
            if not isinstance(loaded, dict) or not loaded.keys() & {"checkpoints", "trial_data"}:
                raise BadFileError(path, "lists no trials under 'checkpoints' or 'trial_data'.")
            state.by_folder.update((trial.folder or f"/{trial.trial_id}", trial) for trial in _trials(loaded))
            runner = convert(loaded.get("runner_data") or {}, dict)
            state.path, state.driver = path, plain_config({"runner_data": runner, "stats": loaded.get("stats") or {}})
            state.zone = zone_of(runner.get("_session_str"), microseconds(runner.get("_start_time")))
    for trial in state.by_folder.values():
        state.by_id.setdefault(trial.trial_id, []).append(trial)
    return state


def time_of(date: object, zone: int | None) -> int | None:
    """Ray writes dates in local time. Where its zone is not known, ours stands in."""
    try:
        local = datetime.strptime(str(date), DATE_FORMAT)
        if zone is None:
            return microseconds(local.timestamp())
        return round(local.replace(tzinfo=timezone.utc).timestamp()) * 10**6 - zone
    except (ValueError, OverflowError, OSError):
        return None


def zone_of(date: object, at: int | None) -> int | None:
    """The offset from UTC that makes a date and a time the same moment."""
    quarter_hour, local = 900 * 10**6, time_of(date, 0)
    return round((local - at) / quarter_hour) * quarter_hour if local and at else None


def _trials(loaded: dict[str, Any]) -> Iterator[TrialState]:
    """A trial is an object until Ray 1.0, then that as a JSON string, and from 2.7 a pair of such strings."""
    for entry in convert(loaded.get("checkpoints") or loaded.get("trial_data") or [], list):
        trial: dict[str, Any] = {}
        for part in entry if isinstance(entry, list) else [entry]:
            trial |= convert(json.loads(part) if isinstance(part, str) else part, dict)
        logdir = trial.get("relative_logdir") or trial.get("logdir") or trial.get("_logdir") or ""
        yield TrialState(
            trial_id=None if trial.get("trial_id") is None else str(trial["trial_id"]),
            folder=PureWindowsPath(str(logdir)).name,  # Splits at either kind of slash.
            status=str(trial.get("status")),
            config=trial.get("config"),
            started_at=microseconds(trial.get("start_time")),
            error=str(trial["error_msg"]) if trial.get("error_msg") else None,
        )
