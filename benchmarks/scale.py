"""How resultstore's costs grow: with the store, with awkward shapes and with writers. Answers are checked."""

import argparse
import functools
import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import workloads
from figures import duration, median_times, verdict
from tabulate import tabulate

from resultstore import SQLLogger, Store
from resultstore.ingest.applier import Applier
from resultstore.ingest.bulk import apply_stream
from resultstore.journal import events

KEY = "metric_0"
POOL = workloads.floats(1000)


def show(headings, rows):
    print(tabulate(rows, headings, "github", disable_numparse=True), end="\n\n", flush=True)


def generate(path, trials, length):
    """Trial 7 ends on the highest value, so it wins by every scope."""

    def stream():
        for trial in range(trials):
            attempt, at = events.new_attempt_id(), events.now()
            yield attempt, 1, events.Started(at, "sweep", f"t{trial}", workloads.config(trial))
            for step in range(1, length + 1):
                values = POOL[(trial + step) % len(POOL)]
                if (trial, step) == (7, length):
                    values = values | {KEY: 1e6}
                yield attempt, step + 1, events.Result(at, step, values)
            yield attempt, length + 2, events.Ended(at, "TERMINATED")

    return apply_events(path, stream())


def apply_events(path, stream):
    with Store.create(path) as store:
        for _ in apply_stream(Applier(store._open.database), stream, 60):
            pass
    return path


def ask(path, question):
    with Store(path) as store:
        assert question(store)


def log_a_trial(path):
    with SQLLogger(workloads.config(0), store=path, experiment="sweep") as log:
        for result in POOL[:500]:
            log.on_result(result)


def growth(folder, trials):
    paths = [
        generate(folder / f"{n}x{length}.db", n, length)
        for n, length in ((trials // 10, 50), (trials // 10, 500), (trials, 500))
    ]
    questions = {
        "open": (lambda store: True, 1.5),
        "read one trial": (lambda store: len(store.progress("t7")) in (50, 500), 1.5),
        **{
            f"best by {scope}": (lambda s, scope=scope: s.best(KEY, "max", scope=scope).trial == "t7", 10)
            for scope in ("last", "best", "avg")
        },
        "status": (lambda store: "truncated to 20 rows" in store.status(), 10),
    }
    calls = {name: (functools.partial(ask, question=question), limit) for name, (question, limit) in questions.items()}
    rows = []
    for name, (call, limit) in (calls | {"log a trial of 500 results": (log_a_trial, 1.5)}).items():
        short, small, large = median_times([functools.partial(call, path) for path in paths], 11)
        longer = f"{small / short:.2f}× (≤ 1.5): {verdict(small / short <= 1.5)}" if limit == 10 else ""
        more = f"{large / small:.2f}× (≤ {limit}): {verdict(large / small <= limit)}"
        rows.append([name, *map(duration, (short, small, large)), longer, more])
    show(
        [
            "trials × results, 20 keys",
            *(path.stem.replace("x", " × ") for path in paths),
            "10× longer",
            "10× more trials",
        ],
        rows,
    )
    memory(paths[0], paths[1], folder)


def peak_of(call):
    tracemalloc.start()
    answer = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return answer, peak


def memory(short, small, folder):
    with Store(small) as store, Store(short) as shorter:
        rows = []
        for name, options in {"progress": {}, "progress of one key": {"metrics": [KEY]}}.items():
            frame, peak = peak_of(functools.partial(store.progress, **options))
            ratio = peak / frame.memory_usage(deep=True).sum()
            rows.append([name, f"{peak / 1e6:.0f} MB", f"{ratio:.2f}× the frame (≤ 2): {verdict(ratio <= 2)}"])
        few, many = (
            peak_of(functools.partial(one.export, folder / f"{n}.csv", where='"config/seed" < 200'))[1]
            for n, one in enumerate((shorter, store))
        )
        rows.append(["export to CSV", f"{many / 1e6:.1f} MB", f"{many / few:.2f}× that of a tenth of the results"])
    show(["call", "peak of traced memory", "ratio"], rows)


SHAPES = {
    "2,000 keys a result": (50, lambda n: itertools.repeat({f"k{i}": i / 7 for i in range(2000)}, n)),
    "a new key at every step": (5000, lambda n: ({"k0": 0.5, f"new{i}": 1.5} for i in range(n))),
    "one key a call": (20_000, lambda n: ({f"k{i % 50}": i / 7} for i in range(n))),
    "text that repeats": (20_000, lambda n: ({"k0": i / 7, "host": "node-17", "phase": "train"} for i in range(n))),
}


def log_shape(path, make, count):
    with SQLLogger(store=path, trial="a") as log:
        for number, result in enumerate(make(count), 1):
            log.on_result(result)
            if number % (500 if len(result) < 100 else 10) == 0:
                log.flush()
    ask(path, lambda store: len(store.progress("a", metrics=["k0"])) and store.trial("a").last_step == count)


def log_experiments(path, count):
    for number in range(count):
        with SQLLogger(store=path, experiment=f"e{number}") as log:
            log.on_result(POOL[number])
    ask(path, lambda store: len(store.experiments()) == len(store.trials()) == len(store.progress()) == count)


def shapes(folder, trials):
    paths = (folder / f"shape{n}.db" for n in itertools.count())
    jobs = {name: (count, functools.partial(log_shape, make=make)) for name, (count, make) in SHAPES.items()}
    rows = []
    for name, (count, job) in (jobs | {"experiments in one store": (250, log_experiments)}).items():
        few, many = median_times([functools.partial(job, next(paths), count=n) for n in (count, 4 * count)], 1)
        rows.append(
            [
                name,
                f"{count:,}: {duration(few)}",
                f"{4 * count:,}: {duration(many)}",
                f"{many / few:.1f}× (≤ 6): {verdict(many / few <= 6)}",
            ]
        )
    show(["log and read back", "n", "4 n", "growth (quadratic is 16×)"], rows)


def write_many(url, number):
    with SQLLogger(store=url, experiment="crowd", trial=f"w{number}") as log:
        for result in POOL * 10:
            log.on_result(result)


def throughput(folder, trials):
    source = folder / "logs/run/result.json"
    source.parent.mkdir(parents=True)
    source.write_text("".join(json.dumps(result) + "\n" for result in POOL * 50))
    urls = {"SQLite": str(folder / "crowd.db"), "PostgreSQL": os.environ.get("RESULTSTORE_TEST_POSTGRES")}
    rows = []
    for name, url in filter(lambda item: item[1], urls.items()):
        with Store.create(url) as store:
            (importing,) = median_times([functools.partial(store.import_logs, folder / "logs")], 1)
            with multiprocessing.get_context("fork").Pool(16) as pool:
                (writing,) = median_times(
                    [functools.partial(pool.starmap, write_many, [(url, n) for n in range(16)], 1)], 1
                )
            assert store.sql("SELECT sum(num_results) FROM trials").iloc[0, 0] == 50_000 + 160_000
        rows.append([name, f"{1e6 / importing:,.0f}", f"{3.2e6 / writing:,.0f}"])
    show(["values a second", "import of result.json", "16 writers together"], rows)


def training(folder, trials):
    """Networks trained on scikit-learn's digits, logging 21 floats at every step.

    Two runs differ by several percent for other reasons, so the cost is added up instead: the time within the calls,
    and all other time in which the training thread was not running, as when the writer holds the GIL. A step in which
    no other thread ran has lost nothing to us, whatever a virtual machine's host took from it.
    """
    from sklearn.datasets import load_digits
    from sklearn.neural_network import MLPClassifier
    from threadpoolctl import threadpool_limits

    images, labels = load_digits(return_X_y=True)
    rows = []
    for width, steps in ((256, 1000), (768, 250)):
        model, in_calls, waiting, in_writes = MLPClassifier((width, width), batch_size=256, random_state=0), 0, 0, []
        path = folder / f"{width}.db"
        with threadpool_limits(1), SQLLogger(store=path) as log, open(folder / "bare", "ab", buffering=0) as bare:
            began = time.perf_counter()
            for step in range(steps + 50):
                batch = slice(step % 7 * 256, step % 7 * 256 + 256)
                idle, others = time.perf_counter() - time.thread_time(), time.process_time() - time.thread_time()
                model.partial_fit(images[batch] / 16, labels[batch], classes=range(10))
                result = {**POOL[step % len(POOL)], "loss": model.loss_}
                idle = time.perf_counter() - time.thread_time() - idle
                if time.process_time() - time.thread_time() - others <= 50e-6:  # Reading the clocks takes some of that.
                    idle = 0
                start = time.perf_counter()
                if step < steps:
                    log.on_result(result)
                    took, in_calls, waiting = start - began, in_calls + time.perf_counter() - start, waiting + idle
                else:
                    bare.write(bytes(400))
                    in_writes.append(time.perf_counter() - start)
        ask(path, lambda store, steps=steps: len(store.progress()) == steps and store.best("loss", "min").value < 0.1)
        share = (in_calls + waiting) / took
        times = map(duration, (took / steps, in_calls / steps, statistics.mean(in_writes), waiting / steps))
        rows.append([*times, f"{share:.2%} (< 1%): {verdict(share < 0.01)}"])
    show(["training step", "in the call", "a bare `write` there", "waiting", "slowed by"], rows)


def main():
    parts = {part.__name__: part for part in (growth, shapes, throughput, training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--trials", type=int, default=10_000, help="in the large store")
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options.trials)


if __name__ == "__main__":
    main()
