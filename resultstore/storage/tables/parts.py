"""The SQL that says which logged parts make up a trial's table, and which of their rows count.

A **part** is what one call logged. The parts at one step form that step's table, except that a result's table replaces
an earlier result's. Where all of a step's parts go on from earlier steps, they lengthen the table that began there.
A row is replaced by one with its id from a later launch, as when an evaluation runs again.
"""

from collections.abc import Callable

from sqlalchemy import Connection

from resultstore.core.attachments import MORE_ROWS
from resultstore.db import dialect
from resultstore.storage.models import has_format_0003
from resultstore.storage.tables.layout import rows

ORDER = "moment, attempt, event, position"
IS_ITS_ROW = "r.sheet_id = p.sheet_id AND r.number >= p.first_row AND r.number < p.first_row + p.num_rows"
PLACE = "CAST(p.place + r.number - p.first_row AS bigint)"
ID = f"CAST(nullif(coalesce(r.example, CAST({PLACE} AS text)), '') AS text)"

_KEY = "experiment, trial, key"


def is_live_attachment(x: str) -> str:
    return (
        f"NOT {x}.superseded AND NOT EXISTS (SELECT 1 FROM _rs_row r WHERE r.trial_id = {x}.trial_id AND r.block = 0 "
        f"AND r.step = {x}.step AND r.seq = {x}.seq AND r.superseded)"
    )


def current(conn: Connection, where: str = "TRUE") -> str:
    """The parts that nothing has replaced. `since` is the moment at which a part's table began.

    `where` is on the trial `t` and the attachment `x`. A part that has no rows yet has no `sheet_id`.
    """
    stored, joins = "x.attempt AS launch, NULL AS sheet_id, NULL AS first_row, NULL AS num_rows, NULL AS kinds", ""
    if has_format_0003(conn):
        launch = "CASE WHEN o.if_exists IS NULL THEN x.attempt - 1 ELSE coalesce(jo.follows, o.follows) END"
        stored = f"{launch} AS launch, s.sheet_id, s.first_row, s.num_rows, s.kinds"
        joins = """
            LEFT JOIN _rs_table s ON s.sha256 = x.sha256 AND s.stored = s.size
            LEFT JOIN _rs_opening o ON o.attempt_id = x.attempt_id
            LEFT JOIN _rs_attempt j ON j.uid = o.joins LEFT JOIN _rs_opening jo ON jo.attempt_id = j.id"""
    logged = f"""
        SELECT e.name AS experiment, t.name AS trial, x.key, x.trial_id, x.step, coalesce(x.step, -1) AS moment,
               x.attempt, x.event, x.position, x.seq, x.sha256, x.size, x.media_type <> '{MORE_ROWS}' AS begins,
               {stored}
        FROM _rs_experiment e JOIN _rs_trial t ON t.experiment_id = e.id
        JOIN _rs_attachment x ON x.trial_id = t.id {joins}
        WHERE x.kind = 'table' AND x.sha256 IS NOT NULL AND {is_live_attachment("x")} AND {where}"""
    return f"""
        SELECT * FROM (
            SELECT *, max(CASE WHEN begins THEN seq END) OVER (PARTITION BY {_KEY}, moment) AS last_seq,
                   max(CASE WHEN begins THEN moment ELSE -2 END) OVER (PARTITION BY {_KEY} ORDER BY moment) AS since
            FROM ({logged}) logged
        ) part WHERE coalesce(seq >= last_seq, TRUE)"""


def rows_of(parts: str, selected: str) -> str:
    """From `parts` as `p`, which have `sheet_id`, `first_row` and `num_rows`, and their rows' first blocks as `r`."""
    return f"SELECT {selected} FROM ({parts}) p CROSS JOIN {rows.name} r WHERE r.block = 0 AND {IS_ITS_ROW}"


def is_replaced(among: str) -> str:
    """For `rows_of`. Rows replace each other only where their parts agree in `among`."""
    latest = f"max(p.launch) OVER (PARTITION BY {among}, r.example)"
    return f"(coalesce(r.example, '') <> '' AND p.launch < {latest})"


def view(conn: Connection, selected: str, source: Callable[[str], str], where: str = "TRUE") -> str:
    """A query on every row that counts. `source` gives its FROM and WHERE, from a query of parts with a `place`."""
    at_step, names = f"(PARTITION BY {_KEY}, moment)", "experiment, trial, key, step"
    parts = f"""
        SELECT *, min(launch) OVER {at_step} < max(launch) OVER {at_step} AS ran_again,
               sum(num_rows) OVER (PARTITION BY {_KEY}, since ORDER BY {ORDER} ROWS UNBOUNDED PRECEDING)
               - num_rows AS place
        FROM ({current(conn, where)}) part"""
    plain = f"SELECT * FROM ({parts}) part WHERE NOT ran_again"
    # Where some rows may be replaced, each of the others stands as a part of its own.
    single = rows_of(
        f"SELECT * FROM ({parts}) part WHERE ran_again",
        f"{names}, r.sheet_id, r.number AS first_row, 1 AS num_rows, {PLACE} AS place, "
        f"{is_replaced(names)} AS replaced",
    )
    # SQLite would join two such views in quadratic time. It indexes one if it cannot flatten it, which DISTINCT sees
    # to, and expects many rows of it, as it does of a product whose limit it does not know. Neither changes any row.
    product = ", ".join(f"{rows.name} r{number}" for number in range(4))
    many = f", (SELECT 1 FROM {product} LIMIT (SELECT 1)) many" if dialect.is_sqlite(conn) else ""
    kept = f"SELECT r.* FROM ({single}) r{many} WHERE NOT replaced"
    return f"SELECT {selected} {source(plain)} UNION ALL SELECT DISTINCT {selected} {source(kept)}"
