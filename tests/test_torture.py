"""A short run of scripts/torture."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT, examples

pytestmark = [pytest.mark.posix, pytest.mark.slow]


def torture(*options):
    return subprocess.run([sys.executable, ROOT / "scripts/torture", *options], capture_output=True, text=True)


@pytest.mark.usefixtures("new_url")  # So that it runs on PostgreSQL too.
def test_random_accidents_leave_the_store_as_the_model_has_it():
    done = torture("--only", "writers", "--events", str(events := examples(150)), "--seed", "1")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert f"events {events}:" in done.stdout and "faults 0:" in done.stdout


def test_torture_run_finds_the_loss_when_journals_are_not_recovered():
    done = torture("--only", "writers", "--events", "40", "--seed", "1", "--no-recovery")
    assert done.returncode == 1 and re.search(r": lost [1-9]", done.stdout), done


@pytest.mark.skipif(sys.platform != "linux", reason="It adopts orphaned trainings.")
@pytest.mark.usefixtures("new_url")
def test_agents_that_are_killed_finish_every_config_and_never_share_one():
    done = torture("--only", "sweep", "--configs", "10", "--agents", "4", "--seed", "1")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert re.search(r"kills [1-9]", done.stdout) and "faults 0:" in done.stdout
