"""Train a small network on handwritten digits, 25 times in parallel, and read the sweep back from its store."""

import itertools
import os
import pickle
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from resultstore import Audio, CLIReporter, File, Histogram, Image, Store, Table, Video

EXPERIMENT = "digits"
FOLDER = Path("runs", EXPERIMENT)
EPOCHS = 30
WORKERS = 3
SAMPLE_RATE = 8000

QUERY = """
SELECT "config/lr" AS lr, "config/hidden" AS hidden, count(*) AS seeds,
       round(avg("val/acc"), 4) AS val_acc, round(avg("test/acc"), 4) AS test_acc
FROM digits_trials
WHERE status = 'TERMINATED'
GROUP BY lr, hidden
ORDER BY val_acc DESC
"""


def configs():
    """Each trial's config, by its name. The first one's learning rate is so high that its weights overflow."""
    grid = [(1e30, 64, 0), *itertools.product([0.001, 0.01, 0.1, 0.5], [16, 64], [0, 1, 2])]
    return {f"lr{lr:g}-h{hidden}-s{seed}": {"lr": lr, "hidden": hidden, "seed": seed} for lr, hidden, seed in grid}


def train(log):
    name, config = log.trial, log.config
    x, y = load_digits(return_X_y=True)
    x_train, x_rest, y_train, y_rest = train_test_split(x / 16, y, test_size=0.4, random_state=0)
    x_val, x_test, y_val, y_test = train_test_split(x_rest, y_rest, test_size=0.5, random_state=0)
    network = MLPClassifier(
        [config["hidden"]], solver="sgd", learning_rate_init=config["lr"], batch_size=64, random_state=config["seed"]
    )
    losses, frames = [], []
    with threadpool_limits(1), np.errstate(all="ignore"):
        for epoch in range(1, EPOCHS + 1):
            network.partial_fit(x_train, y_train, classes=range(10))
            result = {
                "loss": network.loss_,
                "val": {"loss": log_loss(y_val, network.predict_proba(x_val)), "acc": network.score(x_val, y_val)},
                "test": {"acc": network.score(x_test, y_test)},
            }
            losses.append(network.loss_)
            frames.append(filters(network))
            if epoch % 10 == 0:
                result |= {"weights": Histogram(network.coefs_[0]), "filters": Image(frames[-1], f"epoch {epoch}")}
            if epoch == EPOCHS:
                checkpoint = FOLDER / name / "network.pkl"
                checkpoint.write_bytes(pickle.dumps(network))
                result |= {
                    "checkpoint": File(checkpoint, copy=False),
                    "mistakes": mistakes(network, x_val, y_val),
                    "learning": Video(frames, fps=10),
                    "melody": Audio(melody(losses), SAMPLE_RATE, "The loss, as pitch"),
                }
                print(f"{name} ends with val/acc {result['val']['acc']:.4f}")
            log.on_result(result)


def work():
    """Train the queue's next trial, until none waits."""
    with Store(FOLDER) as store:
        while log := store.claim(EXPERIMENT, folder=FOLDER, system=0.25, console=True):
            with suppress(ValueError), log:  # The trial has the error, and the sweep goes on.
                train(log)


def filters(network):
    """The input weights of the first 16 hidden units, as four rows of four pictures."""
    weights = np.nan_to_num(network.coefs_[0].T[:16])
    grey = weights / (np.abs(weights).max() or 1) / 2 + 0.5
    return grey.reshape(4, 4, 8, 8).transpose(0, 2, 1, 3).reshape(32, 32)


def mistakes(network, x, y):
    guesses = network.predict(x)
    rows = [[Image(x[n].reshape(8, 8)), y[n], guesses[n]] for n in np.flatnonzero(guesses != y)[:8]]
    return Table(rows, ["digit", "truth", "guess"])


def melody(losses):
    pitches = np.repeat(220 + 220 * np.minimum(losses, 3), SAMPLE_RATE // 30)
    return np.sin(2 * np.pi * np.cumsum(pitches) / SAMPLE_RATE) / 4


def register(store, trials):
    """Put each trial in the queue, in place of what an earlier run of this script left under its name."""
    stored = store.sql("SELECT trial FROM trials WHERE experiment = ?", [EXPERIMENT])["trial"]
    if earlier := [name for name in stored if name in trials]:
        store.delete(earlier, EXPERIMENT)
    for name, config in trials.items():
        shutil.rmtree(FOLDER / name, ignore_errors=True)
        store.add_trial(name, config, EXPERIMENT)


def sweep(store):
    reporter = CLIReporter(
        ["loss", "val/acc", "step"], 6, max_error_rows=0, max_report_frequency=3, experiment=EXPERIMENT
    )
    with ProcessPoolExecutor(WORKERS, get_context("spawn")) as pool:
        futures = [pool.submit(work) for _ in range(WORKERS)]
        while not all(future.done() for future in futures):
            if reporter.should_report(store):
                reporter.report(store)
            time.sleep(0.1)
    for future in futures:
        future.result()


def show(store):
    print(store.status(EXPERIMENT, metrics=["loss", "val/acc", "test/acc"], max_rows=8))

    best = store.best("val/acc", "max", experiment=EXPERIMENT)
    print(f"\nBest config: {best.config}")
    print(f"Trial {best.trial} ends with val/acc {best.value:.4f} and test/acc {best.result['test/acc']:.4f}.")
    print(f"Its weights are in {os.path.relpath(best.result['checkpoint'].path)}.")

    print(f"\nstore.progress({best.trial!r}).tail()\n")
    progress = store.progress(best.trial, experiment=EXPERIMENT)
    print(progress[["step", "loss", "val/loss", "val/acc", "test/acc"]].tail().to_string(index=False))

    print(f"\npandas.read_sql of:\n{QUERY}")
    print(pd.read_sql(QUERY, store.engine).to_string(index=False))

    page = store.report(
        FOLDER / "report.html", "val/loss", "min", scope="best", report="test/acc", experiment=EXPERIMENT
    )
    print(
        f"\nThe report is in {os.path.relpath(page)}, and all of this comes from {FOLDER / 'results.db'}. Try next:\n"
    )
    # The command is on the path only once its environment is active, which `make demo` does not do.
    program = "resultstore" if shutil.which("resultstore") else f"{os.path.relpath(sys.executable)} -m resultstore"
    for command in (
        "status",
        "top val/acc --mode max --over seed",
        "plot val/loss --over seed --log",
        f"progress {best.trial}",
        f"files {best.trial}",
        "errors",
        'sql "SELECT trial, status, last_step FROM trials"',
    ):
        print(f"  {program} {command} --store {FOLDER.as_posix()}")


def main():
    with Store.create(FOLDER / "results.db") as store:
        register(store, configs())
        sweep(store)
        show(store)


if __name__ == "__main__":
    main()
