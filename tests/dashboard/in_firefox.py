"""Whole tasks in Firefox, with real clicks, keys and drags. test_firefox.py runs them.

To run a few: `scripts/loopback-only pytest tests/dashboard/in_firefox.py -k video`.
"""

import threading
from urllib.parse import parse_qs

import pytest

from resultstore import Table, Video
from resultstore.dashboard.routes import sql
from resultstore.query import usersql
from tests.dashboard.marionette import CONTROL, DOWN, END, ENTER, ESCAPE, HOME, LEFT, RIGHT, UP, started

NAMES, SUMMARY = "aside [data-action=open]", "aside .summary b"
PAINTED = "node.width > 0 && node.getContext('2d').getImageData(0, 0, node.width, node.height).data.some(Boolean)"
# The middle of the node shows it, so it is in view and not under a heading or a pinned column.
SEEN = """((box) => node.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)))(
    node.getBoundingClientRect())"""
FILM = """return (async () => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 32, height: 32 });
    const pen = canvas.getContext("2d");
    const recorder = new MediaRecorder(canvas.captureStream(), { mimeType: "video/webm" });
    const parts = [];
    recorder.ondataavailable = ({ data }) => data.size && parts.push(data);
    pen.fillStyle = "red";
    recorder.start(20);
    for (let frame = 0; parts.length < 2 || frame < 20; frame++) {
        pen.fillRect(0, 0, 32, 32);
        await new Promise(requestAnimationFrame);
    }
    await new Promise((done) => ((recorder.onstop = done), recorder.stop()));
    return [...new Uint8Array(await new Blob(parts).arrayBuffer())];
})()"""


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with started(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def page(firefox, served):
    """The test fails on a script's error. It leaves the page before the server stops."""
    yield firefox
    assert not firefox.errors()


def button(name):
    return f"//button[.='{name}' or @aria-label='{name}']"


def heading(name):
    return f"//aside//th[.//span='{name}']"


def plot(title):
    return f"[role=img][aria-label='{title}'][aria-busy=false]"


def turn_to(page, screen):
    page.click(f"//nav/a[text()='{screen}']")


def state(page):
    return parse_qs(page.run("return location.hash.slice(1)"))


def samples(count, right):
    return Table([{"id": at, "answer": f"It is {at + (not right(at))}.", "correct": right(at)} for at in range(count)])


def test_trials_are_filtered_sorted_arranged_and_grouped(page, served, store, sweep):
    page.go(f"{served.url}#screen=trials")
    page.fill("[aria-label='Filter trials']", "lr < 0.05 and depth = 2")
    page.expect(SUMMARY, ["6 of 24 trials"])
    for order in "ascending", "descending":
        page.click(heading("val/loss"))
        page.expect(heading("val/loss"), [order], "node.ariaSort")
    found = store.trials(where="lr < 0.05 and depth = 2").sort_values("val/loss", ascending=False)
    page.expect(NAMES, list(found["trial"]))

    width = page.box(heading("lr"))["width"]
    x, y = page.spot(f"{heading('lr')}/i")
    page.drag((x, y), (x + 90, y))
    page.expect(heading("lr"), [width + 90], "node.offsetWidth")
    (place,) = page.expect(heading("seed"), len, "node.cellIndex")
    page.drag(page.spot(heading("lr")), page.spot(heading("seed")))
    page.expect(heading("lr"), [place], "node.cellIndex")
    page.expect(NAMES, list(found["trial"]))

    page.choose("Group by", "lr")
    page.expect("tr.group [data-action=fold]", ["lr=0.001", "lr=0.01"])
    means = found.groupby("config/lr")["val/loss"].mean()
    page.expect("tr.group td.score", pytest.approx(list(means), abs=1e-3), "Number(node.textContent)")
    page.click(button("lr=0.001"))
    page.expect(NAMES, list(found["trial"][3:]))
    page.expect("aside tbody tr[aria-rowindex]", [30] * 5, "node.getBoundingClientRect().height")


def test_selected_trials_are_tagged_archived_and_brought_back(page, served, store, sweep):
    chosen = ["lr0.01-d2-s0", "lr0.1-d2-s1"]
    page.go(f"{served.url}#screen=trials")
    for name in chosen:
        page.click(button(f"Select {name}"))
    page.expect(".selection b", ["2 selected"])
    page.click(button("Tag"))
    page.fill("[aria-label='New tag']", f"paper{ENTER}")
    page.expect("aside td .tag", ["paper"] * 2)
    assert sorted(store.sql("SELECT trial FROM tags WHERE key = 'paper'")["trial"]) == chosen

    page.click(".toast [aria-label=Close]")
    page.click(button("Archive"))
    page.expect(SUMMARY, ["22 trials"])
    assert sorted(store.sql("SELECT trial FROM trials WHERE archived")["trial"]) == chosen
    page.click(button("Undo"))
    page.expect(SUMMARY, ["24 trials"])
    assert store.sql("SELECT trial FROM trials WHERE archived").empty


def test_keys_move_through_the_grid_and_open_a_row(page, served, log):
    for at in range(60):
        log(f"t{at:02}", [{"loss": at}])

    def focused(label):
        page.expect(":focus", [[label, True]], f"[node.ariaLabel ?? node.textContent, {SEEN}]")

    page.go(f"{served.url}#screen=trials")
    page.click(button("Select t00"))
    page.expect(".selection b", ["1 selected"])
    page.press(f"{DOWN}{DOWN} ")
    page.expect(".selection b", ["2 selected"])
    focused("Select t02")
    page.press(RIGHT * 2)
    focused("t02")
    page.press(RIGHT * 2 + DOWN * 40)
    focused("42")
    page.press(END)
    page.expect(":focus", ["61"], "node.closest('tr')?.ariaRowIndex")
    page.expect("aside th.score", [True], SEEN)
    page.press(UP + ENTER)
    page.expect_text("dialog h2", "t58")
    page.press(LEFT)
    page.expect_text("dialog h2", "t57")
    page.press(ESCAPE)
    focused("58")
    page.press(HOME)
    focused("0")


def test_charts_are_added_zoomed_moved_and_kept_live(page, served, logger):
    running = logger("a")
    for step in range(1, 101):
        running.on_result({"acc": step / 100, "loss": 101 - step})
    running.flush()
    page.go(served.url)
    page.click(button("Add a chart"))
    page.fill("//label[span='Expression']/input", f"loss + 100 * acc{ENTER}")
    page.expect(f"{plot('loss + 100 * acc')} canvas:first-child", [True], PAINTED)
    page.click(plot("loss + 100 * acc"))
    page.expect(".tip b", ["101"])

    page.drag(page.spot(plot("loss"), 0.3, 0.2), page.spot(plot("loss"), 0.7, 0.2))
    (zoom,) = page.until(lambda: state(page).get("zoom"), bool)
    low, high = map(float, zoom.split(","))
    assert 15 < low < 35 < 60 < high < 80

    # Marionette starts a native drag of the title, but never drops it.
    page.click(button("More for loss"))
    page.click(button("Move earlier"))
    page.expect("figure h3", ["loss + 100 * acc", "loss", "acc"])

    running.on_result({"acc": 2, "loss": -1, "later": 1})
    running.flush()
    page.expect("figure h3", ["loss + 100 * acc", "loss", "acc", "later"])
    page.expect("aside td.score", ["2"])
    assert state(page)["zoom"] == [zoom]


def test_tables_are_searched_joined_and_opened(page, served, store, log):
    log("base", [{"loss": 1, "samples": samples(200, lambda at: at % 2 == 0)}])
    log("tuned", [{"loss": 2, "samples": samples(200, lambda at: at % 10 != 9)}])
    page.go(f"{served.url}#screen=tables")
    page.fill("[aria-label='Search rows']", "78.")
    rows = store.table("samples", "base")
    page.expect("main td.pinned", list(rows["id"][rows["answer"].str.contains("78.", regex=False)].astype(str)))
    page.fill("[aria-label='Search rows']", "")
    page.choose("Compare with", "tuned")
    found = store.compare_examples("base", "tuned", "samples", "correct")
    page.expect_text(".verdict", found.verdict.splitlines()[0])
    page.choose("Which rows", "rows that differ")
    page.expect_text("main .finding", f"{len(found.rows)} of 200 rows")
    page.click("main [aria-rowindex='3'] td")
    page.expect("//dialog//dt[.='answer']/following::dd[1]/div/div", ["It is 4.", "It is 3."])
    page.expect("//dialog//dt[.='answer']/following::dd[1]//mark", ["4", "3"])


def test_table_too_tall_for_a_browser_scrolls_to_its_last_row(page, served, log):
    """The first row has more lines than are shown, and must be as high as the others."""
    log("a", [{"samples": Table([{"id": at, "text": "line\n" * (1 if at else 20)} for at in range(30_000)])}])

    def shows(row):
        page.expect(f"//main//td[1][.='{row}']", [True], SEEN)

    page.go(f"{served.url}#screen=tables")
    page.choose("Lines in a row", "16 lines")
    page.expect("main [aria-rowindex='2']", [300], "node.getBoundingClientRect().height")
    page.wheel("main .grid", down=1500)
    shows(5)
    # The scroll bar's thumb, from end to end.
    frame = page.box("main .grid")
    edge, top, bottom = round(frame["right"]) - 3, round(frame["top"]) + 10, round(frame["bottom"]) - 1
    page.drag((edge, top), (edge, bottom))
    shows(29_999)
    page.expect("main [aria-rowindex='30001']", [pytest.approx(bottom, abs=2)], "node.getBoundingClientRect().bottom")
    page.expect("main th.pinned", [True], SEEN)
    page.click("//main//td[.='29999']")
    page.expect_text("dialog h2", "30,000 of 30,000")
    page.press(ESCAPE + HOME)
    shows(0)
    page.press(END)
    shows(29_999)


def test_selected_trials_are_compared_with_a_pinned_baseline(page, served, log):
    for name, loss in {"a": 0.25, "b": 0.5, "c": 1}.items():
        log(name, [{"loss": loss}], {"lr": loss / 10})
    page.go(served.url)
    for name in "ac":
        page.click(button(f"Select {name}"))
    page.click(button("Compare"))
    page.expect(".beside thead a", ["a", "c"])
    page.expect(".beside .worse", ["+0.75"])
    page.click(button("Pin c as the baseline"))
    page.expect(".beside thead a", ["c", "a"])
    page.expect(".beside .better", ["−0.75"])


def test_failed_trial_shows_its_cause_first(page, served, store, logger):
    with pytest.raises(MemoryError), logger("big") as failing:
        failing.on_result({"loss": 1})
        raise MemoryError("Tried to allocate 2.00 GiB")
    page.go(served.url)
    page.click(button("big"))
    page.expect_text(".ending p", store.errors()["message"].item())
    page.expect(".ending p", [True], SEEN)
    turn_to(page, "Failures")
    page.expect_text("main summary", "1 × MemoryError")
    turn_to(page, "Alerts")
    page.expect_text("main article", "big")


def test_video_plays_and_one_that_cannot_is_a_download(page, served, store, log, tmp_path):
    page.go(f"{served.url}#screen=media")
    (tmp_path / "clip.webm").write_bytes(bytes(page.run(FILM)))
    (tmp_path / "old.avi").write_bytes(old := b"RIFF\0\0\0\0AVI " + bytes(100))
    log("a", [{"clip": Video(tmp_path / "clip.webm"), "old": Video(tmp_path / "old.avi")}])

    def watch():
        page.expect_text(".item", "This browser cannot play this AVI file.")
        (link,) = page.expect(".item a[download$='.avi']", len, "node.href")
        page.expect("video", [32], "node.videoWidth")
        page.click("video")
        page.expect("video", [True], "node.ended && node.played.end(0) > 0")
        return link

    assert page.run("return fetch(arguments[0]).then((answer) => answer.text())", watch()) == old.decode()
    page.go(f"{store.report().resolve().as_uri()}#screen=media")
    watch()


def test_slow_query_is_cancelled_and_the_next_runs(page, served, log, monkeypatch):
    def query(*arguments, real=usersql.query, **options):
        begun.set()
        return real(*arguments, **options)

    log("a", [{"loss": 1}])
    page.go(f"{served.url}#screen=sql")
    page.expect_text("main", "1 row")
    begun = threading.Event()
    monkeypatch.setattr(usersql, "query", query)
    monkeypatch.setitem(sql.LIMITS, "json", sql.LIMITS["json"]._replace(seconds=100))
    page.fill("textarea", "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n")
    page.click(button("Run"))
    assert begun.wait(60)
    page.click(button("Cancel"))
    page.expect(".result .problem", ["The query was cancelled."])
    page.fill("textarea", "SELECT trial FROM trials")
    page.press(ENTER, holding=CONTROL)
    page.expect(".result td:first-child", ["a"])


def test_report_has_its_screens(page, store, sweep, log):
    log("tuned", [{"val/loss": 0.1, "samples": samples(20, lambda _: True)}], {"lr": 0.5, "depth": 2, "seed": 0})
    page.go(store.report().resolve().as_uri())
    page.expect(f"{plot('val/loss')} canvas:first-child", [True], PAINTED)
    page.click(plot("val/loss"))
    page.expect_text(".tip", "step 3")
    page.click(button("More for val/loss"))
    page.click(button("Enlarge"))
    page.expect("figure.large h3", ["val/loss"])
    texts = {"Compare": "By config", "Tables": "It is 0.", "Trial": "tuned", "Failures": "No failures"}
    for screen, text in texts.items():
        turn_to(page, screen)
        page.expect_text("main", text)
    turn_to(page, "Trials")
    page.fill("[aria-label='Filter trials']", "lr0.1-d10")
    page.expect(NAMES, [f"lr0.1-d10-s{seed}" for seed in range(3)])
