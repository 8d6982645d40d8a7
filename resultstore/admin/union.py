"""Several stores read as one, through a temporary store that they are merged into."""

import tempfile
import threading
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, update

from resultstore.admin import access, merge
from resultstore.admin.watermarks import Watermarks
from resultstore.db.database import Database, store_timeout
from resultstore.db.location import DEFAULT_FILE, Location, locate
from resultstore.db.sqlite import SQLiteDatabase
from resultstore.storage import versions
from resultstore.storage.models import trials


def _opened(location: Location) -> Database:
    with closing(access.open_existing(location)) as database:  # There may be more stores than descriptors.
        return database


class _LostDataError(Exception):
    """A store no longer has something that was merged from it."""


class Union:
    def __init__(self, locations: Sequence[Location]) -> None:
        self.locations = locations
        self._folder = tempfile.TemporaryDirectory(prefix="resultstore-", ignore_cleanup_errors=True)
        self._states: dict[Location, object] = {}
        self._watermarks: dict[Location, Watermarks] = {}
        self._refreshing = threading.Lock()
        self.members = [_opened(location) for location in locations]
        path = Path(self._folder.name, DEFAULT_FILE).resolve()
        self.database = SQLiteDatabase(locate(path), path)
        # Copying a file is far quicker than merging it.
        files = [
            member
            for member in self.members
            if isinstance(member, SQLiteDatabase) and access.readable(member) is member
        ]
        if files:
            largest = max(files, key=lambda member: member.path.stat().st_size)
            largest.copy_to(path)
            with self.database.write(store_timeout()) as conn:
                self._watermarks[largest.location] = Watermarks.of(conn)
                conn.execute(update(trials).where(trials.c.merged_name.is_(None)).values(merged_name=trials.c.name))
        versions.prepare(self.database, store_timeout())

    def refresh(self, timeout: float, warned: set[str]) -> None:
        """Merge the changes of every store into the union."""
        with self._refreshing:
            changed = {}
            for member in self.members:
                access.recover_if_due(member, timeout, warned)
                if not member.location.path or access.state(member.location) != self._states.get(member.location):
                    changed[member] = access.state(member.location)
            if not changed:
                return
            marks: dict[Location, Watermarks] = {}
            sources = [
                merge.Source(access.readable(one), [one.location], partial(self._changed, one.location, marks))
                for one in changed
            ]
            try:
                merge.merge(self.database, sources, with_files=False)
                self._states |= {member.location: state for member, state in changed.items()}
                self._watermarks |= marks
            except _LostDataError:
                self._rebuild(timeout, warned)

    def _changed(self, location: Location, marks: dict[Location, Watermarks], conn: Connection) -> dict[int, int]:
        marks[location] = Watermarks.of(conn)
        if (changed := marks[location].changed_since(conn, self._watermarks.get(location, Watermarks()))) is None:
            raise _LostDataError
        return changed

    def _rebuild(self, timeout: float, warned: set[str]) -> None:
        """A merge only adds. The new contents are copied in as one transaction, so readers never see a part of them."""
        fresh = Union(self.locations)
        with fresh._folder, closing(fresh.database):
            fresh.refresh(timeout, warned)
            fresh.database.copy_to(self.database.path)
        self._states, self._watermarks = fresh._states, fresh._watermarks
