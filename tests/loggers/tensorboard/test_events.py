"""TFLogger, TbWriter and to_tf_values, read by TensorBoard itself."""

import math
import os

import numpy as np
import pytest

from resultstore import InvalidValueError, LoggerClosedError, TbWriter, TFLogger, to_tf_values
from tests.loggers.readers import scalars


def test_numbers_are_readable_as_soon_as_they_are_logged_and_the_rest_is_left_out():
    left_out = {"config": {"lr": 1}, "pid": 1, "timestamp": 2, "time_total_s": 3, "done": True, "s": "x", "l": [1, 2]}
    with TFLogger({}, "new/a") as logger:
        logger.on_result({"loss (train)": np.float32(0.5), "info": {"pid": 7, "huge": -(10**400)}, **left_out})
        assert scalars("new/a") == {
            "ray/tune/loss (train)": [(1, 0.5)],
            "ray/tune/info/pid": [(1, 7)],
            "ray/tune/info/huge": [(1, -math.inf)],
        }


def test_step_is_timesteps_else_iteration_else_a_count():
    with TFLogger({}, "a") as logger:
        logger.on_result({"x": 1, "timesteps_total": 0, "training_iteration": 5})
        logger.on_result({"x": 2, "timesteps_total": None, "training_iteration": np.int64(6)})
        logger.on_result({"x": 3})
    assert scalars("a")["ray/tune/x"] == [(0, 1), (6, 2), (3, 3)]


def test_logger_reopened_within_a_second_keeps_every_run_in_order():
    for step in range(5):
        with TFLogger({}, "a") as logger:
            logger.on_result({"x": step, "training_iteration": step})
    assert scalars("a")["ray/tune/x"] == [(step, step) for step in range(5)]


def test_logging_after_close_raises_and_closing_again_is_harmless():
    logger = TFLogger({}, "a")
    logger.close()
    logger.flush()
    logger.close()
    with pytest.raises(LoggerClosedError):
        logger.on_result({"x": 1})


def test_to_tf_values_gives_tagged_numbers():
    found = to_tf_values({"a": 1, "b": {"c": 0.25, "d": False}, "e": "text"}, ["ray", "tune"])
    assert [(value.tag, value.simple_value) for value in found] == [("ray/tune/a", 1), ("ray/tune/b/c", 0.25)]
    assert to_tf_values({"a": 1}, [])[0].tag == "a"


def test_tb_writer_counts_steps_from_one_in_a_file_named_by_its_prefix():
    writer = TbWriter("a", "train")
    assert writer.step == 1
    writer.write_values({"x": 5, "note": "text"})
    writer.write_values({"x": 6})
    assert (scalars("a"), writer.step) == ({"x": [(1, 5), (2, 6)]}, 3)
    writer.close()
    assert [name.split(".")[0] for name in os.listdir("a")] == ["train"]


def test_prefix_cannot_lead_out_of_the_folder():
    with pytest.raises(InvalidValueError, match="is a path"):
        TbWriter("a", "../b")
