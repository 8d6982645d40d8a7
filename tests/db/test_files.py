"""What happens to a store's files while it is in use changes no result."""

import os
import shutil
import sqlite3
import subprocess
import sys
import warnings
from collections import namedtuple
from contextlib import closing
from pathlib import Path

import pytest

from resultstore import ResultStoreWarning, SQLLogger, Store
from resultstore.db import connection, guards
from resultstore.errors import NotFoundError, StoreNotFoundError, StoreUnavailableError
from resultstore.journal import appender
from tests.support import run_forked, start_forked

pytestmark = pytest.mark.posix


def from_outside(query):
    code = "import sqlite3, sys; c = sqlite3.connect('runs/results.db'); print(list(c.execute(sys.argv[1]))); c.close()"
    return subprocess.run([sys.executable, "-S", "-c", code, query], capture_output=True, text=True).stdout.strip()


def touch_every_file():
    for path in Path("runs").glob("results.db*"):
        if path.is_file():
            path.read_bytes()


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize(
    "accident", [lambda: shutil.copytree("runs", "copy"), lambda: Path("runs/results.db").read_bytes()]
)
def test_script_that_reads_its_own_files_harms_no_job(accident, guarded, monkeypatch):
    monkeypatch.setattr(guards, "AVAILABLE", guarded and guards.AVAILABLE)  # Without them, as on macOS.
    with SQLLogger({}, "runs/a") as log, Store("runs") as store:
        log.on_result({"n": 1}), log.flush(), store.trials()
        accident()
        assert from_outside("SELECT count(*) FROM metrics") == "[(1,)]"
        log.on_result({"n": 2}), log.flush()
        assert from_outside("SELECT count(*) FROM metrics") == "[(2,)]"
        run_forked("with SQLLogger({}, 'runs/b') as log: log.on_result({'n': 3})", check=True)
        log.on_result({"n": 4}), log.flush()
        assert sorted(store.progress()["n"]) == [1, 2, 3, 4]
    assert from_outside("SELECT trial, num_results FROM trials ORDER BY 1") == "[('a', 3), ('b', 1)]"
    assert from_outside("PRAGMA integrity_check") == "[('ok',)]"
    assert not os.path.exists("runs/results.db-wal")


@pytest.mark.skipif(not guards.AVAILABLE, reason="needs Linux")
def test_snapshot_stays_whole_when_its_process_reads_the_files():
    with SQLLogger({}, "runs/a") as log:
        for n in range(5000):
            log.on_result({"n": n, "pad": float(n)})
    results = Store("runs").results("a")
    first = next(results)
    touch_every_file()
    run_forked("with SQLLogger({}, 'runs/a', if_exists='replace') as log: log.on_result({'n': -1})", check=True)
    assert [result["n"] for result in (first, *results)] == list(range(5000))


@pytest.mark.parametrize(
    ("accident", "kept"),
    [
        (lambda: os.replace("backup.db", "runs/results.db"), 20),
        (lambda: shutil.copyfile("backup.db", "runs/results.db"), 20),
        (lambda: os.truncate("runs/results.db", 0), 0),
        (lambda: os.remove("runs/results.db"), 0),
    ],
)
def test_store_that_is_put_back_or_emptied_gets_all_that_the_journal_has(accident, kept, monkeypatch):
    monkeypatch.setattr(appender, "SEGMENT_BYTES", 2**20)
    log = SQLLogger({}, "runs/a")

    def go_on(numbers):
        for n in numbers:
            log.on_result({"n": n, "text": "x" * 50_000})
            if n % 10 == 9:
                log.flush()

    go_on(range(20))
    store = Store("runs")
    store.backup("backup.db")
    go_on(range(20, 160))
    accident()
    with pytest.warns(ResultStoreWarning, match="went with the old one") as told:
        go_on(range(160, 170))
        log.close()
    (gone,) = (int(word) for word in str(told[-1].message).split() if word.isdigit())
    frame = store.progress()
    assert frame["n"].tolist() == [*range(kept), *range(kept + gone, 170)] and kept + gone < 160
    assert (frame["step"].tolist(), store.check()) == ((frame["n"] + 1).tolist(), [])


def test_vacuum_under_a_writer_is_not_taken_for_an_accident():
    with SQLLogger({}, "runs/big") as big:
        big.on_result({"text": "x" * 10**6})
    with SQLLogger({}, "runs/a") as log, SQLLogger({}, "runs/b") as other:
        log.on_result({"n": 1}), log.flush()
        Store("runs").delete("big")
        other.on_result({"text": "x" * 2 * 10**6}), log.on_result({"n": 2})
    assert Store("runs").progress("a")["n"].tolist() == [1, 2]


def test_writers_go_on_in_a_new_store_when_the_main_file_alone_is_removed():
    script = """
        with SQLLogger({}, sys.argv[1]) as log:
            log.on_result({"n": 1}), log.flush(), print(flush=True), input()
            log.on_result({"n": 2}), log.flush(), print(flush=True), input()
    """
    jobs = [start_forked(script, f"runs/{name}") for name in "abc"]
    for job in jobs:
        job.stdout.readline()
    os.remove("runs/results.db")
    for job in jobs:
        print(file=job.stdin, flush=True), job.stdout.readline()
    assert from_outside("SELECT sum(num_results) FROM trials") == "[(6,)]"
    assert all("deleted or replaced" in job.communicate("\n")[1] for job in jobs)
    assert Store("runs").check() == []


def test_store_follows_its_file_and_changes_only_the_trial_that_is_named():
    SQLLogger({}, "runs/old").close()
    store = Store("runs")
    store.trials()
    shutil.rmtree("runs")
    with pytest.raises(StoreNotFoundError):
        store.trials()
    run_forked("SQLLogger({}, 'runs/new').close()", check=True)
    for change in (
        lambda: store.delete("old"),
        lambda: store.tag("old", {"x": 1}),
        lambda: store.add_result("old", {}),
    ):
        with pytest.raises(NotFoundError, match="'old'"):
            change()
    assert (store.trials()["trial"].tolist(), store.trial("new").tags) == (["new"], {})
    with store.engine.connect() as conn:
        assert conn.exec_driver_sql("SELECT trial FROM trials").all() == [("new",)]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs setlimit")
def test_sqlite_that_allows_999_variables_takes_everything(monkeypatch):
    def limited(self, *arguments, opened=connection.FileConnection.__init__, **options):
        opened(self, *arguments, **options)
        self.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    monkeypatch.setattr(connection.FileConnection, "__init__", limited)
    wide = {f"k{number}": float(number) for number in range(1200)}
    for resume_from in (None, 2):
        with SQLLogger(wide, trial="a", resume_from=resume_from) as log:
            for _ in range(3):
                log.on_result(wide)
    with Store() as store:
        assert (store.progress(metrics=list(wide)).shape, store.check()) == ((5, 1205), [])


def test_sqlite_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 24, 0))
    with pytest.raises(StoreUnavailableError, match=r"needs 3\.25\.0"):
        Store.create()


@pytest.mark.parametrize(
    ("device", "kind", "mode"),
    [
        ("share", "virtiofs", "delete"),
        ("pool", "fuse", "delete"),
        *(("share", kind, "delete") for kind in ("dvs", "gfs2", "ocfs2", "pvfs2", "fhgfs", "cvfs", "unheard-of")),
        *(("/dev/sda1", kind, "wal") for kind in ("ext4", "xfs", "apfs", "NTFS", "overlay")),
        ("mountpoint-s3", "fuse", None),
        ("bucket", "fuse.gcsfuse", None),
        ("/dev/sda1", "fuseblk", "wal"),
    ],
)
def test_mount_without_shared_memory_gets_no_wal_and_a_bucket_goes_offline(device, kind, mode, monkeypatch):
    mount = namedtuple("Mount", "device mountpoint fstype opts")(device, os.getcwd(), kind, "rw")
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [mount])
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        SQLLogger().close()
    if mode is None:
        assert "offline" in str(told[0].message) and not os.path.exists("results.db")
    else:
        with closing(sqlite3.connect("results.db")) as conn:
            assert conn.execute("PRAGMA journal_mode").fetchone() == (mode,)


@pytest.mark.parametrize("kind", ["ext4", "nfs"])
def test_no_logger_waits_on_a_half_read_iterator_or_a_delete_beside_it(kind, monkeypatch):
    mount = namedtuple("Mount", "device mountpoint fstype opts")("disk", os.getcwd(), kind, "rw")
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [mount])
    monkeypatch.setenv("RESULTSTORE_TIMEOUT", "1000")  # Waiting for the reader would pass the test's own limit.
    for name in ("read", "junk"):
        with SQLLogger(trial=name) as log:
            for step in range(3000):
                log.on_result({"x": step})
    with Store() as store, SQLLogger(trial="running") as log:
        results = store.results("read")
        assert next(results) == {"x": 0}
        assert store.delete(["junk"]) == 1
        log.on_result({"x": 1}), log.flush()
        assert [result["x"] for result in results] == list(range(1, 3000))
