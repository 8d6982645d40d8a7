"""The commands that read a store."""

import csv
import io
import json
import math
import os
import sys
import warnings
from contextlib import suppress

import pytest

from resultstore.cli import main
from tests.support import cli


@pytest.fixture
def run(log, logger, url):
    log(
        "a",
        [{"val/acc": 0.9, "точность": 1}, {"val/acc": 0.1 + 0.2, "note": "=1+1\x1b[2J", "far": math.inf}],
        {"lr": 0.1},
    )
    with pytest.raises(ValueError), logger("007", {"lr": 0.2}) as failing:
        failing.on_result({"val/acc": 0.5})
        raise ValueError("boom")

    def run(*arguments):
        done = cli(*arguments, "--store", url)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_listing_commands_print_json(run):
    def rows(*arguments):
        return json.loads(run(*arguments, "--format", "json"), parse_constant=pytest.fail)

    assert rows("experiments")[0]["num_trials"] == 2
    assert [row["trial"] for row in rows("trials", "--where", '"config/lr" > 0.1')] == ["007"]
    assert [(row["val/acc"], row["far"]) for row in rows("progress", "a")] == [(0.9, None), (0.1 + 0.2, "Infinity")]
    assert rows("best", "val/acc", "--mode", "max", "--scope", "best")[0]["config"] == {"lr": 0.1}
    assert [row["trial"] for row in rows("top", "val/acc", "--mode", "max")] == ["007", "a"]
    assert "raise ValueError" in rows("errors")[0]["traceback"]
    assert rows("sql", 'SELECT max("точность") AS most FROM exp_progress') == [{"most": 1}]
    assert rows("status", "--max-rows", "1", "-m", "val/acc") == [
        {"experiment": "exp", "trial": "007", "status": "ERROR", "val/acc": 0.5}
    ]
    assert rows("views", "exp") == [{"experiment": "exp", "progress_view": "exp_progress", "trials_view": "exp_trials"}]


def test_users_text_stays_text_in_a_terminal_and_a_spreadsheet(run):
    table = run("trials")
    assert "\x1b" not in table and "| 007 " in table
    (_, row) = csv.DictReader(io.StringIO(run("progress", "a", "--format", "csv")))
    assert (row["note"], row["val/acc"]) == ("'=1+1\x1b[2J", repr(0.1 + 0.2))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("command", ["trials", "progress", "export", "errors", "best k --mode min", "top k --mode min"])
def test_csv_on_a_terminal_holds_no_escape(url, logger, monkeypatch, command):
    hostile = "x\x1b]0;title\x07\x9b2J"
    with pytest.raises(ValueError), logger(hostile, {hostile: [hostile]}) as one:
        one.on_result({"k": 1, hostile: hostile, "list": [hostile]})
        raise ValueError(hostile)
    ours, theirs = os.openpty()
    with (
        open(theirs, "w", encoding="utf-8") as terminal,
        monkeypatch.context() as patch,
        suppress(SystemExit),
        warnings.catch_warnings(),
    ):
        patch.setattr(sys, "stdout", terminal)
        patch.setattr(sys, "argv", ["resultstore", *command.split(), "-f", "csv", "-s", url])
        main()
    shown = ""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while read := terminal.read(4096):
            shown += read.decode()
    assert "title" in shown and not set(shown) & set("\x1b\x07\x9b")


def test_top_says_how_many_rows_it_left_out(url, log):
    for index in range(3):
        log(f"t{index}", [{"loss": index}], {"lr": index, "seed": 0})
    top = ["top", "loss", "--mode=min", "-s", url]
    assert cli(*top, "-n2", "--over=seed").stdout.endswith("2 of 3 configs. For all, add: -n 3\n")
    done = cli(*top, "-n1", "-f", "json")
    assert len(json.loads(done.stdout)) == 1 and done.stderr.startswith("1 of 3 trials")
    assert " of 3" not in cli(*top).stdout


def test_integer_that_python_will_not_print_stops_no_reader(store, url, log, monkeypatch):
    for index in range(2):
        huge = 10**5000 + index
        log(f"t{index}", [{"loss": 1, "big": huge, "list": [huge]}], {"a": [huge], "b": huge, "seed": 0})
    assert "Number of trials: 2" in store.status(metrics=["list", "big"])
    assert "t0" in repr(store.trial("t0")) and "t0" in repr(store.best("big", "min"))
    assert store.trials(where={"config/a": [10**5000]})["trial"].tolist() == ["t0"]
    tables = ["status", "trials", "progress", "diff t0 t1", "best big --mode=min", "top loss --mode=min --over=seed"]
    commands = [f"{command} -f {format}" for command in tables for format in ("table", "csv", "json")]
    for command in [*commands, "watch", "report", "plot loss --color a", "export", "export --what trials -f jsonl"]:
        done = cli(*command.split(), "-s", url)
        assert (command, done.returncode, done.stderr) == (command, 0, "")
    monkeypatch.setenv("COLUMNS", "40")
    for command in tables:
        done = cli(*command.split(), "-s", url)
        assert (command, done.returncode, done.stderr) == (command, 0, "")


def test_status_best_errors_and_tag_print_for_people(run):
    assert "Number of trials: 2 (1 ERROR, 1 TERMINATED)" in run("status")
    assert "| config/lr " in run("best", "точность", "--mode", "max")
    assert 'raise ValueError("boom")' in run("errors", "007")
    assert run("tag", "a", "note=x=y", "old=1") == "note=x=y\nold=1\n"
    assert run("tag", "a", "--remove", "old") == "note=x=y\n"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["best", "val_acc", "--mode", "max"], "Closest: 'val/acc'"),
        (["best", "val/acc"], "--mode"),
        (["sql", "SELECT nothing"], "nothing"),
        (["tag", "a", "keep"], "KEY=VALUE"),
        (["status", "--store", "nowhere"], "No store at"),
    ],
)
def test_failure_is_one_message_and_status_one(run, url, arguments, named):
    done = cli(*arguments, *(() if "--store" in arguments else ("--store", url)))
    assert (done.returncode, done.stdout) == (1, "")
    assert named in done.stderr and "Traceback" not in done.stderr
