"""The two views of an experiment that have a column for each key."""

from collections.abc import Collection
from contextlib import nullcontext
from typing import Any

from sqlalchemy import Connection, select, update

from resultstore.core.cells import BOOL, FLOAT, NUMERIC, TEXT, unescape
from resultstore.db import dialect, relations
from resultstore.storage.models import experiments, keys, tags, trials
from resultstore.storage.names import TAG_PREFIX, folded, usable_name
from resultstore.storage.packed import SLOTS
from resultstore.storage.views import problems, typed_value

# Every connection to a SQLite file parses all its views, so only this many experiments get views automatically.
AUTOMATIC_EXPERIMENTS = 50

_TAG_COLUMNS = 50  # What fits beside `max_columns` keys.
_TRIALS = "_rs_trial t JOIN _rs_experiment e ON e.id = t.experiment_id"


def max_columns(conn: Connection) -> int:
    """Whole blocks within SQLite's 2,000 columns and 64 joined tables, and PostgreSQL's 1,600 columns."""
    return SLOTS * (60 if dialect.is_sqlite(conn) else 48)


def trial_column(conn: Connection, is_param: bool, position: int | str, kinds: int) -> str:
    """A config value, or a key's last value, of the trial `t`."""
    table = "_rs_param" if is_param else "_rs_summary"
    text = "CASE WHEN x.type <> 'float' THEN x.text END"
    if not kinds & NUMERIC:
        value = text
    elif is_param and kinds & TEXT:
        number = typed_value(conn, "x") if dialect.is_sqlite(conn) else "CAST(x.value AS text)"
        value = f"coalesce({number}, {text})"
    elif kinds & NUMERIC == BOOL and not dialect.is_sqlite(conn):
        value = "x.value <> 0"
    else:
        value = "x.value" if kinds & FLOAT else typed_value(conn, "x")
    return f"(SELECT {value} FROM {table} x WHERE x.trial_id = t.id AND x.position = {position})"


def tag_column(key: str) -> str:
    """A tag of the trial `t`."""
    return f"(SELECT x.value FROM _rs_tag x WHERE x.trial_id = t.id AND x.key = {dialect.literal(key)})"


def refresh(conn: Connection, experiment_id: int, brief: bool = False) -> list[str]:
    """Create or replace an experiment's wide views, and return what stands in the way of either.

    With `brief`, raise rather than wait for their readers.
    """
    where = experiments.c.id == experiment_id
    experiment = conn.execute(select(experiments).where(where)).first()
    if experiment is None:
        return []
    names = (
        (experiment.progress_view, experiment.trials_view)
        if experiment.progress_view
        else _free_names(conn, experiment.name)
    )
    shown = sorted(
        dialect.fetch_at_once(
            conn,
            select(keys.c.is_param, keys.c.position, keys.c.kinds, keys.c.column_name).where(
                keys.c.experiment_id == experiment_id, keys.c.position < max_columns(conn)
            ),
        ),
        key=lambda key: (not key[0], key[1]),
    )
    progress = _progress(conn, experiment_id, [key for key in shown if not key[0]])
    columns = _trial_columns(conn, experiment_id, shown[: max_columns(conn)])

    def trials_query(first: list[str]) -> str:
        ordered = {name: columns.get(name, "CAST(NULL AS text)") for name in first} | columns
        selected = ", ".join(f"{value} AS {dialect.quote(name)}" for name, value in ordered.items())
        return f"SELECT {selected} FROM {_TRIALS} WHERE e.id = {experiment_id}"

    with dialect.brief_lock_waits(conn) if brief else nullcontext():
        refusals = {
            names[0]: relations.set_view(conn, names[0], progress),
            names[1]: relations.set_view(conn, names[1], trials_query([]), trials_query),
        }
    revision = experiment.view_revision if any(refusals.values()) else experiment.key_revision
    conn.execute(
        update(experiments).where(where).values(progress_view=names[0], trials_view=names[1], view_revision=revision)
    )
    return problems(refusals)


def drop(conn: Connection, experiment_id: int) -> None:
    query = select(experiments.c.progress_view, experiments.c.trials_view).where(experiments.c.id == experiment_id)
    for name in filter(None, conn.execute(query).one()):
        relations.drop_view(conn, name)


def rename(conn: Connection, experiment_id: int) -> None:
    """Name the views after the name that their experiment has now."""
    where = experiments.c.id == experiment_id
    name, *old = conn.execute(select(*experiments.c["name", "progress_view", "trials_view"]).where(where)).one()
    if all(old):
        new = _free_names(conn, name, but=old)
        for before, after in zip(old, new, strict=True):
            if before != after:
                relations.rename_view(conn, before, after)
        conn.execute(update(experiments).where(where).values(progress_view=new[0], trials_view=new[1]))
        if dialect.is_sqlite(conn):
            refresh(conn, experiment_id)


def _free_names(conn: Connection, stem: str, but: Collection[str] = ()) -> tuple[str, str]:
    taken = {folded(name) for name in dialect.relation_names(conn) if name not in but}
    if dialect.is_sqlite(conn) and folded(stem + "_").startswith(b"sqlite_"):
        stem = "_" + stem
    return usable_name(conn, stem, taken, "_progress"), usable_name(conn, stem, taken, "_trials")


def refresh_all(conn: Connection) -> None:
    wanted = select(experiments.c.id).where(experiments.c.view_revision.is_not(None))
    for experiment_id in conn.scalars(wanted).all():
        refresh(conn, experiment_id)


def _progress(conn: Connection, experiment_id: int, shown: list[list[Any]]) -> str:
    columns = ["e.name AS experiment", "t.name AS trial", "r0.attempt", "r0.seq", "r0.step"]
    columns.append(f"{dialect.readable_time(conn, '(t.epoch + r0.elapsed)')} AS logged_at")
    blocks = set()
    for _, position, kinds, name in shown:
        block, slot = divmod(position, SLOTS)
        value = f"r{block}.v{slot}"
        if kinds & NUMERIC or not kinds:
            blocks.add(block)
            # In PostgreSQL a view can lag behind its keys, when a cast would hide a new fraction.
            if dialect.is_sqlite(conn) and not kinds & FLOAT:
                value = f"CAST({value} AS INTEGER)"
        else:
            value = (
                "(SELECT x.text FROM _rs_aside x WHERE x.trial_id = t.id AND x.step = r0.step "
                f"AND x.seq = r0.seq AND x.position = {position})"
            )
        columns.append(f"{value} AS {dialect.quote(unescape(name))}")
    joins = "".join(
        f" LEFT JOIN _rs_row r{n} ON r{n}.trial_id = t.id AND r{n}.block = {n} "
        f"AND r{n}.step = r0.step AND r{n}.seq = r0.seq"
        for n in sorted(blocks - {0})
    )
    return (
        f"SELECT {', '.join(columns)} FROM {_TRIALS} JOIN _rs_row r0 ON r0.trial_id = t.id AND r0.block = 0"
        f"{joins} WHERE e.id = {experiment_id} AND NOT r0.superseded"
    )


def _trial_columns(conn: Connection, experiment_id: int, shown: list[list[Any]]) -> dict[str, str]:
    columns = {"experiment": "e.name", "trial": "t.name", "status": dialect.trial_status(conn, "t")}
    for is_param, position, kinds, name in shown:
        columns[unescape(name)] = trial_column(conn, is_param, position, kinds)
    # These come last, and give way to a key of the same name.
    further = {"started_at": dialect.readable_time(conn, "t.started_at"), "archived": "t.archived"}
    tagged = select(tags.c.key).join(trials).where(trials.c.experiment_id == experiment_id).distinct()
    for key in sorted(conn.scalars(tagged))[:_TAG_COLUMNS]:
        further[TAG_PREFIX + key] = tag_column(key)
    taken = set(map(folded, columns))
    for wanted, value in further.items():
        columns[name := usable_name(conn, wanted, taken)] = value
        taken.add(folded(name))
    return columns
