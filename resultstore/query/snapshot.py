"""One consistent reading of a store. The functions of this package take its selections, and return plain data."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from resultstore.query import configs, diff, usersql
from resultstore.query.filters import Where, asks_for_archived, chosen_trials
from resultstore.query.selection import Names, Selection, TrialRef, find_trial
from resultstore.query.trials import ByKey
from resultstore.storage import views
from resultstore.storage.models import experiments, saved_views, tags, trials
from resultstore.storage.rows import key_names, live_results

Cursor = Mapping[int, tuple[Any, ...]]


class Changes(NamedTuple):
    cursor: Cursor  # For the next call.
    trial_ids: set[int]  # Those that are new, gone or different.


class Snapshot:
    def __init__(self, conn: Connection) -> None:
        self._conn = conn

    def select(
        self, experiment: Names = None, where: Where = None, trial: Names = None, archived: bool = True
    ) -> Selection:
        """Without `archived`, archived trials count only where they are named, or `where` asks about them."""
        selection = chosen_trials(self._conn, trial, experiment, where)
        return replace(selection, archived=archived or trial is not None or asks_for_archived(where))

    def saved_views(self) -> dict[str, str]:
        return {name: state for name, state in self._conn.execute(select(saved_views).order_by(saved_views.c.name))}

    def with_config(self, config: object, experiment: Names, where: Where) -> Selection:
        return configs.with_config(self._conn, config, experiment, where)

    def trial(self, name: str, experiment: Names) -> TrialRef:
        return find_trial(self._conn, name, experiment)

    def results(self, trial: TrialRef) -> Iterator[dict[str, Any]]:
        names = key_names(self._conn, trial.experiment_id)
        return (result.as_logged(names) for result in live_results(self._conn, trial.id))

    def diff(self, a: diff.Named, b: diff.Named, experiment: Names) -> tuple[dict[str, int], ByKey]:
        return diff.side_by_side(self._conn, a, b, experiment)

    def sql(self, query: str, params: usersql.Parameters = None) -> usersql.Rows:
        return usersql.query(self._conn, query, params)

    def view(self, name: str, selection: Selection) -> usersql.Rows:
        """A public view's rows about the chosen trials, in the order in which they were stored."""
        order = "a.id" if name == "attempts" else "x.id"
        return self.sql(f"{views.definitions(self._conn)[name]} AND {selection.sql('t')} ORDER BY {order}")

    def changes(self, selection: Selection, since: Cursor) -> Changes:
        """Start from `{}`. It compares states and not times, so no machine's clock can hide a change."""
        c = trials.c
        tagged = select(func.sum(tags.c.updated_at % 2**40)).where(tags.c.trial_id == c.id).scalar_subquery()
        counts = c.last_seq, c.num_attempts, c.num_failures, c.config_number, c.archived
        query = select(c.id, experiments.c.name, c.name, selection.status, c.updated_at, c.revision, tagged, *counts)
        found = self._conn.execute(query.join_from(trials, experiments).where(selection.condition))
        now = {row[0]: tuple(row) for row in found}
        return Changes(now, {id for id in now.keys() | since.keys() if now.get(id) != since.get(id)})
