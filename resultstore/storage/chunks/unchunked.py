"""The results that no chunk has, read from the rows as NumPy arrays."""

import itertools
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from resultstore.core.cells import BOOL, FLOAT, INT, NUMERIC
from resultstore.db import dialect
from resultstore.storage.packed import SLOTS
from resultstore.storage.rows import Key, id_list

_FETCHED_VALUES = 30_000
_UNMIXED = (0, FLOAT, INT, BOOL)


class Batch(NamedTuple):
    """Rows of one block."""

    about: dict[str, NDArray[np.float64]]  # Of each result: where it stands.
    values: list[tuple[Key, NDArray[np.float64], Any]]  # With their kinds.


def fetch(
    conn: Connection, floors: Mapping[int, int | None], keys: Mapping[int, Key], condition: str, every_result: bool
) -> Iterator[Batch]:
    """`floors` has each trial's lowest unchunked step, or None to read all its rows. `keys` are by position."""
    blocks: dict[int, dict[int, Key]] = {0: {}} if every_result else {}
    for position, key in keys.items():
        blocks.setdefault(position // SLOTS, {})[position % SLOTS] = key
    for source, (block, slots) in itertools.product(_sources(floors), blocks.items()):
        names = ["trial_id", "seq"]
        if not (every_result and block):
            names += ["attempt", "step", "elapsed", "superseded"]
        if any(key.kinds & NUMERIC not in _UNMIXED for key in slots.values()):
            names += ["ints", "bools"]
        selected = [f"CAST({name} AS INTEGER)" if name == "superseded" else name for name in names]
        selected += [f"v{slot}" for slot in slots]
        sql = f"SELECT {', '.join(selected)} FROM {source}{condition} AND block = {block}"
        if block or not every_result:
            sql += f" AND (present & {sum(1 << slot for slot in slots)}) <> 0"
        for found in dialect.stream(conn, sql, _FETCHED_VALUES // len(selected)):
            data = _as_floats(found).T
            about = dict(zip(names, data, strict=False))
            columns = zip(slots.items(), data[len(names) :], strict=True)
            yield Batch(about, [(key, numbers, _kinds(key, slot, about)) for (slot, key), numbers in columns])


def _sources(floors: Mapping[int, int | None]) -> Iterator[str]:
    if whole := sorted(id for id, floor in floors.items() if floor is None):
        yield f"_rs_row WHERE trial_id IN {id_list(whole)}"
    if tails := ",".join(f"({id},{floor})" for id, floor in floors.items() if floor is not None):
        yield (
            f"(VALUES {tails}) w CROSS JOIN _rs_row r WHERE trial_id = w.column1 AND step >= w.column2 "
            "AND seq > (SELECT a.sealed_seq FROM _rs_attempt a WHERE a.id = r.attempt_id)"
        )


def _kinds(key: Key, slot: int, about: Mapping[str, NDArray[np.float64]]) -> Any:
    if key.kinds & NUMERIC in _UNMIXED:
        return key.kinds & NUMERIC
    is_int, is_bool = (about[mask].astype(np.int64) >> slot & 1 for mask in ("ints", "bools"))
    return np.where(is_int, INT, np.where(is_bool, BOOL, FLOAT)).astype(np.int8)


def _as_floats(found: list[tuple[Any, ...]]) -> NDArray[np.float64]:
    try:
        flat = np.frombuffer(b"".join(itertools.starmap(struct.Struct(f"{len(found[0])}d").pack, found)))
    except struct.error:  # A NULL, which only NumPy's slower way turns into NaN.
        flat = np.fromiter(itertools.chain.from_iterable(found), dtype=float)
    return flat.reshape(len(found), -1)
