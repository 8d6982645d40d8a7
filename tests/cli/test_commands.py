"""The commands that read a store."""

import csv
import io
import json
import math

import pytest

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
    done = cli(arguments[0], "--store", url, *arguments[1:])
    assert (done.returncode, done.stdout) == (1, "")
    assert named in done.stderr and "Traceback" not in done.stderr
