"""Apply one attempt's events to its trial, inside a transaction."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Update, bindparam, select
from sqlalchemy.orm.attributes import instance_state, set_committed_value

from resultstore.core.attachments import MORE_ROWS, attachments_in
from resultstore.core.cells import escape
from resultstore.core.statuses import FOLLOW_UP, RUNNING
from resultstore.core.values import whole_number
from resultstore.db import dialect
from resultstore.ingest import claims, configs, edits, final_scores, joining, launches, lifecycle, openings, steps
from resultstore.ingest.history import UNSETTLED, History, Rewind
from resultstore.ingest.superseding import Superseder
from resultstore.ingest.tables import Intake
from resultstore.ingest.tags import note_owner, set_tags
from resultstore.journal import events
from resultstore.storage import contents, key_use
from resultstore.storage.chunks.sealing import Sealer
from resultstore.storage.key_use import KeyUse
from resultstore.storage.keytable import KeyTable
from resultstore.storage.models import Attempt, Experiment, Trial, attempts, log_entries, sources, trials
from resultstore.storage.rows import fetch
from resultstore.storage.writing import amendments, recent_rows, summaries, supersession
from resultstore.storage.writing.packer import Packer, ResultBuffer
from resultstore.storage.writing.supersession import Cut, Events
from resultstore.storage.writing.tally import Tally

_ENTRY_COLUMNS = log_entries.c.keys()[1:]
# These leave a trial's `updated_at` as it is.
_NO_PROGRESS = {
    *(events.Heartbeat, events.Tagged, events.Described, events.Sourced),
    *(events.Replayed, events.Edited, events.Sampled, events.Printed, events.Attached),
}
_UPDATE_TRIAL, _UPDATE_ATTEMPT = (
    table.update().where(table.c.id == bindparam("its_id")) for table in (trials, attempts)
)
_HIGHEST_RECENCY = (
    "SELECT other.recency FROM _rs_trial t CROSS JOIN _rs_trial other WHERE t.id = {id} AND other.id <> t.id "
    "AND other.requested_name = t.requested_name ORDER BY other.recency DESC LIMIT 1"
)


@dataclass
class SummaryCache:
    """A trial's summaries, valid while the trial has this `revision`."""

    revision: str = ""
    tallies: dict[int, Tally] = field(default_factory=dict)


class TrialUpdate:
    """Gathers events, so that a batch of any length costs the same few statements."""

    def __init__(
        self,
        history: History,
        experiment: Experiment,
        keys: KeyTable,
        cache: SummaryCache,
        sealer: Sealer,
        intake: Intake,
        is_copy: bool,
    ) -> None:
        self.history, self.session, self.conn = history, history.session, history.conn
        self.experiment, self.trial = experiment, history.trial
        self.opening, self.attempt = history.own, history.own.attempt
        self._keys, self._cache, self._sealer, self._intake, self._is_copy = keys, cache, sealer, intake, is_copy
        self._superseder = Superseder(history, sealer)
        self._results: list[tuple[int, Any]] = []
        self._placed = ResultBuffer()
        self._too_late: list[tuple[int, int]] = []  # The step and seq of new results that a resume has superseded.
        self._configs: list[configs.Change] = []
        self._entries: list[tuple[Any, ...]] = []
        self._links: list[contents.Link] = []
        self._logged = False
        self._is_whole = not is_copy  # Whether the trial's attempts can be judged.
        self.new_results = 0
        self.leaving: list[launches.Launch] = []
        self.warning: str | None = None
        self.edits: list[events.Edited] = []  # Left to the caller, as they can change the trial's experiment.

    def begin(self, started: events.Started) -> None:
        """Go on from the attempt's `Started`, which has just created it."""
        self._logged = True
        if self.attempt.kind != events.LATE:
            self._superseder.resume(lifecycle.stops(self.history.attempts), self.attempt)
            self._superseder.refresh_summaries()
        if started.config is not None or not self.trial.config_number:
            from_step = (started.copied or {}).get("from_step")
            # The logger may not know the keys that were added since the trial began, and may only be evaluating.
            may_follow_up = self.opening.if_exists == "auto" and self.opening.resumed_at is None and self.trial.last_seq
            adds = bool(started.source_id or started.claim or (may_follow_up and not self._is_copy))
            self._configure(events.UNNUMBERED, started.at, started.config or {}, from_step, adds)
        if self._is_copy:
            self._unsettle()

    def apply(self, batch: Sequence[events.Numbered]) -> None:
        is_fenced = self.attempt.ended_by == events.TAKEN_OVER
        if is_fenced and not self._is_copy:
            batch = list(claims.fenced(self.attempt, batch))
        numbered: Iterable[events.Numbered] = batch
        if self.opening.counted_until is None and not self._is_copy:
            openings.note_first_step(self.opening, batch)
        if not joining.KINDS.isdisjoint([type(event) for _, event in batch]):
            numbered = self._joined(events.one_by_one(batch))
        elif self.opening.finals and not self._is_copy:
            numbered, _ = final_scores.route(self.history, events.one_by_one(batch))
        applied, latest, changed_at = self.attempt.applied, self.attempt.heartbeat_at, self.attempt.started_at
        for item in numbered:
            seq, event = item
            if 0 < seq <= applied:
                continue
            if type(event) is events.Result:
                self._results.append(item)
            elif type(event) is events.Results:
                self._place_alike(event := event.after(applied))
            elif type(event) is events.Started:
                continue
            elif type(event) not in joining.KINDS:
                self._place_results()
                self._apply_other(seq, event)
                if type(event) is events.Heartbeat:
                    latest = max(latest, event.at)
                if type(event) in _NO_PROGRESS:
                    applied = seq or applied
                    continue
            applied = seq or applied
            if event.at > changed_at:
                changed_at = event.at
        self._write_results()
        if self._is_copy and applied > self.attempt.applied:
            self._unsettle()
        self.attempt.applied = applied
        self.attempt.heartbeat_at = max(latest, changed_at)
        if is_fenced:  # Or it would count as running beside its successor.
            self.attempt.heartbeat_at = min(self.attempt.heartbeat_at, self.attempt.ended_at or 0)
        self.trial.updated_at = max(self.trial.updated_at, changed_at, self.attempt.ended_at or 0)
        self._finish()

    def _joined(self, batch: Sequence[events.Numbered]) -> Iterable[events.Numbered]:
        placed, touched = [], set()
        for seq, event in batch:
            if isinstance(event, events.Joined | events.Completed) and not 0 < seq <= self.attempt.applied:
                if type(event) is events.Joined and event.relative:
                    event = event._replace(step=steps.absolute(self.history, event.step), relative=False)
                touched.add(event.step)
            placed.append((seq, event))
        if not self.history.is_alone or self.opening.finals or self.opening.role == FOLLOW_UP:
            self._superseder.restore_values(touched)
        self._superseder.steps |= touched
        has_finals = self.opening.finals or any(type(event) is events.Joined and event.final for _, event in placed)
        if has_finals and not self._is_copy:
            placed, self._superseder.finals = final_scores.route(self.history, placed)
        return joining.join_results(self.conn, self.experiment.id, self.attempt, placed, self._amend)

    def _unsettle(self) -> None:
        if self.opening.if_exists:
            self.opening.follows = UNSETTLED

    def _apply_other(self, seq: int, event: events.Event) -> None:
        match event:
            case events.Configured(at, config, step, adds):
                if not self._is_copy:
                    openings.note_config(self.opening, seq, event)
                self._configure(seq, at, config, step, adds)
            case events.Message(at, text, level, step, title):
                self._entry("message", seq, at, step, level=level, type=title, message=text)
            case events.Failed():
                self._fail(seq, event)
            case events.Rewound(at, step):
                self._rewind(seq, at, step)
            case events.Ended(at, status, ended_by):
                if ended_by != events.RECOVERY or self.attempt.ended_at is None:
                    self.attempt.status, self.attempt.ended_by = status, ended_by
                    floor = self.attempt.heartbeat_at if ended_by == events.RECOVERY else self.attempt.started_at
                    self.attempt.ended_at = max(at, floor)
            case events.Sampled(at, values):
                sample = json.dumps({key: value for key, value in values.items() if math.isfinite(value)})
                self._entry("system", seq, at, None, message=sample)
            case events.Printed(at, stream, lines):
                for line in lines:
                    self._entry("console", seq, at, None, type=stream, message=line)
            case events.Attached(at, key, attachment, step, superseded, relative, replaces):
                if replaces:
                    self._write_links()
                    contents.unlink_latest(self.conn, self.attempt, key)
                step = steps.absolute(self.history, step) if relative and step is not None else step
                if step is None and attachment.media_type == MORE_ROWS:
                    step = steps.previous(self.history) or 0
                self._links.append(contents.Link(seq, at, step, None, key, 0, attachment, superseded))
            case events.Edited(_, field) if field.startswith(events.STATUS):
                edits.apply(self.session, self.experiment, self.trial, self.attempt, event)
                self.history.note_corrected_status()
            case events.Replayed(_, logged, is_last):
                for name, value in (logged or {}).items() if self.opening.follows == UNSETTLED else ():
                    setattr(self.opening, name, value)
                self._is_whole = is_last
            case events.Edited():
                self.edits.append(event)
            case events.Reopened():
                self._reopen()
            case events.Heartbeat(at) if self.attempt.ended_by == events.RECOVERY and at > (self.attempt.ended_at or 0):
                self._reopen()  # Recovery mistook a copy of the live journal for a dead writer's.
            case events.Tagged(at, tags):
                at += self.attempt.skew if seq else 0  # A logger's tags are ordered by the store's clock.
                if self.history.is_recorded and not self.history.is_alone:
                    note_owner(self.conn, self.trial.id, self.attempt.id, tags, at)
                set_tags(self.session, self.experiment, self.trial.id, tags, at)
            case events.Sourced(_, key, state, if_new):
                known = select(sources.c.key).where(sources.c.trial_id == self.trial.id, sources.c.key == key)
                if not (if_new and self.conn.scalar(known)):
                    dialect.insert_rows(self.conn, sources, [(self.trial.id, escape(key), escape(state))], replace=True)
            case events.Described(_, source_id, driver, logdir):
                self.trial.logdir = logdir or self.trial.logdir
                self.trial.source_id = source_id or self.trial.source_id
                if driver is not None:
                    self.experiment.driver = json.dumps(driver, ensure_ascii=False)

    def _reopen(self) -> None:
        self.attempt.status, self.attempt.ended_by, self.attempt.ended_at = RUNNING, None, None

    def _begin_placing(self) -> int:
        """Returns the step to count on from."""
        previous = steps.previous(self.history) or 0
        if self.attempt.base_step is None:
            self.attempt.base_step = previous
        self._logged = True
        return previous

    def _place_alike(self, results: events.Results) -> None:
        self._place_results()
        attempt, trial, count = self.attempt, self.trial, len(results.events)
        found = None if attempt.kind == events.LATE else steps.of_results(results, self._begin_placing())
        if not found or (attempt.superseded_after is not None and max(found[0]) > attempt.superseded_after):
            self._results += results.each()
            return
        live, step_key, columns = found
        seqs = range(trial.last_seq + 1, trial.last_seq + 1 + count)
        elapsed = map((-trial.epoch).__add__, results.times)
        self._placed.add_alike(live, seqs, results.events, elapsed, step_key, columns)
        self.new_results += count
        attempt.previous_step, trial.last_seq = live[-1], seqs[-1]
        self._count_live(live)

    def _place_results(self) -> None:
        if not self._results:
            return
        attempt, trial, previous = self.attempt, self.trial, self._begin_placing()
        if attempt.kind == events.LATE and self._results[0][1].step is None:
            previous = steps.late(self.history, self._results[0][1].values, previous)
        self.new_results += len(self._results)
        cut, seq, stride = attempt.superseded_after, trial.last_seq, attempt.kind != events.LATE
        add, epoch, live = self._placed.add, trial.epoch, []
        for event, (at, step, values, superseded) in self._results:
            step_key = 0
            if "step" in values:
                step, step_key, values = steps.split_step_key(step, values)
            if step is None and (step := whole_number(values.get("training_iteration"))) is None:
                step = previous + stride
            previous = step
            seq += 1
            is_superseded = 1 if superseded or (cut is not None and step > cut) else 0
            add(step, seq, event, at - epoch, step_key, is_superseded, values)
            if not is_superseded:
                live.append(step)
            elif not superseded:
                self._too_late.append((step, seq))
        self._results = []
        attempt.previous_step, trial.last_seq = previous, seq
        if live:
            self._count_live(live)

    def _count_live(self, live: Sequence[int]) -> None:
        """Take account of new results at these steps."""
        trial, latest = self.trial, (self.history.generations[self.attempt.number], max(live))
        trial.num_results += len(live)
        self._superseder.steps.update(live)
        if trial.last_step is None or latest > (trial.last_attempt, trial.last_step):
            trial.last_attempt, trial.last_step = latest

    def _write_results(self) -> None:
        self._place_results()
        if not self._placed:
            return
        packer = Packer(self._placed)
        self._links += contents.links_in(packer, self.trial.epoch)
        self._placed = ResultBuffer()
        positions = self._keys.positions(self.session, self.experiment, packer.kinds)
        packer.insert(self.conn, self.trial.id, self.attempt.id, self.attempt.number, positions)
        self._sealer.add(self.attempt, packer, positions)
        number = self.attempt.number
        summaries.add(
            self.conn, self.trial.id, number, self.history.generations, packer, positions, self._tallies_to_change()
        )
        for key, use in key_use.in_batch(packer) if self.history.knows_own_uses else ():
            self.history.note_use(key, use)
        too_late, self._too_late = self._too_late, []
        if too_late and (cause := self._superseder.cause_of(self.attempt.superseded_after or 0)):
            supersession.record(self.conn, self.trial.id, ((step, seq, None, cause) for step, seq in too_late))
        for cut in lifecycle.parse_cuts(self.attempt.superseded_cuts):
            self._superseder.cut(self.attempt, cut, self._superseder.cause_of(cut))

    def _tallies_to_change(self) -> dict[int, Tally]:
        if self._cache.revision != self.trial.revision:
            self._cache.tallies.clear()
        self._cache.revision = self.trial.revision = os.urandom(6).hex()
        return self._cache.tallies

    def _amend(self, changed: list[joining.Amendment], key_count: int) -> None:
        trial, placed, linked = self.trial, ResultBuffer(), set()
        for result, had, values in changed:
            _, step_key, apart = steps.split_step_key(result.step, values)
            elapsed = result.logged_at - trial.epoch
            placed.add(result.step, result.seq, result.event, elapsed, step_key, int(result.superseded), apart)
            for key in (key for key, value in had.items() if any(attachments_in(value))):
                if amendments.is_same(had[key], values.get(key)):
                    linked.add((result.seq, key))
                else:
                    contents.unlink(self.conn, trial.id, result.step, result.seq, key)
        packer = Packer(placed)
        links = contents.links_in(packer, trial.epoch)
        self._links += (link for link in links if (link.seq, link.key) not in linked)
        positions = self._keys.positions(self.session, self.experiment, packer.kinds)
        old = [result for result, *_ in changed]
        changes = amendments.replace(self.conn, self.attempt, old, packer, positions, key_count)
        self._sealer.amend(self.conn, self.attempt, changes)
        if self.opening.if_exists:
            recent_rows.note_amendment(self.opening, trial.last_seq, min(result.step for result in old))
        for result, had, values in changed if self.history.knows_own_uses else ():
            for key in values.keys() - had.keys() - {"step"}:
                self.history.note_use(key, KeyUse(1, result.event, result.step, result.step))
        if self._superseder.summaries_are_stale:
            return
        number, tallies = self.attempt.number, self._tallies_to_change()
        if not summaries.amend(self.conn, trial.id, number, self.history.generations, changes, tallies):
            self._superseder.summaries_are_stale = True

    def _configure(self, seq: int, at: int, config: dict[str, Any], step: int | None, adds: bool = False) -> None:
        if step is None:
            previous = steps.previous(self.history)
            step = 0 if previous is None else previous + 1
        self._configs.append(configs.Change(seq, at, step, config, adds))

    def _entry(
        self, kind: str, seq: int, at: int, step: int | None, level: int | None = None, **texts: str | None
    ) -> None:
        stored = [(text := texts.get(name)) and escape(text) for name in ("type", "message", "traceback")]
        step = self.attempt.previous_step if step is None else step
        self._entries.append((self.trial.id, kind, self.attempt.id, self.attempt.number, seq, at, step, level, *stored))

    def _fail(self, seq: int, failure: events.Failed) -> None:
        at, type, message, traceback, step = failure
        if seq == events.UNNUMBERED:
            self._write_entries()
            known = select(log_entries.c.type, log_entries.c.message, log_entries.c.traceback).where(
                log_entries.c.trial_id == self.trial.id,
                log_entries.c.kind == "error",
                log_entries.c.attempt_id == self.attempt.id,
            )
            if (type, message, traceback) in map(tuple, self.conn.execute(known)):
                return
        self.trial.num_failures += 1
        self._entry("error", seq, at, step, type=type, message=message, traceback=traceback)

    def _write_entries(self) -> None:
        dialect.insert_rows(self.conn, log_entries, self._entries, _ENTRY_COLUMNS)
        self._entries = []

    def _write_links(self) -> None:
        links, self._links = self._links, []
        if not links:
            return
        as_rows = self._intake.store(self.conn, self.trial.id, links) if self.history.is_recorded else ()
        contents.add(self.conn, self.trial.id, self.attempt.id, self.attempt.number, links, as_rows)
        for cut in (self.attempt.superseded_after, *lifecycle.parse_cuts(self.attempt.superseded_cuts)):
            if cut is not None:
                contents.supersede(self.conn, self.attempt, cut, self._superseder.cause_of(cut), Events())

    def _rewind(self, seq: int, at: int, cut: Cut) -> None:
        self._write_results()
        self._write_links()
        self._superseder.rewind(Rewind.of(self.attempt, seq, at, cut))
        self.history.forget_own_uses()
        if self.opening.resumed_at is None:
            self.opening.resumed_at = 0 if self.attempt.base_step is None else seq
        lifecycle.resume(self.attempt, cut)
        self._entry("rewind", seq, at, None, message=json.dumps(cut) if isinstance(cut, dict) else None)

    def _judge(self) -> None:
        history = self.history
        history.keep_own_uses()
        if history.is_plain:  # As most batches are.
            self.trial.started_at = self.attempt.started_at  # It may have waited in a queue.
            lifecycle.settle_status(self.trial, [self.attempt], (), events.now())
            return
        if not self._is_whole:
            self._superseder.resume(lifecycle.stops(history.attempts), self.attempt)
            if self._superseder.is_undone:
                self._superseder.judge()
            launches.settle_status(history, launches.grouped(history.openings), events.now())
            return
        found = self._superseder.judge(is_unsettled=self._is_copy and history.has_unsettled())
        launches.settle_status(history, found.launches, events.now())
        self.leaving = found.leaving
        if warning := found.warnings.get(self.opening):
            self.warning = f"Trial {self.trial.name!r} of experiment {self.experiment.name!r} {warning}"

    def _finish(self) -> None:
        if self._configs:
            configs.store(
                self.conn,
                self.trial,
                self.attempt,
                self._configs,
                lambda kinds: self._keys.positions(self.session, self.experiment, kinds, is_param=True),
            )
        self._write_entries()
        self._write_links()
        self._judge()
        self._superseder.refresh_summaries()
        for attempt in dict.fromkeys([*self._superseder.changed, self.attempt]):
            has_stopped = attempt is not self.attempt or attempt.ended_at is not None
            self._sealer.seal(self.conn, self.trial, attempt, has_stopped)
        if self._logged and self.attempt.kind == events.RUN:
            for (recency,) in fetch(self.conn, _HIGHEST_RECENCY.format(id=self.trial.id)):
                if recency >= self.trial.recency:
                    self.trial.recency = recency + 1
        self._save()

    def _save(self) -> None:
        """Update the trial and attempt directly. Most batches change nothing else, and a flush takes thrice as long."""
        ours: dict[Trial | Attempt, Update] = {self.trial: _UPDATE_TRIAL, self.attempt: _UPDATE_ATTEMPT}
        if self.session.new or self.session.deleted or any(changed not in ours for changed in self.session.dirty):
            self.session.flush()
            return
        for record, statement in ours.items():
            state = instance_state(record)
            if changes := {name: state.dict[name] for name in sorted(state.committed_state)}:
                self.conn.execute(statement, {"its_id": record.id, **changes})
                for name, value in changes.items():
                    set_committed_value(record, name, value)
