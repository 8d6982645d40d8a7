"""Other programs' readers of the files that loggers write."""

import csv
import json
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def scalars(folder):
    """Each tag's (step, value) pairs, as TensorBoard reads them."""
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {tag: [(one.step, one.value) for one in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def json_lines(folder):
    return [json.loads(line) for line in Path(folder, "result.json").read_text().splitlines()]


def csv_rows(folder):
    with open(Path(folder, "progress.csv"), newline="", encoding="utf-8") as file:
        return list(csv.reader(file, strict=True))
