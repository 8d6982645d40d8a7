"""Unfold a run into the events that the store does not have yet."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from resultstore.core.cells import config_digest
from resultstore.core.statuses import ERROR, RUNNING, TERMINATED
from resultstore.importers.readers.files import modified_at
from resultstore.importers.readers.remarks import Remarks
from resultstore.importers.readers.runs import Row, Run, Span
from resultstore.importers.recognition import Stored
from resultstore.journal import events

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


class Unfolding:
    def __init__(self, run: Run, stored: Stored, remarks: Remarks) -> None:
        self._run, self._stored, self._remarks = run, stored, remarks
        self._attempts: list[_Attempt] = []
        self.results = 0  # That the run has, new or not.

    def stream(self, first: Row | None, rest: Iterable[Row]) -> Stream:
        run = self._run
        config = first.config if first and first.config is not None else run.config
        yield from self._start(run.spans[0].started_at if run.spans else self._beginning(first), config)
        if self._stored.attempts and config_digest(config) not in self._stored.configs:
            yield self._numbered(self._attempts[-1], events.Configured(self._attempts[-1].last_at, config))
        for span in run.spans[1:]:
            yield from self._start(span.started_at)
        if first:
            yield from self._results(itertools.chain([first._replace(config=None)], rest))
        yield from self._all_but_results()
        yield from self._ends()

    def _beginning(self, first: Row | None) -> int:
        run = self._run
        times = [run.started_at, first and first.at, *(failure.at for failure in run.failures)]
        return min(filter(None, times), default=0) or modified_at(run.folder)

    def _start(self, at: int, config: dict[str, Any] | None = None) -> Stream:
        run, stored = self._run, self._stored
        uid = stored.attempt_id(len(self._attempts))
        known = stored.attempts.get(uid)
        joins = stored.attempt_id(0) if self._attempts else None
        at = known.started_at if known else at
        self._attempts.append(_Attempt(uid, known.applied if known else 0, at, at, changed=not known))
        started = events.Started(at, run.experiment, run.name, config, str(run.folder), "new", joins=joins)
        yield uid, events.UNNUMBERED, started

    def _numbered(self, attempt: _Attempt, event: events.Event) -> tuple[str, int, events.Event]:
        attempt.seq += 1
        attempt.changed = True
        return attempt.id, attempt.seq, event

    def _results(self, rows: Iterable[Row]) -> Stream:
        previous, attempts = None, self._attempts
        for values, step, at, config, index in rows:
            if index is None:
                index = len(attempts) - 1 + (previous is not None and step < previous)
            previous = step
            if index == len(attempts) < MAX_ATTEMPTS:
                # Attempts that overlapped in time would count as ranks.
                yield from self._start(max(at, attempts[-1].last_at))
            elif index >= len(attempts):
                self._remarks.tell(
                    self._run.sources[0],
                    f"its step starts over more than {MAX_ATTEMPTS} times; the last attempt has the rest.",
                )
            attempt = attempts[min(index, len(attempts) - 1)]
            attempt.last_at = max(attempt.last_at, at)
            self.results += 1
            if (new := self._stored.unseen(values)) is None:
                continue
            if config is not None:
                yield self._numbered(attempt, events.Configured(at, config, step))
            yield self._numbered(attempt, events.Result(at, step, new))

    def _all_but_results(self) -> Stream:
        run, stored, attempts = self._run, self._stored, self._attempts
        starts = [attempt.started_at for attempt in attempts]
        for count, (at, kind, message, traceback, step, index) in enumerate(run.failures):
            attempt = attempts[max(bisect.bisect_left(starts, at) - 1, 0) if index is None else index]
            attempt.failed, attempt.last_at = True, max(attempt.last_at, at)
            if count >= stored.said["error"]:
                failed = events.Failed(at, kind, message, traceback, step)
                # A run that goes on after a failure numbers its results as one that is imported whole.
                yield self._numbered(attempt, failed) if run.spans else (attempt.id, events.UNNUMBERED, failed)
        if run.messages:
            with self._remarks.guarding(run.folder):
                for said in itertools.islice(run.messages(self._remarks), stored.said["message"], None):
                    yield self._numbered(attempts[said.attempt], events.Message(*said[:4]))
        last = attempts[-1]
        if run.last_config is not None and last.changed:
            yield self._numbered(last, events.Configured(last.last_at, run.last_config))
        if run.tags:
            yield last.id, events.UNNUMBERED, events.Tagged(max(last.last_at, run.ended_at or 0), run.tags)
        if run.source_id or run.driver:
            yield last.id, events.UNNUMBERED, events.Described(last.last_at, run.source_id, run.driver)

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
