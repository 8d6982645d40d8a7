"""CI measures nothing, so a name that moves would break `make bench` unseen."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT

SCRIPTS = sorted(set(re.findall(r"benchmarks/(\w+)\.py", (ROOT / "Makefile").read_text())))
IN_A_BROWSER = ("billion", "dashboard")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.browser if name in IN_A_BROWSER else pytest.mark.slow) for name in SCRIPTS],
)
@pytest.mark.posix
def test_benchmark_finds_what_it_imports(name):
    command = [sys.executable, "-c", f"from {name} import main"]
    done = subprocess.run(command, cwd=ROOT / "benchmarks", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
