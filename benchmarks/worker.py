"""Runs one job on one tracker, in that tracker's environment, and prints the measurements as JSON."""

import importlib
import json
import math
import os
import statistics
import sys
import time

import workloads

SWEEP_RESULTS, SWEEP_KEYS, KEY, POINTS = 100, 10, "metric_0", 1000


def timed_calls(peer, name, results, between=None):
    run, took = peer.Run(name, workloads.config(0)), []
    began = time.process_time()
    for step, result in enumerate(results, 1):
        start = time.perf_counter()
        run.log(result, step)
        took.append(time.perf_counter() - start)
        if between:
            between(start)
    run.close()
    cpu = time.process_time() - began
    return {
        "median": statistics.median(took),
        "tail": sorted(took)[int(len(took) * 0.999)],
        "cpu": cpu,
    }


def long_run(peer, count):
    return timed_calls(peer, "run", workloads.floats(int(count)))


def singles_run(peer, count):
    return timed_calls(peer, "run", workloads.singles(int(count)))


def ray_run(peer, count):
    return timed_calls(peer, "run", workloads.ray_results(int(count)))


def paced(peer, name, count, how):
    """A thousand results a second, with the time between them spent computing in Python, or asleep."""

    def between(start):
        while (left := start + 0.001 - time.perf_counter()) > 0:
            if how == "idle":
                time.sleep(left)

    results = workloads.floats(int(count))
    print("\nready", flush=True)
    input()
    return timed_calls(peer, name, results, between)


def short_run(peer, name, count):
    return timed_calls(peer, name, workloads.floats(int(count)))


def killed(peer, count):
    run = peer.Run("run", workloads.config(0))
    for step, result in enumerate(workloads.floats(int(count)), 1):
        run.log(result, step)
    os.kill(os.getpid(), 9)


def sweep_results(trial):
    return workloads.floats(SWEEP_RESULTS, SWEEP_KEYS, seed=trial)


def fill_sweep(peer, trials):
    for trial in range(int(trials)):
        if hasattr(peer, "fill"):
            peer.fill(f"t{trial}", workloads.config(trial), sweep_results(trial))
            continue
        run = peer.Run(f"t{trial}", workloads.config(trial))
        for step, result in enumerate(sweep_results(trial), 1):
            run.log(result, step)
        run.close()


def timed_read(read, is_right):
    """The first call, and the median of those after it: nine, or as many as fit in three seconds."""
    took = []
    while len(took) < 2 or (len(took) < 10 and sum(took) < 3):
        start = time.perf_counter()
        answer = read()
        took.append(time.perf_counter() - start)
        if not is_right(answer):
            raise SystemExit(f"wrong answer: {answer}")
    return {"first": took[0], "median": statistics.median(took[1:])}


def holds(results):
    keys = [key for key, value in results[0].items() if type(value) is float]
    totals = {key: sum(result[key] for result in results) for key in keys}
    return lambda frame: (
        len(frame) == len(results) and all(math.isclose(frame[key].sum(), totals[key], rel_tol=1e-5) for key in keys)
    )


def read_curve(peer, count, shape="floats"):
    reader = peer.Reader()
    return timed_read(lambda: reader.curve("run"), holds(getattr(workloads, shape)(int(count))))


def read_sweep(peer, trials, question):
    reader, sweep = peer.Reader(), [sweep_results(trial) for trial in range(int(trials))]
    if question == "best":
        winner = max(range(len(sweep)), key=lambda trial: sweep[trial][-1][KEY])
        return timed_read(lambda: reader.best(KEY), f"t{winner}".__eq__)
    if question == "table":
        return timed_read(reader.table, holds([results[-1] for results in sweep]))
    return timed_read(reader.history, holds([result for results in sweep for result in results]))


def fill_large(peer, trials, length):
    """Returns what the answers must show of one key."""
    total, lowest, highest = 0.0, math.inf, -math.inf
    for trial in range(int(trials)):
        run = getattr(peer, "QuickRun", peer.Run)(f"t{trial}", workloads.config(trial))
        for step, result in enumerate(workloads.stream_of_floats(int(length), SWEEP_KEYS, trial), 1):
            run.log(result, step)
            total, lowest, highest = total + result[KEY], min(lowest, result[KEY]), max(highest, result[KEY])
        run.close()
    return int(trials) * int(length), total, lowest, highest


def read_large(peer, question, *expected):
    reader, (count, *figures) = peer.Reader(), map(float, expected)

    def is_right(frame):
        found = frame[KEY].sum(), frame[KEY].min(), frame[KEY].max()
        same = [math.isclose(*pair) for pair in zip(found, figures, strict=True)]
        if question == "thinned":
            return POINTS * 0.9 < len(frame) <= POINTS and all(same[1:])
        return len(frame) == count and all(same)

    reads = {
        "whole": lambda: reader.curve("t0"),
        "thinned": lambda: reader.thinned("t0", KEY, POINTS),
        "one key": lambda: reader.one_key(KEY),
    }
    return timed_read(reads[question], is_right)


def count_results(peer, *names):
    """How many whole results can be read back for each run."""
    reader, counts = peer.Reader(), []
    for name in names:
        try:
            counts.append(int(reader.curve(name)["metric_19"].count()))
        except Exception:
            counts.append(0)
    return counts


if __name__ == "__main__":
    tracker, job, *arguments = sys.argv[1:]
    measured = globals()[job](importlib.import_module(f"peers.use_{tracker}"), *arguments)
    print("\nmeasured", json.dumps(measured))
