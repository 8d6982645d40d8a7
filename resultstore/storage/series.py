"""Results as arrays. Whatever needs many values of a key gets them from `read`; the logger never imports this."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, select

from resultstore.core.cells import BOOL, FLOAT, INT, NUMERIC, from_cell, unescape
from resultstore.db import dialect
from resultstore.storage.models import SLOTS, trials
from resultstore.storage.rows import Key, among, id_list

_FETCHED_VALUES, _BATCH_VALUES = 30_000, 1_000_000
_PLACE = ("trial_id", "attempt", "step", "elapsed", "superseded")

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]


class Request(NamedTuple):
    keys: Sequence[Key]
    every_result: bool = False  # Also the results that have none of the keys.
    superseded: bool = False
    max_step: int | None = None
    numbers_only: bool = False
    last: int | None = None  # For one key: a trial's last so many, by attempt and step, are enough.


class Column(NamedTuple):
    """One key, with an entry for each result."""

    numbers: Floats  # NaN where there is none.
    kinds: NDArray[np.int8]  # Whether each number was a `FLOAT`, an `INT` or a `BOOL`.
    others: NDArray[np.object_]  # What was logged, where a float cannot say it, and None elsewhere.

    @property
    def has_other(self) -> NDArray[np.bool_]:
        # A column with none repeats one None, which need not be compared for each result.
        found = np.not_equal(self.others if self.others.strides[0] else self.others[:1], np.array(None))
        return np.broadcast_to(found, len(self.others))


class Series(NamedTuple):
    """Trials in the order in which they started, and each one's results in logged order."""

    trial_id: Indexes
    attempt: Indexes
    step: Indexes
    logged_at: Indexes
    superseded: NDArray[np.bool_]
    columns: dict[str, Column]

    def by_trial(self) -> list[tuple[int, slice]]:
        bounds = np.flatnonzero(np.diff(self.trial_id, prepend=-1, append=-1)).tolist()
        return [(int(self.trial_id[start]), slice(start, end)) for start, end in itertools.pairwise(bounds)]

    def take(self, rows: Indexes) -> "Series":
        columns = {key: Column._make(part[rows] for part in column) for key, column in self.columns.items()}
        return Series._make([*(part[rows] for part in self[:-1]), columns])


def joined(parts: Sequence[Series]) -> Series:
    def join(alike: Iterator[Any]) -> Iterator[Any]:
        return map(np.concatenate, zip(*alike, strict=True))

    columns = {key: Column._make(join(part.columns[key] for part in parts)) for key in parts[0].columns}
    return Series._make([*join(part[:-1] for part in parts), columns])


def batches(conn: Connection, chosen: ColumnElement[bool], request: Request) -> Iterator[Series]:
    """`read`, a few whole trials at a time."""
    found = _trials(conn, chosen)
    totals = itertools.accumulate(row.last_seq * (len(request.keys) + len(_PLACE)) for row in found)
    for _, batch in itertools.groupby(zip(totals, found, strict=True), lambda pair: pair[0] // _BATCH_VALUES):
        yield read(conn, among(trials.c.id, (row.id for _, row in batch)), request)


def read(conn: Connection, chosen: ColumnElement[bool], request: Request) -> Series:
    """`chosen` is a condition on the trials table."""
    found = _trials(conn, chosen)
    places = _Places([row.id for row in found], [row.last_seq for row in found])
    ids_of = defaultdict(list)
    for row in found:
        ids_of[row.experiment_id, row.id if request.last else None].append(row.id)
    fetched: list[_Fetched] = []
    others: defaultdict[str, list[tuple[int, int, Any]]] = defaultdict(list)
    for (experiment_id, _), ids in ids_of.items():
        keys = {key.positions[experiment_id]: key for key in request.keys if experiment_id in key.positions}
        condition = f"trial_id IN {id_list(sorted(ids))}" + ("" if request.superseded else " AND NOT superseded")
        condition += "" if request.max_step is None else f" AND step <= {request.max_step}"
        fetched += _fetch_numbers(conn, condition, keys, places, request)
        if not request.numbers_only:
            _fetch_others(conn, condition, keys, others)

    shown = np.zeros(places.total, dtype=bool)
    for part in fetched:
        shown[part.places] = True
    length, row_of = int(shown.sum()), np.cumsum(shown) - 1
    place: dict[str, Any] = {name: np.zeros(length, bool if name == "superseded" else np.int64) for name in _PLACE}
    nothing = np.broadcast_to(np.array(None), length)
    columns = {key.name: Column(np.full(length, np.nan), np.zeros(length, np.int8), nothing) for key in request.keys}
    while fetched:
        part = fetched.pop()
        _fill(part, row_of[part.places], place, columns)
    for name, held in others.items():
        trial_ids, seqs, values = zip(*held, strict=True)
        columns[name] = columns[name]._replace(others=nothing.copy())
        columns[name].others[row_of[places.of(np.array(trial_ids), np.array(seqs))]] = np.fromiter(values, object)
    place["elapsed"] += np.array([row.epoch for row in found], dtype=np.int64)[places.owners(place["trial_id"])]
    return Series._make([*place.values(), columns])


def _trials(conn: Connection, chosen: ColumnElement[bool]) -> Sequence[Any]:
    c = trials.c
    return conn.execute(
        select(c.id, c.experiment_id, c.last_seq, c.epoch).where(chosen).order_by(c.started_at, c.id)
    ).all()


class _Places:
    """Numbers the chosen trials' results from 0: trial after trial, each in logged order."""

    def __init__(self, trial_ids: Sequence[int], lengths: Sequence[int]) -> None:
        ids, counts = np.array(trial_ids, dtype=np.int64), np.array(lengths, dtype=np.int64)
        self._by_id = np.argsort(ids)
        self._sorted_ids = ids[self._by_id]
        self._starts = np.cumsum(counts) - counts
        self.total = int(counts.sum())

    def owners(self, trial_ids: NDArray[Any]) -> Indexes:
        return self._by_id[np.searchsorted(self._sorted_ids, trial_ids)]

    def of(self, trial_ids: NDArray[Any], seqs: NDArray[Any]) -> Indexes:
        places: Indexes = self._starts[self.owners(trial_ids)] + seqs.astype(np.int64) - 1
        return places


class _Fetched(NamedTuple):
    places: Indexes
    about: dict[str, Floats]  # Of each result: where it stands, and its masks.
    numbers: list[tuple[int, Key, Floats]]  # With each key's slot.


def _fetch_numbers(
    conn: Connection, condition: str, keys: dict[int, Key], places: _Places, request: Request
) -> Iterator[_Fetched]:
    blocks: dict[int, dict[int, Key]] = {0: {}} if request.every_result else {}
    for position, key in keys.items():
        blocks.setdefault(position // SLOTS, {})[position % SLOTS] = key
    for block, slots in blocks.items():
        names = ["seq", *_PLACE[: 1 if request.every_result and block else 4 + request.superseded]]
        if any(key.kinds & NUMERIC not in (0, FLOAT, INT, BOOL) for key in slots.values()):
            names += ["ints", "bools"]
        selected = [f"CAST({name} AS INTEGER)" if name == "superseded" else name for name in names]
        selected += [f"v{slot}" for slot in slots]
        sql = f"SELECT {', '.join(selected)} FROM _rs_row r WHERE {condition} AND block = {block}"
        if block or not request.every_result:
            sql += f" AND (present & {sum(1 << slot for slot in slots)}) <> 0"
        if request.last:
            sql += f" ORDER BY attempt DESC, step DESC, seq DESC LIMIT {min(request.last, places.total)}"
        for batch in dialect.stream(conn, sql, _FETCHED_VALUES // len(selected)):
            data = _as_floats(batch).T
            numbers = list(zip(slots, slots.values(), data[len(names) :], strict=True))
            yield _Fetched(places.of(data[1], data[0]), dict(zip(names, data, strict=False)), numbers)


def _fill(part: _Fetched, rows: Any, place: dict[str, Any], columns: dict[str, Column]) -> None:
    if (np.diff(rows) == 1).all():
        rows = slice(rows[0], rows[-1] + 1)
    for name in part.about.keys() & place.keys():
        place[name][rows] = part.about[name]
    for slot, key, numbers in part.numbers:
        kind: Any = key.kinds & NUMERIC
        if kind not in (0, FLOAT, INT, BOOL):
            is_int, is_bool = (part.about[mask].astype(np.int64) >> slot & 1 for mask in ("ints", "bools"))
            kind = np.where(is_int, INT, np.where(is_bool, BOOL, FLOAT))
        columns[key.name].numbers[rows], columns[key.name].kinds[rows] = numbers, kind


def _as_floats(found: list[tuple[Any, ...]]) -> Floats:
    try:
        flat = np.frombuffer(b"".join(itertools.starmap(struct.Struct(f"{len(found[0])}d").pack, found)))
    except struct.error:  # A NULL, which only NumPy's slower way turns into NaN.
        flat = np.fromiter(itertools.chain.from_iterable(found), dtype=float)
    return flat.reshape(len(found), -1)


def _fetch_others(conn: Connection, condition: str, keys: dict[int, Key], others: dict[str, list[Any]]) -> None:
    sql = (
        "SELECT position, trial_id, seq, text, type, exact FROM (SELECT x.*, r.superseded FROM _rs_aside x "
        "CROSS JOIN _rs_row r WHERE r.trial_id = x.trial_id AND r.block = 0 AND r.step = x.step AND r.seq = x.seq) r "
        f"WHERE {condition} AND position IN {id_list(keys)}"
    )
    repeats: dict[str, str] = {}
    for found in dialect.stream(conn, sql, 5000):
        for position, trial_id, seq, text, type, exact in found:
            value = from_cell(None, text and unescape(repeats.setdefault(text, text)), type, exact)
            others[keys[position].name].append((trial_id, seq, value))
        if len(repeats) > 1000:
            repeats.clear()
