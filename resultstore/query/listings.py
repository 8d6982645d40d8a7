"""The public views as DataFrames, and a trial's results as they were logged."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from sqlalchemy import Connection

from resultstore.query import columns, usersql
from resultstore.query.scope import Scope, TrialRef
from resultstore.storage.models import rows
from resultstore.storage.rows import key_names, stored_results

_ORDER = {
    "experiments": "started_at, experiment",
    "attempts": "started_at, attempt",
    "errors": "logged_at",
    "messages": "logged_at",
}


_OPTIONAL: dict[str, Any] = {"git_dirty": "boolean", **dict.fromkeys(("resume_from", "pid", "rank", "step"), "Int64")}


def view_frame(conn: Connection, view: str, scope: Scope | None = None) -> pd.DataFrame:
    sql = f"SELECT v.* FROM {view} v"
    if scope is not None:
        sql += (
            " JOIN _rs_experiment e ON e.name = v.experiment"
            f" JOIN _rs_trial t ON t.experiment_id = e.id AND t.name = v.trial WHERE {scope.sql('t')}"
        )
    names, found = usersql.query(conn, sql)
    frame = columns.frame_of_rows(names, found)
    for name in names:
        if name.endswith("_at"):
            # To the millisecond, which is all that SQLite's views show.
            frame[name] = pd.to_datetime(frame[name], utc=True).dt.as_unit("us").dt.floor("ms")
        elif name in _OPTIONAL:
            frame[name] = frame[name].astype(_OPTIONAL[name])
    return frame.sort_values(_ORDER[view].split(", "), kind="stable", ignore_index=True)


def results(conn: Connection, trial: TrialRef) -> Iterator[dict[str, Any]]:
    names = key_names(conn, trial.experiment_id)
    for result in stored_results(conn, trial.id, ~rows.c.superseded):
        yield result.as_logged(names)
