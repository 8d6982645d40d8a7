"""The dashboard beside TensorBoard, Trackio and MLflow, in one Chromium and on the same data. Needs Linux.

Each is timed until every chart in view has its lines. Each draws the trials that it does by default, and ours is also
timed drawing all. The data is made once, and kept. --pictures saves what each showed when the clock stopped.
"""

import argparse
import hashlib
import math
import os
import shutil
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from dashboard_data import SPIKE, config, key, spike_step
from dashboard_lists import LISTS, memory, timed
from dashboards import OURS, OURS_ALL, PEERS, PORT, TOKEN
from figures import duration, verdict
from playwright.sync_api import Error as BrowserError, TimeoutError as TooSlow, expect, sync_playwright
from tabulate import tabulate
from trackers import ENVIRONMENTS, HERE, QUIET, TRACKERS

from resultstore import SQLLogger

KEYS = 10
OFFLINE = QUIET | {"MLFLOW_MODEL_CATALOG_URI": "", "RESULTSTORE_UI_TOKEN": TOKEN, "BROWSER": "true"}
OFFLINE["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"  # Its workers only slow its start.


class Opening(NamedTuple):
    """Seconds, which are infinite where the patience ran out."""

    from_start: float
    reload: float
    trials: object  # How many were drawn.


def python_of(tracker):
    return sys.executable if tracker == OURS.tracker else ENVIRONMENTS / tracker / "bin/python"


def environment(folder):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RESULTSTORE_", "PYTHONDONTWRITE"))}
    return inherited | OFFLINE | {"TRACKIO_DIR": str(folder)}


def data(root, tracker, *shape):
    """Kept for later runs, and ours only until the store's format changes."""
    folder, stamp = root / "-".join(map(str, (tracker, *shape))), ""
    if tracker == OURS.tracker:
        migrations = sorted((HERE.parent / "migrations/versions").glob("*.py"))
        stamp = hashlib.sha256(b"".join(path.read_bytes() for path in migrations)).hexdigest()
    if not (folder / "written").exists() or (folder / "written").read_text() != stamp:
        print(f"Making {folder}", file=sys.stderr, flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        command = [python_of(tracker), HERE / "dashboard_data.py", tracker, *map(str, shape)]
        subprocess.run(command, cwd=folder, env=environment(folder), check=True)
        (folder / "written").write_text(stamp)
    return folder


def cache(folder):
    """Reads it all, so that no dashboard waits for the disk."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            while file.read(2**24):
                pass


class Bench:
    def __init__(self, browser, options):
        self.browser, self.options = browser, options
        few, steps = options.trials[-1], options.growth_steps
        self.sweeps = [(trials, options.steps, KEYS) for trials in options.trials]
        self.more_trials = [(count, steps, KEYS) for count in (few, 10 * few)]
        self.more_keys = [(10, steps, count) for count in (few, 10 * few)]
        self.long, self.watched = (1, options.steps**2, 1), [self.sweeps[0], self.more_trials[1]]
        self.dashboards = [OURS, OURS_ALL, *(PEERS[name] for name in options.peers)]

    def data(self, dashboard, shape):
        return data(self.options.data, dashboard.tracker, *shape)

    def prepare(self):
        ours = {"growth": self.more_trials + self.more_keys, "spike": [self.long], "live": self.watched}
        ours["lists"] = [shape for one in LISTS for shape in one.shapes(self.options.share)]
        for part in self.options.parts:
            for dashboard in [OURS] if part in ours else self.dashboards:
                for shape in ours.get(part, self.sweeps):
                    self.data(dashboard, shape)

    @contextmanager
    def serving(self, dashboard, folder):
        """Gives a page at the server's address, the server's process, and when that was started."""
        cache(folder)
        with self.browser.new_page(viewport={"width": 1440, "height": 900}) as page, tempfile.TemporaryFile() as said:
            page.set_default_timeout(self.options.patience * 1000)
            page.add_init_script(dashboard.settings or "0")
            command, started = [python_of(dashboard.tracker), *dashboard.command.split()], time.perf_counter()
            streams = {"stdout": said, "stderr": said, "start_new_session": True}
            server = subprocess.Popen(command, cwd=folder, env=environment(folder), **streams)
            try:
                while not answers():
                    if server.poll() is not None:
                        said.seek(0)
                        raise RuntimeError(f"{dashboard.label} did not start:\n{said.read().decode()[-2000:]}")
                    time.sleep(0.02)
                page.goto(f"http://127.0.0.1:{PORT}{dashboard.path}", wait_until="commit")
                yield page, psutil.Process(server.pid), started
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)
                server.wait()
                while answers():
                    time.sleep(0.05)

    def drawn(self, page, started, dashboard=OURS):
        """Seconds until the frame that shows it, and how many trials it shows."""
        left = max(self.options.patience - (time.perf_counter() - started), 0.001)
        trials = page.wait_for_function(dashboard.drawn, polling=25, timeout=left * 1000).json_value()["trials"]
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter() - started, trials

    def opening(self, dashboard, shape):
        """Medians. What has taken half the patience is not repeated."""
        cold, reloads, trials, began = [], [], "", time.perf_counter()
        for _ in range(self.options.repeats):
            with self.serving(dashboard, self.data(dashboard, shape)) as (page, _, started):
                for times in (cold, reloads):
                    try:
                        if times is reloads:
                            started = time.perf_counter()
                            page.reload(wait_until="commit")
                        took, trials = self.drawn(page, started, dashboard)
                    except TooSlow:
                        took = math.inf
                    except BrowserError as error:
                        if "crashed" not in error.message:
                            raise
                        took, trials = math.inf, "the page crashed"
                    times.append(took)
                with suppress(BrowserError):
                    if self.options.pictures:
                        name = f"{dashboard.label}-{shape[0]}-{shape[2]}.png"
                        page.screenshot(path=self.options.pictures / name, timeout=10e3)
            if time.perf_counter() - began > self.options.patience / 2:
                break
        found = Opening(statistics.median(cold), statistics.median(reloads), trials)
        print(f"{dashboard.label}, {shape}: {found}", file=sys.stderr, flush=True)
        return found

    def peers(self):
        rows = []
        for shape in self.sweeps:
            found = [self.opening(dashboard, shape) for dashboard in self.dashboards]
            *times, trials = zip(*found, strict=True)
            for what, (ours, drawing_all, *others) in zip(("from the start", "reload"), times, strict=True):
                judged = [self.against(one, min(others)) if others else "" for one in (ours, drawing_all)]
                rows.append([f"{shape[0]:,} trials, {what}", *map(self.shown, (ours, drawing_all, *others)), *judged])
            rows.append([f"{shape[0]:,} trials, how many are drawn", *trials, "", ""])
        return ["", *(one.label for one in self.dashboards), "against the quickest peer", "drawing all"], rows

    def against(self, ours, quickest):
        ratio = min(quickest, self.options.patience) / ours
        return f"{'over ' if quickest == math.inf else ''}{ratio:.1f}× (≥ 3): {verdict(ratio >= 3)}"

    def growth(self):
        rows, few, steps = [], self.options.trials[-1], self.options.growth_steps
        for grown, shapes in {"trials": self.more_trials, "keys": self.more_keys}.items():
            found = [self.opening(OURS, shape)[:2] for shape in shapes]
            for what, small, large in zip(("from the start", "reload"), *found, strict=True):
                judged = f"{large / small:.1f}× (≤ 3): {verdict(large <= 3 * small < math.inf)}"
                rows.append([f"{grown}, {steps} steps, {what}", self.shown(small), self.shown(large), judged])
        return ["", f"{few:,}", f"{10 * few:,}", ""], rows

    def spike(self):
        steps = self.long[1]
        with self.serving(OURS, self.data(OURS, self.long)) as (page, _, started):
            opened, plot, zooms = self.drawn(page, started)[0], page.get_by_role("img", name=key(0)), []
            first, last = 1, steps
            while True:
                box = plot.bounding_box()
                x = box["x"] + 36 + (box["width"] - 48) * (spike_step(steps) - first) / (last - first)
                page.mouse.move(x, box["y"] + 20)
                expect(page.locator(".tip")).to_have_text(f"step {spike_step(steps)}t0{SPIKE}")
                if "Thinned" not in page.locator(".note").first.text_content():
                    break
                page.mouse.move(x - 20, box["y"] + 60)
                page.mouse.down()
                page.mouse.move(x + 20, box["y"] + 60)
                started = time.perf_counter()
                page.mouse.up()
                zooms.append(self.drawn(page, started)[0])
                first, last = map(float, page.url.partition("zoom=")[2].split("%2C"))
        return [f"one spike in {steps:,} steps", ""], [
            ["drawn, from the start", duration(opened)],
            ["its exact step and value, at every zoom", verdict(True)],
            [f"the slowest of {len(zooms)} zooms to every point", duration(max(zooms))],
        ]

    def lists(self):
        rows = []
        for one in LISTS:
            small, large = (self.browsing(one, shape) for shape in one.shapes(self.options.share))
            reload = large.pop("reload")
            rows.append([f"{one.name}: reload", duration(small.pop("reload")), duration(reload), ""])
            (few, many) = small.pop("memory"), large.pop("memory")
            for what, took in large.items():
                holds = took <= 3 * small[what] or took < reload / 2
                judged = f"{took / small[what]:.1f}× (≤ 3), {took / reload:.2f} of a reload (< 0.5): {verdict(holds)}"
                rows.append([f"{one.name}: {what}", duration(small[what]), duration(took), judged])
            judged = f"{many / few:.2f}× (≤ 1.2): {verdict(many <= 1.2 * few)}"
            rows.append([f"{one.name}: the page's memory", f"{few / 1e6:.1f} MB", f"{many / 1e6:.1f} MB", judged])
        return ["", "a hundredth", "whole", ""], rows

    def browsing(self, one, shape):
        """Medians over servers that have each been started anew, so that every sort and filter is its first."""
        rounds = []
        for _ in range(self.options.repeats):
            with self.serving(OURS._replace(path=f"{OURS.path}#{one.state}"), self.data(OURS, shape)) as (
                page,
                server,
                _,
            ):
                page.wait_for_selector(one.ready)
                wait_until_quiet(server)
                started = time.perf_counter()
                page.reload(wait_until="commit")
                page.wait_for_selector(one.ready)
                found = {"reload": time.perf_counter() - started}
                found |= {what: timed(page, one, action) for what, action in one.actions.items()}
                rounds.append(found | {"memory": memory(page, one)})
        return {what: statistics.median(found[what] for found in rounds) for what in rounds[0]}

    def live(self):
        rows = ["a new result is drawn, slowest of 10", "a logger's median call, with the page open and closed"]
        rows.append("the server's CPU while the store is idle")
        columns = [self.watching(shape) for shape in self.watched]
        return ["live", *(f"{shape[0]:,} trials" for shape in self.watched)], list(zip(rows, *columns, strict=True))

    def watching(self, shape):
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(self.data(OURS, shape), Path(scratch, "store"))
            with self.serving(OURS, folder) as (page, server, started):
                self.drawn(page, started)
                wait_until_quiet(server)
                before = sum(server.cpu_times()[:2])
                page.wait_for_timeout(5000)
                idle = (sum(server.cpu_times()[:2]) - before) / 5
                with SQLLogger(config(0), store=folder, experiment="bench", trial="live") as log:
                    delays = [self.delay(page, log, -number) for number in range(1, 11)]
                    address, calls = page.url, {True: [], False: []}
                    for is_open in (False, True) * 2:
                        page.goto(address if is_open else "about:blank")
                        if is_open:
                            self.drawn(page, time.perf_counter())
                        calls[is_open] += paced_calls(log)
        opened, closed = (statistics.median(calls[is_open]) for is_open in (True, False))
        return [
            f"{duration(max(delays))} (≤ 2 s): {verdict(max(delays) <= 2)}",
            f"{duration(opened)} against {duration(closed)} (≤ 1.2×): {verdict(opened <= 1.2 * closed)}",
            f"{idle:.1%} of a core",
        ]

    def delay(self, page, log, value):
        """Until the list and a chart have the value."""
        page.wait_for_timeout(-value * 90)  # So that results fall at different points between two polls.
        started, wanted = time.perf_counter(), struct.pack("<d", value)
        with page.expect_response(lambda answer: answer.url.endswith("/curves") and wanted in answer.body()):
            log.on_result({key(0): float(value)})
        page.wait_for_function(f"() => document.querySelector('td.score').textContent == '{value}'", polling=25)
        return self.drawn(page, started)[0]

    def shown(self, seconds):
        return duration(seconds) if seconds < math.inf else f"over {self.options.patience} s"


def wait_until_quiet(server):
    """It reads ahead what a long list or table is sorted and searched by."""
    while server.cpu_percent(1) > 25:
        pass


def paced_calls(log):
    took, result = [], {key(number): 0.5 for number in range(KEYS)}
    for _ in range(600):
        started = time.perf_counter()
        log.on_result(result)
        took.append(time.perf_counter() - started)
        time.sleep(0.005)
    return took


def answers():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


def main():
    parts, peers = ["peers", "growth", "spike", "live", "lists"], list(PEERS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--trials", nargs="+", type=int, default=[100, 1000], help="growth starts from the last")
    parser.add_argument("--steps", type=int, default=1000, help="the spike is among the square of this")
    parser.add_argument("--growth-steps", type=int, default=100)
    parser.add_argument("--share", type=float, default=1, help="of 100,000 trials and a million rows, for the lists")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patience", type=int, default=60, help="seconds to wait for a chart")
    parser.add_argument("--pictures", type=Path, help="a folder for screenshots")
    parser.add_argument("--data", type=Path, default=ENVIRONMENTS / "dashboard-data", help="where made data is kept")
    parser.add_argument("--prepare", action="store_true", help="only install the peers and make the data")
    options = parser.parse_args()
    options.data = options.data.absolute()
    if "DASHBOARD_BENCH_ISOLATED" not in os.environ:
        for tracker in TRACKERS:
            if "peers" in options.parts and tracker.name in (PEERS[name].tracker for name in options.peers):
                tracker.install()
        os.environ["DASHBOARD_BENCH_ISOLATED"] = "1"
        os.execv(script := HERE.parent / "scripts/loopback-only", [script, sys.executable, *sys.argv])
    with sync_playwright() as playwright:
        bench = Bench(playwright.chromium.launch(executable_path=shutil.which("chromium")), options)
        bench.prepare()
        for part in () if options.prepare else options.parts:
            headings, rows = getattr(bench, part)()
            print(tabulate(rows, headings, "github", disable_numparse=True), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
