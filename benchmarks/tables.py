"""Tables of prompts and answers, against JSON Lines read by pandas, as ratios within this run. Answers are checked."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from figures import duration, median_times, verdict
from scipy.stats import binomtest
from tabulate import tabulate

from resultstore import SQLLogger, Store, Table

BATCH, PAGE, NOISE = 100, 50, 1.2
WORDS = ["".join(random.Random(n).choices("abcdefghijklmnop", k=2 + n % 8)) for n in range(5000)]
OTHER_LOGGER = """
import select, sys, time
from resultstore import SQLLogger
with SQLLogger(store=sys.argv[1], trial="other") as log:
    print(flush=True)
    longest = 0
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        start = time.perf_counter()
        log.log({"x": 1})
        log.flush()
        longest = max(longest, time.perf_counter() - start)
print(longest)
"""


def samples(count, model):
    """About 1,100 bytes a row. Every model gets the same prompts."""
    same, own = random.Random(0), random.Random(model + 1)
    return [
        {
            "id": id,
            "subject": WORDS[id % 50],
            "prompt": " ".join(same.choices(WORDS, k=100)),
            "answer": " ".join(own.choices(WORDS, k=55)),
            "correct": int(own.random() < 0.6 + 0.02 * model),
            "score": own.random(),
        }
        for id in range(count)
    ]


def timed(call, clock=time.perf_counter):
    start = clock()
    call()
    return clock() - start


def write_lines(path, rows):
    with open(path, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def log_whole(log, rows):
    log.log({"samples": Table(rows)})


def log_batches(log, rows):
    for start in range(0, len(rows), BATCH):
        log.add_rows("samples", rows[start : start + BATCH])


def fill(folder, count):
    """Models 0 and 2 log one table, and 1 and 3 add rows. Returns the training thread's least time for each way."""
    took = {write_lines: [], log_whole: [], log_batches: []}
    for model in range(4):
        rows, way = samples(count, model), (log_whole, log_batches)[model % 2]
        took[write_lines].append(timed(lambda: write_lines(folder / f"{model}.jsonl", rows), time.thread_time))  # noqa: B023
        with SQLLogger({"model": model}, store=folder / "results.db", trial=f"m{model}") as log:
            took[way].append(timed(lambda: way(log, rows), time.thread_time))  # noqa: B023
    return [min(times) for times in took.values()]


def our_pair(store):
    found = store.compare_examples("m0", "m2", "samples", "correct")
    return found.only_a, found.only_b, found.p


def their_pair(folder):
    a, b = (pd.read_json(folder / f"{model}.jsonl", lines=True) for model in (0, 2))
    both = a[["id", "correct"]].merge(b[["id", "correct"]], on="id")
    only_a, only_b = int((both.correct_x > both.correct_y).sum()), int((both.correct_x < both.correct_y).sum())
    return only_a, only_b, binomtest(only_a, only_a + only_b).pvalue


def our_page(store, model=0):
    return store.table("samples", f"m{model}", where="correct = 0", order_by="score", limit=PAGE)["id"].tolist()


def their_page(folder, model=0):
    frame = pd.read_json(folder / f"{model}.jsonl", lines=True)
    return frame[frame.correct == 0].nsmallest(PAGE, "score")["id"].tolist()


def against_json_lines(folder, count):
    lines, whole, batches = fill(folder, count)
    sizes = (folder / "results.db").stat().st_size, sum(path.stat().st_size for path in folder.glob("*.jsonl"))
    with Store(folder / "results.db") as store:
        assert np.allclose(our_pair(store), their_pair(folder), rtol=1e-6, atol=0)
        assert all(our_page(store, model) == their_page(folder, model) for model in (0, 1))
        pair = median_times([lambda: our_pair(store), lambda: their_pair(folder)], 7)
        page, added, theirs = median_times(
            [lambda: our_page(store), lambda: our_page(store, 1), lambda: their_page(folder)], 9
        )

    def quicker(name, ours, theirs, target):
        ratio = theirs / ours
        return [name, duration(ours), duration(theirs), f"{ratio:.1f}× quicker", f"{target}×", verdict(ratio >= target)]

    share = sizes[0] / sizes[1]
    rows = [
        quicker("a paired comparison", *pair, 10),
        quicker("a sorted, filtered page", page, theirs, 50),
        quicker(f"the same, of rows added {BATCH} at a time", added, theirs, 50),
        quicker("the training thread's CPU, for one Table", whole, lines, 1),
        quicker(f"the same, for add_rows of {BATCH}", batches, lines, 1),
        ["four tables", *(f"{size / 1e6:.0f} MB" for size in sizes), f"{share:.2f}", "0.7", verdict(share <= 0.7)],
    ]
    show([f"{count:,} rows", "resultstore", "JSON Lines", "ratio", "target", ""], rows)


def costs(path, count, repeats):
    """Of storing a table beside two other loggers, and of reading it."""
    waits = []
    command = [sys.executable, "-c", OTHER_LOGGER, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        other.stdout.readline()
        with SQLLogger(store=path, trial="m2") as log, SQLLogger(store=path, trial="near") as near:
            log_whole(log, samples(count, 2))
            while any(Path(f"{path}.pending").glob("*.file")):
                near.log({"x": 1})
                waits.append(timed(near.flush))
        waits.append(float(other.communicate("\n")[0]))

    def store_it(model, rows):
        with SQLLogger(store=path, trial=f"m{model}") as log:
            log_whole(log, rows)

    storing = np.median([timed(partial(store_it, model, samples(count, model))) for model in (0, 1, 3)[:repeats]])
    with Store(path) as store:
        assert store.compare_examples("m0", "m2", "samples", "correct").n == count
        pair, page = median_times([lambda: our_pair(store), lambda: our_page(store)], 5)
        tracemalloc.start()
        our_page(store)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return {"storing": storing, "a paired comparison": pair, "a page": page}, peak, max(waits)


def growth(folder, count):
    (few, small, short), (many, large, long) = (
        costs(folder / "few.db", count, 3),
        costs(folder / "many.db", 10 * count, 1),
    )
    rows = [
        [
            name,
            duration(few[name]),
            duration(many[name]),
            f"{(ratio := many[name] / few[name]):.1f}",
            "12",
            verdict(ratio <= 12),
        ]
        for name in few
    ]
    memory = f"{small / 1e3:.0f} kB", f"{large / 1e3:.0f} kB", f"{large / small:.2f}"
    rows.append(["Python's peak memory for a page", *memory, str(NOISE), verdict(large < NOISE * small)])
    rows.append(
        ["another logger's longest flush", duration(short), duration(long), "", "1 s", verdict(max(short, long) < 1)]
    )
    show(["", f"{count:,} rows", f"{10 * count:,} rows", "ratio", "target", ""], rows)


def show(headings, rows):
    print(tabulate(rows, headings, "github", disable_numparse=True), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        against_json_lines(Path(folder), count)
        growth(Path(folder), count)


if __name__ == "__main__":
    main()
