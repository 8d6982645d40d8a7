"""The dashboard in real browsers."""

import io
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

from resultstore import Audio, Histogram, Image, Table
from tests.support import ROOT
from tests.web.browsing import HOSTILE, chart, column, data_of, drag, expect, names, saved

pytestmark = [pytest.mark.browser, pytest.mark.sqlite_only]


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


def test_zoom_is_shared_and_reaches_a_spike_by_mouse_and_keys(served, log, visit):
    log("a", [{"loss": 77.25 if step == 3456 else math.sin(step), "acc": step} for step in range(1, 6001)])
    page = visit(served.url)
    expect(chart(page, "loss")).to_contain_text("Thinned")
    plot = chart(page, "loss").get_by_role("img")
    plot.hover(position={"x": 36 + (plot.bounding_box()["width"] - 48) * 3456 / 6000, "y": 15})
    expect(page.locator(".tip")).to_have_text("step 3456a77.25")
    for _ in range(3):
        plot.press("+")
    expect(chart(page, "acc")).not_to_contain_text("Thinned")
    assert pd.read_csv(io.BytesIO(saved(page, "loss", "CSV"))).set_index("step").loc[3456, "value"] == 77.25


def test_many_trials_and_keys_are_drawn_in_part_and_the_page_says_which(served, log, visit):
    for trial in range(12):
        log(f"t{trial}", [{"loss": trial} | {f"m{key}": key + trial for key in range(0 if trial else 300)}])
    page = visit(served.url, "limit=10")
    expect(chart(page, "loss")).to_contain_text("Only the first 10 of 12 listed trials.")
    made = page.get_by_role("img").count()
    assert made < 60
    page.get_by_role("img").last.scroll_into_view_if_needed()
    expect(page.get_by_role("img")).not_to_have_count(made)
    page.get_by_label("Search keys").fill("m29[89]")
    page.get_by_role("button", name="In one chart").click()
    page.get_by_label("Filter trials").fill("m299>0")
    expect(names(page)).to_have_text(["t0"])
    assert pd.read_csv(io.BytesIO(saved(page, "m298, m299", "CSV")))["value"].tolist() == [298, 299]


def test_page_says_when_the_server_or_the_store_is_away_and_recovers(store, url, log, visit, monkeypatch):
    monkeypatch.setenv("RESULTSTORE_UI_TOKEN", "the-same-at-each-start")
    log("a", [{"loss": 1}])
    with store.ui(0) as served:
        page = visit(served.url)
        chart(page, "loss")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    page.get_by_label("x axis").select_option("time")
    log("b", [{"loss": 2}])
    with store.ui(httpx.URL(served.url).port):
        expect(names(page)).to_have_text(["a", "b"])
        expect(chart(page, "loss")).not_to_contain_text("does not answer")
        os.rename(url, "away.db")
        expect(page.get_by_role("alert")).to_contain_text("No store at")
        os.rename("away.db", url)
        expect(page.locator(".banner")).to_be_empty()


def test_trial_is_edited_and_a_view_is_saved_and_exported(store, served, log, visit, tmp_path):
    for name, losses in {"a": (1, 5), "b": (2, 3), "secret": (9, 9)}.items():
        log(name, [{"loss": loss} for loss in losses])
    page = visit(served.url, "screen=trial")
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Name", exact=True).fill("a")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("dialog .problem")).not_to_be_empty()
    page.get_by_label("Name", exact=True).fill("kept")
    page.get_by_label("Note").fill(HOSTILE)
    page.get_by_role("button", name="Save").click()
    expect(names(page)).to_have_text(["kept", "a", "secret"])
    assert store.trial("kept").tags == {"note": HOSTILE}

    page.get_by_role("link", name="Curves").click()
    page.get_by_label("Score").select_option("best")
    page.get_by_label("Filter trials").fill("loss<8")
    expect(names(page)).to_have_text(["a", "kept"])
    page.get_by_role("button", name="Views").click()
    page.get_by_role("button", name="Save this view").click()
    page.get_by_label("Name", exact=True).fill("best")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_have_count(0)
    page = visit(served.url)
    page.get_by_role("button", name="Views").click()
    page.get_by_role("button", name="best", exact=True).click()
    expect(names(page)).to_have_text(["a", "kept"])
    page.get_by_role("button", name="Views").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export as").click()
    download.value.save_as(tmp_path / "view.html")
    assert "secret" not in str(data_of(tmp_path / "view.html"))
    assert column(visit(tmp_path / "view.html"), "loss") == ["1", "2"]


def test_media_follows_the_step_slider_and_stored_markup_does_not_run(served, logger, visit, tmp_path):
    markup = '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"><script>alert(1)</script></svg>'
    (tmp_path / "drawing.svg").write_text(markup)
    with logger() as one:
        for step in range(1, 4):
            one.on_result({"a/image": Image(np.zeros((step, step)), caption=HOSTILE), "weights": Histogram([step, 9])})
        table = Table([[HOSTILE, Image(np.zeros((5, 5)))]], ["text", "image"])
        one.on_result({"b": Image(tmp_path / "drawing.svg"), "c": table, "d": Audio(np.zeros(8000), 8000)})
    page = visit(served.url, "screen=media")
    image = page.get_by_role("img", name=HOSTILE)
    expect(image).to_have_js_property("naturalWidth", 3)
    page.get_by_label("Step of a/image").press("Home")
    expect(image).to_have_js_property("naturalWidth", 1)
    page.get_by_label("Step of a/image").press("End")
    expect(page.get_by_role("img", name="b", exact=True)).to_have_js_property("naturalWidth", 7)
    page.get_by_role("heading", name="weights").scroll_into_view_if_needed()
    expect(page.locator("audio")).to_have_js_property("duration", 1)
    expect(page.locator("main td").first).to_have_text(HOSTILE)
    assert pd.read_csv(io.BytesIO(saved(page, "weights of a", "CSV")))["count"].sum() == 6


def test_query_shows_as_a_table_a_chart_and_csv(served, log, visit):
    log("a", [{"loss": 3}, {"loss": 2}])
    page = visit(served.url, "screen=sql")
    page.get_by_label("Query").fill("SELECT nothing FROM trials")
    page.get_by_role("button", name="Run").click()
    expect(page.locator(".result")).to_contain_text("refused")
    page.get_by_label("Query").fill("SELECT step, value FROM metrics")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".result td.number")).to_have_text(["1", "3", "2", "2"])
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as CSV").click()
    assert download.value.path().read_text() == "step,value\n1,3\n2,2\n"
    page.get_by_role("button", name="Chart", exact=True).click()
    chart(page, "value")


def test_notebooks_frame_works_with_no_cookie(served, log, chromium, tmp_path):
    log("a", [{"loss": 3}])
    (tmp_path / "notebook.html").write_text(served._repr_html_())
    with chromium.new_page() as page:
        page.goto((tmp_path / "notebook.html").as_uri())
        expect(page.frame_locator("iframe").get_by_role("img", name="loss")).to_have_attribute("aria-busy", "false")
        expect(page.frame_locator("iframe").locator("aside td.score")).to_have_text("3")


def test_dashboard_and_report_work_in_firefox(url, sweep):
    """Firefox calls home as it starts, so it gets a network with only loopback."""
    command = [ROOT / "scripts/loopback-only", sys.executable, Path(__file__).with_name("in_firefox.py"), url]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=280, env={**os.environ, "PYTHONPATH": str(ROOT)}
    )
    assert done.returncode == 0, done.stderr


def test_methods_follow_the_choices_and_the_filter_wait_to_be_updated_and_are_exported(
    served, study, log, visit, tmp_path
):
    page, asked = visit(served.url, "metric=test/acc"), []
    page.on("request", lambda request: asked.extend(re.findall("v1/(comparison|importance)", request.url)))
    chart(page, "val/acc")
    assert not asked
    page.get_by_role("link", name="Compare").click()
    adam = page.get_by_role("table", name="Methods").locator("tr", has_text="adam").locator("td")
    expect(adam).to_have_text(["0.7200 ± 0.01", "0.8200 ± 0.01"])
    expect(page.locator("main")).to_contain_text(f"cats: adam has the best mean, and beats {HOSTILE}")
    expect(page.get_by_role("table", name="Importance").locator("tbody th")).to_have_text(["method", "lr", "seed"])

    log("new", [{"val/acc": 0.9, "test/acc": 0.92}], {"lr": 0.1, "seed": 3, "task": "cats", "method": "adam"})
    update = page.get_by_role("button", name="Out of date")
    expect(update).to_have_count(2)
    expect(page.locator("aside")).to_contain_text("25")
    assert asked == ["comparison", "importance"]
    update.first.click()
    expect(adam.first).to_have_text("0.7700 ± 0.1")

    page.get_by_label("Select on").select_option("none")
    expect(page.locator(".study .problem")).to_contain_text("differ in 'lr'")
    assert "select=none" in page.url
    page.locator("aside input").first.fill("lr=1")
    expect(adam).to_have_text(["0.8100 ± 0.01", "0.9100 ± 0.01"])
    page.get_by_label("Compare by").select_option("config/task")
    page.get_by_label("Compare across").select_option("config/method")
    expect(page.get_by_role("table", name="Methods").locator("tbody th")).to_have_text(["cats", "dogs"])
    page.get_by_role("button", name="Views").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export as an HTML report").click()
    download.value.save_as(tmp_path / "view.html")
    report = visit(tmp_path / "view.html")
    expect(report.get_by_role("table", name="Methods").locator("tbody th")).to_have_text(["cats", "dogs"])
    expect(report.get_by_role("table", name="Importance")).to_contain_text("task")
