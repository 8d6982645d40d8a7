"""What `compare` costs beside `trials()`, for 20 methods with 10 seeds on each task. Its answer is checked."""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
from figures import duration, median_times, verdict
from tabulate import tabulate

from resultstore import Store
from resultstore.ingest.applier import Applier
from resultstore.ingest.bulk import apply_stream
from resultstore.journal import events

LIMIT = 5
STEPS = 5


def fill(store, scores):
    """`scores` is methods by tasks by seeds. Validation peaks at a step of each trial's own, where the score stands."""

    def stream():
        for method, task, seed in itertools.product(*map(range, scores.shape)):
            attempt, at, name = events.new_attempt_id(), events.now(), f"m{method}-t{task}-s{seed}"
            config = {"method": f"m{method}", "task": f"t{task}", "seed": seed, "output_dir": f"runs/{name}"}
            yield attempt, 1, events.Started(at, "study", name, config)
            for step in range(1, STEPS + 1):
                off = abs(step - 1 - (method + task + seed) % STEPS)
                values = {"val": 1.0 - off, "test": float(scores[method, task, seed]) - off}
                yield attempt, step + 1, events.Result(at, step, values)
            yield attempt, STEPS + 2, events.Ended(at, "TERMINATED")

    for _ in apply_stream(Applier(store._open.database), stream(), 60):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=15, help="50 takes minutes, nearly all to fill the store")
    scores = np.random.default_rng(0).normal(np.arange(20)[:, None, None] / 10, 1, (20, parser.parse_args().tasks, 10))
    with tempfile.TemporaryDirectory() as folder, Store.create(Path(folder, "results.db")) as store:
        fill(store, scores)

        def compare(*parts, **options):
            found = store.compare("test", "max", by="method", across="task", over="seed", scope="best", **options)
            assert np.allclose(found.cells["mean"], scores.mean(axis=2).ravel())
            return [getattr(found, part) for part in ("pairs", "verdict", "notes", *parts)]

        calls = {
            "trials()": store.trials,
            "compare: cells, pairs and verdict": compare,
            "the same, with select": lambda: compare(select=("val", "max")),
        }
        compare()  # The first call imports SciPy.
        base, *others = median_times(list(calls.values()), 3)
        (whole,) = median_times([lambda: compare("overall", "improvement")], 1)
    rows = [["trials()", duration(base), ""]]
    for name, took in zip(list(calls)[1:], others, strict=True):
        rows.append([name, duration(took), f"{took / base:.1f}× (≤ {LIMIT}): {verdict(took / base <= LIMIT)}"])
    rows.append(["with both bootstraps", duration(whole), f"{whole / base:.1f}×"])
    print(tabulate(rows, [f"{scores.size:,} trials", "time", "against trials()"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
