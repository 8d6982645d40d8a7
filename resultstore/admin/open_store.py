"""An open store, or several that are read as one: what `Store` and the dashboard read and write through."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from resultstore.admin import access
from resultstore.admin.store_lists import stores_at
from resultstore.core.attachments import Attachment, reading_from
from resultstore.db.database import Database
from resultstore.db.location import Location, StoreLocation, locate
from resultstore.db.permissions import Permissions
from resultstore.errors import InvalidValueError
from resultstore.query import secrets
from resultstore.query.snapshot import Snapshot

if TYPE_CHECKING:
    from resultstore.admin.union import Union

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_RECOVERY_WAIT_AT_OPENING, _RECOVERY_WAIT = 3.0, 0.2


class OpenStore:
    def __init__(self, location: StoreLocation | Sequence[StoreLocation] | None) -> None:
        self.union: Union | None = None
        if several := stores_at(location):
            from resultstore.admin import union

            self.union = union.Union(several)
        self.database = self.union.database if self.union else access.open_existing(locate(location))  # type: ignore[arg-type]
        self._warned: set[str] = set()
        self.catch_up(_RECOVERY_WAIT_AT_OPENING)

    @contextmanager
    def snapshot(self, masked: bool = False) -> Iterator[Snapshot]:
        """`masked` is for output that gets passed on, in which stored secrets must not show."""
        self.catch_up()
        with self.readable.read() as conn, reading_from(self.content):
            if masked:
                secrets.mask_on(conn)
            yield Snapshot(conn)

    def close(self) -> None:
        self.readable.close()
        self.database.close()

    def catch_up(self, timeout: float = _RECOVERY_WAIT) -> None:
        """Recover dead writers' journals and, for a union, merge its stores' changes."""
        if self.union:
            self.union.refresh(timeout, self._warned)
        else:
            access.recover_if_due(self.database, timeout, self._warned)

    @property
    def readable(self) -> Database:
        return self.database if self.union else access.readable(self.database)

    @property
    def writable(self) -> Database:
        if self.union:
            raise InvalidValueError(
                "Stores that are read as one cannot be changed. Open the one that you mean, such as "
                f"{self.union.locations[0]}, or join them with `resultstore merge`."
            )
        access.before_writing(self.database)
        return self.database

    @property
    def locations(self) -> Sequence[Location]:
        return self.union.locations if self.union else [self.database.location]

    @property
    def permissions(self) -> Permissions:
        """For a report or an export, which is no more open than a store's file."""
        on_disk = [location for location in self.locations if location.path]
        return Permissions.of_stores(on_disk) if on_disk else Permissions()

    def content(self, sha256: str) -> bytes | Path:
        from resultstore.ingest import content_search

        with self.readable.read() as conn:
            return content_search.content(conn, self.locations, sha256)

    def attachment(self, sha256: str) -> Attachment:
        with reading_from(self.content):
            return Attachment("file", "application/octet-stream", None, sha256=str(sha256) or "none")
