"""Freeze a store and a journal of the current formats here. Run it once, when a format is released."""

import math
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from resultstore import Histogram, Image, SQLLogger, Store, Table
from resultstore.journal.records import FORMAT
from resultstore.storage.versions import REVISIONS

HERE = Path(__file__).parent
CONFIG = {"lr": 0.1, "net": {"act": "relu", "sizes": [1, math.inf]}}
RESULTS = [
    {"loss": 0.5, "n": 1, "ok": True, "text": "é\0", "none": None, "list": [math.nan]},
    {"step": 2, "loss": math.nan, "n": 2**70, **{f"k{i}": -0.0 for i in range(40)}},
]
CURVE = [{"loss": 1 / n, "seen": 2**60 + n, "is_best": n == 6} for n in range(1, 7)]
EXAMPLES = [{"id": "q1", "answer": "long é " * 20, "score": 0.5}, {"id": "q2", "answer": "no", "score": 1.0}]
SWEEP = {"name": "grid", "method": "grid", "parameters": {"lr": {"values": [0.1, 0.2]}}}
TRACEBACK = "Traceback (most recent call last):\nZeroDivisionError: frozen"


def log_everything(path, **options):
    log = SQLLogger(CONFIG, store=path, experiment="exp", trial="a", **options)
    for result in [*RESULTS, {"loss": 9.0}]:
        log.on_result(result)
    log.rewind(2)
    log.update_config({**CONFIG, "lr": 0.2})
    log.on_message("hello")
    log.on_error(TRACEBACK)
    log.close("ERROR")


def log_additions(path, **options):
    """What store 0002 and journal 2 added."""
    with SQLLogger({"depth": 1}, store=path, experiment="more", trial="b", tags={"t": "x"}, **options) as log:
        log.add_to_step({"x": 1.0}, 1)
        log.add_to_step({"x": 2.0, "h": Histogram.from_counts([3], [0, 1])}, 1, overwrite=True)
        log.add_config({"width": 2})


def log_third_format(path, **options):
    """What store 0003 and journal 3 added."""
    where = {"store": path, "experiment": "third", **options}
    with SQLLogger({"lr": 1}, trial="c", **where) as log:
        for result in CURVE:
            log.on_result(result)
        log.add_rows("examples", EXAMPLES, 6)
        log.tag({"phase": "late"})
        log.alert("Slow", "Twice as long.")
    with SQLLogger(trial="c", tags={"judge": "v1"}, **where) as log:
        log.on_result({"test": 0.25, "pictures": Table([{"picture": Image([[0, 255]])}])}, 3)
    with SQLLogger({"lr": 2}, trial="d", fork_from=("c", 2), **where) as log:
        log.on_result({"loss": 0.125})


def main():
    os.environ["RESULTSTORE_PROVENANCE"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.db")
        log_everything(path)
        log_additions(path)
        log_third_format(path)
        with Store(path) as store:
            store.tag("a", {"keep": "yes"})
            store.set_status("d", "PAUSED")
            store.add_sweep(SWEEP)
            store.add_alert_rule("loss > 100", "third")
            store.save_view("mine", "tab=trials")
        with closing(sqlite3.connect(path)) as conn, open(HERE / f"store-{REVISIONS[-1]}.db", "xb") as frozen:
            conn.execute("VACUUM INTO ?", [f"{path}.copy"])
            frozen.write(Path(f"{path}.copy").read_bytes())
        log_everything(path, offline=True)
        log_additions(path, offline=True)
        log_third_format(path, offline=True)
        if not (HERE / f"journal-{FORMAT}").exists():
            shutil.copytree(f"{path}.pending", HERE / f"journal-{FORMAT}")


if __name__ == "__main__":
    main()
