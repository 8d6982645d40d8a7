"""An agent's loop: claim a trial, train it, and go on until the queue is empty or something is clearly wrong."""

import multiprocessing
from collections.abc import Callable, Mapping
from typing import TypeVar

from sqlalchemy import select

from resultstore.core.statuses import CRASHED, ERROR, HEARTBEAT_SECONDS, TERMINATED
from resultstore.errors import StoreBusyError, StoreUnavailableError, not_found
from resultstore.loggers.claimed_logger import ClaimedLogger
from resultstore.query.configs import brief, described
from resultstore.query.divergence import diverged
from resultstore.query.selection import Selection, all_keys
from resultstore.query.sweeps import CUT_SHORT, HAS_RETRIES, IS_PRUNED
from resultstore.storage.models import trials
from resultstore.sweeps import outcomes
from resultstore.sweeps.queue import Queue

MOST_FAILURES = 5
GAVE_UP = (
    f"The agent stopped after {MOST_FAILURES} failures in a row. See them with `resultstore errors`, mend the cause, "
    "and put them back in the queue with `resultstore agent --retry`."
)

_RETRY_SECONDS, _AFTER_OUTAGE = 5.0, HEARTBEAT_SECONDS
_LEASE: Mapping[str, bool] = {"system": False, "console": False, "code": False}  # The training's logger keeps these.

_Answer = TypeVar("_Answer")


class Tally:
    """What the workers of one agent share."""

    def __init__(self, count: int | None) -> None:
        self._left, self._failures = (
            multiprocessing.Value("q", -1 if count is None else count),
            multiprocessing.Value("q", 0),
        )

    @property
    def has_given_up(self) -> bool:
        return bool(self._failures.value >= MOST_FAILURES)

    def take_turn(self) -> bool:
        with self._left.get_lock():
            if may := bool(self._left.value) and not self.has_given_up:
                self._left.value -= 1
        return may

    def note(self, has_failed: bool) -> None:
        with self._failures.get_lock():
            if has_failed or not self.has_given_up:
                self._failures.value = self._failures.value + 1 if has_failed else 0


class Agent:
    def __init__(self, queue: Queue, tally: Tally, say: Callable[[str], object]) -> None:
        self.stopping = queue.stopping
        self._queue, self._tally, self._say = queue, tally, say
        self._has_missed_metric = False

    def work(self, train: Callable[[ClaimedLogger], object]) -> None:
        """`train` closes the logger."""
        while not self.stopping.is_set() and self._tally.take_turn() and (lease := self._claim()):
            self._say(f"Starting {lease.experiment}/{lease.trial}: {described(lease.config)}")
            with lease:
                train(lease)
            if self._queue.is_offline:
                return
            self._patiently(lambda: self._report(lease))
        self._patiently(self._queue.record_alerts)

    def _claim(self) -> ClaimedLogger | None:
        def claim() -> ClaimedLogger | None:
            self._queue.refresh()
            return self._queue.claim(None, _LEASE)

        has_said = False
        while not (lease := self._patiently(claim)):
            if not self._patiently(self._queue.may_get_more):
                return None
            if not has_said:
                self._say("A worker has fallen silent. Waiting up to five minutes, to take over its trial.")
            has_said = True
            if self.stopping.wait(_RETRY_SECONDS):
                return None
        return lease

    def _patiently(self, ask: Callable[[], _Answer]) -> _Answer | None:
        """Waits for a store that is away. None if the agent is stopped meanwhile."""
        was_away = False
        while True:
            try:
                if was_away:
                    self._queue.refresh()
                    # Every worker seems dead after an outage, until its heartbeat has got through.
                    if self.stopping.wait(_AFTER_OUTAGE):
                        return None
                return ask()
            except StoreUnavailableError as error:
                if not was_away:
                    self._say(f"Waiting for the store. {error}")
                was_away |= not isinstance(error, StoreBusyError)
                if self.stopping.wait(_RETRY_SECONDS):
                    return None

    def _report(self, lease: ClaimedLogger) -> None:
        with self._queue.database.read() as conn:
            found = select(*trials.c["id", "name", "status"], IS_PRUNED.label("is_pruned"), HAS_RETRIES.label("is_due"))
            if not (trial := conn.execute(found.where(trials.c.uid == lease.claim.trial_uid)).first()):
                return
            is_cut_short = trial.status in CUT_SHORT and trial.is_due
            ended = "stopped early" if trial.is_pruned else trial.status + ", to be claimed again" * is_cut_short
            own = self._queue.selection(conn).only([trial.id])
            self._say(f"{self._queue.name}/{trial.name}: {ended}{self._score(own, trial.status)}")
        if not is_cut_short:
            self._tally.note(trial.status in (ERROR, CRASHED))

    def _score(self, own: Selection, status: str) -> str:
        if not (sweep := self._queue.sweep) or not sweep.metric:
            return ""
        if status == TERMINATED and not outcomes.metric_of(own, sweep) and not self._has_missed_metric:
            self._has_missed_metric = True
            missing = not_found("metric", sweep.metric, all_keys(own, of_config=False).values(), own.place)
            self._say(f"warning: No trial has logged the sweep's metric to this store. {missing}")
        if diverged(own):
            return ", diverged"
        return "".join(f", {sweep.metric} {brief(score)}" for score in outcomes.scores_of(own, sweep).values())
