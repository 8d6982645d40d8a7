"""A store of a billion values in 100,000 trials against a hundredth of it, and 256 writers at once. Needs Linux.

Filling takes about half an hour and 25 GB for SQLite, and more for PostgreSQL. With --folder, what is there is used.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import workloads
from dashboards import OURS, PORT, TOKEN
from figures import duration, median_times
from playwright.sync_api import sync_playwright
from scale import KEY, POOL, apply_events, show
from sqlalchemy import create_engine, make_url, text

from resultstore import SQLLogger, Store
from resultstore.journal import events

STEPS, KEYS, BEST = 500, 20, 7
CALLS, CALL_SECONDS = 300, 0.1  # Of each writer in the crowd.


def fill(location, trials):
    """One trial ends on the highest value, so it wins by every scope. One in a hundred fails."""
    rng = random.Random(0)
    pools = {f"metric_{number}": [rng.random() for _ in range(trials + STEPS)] for number in range(KEYS)}
    with Store.create(location) as store:
        done = {name for name in store.sql("SELECT trial FROM trials WHERE status <> 'RUNNING'").iloc[:, 0]}

    def stream():
        for trial in (number for number in range(trials) if f"t{number}" not in done):
            attempt, at, steps = events.new_attempt_id(), events.now(), range(1, STEPS + 1)
            columns = {key: pool[trial : trial + STEPS] for key, pool in pools.items()}
            columns[KEY][-1] += 1e6 * (trial == BEST)
            yield attempt, 1, events.Started(at, "sweep", f"t{trial}", workloads.config(trial))
            numbers, times = [step + 1 for step in steps], [at + step for step in steps]
            yield attempt, numbers[-1], events.Results(times[-1], numbers, times, list(steps), columns)
            if has_failed := trial % 100 == 99:
                yield attempt, STEPS + 2, events.Failed(times[-1], "ValueError", "diverged", None)
            yield attempt, STEPS + 3, events.Ended(times[-1], "ERROR" if has_failed else "TERMINATED")

    began = time.perf_counter()
    apply_events(location, stream())
    print(f"Filling to {trials:,} trials took {time.perf_counter() - began:,.0f} s.", file=sys.stderr)


def log_a_trial(location):
    with SQLLogger(workloads.config(0), store=location, experiment="sweep", trial="extra", if_exists="replace") as log:
        for result in POOL[:STEPS]:
            log.on_result(result)


def in_python(question):
    def ask(location):
        with Store(location) as store:
            assert question(store)

    return ask


def as_command(expected, *words):
    def ask(location):
        command = [sys.executable, "-m", "resultstore", *words, "--store", location]
        assert expected in subprocess.check_output(command, text=True)

    return ask


QUESTIONS = {
    "`resultstore best`": as_command(f"t{BEST}", "best", KEY, "--mode", "max"),
    "`resultstore top`": as_command(f"t{BEST}", "top", KEY, "--mode", "max"),
    "`resultstore status`": as_command("ERROR", "status"),
    "`best`": in_python(lambda store: store.best(KEY, "max").trial == f"t{BEST}"),
    "`best` by the mean": in_python(lambda store: store.best(KEY, "max", scope="avg").trial == f"t{BEST}"),
    "`top`": in_python(lambda store: store.top(KEY, "max")["trial"][0] == f"t{BEST}"),
    "`status`": in_python(lambda store: "truncated to 20 rows" in store.status()),
    "one `trial`": in_python(lambda store: store.trial(f"t{BEST}").last_step == STEPS),
    "its `progress`": in_python(lambda store: len(store.progress(f"t{BEST}")) == STEPS),
    "log a trial of 500 results": log_a_trial,
}


def dashboard(browser, location):
    """Seconds until every chart in view is drawn: from starting the server, and after a reload."""
    command, began = [sys.executable, *OURS.command.split(), "--store", location], time.perf_counter()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    server, took = subprocess.Popen(command, env=os.environ | {"RESULTSTORE_UI_TOKEN": TOKEN}, **streams), []
    try:
        with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
            server.stdout.readline()
            for go in (lambda: page.goto(f"http://127.0.0.1:{PORT}{OURS.path}"), page.reload):
                go()
                page.wait_for_function(OURS.drawn, polling=25, timeout=300_000)
                took.append(time.perf_counter() - began)
                time.sleep(5)
                began = time.perf_counter()
    finally:
        server.kill()
        server.communicate()
    return took


def questions(name, small, large):
    rows = []
    for title, ask in QUESTIONS.items():
        rows.append([title, *median_times([lambda one=one, ask=ask: ask(one) for one in (small, large)], 5)])
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path="/usr/bin/chromium") as browser:
        rounds = [[dashboard(browser, one) for _ in range(3)] for one in (small, large)]
    for at, title in enumerate(("the dashboard, from starting the server", "the dashboard, reload")):
        rows.append([title, *(statistics.median(one[at] for one in its) for its in rounds)])
    shown = [[title, duration(few), duration(many), f"{many / few:.1f}×"] for title, few, many in rows]
    show([name, "a hundredth", "the whole", "ratio"], shown)


def write(location, experiment, number, barrier, answers):
    barrier.wait()
    began, calls = time.perf_counter(), []
    with SQLLogger(workloads.config(number), store=location, experiment=experiment, trial=f"w{number}") as log:
        opening = time.perf_counter() - began
        for result in POOL[:CALLS]:
            began = time.perf_counter()
            log.on_result(result)
            calls.append(time.perf_counter() - began)
            time.sleep(CALL_SECONDS)
        began = time.perf_counter()
    answers.put((opening, statistics.median(calls), time.perf_counter() - began))


def crowd(name, location, writers):
    """They all open at once, log ten results a second for half a minute, and close at about the same time."""
    context, experiment = multiprocessing.get_context("fork"), f"crowd-{os.urandom(3).hex()}"
    barrier, answers = context.Barrier(writers + 1), context.SimpleQueue()
    log_a_trial(location)  # They then share its imports, as 256 real writers would not share two cores.
    workers = [context.Process(target=write, args=(location, experiment, n, barrier, answers)) for n in range(writers)]
    for worker in workers:
        worker.start()
    barrier.wait()
    began = time.perf_counter()
    openings, calls, closings = zip(*(answers.get() for _ in workers), strict=True)
    took = time.perf_counter() - began
    for worker in workers:
        worker.join()
    with closing(Store(location)) as store:
        found, statuses = store.progress(experiment=experiment), set(store.trials(experiment)["status"])
        assert (found[list(POOL[0])].to_dict("records"), statuses) == (POOL[:CALLS] * writers, {"TERMINATED"})
    rows = [
        [title, duration(statistics.median(times)), duration(max(times))]
        for title, times in {"opening": openings, "a writer's median call": calls, "closing": closings}.items()
    ]
    show([f"{writers} writers on {name}, all stored in {duration(took)}", "median", "slowest"], rows)


def databases(server, names):
    engine = create_engine(make_url(server).set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")
    with engine.connect() as conn:
        for name in set(names) - set(conn.scalars(text("SELECT datname FROM pg_database"))):
            conn.execute(text(f"CREATE DATABASE {name}"))
    engine.dispose()
    return [make_url(server).set(database=name).render_as_string(False) for name in names]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keep the SQLite stores here")
    parser.add_argument("--trials", type=int, default=100_000)
    parser.add_argument("--writers", type=int, default=256)
    parser.add_argument("--parts", nargs="*", choices=["questions", "crowd"], default=["questions", "crowd"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        sizes = options.trials // 100, options.trials
        if server := os.environ.get("RESULTSTORE_TEST_POSTGRES"):
            name, stores = "PostgreSQL", databases(server, [f"trials{size}" for size in sizes])
        else:
            name, stores = "SQLite", [str(Path(options.folder or temporary, f"trials{size}.db")) for size in sizes]
        for location, size in zip(stores, sizes, strict=True):
            fill(location, size)
        if "questions" in options.parts:
            questions(name, *stores)
        if "crowd" in options.parts:
            crowd(name, stores[1], options.writers)


if __name__ == "__main__":
    main()
