"""`resultstore rerun`, in real repositories."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from resultstore import Store
from tests.launch.commands import git, resultstore, script
from tests.support import cli, rows

pytestmark = [pytest.mark.posix, pytest.mark.slow]

TRAIN = """
import os, sys, time, wandb
from untracked import SCALE
wandb.init(project="p", name="a", id="fixed", resume="allow")
for step in range(3):
    noise = float(os.environ.get("NOISE", 0)) * (step > 0)
    wandb.log({"loss": step * SCALE * {} + noise, "time": time.time()})
open(sys.argv[1], "a").write("trained")
"""


@pytest.fixture
def repository(tmp_path, monkeypatch, url):
    monkeypatch.setenv("RESULTSTORE_URL", url)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (tmp_path / "repo/sub").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repo/sub")
    git("init", ".."), script(TRAIN.replace("{}", "1")), git("add", "."), git("commit", "-m", "Start")
    return tmp_path / "repo"


def train(*arguments):
    script("SCALE = 2", "untracked.py")
    done = resultstore("run", *script(TRAIN.replace("{}", "5")), str(Path("out.txt").resolve()), *arguments)
    assert done.returncode == 0, done.stderr


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts}


def test_rerun_is_a_new_trial_of_the_old_code_and_leaves_the_working_tree_alone(store, repository):
    train()
    script("raise SystemExit('today')"), git("commit", "-am", "Later"), os.remove("untracked.py")
    before, index = files(repository), git("status", "--porcelain")
    done = resultstore("rerun", "a", "--into", "../../again", input="y\n")
    assert done.returncode == 0 and "Run it?" in done.stderr, done.stderr
    assert "train.py" in done.stdout and "The packages that it had are the same here." in done.stdout
    assert "equal to those of 'a': 3 numbers under 1 key.\nNot compared, as they measure time: time." in done.stdout
    assert (files(repository), git("status", "--porcelain")) == (before, index)
    assert Path("../../again/sub/out.txt").read_text() == "trained"
    assert [row["loss"] for row in rows(store, "a-2")] == [row["loss"] for row in rows(store)] == [0, 10, 20]
    assert (store.trial("a-2").tags, store.trial("a").tags) == ({"rerun_of": "a"}, {})
    done = resultstore("rerun", "a-2", "--yes", env={**os.environ, "NOISE": "0.5"})
    assert "part from those of 'a-2' at step 1: loss was 10.0, and is 10.5 now." in done.stdout


@pytest.mark.sqlite_only
def test_nothing_runs_unless_the_answer_is_yes(store, repository):
    train()
    assert [cli("rerun", "a", input=answer).returncode for answer in ("n\n", "")] == [1, 1]
    assert "train.py" in cli("rerun", "a", "--print", "--yes").stdout
    assert len(store.attempts()) == len(git("worktree", "list").splitlines()) == 1
    assert "exists already" in cli("rerun", "a", "--into", ".").stderr


@pytest.mark.sqlite_only
def test_command_with_a_secret_is_only_printed(store, repository):
    train("--password", "correct-horse-7")
    done = cli("rerun", "a", "--yes")
    assert "--password '***'" in done.stdout and "only printed" in done.stdout and len(store.attempts()) == 1
    assert not [one for one in store.attachments()["sha256"] if b"horse" in store.read_attachment(one)]


def test_logger_that_would_replace_its_trial_gets_a_new_one_and_only_its_own_job_runs(store, repository):
    job = """
        import sys
        from resultstore import SQLLogger
        with SQLLogger(experiment="p", trial=sys.argv[1], if_exists="replace") as log:
            log.on_result({"x": 1})
    """
    python = shlex.join(script(job))
    resultstore("run", "sh", "-c", f"{python} a; {python} b")
    assert "results are equal" in resultstore("rerun", "a", "--yes").stdout
    assert store.attempts()["trial"].tolist() == ["a", "b", "a-2"]


@pytest.mark.sqlite_only
def test_another_clone_serves_and_a_commit_that_is_gone_is_named(store, repository, monkeypatch):
    train()
    git("clone", "..", "../../clone"), monkeypatch.chdir("../../clone"), shutil.rmtree(repository)
    assert "results are equal" in resultstore("rerun", "a", "--yes").stdout
    shutil.rmtree(".git"), git("init")
    assert "which is not in" in cli("rerun", "a").stderr


def test_trial_without_a_commit_or_a_command_is_refused_with_the_cause(log, url):
    log("a", [{"x": 1}])
    Path("old.csv").write_text("step,x\n1,2\n2,3\n")
    Store.import_into(url, "old.csv")
    assert "ran outside git" in cli("rerun", "a", "--store", url).stderr
    assert "has no stored command" in cli("rerun", "old", "--store", url).stderr


def test_run_that_resumes_by_itself_or_reopens_its_id_is_one_new_trial(store, repository):
    job = f"""
        import wandb
        first = wandb.init(project="p", name="a", resume="auto", dir={str(repository.parent)!r})
        first.log({{"x": 1}}), first.finish(1)
        wandb.init(project="p", id=first.id, resume="must").log({{"x": 2}})
        raise KeyError
    """
    resultstore("run", *script(job))
    assert "results are equal" in resultstore("rerun", "a", "--yes").stdout
    assert store.progress()["trial"].tolist() == ["a", "a", "a-2", "a-2"]


@pytest.mark.sqlite_only
def test_link_into_the_working_tree_is_followed_and_a_script_that_goes_there_is_stopped(store, repository):
    (link := repository.with_name("link")).symlink_to(repository)
    train()
    python, _ = script(TRAIN.replace("{}", "5").replace('"a", id="fixed"', "sys.argv[2]"))
    Path("job.sh").write_text(f"cd {link}/sub && {python} train.py out.txt shell")
    (
        resultstore("run", python, f"{link}/sub/train.py", f"{link}/sub/out.txt", "linked"),
        resultstore("run", "sh", "job.sh"),
    )
    before = files(repository)
    assert "results are equal" in resultstore("rerun", "linked", "--yes").stdout
    assert "in your working tree" in resultstore("rerun", "shell", "--yes").stderr and files(repository) == before


@pytest.mark.sqlite_only
def test_resumed_trial_is_compared_as_far_as_its_first_command_went(store, repository):
    job = "import sys, wandb\nwandb.init(id='a', resume='allow').log({'x': int(sys.argv[1])})"
    resultstore("run", *script(job), "1"), resultstore("run", *script(job), "2")
    shown = resultstore("rerun", "a", "--yes").stdout
    assert "This is the first." in shown and "results are equal" in shown and "step 1, and the rerun 0" in shown
