"""Evaluate two digit classifiers example by example, and ask whether they differ, and where."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from resultstore import Image, SQLLogger, Store

EXPERIMENT = "evaluation"
FOLDER = Path("runs", EXPERIMENT)
BATCH = 100


def shifted(pictures, by):
    return np.roll(pictures, by, axis=2)


def train(pictures, labels, shifts):
    moved = np.concatenate([shifted(pictures, by) for by in shifts])
    return LogisticRegression(max_iter=500).fit(moved.reshape(-1, 64), np.tile(labels, len(shifts)))


def evaluate(log, task, model, ids, pictures, labels):
    chances = model.predict_proba(pictures.reshape(-1, 64))
    guesses, losses = chances.argmax(axis=1), -np.log(chances[np.arange(len(labels)), labels])
    for start in range(0, len(labels), BATCH):
        batch = slice(start, start + BATCH)
        rows = {
            "id": ids[batch],
            "image": [Image(picture) for picture in pictures[batch]],
            "label": labels[batch],
            "guess": guesses[batch],
            "correct": guesses[batch] == labels[batch],
            "loss": losses[batch],
        }
        log.add_rows(f"samples/{task}", rows)
    return (guesses == labels).mean()


def main():
    digits = load_digits()
    pictures, labels = digits.images / 16, digits.target
    seen, unseen = train_test_split(np.arange(len(labels)), test_size=600, random_state=0)
    tasks = {"clean": pictures[unseen], "shifted": shifted(pictures[unseen], 1)}
    for name, shifts in {"base": [0], "augmented": [-1, 0, 1]}.items():
        model = train(pictures[seen], labels[seen], shifts)
        with SQLLogger({"model": name}, FOLDER / name, if_exists="replace") as log:
            scores = {task: evaluate(log, task, model, unseen, shown, labels[unseen]) for task, shown in tasks.items()}
            log.log({"acc": scores})

    with Store(FOLDER) as store:
        print(store.compare("correct", "max", by="model", table="samples/*"), end="\n\n")
        found = store.compare_examples("augmented", "base", "samples/clean", "correct")
        print(found, end="\n\n")
        print(found.rows[["id", "label", "guess_a", "guess_b"]].head().to_string(index=False))
    print(f"\nTry next: resultstore table samples/clean --where 'not correct' --store {FOLDER.as_posix()}")


if __name__ == "__main__":
    main()
