"""Changes from outside a training loop: planned trials, late results and saved views.

Names are looked up in the transaction that writes, so a change never reaches another trial than the named one.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select
from sqlalchemy.orm import Session

from resultstore.admin import large_files
from resultstore.core import values
from resultstore.core.attachments import attachments_in
from resultstore.core.masking import Masker
from resultstore.core.packing import pack
from resultstore.db.database import Database, store_timeout
from resultstore.db.mounts import clock_lead
from resultstore.errors import StoreVersionError, warn
from resultstore.ingest import lifecycle, tables
from resultstore.ingest.applier import Applier
from resultstore.ingest.history import History
from resultstore.ingest.tags import copy_tags
from resultstore.journal import events
from resultstore.journal.secrets import masked_event
from resultstore.query.selection import Names, find_trial
from resultstore.storage import models
from resultstore.storage.rows import among
from resultstore.storage.tables import writing


class Editor:
    """Applies events within one transaction."""

    def __init__(self, applier: Applier, session: Session) -> None:
        self._applier, self._session = applier, session
        self.conn: Connection = session.connection()
        self.masker = Masker.of_process()
        self.skew = clock_lead(applier.database.location.journal_folders[0])

    def add(self, started: events.Started, *more: events.Event) -> None:
        """Apply the events as a new attempt."""
        started = masked_event(started._replace(kind=events.LATE, skew=self.skew), self.masker)
        numbered = list(enumerate((started, *more), 1))
        self._applier.apply_in(
            self._session, events.Batch(events.new_attempt_id(self.skew), numbered, live=True), awaited=True
        )

    def plan(self, experiment: str, configs: Mapping[str, dict[str, Any]], tags: Mapping[str, str]) -> None:
        """Add a `PENDING` trial for each of these free names, in this order."""
        planned = [
            events.Started(at, experiment, name, config, if_exists="error", kind=events.LATE, skew=self.skew)
            for at, (name, config) in enumerate(configs.items(), events.now())
        ]
        if planned:
            self._applier.plan_in(self._session, [masked_event(one, self.masker) for one in planned], tags)

    def change(self, trial_id: int, event: events.Event, as_stored: bool = False) -> None:
        """Apply an event that concerns the trial, whichever of its attempts carries it. An undo is `as_stored`."""
        attempts = models.attempts.c
        uid = self.conn.scalar(select(attempts.uid).where(attempts.trial_id == trial_id).order_by(attempts.id).limit(1))
        event = event if as_stored else masked_event(event, self.masker)
        self._applier.apply_in(self._session, events.Batch(str(uid), [(events.UNNUMBERED, event)]))

    def tag_all(self, trial_ids: Sequence[int], tags: Mapping[str, str]) -> None:
        """For very many trials of one experiment."""
        if trial_ids:
            self.change(trial_ids[0], events.Tagged(at := self.time_after(models.tags, trial_ids[0]), dict(tags)))
            copy_tags(self.conn, trial_ids[1:], tags, at)

    def move_all(self, trial_ids: Sequence[int], to: str) -> None:
        """The trials are locked, and their names are free in that experiment."""
        if trial_ids:
            edit = masked_event(
                events.Edited(self.time_after(models.edits, *trial_ids), events.EXPERIMENT, to), self.masker
            )
            self._applier.move_in(self._session, trial_ids, edit.value, edit.at)

    def set_status(self, trial_id: int, status: str) -> None:
        """The correction belongs to the latest training, and follows all that has been heard of it."""
        if not models.has_format_0003(self.conn):
            raise StoreVersionError("This store's format keeps no corrected status. Run `resultstore upgrade`.")
        history = History.of_trial(self._session, self._session.get_one(models.Trial, trial_id))
        latest = (history.deciding_runs or [history.own])[-1].attempt
        now = self.time_after(models.edits, trial_id) + self._applier.database.clock_lead(self.conn)
        at = max([now, *(lifecycle.last_heard(one.attempt) + 1 for one in history.runs)])
        self._session.expunge_all()  # They were read before the trial is locked.
        self.change(trial_id, events.Edited(at, events.STATUS + latest.uid, status))

    def time_after(self, table: Any, *trial_ids: int) -> int:
        """The time by the store's clock, raised if needed to follow the trials' changes in `table`."""
        latest = self.conn.scalar(select(func.max(table.c.updated_at)).where(among(table.c.trial_id, trial_ids)))
        return max(events.now() + self.skew, (latest or 0) + 1)


@contextmanager
def editing(database: Database) -> Iterator[Editor]:
    applier = Applier(database)
    with applier.transaction(store_timeout()) as session:
        yield Editor(applier, session)
    applier.refresh_views()


def add_trial(database: Database, experiment: str, name: str, config: object) -> None:
    plain = values.plain_config({} if config is None else config)
    names = values.checked_name(experiment, "experiment"), values.checked_name(name, "trial")
    with editing(database) as editor:
        editor.add(events.Started(events.now(), *names, plain, if_exists="error"))


def add_result(database: Database, trial: str, experiment: Names, result: object, step: object) -> None:
    notices: dict[str, str] = {}
    flat = values.flatten(values.split_config(values.checked_result(result))[0], notices)
    pack(flat, contents=False)  # Raises past the limit on integers.
    large = {
        str(attachment.sha256): source
        for attachment in attachments_in(flat)
        if attachment.is_large and isinstance(source := attachment.source(), Path)
    }
    late = events.Result(events.now(), None if step is None else values.checked_step(step), flat)
    long = [one for one in attachments_in(flat) if one.kind == "table" and (one.size or 0) > writing.TRANSACTION_BYTES]
    if large or long:
        with database.read() as conn:
            find_trial(conn, trial, experiment)  # Raises before anything is copied.
        as_rows = tables.store_ahead(database, long, store_timeout())
        large = {sha256: source for sha256, source in large.items() if sha256 not in as_rows}
        large_files.copy_in(database, large)
    with editing(database) as editor:
        found = find_trial(editor.conn, trial, experiment)
        editor.add(events.Started(late.at, found.experiment, found.name, if_exists="append"), late)
    large_files.copy_in(database, large)  # Again: deleting another trial meanwhile may have removed a shared file.
    for notice in notices.values():
        warn(notice, stacklevel=3)


def save_view(database: Database, name: str, state: str | None) -> None:
    name = (values.checked_name if state is None else values.checked_new_name)(name, "view")
    with editing(database) as editor:
        editor.conn.execute(delete(models.saved_views).where(models.saved_views.c.name == name))
        if state is not None:
            editor.conn.execute(insert(models.saved_views).values(name=name, state=values.plain_value(str(state))))
