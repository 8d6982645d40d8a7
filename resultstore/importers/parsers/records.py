"""Turn a file's records into rows: flatten them, and find each one's step, time and config."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from resultstore.core.values import plain_config, split_config, whole_number
from resultstore.errors import ResultStoreError
from resultstore.importers.parsers.cells import number
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.files import modified_at
from resultstore.importers.parsers.flatten import Flattener
from resultstore.importers.parsers.runs import Bookmark, Row, iso_time, microseconds
from resultstore.importers.parsers.tables import Record

# The first that a file has gives the step. `steps` comes late, as it is often an episode's length.
STEP_KEYS = (
    *("step", "global_step", "_step", "training_iteration", "time/total_timesteps", "total_timesteps"),
    *("misc/total_timesteps", "total/steps", "timesteps_total", "timestepssofar", "iteration", "iter", "itr"),
    *("epoch", "episode", "round", "totalenvinteracts", "timesteps", "timestep", "steps", "epochs"),
)
_TIME_KEYS = ("timestamp", "_timestamp", "wall_time", "logged_at", "datetime", "time", "date")
_YEAR_2001, _YEAR_2100 = 10**9, 41 * 10**8


def rows_of(
    records: Iterable[Record],
    path: Path,
    diagnostics: Diagnostics,
    bookmark: Bookmark,
    step_keys: Sequence[str] = STEP_KEYS,
) -> Iterator[Row]:
    """A row without a step or a time has the previous one's; a file without any, a count and its own time."""
    step, at, step_key, time_key, earlier_config = bookmark.kept.get("rows", (0, 0, None, None, None))
    at = at if time_key else modified_at(path)
    last_config: Mapping[Any, Any] | None = None
    flatten, keys = Flattener(), list[str]()
    could_be_step, could_be_time = list[str](), list[str]()
    for line, record in records:
        metrics, given = split_config(record)
        try:
            values = flatten(metrics)
            config = None if given is None or given == last_config else plain_config(given)
        except ResultStoreError as error:
            diagnostics.skip(path, str(error).partition(". ")[0].rpartition("' is ")[2][-120:] + ".", line)
            continue
        if step_key is None or time_key is None:
            if keys != (keys := list(values)):
                could_be_step, could_be_time = _among(keys, step_keys), _among(keys, _TIME_KEYS)
            if could_be_step and step_key is None:
                step_key = next((key for key in could_be_step if _step(values[key]) is not None), None)
            if could_be_time and time_key is None:
                time_key = next((key for key in could_be_time if _time(values[key]) is not None), None)
        if step_key is None:
            step += 1
        elif (own := _step(values.get(step_key))) is not None:
            step = own
        elif isinstance(values.get(step_key), str):
            diagnostics.skip(path, f"its {step_key!r} is text, not a number.", line)
            continue
        if time_key:
            at = _time(values.get(time_key)) or at
        if config is not None:
            last_config, now = given, hashlib.sha256(ascii(config).encode()).hexdigest()
            config, earlier_config = None if now == earlier_config else config, now
        yield Row(values, step, at, config)
    bookmark.kept["rows"] = step, at, step_key, time_key, earlier_config


def plain_name(key: str) -> str:
    return key.lower().replace(" ", "_")


def _among(keys: list[str], wanted: Sequence[str]) -> list[str]:
    by_name = {plain_name(key): key for key in reversed(keys)}
    return [by_name[name] for name in wanted if name in by_name]


def _step(value: Any) -> int | None:
    return whole_number(number(value) if isinstance(value, str) else value)


def _time(value: Any) -> int | None:
    """Seconds or milliseconds since 1970, or an ISO date and time. Small numbers are durations."""
    if isinstance(value, str) and "-" in value and ":" in value:
        return iso_time(value, zone=None)
    if type(value) in (int, float):
        for per_second in (1, 1000):
            if _YEAR_2001 * per_second < value < _YEAR_2100 * per_second:
                return microseconds(value, per_second)
    return None
