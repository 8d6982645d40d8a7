"""Trials with their configs, tags and last values: as a table, and one by one."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Table, func, or_, select

from resultstore.core.cells import from_cell, from_json, unescape
from resultstore.core.masking import Masker
from resultstore.core.pickling import public
from resultstore.core.statuses import RUNNING
from resultstore.core.text import one_line
from resultstore.core.values import flatten
from resultstore.db import dialect
from resultstore.query import secrets
from resultstore.query.divergence import diverged
from resultstore.query.equality import identity
from resultstore.query.selection import Selection, all_keys, find_key, is_of_key
from resultstore.storage import config_groups, views
from resultstore.storage.models import attempts, configs, has_format_0003, keys, log_entries, params, summaries, trials
from resultstore.storage.names import (
    ARCHIVED,
    CONFIG_PREFIX,
    DIVERGED,
    ERROR_FILE,
    FORK_STEP,
    PARENT,
    TAG_PREFIX,
    frame_columns,
)
from resultstore.storage.rows import Key, among, fetch
from resultstore.storage.source_ids import with_source_id
from resultstore.storage.writing.supersession import attempt_totals

ByKey = dict[str, dict[int, Any]]  # Each key's values, by trial id.
Columns = dict[str, Any]  # A table's columns: arrays, `Typed`, or lists with None for a gap.
TIME = "datetime64[us]"


class Typed(NamedTuple):
    """What would be an array, without NumPy. A `TIME` is in microseconds since 1970."""

    values: Sequence[Any]
    dtype: str


@public
@dataclass(frozen=True)
class Trial:
    """A trial as it was when it was read.

    Attributes:
        name, experiment: Which trial it is.
        status: Such as `RUNNING`, `TERMINATED` or `ERROR`.
        config: Its current config, nested.
        last_result: Each flattened key's last value.
        logdir: Its folder, if it has one.
        last_step: The highest step of its latest training, with the attempts beside it.
        trial_id: Its name, or its id in the tool that it was imported from.
        tags: Its tags, as text.
        location: `host:pid`, while it runs.
        evaluated_params: Its values of the config keys that vary in its experiment.
        num_failures: How many of its attempts failed.
        error: The last line of its latest failure.
        start_time: In seconds since 1970.
        archived: Whether it is kept out of picks and plots.
        diverged: Whether a key with `loss` in its name ends in NaN or an infinity.
        parent, fork_step: For a fork, the trial and the step that it branched from.
    """

    name: str
    experiment: str
    status: str
    config: dict[str, Any]
    last_result: dict[str, Any]
    logdir: str | None
    last_step: int | None
    trial_id: str
    tags: dict[str, str]
    location: str | None
    evaluated_params: dict[str, Any]
    num_failures: int
    error: str | None
    start_time: float
    archived: bool = False
    diverged: bool = False
    parent: str | None = None
    fork_step: int | None = None

    def __repr__(self) -> str:
        return (
            f"Trial(name={self.name!r}, experiment={self.experiment!r}, status={self.status!r}, "
            f"last_step={self.last_step}, config={one_line(self.config)}, last_result={one_line(self.last_result)})"
        )

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash((self.experiment, self.name))

    @property
    def local_dir(self) -> str | None:
        """The folder that holds `logdir`, if it has one."""
        return self.logdir and os.path.dirname(self.logdir)

    @property
    def error_file(self) -> str | None:
        """The path of `error.txt` in its folder, if it has failed."""
        return os.path.join(self.logdir, ERROR_FILE) if self.logdir and self.num_failures else None


def trial_rows(selection: Selection) -> list[Row[Any]]:
    """In the order in which they started."""
    c = trials.c
    query = select(
        c.id,
        c.experiment_id,
        c.name,
        selection.status.label("status"),
        c.started_at,
        c.updated_at,
        c.last_step,
        c.archived,
    )
    return list(selection.conn.execute(query.where(selection.condition).order_by(c.started_at, c.id)))


def trial_names(selection: Selection) -> dict[int, tuple[int, str]]:
    """Each one's experiment id and name, by its id."""
    found = fetch(selection.conn, f"SELECT id, experiment_id, name FROM _rs_trial t WHERE {selection.sql('t')}")
    return {id: (experiment_id, unescape(name)) for id, experiment_id, name in found}


def trial_columns(selection: Selection) -> Columns:
    found = fetch(
        selection.conn,
        f"SELECT id, experiment_id, name, {dialect.trial_status(selection.conn, 't')}, started_at, updated_at, "
        f"archived FROM _rs_trial t WHERE {selection.sql('t')} ORDER BY started_at, id",
    )
    ids, experiment_ids, names, statuses, started, updated, archived = list(zip(*found, strict=True)) or [()] * 7
    made = {
        **name_columns(selection, list(zip(experiment_ids, map(unescape, names), strict=True))),
        "status": list(statuses),
        "started_at": Typed(started, TIME),
        "updated_at": Typed(updated, TIME),
        **({ARCHIVED: list(map(bool, archived))} if any(archived) else {}),
        **as_columns(fork_values(selection), ids),
        **as_columns(config_values(selection), ids, CONFIG_PREFIX),
        **as_columns(tag_values(selection), ids, TAG_PREFIX),
    }
    last = as_columns(last_values(selection), ids)
    made |= {name: last[key] for key, name in frame_columns(last, made).items()}
    return made | {DIVERGED: Typed(list(map(diverged(selection).__contains__, ids)), "bool")}


def name_columns(selection: Selection, named: Collection[tuple[int, str]]) -> Columns:
    return {"experiment": [selection.experiments[id] for id, _ in named], "trial": [name for _, name in named]}


def as_columns(by_key: ByKey, ids: Collection[int], prefix: str = "") -> Columns:
    return {prefix + key: list(map(values.get, ids)) for key, values in by_key.items()}


def config_values(selection: Selection) -> ByKey:
    stored = _cell_values(selection, params)
    return secrets.masked_columns(stored) if secrets.is_masked(selection.conn) else stored


def last_values(selection: Selection) -> ByKey:
    return _cell_values(selection, summaries)


def key_values(selection: Selection, name: str, of_config: bool) -> dict[int, Any]:
    """One key's config values or last values, by trial id, with no mask on a secret."""
    key = find_key(selection, name, of_config)
    return _cell_values(selection, params if of_config else summaries, key).get(name, {}) if key else {}


def tag_values(selection: Selection, prefix: str = "") -> ByKey:
    """`prefix` is one of ours."""
    sql = "SELECT x.key, t.id, x.value FROM _rs_trial t JOIN _rs_tag x ON x.trial_id = t.id WHERE x.value IS NOT NULL"
    if prefix:
        sql += f" AND substr(x.key, 1, {len(prefix)}) = '{prefix}'"
        # Most stores have no such tag, which SQLite's index tells at once.
        any_such = f"SELECT 1 FROM _rs_tag WHERE key GLOB '{prefix}*' LIMIT 1"
        if dialect.is_sqlite(selection.conn) and not fetch(selection.conn, any_such):
            return {}
    found = fetch(selection.conn, f"{sql} AND {selection.sql('t')}")
    by_key: ByKey = {}
    for key, trial_id, value in sorted((unescape(key), id, unescape(value)) for key, id, value in found):
        by_key.setdefault(key, {})[trial_id] = value
    return secrets.masked_tags(by_key) if secrets.is_masked(selection.conn) else by_key


def fork_values(selection: Selection) -> ByKey:
    """`parent` and `fork_step`, if any of the trials is a fork."""
    if not has_format_0003(selection.conn):
        return {}
    columns = views.fork_columns(selection.conn)
    source = f"_rs_fork x CROSS JOIN _rs_trial t WHERE t.id = x.trial_id AND {selection.sql('t')}"
    found = fetch(selection.conn, f"SELECT t.id, {columns[PARENT]}, {columns[FORK_STEP]} FROM {source}")
    by_key = {PARENT: {id: unescape(name) for id, name, _ in found}, FORK_STEP: {id: step for id, _, step in found}}
    return by_key if found else {}


def current_configs(selection: Selection) -> dict[int, dict[str, Any]]:
    current = (configs.c.trial_id == trials.c.id) & (configs.c.number == trials.c.config_number)
    query = select(trials.c.id, configs.c.json, configs.c.exact).join(configs, current).where(selection.condition)
    stored = {id: from_json(text, exact) for id, text, exact in selection.conn.execute(query)}
    return {id: Masker().config(one) for id, one in stored.items()} if secrets.is_masked(selection.conn) else stored


def varying_keys(selection: Selection) -> list[str]:
    """The config keys whose value is not the same in all these trials, in the order first seen."""
    sample = selection.sample()
    if sample and (groups := config_groups.one_of_each(selection.conn, selection.sql("t"))):
        firsts, free = groups
        found = _varying(selection.only({*firsts, *(sample.trial_ids or ())}))
        if unsure := free - found.keys():
            found |= _varying(selection, unsure)
    else:
        found = _varying(selection)
    return sorted(found, key=lambda name: (found[name], name))


def _varying(selection: Selection, names: Collection[str] = ()) -> dict[str, int]:
    """Each such key's lowest position. A few `names` spare looking at the other keys."""
    count, (value, text, type, exact) = func.count(), (cell := params.c["value", "text", "type", "exact"])
    its_key = (
        (keys.c.experiment_id == trials.c.experiment_id) & keys.c.is_param & (keys.c.position == params.c.position)
    )
    total = selection.conn.scalar(select(count).select_from(trials).where(selection.condition))
    types_differ, texts_differ, values_differ = (func.min(part) != func.max(part) for part in (type, text, value))
    surely = or_(count < total, values_differ, texts_differ & ~types_differ & (func.min(type) == "str"))
    perhaps = or_(types_differ, texts_differ, func.count(text).between(1, count - 1), func.count(exact) > 0)
    query = select(keys.c.name).select_from(trials.join(params).join(keys, its_key)).where(selection.condition)

    def varies(name: str) -> bool:
        """1 and 1.0 are stored differently, and are one value."""
        stored = selection.conn.execute(query.with_only_columns(*cell).where(keys.c.name == name).distinct())
        return len({identity(from_cell(*one)) for one in stored}) > 1

    found = query.add_columns(func.min(keys.c.position), surely).group_by(keys.c.name).having(surely | perhaps)
    found = found.where(keys.c.name.in_(names)) if 0 < len(names) <= 1000 else found
    return {
        name: position for name, position, is_sure in selection.conn.execute(found).all() if is_sure or varies(name)
    }


class Identified(NamedTuple):
    trial: Trial
    uid: str
    highest_step: int | None  # Of all its attempts.
    statistics: dict[str, tuple[float, float, float, float, int]]  # Each key's min, max, mean, last and count.


def identified(selection: Selection, experiment: str, source_id: str) -> Identified | None:
    if (id := selection.conn.scalar(with_source_id(experiment, source_id))) is None:
        return None
    uid = str(selection.conn.scalar(select(trials.c.uid).where(trials.c.id == id)))
    steps = [step for _, step, _ in attempt_totals(selection.conn, id)]
    c, own = summaries.c, selection.only([id])
    its_key = (keys.c.experiment_id == trials.c.experiment_id) & (keys.c.position == c.position) & ~keys.c.is_param
    query = select(keys.c.name, *c["min", "max", "mean", "value", "count"]).select_from(summaries.join(trials))
    rows = selection.conn.execute(query.join(keys, its_key).where(c.trial_id == id, c.mean.is_not(None)))
    statistics = {name: tuple(numbers) for name, *numbers in rows}
    return Identified(load_trials(own)[id], uid, max(steps, default=None), statistics)


def load_trials(selection: Selection) -> dict[int, Trial]:
    """By id, in the order in which they started."""
    query = select(trials, selection.status.label("shown")).where(selection.condition)
    found = selection.conn.execute(query.order_by(trials.c.started_at, trials.c.id)).all()
    selection = replace(
        selection, experiments={row.experiment_id: selection.experiments[row.experiment_id] for row in found}
    )
    last, tagged = by_trial(last_values(selection)), by_trial(tag_values(selection))
    config_of, forked = current_configs(selection), by_trial(fork_values(selection))
    varying = {id: varying_keys(selection.whole(id)) for id in selection.experiments}
    locations = _locations(selection.conn, (row.id for row in found if row.shown == RUNNING))
    errors = _last_errors(selection.conn, (row.id for row in found if row.num_failures))
    ended_badly, loaded = diverged(selection), {}
    for row in found:
        flat = flatten(config_of[row.id])
        loaded[row.id] = Trial(
            name=row.name,
            experiment=selection.experiments[row.experiment_id],
            status=row.shown,
            config=config_of[row.id],
            last_result=last[row.id],
            logdir=row.logdir,
            last_step=row.last_step,
            trial_id=row.source_id or row.name,
            tags=tagged[row.id],
            location=locations.get(row.id),
            evaluated_params={key: flat[key] for key in varying[row.experiment_id] if key in flat},
            num_failures=row.num_failures,
            error=errors.get(row.id),
            start_time=row.started_at / 1e6,
            archived=row.archived,
            diverged=row.id in ended_badly,
            **forked[row.id],
        )
    return loaded


def _cell_values(selection: Selection, table: Table, only: Key | None = None) -> ByKey:
    source = f"FROM _rs_trial t CROSS JOIN {table.name} x WHERE x.trial_id = t.id AND {selection.sql('t')}"
    source += f" AND {is_of_key(only)}" if only else ""
    number, is_float = "SELECT t.experiment_id, x.position, t.id, x.value", "(x.type = 'float' AND x.text IS NULL)"
    by_position: defaultdict[tuple[int, int], dict[int, Any]] = defaultdict(dict)
    # Most values are plain floats, and each column that is fetched takes time.
    for batch in dialect.stream(selection.conn, f"{number} {source} AND {is_float}", 10_000):
        for experiment_id, position, trial_id, value in batch:
            by_position[experiment_id, position][trial_id] = value
    for batch in dialect.stream(
        selection.conn, f"{number}, x.text, x.type, x.exact {source} AND NOT {is_float}", 10_000
    ):
        for experiment_id, position, trial_id, value, text, type, exact in batch:
            by_position[experiment_id, position][trial_id] = from_cell(value, text and unescape(text), type, exact)
    by_key: ByKey = {}
    names = all_keys(selection, of_config=table is params) if by_position and not only else {}
    for place, name in (dict.fromkeys(by_position, only.name) if only else names).items():
        if place in by_position:
            by_key.setdefault(name, {}).update(by_position.pop(place))
    return by_key


def by_trial(by_key: ByKey) -> defaultdict[int, dict[str, Any]]:
    found: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for key, values in by_key.items():
        for trial_id, value in values.items():
            found[trial_id][key] = value
    return found


def _locations(conn: Connection, trial_ids: Iterable[int]) -> dict[int, str]:
    c = attempts.c
    query = select(c.trial_id, c.host, c.pid).where(among(c.trial_id, trial_ids), c.ended_at.is_(None), c.kind == "run")
    return {id: f"{host}:{pid}" for id, host, pid in conn.execute(query.order_by(c.number)) if host}


def _last_errors(conn: Connection, trial_ids: Iterable[int]) -> dict[int, str]:
    c = log_entries.c
    latest = select(func.max(c.id)).where(among(c.trial_id, trial_ids), c.kind == "error").group_by(c.trial_id)
    return {
        id: (traceback or message or "").strip().rpartition("\n")[2].strip()
        for id, message, traceback in conn.execute(select(c.trial_id, c.message, c.traceback).where(c.id.in_(latest)))
    }
