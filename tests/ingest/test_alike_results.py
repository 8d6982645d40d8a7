"""Results of one shape are applied as columns. They must be stored as they would be one by one."""

import enum
import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from resultstore import SQLLogger, Store
from resultstore.loggers import sql
from tests.support import examples

NUMBERS = [0.5, -0.0, math.nan, math.inf, 3, -(2**53) - 1, 2**63, True, None]
STEP_KEYS = [{}, {"step": 0}, {"step": 1}, {"step": 0.0}, {"step": 2**60}, {"training_iteration": 5}, {"step": 0.5}]
# Some calls alike: their count, their value, whether they give a step, and how far a key's step is from that.
CALLS = st.tuples(st.integers(1, 9), st.sampled_from(NUMBERS), st.booleans(), st.sampled_from(STEP_KEYS))


@settings(max_examples=examples(15), derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
@given(st.lists(CALLS | st.sampled_from(["flush", "rewind", "join"]), max_size=7))
def test_results_are_stored_alike_with_and_without_shapes(url, history):
    trials = []
    for frame in (sql._frame_numbers, lambda result, step: None):
        with pytest.MonkeyPatch.context() as patch, SQLLogger(store=url, system=False) as logger:
            patch.setattr(sql, "_frame_numbers", frame)
            step = 0
            for calls in history:
                if calls == "flush":
                    logger.flush()
                elif calls == "rewind":
                    logger.rewind(2)
                elif calls == "join":
                    logger.add_to_step({"joined": 1.5}, step)
                if isinstance(calls, str):
                    continue
                count, value, gives_step, offsets = calls
                for _ in range(count):
                    step += 1
                    result = {"loss": 1 / step, "value": value} | {key: step + by for key, by in offsets.items()}
                    logger.on_result(result, step if gives_step else None)
        trials.append(logger.trial)
    with Store(url) as store:
        ours, theirs = (repr(list(store.results(name))) for name in trials)
        frames = [store.progress(name, superseded=True).drop(columns=["trial", "logged_at"]) for name in trials]
        assert (ours, frames[0].to_csv()) == (theirs, frames[1].to_csv())
        assert store.trial(trials[0]).last_step == store.trial(trials[1]).last_step
        assert store.check() == []
        store.delete(trials)


def test_value_that_only_looks_like_its_shape_is_still_flattened(log, store):
    class Rate(float, enum.Enum):
        LOW = 0.5

    plain = [{"a": 0.25, "b": 0.75}] * 5
    with pytest.warns(UserWarning, match="stored as its text"):
        log("a", [*plain, {"b": 1.5, "a": 2.5}, {"a": np.float32(2), "b": {"c": 1.0}}, {"a": Rate.LOW, "b": 1}])
    assert list(store.results("a"))[5:] == [{"a": 2.5, "b": 1.5}, {"a": 2.0, "b/c": 1.0}, {"a": "Rate.LOW", "b": 1}]
