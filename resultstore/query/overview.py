"""A sweep as a whole: counts, times, its driver's record, and a few trials chosen fairly between statuses."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select

from resultstore.core import statuses
from resultstore.errors import InvalidValueError
from resultstore.query.divergence import diverged
from resultstore.query.selection import Selection
from resultstore.query.sweeps import IS_PRUNED, Progress, progress
from resultstore.query.trials import Trial, load_trials
from resultstore.storage.models import experiments, trials
from resultstore.storage.rows import among

PRUNED = "PRUNED"  # No status in the store: it is shown in place of one, for a trial that is tagged so.

_ORDER = (
    statuses.RUNNING,
    statuses.PAUSED,
    statuses.PENDING,
    statuses.ERROR,
    statuses.CRASHED,
    statuses.INTERRUPTED,
    statuses.TERMINATED,
)


@dataclass(frozen=True)
class Overview:
    counts: dict[str, int]  # Of all trials by status, in the order shown.
    shown: dict[int, Trial]
    num_failed: int
    failed: list[Trial]
    several_experiments: bool
    num_diverged: int
    sweeps: list[Progress]


def in_order(counts: Mapping[str, int]) -> dict[str, int]:
    return {name: counts[name] for name in (*_ORDER, *sorted(counts)) if name in counts}


def row_limit(max_rows: int | None) -> int | None:
    if max_rows is not None and not max_rows >= 0:
        raise InvalidValueError(f"max_rows must be 0 or more, not {max_rows!r}.")
    return int(max_rows) if max_rows and max_rows < 2**62 else None


def fair_shares(counts: Mapping[str, int], max_rows: int | None) -> dict[str, int]:
    """How many rows each status gets, when they take one each in turn until `max_rows` are taken."""
    left = row_limit(max_rows)
    if left is None or left >= sum(counts.values()):
        return dict(counts)
    shares = dict.fromkeys(counts, 0)
    while left:
        for name, count in counts.items():
            if left and shares[name] < count:
                shares[name] += 1
                left -= 1
    return shares


def overview(
    selection: Selection, max_rows: int | None, max_error_rows: int | None, sweeps: list[Progress] | None = None
) -> Overview:
    """Only the rows that are shown leave the database. `sweeps` is for a caller that has read their progress."""
    shown_status = selection.status
    by_status = select(shown_status, func.count()).select_from(trials).where(selection.condition).group_by(shown_status)
    counts = in_order({name: count for name, count in selection.conn.execute(by_status)})
    ids = select(trials.c.id).where(selection.condition)
    newest = ids.order_by(trials.c.started_at.desc(), trials.c.id.desc())
    shown: list[int] = []
    for name, share in fair_shares(counts, max_rows).items():
        shown += reversed(selection.conn.scalars(newest.where(shown_status == name).limit(share)).all())
    failing = ids.where(trials.c.num_failures > 0)
    failed = selection.conn.scalars(
        failing.order_by(trials.c.started_at, trials.c.id).limit(row_limit(max_error_rows))
    ).all()
    loaded = load_trials(selection.only({*shown, *failed}))
    return Overview(
        counts=counts,
        shown={id: loaded[id] for id in shown},
        num_failed=selection.conn.scalar(failing.with_only_columns(func.count(trials.c.id))) or 0,
        failed=[loaded[id] for id in failed],
        several_experiments=len(selection.experiments) > 1,
        num_diverged=len(diverged(selection)),
        sweeps=progress(selection) if sweeps is None else sweeps,
    )


def pruned(selection: Selection, counts: Mapping[str, int]) -> tuple[set[int], dict[str, int]]:
    """The trials that a study pruned, and the counts by status with those set apart."""
    found = selection.conn.execute(select(trials.c.id, selection.status).where(selection.condition, IS_PRUNED)).all()
    apart = Counter(counts) - Counter(status for _, status in found) + Counter({PRUNED: len(found)})
    return {id for id, _ in found}, in_order(apart)


def time_span(selection: Selection) -> tuple[float | None, float | None]:
    """The first start and the last update, in seconds since 1970."""
    query = select(func.min(trials.c.started_at), func.max(trials.c.updated_at)).where(selection.condition)
    started, updated = selection.conn.execute(query).one()
    return started and started / 1e6, updated and updated / 1e6


def driver_record(selection: Selection, part: str) -> dict[str, Any]:
    """`runner_data` or `stats`, of the newest of these experiments that has a record."""
    c = experiments.c
    query = select(c.driver).where(among(c.id, selection.experiments), c.driver.is_not(None)).order_by(c.id.desc())
    return dict(json.loads(selection.conn.scalar(query.limit(1)) or "{}").get(part) or {})
