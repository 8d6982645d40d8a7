"""JsonLogger."""

import json
import math
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest

from resultstore import InvalidTypeError, JsonLogger, ResultStoreWarning
from tests.loggers.readers import json_lines
from tests.support import exact


def test_each_result_is_a_line_as_soon_as_it_is_logged():
    logger = JsonLogger({}, "new/folder")
    results = [{"loss": math.nan, "val": {"acc": -math.inf}, "config": {"lr": 1}}, {"text": "a\nb", "n": 2**70}]
    for count, result in enumerate(results, 1):
        logger.on_result(result)
        assert exact(json_lines("new/folder")[-1]) == exact(result)
        assert len(json_lines("new/folder")) == count


def test_numpy_values_become_numbers_and_lists_and_other_objects_text():
    JsonLogger({}, "a").on_result({"f": np.float32(0.5), "i": np.int64(3), "m": np.eye(2), "p": Path("x"), 1: np.True_})
    assert exact(json_lines("a")) == exact([{"f": 0.5, "i": 3, "m": [[1.0, 0.0], [0.0, 1.0]], "p": "x", "1": True}])


def test_config_is_written_as_sorted_json_and_as_a_pickle_and_again_on_update():
    logger = JsonLogger({"z": 1, "a": {"act": lambda x: x + 1}}, "a")
    assert list(json.loads(Path("a/params.json").read_text())) == ["a", "z"]
    assert pickle.loads(Path("a/params.pkl").read_bytes())["a"]["act"](1) == 2
    logger.update_config({"b": 2, "a": 1})
    assert Path("a/params.json").read_text() == '{\n  "a": 1,\n  "b": 2\n}'
    assert pickle.loads(Path("a/params.pkl").read_bytes()) == logger.config == {"a": 1, "b": 2}


def test_config_that_cannot_be_pickled_is_kept_as_text():
    with pytest.warns(ResultStoreWarning, match="cannot be pickled"):
        JsonLogger({"lr": 0.1, "lock": threading.Lock()}, "a")
    assert pickle.loads(Path("a/params.pkl").read_bytes())["lr"] == 0.1


def test_reopening_appends_and_with_no_config_keeps_the_config():
    JsonLogger({"lr": 0.1}, "a").on_result({"x": 1})
    JsonLogger(None, "a").on_result({"x": 2})
    assert json_lines("a") == [{"x": 1}, {"x": 2}]
    assert json.loads(Path("a/params.json").read_text()) == {"lr": 0.1}


def test_write_appends_raw_text_which_survives_reopening():
    JsonLogger({}, "a").write("# note")
    assert Path("a/result.json").read_text() == "# note"
    JsonLogger({}, "a").on_result({})
    assert Path("a/result.json").read_text() == "# note\n{}\n"


def test_torn_last_line_is_set_aside_on_resuming():
    JsonLogger({}, "a").write('{"x": 1}\n{"x": 2, "y')
    with pytest.warns(ResultStoreWarning, match="unfinished line"):
        JsonLogger({}, "a").on_result({"x": 3})
    assert json_lines("a") == [{"x": 1}, {"x": 3}]
    assert Path("a/result.json.torn").read_text() == '{"x": 2, "y\n'


def test_folder_stays_put_when_the_working_directory_changes(tmp_path, monkeypatch):
    logger = JsonLogger({}, "a")
    monkeypatch.chdir("a")
    logger.on_result({"x": 1})
    assert json_lines(tmp_path / "a") == [{"x": 1}]


def test_bad_input_says_what_to_do_and_writes_nothing():
    with pytest.raises(InvalidTypeError, match="must be a path"):
        JsonLogger({}, None)
    with pytest.raises(InvalidTypeError, match="must be a mapping"):
        JsonLogger({}, "a").on_result([1])
    assert json_lines("a") == []
