"""The same workloads on resultstore and its peers, with every answer checked. Prints a Markdown table."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from figures import duration, median_times, verdict
from tabulate import tabulate
from trackers import TRACKERS, measured

RESULTS, TRIALS, CROWD = 10_000, 200, 16
LARGE = {(1, 1_000_000): ("whole", "thinned"), (1000, 1000): ("one key",)}  # By trials and steps.
REPEATS = {"logging_costs": 5, "tail": 3, "sweep_costs": 3}

# Each row: its label, and the targets as (peer, how many times better than it), or (None, the most allowed).
ROWS = {
    "call": ("one call, 20 floats, median", [("plain", 10)]),
    "tail": ("the same, 99.9th percentile, busy, 8 other writers", [("plain", 1)]),
    "offline tail": ("the same with `offline=True`", []),
    "ray": ("one Ray result, median", [("plain", 2)]),
    "cpu": ("10,000 results, CPU with close", [("plain", 2.5)]),
    "bytes": ("bytes on disk a value", [(None, 24)]),
    "float32 bytes": ("the same for float32 values", [(None, 20)]),
    "process": ("whole process, one result", [("trackio", 1 / 0.75)]),
    "curve": ("a run of 10,000 × 20 as a DataFrame", [("trackio", 5), ("plain", 1.5)]),
    "whole": ("a run of 1,000,000 × 10 as a DataFrame", [("plain", 4)]),
    "thinned": ("one of its keys, thinned to 1,000 points", [("plain", 25)]),
    "one key": ("one key of 1,000 trials × 1,000 steps", [("plain", 5)]),
    "best": ("sweep: best trial", [("every peer", 1.5), ("plain", 20)]),
    "table": ("sweep: table of trials", [("every peer", 1.5), ("plain", 10)]),
    "history": ("sweep: all history", [("plain", 4)]),
    **{f"first {name}": (f"first call in a process: {name}", [("every peer", 1.5)]) for name in ("best", "table")},
    **{f"first {name}": (f"first call in a process: {name}", []) for name in ("curve", "history")},
    "lost": ("results lost to SIGKILL, of 200", [(None, 0)]),
    "failed": ("failures among 16 processes on a new store", [(None, 0)]),
}
COUNTS = ("bytes", "float32 bytes", "lost", "failed")


def logging_costs(tracker, root):
    scale = RESULTS / tracker.results
    run = tracker.run(root / "long", "long_run", tracker.results)
    ray = tracker.run(root / "ray", "ray_run", tracker.results // 5)
    tracker.run(root / "ray", "read_curve", tracker.results // 5, "ray_results")
    curve = tracker.run(root / "long", "read_curve", tracker.results)
    (process,) = median_times([lambda: tracker.run(root / "short", "short_run", "run", 1)], 1)
    fixed = size(root / "short")
    return {
        "call": run["median"],
        "ray": ray["median"],
        "cpu": run["cpu"] * scale,
        "bytes": (fixed + (size(root / "long") - fixed) * scale) / (RESULTS * 20),
        "process": process,
        "curve": curve["median"] * scale,
    } | ({"first curve": curve["first"]} if scale == 1 else {})


def float32_bytes(tracker, root):
    tracker.run(root / "singles", "singles_run", tracker.results)
    tracker.run(root / "one single", "singles_run", 1)
    fixed = size(root / "one single")
    return {"float32 bytes": (fixed + (size(root / "singles") - fixed) * RESULTS / tracker.results) / (RESULTS * 20)}


def large_reads(tracker, root):
    if tracker.name not in ("resultstore", "plain"):
        return {}
    costs = {}
    for shape, questions in LARGE.items():
        folder = root / f"large{shape[0]}"
        expected = tracker.run(folder, "fill_large", *shape)
        costs |= {asked: tracker.run(folder, "read_large", asked, *expected)["median"] for asked in questions}
        shutil.rmtree(folder)
    return costs


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def tail(tracker, root):
    if tracker.results < RESULTS:
        return {}  # It cannot log a thousand results a second.
    tracker.run(root / "paced", "short_run", "first", 1)
    costs = {"tail": paced_tail(tracker, root / "paced", "w")}
    if (counts := tracker.run(root / "paced", "count_results", *(f"w{n}" for n in range(9)))) != [RESULTS] * 9:
        print(f"Of {RESULTS:,} results from each of nine writers, {tracker.name} gave back {counts}.")
    if tracker.name == "resultstore":
        costs["offline tail"] = paced_tail(tracker, root / "offline", "offline")
    return costs


def paced_tail(tracker, folder, prefix):
    writers = [tracker.start(folder, "paced", f"{prefix}{n}", RESULTS, "idle" if n else "busy") for n in range(9)]
    for writer in writers:
        while writer.stdout.readline() not in ("ready\n", ""):
            pass
    for writer in writers:
        print(file=writer.stdin, flush=True)
    busy, *_ = map(measured, writers)
    return busy["tail"]


def sweep_costs(tracker, root):
    tracker.run(root / "sweep", "fill_sweep", tracker.trials)
    costs = {}
    for question in ("best", "table", "history"):
        took = tracker.run(root / "sweep", "read_sweep", tracker.trials, question)
        # MLflow picks in SQL, so its pick is shown as measured on the smaller sweep.
        scale = 1 if (tracker.name, question) == ("mlflow", "best") else TRIALS / tracker.trials
        costs[question] = took["median"] * scale
        if tracker.trials == TRIALS:
            costs[f"first {question}"] = took["first"]
    return costs


def faults(tracker, root):
    tracker.start(root / "killed", "killed", 200).communicate()
    crowd = [tracker.start(root / "crowd", "short_run", f"p{n}", 20) for n in range(CROWD)]
    for process in crowd:
        process.communicate()
    counts = tracker.run(root / "crowd", "count_results", *(f"p{n}" for n in range(CROWD)))
    return {
        "lost": 200 - tracker.run(root / "killed", "count_results", "run")[0],
        "failed": sum(bool(process.returncode) or count != 20 for process, count in zip(crowd, counts, strict=True)),
    }


def judged(row, figures):
    ours = figures["resultstore"][row]
    peers = {name: costs[row] for name, costs in figures.items() if name != "resultstore" and row in costs}
    if peers:
        peers["every peer"] = min(peers.values())
    for peer, factor in ROWS[row][1]:
        if peer is None:
            yield f"at most {factor}: {verdict(ours <= factor)}"
        elif peer in peers:
            yield f"{peers[peer] / ours:.2f}× {peer} (≥ {factor:.3g}): {verdict(peers[peer] / ours >= factor)}"


def draw(figures, path):
    import altair as alt

    points = [
        {"workload": label, "tracker": name, "ratio": costs[row] / figures["resultstore"][row]}
        for row, (label, targets) in ROWS.items()
        for name, costs in figures.items()
        if targets and row in costs and figures["resultstore"].get(row) and name != "resultstore"
    ]
    x = alt.X(
        "ratio:Q", scale=alt.Scale(type="log"), title="peer's cost ÷ resultstore's (left of the line, the peer wins)"
    )
    y = alt.Y("workload:N", sort=None, title=None, axis=alt.Axis(labelLimit=320, grid=True))
    dots = (
        alt.Chart(alt.Data(values=points))
        .mark_point(size=90, filled=True)
        .encode(x, y, color="tracker:N", shape="tracker:N")
    )
    (dots + alt.Chart().mark_rule().encode(x=alt.datum(1))).properties(width=460, height=280).save(path)


def main():
    parts = {part.__name__: part for part in (logging_costs, float32_bytes, tail, sweep_costs, large_reads, faults)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=[tracker.name for tracker in TRACKERS])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--chart", help="write a chart of the ratios to this file")
    options = parser.parse_args()
    trackers = [tracker for tracker in TRACKERS if tracker.name in ("resultstore", *options.peers)]
    figures = {tracker.name: {} for tracker in trackers}
    for tracker in trackers:
        tracker.install()
    print(", ".join(tracker.version() for tracker in trackers), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts:
            # The trackers take turns, so that a slow spell of the machine falls on all alike.
            rounds = {tracker.name: [] for tracker in trackers}
            for number in range(REPEATS.get(part, 1)):
                for tracker in trackers:
                    if not number or tracker.results == RESULTS:
                        rounds[tracker.name].append(parts[part](tracker, Path(folder, f"{tracker.name}{number}")))
            for name, its in rounds.items():
                figures[name] |= {row: statistics.median(costs[row] for costs in its) for row in its[0]}
    table = [
        [
            label,
            *(
                "" if row not in costs else f"{costs[row]:.3g}" if row in COUNTS else duration(costs[row])
                for costs in figures.values()
            ),
            "; ".join(judged(row, figures)),
        ]
        for row, (label, _) in ROWS.items()
        if row in figures["resultstore"]
    ]
    print(tabulate(table, ["workload", *figures, "times better (target)"], "github", disable_numparse=True))
    if options.chart:
        draw(figures, options.chart)


if __name__ == "__main__":
    main()
