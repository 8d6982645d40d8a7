"""Write one sweep in a tracker's format, into the working directory. It runs in that tracker's environment."""

import math
import random
import shutil
import sqlite3
import sys
from contextlib import closing
from functools import cache

# Trials repeat these many histories, so that the slow writers' files and rows can be copied.
DISTINCT = 10
SPIKE = 77.25


def key(number):
    return "val/loss" if number == 0 else f"val/m{number}"


def config(trial):
    return {"lr": 10 ** -(1 + trial % 5), "depth": trial // 5 % 4, "seed": trial // 20}


@cache
def history(number, steps, keys):
    noise = random.Random(number).random
    return [
        {key(k): math.exp(-step * (2 + number) / steps) + k % 10 + noise() / 20 for k in range(keys)}
        for step in range(steps)
    ]


def spike_step(steps):
    return steps * 5 // 8 + 3


def examples(rows):
    """One trial with a table."""
    from resultstore import SQLLogger

    noise = random.Random(0)
    with SQLLogger({}, store="results.db", experiment="bench", trial="t0") as log:
        for start in range(0, rows, 50_000):
            sums = [
                (id, *noise.sample(range(5000), 2), noise.random()) for id in range(start, min(start + 50_000, rows))
            ]
            columns = {
                "id": [id for id, *_ in sums],
                "prompt": [f"A box has {a} apples, and gets {b} more. How many has it then?" for _, a, b, _ in sums],
                "answer": [f"It has {a + b + (loss > 0.7)} apples." for _, a, b, loss in sums],
                "correct": [loss <= 0.7 for *_, loss in sums],
                "loss": [loss for *_, loss in sums],
            }
            log.add_rows("samples", columns, step=1)


def resultstore(trials, steps, keys):
    """With a single trial, its first key has a spike. With no keys, `steps` counts the rows of a table."""
    if not keys:
        examples(steps)
        return
    from resultstore import Store
    from resultstore.ingest.applier import Applier
    from resultstore.ingest.bulk import apply_stream
    from resultstore.journal import events

    def stream():
        for trial in range(trials):
            attempt, at = events.new_attempt_id(), events.now()
            yield attempt, 1, events.Started(at, "bench", f"t{trial}", config(trial))
            for step, values in enumerate(history(trial % DISTINCT, steps, keys), 1):
                spike = {key(0): SPIKE} if trials == 1 and step == spike_step(steps) else {}
                yield attempt, step + 1, events.Result(at, step, values | spike)
            yield attempt, steps + 2, events.Ended(at, "TERMINATED")

    with Store.create("results.db") as store:
        assert (
            sum(one.new_results for _, one in apply_stream(Applier(store._open.database), stream(), 60))
            == trials * steps
        )


def tensorboardx(trials, steps, keys):
    from tensorboardX import FileWriter
    from tensorboardX.proto.summary_pb2 import Summary

    for trial in range(trials):
        if trial >= DISTINCT:
            shutil.copytree(f"t{trial % DISTINCT}", f"t{trial}")
            continue
        writer = FileWriter(f"t{trial}")
        for step, values in enumerate(history(trial, steps, keys), 1):
            writer.add_summary(Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in values.items()]), step)
        writer.close()


def trackio(trials, steps, keys):
    from trackio.sqlite_storage import SQLiteStorage

    for trial in range(trials):
        results = history(trial % DISTINCT, steps, keys)
        SQLiteStorage.bulk_log("bench", f"t{trial}", results, steps=list(range(1, steps + 1)), config=config(trial))


def mlflow(trials, steps, keys):
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client, runs = MlflowClient("sqlite:///mlflow.db"), []
    for trial in range(trials):
        runs.append(client.create_run("0", run_name=f"t{trial}").info.run_id)
        results = history(trial, steps, keys) if trial < DISTINCT else []
        metrics = [Metric(k, v, step, step) for step, values in enumerate(results, 1) for k, v in values.items()]
        client.log_batch(runs[-1], metrics, [Param(k, str(v)) for k, v in config(trial).items()])
        client.set_terminated(runs[-1])
    with closing(sqlite3.connect("mlflow.db")) as conn, conn:
        conn.execute("PRAGMA cache_size = -2000000")
        for table in ("metrics", "latest_metrics"):
            names = [row[1] for row in conn.execute(f"PRAGMA table_info({table})")]
            copied = ", ".join("?" if name == "run_uuid" else f'"{name}"' for name in names)
            pairs = [(runs[trial], runs[trial % DISTINCT]) for trial in range(DISTINCT, trials)]
            conn.executemany(f"INSERT INTO {table} SELECT {copied} FROM {table} WHERE run_uuid = ?", pairs)


if __name__ == "__main__":
    {one.__name__: one for one in (resultstore, tensorboardx, trackio, mlflow)}[sys.argv[1]](*map(int, sys.argv[2:]))
