"""What exporting, merging, checking and moving cost, and whether any cost outgrows its job. Answers are checked."""

import argparse
import itertools
import multiprocessing
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import pandas as pd
import workloads
from figures import duration, verdict
from scale import KEY, apply_events, peak_of, show

from resultstore import SQLLogger, Store
from resultstore.integrations.tensorboard import SummaryWriter
from resultstore.journal import events

STEPS, KEYS, ROUNDS = 100_000, 10, 5


def cpu_of(call):
    began = time.process_time()
    call()
    return time.process_time() - began


def trial_events(name, results, experiment="sweep"):
    attempt, at = events.new_attempt_id(), events.now()
    yield attempt, 1, events.Started(at, experiment, name, workloads.config(0), if_exists="new")
    step = 0
    for step, result in enumerate(results, 1):
        yield attempt, step + 1, events.Result(at + step, step, result)
    yield attempt, step + 2, events.Ended(at + step, "TERMINATED")


def long_trial(path, steps):
    """Beside another experiment, in which the same keys have other positions."""
    other = trial_events("b", [{"first": 0.5, **dict(reversed(workloads.floats(1, KEYS)[0].items()))}], "other")
    return apply_events(path, itertools.chain(trial_events("a", workloads.stream_of_floats(steps, KEYS, 0)), other))


def bulk(folder):
    source = long_trial(folder / "source.db", STEPS)
    frame = pd.DataFrame(workloads.floats(STEPS, KEYS))
    small = apply_events(folder / "small.db", trial_events("c", workloads.floats(10, KEYS)))
    copies = (shutil.copy(source, folder / f"copy{number}.db") for number in itertools.count())

    def holds_all(store, experiment):
        return store.progress("a", experiment=experiment)[list(frame)].equals(frame) and not store.check()

    def export():
        with Store(source) as store:
            took = cpu_of(lambda: store.export(folder / "ours.csv", trial="a"))
        assert pd.read_csv(folder / "ours.csv")[list(frame)].equals(frame)
        return took

    def merge():
        with tempfile.TemporaryDirectory() as new, Store.create(new) as store:
            took = cpu_of(lambda: store.merge(source))
            assert holds_all(store, "sweep")
        return took

    def check():
        with Store(source) as store:
            return cpu_of(store.check)

    def move():
        with Store(next(copies)) as store:
            took = cpu_of(lambda: store.move("a", "other"))
            assert holds_all(store, "other")
        return took

    def pick():
        with SQLLogger(store=(copy := next(copies)), experiment="sweep", trial="a", if_exists="append") as logger:
            logger.on_result({KEY: 0.5})
            logger.flush()
            with Store([copy, small]) as both:
                assert both.best(KEY, "max").value < 1
                logger.on_result({KEY: 7.0})
                logger.flush()
                took = cpu_of(lambda: both.best(KEY, "max"))
                assert both.best(KEY, "max").value == 7
        return took

    jobs = {
        "export to CSV": (export, 1),
        "merge": (merge, 0.7),
        "check": (check, 0.7),
        "move": (move, 0.5),
        "a pick on two stores, after one new result": (pick, 0.05),
    }
    rows = []
    for name, (job, most) in jobs.items():
        rounds = [(job(), cpu_of(lambda: frame.to_csv(folder / "theirs.csv"))) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        ratio = f"{ours / theirs:.3g}× (≤ {most}): {verdict(ours / theirs <= most)}"
        rows.append([name, duration(ours), duration(theirs), ratio])
    show([f"CPU for {STEPS:,} × {KEYS} values", "resultstore", "DataFrame.to_csv", "ratio"], rows)


def tag_in_a_union(folder, size):
    many = (trial_events(f"t{number}", [{KEY: 0.5}]) for number in range(size))
    first, second = apply_events(folder / "a.db", itertools.chain(*many)), long_trial(folder / "b.db", 10)
    with Store([first, second]) as both, Store(first) as one:
        one.tag("t7", {"keep": "yes"})
        took = cpu_of(lambda: both.trial("t7"))
        assert both.trial("t7").tags == {"keep": "yes"}
    return took


def scalars_without_a_step(folder, size):
    with SummaryWriter(folder / "runs/a") as writer:
        began = time.process_time()
        for number in range(size):
            writer.add_scalar("loss", number / 7)
            if number % 1000 == 0:
                writer.flush()
    took = time.process_time() - began
    with Store(folder / "runs") as store:
        assert len(store.progress()) == size
    return took


def merge_of_one_name(folder, size):
    for side in "ab":
        many = (trial_events("run", [{KEY: 0.5}]) for _ in range(size // 2))
        apply_events(folder / f"{side}.db", itertools.chain(*many))
    with Store.create(folder / "all.db") as store:
        took = cpu_of(lambda: store.merge(folder / "a.db", folder / "b.db"))
        assert store.trials()["trial"].nunique() == size
    return took


def new_keys(folder, size):
    path = apply_events(folder / "a.db", trial_events("a", ({f"k{number}": 0.5} for number in range(size))))
    with Store(path) as store:
        frame, peak = peak_of(store.progress)
        assert frame.shape[0] == size and frame[f"k{size - 1}"].sum() == 0.5
    return peak


def growth(folder):
    jobs = {
        "several stores as one, after a tag; trials": (tag_in_a_union, 300, duration, 13),
        "add_scalar with no step; calls": (scalars_without_a_step, 20_000, duration, 13),
        "merging trials that share a name": (merge_of_one_name, 300, duration, 13),
        "memory to read a new key at every step": (new_keys, 6000, lambda size: f"{size / 1e6:.1f} MB", 13),
    }
    rows = []
    for name, (job, size, shown, most) in jobs.items():
        few, many = (job(Path(tempfile.mkdtemp(dir=folder)), n) for n in (size, 10 * size))
        ratio = f"{many / few:.1f}× (≤ {most}): {verdict(many / few <= most)}"
        rows.append([name, f"{size:,}: {shown(few)}", f"{10 * size:,}: {shown(many)}", ratio])
    show(["job", "n", "10 n", "growth"], rows)


def change(path, method, *arguments):
    with Store(path) as store:
        getattr(store, method)(*arguments)


def longest_wait(path, *call):
    """The time that the change takes, and the longest `flush` of a logger meanwhile."""
    other = multiprocessing.get_context("spawn").Process(target=change, args=(path, *call))
    with SQLLogger(store=path, experiment="beside") as logger:
        began, waits = time.perf_counter(), []
        other.start()
        while other.is_alive():
            logger.on_result({KEY: 0.5})
            start = time.perf_counter()
            logger.flush()
            waits.append(time.perf_counter() - start)
            time.sleep(0.05)
    assert other.exitcode == 0
    return time.perf_counter() - began, max(waits)


def waits(folder):
    many = (trial_events(f"t{number}", [{KEY: 0.5}]) for number in range(3000))
    long, wide = long_trial(folder / "long.db", 500_000), apply_events(folder / "wide.db", itertools.chain(*many))
    jobs = {
        "move of 500,000 steps, to a new experiment": (long, "move", "a", "new"),
        "the same, to one whose keys are in another order": (long, "move", "a", "other"),
        "rename_experiment with 3,000 trials": (wide, "rename_experiment", "sweep", "study"),
        "move of 3,000 trials": (wide, "move", None, "other", "study"),
    }
    rows = []
    for name, job in jobs.items():
        took, wait = longest_wait(*job)
        rows.append([name, duration(took), f"{duration(wait)} (≤ 1 s): {verdict(wait <= 1)}"])
    with Store(long) as one, Store(wide) as other:
        assert len(one.progress("a", experiment="other")) == 500_000 and len(other.trials("other")) == 3000
    show(["change", "with its process's start", "another logger's longest flush"], rows)


def main():
    parts = {part.__name__: part for part in (bulk, growth, waits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
