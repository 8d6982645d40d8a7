"""The one filter: `where`, `--where` and the dashboard's box choose trials by the columns of `Store.trials()`."""

import datetime
import operator
import re
from collections.abc import Callable, Iterator, KeysView, Mapping, ValuesView
from contextlib import contextmanager
from functools import partial
from typing import Any

from sqlalchemy import Connection

from resultstore.core import cells
from resultstore.core.text import as_text, shortened
from resultstore.core.values import flatten, plain_config
from resultstore.db import dialect
from resultstore.errors import InvalidTypeError, NotFoundError, QueryError, warn
from resultstore.query import sql_tokens, usersql
from resultstore.query.equality import identity
from resultstore.query.filter_columns import (
    BOOLEAN,
    LIST,
    NUMBER,
    TEXT,
    TIME,
    TRIALS,
    Column,
    Columns,
    is_among,
    kind_of,
)
from resultstore.query.filter_parser import (
    AmbiguousName,
    Comparison,
    UnknownName,
    comparisons_in,
    lone_columns,
    terms_of,
)
from resultstore.query.selection import Names, Selection, as_names, find_experiments, find_trial, selection_of
from resultstore.storage.names import ARCHIVED, RESULT_PREFIX, TABLE_PREFIX, TRIAL_COLUMNS, fits, folded
from resultstore.storage.rows import id_list

Where = Mapping[str, Any] | str | None

_ID = "_rs_id"
_ORDERS: dict[str, Callable[..., bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "BETWEEN": lambda value, low, high: low <= value <= high,
}


def chosen_trials(conn: Connection, trial: Names, experiment: Names, where: Where) -> Selection:
    if trial is None:
        return narrowed(find_experiments(conn, experiment), where)
    named = [find_trial(conn, name, experiment) for name in as_names(trial, "trial")]
    return narrowed(selection_of(conn, named), where)


def asks_for_archived(where: Where) -> bool:
    return ARCHIVED in (sql_tokens.names_in(where) if isinstance(where, str) else where or ())


def columns_in(selection: Selection, condition: str) -> list[str]:
    """The paths of the columns that a condition names."""
    return list(
        dict.fromkeys(term.meaning.path for term in terms_of(condition, Columns(selection)) if term.letter == "n")
    )


def narrowed(selection: Selection, where: Where) -> Selection:
    if isinstance(where, str):
        return selection.only(by_condition(Columns(selection), where)) if where.strip() else selection
    check_type(where)
    for column, wanted in _dict_terms(Columns(selection), where) if where else ():
        columns = Columns(selection)
        any_of = checked(
            columns, column, columns.kinds(column), wanted if isinstance(wanted, list) else [wanted], wanted
        )
        same = {identity(one) for one in (*any_of, wanted)}
        selection = selection.only(id for id, value in _values(columns, column, any_of) if identity(value) in same)
    return selection


def check_type(where: Where) -> None:
    if not isinstance(where, Mapping | str | None):
        raise InvalidTypeError(
            f"where must be a dict such as {{'config/lr': 0.01}} or a SQL condition, not {type(where).__name__}."
        )


def _dict_terms(columns: Columns, where: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[Column, Any]]:
    def column_of(name: str) -> Column | None:
        found = [exact] if (exact := columns.exact(name)) else columns.meanings(name)
        if found[1:]:
            raise AmbiguousName(name, [column.path for column in found])
        return found[0] if found else None

    for key, given in where.items():
        name, column = f"{prefix}{key}", column_of(f"{prefix}{key}")
        given = list(given) if isinstance(given, KeysView | ValuesView) else given
        if isinstance(given, Mapping) and given and not (column and column.is_label):
            yield from _dict_terms(columns, given, f"{name}/")
        elif column and column.is_label:
            yield column, _labels(given)
        elif column and column.is_time:
            yield column, list(map(str, given)) if isinstance(given, list) else str(given)
        else:
            for path, wanted in flatten(plain_config({name: given})).items():
                if (found := column if path == name else column_of(path)) is None:
                    raise columns.unknown(path)
                yield found, wanted


def _labels(given: Any) -> Any:
    """Not made plain first, as a tag holds the text of the very object that it was given."""
    if isinstance(given, list | tuple | set | frozenset | range) or getattr(given, "ndim", 0) > 0:
        return [*given, str(given)]  # Any of them, or the tag that was given this very list.
    return given if given is None else str(given)


def checked(columns: Columns, column: Column, kinds: set[str], any_of: list[Any], given: Any) -> list[Any]:
    """The values as the column would hold them. Refuses those that could never match."""
    if column.path == "status":
        known = columns.texts(column)
        if unknown := [status for status in any_of if status not in known]:
            raise NotFoundError(f"No status {unknown[0]!r}. A trial is one of {', '.join(known)}.")
    if column.is_label:
        return [value if value is None else as_text(value) for value in any_of]
    any_of = [_as_held(value, kinds) for value in any_of]
    strays = [value for value in any_of if value is not None and kind_of(value) not in kinds]
    if strays and kinds and not (isinstance(given, list) and LIST in kinds):
        shown = shortened(repr(strays[0]) if type(strays[0]) is str else as_text(strays[0]), 60)
        name = column.path.removeprefix(TABLE_PREFIX).removeprefix(RESULT_PREFIX)
        problem = (
            f"{name!r} holds {' and '.join(sorted(kinds))} in "
            f"{columns.selection.place}, never {kind_of(strays[0])} such as {shown}."
        )
        if TIME in kinds:
            raise QueryError(f"{problem} Write a time as '2026-12-01' or '2026-12-01 14:30', in UTC.")
        if len(strays) == len(any_of):
            raise QueryError(f"{problem} Compare it with a value of the kind that was logged.")
        warn(f"{problem} That part of `where` matches nothing.")
    return any_of


def _as_held(wanted: Any, kinds: set[str]) -> Any:
    """1 means True where a key only holds booleans, and True means 1 where it only holds numbers."""
    if TIME in kinds and type(wanted) is str:
        from dateutil.parser import isoparse

        try:
            time = isoparse(wanted.replace("/", "-"))
        except ValueError:
            return wanted
        return time.astimezone(datetime.timezone.utc) if time.tzinfo else time.replace(tzinfo=datetime.timezone.utc)
    if type(wanted) is bool:
        return int(wanted) if NUMBER in kinds and BOOLEAN not in kinds else wanted
    is_flag = BOOLEAN in kinds and NUMBER not in kinds
    return bool(wanted) if is_flag and kind_of(wanted) == NUMBER and wanted in (0, 1) else wanted


def _values(columns: Columns, column: Column, wanted: list[Any]) -> Iterator[tuple[int, Any]]:
    """Times are compared to the millisecond, as the views show them, unless a finer one is asked for."""
    times = [one for one in wanted if kind_of(one) == TIME]
    is_coarse = times and not any(time.microsecond % 1000 for time in times)
    for id, value in columns.values(column).items():
        yield id, value.replace(microsecond=value.microsecond // 1000 * 1000) if is_coarse else value


def decided(columns: Columns, comparison: Comparison) -> str | None:
    """SQL that has the comparison's outcome for each trial; None to leave it to the database.

    The two databases convert between text, numbers, booleans and times in their own ways, and a dict in neither.
    """
    *_, column, sign, wanted, negated = comparison
    kinds = {TEXT if kind == LIST else kind for kind in columns.kinds(column)}  # In SQL a list is its JSON text.
    if sign == "=":
        wanted = checked(columns, column, kinds, wanted, None)
    else:
        if column.is_label and not all(type(one) is str for one in wanted):
            raise QueryError(
                f"{column.path!r} is text, which sorts '10' before '9'. "
                f"Write CAST({dialect.quote(column.path)} AS REAL)."
            )
        kinds = {NUMBER if kind == BOOLEAN else kind for kind in kinds}
        if column.path != "status":
            wanted = [checked(columns, column, kinds, [one], None)[0] for one in wanted]
        if any(type(one) is str for one in wanted):
            return None
    same = set(map(identity, wanted))
    outcomes: dict[bool, list[int]] = {True: [], False: []}
    for id, value in _values(columns, column, wanted):
        if value is None or value != value:
            continue
        if sign == "=":
            text = cells.to_cell(value).text if kind_of(value) == LIST else value
            outcomes[(identity(text) in same) != negated].append(id)
        elif kind_of(value) in (NUMBER, BOOLEAN, TIME):
            outcomes[_ORDERS[sign](value, *wanted) != negated].append(id)
    cases = (f"WHEN {columns.trial_id} IN {id_list(ids)} THEN {outcome}" for outcome, ids in outcomes.items())
    return f"(CASE {' '.join(cases)} END)"


def by_condition(columns: Columns, text: str) -> list[int]:
    selection, condition = columns.selection, Condition(columns, text, partial(decided, columns))
    # A subquery can refer to the trial's columns under their own names.
    selected: dict[bytes, str] = {}
    for name in (*TRIAL_COLUMNS, *(term.meaning for term in condition.terms if term.letter == "q")):
        if folded(name) not in selected and fits(selection.conn, name) and (column := columns.exact(name)):
            selected[folded(name)] = f"{column.sql} AS {dialect.quote(name)}"
    named = ", ".join([*selected.values(), *condition.selected])
    inner = f"SELECT t.id AS {_ID}, {named} FROM {TRIALS} WHERE {selection.sql('t')}"
    with condition.explained():
        found = usersql.query(selection.conn, f"SELECT {_ID} FROM ({inner}) AS trials WHERE {condition.sql}")
    return [row[0] for row in found[1]]


class Condition:
    """A user's condition as `sql`, for a query on a subquery that has the columns `selected`."""

    def __init__(self, columns: Columns, text: str, decide: Callable[[Comparison], str | None]) -> None:
        self._columns, self._text, self.terms = columns, text, terms_of(text, columns)
        outcomes = {one.start: (one.end, sql) for one in comparisons_in(self.terms) if (sql := decide(one))}
        alone = {term.start for term in lone_columns(self.terms)}
        self._paths: dict[str, str] = {}  # By their aliases.
        sql, done, aliases = "", 0, dict[str, str]()

        def alias(inner: str) -> str:
            return aliases.setdefault(inner, f"_rs_column_{len(aliases)}")

        for letter, start, end, meaning in self.terms:
            if start < done:
                continue
            if start in outcomes:
                end, written = outcomes[start][0], alias(outcomes[start][1])
            elif letter == "n":
                self._paths[written := alias((columns.truth if start in alone else columns.sql)(meaning))] = (
                    meaning.path
                )
            elif letter == "f":
                written = alias(is_among(columns.trial_id, columns.search(meaning)))
            elif letter == "v" and type(meaning) is str:
                written = dialect.literal(meaning)
            else:
                continue
            is_value = letter == "v" and start not in outcomes
            sql, done = sql + text[done:start] + (written if is_value else f" {written} "), end
        self.sql = f"(\n{sql}{text[done:]}\n)"
        self.selected = [f"{inner} AS {name}" for inner, name in aliases.items()]

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Around the query, so that its errors use the user's names."""
        try:
            yield
        except QueryError as error:
            for letter, start, end, meaning in self.terms:
                word = self._text[start:end].lower()
                if letter == "u" and any(one in str(error).lower() for one in (f"column: {word}.", f'"{word}')):
                    raise UnknownName(self._columns, meaning) from None
            if "_rs_column_" in str(error) or "syntax error" in str(error):
                said = re.sub(r"_rs_column_\d+", lambda alias: self._paths.get(alias[0], "a comparison"), str(error))
                raise QueryError(f"{said} Join conditions with `and` or `or`.") from None
            raise
