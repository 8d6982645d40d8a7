"""A stored launch as its loggers gave it, without the trial, steps and keys that the store chose for it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Row, select

from resultstore.core.attachments import MORE_ROWS
from resultstore.core.cells import from_json
from resultstore.ingest import final_scores, openings, replay
from resultstore.ingest.history import History
from resultstore.journal import events
from resultstore.storage import models
from resultstore.storage.models import Experiment, Opening
from resultstore.storage.writing.recent_rows import Recent


def requested_config(history: History, opening: Opening) -> dict[str, Any] | None:
    config: dict[str, Any] | None = (opening.request or {}).get("config")
    if config is None or isinstance(config, dict):
        return config
    c = models.configs.c
    first = select(c.json, c.exact).where(c.trial_id == history.trial.id, c.number == 1)
    return dict(from_json(*history.conn.execute(first).one()))


def as_given(history: History, group: Sequence[Opening], names: dict[int, str], is_rerun: bool) -> replay.Stream:
    """With `is_rerun`, it asks for a new trial beside the one that it is in."""
    by_uid = {one.attempt.uid: one for one in group}
    by_number = {attempt.number: attempt.uid for attempt in history.attempts}
    logged = {key for one in group for key in history.uses(one)} if any(one.finals for one in group) else set()
    is_recounted = group[0].if_exists in ("auto", "append", "replace") and group[0].attempt.kind != events.LATE
    finals = {uid: final_scores.of(one) for uid, one in by_uid.items()}
    later_configs = {uid: list(one.later_config or ()) for uid, one in by_uid.items()}

    def start_of(attempt: Row[Any], stored_config: Row[Any] | None) -> events.Started:
        opening = by_uid[attempt.uid]
        started = _start(history, opening, attempt)
        if stored_config and not opening.if_exists:
            started = started._replace(config=from_json(stored_config.json, stored_config.exact))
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
    stream = replay.of_attempts(history.conn, history.trial.id, ids, start_of, names, {}, Recent())
    for uid, seq, event in ((item[0], *one) for item in stream for one in events.one_by_one([item[1:]])):
        waiting, is_known = later_configs[uid], False
        while waiting and 0 < waiting[0][0] <= seq:
            number, *fields = waiting.pop(0)
            is_known = number == seq
            yield uid, number, events.Configured(*fields)
        if not is_known:
            until = by_uid[uid].counted_until
            is_counted = is_recounted and (until is None or seq < until)
            yield from ((uid, *numbered) for numbered in _unplaced(seq, event, is_counted, finals[uid], logged))


def _start(history: History, opening: Opening, attempt: Row[Any]) -> events.Started:
    request: dict[str, Any] = dict(opening.request or {}) | {"config": requested_config(history, opening)}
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
        role=opening.stated_role,
        copied={
            **({} if opening.if_exists else {"resume_cuts": attempt.resume_cuts}),
            "skew": attempt.skew,
            "opening": asked if opening.if_exists else None,
            "fork": fork and replay.fork_fields(fork) if opening is history.openings[0] else None,
        },
    )


def _unplaced(
    seq: int, event: events.Event, is_counted: bool, finals: Mapping[str, final_scores.Final], logged: Collection[str]
) -> Iterator[events.Numbered]:
    """Without the step and the key that the trial had chosen for it. `logged` has the launch's own keys."""
    if type(event) is events.Result and not event.superseded:
        own = {key: final for key, final in finals.items() if key in event.values}
        own = {key: final for key, final in own.items() if not final.is_logged_too or final.step == event.step}
        if (plain := {key: value for key, value in event.values.items() if key not in own}) or not own:
            yield seq, event._replace(values=plain, step=None if is_counted else event.step)
            seq = events.UNNUMBERED
        if own:
            scores = {key if one.given_key in logged else one.given_key: event.values[key] for key, one in own.items()}
            overwrites = any(final.event for final in own.values())
            yield seq, events.Joined(event.at, event.step or 0, scores, overwrites, final=True)
    elif is_counted and (
        isinstance(event, events.Configured | events.Message | events.Failed)
        or (type(event) is events.Attached and event.attachment.media_type == MORE_ROWS)
    ):
        yield seq, event._replace(step=None)
    else:
        yield seq, event
