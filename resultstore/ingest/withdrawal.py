"""Take launches out of a trial as the events that made them, so that they can be placed again.

A rerun is found out only by its results, and then leaves for a trial of its own. And where a journal arrives after
those of later launches, these step back and follow it, so that the order of arrival does not matter.
"""

import marshal
import math
import tempfile
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from typing import IO

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from resultstore.core.cells import config_digest
from resultstore.core.packing import pack, unpack
from resultstore.core.statuses import FOLLOW_UP, PENDING
from resultstore.db import dialect
from resultstore.ingest import configs, launch_events, launches, lifecycle, openings, replay, tags
from resultstore.ingest.history import History, in_order
from resultstore.ingest.launches import Launch
from resultstore.ingest.superseding import Superseder
from resultstore.journal import events
from resultstore.storage import models
from resultstore.storage.chunks.sealing import Sealer
from resultstore.storage.keytable import KeyTable
from resultstore.storage.models import Attempt, Experiment, Opening, Trial
from resultstore.storage.writing import corrections


class Withdrawn:
    """One launch's events, kept in a file. `afterwards` are its user's edits, for when it has found its trial."""

    def __init__(
        self, start: int, is_rerun: bool, file: IO[bytes], stream: replay.Stream, afterwards: replay.Stream
    ) -> None:
        self.start, self.is_rerun, self._file, self._offset = start, is_rerun, file, file.tell()
        for uid, seq, event in stream:
            marshal.dump(pack((uid, seq, events.KINDS.index(type(event)), *event), contents=False), file)
        self._end, self.afterwards = file.tell(), list(afterwards)

    def __iter__(self) -> replay.Stream:
        self._file.seek(self._offset)
        while self._file.tell() < self._end:
            uid, seq, kind, *fields = unpack(marshal.load(self._file))
            yield uid, seq, events.KINDS[kind](*fields)


def overtaking(session: Session, uid: str, started: events.Started, skew: int) -> list[tuple[History, list[Launch]]]:
    """The stored launches that began after this one, and would have found it in their trial."""
    # The uids are in the order of time too, and are not shifted to follow a clock that was set.
    is_later = (Attempt.started_at + Attempt.skew > started.at + skew) & (Attempt.uid > uid)
    family = Trial.requested_name == started.trial, Experiment.name == started.experiment, Trial.merged_name.is_(None)
    query = select(Trial).join(Experiment).join(Attempt).join(Opening)
    query = query.where(*family, is_later, Attempt.kind == events.RUN, Opening.if_exists.is_not(None))
    found = []
    for trial in session.scalars(query.distinct().order_by(Trial.id)).all():
        if not dialect.is_sqlite(session.connection()):
            session.refresh(trial, with_for_update={"key_share": True})
        history = History.of_trial(session, trial)
        grouped = launches.grouped(history.openings)
        for index, launch in enumerate(grouped):
            first = launch[0].attempt
            if first.uid > uid and lifecycle.start(first) > started.at + skew and _depends_on(history, launch, started):
                found.append((history, grouped[index:]))
                break
    return found


def counted_from_too_early(history: History) -> list[Launch]:
    """The launches that counted their steps on before the whole of this attempt, which has ended, had arrived."""
    attempt = history.own.attempt
    if history.is_alone or attempt.ended_at is None or attempt.previous_step is None:
        return []
    grouped = launches.grouped(history.openings)
    for index, (first, *others) in enumerate(grouped):
        is_counted = (
            first.if_exists in ("auto", "append")
            and first.counted_until != 0
            and first.resumed_at != 0
            and history.own not in others
        )
        is_later = lifecycle.start(first.attempt) > lifecycle.last_heard(attempt)
        base = first.attempt.base_step
        if is_counted and is_later and base is not None:
            return grouped[index:] if base < attempt.previous_step and not attempt.superseded_after else []
    return []


def withdraw(
    history: History, leaving: list[Launch], is_rerun: bool, sealer: Sealer, files: ExitStack
) -> list[Withdrawn]:
    """With `is_rerun`, the first of these launches is to start a trial."""
    session, trial = history.session, history.trial
    moved = {one.attempt.number for launch in leaving for one in launch}
    owners = {attempt.number for attempt in history.attempts}
    # A late result that came after a launch must follow it again, even where it stays in the trial.
    since = math.inf if is_rerun else lifecycle.start(leaving[0][0].attempt)
    late = [
        one for one in history.late if one.attempt.number in (owners if lifecycle.start(one.attempt) > since else moved)
    ]
    groups = [*leaving, *([one] for one in late)]
    gone = [one for group in groups for one in group]
    is_whole = len(gone) == len(history.everyone)
    superseder = Superseder(history, sealer)
    superseder.restore_all()
    session.flush()
    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    names = history.names()
    withdrawn = []
    for group in groups:
        is_first = group is groups[0]
        stream = launch_events.as_given(history, group, names, is_rerun and is_first)
        afterwards = (
            replay.of_trial(history.conn, trial.id, group[0].attempt.uid, False) if is_whole and is_first else iter(())
        )
        withdrawn.append(Withdrawn(lifecycle.start(group[0].attempt), is_rerun and is_first, file, stream, afterwards))
    if is_whole:
        history.conn.execute(delete(models.trials).where(models.trials.c.id == trial.id))
        fork = session.identity_map.get(session.identity_key(models.Fork, trial.id))
        _forget(session, [*gone, *(one.attempt for one in gone), trial, fork])
    else:
        _remove(history, gone)
        _settle_rest(History.of_trial(session, trial), sealer)
    return withdrawn


def _depends_on(history: History, launch: Launch, earlier: events.Started) -> bool:
    first = launch[0]
    if first.if_exists not in ("auto", "append", "replace") or "settled" in first.request:
        return False
    rank = (earlier.provenance or {}).get("rank")
    if first.job and first.job == openings.job_of(earlier) and all(one.attempt.rank != rank for one in launch):
        return False
    config = launch_events.requested_config(history, first)
    if first.if_exists != "auto" or first.resumed_at == 0:
        return True
    is_alike = config is None or config_digest(config) == config_digest(earlier.config or {})
    logdir = first.request.get("logdir")
    return is_alike and (logdir == earlier.logdir or first.stated_role == FOLLOW_UP or (config, logdir) == (None, None))


def _remove(history: History, gone: Collection[Opening]) -> None:
    session, conn, trial = history.session, history.conn, history.trial
    ids, uids = {one.attempt.id for one in gone}, [one.attempt.uid for one in gone]
    rest = [one.attempt for one in sorted(history.everyone, key=in_order) if one.attempt.id not in ids]
    corrections.remove_attempts(conn, trial.id, ids)
    tags.remove_attempts(conn, trial.id, ids)
    experiment, keys = session.get_one(Experiment, trial.experiment_id), KeyTable()
    configs.remove_attempts(conn, trial, rest, lambda kinds: keys.positions(session, experiment, kinds, True))
    for table in (models.log_entries, models.attachments):
        conn.execute(delete(table).where(table.c.trial_id == trial.id, table.c.attempt_id.in_(ids)))
    theirs = models.edits.c.field.in_([events.STATUS + uid for uid in uids])
    conn.execute(delete(models.edits).where(models.edits.c.trial_id == trial.id, theirs))
    conn.execute(delete(models.attempts).where(models.attempts.c.id.in_(ids)))
    failures = models.log_entries.c.trial_id == trial.id, models.log_entries.c.kind == "error"
    trial.num_failures = conn.scalar(select(func.count()).where(*failures)) or 0
    trial.num_attempts = max(attempt.number for attempt in rest)
    trial.updated_at = max(attempt.ended_at or attempt.heartbeat_at for attempt in rest)
    requests = [history[attempt.id].request for attempt in rest if attempt.kind == events.RUN]
    if None not in requests:
        trial.logdir = next((one["logdir"] for one in reversed(requests) if "logdir" in one), None)
    if not requests:  # It is only planned again.
        trial.status, trial.silent_status, trial.heartbeat_at = PENDING, PENDING, None
    if trial.uid in uids:
        trial.uid = rest[0].uid
    _forget(session, [*gone, *(one.attempt for one in gone)])
    session.flush()


def _settle_rest(history: History, sealer: Sealer) -> None:
    superseder = Superseder(history, sealer)
    found = superseder.judge(everything=True)
    superseder.summaries_are_stale = True
    superseder.refresh_summaries()
    launches.settle_status(history, found.launches, events.now())
    for opening in history.everyone:
        sealer.seal(history.conn, history.trial, opening.attempt, opening.attempt.ended_at is not None)
    history.session.flush()


def _forget(session: Session, records: Sequence[object]) -> None:
    """SQLite gives a deleted row's id to the next new one."""
    for record in records:
        if record is not None and record in session:
            session.expunge(record)
