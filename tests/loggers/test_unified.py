"""UnifiedLogger, with our loggers and with a user's."""

import functools
import math
import os

import numpy as np
import pandas as pd
import pytest

from resultstore import (
    DEFAULT_LOGGERS,
    ExperimentAnalysis,
    InvalidTypeError,
    InvalidValueError,
    Logger,
    LoggerClosedError,
    NoopLogger,
    ResultStoreWarning,
    SQLLogger,
    Store,
    UnifiedLogger,
    flatten_dict,
)
from tests.loggers.readers import json_lines, scalars
from tests.support import exact


class Recorder(Logger):
    def _init(self):
        self.calls = [("init", self.config, self.logdir)]

    def on_result(self, result):
        self.calls.append(("result", result))

    def update_config(self, config):
        self.calls.append(("config", config))

    def flush(self):
        self.calls.append("flush")

    def close(self):
        self.calls.append("close")


class Descent:
    """Gradient descent on (w - 3)²."""

    def __init__(self, config):
        self.config, self.w, self.iteration = config, 0.0, 0

    def train(self):
        self.iteration += 1
        self.w -= self.config["opt"]["lr"] * 2 * (self.w - 3)
        result = {"training_iteration": self.iteration, "loss": np.float64(self.w - 3) ** 2, "model": {"w": self.w}}
        return result | ({"val": math.nan if self.iteration == 2 else self.w / 7} if self.iteration % 2 == 0 else {})


def test_all_four_outputs_agree_and_the_analysis_rebuilds_the_best_trainable():
    for lr in (0.01, 0.3, 0.9):
        trainable = Descent({"opt": {"lr": lr}})
        with UnifiedLogger(trainable.config, f"sweep/lr{lr}") as logger:
            for _ in range(6):
                logger.on_result(trainable.train())
    with Store("sweep") as store:
        for trial in ("lr0.01", "lr0.3", "lr0.9"):
            stored, folder = list(store.results(trial)), f"sweep/{trial}"
            assert len(stored) == 6
            assert exact([flatten_dict(result) for result in json_lines(folder)]) == exact(stored)
            from_csv = pd.read_csv(f"{folder}/progress.csv", dtype=str).astype(float)
            pd.testing.assert_frame_equal(from_csv, pd.DataFrame(stored, dtype=float), check_exact=True)
            np.testing.assert_equal(
                scalars(folder),
                {
                    f"ray/tune/{key}": [
                        (one["training_iteration"], float(np.float32(one[key]))) for one in stored if key in one
                    ]
                    for key in from_csv
                },
            )
    with ExperimentAnalysis("sweep") as analysis:
        assert analysis.get_best_trainable("loss", Descent, mode="min").config == {"opt": {"lr": 0.3}}


def test_users_logger_with_only_the_five_methods_gets_every_call_that_it_knows():
    with UnifiedLogger({"a": 1}, "sweep/t", [*DEFAULT_LOGGERS, Recorder]) as logger:
        logger.on_result({"x": 1})
        logger.update_config({"a": 2})
        logger.on_message("hello")
        logger.on_error("oops")
        logger.rewind(1)
        logger.flush()
    logger.close()
    assert logger.loggers[-1].calls == [
        *(("init", {"a": 1}, "sweep/t"), ("result", {"x": 1}), ("config", {"a": 2})),
        *("flush", "close"),
    ]
    with Store("sweep") as store:
        assert store.trial("t").config == logger.config == {"a": 2}
        assert (list(store.messages()["message"]), list(store.errors()["message"])) == (["hello"], ["oops"])


def test_logger_that_cannot_start_is_skipped_with_the_reason():
    def broken(config, logdir):
        raise ImportError("no module named dashboards")

    with pytest.warns(ResultStoreWarning, match="broken could not start.*no module named dashboards"):
        logger = UnifiedLogger({}, "a", [broken, Recorder])
    logger.on_result({"x": 1})
    assert logger.loggers[0].calls[1:] == [("result", {"x": 1})]


def test_logger_that_fails_or_changes_the_result_keeps_nothing_from_the_others():
    class Careless(Logger):
        def on_result(self, result):
            result.clear()
            raise OSError("disk full")

        def close(self):
            raise OSError("still full")

    with pytest.warns(ResultStoreWarning) as caught, UnifiedLogger({}, "a", [Careless, Recorder]) as logger:
        logger.on_result({"x": 1})
        logger.on_result({"x": 2})
    assert logger.loggers[1].calls[1:] == [("result", {"x": 1}), ("result", {"x": 2}), "close"]
    assert [str(one.message).split(": ")[-1] for one in caught] == ["disk full", "still full"]
    assert {one.filename for one in caught} == {__file__}


def test_exception_that_leaves_the_block_is_the_trials_error(url, store):
    with pytest.raises(ZeroDivisionError), UnifiedLogger({}, "s/t", [functools.partial(SQLLogger, store=url)]):
        raise ZeroDivisionError("bad batch")
    assert (store.trial("t").status, store.trial("t").error) == ("ERROR", "ZeroDivisionError: bad batch")


def test_close_gives_the_store_its_status_and_a_wrong_one_leaves_the_logger_open(url, store):
    logger = UnifiedLogger({}, "s/t", [Recorder, functools.partial(SQLLogger, store=url)])
    with pytest.raises(InvalidValueError, match="status must be"):
        logger.close("DONE")
    logger.on_result({"x": 1})
    logger.close("PAUSED")
    assert (store.trial("t").status, logger.loggers[0].calls[-1]) == ("PAUSED", "close")
    with pytest.raises(LoggerClosedError):
        logger.on_result({"x": 2})


def test_bad_input_raises_rather_than_warns():
    with pytest.raises(InvalidTypeError, match="must be a list"):
        UnifiedLogger({}, "a", Recorder)
    with pytest.raises(InvalidTypeError, match="must be a mapping"):
        UnifiedLogger({}, "a", [Recorder]).on_result(0.5)


def test_empty_list_means_no_loggers():
    UnifiedLogger({}, "a", []).on_result({"x": 1})
    assert (os.listdir(), os.listdir("a")) == (["a"], [])


def test_noop_logger_writes_nothing_and_the_base_wants_on_result():
    logger = NoopLogger({"a": 1}, "a")
    logger.on_result({"x": 1})
    logger.close()
    assert (logger.config, logger.logdir, os.listdir()) == ({"a": 1}, "a", [])
    with pytest.raises(NotImplementedError):
        Logger({}, "a").on_result({})
