"""`code=True`: the uncommitted diff and the packages' versions."""

import threading
from pathlib import Path

import numpy as np
import pytest

from resultstore import SQLLogger
from resultstore.db.location import locate
from resultstore.loggers.monitors import code
from tests.launch.commands import git
from tests.support import run_python


def kept(store):
    return {row.key: store.read_attachment(row.sha256) for row in store.attachments().itertuples()}


@pytest.fixture
def repository():
    git("init")
    Path("train.py").write_text("lr = 1\n"), Path("staged.py").write_text("")
    git("add", "train.py", "staged.py"), git("commit", "-m", "Start")
    git("config", "color.diff", "always"), git("config", "diff.noprefix", "true")


def test_diff_restores_the_files_and_is_no_result(store, log, repository):
    Path("train.py").write_bytes(b"lr = 2  # caf\xe9\n"), Path("staged.py").write_text("seed = 3\n")
    git("add", "staged.py")
    log("a", [{"x": 1}], code=True)
    git("reset", "--hard")
    git("apply", input=kept(store)["code/diff"])
    assert (Path("train.py").read_bytes(), Path("staged.py").read_text()) == (b"lr = 2  # caf\xe9\n", "seed = 3\n")
    assert f"numpy=={np.__version__}" in kept(store)["code/packages"].decode().splitlines()
    assert list(store.results("a")) == [{"x": 1}]


def test_script_that_ends_at_once_outside_a_repository_keeps_its_packages(store, url):
    assert run_python("log = SQLLogger(store=sys.argv[1], code=True)", url).stderr == ""
    assert kept(store).keys() == {"code/packages"}


def test_training_does_not_wait_for_git(store, logger, repository, monkeypatch):
    logged = threading.Event()
    monkeypatch.setattr(code, "_diff", lambda *_: "late" if logged.wait(30) else "held up")
    with logger(code=True) as log:
        log.on_result({"x": 1}), log.flush()
        logged.set()
    assert kept(store)["code/diff"] == b"late"


def test_passwords_are_hidden_and_a_long_diff_is_cut(store, log, repository, monkeypatch):
    monkeypatch.setattr(code, "MAX_DIFF", 2**20)
    Path("train.py").write_text('url = "postgresql://me:hunter2@db/runs"\n' + "pass\n" * 300_000)
    log("a", [], code=True)
    diff = kept(store)["code/diff"]
    assert (b"me:***@db" in diff, b"hunter2" in diff, diff[-21:]) == (True, False, b"+pass\n[cut at 1 MiB]\n")


@pytest.mark.parametrize("password", ["hunter@2", "h@2"])
def test_stores_password_is_hidden_where_code_has_it_under_any_name(repository, password):
    Path("train.py").write_text(f'parts = ["me", "{password}"]\n')
    url = f"postgresql://me:{password.replace('@', '%40')}@127.0.0.1/runs"
    SQLLogger(store=url, offline=True, code=True).close()
    journal = b"".join(path.read_bytes() for path in locate(url).journal_folders[0].glob("*.offline"))
    assert b'+parts = ["me", "***"]' in journal
