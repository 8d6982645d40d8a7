"""Take launches out of a trial as the events that made them, so that they can be placed again.

A rerun is found out only by its results, and then leaves for a trial of its own. And where a journal arrives after
those of later launches, these step back and follow it, so that the order of arrival does not matter.
"""

import marshal
import math
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any

from sqlalchemy import Row, delete, func, select
from sqlalchemy.orm import Session

from resultstore.core.cells import config_digest, from_json
from resultstore.core.packing import pack, unpack
from resultstore.core.statuses import PENDING
from resultstore.db import dialect
from resultstore.ingest import configs, finals, launches, lifecycle, openings, replay, tags
from resultstore.ingest.history import History, in_order, is_status_edit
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
    is_whole = len(gone) == len(history.openings) + len(history.late)
    superseder = Superseder(history, sealer)
    superseder.restore_all()
    session.flush()
    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    names = history.names()
    withdrawn = []
    for group in groups:
        is_first = group is groups[0]
        stream = _events(history, group, names, is_rerun and is_first)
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
    config = _requested_config(history, first)
    if first.if_exists != "auto" or first.resumed_at == 0:
        return True
    is_alike = config is None or config_digest(config) == config_digest(earlier.config or {})
    return is_alike and first.request.get("logdir") == earlier.logdir


def _requested_config(history: History, opening: Opening) -> dict[str, Any] | None:
    config: dict[str, Any] | None = (opening.request or {}).get("config")
    if config is None or isinstance(config, dict):
        return config
    c = models.configs.c
    first = select(c.json, c.exact).where(c.trial_id == history.trial.id, c.number == 1)
    return dict(from_json(*history.conn.execute(first).one()))


def _events(history: History, group: Sequence[Opening], names: dict[int, str], is_rerun: bool) -> replay.Stream:
    """The launch's events as its loggers gave them."""
    by_uid = {one.attempt.uid: one for one in group}
    by_number = {attempt.number: attempt.uid for attempt in history.attempts}
    logged = {key for one in group for key in history.uses(one)} if any(one.finals for one in group) else set()
    is_recounted = group[0].if_exists in ("auto", "append", "replace") and group[0].attempt.kind != events.LATE
    later_configs = {uid: list(one.later_config or ()) for uid, one in by_uid.items()}

    def start_of(attempt: Row[Any], _: object) -> events.Started:
        opening = by_uid[attempt.uid]
        started = _start(history, opening, attempt)
        if opening is not group[0] or attempt.kind == events.LATE:
            joins = by_number[attempt.number] if attempt.kind == events.LATE else group[0].attempt.uid
            return started._replace(joins=joins, settled=None, source_id=None)
        if not is_rerun:
            return started
        experiment = history.session.get_one(Experiment, history.trial.experiment_id).name
        opened_in = started.experiment if started.experiment != experiment else None
        return started._replace(
            experiment=experiment,
            if_exists="new",
            joins=None,
            settled=None,
            copied=(started.copied or {}) | {"opened_in": opened_in},
        )

    ids = [one.attempt.id for one in group]
    for uid, seq, event in replay.of_attempts(history.conn, history.trial.id, ids, start_of, names, {}):
        waiting, is_known = later_configs[uid], False
        while waiting and 0 < waiting[0][0] <= seq:
            number, *fields = waiting.pop(0)
            is_known = number == seq
            yield uid, number, events.Configured(*fields)
        if not is_known:
            yield from ((uid, *numbered) for numbered in _as_given(by_uid[uid], seq, event, is_recounted, logged))


def _start(history: History, opening: Opening, attempt: Row[Any]) -> events.Started:
    request: dict[str, Any] = dict(opening.request or {}) | {"config": _requested_config(history, opening)}
    experiment = history.session.get_one(Experiment, history.trial.experiment_id).name
    asked = {name: getattr(opening, name) for name in openings.ASKED}
    asked["request"] = opening.request and {name: value for name, value in request.items() if value is not None}
    fork = history.session.get(models.Fork, history.trial.id) if "fork_from" in request else None
    started = events.Started(
        **{"at": attempt.started_at, "experiment": experiment, "trial": history.trial.name} | request
    )
    return started._replace(
        if_exists="replace" if attempt.replaces else opening.if_exists or "append",
        resume_from=request.get("resume_from") if opening.if_exists else attempt.resume_from,
        provenance=replay.provenance_of(attempt),
        kind=attempt.kind,
        copied={
            "skew": attempt.skew,
            "opening": asked if opening.if_exists else None,
            "fork": fork and replay.fork_fields(fork) if opening is history.openings[0] else None,
        },
    )


def _as_given(
    opening: Opening, seq: int, event: events.Event, is_recounted: bool, logged: Collection[str]
) -> Iterator[events.Numbered]:
    """Without the step and the key that the trial had chosen for it. `logged` has the launch's own keys."""
    is_counted = is_recounted and (opening.counted_until is None or seq < opening.counted_until)
    if type(event) is events.Result and not event.superseded:
        own = {key: final for key, final in finals.of(opening).items() if key in event.values}
        own = {key: final for key, final in own.items() if not final.is_logged_too or final.step == event.step}
        if (plain := {key: value for key, value in event.values.items() if key not in own}) or not own:
            yield seq, event._replace(values=plain, step=None if is_counted else event.step)
            seq = events.UNNUMBERED
        if own:
            scores = {key if one.given_key in logged else one.given_key: event.values[key] for key, one in own.items()}
            overwrites = any(final.event for final in own.values())
            yield seq, events.Joined(event.at, event.step or 0, scores, overwrites, final=True)
    elif is_counted and isinstance(event, events.Configured | events.Message | events.Failed):
        yield seq, event._replace(step=None)
    else:
        yield seq, event


def _remove(history: History, gone: Collection[Opening]) -> None:
    session, conn, trial = history.session, history.conn, history.trial
    ids, uids = {one.attempt.id for one in gone}, [one.attempt.uid for one in gone]
    rest = [
        one.attempt for one in sorted((*history.openings, *history.late), key=in_order) if one.attempt.id not in ids
    ]
    corrections.remove_attempts(conn, trial.id, ids)
    tags.remove_attempts(conn, trial.id, ids)
    experiment, keys = session.get_one(Experiment, trial.experiment_id), KeyTable()
    configs.remove_attempts(conn, trial, rest, lambda kinds: keys.positions(session, experiment, kinds, True))
    for table in (models.log_entries, models.attachments):
        conn.execute(delete(table).where(table.c.trial_id == trial.id, table.c.attempt_id.in_(ids)))
    theirs = models.edits.c.field.in_([events.STATUS + uid for uid in uids])
    conn.execute(delete(models.edits).where(models.edits.c.trial_id == trial.id, is_status_edit(), theirs))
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
    launches.settle_status(history, found, events.now())
    for opening in (*history.openings, *history.late):
        sealer.seal(history.conn, history.trial, opening.attempt, opening.attempt.ended_at is not None)
    history.session.flush()


def _forget(session: Session, records: Sequence[object]) -> None:
    """SQLite gives a deleted row's id to the next new one."""
    for record in records:
        if record is not None and record in session:
            session.expunge(record)
