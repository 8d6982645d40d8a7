"""What a call and a flush cost, as ratios to an earlier commit. Both log at once, and take turns."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workloads
from figures import duration, verdict
from tabulate import tabulate

ROOT = Path(__file__).parent.parent.resolve()
FIRST_RELEASE, LATEST_RELEASE = "3d27763", "05e2a1d"
MOST = 1.1

# Results to a flush, and flushes to a turn. Each trial grows past several stretches, so sealing is in the means.
PACES = {1: 100, 100: 10, 1000: 2}


def serve(folder):
    """Log a turn for each line of input."""
    import resultstore

    assert Path(resultstore.__file__).is_relative_to(os.environ["PYTHONPATH"])
    pool = workloads.floats(1000)
    loggers = {pace: resultstore.SQLLogger(workloads.config(0), store=Path(folder, f"{pace}.db")) for pace in PACES}
    logged = dict.fromkeys(PACES, 0)
    for pace in map(int, sys.stdin):
        calls, flushes, began = [], [], time.process_time()
        for _ in range(PACES[pace]):
            for result in pool[logged[pace] % len(pool) :][:pace]:
                start = time.perf_counter()
                loggers[pace].on_result(result)
                calls.append(time.perf_counter() - start)
            logged[pace] += pace
            start = time.perf_counter()
            loggers[pace].flush()
            flushes.append(time.perf_counter() - start)
        cpu = (time.process_time() - began) / PACES[pace]
        print(json.dumps({"call": statistics.median(calls), "flush": statistics.mean(flushes), "cpu": cpu}), flush=True)
    for pace, logger in loggers.items():
        logger.close()
        with resultstore.Store(Path(folder, f"{pace}.db")) as store:
            assert len(store.progress()) == logged[pace]


def start(source, folder):
    folder.mkdir()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RESULTSTORE_")}
    return subprocess.Popen(
        [sys.executable, Path(__file__).resolve(), "--serve", folder],
        cwd=folder,
        env={**inherited, "PYTHONPATH": str(source)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def turn(process, pace):
    print(pace, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def row(label, pairs, figure):
    """The ratio is the median of those within a pair of turns, which a slow spell of the machine leaves alone."""
    then, now = (statistics.median(pair[side][figure] for pair in pairs) for side in (0, 1))
    ratio = statistics.median(new[figure] / old[figure] for old, new in pairs)
    return [label, duration(then), duration(now), f"{ratio:.2f}× (≤ {MOST}): {verdict(ratio <= MOST)}"]


def unpack_release(commit, folder):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=LATEST_RELEASE)
    parser.add_argument("--turns", type=int, default=25)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve)
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "source").mkdir()
        unpack_release(options.commit, folder / "source")
        sides = start(folder / "source", folder / "then"), start(ROOT, folder / "now")
        pairs = {pace: [] for pace in PACES}
        for number in range(options.turns):
            for pace in PACES:
                order = 1 if number % 2 else -1
                pairs[pace].append([turn(side, pace) for side in sides[::order]][::order])
        for side in sides:
            side.communicate()
            assert side.returncode == 0
    rows = [row("one call, 20 floats", pairs[max(PACES)], "call")]
    for pace, its in pairs.items():
        rows += [row(f"a flush of {pace:,}", its, "flush"), row("CPU for that flush and its calls", its, "cpu")]
    print(tabulate(rows, ["workload", options.commit, "now", "ratio"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
