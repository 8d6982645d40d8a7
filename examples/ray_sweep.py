"""A Ray Tune sweep under ASHA, with one trial that fails and is retried, logged to one store.

python examples/ray_sweep.py [--store postgresql://user@host/database]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from resultstore import Store
from resultstore.integrations.ray import ResultStoreCallback

EPOCHS = 16
FAILING = {"lr": 0.3, "batch_size": 8}


def train(config):
    """Logistic regression by minibatch gradient descent, with a checkpoint after each epoch."""
    data = np.random.default_rng(0)
    x = data.normal(size=(600, 20))
    y = x @ data.normal(size=20) + data.normal(size=600) > 0

    def loss(rows):
        return float(np.logaddexp(0, np.where(y[rows], -1, 1) * (x[rows] @ weights)).mean())

    weights, done = np.zeros(20), 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder, np.load(Path(folder, "state.npz")) as state:
            weights, done = state["weights"], int(state["epoch"])

    for epoch in range(done + 1, EPOCHS + 1):
        if config == FAILING and epoch == 3 and not checkpoint:
            raise RuntimeError("This trial fails once, to show a retry.")
        for rows in np.random.default_rng(epoch).permutation(400).reshape(-1, config["batch_size"]):
            errors = 1 / (1 + np.exp(-x[rows] @ weights)) - y[rows]
            weights = weights - config["lr"] * errors @ x[rows] / len(rows)
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "state.npz"), weights=weights, epoch=epoch)
            tune.report(
                {"loss": loss(slice(400)), "val": {"loss": loss(slice(400, None))}},
                checkpoint=tune.Checkpoint.from_directory(folder),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--store",
        default=os.environ.get("RESULTSTORE_URL") or "runs/ray/results.db",
        help="a file or a URL (default: RESULTSTORE_URL, else runs/ray/results.db); give a password in PGPASSWORD",
    )
    parser.add_argument("--name", default=time.strftime("asha_%Y%m%d_%H%M%S"), help="the experiment's name")
    arguments = parser.parse_args()
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

    results = tune.Tuner(
        train,
        param_space={"batch_size": tune.grid_search([8, 40]), "lr": tune.grid_search([0.3, 2.0, 0.01])},
        tune_config=tune.TuneConfig(
            scheduler=ASHAScheduler(metric="val/loss", mode="min", max_t=EPOCHS, grace_period=4, reduction_factor=2),
            max_concurrent_trials=2,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            name=arguments.name,
            storage_path=os.path.abspath("runs/ray"),
            failure_config=tune.FailureConfig(max_failures=1),
            callbacks=[ResultStoreCallback(store=arguments.store, experiment=arguments.name)],
            verbose=0,
        ),
    ).fit()

    with Store(arguments.store) as store:
        print(store.status(arguments.name, metrics=["training_iteration", "loss", "val/loss"]))
        best = store.best("val/loss", "min", experiment=arguments.name)
    print(f"Best by the store: {best.config}, val/loss {best.value:.4f} at step {best.step}")
    print(f"Best by Ray:       {results.get_best_result('val/loss', 'min').config}")


if __name__ == "__main__":
    main()
