"""The private tables that hold logged tables, and the SQL for one cell.

A **sheet** has the rows of tables with the same columns, packed as results are: 16 columns to a block. A slot has a
number in `v` and, where that does not say it all, the id of a text in `t`. A logged table is a range of a sheet's rows,
known by its SHA-256. Rows that are added to it, and a table that starts with all of its rows, lengthen that sheet.
"""

import base64
import hashlib
from typing import NamedTuple

from sqlalchemy import Column, Connection, Double, ForeignKey, Index, Integer, LargeBinary, Table, Text

from resultstore.core.cells import BOOL, FLOAT, NUMERIC, TEXT
from resultstore.db import dialect
from resultstore.storage.models import CLUSTERED, ID, Base

SLOTS = 16
# A text is stored once for each stretch of this many rows. The index of digests then grows in one place at a time,
# and a long table costs no more for each row than a short one.
STRETCH_BITS = 16

sheets = Table(
    "_rs_sheet",
    Base.metadata,
    Column("id", ID, primary_key=True, autoincrement=False),
    Column("header", Text, nullable=False),  # How the JSON of its tables starts.
    Column("num_rows", ID, nullable=False),
)
columns = Table(
    "_rs_sheet_column",
    Base.metadata,
    Column("sheet_id", ID, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),  # Numbered where the table has it twice.
    **CLUSTERED,
)
rows = Table(
    "_rs_sheet_row",
    Base.metadata,
    Column("sheet_id", ID, primary_key=True, autoincrement=False),
    Column("block", Integer, primary_key=True, autoincrement=False),
    Column("number", ID, primary_key=True, autoincrement=False),
    Column("example", Text),  # Its id. NULL where the table has none, and empty where only this row has none.
    Column("ints", Integer, nullable=False),
    Column("bools", Integer, nullable=False),
    *(column for slot in range(SLOTS) for column in (Column(f"v{slot}", Double), Column(f"t{slot}", ID))),
    **CLUSTERED,
)
chunks = Table(
    "_rs_sheet_chunk",
    Base.metadata,
    Column("sheet_id", ID, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("first_row", ID, primary_key=True, autoincrement=False),
    Column("num_rows", Integer, nullable=False),
    Column("numbers", LargeBinary, nullable=False),
)
tables = Table(
    "_rs_table",
    Base.metadata,
    Column("sha256", Text, primary_key=True),
    Column("sheet_id", ID, nullable=False),
    Column("first_row", ID, nullable=False),
    Column("num_rows", ID, nullable=False),
    Column("kinds", Text, nullable=False),  # Those of each column, as a hexadecimal digit.
    Column("size", ID, nullable=False),
    Column("stored", ID, nullable=False),  # How many of its bytes are rows by now.
    **CLUSTERED,
)
texts = Table(
    "_rs_text",
    Base.metadata,
    Column("id", ID, primary_key=True, autoincrement=False),
    Column("digest", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("exact", LargeBinary),
    Index(None, "digest", unique=True),
)
# The key also keeps a release that knows no rows from deleting the rich values in them.
text_contents = Table(
    "_rs_text_content",
    Base.metadata,
    Column("sha256", Text, ForeignKey("_rs_content.sha256"), primary_key=True),
    Column("text_id", ID, primary_key=True, autoincrement=False),
    **CLUSTERED,
)
EVERY_TABLE = sheets, columns, rows, chunks, tables, texts, text_contents


class Range(NamedTuple):
    """Rows of a sheet."""

    sheet: int
    first: int
    stop: int


def digest(stretch: int, type: str, text: str, exact: bytes | None) -> str:
    found = hashlib.sha256(f"{type} {text}".encode(errors="surrogatepass") + (exact or b"")).digest()
    return f"{stretch:02x}{base64.b64encode(found[:15]).decode()}"


def slot(part: str, position: str, row: str = "r") -> str:
    """SQL for the `v` or `t` at a position, if that is in the row's own block."""
    cases = " ".join(f"WHEN {at} THEN {row}.{part}{at}" for at in range(SLOTS))
    return f"CASE {position} & {SLOTS - 1} {cases} END"


def cell(part: str, position: int | str) -> str:
    """SQL for the `v` or `t` at any position, where `r` is the row's first block."""
    other = (
        f"FROM {rows.name} o WHERE o.sheet_id = r.sheet_id AND o.block = {position} / {SLOTS} AND o.number = r.number"
    )
    if isinstance(position, int):
        return f"r.{part}{position}" if position < SLOTS else f"(SELECT o.{part}{position % SLOTS} {other})"
    elsewhere = f"(SELECT {slot(part, position, 'o')} {other})"
    return f"CASE WHEN {position} < {SLOTS} THEN {slot(part, position)} ELSE {elsewhere} END"


def typed_cell(conn: Connection, position: int | str, kinds: int) -> str:
    """A cell as one SQL value. Among text a number is a number on SQLite, and text on PostgreSQL."""
    number, is_sqlite = cell("v", position), dialect.is_sqlite(conn)
    text = f"(SELECT x.text FROM {texts.name} x WHERE x.id = {cell('t', position)} AND x.type <> 'float')"
    if kinds & TEXT and not kinds & NUMERIC:
        return text
    if is_sqlite and not kinds & FLOAT:  # A view may get to see a fraction later.
        number = (
            f"(SELECT CASE WHEN n = CAST(n AS integer) THEN CAST(n AS integer) ELSE n END FROM (SELECT {number} AS n))"
        )
    if kinds & TEXT:
        return f"coalesce({number if is_sqlite else f'CAST({number} AS text)'}, {text})"
    return f"({number} <> 0)" if kinds == BOOL and not is_sqlite else number
