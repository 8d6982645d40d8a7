"""Delete trials or an experiment."""

from sqlalchemy import delete, select

from resultstore.admin.housekeeping import check_named
from resultstore.core.statuses import STALE_MICROSECONDS
from resultstore.db import dialect
from resultstore.db.database import Database, store_timeout
from resultstore.errors import InvalidValueError, StoreUnavailableError, warn
from resultstore.ingest.background.file_delivery import remove_unused
from resultstore.journal.events import now
from resultstore.journal.waiting_journals import waiting_journals
from resultstore.query.filters import Where, chosen_trials
from resultstore.query.selection import Names
from resultstore.storage import contents, files_folder, lineage, wide
from resultstore.storage.models import Base, attempts, experiments, trials
from resultstore.storage.rows import among


def delete_trials(database: Database, names: Names, experiment: Names, where: Where) -> int:
    """Delete the chosen trials or, if only experiments are named, the experiments. Returns the trial count."""
    check_named(names, experiment, where, "delete")
    with database.write(store_timeout()) as conn:
        selection = chosen_trials(conn, names, experiment, where)
        chosen = conn.execute(select(trials.c.id).where(selection.condition).with_for_update()).all()
        unended = select(trials.c.name).join(attempts).where(selection.condition, attempts.c.ended_at.is_(None))
        live = list(conn.scalars(unended.where(attempts.c.heartbeat_at > now() - STALE_MICROSECONDS)))
        # A journal that still waits would bring its trial back.
        waiting = select(trials.c.name, attempts.c.uid).join(attempts).where(selection.condition)
        journals = waiting_journals(database.location)
        live += [name for name, uid in conn.execute(waiting) if uid in journals]
        if live:
            raise InvalidValueError(
                f"Trial {live[0]!r} is still running, so nothing was deleted. "
                "Stop it first; if it ran offline, run `resultstore sync` too."
            )
        ids = {id for (id,) in chosen}
        for fork, (parent, *_) in lineage.ancestors(conn).items():
            if parent.id in ids and fork not in ids:
                pair = [conn.scalar(select(trials.c.name).where(trials.c.id == id)) for id in (fork, parent.id)]
                raise InvalidValueError(
                    f"Trial {pair[0]!r} is a fork of {pair[1]!r} and starts with its results, so nothing was deleted. "
                    "Delete a trial together with its forks, or archive it."
                )
        large = files_folder.digests(conn, selection.condition, spare=True)
        if dialect.is_sqlite(conn):  # A large file keeps its freed pages.
            dialect.run(conn, "PRAGMA secure_delete = ON")
        conn.execute(delete(trials).where(selection.condition))
        if selection.trial_ids is None:
            for experiment_id in selection.experiments:
                wide.drop(conn, experiment_id)
            conn.execute(delete(experiments).where(among(experiments.c.id, selection.experiments)))
        contents.free_unused(conn)
        tables = [name for name in Base.metadata.tables if dialect.has_table(conn, name)]
    try:
        if large:
            remove_unused(database, large, store_timeout())
        database.reclaim_space(tables, store_timeout())
    except StoreUnavailableError as error:
        warn(f"The trials are deleted, but their space could not be given back; new results will use it. {error}")
    return len(chosen)
