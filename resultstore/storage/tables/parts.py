"""The SQL that says which logged parts make up a trial's table, and which of their rows count.

A **part** is what one call logged. The parts at one step form that step's table, except that a result's table replaces
an earlier result's. Where all of a step's parts go on from earlier steps, they lengthen the table that began there.
A row is replaced by one with its id from a later launch, as when an evaluation runs again.
"""

from collections.abc import Callable, Mapping

from sqlalchemy import Connection

from resultstore.core.attachments import MORE_ROWS
from resultstore.storage.models import has_format_0003
from resultstore.storage.tables.layout import rows

ORDER = "moment, attempt, event, position"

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
    stored, joins = "x.attempt AS launch, NULL AS sheet_id, NULL AS first_row, NULL AS num_rows", ""
    if has_format_0003(conn):
        stored = "coalesce(jo.follows, o.follows, 0) AS launch, s.sheet_id, s.first_row, s.num_rows"
        joins = """
            LEFT JOIN _rs_table s ON s.sha256 = x.sha256 AND s.stored = s.size
            LEFT JOIN _rs_opening o ON o.attempt_id = x.attempt_id
            LEFT JOIN _rs_attempt j ON j.uid = o.joins LEFT JOIN _rs_opening jo ON jo.attempt_id = j.id"""
    logged = f"""
        SELECT e.name AS experiment, t.name AS trial, x.key, x.trial_id, x.step, coalesce(x.step, -1) AS moment,
               x.attempt, x.event, x.position, x.seq, x.sha256, x.size, x.media_type = '{MORE_ROWS}' AS goes_on, {stored}
        FROM _rs_experiment e JOIN _rs_trial t ON t.experiment_id = e.id JOIN _rs_attachment x ON x.trial_id = t.id {joins}
        WHERE x.kind = 'table' AND x.sha256 IS NOT NULL AND {is_live_attachment("x")} AND {where}"""
    return f"""
        SELECT * FROM (
            SELECT *, max(CASE WHEN NOT goes_on THEN seq END) OVER (PARTITION BY {_KEY}, moment) AS last_seq,
                   coalesce(max(CASE WHEN NOT goes_on THEN moment END) OVER (PARTITION BY {_KEY} ORDER BY moment), -2) AS since
            FROM ({logged}) logged
        ) part WHERE coalesce(seq >= last_seq, TRUE)"""


def rows_of(parts: str, selected: str, first_block: bool = True) -> str:
    """From `parts` as `p`, with `sheet_id`, `first_row` and `num_rows`, and their rows as `r`."""
    return f"""
        SELECT {selected} FROM ({parts}) p CROSS JOIN {rows.name} r
        WHERE r.sheet_id = p.sheet_id {"AND r.block = 0" if first_block else ""}
              AND r.number >= p.first_row AND r.number < p.first_row + p.num_rows"""


def is_replaced(among: str) -> str:
    """For `rows_of`, where `among` tells the parts apart that cannot replace each other's rows."""
    latest = f"max(p.launch) OVER (PARTITION BY {among}, r.block, r.example)"
    return f"(coalesce(r.example, '') <> '' AND p.launch < {latest})"


def every_row(
    conn: Connection, select: Callable[[str], str], where: str, more: Mapping[str, str], first_block: bool
) -> str:
    """A view's query. `select` gives it from rows that have their part's names, `place`, and `more` of the `part`."""
    at_step = f"(PARTITION BY {_KEY}, moment)"
    parts = f"""
        SELECT *, sum(num_rows) OVER (PARTITION BY {_KEY}, since ORDER BY {ORDER} ROWS UNBOUNDED PRECEDING) AS stop,
               min(launch) OVER {at_step} < max(launch) OVER {at_step} AS ran_again
               {"".join(f", {sql} AS {name}" for name, sql in more.items())}
        FROM ({current(conn, where)}) part"""
    place = "CAST(p.stop - p.num_rows + r.number - p.first_row AS bigint) AS place"
    selected = f"p.experiment, p.trial, p.key, p.step, {place}, r.*" + "".join(f", p.{name}" for name in more)
    plain = rows_of(f"SELECT * FROM ({parts}) part WHERE NOT ran_again", selected, first_block)
    selected += f", {is_replaced('p.experiment, p.trial, p.key, p.step')} AS replaced"
    again = rows_of(f"SELECT * FROM ({parts}) part WHERE ran_again", selected, first_block)
    # DISTINCT removes nothing. It makes SQLite index the rows under a join, which would else take quadratic time.
    return f"SELECT {select(plain)} UNION ALL SELECT DISTINCT {select(f'SELECT * FROM ({again}) r WHERE NOT replaced')}"
