"""Chunks as NumPy arrays."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from resultstore.core.cells import NUMERIC
from resultstore.db import dialect
from resultstore.storage.chunks import layout
from resultstore.storage.chunks.layout import SIDE_VALUE, STEPS, TIMES
from resultstore.storage.packed import SLOTS
from resultstore.storage.rows import Key, fetch, id_list

Indexes = NDArray[np.int64]

_TYPES = {ord(code): np.dtype(name) for code, name in {"d": "<f8", "f": "<f4", "q": "<i8", "i": "<i4"}.items()}
_RANGE = struct.Struct("<qq")
_BATCH = 64


@dataclass(slots=True, eq=False)
class Stretch:
    """One stretch as a read sees it."""

    trial_id: int
    first_seq: int
    last_seq: int
    length: int
    attempt: int
    low_step: int
    high_step: int
    seqs: bytes | None
    picked: NDArray[Any] | None = None  # The places of the results that are shown, in order; None for all.
    start: int = 0  # The output row of the first shown result.

    @property
    def shown(self) -> int:
        return self.length if self.picked is None else len(self.picked)

    def shown_seqs(self) -> Indexes:
        seqs = as_array(self.seqs, self.length) if self.seqs else np.arange(self.first_seq, self.last_seq + 1)
        return seqs if self.picked is None else seqs[self.picked]


class Values(NamedTuple):
    """Some of one key's values."""

    key: Key
    rows: slice | Indexes  # Rows of the output.
    numbers: NDArray[Any]
    kinds: int | NDArray[Any]


def stretches_of(conn: Connection, trial_ids: Iterable[int]) -> list[Stretch]:
    sql = (
        "SELECT trial_id, first_seq, last_seq, length, attempt, low_step, high_step, places FROM _rs_chunk "
        f"WHERE trial_id IN {id_list(trial_ids)} AND position = {STEPS}"
    )
    return list(itertools.starmap(Stretch, fetch(conn, sql)))


def as_array(array: bytes, length: int) -> NDArray[Any]:
    if (dtype := _TYPES.get(array[-1])) is None:
        start, stride = _RANGE.unpack_from(array)
        return np.arange(start, start + stride * length, stride, dtype=np.int64)
    return np.frombuffer(array, dtype, len(array) // dtype.itemsize)


class Scan:
    """Reads some keys, given by position, from stretches of one experiment. Choose first; then set each `start`."""

    def __init__(self, conn: Connection, stretches: Sequence[Stretch], keys: Mapping[int, Key]) -> None:
        self._conn, self._keys = conn, keys
        self._positions = [*keys, *{layout.shared_position(position // SLOTS) for position in keys}]
        self._stretches = {(stretch.trial_id, stretch.first_seq): stretch for stretch in stretches}
        self._all = len(stretches)
        self.with_side_values: set[int] = set()  # Ids of the trials that have side values, once `values` has run.

    @property
    def stretches(self) -> Iterable[Stretch]:
        return self._stretches.values()

    def choose_up_to(self, max_step: int) -> None:
        self._keep(stretch for stretch in self.stretches if stretch.low_step <= max_step)

    def choose_results_with_a_key(self) -> None:
        whole, parts = [], defaultdict(list)
        wanted: defaultdict[int, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(SLOTS, dtype=bool))
        for position in self._keys:
            wanted[layout.shared_position(position // SLOTS)][position % SLOTS] = True
        for stretch, position, (places, slots) in self._fetch("places, slots", self._positions):
            if places is None:
                whole.append(stretch)
            elif slots is None:
                parts[stretch].append(np.frombuffer(places, "<u2"))
            else:
                parts[stretch].append(np.frombuffer(places, "<u2")[wanted[position][np.frombuffer(slots, np.uint8)]])
        for stretch in parts.keys() - whole:
            has_key = np.zeros(stretch.length, dtype=bool)
            has_key[np.concatenate(parts[stretch])] = True
            picked = np.flatnonzero(has_key).astype(np.uint16)
            stretch.picked = None if len(picked) == stretch.length else picked
        self._keep(stretch for stretch in (*whole, *parts) if stretch.shown)

    def choose_last(self, count: int, max_step: int | None, generations: Mapping[int, Mapping[int, int]]) -> None:
        """Keep the stretches that can hold any of their trial's last `count` results, by generation and step."""
        kept = []

        def place(stretch: Stretch) -> tuple[int, int, int]:
            return stretch.trial_id, generations[stretch.trial_id][stretch.attempt], stretch.low_step

        for _, group in itertools.groupby(sorted(self.stretches, key=place, reverse=True), attrgetter("trial_id")):
            enough, floor = 0, None
            for stretch in group:
                if floor is None or (*place(stretch)[:2], stretch.high_step) >= floor:
                    kept.append(stretch)
                enough += stretch.shown if max_step is None or stretch.high_step <= max_step else 0
                if floor is None and enough >= count:
                    floor = place(stretch)
        self._keep(kept)

    def fill_places(
        self, trial_ids: Indexes, attempts: Indexes, steps: Indexes, logged_at: Indexes, epochs: Mapping[int, int]
    ) -> None:
        self._keep(stretch for stretch in self.stretches if stretch.shown)
        for stretch, position, (array,) in self._fetch("numbers", (STEPS, TIMES)):
            numbers = as_array(array, stretch.length)
            numbers = numbers if stretch.picked is None else numbers[stretch.picked]
            rows = slice(stretch.start, stretch.start + len(numbers))
            if position == STEPS:
                trial_ids[rows], attempts[rows], steps[rows] = stretch.trial_id, stretch.attempt, numbers
            else:
                np.add(numbers, np.int64(epochs[stretch.trial_id]), logged_at[rows], dtype=np.int64)

    def values(self) -> Iterator[Values]:
        shared: defaultdict[int, list[Any]] = defaultdict(list)
        held = 0
        for stretch, position, chunk in self._fetch("kinds, places, slots, types, numbers", self._positions):
            kinds, places, _, types, array = chunk
            if kinds & SIDE_VALUE:
                self.with_side_values.add(stretch.trial_id)
            if position < 0:
                shared[position].append((stretch, *chunk[1:]))
                if (held := held + len(array)) > 2**20:
                    yield from self._of_shared(shared)
                    held = 0
            elif kinds & NUMERIC:
                rows: Any = slice(stretch.start, stretch.start + stretch.length)
                if places:
                    rows = _among_shown(stretch, np.frombuffer(places, "<u2")) + stretch.start
                value_kinds = np.frombuffer(types, np.uint8) & NUMERIC if types else kinds & NUMERIC
                yield Values(self._keys[position], rows, as_array(array, 0), value_kinds)
        yield from self._of_shared(shared)

    def _of_shared(self, by_position: dict[int, list[Any]]) -> Iterator[Values]:
        """Many chunks at one go, as each has few values of a key. Empties `by_position`."""
        while by_position:
            position, found = by_position.popitem()
            stretches, places, slots, types, arrays = zip(*found, strict=True)
            lengths = list(map(len, slots))
            rows = np.frombuffer(b"".join(places), "<u2").astype(np.int64)
            for stretch, length, end in zip(stretches, lengths, itertools.accumulate(lengths), strict=True):
                if stretch.picked is not None:
                    rows[end - length : end] = _among_shown(stretch, rows[end - length : end])
            rows += np.repeat([stretch.start for stretch in stretches], lengths)
            value_slots, kinds = (np.frombuffer(b"".join(part), np.uint8) for part in (slots, types))
            numbers = np.frombuffer(b"".join(array[:-1] for array in arrays), "<f8")
            first = layout.shared_position(position) * SLOTS
            for slot in np.flatnonzero(np.bincount(value_slots)).tolist():
                if key := self._keys.get(first + slot):
                    in_slot = value_slots == slot
                    yield Values(key, rows[in_slot], numbers[in_slot], kinds[in_slot] & NUMERIC)

    def _keep(self, stretches: Iterable[Stretch]) -> None:
        self._stretches = {(stretch.trial_id, stretch.first_seq): stretch for stretch in stretches}

    def _fetch(self, columns: str, positions: Iterable[int]) -> Iterator[tuple[Stretch, int, tuple[Any, ...]]]:
        if not self._stretches:
            return
        source = f"_rs_chunk WHERE trial_id IN {id_list({trial_id for trial_id, _ in self._stretches})}"
        if len(self._stretches) < self._all:
            listed = ",".join(f"({trial_id},{first_seq})" for trial_id, first_seq in self._stretches)
            source = f"(VALUES {listed}) w CROSS JOIN _rs_chunk WHERE trial_id = w.column1 AND first_seq = w.column2"
        sql = f"SELECT trial_id, first_seq, position, {columns} FROM {source} AND position IN {id_list(positions)}"
        for batch in dialect.stream(self._conn, sql, _BATCH):
            for row in batch:
                yield self._stretches[row[:2]], row[2], row[3:]


def _among_shown(stretch: Stretch, places: NDArray[Any]) -> Indexes:
    return places.astype(np.int64) if stretch.picked is None else np.searchsorted(stretch.picked, places)
