"""No shape of a file stops an import, and no bug of ours is blamed on a file."""

import copy
import json
import random
import sqlite3
from contextlib import ExitStack, closing

import pytest

from resultstore import ResultStoreError
from resultstore.core.constants import EXTRAS_FILE
from resultstore.core.values import flatten
from resultstore.importers import discovery
from resultstore.importers.parsers import records
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.flatten import Flattener
from resultstore.importers.parsers.runs import Bookmark
from tests.logs import MLFLOW, OPTUNA, database

ODD = [None, "x", -1, 1.5, 10**30, True, [], [[1]], {}, {"a": {}}]
TRIAL = {"trial_id": "1", "status": "ERROR", "logdir": "t", "config": {"a": 1}, "start_time": 1.6e9, "error_msg": "no"}
ABOUT = {"experiment": "e", "trial": "t", "source_id": "1", "config": {}, "tags": {"a": "b"}, "driver": {"a": 1}}
ABOUT |= {"attempts": [[1, 2, "ERROR", "close"]], "failures": [[1, "E", "no", "trace", 1, 0]]}
RESULT = {"training_iteration": 1, "timestamp": 16 * 10**8, "date": "2020-09-13_14-27-10", "config": {"a": 1}}
LINES = {
    "experiment_state.json": [{"checkpoints": [TRIAL], "runner_data": {"_start_time": 1.6e9}, "stats": {}}],
    "t/result.json": [RESULT],
    f"t/{EXTRAS_FILE}": [
        ABOUT,
        [0, 1, 1, ["config"], {}],
        {"at": 1, "step": 1, "attempt": 0, "text": "hi", "level": 20},
    ],
    "hf/trainer_state.json": [{"global_step": 1, "trial_params": {"a": 1}, "log_history": [{"step": 1}]}],
    "ml/meta.yaml": [{"run_id": "1", "start_time": 1, "end_time": 2, "status": 3, "run_name": "a"}],
}


def variants(value):
    """The value with each of its parts left out, and replaced by each odd thing."""
    yield from ODD
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for other in variants(value[key]):
            changed = copy.copy(value)
            changed[key] = other
            yield changed
        changed = copy.copy(value)
        del changed[key]
        yield changed


def read_all():
    """All of an import but the store, which is too slow for so many."""
    diagnostics = Diagnostics()
    with ExitStack() as cleanup:
        for run in discovery.find_runs(["logs"], diagnostics, cleanup):
            with diagnostics.guarding(run.folder):
                assert all(type(row.step) is type(row.at) is int for row in run.rows(diagnostics, Bookmark()))
                assert all(type(line.at) is int for line in (run.messages(diagnostics) if run.messages else ()))
    return bool(diagnostics.skipped)


@pytest.mark.parametrize("name", LINES)
def test_file_of_any_shape_is_read_or_skipped(write, name):
    write("t/result.json", [RESULT])
    write("t/params.json", {})
    write("sound.jsonl", [{"x": 1}])
    path = write(name, LINES[name])
    assert not read_all()
    for lines in variants(LINES[name]):
        path.write_text("".join(json.dumps(line) + "\n" for line in (lines if isinstance(lines, list) else [lines])))
        read_all()


@pytest.mark.parametrize("script", [MLFLOW, OPTUNA], ids=["MLflow", "Optuna"])
def test_database_with_anything_in_any_column_is_read_or_skipped(write, script):
    write("sound.jsonl", [{"x": 1}])
    script += "INSERT INTO tags VALUES ('a', 'b', 'r1');" if script is MLFLOW else ""
    with closing(sqlite3.connect(":memory:")) as sound, closing(sqlite3.connect(database(write, script))) as conn:
        conn.execute("PRAGMA synchronous = OFF")
        conn.backup(sound)
        skips = 0
        for table, column in sound.execute("SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"):
            changes = [f"UPDATE {table} SET {column} = {odd}" for odd in ("NULL", "'[1]'", "x'ff'", "-1.5", "9e999")]
            for change in [*changes, f"ALTER TABLE {table} RENAME {column} TO other"]:
                sound.backup(conn)
                conn.executescript(change)
                skips += read_all()
    assert skips


@pytest.mark.parametrize("bug", [TypeError, AttributeError, KeyError])
def test_bug_in_a_reader_is_not_reported_as_a_damaged_file(store, write, monkeypatch, bug):
    def broken(record):
        raise bug

    monkeypatch.setattr(records, "split_config", broken)
    with pytest.raises(bug):
        store.import_logs(write("a.jsonl", [{"x": 1}]))


def test_records_are_flattened_as_a_logger_does_it():
    choose = random.Random(0).choice

    def record(depth):
        leaves = [1, 0.5, None, "a", [], [1], [{"a": 1}], {}]
        return {
            choose(["a", "b", "a/a", ""]): record(depth - 1) if depth and choose([0, 1]) else choose(leaves)
            for _ in range(choose([1, 2, 3]))
        }

    quick = Flattener()
    for one in (record(2) for _ in range(3000)):
        assert list(quick(one).items()) == list(flatten(one).items())
    for depth in range(60, 68):
        for leaf in ("1", "[1]", "{}"):
            deep = json.loads('{"a":' * depth + leaf + "}" * depth)
            try:
                expected = flatten(deep)
            except ResultStoreError:
                with pytest.raises(ResultStoreError):
                    quick(deep)
            else:
                assert quick(deep) == quick(deep) == expected
