"""The rows of some logged tables, read as one."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, NullPool, create_engine, select

from resultstore.core.attachments import Attachment, reading_from
from resultstore.errors import CorruptStoreError
from resultstore.query.tables.finding import LoggedTable, Part
from resultstore.storage.models import Base, contents
from resultstore.storage.rows import fetch
from resultstore.storage.series import Floats
from resultstore.storage.tables import chunks, layout, parts, reading, writing
from resultstore.storage.tables.layout import Range

Indexes = NDArray[np.intp]
Place = tuple[int, int]  # Of a row: the index of its span, and its number in the sheet.


class Span(NamedTuple):
    """Rows that follow each other in a sheet and in their table, and are of one step and launch."""

    table: int
    step: int | None
    launch: int
    sheet: int
    first: int
    stop: int
    place: int  # Of the first, in its table.

    @property
    def numbers(self) -> range:
        return range(self.first, self.stop)

    def cut(self, first: int, stop: int) -> "Span":
        return Span(*self[:4], first, stop, self.place + first - self.first)


class TableRows:
    """Without the rows that a later launch has given again: anywhere in their table or, `by_step`, at their step.

    To find those takes a scan, which `spans` saves: they are those of an earlier reading of the same parts.
    """

    def __init__(
        self, conn: Connection, tables: Sequence[LoggedTable], by_step: bool = False, spans: list[Span] | None = None
    ) -> None:
        self.conn, self.tables = conn, tables
        self._contents: dict[str, bytes] | None = None
        if any(part.sheet is None for table in tables for part in table.parts):
            self._read_from_json()
        self.spans = [span for number, table in enumerate(self.tables) for span in _spans(number, table.parts)]
        used = list(dict.fromkeys(part.sheet or 0 for table in self.tables for part in table.parts))
        found = reading.sheets(self.conn, used)
        self.sheets = {id: found[id] for id in used}
        logged = len(self)
        if spans is None:
            self._drop_replaced(by_step)
        else:
            self.spans = spans
        self.replaced = logged - len(self)

    @cached_property
    def kinds(self) -> dict[str, int]:
        """Of each column, in the order in which they were first logged."""
        logged = ((part.sheet or 0, part.kinds) for table in self.tables for part in table.parts)
        return reading.column_kinds(self.sheets, logged)

    @property
    def id_column(self) -> str | None:
        return next((sheet.id for sheet in self.sheets.values() if sheet.id), None)

    @property
    def is_from_json(self) -> bool:
        """If so, the store does not have the rich values of its cells as contents."""
        return self._contents is not None

    def __len__(self) -> int:
        return sum(span.stop - span.first for span in self.spans)

    def places(self, offset: int = 0) -> Iterator[Place]:
        for index, span in enumerate(self.spans):
            yield from zip(itertools.repeat(index), span.numbers[offset:])
            offset = max(offset - len(span.numbers), 0)

    def spans_sql(self, spans: Iterable[tuple[int, Span]]) -> str:
        """A query for `parts.rows_of`, with a row for each of these spans and its index."""
        rows = ", ".join(
            f"({index}, {self.tables[table].trial_id}, {table}, {-1 if step is None else step}, {launch}, "
            f"{sheet}, {first}, {stop - first}, {place})"
            for index, (table, step, launch, sheet, first, stop, place) in spans
        )
        names = "span", "trial_id", "table_index", "moment", "launch", "sheet_id", "first_row", "num_rows", "place"
        return f"SELECT {', '.join(f'column{at} AS {name}' for at, name in enumerate(names, 1))} FROM (VALUES {rows}) v"

    def cells(self, places: Sequence[Place], names: Sequence[str]) -> dict[str, list[Any]]:
        """The values as they were logged, and None where a row's part lacks the column."""
        found: dict[str, list[Any]] = {name: [None] * len(places) for name in names}
        by_sheet: defaultdict[int, list[int]] = defaultdict(list)
        for at, (span, _) in enumerate(places):
            by_sheet[self.spans[span].sheet].append(at)
        for id, own in by_sheet.items():
            positions = {name: at for name, at in self.sheets[id].positions.items() if name in found}
            numbers = sorted({places[at][1] for at in own})
            index = {number: at for at, number in enumerate(numbers)}
            with nullcontext() if self._contents is None else reading_from(self._contents.__getitem__):
                read = reading.cells(self.conn, id, numbers, positions.values())
            for name, position in positions.items():
                column, values = found[name], read[position]
                for at in own:
                    column[at] = values[index[places[at][1]]]
        return found

    def ids(self) -> list[str | None]:
        """Of every row, as `layout.rows` has them."""
        return [id for span in self.spans for id in reading.ids(self.conn, span.sheet, span.numbers)]

    def text_ids(self, name: str) -> Floats:
        """Of every row, with NaN for none."""
        found: list[int | None] = []
        for span in self.spans:
            at = self.sheets[span.sheet].positions.get(name)
            found += (
                reading.text_ids(self.conn, span.sheet, at, span.numbers)
                if at is not None
                else [None] * len(span.numbers)
            )
        return np.array(found, dtype=float)

    def numbers(self, name: str) -> Floats:
        """Of every row, with NaN for none."""
        found = np.full(len(self), np.nan)
        for start, values in self._chunks(name):
            found[start : start + len(values)] = values
        return found

    def lowest(self, name: str, count: int, sign: int) -> list[Place]:
        """The rows with the lowest numbers times `sign`, in order. Of equal ones, the earlier comes first."""
        kept, rows, bound = np.empty(0), np.empty(0, dtype=np.intp), np.nan
        for start, values in self._chunks(name):
            (new,) = np.nonzero(~(values * sign >= bound) & ~np.isnan(values))
            kept, rows = np.concatenate([kept, values[new] * sign]), np.concatenate([rows, start + new])
            if len(kept) > 2 * count:
                order = np.argsort(kept, kind="stable")[:count]
                kept, rows, bound = kept[order], rows[order], kept[order[-1]]
        return self.places_of(rows[np.argsort(kept, kind="stable")[:count]])

    def places_of(self, rows: Indexes) -> list[Place]:
        """For rows that are counted through all spans."""
        spans = self._starts.searchsorted(rows, "right") - 1
        numbers = rows - self._starts[spans] + np.array([span.first for span in self.spans], dtype=np.intp)[spans]
        return list(zip(spans.tolist(), numbers.tolist(), strict=True))

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *(len(span.numbers) for span in self.spans)])

    def _chunks(self, name: str) -> Iterator[tuple[int, Floats]]:
        """A column's numbers, some at a time, each with the row where they start."""
        runs: list[tuple[int, Range]] = []  # Spans that follow each other in a sheet are read together.
        for start, span in zip(self._starts.tolist(), self.spans, strict=False):
            if runs and (runs[-1][1].sheet, runs[-1][1].stop) == (span.sheet, span.first):
                runs[-1] = runs[-1][0], runs[-1][1]._replace(stop=span.stop)
            else:
                runs.append((start, Range(span.sheet, span.first, span.stop)))
        for start, run in runs:
            at = self.sheets[run.sheet].positions.get(name)
            for chunk in chunks.read(self.conn, run, at) if at is not None else ():
                values = np.frombuffer(chunk.numbers[:-1], f"<{chr(chunk.numbers[-1])}").astype(float)
                skipped = max(run.first - chunk.first_row, 0)
                values = np.broadcast_to(values, chunk.num_rows)[skipped : run.stop - chunk.first_row]
                yield start + chunk.first_row + skipped - run.first, values

    def _drop_replaced(self, by_step: bool) -> None:
        launches = defaultdict(set)
        for span in self.spans:
            launches[span.table, by_step and span.step].add(span.launch)
        again = [
            (at, span) for at, span in enumerate(self.spans) if len(launches[span.table, by_step and span.step]) > 1
        ]
        if not again:
            return
        replaced = parts.is_replaced("p.table_index, p.moment" if by_step else "p.table_index")
        rows = parts.rows_of(self.spans_sql(again), f"p.span, r.number, {replaced} AS replaced")
        gaps = defaultdict(list)
        for index, number in fetch(self.conn, f"SELECT span, number FROM ({rows}) r WHERE replaced ORDER BY 1, 2"):
            gaps[index].append(number)
        self.spans = [
            span.cut(before + 1, after)
            for index, span in enumerate(self.spans)
            for before, after in itertools.pairwise([span.first - 1, *gaps[index], span.stop])
            if before + 1 < after
        ]

    def _read_from_json(self) -> None:
        """Reading changes no store, so tables that still lack their rows get them in a temporary database."""
        engine = create_engine("sqlite://", poolclass=NullPool, connect_args={"check_same_thread": False})
        self.conn = engine.connect()
        weakref.finalize(self, self.conn.close)
        Base.metadata.create_all(self.conn, [contents, *layout.EVERY_TABLE], checkfirst=False)
        for table in self.tables:
            wanted, after = [], None
            for part in table.parts:
                logged = Attachment("table", "", None, size=part.size, sha256=part.sha256)
                wanted.append(writing.NewTable(part.sha256, part.size, partial(_given, logged.source()), after, True))
                after = part.sha256
            writing.store_all(self.conn, wanted)
            if any(one.unreadable for one in wanted):
                raise CorruptStoreError(f"The table {table.key!r} of trial {table.trial!r} cannot be read as rows.")
        sql = "SELECT sha256, sheet_id, first_row, num_rows, kinds FROM _rs_table"
        ranges = {sha256: rest for sha256, *rest in fetch(self.conn, sql)}
        self.tables = [table.with_rows(ranges) for table in self.tables]
        self._contents = {sha256: data for sha256, data in self.conn.execute(select(contents))}


def _given(source: bytes | Path, _: Connection) -> bytes | Path:
    return source


def _spans(table: int, logged: Sequence[Part]) -> list[Span]:
    runs: list[list[Any]] = []
    place = 0
    for part in logged:
        whose = [table, part.step, part.launch, part.sheet]
        if runs and runs[-1][:4] == whose and runs[-1][5] == part.first_row:
            runs[-1][5] += part.num_rows
        elif part.num_rows:
            runs.append([*whose, part.first_row, part.first_row + part.num_rows, place])
        place += part.num_rows
    return list(map(Span._make, runs))
