"""A store that fails never stops training, and the results arrive once it is well."""

import copy
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
import warnings
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from resultstore import ResultStoreWarning, SQLLogger, Store
from resultstore.errors import StoreBusyError
from resultstore.ingest.background import writer
from resultstore.journal import appender, segments
from tests.support import cli, python_command, run_forked, run_python, start_forked, wait_until


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(writer, "INTERVAL", 0.05)


@pytest.fixture
def told():
    """Our warnings so far, from any thread."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(warning.message) for warning in caught if warning.category is ResultStoreWarning]


@contextmanager
def locked():
    with closing(sqlite3.connect("results.db", isolation_level=None, timeout=60)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        yield


def log_numbers(log, start, stop):
    for n in range(start, stop):
        log.on_result({"n": n})


def stored(location=None):
    with Store(location) as store:
        return [result["n"] for result in store.results("a")]


@pytest.mark.slow
def test_locked_store_warns_once_and_gets_everything_afterwards(told):
    Store.create().close()
    with locked():
        log = SQLLogger(trial="a")
        log_numbers(log, 0, 1000)
        wait_until(told)
        with pytest.raises(StoreBusyError, match=r"locked by another program.*results\.db\.pending.*resultstore sync"):
            log.flush(timeout=0.5)
        log_numbers(log, 1000, 2000)
    log.close()
    assert (stored(), len(told())) == (list(range(2000)), 1)
    assert os.listdir("results.db.pending") == []


def test_opening_a_locked_store_still_settles_the_name(told):
    SQLLogger({"lr": 1}, trial="a").close()
    with locked():
        with pytest.raises(FileExistsError):
            SQLLogger(trial="a", if_exists="error")
        log = SQLLogger({"lr": 2}, trial="a")
        assert log.trial == "a-2"
    log.close()
    assert [message for message in told() if "'a-2'" in message] == told()[:1]
    assert Store().trials()["trial"].tolist() == ["a", "a-2"]


@pytest.mark.slow
def test_close_gives_up_without_hiding_the_users_exception_and_sync_finishes_the_job(monkeypatch):
    Store.create().close()
    monkeypatch.setenv("RESULTSTORE_TIMEOUT", "0.5")
    with locked():
        done = run_forked("with SQLLogger(trial='a') as log:\n  log.on_result({'n': 1})\n  raise KeyError('mine')")
        with pytest.warns(ResultStoreWarning, match="resultstore sync"):
            assert Store().trials().empty
    assert done.stderr.strip().endswith("KeyError: 'mine'")
    assert "after 0.5 s" in done.stderr and "resultstore sync --store" in done.stderr
    assert cli("sync").stdout.startswith("1 new results")
    assert (stored(), Store().trial("a").status) == ([1], "ERROR")


def test_long_reader_holds_nothing_up_and_the_wal_shrinks_afterwards():
    log = SQLLogger(trial="a")
    with closing(sqlite3.connect("results.db", isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM metrics").fetchall()
        for n in range(12):
            log.on_result({"n": n, "text": "x" * 2**20})
            log.flush()
        assert os.path.getsize("results.db-wal") > 12 * 2**20
        reader.execute("COMMIT")
        for n in range(12, 15):
            log.on_result({"n": n})
            log.flush()
        assert os.path.getsize("results.db-wal") <= 4 * 2**20
        log.close()
        subprocess.run([sys.executable, "-c", "import shutil; shutil.copy('results.db', 'alone.db')"], check=True)
    assert stored("alone.db") == list(range(15))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows deletes no open file")
def test_deleted_folder_warns_once_and_is_written_again(told):
    log = SQLLogger({"lr": 1}, "runs/a")
    log_numbers(log, 0, 10)
    log.flush()
    shutil.rmtree("runs")
    log_numbers(log, 10, 20)
    wait_until(told)
    assert not Path("runs").exists()
    log.close()
    assert (stored("runs"), Store("runs").trial("a").config, len(told())) == (list(range(20)), {"lr": 1}, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows deletes no open file")
def test_user_is_told_how_many_results_went_with_a_deleted_store(told, monkeypatch):
    monkeypatch.setattr(appender, "SEGMENT_BYTES", 1000)
    log = SQLLogger({}, "runs/a")
    log_numbers(log, 0, 100)
    log.flush(), log.flush()
    shutil.rmtree("runs")
    log_numbers(log, 100, 105)
    log.close()
    (gone,) = [int(message.split("first ")[1].split()[0]) for message in told() if "went with" in message]
    assert stored("runs") == list(range(gone, 105))


def test_record_that_the_store_refuses_blocks_no_other(told):
    Store.create().close()
    with closing(sqlite3.connect("results.db")) as conn:
        conn.execute(
            "CREATE TRIGGER no BEFORE INSERT ON _rs_row WHEN new.v0 = 13 BEGIN SELECT raise(ABORT, 'unlucky'); END"
        )
    with SQLLogger(trial="a") as log:
        log_numbers(log, 0, 30)
    assert stored() == [n for n in range(30) if n != 13]
    (message,) = told()
    (problem,) = Store().check()
    assert "1 record(s) could not be stored (unlucky)" in message and ".rejected" in problem


@pytest.mark.slow
def test_journal_and_memory_stay_flat_in_a_long_run():
    script = """
        import psutil
        log, peaks = SQLLogger(), []
        for _ in range(8):
            for n in range(10_000):
                log.on_result({"n": n, "text": "x" * 500})
            log.flush()
            size = sum(entry.stat().st_size for entry in os.scandir("results.db.pending"))
            peaks.append((size, psutil.Process().memory_info().rss))
        print(max(size for size, _ in peaks) >> 20, peaks[-1][1] - peaks[2][1] >> 20)
    """
    journal_mib, growth_mib = map(int, run_python(script, check=True).stdout.split())
    assert journal_mib < 12 and growth_mib < 15  # Of 40 MiB that were logged.


def with_small_disk(script):
    """Run a script whose folder `disk` is a 2 MiB filesystem of its own, which `mount(options)` changes."""
    unshare = ["unshare", "--mount", *([] if hasattr(os, "geteuid") and os.geteuid() == 0 else ["--map-root-user"])]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a mount namespace")
    prelude = """if True:
        import subprocess, warnings
        from resultstore import Store
        told = []
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, kind, *_: kind is ResourceWarning or told.append(str(message))
        def mount(*options):
            subprocess.run(["mount", *options, "disk"], check=True)
        def fill():
            subprocess.run("cat /dev/zero > disk/filler", shell=True, stderr=subprocess.DEVNULL)
        def flush_fails(log):
            try:
                log.flush(timeout=1)
            except OSError as error:
                return str(error)
        def stored():
            with Store("disk") as store:
                assert store.check() == []
                return [result["n"] for result in store.results("a")]
        os.mkdir("disk"), mount("-t", "tmpfs", "-o", "size=2m", "tmpfs")
    """
    done = subprocess.run([*unshare, *python_command(prelude + script)], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


@pytest.mark.slow
def test_full_disk_warns_once_and_gets_everything_when_space_returns():
    with_small_disk("""
        log = SQLLogger({}, "disk/a")
        fill()
        for n in range(5000):
            log.on_result({"n": n})
        assert "results are safe in" in flush_fails(log)
        os.remove("disk/filler")
        log.close()
        assert stored() == list(range(5000)) and len(told) == 1, told
    """)


def test_kill_on_a_full_disk_loses_nothing():
    with_small_disk("""
        if os.fork() == 0:
            log = SQLLogger({}, "disk/a")
            fill()
            for n in range(5000):
                log.on_result({"n": n})
            os._exit(1)
        os.wait(), os.remove("disk/filler")
        assert stored() == list(range(5000))
    """)


@pytest.mark.slow
def test_with_no_disk_at_all_memory_is_bounded_and_the_drops_are_counted():
    with_small_disk("""
        from resultstore.journal import appender
        appender.MEMORY_BYTES, os.environ["RESULTSTORE_JOURNAL_DIR"] = 100_000, "disk/spare"
        log = SQLLogger({}, "disk/a")
        fill()
        for n in range(10_000):
            log.on_result({"n": n})
        assert "wait in memory" in flush_fails(log)
        os.remove("disk/filler")
        log.close()
        kept = stored()
        assert 2000 < len(kept) < 5000 and kept == list(range(len(kept)))
        assert len(told) == 2 and told[1].startswith(f"{10_000 - len(kept):,} results of trial 'a' were dropped"), told
    """)


@pytest.mark.slow
def test_read_only_store_can_be_read_and_takes_its_results_later():
    with_small_disk("""
        with SQLLogger({}, "disk/a") as log:
            log.on_result({"n": 0})
        mount("-o", "remount,ro")
        assert stored() == [0] and "TERMINATED" in Store("disk").status()
        log = SQLLogger({}, "disk/a", resume_from=1)
        log.on_result({"n": 1})
        assert "read-only" in flush_fails(log)
        mount("-o", "remount,rw")
        log.close()
        assert stored() == [0, 1] and len(told) == 1, told
    """)


@pytest.mark.posix
def test_copy_that_reaches_the_store_before_its_logger_still_joins_that_loggers_trial(told):
    SQLLogger({"lr": 1}, trial="a").close()
    parent = SQLLogger({"lr": 2}, trial="a", offline=True)
    with copy.copy(parent) as child:
        child.on_result({"n": 1})
    waiting = Path("results.db.pending", min(name for name in os.listdir("results.db.pending") if "offline" in name))
    waiting.rename("away")
    Store.sync(None)
    Path("away").rename(waiting)
    parent.close(), Store.sync(None)
    assert Store().trials()[["trial", "config/lr", "n"]].fillna(0).values.tolist() == [["a", 1, 0], ["a-2", 2, 1]]


@pytest.mark.parametrize("offline", [False, True])
def test_clock_that_is_put_right_during_a_run_supersedes_no_later_attempt(offline, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda true=time.time_ns: true() - 600 * 10**9)
        first = SQLLogger(trial="a")
    first.on_result({"n": 1}), first.close()
    SQLLogger(trial="a", resume_from=0).close()
    with locked():
        last = SQLLogger(trial="a", resume_from=0, offline=offline)
    last.on_result({"n": 3}), last.close(), Store.sync(None)
    assert stored() == [3]


def test_opening_waits_for_no_other_process_to_finish_recovering(told):
    SQLLogger({"lr": 0}, trial="a").close()
    with locked():
        run_forked("log = SQLLogger({'lr': 1}, trial='a'); log.on_result({'n': 1}); os._exit(1)")
    script = """
        from resultstore import Store
        from resultstore.ingest.background import recovery
        recovery._Replay.run = lambda *_, run=recovery._Replay.run: (print(flush=True), input(), run(*_))
        Store.sync(None)
    """
    slow = start_forked(script)
    slow.stdout.readline()
    with SQLLogger(trial="a", resume_from=1) as log:
        log.on_result({"n": 2})
    assert slow.communicate("\n")[1] == ""
    assert Store().progress()[["trial", "n"]].values.tolist() == [["a-2", 1], ["a-2", 2]]


@pytest.mark.posix
def test_offline_journal_that_is_saved_again_during_a_sync_is_synced_without_an_error(monkeypatch):
    log = SQLLogger(trial="a", offline=True)
    log.on_result({"n": 1})
    [path], synced = Path("results.db.pending").glob("*.offline"), set()
    sync, fsync, caller = segments.FileSegment.sync, os.fsync, threading.current_thread()

    def deleted_first(segment):
        if threading.current_thread() is caller and not synced:
            path.unlink()
            wait_until(lambda: segment._out.closed)
        sync(segment)

    monkeypatch.setattr(segments.FileSegment, "sync", deleted_first)
    monkeypatch.setattr(os, "fsync", lambda file: (fsync(file), synced.add(os.fstat(file).st_ino)))
    log.flush()
    assert path.stat().st_ino in synced
    log.close(), Store.sync(None)
    with Store() as store:
        assert list(store.results("a")) == [{"n": 1}]
