"""A stored trial as the events that would store it again, under the same attempts and numbers."""

import bisect
import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, select

from resultstore.core.cells import from_json
from resultstore.core.packing import unpack
from resultstore.ingest import forks, openings, tags
from resultstore.ingest.attempts import PROVENANCE
from resultstore.ingest.configs import CORRECTED
from resultstore.ingest.history import is_status_edit
from resultstore.journal import events
from resultstore.storage import contents, models
from resultstore.storage.models import (
    attachments,
    attempts,
    configs,
    edits,
    has_format_0003,
    log_entries,
    sources,
    trials,
)
from resultstore.storage.rows import StoredResults, among
from resultstore.storage.writing import corrections, recent_rows
from resultstore.storage.writing.recent_rows import Recent

Stream = Iterator[tuple[str, int, events.Event]]
StartOf = Callable[[Row[Any], Row[Any] | None], events.Started]  # Of an attempt, and the config that it opened with.


@dataclass(eq=False)
class _Item:
    """Events other than results. An item is emitted once it is first in each of its queues."""

    attempt: str
    seq: int
    events: list[events.Event]
    queues: list["deque[_Item]"] = field(default_factory=list)

    def join(self, queue: "deque[_Item]") -> None:
        queue.append(self)
        self.queues.append(queue)

    def emit(self) -> Stream:
        for queue in self.queues:
            while queue[0] is not self:
                yield from queue[0].emit()
        for queue in self.queues:
            queue.popleft()
        for event in self.events:
            yield self.attempt, self.seq, event


def trial_events(
    conn: Connection,
    experiment: Row[Any],
    trial: Row[Any],
    uid: str,
    names: dict[int, str],
    applied: Mapping[str, int],
    copied_seq: int,
) -> Stream:
    """A copy of a whole trial. `uid` is the trial's uid in the target, and `applied` is as for `of_attempts`.

    `copied_seq` is the trial's `last_seq` when it was last copied from this store to that target, or 0.
    """
    stored = conn.execute(select(attempts).where(attempts.c.trial_id == trial.id).order_by(attempts.c.id)).all()
    by_number = {attempt.number: attempt.uid for attempt in reversed(stored) if attempt.kind != events.LATE}
    first, opened, fork = stored[0], {}, None
    if has_format_0003(conn):
        found = conn.execute(select(models.openings).join(attempts).where(attempts.c.trial_id == trial.id)).mappings()
        opened = {opening["attempt_id"]: opening for opening in found if opening["if_exists"]}
        fork = conn.execute(select(models.forks).where(models.forks.c.trial_id == trial.id)).first()

    def opening_fields(attempt: Row[Any], fields: Sequence[str]) -> dict[str, Any] | None:
        return {name: opened[attempt.id][name] for name in fields} if attempt.id in opened else None

    def start_of(attempt: Row[Any], config: Row[Any] | None) -> events.Started:
        joins = by_number.get(attempt.number, first.uid) if attempt.kind == events.LATE else first.uid
        return events.Started(
            at=attempt.started_at,
            experiment=experiment.name,
            trial=trial.name,
            config=config and from_json(config.json, config.exact),
            logdir=trial.logdir,
            if_exists="replace" if attempt.replaces and attempt.id != first.id else "new",
            resume_from=attempt.resume_from,
            provenance=provenance_of(attempt),
            kind=attempt.kind,
            joins=None if attempt.id == first.id else joins,
            copied={
                "merged_name": trial.merged_name or trial.name,
                "requested_name": trial.requested_name,
                "from_step": config and config.from_step,
                "opened_in": trial.opened_in,
                "skew": attempt.skew,
                "resume_cuts": attempt.resume_cuts,
                "opening": opening_fields(attempt, (*openings.ASKED, *openings.LOGGED, "role", "generation")),
                "fork": fork and fork_fields(fork),
            },
            settled=(uid, trial.name),
        )

    ahead = (attempt for attempt in stored if attempt.applied > applied.get(attempt.uid, attempt.applied))
    amending = {attempt.id for attempt in ahead if not attempt.uid.startswith(events.IMPORTED)}
    is_known = copied_seq and amending <= opened.keys()  # Earlier releases keep no record of what they amend.
    recent = recent_rows.since(conn, trial.id, copied_seq, amending) if is_known else Recent()
    yield from of_attempts(conn, trial.id, [attempt.id for attempt in stored], start_of, names, applied, recent)
    for attempt in (*stored[1:], first):
        whole = events.Replayed(attempt.started_at, opening_fields(attempt, openings.LOGGED), attempt is first)
        yield attempt.uid, events.UNNUMBERED, whole
    yield from of_trial(conn, trial.id, first.uid, True)
    if experiment.driver:
        yield first.uid, events.UNNUMBERED, events.Described(trial.started_at, None, from_json(experiment.driver, None))


def of_attempts(
    conn: Connection,
    trial_id: int,
    ids: Collection[int],
    start_of: StartOf,
    names: dict[int, str],
    applied: Mapping[str, int],
    recent: Recent,
) -> Stream:
    """In an order that keeps the results' logged order, the attempts' numbers and the configs' history.

    `applied` has each attempt's latest event in the target. The target has all results but the `recent` ones.
    """
    stored = conn.execute(select(attempts).where(among(attempts.c.id, ids)).order_by(attempts.c.id)).all()
    uids = {attempt.id: attempt.uid for attempt in stored}
    ahead = {row.id: applied.get(row.uid, -1) for row in stored if row.applied > applied.get(row.uid, -1)}
    queues, unnumbered = _queues(conn, trial_id, stored, start_of, ahead)
    for results in corrections.as_logged(conn, trial_id, ahead, recent) if ahead else ():
        id = results.attempt_id
        yield from _in_turn(uids[id], results, names, queues[id], ahead[id])
    for queue in queues.values():
        while queue:
            yield from queue[0].emit()
    for item in unnumbered:
        yield from item.emit()
    for key, attempt_id, value, at in tags.by_attempt(conn, trial_id):
        if attempt_id in uids:
            yield uids[attempt_id], events.UNNUMBERED, events.Tagged(at, {key: value})
    for edit in conn.execute(select(edits).where(edits.c.trial_id == trial_id, is_status_edit())).all():
        if (uid := edit.field.removeprefix(events.STATUS)) in uids.values():
            yield uid, events.UNNUMBERED, events.Edited(edit.updated_at, edit.field, unpack(edit.value))
    # An attempt's last events may have left no row of their own.
    for attempt in stored:
        yield attempt.uid, attempt.applied, events.Heartbeat(attempt.started_at)


def _in_turn(uid: str, results: StoredResults, names: dict[int, str], queue: deque[_Item], applied: int) -> Stream:
    """The results, between the items of their attempt's queue."""
    numbers = results.events
    is_new = numbers[0] > max(applied, events.UNNUMBERED) and all(map(operator.lt, numbers, numbers[1:]))
    while is_new and not results.superseded and len(results.events) >= events.FEW:
        yield from _emit_before(queue, results.events[0])
        count = bisect.bisect_right(results.events, queue[0].seq) if queue else len(results.events)
        some, results = results.part(0, count), results.part(count)
        alike = events.Results(max(some.times), some.events, some.times, some.steps, some.as_logged(names))
        yield uid, some.events[-1], alike
    for result in results.each():
        values = result.as_logged(names)
        # Later calls at its step may have added to a result that the target has.
        if result.event <= applied and not uid.startswith(events.IMPORTED):
            yield uid, events.UNNUMBERED, events.Completed(result.logged_at, result.step, result.event, values)
        else:
            yield from _emit_before(queue, result.event)
            yield uid, result.event, events.Result(result.logged_at, result.step, values, result.superseded)


def _emit_before(queue: deque[_Item], seq: int) -> Stream:
    while queue and queue[0].seq < seq:
        yield from queue[0].emit()


def of_trial(conn: Connection, trial_id: int, carrier: str, is_copy: bool) -> Stream:
    """What belongs to the trial and to none of its attempts. `carrier` is the uid of any of them."""
    for edit in conn.execute(select(edits).where(edits.c.trial_id == trial_id, ~is_status_edit())).all():
        yield carrier, events.UNNUMBERED, events.Edited(edit.updated_at, edit.field, unpack(edit.value), is_copy)
    at, source_id = conn.execute(select(trials.c.started_at, trials.c.source_id).where(trials.c.id == trial_id)).one()
    for source in conn.execute(select(sources).where(sources.c.trial_id == trial_id)).all():
        yield carrier, events.UNNUMBERED, events.Sourced(at, source.key, source.state, if_new=True)
    if source_id:
        yield carrier, events.UNNUMBERED, events.Described(at, source_id)


def provenance_of(attempt: Row[Any]) -> dict[str, Any]:
    return {name: getattr(attempt, name) for name in PROVENANCE}


def fork_fields(fork: object) -> dict[str, Any]:
    return {name: getattr(fork, name) for name in forks.COPIED}


def _queues(
    conn: Connection, trial_id: int, stored: Sequence[Row[Any]], start_of: StartOf, ahead: Mapping[int, int]
) -> tuple[dict[int, deque[_Item]], list[_Item]]:
    """Each attempt's items in order, and the failures that have no place in that order.

    `ahead` has the target's latest event for each attempt of which it lacks any.
    """
    uids = {attempt.id: attempt.uid for attempt in stored}

    def theirs(table: Table) -> ColumnElement[bool]:
        return (table.c.trial_id == trial_id) & among(table.c.attempt_id, uids)

    def news(table: Table) -> ColumnElement[bool]:
        is_new = among(table.c.attempt_id, ahead) & (table.c.event > min(ahead.values(), default=0))
        return theirs(table) & (is_new | (table.c.event == events.UNNUMBERED))

    logged = select(configs).where(theirs(configs), configs.c.event != CORRECTED)
    logged_configs = conn.execute(logged.order_by(configs.c.number)).all()
    opening = {config.attempt_id: config for config in logged_configs if config.event == events.UNNUMBERED}
    items: defaultdict[int, list[_Item]] = defaultdict(list)
    starts: deque[_Item] = deque()
    for attempt in stored:
        # The attempt's start, heartbeat and end go first, so that a later attempt never takes it for stopped.
        span: list[events.Event] = [start_of(attempt, opening.get(attempt.id)), events.Heartbeat(attempt.heartbeat_at)]
        if attempt.ended_by:
            span.append(events.Ended(attempt.ended_at, attempt.status, attempt.ended_by))
        items[attempt.id].append(_Item(attempt.uid, events.UNNUMBERED, span))
        items[attempt.id][0].join(starts)
    history: deque[_Item] = deque()
    for config in logged_configs:
        item = items[config.attempt_id][0]
        if config.event != events.UNNUMBERED:
            changed = events.Configured(config.logged_at, from_json(config.json, config.exact), config.from_step)
            items[config.attempt_id].append(item := _Item(item.attempt, config.event, [changed]))
        item.join(history)
    unnumbered: list[_Item] = []
    found = conn.execute(select(log_entries).where(news(log_entries)).order_by(log_entries.c.id)).all()
    for _, group in itertools.groupby(found, lambda row: (row.attempt_id, row.event or -row.id)):
        entry, *more = group
        item = _Item(uids[entry.attempt_id], entry.event, [_entry(entry, more)])
        (items[entry.attempt_id] if entry.event else unnumbered).append(item)
    restorable = corrections.attachments_with_a_cause(conn, trial_id)
    for row, attachment in contents.stored(conn, news(attachments), attachments.c.seq.is_(None)):
        attached = events.Attached(
            row.logged_at, row.key, attachment, row.step, row.superseded and row.id not in restorable
        )
        items[row.attempt_id].append(_Item(uids[row.attempt_id], row.event, [attached]))
    queues: dict[int, deque[_Item]] = {}
    for attempt_id, attempt_items in items.items():
        for item in sorted(attempt_items, key=lambda item: item.seq):
            item.join(queues.setdefault(attempt_id, deque()))
    return queues, unnumbered


def _entry(entry: Row[Any], more: list[Row[Any]]) -> events.Event:
    if entry.kind == "console":
        return events.Printed(entry.logged_at, entry.type, [line.message for line in (entry, *more)])
    if entry.kind == "system":
        return events.Sampled(entry.logged_at, from_json(entry.message, None))
    if entry.kind == "error":
        return events.Failed(entry.logged_at, entry.type, entry.message, entry.traceback, entry.step)
    if entry.kind == "message":
        return events.Message(entry.logged_at, entry.message, entry.level, entry.step, entry.type)
    return events.Rewound(entry.logged_at, from_json(entry.message, None) if entry.message else entry.step)
