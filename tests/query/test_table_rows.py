"""Choosing, sorting, printing and exporting the rows of logged tables."""

import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest

from resultstore import Table
from resultstore.errors import InvalidValueError, NotFoundError, QueryError
from tests.support import cli

FILLER = {f"c{at}": 0 for at in range(16)}


@pytest.fixture
def filled(store, log):
    """The second trial has the columns in another order, and in a second block."""
    rows = [
        {"id": 0, "subject": "math", "ok": True, "score": 0.5, "answer": "7", "step": 70},
        {"id": 1, "subject": "Law", "ok": False, "score": math.nan, "answer": 7, "step": 71},
        {"id": 2, "subject": "it's", "ok": False, "score": -2, "answer": None, "step": 72},
        {"id": 3, "subject": None, "ok": True, "score": math.inf, "answer": "=1+1\x1b[31m", "step": 73},
    ]
    log("a", [{"t": Table(rows)}], {"lr": 0.1, "model": "base"})
    log("b", [{"x": 1}, {"t": Table([FILLER | {"score": 0.25, "subject": "math", "id": 10, "ok": False}])}], {"lr": 1})
    return store


def test_filter_names_the_tables_columns_and_the_trials(filled):
    for where, ids in [
        ("ok", [0, 3]),
        ("not ok and score < 1", [2, 10]),
        ("ok = 0 and subject != 'math'", [1, 2]),
        ("subject = law", [1]),
        ("subject in ('it''s', math, 'none such')", [0, 2, 10]),
        ("subject like 'm%' and lr > 0.5", [10]),
        ("model = base and score between -2 and 0.5", [0, 2]),
        ("trial like 'b%' or score is null", [1, 10]),
        ("not archived and lr * 2 > 1", [10]),
        ("not c0 or (c3 and c4)", [10]),
        ("c1 between -1 and c2", [10]),
        ("answer = 7", [1]),
        ("answer = '7' or abs(score) = 2", [0, 2]),
        ("step = 2 or table/step = 72 or row = 3", [2, 3, 10]),
        ("score < 1e999 and length(subject) = 4 and status = TERMINATED", [0, 2, 10]),
        ("id in (select 1 union select 2)", [1, 2]),
        ({"subject": ["math", None], "lr": 0.1}, [0, 3]),
        ({"ok": 1, "step": 1}, [0, 3]),
        ({"score": math.nan}, [1]),
        ({"id": []}, []),
    ]:
        assert filled.table("t", where=where)["id"].tolist() == ids, where


def test_pages_are_sorted_with_empty_cells_last(filled):
    def ids(**options):
        return filled.table("t", **options)["id"].tolist()

    assert ids(order_by="score") == [2, 10, 0, 3, 1]
    assert ids(order_by="score", descending=True, limit=2, offset=1) == [0, 10]
    assert ids(order_by=["subject", "score"]) == [1, 2, 10, 0, 3]
    assert (ids(offset=3), ids(descending=True, limit=2), ids(limit=0)) == ([3, 10], [10, 3], [])
    assert list(filled.table("*", "a", columns=["score", "table/step"]).columns) == [
        "trial",
        "step",
        "key",
        "score",
        "table/step",
    ]


def test_mistakes_are_named(filled):
    for error, cause, options in [
        (NotFoundError, "No table 'tt' .* Closest: 't'", {"key": "tt"}),
        (NotFoundError, "No column 'scor' .* 'score'", {"columns": "scor"}),
        (NotFoundError, "No column 'scor' .* 'score'", {"order_by": "scor"}),
        (NotFoundError, "No column 'scor' .* 'score'", {"where": {"scor": 1}}),
        (QueryError, "No column 'scor' .* 'score'", {"where": "scor > 1"}),
        (QueryError, "'score' holds numbers .* never text", {"where": "score = 'high'"}),
        (QueryError, "No text 'maths'", {"where": "subject = maths"}),
        (QueryError, "one statement|read|syntax|commands", {"where": "ok); DELETE FROM _rs_text; --"}),
        (InvalidValueError, "step must be", {"step": "last"}),
        (InvalidValueError, "limit must be", {"limit": -1}),
    ]:
        with pytest.raises(error, match=cause):
            filled.table(**{"key": "t"} | options)


@pytest.mark.sqlite_only
def test_command_prints_and_exports_rows_as_text(filled, url, monkeypatch):
    def run(*arguments):
        return cli("table", "t", *arguments, "--store", url)

    printed = json.loads(run("--where", "not ok", "-c", "id,sub*", "--step", "1", "-f", "json").stdout)
    assert printed == [
        {"trial": "a", "step": 1, "id": 1, "subject": "Law"},
        {"trial": "a", "step": 1, "id": 2, "subject": "it's"},
    ]
    assert "\x1b" not in run().stdout and "'=1+1" in run("-f", "csv").stdout
    for name, read in {"t.csv": pd.read_csv, "t.json": pd.read_json}.items():
        assert run("-o", name, "--where", "ok or lr = 1").stdout.startswith("Wrote 3 rows")
        assert read(name)["id"].tolist() == [0, 3, 10]
    assert "'=1+1" in pd.read_csv("t.csv")["answer"][1]
    assert filled.export("t.jsonl", table="t", trial="b", metrics="score")[1:] == ("jsonl", 1, 1)
    monkeypatch.setenv("COLUMNS", "80")
    filled.add_result("a", {"t": Table({"n": range(60)})})
    assert "The first 50 rows" in run().stdout and "first" not in run("-n", "55").stdout
    assert "compare-examples a b t COLUMN" in " ".join(cli("diff", "a", "b", "--store", url).stdout.split())


def test_pages_of_a_long_table_are_those_of_pandas(store, logger):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(3000), "fine": rng.normal(size=3000), "tied": rng.integers(3, size=3000)})
    frame["rare"] = frame["fine"].where(frame["id"] % 1000 == 7)
    with logger() as log:
        for start in range(0, 3000, 700):
            log.log({"x": 1}), log.add_rows("t", frame[start : start + 700]), log.flush()
    for column, descending, where in itertools.product(frame.columns[1:], (False, True), (None, "tied == 1", "id < 9")):
        expected = (frame.query(where) if where else frame).sort_values(column, ascending=not descending, kind="stable")
        found = store.table("t", where=where, order_by=column, descending=descending, limit=2, offset=3)
        assert found["id"].tolist() == expected["id"][3:5].tolist(), (column, descending, where)
