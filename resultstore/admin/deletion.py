"""Delete trials or an experiment."""

from sqlalchemy import delete, select

from resultstore.admin import access
from resultstore.core.statuses import STALE_MICROSECONDS
from resultstore.db.database import Database, patience
from resultstore.errors import InvalidValueError, StoreUnavailableError, warn
from resultstore.ingest.recovery import waiting_journals
from resultstore.journal.events import now
from resultstore.query.filters import chosen_trials
from resultstore.query.scope import Names, among
from resultstore.storage import wide
from resultstore.storage.models import Base, attempts, experiments, trials


def delete_trials(database: Database, names: Names, experiment: Names) -> int:
    """Delete the named trials or, with none named, the experiments. Returns how many trials went."""
    access.before_writing(database)
    with database.write(patience()) as conn:
        scope = chosen_trials(conn, names, experiment, None)
        chosen = conn.execute(select(trials.c.id).where(scope.condition).with_for_update()).all()
        unended = select(trials.c.name).join(attempts).where(scope.condition, attempts.c.ended_at.is_(None))
        live = list(conn.scalars(unended.where(attempts.c.heartbeat_at > now() - STALE_MICROSECONDS)))
        # A journal that still waits would bring its trial back.
        waiting = select(trials.c.name, attempts.c.uid).join(attempts).where(scope.condition)
        journals = waiting_journals(database.location)
        live += [name for name, uid in conn.execute(waiting) if uid in journals]
        if live:
            raise InvalidValueError(
                f"Trial {live[0]!r} is still running, so nothing was deleted. "
                "Stop it first; if it ran offline, run `resultstore sync` too."
            )
        conn.execute(delete(trials).where(scope.condition))
        if scope.trial_ids is None:
            for experiment_id in scope.experiments:
                wide.drop(conn, experiment_id)
            conn.execute(delete(experiments).where(among(experiments.c.id, scope.experiments)))
    try:
        database.reclaim_space(list(Base.metadata.tables), patience())
    except StoreUnavailableError as error:
        warn(f"The trials are deleted, but their space could not be given back; new results will use it. {error}")
    return len(chosen)
