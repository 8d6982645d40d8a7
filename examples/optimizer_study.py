"""Tune three optimizers on three small data sets, five seeds each, and write a paper's table of the result."""

import itertools
from pathlib import Path

import numpy as np
from sklearn import datasets
from threadpoolctl import threadpool_limits

from resultstore import SQLLogger, Store

FOLDER = Path("runs", "optimizers")
TASKS = {"digits": datasets.load_digits, "wine": datasets.load_wine, "cancer": datasets.load_breast_cancer}
METHODS = {"sgd": "SGD", "momentum": "Momentum", "adam": "Adam"}
RATES, SEEDS, STEPS = (0.01, 0.1), range(5), 30


def splits(x, y, seed):
    """Training, validation and test data. The seed draws them, so all methods get the same ones."""
    order = np.random.default_rng(seed).permutation(len(y))
    parts = np.split(order, [len(y) // 2, len(y) * 3 // 4])
    x = (x - x[parts[0]].mean(axis=0)) / np.maximum(x[parts[0]].std(axis=0), x.std() / 1000)
    return [(np.column_stack([x[part], np.ones(len(part))]), y[part]) for part in parts]


def probabilities(weights, x):
    logits = x @ weights
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def train(log, config, data):
    """Softmax regression, on batches of 32."""
    (x, y), val, test = splits(*data, config["seed"])
    rng = np.random.default_rng(config["seed"])
    weights = rng.normal(0, 0.1, (x.shape[1], y.max() + 1))
    velocity, squares = np.zeros_like(weights), np.zeros_like(weights)
    for step in range(1, STEPS + 1):
        batch = rng.choice(len(y), 32)
        gradient = x[batch].T @ (probabilities(weights, x[batch]) - np.eye(weights.shape[1])[y[batch]]) / len(batch)
        velocity, squares = 0.9 * velocity + gradient, 0.99 * squares + 0.01 * gradient**2
        adam = 0.1 * velocity / (1 - 0.9**step) / (np.sqrt(squares / (1 - 0.99**step)) + 1e-8)
        weights -= config["lr"] * {"sgd": gradient, "momentum": velocity, "adam": adam}[config["method"]]
        val_acc, test_acc = (np.mean((inputs @ weights).argmax(axis=1) == wanted) for inputs, wanted in (val, test))
        log.on_result({"val/acc": val_acc, "test/acc": test_acc})


def main():
    data = {task: load(return_X_y=True) for task, load in TASKS.items()}
    with Store.create(FOLDER / "results.db") as store, threadpool_limits(1):
        for method, task, lr, seed in itertools.product(METHODS, TASKS, RATES, SEEDS):
            config = {"method": method, "task": task, "lr": lr, "seed": seed}
            name = f"{method}-{task}-lr{lr:g}-s{seed}"
            with SQLLogger(config, store=FOLDER, experiment="optimizers", trial=name, if_exists="replace") as log:
                train(log, config, data[task])
        found = store.compare(
            "test/acc", "max", by="method", across="task", over="seed", select=("val/acc", "max"), scope="best"
        )
    print(found.to_text(METHODS))
    (FOLDER / "table.tex").write_text(found.to_latex(METHODS) + "\n", encoding="utf-8")
    print(f"\nWrote {FOLDER / 'table.tex'}. Try next:")
    print(f"  resultstore importance val/acc --mode max --within task --store {FOLDER.as_posix()}")


if __name__ == "__main__":
    main()
