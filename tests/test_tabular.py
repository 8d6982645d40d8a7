"""The tabular logger."""

import os
from pathlib import Path

import numpy as np
import pytest

from resultstore import InvalidTypeError, NotAStoreError, Store, tabular
from tests.loggers.readers import scalars
from tests.support import run_forked


@pytest.fixture(autouse=True)
def stopped(isolated):
    yield
    if tabular.get_dir():
        tabular.stop()
    tabular.set_level(tabular.INFO)


def dump(recorded):
    for key, value in recorded.items():
        tabular.record_tabular(key, value)
    tabular.dump_tabular()


def stored(folder):
    with Store(folder) as store:
        return list(store.results(Path(folder).name))


def test_dump_prints_stores_and_writes_a_tensorboard_step_then_clears(capsys):
    tabular.start("runs/es")
    dump({"Epoch": 3, "EpReward": np.float64(1234.5)})
    dump({})
    table = "-----------------------\n| Epoch    | 3        |\n| EpReward | 1.23e+03 |\n-----------------------\n"
    assert capsys.readouterr().out == Path("runs/es/log.txt").read_text() == table
    dump({"Epoch": 4})
    assert scalars("runs/es") == {"Epoch": [(1, 3), (2, 4)], "EpReward": [(1, 1234.5)]}
    tabular.stop()
    assert stored("runs/es") == [{"Epoch": 3, "EpReward": 1234.5}, {"Epoch": 4}]


def test_long_keys_that_shorten_alike_keep_their_rows_and_are_stored_whole(capsys):
    result = {"k" * 40 + "a": "v" * 34, "k" * 40 + "b": "w" * 33}
    tabular.start("a")
    dump(result)
    tabular.stop()
    rows = capsys.readouterr().out.splitlines()[1:-1]
    assert rows == [f"| {'k' * 30}... | {'v' * 30}... |", f"| {'k' * 30}... | {'w' * 33} |"]
    assert stored("a") == [result]


def test_value_is_taken_when_it_is_recorded():
    tabular.start("a")
    weights = np.zeros(2)
    tabular.record_tabular("w", weights)
    weights += 1
    tabular.dump_tabular()
    tabular.stop()
    assert stored("a") == [{"w": [0.0, 0.0]}]


def test_without_a_start_output_goes_to_the_terminal_alone(capsys):
    dump({"x": 1})
    tabular.info("hello")
    assert capsys.readouterr().out.splitlines()[1::2] == ["| x | 1        |", "hello"]
    assert (tabular.get_dir(), os.listdir()) == (None, [])


def test_lines_at_or_above_the_level_are_printed_and_stored(url, store, capsys):
    tabular.set_level(tabular.DISABLED)
    tabular.start("a", store=url)
    tabular.debug("hidden")
    tabular.log("epoch ", 3, "/", 10)
    tabular.set_level(tabular.WARN)
    tabular.info("hidden")
    tabular.warn("careful")
    tabular.error("bad")
    tabular.set_level(tabular.DISABLED)
    tabular.error("hidden")
    tabular.stop()
    assert capsys.readouterr().out == Path("a/log.txt").read_text() == "epoch 3/10\ncareful\nbad\n"
    assert store.messages()[["level", "message"]].values.tolist() == [[20, "epoch 3/10"], [30, "careful"], [40, "bad"]]
    with pytest.raises(InvalidTypeError, match=r"tabular\.INFO"):
        tabular.set_level("INFO")


def test_control_characters_never_reach_the_terminal_but_are_stored(capsys):
    tabular.start("a")
    dump({"a\nb": "\x1b[2J"})
    tabular.info("\x07")
    tabular.stop()
    assert capsys.readouterr().out.splitlines()[1::2] == [r"| a\nb | \x1b[2J |", r"\x07"]
    assert stored("a") == [{"a\nb": "\x1b[2J"}]


def test_store_comes_from_the_environment(url, store, monkeypatch):
    monkeypatch.setenv("RESULTSTORE_URL", url)
    tabular.start("a", config={"sigma": 0.1})
    tabular.stop()
    assert store.trial("a").config == {"sigma": 0.1}
    assert not Path("a/results.db").exists()


def test_starting_twice_warns_and_loses_nothing(capsys):
    tabular.start("a")
    tabular.record_tabular("x", 1)
    tabular.start("a")
    tabular.record_tabular("y", 2)
    tabular.start("b")
    assert tabular.get_dir() == "b"
    dump({"z": 3})
    tabular.stop()
    assert capsys.readouterr().err.count("without tabular.stop") == 2
    assert (stored("a"), stored("b")) == ([{"x": 1, "y": 2}], [{"z": 3}])


def test_stopping_without_a_start_warns_and_keeps_what_was_recorded(capsys):
    tabular.record_tabular("x", 1)
    tabular.stop()
    tabular.dump_tabular()
    printed = capsys.readouterr()
    assert "without tabular.start" in printed.err
    assert "| x |" in printed.out


def test_start_that_fails_leaves_the_last_run_logging():
    Path("notes.txt").write_text("not a database, but long enough to be looked at")
    tabular.start("a")
    with pytest.raises(NotAStoreError):
        tabular.start("b", store="notes.txt")
    dump({"x": 1})
    tabular.stop()
    assert stored("a") == [{"x": 1}]


def test_same_folder_started_again_is_another_trial():
    tabular.start("a")
    dump({"x": 1})
    tabular.stop()
    tabular.start("a")
    dump({"x": 2})
    tabular.stop()
    with Store("a") as store:
        assert store.progress()[["trial", "x"]].values.tolist() == [["a", 1], ["a-2", 2]]
    assert Path("a/log.txt").read_text().count("| x |") == 2


def test_get_expt_dir_says_that_it_is_deprecated(capsys):
    tabular.start("a")
    assert tabular.get_expt_dir() == "a"
    assert "deprecated" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ending", "status"), [("pass", "TERMINATED"), ("try: 1 / 0\n        finally: tabular.stop()", "ERROR")]
)
def test_trial_gets_the_status_of_the_scripts_end(ending, status):
    run_forked(f"""
        from resultstore import tabular
        tabular.start("a")
        tabular.record_tabular("x", 1)
        tabular.dump_tabular()
        {ending}
    """)
    with Store("a") as store:
        assert (store.trial("a").status, store.trial("a").last_result) == (status, {"x": 1})
