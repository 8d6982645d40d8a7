"""Attachments: where each was logged, and its bytes."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, func, null, select, update

from resultstore.core.attachments import Attachment, attachments_in
from resultstore.core.cells import TEXT, escape
from resultstore.core.references import stamp_of_time
from resultstore.db import dialect
from resultstore.storage import blobs
from resultstore.storage.models import Attempt, attachments, contents, has_format_0003
from resultstore.storage.rows import fetch, result_at
from resultstore.storage.tables import cleaning, reading
from resultstore.storage.tables.layout import text_contents
from resultstore.storage.writing.packer import Packer
from resultstore.storage.writing.supersession import EVERY_KEY, Cause, Cut, Events, record_all

_COLUMNS = attachments.c.keys()[1:]
_DESCRIPTION = attrgetter("kind", "caption", "media_type", "size", "sha256", "path")
_SCALARS = {str, float, int, bool, type(None)}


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


def links_in(packer: Packer, epoch: int) -> Iterator[Link]:
    for group in packer.groups:
        for name, column in group.columns.items():
            if not column.kinds & TEXT or _are_plain(column.values):
                continue
            for at, value in enumerate(column.values):
                for position, attachment in enumerate(attachments_in(value)):
                    place = group.events[at], epoch + group.times[at], group.steps[at], group.seqs[at]
                    yield Link(*place, name, position, attachment)


def _are_plain(values: Sequence[Any]) -> bool:
    """A quick look, which says yes for text and for flat lists."""
    types = set(map(type, values))
    return (set(map(type, chain.from_iterable(values))) if types == {list} else types) <= _SCALARS


def add(
    conn: Connection, trial_id: int, attempt_id: int, attempt: int, links: Sequence[Link], as_rows: Container[str]
) -> None:
    """The tables in `as_rows` need no bytes."""
    by_sha256 = {sha256: link.attachment for link in links if (sha256 := link.attachment.sha256)}
    blobs.put(conn, {sha256: attachment for sha256, attachment in by_sha256.items() if sha256 not in as_rows})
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
    if (data := blobs.get(conn, sha256)) is None and has_format_0003(conn):
        return b"".join(reading.json_pieces(conn, sha256)) or None
    return data


def free_unused(conn: Connection, among: Collection[str] | None = None) -> None:
    """Delete the contents that nothing uses. Other writers cannot store attachments until commit."""
    blobs.lock(conn, shared=False)
    unused = delete(contents).where(~exists().where(attachments.c.sha256 == contents.c.sha256))
    if has_format_0003(conn):
        if among is None:
            cleaning.free_unused(conn)
        unused = unused.where(~exists().where(text_contents.c.sha256 == contents.c.sha256))
    for chosen in [unused] if among is None else (unused.where(contents.c.sha256 == sha256) for sha256 in among):
        conn.execute(chosen)


def _escaped(*values: Any) -> list[Any]:
    return [escape(value) if type(value) is str else value for value in values]
