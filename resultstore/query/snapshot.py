"""One consistent reading of a store. The functions of this package take its selections, and return plain data."""

import tempfile
from collections.abc import Generator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from resultstore.core.attachments import Attachment
from resultstore.core.packing import pack, unpack
from resultstore.db.database import Database
from resultstore.errors import not_found
from resultstore.query import configs, diff, usersql
from resultstore.query.filters import Where, asks_for_archived, chosen_trials
from resultstore.query.selection import Names, Selection, TrialRef, find_trial
from resultstore.query.trials import ByKey
from resultstore.storage import contents, views
from resultstore.storage.models import attachments, experiments, saved_views, tags, trials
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

    def latest_attachment(self, uid: str, key: str) -> tuple[int, Attachment]:
        """Among those of a trial that belong to no result, with the time at which it was logged."""
        c = attachments.c
        its = c.trial_id == select(trials.c.id).where(trials.c.uid == uid).scalar_subquery(), c.seq.is_(None)
        if not (found := list(contents.stored(self._conn, *its, c.key == key))):
            raise not_found("attachment key", key, self._conn.scalars(select(c.key).where(*its)), "that trial")
        return found[-1][0].logged_at, found[-1][1]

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


def streamed(database: Database, trial: TrialRef) -> Generator[dict[str, Any], None, None]:
    """A trial's results, of one snapshot. A caller may stop halfway, and no writer must wait for it."""
    with ExitStack() as stack:
        with database.read() as conn:
            names = key_names(conn, trial.experiment_id)
            results = (result.as_logged(names) for result in live_results(conn, trial.id))
            if not database.readers_block_writers:
                yield from results
                return
            spool = stack.enter_context(tempfile.TemporaryFile())
            for result in results:
                spool.write(len(packed := pack(result, contents=False)).to_bytes(8, "little") + packed)
        spool.seek(0)
        while size := spool.read(8):
            yield unpack(spool.read(int.from_bytes(size, "little")))
