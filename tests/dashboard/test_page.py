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

from resultstore import Audio, Histogram, Image, Store, Table, Video
from tests.dashboard.browsing import HOSTILE, chart, column, data_of, drag, expect, names, saved
from tests.dashboard.proxy import FOLDER, proxied
from tests.support import ROOT, wait_until

pytestmark = [pytest.mark.browser, pytest.mark.sqlite_only]

FILM = """async () => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 32, height: 32 });
    const recorder = new MediaRecorder(canvas.captureStream(), { mimeType: "video/webm" });
    const parts = [];
    recorder.ondataavailable = ({ data }) => data.size && parts.push(data);
    recorder.start(20);
    for (let frame = 0; parts.length < 4; frame++) {
        canvas.getContext("2d").fillRect(frame % 32, 0, 1, 32);
        await new Promise(requestAnimationFrame);
    }
    await new Promise((done) => ((recorder.onstop = done), recorder.stop()));
    return [...new Uint8Array(await new Blob(parts).arrayBuffer())];
}"""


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


def test_list_that_gets_only_changes_is_the_list_after_a_reload(store, served, log, logger, visit):
    for number in range(8):
        log(f"t{number}", [{"loss": number if number != 1 else math.nan}], {"lr": number})
    page, sent = visit(served.url, "archived=1"), []
    chart(page, "loss")
    page.on("request", lambda request: request.url.endswith("/curves") and sent.append(request.post_data_json))
    with page.expect_response(lambda answer: answer.url.endswith("/trials") and "places" in answer.json()):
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
    shown = page.locator("aside tbody").text_content(), saved(page, "loss", "CSV")
    page.reload()
    chart(page, "loss")
    assert (page.locator("aside tbody").text_content(), saved(page, "loss", "CSV")) == shown


def test_chart_takes_the_axis_that_its_trials_define_until_one_is_chosen(store, served, log, visit):
    def xs(key):
        table = pd.read_csv(io.BytesIO(saved(page, key, "CSV")))
        return table.columns[1], table.iloc[:, 1].tolist()

    rows = [{"loss": n, "val/a": n, "val/b": n, "epoch": 10 * n, "tokens": 100 * n} for n in (1, 2, 3)]
    log("a", rows)
    log("old", [{"val/a": 5}])
    store.tag("a", {"axis/v*": "tokens", "axis/val/*": "epoch", "axis/val/b": "tokens", "goal/loss": "max"})
    for page in visit(store.report()), visit(served.url):
        expect(chart(page, "val/a")).to_contain_text(
            "By epoch, as defined for it. Values not drawn, as their step has no epoch: 1, of old."
        )
        assert (xs("val/a"), xs("val/b")) == (("epoch", [10, 20, 30]), ("tokens", [100, 200, 300]))
        assert not re.search("axis/|goal/", page.locator("aside").text_content())
    chart(page, "val/a").get_by_role("img").press("+")
    expect(page).to_have_url(re.compile("zoomed=result/epoch"))
    assert xs("loss") == ("step", [1, 2, 3])
    expect(page.get_by_label("Which is better")).to_have_value("max")
    page.get_by_label("x axis").select_option("step")
    assert xs("val/a") == ("step", [1, 2, 3, 1])


@pytest.mark.parametrize("slash", ["/", ""])
@pytest.mark.parametrize("keeps_host", [True, False])
def test_page_works_behind_a_proxy_and_its_cookie_stays_in_its_folder(served, log, visit, keeps_host, slash):
    log("a", [{"loss": 1, "sample": Image(np.zeros((3, 3)))}])
    with proxied(served.url, keeps_host) as url:
        page = visit(url.replace("/?", f"{slash}?"))
        chart(page, "loss")
        assert [cookie["path"] for cookie in page.context.cookies()] == [FOLDER]
        page.get_by_role("link", name="Media").click()
        page.reload()
        assert page.url.startswith(url.partition("?")[0] + "#")
        expect(page.get_by_role("img", name="sample")).to_have_js_property("naturalWidth", 3)
        page.close()


def test_finger_zooms_a_chart_sideways_and_scrolls_the_page_upwards(served, log, visit):
    def swipe(start, end):
        box, screen = plot.bounding_box(), page.context.new_cdp_session(page)
        for share in np.linspace(0, 1, 6):
            across, down = np.add(start, share * np.subtract(end, start))
            spot = {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}
            screen.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if share else "touchStart", "touchPoints": [spot]}
            )
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    log("a", [dict.fromkeys("uvwxyz", step) for step in range(100)])
    page = visit(served.url, viewport={"width": 390, "height": 700}, has_touch=True, is_mobile=True)
    plot = chart(page, "u").get_by_role("img")
    swipe((0.3, 0.5), (0.7, 0.55))
    expect(page).to_have_url(re.compile(r"zoom=2\d\.\d+%2C(69|7\d)"))
    zoomed = page.url
    swipe((0.5, 0.9), (0.55, 0.1))
    expect(page.locator(".scroller")).not_to_have_js_property("scrollTop", 0)
    assert page.url == zoomed


def test_sound_and_video_play_and_seek_and_text_shows_over_steps(store, served, log, visit, tmp_path):
    page = visit(served.url, "screen=media")
    (tmp_path / "clip.webm").write_bytes(bytes(page.evaluate(FILM)))
    results = [
        {"said": "first"},
        {"said": HOSTILE, "a": Audio(np.zeros(8000), 8000), "b": Video(tmp_path / "clip.webm")},
    ]
    log("a", results)
    expect(page.locator("main dd")).to_have_text([HOSTILE, "first"])
    page.get_by_label("Step of said").press("Home")
    expect(page.locator("main dd")).to_have_text(["first"])
    page.get_by_label("Step of said").press("End")
    for shown in page, visit(store.report(), "screen=media"):
        expect(shown.locator("video")).to_have_js_property("videoWidth", 32)
        expect(shown.locator("audio")).to_have_js_property("duration", 1)
        shown.locator("audio").evaluate("sound => { sound.currentTime = 0.875 }")
        expect(shown.locator("audio")).to_have_js_property("currentTime", 0.875)
        for player in shown.locator("audio, video").all():
            player.evaluate("player => { player.muted = true; return player.play() }")
            expect(player).to_have_js_property("ended", True)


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


@pytest.mark.parametrize("in_a_report", [False, True])
def test_media_follows_the_step_slider_and_stored_markup_does_not_run(
    store, served, logger, visit, tmp_path, in_a_report
):
    markup = '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"><script>alert(1)</script></svg>'
    (tmp_path / "drawing.svg").write_text(markup)
    with logger() as one:
        for step in range(1, 4):
            one.on_result({"a/image": Image(np.zeros((step, step)), caption=HOSTILE), "weights": Histogram([step, 9])})
        table = Table([[HOSTILE, Image(np.zeros((5, 5)))]], ["text", "image"])
        one.on_result({"b": Image(tmp_path / "drawing.svg"), "c": table, "d": Audio(np.zeros(8000), 8000)})
    page = visit(store.report() if in_a_report else served.url, "screen=media")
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
    assert download.value.path().read_text() == "step,value\n1,3.0\n2,2.0\n"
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
    expect(adam).to_have_text(["0.720 ± 0.010", "0.820 ± 0.010"])
    expect(page.locator("main")).to_contain_text(f"cats: adam has the best mean, and beats {HOSTILE}")
    expect(page.get_by_role("table", name="Importance").locator("tbody th")).to_have_text(["method", "lr", "seed"])

    log("new", [{"val/acc": 0.9, "test/acc": 0.92}], {"lr": 0.1, "seed": 3, "task": "cats", "method": "adam"})
    update = page.get_by_role("button", name="Out of date")
    expect(update).to_have_count(2)
    expect(page.locator("aside")).to_contain_text("25")
    assert asked == ["comparison", "importance"]
    update.first.click()
    expect(adam.first).to_have_text("0.770 ± 0.100")

    page.get_by_label("Select on").select_option("none")
    expect(page.locator(".study .problem")).to_contain_text("differ in 'lr'")
    assert "select=none" in page.url
    page.get_by_label("Ignore").select_option("config/lr")
    expect(page.locator(".study").first).to_contain_text("did not count: lr")
    page.get_by_label("Ignore").select_option("config/lr")
    page.locator("aside input").first.fill("lr=1")
    expect(adam).to_have_text(["0.810 ± 0.010", "0.910 ± 0.010"])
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


def test_tag_with_no_value_is_ticked_and_found_by_its_name(served, log, visit):
    log("a", [{"loss": 1}], tags={"baseline": ""})
    log("b", [{"loss": 2}])
    page = visit(served.url, "filter=baseline")
    expect(page.get_by_role("row").filter(has_text="✓")).to_have_count(1)
    expect(page.locator(".summary")).to_contain_text("1 of 2")


def test_what_following_skipped_is_told_until_it_is_dismissed(store, log, visit, tmp_path):
    with pytest.warns(match="There is no|Nothing to import"), store.ui(0, follow=tmp_path / "logs") as served:
        page = visit(served.url)
        expect(page.get_by_role("alert")).to_contain_text("There is no")
        page.get_by_role("button", name="Dismiss").click()
        log("a", [{"loss": 1}])
        expect(page.locator(".summary")).to_contain_text("1 trial")
        expect(page.get_by_role("alert")).to_be_empty()
        Store.create(tmp_path / "logs/results.db").close()
        expect(page.get_by_role("alert")).to_contain_text("It has a store, which needs no import")


def test_tag_with_no_value_is_set_and_only_its_own_button_removes_it(store, served, log, visit):
    log("a", [{"loss": 1}], tags={"paper": "yes", "other": "x"}), log("b", [{"loss": 2}])
    page = visit(served.url, "screen=trial")

    def submit(verb):
        page.get_by_role("button", name=verb, exact=True).click()
        expect(page.locator("dialog")).to_have_count(0)
        return [store.trial(name).tags for name in "ab"]

    page.get_by_role("button", name="More for the list").click()
    page.get_by_role("button", name="Tag the 2 shown").click()
    page.get_by_label("New tag").fill("paper")
    assert submit("Save") == [{"paper": "", "other": "x"}, {"paper": ""}]
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("other", exact=True).fill("")
    page.get_by_role("button", name="Remove the tag paper").click()
    assert submit("Save") == [{"other": ""}, {"paper": ""}]
    page.get_by_role("button", name="More for the list").click()
    page.get_by_role("button", name="Remove a tag from").click()
    page.locator("dialog select").select_option("paper")
    assert submit("Remove") == [{"other": ""}, {}]


@pytest.mark.parametrize("key", ["note", "notes"])
def test_long_note_is_edited_whole(store, served, log, visit, key):
    tags = {key: "A first line.\n" + "word " * 160, "long": "two\r\nlines"}
    log("a", [{"loss": 1}], tags=tags)
    page = visit(served.url, "screen=trial")
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Note").press("Control+End")
    page.keyboard.type("more")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("dialog")).to_have_count(0)
    assert store.trial("a").tags == tags | {key: tags[key] + "more"}


def test_deleted_view_comes_back_and_opens_after_its_experiment_is_renamed(store, served, log, visit):
    log("a", [{"loss": 1}]), log("b", [{"loss": 1}], experiment="later")
    store.save_view("mine", "experiment=exp")
    page = visit(served.url)
    page.get_by_role("button", name="Views").click()
    page.get_by_role("button", name="Delete the view mine").click()
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    assert store.saved_views() == {}
    page.get_by_role("button", name="Undo").click()
    wait_until(store.saved_views)
    store.rename_experiment("exp", "renamed")
    page.get_by_role("button", name="Views").click()
    page.get_by_role("button", name="mine", exact=True).click()
    expect(names(page)).to_have_text(["a"])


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


def test_saved_figure_has_its_own_size_and_colours(log, served, visit):
    log("a", [{"loss": math.sin(step * step)} for step in range(3000)])
    page = visit(served.url, color_scheme="dark", viewport={"width": 500, "height": 700})
    expect(chart(page, "loss")).to_contain_text("Thinned")
    figure = saved(page, "loss", "SVG").decode()
    assert "Thinned" not in figure and 'fill="#fff"' in figure and figure.count("L") > 2900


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
