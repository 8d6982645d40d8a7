"""The SQL screen's route: the user's text as it was typed, whole cells, and cancelling."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from resultstore.dashboard.routes import sql
from resultstore.query import usersql

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
SLOW = f"{ENDLESS} SELECT max(i) FROM n"
CANCELLED = (400, {"error": "The query was cancelled."})


@pytest.fixture
def run(api):
    return lambda query, **more: api.post("sql", json={"query": query, **more}).json()


@pytest.fixture
def patient(monkeypatch):
    """The time limit is beyond the client's, so that only we can have stopped a query."""
    monkeypatch.setitem(sql.LIMITS, "json", sql.LIMITS["json"]._replace(seconds=100))


def test_query_may_end_with_semicolons_and_comments(run):
    endings = ["; -- done", "; -- that's all", " -- it's; over", "; /* it's\ndone */", " /* ; */", ";;", "; -- a\n ;\n"]
    for query in [*(f"SELECT ';' AS \"a\"{ending}" for ending in endings), "-- it's\n; SELECT ';' AS \"a\""]:
        assert run(query) == {"columns": ["a"], "rows": [[";"]], "more": False}, query


def test_columns_keep_their_names_with_rows_and_without(run, api):
    assert run("SELECT 1 a, 2 a") == {"columns": ["a", "a"], "rows": [[1, 2]], "more": False}
    assert run('SELECT 1 "é", 2 "é" WHERE 1 = 0; -- none') == {"columns": ["é", "é"], "rows": [], "more": False}
    assert api.post("sql", json={"query": "SELECT 1 a, 2 a;", "format": "csv"}).text.split() == ["a,a", "1,2"]
    assert run("EXPLAIN SELECT 1")["rows"]


def test_error_speaks_only_of_what_was_typed(run):
    expected = {
        "": ["empty"],
        " ; -- nothing\n/* here */": ["empty"],
        "SELECT 1; SELECT 2": ["more than one statement"],
        "COMMIT; DELETE FROM _rs_trial": ["more than one statement", "this screen is read-only"],
        "DELETE FROM _rs_trial": ["this screen is read-only"],
        "WITH gone AS (SELECT 1) DELETE FROM _rs_trial": ["this screen is read-only"],
        "SELECT (1": ["incomplete input", "at end of input"],
        "SELECT 1)": ['near ")"'],
        "SELECT 1) AS a, (SELECT 2": ['near ")"'],
        "SELECT 'a": ['"\'a"'],
        'SELECT 1 a "b"': ['near ""b""'],
        "SELECT 1\0 + 1": ["null character"],
        "SELECT median(trial, 2, 3) OVER () FROM trials": ["median"],
        "COPY (SELECT 1) TO STDOUT": ['near "COPY"', "returns rows"],
        "SET jit = on": ['near "SET"', "returns rows"],
    }
    for query, choices in expected.items():
        error = run(query)["error"]
        assert any(choice in error for choice in choices), (query, error)
        assert not any(ours in error for ours in ("LIMIT", "AS query", "`b`", "percentile_cont", "add_result", "()."))
        assert run("SELECT 1")["rows"] == [[1]]


def test_syntax_error_names_its_line(run):
    assert "on line 1." in run("SELEC 1\nFROM trials")["error"]
    assert "on line 5." in run("-- FROM\nSELECT 'é\nFROM', median\n(1) FROM\nFROM trials\nLIMIT 1")["error"]
    assert "on line 2." in run("SELECT 1\n)")["error"]


def test_rows_beyond_the_limit_are_not_fetched(run, patient):
    for start in ("", "/* a */ ", "; "):
        found = run(f"{start}{ENDLESS} SELECT i FROM n")
        assert (len(found["rows"]), found["more"]) == (10_000, True)
    assert run(f"{ENDLESS} SELECT i FROM n LIMIT 10000")["more"] is False


def test_text_is_whole_and_the_answer_keeps_to_its_size(run, api, monkeypatch):
    text = "é line\n\tand more\n" * 5_000
    assert run(f"SELECT '{text}'")["rows"] == [[text]]
    monkeypatch.setitem(sql.LIMITS, "json", sql.LIMITS["json"]._replace(size=2**20))
    answer = api.post("sql", json={"query": f"{ENDLESS} SELECT '{text}' FROM n"})
    assert len(answer.content) <= 2**20 and answer.json()["more"] and answer.json()["rows"][-1] == [text]
    assert "first row is too large" in run(f"SELECT '{text * 20}' AS a")["error"]


@pytest.mark.parametrize("delay", [0, 0.2], ids=["while it runs", "just before it is sent"])
def test_cancel_stops_its_query_on_a_read_only_dashboard(store, patient, monkeypatch, delay):
    def query(*arguments, real=usersql.query, **options):
        started.set()
        time.sleep(delay)
        return real(*arguments, **options)

    def post(route, **body):
        answer = httpx.post(served.url.replace("/?", f"/api/{route}?"), json=body, trust_env=False, timeout=60)
        return answer.status_code, answer.json()

    started = threading.Event()
    monkeypatch.setattr(usersql, "query", query)
    with store.ui(0, read_only=True) as served, ThreadPoolExecutor() as pool:
        slow = pool.submit(post, "v1/sql", query=SLOW, ticket="slow")
        assert started.wait(60)
        assert post("page/cancel", ticket="another") == (200, {})
        if not delay:
            assert post("v1/sql", query="SELECT 1", ticket="quick")[0] == 200
        assert not slow.done()
        assert post("page/cancel", ticket="slow") == (200, {})
        assert slow.result() == CANCELLED
        assert post("v1/sql", query="SELECT 1")[1]["rows"] == [[1]]


def test_cancel_may_arrive_before_its_query_or_after_it(api, run, patient):
    api.post("../page/cancel", json={"ticket": "early"}).raise_for_status()
    assert run(SLOW, ticket="early") == run(SLOW, ticket="early", format="csv") == CANCELLED[1]
    assert run("SELECT 1", ticket="late")["rows"] == [[1]]
    api.post("../page/cancel", json={"ticket": "late"}).raise_for_status()
    assert run("SELECT 2", ticket="next")["rows"] == [[2]]
    assert api.post("../page/cancel", json={"ticket": "x" * 101}).status_code == 400
    assert api.get("../page/cancel", params={"ticket": "x"}).status_code == 405
