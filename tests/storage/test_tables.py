"""Logged tables are rows in SQL, with every guarantee of a number."""

import hashlib
import json
import math
import os
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from resultstore import File, Image, LimitError, SQLLogger, Store, Table, UnifiedLogger
from resultstore.core import attachments
from resultstore.core.rich import table as table_module, table_json
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.ingest import tables as intake
from resultstore.integrations import wandb
from resultstore.storage.tables import layout, writing
from tests.support import cli, crash, exact, run_forked, run_python, wait_until

ODD = [
    *(0, -1, 2**53 + 1, -(10**30), 0.5, 1.0, -0.0, 1e-7, 1e22, math.nan, math.inf, True, False, None),
    *("", 'it\'s "text"\n],[', "nul\0", "\ud800", "é😀", "1", [1, [2.5, math.nan]], {"a": {"b": None}}, []),
]


def numbered(ids, **more):
    return [{"id": id, "text": f"text {id}", **more} for id in ids]


def cells(store, column, rest=""):
    sql = f"SELECT step, \"row\", id, value FROM table_cells WHERE column_name = '{column}' {rest} ORDER BY 1, 2"
    return store.sql(sql).values.tolist()


def count(store, table):
    return store.sql(f"SELECT count(*) AS n FROM {table}")["n"][0]


@pytest.fixture
def small_limits(monkeypatch):
    """A table of 20 kB is then a large file, and takes several transactions."""
    for module in (attachments, table_module):
        monkeypatch.setattr(module, "MAX_BYTES", 20_000)
    for module in (writing, intake):
        monkeypatch.setattr(module, "TRANSACTION_BYTES", 30_000)
    monkeypatch.setattr(table_json, "_READ_BYTES", 1000)


def test_every_kind_of_cell_comes_back_as_it_was_logged_from_rows_alone(store, log):
    wide = {f"c{at}": [at] * len(ODD) for at in range(20)}
    table = Table({"odd": ODD, **wide, "last": ODD[::-1]})
    log("a", [{"t": table}])
    frame = store.table("t")
    assert list(frame.columns) == ["trial", "step", "odd", *wide, "last"]
    assert exact(frame["odd"].tolist()) == exact(ODD) and exact(frame["last"].tolist()) == exact(ODD[::-1])
    assert store.trial("a").last_result["t"].read() == table.read() == store.read_attachment(table.sha256)
    assert (count(store, "contents"), store.check()) == (0, [])
    shown = store.sql("SELECT value, text, type FROM table_cells WHERE column_name = 'odd' ORDER BY \"row\"")
    assert shown["type"].tolist() == [type(value).__name__.replace("NoneType", "none") for value in ODD]
    assert shown["value"][[1, 4, 11]].tolist() == [-1, 0.5, 1]
    assert shown["text"][[2, 9, 16]].tolist() == [str(2**53 + 1), "NaN", "nul\0"]
    assert cells(store, "c19")[-1] == [1, len(ODD) - 1, str(len(ODD) - 1), 19]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.text() | st.integers() | st.none(), max_size=20))
def test_bytes_are_those_of_pythons_own_json_as_in_earlier_releases(values):
    content = {"columns": ["v"], "data": [[value] for value in values]}
    assert Table({"v": values}).read() == json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode()


def test_ids_are_a_column_a_named_column_or_the_place(store, log):
    tables = {
        "a": Table({"id": [7.0, "x", None], "v": [1, 2, 3]}),
        "b": Table({"q": ["u"], "id": [0], "v": [4]}, id="q"),
    }
    log("a", [tables | {"c": Table([[5], [6]], ["v"])}])
    found = store.sql("SELECT coalesce(id, '-') AS id FROM table_cells WHERE column_name = 'v' ORDER BY value")
    assert found["id"].tolist() == ["7", "x", "-", "u", "0", "1"]
    with pytest.raises(InvalidValueError, match="no column 'qid'"):
        Table([{"q": 1}], id="qid")


def test_rich_cells_are_contents_that_tables_share_and_deleting_frees(store, log):
    Path("f.txt").write_text("file")
    pictures = [Image(np.full((2, 2), level, np.uint8), caption=str(level)) for level in range(3)]
    log("a", [{"t": Table({"i": pictures[:2], "more": [[pictures[0]], File("f.txt", copy=False)]})}])
    log("b", [{"t": Table({"i": pictures[1:]}), "alone": pictures[1]}])
    assert count(store, "contents") == 3
    assert [one.read() for one in store.table("t", "a")["i"]] == [one.read() for one in pictures[:2]]
    assert store.table("t", "a")["more"][1].read() == b"file"
    store.delete("b")
    assert set(store.sql("SELECT sha256 FROM contents")["sha256"]) == {one.sha256 for one in pictures[:2]}
    assert store.check() == [] and store.table("t")["i"][1].caption == "1"
    store.delete("a")
    assert [count(store, table.name) for table in layout.EVERY_TABLE] == [0] * 7 and not count(store, "contents")


def test_added_rows_join_their_steps_table_or_go_on_from_the_latest(store, logger):
    with logger() as log:
        for step in (1, 2):
            log.add_rows("at", numbered([0, 1], v=step), step)
            log.add_rows("at", {"id": 2, "v": step, "new": "x"}, step=step)
            log.log({"loss": 1}, step)
            log.add_rows("on", pd.DataFrame({"v": [step, step]}))
        log.add_rows("on", iter([[3]]), columns=["v"]), log.add_rows("on", [])
    assert store.table("at")[["step", "id", "v"]].values.tolist() == [[2, 0, 2], [2, 1, 2], [2, 2, 2]]
    assert store.table("at", step=1)["new"].isna().tolist() == [True, True, False]
    assert len(store.table("at", step="all")) == 6
    assert store.table("on")[["step", "v"]].values.tolist() == [[1, 1], [1, 1], [2, 2], [2, 2], [2, 3]]
    assert store.table("on", step="all").equals(store.table("on")) and len(store.table("on", step=1)) == 2
    assert [row[:3] for row in cells(store, "v", "AND key = 'on'")][1:3] == [[1, 1, "1"], [2, 2, "2"]]
    assert len(store.progress()) == 2 and count(store, "_rs_sheet") == 5
    with pytest.raises(NotFoundError, match=r"at step 5. Its steps are 1 and 2"):
        store.table("at", step=5)


def test_a_table_logged_again_stores_only_its_new_rows_and_each_step_keeps_its_own(store, log):
    log("a", [{"t": Table([[id, f"text {id}"] for id in range(size)], ["id", "text"])} for size in (0, 2, 5, 5, 9)])
    log("b", [{"t": Table(numbered(range(2)))}])
    assert store.table("t", "a", "all").groupby("step").size().to_dict() == {2: 2, 3: 5, 4: 5, 5: 9}
    assert (count(store, "_rs_sheet_row"), count(store, "_rs_text"), store.check()) == (9, 9, [])
    assert list(store.table("t", "a", 1).columns) == ["trial", "step", "id", "text"]
    store.delete("a")
    assert (count(store, "_rs_sheet_row"), count(store, "_rs_text"), store.check()) == (2, 2, [])


def test_of_two_tables_at_one_step_the_later_counts(store, logger):
    with logger() as log:
        for value in (1, 2):
            log.log({"t": Table(numbered(range(2), v=value))}, step=5)
    assert store.table("t")["v"].tolist() == [2, 2] == [row[-1] for row in cells(store, "v")]
    store.add_result("a", {"t": Table(numbered([0], v=3))}, step=5)
    assert store.table("t", step="all")["v"].tolist() == [3]


@pytest.mark.parametrize("step", [None, 3])
def test_an_evaluation_that_runs_again_replaces_the_ids_that_it_repeats(store, logger, step):
    killed = logger()
    killed.add_rows("t", numbered(range(4), v=1), step), killed.add_rows("places", {"v": 1}, step)
    crash(killed)
    with logger() as again:
        again.add_rows("t", numbered([1, 3, 3, 4], v=2), step), again.add_rows("places", {"v": 2}, step)
    expected = [[0, 1], [2, 1], [1, 2], [3, 2], [3, 2], [4, 2]]
    assert store.table("t")[["id", "v"]].values.tolist() == expected
    assert [[int(id), value] for *_, id, value in cells(store, "v", "AND key = 't'")] == expected
    assert store.table("places")["v"].tolist() == [1, 2]
    assert store.table("t", where="v = 1")["id"].tolist() == [0, 2]


def test_ranks_and_workers_add_to_one_table(store, logger, monkeypatch):
    ranks = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        ranks.append(logger())
    for rank, log in enumerate(ranks):
        log.add_rows("t", numbered([0, 10 + rank]), step=1), log.close()
    assert sorted(store.table("t")["id"]) == [0, 0, 10, 11]


@pytest.mark.parametrize("options", [{"resume_from": 1}, {}])
def test_a_resume_supersedes_the_rows_of_later_steps(store, logger, options):
    def train(log, steps, value):
        for step in steps:
            log.log({"loss": 1, "whole": Table({"v": [value]})}, step)
            log.add_rows("at", {"v": value}, step), log.add_rows("on", {"v": value})

    train(first := logger(), [1, 2, 3], 1)
    crash(first)
    with logger(**options) as second:
        train(second, [2], 2)
    for key in ("whole", "at", "on"):
        assert store.table(key, step="all")[["step", "v"]].values.tolist() == [[1, 1], [2, 2]]
    assert cells(store, "v", "AND key = 'on'") == [[1, 0, "0", 1], [2, 1, "1", 2]]


@pytest.mark.filterwarnings("ignore:.*a-2")
def test_a_rerun_takes_its_rows_to_its_own_trial(store, logger):
    for value in (1, 2):
        with logger() as log:
            log.add_rows("t", numbered(range(2), v=value)), log.flush(), log.log({"acc": value})
    assert store.table("t")[["trial", "step", "v"]].values.tolist() == [["a", 0, 1]] * 2 + [["a-2", 0, 2]] * 2


@pytest.mark.posix
@pytest.mark.parametrize("offline", [False, True])
def test_rows_outlive_a_kill_and_come_along_in_a_merge_a_backup_and_a_move(store, url, new_url, offline):
    script = f"""
        from resultstore import Image, Table
        log = SQLLogger(store=sys.argv[1], experiment="exp", trial="a", offline={offline})
        log.log({{"whole": Table({{"i": [Image([[0, 255]])]}})}})
        for id in range(50):
            log.add_rows("t", [{{"id": id, "text": str(id)}}])
        os.kill(os.getpid(), 9)
    """
    run_forked(script, url)
    Store.sync(url)
    with Store.create(new_url()) as other:
        other.merge(store), other.merge(store), other.move("a", "moved")
        for copy in (
            store,
            other,
            *(Store(store.backup(f"{n}.db", **how)) for n, how in enumerate([{}, {"experiment": "exp"}])),
        ):
            assert copy.table("t")["id"].tolist() == list(range(50))
            assert copy.table("whole")["i"][0].load().size == (2, 1)
            assert (count(copy, "table_cells"), copy.check()) == (101, [])


@pytest.mark.parametrize("way", ["log", "add_rows", "add_result", "offline"])
def test_a_large_table_goes_in_small_transactions_and_leaves_no_file(store, url, new_url, logger, small_limits, way):
    rows = numbered(range(1500), note="é],[")
    table = Table(rows)
    with logger(offline=way == "offline") as log:
        log.log({"x": 1} if way in ("add_rows", "add_result") else {"t": table})
        if way == "add_rows":
            log.add_rows("t", table)
        log.log({"x": 2})
    Store.sync(url)
    if way == "add_result":
        store.add_result("a", {"t": table})
    assert table.is_large and store.table("t").drop(columns=["trial", "step"]).to_dict("records") == rows
    assert not store.files_folder.exists() and not list(Path().rglob("*.file")) and store.check() == []
    with Store.create(new_url()) as other:
        other.merge(store)
        assert hashlib.sha256(other.read_attachment(table.sha256)).hexdigest() == table.sha256


def test_half_stored_rows_are_unseen_hold_no_logger_up_and_survive_a_delete(
    store, log, logger, small_limits, monkeypatch
):
    log("doomed", [{"x": 1}])
    store_some, is_stuck = writing.store, [True]

    def stuck_halfway(conn, wanted):
        has_begun = conn.exec_driver_sql("SELECT 1 FROM _rs_table").first()
        return list(wanted) if is_stuck and has_begun else store_some(conn, wanted)

    monkeypatch.setattr(writing, "store", stuck_halfway)
    large, other = logger("large"), logger("other")
    try:
        large.log({"t": Table(numbered(range(1500)))})
        other.log({"x": 1}), other.flush()
        assert len(store.progress("other")) == 1
        wait_until(lambda: count(store, "_rs_sheet_row"))
        assert count(store, "_rs_sheet_row") < 1500 and not count(store, "table_cells")
        store.delete("doomed")
    finally:
        is_stuck.clear()
    large.flush()
    assert store.table("t")["id"].tolist() == list(range(1500)) and store.check() == []


def test_texts_are_found_in_every_stretch(store, log, monkeypatch):
    monkeypatch.setattr(layout, "STRETCH_BITS", 2)
    log("a", [{"t": Table({"text": ["x", "y"] * 6})}])
    assert (count(store, "_rs_text"), len(store.table("t", where="text = 'y'"))) == (6, 6)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "damage",
    ["UPDATE _rs_sheet_row SET v0 = 9", "DELETE FROM _rs_text", "DELETE FROM _rs_sheet_chunk", "DELETE FROM _rs_table"],
)
def test_check_finds_changed_rows(store, log, url, damage):
    log("a", [{"t": Table(numbered(range(2)))}])
    with closing(sqlite3.connect(url)) as conn, conn:
        conn.execute(damage)
    assert store.check() == ["Trial 'a' of 'exp': the rows of 't' at step 1 have changed. Restore a backup."]


def test_what_only_claims_to_be_a_table_is_kept_as_it_is(store, log, small_limits):
    broken = [b"not JSON", Table(numbered(range(500))).read()[:-30] + b"x" * 30, b'{"columns":["a"],"data":[[1,2]]}']
    log("a", [{"t": attachments.Attachment("table", "application/json", data), "x": 1} for data in broken])
    assert [result["t"].read() for result in store.results("a")] == broken


def test_limits_are_stated():
    with pytest.raises(LimitError, match="10,000,001 rows is past the limit of 10,000,000"):
        Table(pd.DataFrame(index=range(10**7 + 1)))
    with pytest.raises(LimitError, match=r"A table's cell takes .* past the limit of 32 MiB"):
        Table([["x" * (2**25 + 1)]])


def test_wide_view_has_each_column_whatever_its_place_type_or_name(store, log, url):
    many = {f"c{at}": [at] for at in range(17)}
    log("a", [{"s/x": Table({"id": [1], "ok": [True], "step": [7], "mixed": [2], **many, 'q"': ["it's"]})}])
    log("b", [{"s/x": Table({"OK": [0.5], "mixed": ["two"], "ok": [False], "c16": [-1], "id": ["1"]})}])
    assert "s/x_table" in cli("views", "--table", "s/*", "--store", url).stdout
    found = store.sql('SELECT trial, id, "table/step", CAST(mixed AS text), c16, "q""" FROM "s/x_table" ORDER BY trial')
    assert found.fillna({"table/step": 0, 'q"': ""}).values.tolist() == [
        ["a", "1", 7, "2", 16, "it's"],
        ["b", "1", 0, "two", -1, ""],
    ]
    assert store.sql(
        'SELECT b.trial FROM "s/x_table" a JOIN "s/x_table" b USING (id) WHERE a.ok AND NOT b.ok'
    ).values == ["b"]
    log("c", [{"s/x": Table({"later": [3]})}])
    store.create_views()
    assert store.sql('SELECT sum(later) AS n FROM "s/x_table"')["n"][0] == 3 and store.check() == []


@pytest.mark.sqlite_only
def test_sqlite_joins_two_trials_cells_by_an_index(store, log, url):
    log("a", [{"t": Table(numbered([0]))}])
    for view in ("table_cells", store.create_table_views("t")["t"]):
        plan = store.sql(f"EXPLAIN QUERY PLAN SELECT * FROM {view} a JOIN {view} b USING (id) WHERE a.trial = 'a'")
        assert plan["detail"].str.contains(r" [ab] USING AUTOMATIC.*id=").any()


@pytest.mark.parametrize("seed", range(3))
def test_the_view_and_table_agree_on_any_history(store, logger, seed):
    chance = random.Random(seed)
    for launch in range(4):
        log = logger(if_exists="append", resume_from=chance.choice([None, 2]) if launch else None)
        for _ in range(8):
            rows = numbered(chance.sample(range(6), 2), v=chance.random())
            step, way = chance.randrange(5), chance.randrange(4)
            log.log({"t": Table(rows)} if way == 0 else {"x": 1}, step)
            log.add_rows("t", rows, step if way == 1 else None) if way else None
        log.close()
    listed = store.table("t", step="all")[["step", "id", "v"]].values.tolist()
    assert listed == [[step, int(id), value] for step, _, id, value in cells(store, "v")] and len(listed) > 4


def test_wandbs_incremental_table_appends_also_within_a_step_and_after_a_resume(store, url, monkeypatch):
    monkeypatch.setenv("RESULTSTORE_URL", url)
    for start in (0, 3):
        with wandb.init(project="p", id="a", resume="allow") as run:
            table = wandb.Table(["n"], log_mode="INCREMENTAL")
            for n in range(start, start + 3):
                table.add_data(n)
                run.log({"t": table}, commit=n != 1)
    assert store.table("t")[["step", "n"]].values.tolist() == [[0, 0], [1, 1], [1, 2], [2, 3], [3, 4], [4, 5]]
    assert [len(result["t"].load()) for result in store.results("a")] == [1, 2, 1, 1, 1]


@pytest.mark.sqlite_only
def test_unified_logger_passes_rows_on():
    with UnifiedLogger({}, "runs/a") as log:
        log.add_rows("t", iter(numbered([3])))
        log.add_rows("u", {"q": 10}, id="q"), log.add_rows("u", {"q": 11})
    assert Store("runs").sql("SELECT id FROM table_cells WHERE key = 'u' ORDER BY id")["id"].tolist() == ["10", "11"]
    assert Store("runs").table("t")["id"].tolist() == [3]


@pytest.mark.slow
def test_an_earlier_releases_tables_are_read_at_once_and_become_rows(url, previous_release):
    script = """
        from resultstore import Image, Store, Table
        with SQLLogger(store=sys.argv[1], experiment="exp", trial=sys.argv[2]) as log:
            for size in (2, 3):
                rows = [[n, n < int(sys.argv[3]), Image([[n]])] for n in range(size)]
                log.on_result({"t": Table(rows, ["id", "ok", "i"])})
    """
    run_python(script, url, "old", 1, env=previous_release, check=True)
    with Store(url) as store:
        before = "://" in url or os.path.getmtime(url)
        assert store.table("t", where="not ok and trial like 'o%'", order_by="id")["i"][1].load().getpixel((0, 0)) == 2
        assert before == ("://" in url or os.path.getmtime(url))
        with SQLLogger(store=url, experiment="exp", trial="new") as log:
            log.add_rows("t", [{"id": n, "ok": True, "i": Image([[n + 9]])} for n in range(3)])
        assert store.compare_examples("new", "old", "t", "ok").only_a == 2
        if "://" in url:
            Store.upgrade(url).close()
        assert len(cells(store, "ok")) == 8 and store.check() == []
        run_python(script, url, "later", 3, env=previous_release, check=True)
        assert store.compare_examples("later", "old", "t", "ok").only_a == 2
        store.tag("later", {"x": "y"})
        assert len(cells(store, "ok")) == 13 and store.check() == []
        # That release knows nothing of the images in rows, and must not delete them as unused.
        run_python("from resultstore import Store; Store(sys.argv[1]).delete('later')", url, env=previous_release)
        assert store.table("t", "new")["i"][0].load().getpixel((0, 0)) == 9


def test_a_large_tables_file_stays_until_its_own_event_is_stored(store, log, logger, small_limits, monkeypatch):
    table, store_some, is_stuck = Table(numbered(range(1500))), writing.store, [True]
    log("a", [{"t": table}])
    monkeypatch.setattr(writing, "store", lambda conn, wanted: list(wanted) if is_stuck else store_some(conn, wanted))
    late, other = logger("b"), logger("other")
    try:
        late.log({"first": Table(numbered(range(2000, 4000)))}), late.log({"t": table})
        other.flush(), other.flush(), store.delete("a")
    finally:
        is_stuck.clear()
    late.flush()
    wait_until(lambda: not list(Path().rglob("*.file")))
    assert len(store.table("t")) == 1500 and store.check() == []


def test_a_columns_type_is_that_of_the_chosen_tables_alone(store, logger):
    with logger() as log:
        log.add_rows("t", {"v": [9, 10, 100, 2]}, 1), log.add_rows("t", {"v": ["n/a", 10, 0.1 + 0.2, "10"]}, 2)
    assert store.table("t", step=1, order_by="v")["v"].tolist() == [2, 9, 10, 100]
    assert store.table("t", order_by="v")["v"].tolist() == [0.1 + 0.2, 10, "10", "n/a"]


def test_added_rows_keep_their_id_column_and_spread_single_values(store, logger):
    with logger() as log:
        log.add_rows("t", {"q": [10, 11], "id": [0, 1], "model": "x"}, id="q")
        log.add_rows("e", {"id": 1}), log.add_rows("e", [{}]), log.add_rows("e", {"id": 2})
        log.add_rows("u", {"q": 12, "v": [1, 2]}, id="q"), log.add_rows("u", {"q": 13, "v": []})
        with pytest.raises(InvalidValueError, match="has its columns and its id already"):
            log.add_rows("t", Table({"q": [1]}), id="q")
    assert store.table("u", where="id = 13")["q"].tolist() == [13] == store.table("u", where={"id": "13"})["q"].tolist()
    assert store.table("e", where="row > 0")["id"].isna().tolist() == [True, False]
    store.create_table_views("t")
    found = store.sql("SELECT id, \"table/id\", model FROM t_table WHERE id IN ('10', '11') ORDER BY id")
    assert found.values.tolist() == [["10", 0, "x"], ["11", 1, "x"]]
