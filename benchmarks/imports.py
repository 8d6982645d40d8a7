"""Measure importing generated Ray Tune folders, in CPU time, and print each ratio beside its target.

Each measurement has a process of its own, and leaves out its start-up.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from against_release import FIRST_RELEASE, unpack_release

METRICS = 40
REPEATS = 5
FIRST_TARGET, AGAIN_TARGET = 2, 20
CHECKOUT = Path(__file__).resolve().parents[1]
CONFIG = {f"option_{number}": number / 7 for number in range(30)}


def append_results(path, steps):
    """As RLlib writes them: nested floats, counters, text, a list and the config."""
    with open(path, "a") as file:
        for step in steps:
            result = {"training_iteration": step, "timestamp": 1_700_000_000 + step, "done": False, "trial_id": "a1"}
            result["info"] = {f"metric_{number}": random.random() for number in range(METRICS)}
            file.write(json.dumps({**result, "lengths": [step] * 10, "config": CONFIG}) + "\n")


def generate(folder, trials, results):
    for number in range(trials):
        trial = folder / f"trial_{number}"
        trial.mkdir(parents=True)
        (trial / "params.json").write_text(json.dumps(CONFIG))
        append_results(trial / "result.json", range(1, results + 1))


def time_imports(folder, results, stages):
    """Runs in the child. A small import goes first, to load the modules and compile the queries."""
    from resultstore import Store

    def timed(path):
        start = time.process_time()
        report = store.import_logs(path)
        return time.process_time() - start, report

    with tempfile.TemporaryDirectory() as scratch, Store.create(scratch) as store:
        generate(Path(scratch, "warm"), 1, 3)
        timed(Path(scratch, "warm"))
        seconds = {}
        seconds["first"], report = timed(folder)
        assert report.new_results == report.trials * results
        if stages == "all":
            seconds["again"], report = timed(folder)
            assert report.new_results == 0
            path, added = folder / "trial_0/result.json", max(results // 100, 1)
            size = path.stat().st_size
            append_results(path, range(results + 1, results + 1 + added))
            seconds["grown"], report = timed(folder)
            os.truncate(path, size)
            assert report.new_results == added
    print(json.dumps(seconds))


def measure(source, folder, results, stages):
    command = [sys.executable, __file__, "--child", str(folder), str(results), stages]
    environment = {**os.environ, "PYTHONPATH": str(source.resolve())}
    return json.loads(subprocess.run(command, env=environment, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)


def compare(trials, results, released):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "sweep")
        generate(folder, trials, results)
        megabytes = sum(path.stat().st_size for path in folder.rglob("*.json")) / 1e6
        ours, theirs = [], []
        for _ in range(REPEATS):
            ours.append(measure(CHECKOUT, folder, results, "all"))
            theirs.append(measure(released, folder, results, "first")["first"])
    first, again, grown = (median(one[stage] for one in ours) for stage in ("first", "again", "grown"))
    print(f"{trials:,} x result.json of {results:,} results, {megabytes:,.0f} MB; medians of {REPEATS} CPU times")
    print(f"  first import     {first:8.3f} s  {trials * results * (METRICS + 5) / first:,.0f} values a second")
    # In pairs, since a shared machine's speed drifts.
    ratio = median(before / one["first"] for before, one in zip(theirs, ours, strict=True))
    print(f"  released         {median(theirs):8.3f} s  ours is {ratio:.1f}x quicker (target {FIRST_TARGET}x)")
    print(f"  unchanged        {again:8.3f} s  {first / again:,.0f}x quicker than the first (target {AGAIN_TARGET}x)")
    print(f"  one grew by 1%   {grown:8.3f} s  {first / grown:,.0f}x quicker than the first", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["1x10000", "50x200"], metavar="TRIALSxRESULTS")
    parser.add_argument("--commit", default=FIRST_RELEASE, help="the release to compare with")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        folder, results, stages = options.child
        time_imports(Path(folder), int(results), stages)
        return
    with tempfile.TemporaryDirectory() as released:
        unpack_release(options.commit, released)
        for shape in options.shapes:
            compare(*map(int, shape.split("x")), Path(released))


if __name__ == "__main__":
    main()
