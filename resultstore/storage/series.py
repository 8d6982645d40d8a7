"""Results as arrays. Whatever needs many values of a key gets them from `read`; the logger never imports this."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, select

from resultstore.core.cells import BOOL, FLOAT, INT, NUMERIC, from_cell, unescape
from resultstore.db import dialect
from resultstore.storage import generations
from resultstore.storage.chunks import unchunked
from resultstore.storage.chunks.reading import Scan, Stretch, Values, stretches_of
from resultstore.storage.models import trials
from resultstore.storage.rows import Key, id_list

_BATCH_VALUES = 1_000_000

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]
Mask = NDArray[np.bool_]
Thin = Callable[[Collection["Column"], Sequence[slice]], Indexes]  # From each trial's rows, those to keep, in order.


class Request(NamedTuple):
    keys: Sequence[Key]
    every_result: bool = False  # Also the results that have none of the keys.
    superseded: bool = False
    max_step: int | None = None
    numbers_only: bool = False
    last: int | None = None  # For one key's numbers: a trial's last so many, as `last_order` has them, are enough.
    # For one trial as it once was: the seqs of superseded results to read too, and of results to leave out.
    revived: Collection[int] = ()
    hidden: Collection[int] = ()
    sparse: bool = False  # Give each column entries only for the results that have its key.
    thin: Thin | None = None  # Not with `max_step`.


class Column(NamedTuple):
    """One key, with an entry for each result. `kinds` and `others` may repeat one entry, with a stride of 0."""

    numbers: Floats  # NaN where there is none.
    kinds: NDArray[np.int8]  # Whether each number was a `FLOAT`, an `INT` or a `BOOL`.
    others: NDArray[np.object_]  # What was logged, where a float cannot say it, and None elsewhere.
    rows: Indexes | None = None  # Makes it sparse: it has entries only for these results, in order.

    @classmethod
    def empty(cls, key: Key, length: int) -> "Column":
        is_mixed = (kind := key.kinds & NUMERIC) not in (0, FLOAT, INT, BOOL)
        kinds = np.zeros(length, np.int8) if is_mixed else _repeated(kind, length)
        return cls(np.full(length, np.nan), kinds, _repeated(None, length))

    def entries(self, places: Indexes, rows: Indexes | None = None) -> "Column":
        """Those at `places`, as a column with these `rows`."""
        return Column(_taken(self.numbers, places), _taken(self.kinds, places), _taken(self.others, places), rows)

    def dense(self, length: int) -> "Column":
        if self.rows is None:
            return self
        whole = Column(np.full(length, np.nan), np.zeros(length, np.int8), np.full(length, None))
        whole.numbers[self.rows], whole.kinds[self.rows], whole.others[self.rows] = self[:3]
        return whole

    @property
    def has_other(self) -> NDArray[np.bool_]:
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
        changes = np.flatnonzero(self.trial_id[1:] != self.trial_id[:-1]) + 1
        bounds = [0, *changes.tolist(), len(self.trial_id)] if len(self.trial_id) else []
        return [(int(self.trial_id[start]), slice(start, end)) for start, end in itertools.pairwise(bounds)]

    def last_order(self, rows: slice, order: generations.Generations) -> Indexes:
        """The places within one trial's `rows`, so that the value that counts as the last comes last."""
        attempts = self.attempt[rows]
        generation = attempts.copy()
        for number, shared in order.items():
            generation[attempts == number] = shared
        return np.lexsort((attempts, self.step[rows], generation))

    def thinned(self, thin: Thin) -> "Series":
        return self.take(thin(self.columns.values(), [rows for _, rows in self.by_trial()]))

    def take(self, rows: Indexes) -> "Series":
        """No row may be named twice."""
        return Series._make(
            [*(part[rows] for part in self[:-1]), _columns_at(dict(self.columns), rows, len(self.step))]
        )


def _columns_at(columns: dict[str, Column], rows: Indexes, length: int) -> dict[str, Column]:
    """Changes the dict one column at a time, so that they are not all held twice."""
    new_row = None
    for key, column in columns.items():
        if column.rows is None:
            columns[key] = column.entries(rows)
            continue
        if new_row is None:
            new_row = np.full(length, -1)
            new_row[rows] = np.arange(len(rows))
        its = new_row[column.rows]
        kept = np.argsort(its)[np.count_nonzero(its < 0) :]
        columns[key] = column.entries(kept, its[kept])
    return columns


@lru_cache(maxsize=8)
def _repeated(kind: int | None, length: int) -> NDArray[Any]:
    return np.broadcast_to(np.array(None) if kind is None else np.int8(kind), length)


def _taken(part: NDArray[Any], rows: Indexes) -> NDArray[Any]:
    return part[rows] if part.strides[0] else np.broadcast_to(part[:1], len(rows))


def joined(parts: Sequence[Series]) -> Series:
    def join(alike: Iterator[Any]) -> Iterator[Any]:
        return map(np.concatenate, zip(*alike, strict=True))

    if len(parts) == 1:
        return parts[0]
    starts, columns = list(itertools.accumulate((len(part.step) for part in parts), initial=0)), {}
    for key in parts[0].columns:
        its = [part.columns[key] for part in parts]
        rows = [one.rows + start for one, start in zip(its, starts, strict=False) if one.rows is not None]
        columns[key] = Column._make([*join(one[:3] for one in its), np.concatenate(rows) if rows else None])
    return Series._make([*join(part[:-1] for part in parts), columns])


def batches(conn: Connection, chosen: ColumnElement[bool], request: Request) -> Iterator[Series]:
    """`read`, a few whole trials at a time."""
    found = _trials(conn, chosen)
    totals = itertools.accumulate(row.last_seq * (len(request.keys) + len(Series._fields)) for row in found)
    for _, batch in itertools.groupby(zip(totals, found, strict=True), lambda pair: pair[0] // _BATCH_VALUES):
        yield _read(conn, [row for _, row in batch], request)


def read(conn: Connection, chosen: ColumnElement[bool], request: Request) -> Series:
    """`chosen` is a condition on the trials table."""
    return _read(conn, _trials(conn, chosen), request)


class _Trial(NamedTuple):
    id: int
    experiment_id: int
    last_seq: int
    epoch: int
    num_results: int


def _trials(conn: Connection, chosen: ColumnElement[bool]) -> list[_Trial]:
    query = select(*trials.c[_Trial._fields]).where(chosen).order_by(trials.c.started_at, trials.c.id)
    return list(map(_Trial._make, conn.execute(query).all()))


def _read(conn: Connection, found: Sequence[_Trial], request: Request) -> Series:
    # Each result has a place: trial after trial, each in logged order. A trial's base plus the `seq` gives it.
    totals = itertools.accumulate((trial.last_seq for trial in found), initial=0)
    bases = {trial.id: base for trial, base in zip(found, totals, strict=False)}
    sealed, rest = _sources(conn, found, request)
    by_experiment = defaultdict(list)
    for trial in found:
        by_experiment[trial.experiment_id].append(trial.id)
    scans = []
    fetched: list[unchunked.Batch] = []
    for experiment_id, ids in by_experiment.items():
        keys = {key.positions[experiment_id]: key for key in request.keys if experiment_id in key.positions}
        scan = _chosen(Scan(conn, [stretch for id in ids for stretch in sealed.get(id, ())], keys), request, conn)
        unsealed = {id: rest[id] for id in ids if id in rest}
        scans.append((scan, keys, unsealed))
        fetched += unchunked.fetch(conn, unsealed, keys, _condition(request), request.every_result)

    stretches = [stretch for scan, _, _ in scans for stretch in scan.stretches]
    builder = _SeriesBuilder(bases, stretches, fetched, request)
    epochs = {trial.id: trial.epoch for trial in found}
    while fetched:
        builder.fill_from_rows(fetched.pop(), epochs)
    for scan, keys, unsealed in scans:
        builder.fill(scan.values())
        if keys and not request.numbers_only and (ids := [*scan.with_side_values, *unsealed]):
            builder.fill_others(_side_values(conn, ids, keys, _condition(request)))
    builder.gather_sparse_columns()
    if request.thin and not builder.overlap:  # Then only the results that are kept need their steps and times.
        builder.keep(request.thin(builder.series.columns.values(), builder.rows_of_trials()))
    for scan, _, _ in scans:
        scan.fill_places(*builder.series[:4], epochs)
    series = builder.in_order()
    if request.thin and builder.overlap:
        return series.thinned(request.thin)
    if request.max_step is not None and any(stretch.high_step > request.max_step for stretch in stretches):
        return series.take(np.flatnonzero(series.step <= request.max_step))
    return series


def _sources(
    conn: Connection, found: Sequence[_Trial], request: Request
) -> tuple[dict[int, list[Stretch]], dict[int, int | None]]:
    """By trial: its stretches; and the lowest step of any unchunked results, or None to read all its rows."""
    if request.superseded or request.revived or request.hidden:
        return {}, dict.fromkeys(trial.id for trial in found)
    sealed = defaultdict(list)
    for stretch in stretches_of(conn, (trial.id for trial in found)):
        sealed[stretch.trial_id].append(stretch)
    lacking = {trial.id: trial.num_results - sum(part.length for part in sealed.get(trial.id, ())) for trial in found}
    rest: dict[int, int | None] = dict.fromkeys(id for id, count in lacking.items() if count)
    if partly := rest.keys() & sealed.keys():
        sql = f"SELECT trial_id, sum(loose), min(loose_step) FROM _rs_attempt WHERE trial_id IN {id_list(partly)}"
        for id, count, step in dialect.run(conn, f"{sql} GROUP BY trial_id"):
            if count == lacking[id]:
                rest[id] = step
            else:
                del sealed[id]
    return sealed, rest


def _chosen(scan: Scan, request: Request, conn: Connection) -> Scan:
    if request.max_step is not None:
        scan.choose_up_to(request.max_step)
    if not request.every_result:
        scan.choose_results_with_a_key()
    if request.last:
        orders = generations.of_trials(conn, {stretch.trial_id for stretch in scan.stretches})
        scan.choose_last(request.last, request.max_step, orders)
    return scan


def _condition(request: Request) -> str:
    """The request as an SQL condition on the rows table."""
    condition = "" if request.superseded else " AND NOT superseded"
    if request.revived:
        condition = f" AND (NOT superseded OR seq IN {id_list(request.revived)})"
    if request.hidden:
        condition += f" AND seq NOT IN {id_list(request.hidden)}"
    return condition + ("" if request.max_step is None else f" AND step <= {request.max_step}")


class _SeriesBuilder:
    """The arrays, made once and at their full length, so that each chunk is copied straight to where it belongs."""

    def __init__(
        self,
        bases: Mapping[int, int],
        stretches: list[Stretch],
        fetched: Sequence[unchunked.Batch],
        request: Request,
    ) -> None:
        ids = sorted(bases)
        self._ids, self._bases = np.array(ids, dtype=np.int64), np.array([bases[id] for id in ids], dtype=np.int64)
        places = [self._places(batch.about["trial_id"], batch.about["seq"]) for batch in fetched]
        in_order = np.sort(np.concatenate([np.zeros(0, np.int64), *places]), kind="stable")
        self._unchunked = in_order[np.diff(in_order, prepend=-1) > 0]  # A result has a row for each block.
        stretches.sort(key=lambda one: bases[one.trial_id] + one.first_seq)
        self._stretches = stretches
        about = [(one.trial_id, one.first_seq, one.last_seq, one.shown) for one in stretches]
        trial_ids, first_seqs, last_seqs, lengths = np.array(about, dtype=np.int64).reshape(-1, 4).T
        self._firsts, lasts = self._places(trial_ids, first_seqs), self._places(trial_ids, last_seqs)
        self._sealed_before = np.concatenate([[0], np.cumsum(lengths)])
        unchunked_before = np.searchsorted(self._unchunked, self._firsts)
        for stretch, start in zip(stretches, (self._sealed_before[:-1] + unchunked_before).tolist(), strict=True):
            stretch.start = start
        # Attempts that ran together take turns, and have then to be sorted.
        self.overlap = (self._firsts[1:] < lasts[:-1]).any() or (
            np.searchsorted(self._unchunked, lasts) != unchunked_before
        ).any()
        length = int(self._sealed_before[-1]) + len(self._unchunked)
        trial_id, attempt, step, logged_at = (np.empty(length, np.int64) for _ in range(4))
        self._keys = {key.name: key for key in request.keys}
        self._pieces = {key: list[Column]() for key in self._keys} if request.sparse else {}
        columns = {} if request.sparse else {key.name: Column.empty(key, length) for key in request.keys}
        self.series = Series(trial_id, attempt, step, logged_at, np.zeros(length, bool), columns)

    def fill(self, found: Iterable[Values]) -> None:
        for key, rows, numbers, kinds in found:
            if self._pieces:
                rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
                numbers, kinds = np.broadcast_to(numbers, len(rows)), np.broadcast_to(kinds, len(rows))
                piece = Column(numbers, kinds, _repeated(None, len(rows)))
                self._pieces[key.name].append(piece.entries(held := np.flatnonzero(numbers == numbers), rows[held]))
                continue
            column = self.series.columns[key.name]
            column.numbers[rows] = numbers
            if column.kinds.flags.writeable:
                column.kinds[rows] = kinds

    def fill_from_rows(self, batch: unchunked.Batch, epochs: Mapping[int, int]) -> None:
        about, series = batch.about, self.series
        rows: Any = self._unchunked_rows(self._places(about["trial_id"], about["seq"]))
        if (np.diff(rows) == 1).all():
            rows = slice(rows[0], rows[-1] + 1)
        if "step" in about:
            for name in ("trial_id", "attempt", "step", "superseded"):
                getattr(series, name)[rows] = about[name]
            ids, owners = np.unique(about["trial_id"], return_inverse=True)
            series.logged_at[rows] = about["elapsed"]
            series.logged_at[rows] += np.array([epochs[id] for id in ids.tolist()])[owners]
        self.fill(Values(key, rows, numbers, kinds) for key, numbers, kinds in batch.values)

    def fill_others(self, by_key: Mapping[str, list[tuple[int, int, Any]]]) -> None:
        columns = self.series.columns
        for name, held in by_key.items():
            trial_ids, seqs, values = zip(*held, strict=True)
            places = self._places(np.array(trial_ids), np.array(seqs))
            rows = np.searchsorted(self._every_place, places, sorter=self._order)
            rows, others = rows if self._order is None else self._order[rows], np.fromiter(values, object)
            if self._pieces:
                self._pieces[name].append(Column.empty(self._keys[name], len(rows))._replace(others=others, rows=rows))
                continue
            if not columns[name].others.flags.writeable:
                columns[name] = columns[name]._replace(others=columns[name].others.copy())
            columns[name].others[rows] = others

    def gather_sparse_columns(self) -> None:
        for name in list(self._pieces):
            pieces = self._pieces.pop(name)
            rows = np.unique(
                np.concatenate([np.zeros(0, np.int64), *(one.rows for one in pieces if one.rows is not None)])
            )
            whole = Column(np.full(len(rows), np.nan), np.zeros(len(rows), np.int8), np.full(len(rows), None), rows)
            for numbers, kinds, others, its_rows in pieces:
                places = np.searchsorted(rows, np.asarray(its_rows))
                if len(others) and others.strides[0]:
                    whole.others[places] = others
                else:
                    whole.numbers[places], whole.kinds[places] = numbers, kinds
            self.series.columns[name] = whole

    def rows_of_trials(self) -> list[slice]:
        starts = [*self._unchunked_rows(np.sort(self._bases) + 1).tolist(), len(self.series.step)]
        return [slice(start, end) for start, end in itertools.pairwise(starts) if start < end]

    def keep(self, rows: Indexes) -> None:
        """Before the stretches' places are filled in."""
        starts = np.array([one.start for one in self._stretches], dtype=np.int64)
        firsts, ends = (np.searchsorted(rows, one).tolist() for one in (starts, starts + np.diff(self._sealed_before)))
        for stretch, first, end in zip(self._stretches, firsts, ends, strict=True):
            places = rows[first:end] - stretch.start
            stretch.picked, stretch.start = places if stretch.picked is None else stretch.picked[places], first
        self.series = self.series.take(rows)

    def in_order(self) -> Series:
        if (order := self._order) is None:
            return self.series
        columns = _columns_at(self.series.columns, order, len(order))
        return self.series._replace(columns={}).take(order)._replace(columns=columns)

    @cached_property
    def _every_place(self) -> Indexes:
        places = np.zeros(len(self.series.step), np.int64)
        for stretch, first in zip(self._stretches, self._firsts.tolist(), strict=True):
            places[stretch.start : stretch.start + stretch.shown] = stretch.shown_seqs()
            places[stretch.start : stretch.start + stretch.shown] += first - stretch.first_seq
        places[self._unchunked_rows(self._unchunked)] = self._unchunked
        return places

    @cached_property
    def _order(self) -> Indexes | None:
        return np.argsort(self._every_place, kind="stable") if self.overlap else None

    def _places(self, trial_ids: NDArray[Any], seqs: NDArray[Any]) -> Indexes:
        places: Indexes = self._bases[np.searchsorted(self._ids, trial_ids)] + seqs.astype(np.int64)
        return places

    def _unchunked_rows(self, places: Indexes) -> Indexes:
        rows: Indexes = (
            np.searchsorted(self._unchunked, places) + self._sealed_before[np.searchsorted(self._firsts, places)]
        )
        return rows


def _side_values(
    conn: Connection, trial_ids: Iterable[int], keys: Mapping[int, Key], condition: str
) -> dict[str, list[tuple[int, int, Any]]]:
    sql = (
        "SELECT position, trial_id, seq, text, type, exact FROM (SELECT x.*, r.superseded FROM _rs_aside x "
        "CROSS JOIN _rs_row r WHERE r.trial_id = x.trial_id AND r.block = 0 AND r.step = x.step AND r.seq = x.seq) r "
        f"WHERE trial_id IN {id_list(trial_ids)}{condition} AND position IN {id_list(keys)}"
    )
    by_key = defaultdict(list)
    repeats: dict[str, str] = {}
    for found in dialect.stream(conn, sql, 5000):
        for position, trial_id, seq, text, type, exact in found:
            value = from_cell(None, text and unescape(repeats.setdefault(text, text)), type, exact)
            by_key[keys[position].name].append((trial_id, seq, value))
        if len(repeats) > 1000:
            repeats.clear()
    return by_key
