"""The dashboard beside TensorBoard, Trackio and MLflow, in one Chromium and on the same data. Needs Linux.

Ours is timed until every chart in view is drawn, and a peer only until its first is. Each draws the trials that it
does by default, which for ours is 100. --pictures saves what each showed when the clock stopped.
"""

import argparse
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from dashboard_data import SPIKE, key, spike_step
from figures import duration, verdict
from playwright.sync_api import TimeoutError as TooSlow, expect, sync_playwright
from tabulate import tabulate
from trackers import ENVIRONMENTS, HERE, QUIET, TRACKERS

from resultstore import SQLLogger

PORT, TOKEN, KEYS = 7860, "only-for-the-benchmark", 10
DATA = ENVIRONMENTS / "dashboard-data"
OFFLINE = QUIET | {"MLFLOW_MODEL_CATALOG_URI": "", "RESULTSTORE_UI_TOKEN": TOKEN, "BROWSER": "true"}
OFFLINE["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"  # Its workers only slow its start.
IN_VIEW = "[...document.querySelectorAll('.plot')].filter(plot => plot.getBoundingClientRect().top < innerHeight)"


class Dashboard(NamedTuple):
    label: str
    command: str  # After `python`.
    path: str
    drawn: str  # JavaScript.


DASHBOARDS = {
    "resultstore": Dashboard(
        "resultstore",
        f"-m resultstore ui --no-browser --port {PORT}",
        f"/?token={TOKEN}",
        f"(plots => plots.length && plots.every(plot => plot.ariaBusy == 'false' && !plot.textContent))({IN_VIEW})",
    ),
    "tensorboardx": Dashboard(
        "TensorBoard",
        f"-m tensorboard.main --logdir . --host 127.0.0.1 --port {PORT}",
        # With no GPU, its WebGL is emulated. Past 500 runs it draws none until they are all ticked.
        "/?forceSVG=true#timeseries",
        "((([all, first]) => first && !first.checked && (window.ticked ||= !all.click()))"
        "(document.querySelectorAll('runs-data-table input[type=checkbox]')), "
        "document.querySelector('scalar-card line-chart .series-view > svg path[d*=L]'))",
    ),
    "trackio": Dashboard(
        "Trackio",
        "-m trackio.cli show --project bench --host 127.0.0.1",
        "/?project=bench",
        "document.querySelector('.plot-container :is(canvas, svg.marks)')",
    ),
    "mlflow": Dashboard(
        "MLflow",
        f"-m mlflow server --backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port {PORT} --workers 1",
        "/#/experiments/0/runs?compareRunsMode=CHART&workflowType=machine_learning",
        "document.querySelector('.js-plotly-plot .js-line')",
    ),
}


def python_of(name):
    """The `test` extra has TensorBoard."""
    return sys.executable if name in ("resultstore", "tensorboardx") else ENVIRONMENTS / name / "bin/python"


def environment(folder):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RESULTSTORE_", "PYTHONDONTWRITE"))}
    return inherited | OFFLINE | {"TRACKIO_DIR": str(folder)}


def data(name, *shape):
    """Kept for later runs."""
    folder = DATA / "-".join(map(str, (name, *shape)))
    if not (folder / "written").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        command = [python_of(name), HERE / "dashboard_data.py", name, *map(str, shape)]
        subprocess.run(command, cwd=folder, env=environment(folder), check=True)
        (folder / "written").touch()
    return folder


class Bench:
    def __init__(self, browser, options):
        self.browser, self.options = browser, options

    @contextmanager
    def serving(self, name, folder):
        """Gives a page at the server's address, the server's process, and when that was started."""
        with self.browser.new_page(viewport={"width": 1440, "height": 900}) as page, tempfile.TemporaryFile() as said:
            page.set_default_timeout(self.options.patience * 1000)
            command, started = [python_of(name), *DASHBOARDS[name].command.split()], time.perf_counter()
            streams = {"stdout": said, "stderr": said, "start_new_session": True}
            server = subprocess.Popen(command, cwd=folder, env=environment(folder), **streams)
            try:
                while not answers():
                    if server.poll() is not None:
                        said.seek(0)
                        raise RuntimeError(f"{name} did not start:\n{said.read().decode()[-2000:]}")
                    time.sleep(0.02)
                page.goto(f"http://127.0.0.1:{PORT}{DASHBOARDS[name].path}", wait_until="commit")
                yield page, psutil.Process(server.pid), started
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)
                server.wait()
                while answers():
                    time.sleep(0.05)

    def drawn(self, page, name):
        page.wait_for_function(f"() => Boolean({DASHBOARDS[name].drawn})", polling=25)
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter()

    def opening(self, name, shape):
        """Medians from the server's start and for a reload. What ran out of patience counts as just that long."""
        cold, reloads = [], []
        for _ in range(self.options.repeats):
            with self.serving(name, data(name, *shape)) as (page, _, started):
                with suppress(TooSlow):
                    cold.append(self.drawn(page, name) - started)
                with suppress(TooSlow):
                    started = time.perf_counter()
                    page.reload(wait_until="commit")
                    reloads.append(self.drawn(page, name) - started)
                with suppress(TooSlow):
                    if self.options.pictures:
                        page.screenshot(path=self.options.pictures / f"{name}-{shape[0]}-{shape[2]}.png", timeout=20e3)
            if not (cold and reloads):
                break
        return [statistics.median(times) if times else None for times in (cold, reloads)]

    def peers(self):
        names, rows = ["resultstore", *self.options.peers], []
        for trials in self.options.trials:
            found = [self.opening(name, (trials, self.options.steps, KEYS)) for name in names]
            for what, (ours, *others) in zip(("from the start", "reload"), zip(*found, strict=True), strict=True):
                quickest = min((one or self.options.patience for one in others), default=None)
                judged = f"{quickest / ours:.1f}× (≥ 3): {verdict(quickest >= 3 * ours)}" if quickest and ours else ""
                rows.append([f"{trials:,} trials, {what}", *map(self.shown, (ours, *others)), judged])
        return ["", *(DASHBOARDS[name].label for name in names), "against the quickest peer"], rows

    def growth(self):
        rows, few, steps = [], self.options.trials[-1], self.options.growth_steps
        for grown, shape in {"trials": lambda n: (n, steps, KEYS), "keys": lambda n: (10, steps, n)}.items():
            found = [self.opening("resultstore", shape(count)) for count in (few, 10 * few)]
            for what, small, large in zip(("from the start", "reload"), *found, strict=True):
                judged = f"{large / small:.1f}× (≤ 3): {verdict(large <= 3 * small)}" if small and large else "MISSED"
                rows.append([f"{grown}, {steps} steps, {what}", self.shown(small), self.shown(large), judged])
        return ["", f"{few:,}", f"{10 * few:,}", ""], rows

    def spike(self):
        steps = self.options.steps**2
        with self.serving("resultstore", data("resultstore", 1, steps, 1)) as (page, _, started):
            opened, plot, zooms = self.drawn(page, "resultstore") - started, page.get_by_role("img", name=key(0)), []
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
                zooms.append(self.drawn(page, "resultstore") - started)
                first, last = map(float, page.url.partition("zoom=")[2].split("%2C"))
        return [f"one spike in {steps:,} steps", ""], [
            ["drawn, from the start", duration(opened)],
            ["its exact step and value, at every zoom", verdict(True)],
            [f"the slowest of {len(zooms)} zooms to every point", duration(max(zooms))],
        ]

    def live(self):
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(
                data("resultstore", self.options.trials[0], self.options.steps, KEYS), f"{scratch}/s"
            )
            with self.serving("resultstore", folder) as (page, server, _):
                self.drawn(page, "resultstore")
                before = sum(server.cpu_times()[:2])
                page.wait_for_timeout(5000)
                idle = (sum(server.cpu_times()[:2]) - before) / 5
                with SQLLogger(store=folder, experiment="bench", trial="live") as log:
                    delays = [self.delay(page, log, -number) for number in range(1, 11)]
                    address, calls = page.url, {True: [], False: []}
                    for is_open in (False, True) * 2:
                        page.goto(address if is_open else "about:blank")
                        calls[is_open] += paced_calls(log)
        opened, closed = (statistics.median(calls[is_open]) for is_open in (True, False))
        slowed = f"{duration(opened)} against {duration(closed)} (≤ 1.2×): {verdict(opened <= 1.2 * closed)}"
        return ["live", ""], [
            ["a new result is drawn, slowest of 10", f"{duration(max(delays))} (≤ 2 s): {verdict(max(delays) <= 2)}"],
            ["a logger's call, with the page open and closed", slowed],
            ["the server's CPU while the store is idle", f"{idle:.1%} of a core"],
        ]

    def delay(self, page, log, value):
        """Until the list has the value, and the chart's lines have arrived."""
        started = time.perf_counter()
        with page.expect_response("**/curves") as response:
            log.on_result({key(0): value})
        response.value.finished()
        page.wait_for_function(f"() => document.querySelector('td.score').textContent == '{value}'", polling=25)
        return self.drawn(page, "resultstore") - started

    def shown(self, seconds):
        return duration(seconds) if seconds else f"over {self.options.patience} s"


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
    parts, peers = ["peers", "growth", "spike", "live"], list(DASHBOARDS)[1:]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--trials", nargs="+", type=int, default=[100, 1000], help="growth starts from the last")
    parser.add_argument("--steps", type=int, default=1000, help="the spike is among the square of this")
    parser.add_argument("--growth-steps", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patience", type=int, default=90, help="seconds to wait for a chart")
    parser.add_argument("--pictures", type=Path, help="a folder for screenshots")
    options = parser.parse_args()
    if "DASHBOARD_BENCH_ISOLATED" not in os.environ:
        for tracker in TRACKERS:
            if tracker.name in options.peers and python_of(tracker.name) != sys.executable:
                tracker.install()
        os.environ["DASHBOARD_BENCH_ISOLATED"] = "1"
        os.execv(script := HERE.parent / "scripts/loopback-only", [script, sys.executable, *sys.argv])
    with sync_playwright() as playwright:
        bench = Bench(playwright.chromium.launch(executable_path=shutil.which("chromium")), options)
        for part in options.parts:
            headings, rows = getattr(bench, part)()
            print(tabulate(rows, headings, "github", disable_numparse=True), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
