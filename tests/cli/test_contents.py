"""`files`, `console` and `system`, and rich values in the other commands' output."""

import json
from pathlib import Path

import pytest

from resultstore import Attachment
from tests.support import cli


def image(data):
    return Attachment("image", "image/png", data, "a\x1b[2Jcat")


@pytest.fixture
def run(url):
    def run(*arguments):
        done = cli(*arguments, "-s", url)
        assert done.returncode == 0, done.stderr
        return done

    return run


def saved():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def test_files_are_listed_and_saved_by_key_and_step(run, log):
    weights = Attachment("file", "application/octet-stream", b"w", path="runs/best.pt")
    far = Attachment("file", "application/octet-stream", None, path="/far/away.pt", size=7)
    log("a", [{"val/samples": [image(b"0"), image(b"1")], "far": far}, *[{"loss": 1}] * 8, {"weights": weights}])
    assert [row["key"] for row in json.loads(run("files", "a", "-k", "weights", "-f", "json").stdout)] == ["weights"]
    done = run("files", "a", "-o", "out")
    assert saved() == {"val_samples-step01-0.png": b"0", "val_samples-step01-1.png": b"1", "weights-step10.pt": b"w"}
    assert (done.stdout, done.stderr) == (
        "Saved 3 file(s) in out\n",
        "Not saved: far is only a reference to /far/away.pt\n",
    )


def test_saved_files_stay_in_the_folder_and_overwrite_nothing(run, log):
    keys = ["../up", "/abs", "..", "a/b", "a_b", "A_B", "a\\b", "C:x", "名" * 300, "名" * 301]
    log("a", [{key: image(key.encode()) for key in keys}])
    Path("out").mkdir()
    Path("out/a_b-step1.png").write_bytes(b"mine")
    for _ in range(2):
        run("files", "a", "-o", "out")
        assert sorted(saved().values()) == sorted([b"mine", *(key.encode() for key in keys)])
    assert len({name.casefold() for name in saved()}) == len(keys) + 1


@pytest.mark.parametrize("command", ["trials", "progress", "best loss --mode min", "diff a b"])
def test_rich_value_shows_as_short_text_or_a_small_object(run, log, monkeypatch, command):
    for name in "ab":
        log(name, [{"loss": 1, "picture": image(name.encode() * 5000)}])
    assert "<image 'a\\x1b[2Jcat', 5,000 bytes>" in run(*command.split()).stdout
    assert "<image" in run(*command.split(), "-f", "csv").stdout
    printed = run(*command.split(), "-f", "json").stdout
    assert '"media_type": "image/png"' in printed and len(printed) < 2500
    monkeypatch.setenv("COLUMNS", "120")
    assert "<image" in run(*command.split()).stdout


def test_console_prints_each_attempts_lines_as_text(run, logger):
    for lines in (["z", "\x1b]0;title\x07", "a"], ["again"]):
        with logger(if_exists="append") as one:
            one.recorder.print_lines("stdout", lines)
    shown = ["== Attempt 1 ==", "z", r"\x1b]0;title\x07", "a", "== Attempt 2 ==", "again"]
    assert run("console", "a").stdout.splitlines() == shown
    assert json.loads(run("console", "a", "-f", "json").stdout)[-1]["line"] == "again"


def test_system_sums_up_each_key_or_lists_the_samples(run, logger):
    with logger() as one:
        for value in (10.0, 50.0, 30.0):
            one.recorder.sample({"cpu": value})
    assert run("system", "a").stdout.splitlines()[3].replace("|", " ").split() == ["cpu", "3", "10", "30", "50", "30"]
    assert [row["value"] for row in json.loads(run("system", "a", "-f", "json").stdout)] == [10, 50, 30]


def test_trial_with_nothing_to_show_says_how_to_get_some(run, log):
    log("a", [{"loss": 1}])
    assert "console=True" in run("console", "a").stderr and "system=" in run("system", "a").stderr
    assert run("files", "a", "-o", "out").stdout == "Saved 0 file(s) in out\n"
