"""The SQL screen, in Chromium, on both databases."""

import pytest

from resultstore.dashboard.routes import sql
from tests.dashboard.browsing import button, chart, column, expect

pytestmark = pytest.mark.browser


def run(page, query):
    page.get_by_label("Query").fill(query)
    button(page, "Run").click()


@pytest.fixture
def page(served, log, visit):
    log("a", [{"loss": 1}])
    page = visit(served.url, "screen=sql")
    expect(column(page, "trial")).to_have_text(["a"])
    return page


def test_slow_query_is_cancelled_and_the_next_one_runs(page, monkeypatch):
    monkeypatch.setitem(sql.LIMITS, "json", sql.LIMITS["json"]._replace(seconds=100))
    run(page, "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n")
    button(page, "Cancel").click()
    expect(page.locator(".result").get_by_role("alert")).to_contain_text("cancelled")
    run(page, "SELECT 1 AS one; -- done")
    expect(column(page, "one")).to_have_text(["1"])
    expect(button(page, "Cancel")).to_be_hidden()


def test_syntax_error_quotes_only_what_was_typed(page):
    run(page, "SELECT trial\nFROM FROM trials")
    problem = page.locator(".result").get_by_role("alert")
    expect(problem).to_contain_text('near "FROM"')
    expect(problem).to_contain_text("line 2")
    assert "SELECT *" not in problem.text_content() and "LIMIT" not in problem.text_content()


def test_long_cell_opens_whole(page):
    text = " ".join(map(str, range(400)))
    run(page, f"SELECT '{text}' AS long")
    column(page, "long").click()
    expect(page.get_by_role("dialog").locator("dd")).to_have_text(text)


def test_query_shows_as_a_table_a_chart_and_csv(served, log, visit):
    log("a", [{"loss": 3}, {"loss": 2}])
    page = visit(served.url, "screen=sql")
    page.get_by_label("Query").fill("SELECT nothing FROM trials")
    page.get_by_role("button", name="Run").click()
    expect(page.locator(".result")).to_contain_text("refused")
    page.get_by_label("Query").fill("SELECT step, value FROM metrics ORDER BY step")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".result td.number")).to_have_text(["1", "3", "2", "2"])
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as CSV").click()
    assert download.value.path().read_text() == "step,value\n1,3.0\n2,2.0\n"
    page.get_by_role("button", name="Chart", exact=True).click()
    chart(page, "value")
