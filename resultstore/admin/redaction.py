"""Remove from a store the secrets that it holds, and every old page that had them."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Table, select, update

from resultstore.core.cells import config_digest, escape, from_cell, from_json, to_cell
from resultstore.core.masking import Masker
from resultstore.core.packing import pack, unpack
from resultstore.db import dialect
from resultstore.db.database import Database, store_timeout
from resultstore.journal.events import Configured
from resultstore.journal.secrets import masked_correction, masked_event, masked_import_state
from resultstore.query.secrets import masker_for
from resultstore.storage import contents, models, wide
from resultstore.storage.models import trials
from resultstore.storage.names import CODE_PREFIX, CONFIG_PREFIX
from resultstore.storage.rows import key_names

_ROWS_IN_A_TRANSACTION = 1000
_TABLES = (
    *(models.experiments, models.saved_views, models.attempts, models.configs, models.params, models.param_changes),
    *(models.tags, models.edits, models.sources, models.log_entries, models.contents),
    *(models.openings, models.attempt_tags, models.alerts, models.config_groups),
)


class _Change(NamedTuple):
    table: Table
    row: Row[Any]
    values: dict[str, Any]


def redact(database: Database) -> int:
    """Returns how many stored values were masked. Safe to interrupt and repeat, and while jobs write."""
    changed = Counter[str]()
    with database.read() as conn:
        found = conn.execute(select(trials.c.id, trials.c.experiment_id)).all()
        shared = list(_shared_changes(conn))
    changed += _write(database, shared)
    for trial_id, experiment_id in found:
        with database.read() as conn:
            changes = list(_trial_changes(conn, trial_id, experiment_id))
        changed += _write(database, changes)
    with database.write(store_timeout()) as conn:
        contents.free_unused(conn)
        if changed[models.tags.name]:  # A tag's key is the name of a column.
            wide.refresh_all(conn)
        tables = [table.name for table in _TABLES if dialect.has_table(conn, table.name)]
    # Also when nothing was masked now: an earlier call may have been cut short.
    database.erase_old_rows(tables, store_timeout())
    return changed.total()


def _changes(conn: Connection, table: Table, masked: Callable[[Any], dict[str, Any]], *where: Any) -> Iterator[_Change]:
    columns = (column for column in table.c if column is not models.attachments.c.stamp)  # Format 0002 lacks it.
    query = select(*columns).where(*where).order_by(*table.primary_key)
    for row in conn.execute(query, execution_options={"yield_per": 1000}):
        if values := {name: value for name, value in masked(row).items() if value != getattr(row, name, None)}:
            yield _Change(table, row, values)


def _shared_changes(conn: Connection) -> Iterator[_Change]:
    masker = Masker()

    def driver(row: Any) -> dict[str, Any]:
        return {"driver": row.driver and json.dumps(masker.config(json.loads(row.driver)), ensure_ascii=False)}

    yield from _changes(conn, models.experiments, driver)
    yield from _changes(conn, models.saved_views, lambda row: {"state": masker.text(row.state)})


def _trial_changes(conn: Connection, trial_id: int, experiment_id: int) -> Iterator[_Change]:
    """The configs, tags and commands come last: after an interruption, they still tell what to look for."""
    masker = masker_for(conn, trials.c.id == trial_id)
    names = key_names(conn, experiment_id, is_param=True)

    def config(row: Any) -> dict[str, Any]:
        masked = masker.config(stored := from_json(row.json, row.exact))
        _, text, _, exact = to_cell(masked)
        return {} if masked is stored else {"json": text, "exact": exact, "digest": config_digest(masked)}

    def param(row: Any) -> dict[str, Any]:
        if row.type == "removed":
            return {}
        stored = from_cell(row.value, row.text, row.type, getattr(row, "exact", None))
        masked = masker.value(stored, names[row.position])
        cell = {} if masked is stored or masked == stored else to_cell(masked)._asdict()
        return {name: part for name, part in cell.items() if name in row._fields}

    def entry(row: Any) -> dict[str, Any]:
        if row.kind == "console":
            return {"message": masker.lines([row.message])[0]}
        return {name: (text := getattr(row, name)) and masker.text(text) for name in ("traceback", "message", "type")}

    def tag(row: Any) -> dict[str, Any]:
        ((key, value),) = masker.tags({row.key: row.value}).items()
        return {"key": key, "value": value}

    def edit(row: Any) -> dict[str, Any]:
        is_correction = row.field.startswith(CONFIG_PREFIX)
        return {"value": pack(masked_correction(row.field, unpack(row.value), masker))} if is_correction else {}

    def opening(row: Any) -> dict[str, Any]:
        request, later = row.request, row.later_config
        if request and isinstance(request.get("config"), dict):
            request = request | {"config": masker.config(request["config"])}
        later = later and [[seq, *masked_event(Configured(*fields), masker)] for seq, *fields in later]
        return {"request": request, "later_config": later}

    def code(row: Any) -> dict[str, Any]:
        stored = contents.read(conn, row.sha256)
        if stored is None or (data := masker.code(stored, row.key)) == stored:
            return {}
        return {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data), "data": data}

    def of(table: Table, masked: Callable[[Any], dict[str, Any]], *where: Any) -> Iterator[_Change]:
        return _changes(conn, table, masked, table.c.trial_id == trial_id, *where)

    configs = list(of(models.configs, config))  # First, for the secrets in URLs and in objects' texts.
    yield from of(models.log_entries, entry, models.log_entries.c.kind.in_(("error", "message", "console")))
    c = models.attachments.c
    yield from of(models.attachments, code, c.key.startswith(CODE_PREFIX), c.seq.is_(None), c.sha256.is_not(None))
    yield from of(models.sources, lambda row: {"state": masked_import_state(row.state, masker)})
    yield from of(models.edits, edit)
    if models.has_format_0003(conn):
        its_attempts = select(models.attempts.c.id).where(models.attempts.c.trial_id == trial_id)
        yield from _changes(conn, models.openings, opening, models.openings.c.attempt_id.in_(its_attempts))
        yield from of(models.attempt_tags, tag)
        yield from of(models.alerts, lambda row: {"title": masker.text(row.title), "text": masker.text(row.text)})
    yield from configs
    yield from of(models.params, param)
    yield from of(models.param_changes, param)
    yield from of(models.tags, tag)
    yield from of(models.attempts, lambda row: {"command": row.command and masker.command(row.command)})


def _write(database: Database, changes: list[_Change]) -> Counter[str]:
    for start in range(0, len(changes), _ROWS_IN_A_TRANSACTION):
        with database.write(store_timeout()) as conn:
            for change in changes[start : start + _ROWS_IN_A_TRANSACTION]:
                _apply(conn, *change)
    return Counter(change.table.name for change in changes)


def _apply(conn: Connection, table: Table, row: Row[Any], values: dict[str, Any]) -> None:
    """Update the row, unless it has changed since it was read."""
    if data := values.pop("data", None):
        dialect.insert_rows(conn, models.contents, [(values["sha256"], data)], replace=True)
    if table is models.params and models.has_format_0003(conn):  # Its digest is of the secret.
        conn.execute(models.config_groups.delete().where(models.config_groups.c.trial_id == row.trial_id))
    same = [column == getattr(row, column.name) for column in table.primary_key]
    same += [table.c[name].is_not_distinct_from(getattr(row, name)) for name in values]
    if table in (models.tags, models.attempt_tags) and "key" in values:  # Two keys may be masked to one.
        conn.execute(table.delete().where(*same))
        masked = [escape(part) if type(part) is str else part for part in (row._asdict() | values).values()]
        dialect.insert_rows(conn, table, [masked], replace=True)
    else:
        conn.execute(update(table).where(*same).values(values))
