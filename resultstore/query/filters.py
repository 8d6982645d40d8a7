"""`where`: choose trials by the columns of `Store.trials()`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from resultstore.core.cells import from_cell, to_cell
from resultstore.core.values import flatten, plain_config
from resultstore.db import dialect
from resultstore.errors import InvalidTypeError, NotFoundError, QueryError, not_found
from resultstore.query import usersql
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
    CONFIG_PREFIX,
    OUR_COLUMNS,
    RESULT_PREFIX,
    TAG_PREFIX,
    TRIAL_COLUMNS,
    fits,
    folded,
    frame_columns,
)
from resultstore.storage.rows import Key

Where = Mapping[str, Any] | str | None

_FROM = "FROM _rs_trial t JOIN _rs_experiment e ON e.id = t.experiment_id"
_ID = "_rs_id"


class _Column(NamedTuple):
    sql: str
    key: Key | None = None
    of_config: bool = False


def chosen_trials(conn: Connection, trial: Names, experiment: Names, where: Where) -> Selection:
    if trial is None:
        return narrowed(find_experiments(conn, experiment), where)
    return narrowed(
        selection_of(conn, [find_trial(conn, name, experiment) for name in as_names(trial, "trial")]), where
    )


def narrowed(selection: Selection, where: Where) -> Selection:
    if isinstance(where, str):
        return selection.only(_by_condition(selection, where)) if where.strip() else selection
    if not isinstance(where, Mapping | None):
        raise InvalidTypeError(
            f"where must be a dict such as {{'config/lr': 0.01}} or a SQL condition, not {type(where).__name__}."
        )
    for name, wanted in flatten(plain_config(where or {})).items():
        column = _column(selection, name)
        if column is None:
            raise _unknown(selection, name)
        selection = selection.only(trial_id for trial_id, value in _values(selection, column) if _equal(value, wanted))
    return selection


def _column(selection: Selection, name: str) -> _Column | None:
    if name in TRIAL_COLUMNS:
        if name.endswith("_at"):
            return _Column(dialect.readable_time(selection.conn, f"t.{name}"))
        return _Column(
            {"experiment": "e.name", "trial": "t.name", "status": dialect.trial_status(selection.conn, "t")}[name]
        )
    if name.startswith(TAG_PREFIX) and (tag := name.removeprefix(TAG_PREFIX)) in _tag_names(selection):
        return _Column(f"(SELECT x.value FROM _rs_tag x WHERE x.trial_id = t.id AND x.key = {dialect.literal(tag)})")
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
    return None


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
    """Each trial's value as it was logged, so that equality is Python's on either database."""
    if column.key is None:
        return usersql.query(selection.conn, f"SELECT t.id, {column.sql} {_FROM} WHERE {selection.sql('t')}")[1]
    table = params if column.of_config else summaries
    its_key = (keys.c.experiment_id == trials.c.experiment_id) & (keys.c.is_param == column.of_config)
    query = (
        select(trials.c.id, table.c.value, table.c.text, table.c.type, table.c.exact)
        .outerjoin(keys, its_key & (keys.c.name == column.key.name))
        .outerjoin(table, (table.c.trial_id == trials.c.id) & (table.c.position == keys.c.position))
        .where(selection.condition)
    )
    return [
        (id, from_cell(value, text, type or "none", exact))
        for id, value, text, type, exact in selection.conn.execute(query)
    ]


def _equal(value: Any, wanted: Any) -> bool:
    return bool(value == wanted or to_cell(value) == to_cell(wanted))  # Cells make NaN equal NaN.


def _by_condition(selection: Selection, condition: str) -> list[int]:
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
                selection.conn.rollback()  # PostgreSQL takes no more queries in a transaction that has failed.
                raise QueryError(
                    f"{_unknown(selection, name)} In `where`, put names in \"double\" and text in 'single' quotes."
                ) from None
        raise
    return [row[0] for row in found]
