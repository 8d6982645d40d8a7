"""Kill concurrent writers at random moments, then count what was acknowledged, stored, lost and doubled.

Exits with 1 unless nothing is lost, doubled or changed, every store checks out, and no trial is left RUNNING.
"""

import argparse
import mmap
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from resultstore import SQLLogger, Store
from resultstore.ingest import recovery, writer
from resultstore.journal import appender

KILLS_PER_STORE = 20


def result(number: int) -> dict:
    logged = {"n": number, "loss": 1 / number, f"key{number % 50}": number % 3 == 0}
    return logged | ({"text": "x" * (number % 5000)} if number % 7 == 0 else {})


def victim(path: Path, trial: int, acknowledged: memoryview, rng: random.Random) -> None:
    """Log until killed. Opening is also where stores are created and dead writers' journals recovered."""
    log = SQLLogger({"trial": trial}, store=path, trial=str(trial))
    flush_chance = rng.choice([0, 0.01, 0.3])
    for number in range(1, 10**9):
        log.on_result(result(number))
        acknowledged[trial] = number
        if rng.random() < flush_chance:
            log.flush()
        elif number % 10 == 0:
            time.sleep(0.002)


def kill_writers(path: Path, kills: int, writers: int, rng: random.Random) -> list[int]:
    """How many results each trial's writer had had acknowledged when it died."""
    acknowledged = memoryview(mmap.mmap(-1, 8 * kills)).cast("q")
    waiting, doomed = list(range(kills)), {}
    while waiting or doomed:
        while waiting and len(doomed) < writers:
            trial, seed = waiting.pop(0), rng.random()
            if (pid := os.fork()) == 0:
                try:
                    victim(path, trial, acknowledged, random.Random(seed))
                finally:
                    traceback.print_exc()
                    os._exit(1)
            doomed[pid] = time.monotonic() + rng.uniform(0, rng.choice([0.3, 1.5]))
        pid = min(doomed, key=doomed.get)
        time.sleep(max(doomed.pop(pid) - time.monotonic(), 0))
        os.kill(pid, signal.SIGKILL)
        if not os.WIFSIGNALED(os.waitpid(pid, 0)[1]):
            print("A writer failed before it was killed.")
            acknowledged[0] = -1
    return acknowledged.tolist()


def audit(path: Path, acknowledged: list[int]) -> Counter:
    counts = Counter(acknowledged=sum(acknowledged), faults=acknowledged[0] < 0)
    with Store.create(path) as store:
        statuses = dict(store.sql("SELECT trial, status FROM trials").values)
        counts["faults"] += len(store.check()) + sum(status != "CRASHED" for status in statuses.values())
        for trial, last in enumerate(acknowledged):
            stored = list(store.results(str(trial))) if str(trial) in statuses else []
            times = Counter(logged["n"] for logged in stored)
            counts["stored"] += len(stored)
            counts["lost"] += sum(number not in times for number in range(1, last + 1))
            counts["doubled"] += len(stored) - len(times)
            counts["faults"] += stored != [result(number) for number in range(1, len(stored) + 1)]
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--writers", type=int, default=4, help="how many run at once")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-recovery", action="store_true", help="ignore dead writers' journals, to see this fail")
    options = parser.parse_args()
    # Small segments and quick batches, so that kills also land in rotating, reclaiming and committing.
    appender.SEGMENT_BYTES, writer.INTERVAL = 20_000, 0.1
    if options.no_recovery:
        recovery.waiting_journals = lambda location: {}
    rng, total = random.Random(options.seed), Counter()
    for done in range(0, options.kills, KILLS_PER_STORE):
        with tempfile.TemporaryDirectory() as folder:
            path, kills = Path(folder, "results.db"), min(KILLS_PER_STORE, options.kills - done)
            total.update(audit(path, kill_writers(path, kills, options.writers, rng)))
    names = ("acknowledged", "stored", "lost", "doubled", "faults")
    print(f"kills {options.kills}, " + ", ".join(f"{name} {total[name]}" for name in names))
    sys.exit(bool(total["lost"] or total["doubled"] or total["faults"]))


if __name__ == "__main__":
    main()
