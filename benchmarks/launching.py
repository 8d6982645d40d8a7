"""What `resultstore run` adds to a command's start, and to a training that prints and logs at every step."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from figures import duration, verdict
from tabulate import tabulate

RUN = [str(Path(sys.executable).with_name("resultstore")), "run"]
STARTS, TRAININGS, STEPS, STEP_SECONDS = 21, 5, 500, 0.01

NOW = "import time; print(time.time())"
ORM = "import time; began = time.time(); import sqlalchemy.orm; print(time.time() - began)"
# The work of a step takes a fixed time, so that whatever else the loop takes is the cost of printing and logging.
TRAINING = f"""
import sys, time
from resultstore.integrations import wandb

wandb.init()
began = time.perf_counter()
for step in range({STEPS}):
    until = time.thread_time() + {STEP_SECONDS}
    while time.thread_time() < until:
        pass
    wandb.log({{"loss": 1 / (step + 1)}})
    print(f"step {{step}}: loss {{1 / (step + 1):.4f}}", flush=True)
with open("took", "w") as file:
    print(time.perf_counter() - began, file=file)
"""


def printed(*command):
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def start_row():
    def delay(*launcher):
        began = time.time()
        return printed(*launcher, sys.executable, "-c", NOW) - began

    rounds = [(delay(*RUN) - delay(), printed(sys.executable, "-c", ORM)) for _ in range(STARTS)]
    added, orm = map(statistics.median, zip(*rounds, strict=True))
    return ["start", duration(added), f"{added / orm:.2f}× importing the ORM (< 1): {verdict(added < orm)}"]


def read_all(descriptor):
    with suppress(OSError):
        while os.read(descriptor, 2**16):
            pass


def training_row(output, make_ends):
    def took(*launcher):
        ours, theirs = make_ends()
        (reader := threading.Thread(target=read_all, args=[ours])).start()
        subprocess.run([*launcher, sys.executable, "-c", TRAINING], stdout=theirs, stderr=theirs, check=True)
        os.close(theirs), reader.join(), os.close(ours)
        return float(Path("took").read_text())

    rounds = [(took(*RUN), took()) for _ in range(TRAININGS)]
    share = statistics.median(under / alone - 1 for under, alone in rounds)
    each = statistics.median(under - alone for under, alone in rounds) / STEPS
    return [
        f"a step of 10 ms, printed to {output}",
        f"{each * 1e6:.0f} µs",
        f"{share:+.2%} (< 1%): {verdict(share < 0.01)}",
    ]


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        rows = [start_row(), training_row("a terminal", os.openpty), training_row("a pipe", os.pipe)]
    print(tabulate(rows, ["work", "added by run", "against"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
