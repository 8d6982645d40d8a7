"""Forms in which a store and a framework's own record can be compared."""

import csv
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from resultstore import Attachment
from tests.support import ROOT

makes_a_second_trial = pytest.mark.filterwarnings("ignore:Trial .* exists in experiment")


def stored(store, trial="a"):
    """A trial's results, each with its step."""
    steps = store.progress(trial)["step"]
    return [{**result, "step": step} for step, result in zip(steps, store.results(trial), strict=True)]


def checkpoints(store, trial="a"):
    """The step and the file's name of each. One with no result beside it has no step."""
    found = store.sql("SELECT step, path FROM attachments WHERE key = 'checkpoint' AND trial = ?", [trial])
    pairs = [(None if pd.isna(step) else int(step), Path(path).name) for step, path in found.values]
    return sorted(pairs, key=lambda pair: (pair[0] is None, pair))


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


def files(folder):
    """The paths of the files under a folder."""
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


def run_two_ranks(script, *arguments):
    """As `torchrun` would, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"PYTHONPATH": str(ROOT), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    command = [sys.executable, script, *arguments]
    ranks = [subprocess.Popen(command, env={**os.environ, **shared, "RANK": n, "LOCAL_RANK": n}) for n in "01"]
    try:
        assert [rank.wait() for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def example(heading, language="python"):
    """The first such block under a heading of the docs."""
    section = (ROOT / "docs/frameworks.md").read_text().split(f"\n## {heading}\n")[1]
    return section.split(f"```{language}\n")[1].split("```")[0]


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    if not isinstance(value, Attachment):
        return repr(float(value) if type(value) is int else value)  # W&B writes 1.0 as 1.
    held = value.load()
    if value.kind == "histogram":
        return "histogram", int(sum(held.counts)), [round(float(edge), 3) for edge in held.edges[[0, -1]]]
    return value.kind, value.caption, cells(held) if value.kind == "table" else np.asarray(held).tolist()


def cells(table):
    return {name: list(map(plain, column)) for name, column in table.to_dict("list").items()}


def contents(store):
    found = {}
    for name in store.trials()["trial"]:
        trial, steps = store.trial(name), {}
        for step, result in zip(store.progress(name)["step"], store.results(name), strict=True):
            steps.setdefault(step, {}).update({key: plain(value) for key, value in result.items()})
        found[name] = {"about": (trial.experiment, trial.status, trial.config, trial.tags), **steps}
    return found
