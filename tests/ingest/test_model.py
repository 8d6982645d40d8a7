"""Any sequence of launches, corrections, crashes and deletions leaves what a plain in-memory model predicts."""

import itertools

import pytest
from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from resultstore import SQLLogger, Store
from tests.ingest.history_model import Launch, trials_after
from tests.support import crash, examples

steps = st.integers(0, 5)
keys = st.sampled_from(["x", "x", "y", "xy"])


def stored_values(store, name, experiment):
    rows = store.progress(name, experiment=experiment, superseded=True).to_dict("records")
    held = ((row, key) for row in rows for key in "xy" if isinstance(row.get(key), int))
    return sorted((row[key], row["step"], key, row["superseded"]) for row, key in held)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Trial .* (did not finish|as often as)")
def test_store_agrees_with_the_model(store, url):
    counter = itertools.count()

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.experiment, self.entries, self.log = f"e{next(counter)}", [], None

        @property
        def trials(self):
            return trials_after("a", self.entries)

        @precondition(lambda self: not self.log)
        @rule(if_exists=st.sampled_from(["auto", "auto", "append"]), resume_from=st.none() | st.none() | steps)
        def start(self, if_exists, resume_from):
            options = {"if_exists": if_exists, "resume_from": resume_from, "system": False}
            self.log = SQLLogger(store=url, experiment=self.experiment, trial="a", **options)
            self.entries.append(Launch(if_exists, resume_from))

        @precondition(lambda self: self.log)
        @rule(given=st.lists(st.tuples(keys, st.none() | steps), min_size=1, max_size=4), flush=st.booleans())
        def log_results(self, given, flush):
            for names, step in given:
                self.log.on_result(values := {key: next(counter) for key in names}, step)
                self.entries[-1].calls.append((values, step))
                if flush:
                    self.log.flush()

        @precondition(lambda self: self.log and len(self.entries) % 2)
        @rule(step=steps)
        def rewind(self, step):
            self.log.rewind(step)
            self.entries[-1].calls.append((None, step))

        @precondition(lambda self: self.log)
        @rule(status=st.sampled_from(["TERMINATED", "TERMINATED", "ERROR", "CRASHED"]))
        def stop(self, status):
            crash(self.log) if status == "CRASHED" else self.log.close(status)
            self.log, self.entries[-1].status = None, status
            self.recover_and_compare()

        @precondition(lambda self: self.entries and not self.log)
        @rule(data=st.data(), names=keys, step=steps)
        def add_result(self, data, names, step):
            name, values = data.draw(st.sampled_from(list(self.trials))), {key: next(counter) for key in names}
            store.add_result(name, values, step, self.experiment)
            self.entries.append((name, values, step))

        @precondition(lambda self: self.entries and not self.log)
        @rule(data=st.data(), status=st.sampled_from(["TERMINATED", "ERROR"]))
        def set_status(self, data, status):
            store.set_status(name := data.draw(st.sampled_from(list(self.trials))), status, self.experiment)
            self.entries.append((name, status))

        @precondition(lambda self: len(self.entries) > 6)
        @rule()
        def delete(self):
            if self.log:
                with pytest.raises(ValueError, match="still running"):
                    store.delete(experiment=self.experiment)
            else:
                store.delete(experiment=self.experiment)
                self.entries = []

        @precondition(lambda self: self.entries)
        @rule()
        def recover_and_compare(self):
            if self.log:
                self.log.flush()
            with Store(url) as fresh:
                assert set(fresh.trials(self.experiment)["trial"]) == set(self.trials)
                for name, model in self.trials.items():
                    expected = sorted((one.value, one.step, one.key, one.superseded) for one in model.values)
                    assert stored_values(fresh, name, self.experiment) == expected
                    trial = fresh.trial(name, self.experiment)
                    assert trial.status == model.status
                    assert trial.last_result == {key: last[-1] for key in "xy" if (last := model.last(key))}
                    assert fresh.attempts(name, self.experiment)["role"].tolist() == model.roles

        def teardown(self):
            if self.log:
                self.stop("TERMINATED")
            if self.entries:
                self.recover_and_compare()
                assert store.check() == []

    quick = settings(
        max_examples=examples(20),
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=quick)
