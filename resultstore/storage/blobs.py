"""The bytes of rich values, which are stored once for each SHA-256."""

from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Column, Connection, select

from resultstore.core.attachments import Attachment
from resultstore.db import dialect
from resultstore.storage.models import contents

_LOOKUP_SIZE = 900
_STATEMENT_BYTES = 2**24


def lock(conn: Connection, shared: bool) -> None:
    """Writers share it. Whoever deletes what is unused has it alone."""
    dialect.lock_name(conn, "resultstore contents", shared)


def get(conn: Connection, sha256: str) -> bytes | None:
    data: bytes | None = conn.scalar(select(contents.c.data).where(contents.c.sha256 == sha256))
    return data


def put(conn: Connection, wanted: dict[str, Attachment]) -> None:
    lock(conn, shared=True)
    known = {sha256 for (sha256,) in looked_up(conn, contents.c.sha256, wanted)}
    rows: list[tuple[str, bytes | None]] = []
    size = 0
    for sha256 in sorted(wanted.keys() - known):
        if (data := wanted[sha256].content()) is None:
            continue  # A large file goes to the store's folder, outside any transaction.
        rows.append((sha256, data))
        if (size := size + len(data)) >= _STATEMENT_BYTES:
            dialect.insert_rows(conn, contents, rows, replace=True)
            rows, size = [], 0
    dialect.insert_rows(conn, contents, rows, replace=True)


def looked_up(conn: Connection, by: Column[Any], values: Iterable[Any], *others: Column[Any]) -> Iterator[list[Any]]:
    """The rows that have any of the values, as `dialect.fetch_at_once` gives them."""
    wanted = sorted(values)
    for start in range(0, len(wanted), _LOOKUP_SIZE):
        yield from dialect.fetch_at_once(conn, select(by, *others).where(by.in_(wanted[start : start + _LOOKUP_SIZE])))
