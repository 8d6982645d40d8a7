"""The Tables screen of a report: the first rows of the top trials' tables, as far as they fit."""

import base64
import json
import re
from collections.abc import Collection, Sequence

import numpy as np
from sqlalchemy import Connection

from resultstore.core.attachments import Attachment, attachments_in
from resultstore.core.wording import counted
from resultstore.dashboard.payloads import Item
from resultstore.dashboard.tables.pages import ChosenSides, shown_cell
from resultstore.dashboard.tables.payloads import Sides, TableView, TableViews
from resultstore.errors import CorruptStoreError
from resultstore.query.selection import Selection
from resultstore.query.tables.cache import TableCache
from resultstore.query.tables.finding import table_keys, tables_under
from resultstore.query.trial_list import TrialRow

_MOST_BYTES, _MOST_KEYS, _MOST_TRIALS, _MOST_ROWS, _LONGEST_TEXT = 2_000_000, 10, 4, 200, 5_000

_Rich = tuple[int, Item, Attachment]  # An item, between its row and its value.


def report_tables(selection: Selection, rows: Sequence[TrialRow], wanted: Collection[str] | None) -> TableViews:
    """For a report: the last tables of the first of `rows` that have each key, as far as they fit."""
    having: dict[str, list[str]] = {}
    for key in table_keys(selection):
        ids = {own[0].trial_id for own in tables_under(selection, [key])} if wanted is None or key in wanted else ()
        if uids := [row.uid for row in rows if row.id in ids]:
            having[key] = uids
    keys, planned = list(having)[:_MOST_KEYS], list[Sides]()
    for key in keys:
        sides = tuple((uid, None) for uid in having[key][:_MOST_TRIALS])
        planned += [Sides(key, (side,)) for side in sides] + ([Sides(key, sides[:2])] if sides[1:] else [])

    made: TableViews = {"views": [], "contents": {}, "notes": []}
    cache, drafts = TableCache(), []
    for asked in planned:
        try:
            drafts.append(_view(selection.conn, asked, cache))
        except CorruptStoreError as error:
            made["notes"] += [] if str(error) in made["notes"] else [str(error)]
    made["views"] = [view for view, _ in drafts]
    # The smallest go first, so that the others share what those leave.
    drafts.sort(key=lambda draft: len(json.dumps(draft[0])) + sum(_size(value) for *_, value in draft[1]))
    room, for_contents, rich = _MOST_BYTES, 0, list[_Rich]()
    for done, (view, own) in enumerate(drafts):
        share = (room - for_contents) // (len(drafts) - done)
        _cut(view, share // 2 if own else share)  # The other half is for the contents.
        own = [one for one in own if one[0] < view["page"]["count"]]
        room, rich = room - (size := len(json.dumps(view))), rich + own
        for_contents += min(sum(_size(value) for *_, value in own), share - size)
    left_out = _add_contents(made["contents"], rich, room)

    limit, pages = f"{_MOST_BYTES // 10**6} MB", [view["page"] for view in made["views"]]
    if past := len(having) - len(keys):
        made["notes"].append(f"{counted(past, 'table key')}, past the first {_MOST_KEYS}.")
    if any(len(having[key]) > _MOST_TRIALS for key in keys):
        made["notes"].append(f"Each table's trials past the top {_MOST_TRIALS}.")
    if any(len(side["steps"]) > 1 for page in pages for side in page["sides"]):
        made["notes"].append("Steps: a trial has its last table.")
    if any(page["count"] < min(page["total"], _MOST_ROWS) for page in pages):
        made["notes"].append(f"Rows past the first {_MOST_ROWS}, and those that did not fit in {limit}.")
    elif any(page["count"] < page["total"] for page in pages):
        made["notes"].append(f"Rows past the first {_MOST_ROWS}.")
    if any(type(cell) is str and len(cell) >= _LONGEST_TEXT for page in pages for row in page["rows"] for cell in row):
        made["notes"].append(f"The middle of texts longer than {_LONGEST_TEXT:,} characters.")
    if left_out:
        made["notes"].append(f"{counted(left_out, 'rich value')} in cells that did not fit in {limit}.")
    return made


def _view(conn: Connection, asked: Sides, cache: TableCache) -> tuple[TableView, list[_Rich]]:
    """Differing rows come first."""
    chosen = ChosenSides(conn, asked, cache)
    table = chosen.joined()
    differs = table.differing()
    rows = np.argsort(~differs, kind="stable")[:_MOST_ROWS]
    logged = list(zip(*table.cells(rows, table.columns), strict=True))
    shown = [[shown_cell(value, _LONGEST_TEXT) for value in values] for values in logged]
    rich = [
        (row, *pair)
        for row, cells in enumerate(shown)
        for cell, value in zip(cells, logged[row], strict=True)
        if isinstance(cell, dict)
        for pair in zip(cell["items"], attachments_in(value), strict=False)
    ]
    view: TableView = {
        "key": asked.key,
        "sides": list(asked.sides),
        "page": chosen.page(table, shown, len(shown), 0),
        "differs": differs[rows].tolist(),
        "verdicts": chosen.verdicts(),
    }
    return view, rich


def _cut(view: TableView, room: int) -> None:
    page, size = view["page"], len(json.dumps(view))
    while size > room and page["rows"]:
        size -= len(json.dumps([page["rows"].pop(), view["differs"].pop()]))
    page["count"] = len(page["rows"])


def _add_contents(contents: dict[str, str], rich: list[_Rich], room: int) -> int:
    """Every view's first row comes before any second. Returns how many items did not fit."""
    left_out = 0
    for _, item, value in sorted(rich, key=lambda one: one[0]):
        item["path"] = item["path"] and re.split(r"[/\\]", item["path"])[-1]  # Its folders may name the user.
        if not value.sha256 or value.sha256 in contents:
            continue
        if _size(value) <= room:
            contents[value.sha256], room = base64.b64encode(value.read()).decode(), room - _size(value)
        else:
            item["sha256"], left_out = None, left_out + 1
    return left_out


def _size(value: Attachment) -> int:
    return (value.size or 0) * 4 // 3 + len(value.sha256) if value.sha256 else 0
