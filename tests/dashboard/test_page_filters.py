"""The page filters and ranks its trials, in Chromium, on both databases."""

import pytest

from tests.dashboard.browsing import button, checkbox, column, expect, from_menu, names, submit

pytestmark = pytest.mark.browser


def test_tag_with_no_value_is_shown_and_found_by_its_name(served, log, visit):
    log("a", [{"loss": 1}], tags={"baseline": ""})
    log("b", [{"loss": 2}])
    page = visit(served.url, "filter=baseline")
    expect(column(page, "tags")).to_have_text(["baseline"])
    expect(page.locator(".summary")).to_contain_text("1 of 2")


def test_box_takes_a_condition_and_offers_the_meanings_of_an_ambiguous_name(log, served, visit):
    for index, name in enumerate("abc"):
        log(name, [{"loss": index, "rank": 1, "acc": index / 4}], {"rank": index, "lr": 0.1 * index})
    page = visit(served.url, "metric=loss")
    box = page.get_by_label("Filter trials")
    box.fill("lr > 0 and (acc < 0.3 or acc > 9)")
    expect(names(page)).to_have_text(["b"])
    expect(page.locator("aside thead")).to_contain_text("acc")
    box.fill("rank = 2")
    expect(names(page)).to_have_count(0)
    page.get_by_role("button", name="config/rank = 2").click()
    expect(names(page)).to_have_text(["c"])
    box.fill("ac")
    expect(page.locator("datalist option").first).to_have_attribute("value", "acc ")
    box.fill("")
    expect(names(page)).to_have_count(3)


def test_scope_stays_when_the_metric_changes(log, served, visit):
    log("a", [{"loss": loss, "acc": loss, "energy": 1} for loss in (1, 3, 2)])
    page = visit(served.url, "metric=loss&scope=best")
    for metric, score in ("energy", "1"), ("acc", "3"):
        page.get_by_label("Rank by").select_option(metric)
        expect(page.locator("aside td.score")).to_have_text([score])
    expect(page.get_by_label("Score")).to_have_value("best")


def test_columns_filter_by_values_and_by_range_together_with_the_box(store, served, sweep, visit):
    page = visit(served.url, "screen=trials")
    from_menu(page, "Options for the column lr", "Filter…")
    checkbox(page, "0.01").check()
    checkbox(page, "1").check()
    submit(page, "Filter")
    from_menu(page, "Options for the column test/acc (last)", "Filter…")
    page.get_by_role("dialog").get_by_label("From").fill("0.485")
    submit(page, "Filter")
    page.get_by_label("Filter trials").fill("depth = 10")
    passing = store.top("val/loss", "min", scope="last", where="depth = 10 and (lr = 0.01 or lr = 1) and seed < 2")
    expect(names(page)).to_have_text(passing["trial"].tolist())
    expect(page.locator(".summary")).to_contain_text("4 of 24")
    button(page, "Remove lr: 0.01, 1").click()
    expect(names(page)).to_have_count(8)
