"""resultstore.debug."""

import collections
import importlib
import time

import numpy as np
import pandas as pd
import pytest

from resultstore import debug


@pytest.fixture(autouse=True)
def fresh():
    """The switches have no way back, by design."""
    yield
    importlib.reload(debug)


def test_log_once_is_true_once_for_each_key_until_disabled():
    assert [debug.log_once(key) for key in "abab"] == [True, True, False, False]
    debug.disable_log_once_globally()
    assert not debug.log_once("c")


def test_periodic_logging_forgets_all_keys_a_minute_after_the_last_true_answer(monkeypatch):
    def at(seconds, key):
        monkeypatch.setattr(time, "monotonic", lambda: seconds)
        return debug.log_once(key)

    assert [at(0, "a"), at(100, "a"), at(100, "b")] == [True, False, True]
    debug.enable_periodic_logging()
    assert [at(160, "a"), at(160, "a")] == [False, False]
    assert [at(161, "a"), at(161, "a"), at(161, "b"), at(162, "a")] == [False, True, True, False]


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (np.arange(6.0).reshape(2, 3), "(2, 3), dtype=float64, min=0.0, max=5.0, mean=2.5"),
        (np.array([0, 1, 1], dtype=bool), "(3,), dtype=bool, min=0.0, max=1.0, mean=0.667"),
        (np.full(3, 60000, dtype=np.float16), "(3,), dtype=float16, min=60000.0, max=60000.0, mean=60000.0"),
        (np.array([np.inf, -np.inf]), "(2,), dtype=float64, min=-inf, max=inf, mean=nan"),
        (np.array(2, dtype=np.int64), "(), dtype=int64, min=2.0, max=2.0, mean=2.0"),
        (np.zeros((0, 3)), "(0, 3), dtype=float64"),
        (np.array([["ab", "c"]]), "(1, 2), dtype=<U2, head=ab"),
        (np.array([{"x": np.zeros(0)}]), "(1,), dtype=object, head={'x': np.ndarray((0,), dtype=float64)}"),
    ],
)
def test_array_becomes_its_shape_type_and_range(array, text):
    assert debug.summarize(array) == f"np.ndarray({text})"


def test_array_of_another_library_is_summarised_under_its_own_name():
    assert debug.summarize(pd.Series([1.0, 2.0])) == "pandas.Series((2,), dtype=float64, min=1.0, max=2.0, mean=1.5)"


def test_containers_are_walked_and_wrapped_at_60_columns():
    Step = collections.namedtuple("Step", "obs done")
    assert debug.summarize({"steps": [Step(np.zeros(0), True)], "pair": (1, "a")}).splitlines() == [
        "{ 'pair': (1, 'a'),",
        "  'steps': [ { 'data': { 'done': True,",
        "                         'obs': np.ndarray((0,), dtype=float64)},",
        "               'type': 'Step'}]}",
    ]


def test_container_that_holds_itself_is_summarised():
    looped = [1]
    looped.append(looped)
    assert debug.summarize(looped) == "[1, <circular reference>]"


def test_rllib_batches_old_and_new_are_recognised():
    old = type("SampleBatch", (), {"data": {"t": 1}})()
    new = type("SampleBatch", (dict,), {})(t=1)
    many = type("MultiAgentBatch", (), {"policy_batches": {"p": new}, "count": 4})()
    one = {"type": "SampleBatch", "data": {"t": 1}}
    assert debug.summarize(old) == debug.summarize(new) == debug.summarize(one)
    assert debug.summarize(many) == debug.summarize(
        {"type": "MultiAgentBatch", "policy_batches": {"p": one}, "count": 4}
    )
