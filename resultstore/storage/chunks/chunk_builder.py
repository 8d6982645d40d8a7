"""Gather an attempt's results in memory, a column at a time, until they make a stretch."""

import bisect
import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, groupby

from resultstore.core.cells import BOOL, FLOAT, INT, NUMERIC, Cell
from resultstore.storage.chunks import layout
from resultstore.storage.chunks.layout import SIDE_VALUE, Chunk
from resultstore.storage.packed import SLOTS
from resultstore.storage.writing.packer import Changes, Packer, ResultGroup, needs_side_value

_TYPE_BYTES = {kind: bytes((kind,)) for kind in (FLOAT, INT, BOOL)}


class _Values:
    """One key's values, as bytes, which take a quarter of the room of a list, and which the garbage collector skips."""

    __slots__ = ("doubles", "places", "types")

    def __init__(self) -> None:
        self.places, self.doubles, self.types = bytearray(), bytearray(), bytearray()

    def extend(self, places: bytes, types: bytes, doubles: bytes) -> None:
        self.places += places
        self.types += types
        self.doubles += doubles

    def remove(self, place: int) -> None:
        at = layout.unpacked("H", self.places).index(place)
        del self.places[2 * at : 2 * at + 2], self.types[at], self.doubles[8 * at : 8 * at + 8]


class ChunkBuilder:
    def __init__(self) -> None:
        self.mark = 0  # The builder has all of an attempt's unchunked results while this equals its `loose_mark`.
        self.seqs: list[int] = []
        self._steps: list[int] = []
        self._times: list[int] = []
        self._values: defaultdict[int, _Values] = defaultdict(_Values)
        self._count = 0

    @classmethod
    def of_chunks(cls, head: Chunk, chunks: Iterable[Chunk]) -> "ChunkBuilder":
        """Some keys of a sealed stretch, to amend. `head` is its chunk of steps."""
        builder = cls()
        builder.seqs = list(layout.seqs_of(head))
        for chunk in chunks:
            places = chunk.places or layout.packed("H", range(chunk.length))
            types = chunk.types or bytes((chunk.kinds,)) * chunk.length
            doubles = layout.packed("d", layout.as_sequence(chunk.numbers, chunk.length))
            if chunk.slots is None:
                builder._values[chunk.position].extend(places, types, doubles)
            end = 0
            for slot, its in groupby(chunk.slots or b""):
                start, end = end, end + len(list(its))
                entries = places[2 * start : 2 * end], types[start:end], doubles[8 * start : 8 * end]
                builder._values[layout.shared_position(chunk.position) * SLOTS + slot].extend(*entries)
        return builder

    @property
    def is_full(self) -> bool:
        return len(self.seqs) >= layout.STRETCH_RESULTS or self._count >= layout.STRETCH_VALUES

    def add(self, packer: Packer, positions: Mapping[str, int]) -> None:
        """Add a batch's results, except those that are superseded."""
        for group, places in zip(packer.groups, self._place(packer.groups), strict=True):
            length = len(places)
            live = None if group.all_live else [not gone for gone in group.superseded]
            packed_places, as_doubles = layout.packed("H", places), struct.Struct(f"<{length}d").pack
            self._count += length * len(group.columns)
            for name, column in group.columns.items() if length else ():
                values, numbers = self._values[positions[name]], column.numbers
                values.places += packed_places
                if column.cells is None:
                    values.types += _TYPE_BYTES[column.kinds] * length
                else:
                    values.types += bytes(map(_type, compress(column.cells, live) if live else column.cells))
                    numbers = [math.nan if number is None else number for number in numbers]
                values.doubles += as_doubles(*(compress(numbers, live) if live else numbers))

    def amend(self, changes: Changes) -> None:
        """Apply the changes to results that this builder holds."""
        for position, key_changes in changes.items():
            for seq, _, old, new in key_changes:
                place = bisect.bisect_left(self.seqs, seq)
                if self.seqs[place : place + 1] != [seq]:
                    continue
                values = self._values[position]
                if old:
                    values.remove(place)
                if new:
                    number = math.nan if new.value is None else new.value
                    values.extend(layout.packed("H", [place]), bytes((_type(new),)), layout.packed("d", [number]))
                if not values.types:
                    del self._values[position]
                self._count += bool(new) - bool(old)

    def renumber(self, moves: Mapping[int, int]) -> None:
        self._values = defaultdict(_Values, {moves[position]: values for position, values in self._values.items()})

    def entries(self) -> Iterator[tuple[int, int, int, int]]:
        """Each value's place, its key's position, its type and its bits."""
        for position, values in self._values.items():
            places, bits = layout.unpacked("H", values.places), layout.unpacked("q", values.doubles)
            yield from zip(places, [position] * len(places), values.types, bits, strict=True)

    def chunks(self, trial_id: int, attempt_id: int, attempt: int) -> Iterator[Chunk]:
        seqs, steps = self.seqs, self._steps
        first, length = seqs[0], len(seqs)
        yield Chunk(
            *(trial_id, layout.STEPS, first, length, INT, attempt_id, attempt, seqs[-1], min(steps), max(steps)),
            places=None if seqs[-1] - first + 1 == length else layout.of_integers(seqs),
            numbers=layout.of_integers(steps),
        )
        yield Chunk(trial_id, layout.TIMES, first, length, INT, numbers=layout.of_integers(self._times))
        yield from self.chunks_of_keys(trial_id)

    def chunks_of_keys(self, trial_id: int) -> Iterator[Chunk]:
        first, length = self.seqs[0], len(self.seqs)
        every_place = layout.packed("H", range(length))
        rare: defaultdict[int, dict[int, _Values]] = defaultdict(dict)
        for position, values in sorted(self._values.items()):
            if len(values.types) < layout.RARE:
                rare[position // SLOTS][position % SLOTS] = values
                continue
            if len(values.types) == length and values.places != every_place:
                values = _in_order(values)
            kinds = _kinds(values.types)
            yield Chunk(
                *(trial_id, position, first, len(values.types), kinds),
                places=None if len(values.types) == length else bytes(values.places),
                types=None if values.types.count(kinds) == len(values.types) else bytes(values.types),
                numbers=layout.of_doubles(values.doubles),
            )
        for block, by_slot in rare.items():
            types = b"".join(values.types for values in by_slot.values())
            yield Chunk(
                *(trial_id, layout.shared_position(block), first, len(types), _kinds(types)),
                places=b"".join(values.places for values in by_slot.values()),
                slots=b"".join(bytes((slot,)) * len(values.types) for slot, values in by_slot.items()),
                types=types,
                numbers=b"".join([*(values.doubles for values in by_slot.values()), b"d"]),
            )

    def _place(self, groups: Sequence[ResultGroup]) -> list[Sequence[int]]:
        """Add the results in logged order. Returns each group's places in the stretch."""
        start = len(self.seqs)
        if len(groups) == 1 and groups[0].all_live:
            self.seqs += groups[0].seqs
            self._steps += groups[0].steps
            self._times += groups[0].times
            return [range(start, len(self.seqs))]
        parts = (zip(part.seqs, part.steps, part.times, part.superseded, strict=True) for part in groups)
        for seq, step, time, gone in sorted(chain.from_iterable(parts)):
            if not gone:
                self.seqs.append(seq)
                self._steps.append(step)
                self._times.append(time)
        place_of = {seq: place for place, seq in enumerate(self.seqs[start:], start)}
        return [[place_of[seq] for seq in group.seqs if seq in place_of] for group in groups]


def _type(cell: Cell) -> int:
    if needs_side_value(cell):
        return SIDE_VALUE if cell.value is None else SIDE_VALUE | FLOAT
    return cell.kind & NUMERIC


def _kinds(types: bytes | bytearray) -> int:
    kinds = 0
    for kind in (FLOAT, INT, BOOL, SIDE_VALUE, SIDE_VALUE | FLOAT):
        kinds |= kind if kind in types else 0
    return kinds


def _in_order(values: _Values) -> _Values:
    """Put into logged order the values of a key that every result has, which arrived a group at a time."""
    places, numbers = layout.unpacked("H", values.places), layout.unpacked("d", values.doubles)
    order = sorted(range(len(places)), key=places.__getitem__)
    ordered = _Values()
    ordered.doubles += layout.packed("d", list(map(numbers.__getitem__, order)))
    ordered.types += bytes(map(values.types.__getitem__, order))
    return ordered
