"""What is known of an experiment as a whole: its times, and what its driver recorded."""

import json
from typing import Any

from sqlalchemy import Connection, func, select

from resultstore.query.scope import Scope, among
from resultstore.storage.models import experiments, trials


def time_span(conn: Connection, scope: Scope) -> tuple[float | None, float | None]:
    """The first start and the last update, in seconds since 1970."""
    query = select(func.min(trials.c.started_at), func.max(trials.c.updated_at)).where(scope.condition)
    started, updated = conn.execute(query).one()
    return started and started / 1e6, updated and updated / 1e6


def driver_record(conn: Connection, scope: Scope, part: str) -> dict[str, Any]:
    """`runner_data` or `stats`, of the newest of these experiments that has a record."""
    c = experiments.c
    query = select(c.driver).where(among(c.id, scope.experiments), c.driver.is_not(None)).order_by(c.id.desc())
    return dict(json.loads(conn.scalar(query.limit(1)) or "{}").get(part) or {})
