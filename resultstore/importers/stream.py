"""Turn a run into the events that the store does not have yet."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from resultstore.core.statuses import ERROR, RUNNING, TERMINATED
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.files import modified_at
from resultstore.importers.parsers.runs import Row, Run, Span
from resultstore.importers.recognition import StoredRun, attempt_id, comparable, new_values
from resultstore.importers.sources import Reading
from resultstore.journal import events
from resultstore.storage.equal_configs import masked_digest

# Each attempt makes the later ones of its trial slower to write.
MAX_ATTEMPTS = 500

Stream = Iterator[tuple[str, int, events.Event]]


@dataclass
class _Attempt:
    id: str
    seq: int
    started_at: int
    last_at: int
    changed: bool
    failed: bool = False
    has_new_rows: bool = False


class RunEvents:
    """Makes a run's events, and updates `reading`. If `reading` has attempts, the rows are those after its bookmark."""

    def __init__(self, run: Run, stored: StoredRun, reading: Reading, diagnostics: Diagnostics) -> None:
        self._run, self._stored, self._reading, self._diagnostics = run, stored, reading, diagnostics
        self._attempts: list[_Attempt] = []
        for index, (seq, last_at) in enumerate(zip(reading.applied, reading.last_at, strict=True)):
            uid = attempt_id(stored.prefix, index)
            self._attempts.append(_Attempt(uid, seq, stored.attempts[uid].started_at, last_at, changed=False))

    def stream(self, first: Row | None, rest: Iterable[Row]) -> Stream:
        run, reading = self._run, self._reading
        config = run.config
        if not self._attempts:
            if first and first.config is not None:
                config, first = first.config, first._replace(config=None)
            yield from self._start(run.spans[0].started_at if run.spans else self._beginning(first), config)
        if self._stored.attempts and masked_digest(config) not in self._stored.configs:
            yield self._numbered(self._attempts[-1], events.Configured(self._attempts[-1].last_at, config))
        for span in run.spans[1:]:
            yield from self._start(span.started_at)
        if first:
            yield from self._results(itertools.chain([first], rest))
        if run.latest and run.latest.values:
            yield from self._latest(run.latest)
        reading.last_at = [attempt.last_at for attempt in self._attempts]
        yield from self._other_events()
        yield from self._ends()
        reading.applied = [attempt.seq for attempt in self._attempts]
        reading.config_read = masked_digest(run.config)

    def _beginning(self, first: Row | None) -> int:
        run = self._run
        times = [
            run.started_at,
            first and first.at,
            run.latest and run.latest.at,
            *(failure.at for failure in run.failures),
        ]
        return min(filter(None, times), default=0) or modified_at(run.folder)

    def _start(self, at: int, config: dict[str, Any] | None = None, resume_from: int | None = None) -> Stream:
        run, stored = self._run, self._stored
        uid = attempt_id(stored.prefix, len(self._attempts))
        known = stored.attempts.get(uid)
        joins = attempt_id(stored.prefix, 0) if self._attempts else None
        at = known.started_at if known else at
        self._attempts.append(_Attempt(uid, known.applied if known else 0, at, at, changed=not known))
        started = events.Started(at, run.experiment, run.name, config, str(run.folder), "new", resume_from, joins=joins)
        yield uid, events.UNNUMBERED, started

    def _numbered(self, attempt: _Attempt, event: events.Event) -> tuple[str, int, events.Event]:
        attempt.seq += 1
        attempt.changed = True
        return attempt.id, attempt.seq, event

    def _results(self, rows: Iterable[Row]) -> Stream:
        attempts, reading, repeated = self._attempts, self._reading, self._stored.values
        previous, checked = reading.step, None
        for values, step, at, config, index, resume_from, continues in rows:
            if index is None:
                index = len(attempts) - 1 + (previous is not None and step < previous)
            previous = step
            if resume_from is not None and index != checked:
                self._check_purge(checked := index, resume_from)
            if index >= len(attempts):
                yield from self._start_over(at, None if repeated else resume_from)
                index = len(attempts) - 1
            attempt = attempts[index]
            if at > attempt.last_at:
                attempt.last_at = at
            reading.results += not continues
            if repeated:
                if (new := new_values(repeated, values)) is None:
                    continue
                if len(new) < len(values):  # The row's config was stored with its other values.
                    values, config, continues = new, None, repeated.keys().isdisjoint(values)
            if config is not None:
                yield self._numbered(attempt, events.Configured(at, config, step))
            kind = events.Joined if continues and self._ends_at(attempt, step) else events.Result
            attempt.seq += 1
            attempt.changed = attempt.has_new_rows = True
            yield attempt.id, attempt.seq, kind(at, step, values)
        reading.step = previous

    def _ends_at(self, attempt: _Attempt, step: int) -> bool:
        """Only the last result is added to, so that each key's values keep the order by which a run is recognised."""
        known = self._stored.attempts.get(attempt.id)
        return known is not None and known.previous_step == step and not attempt.has_new_rows

    def _latest(self, row: Row) -> Stream:
        attempt, stored = self._attempts[-1], self._stored.latest
        self._reading.results += 1
        if new := {key: value for key, value in row.values.items() if stored.get(key) != comparable(value)}:
            attempt.last_at = max(attempt.last_at, row.at)
            yield self._numbered(attempt, events.Result(row.at, row.step, new))

    def _start_over(self, at: int, resume_from: int | None) -> Stream:
        if len(self._attempts) < MAX_ATTEMPTS:
            # Attempts that overlapped in time would count as ranks.
            yield from self._start(max(at, self._attempts[-1].last_at), resume_from=resume_from)
        else:
            reason = f"its step starts over more than {MAX_ATTEMPTS} times; the last attempt has the rest."
            self._diagnostics.note(self._run.sources[0], reason)

    def _check_purge(self, index: int, resume_from: int) -> None:
        """Report a purge that the store missed. Applied now, it would supersede the later results too."""
        known = self._stored.attempts.get(attempt_id(self._stored.prefix, index))
        if (known.resume_from != resume_from) if known else self._stored.values:
            self._diagnostics.note(
                self._run.folder,
                f"was imported before without its purge at step {resume_from + 1}, so the purged values still count. "
                "Delete the trial and import it again.",
            )

    def _other_events(self) -> Stream:
        run, stored, attempts = self._run, self._stored, self._attempts
        starts = [attempt.started_at for attempt in attempts]
        for count, (at, kind, message, traceback, step, index) in enumerate(run.failures):
            attempt = attempts[max(bisect.bisect_left(starts, at) - 1, 0) if index is None else index]
            attempt.failed, attempt.last_at = True, max(attempt.last_at, at)
            if count >= stored.entry_counts["error"]:
                failed = events.Failed(at, kind, message, traceback, step)
                # Unnumbered, so that results after a failure get the same numbers as in a single import.
                yield self._numbered(attempt, failed) if run.spans else (attempt.id, events.UNNUMBERED, failed)
        if run.messages:
            with self._diagnostics.guarding(run.folder):
                for entry in itertools.islice(run.messages(self._diagnostics), stored.entry_counts["message"], None):
                    yield self._numbered(attempts[entry.attempt], events.Message(*entry[:4]))
        if run.system_and_console:
            with self._diagnostics.guarding(run.folder):
                for number, index, event in run.system_and_console(self._diagnostics):
                    if number >= stored.entry_counts["system" if isinstance(event, events.Sampled) else "console"]:
                        yield self._numbered(attempts[index], event)
        last = attempts[-1]
        if run.last_config is not None and last.changed:
            yield self._numbered(last, events.Configured(last.last_at, run.last_config))
        if run.tags:
            yield last.id, events.UNNUMBERED, events.Tagged(max(last.last_at, run.ended_at or 0), run.tags)
        if run.source_id or run.driver or stored.attempts:
            yield last.id, events.UNNUMBERED, events.Described(last.last_at, run.source_id, run.driver, str(run.folder))

    def _ends(self) -> Stream:
        for attempt, span in zip(self._attempts, self._run.spans or self._spans(), strict=True):
            known = self._stored.attempts.get(attempt.id)
            # With no end, an attempt shows RUNNING while its last result is recent, and then CRASHED.
            if (
                span.status != RUNNING
                and span.ended_at
                and (attempt.changed or (known and known.status != span.status))
            ):
                yield attempt.id, events.UNNUMBERED, events.Ended(span.ended_at, span.status, span.ended_by or "close")

    def _spans(self) -> Iterator[Span]:
        for attempt, following in itertools.pairwise(self._attempts):
            ended_at = min(attempt.last_at, following.started_at)
            yield Span(attempt.started_at, ended_at, ERROR if attempt.failed else TERMINATED)
        last = self._attempts[-1]
        yield Span(last.started_at, max(last.last_at, self._run.ended_at or 0), self._run.status)
