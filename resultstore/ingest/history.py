"""A trial's attempts with their openings, and what each has logged. Each part is read when it is first needed."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, null, select
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import set_committed_value
from sqlalchemy.util import memoized_property

from resultstore.core.cells import from_json
from resultstore.core.packing import unpack
from resultstore.core.statuses import TRAINING
from resultstore.ingest import lifecycle
from resultstore.journal.events import LATE, RUN, STATUS
from resultstore.storage import key_use
from resultstore.storage.generations import Generations
from resultstore.storage.key_use import KeyUse
from resultstore.storage.models import Attempt, Opening, Trial, edits, log_entries
from resultstore.storage.rows import key_names
from resultstore.storage.writing.supersession import Cut

UNSETTLED = -1  # As `Opening.follows`: the attempt has copied results, to which no rule has been applied.


class Rewind(NamedTuple):
    attempt: Attempt
    event: int
    at: int  # By the store's clock.
    cut: Cut

    @classmethod
    def of(cls, attempt: Attempt, event: int, own_time: int, cut: Cut) -> "Rewind":
        return cls(attempt, event, max(own_time, attempt.started_at) + attempt.skew, cut)


def opening_of(attempt: Attempt, stored: Opening | None) -> Opening:
    """An attempt that has no stored opening trains, and no rule is inferred for it."""
    opening = stored or Opening(attempt_id=attempt.id, role=TRAINING, generation=attempt.number, follows=0)
    set_committed_value(opening, "attempt", attempt)
    return opening


def in_order(opening: Opening) -> tuple[int, str]:
    return lifecycle.start(opening.attempt), opening.attempt.uid


class History:
    """`own` is that of the attempt that is being written. `is_alone` promises no other, and no corrected status.

    Without `is_recorded` the store has format 0002, which keeps neither openings nor causes.
    """

    def __init__(self, session: Session, trial: Trial, own: Opening, is_recorded: bool, is_alone: bool) -> None:
        self.session, self.conn = session, session.connection()
        self.trial, self.own, self.is_recorded, self.is_alone = trial, own, is_recorded, is_alone
        self._has_corrected_status = False
        self._by_id = {own.attempt.id: own}
        self._uses: dict[Opening, dict[str, KeyUse]] = {}
        if is_recorded and own.keys is not None and own.keys_until == own.attempt.applied:
            self.uses(own)

    @classmethod
    def of_trial(cls, session: Session, trial: Trial) -> "History":
        """Where no attempt is being written. The first stands in as `own`."""
        first = select(Attempt, Opening).outerjoin(Opening).where(Attempt.trial_id == trial.id).order_by(Attempt.id)
        return cls(session, trial, opening_of(*session.execute(first.limit(1)).one()), True, False)

    @memoized_property
    def openings(self) -> list[Opening]:
        """In the order in which they started, without late additions."""
        if self.is_alone:
            return [] if self.own.attempt.kind == LATE else [self.own]
        return self._load(Attempt.kind != LATE)

    @memoized_property
    def late(self) -> list[Opening]:
        if self.is_alone:
            return [self.own] if self.own.attempt.kind == LATE else []
        return self._load(Attempt.kind == LATE)

    @property
    def everyone(self) -> list[Opening]:
        return [*self.openings, *self.late]

    @property
    def runs(self) -> list[Opening]:
        return [one for one in self.openings if one.attempt.kind == RUN]

    @property
    def deciding_runs(self) -> list[Opening]:
        """Those whose status is the trial's: the ones that train or, if none does, all."""
        return [one for one in self.runs if one.role == TRAINING] or self.runs

    @property
    def is_plain(self) -> bool:
        """Whether the trial is one training, so that there is nothing to judge."""
        own = self.own
        is_training = own.attempt.kind == RUN and own.role == TRAINING and own.follows != UNSETTLED
        return self.is_alone and is_training and not (own.finals or self._has_corrected_status)

    @property
    def attempts(self) -> list[Attempt]:
        return [opening.attempt for opening in self.openings]

    def __getitem__(self, attempt_id: int) -> Opening:
        return self._by_id.get(attempt_id) or self._load(Attempt.id == attempt_id)[0]

    @property
    def generations(self) -> Generations:
        return Generations({one.attempt.number: one.generation for one in self.openings})

    @memoized_property
    def corrected_statuses(self) -> list[tuple[int, str]]:
        """When a user set each status, earliest first."""
        if self.is_alone and not self._has_corrected_status:
            return []
        found = select(edits.c.updated_at, edits.c.value).where(edits.c.trial_id == self.trial.id)
        return sorted((at, unpack(value)) for at, value in self.conn.execute(found.where(is_status_edit())))

    def note_corrected_status(self) -> None:
        self._has_corrected_status = True
        vars(self).pop("corrected_statuses", None)

    def has_unsettled(self) -> bool:
        """Attempts with no opening cannot say, and count as unsettled."""
        everyone = self.everyone
        is_mixed = any(one.if_exists for one in everyone) and not all(one.if_exists for one in everyone)
        return is_mixed or any(one.follows == UNSETTLED for one in everyone)

    def rewinds(self) -> list[Rewind]:
        c, found = log_entries.c, []
        query = select(c.attempt_id, c.event, c.logged_at, c.step, c.message)
        for id, event, at, step, cuts in self.conn.execute(
            query.where(c.trial_id == self.trial.id, c.kind == "rewind")
        ):
            attempt = self[id].attempt
            found.append(Rewind.of(attempt, event, at, from_json(cuts, None) if cuts else step))
        return found

    def names(self) -> dict[int, str]:
        return key_names(self.conn, self.trial.experiment_id)

    def uses(self, opening: Opening) -> dict[str, KeyUse]:
        if opening not in self._uses:
            if opening.keys is not None and opening.keys_until == opening.attempt.applied:
                self._uses[opening] = {key: KeyUse._make(use) for key, use in opening.keys.items()}
            else:
                self._scan(opening)
        return self._uses[opening]

    def note_use(self, key: str, use: KeyUse) -> None:
        """For values that the attempt has just stored."""
        key_use.add(self._uses[self.own], key, use)

    @property
    def knows_own_uses(self) -> bool:
        return self.own in self._uses

    def forget_own_uses(self) -> None:
        if self._uses.pop(self.own, None) is not None:
            self.own.keys_until = None

    def keep_own_uses(self) -> None:
        if self.knows_own_uses:
            self._keep(self.own)

    def _scan(self, wanted: Opening) -> None:
        """One scan of the trial's rows serves every attempt that lacks its keys."""
        stale = {one for one in self.openings if one.keys is None or one.keys_until != one.attempt.applied}
        stale = {wanted, *(stale - self._uses.keys())}
        found = key_use.stored(self.conn, [one.attempt for one in stale], self.names())
        for opening in stale:
            self._uses[opening] = found[opening.attempt.id]
            self._keep(opening)

    def _keep(self, opening: Opening) -> None:
        opening.keys = {key: list(use) for key, use in self._uses[opening].items()}
        opening.keys_until = opening.attempt.applied
        self.session.add(opening)

    def _load(self, condition: ColumnElement[bool]) -> list[Opening]:
        query: Any = select(Attempt, Opening).outerjoin(Opening) if self.is_recorded else select(Attempt, null())
        found = []
        for attempt, stored in self.session.execute(query.where(Attempt.trial_id == self.trial.id, condition)):
            if attempt.id not in self._by_id:
                self._by_id[attempt.id] = opening_of(attempt, stored)
            found.append(self._by_id[attempt.id])
        return sorted(found, key=in_order)


def is_status_edit() -> ColumnElement[bool]:
    return edits.c.field.startswith(STATUS)
