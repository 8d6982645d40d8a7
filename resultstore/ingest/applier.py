"""Apply batches of events to a store. Nothing else inserts results."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, exists, null, select
from sqlalchemy.orm import Session, aliased

from resultstore.db import dialect
from resultstore.db.database import Database
from resultstore.errors import ResultStoreError, StoreUnavailableError
from resultstore.ingest import attempts, edits, forks, naming, planned, tables, withdrawal
from resultstore.ingest.batching import batched
from resultstore.ingest.history import History, is_status_edit, opening_of
from resultstore.ingest.update import SummaryCache, TrialUpdate
from resultstore.journal.events import LATE, RUN, TAKEN_OVER, UNNUMBERED, Batch, Ended, Numbered, Started, one_by_one
from resultstore.storage import versions, wide
from resultstore.storage.chunks.sealing import Sealer
from resultstore.storage.keytable import KeyTable
from resultstore.storage.models import Attempt, Edit, Experiment, Opening, Trial
from resultstore.storage.tables.writing import NewTable
from resultstore.storage.writing.supersession import count_results

_CACHED = 256
_OTHER = aliased(Attempt)
_OTHERS = exists().where(_OTHER.trial_id == Trial.id, _OTHER.id != Attempt.id)
_IS_CORRECTED = exists().where(Edit.trial_id == Trial.id, is_status_edit())
# Under a claim, the attempt that planned the trial and an agent's lease are no company.
_OTHERS_THAT_COUNT = _OTHERS.where(Opening.claim.is_(None) | (_OTHER.kind != LATE) | _OTHER.base_step.is_not(None))
_KNOWN, _KNOWN_IN_0002 = (
    select(Experiment, Trial, Attempt, opening, others | _IS_CORRECTED)
    .join_from(Attempt, Trial)
    .join(Experiment)
    .where(Attempt.uid == bindparam("uid"))
    for opening, others in ((Opening, _OTHERS_THAT_COUNT), (null(), _OTHERS))
)
_KNOWN = _KNOWN.outerjoin(Opening, Opening.attempt_id == Attempt.id)
_LOCK_TRIAL = (
    select(Trial.id).join(Attempt).where(Attempt.uid == bindparam("uid")).with_for_update(key_share=True, of=Trial)
)


class Outcome(NamedTuple):
    experiment: str
    trial: str
    new_results: int = 0
    notice: str | None = None
    warning: str | None = None  # For results that a forgotten argument would explain.
    trial_uid: str | None = None
    applied: int = 0
    base_step: int | None = None
    previous_step: int | None = None
    is_taken_over: bool = False  # Another worker has claimed the trial.


class _Known(NamedTuple):
    experiment: Experiment
    trial: Trial
    attempt: Attempt
    opening: Opening | None
    has_company: bool  # The trial has another attempt, or a status that a user set.


class StoreBehindError(StoreUnavailableError):
    """The store has lost events that were applied to it, as when a backup replaces it."""

    def __init__(self, attempt: str, results: int, applied: int) -> None:
        super().__init__("The store was replaced.")
        self.attempt, self.results, self.applied = attempt, results, applied


class Applier:
    """Owns the caches that spare a transaction from reading back what the last one wrote. One thread at a time."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.table_transactions = 0
        self._keys: defaultdict[str, KeyTable] = defaultdict(KeyTable)
        self._summaries: defaultdict[int, SummaryCache] = defaultdict(SummaryCache)
        self._sealer = Sealer()  # Survives `forget`: it checks each chunk builder against the store.
        self._intake = tables.Intake(database.location)
        self._stale_views: dict[int, int] = {}  # The key revision that each experiment's views lack.
        self._tried_views: dict[str, int] = {}  # The key revision at which each refresh was last tried.
        self._view_problems: list[str] = []
        self._is_recorded = True  # False for a store of format 0002, which has no place for openings.
        self._finals: dict[str, object] = {}  # For such a store, each attempt's `Opening.finals`.

    def apply(
        self, batches: Sequence[Batch], timeout: float, awaited: Collection[str] = (), patient: bool = True
    ) -> list[Outcome]:
        """Apply each batch wholly or not at all.

        Attempts in `awaited` are being opened now, and raise for if_exists="error". A large table's rows are stored
        first, in transactions of their own; without `patient`, `TablesFirst` leaves that to the caller.
        """
        groups = [batches] if self.database.one_transaction_for_many_trials else [[batch] for batch in batches]
        outcomes = []
        while groups:
            try:
                with self._intake.deferring(), self.transaction(timeout) as session:
                    outcomes += [self.apply_in(session, batch, batch.attempt in awaited) for batch in groups[0]]
                del groups[0]
            except tables.TablesFirst as first:
                if not patient:
                    raise
                while first.tables:
                    self.store_some_rows(first.tables, timeout)
        return outcomes

    def store_some_rows(self, waiting: list[NewTable], timeout: float) -> None:
        tables.store_in_steps(self.database, waiting, timeout, seconds=0)
        self.table_transactions += 1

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
                batch = batch._replace(events=one_by_one(batch.events))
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
                version = versions.checked_version(conn, str(self.database.location))
                self._is_recorded = version != "0002"
                if not versions.is_usable(version):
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
        known, first = self._find(session, batch.attempt), batch.events[0][1]
        if batch.after is not None and (not known or known.attempt.applied < batch.after):
            had = count_results(session.connection(), known.trial.id, known.attempt.id) if known else 0
            raise StoreBehindError(batch.attempt, had, known.attempt.applied if known else 0)
        if not known and isinstance(first, Started):
            if first.parent and first.joins and not first.settled:  # A child can be first to reach the store.
                self.apply_in(session, Batch(first.joins, [(UNNUMBERED, Started(*first.parent))], batch.live))
            if (first.role or first.fork_from) and len(batch.events) > 1:  # It may leave its trial as soon as it opens.
                opened = self.apply_in(session, batch._replace(events=batch.events[:1]), awaited)
                return self.apply_in(session, batch)._replace(notice=opened.notice)
            attempts.lock_names(session.connection(), first)
        with ExitStack() as files:
            is_delayed = self._is_recorded and not (batch.live or batch.copied)
            waiting = self._make_way(session, batch, files) if is_delayed and not known else []
            update, outcome = self._update(session, batch, known, awaited)
            leaving = update.leaving
            if not leaving and is_delayed and any(type(event) is Ended for _, event in batch.events):
                leaving = withdrawal.counted_from_too_early(update.history)
            if leaving:
                waiting += withdrawal.withdraw(update.history, leaving, bool(update.leaving), self._sealer, files)
            self._place_again(session, waiting, files)
        if self._is_recorded and not known and not batch.live:
            forks.link_waiting(session)
        if waiting and (moved := self._find(session, batch.attempt)):
            return _outcome(*moved[:3])._replace(new_results=outcome.new_results, notice=outcome.notice)
        return outcome

    def plan_in(self, session: Session, trials: Sequence[Started], tags: Mapping[str, str]) -> None:
        """Many times quicker than applying each of these late additions, which are new trials of one experiment."""
        experiment = attempts.experiment_named(session, trials[0].experiment)
        skew = (trials[0].skew or 0) + self.database.clock_lead(session.connection())
        planned.add(session, experiment, self._keys[experiment.uid], trials, tags, skew)
        self._note_keys(experiment)

    def move_in(self, session: Session, trial_ids: Collection[int], to: str, at: int) -> None:
        """As for `edits.move_all`."""
        self._note_keys(edits.move_all(session, trial_ids, to, at))

    def _note_keys(self, experiment: Experiment) -> None:
        revision = experiment.key_revision
        if experiment.view_revision not in (None, revision) and self._tried_views.get(experiment.uid) != revision:
            self._stale_views[experiment.id] = self._tried_views[experiment.uid] = revision

    def _find(self, session: Session, uid: str) -> _Known | None:
        is_shared = not dialect.is_sqlite(session.connection())
        while True:
            locked = session.scalar(_LOCK_TRIAL, {"uid": uid}) if is_shared else None
            found = session.execute(_KNOWN if self._is_recorded else _KNOWN_IN_0002, {"uid": uid}).first()
            # While the lock was awaited, the attempt may have left that trial.
            if not is_shared or not found or found[1].id == locked:
                return found and _Known(*found)
            session.expunge_all()

    def _make_way(self, session: Session, batch: Batch, files: ExitStack) -> list[withdrawal.Withdrawn]:
        started = batch.events[0][1]
        if (
            type(started) is not Started
            or started.skew is None
            or started.kind != RUN
            or started.joins
            or started.settled
        ):
            return []
        skew = started.skew + self.database.clock_lead(session.connection())
        found = withdrawal.overtaking(session, batch.attempt, started, skew)
        return [one for overtaken in found for one in withdrawal.withdraw(*overtaken, False, self._sealer, files)]

    def _place_again(self, session: Session, waiting: list[withdrawal.Withdrawn], files: ExitStack) -> None:
        waiting = list(waiting)
        while waiting:
            waiting.remove(launch := min(waiting, key=lambda launch: launch.start))
            for batch in itertools.chain.from_iterable(batched(launch)):
                update, _ = self._update(session, batch, self._find(session, batch.attempt), False)
            if update.leaving and not launch.is_rerun:
                again = withdrawal.withdraw(update.history, update.leaving, True, self._sealer, files)
                again[0].afterwards += launch.afterwards
                waiting += again
                continue
            for uid, seq, event in launch.afterwards:
                self._update(session, Batch(uid, [(seq, event)]), self._find(session, uid), False)

    def _update(
        self, session: Session, batch: Batch, known: _Known | None, awaited: bool
    ) -> tuple[TrialUpdate, Outcome]:
        first, notice = batch.events[0][1], None
        if known:
            experiment, trial, attempt, stored, has_company = known
            opening = opening_of(attempt, stored)
        elif isinstance(first, Started):
            experiment, trial, opening, notice = attempts.start(
                self.database, session, batch, first, awaited, self._is_recorded
            )
            is_first_claim = first.claim and trial.num_attempts == 1 and not trial.last_seq
            attempt, has_company = opening.attempt, bool(trial.config_number and not is_first_claim)
        else:
            raise LookupError(f"the store has no attempt {batch.attempt}")
        if not self._is_recorded:
            opening.finals = self._finals.get(attempt.uid)
        history = History(session, trial, opening, self._is_recorded, not has_company)
        caches = self._keys[experiment.uid], self._summaries[trial.id], self._sealer, self._intake
        update = TrialUpdate(history, experiment, *caches, batch.copied)
        if not known and isinstance(first, Started):
            update.begin(first)
        if batch.origin and attempt.applied < batch.origin[0]:
            attempt.previous_step = batch.origin[1]
        update.apply(batch.events)
        if not self._is_recorded and opening.finals:
            self._finals[attempt.uid] = opening.finals
        for edit in update.edits:
            experiment = edits.apply(session, experiment, trial, attempt, edit)
        self._note_keys(experiment)
        outcome = _outcome(experiment, trial, attempt)
        return update, outcome._replace(new_results=update.new_results, notice=notice, warning=update.warning)


def _outcome(experiment: Experiment, trial: Trial, attempt: Attempt) -> Outcome:
    steps = attempt.base_step, attempt.previous_step
    return Outcome(
        experiment.name, trial.name, 0, None, None, trial.uid, attempt.applied, *steps, attempt.ended_by == TAKEN_OVER
    )


def _refresh_shared_views(conn: Connection, experiment_id: int, key_revision: int) -> list[str]:
    # Of many writers that have added keys, the first here usually covers all.
    dialect.lock_name(conn, f"resultstore views {experiment_id}")
    shown = conn.scalar(select(Experiment.view_revision).where(Experiment.id == experiment_id))
    return wide.refresh(conn, experiment_id, brief=True) if shown is not None and shown < key_revision else []
