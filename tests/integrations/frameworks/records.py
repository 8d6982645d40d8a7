"""Forms in which a store and a framework's own record can be compared."""

import csv

from tests.support import ROOT


def stored(store, trial="a"):
    """A trial's results, each with its step."""
    steps = store.progress(trial)["step"]
    return [{**result, "step": step} for step, result in zip(steps, store.results(trial), strict=True)]


def csv_rows(path):
    with open(path, newline="") as file:
        return [{key: float(cell) for key, cell in row.items() if cell} for row in csv.DictReader(file)]


def rounds(curves, first=0):
    """Boosting's `{dataset: {metric: values}}` as one result for each round."""
    flat = {f"{data}/{metric}": values for data, metrics in curves.items() for metric, values in metrics.items()}
    scores = zip(*flat.values(), strict=True)
    return [{**dict(zip(flat, row, strict=True)), "step": step} for step, row in enumerate(scores, first)]


def statuses(store, trial="a"):
    return list(store.attempts(trial)["status"])


def only_error(store, trial="a"):
    (error,) = store.errors(trial).itertuples()
    return error


def example(heading):
    """The first Python block under a heading of the docs."""
    section = (ROOT / "docs/frameworks.md").read_text().split(f"\n## {heading}\n")[1]
    return section.split("```python\n")[1].split("```")[0]
