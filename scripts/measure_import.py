"""Measure import and export on a generated result.json: values a second of CPU time, and peak memory.

Usage: python scripts/measure_import.py MEGABYTES...
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

METRICS = 40


def generate(folder, size):
    """Results as RLlib writes them: nested floats, counters, text, a list and the config."""
    folder.mkdir(parents=True)
    config = {f"setting_{number}": number / 7 for number in range(30)}
    (folder / "params.json").write_text(json.dumps(config))
    step = 0
    with open(folder / "result.json", "w") as file:
        while file.tell() < size:
            step += 1
            result = {"training_iteration": step, "timestamp": 1_700_000_000 + step, "done": False, "trial_id": "a1"}
            result["info"] = {f"metric_{number}": random.random() for number in range(METRICS)}
            file.write(json.dumps({**result, "lengths": [step] * 10, "config": config}) + "\n")
    return step * (METRICS + 5)


def measure(name, values, *arguments):
    child = subprocess.Popen([sys.executable, "-m", "resultstore", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{name} failed.")
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"  {name:<16}{seconds:7.1f} s{values / seconds:12,.0f} values/s{peak:7.0f} MiB", flush=True)


def main(sizes):
    for megabytes in map(int, sizes):
        with tempfile.TemporaryDirectory() as scratch:
            folder, store = Path(scratch, "sweep"), ("--store", Path(scratch, "results.db"))
            values = generate(folder / "trial", megabytes * 10**6)
            print(f"{megabytes:,} MB, {values:,} values", flush=True)
            measure("import", values, "import", folder, *store)
            measure("import again", values, "import", folder, *store)
            for suffix in ("csv", "parquet"):
                measure(f"export {suffix}", values, "export", Path(scratch, f"out.{suffix}"), *store)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
