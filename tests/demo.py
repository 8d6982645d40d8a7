"""The digits demo, trained once for all the tests and workers of a run."""

import os
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock

from resultstore import SQLLogger
from tests.support import ROOT


def run_example(name, folder="."):
    done = subprocess.run([sys.executable, ROOT / "examples" / name], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def demo(isolated, tmp_path_factory):
    """Copies the demo's `runs` into the test's folder, and gives what the demo printed."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder, printed = shared / "demo", shared / "demo.txt"
    with FileLock(shared / "demo.lock"):
        if not printed.exists():
            # What an earlier run left, which the demo must replace.
            with SQLLogger({"lr": -1}, folder / "runs/digits/lr0.1-h64-s0") as earlier:
                earlier.on_result({"val/acc": 2.0})
            printed.write_text(run_example("digits_sweep.py", folder), encoding="utf-8")
    shutil.copytree(folder / "runs", "runs")
    return printed.read_text(encoding="utf-8")
