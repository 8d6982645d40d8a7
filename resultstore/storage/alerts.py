"""SQL for every alert that needs nobody to be watching: those that the tables imply, and those that are recorded."""

import logging

from sqlalchemy import Connection

from resultstore.core.statuses import CRASHED, ENDED_BADLY, ERROR, UNEXPLAINED
from resultstore.db import dialect
from resultstore.storage.conditions import ENDS_BADLY, IS_LOSS, IS_PRUNED
from resultstore.storage.names import OBJECTIVE_TAG

COLUMNS = "key, experiment_id, trial_id, logged_at, kind, level, title, text"
RECORDED = f"SELECT {COLUMNS}, sent_at FROM _rs_alert"
_LEVELS = {logging.ERROR: "ERROR", logging.WARNING: "WARN"}


def level_name(level: int) -> str:
    return next((word for least, word in _LEVELS.items() if level >= least), "INFO")


def implied(conn: Connection) -> str:
    """Those not yet recorded, with `COLUMNS`. What was imported is old news, and raises none."""
    is_crashed = (
        f"(a.status = '{CRASHED}' OR (a.ended_at IS NULL AND {dialect.is_stale(conn, 'a.heartbeat_at + a.skew')}))"
    )
    last_error = (
        "SELECT max(r.id) FROM _rs_remark r WHERE r.trial_id = t.id AND r.kind = 'error' AND r.attempt_id = a.id"
    )
    is_objective = (
        f"EXISTS (SELECT 1 FROM _rs_tag g WHERE g.trial_id = t.id AND g.key = '{OBJECTIVE_TAG}' "
        "AND g.value IN (k.name || ':min', k.name || ':max'))"
    )
    return f"""
        SELECT * FROM (
            SELECT 'alert/' || a.uid || '/' || x.event AS key, CAST(NULL AS BIGINT) AS experiment_id, x.trial_id,
                   x.logged_at, 'alert' AS kind, x.level, x.type AS title, substr(x.message, length(x.type) + 3) AS text
            FROM _rs_trial t CROSS JOIN _rs_remark x JOIN _rs_attempt a ON a.id = x.attempt_id
            WHERE x.trial_id = t.id AND x.kind = 'message' AND x.type IS NOT NULL
            UNION ALL
            SELECT CASE WHEN {is_crashed} THEN 'crash/' || a.uid
                        ELSE 'failure/' || a.uid || '/' || coalesce(x.event, 0) END,
                   NULL, t.id, coalesce(x.logged_at, a.ended_at, a.heartbeat_at),
                   CASE WHEN {is_crashed} THEN 'crash' ELSE 'failure' END, {logging.ERROR},
                   CASE WHEN {is_crashed} THEN 'Crashed' ELSE 'Failed' END,
                   coalesce(CASE WHEN {is_crashed} THEN '' ELSE coalesce(x.type || ': ', '') END || x.message,
                            CASE WHEN {is_crashed} THEN '{UNEXPLAINED[CRASHED]}' ELSE '{UNEXPLAINED[ERROR]}' END)
            FROM _rs_attempt a JOIN _rs_trial t ON t.id = a.trial_id
            LEFT JOIN _rs_remark x ON x.id = CASE WHEN t.num_failures > 0 THEN ({last_error}) END
            WHERE (x.id IS NOT NULL OR a.status = '{ERROR}' OR {is_crashed}) AND a.kind <> 'note'
                  AND a.uid NOT LIKE '00%' AND NOT {IS_PRUNED.format("t")}
            UNION ALL
            SELECT 'divergence/' || t.uid, NULL, t.id, t.updated_at, 'divergence', {logging.ERROR}, 'Diverged',
                   min(k.name) || '{ENDED_BADLY.format("")}'
            FROM _rs_summary x JOIN _rs_trial t ON t.id = x.trial_id
            JOIN _rs_key k ON k.experiment_id = t.experiment_id AND k.is_param = FALSE AND k.position = x.position
            WHERE {ENDS_BADLY} AND ({IS_LOSS} OR {is_objective}) AND t.uid NOT LIKE '00%'
            GROUP BY t.id, t.uid, t.updated_at
        ) found WHERE NOT EXISTS (SELECT 1 FROM _rs_alert known WHERE known.key = found.key)"""


def everything(conn: Connection) -> str:
    """With `COLUMNS` and `sent_at`."""
    return f"{RECORDED} UNION ALL SELECT {COLUMNS}, NULL FROM ({implied(conn)}) implied"


def view(conn: Connection) -> str:
    level = " ".join(f"WHEN x.level >= {least} THEN '{word}'" for least, word in _LEVELS.items())
    return f"""
        SELECT e.name AS experiment, t.name AS trial, {dialect.readable_time(conn, "x.logged_at")} AS logged_at, x.kind,
               CASE {level} ELSE 'INFO' END AS level, x.title, x.text,
               {dialect.readable_time(conn, "x.sent_at")} AS sent_at
        FROM ({everything(conn)}) x LEFT JOIN _rs_trial t ON t.id = x.trial_id
        JOIN _rs_experiment e ON e.id = coalesce(t.experiment_id, x.experiment_id)"""
