"""Measure importing generated Ray Tune folders and event files, in CPU time, and print each ratio beside its target.

Each measurement has a process of its own, and leaves out its start-up.
"""

import argparse
import importlib.util
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median

from against_release import FIRST_RELEASE, unpack_release
from figures import verdict

METRICS, TAGS = 40, 10
REPEATS, EVENT_REPEATS = 5, 3
FIRST_TARGET, AGAIN_TARGET = 2, 20
CHECKOUT = Path(__file__).resolve().parents[1]
CONFIG = {f"option_{number}": number / 7 for number in range(30)}


def append_results(path, steps):
    """As RLlib writes them: nested floats, counters, text, a list and the config."""
    with open(path, "a") as file:
        for step in steps:
            result = {"training_iteration": step, "timestamp": 1_700_000_000 + step, "done": False, "trial_id": "a1"}
            result["info"] = {f"metric_{number}": random.random() for number in range(METRICS)}
            file.write(json.dumps({**result, "lengths": [step] * 10, "config": CONFIG}) + "\n")


def generate(folder, trials, results):
    for number in range(trials):
        trial = folder / f"trial_{number}"
        trial.mkdir(parents=True)
        (trial / "params.json").write_text(json.dumps(CONFIG))
        append_results(trial / "result.json", range(1, results + 1))


def time_imports(folder, results, stages):
    """Runs in the child. A small import goes first, to load the modules and compile the queries."""
    from resultstore import Store

    def timed(path):
        start = time.process_time()
        report = store.import_logs(path)
        return time.process_time() - start, report

    with tempfile.TemporaryDirectory() as scratch, Store.create(scratch) as store:
        generate(Path(scratch, "warm"), 1, 3)
        timed(Path(scratch, "warm"))
        seconds = {}
        seconds["first"], report = timed(folder)
        assert report.new_results == report.trials * results
        if stages == "all":
            seconds["again"], report = timed(folder)
            assert report.new_results == 0
            path, added = folder / "trial_0/result.json", max(results // 100, 1)
            size = path.stat().st_size
            append_results(path, range(results + 1, results + 1 + added))
            seconds["grown"], report = timed(folder)
            os.truncate(path, size)
            assert report.new_results == added
    print(json.dumps(seconds))


def measure(source, folder, results, stages):
    command = [sys.executable, __file__, "--child", str(folder), str(results), stages]
    environment = {**os.environ, "PYTHONPATH": str(source.resolve())}
    return json.loads(subprocess.run(command, env=environment, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)


def compare(trials, results, released):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "sweep")
        generate(folder, trials, results)
        megabytes = sum(path.stat().st_size for path in folder.rglob("*.json")) / 1e6
        ours, theirs = [], []
        for _ in range(REPEATS):
            ours.append(measure(CHECKOUT, folder, results, "all"))
            theirs.append(measure(released, folder, results, "first")["first"])
    first, again, grown = (median(one[stage] for one in ours) for stage in ("first", "again", "grown"))
    print(f"{trials:,} x result.json of {results:,} results, {megabytes:,.0f} MB; medians of {REPEATS} CPU times")
    print(f"  first import     {first:8.3f} s  {trials * results * (METRICS + 5) / first:,.0f} values a second")
    # In pairs, since a shared machine's speed drifts.
    ratio = median(before / one["first"] for before, one in zip(theirs, ours, strict=True))
    print(f"  released         {median(theirs):8.3f} s  ours is {ratio:.1f}x quicker (target {FIRST_TARGET}x)")
    print(f"  unchanged        {again:8.3f} s  {first / again:,.0f}x quicker than the first (target {AGAIN_TARGET}x)")
    print(f"  one grew by 1%   {grown:8.3f} s  {first / grown:,.0f}x quicker than the first", flush=True)


def generate_events(folder, trials, steps):
    """As `add_scalar` writes them: an event for each value."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import scalar

    from resultstore.loggers.tensorboard.events import framed

    for number in range(trials):
        (trial := folder / f"trial_{number}").mkdir(parents=True)
        with open(trial / "events.out.tfevents.1700000000.host", "wb") as file:
            file.write(framed(Event(wall_time=1_700_000_000, file_version="brain.Event:2")))
            for step in range(steps):
                for tag in range(TAGS):
                    summary = scalar(f"train/metric_{tag}", random.random())
                    file.write(framed(Event(wall_time=1_700_000_000 + step, step=step, summary=summary)))


def time_event_readers(folder, values):
    """Runs in the child. They take turns, after a round that loads the modules."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    from resultstore import Store

    def ours(path):
        with tempfile.TemporaryDirectory() as scratch, Store.create(scratch) as store:
            start = time.process_time()
            report = store.import_logs(path)
            return time.process_time() - start, report.new_results * TAGS

    def theirs(path):
        start = time.process_time()
        read = [EventAccumulator(str(trial), size_guidance={"scalars": 0}).Reload() for trial in path.iterdir()]
        seconds = time.process_time() - start
        return seconds, sum(len(one.Scalars(tag)) for one in read for tag in one.Tags()["scalars"])

    with tempfile.TemporaryDirectory() as warm:
        generate_events(Path(warm), 1, 3)
        ours(Path(warm)), theirs(Path(warm))
    rounds = [(ours(folder), theirs(folder)) for _ in range(EVENT_REPEATS)]
    assert {count for pair in rounds for _, count in pair} == {values}
    print(json.dumps([[seconds for seconds, _ in pair] for pair in rounds]))


def compare_events(trials, steps):
    values = trials * steps * TAGS
    with tempfile.TemporaryDirectory() as scratch:
        generate_events(folder := Path(scratch), trials, steps)
        pairs = measure(CHECKOUT, folder, values, "events")
    ours, theirs = map(median, zip(*pairs, strict=True))
    ratio = median(reader / imported for imported, reader in pairs)
    tensorflow = "with" if importlib.util.find_spec("tensorflow") else "without"
    print(f"{trials:,} x event file of {steps:,} steps and {TAGS} tags; medians of {EVENT_REPEATS} CPU times")
    print(f"  first import     {ours:8.3f} s  {values / ours:,.0f} values a second")
    print(f"  TensorBoard      {theirs:8.3f} s  ours is {ratio:.1f}x quicker (target 1x): {verdict(ratio >= 1)}")
    print(
        f"  That is EventAccumulator.Reload of {version('tensorboard')}, keeping every scalar, {tensorflow} TensorFlow."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["1x10000", "50x200"], metavar="TRIALSxRESULTS")
    parser.add_argument("--only", choices=["tune", "events"])
    parser.add_argument("--commit", default=FIRST_RELEASE, help="the release to compare with")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        folder, results, stages = options.child
        if stages == "events":
            time_event_readers(Path(folder), int(results))
        else:
            time_imports(Path(folder), int(results), stages)
        return
    shapes = [tuple(map(int, shape.split("x"))) for shape in options.shapes]
    if options.only != "events":
        with tempfile.TemporaryDirectory() as released:
            unpack_release(options.commit, released)
            for shape in shapes:
                compare(*shape, Path(released))
    if options.only != "tune":
        for shape in shapes:
            compare_events(*shape)


if __name__ == "__main__":
    main()
