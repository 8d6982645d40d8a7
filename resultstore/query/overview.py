"""The few trials that a status report shows, chosen fairly between statuses."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from resultstore.core import statuses
from resultstore.errors import InvalidValueError
from resultstore.query.scope import Scope, status_column
from resultstore.query.trials import Trial, load_trials
from resultstore.storage.models import trials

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
    shown: list[Trial]
    num_failed: int
    failed: list[Trial]
    several_experiments: bool


def in_order(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(
        sorted(
            counts.items(),
            key=lambda item: (_ORDER.index(item[0]) if item[0] in _ORDER else len(_ORDER), item[0]),
        )
    )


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


def overview(conn: Connection, scope: Scope, max_rows: int | None, max_error_rows: int | None) -> Overview:
    """Only the rows that are shown leave the database."""
    shown_status = status_column(conn)
    by_status = select(shown_status, func.count()).select_from(trials).where(scope.condition).group_by(shown_status)
    counts = in_order({name: count for name, count in conn.execute(by_status)})
    ids = select(trials.c.id).where(scope.condition)
    newest = ids.order_by(trials.c.started_at.desc(), trials.c.id.desc())
    shown: list[int] = []
    for name, share in fair_shares(counts, max_rows).items():
        shown += reversed(conn.scalars(newest.where(shown_status == name).limit(share)).all())
    failing = ids.where(trials.c.num_failures > 0)
    failed = conn.scalars(failing.order_by(trials.c.started_at, trials.c.id).limit(row_limit(max_error_rows))).all()
    loaded = load_trials(conn, scope.only({*shown, *failed}))
    return Overview(
        counts=counts,
        shown=[loaded[id] for id in shown],
        num_failed=conn.scalar(failing.with_only_columns(func.count(trials.c.id))) or 0,
        failed=[loaded[id] for id in failed],
        several_experiments=len(scope.experiments) > 1,
    )
