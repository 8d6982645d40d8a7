"""The public views that every store has."""

from sqlalchemy import Connection

from resultstore.core.statuses import TRAINING
from resultstore.db import dialect, relations
from resultstore.storage import alerts
from resultstore.storage.models import has_format_0003
from resultstore.storage.names import CONFIG_PREFIX, FORK_STEP, PARENT
from resultstore.storage.packed import SLOTS
from resultstore.storage.tables import views as table_views
from resultstore.storage.tables.parts import is_live_attachment

_NAMES = "e.name AS experiment, t.name AS trial"
_TRIALS = "_rs_experiment e JOIN _rs_trial t ON t.experiment_id = e.id"


def slot_bit(mask: str, position: str) -> str:
    return f"(({mask} >> ({position} & {SLOTS - 1})) & 1) = 1"


def slot_value(row: str, position: str) -> str:
    cases = " ".join(f"WHEN {slot} THEN {row}.v{slot}" for slot in range(SLOTS))
    return f"CASE {position} & {SLOTS - 1} {cases} END"


def typed_value(conn: Connection, cell: str) -> str:
    """A cell's number. In SQLite an integer is one, so that a batch size reads 32 and not 32.0."""
    if not dialect.is_sqlite(conn):
        return f"{cell}.value"
    whole = f"{cell}.type IN ('int', 'bool') AND {cell}.text IS NULL"
    return f"CASE WHEN {whole} THEN CAST({cell}.value AS INTEGER) ELSE {cell}.value END"


def fork_columns(conn: Connection) -> dict[str, str]:
    """SQL on the trial `t`. A parent that the store lacks has the name that its fork gave."""
    if not has_format_0003(conn):
        return {PARENT: "CAST(NULL AS TEXT)", FORK_STEP: "CAST(NULL AS BIGINT)"}
    parent = "LEFT JOIN _rs_attempt pa ON pa.uid = f.parent_attempt LEFT JOIN _rs_trial p ON p.id = pa.trial_id"
    return {
        PARENT: f"(SELECT coalesce(p.name, f.parent_name) FROM _rs_fork f {parent} WHERE f.trial_id = t.id)",
        FORK_STEP: "(SELECT f.step FROM _rs_fork f WHERE f.trial_id = t.id)",
    }


def definitions(conn: Connection) -> dict[str, str]:
    def time(column: str, name: str = "") -> str:
        return f"{dialect.readable_time(conn, column)} AS {name or column.split('.')[1]}"

    def keyed(table: str, is_param: bool) -> str:
        return (
            f"{_TRIALS} JOIN {table} x ON x.trial_id = t.id JOIN _rs_key k ON k.experiment_id = e.id "
            f"AND k.is_param = {'TRUE' if is_param else 'FALSE'} AND k.position = x.position"
        )

    param = f"{_NAMES}, k.name AS key, {typed_value(conn, 'x')} AS value, x.text, x.type"
    log_entries = f"{_TRIALS} JOIN _rs_remark x ON x.trial_id = t.id"
    attached = f"{_TRIALS} JOIN _rs_attachment x ON x.trial_id = t.id"
    is_live = is_live_attachment("x")
    sample, histogram = (
        "CASE WHEN x.kind = 'system' THEN x.message END",
        "CASE WHEN x.kind = 'histogram' THEN c.data END",
    )
    if dialect.is_sqlite(conn):
        samples, histogram, count = f"json_each({sample})", f"CAST({histogram} AS TEXT)", "j.value"
        bins = f"json_each({histogram}, '$.counts') j"
    else:
        samples, count = f"json_each_text(CAST({sample} AS json))", "CAST(j.value AS double precision)"
        histogram = f"CAST(convert_from({histogram}, 'UTF8') AS jsonb)"
        bins = f"{histogram} h CROSS JOIN jsonb_array_elements_text(h -> 'counts') WITH ORDINALITY j (value, place)"

    forks = ", ".join(f"{sql} AS {name}" for name, sql in fork_columns(conn).items())
    role = "(SELECT o.role FROM _rs_opening o WHERE o.attempt_id = a.id)" if has_format_0003(conn) else "NULL"

    def edge(offset: int) -> str:
        if dialect.is_sqlite(conn):
            return f"CAST(json_extract({histogram}, '$.edges[' || (j.key + {offset}) || ']') AS REAL)"
        return f"CAST(h -> 'edges' ->> CAST(j.place + {offset - 1} AS integer) AS double precision)"

    return {
        "experiments": f"""
            SELECT e.name AS experiment, count(t.id) AS num_trials,
                   {time("min(t.started_at)", "started_at")}, {time("max(t.updated_at)", "updated_at")},
                   e.progress_view, e.trials_view
            FROM _rs_experiment e LEFT JOIN _rs_trial t ON t.experiment_id = e.id
            GROUP BY e.name, e.progress_view, e.trials_view""",
        "trials": f"""
            SELECT {_NAMES}, {dialect.trial_status(conn, "t")} AS status,
                   {time("t.started_at")}, {time("t.updated_at")},
                   t.num_results, t.last_step, t.num_failures, t.logdir, c.json AS config, t.archived, {forks}
            FROM {_TRIALS} LEFT JOIN _rs_config c ON c.trial_id = t.id AND c.number = t.config_number""",
        "attempts": f"""
            SELECT {_NAMES}, a.number AS attempt,
                   CASE WHEN a.ended_at IS NULL AND {dialect.is_stale(conn, "a.heartbeat_at")}
                        THEN 'CRASHED' ELSE a.status END AS status,
                   a.ended_by, {time("a.started_at")}, {time("a.heartbeat_at")}, {time("a.ended_at")},
                   a.resume_from, a.host, a.pid, a.rank, a.command, a.cwd, a.git_commit, a.git_dirty, a.job_id,
                   coalesce({role}, '{TRAINING}') AS role
            FROM {_TRIALS} JOIN _rs_attempt a ON a.trial_id = t.id
            WHERE a.kind <> 'note'""",
        "params": f"SELECT {param} FROM {keyed('_rs_param', True)}",
        "param_history": f"SELECT {param}, x.from_step FROM {keyed('_rs_param_change', True)}",
        "tags": f"""
            SELECT {_NAMES}, x.key, x.value
            FROM {_TRIALS} JOIN _rs_tag x ON x.trial_id = t.id
            WHERE x.value IS NOT NULL""",
        # One SELECT: as a UNION ALL of numbers and text, SQLite would materialise it under a join.
        # CROSS JOIN makes SQLite choose the trials and keys before it reads any row.
        "metrics": f"""
            SELECT {_NAMES}, r.attempt, r.seq, r.step, {time("(t.epoch + r.elapsed)", "logged_at")}, k.name AS key,
                   {slot_value("r", "k.position")} AS value, x.text,
                   CASE WHEN x.type IS NOT NULL THEN x.type
                        WHEN {slot_bit("r.ints", "k.position")} THEN 'int'
                        WHEN {slot_bit("r.bools", "k.position")} THEN 'bool' ELSE 'float' END AS type
            FROM {_TRIALS}
            JOIN _rs_key k ON k.experiment_id = e.id AND k.is_param = FALSE
            CROSS JOIN _rs_row r
            LEFT JOIN _rs_aside x ON {slot_bit("r.aside", "k.position")} AND x.trial_id = r.trial_id
                 AND x.step = r.step AND x.seq = r.seq AND x.position = k.position
            WHERE r.trial_id = t.id AND r.block = k.position / {SLOTS}
                  AND {slot_bit("r.present", "k.position")} AND NOT r.superseded""",
        "summaries": f"""
            SELECT {_NAMES}, k.name AS key, x.count, x.value AS last, x.last_step,
                   x.min, x.min_step, x.max, x.max_step, x.mean
            FROM {keyed("_rs_summary", False)}
            WHERE x.has_numbers""",
        "keys": f"""
            SELECT e.name AS experiment,
                   CASE WHEN k.is_param THEN '{CONFIG_PREFIX}' || k.name ELSE k.name END AS key, k.column_name
            FROM _rs_experiment e JOIN _rs_key k ON k.experiment_id = e.id
            WHERE NOT k.is_param OR k.column_name <> '{CONFIG_PREFIX}' || k.name""",
        "errors": f"""
            SELECT {_NAMES}, x.attempt, x.step, {time("x.logged_at")}, x.type, x.message, x.traceback
            FROM {log_entries} WHERE x.kind = 'error'""",
        "messages": f"""
            SELECT {_NAMES}, x.step, {time("x.logged_at")}, x.level, x.message
            FROM {log_entries} WHERE x.kind = 'message'""",
        "attachments": f"""
            SELECT {_NAMES}, x.attempt, x.step, {time("x.logged_at")}, x.key, x.position, x.kind, x.caption,
                   x.media_type, x.size, x.sha256, x.path
            FROM {attached} WHERE {is_live}""",
        "contents": "SELECT sha256, data FROM _rs_content",
        "histograms": f"""
            SELECT {_NAMES}, x.step, x.key, {edge(0)} AS low, {edge(1)} AS high, {count} AS count
            FROM {attached} JOIN _rs_content c ON c.sha256 = x.sha256 CROSS JOIN {bins}
            WHERE x.kind = 'histogram' AND {is_live}""",
        "system": f"""
            SELECT {_NAMES}, x.attempt, {time("x.logged_at")}, j.key, CAST(j.value AS double precision) AS value
            FROM {log_entries} CROSS JOIN {samples} j WHERE x.kind = 'system'""",
        "console": f"""
            SELECT {_NAMES}, x.attempt, {time("x.logged_at")}, x.type AS stream, x.message AS line
            FROM {log_entries} WHERE x.kind = 'console'""",
    } | ({"table_cells": table_views.cells(conn), "alerts": alerts.view(conn)} if has_format_0003(conn) else {})


def create_all(conn: Connection) -> list[str]:
    """Create or replace each view. Returns what stands in the way of any."""
    refusals = {name: relations.set_view(conn, name, " ".join(sql.split())) for name, sql in definitions(conn).items()}
    for key in table_views.named(conn):
        refusals |= table_views.refresh(conn, key)
    return problems(refusals)


def problems(refusals: dict[str, str | None]) -> list[str]:
    return [
        f"The view {name!r} cannot be brought up to date: {reason}, then run `resultstore views`."
        for name, reason in refusals.items()
        if reason
    ]
