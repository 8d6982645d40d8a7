"""Set and remove a trial's tags."""

from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from resultstore.core.cells import escape
from resultstore.db import dialect
from resultstore.storage.keytable import lock_experiment
from resultstore.storage.models import Experiment, tags, trials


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
