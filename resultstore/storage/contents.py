"""Attachments, and their bytes, which are stored once for each SHA-256."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, exists, select

from resultstore.core.attachments import Attachment, attachments_in
from resultstore.core.cells import TEXT, escape
from resultstore.db import dialect
from resultstore.errors import NotFoundError
from resultstore.storage.models import attachments, contents
from resultstore.storage.packer import Placed

_COLUMNS = attachments.c.keys()[1:]
_LOCK = "resultstore contents"
_LOOKUP_SIZE = 900
_STATEMENT_BYTES = 2**24


class Link(NamedTuple):
    """Where an attachment was logged. One that belongs to no result has no step and no seq."""

    event: int
    logged_at: int
    step: int | None
    seq: int | None
    key: str
    position: int
    attachment: Attachment


def links_in(results: Placed, kinds: Mapping[str, int], epoch: int) -> Iterator[Link]:
    for names, flat in results.by_keys.items():
        width = Placed.FIELDS + len(names)
        for offset, name in enumerate(names, Placed.FIELDS):
            for index in range(offset, len(flat), width) if kinds[name] & TEXT else ():
                for position, attachment in enumerate(attachments_in(flat[index])):
                    step, seq, event, elapsed = flat[index - offset : index - offset + 4]
                    yield Link(event, epoch + elapsed, step, seq, name, position, attachment)


def add(conn: Connection, trial_id: int, attempt_id: int, attempt: int, links: Sequence[Link]) -> None:
    if not links:
        return
    _store_bytes(conn, {sha256: link.attachment for link in links if (sha256 := link.attachment.sha256)})
    rows = [
        _escaped(trial_id, attempt_id, attempt, *link, it.kind, it.caption, it.media_type, it.size, it.sha256, it.path)
        for *link, it in links
    ]
    dialect.insert_rows(conn, attachments, rows, _COLUMNS)


def read(conn: Connection, sha256: str) -> bytes:
    data: bytes | None = conn.scalar(select(contents.c.data).where(contents.c.sha256 == sha256))
    if data is None:
        raise NotFoundError(f"This store has no content {sha256!r}. Take a sha256 from `attachments`.")
    return data


def free_unused(conn: Connection) -> None:
    dialect.lock_name(conn, _LOCK)
    conn.execute(delete(contents).where(~exists().where(attachments.c.sha256 == contents.c.sha256)))


def _store_bytes(conn: Connection, wanted: dict[str, Attachment]) -> None:
    dialect.lock_name(conn, _LOCK, shared=True)
    digests = sorted(wanted)
    for start in range(0, len(digests), _LOOKUP_SIZE):
        stored = select(contents.c.sha256).where(contents.c.sha256.in_(digests[start : start + _LOOKUP_SIZE]))
        for (sha256,) in dialect.fetch_at_once(conn, stored):
            del wanted[sha256]
    rows: list[tuple[str, bytes | None]] = []
    size = 0
    for sha256 in sorted(wanted):
        rows.append((sha256, wanted[sha256].content()))
        if (size := size + (wanted[sha256].size or 0)) >= _STATEMENT_BYTES:
            dialect.insert_rows(conn, contents, rows, replace=True)
            rows, size = [], 0
    dialect.insert_rows(conn, contents, rows, replace=True)


def _escaped(*values: Any) -> list[Any]:
    return [escape(value) if type(value) is str else value for value in values]
