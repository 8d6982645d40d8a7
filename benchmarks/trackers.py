"""Each tracker's own virtual environment, and running a job in it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent.resolve()
ENVIRONMENTS = Path(os.environ.get("BENCH_ENVIRONMENTS") or HERE.parent / ".venv-bench").absolute()
QUIET = dict.fromkeys(("DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE"), "1")
QUIET |= {"MLFLOW_DISABLE_TELEMETRY": "true", "GRADIO_ANALYTICS_ENABLED": "False"}


@dataclass(frozen=True)
class Tracker:
    name: str
    packages: tuple
    results: int = 10_000  # In the long run. Slow trackers get less, and their totals are scaled up.
    trials: int = 200

    @property
    def python(self):
        return ENVIRONMENTS / self.name / "bin/python"

    def install(self):
        if not (done := ENVIRONMENTS / self.name / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", done.parent], check=True)
            subprocess.run([self.python, "-m", "pip", "install", "-q", *self.packages], check=True)
            done.touch()

    def version(self):
        package = "pandas" if self.name in ("plain", "resultstore") else self.name
        code = f"from importlib.metadata import version; print(version({package!r}))"
        return f"{self.name}: {package} {subprocess.check_output([self.python, '-c', code], text=True).strip()}"

    def start(self, folder, *job):
        folder.mkdir(parents=True, exist_ok=True)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RESULTSTORE_", "PYTHONDONTWRITE"))}
        return subprocess.Popen(
            [self.python, HERE / "worker.py", self.name, *map(str, job)],
            cwd=folder,
            env={**inherited, **QUIET, "TRACKIO_DIR": str(folder), "PYTHONPATH": str(HERE.parent)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, folder, *job):
        return measured(self.start(folder, *job))


def measured(process):
    output = process.communicate()[0]
    if process.returncode:
        raise RuntimeError(f"{process.args[2:]} failed:\n{output[-2000:]}")
    return json.loads(output.rpartition("\nmeasured ")[2].splitlines()[0])


TRACKERS = [
    Tracker("resultstore", ("-e", str(HERE.parent))),
    Tracker("plain", ("pandas",)),
    Tracker("trackio", ("trackio", "pandas")),
    Tracker("mlflow", ("mlflow",), results=250, trials=20),
    Tracker("tensorboardx", ("tensorboardX", "tensorboard", "pandas"), results=1000, trials=20),
]
