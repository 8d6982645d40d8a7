"""Check, backup and delete."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import text

from resultstore import Store
from resultstore.db import sqlite
from tests.support import cli, start_forked, wait_until


@pytest.mark.parametrize(
    ("harm", "named"),
    [
        ("UPDATE _rs_summary SET max = 7", "summary of 'x'"),
        ("UPDATE _rs_summary SET mean = 7", "summary of 'x'"),
        ("DELETE FROM _rs_summary", "summary of 'x'"),
        ("DELETE FROM _rs_row WHERE step = 1", "counts 3 results and has 2"),
        ("DELETE FROM _rs_aside", "cannot be read"),
        ("DROP VIEW exp_progress", "exp_progress"),
    ],
)
def test_check_names_what_is_wrong(log, store, harm, named):
    log("a", [{"x": 1.0}, {"x": 2.0}, {"x": "text"}])
    assert store.check() == []
    with store.engine.begin() as conn:
        conn.execute(text(harm))
    assert named in store.check()[0]


def test_missing_views_can_be_made_again(log, store):
    log("a", [{"x": 1.0}])
    with store.engine.begin() as conn:
        conn.execute(text("DROP VIEW metrics")), conn.execute(text("DROP VIEW exp_trials"))
    store.create_views()
    assert store.check() == []


@pytest.mark.sqlite_only
def test_check_finds_a_damaged_page(log, url):
    log("a", [{"x": float(n)} for n in range(3000)])
    data = Path(url).read_bytes()
    Path(url).write_bytes(data[:-8192] + b"\x07" * 4096 + data[-4096:])
    done = cli("check", "--store", url)
    assert done.returncode == 1 and "Traceback" not in done.stderr and done.stderr


def test_backup_is_consistent_while_another_process_writes(store, url):
    script = """
        with SQLLogger(store=sys.argv[1], trial="a") as log:
            for n in range(10**9):
                log.on_result({"n": n}), log.flush()
                if os.path.exists("stop"):
                    break
    """
    writer = start_forked(script, url)
    try:
        wait_until(lambda: len(store.progress()) > 10)
        path = store.backup("copies/one.db")
    finally:
        Path("stop").touch()
        writer.communicate()
    assert os.listdir("copies") == ["one.db"]
    with Store(path) as copy:
        numbers = copy.progress()["n"].tolist()
        assert len(numbers) > 10 and numbers == list(range(len(numbers))) and copy.check() == []
    with pytest.raises(ValueError, match="never overwrites"):
        store.backup(path)


def test_delete_takes_only_what_was_named_and_frees_its_name(log, store):
    for experiment in ("exp", "other"):
        for name in "ab":
            log(name, [{"x": 1, "text": "t"}], {"lr": 1}, experiment=experiment)
    assert (store.delete("a", "exp"), store.delete(experiment="other")) == (1, 2)
    assert store.sql("SELECT DISTINCT experiment, trial FROM metrics").values.tolist() == [["exp", "b"]]
    log("a", [{"y": 2}], experiment="other")
    assert store.sql("SELECT * FROM other_progress").iloc[:, 6:].to_dict("records") == [{"y": 2}]
    assert store.check() == []


def test_delete_refuses_a_live_trial_and_needs_a_name(log, logger, store):
    log("done", [{"x": 1}])
    logger("live")
    with pytest.raises(ValueError, match="'live' is still running"):
        store.delete(experiment="exp")
    with pytest.raises(ValueError, match="Name the trials"):
        store.delete()
    assert len(store.trials()) == 2


@pytest.mark.sqlite_only
def test_delete_asks_first_and_shrinks_the_file(log, url, new_url):
    Store.create(empty := new_url()).close()
    log("big", [{"text": "x" * 10_000}] * 200)
    assert cli("delete", "big", "--store", url, input="n\n").returncode == 1
    assert cli("delete", "big", "--store", url, input="").returncode == 1
    assert os.path.getsize(url) > 2_000_000
    assert cli("delete", "big", "--store", url, input="y\n").stdout.endswith("Deleted 1 trial(s).\n")
    assert os.path.getsize(url) < os.path.getsize(empty) + 20_000
    with closing(sqlite3.connect(url)) as conn:
        assert conn.execute("SELECT count(*) FROM trials").fetchone() == (0,)


@pytest.mark.sqlite_only
def test_large_file_is_rewritten_only_once_much_of_it_is_unused(log, store, url, monkeypatch):
    monkeypatch.setattr(sqlite, "_QUICK_PAGES", 0)
    for name, count in {"small": 20, "big": 200, "kept": 100}.items():
        log(name, [{"text": f"{name} " * 2000}] * count)
    store.delete("small")
    size = os.path.getsize(url)
    assert store.sql("SELECT * FROM pragma_freelist_count").iloc[0, 0] > 40
    assert b"small small" not in Path(url).read_bytes()
    store.delete("big")
    assert os.path.getsize(url) < size - 1_500_000 and store.check() == []
