"""A drop-in's call beside `on_result` and the real client's, for the same values. Needs Linux.

The real W&B client runs offline, in a network namespace with only loopback.
PyTorch's writer is timed if it is installed.
"""

import importlib
import importlib.util
import os
import random
import statistics
import sys
import tempfile
import time
from importlib.metadata import version

from figures import duration, verdict
from tabulate import tabulate
from trackers import HERE, Tracker

from resultstore import SQLLogger, Store

CALLS, ROUNDS, TARGET = 300, 31, 1.5
QUIET = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
OUR_WANDB, OUR_WRITER = "resultstore.integrations.wandb", "resultstore.integrations.tensorboard"
WRITERS = {"tensorboardX": "tensorboardX", "torch": "torch.utils.tensorboard"}


def on_result(name, form):
    log = SQLLogger(store="results.db", experiment="calls", trial=name)
    if form == "log":
        return lambda values, step: log.on_result(values), log.close
    if form == "add_scalar":  # Its caller has no dict yet.
        return lambda values, step: log.on_result({"m0": values["m0"]}, step), log.close
    if form == "add_scalars":  # The call that stores the same keys.
        return lambda values, step: log.on_result({"lines": values}, step), log.close
    return lambda values, step: log.on_result(values, step), log.close


def drop_in(module, name, form):
    client = importlib.import_module(module)
    if form.startswith("log"):
        settings = client.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True)
        client.init(project="calls", name=name, settings=settings)
        if form == "log":
            return lambda values, step: client.log(values), client.finish
        return lambda values, step: client.log(values, step=step), client.finish
    writer = client.SummaryWriter(f"{'calls' if module == OUR_WRITER else module}/{name}")
    if form == "add_scalar":
        return lambda values, step: writer.add_scalar("m0", values["m0"], step), writer.close
    return lambda values, step: writer.add_scalars("lines", values, step), writer.close


def timed(clients, count):
    """Each one's mean call in each round. They take turns, and rest so that none pays for another's background work."""
    rounds = [[] for _ in clients]
    for number in range(ROUNDS):
        results = [{f"m{key}": random.random() for key in range(count)} for _ in range(CALLS)]
        for (call, _), times in zip(clients, rounds, strict=True):
            start = time.perf_counter()
            for step, values in enumerate(results, number * CALLS):
                call(values, step)
            times.append((time.perf_counter() - start) / CALLS)
            time.sleep(0.1)
    for _, close in clients:
        close()
    return rounds


def row(form, count):
    ours, reals = (OUR_WANDB, {"wandb": "wandb"}) if form.startswith("log") else (OUR_WRITER, WRITERS)
    reals = {package: module for package, module in reals.items() if importlib.util.find_spec(package)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(RESULTSTORE_URL=os.path.abspath("results.db"), HOME=folder)
        clients = [on_result("plain", form), *(drop_in(one, "in", form) for one in (ours, *reals.values()))]
        plain, dropped, *theirs = timed(clients, count)
        with Store("results.db") as store:
            held = store.sql("SELECT count(*) AS n, count(DISTINCT step) AS steps FROM metrics GROUP BY trial")
        assert held.values.tolist() == [[ROUNDS * CALLS * count, ROUNDS * CALLS]] * 2
        os.chdir(HERE)
    ratio = statistics.median(one / other for one, other in zip(dropped, plain, strict=True))
    plain, dropped, *theirs = map(statistics.median, (plain, dropped, *theirs))
    named = ", ".join(f"{duration(one)} ({name} {version(name)})" for name, one in zip(reals, theirs, strict=True))
    judged = f"{ratio:.2f}× (≤ {TARGET}): {verdict(ratio <= TARGET)}"
    against = f"{min(theirs) / dropped:.1f}× quicker (> 1): {verdict(dropped < min(theirs))}"
    return [f"{form}, floats: {count}", duration(dropped), duration(plain), judged, named, against]


def main():
    if "DROP_INS_BENCH_ISOLATED" not in os.environ:
        python = sys.executable
        if not importlib.util.find_spec("wandb"):
            (tracker := Tracker("wandb", ("-e", str(HERE.parent), "wandb"))).install()
            python = tracker.python
        os.environ.update(QUIET, DROP_INS_BENCH_ISOLATED="1")
        os.execv(script := HERE.parent / "scripts/loopback-only", [script, python, os.path.abspath(__file__)])
    calls = [("log", 1), ("log", 20), ("log with step", 20), ("add_scalar", 1), ("add_scalars", 3)]
    headings = ["call", "drop-in", "on_result", "against on_result", "real client", "against it"]
    print(tabulate([row(*call) for call in calls], headings, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
