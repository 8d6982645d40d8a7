"""The Compare screen, in Chromium: trials side by side, and the words of its controls."""

import re

import pytest

from tests.dashboard.browsing import button, checkbox, expect, from_menu

pytestmark = [pytest.mark.browser, pytest.mark.sqlite_only]

PYTHON = re.compile(r"\b(by|across|over|select|ignore|where|within|unfinished|mode|scope)(=|`)|\bselect\b|\bpass ")


@pytest.mark.parametrize("in_a_report", [False, True])
def test_selected_trials_come_first_with_every_metric_against_a_pinned_baseline(store, served, log, visit, in_a_report):
    keys = ["loss", "acc", *(f"m{number}" for number in range(10))]
    for scale, name in enumerate("abcd", 1):
        log(name, [dict.fromkeys(keys, scale)], {"lr": scale / 10, "data": "digits"})
    page = visit(store.report(metric="loss", mode="min") if in_a_report else served.url, "screen=trials&metric=loss")
    checkbox(page, "Select b").click()
    checkbox(page, "Select d").click()
    button(page, "Compare").click()
    table = page.get_by_role("table", name="Side by side")

    def row(name):
        return table.get_by_role("row").filter(has=page.get_by_role("rowheader", name=name, exact=True))

    expect(page.locator("main h2").first).to_contain_text("Side by side")
    expect(table.get_by_role("link")).to_have_text(["b", "d"])
    assert sorted(table.get_by_role("rowheader").all_text_contents()) == sorted(["lr", *keys])
    expect(row("lr").get_by_role("cell")).to_have_text(["0.2", "0.4"])
    expect(row("loss").get_by_title("worse")).to_have_text("+2")
    expect(row("acc").get_by_title("better")).to_have_text("+2")

    button(page, "Pin d as the baseline").click()
    expect(table.get_by_role("link")).to_have_text(["d", "b"])
    expect(row("loss").get_by_title("better")).to_have_text("−2")
    from_menu(page, "More for c", "Pin as the baseline")
    page.reload()
    page.get_by_label("Filter trials").fill("0.2")
    expect(table.get_by_role("link").first).to_have_text("c")
    expect(row("m9").locator("small").first).to_have_text("−1")


@pytest.mark.parametrize(
    ("state", "advice"),
    [
        ("select=none", "“choose on”"),
        ("over=none&select=none&ignore=config/lr", "“seed”"),
        ("by=config/task&across=config/task", "The method, the task and the seed"),
        ("by=config/method&where=running&unfinished=0", "“unfinished trials”"),
    ],
)
def test_advice_names_the_pages_controls_and_no_argument_of_python(served, study, logger, visit, state, advice):
    running = logger("running", {"lr": 0.1, "seed": 3, "task": "cats", "method": "adam"})
    running.on_result({"val/acc": 0.5, "test/acc": 0.5})
    running.flush()
    page = visit(served.url, f"screen=compare&metric=test/acc&{state}")
    expect(page.locator(".choices-bar label > span")).to_have_text(
        ["method", "task", "seed", "choose on", "report", "ignore"]
    )
    expect(page.locator(".study").first).to_contain_text(advice)
    expect(page.locator(".answer[aria-busy=false]")).to_have_count(2)
    assert not PYTHON.search(page.get_by_role("main").inner_text())
