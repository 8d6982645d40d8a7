"""A table's rows as a caller asks for them: filtered, sorted, a page at a time."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from resultstore.core.cells import INT, TEXT
from resultstore.core.text import Namer
from resultstore.errors import InvalidValueError, not_found
from resultstore.query import filter_columns, filters, usersql
from resultstore.query.filters import Where
from resultstore.query.selection import Names, Selection, as_names
from resultstore.query.tables.finding import ALL, Step, find_tables
from resultstore.query.tables.row_filter import RowColumns
from resultstore.query.tables.rows import Place, Span, TableRows
from resultstore.storage.names import TABLE_PREFIX
from resultstore.storage.tables import parts

_CELLS_AT_ONCE = 20_000
_LIKELY_SHARE, _MOST_LIKELY = 30, 20_000  # To try one row costs about as much as to scan 30.


@dataclass(frozen=True)
class Asked:
    """The arguments of `Store.table` that do not choose trials."""

    key: str
    step: Step = None
    where: Where = None
    columns: Names = None
    order_by: Names = None
    descending: bool = False
    limit: int | None = None
    offset: int = 0

    def __post_init__(self) -> None:
        filters.check_type(self.where)
        for name, count in {"limit": self.limit or 0, "offset": self.offset}.items():
            if type(count) is not int or not 0 <= count < 2**62:
                raise InvalidValueError(f"{name} must be a whole number of rows, from 0 up, not {count!r}.")


class RowListing:
    """`kinds` has its columns: ours, which say whose row it is, and then the table's."""

    def __init__(self, selection: Selection, asked: Asked) -> None:
        tables = find_tables(selection, asked.key, asked.step)
        self.rows, self._asked = TableRows(selection.conn, tables, asked.step == ALL), asked
        self.ours = [
            *["experiment"] * (len({table.experiment for table in tables}) > 1),
            "trial",
            "step",
            *["key"] * (tables[0].key != asked.key),
        ]
        self._headings: dict[str, str] = {}
        for name in self.rows.kinds:
            is_taken = name in self.ours
            self._headings[Namer(self.rows.kinds).take(TABLE_PREFIX + name) if is_taken else name] = name
        shown = list(self._headings) if asked.columns is None else as_names(asked.columns, "column")
        if unknown := [name for name in shown if name not in self._headings and name not in self.ours]:
            raise not_found("column", unknown[0], self._headings, f"the table {asked.key!r}")
        self._shown = {heading: self._headings[heading] for heading in shown if heading not in self.ours}
        self.kinds = {name: INT if name == "step" else TEXT for name in self.ours}
        self.kinds |= {heading: self.rows.kinds[name] for heading, name in self._shown.items()}
        self._columns = RowColumns(selection, self.rows, self._headings)

    def chunks(self) -> Iterator[dict[str, list[Any]]]:
        """Some rows at a time, as columns."""
        places, size = self._places(), _CELLS_AT_ONCE // len(self.kinds) + 1
        while some := list(itertools.islice(places, size)):
            spans = [self.rows.spans[span] for span, _ in some]
            found = self.rows.cells(some, list(self._shown.values()))
            yield {
                name: [span.step if name == "step" else getattr(self.rows.tables[span.table], name) for span in spans]
                for name in self.ours
            } | {heading: found[name] for heading, name in self._shown.items()}

    def columns(self) -> dict[str, list[Any]]:
        whole: dict[str, list[Any]] = {name: [] for name in self.kinds}
        for chunk in self.chunks():
            for name, values in chunk.items():
                whole[name] += values
        return whole

    def _places(self) -> Iterator[Place]:
        asked, columns = self._asked, self._columns
        where = asked.where.strip() if isinstance(asked.where, str) else asked.where
        if not (self.rows.spans and (where or asked.order_by or asked.descending)):
            return itertools.islice(self.rows.places(asked.offset), asked.limit)
        condition = filters.Condition(columns, where if isinstance(where, str) else "TRUE", columns.decided)
        chosen = "TRUE" if isinstance(where, str) else self._by_dict(where or {})
        selected, order = ["p.span AS _rs_span", "r.number AS _rs_number", *condition.selected], list[str]()
        direction = " DESC" if asked.descending else ""
        for name in as_names(asked.order_by, "column"):
            if not (meant := columns.meanings(name)):
                raise columns.unknown(name)
            for key in columns.sort_keys(meant[0]):
                selected.append(f"{key} AS {(alias := f'_rs_order_{len(selected)}')}")
                order += f"{alias} IS NULL", alias + direction
        order += (name + ("" if asked.order_by else direction) for name in ("_rs_span", "_rs_number"))
        limit = 2**62 if asked.limit is None else asked.limit

        def query(spans: Iterable[tuple[int, Span]]) -> list[Any]:
            rows = parts.rows_of(self.rows.spans_sql(spans), ", ".join(selected))
            sql = (
                f"SELECT _rs_span, _rs_number FROM ({rows} AND {chosen}) AS found WHERE {condition.sql} "
                f"ORDER BY {', '.join(order)} LIMIT {limit} OFFSET {asked.offset}"
            )
            with condition.explained():
                return usersql.query(self.rows.conn, sql)[1]

        for first in self._likely_rows():
            found = query((span, self.rows.spans[span].cut(number, number + 1)) for span, number in first)
            if len(found) == asked.limit:
                return iter(found)
        return iter(query(enumerate(self.rows.spans)))

    def _likely_rows(self) -> Iterator[list[Place]]:
        """For a page by one column of numbers, ever more of the first rows in that order, which may well fill it."""
        asked, names = self._asked, [self._headings.get(name) for name in as_names(self._asked.order_by, "column")]
        if not asked.limit or len(names) != 1 or names[0] is None or self.rows.kinds[names[0]] & TEXT:
            return
        count = (asked.offset + asked.limit) * (4 if asked.where else 1)
        while count * _LIKELY_SHARE <= len(self.rows) and count <= _MOST_LIKELY:
            if first := self.rows.lowest(names[0], count, -1 if asked.descending else 1):
                yield first
            count *= 8

    def _by_dict(self, where: Mapping[str, Any]) -> str:
        columns = self._columns
        own = {column: value for name, value in where.items() if (column := columns.own(name))}
        rest = {name: value for name, value in where.items() if not columns.own(name)}
        if unknown := [
            name for name, value in rest.items() if not (isinstance(value, Mapping) or columns.meanings(name))
        ]:
            raise columns.unknown(unknown[0])
        ids = filters.narrowed(columns.selection, rest).trial_ids
        tests = [columns.equals(column, value) for column, value in own.items()]
        return " AND ".join([*tests, "TRUE" if ids is None else filter_columns.is_among(columns.trial_id, ids)])
