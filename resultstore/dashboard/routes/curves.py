"""The Curves screen: a chart's lines, packed as arrays that a browser reads without parsing."""

import struct

from starlette.responses import Response

from resultstore.curves import engine
from resultstore.curves.formulas import Formula
from resultstore.curves.line import NOTES, STEP, Line
from resultstore.curves.thinning import Window
from resultstore.dashboard.arguments import Chart
from resultstore.dashboard.backend import Backend, as_json
from resultstore.dashboard.line_cache import PackedLine
from resultstore.dashboard.payloads import LineHeader
from resultstore.query import trial_list
from resultstore.query.selection import Selection, all_keys
from resultstore.storage import lineage


def curves(backend: Backend, chart: Chart) -> Response:
    """Four bytes of the header's length, a JSON header that lists the lines, then their little-endian doubles."""
    low, high = sorted(chart.range or (-float("inf"), float("inf")))
    request = engine.Request(Window(chart.width, low, high, chart.log_x), chart.x, chart.smooth, chart.band)
    header, data, cache = [], [], backend.lines
    with cache.lock, backend.reading() as conn:
        selection, rows = trial_list.by_uid(conn, list({uid: None for subject in chart.subjects for uid in subject}))
        subjects = [[rows[uid] for uid in subject if uid in rows] for subject in chart.subjects]
        above = lineage.ancestors(conn, selection.trial_ids)
        states = [
            tuple((row.uid, row.revision, row.last_seq, *above.get(row.id, ())) for row in members)
            for members in subjects
        ]
        drawn: list[tuple[str, str | Formula]] = [(key, key) for key in chart.keys]
        drawn += [(chart.formula, formula_of(selection, chart.formula))] if chart.formula and rows else []
        for key, what in drawn:
            name = key, isinstance(what, Formula), request
            lines = {place: cache.find((name, state)) for place, state in enumerate(states) if state}
            lacking = {place: [row.id for row in subjects[place]] for place, line in lines.items() if line is None}
            made = {
                place: _packed(line, chart.x != STEP and len(subjects[place]) == 1)
                for place, line in engine.lines(selection, what, lacking, request)
            }
            for place, cached in lines.items():
                line = cached or made.get(place, PackedLine(None, b""))
                cache.put((name, states[place]), line)
                if line.header:
                    header.append({"key": key, "subject": place, **line.header})
                    data.append(line.data)
    text = as_json(header)
    text += b" " * (-(len(text) + 4) % 8)
    return Response(b"".join([struct.pack("<I", len(text)), text, *data]), media_type="application/octet-stream")


def formula_of(selection: Selection, text: str) -> Formula:
    return Formula.of(text, dict.fromkeys(all_keys(selection, of_config=False).values()))


def _packed(line: Line, with_steps: bool) -> PackedLine:
    parts = {"x": line.x, **line.parts, **({"steps": line.steps} if with_steps else {})}
    header: LineHeader = {
        "points": len(line.x),
        "parts": list(parts),
        "starts": list(line.starts),
        "ends": list(line.ends),
        "marks": list(line.marks),
        "origin": line.origin,
    }
    header.update({kind: line.notes[kind] for kind in NOTES})  # type: ignore[typeddict-item]
    return PackedLine(header, b"".join(part.astype("<f8", copy=False).tobytes() for part in parts.values()))
