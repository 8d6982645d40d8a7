"""Attachments, and their bytes, which are stored once for each SHA-256."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, func, null, select, update

from resultstore.core.attachments import Attachment, attachments_in
from resultstore.core.cells import TEXT, escape
from resultstore.core.references import stamp_of_time
from resultstore.db import dialect
from resultstore.storage.models import Attempt, attachments, contents, has_format_0003
from resultstore.storage.rows import fetch, result_at
from resultstore.storage.writing.packer import ResultBuffer
from resultstore.storage.writing.supersession import EVERY_KEY, Cause, Cut, Events, record_all

_COLUMNS = attachments.c.keys()[1:]
_DESCRIPTION = attrgetter("kind", "caption", "media_type", "size", "sha256", "path")
_SCALARS = {str, float, int, bool, type(None)}
_LOCK = "resultstore contents"
_LOOKUP_SIZE = 900
_STATEMENT_BYTES = 2**24


class Link(NamedTuple):
    """Where an attachment was logged. `seq` is None for an attachment outside any result."""

    event: int
    logged_at: int
    step: int | None
    seq: int | None
    key: str
    position: int
    attachment: Attachment
    superseded: bool = False


def links_in(results: ResultBuffer, kinds: Mapping[str, int], epoch: int) -> Iterator[Link]:
    for names, flat in results.by_keys.items():
        width = ResultBuffer.FIELDS + len(names)
        for offset, name in enumerate(names, ResultBuffer.FIELDS):
            if not kinds[name] & TEXT or _are_plain(flat[offset::width]):
                continue
            for index in range(offset, len(flat), width):
                for position, attachment in enumerate(attachments_in(flat[index])):
                    step, seq, event, elapsed = flat[index - offset : index - offset + 4]
                    yield Link(event, epoch + elapsed, step, seq, name, position, attachment)


def _are_plain(values: list[Any]) -> bool:
    """A quick look, which says yes for text and for flat lists."""
    types = set(map(type, values))
    return (set(map(type, chain.from_iterable(values))) if types == {list} else types) <= _SCALARS


def add(conn: Connection, trial_id: int, attempt_id: int, attempt: int, links: Sequence[Link]) -> None:
    if not links:
        return
    _store_bytes(conn, {sha256: link.attachment for link in links if (sha256 := link.attachment.sha256)})
    owner = trial_id, attempt_id, attempt
    rows = [
        _escaped(*owner, *link, *_DESCRIPTION(attachment), superseded, attachment.stamp)
        for *link, attachment, superseded in links
    ]
    width = len(_COLUMNS) - (not (any(link.attachment.stamp for link in links) and has_format_0003(conn)))
    dialect.insert_rows(conn, attachments, [row[:width] for row in rows], _COLUMNS[:width])


def stored(conn: Connection, *where: ColumnElement[bool]) -> Iterator[tuple[Any, Attachment]]:
    """Rows of the table, each with its attachment, in the order in which they were stored."""
    stamp = attachments.c.stamp if has_format_0003(conn) else null().label("stamp")
    query = select(*attachments.c[:-1], stamp).where(*where).order_by(attachments.c.attempt, attachments.c.id)
    for row in conn.execute(query).all():
        known_by = row.stamp or (None if row.sha256 else stamp_of_time(row.logged_at))
        yield row, Attachment(row.kind, row.media_type, None, row.caption, row.path, row.size, row.sha256, known_by)


def unlink(conn: Connection, trial_id: int, step: int, seq: int, key: str) -> None:
    """For a value that has been overwritten. The superseded result that gets it has links of its own."""
    c = attachments.c
    conn.execute(delete(attachments).where(c.trial_id == trial_id, c.step == step, c.seq == seq, c.key == key))


def unlink_latest(conn: Connection, attempt: Attempt, key: str) -> None:
    c = attachments.c
    under_key = c.trial_id == attempt.trial_id, c.attempt_id == attempt.id, c.step.is_(None), c.key == key
    if (latest := conn.scalar(select(func.max(c.id)).where(*under_key))) is not None:
        conn.execute(delete(attachments).where(c.id == latest))


def supersede(conn: Connection, attempt: Attempt, cut: Cut, cause: Cause | None, events: Events) -> None:
    """Mark an attempt's attachments of later steps. A result's attachments are superseded with the result."""
    c, steps = attachments.c, cut if isinstance(cut, dict) else {EVERY_KEY: cut}
    of_attempt = c.trial_id == attempt.trial_id, c.attempt_id == attempt.id, events.of(attachments)
    live = *of_attempt, c.seq.is_(None), ~c.superseded
    for key in conn.scalars(select(c.key).where(*live, c.step > min(steps.values())).distinct()).all():
        if (step := steps.get(key, steps.get(EVERY_KEY))) is not None:
            past = [*live, c.key == key, c.step > step]
            record_all(conn, attachments, "attachment_id", c.id, past, cause)
            conn.execute(update(attachments).where(*past).values(superseded=True))


def logged_at(conn: Connection, trial_id: int, step: int, names: Mapping[int, str]) -> dict[str, Any]:
    """A step's results, and the attachments that belong to the step itself."""
    result, c = result_at(conn, trial_id, step, names), attachments.c
    # Most steps have none, and building the full query would take a fifth of a pick's time.
    if not fetch(conn, f"SELECT 1 FROM _rs_attachment WHERE trial_id = {trial_id} AND step = {step} LIMIT 1"):
        return result
    own = {
        row.key: item
        for row, item in stored(conn, c.trial_id == trial_id, c.step == step, c.seq.is_(None), ~c.superseded)
    }
    return result | {key: attachment for key, attachment in own.items() if key not in result}


def read(conn: Connection, sha256: str) -> bytes | None:
    """A content's bytes, or None if they are not in the database, as for a large file."""
    data: bytes | None = conn.scalar(select(contents.c.data).where(contents.c.sha256 == sha256))
    return data


def free_unused(conn: Connection, among: Collection[str] | None = None) -> None:
    """Delete the contents that no attachment uses. Other writers cannot store attachments until commit."""
    dialect.lock_name(conn, _LOCK)
    unused = delete(contents).where(~exists().where(attachments.c.sha256 == contents.c.sha256))
    for chosen in [unused] if among is None else (unused.where(contents.c.sha256 == sha256) for sha256 in among):
        conn.execute(chosen)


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
        if (data := wanted[sha256].content()) is None:
            continue  # A large file goes to the store's folder, outside any transaction.
        rows.append((sha256, data))
        if (size := size + len(data)) >= _STATEMENT_BYTES:
            dialect.insert_rows(conn, contents, rows, replace=True)
            rows, size = [], 0
    dialect.insert_rows(conn, contents, rows, replace=True)


def _escaped(*values: Any) -> list[Any]:
    return [escape(value) if type(value) is str else value for value in values]
