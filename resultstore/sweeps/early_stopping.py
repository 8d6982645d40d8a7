"""Watch a claimed trial from a thread, and stop it once the sweep's pruner says so."""

import threading
from contextlib import suppress

from sqlalchemy import select

from resultstore.core.statuses import RUNNING
from resultstore.db.database import Database
from resultstore.errors import LoggerClosedError, StoreUnavailableError
from resultstore.loggers.claimed_logger import ClaimedLogger
from resultstore.query.selection import Selection
from resultstore.storage import series
from resultstore.storage.models import experiments, summaries, trials
from resultstore.storage.names import PRUNED_TAG
from resultstore.sweeps import pruning
from resultstore.sweeps.outcomes import metric_of
from resultstore.sweeps.sweep import Sweep

PRUNED = "The sweep has stopped this trial early."

_INTERVAL = 0.25


class EarlyStopper:
    """It reads the store, so it serves a training in any process, and none waits for it."""

    def __init__(self, database: Database, sweep: Sweep, logger: ClaimedLogger) -> None:
        self._database, self._sweep = database, sweep
        self._recorder, self._claim, self._stop = logger.recorder, logger.claim, logger.stop
        self._ended = threading.Event()
        self._passed = 0  # The rungs at which it has been judged.
        self._seen: int | None = None  # The trial's latest result when it was last looked at.

    def start(self) -> None:
        with suppress(StoreUnavailableError):
            self._should_stop()  # To see what the trial has before its training logs.
        self._recorder.before_end.append(self._ended.set)
        threading.Thread(target=self._watch, name="resultstore early stopping", daemon=True).start()

    def _watch(self) -> None:
        while not self._ended.wait(_INTERVAL):
            with suppress(StoreUnavailableError, LoggerClosedError):
                if self._should_stop():
                    self._recorder.tag(PRUNED_TAG)
                    self._stop(PRUNED)
                    return

    def _should_stop(self) -> bool:
        with self._database.fork_lock, self._database.read(wait=False) as conn:
            own = select(*trials.c["id", "experiment_id", "last_seq", "status"], experiments.c.name).join(experiments)
            if not (trial := conn.execute(own.where(trials.c.uid == self._claim.trial_uid)).first()):
                return False
            # What an earlier claim logged may be about to be superseded, so that alone is not judged.
            is_news, self._seen = self._seen not in (None, trial.last_seq), trial.last_seq
            whole = Selection(conn, {trial.experiment_id: trial.name}, archived=False)
            if not is_news or trial.status != RUNNING or not (metric := metric_of(whole, self._sweep)):
                return False
            its = summaries.c.trial_id == trial.id, summaries.c.position == metric.positions[trial.experiment_id]
            summary = conn.execute(select(summaries.c.count, summaries.c.value).where(*its)).first()
            # The count leaves NaN out.
            if not summary or (summary[1] is not None and len(pruning.rungs(self._sweep, summary[0])) == self._passed):
                return False
            found = series.read(conn, whole.condition, series.Request([metric], numbers_only=True))
        curves = {id: found.columns[metric.name].numbers[rows].tolist() for id, rows in found.by_trial()}
        curve = curves.pop(trial.id, [])
        self._passed = len(pruning.rungs(self._sweep, summary[0]))
        return pruning.should_stop(self._sweep, curve, list(curves.values()))
