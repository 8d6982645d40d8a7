"""Results as a DataFrame, filled from the packed rows a chunk at a time."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from resultstore.core.cells import BOOL, FLOAT, INT, NUMERIC, from_cell, unescape
from resultstore.db import dialect
from resultstore.query import columns, thinning
from resultstore.query.scope import Names, Scope, as_names, find_key, find_metric, id_list, logged_keys
from resultstore.storage.models import SLOTS, trials
from resultstore.storage.names import PROGRESS_COLUMNS, frame_columns

_CHUNK_VALUES = 30_000
_META = ("trial_id", "seq", "attempt", "step", "elapsed")

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]


class _Key(NamedTuple):
    position: int
    name: str
    kinds: int


class _Chunk(NamedTuple):
    places: Indexes  # Of its results, among all that the chosen trials have.
    names: list[str]  # Of the leading rows of `data`; each key has a row after them.
    keys: list[_Key]
    data: Floats


def progress_frame(
    conn: Connection,
    scope: Scope,
    metrics: Names = None,
    superseded: bool = False,
    max_points: int | None = None,
) -> pd.DataFrame:
    c = trials.c
    query = (
        select(c.id, c.experiment_id, c.name, c.last_seq, c.epoch).where(scope.condition).order_by(c.started_at, c.id)
    )
    chosen = conn.execute(query).all()
    names = [
        name for name in as_names(metrics, "metric") if name not in PROGRESS_COLUMNS or find_key(conn, scope, name)
    ]
    wanted, order = _named_keys(conn, scope, names) if metrics is not None else _logged_keys(conn, scope, superseded)
    places = _Places([row.id for row in chosen], [row.last_seq for row in chosen])
    lengths: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for row in chosen:
        lengths[row.experiment_id][row.id] = row.last_seq

    chunks: list[_Chunk] = []
    asides: defaultdict[str, list[tuple[int, int, Any]]] = defaultdict(list)
    for experiment_id, length_of in lengths.items():
        its_keys = wanted.get(experiment_id, [])
        numeric = [key.position for key in its_keys if key.kinds & NUMERIC]
        for condition in thinning.conditions(conn, length_of, numeric, max_points, superseded, not names):
            chunks += _chunks(conn, condition, its_keys, places, superseded, every_result=not names)
            _read_asides(conn, condition, its_keys, asides)

    shown = np.zeros(places.total, dtype=bool)
    for chunk in chunks:
        shown[chunk.places] = True
    table = _Table(shown)
    while chunks:
        table.fill(chunks.pop())
    owners = places.owners(table.meta("trial_id"))
    made = {
        "experiment": _repeated([scope.experiments[row.experiment_id] for row in chosen], owners),
        "trial": _repeated([row.name for row in chosen], owners),
        "attempt": table.meta("attempt"),
        "step": table.meta("step"),
        "logged_at": columns.times(
            table.meta("elapsed") + np.array([row.epoch for row in chosen], dtype=np.int64)[owners]
        ),
    }
    del owners
    if superseded:
        made["superseded"] = table.meta("superseded").astype(bool)
    for key, name in frame_columns(order).items():
        column = table.column(key, places, asides.pop(key, []), keep_empty=not superseded or bool(names))
        if column is not None:
            made[name] = column
    del table
    return columns.frame(made)


def _named_keys(conn: Connection, scope: Scope, names: list[str]) -> tuple[dict[int, list[_Key]], list[str]]:
    wanted: defaultdict[int, list[_Key]] = defaultdict(list)
    found = {metric.name: metric for metric in (find_metric(conn, scope, name) for name in names)}
    for metric in found.values():
        for experiment_id, position in metric.positions.items():
            wanted[experiment_id].append(_Key(position, metric.name, metric.kinds))
    return wanted, list(found)


def _logged_keys(conn: Connection, scope: Scope, superseded: bool) -> tuple[dict[int, list[_Key]], list[str]]:
    found = logged_keys(conn, scope, superseded)
    wanted: defaultdict[int, list[_Key]] = defaultdict(list)
    for experiment_id, position, name, kinds in found:
        wanted[experiment_id].append(_Key(position, name, kinds))
    return wanted, list(dict.fromkeys(name for _, _, name, _ in found))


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


def _chunks(
    conn: Connection,
    condition: str,
    wanted: list[_Key],
    places: _Places,
    superseded: bool,
    every_result: bool,
) -> Iterator[_Chunk]:
    blocks: dict[int, list[_Key]] = {0: []} if every_result else {}
    for key in wanted:
        blocks.setdefault(key.position // SLOTS, []).append(key)
    for block, its_keys in blocks.items():
        names = list(_META[:2] if every_result and block else _META)
        if superseded:
            names.append("superseded")
        if any(key.kinds & NUMERIC not in (0, FLOAT, INT, BOOL) for key in its_keys):
            names += ["ints", "bools"]
        selected = [f"CAST({name} AS INTEGER)" if name == "superseded" else name for name in names]
        selected += [f"v{key.position % SLOTS}" for key in its_keys]
        sql = f"SELECT {', '.join(selected)} FROM _rs_row r WHERE {condition} AND block = {block}"
        if block or not every_result:
            sql += f" AND (present & {sum(1 << key.position % SLOTS for key in its_keys)}) <> 0"
        for found in dialect.stream(conn, sql, _CHUNK_VALUES // len(selected)):
            data = _as_floats(found).T
            yield _Chunk(places.of(data[0], data[1]), names, its_keys, data)


def _as_floats(found: list[tuple[Any, ...]]) -> Floats:
    try:
        flat = np.frombuffer(b"".join(itertools.starmap(struct.Struct(f"{len(found[0])}d").pack, found)))
    except struct.error:  # A NULL, which only NumPy's slower way turns into NaN.
        flat = np.fromiter(itertools.chain.from_iterable(found), dtype=float)
    return flat.reshape(len(found), -1)


def _read_asides(
    conn: Connection, condition: str, wanted: list[_Key], asides: defaultdict[str, list[tuple[int, int, Any]]]
) -> None:
    names = {key.position: key.name for key in wanted}
    sql = (
        "SELECT position, trial_id, seq, text, type, exact FROM (SELECT x.*, r.superseded FROM _rs_aside x "
        "CROSS JOIN _rs_row r WHERE r.trial_id = x.trial_id AND r.block = 0 AND r.step = x.step AND r.seq = x.seq) r "
        f"WHERE {condition} AND position IN {id_list(names)}"
    )
    repeats: dict[str, str] = {}
    for found in dialect.stream(conn, sql, 5000):
        for position, trial_id, seq, text, type, exact in found:
            value = from_cell(None, text and unescape(repeats.setdefault(text, text)), type, exact)
            asides[names[position]].append((trial_id, seq, value))
        if len(repeats) > 1000:
            repeats.clear()


def _repeated(names: list[str], owners: Indexes) -> Any:
    column = columns.typed(names)
    return columns.objects(column.to_numpy()[owners]) if isinstance(column, pd.Series) else column.take(owners)


class _Table:
    """The frame's columns while they are being filled."""

    def __init__(self, shown: NDArray[np.bool_]) -> None:
        self._length = int(shown.sum())
        self._rows = None if self._length == len(shown) else np.cumsum(shown) - 1
        self._meta: defaultdict[str, Indexes] = defaultdict(lambda: np.zeros(self._length, dtype=np.int64))
        self._numbers: defaultdict[str, Floats] = defaultdict(lambda: np.full(self._length, np.nan))
        # Per key: the kind that all its numbers have, or each number's kind.
        self._kinds: dict[str, Any] = {}

    def fill(self, chunk: _Chunk) -> None:
        rows: Any = self._rows_of(chunk.places)
        if (np.diff(rows) == 1).all():
            rows = slice(rows[0], rows[-1] + 1)
        leading = dict(zip(chunk.names, chunk.data, strict=False))
        for name in leading.keys() - {"seq", "ints", "bools"}:
            self._meta[name][rows] = leading[name]
        for key, numbers in zip(chunk.keys, chunk.data[len(chunk.names) :], strict=True):
            kind: Any = key.kinds & NUMERIC
            if not kind:
                continue
            self._numbers[key.name][rows] = numbers
            if kind not in (FLOAT, INT, BOOL):
                is_int, is_bool = (leading[m].astype(np.int64) >> key.position % SLOTS & 1 for m in ("ints", "bools"))
                kind = np.where(is_int, INT, np.where(is_bool, BOOL, FLOAT))
            known = self._kinds.setdefault(key.name, kind if isinstance(kind, int) else FLOAT)
            if isinstance(known, int) and (not isinstance(kind, int) or kind != known):
                known = self._kinds[key.name] = np.full(self._length, known, dtype=np.int8)
            if not isinstance(known, int):
                known[rows] = kind

    def meta(self, name: str) -> Indexes:
        return self._meta.pop(name, np.zeros(0, dtype=np.int64))

    def column(self, key: str, places: _Places, asides: list[tuple[int, int, Any]], keep_empty: bool) -> Any:
        numbers = self._numbers[key]
        del self._numbers[key]
        kinds = self._kinds.pop(key, FLOAT)
        missing = np.isnan(numbers)
        if not asides and not keep_empty and missing.all():
            return None
        rows, values = self._placed(places, asides)
        types = set(map(type, values)) - {type(None)}
        held = {kinds} if isinstance(kinds, int) else set(np.unique(kinds[~missing]).tolist())
        if missing.all():
            held = set()
        if held in ({INT}, {BOOL}) and not types:
            whole = np.where(missing, 0, numbers).astype(np.int64 if held == {INT} else bool)
            if not missing.any():
                return whole
            return (pd.arrays.IntegerArray if held == {INT} else pd.arrays.BooleanArray)(whole, missing)
        if BOOL not in held and types <= {float}:
            numbers[rows] = np.array(values, dtype=float)
            return numbers
        mixed = np.full(self._length, None, dtype=object)
        for kind in held:
            these = ~missing & (kinds == kind)
            mixed[these] = numbers[these].astype({FLOAT: float, INT: np.int64, BOOL: bool}[kind])
        mixed[rows] = np.fromiter(values, dtype=object, count=len(values))
        return columns.typed(mixed.tolist())

    def _placed(self, places: _Places, asides: list[tuple[int, int, Any]]) -> tuple[Indexes, Sequence[Any]]:
        trial_ids, seqs, values = list(zip(*asides, strict=True)) or [()] * 3
        return self._rows_of(places.of(np.array(trial_ids), np.array(seqs))), values

    def _rows_of(self, places: Indexes) -> Indexes:
        return places if self._rows is None else self._rows[places]
