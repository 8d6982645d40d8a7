"""Which trials wait in the queue, and how far each sweep is."""

from typing import Any, NamedTuple

from sqlalchemy import Boolean, ColumnElement, Connection, bindparam, func, literal_column, select

from resultstore.core.cells import from_json
from resultstore.core.statuses import CRASHED, ERROR, INTERRUPTED, PAUSED, PENDING, RUNNING, TERMINATED
from resultstore.journal.events import LATE, STATUS
from resultstore.query.divergence import diverged
from resultstore.query.selection import Selection
from resultstore.storage import conditions
from resultstore.storage.models import attempts, configs, edits, has_format_0003, openings, sweeps, trials
from resultstore.storage.rows import among

RETRIES = 3

IS_CLAIM = openings.c.claim == attempts.c.uid
IS_PRUNED: ColumnElement[bool] = literal_column(conditions.IS_PRUNED.format(trials.name), Boolean)
_SET_AT = select(func.max(edits.c.updated_at)).where(edits.c.trial_id == trials.c.id, edits.c.field.startswith(STATUS))
# How often a trial has been claimed since a user last set its status.
CLAIMS = (
    select(func.count())
    .select_from(attempts.join(openings))
    .where(attempts.c.trial_id == trials.c.id, IS_CLAIM)
    .where(attempts.c.started_at + attempts.c.skew > func.coalesce(_SET_AT.correlate(trials).scalar_subquery(), 0))
    .correlate(trials)
    .scalar_subquery()
)
WAS_CLAIMED = (
    select(attempts.c.id).join(openings).where(attempts.c.trial_id == trials.c.id, IS_CLAIM).correlate(trials).exists()
)
IS_QUEUED = (trials.c.status == PENDING) | WAS_CLAIMED  # Unlike a trial that was run by hand, or a script's own.
CUT_SHORT = (CRASHED, INTERRUPTED)
HAS_RETRIES = CLAIMS.between(1, RETRIES) & ~IS_PRUNED
_PLANNED_CONFIG = (
    select(configs.c.json, configs.c.exact)
    .join(attempts, attempts.c.id == configs.c.attempt_id)
    .where(configs.c.trial_id == bindparam("trial"))
    .order_by(attempts.c.kind != LATE, configs.c.number.desc())
    .limit(1)
)


class Progress(NamedTuple):
    """Of the trials that wait or were claimed, and are not archived."""

    experiment_id: int
    experiment: str
    method: str
    total: int | None  # None while there is no end to the configs that it draws.
    finished: int
    pruned: int  # These and the diverged ones are counted as finished or failed too.
    diverged: int
    failed: int  # And not to be claimed again.
    running: int
    waiting: int
    is_drawing: bool
    has_reached_target: bool

    @property
    def done(self) -> int:
        return self.finished + self.failed

    @property
    def has_ended(self) -> bool:
        return not self.running and (self.has_reached_target or not (self.waiting or self.is_drawing))

    @property
    def counts(self) -> str:
        """Such as `12 of 24 done (2 failed, 1 diverged), 3 running, 9 waiting`."""

        def some(*names: str) -> str:
            return ", ".join(f"{count:,} {name}" for name in names if (count := getattr(self, name)))

        done = f"{self.done:,}{'' if self.total is None else f' of {self.total:,}'} done"
        done += f" ({among_done})" if (among_done := some("failed", "diverged", "pruned")) else ""
        left = [some("running"), "target reached"] if self.has_reached_target else [some("running", "waiting")]
        return ", ".join(filter(None, (done, *left, "no limit" if self.total is None else "")))

    def __str__(self) -> str:
        return f"Sweep {self.experiment} ({self.method}): {self.counts}"


def planned_config(conn: Connection, trial_id: int) -> dict[str, Any]:
    """As it was planned, or corrected since, without what a training has added."""
    return dict(from_json(*conn.execute(_PLANNED_CONFIG, {"trial": trial_id}).one()))


def progress(selection: Selection) -> list[Progress]:
    """Of each chosen experiment that is a sweep, whichever of its trials are chosen."""
    conn, found = selection.conn, []
    chosen = select(sweeps).where(among(sweeps.c.experiment_id, selection.experiments)).order_by(sweeps.c.experiment_id)
    for sweep in conn.execute(chosen).all() if has_format_0003(conn) else ():
        name = selection.experiments[sweep.experiment_id]
        own = Selection(conn, {sweep.experiment_id: name}, archived=False)
        counted = select(func.count()).select_from(trials).where(own.condition, IS_QUEUED)
        count = dict.fromkeys((PENDING, RUNNING, PAUSED, TERMINATED, ERROR, *CUT_SHORT), 0)
        count |= {status: n for n, status in conn.execute(counted.add_columns(own.status).group_by(own.status))}
        retried = conn.scalar(counted.where(own.status.in_(CUT_SHORT), HAS_RETRIES)) or 0
        undrawn = None if sweep.cap is None else max(sweep.cap - sweep.planned, 0)
        undrawn = undrawn if sweep.is_drawing else 0
        found.append(
            Progress(
                experiment_id=sweep.experiment_id,
                experiment=name,
                method=sweep.method,
                total=None if undrawn is None else sum(count.values()) + undrawn,
                finished=count[TERMINATED] + count[PAUSED],
                pruned=conn.scalar(counted.where(IS_PRUNED)) or 0,
                diverged=conn.scalar(counted.where(among(trials.c.id, diverged(own)))) or 0,
                failed=count[ERROR] + count[CRASHED] + count[INTERRUPTED] - retried,
                running=count[RUNNING],
                waiting=count[PENDING] + retried + (undrawn or 0),
                is_drawing=sweep.is_drawing,
                has_reached_target=sweep.has_reached_target,
            )
        )
    return found
