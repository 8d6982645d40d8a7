"""Delete the rows and texts that no trial has any more."""

from collections import defaultdict

from sqlalchemy import Connection, delete, exists, select

from resultstore.db import dialect
from resultstore.storage.models import attachments
from resultstore.storage.rows import among, fetch, id_list
from resultstore.storage.tables import chunks, layout
from resultstore.storage.tables.layout import SLOTS, Range, columns, rows, sheets, tables


def free_unused(conn: Connection) -> None:
    unused = ~exists().where(attachments.c.sha256 == tables.c.sha256)
    touched = set(conn.scalars(select(tables.c.sheet_id).where(unused)))
    if not touched:
        return
    conn.execute(delete(tables).where(unused))
    kept = defaultdict(list)
    sql = f"SELECT sheet_id, first_row, first_row + num_rows FROM _rs_table WHERE sheet_id IN {id_list(touched)}"
    for sheet, first, stop in fetch(conn, f"{sql} ORDER BY 1, 2"):
        kept[sheet].append((first, stop))
    for column in (rows.c.sheet_id, layout.chunks.c.sheet_id, columns.c.sheet_id, sheets.c.id):
        conn.execute(delete(column.table).where(among(column, touched - kept.keys())))
    for sheet, ranges in kept.items():
        end = 0
        for first, stop in (*ranges, (2**62, 0)):
            if first > end:
                conn.execute(delete(rows).where(rows.c.sheet_id == sheet, rows.c.number.between(end, first - 1)))
                for position in conn.scalars(select(columns.c.position).where(columns.c.sheet_id == sheet)).all():
                    chunks.erase(conn, Range(sheet, end, first), position)
            end = max(end, stop)
    used = " ".join(f"EXCEPT SELECT t{slot} FROM {rows.name} WHERE t{slot} IS NOT NULL" for slot in range(SLOTS))
    dialect.run(conn, f"DELETE FROM _rs_text WHERE id IN (SELECT id FROM _rs_text {used})")
    dialect.run(conn, "DELETE FROM _rs_text_content WHERE NOT EXISTS (SELECT 1 FROM _rs_text x WHERE x.id = text_id)")
