"""The open page follows the store, in Chromium, on both databases."""

import io
import math
import re

import pandas as pd
import pytest

from tests.dashboard.browsing import (
    HOSTILE,
    chart,
    column,
    drag,
    expect,
    names,
    saved,
)

pytestmark = pytest.mark.browser


def test_results_keys_and_trials_arrive_without_a_reload_and_keep_the_view(served, logger, log, visit):
    page = visit(served.url)
    expect(page.locator("main")).to_contain_text("No trials yet")
    assert "token" not in page.url
    a, b = logger("a"), logger("b")
    for step in range(1, 11):
        a.on_result({"loss": 1 / step})
        b.on_result({"loss": 2 / step})
    a.flush(), b.flush()
    expect(page.locator("aside td.score")).to_have_text(["0.1000", "0.2000"])
    page.get_by_role("checkbox", name="Show b").click()
    drag(page, chart(page, "loss").get_by_role("img"), (0.3, 0.5), (0.7, 0.5))
    expect(page).to_have_url(re.compile("zoom="))
    view = page.url

    a.on_result({"loss": 0.05, "val/acc": 0.5})
    log("c", [{"loss": 3}])
    expect(names(page)).to_have_count(3)
    chart(page, "val/acc")
    expect(page.get_by_role("checkbox", name="Show b")).not_to_be_checked()
    assert page.url == view
    page.get_by_role("button", name="Reset zoom").click()
    assert pd.read_csv(io.BytesIO(saved(page, "loss", "CSV"))).groupby("line").size().to_dict() == {"a": 11, "c": 1}


def test_live_list_is_the_list_after_a_reload_and_charts_ask_only_for_changed_lines(store, served, log, logger, visit):
    for number in range(8):
        log(f"t{number}", [{"loss": number if number != 1 else math.nan}], {"lr": number})
    page, sent = visit(served.url, "archived=1"), []
    chart(page, "loss")
    page.on("request", lambda request: request.url.endswith("/curves") and sent.append(request.post_data_json))
    one = logger("new", {"lr": 9})
    one.on_result({"loss": 2.5})
    expect(names(page)).to_have_text(["t0", "t2", "new", "t3", "t4", "t5", "t6", "t7", "t1"])
    store.archive("t3")
    store.delete("t7")
    expect(names(page)).to_have_count(8)
    store.rename("t4", "four")
    one.on_result({"loss": math.inf})
    one.close()
    expect(page.locator("aside .summary")).to_contain_text("8 terminated")
    expect(chart(page, "loss")).to_contain_text("Diverged: t1 and new")
    expect(names(page).nth(3)).to_have_text("four")
    assert {len(asked["subjects"]) for asked in sent} == {1}
    expect(column(page, "status")).to_have_text(["terminated"] * 8)
    rows, lines = page.locator("aside tbody").text_content(), saved(page, "loss", "CSV")
    page.reload()
    expect(page.locator("aside tbody")).to_have_text(rows)
    assert saved(page, "loss", "CSV") == lines


def test_unfinished_seeds_count_in_a_mean_by_a_switch_that_is_on_while_none_has_finished(logger, served, visit):
    seeds = [logger(f"s{seed}", {"seed": seed}) for seed in range(2)]
    for loss, one in enumerate(seeds):
        one.on_result({"loss": 2 * loss + 1})
        one.flush()
    page = visit(served.url, "group=seeds")
    switch, mean = page.get_by_role("button", name="unfinished"), page.locator("aside tr.group td.score")
    expect(switch).to_have_attribute("aria-pressed", "true")
    expect(mean).to_have_text("2")
    seeds[0].close()
    expect(mean).to_have_text("1*")
    expect(chart(page, "loss")).to_contain_text("In no mean, as unfinished or run again: 1 trial")
    switch.click()
    expect(mean).to_have_text("2")


def test_sweep_and_its_alerts_are_live_even_where_no_trial_changes(store, log, served, visit):
    log("a", [{"loss": 1}])
    store.add_sweep({"name": "grid", "method": "grid", "parameters": {"lr": {"values": [1, 2]}}})
    page = visit(served.url, "experiment=grid&screen=alerts")
    expect(page.locator("main")).to_contain_text("No alerts")
    with store.claim("grid") as claimed:
        claimed.alert(HOSTILE, HOSTILE)
    expect(page.get_by_role("img", name="Sweep (grid): 1 finished, 1 waiting")).to_be_visible()
    expect(page.locator("article h2, article p")).to_have_text([HOSTILE, HOSTILE])
    store.add_alert_rule("lr = 1", "grid")
    expect(page.get_by_role("link", name="Alerts")).to_have_text("Alerts2")
    page.locator("article a").first.click()
    expect(page).to_have_url(re.compile("screen=trial.*trial="))
    expect(page.locator(".sweeps")).to_contain_text("1 of 2 done, 1 waiting")
    page.get_by_label("Experiment").select_option("exp")
    expect(page.locator(".sweeps, .badge")).to_have_text(["", ""])


def test_watched_chart_stays_in_place_when_new_keys_arrive(served, logger, visit):
    one = logger()
    one.on_result({"train/loss": 1, "val/loss": 2})
    page = visit(served.url)
    before = chart(page, "val/loss").bounding_box()
    one.on_result(dict.fromkeys(["acc", "train/acc", "train/grad", "val/acc", "aux/a"], 1))
    expect(page.get_by_role("img")).to_have_count(7)
    assert page.locator("figure", has_text="val/loss").bounding_box() == before


def test_added_rows_arrive_and_keep_the_scroll_position(served, logger, visit):
    def add(ids):
        one.add_rows("samples", [{"id": id, "answer": f"answer {id}"} for id in ids])
        one.on_result({"loss": 1})
        one.flush()

    one = logger()
    add(range(2000))
    page = visit(served.url, "screen=tables")
    column(page, "answer").first.hover()
    page.mouse.wheel(0, 30 * 1000)
    watched = page.get_by_role("cell", name="answer 1005", exact=True)
    expect(watched).to_be_in_viewport()
    expect(page.locator("main .grid")).to_have_js_property("scrollTop", 30 * 1000)
    before = watched.bounding_box()
    add(range(2000, 2500))
    expect(page.get_by_text("2,500 rows")).to_be_visible()
    assert watched.bounding_box() == before
    watched.press("End")
    expect(column(page, "answer").last).to_have_text("answer 2499")
