"""CSVLogger."""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from resultstore import CSVLogger, ResultStoreWarning
from tests.loggers.readers import csv_rows, json_lines
from tests.support import run_forked, start_forked


def logged(*results):
    with CSVLogger({}, "a") as logger:
        for result in results:
            logger.on_result(result)
    return csv_rows("a")


def existing(content):
    Path("a").mkdir()
    Path("a/progress.csv").write_bytes(content)


def test_key_first_logged_late_gets_a_column_at_once():
    logger = CSVLogger({}, "a")
    logger.on_result({"loss": 1.0})
    logger.on_result({"val": {"acc": 0.7}, "loss": 0.5})
    logger.on_result({"val": {"acc": 0.8}})
    assert csv_rows("a") == [["loss", "val/acc"], ["1.0", ""], ["0.5", "0.7"], ["", "0.8"]]


def test_values_keep_every_digit():
    result = {
        "f": 0.1 + 0.2,
        "n": 2**70,
        "nan": math.nan,
        "none": None,
        "np": np.float32(0.5),
        "l": [1, None],
        "b": True,
    }
    assert logged(result)[1] == ["0.30000000000000004", str(2**70), "nan", "", "0.5", "[1, null]", "True"]


def test_resumed_run_lines_up_with_the_header_that_is_there():
    logged({"a": 1, "b": 2})
    assert logged({"b": 4, "a": 3}, {"c": 5}) == [["a", "b", "c"], ["1", "2", ""], ["3", "4", ""], ["", "", "5"]]


def test_awkward_text_survives_widening_and_resuming():
    text = 'two\nlines, "quoted"\r\n\nточность' + "x" * 200_000
    CSVLogger({}, "a").on_result({'we"ird,\nkey': text})
    with CSVLogger({}, "a") as logger:
        logger.on_result({"late": 1, 'we"ird,\nkey': "b"})
    frame = pd.read_csv("a/progress.csv")
    assert list(frame) == ['we"ird,\nkey', "late"]
    assert list(frame.iloc[:, 0]) == [text, "b"]


def test_text_that_a_spreadsheet_would_run_stays_text_and_numbers_stay_numbers():
    logged({"=key": "=1+1", "n": -1.5})
    assert logged({"=key": "@x", "n": -2}) == [["'=key", "n"], ["'=1+1", "-1.5"], ["'@x", "-2"]]


def test_empty_results_do_not_upset_the_table():
    assert logged({}, {"a": 1}, {}, {"b": 2}) == [["a", "b"], ["1", ""], ["", ""], ["", "2"]]


def test_file_saved_by_a_spreadsheet_is_continued():
    existing(b"\xef\xbb\xbfa,b\n1,2")
    assert logged({"a": 3}, {"c": 4}) == [["a", "b", "c"], ["1", "2", ""], ["3", "", ""], ["", "", "4"]]


@pytest.mark.parametrize("torn", [b"4,0.12", b'4,5,"open\n'])
def test_torn_last_row_is_set_aside_on_resuming(torn):
    existing(b"a,b,c\r\n1,2,3\r\n" + torn)
    with pytest.warns(ResultStoreWarning, match="unfinished line"):
        assert logged({"a": 7}) == [["a", "b", "c"], ["1", "2", "3"], ["7", "", ""]]
    assert Path("a/progress.csv.torn").read_bytes() == torn + b"\n"


def test_header_that_another_logger_widened_is_followed():
    first, second = CSVLogger({}, "a"), CSVLogger({}, "a")
    first.on_result({"a": 1})
    second.on_result({"b": 2})
    first.on_result({"b": 3, "a": 4})
    assert csv_rows("a") == [["a", "b"], ["1", ""], ["", "2"], ["4", "3"]]


def test_widening_that_fails_leaves_the_file_whole_and_loses_no_row(monkeypatch):
    logger = CSVLogger({}, "a")
    logger.on_result({"a": 1})

    def refuse(*_):
        raise PermissionError("open in another program")

    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr(os, "replace", refuse)
        logger.on_result({"b": 2})
    assert (os.listdir("a"), csv_rows("a")) == (["progress.csv"], [["a"], ["1"]])
    logger.close()
    assert csv_rows("a") == [["a", "b"], ["1", ""], ["", "2"]]


def test_new_key_in_every_result_copies_the_file_a_bounded_number_of_times(monkeypatch):
    copied, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda new, old: (copied.append(os.path.getsize(new)), replace(new, old)))
    monkeypatch.setattr(time, "monotonic", lambda: 1000.0)
    rows = logged(*({f"k{number}": number} for number in range(2000)))
    assert sum(copied) < 30e6  # A copy for each key would come to 2.7 GB.
    assert [row[number] for number, row in enumerate(rows[1:])] == [str(number) for number in range(2000)]
    assert {len(row) for row in rows} == {2000}


def test_rows_that_wait_for_the_header_are_written_when_a_script_ends_without_close():
    done = run_forked("""
        from resultstore import CSVLogger
        time.monotonic = lambda: 1000.0
        logger = CSVLogger({}, "a")
        for number in range(600):
            logger.on_result({f"k{number}": number})
    """)
    assert (done.stderr, len(csv_rows("a"))) == ("", 601)


def test_threads_share_a_logger():
    with CSVLogger({}, "a") as logger, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: logger.on_result({"n": number, f"k{number % 20}": 1}), range(400)))
    assert sorted(pd.read_csv("a/progress.csv")["n"]) == list(range(400))


@pytest.mark.filterwarnings("ignore:.*unfinished line")
def test_csv_and_json_can_be_read_and_resumed_after_a_kill():
    with start_forked("""
        import itertools
        from resultstore import CSVLogger, JsonLogger
        loggers = [CSVLogger({}, "a"), JsonLogger({}, "a")]
        for number in itertools.count():
            for logger in loggers:
                logger.on_result({"n": number, f"k{number // 5}": 1})
            if number == 50:
                print(flush=True)
    """) as process:
        process.stdout.readline()
        process.kill()
    for numbers in (list(pd.read_csv("a/progress.csv")["n"]), [result["n"] for result in json_lines("a")]):
        assert numbers == list(range(max(51, len(numbers))))
    assert logged({"n": -1})[-1][0] == "-1"
