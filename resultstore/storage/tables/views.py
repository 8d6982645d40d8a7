"""The view `table_cells`, and the wide view of one key's tables."""

from sqlalchemy import Connection, select

from resultstore.core.cells import escape
from resultstore.db import dialect, relations
from resultstore.storage.models import has_format_0003, settings
from resultstore.storage.names import TABLE_PREFIX, folded, usable_name
from resultstore.storage.rows import fetch
from resultstore.storage.tables import layout, parts, reading
from resultstore.storage.tables.layout import SLOTS

_ROW_AND_ID = f'{parts.PLACE} AS "row", {parts.ID} AS id'
_OURS = ("experiment", "trial", "step", "row", "id")
_MOST_COLUMNS = 200  # Every connection to a SQLite file parses all its views.
_SETTING = "view of table "


def cells(conn: Connection) -> str:
    value = layout.slot("v", "c.position")

    def has(mask: str) -> str:
        return f"((r.{mask} >> (c.position & {SLOTS - 1})) & 1) = 1"

    def source(of_parts: str) -> str:
        return f"""
            FROM ({of_parts}) p CROSS JOIN _rs_sheet_column c CROSS JOIN _rs_sheet_row r
            LEFT JOIN _rs_text x ON x.id = {layout.slot("t", "c.position")}
            WHERE c.sheet_id = p.sheet_id AND r.block = c.position / {SLOTS} AND {parts.IS_ITS_ROW}"""

    selected = f"""
        p.experiment, p.trial, p.step, p.key, {_ROW_AND_ID}, c.name AS column_name, {value} AS value, x.text,
        coalesce(x.type, CASE WHEN {has("ints")} THEN 'int' WHEN {has("bools")} THEN 'bool'
                              WHEN {value} IS NULL THEN 'none' ELSE 'float' END) AS type"""
    return parts.view(conn, selected, source)


def named(conn: Connection) -> dict[str, str]:
    """The name of each key's wide view."""
    stored = conn.execute(select(settings).where(settings.c.name.startswith(_SETTING))) if has_format_0003(conn) else ()
    return {name.removeprefix(_SETTING): view for name, view in stored}


def refresh(conn: Connection, key: str) -> dict[str, str | None]:
    """Create or replace a key's wide view. Returns what stands in its way, by its name."""
    if (view := named(conn).get(key)) is None:
        stem = f"_{key}" if folded(f"{key}_").startswith(b"sqlite_") else key
        view = usable_name(conn, stem, set(map(folded, dialect.relation_names(conn))), "_table")
        dialect.insert_rows(conn, settings, [(escape(_SETTING + key), escape(view))])
    where = f"x.key = {dialect.literal(key)}"
    logged = f"FROM _rs_attachment x JOIN _rs_table s USING (sha256) WHERE x.kind = 'table' AND {where}"
    tables, used = (
        fetch(conn, f"SELECT DISTINCT s.sheet_id, s.kinds {logged} ORDER BY 1"),
        f"SELECT s.sheet_id {logged}",
    )
    sheets = reading.sheets(conn, {sheet for sheet, _ in tables})
    kinds = reading.column_kinds(sheets, tables)
    if all(sheet.id == "id" for sheet in sheets.values() if "id" in sheet.positions):
        kinds.pop("id", None)
    selected, positions, taken = f"p.experiment, p.trial, p.step, {_ROW_AND_ID}", "", set(map(folded, _OURS))
    for number, name in enumerate(list(kinds)[:_MOST_COLUMNS]):
        heading = usable_name(conn, TABLE_PREFIX + name if name in _OURS else name, taken)
        taken.add(folded(heading))
        selected += f", {layout.typed_cell(conn, f'c.c{number}', kinds[name])} AS {dialect.quote(heading)}"
        positions += f", max(CASE WHEN name = {dialect.literal(name)} THEN position END) AS c{number}"

    def source(of_parts: str) -> str:
        return f"""
            FROM ({of_parts}) p
            CROSS JOIN (SELECT sheet_id{positions} FROM _rs_sheet_column WHERE sheet_id IN ({used}) GROUP BY sheet_id) c
            CROSS JOIN _rs_sheet_row r WHERE c.sheet_id = p.sheet_id AND r.block = 0 AND {parts.IS_ITS_ROW}"""

    return {view: relations.set_view(conn, view, parts.view(conn, selected, source, where))}
