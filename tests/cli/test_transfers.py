"""`resultstore import` and `resultstore export`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from resultstore import Store
from tests.support import cli, start_cli, wait_until


@pytest.fixture
def logs():
    Path("logs").mkdir()
    Path("logs/a.csv").write_text("epoch,loss\n0,0.5\n1,0.25\n2")
    return "logs"


def test_import_creates_the_store_and_names_what_it_skipped(url, logs):
    Path("empty").mkdir()
    done = cli("import", logs, "empty", "--store", url, "-e", "old\x1b[2J")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Read 1 trial (1 new) with 2 results (2 new).")
    assert "a.csv, line 4: cut off" in done.stdout and "empty: nothing to import" in done.stdout
    assert "\x1b" not in done.stdout


def test_strict_import_fails_for_a_skipped_row(logs):
    assert cli("import", logs, "--strict").returncode == 1


def test_nothing_to_import_is_one_message_and_no_store():
    done = cli("import", ".")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: Nothing to import")
    assert not Path("results.db").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_import_shows_a_progress_bar_on_a_terminal(logs):
    ours, theirs = os.openpty()
    shown = b""
    with start_cli("import", logs, stderr=theirs, stdout=subprocess.DEVNULL, env={**os.environ, "TERM": "xterm"}):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert b"Importing" in shown and b"%" in shown


def test_export_writes_the_chosen_rows_to_a_file_or_standard_output(url, log):
    for name, lr in (("a", 0.1), ("b", 0.2)):
        log(name, [{"loss": lr}] * 2, {"lr": lr})
    done = cli("export", "--store", url, "--what", "trials", "-f", "jsonl", "--where", '"config/lr" > 0.15')
    assert json.loads(done.stdout)["trial"] == "b"
    assert cli("export", "all.csv", "--store", url).stdout.startswith("Wrote 4 rows of 2 trials")
    assert len(Path("all.csv").read_text().splitlines()) == 5


@pytest.mark.slow
@pytest.mark.posix
def test_import_follows_a_folder_until_ctrl_c(url, write):
    with start_cli("import", "logs", "--follow", "--store", url) as following:
        try:
            assert "logs" in following.stderr.readline()
            write("a/result.json", [{"x": 1, "training_iteration": 1}])
            following.stdout.readline()
            write("a/result.json", [{"x": 2, "training_iteration": 2}], "a")
            with Store(url) as store:
                wait_until(lambda: store.progress()["x"].tolist() == [1, 2])
        finally:
            following.send_signal(signal.SIGINT)
    assert following.returncode == 0
