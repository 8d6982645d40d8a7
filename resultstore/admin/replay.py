"""A stored trial as the events that would store it again, under the same attempts and numbers."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, select

from resultstore.core.cells import from_json
from resultstore.core.packing import unpack
from resultstore.ingest.attempts import PROVENANCE
from resultstore.ingest.configs import CORRECTED
from resultstore.journal import events
from resultstore.storage import contents
from resultstore.storage.models import attachments, attempts, configs, edits, log_entries, sources, tags
from resultstore.storage.rows import stored_results

Stream = Iterator[tuple[str, int, events.Event]]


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
    conn: Connection, experiment: Row[Any], trial: Row[Any], uid: str, names: dict[int, str], applied: Mapping[str, int]
) -> Stream:
    """In an order that keeps the results' logged order, the attempts' numbers and the configs' history.

    `uid` is the trial's uid in the target store.
    `applied` has each attempt's latest event in the target. Results are left out if the target has them all.
    """
    stored = conn.execute(select(attempts).where(attempts.c.trial_id == trial.id).order_by(attempts.c.id)).all()
    uids = {attempt.id: attempt.uid for attempt in stored}
    queues, unnumbered = _queues(conn, experiment, trial, uid, list(stored))
    ahead = {row.id: applied.get(row.uid, -1) for row in stored if row.applied > applied.get(row.uid, -1)}
    for result in stored_results(conn, trial.id) if ahead else ():
        # Later calls at its step may have added to a result that the target has.
        if result.event <= ahead.get(result.attempt_id, -1) and not uids[result.attempt_id].startswith(events.IMPORTED):
            whole = events.Completed(result.logged_at, result.step, result.event, result.as_logged(names))
            yield uids[result.attempt_id], events.UNNUMBERED, whole
            continue
        queue = queues[result.attempt_id]
        while queue and queue[0].seq < result.event:
            yield from queue[0].emit()
        values = result.as_logged(names)
        yield (
            uids[result.attempt_id],
            result.event,
            events.Result(result.logged_at, result.step, values, result.superseded),
        )
    for queue in queues.values():
        while queue:
            yield from queue[0].emit()
    for item in unnumbered:
        yield from item.emit()
    first = stored[0].uid
    for tag in conn.execute(select(tags).where(tags.c.trial_id == trial.id)).all():
        yield first, events.UNNUMBERED, events.Tagged(tag.updated_at, {tag.key: tag.value})
    for edit in conn.execute(select(edits).where(edits.c.trial_id == trial.id)).all():
        yield first, events.UNNUMBERED, events.Edited(edit.updated_at, edit.field, unpack(edit.value), copied=True)
    # An attempt's last events may have left no row of their own.
    for attempt in stored:
        yield attempt.uid, attempt.applied, events.Heartbeat(attempt.started_at)
    for source in conn.execute(select(sources).where(sources.c.trial_id == trial.id)).all():
        yield first, events.UNNUMBERED, events.Sourced(trial.started_at, source.key, source.state, if_new=True)
    if trial.source_id or experiment.driver:
        driver = experiment.driver and from_json(experiment.driver, None)
        yield first, events.UNNUMBERED, events.Described(trial.started_at, trial.source_id, driver)


def _queues(
    conn: Connection, experiment: Row[Any], trial: Row[Any], uid: str, stored: list[Row[Any]]
) -> tuple[dict[int, deque[_Item]], list[_Item]]:
    """Each attempt's items in order, and the failures that have no place in that order."""
    logged = select(configs).where(configs.c.trial_id == trial.id, configs.c.event != CORRECTED)
    logged_configs = conn.execute(logged.order_by(configs.c.number)).all()
    opening = {config.attempt_id: config for config in logged_configs if config.event == events.UNNUMBERED}
    uids = {attempt.id: attempt.uid for attempt in stored}
    by_number = {attempt.number: attempt.uid for attempt in reversed(stored)}
    items: defaultdict[int, list[_Item]] = defaultdict(list)
    starts: deque[_Item] = deque()
    for attempt in stored:
        joins = (
            None
            if attempt is stored[0]
            else by_number[attempt.number]
            if attempt.kind == events.LATE
            else stored[0].uid
        )
        items[attempt.id].append(_opening(experiment, trial, uid, attempt, opening.get(attempt.id), joins))
        items[attempt.id][0].join(starts)
    history: deque[_Item] = deque()
    for config in logged_configs:
        item = items[config.attempt_id][0]
        if config.event != events.UNNUMBERED:
            changed = events.Configured(config.logged_at, from_json(config.json, config.exact), config.from_step)
            items[config.attempt_id].append(item := _Item(item.attempt, config.event, [changed]))
        item.join(history)
    unnumbered: list[_Item] = []
    found = conn.execute(select(log_entries).where(log_entries.c.trial_id == trial.id).order_by(log_entries.c.id)).all()
    for _, group in itertools.groupby(found, lambda row: (row.attempt_id, row.event or -row.id)):
        entry, *more = group
        item = _Item(uids[entry.attempt_id], entry.event, [_entry(entry, more)])
        (items[entry.attempt_id] if entry.event else unnumbered).append(item)
    for row, attachment in contents.stored(conn, attachments.c.trial_id == trial.id, attachments.c.seq.is_(None)):
        attached = events.Attached(row.logged_at, row.key, attachment, row.step, row.superseded)
        items[row.attempt_id].append(_Item(uids[row.attempt_id], row.event, [attached]))
    queues: dict[int, deque[_Item]] = {}
    for attempt_id, attempt_items in items.items():
        for item in sorted(attempt_items, key=lambda item: item.seq):
            item.join(queues.setdefault(attempt_id, deque()))
    return queues, unnumbered


def _opening(
    experiment: Row[Any], trial: Row[Any], uid: str, attempt: Row[Any], config: Row[Any] | None, joins: str | None
) -> _Item:
    started = events.Started(
        at=attempt.started_at,
        experiment=experiment.name,
        trial=trial.name,
        config=config and from_json(config.json, config.exact),
        logdir=trial.logdir,
        if_exists="replace" if attempt.replaces and joins else "new",
        resume_from=attempt.resume_from,
        provenance={name: getattr(attempt, name) for name in PROVENANCE},
        kind=attempt.kind,
        joins=joins,
        copied={
            "merged_name": trial.merged_name or trial.name,
            "requested_name": trial.requested_name,
            "from_step": config and config.from_step,
            "opened_in": trial.opened_in,
            "skew": attempt.skew,
            "resume_cuts": attempt.resume_cuts,
        },
        settled=(uid, trial.name),
    )
    # The attempt's start, heartbeat and end go first, so that a later attempt never takes it for stopped.
    span: list[events.Event] = [started, events.Heartbeat(attempt.heartbeat_at)]
    if attempt.ended_by:
        span.append(events.Ended(attempt.ended_at, attempt.status, attempt.ended_by))
    return _Item(attempt.uid, events.UNNUMBERED, span)


def _entry(entry: Row[Any], more: list[Row[Any]]) -> events.Event:
    if entry.kind == "console":
        return events.Printed(entry.logged_at, entry.type, [line.message for line in (entry, *more)])
    if entry.kind == "system":
        return events.Sampled(entry.logged_at, from_json(entry.message, None))
    if entry.kind == "error":
        return events.Failed(entry.logged_at, entry.type, entry.message, entry.traceback, entry.step)
    if entry.kind == "message":
        return events.Message(entry.logged_at, entry.message, entry.level, entry.step)
    return events.Rewound(entry.logged_at, from_json(entry.message, None) if entry.message else entry.step)
