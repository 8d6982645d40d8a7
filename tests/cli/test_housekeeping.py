"""The commands that change trials, and several stores read as one."""

import json
import shlex

import pytest
import typer

from resultstore import SQLLogger, Store
from tests.support import cli

ODD = 'it\'s :a ?, 100%s \\ "x"; --'


@pytest.fixture
def run(url, store, log):
    for name, loss in (("a", 1), ("b", 2), (ODD, 3)):
        log(name, [{"loss": loss}], {"lr": loss, "seed": 0})
    log("a", [{"loss": 4}], {"lr": 4, "seed": 0}, experiment="other")

    def run(command, input="", status=0):
        done = cli(*shlex.split(command), "-s", url, input=input)
        assert done.returncode == status, done.stderr
        return done

    return run


def losses(store, where=None):
    return store.trials(where=where)["loss"].tolist()


def names(store):
    return store.trials()[["experiment", "trial"]].values.tolist()


def test_rename_move_and_note_change_the_named_trial_without_asking(run, store):
    run("rename b best")
    run("rename-experiment other old")
    assert run("move best --to old").stdout == "Moved 1 trial(s) to 'old'.\n"
    assert names(store) == [["exp", "a"], ["old", "best"], ["exp", ODD], ["old", "a"]]
    assert run("note best 'a fluke?'").stdout == run("note best").stdout == "a fluke?\n"
    assert run("note best ''").stdout == "" and store.trial("best").tags == {}


def test_taken_name_is_refused_and_no_trial_moves(run, store):
    before = names(store)
    assert "already" in run("rename b a", status=1).stderr
    assert "already" in run("move --where 'loss > 0' --to new --yes", status=1).stderr
    assert names(store) == before


def test_set_config_types_values_as_json_and_says_what_changed(run, store):
    done = run("""set-config b lr=1e-3 opt=adam id='"10"' net/sizes=[1,2] aug=false url=a=b""")
    config = {"lr": 0.001, "seed": 0, "opt": "adam", "id": "10", "net": {"sizes": [1, 2]}, "aug": False, "url": "a=b"}
    assert store.trials(where={"trial": "b", "config": config})["status"].tolist() == ["TERMINATED"]
    assert {"config/lr: 2 -> 0.001", 'config/id: (not set) -> "10"'} <= set(done.stdout.splitlines())


def test_set_status_says_what_changed_and_names_the_choices(run, store):
    assert run("set-status b error").stdout == "status: TERMINATED -> ERROR\n"
    assert "one of ERROR, CRASHED" in run("set-status b done", status=1).stderr
    assert store.trial("b").status == "ERROR"


@pytest.mark.parametrize("given", ["aug=True", "decay=None", "lr=.5", "sizes=[1,2", "lr=inf", "lr", "=1"])
def test_set_config_refuses_what_would_quietly_become_text(run, store, given):
    assert "error: " in run(f"set-config b seed=1 {given}", status=1).stderr
    assert store.trial("b").config == {"lr": 2, "seed": 0}


@pytest.mark.parametrize(
    ("command", "untouched"),
    [
        ("delete", None),
        ("archive", "NOT archived"),
        ("move --to new", "experiment <> 'new'"),
        ("tag junk=yes", '"tag/junk" IS NULL'),
    ],
)
def test_bulk_command_asks_and_touches_only_what_it_showed(run, store, log, monkeypatch, command, untouched):
    command += " --where 'loss > 2'"
    before = store.trials()
    for answer in ("n\n", ""):
        asked = run(command, answer, status=1).stderr
        assert " 2 trial(s)" in asked and f"in exp: {ODD}\n" in asked and "in other: a\n" in asked
    assert store.trials().equals(before)
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: log("late", [{"loss": 5}]))
    assert " 2 trial(s)" in run(command).stdout
    assert losses(store, untouched) == [1, 2, 5]


def test_deleted_experiment_keeps_a_trial_that_came_during_the_question(run, store, log, monkeypatch):
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: log("late", [{"loss": 5}], experiment="other"))
    run("delete -e other")
    assert losses(store) == [1, 2, 3, 5]
    run("delete -e other --yes")
    assert store.experiments()["experiment"].tolist() == ["exp"]


@pytest.mark.parametrize("command", ["delete", "archive", "unarchive", "move --to x", "tag --remove x"])
def test_no_choice_or_an_empty_one_never_means_every_trial(run, store, command):
    before = store.trials()
    for choice in ("", "--where ''", "-e exp --where ' '"):
        assert "Name " in run(f"{command} {choice} --yes", status=1).stderr
    assert " 0 trial(s)" in run(f"{command} --where 'loss > 9'").stdout
    assert store.trials().equals(before)


def test_archived_trial_is_out_of_every_pick_unless_asked_for(run, monkeypatch):
    run("archive a -e exp")
    for command in ("best loss --mode min", "top loss --mode min", "pareto --min loss"):
        picks = [json.loads(run(f"{command} -f json {flag}").stdout)[0]["trial"] for flag in ("", "--archived")]
        assert picks == ["b", "a"]
    assert ["ends at 1\n" in run(f"plot loss {flag}").stdout for flag in ("", "--archived")] == [False, True]
    head, best = run("watch -e exp").stdout.splitlines()[:2]
    assert (head, best[:12]) == ("exp: 2 trials (2 TERMINATED) and 1 archived", "Best loss: 2")
    assert "Best loss: 1" in (shown := run("watch --archived").stdout) and "TERMINATED (archived)" in shown
    for width in ("", "80"):
        monkeypatch.setenv("COLUMNS", width)
        assert run("status").stdout.count("TERMINATED (archived)") == 1
    assert run("unarchive --where archived -y").stdout == "Unarchived 1 trial(s).\n"
    assert "archived" not in run("status").stdout


def test_backup_takes_a_subset(run):
    run("backup part.db -e exp --where 'loss > 1'")
    with Store("part.db") as part:
        assert losses(part) == [2, 3]


def test_several_stores_are_read_as_one_and_never_written(tmp_path):
    for loss in (1, 2):
        with SQLLogger({"lr": loss}, store=f"outputs/{loss}/results.db", trial=f"t{loss}") as one:
            one.on_result({"loss": loss})
    for stores in (["-s", "outputs"], ["-s", "outputs/1", "-s", "outputs/2"]):
        assert cli("trials", "-c", "trial", "-f", "csv", *stores).stdout.split() == ["trial", "t1", "t2"]
        for command in (["delete", "t1"], ["tag", "t1", "a=b"], ["views"]):
            done = cli(*command, *stores)
            assert done.returncode == 1 and "writes to one store" in done.stderr, command
    assert cli("merge", "outputs", "-s", "new.db", "-s", "other.db").returncode == 1
    assert [path.name for path in tmp_path.glob("*.db")] == []
