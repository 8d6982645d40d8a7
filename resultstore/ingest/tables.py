"""Give logged tables their rows, and hold no other logger up for a large one.

A table is known by its SHA-256, so its rows can be stored before the event that logs it, a few at a time. Nothing shows
them until that event is applied. Should they be deleted meanwhile as unused, applying the event asks for them again.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from resultstore.core.attachments import MORE_ROWS, Attachment
from resultstore.db import dialect
from resultstore.db.database import Database
from resultstore.db.location import Location
from resultstore.errors import NotFoundError
from resultstore.ingest import content_search
from resultstore.storage import blobs, contents
from resultstore.storage.models import has_format_0003
from resultstore.storage.rows import fetch
from resultstore.storage.tables import writing
from resultstore.storage.tables.writing import TRANSACTION_BYTES, NewTable

_PAUSE = 0.035  # Seconds without the lock. A waiting logger tries for it every 20 ms.
_TABLES_AT_ONCE = 2000


class TablesFirst(Exception):
    """A transaction was given up, as these tables are too much for it."""

    def __init__(self, tables: list[NewTable]) -> None:
        super().__init__()
        self.tables = tables


class Intake:
    """Stores the tables among an applier's attachments."""

    def __init__(self, location: Location) -> None:
        self._location, self._defers = location, False
        self._unreadable: set[str] = set()

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """Meanwhile large tables raise `TablesFirst`."""
        self._defers = True
        try:
            yield
        finally:
            self._defers = False

    def store(self, conn: Connection, trial_id: int, links: Sequence[contents.Link]) -> set[str]:
        """Returns the SHA-256 of those tables that now have their rows."""
        links = [link for link in links if link.attachment.kind == "table" and link.attachment.sha256]
        if not links:
            return set()
        blobs.lock(conn, shared=True)
        digests = {str(link.attachment.sha256) for link in links}
        done = writing.whole(conn, digests) | self._unreadable
        latest, wanted = {key: _latest(conn, trial_id, key) for key in {link.key for link in links}}, []
        for link in links:
            table = _new_table(self._location, link.attachment, latest[link.key], link.seq is None)
            latest[link.key], table.unreadable = table.sha256, self._unreadable
            wanted += [] if table.sha256 in done else [table]
        if not self._defers:
            writing.store_all(conn, wanted)
        elif sum(table.size for table in wanted) > TRANSACTION_BYTES or writing.store(conn, wanted):
            raise TablesFirst(wanted)
        return writing.whole(conn, digests)


def store_in_steps(database: Database, waiting: list[NewTable], timeout: float, seconds: float = math.inf) -> None:
    """Work for about `seconds`, and at least one transaction. Tables leave `waiting` as they are done."""
    end = time.monotonic() + seconds
    while waiting:
        if waiting[0].size > TRANSACTION_BYTES:
            with database.read() as conn:
                waiting[0].read_ahead(conn)
        with database.write(timeout) as conn:
            left = writing.store(conn, waiting[:_TABLES_AT_ONCE])
        waiting[:_TABLES_AT_ONCE] = left
        database.allow_fork()
        if waiting and database.one_transaction_for_many_trials:
            time.sleep(_PAUSE)
        if time.monotonic() >= end:
            return


def store_ahead(database: Database, tables: Iterable[Attachment], timeout: float) -> set[str]:
    """For a caller with a transaction of its own. Returns the SHA-256 of the tables that have their rows."""
    with database.read() as conn:
        wanted = [_new_table(database.location, table, None, False) for table in tables if has_format_0003(conn)]
    store_in_steps(database, list(wanted), timeout)
    return {table.sha256 for table in wanted if not table.unreadable}


def backfill(database: Database, timeout: float, seconds: float = math.inf) -> bool:
    """Give rows to the tables that lack them, such as an older release's. Returns whether all have been tried.

    Their JSON stays, for that release to read.
    """
    sql = (
        "SELECT x.trial_id, x.key, x.sha256, x.size, x.seq FROM _rs_attachment x WHERE x.kind = 'table' "
        "AND NOT EXISTS (SELECT 1 FROM _rs_table s WHERE s.sha256 = x.sha256 AND s.stored = s.size) "
        "AND x.sha256 IS NOT NULL ORDER BY x.trial_id, x.key, x.step"
    )
    with database.read() as conn:
        found = fetch(conn, sql) if has_format_0003(conn) else []
    waiting, latest = [], dict[tuple[int, str], str]()
    for trial_id, key, sha256, size, seq in found:
        find = partial(_stored_source, database.location, sha256)
        waiting.append(NewTable(sha256, size, find, latest.get((trial_id, key)), seq is None))
        latest[trial_id, key] = sha256
    store_in_steps(database, waiting, timeout, seconds)
    return not waiting


def _new_table(location: Location, table: Attachment, after: str | None, is_added: bool) -> NewTable:
    def find(conn: Connection) -> bytes | Path:
        with suppress(NotFoundError):
            return table.source()
        return _stored_source(location, str(table.sha256), conn)

    return NewTable(str(table.sha256), table.size or 0, find, after, is_added or table.media_type == MORE_ROWS)


def _stored_source(location: Location, sha256: str, conn: Connection) -> bytes | Path:
    return blobs.get(conn, sha256) or content_search.find(conn, [location], sha256)


def _latest(conn: Connection, trial_id: int, key: str) -> str | None:
    its = f"kind = 'table' AND trial_id = {trial_id} AND key = {dialect.literal(key)} AND step IS NOT NULL"
    found = fetch(conn, f"SELECT sha256 FROM _rs_attachment WHERE {its} ORDER BY step DESC, id DESC LIMIT 1")
    return found[0][0] if found else None
