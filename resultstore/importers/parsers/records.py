"""Turn a file's records into rows: flatten them, and find each one's step, time and config."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from resultstore.core.values import flatten, plain_config, split_config, whole_number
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
    *("current_steps", "current_step", "global_steps"),
    *("epoch", "episode", "round", "totalenvinteracts", "timesteps", "timestep", "steps", "epochs"),
)
_TIME_KEYS = ("timestamp", "_timestamp", "wall_time", "logged_at", "datetime", "time", "date")
_YEAR_2001, _YEAR_2100 = 10**9, 41 * 10**8
_HEAD_ROWS = 100


def rows_of(
    records: Iterable[Record],
    path: Path,
    diagnostics: Diagnostics,
    bookmark: Bookmark,
    step_keys: Sequence[str] = STEP_KEYS,
) -> Iterator[Row]:
    """A row without a step or a time has the previous one's; a file without any, a count and its own time."""
    is_settled = "rows" in bookmark.kept
    step, at, step_key, time_key, earlier_config = bookmark.kept.get("rows", (0, 0, None, None, None))
    if not is_settled:
        head, records = itertools.tee(_until_fault(records, path, diagnostics))
        step_key, step, is_settled = _step_column(head, step_keys)
        del head  # Or `tee` would keep every record for it.
    at = at if time_key else modified_at(path)
    last_config: Mapping[Any, Any] | None = None
    flattener, keys = Flattener(), list[str]()
    could_be_step, could_be_time = list[str](), list[str]()
    for line, record in records:
        metrics, given = split_config(record)
        try:
            values = flattener(metrics)
            config = None if given is None or given == last_config else plain_config(given)
        except ResultStoreError as error:
            diagnostics.skip(path, str(error).partition(". ")[0].rpartition("' is ")[2][-120:] + ".", line)
            continue
        if step_key is None or time_key is None:
            if keys != (keys := list(values)):
                could_be_step, could_be_time = _among(keys, step_keys), _among(keys, _TIME_KEYS)
            if could_be_step and step_key is None and _number(values[could_be_step[0]]) is not None:
                reason = f"{could_be_step[0]!r} has fractions or is missing from the first rows, so steps count rows."
                diagnostics.note(path, reason)
            if could_be_time and time_key is None:
                time_key = next((key for key in could_be_time if _time(values[key]) is not None), None)
        if step_key is None:
            step += 1
        elif (own := whole_number(_number(values.get(step_key)))) is not None:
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
    for position in bookmark.positions.values():
        position.is_exact &= is_settled


def _until_fault(records: Iterable[Record], path: Path, diagnostics: Diagnostics) -> Iterator[Record]:
    """So that a fault met while reading ahead does not cost the rows above it."""
    with diagnostics.guarding(path):
        yield from records


def _step_column(records: Iterable[Record], step_keys: Sequence[str]) -> tuple[str | None, int, bool]:
    """The step's column, the step of any rows above its first value, and whether more rows would change neither.

    Only the rows up to a curve's second point decide, so that a file keeps its column as it grows.
    """
    seen: dict[str, list[float]] = {}
    layouts: set[frozenset[str]] = set()
    column, is_settled = None, False
    for count, (_, record) in enumerate(records, 1):
        values = {}
        with suppress(ResultStoreError):
            values = flatten(split_config(record)[0])
        numbers = {key: found for key, value in values.items() if (found := _number(value)) is not None}
        for key in _among(list(numbers), step_keys):
            seen.setdefault(key, []).append(numbers[key])
        whole = [key for key, given in seen.items() if None not in map(whole_number, given)]
        column = next(iter(_among(whole, step_keys)), None)
        layout = frozenset(key for key in numbers if plain_name(key) not in _TIME_KEYS)
        is_curve = layout in layouts and (column is None or any(seen[column]))  # An epoch of 0 may go on in fractions.
        if is_settled := is_curve or count == _HEAD_ROWS or plain_name(column or "") == step_keys[0]:
            break
        if layout:
            layouts.add(layout)
    return column, int(min(seen[column][0], 0)) if column else 0, is_settled


def plain_name(key: str) -> str:
    return key.lower().replace(" ", "_")


def _among(keys: list[str], wanted: Sequence[str]) -> list[str]:
    by_name = {plain_name(key): key for key in reversed(keys)}
    return [by_name[name] for name in wanted if name in by_name]


def _number(value: Any) -> float | None:
    found = number(value) if isinstance(value, str) else value
    return found if type(found) in (int, float) and found == found else None


def _time(value: Any) -> int | None:
    """Seconds or milliseconds since 1970, or an ISO date and time. Small numbers are durations."""
    if isinstance(value, str) and "-" in value and ":" in value:
        return iso_time(value, zone=None)
    if type(value) in (int, float):
        for per_second in (1, 1000):
            if _YEAR_2001 * per_second < value < _YEAR_2100 * per_second:
                return microseconds(value, per_second)
    return None
