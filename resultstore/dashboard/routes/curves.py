"""A chart's lines, thinned to its width and packed as arrays that a browser reads without parsing."""

import json
import struct
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection

from resultstore.curves.reading import STEP, traces
from resultstore.query import trial_list
from resultstore.query.selection import Selection
from resultstore.stats import pixels
from resultstore.stats.lines import Piece, mean_and_band, pieces_of
from resultstore.storage.series import Floats

_REMEMBERED_BYTES = 200 * 2**20
_BYTES_OF_AN_ENTRY = 500
_MEAN_POINTS = 2_000_000  # Members times xs. Seeds that share no x would otherwise cost the square of their number.


class Chart(msgspec.Struct, forbid_unknown_fields=True):
    """What a chart asks for. A subject is one trial, or several whose mean is drawn."""

    keys: Annotated[list[str], msgspec.Meta(max_length=50)]
    subjects: Annotated[list[list[str]], msgspec.Meta(max_length=5_000)]
    x: str = STEP
    width: Annotated[int, msgspec.Meta(ge=1, le=10**9)] = 500
    range: tuple[float, float] | None = None
    log_x: bool = False
    smooth: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    band: Literal["std", "ci", "range"] = "std"

    @property
    def window(self) -> pixels.Window:
        low, high = sorted(self.range or (-np.inf, np.inf))
        return pixels.Window(self.width, low, high, self.log_x)


class Line(NamedTuple):
    about: dict[str, Any]
    data: bytes


class Memory:
    """Lines that were made before, so that only the trials that have changed are read again."""

    def __init__(self) -> None:
        self._lines: OrderedDict[Hashable, Line] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def get(self, key: Hashable) -> Line | None:
        with self._lock:
            if key in self._lines:
                self._lines.move_to_end(key)
            return self._lines.get(key)

    def put(self, key: Hashable, line: Line) -> None:
        with self._lock:
            if key not in self._lines:
                self._lines[key] = line
                self._size += len(line.data) + _BYTES_OF_AN_ENTRY
            while self._size > _REMEMBERED_BYTES:
                self._size -= len(self._lines.popitem(last=False)[1].data) + _BYTES_OF_AN_ENTRY


def packed(conn: Connection, chart: Chart, memory: Memory) -> bytes:
    """Four bytes of the header's length, a JSON header that lists the lines, then their little-endian doubles."""
    selection, rows = trial_list.by_uid(conn, list({uid: None for subject in chart.subjects for uid in subject}))
    subjects = [[rows[uid] for uid in subject if uid in rows] for subject in chart.subjects]
    states = [tuple((row.uid, row.revision, row.last_seq) for row in members) for members in subjects]
    header, data = [], []
    for key in chart.keys:
        how = key, chart.x, chart.window, chart.smooth, chart.band
        lines = {place: memory.get((how, state)) for place, state in enumerate(states) if state}
        lacking = {place: subjects[place] for place, line in lines.items() if line is None}
        for place, made in _lines(selection, key, lacking, chart):
            lines[place] = made
            memory.put((how, states[place]), made)
        for place, line in lines.items():
            if line and line.about:
                header.append({"key": key, "subject": place, **line.about})
                data.append(line.data)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(len(text) + 4) % 8)
    return b"".join([struct.pack("<I", len(text)), text, *data])


def _lines(selection: Selection, key: str, subjects: dict[int, list[Any]], chart: Chart) -> Iterator[tuple[int, Line]]:
    """Each subject's line, made as soon as its last trial is read."""
    started = {row.id: row.started_at for members in subjects.values() for row in members}
    places: dict[int, list[int]] = {}
    for place, members in subjects.items():
        for row in members:
            places.setdefault(row.id, []).append(place)
    held: dict[int, list[tuple[Piece, int]]] = {place: [] for place in subjects}
    for trial_id, curve, unplaced in traces(selection.only(started), key, chart.x, started) if started else ():
        for place in places[trial_id]:
            held[place].append((curve, unplaced))
            if len(held[place]) == len(subjects[place]):
                yield place, _line(held.pop(place), len(subjects[place]), chart)
    for place, found in held.items():
        yield place, _line(found, len(subjects[place]), chart) if found else Line({}, b"")


def _line(found: Sequence[tuple[Piece, int]], expected: int, chart: Chart) -> Line:
    curves = [curve for curve, _ in found]
    smooth = [pixels.smoothed(curve, chart.smooth) for curve in curves] if chart.smooth else curves
    uneven = len(curves) < expected or (chart.x == STEP and len({curve.x[-1] for curve in curves}) > 1)
    coarse = False
    if expected == 1:
        x, parts = curves[0].x, {"y": smooth[0].y} | ({"raw": curves[0].y} if chart.smooth else {})
    else:
        x, parts, coarse = _mean(smooth, chart)
    kept, whole = pixels.visible(x, list(parts.values()), chart.window)
    about = {
        "points": len(kept),
        "parts": ["x", *parts],
        "thinned": coarse or not whole,
        "not_finite": sum(len(curve.y) - int(np.count_nonzero(np.isfinite(curve.y))) for curve in curves),
        "diverged": sum(len(curve.y) and not np.isfinite(curve.y[-1]) for curve in curves),
        "unplaced": sum(unplaced for _, unplaced in found),
        "uneven": bool(uneven),
    }
    return Line(about, b"".join(part[kept].astype("<f8", copy=False).tobytes() for part in (x, *parts.values())))


def _mean(curves: Sequence[Piece], chart: Chart) -> tuple[Floats, dict[str, Floats], bool]:
    """Where a member is NaN or infinite, the mean is NaN: that of the others would flatter the config."""
    curves = [curve for curve in curves if len(curve.x)]
    if not curves:
        return np.zeros(0), {"y": np.zeros(0)}, False
    aligned = all(np.array_equal(curve.x, curves[0].x) for curve in curves)
    coarse = not aligned and len(np.unique(np.concatenate([c.x for c in curves]))) * len(curves) > 10 * _MEAN_POINTS
    if coarse:
        window = chart.window._replace(columns=max(_MEAN_POINTS // len(curves) ** 2, 10))
        kept = [pixels.visible(curve.x, [curve.y], window)[0] for curve in curves]
        curves = [Piece(curve.x[places], curve.y[places]) for curve, places in zip(curves, kept, strict=True)]
    broken = [~np.isfinite(curve.y) for curve in curves]
    members = [pieces_of(curve.x, np.where(bad, 0, curve.y)) for curve, bad in zip(curves, broken, strict=True)]
    mean, low, high = mean_and_band(members, chart.band)
    if any(bad.any() for bad in broken):
        flags = [pieces_of(curve.x, bad.astype(float)) for curve, bad in zip(curves, broken, strict=True)]
        holes = mean_and_band(flags, "range")[2] > 0
        mean.y[holes] = low[holes] = high[holes] = np.nan
    return mean.x, {"y": mean.y, "low": low, "high": high}, coarse
