"""The one filter on rows: a name means a column of the table or, failing that, of its trial."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from resultstore.core import cells
from resultstore.core.values import plain_value
from resultstore.db import dialect
from resultstore.errors import NotFoundError, not_found
from resultstore.query import filters
from resultstore.query.filter_columns import BOOLEAN, NUMBER, TEXT, TRIALS, Column, Columns, kind_of
from resultstore.query.filter_parser import Comparison
from resultstore.query.selection import Selection
from resultstore.query.tables.rows import TableRows
from resultstore.storage import blobs
from resultstore.storage.names import TABLE_PREFIX
from resultstore.storage.rows import fetch, id_list
from resultstore.storage.tables import layout, parts
from resultstore.storage.tables.packing import id_text

_OURS = {"step": "nullif(p.moment, -1)", "row": parts.PLACE}
_SUGGESTED_TEXT = 200


class RowColumns(Columns):
    """Their SQL is on the spans `p` and the rows `r` of `parts.rows_of`. `headings` gives each column's own name.

    `kinds` are given where the condition is for other tables too. A column that only those have is empty here.
    """

    trial_id = "p.trial_id"

    def __init__(
        self, selection: Selection, rows: TableRows, headings: Mapping[str, str], kinds: Mapping[str, int] | None = None
    ) -> None:
        super().__init__(selection)
        self._rows, self._kinds = rows, kinds or rows.kinds
        self._named = {TABLE_PREFIX + heading: name for heading, name in headings.items()}  # By their columns' paths.
        self._own = {name: Column(TABLE_PREFIX + name, sql) for name, sql in _OURS.items()}
        has_ids = any(sheet.id for sheet in rows.sheets.values())
        self._own["id"] = Column(f"{TABLE_PREFIX}id", parts.ID if has_ids else parts.PLACE)
        self._headings, self._id_kinds = headings, {TEXT if has_ids else NUMBER}

    def own(self, name: str) -> Column | None:
        if (stored := self._headings.get(name)) is None:
            return self._own.get(name)
        sql = layout.typed_cell(self._rows.conn, self._position(stored), self._kinds[stored])
        return Column(TABLE_PREFIX + name, sql)

    def exact(self, name: str) -> Column | None:
        return self.own(name) or super().exact(name)

    def meanings(self, name: str) -> list[Column]:
        return [own] if (own := self.own(name)) else super().meanings(name)

    def has(self, name: str) -> bool:
        return name in self._headings or name in self._own or super().has(name)

    def unknown(self, name: str) -> NotFoundError:
        known = [*self._headings, *self._own, *(path.partition("/")[2] or path for path in self.paths)]
        return not_found("column", name, known, "the table or its trials")

    def kinds(self, column: Column) -> set[str]:
        if (name := self._named.get(column.path)) is not None:
            bits = {NUMBER: cells.FLOAT | cells.INT, BOOLEAN: cells.BOOL, TEXT: cells.TEXT}
            return {kind for kind, bit in bits.items() if self._kinds[name] & bit}
        if _is_of_rows(column):
            return self._id_kinds if column == self._own["id"] else {NUMBER}
        return super().kinds(column)

    def texts(self, column: Column) -> list[str]:
        if not _is_of_rows(column):
            return super().texts(column)
        if TEXT not in self.kinds(column) or not self._rows.spans:
            return []
        rows = parts.rows_of(self._rows.spans_sql(enumerate(self._rows.spans)), f"{column.sql} AS text")
        sql = f"SELECT DISTINCT text FROM ({rows}) r WHERE length(text) < {_SUGGESTED_TEXT}"
        return [cells.unescape(text) for (text,) in fetch(self._rows.conn, sql)]

    def shown_values(self, column: Column) -> list[Any]:
        return self.texts(column) if _is_of_rows(column) else super().shown_values(column)

    def sql(self, column: Column) -> str:
        """A trial's values are written out, as the rows may be in a temporary database."""
        if _is_of_rows(column):
            return column.sql
        sql = f"SELECT t.id, {column.sql} FROM {TRIALS} WHERE {self.selection.sql('t')}"
        found = fetch(self.selection.conn, sql)
        cases = (f"WHEN {id} THEN {value if type(value) is bool else self._literal(value)}" for id, value in found)
        return f"CASE {self.trial_id} {' '.join(cases)} END"

    def truth(self, column: Column) -> str:
        """PostgreSQL takes no number for true or false."""
        name = self._named.get(column.path)
        return self.sql(column) if name is None else f"{layout.cell('v', self._position(name))} <> 0"

    def sort_keys(self, column: Column) -> list[str]:
        """Each is NULL where it does not apply. Numbers come before text, which goes by its bytes."""
        text = "({})" if dialect.is_sqlite(self._rows.conn) else '({}) COLLATE "C"'
        if (name := self._named.get(column.path)) is None:
            return [text.format(self.sql(column)) if self.kinds(column) == {TEXT} else self.sql(column)]
        position, has_text = self._position(name), self._kinds[name] & cells.TEXT
        of_text = [text.format(layout.typed_cell(self._rows.conn, position, cells.TEXT))] if has_text else []
        return [layout.cell("v", position), *of_text]

    def decided(self, comparison: Comparison) -> str | None:
        """Numbers are compared with numbers and text with text, by one rule on either database."""
        *_, column, sign, given, negated = comparison
        if not _is_of_rows(column):
            return filters.decided(self, comparison)
        if sign == "=" and column == self._own["id"]:
            return f"{'NOT ' * negated}({self.equals(column, given)})"
        wanted = filters.checked(self, column, self.kinds(column), given, None)
        if (name := self._named.get(column.path)) is None or not (sign == "=" or TEXT not in map(kind_of, wanted)):
            return None
        ordered = f"{layout.cell('v', self._position(name))} {sign} {' AND '.join(map(self._literal, wanted))}"
        sql = self._is_among(name, wanted) if sign == "=" else ordered
        return f"NOT ({sql})" if negated else sql

    def _is_among(self, name: str, wanted: list[Any]) -> str:
        """SQL that is NULL for an empty cell and for NaN, unless those are wanted."""
        number, text = (layout.cell(part, self._position(name)) for part in "vt")
        stretches = range((max(span.stop for span in self._rows.spans) >> layout.STRETCH_BITS) + 1)
        stored = list(map(cells.to_cell, wanted))
        numbers = [
            self._literal(cell.value) for cell in stored if cell.value is not None and cell.text in (None, "-0.0")
        ]
        keys = [
            layout.digest(at, type, text, exact)
            for _, text, type, exact in stored
            if text is not None
            for at in stretches
        ]
        ids = [id for _, id in blobs.looked_up(self._rows.conn, layout.texts.c.digest, keys, layout.texts.c.id)]
        tests = [f"{number} IN ({', '.join(numbers)})"] if numbers else []
        tests += [f"{text} IN {id_list(ids)}"] if ids else []
        wants_missing = any(value is None or value != value for value in wanted)
        if numbers and not wants_missing and not self._kinds[name] & cells.TEXT:
            return tests[0]
        is_missing = f"{number} IS NULL" + (f" AND {text} IS NULL" if self._kinds[name] & cells.TEXT else "")
        missing = "TRUE" if wants_missing else "NULL"
        return f"CASE WHEN {' OR '.join(tests) or 'FALSE'} THEN TRUE WHEN {is_missing} THEN {missing} ELSE FALSE END"

    def equals(self, column: Column, given: Any) -> str:
        """For an entry of a dict, in which a list means any of its values."""
        wanted = value if isinstance(value := plain_value(given), list) else [value]
        if column == self._own["id"]:
            return (
                f"{parts.ID} IN ({', '.join(self._literal(id_text(cells.to_cell(one))) for one in wanted) or 'NULL'})"
            )
        wanted = filters.checked(self, column, self.kinds(column), wanted, None)
        if (name := self._named.get(column.path)) is not None:
            return self._is_among(name, wanted)
        return f"{column.sql} IN ({', '.join(map(self._literal, wanted)) or 'NULL'})"

    def _literal(self, value: Any) -> str:
        """A boolean is a number, as in a slot."""
        if value is None or value != value:
            return "NULL"
        if not isinstance(value, int | float):
            return dialect.literal(str(value))
        if math.isfinite(number := cells.to_cell(value).value or 0):
            return str(int(value)) if isinstance(value, int) else repr(number)
        return (
            f"{number}".replace("inf", "9e999") if dialect.is_sqlite(self._rows.conn) else f"CAST('{number}' AS float)"
        )

    def _position(self, name: str) -> int | str:
        by_position = defaultdict(list)
        for id, sheet in self._rows.sheets.items():
            by_position[sheet.positions.get(name)].append(id)
        if len(by_position) == 1:
            return "CAST(NULL AS integer)" if (only := next(iter(by_position))) is None else only
        cases = (f"WHEN r.sheet_id IN {id_list(ids)} THEN {at}" for at, ids in by_position.items() if at is not None)
        return f"(CASE {' '.join(cases)} END)"


def _is_of_rows(column: Column) -> bool:
    return column.path.startswith(TABLE_PREFIX)
