"""The columns that a filter can name, which are those of `Store.trials()`, and the values that they hold."""

import datetime
import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import select

from resultstore.core import cells, statuses
from resultstore.db import dialect
from resultstore.errors import NotFoundError, not_found
from resultstore.query.divergence import diverged
from resultstore.query.selection import Selection, all_keys, find_key
from resultstore.query.trials import config_values, fork_values, tag_values, trial_rows
from resultstore.storage import views, wide
from resultstore.storage.models import keys, params, summaries, tags, trials
from resultstore.storage.names import (
    ARCHIVED,
    AXIS_TAG,
    CONFIG_PREFIX,
    DIVERGED,
    FORK_STEP,
    GOAL_TAG,
    OUR_COLUMNS,
    PARENT,
    RESULT_PREFIX,
    TAG_PREFIX,
    TRIAL_COLUMNS,
)
from resultstore.storage.rows import Key, fetch, id_list

NUMBER, BOOLEAN, TEXT, LIST, TIME = "numbers", "booleans", "text", "lists", "times"
TRIALS = "_rs_trial t JOIN _rs_experiment e ON e.id = t.experiment_id"
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)


class Column(NamedTuple):
    path: str  # Such as `status`, `config/lr` or `result/loss`.
    sql: str  # On `TRIALS`.
    key: Key | None = None

    @property
    def is_label(self) -> bool:
        """A tag or a name, which is stored as the text of whatever was given."""
        return self.path in ("experiment", "trial", PARENT) or self.path.startswith(TAG_PREFIX)

    @property
    def is_time(self) -> bool:
        return self.path in ("started_at", "updated_at")


class Searched(NamedTuple):
    """What a search for a word looks at in a trial."""

    text: str  # In lower case, with a NUL between any two parts.
    numbers: tuple[float, ...]


def searched(selection: Selection) -> dict[int, Searched]:
    experiments = selection.experiments
    texts = {row.id: [row.name, row.status, experiments[row.experiment_id]] for row in trial_rows(selection)}
    numbers: dict[int, list[float]] = {id: [] for id in texts}
    for name, values in tag_values(selection).items():
        for id, value in () if name.startswith((AXIS_TAG, GOAL_TAG)) else values.items():
            texts[id] += name, value
    for values in config_values(selection).values():
        for id, value in values.items():
            if (kind := kind_of(value)) == NUMBER:
                numbers[id].append(value)
            elif kind in (TEXT, LIST):
                texts[id].append(str(value))
    return {id: Searched("\0".join(own).lower(), tuple(numbers[id])) for id, own in texts.items()}


def kind_of(value: Any) -> str:
    return {bool: BOOLEAN, int: NUMBER, float: NUMBER, str: TEXT, datetime.datetime: TIME}.get(type(value), LIST)


def is_among(id: str, trial_ids: Any) -> str:
    """SQL that is never NULL."""
    return f"coalesce({id} IN {id_list(trial_ids)}, FALSE)"


class Columns:
    """Those of the selection's experiments, whichever of their trials are chosen."""

    trial_id = "t.id"  # In SQL.

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._everything = replace(selection, trial_ids=None)
        self._values: dict[str, dict[int, Any]] = {}

    def exact(self, name: str) -> Column | None:
        """The column that `trials()` gives this name, or the metric of `result/<key>`."""
        conn = self.selection.conn
        if name in TRIAL_COLUMNS:
            if name.endswith("_at"):
                return Column(name, dialect.readable_time(conn, f"t.{name}"))
            return Column(
                name, {"trial": "t.name", "experiment": "e.name"}.get(name) or dialect.trial_status(conn, "t")
            )
        if name == DIVERGED:
            return Column(name, is_among("t.id", diverged(self.selection)))
        if name in (PARENT, FORK_STEP) and self._fork_columns:
            return Column(name, views.fork_columns(conn)[name])
        if name.startswith(TAG_PREFIX) and (tag := name.removeprefix(TAG_PREFIX)) in self._tags:
            return Column(name, wide.tag_column(tag))
        for prefix in (CONFIG_PREFIX, "", RESULT_PREFIX):
            of_config = prefix == CONFIG_PREFIX
            applies = name.startswith(prefix) and name not in OUR_COLUMNS
            if applies and (key := find_key(self.selection, name.removeprefix(prefix), of_config)):
                position = (
                    "(SELECT k.position FROM _rs_key k WHERE k.experiment_id = t.experiment_id "
                    f"AND k.is_param = {of_config} AND k.name = {dialect.literal(key.name)})"
                )
                sql = wide.trial_column(conn, of_config, position, key.kinds)
                return Column((prefix or RESULT_PREFIX) + key.name, sql, key)
        return Column(name, "t.archived") if name == ARCHIVED else None  # A metric of that name comes first.

    def meanings(self, name: str) -> list[Column]:
        """All that a name can mean with its prefix left out, the exact column first. Our own columns have no rival."""
        exact = self.exact(name)
        if exact and not exact.path.startswith(RESULT_PREFIX):
            return [exact]
        return list(filter(None, (exact, self.exact(CONFIG_PREFIX + name), self.exact(TAG_PREFIX + name))))

    @cached_property
    def paths(self) -> list[str]:
        return [
            *TRIAL_COLUMNS,
            DIVERGED,
            ARCHIVED,
            *self._fork_columns,
            *dict.fromkeys(CONFIG_PREFIX + key for key in all_keys(self.selection, of_config=True).values()),
            *(TAG_PREFIX + key for key in self._tags),
            *dict.fromkeys(RESULT_PREFIX + key for key in all_keys(self.selection, of_config=False).values()),
        ]

    @cached_property
    def names(self) -> dict[str, list[str]]:
        """The paths that each way of writing a name can mean."""
        found = {path: [path] for path in self.paths}
        for path in self.paths:
            if (short := path.partition("/")[2]) and short not in (*TRIAL_COLUMNS, DIVERGED):
                found.setdefault(short, []).append(path)
        return found

    def has(self, name: str) -> bool:
        return name in self.names

    def unknown(self, name: str) -> NotFoundError:
        is_path = name.startswith((CONFIG_PREFIX, TAG_PREFIX, RESULT_PREFIX))
        known = self.paths if is_path else dict.fromkeys(path.partition("/")[2] or path for path in self.paths)
        return not_found("column", name, known, f"the trials of {self.selection.place}")

    def sql(self, column: Column) -> str:
        return column.sql

    def truth(self, column: Column) -> str:
        """For a column that stands alone as a condition."""
        return self.sql(column)

    def values(self, column: Column) -> dict[int, Any]:
        """By trial id, each value as it was logged, so that it is compared by one rule on either database."""
        if column.path not in self._values:
            self._values[column.path] = self._read(self.selection, column)
        return self._values[column.path]

    def distinct(self, column: Column) -> list[Any]:
        """Of all the experiments' trials: at least one of each value that is no number."""
        return list(self._read(self._everything, column).values())

    def kinds(self, column: Column) -> set[str]:
        """The kinds of value that the column has had."""
        if column.path == FORK_STEP:
            return {NUMBER}
        if column.key is None:
            return {BOOLEAN if column.path in (ARCHIVED, DIVERGED) else TIME if column.is_time else TEXT}
        bits = {NUMBER: cells.FLOAT | cells.INT, BOOLEAN: cells.BOOL}
        kinds = {kind for kind, bit in bits.items() if column.key.kinds & bit}
        if column.key.kinds & cells.TEXT:
            now = {kind_of(value) for value in self.distinct(column) if value is not None}
            kinds |= now & {TEXT, LIST} or {TEXT, LIST}
        return kinds

    def texts(self, column: Column) -> list[str]:
        held = self.distinct(column) if not column.key or column.key.kinds & cells.TEXT else ()
        known = statuses.WORST_FIRST if column.path == "status" else ()
        return list(dict.fromkeys([*known, *(value for value in held if type(value) is str)]))

    def shown_values(self, column: Column) -> list[Any]:
        """The distinct plain values to suggest, numbers first. A masked snapshot gives no secret."""
        known = statuses.WORST_FIRST if column.path == "status" else ()
        held = {
            value
            for value in (*self._shown(column).values(), *known)
            if type(value) in (str, int, float, bool) and value == value
        }
        return sorted(held, key=lambda value: (type(value) is str, value))

    def _shown(self, column: Column) -> dict[int, Any]:
        if column.path.startswith(CONFIG_PREFIX):
            return config_values(self.selection).get(column.path.removeprefix(CONFIG_PREFIX), {})
        if column.path.startswith(TAG_PREFIX):
            return tag_values(self.selection).get(column.path.removeprefix(TAG_PREFIX), {})
        return self.values(column)

    def search(self, word: str) -> set[int]:
        """The trials with the word, in any case, in their name, status, experiment, tags or config values."""
        word = word.lower()
        try:
            number = float(word)
        except ValueError:
            number = math.nan
        found = {id for id, (text, numbers) in self._searched.items() if word in text or number in numbers}
        return found | set(diverged(self._judged) if word == DIVERGED else ())

    @property
    def _judged(self) -> Selection:
        """The trials whose objectives decide what has diverged."""
        return self.selection

    @cached_property
    def _searched(self) -> dict[int, Searched]:
        return searched(self.selection)

    @cached_property
    def _fork_columns(self) -> list[str]:
        return list(fork_values(self._everything))

    @cached_property
    def _tags(self) -> list[str]:
        query = select(tags.c.key).join(trials).where(self._everything.condition).distinct()
        return list(self.selection.conn.scalars(query))

    def _read(self, selection: Selection, column: Column) -> dict[int, Any]:
        if column.path in (PARENT, FORK_STEP):
            return dict.fromkeys(row.id for row in trial_rows(selection)) | fork_values(selection).get(column.path, {})
        if column.key is None:
            sql = f"t.{column.path}" if column.is_time else column.sql
            found = fetch(selection.conn, f"SELECT t.id, {sql} FROM {TRIALS} WHERE {selection.sql('t')}")
            if column.is_time:
                return {id: EPOCH + datetime.timedelta(microseconds=value) for id, value in found}
            is_flag = column.path in (ARCHIVED, DIVERGED)
            return {id: bool(value) if is_flag else value and cells.unescape(value) for id, value in found}
        of_config = column.path.startswith(CONFIG_PREFIX)
        table = params if of_config else summaries
        its_key = (keys.c.experiment_id == trials.c.experiment_id) & (keys.c.is_param == of_config)
        query = (
            select(trials.c.id, table.c.value, table.c.text, table.c.type, table.c.exact)
            .outerjoin(keys, its_key & (keys.c.name == column.key.name))
            .outerjoin(table, (table.c.trial_id == trials.c.id) & (table.c.position == keys.c.position))
            .where(selection.condition)
        )
        return {
            id: cells.from_cell(value, text, type or "none", exact)
            for id, value, text, type, exact in selection.conn.execute(query)
        }
