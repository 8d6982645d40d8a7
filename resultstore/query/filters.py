"""`where`: choose trials by the columns of `Store.trials()`."""

from collections.abc import Iterator, KeysView, Mapping, ValuesView
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from resultstore.core import cells, statuses
from resultstore.core.text import as_text, shortened
from resultstore.core.values import flatten, plain_config
from resultstore.db import dialect
from resultstore.errors import InvalidTypeError, NotFoundError, QueryError, not_found, warn
from resultstore.query import usersql
from resultstore.query.equality import (
    BOOLEAN,
    LIST,
    NUMBER,
    ORDERS,
    TEXT,
    Comparison,
    as_held,
    comparisons_in,
    identity,
    kind_of,
)
from resultstore.query.selection import (
    Names,
    Selection,
    all_keys,
    as_names,
    find_experiments,
    find_key,
    find_trial,
    selection_of,
)
from resultstore.storage import wide
from resultstore.storage.models import keys, params, summaries, tags, trials
from resultstore.storage.names import (
    ARCHIVED,
    CONFIG_PREFIX,
    OUR_COLUMNS,
    RESULT_PREFIX,
    TAG_PREFIX,
    TRIAL_COLUMNS,
    fits,
    folded,
    frame_columns,
)
from resultstore.storage.rows import Key, id_list

Where = Mapping[str, Any] | str | None

_FROM = "FROM _rs_trial t JOIN _rs_experiment e ON e.id = t.experiment_id"
_ID = "_rs_id"


class _Column(NamedTuple):
    sql: str
    key: Key | None = None
    of_config: bool = False
    is_label: bool = False  # A tag or a name, which is stored as the text of whatever was given.


_ARCHIVED = _Column("t.archived")


def chosen_trials(conn: Connection, trial: Names, experiment: Names, where: Where) -> Selection:
    if trial is None:
        return narrowed(find_experiments(conn, experiment), where)
    return narrowed(
        selection_of(conn, [find_trial(conn, name, experiment) for name in as_names(trial, "trial")]), where
    )


def asks_for_archived(where: Where) -> bool:
    if isinstance(where, str):
        return any(name == ARCHIVED for name, _ in usersql.names_in(where))
    return isinstance(where, Mapping) and ARCHIVED in where


def narrowed(selection: Selection, where: Where) -> Selection:
    if isinstance(where, str):
        return selection.only(_by_condition(selection, where)) if where.strip() else selection
    if not isinstance(where, Mapping | None):
        raise InvalidTypeError(
            f"where must be a dict such as {{'config/lr': 0.01}} or a SQL condition, not {type(where).__name__}."
        )
    for name, column, wanted in _terms(selection, where or {}):
        held = _held(selection, column)
        any_of = _checked(selection, name, column, held, wanted if isinstance(wanted, list) else [wanted], wanted)
        same = {identity(one) for one in (*any_of, wanted)}
        selection = selection.only(id for id, value in _values(selection, column) if identity(value) in same)
    return selection


def _terms(selection: Selection, where: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, _Column, Any]]:
    for key, given in where.items():
        name, column = f"{prefix}{key}", _column(selection, f"{prefix}{key}")
        given = list(given) if isinstance(given, KeysView | ValuesView) else given
        if column and column.is_label:
            yield name, column, _labels(given)
        elif isinstance(given, Mapping) and given:
            yield from _terms(selection, given, f"{name}/")
        else:
            for path, wanted in flatten(plain_config({name: given})).items():
                if (found := column if path == name else _column(selection, path)) is None:
                    raise _unknown(selection, path)
                yield path, found, wanted


def _labels(given: Any) -> Any:
    """Not made plain first, as a tag holds the text of the very object that it was given."""
    if isinstance(given, list | tuple | set | frozenset | range) or getattr(given, "ndim", 0) > 0:
        return [*given, str(given)]  # Any of them, or the tag that was given this very list.
    return given if given is None else str(given)


def _held(selection: Selection, column: _Column) -> set[str]:
    """The kinds of value that the column has had in these experiments, whichever trials are chosen."""
    if column.key is None:
        return {BOOLEAN if column == _ARCHIVED else TEXT}
    bits = {NUMBER: cells.FLOAT | cells.INT, BOOLEAN: cells.BOOL}
    held = {kind for kind, bit in bits.items() if column.key.kinds & bit}
    if column.key.kinds & cells.TEXT:
        now = {kind_of(value) for _, value in _values(replace(selection, trial_ids=None), column) if value is not None}
        held |= now & {TEXT, LIST} or {TEXT, LIST}
    return held


def _checked(
    selection: Selection, name: str, column: _Column, held: set[str], any_of: list[Any], given: Any
) -> list[Any]:
    """The values as the column would hold them. Refuses those that could never match."""
    if name == "status":
        known = dict.fromkeys([*statuses.WORST_FIRST, *(value for _, value in _values(selection, column))])
        for status in any_of:
            if status not in list(known):
                raise NotFoundError(f"No status {status!r}. A trial is one of {', '.join(known)}.")
    if column.is_label:
        return [value if value is None else as_text(value) for value in any_of]
    any_of = [as_held(value, held) for value in any_of]
    strays = [value for value in any_of if value is not None and kind_of(value) not in held]
    if strays and held and not (isinstance(given, list) and LIST in held):
        shown = shortened(repr(strays[0]) if type(strays[0]) is str else as_text(strays[0]), 60)
        kinds = " and ".join(sorted(held))
        said = f"{name!r} holds {kinds} in {selection.place}, never {kind_of(strays[0])} such as {shown}."
        if len(strays) == len(any_of):
            raise QueryError(f"{said} Compare it with a value of the kind that was logged.")
        warn(f"{said} That part of `where` matches nothing.")
    return any_of


def _column(selection: Selection, name: str) -> _Column | None:
    if name in TRIAL_COLUMNS:
        if name.endswith("_at"):
            return _Column(dialect.readable_time(selection.conn, f"t.{name}"))
        if name == "status":
            return _Column(dialect.trial_status(selection.conn, "t"))
        return _Column("t.name" if name == "trial" else "e.name", is_label=True)
    if name.startswith(TAG_PREFIX) and (tag := name.removeprefix(TAG_PREFIX)) in _tag_names(selection):
        return _Column(wide.tag_column(tag), is_label=True)
    candidates = [
        (name.startswith(CONFIG_PREFIX), name.removeprefix(CONFIG_PREFIX), True),
        (name not in OUR_COLUMNS, name, False),
        (name.startswith(RESULT_PREFIX), name.removeprefix(RESULT_PREFIX), False),
    ]
    for applies, key_name, of_config in candidates:
        if applies and (key := find_key(selection, key_name, of_config)):
            position = (
                "(SELECT k.position FROM _rs_key k WHERE k.experiment_id = t.experiment_id "
                f"AND k.is_param = {of_config} AND k.name = {dialect.literal(key_name)})"
            )
            return _Column(wide.trial_column(selection.conn, of_config, position, key.kinds), key, of_config)
    return _ARCHIVED if name == ARCHIVED else None  # A metric of that name comes first.


def _tag_names(selection: Selection) -> list[str]:
    return list(
        selection.conn.scalars(
            select(tags.c.key).join(trials).where(replace(selection, trial_ids=None).condition).distinct()
        )
    )


def _unknown(selection: Selection, name: str) -> NotFoundError:
    known = [
        *TRIAL_COLUMNS,
        *(CONFIG_PREFIX + key for key in all_keys(selection, of_config=True).values()),
        *(TAG_PREFIX + key for key in _tag_names(selection)),
        *frame_columns(all_keys(selection, of_config=False).values()).values(),
    ]
    return not_found("column", name, known, f"the trials of {selection.place}")


def _values(selection: Selection, column: _Column) -> list[tuple[Any, ...]]:
    """Each trial's value as it was logged, so that it is compared by one rule on either database."""
    if column.key is None:
        found = usersql.query(selection.conn, f"SELECT t.id, {column.sql} {_FROM} WHERE {selection.sql('t')}")[1]
        return [(id, bool(value)) for id, value in found] if column == _ARCHIVED else found
    table = params if column.of_config else summaries
    its_key = (keys.c.experiment_id == trials.c.experiment_id) & (keys.c.is_param == column.of_config)
    query = (
        select(trials.c.id, table.c.value, table.c.text, table.c.type, table.c.exact)
        .outerjoin(keys, its_key & (keys.c.name == column.key.name))
        .outerjoin(table, (table.c.trial_id == trials.c.id) & (table.c.position == keys.c.position))
        .where(selection.condition)
    )
    return [
        (id, cells.from_cell(value, text, type or "none", exact))
        for id, value, text, type, exact in selection.conn.execute(query)
    ]


def _decided(selection: Selection, column: _Column, comparison: Comparison) -> str | None:
    """SQL that has the comparison's outcome for each trial; None to leave it to the database.

    The two databases convert between text, numbers and booleans each in its own way, and neither as a dict does.
    """
    _, name, sign, wanted, negated = comparison
    # In SQL a list is its JSON text.
    held = {TEXT if kind == LIST else kind for kind in _held(selection, column)}
    if sign in ORDERS:
        if column.is_label and not all(type(one) is str for one in wanted):
            raise QueryError(
                f"{name!r} is text, which sorts '10' before '9'. Write CAST({dialect.quote(name)} AS REAL)."
            )
        held = {NUMBER if kind == BOOLEAN else kind for kind in held}
    if sign == "=":
        wanted = _checked(selection, name, column, held, wanted, None)
    elif name != "status":
        wanted = [_checked(selection, name, column, held, [one], None)[0] for one in wanted]
    if name in ("started_at", "updated_at") or (sign in ORDERS and any(type(one) is str for one in wanted)):
        return None
    same = set(map(identity, wanted))
    outcomes: dict[bool, list[int]] = {True: [], False: []}
    for id, value in _values(selection, column):
        if value is None or value != value:
            continue
        if sign == "=":
            text = cells.to_cell(value).text if kind_of(value) == LIST else value
            outcomes[(identity(text) in same) != negated].append(id)
        elif kind_of(value) in (NUMBER, BOOLEAN):
            outcomes[ORDERS[sign](value, *wanted) != negated].append(id)
    holds, fails = id_list(outcomes[True]), id_list(outcomes[False])
    return f"(CASE WHEN {_ID} IN {holds} THEN TRUE WHEN {_ID} IN {fails} THEN FALSE END)"


def _by_condition(selection: Selection, condition: str) -> list[int]:
    for comparison in reversed(list(comparisons_in(condition))):
        if (column := _column(selection, comparison.name)) and (sql := _decided(selection, column, comparison)):
            condition = f"{condition[: comparison.span.start]} {sql} {condition[comparison.span.stop :]}"
    mentioned = sorted(
        {*usersql.names_in(condition), *((name, False) for name in TRIAL_COLUMNS)}, key=lambda n: (n[1], n[0])
    )
    aliases: dict[str, str] = {}
    selected = [f"t.id AS {_ID}"]
    for name, _ in mentioned:
        if name not in aliases and (column := _column(selection, name)):
            usable = fits(selection.conn, name) and folded(name) not in map(folded, aliases.values())
            aliases[name] = name if usable else f"_rs_column_{len(aliases)}"
            selected.append(f"{column.sql} AS {dialect.quote(aliases[name])}")
    spelt = usersql.with_names(condition, lambda name: dialect.quote(aliases.get(name, name)))
    inner = f"SELECT {', '.join(selected)} {_FROM} WHERE {selection.sql('t')}"
    try:
        found = usersql.query(selection.conn, f"SELECT {_ID} FROM ({inner}) AS trials WHERE (\n{spelt}\n)")[1]
    except QueryError as error:
        for name, _ in mentioned:
            if any(sign in str(error) for sign in (f"no such column: {name}.", f'column "{name}" does not exist')):
                raise QueryError(
                    f"{_unknown(selection, name)} In `where`, put names in \"double\" and text in 'single' quotes."
                ) from None
        raise
    return [row[0] for row in found]
