"""What rich values and system metrics cost, each as a ratio within this run. Answers are checked."""

import argparse
import filecmp
import functools
import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from figures import duration, verdict
from tabulate import tabulate
from tensorboardX import SummaryWriter

from resultstore import File, Histogram, Image, SQLLogger, Store
from resultstore.loggers.monitors.system import DEFAULT_SECONDS

RANDOM = np.random.default_rng(0)
TRIALS = 20
NOISE = 1.2  # Of a ratio between two equal queries.


def show(headings, rows):
    print(tabulate(rows, headings, "github", disable_numparse=True), end="\n\n", flush=True)


def picture(side):
    """Smooth with some grain, as a photograph is. CHW, from 0 to 1."""
    across = np.linspace(0, 6, side)
    waves = np.stack([np.sin(np.add.outer(across * RANDOM.random(), across) + shift) for shift in range(3)])
    return (0.5 + 0.4 * waves + RANDOM.normal(0, 0.01, waves.shape)).clip(0, 1).astype(np.float32)


def weights(count):
    return RANDOM.standard_normal(count, np.float32)


def cpu_time(call):
    """Of all threads, so that work in the background counts."""
    start = time.process_time()
    call()
    return time.process_time() - start


def against_tensorboardx(folder):
    """Each value is another, so that none is stored once for many. Opening is left out, and closing is not."""
    names = map(str, itertools.count())

    def ours(kind, arrays):
        log = SQLLogger(logdir=folder / "ours" / next(names))
        return cpu_time(lambda: ([log.on_result({"x": kind(array)}) for array in arrays], log.close()))

    def theirs(kind, arrays):
        writer = SummaryWriter(str(folder / "theirs" / next(names)))
        add = writer.add_image if kind is Image else writer.add_histogram
        return cpu_time(lambda: ([add("x", array, step) for step, array in enumerate(arrays)], writer.close()))

    rows = []
    for name, kind, make, count in [
        ("image, 32 by 32", Image, lambda: picture(32), 400),
        ("image, 256 by 256", Image, lambda: picture(256), 30),
        ("histogram of 10,000", Histogram, lambda: weights(10_000), 400),
        ("histogram of 1,000,000", Histogram, lambda: weights(10**6), 20),
    ]:
        turns = [[make() for _ in range(count)] for _ in range(3)]
        we, they = np.min([(ours(kind, arrays), theirs(kind, arrays)) for arrays in turns], axis=0) / count
        rows.append([name, duration(we), duration(they), f"{we / they:.2f}", verdict(we <= they)])
    with Store(folder / "ours") as store:
        assert store.sql("SELECT count(*) AS n FROM contents")["n"][0] == 3 * 850
    show(["CPU for each", "resultstore", "tensorboardX", "ratio", "at most 1"], rows)


def sampling(folder):
    """Samples come a second apart, so each pays for a transaction of its own, as it does at the default interval."""
    seconds, used = 10, {}
    for system in (False, 1.0):
        with SQLLogger(logdir=folder / "sampled" / str(system), system=system) as log:
            time.sleep(2.5)  # The first sample imports what it needs.
            log.flush()
            used[system] = cpu_time(lambda: time.sleep(seconds))
    with Store(folder / "sampled") as store:
        assert store.system()["logged_at"].nunique() >= seconds
    each = (used[1.0] - used[False]) / seconds
    share = each / DEFAULT_SECONDS
    row = ["taken and stored", duration(each), f"{share:.3%}", verdict(share < 0.001)]
    show(["a sample", "CPU", f"of a core, every {DEFAULT_SECONDS:g} s", "under 0.1%"], [row])


def fill(path, steps, with_images):
    for trial in range(TRIALS):
        with SQLLogger({"seed": trial}, store=path, experiment="sweep", trial=f"t{trial}") as log:
            for step in range(steps):
                extra = {"sample": Image(RANDOM.integers(0, 256, (32, 32, 3), np.uint8))} if with_images else {}
                log.on_result({"loss": 1 + trial / (step + 1), "acc": step / steps, **extra})
            log.on_result({"test": trial})
    return path


def beside_images(folder, images):
    steps = images // TRIALS
    paths = [fill(folder / f"{name}.db", steps, name == "images") for name in ("numbers", "images")]
    questions = {
        "best": lambda store: store.best("test", "min").trial == "t0",
        "best, whose result has an image": lambda store: store.best("loss", "min", scope="best").trial == "t0",
        "trials": lambda store: len(store.trials()) == TRIALS,
        "progress of a key": lambda store: len(store.progress(metrics="loss")) == TRIALS * steps,
        "status": lambda store: f"{TRIALS} TERMINATED" in store.status(),
    }

    def ask(store, question):
        assert question(store)

    rows = []
    with Store(paths[0]) as numbers, Store(paths[1]) as both:
        for name, question in questions.items():
            turns = [[cpu_time(functools.partial(ask, one, question)) for one in (numbers, both)] for _ in range(101)]
            bare, beside = np.median(turns, axis=0)
            rows.append(
                [name, duration(bare), duration(beside), f"{beside / bare:.2f}", verdict(beside < NOISE * bare)]
            )
        show(["CPU for a query", "no images", f"{TRIALS * steps:,} images", "ratio", f"under {NOISE}"], rows)
        own = int(both.attachments("t3")["size"].sum())
    before = paths[1].stat().st_size
    with Store(paths[1]) as both:
        both.delete("t3")
    freed = before - paths[1].stat().st_size
    row = [f"{before / 1e6:.1f} MB", f"{own / 1e6:.2f} MB", f"{freed / 1e6:.2f} MB", f"{freed / own:.2f}"]
    show(["file", "one trial's images", "freed by deleting it", "ratio", "at least 1"], [[*row, verdict(freed >= own)]])


# In a process of its own, whose peak is then that of reading alone.
READ_BACK = """
import resource, sys
from resultstore import Store
Store(sys.argv[1]).trial(sys.argv[2]).last_result["model"].save(sys.argv[3])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


def kept_files(folder, size):
    source, back, peaks = folder / "model.pt", folder / "back.pt", {}
    for name, megabytes in {"small": 1, "large": size}.items():
        with open(source, "wb") as file:
            file.writelines(RANDOM.bytes(10**6) for _ in range(megabytes))
        copying = cpu_time(lambda: shutil.copyfile(source, back))
        with SQLLogger(logdir=folder / "kept" / name) as log:
            keeping = cpu_time(lambda: log.on_result({"model": File(source, copy=True)}))
        back.unlink()
        # By way of a shell, as a child's peak starts at its parent's size.
        command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", READ_BACK, folder / "kept", name, back]
        peaks[name] = int(subprocess.check_output(command))
        assert filecmp.cmp(source, back, shallow=False)
    ratio = peaks["large"] / peaks["small"]
    row = [*(f"{peak / 1e6:.0f} MB" for peak in peaks.values()), f"{ratio:.2f}", verdict(ratio < NOISE)]
    show(["peak memory to read back 1 MB", f"{size:,} MB", "ratio", f"under {NOISE}"], [row])
    row = [duration(keeping), duration(copying), f"{keeping / copying:.1f}"]
    show([f"CPU to keep {size:,} MB", "to copy it, with no hash", "ratio"], [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000, help="how many lie beside the queries")
    parser.add_argument("--megabytes", type=int, default=2000, help="the size of the large file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        against_tensorboardx(Path(folder))
        sampling(Path(folder))
        beside_images(Path(folder), options.images)
        kept_files(Path(folder), options.megabytes)


if __name__ == "__main__":
    main()
