"""Apply batches of events to a store. Nothing else inserts results."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.orm import Session

from resultstore.db import dialect
from resultstore.db.database import Database
from resultstore.errors import ResultStoreError, StoreUnavailableError
from resultstore.ingest import attempts, edits, naming
from resultstore.ingest.update import SummaryCache, TrialUpdate
from resultstore.journal.events import UNNUMBERED, Batch, Numbered, Started
from resultstore.storage import versions, wide
from resultstore.storage.chunks.sealing import Sealer, reseal
from resultstore.storage.keytable import KeyTable
from resultstore.storage.models import Attempt, Experiment, Trial
from resultstore.storage.writing.supersession import count_results

_CACHED = 256
_KNOWN = (
    select(Experiment, Trial, Attempt).join_from(Attempt, Trial).join(Experiment).where(Attempt.uid == bindparam("uid"))
)
_LOCK_TRIAL = (
    select(Trial.id).join(Attempt).where(Attempt.uid == bindparam("uid")).with_for_update(key_share=True, of=Trial)
)


class Outcome(NamedTuple):
    experiment: str
    trial: str
    new_results: int = 0
    notice: str | None = None
    restart: str | None = None  # The warning for results that a forgotten `resume_from` would explain.
    trial_uid: str | None = None
    applied: int = 0
    base_step: int | None = None
    previous_step: int | None = None


class StoreBehindError(StoreUnavailableError):
    """The store has lost events that were applied to it, as when a backup replaces it."""

    def __init__(self, attempt: str, results: int, applied: int) -> None:
        super().__init__("The store was replaced.")
        self.attempt, self.results, self.applied = attempt, results, applied


class Applier:
    """Owns the caches that spare a transaction from reading back what the last one wrote. One thread at a time."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._keys: defaultdict[str, KeyTable] = defaultdict(KeyTable)
        self._summaries: defaultdict[int, SummaryCache] = defaultdict(SummaryCache)
        self._sealer = Sealer()  # Survives `forget`: it checks each chunk builder against the store.
        self._stale_views: dict[int, int] = {}  # The key revision that each experiment's views lack.
        self._tried_views: dict[str, int] = {}  # The key revision at which each refresh was last tried.
        self._view_problems: list[str] = []

    def apply(self, batches: Sequence[Batch], timeout: float, awaited: Collection[str] = ()) -> list[Outcome]:
        """Apply each batch wholly or not at all.

        Attempts in `awaited` are being opened now, and raise for if_exists="error".
        """
        groups = [batches] if self.database.one_transaction_for_many_trials else [[batch] for batch in batches]
        outcomes = []
        for group in groups:
            with self.transaction(timeout) as session:
                outcomes += [self.apply_in(session, batch, batch.attempt in awaited) for batch in group]
        return outcomes

    def apply_what_can_be(
        self, batch: Batch, timeout: float, reject: Callable[[Numbered, Exception], None]
    ) -> Iterator[Outcome]:
        """Apply a batch around the events that the store refuses. A store that fails as a whole still raises."""
        # Twice, because two writers can collide on a name in PostgreSQL.
        for last_try in (False, True):
            try:
                yield from self.apply([batch], timeout)
                return
            except (ResultStoreError, MemoryError):
                raise
            except Exception as error:
                if len(batch.events) > 1:
                    break
                if last_try:
                    reject(batch.events[0], error)
                    return
        middle = len(batch.events) // 2
        for half in (batch.events[:middle], batch.events[middle:]):
            yield from self.apply_what_can_be(batch._replace(events=half), timeout, reject)

    def preview(self, attempt: str, started: Started) -> Outcome:
        """The outcome that `Started` would have now, found without writing."""
        with self.database.read(wait=False) as conn, Session(conn) as session:
            choice = naming.choose(session, attempt, started, strict=True)
        return Outcome(started.experiment, choice.name, notice=choice.notice)

    def refresh_views(self) -> None:
        """PostgreSQL cannot replace a view that is being read. That must not hold results up, so it is retried."""
        for experiment_id, key_revision in list(self._stale_views.items()):
            try:
                with self.database.write(self.database.lock_wait) as conn:
                    self._view_problems += _refresh_shared_views(conn, experiment_id, key_revision)
            except StoreUnavailableError:
                continue
            del self._stale_views[experiment_id]

    def take_view_problems(self) -> list[str]:
        problems, self._view_problems = self._view_problems, []
        return problems

    def forget(self) -> None:
        self._keys.clear()
        self._summaries.clear()
        self._tried_views.clear()
        if self.database.one_transaction_for_many_trials:
            self._stale_views.clear()

    @contextmanager
    def transaction(self, timeout: float) -> Iterator[Session]:
        """For `apply_in`, where a caller must look at the store and change it at one go."""
        begun = False
        try:
            with self.database.write(timeout) as conn, Session(conn, autoflush=False) as session:
                begun = True
                if not versions.is_usable(versions.checked_version(conn, str(self.database.location))):
                    raise StoreUnavailableError(f"{self.database.location} was replaced by a store of an older format.")
                yield session
                while self._stale_views and dialect.is_sqlite(conn):
                    self._view_problems += wide.refresh(conn, self._stale_views.popitem()[0])
        except BaseException:
            if begun:
                self.forget()  # The caches hold changes that were rolled back.
            raise
        if len(self._keys) + len(self._summaries) > _CACHED:
            self.forget()
        self.database.allow_fork()

    def apply_in(self, session: Session, batch: Batch, awaited: bool = False) -> Outcome:
        if not dialect.is_sqlite(session.connection()):
            session.execute(_LOCK_TRIAL, {"uid": batch.attempt})
        known = session.execute(_KNOWN, {"uid": batch.attempt}).first()
        first, notice = batch.events[0][1], None
        if batch.after is not None and (not known or known[2].applied < batch.after):
            had = count_results(session.connection(), known[1].id, known[2].id) if known else 0
            raise StoreBehindError(batch.attempt, had, known[2].applied if known else 0)
        if known:
            experiment, trial, attempt = known
        elif isinstance(first, Started):
            if first.parent and first.joins and not first.settled:  # A child can be first to reach the store.
                self.apply_in(session, Batch(first.joins, [(UNNUMBERED, Started(*first.parent))], batch.live))
            experiment, trial, attempt, notice = attempts.start(self.database, session, batch, first, awaited)
        else:
            raise LookupError(f"the store has no attempt {batch.attempt}")
        update = TrialUpdate(
            session,
            *(experiment, trial, attempt),
            self._keys[experiment.uid],
            self._summaries[trial.id],
            self._sealer,
        )
        if not known and isinstance(first, Started):
            update.begin(first)
        if batch.origin and attempt.applied < batch.origin[0]:
            attempt.previous_step = batch.origin[1]
        before = trial.last_seq
        update.apply(batch.events)
        for edit in update.edits:
            source, experiment = experiment, edits.apply(session, experiment, trial, attempt, edit)
            if experiment is not source:  # The trial's keys have other positions in the new experiment.
                reseal(session, trial)
        revision = experiment.key_revision
        if experiment.view_revision not in (None, revision) and self._tried_views.get(experiment.uid) != revision:
            self._stale_views[experiment.id] = self._tried_views[experiment.uid] = revision
        return Outcome(
            *(experiment.name, trial.name, trial.last_seq - before, notice, update.restart),
            *(trial.uid, attempt.applied, attempt.base_step, attempt.previous_step),
        )


def _refresh_shared_views(conn: Connection, experiment_id: int, key_revision: int) -> list[str]:
    # Of many writers that have added keys, the first here usually covers all.
    dialect.lock_name(conn, f"resultstore views {experiment_id}")
    shown = conn.scalar(select(Experiment.view_revision).where(Experiment.id == experiment_id))
    return wide.refresh(conn, experiment_id, brief=True) if shown is not None and shown < key_revision else []
