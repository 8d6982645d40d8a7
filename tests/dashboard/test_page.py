"""The dashboard in real browsers."""

import io
import math
import os
import re

import httpx
import numpy as np
import pandas as pd
import pytest

from resultstore import Audio, Histogram, Image, Store, Table, Video
from tests.dashboard.browsing import (
    HOSTILE,
    chart,
    checkbox,
    expect,
    exported,
    names,
    saved,
)
from tests.dashboard.proxy import FOLDER, proxied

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
    expect(page.get_by_role("main").get_by_role("cell").nth(1)).to_have_text(HOSTILE)
    assert pd.read_csv(io.BytesIO(saved(page, "weights of a", "CSV")))["count"].sum() == 6


def test_notebooks_frame_works_with_no_cookie(served, log, chromium, tmp_path):
    log("a", [{"loss": 3}])
    (tmp_path / "notebook.html").write_text(served._repr_html_())
    with chromium.new_page() as page:
        page.goto((tmp_path / "notebook.html").as_uri())
        expect(page.frame_locator("iframe").get_by_role("img", name="loss")).to_have_attribute("aria-busy", "false")
        expect(page.frame_locator("iframe").locator("aside td.score")).to_have_text("3")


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

    page.get_by_label("Choose on").select_option("none")
    expect(page.locator(".study .problem")).to_contain_text("differ in 'lr'")
    assert "select=none" in page.url
    page.get_by_label("Ignore").select_option("config/lr")
    expect(page.locator(".study").first).to_contain_text("did not count: lr")
    page.get_by_label("Ignore").select_option("config/lr")
    page.get_by_label("Filter trials").fill("lr=1")
    expect(adam).to_have_text(["0.810 ± 0.010", "0.910 ± 0.010"])
    page.get_by_role("combobox", name="Method", exact=True).select_option("config/task")
    page.get_by_role("combobox", name="Task", exact=True).select_option("config/method")
    expect(page.get_by_role("table", name="Methods").locator("tbody th")).to_have_text(["cats", "dogs"])
    report = visit(exported(page, tmp_path / "view.html"))
    expect(report.get_by_role("table", name="Methods").locator("tbody th")).to_have_text(["cats", "dogs"])
    expect(report.get_by_role("table", name="Importance")).to_contain_text("task")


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


def test_saved_figure_has_its_own_size_and_colours(log, served, visit):
    log("a", [{"loss": math.sin(step * step)} for step in range(3000)])
    page = visit(served.url, color_scheme="dark", viewport={"width": 500, "height": 700})
    expect(chart(page, "loss")).to_contain_text("Thinned")
    figure = saved(page, "loss", "SVG").decode()
    assert "Thinned" not in figure and 'fill="#fff"' in figure and figure.count("L") > 2900


@pytest.mark.parametrize("in_a_report", [False, True])
def test_no_screen_is_wider_than_a_phone(store, served, logger, visit, in_a_report):
    long = "a_name_with_no_space_in_it_" * 5
    for number in range(2):
        config = {long: long * (number + 1), "method": f"{long}{number}", "seed": 0}
        with pytest.raises(ValueError), logger(f"{long}{number}", config, experiment=long, tags={long: long}) as one:
            rows = Table([{"id": 1, long: long, "correct": bool(number)}])
            one.on_result({"loss": 1, long: 2, f"{long}/image": Image(np.zeros((9, 900))), f"{long}/rows": rows})
            one.alert(long, long)
            raise ValueError(long)
    place = store.report() if in_a_report else served.url
    page = visit(place, "screen=trials", viewport={"width": 390, "height": 700}, has_touch=True)
    checkbox(page, "Select all").tap()
    ready = {
        "Trials": "[role=toolbar]",
        "Curves": ".plot[aria-busy=false]",
        "Compare": ".beside td",
        "Tables": ".verdict p, .left-out",
        "Media": "main img",
        "Trial": ".ending",
        "Failures": "details pre",
    } | ({} if in_a_report else {"Alerts": "article", "SQL": ".result td"})
    for screen, content in ready.items():
        page.get_by_role("navigation").get_by_role("link", name=re.compile(rf"^{screen}\s*\d*$")).tap()
        expect(page.locator(content).first).to_be_visible()
        for frame in page.locator("html, body, main, .scroller").all():
            assert frame.evaluate("node => node.scrollWidth <= 390"), (screen, frame)
