"""Find the trials' tables under a key, each as the parts that were logged."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection

from resultstore.core.cells import unescape
from resultstore.core.text import star_matcher
from resultstore.core.values import checked_step
from resultstore.core.wording import listed
from resultstore.db import dialect
from resultstore.errors import InvalidValueError, NotFoundError, not_found
from resultstore.query.selection import Selection, as_names
from resultstore.storage import blobs
from resultstore.storage.models import attachments, has_format_0003
from resultstore.storage.rows import fetch
from resultstore.storage.tables import layout, parts

ALL = "all"

Step = int | str | None  # None is each trial's last.


class Part(NamedTuple):
    step: int | None
    moment: int  # The step, or -1 for none.
    since: int  # The moment at which its table began.
    launch: int
    sha256: str
    size: int
    sheet: int | None  # None while it has only its JSON.
    first_row: int
    num_rows: int
    kinds: str


class LoggedTable(NamedTuple):
    trial_id: int
    experiment: str
    trial: str
    key: str
    parts: list[Part]
    before: "LoggedTable | None" = None  # For a trial's last table, the one before it.

    @property
    def step(self) -> int | None:
        return self.parts[-1].step

    def with_rows(self, ranges: Mapping[str, Sequence[Any]]) -> "LoggedTable":
        """`ranges` has each part's sheet, first row, number of rows and kinds, by its SHA-256."""
        return self._replace(
            parts=[Part._make((*part[:-4], *ranges.get(part.sha256, (None, 0, 0, "")))) for part in self.parts]
        )


def table_keys(selection: Selection) -> list[str]:
    return sorted(unescape(key) for (key,) in fetch(selection.conn, f"SELECT DISTINCT x.key {_logged(selection)}"))


def matching_keys(selection: Selection, pattern: str) -> list[str]:
    """The key itself or, failing that, those that match it with `*` for any text."""
    (pattern,) = as_names([pattern], "table")
    if fetch(selection.conn, f"SELECT 1 {_logged(selection)} AND x.key = {dialect.literal(pattern)} LIMIT 1"):
        return [pattern]
    keys = table_keys(selection)
    if found := list(filter(star_matcher(pattern), keys)):
        return found
    raise not_found("table", pattern, keys, selection.place if selection.trial_ids is None else _chosen(selection))


def tables_under(selection: Selection, keys: list[str]) -> list[list[LoggedTable]]:
    """For each trial and key, its tables in the order of their steps."""
    where = f"{selection.sql('t')} AND x.key IN ({', '.join(map(dialect.literal, keys))})"
    sql = (
        "SELECT trial_id, experiment, trial, key, step, moment, since, launch, sha256, size, sheet_id, first_row, "
        f"num_rows, kinds FROM ({parts.current(selection.conn, where)}) part ORDER BY trial_id, key, {parts.ORDER}"
    )
    return [
        [
            LoggedTable(id, unescape(experiment), unescape(trial), unescape(key), list(own))
            for _, own in itertools.groupby((Part(*row[4:]) for row in rows), lambda part: part.since)
        ]
        for (id, experiment, trial, key), rows in itertools.groupby(fetch(selection.conn, sql), lambda row: row[:4])
    ]


def find_tables(selection: Selection, pattern: str, step: Step) -> list[LoggedTable]:
    """Raises where no chosen trial has such a table at that step."""
    if isinstance(step, str) and step != ALL:
        raise InvalidValueError(f"step must be a whole number, 'all', or None for each trial's last, not {step!r}.")
    every = tables_under(selection, matching_keys(selection, pattern))
    if step == ALL:
        found = [table for own in every for table in own]
    elif step is None:
        found = list(map(last_of, every))
    else:
        found = [table for own in every for table in _at(own, checked_step(step))]
    if found:
        return found
    if not every:
        raise NotFoundError(f"The table {pattern!r} has only rows that a resume or a correction has superseded.")
    steps = sorted({part.step for own in every for table in own for part in table.parts if part.step is not None})
    known = f"Its steps are {listed(list(map(str, steps)), 10)}." if steps else "It was logged with no step."
    raise NotFoundError(f"No chosen trial has the table {pattern!r} at step {step}. {known}")


def found_again(conn: Connection, table: LoggedTable) -> LoggedTable:
    """A table of an earlier snapshot. Its parts are known by their SHA-256, and may lie elsewhere by now."""
    digests, c = {part.sha256 for part in table.parts}, layout.tables.c
    if len({sha256 for (sha256,) in blobs.looked_up(conn, attachments.c.sha256, digests)}) < len(digests):
        raise NotFoundError(f"The table {table.key!r} of trial {table.trial!r} has been deleted since.")
    columns = c.size, c.stored, c.sheet_id, c.first_row, c.num_rows, c.kinds
    stored = blobs.looked_up(conn, c.sha256, digests, *columns) if has_format_0003(conn) else ()
    return table.with_rows({sha256: rows for sha256, size, done, *rows in stored if done == size})


def last_of(tables: list[LoggedTable]) -> LoggedTable:
    return tables[-1]._replace(before=tables[-2] if tables[1:] else None)


def up_to(tables: list[LoggedTable], step: int | None) -> LoggedTable | None:
    """The latest of one key's tables, as it was at a step."""
    for table in reversed(tables):
        if own := [part for part in table.parts if step is None or part.moment <= step]:
            return table._replace(parts=own)
    return None


def _logged(selection: Selection) -> str:
    return (
        f"FROM _rs_trial t JOIN _rs_attachment x ON x.trial_id = t.id WHERE x.kind = 'table' AND {selection.sql('t')}"
    )


def _at(tables: list[LoggedTable], step: int) -> Iterator[LoggedTable]:
    reaching = [table for table in tables if table.parts[-1].moment >= step]
    if table := up_to(reaching, step):
        yield table


def _chosen(selection: Selection) -> str:
    names = fetch(selection.conn, f"SELECT name FROM _rs_trial t WHERE {selection.sql('t')} LIMIT 2")
    return f"trial {unescape(names[0][0])!r}" if len(names) == 1 else "the chosen trials"
