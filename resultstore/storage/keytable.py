"""An experiment's keys, their slots and their columns, kept in step with the store."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from resultstore.core.cells import escape, unescape
from resultstore.db import dialect
from resultstore.storage import wide
from resultstore.storage.models import Experiment, keys
from resultstore.storage.names import CONFIG_PREFIX, OUR_COLUMNS, RESULT_PREFIX, folded, usable_name

_NEW_KEYS = select(*keys.c["is_param", "name", "position", "kinds", "column_name"]).where(
    keys.c.experiment_id == bindparam("experiment"), keys.c.revision > bindparam("revision")
)


def lock_experiment(session: Session, experiment: Experiment) -> None:
    """Keep other writers from changing the experiment until commit, and see what they have changed."""
    session.flush()
    session.refresh(experiment, with_for_update={"key_share": True})


@dataclass(slots=True)
class _Key:
    position: int
    kinds: int
    column: str | None


class KeyTable:
    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._revision = 0
        self._keys: dict[bool, dict[str, _Key]] = {False: {}, True: {}}
        self._columns = set(map(folded, OUR_COLUMNS))

    def positions(
        self, session: Session, experiment: Experiment, kinds: Mapping[str, int], is_param: bool = False
    ) -> dict[str, int]:
        """The position of each key in `kinds`, once the store knows it and the kinds of value that it holds."""
        if experiment.key_revision < self._revision:  # The store was put back to an earlier state.
            self._forget()
        known = self._keys[is_param]

        def outdated() -> list[str]:
            return [name for name, kind in kinds.items() if name not in known or kind & ~known[name].kinds]

        if outdated():
            self._catch_up(session, experiment)
        if outdated() and not dialect.is_sqlite(session.connection()):
            lock_experiment(session, experiment)
            self._catch_up(session, experiment)
        if names := outdated():
            self._store(session, experiment, {name: kinds[name] for name in names}, is_param)
        return {name: known[name].position for name in kinds}

    def _catch_up(self, session: Session, experiment: Experiment) -> None:
        if experiment.key_revision <= self._revision:
            return
        since = {"experiment": experiment.id, "revision": self._revision}
        for is_param, name, position, kinds, column in dialect.fetch_at_once(session.connection(), _NEW_KEYS, since):
            self._keys[bool(is_param)][unescape(name)] = _Key(position, kinds, column and unescape(column))
            if column:
                self._columns.add(folded(unescape(column)))
        self._revision = experiment.key_revision

    def _store(self, session: Session, experiment: Experiment, kinds: dict[str, int], is_param: bool) -> None:
        conn, known = session.connection(), self._keys[is_param]
        views_were_current = experiment.view_revision == experiment.key_revision
        self._revision = experiment.key_revision = experiment.key_revision + 1
        rows = []
        for name, kind in kinds.items():
            if name not in known:
                column = None
                if len(known) < wide.max_columns(conn):
                    prefix = CONFIG_PREFIX if is_param else RESULT_PREFIX if name in OUR_COLUMNS else ""
                    column = usable_name(conn, prefix + name, self._columns)
                    self._columns.add(folded(column))
                known[name] = _Key(len(known), 0, column)
            key = known[name]
            key.kinds |= kind
            column = key.column and escape(key.column)
            rows.append((experiment.id, is_param, key.position, escape(name), column, key.kinds, self._revision))
        dialect.insert_rows(conn, keys, rows, replace=True)
        if views_were_current and not any(known[name].column for name in kinds):
            experiment.view_revision = experiment.key_revision
