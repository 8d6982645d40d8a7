"""The Tables screen's routes, checked against pandas."""

import base64
import io
import json
import math
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from resultstore import File, Image, Table
from resultstore.admin.open_store import OpenStore
from resultstore.dashboard.routes import tables
from resultstore.dashboard.tables import pages as table_pages, report as table_report
from resultstore.query import trial_list
from resultstore.query.tables import cache, joined
from resultstore.storage.tables import layout
from tests.support import crash, wait_until

WORDS = ["Äpfel", "pear", "Straße", "plum pie", "100%", "zebra"]


def generated(seed, ids):
    """`prompt` and `label` follow from the id, and the other columns from the seed."""
    random, count = np.random.default_rng(seed), len(ids)
    loss = random.normal(size=count).round(1)
    return pd.DataFrame(
        {
            "id": ids,
            "prompt": [f"Say {WORDS[id % 6]} {id * 7}" for id in ids],
            "label": [id % 4 for id in ids],
            "guess": random.integers(0, 4, count),
            "answer": pd.Series(random.choice([*WORDS, None], count), dtype=object),
            "loss": np.where(random.random(count) < 0.1, np.nan, loss),
            "correct": random.random(count) < 0.6,
        }
    )


@pytest.fixture
def ask(api):
    """Sides are trials' names, or pairs of a name and a step."""

    def post(*sides, route="table_rows", key="t", status=200, **asked):
        trials = api.get("trials").json()["trials"]
        ids = dict(zip(trials["name"], trials["id"], strict=True))
        sides = [(ids[side], None) if type(side) is str else (ids[side[0]], side[1]) for side in sides]
        answer = api.post(f"../page/{route}", json={"key": key, "sides": sides, **asked})
        assert answer.status_code == status, answer.text
        return answer.text if route == "table_file" and status == 200 else answer.json()

    return post


@pytest.fixture
def pair(logger, monkeypatch):
    """Two trials' frames, which share most ids, in different orders."""
    monkeypatch.setattr(layout, "STRETCH_BITS", 8)
    order = np.random.default_rng(0).permutation(1500).tolist()
    frames = {"a": generated(1, list(range(1400))), "b": generated(2, [id for id in order if id >= 50])}
    for name, frame in frames.items():
        with logger(name, {"model": name}) as log:
            for start in range(0, len(frame), 500):
                log.add_rows("t", frame[start : start + 500])
    return frames


def column(page, id="id"):
    at = [one["id"] for one in page["columns"]].index(id)
    return [row[at] for row in page["rows"]]


def every_id(ask, *sides, **asked):
    page = ask(*sides, count=500, **asked)
    later = (ask(*sides, count=500, first=first, **asked) for first in range(500, page["count"], 500))
    return [id for one in (page, *later) for id in column(one)]


def merged(pair):
    order = list(dict.fromkeys([*pair["a"]["id"], *pair["b"]["id"]]))
    a, b = (pair[name].set_index("id").reindex(order).astype({"correct": float}) for name in "ab")
    return a, b


def report(url, wanted=None):
    store = OpenStore(url)
    try:
        with store.snapshot(masked=True) as now:
            rows = sorted(trial_list.listed(now.select()), key=lambda row: row.name)
            return json.loads(json.dumps(table_report.report_tables(now.select(), rows, wanted), allow_nan=False))
    finally:
        store.database.close()


def test_sorting_is_stable_with_gaps_last_at_any_offset(store, pair, ask):
    for name in ("loss", "correct", "answer", "prompt"):
        for descending in (False, True):
            expected = pair["b"].sort_values(name, ascending=not descending, kind="stable")["id"].tolist()
            assert every_id(ask, "b", sort=f"*:{name}", descending=descending) == expected
    assert ask("b", sort="*:loss", first=10**30)["rows"] == []


def test_conditions_choose_the_rows_that_pandas_does(store, pair, ask):
    a = pair["a"]
    for where, passes in {
        "loss > 0.5": a.loss > 0.5,
        "not loss >= 0.5": a.loss < 0.5,
        "loss between -0.1 and 0.3 or not correct": a.loss.between(-0.1, 0.3) | ~a.correct,
        "loss in (0, 0.1) and correct = true": a.loss.isin([0, 0.1]) & a.correct,
        "loss > 0 and abs(loss) < 1": (a.loss > 0) & (a.loss < 1),
        "loss is null": a.loss.isna(),
        "label != guess": a.label != a.guess,
        "answer = pear": a.answer == "pear",
        "answer like 'p%'": a.answer.isin(["pear", "plum pie"]),
        "prompt = 'Say pear 7' or row = 9": a.id.isin([1, 9]),
        f"id in {tuple(range(5, 21))} and model = 'a'": a.id.between(5, 20),
    }.items():
        expected = a[passes].sort_values("loss", kind="stable")["id"].tolist()
        assert every_id(ask, "a", where=where, sort="*:loss") == expected, where


def test_search_needs_every_word_in_any_case_and_finds_a_number_as_an_id(store, pair, ask):
    a = pair["a"]
    text = (a.prompt + "\n" + a.answer.fillna("")).map(str.casefold)
    for search, words in {
        "äPFEL zebra": ["äpfel", "zebra"],
        "STRASSE": ["strasse"],
        "%": ["%"],
        '"m p"': ["m p"],
    }.items():
        assert every_id(ask, "a", search=search) == a.id[[all(one in t for one in words) for t in text]].tolist()
    assert every_id(ask, "a", search="1234") == a.id[text.str.contains("1234") | (a.id == 1234)].tolist()


def test_join_is_that_of_pandas_and_shows_agreeing_columns_once(store, pair, ask):
    a, b = merged(pair)
    page = ask("a", "b", first=1300, count=500)
    assert [one["id"] for one in page["columns"]] == [
        *("id", "0:correct", "1:correct", "difference", "*:prompt", "*:label"),
        *("0:guess", "1:guess", "0:answer", "1:answer", "0:loss", "1:loss"),
    ]
    assert (page["total"], page["score"], page["scores"]) == (1500, "correct", ["correct", "loss", "guess", "label"])
    assert page["notes"] == ["a lacks 100 of the 1,500 rows.", "b lacks 50 of the 1,500 rows."]
    assert column(page, "*:prompt") == b.prompt[1300:].tolist()
    assert column(page, "0:guess") == [*a.guess[1300:1400], *[None] * 100]
    change = b.correct - a.correct
    for only, passes in {"differing": change.abs() > 0, "higher": change > 0, "lower": change < 0}.items():
        assert every_id(ask, "a", "b", only=only) == a.index[passes].tolist()
    assert every_id(ask, "a", "b", where="loss > 1") == a.index[(a.loss > 1) | (b.loss > 1)].tolist()
    has = a.answer.eq("zebra") | b.answer.eq("zebra") | (a.index % 6 == 5)
    assert every_id(ask, "a", "b", search="zebra") == a.index[has].tolist()
    assert every_id(ask, "a", "b", sort="difference") == change.sort_values(kind="stable").index.tolist()
    assert every_id(ask, "a", "b", sort="1:answer") == b.answer.sort_values(kind="stable").index.tolist()


def test_one_late_disagreement_splits_a_column(store, log, ask):
    for name, last in {"a": "x", "b": "x", "c": "y"}.items():
        log(name, [{"t": Table({"text": ["same"] * 999 + [last], "list": [[1]] * 1000})}])
    page = ask("a", "b", "c", only="differing")
    assert [one["id"] for one in page["columns"]] == ["id", "0:text", "1:text", "2:text", "*:list"]
    assert page["rows"] == [[999, "x", "x", "y", "[1]"]] and page["columns"][0]["name"] == "row"
    assert page["notes"] == ["Rows are paired by their place, for lack of ids in a, b and c."]


@pytest.mark.parametrize("seven", [7.0, "7"])
def test_repeated_and_empty_ids_lose_no_row(store, log, ask, seven):
    log("a", [{"t": Table({"id": [7, 1, 7, None, None], "v": [1, 2, 3, 4, 5]})}])
    log("b", [{"t": Table({"doc": [seven, None, seven, seven], "v": [6, 7, 8, 9]}, id="doc")}])
    assert [row[:3] for row in ask("a", "b")["rows"]] == [
        *([7, 1, 6], [1, 2, None], [7, 3, 8], [None, 4, None], [None, 5, None]),
        *([None, None, 7], [seven, None, 9]),
    ]


def test_condition_may_name_what_only_one_side_has(store, log, ask):
    log("a", [{"t": Table({"id": [1, 2, 3], "v": [1, 0, 0], "s": ["x", "x", "x"]})}])
    log("b", [{"t": Table({"id": [1, 2, 3], "w": [0, 1, 0], "s": ["x", "x", "y"]})}])
    assert every_id(ask, "a", "b", where="v > 0 or w > 0") == [1, 2]
    assert every_id(ask, "a", "b", where="s = y") == [3]


def test_bad_and_slow_conditions_are_refused_in_a_researchers_words(store, pair, ask, monkeypatch):
    assert "Closest: 'loss'" in ask("a", "b", where="los > 1", status=400)["error"]
    assert "never text" in ask("a", where="loss = 'x'", status=400)["error"]
    assert "syntax error" in ask("a", where="loss > > 1", status=400)["error"]
    assert "No table 'u'" in ask("a", key="u", status=404)["error"]
    monkeypatch.setattr(table_pages, "SQL_SECONDS", 0.05)
    endless = "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n) > 0"
    assert "was stopped" in ask("a", where=endless, status=400)["error"]


def test_every_kind_of_cell_is_shown_sorted_and_searched(store, log, ask):
    values = ["b", math.nan, 2**60, None, True, {"é": [1]}, "\ud800 nul\0", -0.5, "x" * 30_000, math.inf]
    log("a", [{"t": Table({"v": values})}])
    shown = column(ask("a", whole=True), "*:v")
    assert shown[:8] == ["b", "NaN", str(2**60), None, "True", '{"é": [1]}', "\\ud800 nul\\x00", -0.5]
    assert shown[8] == values[8] and len(column(ask("a"), "*:v")[8]) == 1500
    assert every_id(ask, "a", sort="*:v") == [7, 4, 2, 9, 0, 8, 5, 6, 1, 3]
    assert every_id(ask, "a", sort="*:v", descending=True) == [9, 2, 4, 7, 6, 5, 8, 0, 1, 3]
    assert [every_id(ask, "a", search=word) for word in ("É", "nul", "nan")] == [[5], [6], []]


def test_step_means_the_table_as_it_was_then(store, logger, ask):
    with logger() as log:
        log.log({"t": Table({"id": [1, 2], "v": [0, 0]})}, 10)
        log.log({"t": Table({"id": [1, 2], "v": [0, 1]})}, 20)
        log.log({"t": Table([], ["id", "v"])}, 30)
    page = ask(("a", 15), ("a", 29))
    assert [(one["step"], one["steps"]) for one in page["sides"]] == [(10, [10, 20, 30]), (20, [10, 20, 30])]
    assert page["rows"] == [[1, 0, 0, 0], [2, 0, 1, 1]]
    assert "a at step 20" in ask(("a", 15), ("a", 29), route="table_verdicts")[0]["lines"][0]
    early = ask(("a", 5), where="v > 0", search="1", sort="id")
    assert (early["rows"], early["notes"]) == ([], ["a has no table 't' before step 10."])
    for empty in (("a", 5), "a"):
        assert every_id(ask, empty, ("a", 20), where="v > 0", search="2", sort="1:v") == [2]
        assert ask(empty, ("a", 20), route="table_verdicts")[0]["problem"]
        assert len(ask(empty, route="table_file").splitlines()) == 1


def test_answers_follow_added_rows_relaunches_tags_and_deletions(store, logger, ask):
    def ids():
        return every_id(ask, "a", where="v > 0", search="x", sort="*:s")

    first = logger()
    first.add_rows("t", {"id": [1, 2], "v": [1, 0], "s": ["xc", "xb"]}), first.flush()
    assert ids() == [1]
    first.add_rows("t", {"id": 3, "v": 1, "s": "xa"}), first.flush()
    assert ids() == [3, 1]
    crash(first)
    with logger() as again:
        again.add_rows("t", {"id": [1, 2], "v": [0, 1], "s": ["xc", "xb"]})
    assert ids() == ids() == [3, 2]
    for tag, count in (("old", 0), ("new", 3)):
        store.tag("a", {"state": tag})
        assert ask("a", where="state = 'new'")["count"] == count
    store.delete("a")
    with logger() as other:
        other.add_rows("t", {"id": [8, 9], "v": [1, 1], "s": ["y", "x"]})
    assert ids() == [9]


def test_threads_get_right_answers_from_a_cache_that_is_too_small(store, pair, ask, monkeypatch):
    monkeypatch.setattr(cache.TableCache, "most_bytes", 30_000)
    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(lambda n: ask("a", where=f"guess = {n % 4}", search="say")["count"], range(8)))
    assert counts == pair["a"].guess.value_counts().sort_index().tolist() * 2


def test_rich_cells_have_contents_that_are_served(store, log, ask, api):
    images = [Image([[n]], caption=f"digit {n}") for n in range(3)]
    log("a", [{"t": Table({"i": [images[0], images[1:], {"image": images[0], "box": [1, 2]}]})}])
    one, two, mixed = (cell["items"] for cell in column(ask("a"), "*:i"))
    for item, image in zip(one + two, images, strict=True):
        assert api.get("content", params={"sha256": item["sha256"]}).content == image.read()
    assert mixed == [*one, {"step": None, "kind": "plain", "text": '{"image": "digit 0", "box": [1, 2]}'}]
    assert every_id(ask, "a", search="'digit 2'") == [1] and every_id(ask, "a", search="png") == []


@pytest.mark.sqlite_only
def test_table_that_has_only_its_json_brings_its_images_along(store, url, log, ask):
    table = Table({"id": [1, 2], "ok": [True, False], "i": [Image([[1]]), image := Image([[2]])]})
    log("a", [{"t": table}])
    with closing(sqlite3.connect(url)) as conn, conn:
        for name in ("_rs_table", "_rs_text_content", "_rs_content"):
            conn.execute(f"DELETE FROM {name}")
        conn.execute("INSERT INTO _rs_content (sha256, data) VALUES (?, ?)", (table.sha256, table.read()))
    ((item,),) = (cell["items"] for cell in column(ask("a", where="not ok", sort="*:i"), "*:i"))
    assert item["text"] == f"data:image/png;base64,{base64.b64encode(image.read()).decode()}"
    assert base64.b64decode(report(url)["contents"][image.sha256]) == image.read()


def test_verdict_is_that_of_compare_examples_and_names_no_python(store, pair, log, ask):
    expected = store.compare_examples("b", "a", "t", "loss")
    (found,) = ask("a", "b", route="table_verdicts", score="loss")
    assert [*found["lines"], *(f"- {note}" for note in found["notes"])] == expected.verdict.splitlines()
    log("c", [{"t": Table({"prompt": ["other"], "correct": [True]})}])
    problem = ask("a", "b", "c", route="table_verdicts")[1]["problem"]
    assert problem.endswith("Log the tables with a column named id.") and "Table(" not in problem


def test_file_has_all_rows_that_pass_in_the_order_shown(store, pair, log, ask, monkeypatch):
    monkeypatch.setattr(tables, "_CELLS_AT_ONCE", 500)
    asked = {"where": "guess > 0", "sort": "1:loss", "descending": True}
    saved = pd.read_csv(io.StringIO(ask("a", "b", route="table_file", columns=["1:loss", "id"], **asked)))
    assert list(saved) == ["loss (b)", "id"] and saved["id"].tolist() == every_id(ask, "a", "b", **asked)
    np.testing.assert_array_equal(saved["loss (b)"], merged(pair)[1].loss[saved["id"]])
    log("c", [{"t": Table({"v": [1 / 3, None], "s": ["=1+1", "x" * 9000]})}])
    assert ask("c", route="table_file") == f"row,v,s\n0,{1 / 3},'=1+1\n1,,{'x' * 9000}\n"


def test_report_has_first_rows_and_the_differing_ones_of_the_top_two(store, url, pair):
    made = report(url)
    assert [len(view["sides"]) for view in made["views"]] == [1, 1, 2]
    first, _, both = made["views"]
    a, b = merged(pair)
    assert column(first["page"]) == list(range(200)) and not any(first["differs"])
    assert column(both["page"]) == a.index[(a.correct - b.correct).abs() > 0][:200].tolist()
    assert (both["page"]["count"], both["page"]["total"], both["differs"]) == (200, 1500, [True] * 200)
    assert both["verdicts"][0]["lines"] and "Rows past the first 200." in made["notes"]
    assert report(url, ["other"])["views"] == []


def test_report_keeps_to_its_size_and_says_what_it_left_out(store, url, log, tmp_path, monkeypatch):
    monkeypatch.setattr(table_report, "_MOST_BYTES", 100_000)
    (path := tmp_path / "notes.txt").write_text("notes")
    noise = np.random.default_rng(0).integers(0, 255, (20, 80, 80), dtype=np.uint8)
    log("a", [{"i": Table({"i": [File(path), *map(Image, noise)]}), "s": Table({"s": ["x" * 6000] * 50})}])
    made = report(url)
    items = [cell["items"][0] for cell in column(made["views"][0]["page"], "*:i")]
    assert len(json.dumps(made)) < 101_000 and items[0]["path"] == "notes.txt"
    assert {item["sha256"] for item in items} == {*made["contents"], None}
    assert 0 < made["views"][1]["page"]["count"] < 50 and len(made["contents"]) > 2
    assert [note.split()[1] for note in made["notes"]] == ["past", "middle", "rich"]


def test_text_of_a_long_table_is_read_ahead_of_its_first_search_and_sort(log, ask, monkeypatch):
    frame = generated(0, range(60))
    log("a", [{"t": Table(frame)}])
    monkeypatch.setattr(tables, "_READ_AHEAD_FROM", 60)
    ask("a")
    wait_until(lambda: all(thread.name != "resultstore-ahead" for thread in threading.enumerate()))
    monkeypatch.delattr(joined, "column_texts")
    assert (
        ask("a", search="zebra", sort="*:answer")["count"]
        == frame.map(lambda one: "zebra" in str(one)).any(axis=1).sum()
    )
