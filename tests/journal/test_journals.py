"""Journals that are torn, damaged, offline, foreign or on network filesystems."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from hypothesis import given, settings, strategies as st

from resultstore import ResultStoreWarning, SQLLogger, Store
from resultstore.journal import events, records
from tests.support import cli, run_forked

seeded = settings(max_examples=300, derandomize=True, database=None, deadline=None)
AT = 10**15
# Those from the fourth on have only numbers, and all but the last have one shape.
VALUES = [{"n": n, "text": "é" * n} if n < 3 else {"n": n, "x": n / 7 if n < 9 else True} for n in range(10)]
EVENTS = [events.Result(AT, n if n % 5 else None, values) for n, values in enumerate(VALUES)]
with mock.patch("time.time_ns", lambda: AT * 1000):
    RECORDS = [records.Framer().frame(event.values, event.step) or records.encode(event) for event in EVENTS]
WHOLE = records.HEADER + b"".join(RECORDS)
ENDS = [len(records.HEADER) + sum(map(len, RECORDS[: n + 1])) for n in range(len(RECORDS))]


def read(data, limit=2**20):
    reader, found = records.RecordReader(lambda offset, size: data[offset : offset + size], 0), []
    while taken := reader.take(len(data), limit):
        found += events.one_by_one(taken)
    return found, reader.damaged


@pytest.mark.parametrize("padding", [b"", b"\0" * 100])
def test_torn_tail_is_dropped_quietly(padding):
    for cut in range(len(WHOLE) + 1) if not padding else ENDS:
        found, damaged = read(WHOLE[:cut] + padding, limit=50)
        assert ([event for _, event in found], damaged) == (EVENTS[: sum(end <= cut for end in ENDS)], False)


@seeded
@given(place=st.integers(len(records.HEADER), len(WHOLE) - 1), flip=st.integers(1, 255), limit=st.integers(1, 500))
def test_changed_byte_costs_one_record_and_is_reported(place, flip, limit):
    data = bytearray(WHOLE)
    data[place] ^= flip
    hit = sum(end <= place for end in ENDS)
    whole = read(WHOLE)[0]
    assert read(bytes(data), limit) == (whole[:hit] + whole[hit + 1 :], True)


@seeded
@given(
    st.lists(st.binary(max_size=30) | st.sampled_from([*RECORDS, b"\xc1\xf5", RECORDS[3][:15], records.frame((1,))]))
)
def test_reader_finds_exactly_the_whole_records_among_any_bytes(pieces):
    found, _ = read(records.HEADER + b"".join(pieces), limit=64)
    assert [event for _, event in found] == [EVENTS[RECORDS.index(piece)] for piece in pieces if piece in RECORDS]


@pytest.fixture
def dead_journal():
    """The journal of 100 results whose writer died before it stored any."""
    run_forked("""
        from resultstore.ingest.background import writer
        writer.INTERVAL = 1000
        log = SQLLogger(trial="a")
        for n in range(100):
            log.on_result({"n": n})
        os._exit(1)
    """)
    (path,) = Path("results.db.pending").glob("*.journal")
    return path


def test_damage_is_reported_and_the_file_kept_aside(dead_journal):
    data = bytearray(dead_journal.read_bytes())
    data[-500] ^= 1
    dead_journal.write_bytes(data)
    with pytest.warns(ResultStoreWarning, match="damaged"):
        store = Store()
    assert len(store.progress()) == 99
    assert Path(f"{dead_journal}.damaged").read_bytes() == data
    assert ".damaged" in store.check()[0]


def test_journal_replayed_twice_doubles_nothing(dead_journal):
    data = dead_journal.read_bytes()
    first = Store().progress()
    dead_journal.write_bytes(data)
    assert Store().progress().equals(first) and len(first) == 100


def test_unreadable_journal_holds_up_no_logger(dead_journal):
    dead_journal.unlink(), dead_journal.mkdir()
    with pytest.warns(ResultStoreWarning, match="cannot be read"), SQLLogger(trial="b") as log:
        log.on_result({"n": 1})
        log.flush()
    dead_journal.rmdir()
    assert Store().trial("b").last_result == {"n": 1}


def test_journal_of_a_newer_release_is_left_alone(dead_journal):
    data = dead_journal.read_bytes().replace(records.HEADER, b"resultstore journal 9\n")
    dead_journal.write_bytes(data)
    done = cli("sync")
    assert (done.returncode, dead_journal.read_bytes()) == (1, data)
    assert "Upgrade the resultstore library" in done.stderr


def test_offline_logger_leaves_the_store_alone_and_sync_can_be_repeated_while_it_writes(url, logger):
    log = logger(offline=True)
    log.on_result({"n": 1})
    log.flush()
    with pytest.raises(FileNotFoundError, match="resultstore sync"):
        Store(url)
    assert [(report.results, report.unfinished) for report in (Store.sync(url), Store.sync(url))] == [(1, 1), (0, 1)]
    with pytest.warns(ResultStoreWarning, match="resultstore sync"), Store(url) as store:
        assert store.trial("a").status == "RUNNING"
    log.on_result({"n": 2})
    log.close()
    assert cli("sync", "--store", url).stdout.startswith("1 new results from 1 journals; 0 had crashed, and 0")
    with Store(url) as store:
        assert (store.progress()["n"].tolist(), store.trial("a").status) == ([1, 2], "TERMINATED")


def test_journal_copied_from_another_node_is_not_taken_for_crashed():
    def fetch():
        (path,) = Path("node/results.db.pending").glob("*.offline")
        attempt, _, rest = path.name.split(".", 2)
        os.makedirs("results.db.pending", exist_ok=True)
        shutil.copy(path, f"results.db.pending/{attempt}.00000000.{rest}")
        return Store.sync(None)

    with SQLLogger(store="node/", trial="a", offline=True) as log:
        log.on_result({"n": 1})
        assert (fetch().crashed, fetch().unfinished) == (0, 1)
    assert fetch().unfinished == 0
    assert Store().trial("a").status == "TERMINATED"


def test_sync_marks_a_dead_offline_job_as_crashed():
    run_forked("log = SQLLogger(trial='a', offline=True); log.on_result({'n': 1}); os._exit(1)")
    assert Store.sync(None).crashed == 1
    assert (Store().trial("a").status, Store().trial("a").last_result) == ("CRASHED", {"n": 1})


def mount_as(monkeypatch, folder, kind, options):
    """Only the mount table is made up; the files and their locks are real."""
    mounts = [*psutil.disk_partitions(all=True), SimpleNamespace(mountpoint=str(folder), fstype=kind, opts=options)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)


@pytest.mark.parametrize(
    ("kind", "options", "mode"),
    [("ext4", "rw", "wal"), ("nfs4", "rw,local_lock=none", "delete"), ("lustre", "rw,flock", "delete")],
)
def test_no_wal_on_a_network_filesystem_even_for_a_store_that_was_moved_there(
    monkeypatch, tmp_path, kind, options, mode
):
    Store.create().close()
    mount_as(monkeypatch, tmp_path, kind, options)
    with SQLLogger(trial="a") as log:
        log.on_result({"n": 1})
    with closing(sqlite3.connect("results.db")) as conn:
        assert conn.execute("SELECT * FROM pragma_journal_mode, (SELECT n FROM default_progress)").fetchall() == [
            (mode, 1)
        ]


@pytest.mark.parametrize(("kind", "options"), [("nfs", "rw,nolock"), ("lustre", "rw,localflock"), ("fuse.sshfs", "rw")])
def test_mount_with_local_locks_goes_offline(monkeypatch, tmp_path, kind, options):
    mount_as(monkeypatch, tmp_path, kind, options)
    with pytest.warns(ResultStoreWarning, match="offline"), SQLLogger(trial="a") as log:
        log.on_result({"n": 1})
    assert not Path("results.db").exists()
    assert Store.sync(None).results == 1


@pytest.mark.parametrize("fields", [(99, 1), (events.KINDS.index(events.Heartbeat), 1, "a later field")])
def test_journal_with_an_unknown_event_or_field_is_newer_and_not_damaged(fields):
    SQLLogger(trial="a", offline=True).close()
    (path,) = Path("results.db.pending").iterdir()
    path.write_bytes(path.read_bytes() + records.frame(fields))
    (problem,) = Store.sync(None).problems
    assert "newer release" in problem and path.exists()
