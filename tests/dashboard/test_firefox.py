"""The dashboard and the report in Firefox."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.browser, pytest.mark.sqlite_only]


def test_whole_tasks_can_be_done_in_firefox(tmp_path):
    """Firefox calls home as it starts, so its tests get a process of their own, on a network with only loopback."""
    tests = Path(__file__).with_name("in_firefox.py")
    options = ["-xq", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path / "firefox"]
    command = [ROOT / "scripts/loopback-only", sys.executable, "-m", "pytest", *options, tests]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
