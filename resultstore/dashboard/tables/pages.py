"""What the Tables screen shows of some sides, in the dashboard and in a report."""

import base64
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection

from resultstore.core.attachments import Attachment, attachments_in
from resultstore.core.cells import NUMERIC, TEXT
from resultstore.core.text import printable, shortened
from resultstore.core.wording import counted, listed
from resultstore.dashboard.filter_box import QUOTED, unquoted
from resultstore.dashboard.listing.view import SQL_SECONDS
from resultstore.dashboard.payloads import Cell, Item, sql_cell
from resultstore.dashboard.tables.payloads import RichCell, RowsWanted, Sides, TablePage, Verdict
from resultstore.errors import InvalidValueError, NotFoundError, not_found
from resultstore.query import trial_list
from resultstore.query.tables.cache import TableCache
from resultstore.query.tables.finding import table_keys
from resultstore.query.tables.joined import JoinedColumn, JoinedTable, in_order
from resultstore.query.tables.rows import Indexes
from resultstore.query.tables.sides import SideTable
from resultstore.query.tables.texts import cell_text
from resultstore.scoring.examples import two_tables
from resultstore.scoring.examples.pairing import GIVE_IDS, INPUT

_SCORES = [  # The likeliest first.
    re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)
    for words in ("correct", "acc|accuracy", "exact.match|em|match|pass(ed)?", "score[rs]?|f1", "reward", "loss")
]
_WORDS = re.compile(rf"(?:{QUOTED})(?!\S)|\S+")


class ChosenSides:
    """`names` tell the sides apart, and `scores` are the columns that could be the score, the likeliest first."""

    def __init__(self, conn: Connection, asked: Sides, cache: TableCache) -> None:
        self._conn, self._asked = conn, asked
        found = [trial_list.one_by_uid(conn, uid) for uid, _ in asked.sides]
        self.sides = [
            SideTable(selection, asked.key, step, cache)
            for (selection, _), (_, step) in zip(found, asked.sides, strict=True)
        ]
        if not any(side.table or side.steps for side in self.sides):
            known = (key for side in self.sides for key in table_keys(side.selection))
            raise not_found("table", asked.key, known, "the chosen trials")
        self.names = _names([(one.experiments[row.experiment_id], row.name) for one, row in found], self.sides)
        tables = [side.rows for side in self.sides if len(side.rows)]
        numeric = [
            [name for name, kinds in rows.kinds.items() if is_numeric(kinds) and name != rows.id_column]
            for rows in tables
        ]
        shared = [name for own in numeric[:1] for name in own if name and all(name in other for other in numeric)]
        self.scores = sorted(shared, key=_unlikeliness)
        self.score = asked.score if asked.score in self.scores else next(iter(self.scores), "")

    def joined(self) -> JoinedTable:
        return JoinedTable(self.sides, self.score)

    def page(self, table: JoinedTable, rows: list[list[Cell | RichCell]], count: int, first: int) -> TablePage:
        return {
            "columns": [
                {"id": one.id, "name": one.name, "side": one.side, "numeric": is_numeric(one.kinds)}
                for one in table.columns
            ],
            "sides": [
                {
                    "trial": uid,
                    "step": side.table.step if side.table else None,
                    "steps": side.steps,
                    "rows": len(side.rows),
                }
                for (uid, _), side in zip(self._asked.sides, self.sides, strict=True)
            ],
            "score": self.score,
            "scores": self.scores,
            "total": len(table),
            "count": count,
            "first": first,
            "rows": rows,
            "notes": list(self._notes(table)),
        }

    def heading(self, column: JoinedColumn) -> str:
        return column.name if column.side is None else f"{column.name} ({self.names[column.side]})"

    def verdicts(self) -> list[Verdict]:
        found: list[Verdict] = []
        for side in range(1, len(self.sides)):
            try:
                outcome = self._compare(side)
                found.append(
                    {"side": side, "lines": two_tables.verdict(outcome), "notes": outcome.notes, "problem": ""}
                )
            except (InvalidValueError, NotFoundError) as error:
                problem = str(error).replace(GIVE_IDS, "Log the tables with a column named id.")
                found.append({"side": side, "lines": [], "notes": [], "problem": problem})
        return found

    def _compare(self, side: int) -> two_tables.Outcome:
        tables = []
        for at in (side, 0):
            if not (table := self.sides[at].table):
                raise NotFoundError(self._lacking(at))
            tables.append(table)
        if not self.score:
            raise InvalidValueError("No column has numbers or booleans on every side, so there is no score to test.")
        has_step = [self._asked.sides[at][1] is not None for at in (side, 0)]
        return two_tables.compare_tables(self._conn, tables, has_step, self.score, None)

    def _lacking(self, at: int) -> str:
        steps = self.sides[at].steps
        return f"{self.names[at]} has no table {self._asked.key!r}{f' before step {steps[0]}' if steps else ''}."

    def _notes(self, table: JoinedTable) -> Iterator[str]:
        for at, (name, side) in enumerate(zip(self.names, self.sides, strict=True)):
            if not side.table:
                yield self._lacking(at)
            elif lacking := len(table) - len(side.rows):
                yield f"{name} lacks {lacking:,} of the {counted(len(table), 'row')}."
            if side.rows.replaced:
                yield f"A later launch of {name} replaced {counted(side.rows.replaced, 'row')}."
        by_place = [
            name for name, one in zip(self.names, self.sides, strict=True) if one.table and not one.rows.id_column
        ]
        if by_place and len(self.sides) > 1:
            yield f"Rows are paired by their place, for lack of ids in {listed(by_place)}."
        if table.has_repeats:
            yield "Some ids have several rows. The first is paired with the first, the second with the second."


def chosen_rows(table: JoinedTable, asked: RowsWanted, first: int, count: int) -> tuple[Indexes, int]:
    """Some of the rows that pass, in their order, and how many pass. An unknown column sorts nothing."""
    passes = np.ones(len(table), dtype=bool)
    if asked.where.strip():
        passes &= table.passing(asked.where, SQL_SECONDS)
    for word in filter(None, map(unquoted, _WORDS.findall(asked.search))):
        passes &= table.having(word)
    if asked.only == "differing" and len(table.sides) > 1:
        passes &= table.differing()
    elif asked.only and len(table.sides) > 1:
        passes &= bool(table.score) and (table.difference() > 0 if asked.only == "higher" else table.difference() < 0)
    rows = np.flatnonzero(passes)
    first = min(first, len(rows))
    if column := next((column for column in table.columns if column.id == asked.sort), None):
        return in_order(rows, table.sort_keys(column, asked.descending), first, first + count), len(rows)
    return rows[first : first + count], len(rows)


def is_numeric(kinds: int) -> bool:
    return bool(kinds & NUMERIC) and not kinds & TEXT


def shown_cell(value: Any, width: int | None, inline: bool = False) -> Cell | RichCell:
    """Text is cut to `width`. With `inline`, an item has its bytes as a `data:` URL in `text`."""
    if value is None or isinstance(value, int | float):
        return str(value) if type(value) is bool else sql_cell(value)
    text = cell_text(value)
    text = printable(shortened(text, width or len(text)).replace("\r\n", "\n"), keep_lines=True)
    if not (rich := list(attachments_in(value))):
        return text
    items = [_item(one, inline) for one in rich]
    return {"items": items if value in (rich, rich[0]) else [*items, {"step": None, "kind": "plain", "text": text}]}


def _item(value: Attachment, inline: bool) -> Item:
    item: Item = {
        "step": None,
        "kind": value.kind,
        "media_type": value.media_type,
        "size": value.size,
        "sha256": value.sha256,
        "caption": value.caption and printable(value.caption, keep_lines=True),
        "path": value.path and printable(value.path),
    }
    if inline and value.sha256:
        media_type = value.media_type if value.kind in ("image", "audio", "video") else "application/octet-stream"
        item["text"] = f"data:{media_type};base64,{base64.b64encode(value.read()).decode()}"
    return item


def _unlikeliness(name: str) -> tuple[int, bool]:
    """Of a column to be the score. `acc` comes before `acc_norm`, and a column named like an input comes last."""
    if INPUT.fullmatch(name):
        return len(_SCORES) + 1, True
    found = ((rank, not words.fullmatch(name)) for rank, words in enumerate(_SCORES) if words.search(name))
    return next(found, (len(_SCORES), True))


def _names(trials: Sequence[tuple[str, str]], sides: Sequence[SideTable]) -> list[str]:
    namesakes, repeats = Counter(name for _, name in set(trials)), Counter(trials)
    return [
        (f"{experiment}/{name}" if namesakes[name] > 1 else name)
        + (f" at step {side.table.step}" if repeats[experiment, name] > 1 and side.table else "")
        for (experiment, name), side in zip(trials, sides, strict=True)
    ]
