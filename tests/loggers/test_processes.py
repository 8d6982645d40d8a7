"""Real processes: exits, kills, forks, threads and crowds."""

import itertools
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from resultstore import LoggerClosedError, SQLLogger, Store
from tests.support import run_forked, run_python, start_forked, wait_until

posix = pytest.mark.posix

OPEN_AND_LOG = """
log = SQLLogger(store=sys.argv[1], trial="a")
for n in range(100):
    log.on_result({"n": n})
"""


def numbers(store, trial="a"):
    return [result["n"] for result in store.results(trial)]


@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [("", "TERMINATED", []), ("1 / 0", "ERROR", ["ZeroDivisionError"]), ("raise KeyboardInterrupt", "INTERRUPTED", [])],
)
def test_script_that_never_closes_its_logger_keeps_all_results(url, ending, status, error):
    run_python(OPEN_AND_LOG + ending, url)
    with Store(url) as store:
        assert numbers(store) == list(range(100))
        assert store.attempts()[["status", "ended_by"]].values.tolist() == [[status, "exit"]]
        assert [text.splitlines()[-1].split(":")[0] for text in store.errors()["traceback"]] == error


def test_old_exception_of_an_interactive_session_fails_no_trial(url):
    typed = f"from resultstore import SQLLogger\nlog = SQLLogger(store={url!r}, trial='a')\n1 / 0\n"
    subprocess.run([sys.executable, "-i"], input=typed, text=True, capture_output=True, check=True)
    with Store(url) as store:
        assert store.trial("a").status == "TERMINATED"


@posix
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_killed_script_keeps_all_results_and_shows_as_crashed(url, store, name):
    done = run_forked(OPEN_AND_LOG + f"os.kill(os.getpid(), {getattr(signal, name):d})", url)
    assert done.returncode == -getattr(signal, name)
    assert numbers(store) == list(range(100))
    assert store.attempts()[["status", "ended_by"]].values.tolist() == [["CRASHED", "recovery"]]
    assert store.check() == []


def test_resume_after_a_crash_supersedes_what_was_still_in_the_journal(url, log):
    run_forked(OPEN_AND_LOG + "os._exit(1)", url)
    log("a", [{"n": -1}], experiment="default", resume_from=3)
    with Store(url) as store:
        assert (numbers(store), store.trial("a").status) == ([0, 1, 2, -1], "TERMINATED")
        assert len(store.progress(superseded=True)) == 101


@posix
def test_signal_handler_may_log_and_close(url):
    script = """
        import signal
        log = SQLLogger(store=sys.argv[1], trial="a")
        def stop(*_):
            log.on_result({"n": -1}), log.close("PAUSED"), sys.exit()
        signal.signal(signal.SIGALRM, stop), signal.setitimer(signal.ITIMER_REAL, 0.05)
        for n in range(10**9):
            log.on_result({"n": n})
    """
    assert run_forked(script, url).stderr == ""
    with Store(url) as store:
        logged = numbers(store)
        assert (logged, store.trial("a").status) == ([*range(len(logged) - 1), -1], "PAUSED")


@posix
@pytest.mark.slow
def test_sixty_four_processes_create_and_fill_one_store_under_readers(url):
    script = """
        import multiprocessing, warnings
        from resultstore import ResultStoreWarning, Store
        warnings.simplefilter("error", ResultStoreWarning)
        context = multiprocessing.get_context("fork")
        start, finished = context.Barrier(66), context.Event()

        def write(number):
            start.wait()
            with SQLLogger({"number": number}, store=sys.argv[1], trial=str(number)) as log:
                for n in range(50):
                    log.on_result({"n": n, f"own{number}": 1.0, f"shared{(n + number) % 7}": 1.0})
                    if n == 25:
                        log.flush()

        def read():
            start.wait()
            while not finished.wait(0.1):
                try:
                    with Store(sys.argv[1]) as store:
                        counts = store.sql("SELECT sum(num_results), (SELECT count(*) FROM metrics) / 3 FROM trials")
                        assert (counts.iloc[0, 0] or 0) == counts.iloc[0, 1], counts
                except FileNotFoundError:
                    pass

        writers = [context.Process(target=write, args=[number]) for number in range(64)]
        readers = [context.Process(target=read) for _ in range(2)]
        for process in writers + readers:
            process.start()
        for process in writers:
            process.join()
        finished.set()
        print({process.join() or process.exitcode for process in writers + readers})
    """
    done = run_forked(script, url, env={**os.environ, "RESULTSTORE_TIMEOUT": "150"})  # They share few cores.
    assert (done.stdout.strip(), done.stderr) == ("{0}", ""), done.stderr
    with Store(url) as store:
        assert store.trials()["status"].tolist() == ["TERMINATED"] * 64
        assert store.progress().groupby("trial")["n"].agg(list).tolist() == [list(range(50))] * 64
        assert store.sql("SELECT * FROM default_progress").shape == (64 * 50, 6 + 1 + 64 + 7)
        assert store.check() == []


@pytest.mark.slow
def test_no_writer_starves_while_training_threads_are_busy(url, store):
    script = """
        log = SQLLogger(store=sys.argv[1], trial=sys.argv[2])
        while not os.path.exists("stop"):
            log.on_result({f"k{i}": 0.5 for i in range(20)})
            sum(i * i for i in range(20_000))
    """
    writers = [start_forked(script, url, number) for number in range(4)]
    try:
        wait_until(lambda: len(store.sql("SELECT 1 FROM trials WHERE num_results > 500")) == 4, 120)
    finally:
        Path("stop").touch()
        assert [process.communicate()[1] for process in writers] == [""] * 4


def test_four_ranks_keep_their_results_under_their_own_attempts(url):
    script = """
        with SQLLogger({"lr": 1}, "runs/a", store=sys.argv[1]) as log:
            print(flush=True), input()
            for n in range(20):
                log.on_result({"n": n, "rank": int(os.environ["RANK"])})
    """
    ranks = [start_forked(script, url, env={**os.environ, "RANK": str(rank)}) for rank in range(4)]
    for process in ranks:
        process.stdout.readline()
    assert [process.communicate("\n")[1] for process in ranks] == [""] * 4
    with Store(url) as store:
        frame = store.progress("a").merge(store.attempts()[["attempt", "rank"]], on=["attempt", "rank"])
        assert frame.groupby("rank")["step"].agg(list).tolist() == [list(range(1, 21))] * 4


def test_eight_threads_share_one_logger(logger, store, monkeypatch):
    monkeypatch.setattr("resultstore.journal.appender.SEGMENT_BYTES", 2000)

    def work(first):
        for n in range(first, first + 500):
            log.on_result({"n": n})
            if n % 100 == 0:
                log.flush()

    with logger() as log:
        threads = [threading.Thread(target=work, args=[first]) for first in range(0, 4000, 500)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(numbers(store)) == list(range(4000))
    assert store.progress()["step"].tolist() == list(range(1, 4001))


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_pool_workers_neither_double_rows_nor_end_the_parents_trial(url, method):
    Path("job.py").write_text(f"""
import multiprocessing, sys
from resultstore import SQLLogger, Store

def share(log, n):
    log.on_result({{"n": n}})

def own(n):
    SQLLogger(store={url!r}, trial=f"own{{n}}").on_result({{"n": n}})

if __name__ == "__main__":
    context = multiprocessing.get_context({method!r})
    with SQLLogger(store={url!r}, trial="a") as log, Store({url!r}) as store:
        log.on_result({{"n": 0}})
        with context.Pool(2) as pool:  # Leaving this block kills the workers.
            pool.starmap(share, [(log, n) for n in (1, 2, 3)])
        children = [context.Process(target=own, args=[1]), context.Process(target=share, args=[log, 4])]
        for child in children:
            child.start()
        for child in children:
            child.join()
        print(store.trial("a").status)
        log.on_result({{"n": 5}})
""")
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "job.py"], capture_output=True, text=True
    )
    assert (done.stdout.strip(), done.stderr) == ("RUNNING", "")
    with Store(url) as store:
        assert (sorted(numbers(store)), numbers(store, "own1")) == (list(range(6)), [1])
        assert store.trials()["status"].tolist() == ["TERMINATED"] * 2


@posix
def test_child_that_outlives_a_killed_parent_does_not_keep_it_running(url, store):
    script = OPEN_AND_LOG + "if os.fork():\n  os._exit(1)\nprint(flush=True); input(); log.close()"
    parent = start_forked(script, url)
    parent.stdout.readline()
    parent.wait()
    assert (store.trial("a").status, len(numbers(store))) == ("CRASHED", 100)
    parent.communicate("\n")
    assert (store.trial("a").status, len(numbers(store))) == ("CRASHED", 100)


@posix
def test_forked_child_writes_on_after_its_parent_has_closed_the_file():
    script = """
        from resultstore import Store
        parent, store = SQLLogger(trial="parent"), Store()
        store.trials()
        (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
        if os.fork() == 0:
            child = SQLLogger(trial="a")
            child.on_result({"n": 1}), child.flush(), os.write(to_parent, b"."), os.read(from_parent, 1)
            child.on_result({"n": 2}), child.flush(), os._exit(0)
        os.read(from_child, 1), parent.close(), store.close(), os.write(to_child, b"."), os.wait()
    """
    run_forked(script, check=True)
    with closing(sqlite3.connect("results.db")) as conn:
        assert conn.execute("SELECT n FROM default_progress").fetchall() == [(1,), (2,)]


def test_call_that_races_with_close_is_stored_or_raises(logger, store):
    def work():
        with suppress(LoggerClosedError):
            for n in itertools.count():
                log.on_result({"n": n})
                returned.append(n)

    log, returned = logger(), []
    (thread := threading.Thread(target=work)).start()
    wait_until(lambda: returned)
    log.close()
    thread.join()
    assert numbers(store) == returned


@posix
def test_logger_passed_to_many_pool_tasks_opens_one_attempt_for_each_worker(url, store):
    script = """
        import multiprocessing, psutil
        def task(log, n):
            log.on_result({"n": n})
            return psutil.Process().num_fds()
        with SQLLogger(store=sys.argv[1], trial="a") as log, multiprocessing.get_context("fork").Pool(2) as pool:
            counts = pool.starmap(task, [(log, n) for n in range(200)], chunksize=1)
            time.sleep(0.5)  # A worker lets go of a task just after it has answered.
        print(max(counts) < 40)
    """
    assert run_forked(script, url).stdout == "True\n"
    assert sorted(numbers(store)) == list(range(200))
    assert store.attempts()["status"].tolist() in (["TERMINATED"] * 2, ["TERMINATED"] * 3)


@posix
@pytest.mark.parametrize("offline", [False, True])
def test_dropped_logger_is_ended_and_gives_its_descriptors_back(url, offline):
    before = psutil.Process().num_fds()
    for n in range(25):
        SQLLogger(store=url, trial=str(n), offline=offline).on_result({"n": n})
    assert psutil.Process().num_fds() < before + 20
    SQLLogger(store=url, trial="last", offline=offline).close()
    Store.sync(url)
    with Store(url) as store:
        assert store.attempts()[["status", "ended_by"]].values.tolist()[:-1] == [["TERMINATED", "drop"]] * 25
        assert store.progress()["n"].tolist() == list(range(25))


@posix
def test_threads_that_first_use_an_inherited_logger_share_one_attempt(url, store):
    script = """
        import threading
        with SQLLogger(store=sys.argv[1], trial="a") as log:
            if os.fork() == 0:
                threads = [threading.Thread(target=log.on_result, args=[{"n": n}]) for n in range(4)]
                [thread.start() for thread in threads], [thread.join() for thread in threads]
                log.close(), os._exit(0)
            os.wait()
    """
    run_forked(script, url, check=True)
    assert (sorted(numbers(store)), store.attempts()["status"].tolist()) == ([0, 1, 2, 3], ["TERMINATED"] * 2)


def test_ctrl_c_anywhere_in_opening_leaves_an_interrupted_trial_or_none(url, store):
    """Raises at the start of each function that opening calls in our own code, in turn."""

    def interrupt(frame, event, _):
        ours = frame.f_globals.get("__name__", "").startswith("resultstore") and frame.f_code.co_name != "__del__"
        if event == "call" and ours and next(calls) == place:
            raise KeyboardInterrupt

    for place in itertools.count():
        calls = itertools.count()
        try:
            sys.setprofile(interrupt)
            log = SQLLogger(store=url, trial=str(place))
        except KeyboardInterrupt:
            continue
        finally:
            sys.setprofile(None)
        log.close()
        break
    statuses = store.attempts()["status"].tolist()
    assert len(statuses) > 2 and statuses == ["INTERRUPTED"] * (len(statuses) - 1) + ["TERMINATED"]


@posix
def test_fork_waits_for_one_transaction_and_not_for_the_backlog():
    script = """
        import sqlite3, threading
        log = SQLLogger(trial="a")
        writer = log.recorder.writer
        with writer.database.fork_lock:
            for n in range(40):
                log.on_result({"text": "x" * 2**19})
        threading.Thread(target=log.flush).start()
        def stored():
            return sqlite3.connect("results.db").execute("SELECT num_results FROM trials").fetchone()[0]
        while not stored():
            time.sleep(0.001)
        os.register_at_fork(after_in_child=lambda: os._exit(0))
        before = stored()
        os.fork()
        print(before, stored())
    """
    before, after = map(int, run_forked(script, check=True).stdout.split())
    assert after - before <= 9 and after < 40  # A transaction takes three.
