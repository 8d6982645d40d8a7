"""Any sequence of logging, resuming, crashing and deleting leaves what a plain in-memory model predicts."""

import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from resultstore import SQLLogger, Store

names = st.sampled_from("ab")
steps = st.integers(0, 5)


@dataclass
class Modelled:
    rows: list = field(default_factory=list)  # Of [attempt, step, value, superseded].
    attempts: int = 0
    status: str = ""
    previous: int = 0

    def supersede(self, step):
        self.previous = step
        for row in self.rows:
            row[3] |= row[1] > step

    def last(self):
        return max(((a, step, value) for a, step, value, gone in self.rows if not gone), default=None)


def crash(log):
    """What a kill leaves: the journal as it is, with its lock free and nobody carrying it."""
    attempt = log.recorder
    with attempt.writer.database.fork_lock:
        attempt.ended = attempt.cursor.ending = attempt.journal.offline = True
    attempt.writer.flush(60)


@pytest.mark.slow
def test_store_agrees_with_the_model(store, url):
    counter = itertools.count()

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.experiment, self.trials, self.log, self.open = f"e{next(counter)}", {}, None, None

        @precondition(lambda self: not self.log)
        @rule(name=names, resume_from=st.none() | steps)
        def start(self, name, resume_from):
            self.log = SQLLogger(
                store=url, experiment=self.experiment, trial=name, if_exists="append", resume_from=resume_from
            )
            self.open = trial = self.trials.setdefault(name, Modelled())
            trial.attempts, trial.status, trial.previous = trial.attempts + 1, "RUNNING", (trial.last() or (0, 0))[1]
            if resume_from is not None:
                trial.supersede(resume_from)

        @precondition(lambda self: self.log)
        @rule(given=st.lists(st.none() | steps, min_size=1, max_size=4))
        def log_results(self, given):
            for step in given:
                self.log.on_result({"x": (value := next(counter))}, step)
                self.open.previous = self.open.previous + 1 if step is None else step
                self.open.rows.append([self.open.attempts, self.open.previous, value, False])

        @precondition(lambda self: self.log)
        @rule(step=steps)
        def rewind(self, step):
            self.log.rewind(step)
            self.open.supersede(step)

        @precondition(lambda self: self.log)
        @rule(status=st.sampled_from(["TERMINATED", "CRASHED"]))
        def stop(self, status):
            crash(self.log) if status == "CRASHED" else self.log.close()
            self.log, self.open.status = None, status

        @precondition(lambda self: self.trials)
        @rule(data=st.data())
        def delete(self, data):
            name = data.draw(st.sampled_from(sorted(self.trials)))
            if self.trials[name].status == "RUNNING":
                with pytest.raises(ValueError, match="still running"):
                    store.delete(name, self.experiment)
            else:
                store.delete(name, self.experiment)
                del self.trials[name]

        @precondition(lambda self: self.trials)
        @rule()
        def recover_and_compare(self):
            if self.log:
                self.log.flush()
            with Store(url) as fresh:
                assert set(fresh.trials(self.experiment)["trial"]) == set(self.trials)
                for name, model in self.trials.items():
                    frame = fresh.progress(name, experiment=self.experiment, superseded=True)
                    assert frame.filter(["attempt", "step", "x", "superseded"]).values.tolist() == model.rows
                    trial, last = fresh.trial(name, self.experiment), model.last()
                    assert (trial.status, trial.last_result.get("x")) == (model.status, last and last[2])

        def teardown(self):
            if self.log:
                self.stop("TERMINATED")
            if self.trials:
                self.recover_and_compare()
                assert store.check() == []

    quick = settings(
        max_examples=20,
        stateful_step_count=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=quick)
