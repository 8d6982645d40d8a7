"""Hand each waiting trial of an experiment to one worker.

A claim is an attempt, which is stored in the transaction that chose the trial. It holds for as long as it is alive.
"""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import Boolean, ColumnElement, Connection, Row, bindparam, func, literal_column, select, true, update

from resultstore.admin import access, alerts
from resultstore.admin.edits import editing
from resultstore.admin.open_store import OpenStore
from resultstore.core.statuses import ERROR, HEARTBEAT_SECONDS, PENDING, RUNNING, TERMINATED
from resultstore.db import dialect
from resultstore.db.database import store_timeout
from resultstore.db.locks import is_free
from resultstore.db.mounts import Mount
from resultstore.db.sqlite import SQLiteDatabase
from resultstore.errors import InvalidValueError, NotFoundError, StoreBusyError, StoreVersionError
from resultstore.ingest.applier import Applier, Outcome
from resultstore.journal import events
from resultstore.journal.appender import Journal
from resultstore.journal.segments import lock_path
from resultstore.loggers.claimed_logger import ClaimedLogger, NothingToClaim
from resultstore.query.filters import Where, narrowed
from resultstore.query.selection import Selection, find_experiments
from resultstore.query.sweeps import CUT_SHORT, HAS_RETRIES, IS_PRUNED, WAS_CLAIMED, planned_config, progress
from resultstore.storage.models import attempts, experiments, sweeps, trials
from resultstore.storage.names import PRUNED_TAG
from resultstore.storage.versions import check_has_sweeps_and_alerts
from resultstore.sweeps import outcomes, planning
from resultstore.sweeps.early_stopping import EarlyStopper

_OVERDUE = 2 * HEARTBEAT_SECONDS * 10**6

_UID = select(experiments.c.uid).where(experiments.c.id == bindparam("experiment"))
_TRIALS = select(*trials.c["id", "uid", "name", "status", "num_attempts"])
_WAITING = _TRIALS.where(trials.c.experiment_id == bindparam("experiment"), ~trials.c.archived)
# On PostgreSQL a trial that has changed by the time it is locked is passed over.
_LOCKING = _WAITING.with_for_update(key_share=True, of=trials)
_PENDING = _LOCKING.where(trials.c.status == PENDING).order_by(trials.c.started_at).limit(1)
_CUT_SHORT = _LOCKING.where(trials.c.status.in_(CUT_SHORT), HAS_RETRIES)


class Queue:
    """With `index`, it holds only the trial of that number."""

    def __init__(self, store: OpenStore, experiment: str, where: Where = None, index: int | None = None) -> None:
        self.database = store.writable if store.union else store.database
        self._store, self._where, self._index = store, where, index
        self.stopping = threading.Event()  # Once set, it gives out no trial.
        # Two nodes could then both write to the store, so each trial is given to its worker by hand.
        self.is_offline = isinstance(self.database, SQLiteDatabase) and (
            self.database.mount is Mount.NETWORK_WITH_LOCAL_LOCKS
        )
        if self.is_offline and index is None:
            raise InvalidValueError(
                f"{self.database.location} is on a mount whose locks other nodes cannot see, so two workers could "
                "claim one trial. Give each worker its config with `resultstore agent --index N`, or use PostgreSQL."
            )
        try:
            self._find(experiment)
        except StoreVersionError:
            access.before_writing(self.database)  # Which upgrades a SQLite store.
            self._find(experiment)

    def claim(self, folder: str | os.PathLike[str] | None, options: Mapping[str, Any]) -> ClaimedLogger | None:
        """`options` are those of `SQLLogger`. In a crowd it waits for as long as other workers get their turns."""
        turn = None
        while True:
            try:
                return self._claim(folder, options)
            except StoreBusyError:
                with self.database.read() as conn:
                    if turn == (turn := conn.scalar(select(func.max(attempts.c.id)))):
                        raise

    def _claim(self, folder: str | os.PathLike[str] | None, options: Mapping[str, Any]) -> ClaimedLogger | None:
        if not self.is_offline:
            access.recover(self.database, store_timeout())  # Dead workers' journals free their trials.
        while not self.stopping.is_set() and not self._has_reached_target():
            with suppress(NothingToClaim):
                logger = ClaimedLogger(
                    self._grant, self.database.location, self.name, folder, self.is_offline, **options
                )
                if self.sweep and self.sweep.early_terminate and not self.is_offline:
                    EarlyStopper(self.database, self.sweep, logger).start()
                return logger
            if self._where or self._index is not None or not planning.draw(self.database, self.id, self.name):
                break
        self.record_alerts()
        return None

    def record_alerts(self) -> None:
        """So that SQL shows a sweep's end, although nobody watches it."""
        if not self.is_offline:
            self._has_reached_target()
            alerts.record(self.database, self.selection)

    def retry(self) -> int:
        """Put the trials that failed under a claim back in the queue. Returns their number."""
        with editing(self._store.writable) as editor:
            planning.lock_queue(editor.conn, self.id)
            has_failed = self.selection(editor.conn).status.in_((ERROR, *CUT_SHORT)) & WAS_CLAIMED & ~IS_PRUNED
            failed = editor.conn.execute(_WAITING.where(has_failed, self._chosen(editor.conn)), {"experiment": self.id})
            ids = [trial.id for trial in failed.all() if not self._is_alive(editor.conn, trial)]
            for id in ids:
                editor.set_status(id, PENDING)
        return len(ids)

    def may_get_more(self) -> bool:
        """Whether a worker has missed its heartbeats, so that its trial will soon be free unless it is heard again."""
        with self.database.read() as conn:
            a, now = attempts.c, events.now() + self.database.clock_lead(conn)
            overdue = select(a.id).where(a.trial_id == trials.c.id, a.ended_at.is_(None), ~_is_stale(conn))
            overdue = overdue.where(a.heartbeat_at + a.skew < now - _OVERDUE)
            found = _WAITING.where(trials.c.status.in_((RUNNING, *CUT_SHORT)), overdue.exists(), HAS_RETRIES)
            return bool(conn.execute(found.where(self._chosen(conn)).limit(1), {"experiment": self.id}).first())

    def summary(self) -> str:
        """How far the sweep is, and its best trial."""
        with self.database.read() as conn:
            whole = self.selection(conn)
            lines = [*map(str, progress(whole)), outcomes.best_in_words(whole, self.sweep)]
        return "\n".join(filter(None, lines)) or f"No trial of {self.name} is waiting."

    def selection(self, conn: Connection) -> Selection:
        return Selection(conn, {self.id: self.name})

    def refresh(self) -> None:
        """Its file may have been given again, or its experiment renamed."""
        with self.database.read() as conn:
            name = conn.scalar(select(experiments.c.name).where(experiments.c.uid == self._uid))
        if name is None:
            raise NotFoundError(f"Experiment {self.name!r} has been deleted.")
        self._find(name)

    def _find(self, name: str) -> None:
        with self.database.read() as conn:
            check_has_sweeps_and_alerts(conn)
            ((self.id, self.name),) = find_experiments(conn, [name]).experiments.items()
            self._uid, self.sweep = conn.scalar(_UID, {"experiment": self.id}), planning.sweep_of(conn, self.id)
        if self.sweep:
            planning.check_extra(self.sweep)

    def _chosen(self, conn: Connection) -> ColumnElement[bool]:
        chosen = narrowed(self.selection(conn), self._where).condition if self._where else true()
        if self._index is None:
            return chosen
        its = trials.c.experiment_id == self.id, trials.c.requested_name == planning.trial_name(self._index)
        if (id := conn.scalar(select(func.min(trials.c.id)).where(*its))) is None:
            planned = conn.scalar(select(sweeps.c.planned).where(sweeps.c.experiment_id == self.id))
            advice = (
                f"Give an index from 0 to {planned - 1}." if planned else "Only a sweep with listed configs has them."
            )
            raise NotFoundError(f"Experiment {self.name!r} has no config {self._index}. {advice}")
        return chosen & (trials.c.id == int(id))

    def _has_reached_target(self) -> bool:
        if not self.sweep or (target := self.sweep.target) is None:
            return False
        with self.database.read() as conn:
            best = outcomes.best_finished(self.selection(conn), self.sweep)
        is_reached = best is not None and (best[1] >= target if self.sweep.mode == "max" else best[1] <= target)
        if is_reached and not self.is_offline:
            with self.database.write(store_timeout()) as conn:
                unchanged = sweeps.c.experiment_id == self.id, sweeps.c.definition == json.dumps(self.sweep.source)
                conn.execute(update(sweeps).where(*unchanged).values(has_reached_target=True))
        return is_reached

    def _grant(self, journal: Journal, logger: ClaimedLogger) -> Outcome | None:
        """The journal starts before the commit, so that a kill at any moment frees the trial at once."""
        if self.is_offline:
            with self.database.read() as conn:
                found = _WAITING.where(self._chosen(conn), trials.c.status.not_in((TERMINATED, ERROR)))
                _begin(conn, conn.execute(found, {"experiment": self.id}).first(), journal, logger)
            return None
        applier = Applier(self.database)
        with applier.transaction(store_timeout()) as session:
            planning.lock_queue(conn := session.connection(), self.id)
            if self.stopping.is_set():  # It was stopped while it waited, and a claim would use up one of the retries.
                raise NothingToClaim
            trial = _begin(conn, next(self._free(conn), None), journal, logger)
            numbered: list[events.Numbered] = [(events.UNNUMBERED, journal.started)]
            if trial.num_attempts and conn.scalar(select(IS_PRUNED).where(trials.c.id == trial.id)):
                numbered.append((events.UNNUMBERED, events.Tagged(events.now(), dict.fromkeys(PRUNED_TAG))))
            return applier.apply_in(session, events.Batch(journal.attempt, numbered, live=True))

    def _free(self, conn: Connection) -> Iterator[Row[Any]]:
        """Those that were cut short come first. Those that are only silent come last, as they may be heard again."""
        chosen = self._chosen(conn) if self._where or self._index is not None else None
        for query in (_CUT_SHORT, _PENDING, None):
            if query is None:
                query = _LOCKING.where(trials.c.status == RUNNING, self.selection(conn).status != RUNNING, HAS_RETRIES)
            for trial in conn.execute(query if chosen is None else query.where(chosen), {"experiment": self.id}).all():
                if trial.status == PENDING or not self._is_alive(conn, trial):
                    yield trial

    def _is_alive(self, conn: Connection, trial: Row[Any]) -> bool:
        """A silent attempt still is while its journal is locked, as that of a suspended job is."""
        a, folders = attempts.c, self.database.location.journal_folders
        unended = conn.execute(select(a.uid, _is_stale(conn)).where(a.trial_id == trial.id, a.ended_at.is_(None))).all()
        return any(not stale or False in [is_free(lock_path(one, uid)) for one in folders] for uid, stale in unended)


def _is_stale(conn: Connection) -> ColumnElement[bool]:
    return literal_column(dialect.is_stale(conn, f"{attempts.name}.heartbeat_at + {attempts.name}.skew"), Boolean)


def _begin(conn: Connection, trial: Row[Any] | None, journal: Journal, logger: ClaimedLogger) -> Row[Any]:
    if trial is None:
        raise NothingToClaim
    logger.take(journal, trial.uid, trial.name, planned_config(conn, trial.id))
    journal.start()
    return trial
