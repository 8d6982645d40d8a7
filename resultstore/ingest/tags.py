"""Set and remove a trial's tags."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select
from sqlalchemy.orm import Session

from resultstore.core.cells import escape
from resultstore.db import dialect
from resultstore.storage.keytable import lock_experiment
from resultstore.storage.models import Experiment, attempt_tags, attempts, has_format_0003, tags, trials


class OwnTag(NamedTuple):
    """An attempt's latest change to a tag. A user's changes are the first attempt's."""

    key: str
    attempt_id: int
    value: str | None
    updated_at: int


def set_tags(
    session: Session, experiment: Experiment, trial_id: int, changes: Mapping[str, str | None], at: int
) -> None:
    """Apply the changes that are later than what is stored."""
    conn = session.connection()
    stored = select(tags.c.key, tags.c.updated_at, tags.c.value).where(tags.c.trial_id == trial_id)
    known = {key: (updated_at, value or "") for key, updated_at, value in conn.execute(stored)}
    later = {key: value for key, value in changes.items() if key not in known or (at, value or "") > known[key]}
    used = select(tags.c.key).join(trials).where(trials.c.experiment_id == experiment.id).limit(1)
    if any(conn.scalar(used.where(tags.c.key == key)) is None for key in later.keys() - known.keys()):
        # The wide view of trials needs a column for it.
        lock_experiment(session, experiment)
        experiment.key_revision += 1
    rows = [(trial_id, escape(key), value and escape(value), at) for key, value in later.items()]
    dialect.insert_rows(conn, tags, rows, replace=True)


def copy_tags(conn: Connection, trial_ids: Collection[int], changes: Mapping[str, str], at: int) -> None:
    """For many trials of an experiment, once one of its trials has got these keys from `set_tags`."""
    rows = [(id, escape(key), escape(value), at) for id in trial_ids for key, value in changes.items()]
    dialect.insert_rows(conn, tags, rows, replace=True)


def note_owner(conn: Connection, trial_id: int, attempt_id: int, changes: Mapping[str, str | None], at: int) -> None:
    """Before `set_tags` on a trial with several attempts, any of which may yet leave it with its own tags."""
    known = [tag for tag in by_attempt(conn, trial_id) if tag.key in changes]
    new = [OwnTag(key, attempt_id, value, at) for key, value in changes.items()]
    latest = {tag[:2]: tag for tag in sorted([*known, *new], key=_precedence)}
    rows = [(trial_id, escape(key), id, value and escape(value), at) for key, id, value, at in latest.values()]
    dialect.insert_rows(conn, attempt_tags, rows, replace=True)


def by_attempt(conn: Connection, trial_id: int) -> list[OwnTag]:
    """Earliest first."""
    owned = select(*attempt_tags.c[OwnTag._fields]).where(attempt_tags.c.trial_id == trial_id)
    found = list(map(OwnTag._make, conn.execute(owned))) if has_format_0003(conn) else []
    has_owner = {(tag.key, tag.updated_at) for tag in found}
    first = select(func.min(attempts.c.id)).where(attempts.c.trial_id == trial_id).scalar_subquery()
    current = conn.execute(
        select(tags.c.key, first, tags.c.value, tags.c.updated_at).where(tags.c.trial_id == trial_id)
    )
    found += [OwnTag._make(tag) for tag in current if (tag.key, tag.updated_at) not in has_owner]
    return sorted(found, key=_precedence)


def remove_attempts(conn: Connection, trial_id: int, attempt_ids: Collection[int]) -> None:
    """Leave the tags as the other attempts have set them."""
    kept = {tag.key: tag for tag in by_attempt(conn, trial_id) if tag.attempt_id not in attempt_ids}
    theirs = attempt_tags.c.trial_id == trial_id, attempt_tags.c.attempt_id.in_(attempt_ids)
    conn.execute(delete(attempt_tags).where(*theirs))
    conn.execute(delete(tags).where(tags.c.trial_id == trial_id))
    dialect.insert_rows(
        conn, tags, [(trial_id, escape(key), value and escape(value), at) for key, _, value, at in kept.values()]
    )


def _precedence(tag: OwnTag) -> tuple[int, str]:
    return tag.updated_at, tag.value or ""
