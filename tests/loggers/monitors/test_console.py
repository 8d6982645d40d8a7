"""Console output: all is still printed, and the store has what the terminal would show."""

import io
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from rich.console import Console
from rich.progress import Progress
from sqlalchemy import make_url
from tqdm import tqdm

from resultstore import Store
from resultstore.loggers.monitors import console
from tests.support import run_forked, wait_until


def lines(store, trial="a"):
    return store.console(trial)["line"].tolist()


@pytest.fixture
def script(url, store):
    def run(code):
        done = run_forked(code, url)
        Store.sync(url)
        return done

    return run


def test_prints_handlers_made_before_and_after_and_the_last_traceback_are_kept_and_still_shown(store, script):
    done = script("""
        import logging
        logging.basicConfig(format="%(message)s")
        print("too early")
        log = SQLLogger(store=sys.argv[1], trial="a", console=True)
        print("one", 2, "\\x1b[31mred\\x1b[0m\\n")
        logging.getLogger().addHandler(logging.StreamHandler(sys.stdout))
        logging.warning("careful")
        sys.stdout.writelines(["a\\r\\n", "b\\n"])
        raise OSError("disk full")
    """)
    kept = store.console()[["stream", "line"]].values.tolist()
    out = [line for stream, line in kept if stream == "stdout"]
    assert out == ["one 2 red", "", "careful", "a", "b"]
    assert [line for stream, line in kept if stream == "stderr"] == done.stderr.splitlines()
    assert (kept[2], kept[-1]) == (["stderr", "careful"], ["stderr", "OSError: disk full"])
    assert done.stdout == "too early\none 2 \x1b[31mred\x1b[0m\n\ncareful\na\nb\n"


def test_line_survives_a_kill_once_it_is_printed(store, script):
    script('log = SQLLogger(store=sys.argv[1], trial="a", console=True); print("last words"); os._exit(1)')
    assert lines(store) == ["last words"]


def test_each_open_logger_has_the_lines_of_its_own_time_and_the_streams_are_left_as_they_were(store, logger):
    stream, before = sys.stdout, dict(vars(sys.stdout))
    first, silent = logger("a", console=True), logger("silent")
    print("one")
    second = logger("b", console=True)
    print("two")
    first.close()
    print("three\nunfinished", end="")
    second.close(), silent.close()
    print("four")
    assert [lines(store, trial) for trial in ("a", "b", "silent")] == [
        ["one", "two"],
        ["two", "three", "unfinished"],
        [],
    ]
    assert (sys.stdout, vars(sys.stdout)) == (stream, before)


def test_progress_bar_is_one_line_also_with_bars_inside_it(store, logger):
    bar = {"mininterval": 0, "bar_format": "{desc} {n}/{total}"}
    with logger(console=True):
        for epoch in tqdm(range(3), "epochs", **bar):
            for _ in tqdm(range(50), "batches", leave=False, **bar):
                pass
            if epoch == 1:
                tqdm.write("saved")
        for _ in tqdm(range(20), "test", **bar):
            pass
        print("done")
    assert lines(store) == ["saved", "epochs 3/3", "test 20/20", "done"]


def test_bars_of_keras_and_of_rich_are_their_last_state(store, logger):
    with logger(console=True):
        for count in range(1, 4):
            sys.stdout.write("\b" * 12 + f"\r\x1b[1m{count}/3\x1b[0m loss")
        print()
        terminal = Console(file=sys.stdout, force_terminal=True, legacy_windows=False, _environ={"TERM": "xterm"})
        quiet = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
        with Progress("{task.description} {task.completed}", console=terminal, **quiet) as progress:
            tasks = [progress.add_task(name) for name in "abc"]
            for _ in range(30):
                for task in tasks:
                    progress.update(task, advance=1, refresh=True)
    kept = lines(store)
    assert (kept[0], kept[-3:]) == ("3/3 loss", ["a 30", "b 30", "c 30"])
    assert len(kept) < 8


def test_finished_bar_arrives_while_nothing_more_is_printed(store, logger):
    log = logger(console=True)
    print("\r1/2\r2/2")
    wait_until(lambda: log.flush() or lines(store) == ["2/2"])


def test_flood_keeps_its_start_and_its_end_and_counts_the_rest(store, logger, monkeypatch):
    monkeypatch.setattr(console, "BURST", 100 * console.LEAST_COST)
    monkeypatch.setattr(console, "PER_SECOND", 0)
    monkeypatch.setattr(sys, "stdout", printed := io.StringIO())
    with logger(console=True):
        for number in range(5000):
            print(number)
        print("x" * 10**6)
    start, end = list(map(str, range(100))), list(map(str, range(4901, 5000)))
    assert lines(store) == [*start, "[4,801 lines left out]", *end, "x" * 10_000 + " [cut]"]
    assert printed.getvalue().count("\n") == 5001


def test_keeping_goes_on_after_a_flood(store, logger, monkeypatch):
    monkeypatch.setattr(console, "BURST", 20_000)
    monkeypatch.setattr(console, "PER_SECOND", 20_000)
    log = logger(console=True)
    print("flood\n" * 1000 + "over")
    wait_until(lambda: log.flush() or lines(store)[-1] == "over")
    print("calm")
    log.flush()
    assert lines(store)[-2:] == ["over", "calm"]


@pytest.mark.posix
def test_forked_workers_lines_arrive_once_and_printing_opens_no_attempt(store, script):
    done = script("""
        import multiprocessing
        log = SQLLogger(store=sys.argv[1], trial="a", console=True)
        print("begun ", end="", flush=True)
        def work(number):
            if number == 0:
                log.on_result({"x": 1}), log.close()
            print(f"worker {number}")
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(2000))
        print("ended")
    """)
    assert sorted(lines(store)) == sorted(["begun ended", *(f"worker {number}" for number in range(2000))])
    assert (done.stderr, list(store.attempts()["status"])) == ("", ["TERMINATED"] * 2)


def test_worker_that_is_sent_loggers_gives_each_the_lines_of_its_own_task(store, script):
    script("""
        import multiprocessing
        task = "log.on_result({'x': 1}); print(log.trial)"
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            for trial in "aba":
                with SQLLogger(store=sys.argv[1], trial=trial, if_exists="append", console=True) as log:
                    pool.apply(exec, (task, {"log": log}))
    """)
    assert (lines(store, "a"), lines(store, "b")) == (["a", "a"], ["b"])


@pytest.mark.sqlite_only
@pytest.mark.slow
def test_notebook_shows_and_keeps_each_cells_output(store, url):
    again = {"if_exists": "append"}
    cells = [f"from resultstore import *; log = SQLLogger(store={url!r}, trial='a', console=True, **{again}); print(1)"]
    cells += ["print('hi')", "log.close()", "print('unheard')", cells[0]]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, [*cells, "log.close()"])))
    NotebookClient(notebook, startup_timeout=200).execute()
    assert (lines(store), notebook.cells[1].outputs[0].text) == (["1", "hi", "1"], "hi\n")


@pytest.mark.postgres_only
def test_password_of_the_store_is_not_kept(store, logger, url):
    secret = make_url(url).set(password=make_url(url).password or "s3cret").render_as_string(hide_password=False)
    with logger(store=secret, console=True):
        print("connecting to", secret)
    assert ":***@" in lines(store)[0]
