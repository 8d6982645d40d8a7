"""Delete trials or an experiment."""

from sqlalchemy import delete, select

from resultstore.errors import InvalidValueError, StoreUnavailableError, warn
from resultstore.read.scope import Scope, among
from resultstore.schema import wide
from resultstore.schema.database import Database, patience
from resultstore.schema.models import attempts, experiments, trials
from resultstore.schema.status import STALE_MICROSECONDS
from resultstore.write.events import now
from resultstore.write.recovery import waiting_journals


def delete_scope(database: Database, scope: Scope) -> int:
    """Delete the scope's trials, or its experiments when it names no trials. Returns how many trials went."""
    with database.write(patience()) as conn:
        chosen = conn.execute(select(trials.c.id).where(scope.condition).with_for_update()).all()
        unended = select(trials.c.name).join(attempts).where(scope.condition, attempts.c.ended_at.is_(None))
        live = list(conn.scalars(unended.where(attempts.c.heartbeat_at > now() - STALE_MICROSECONDS)))
        # A journal that still waits would bring its trial back.
        waiting = select(trials.c.name).join(attempts).where(scope.condition)
        live += conn.scalars(waiting.where(attempts.c.uid.in_(waiting_journals(database.location))))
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
        database.reclaim_space(patience())
    except StoreUnavailableError as error:
        warn(f"The trials are deleted, but their space could not be given back; new results will use it. {error}")
    return len(chosen)
