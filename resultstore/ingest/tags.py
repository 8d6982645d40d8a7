"""Set and remove a trial's tags."""

from collections.abc import Mapping

from sqlalchemy import Connection, select

from resultstore.core.cells import escape
from resultstore.db import dialect
from resultstore.storage.models import tags


def set_tags(conn: Connection, trial_id: int, changes: Mapping[str, str | None], at: int, force: bool = False) -> None:
    """Apply the changes that are later than what is stored or, with `force`, all of them."""
    stored = select(tags.c.key, tags.c.updated_at, tags.c.value).where(tags.c.trial_id == trial_id)
    known = {key: (updated_at, value or "") for key, updated_at, value in conn.execute(stored)}
    rows = [
        (
            trial_id,
            escape(key),
            value and escape(value),
            max(at, known[key][0] + 1) if force and key in known else at,
        )
        for key, value in changes.items()
        if force or key not in known or (at, value or "") > known[key]
    ]
    dialect.insert_rows(conn, tags, rows, replace=True)
