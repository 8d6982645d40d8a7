"""The Tables screen, in Chromium, checked against pandas and `compare_examples`."""

import numpy as np
import pandas as pd
import pytest

from resultstore import Audio, Image, Table
from tests.dashboard.browsing import HOSTILE, button, checkbox, column, downloaded, expect, from_menu, go_to

pytestmark = [pytest.mark.browser, pytest.mark.sqlite_only]


def answers(seed, count=300):
    correct = np.random.default_rng(seed).random(count) < 0.5 + seed / 10
    return pd.DataFrame(
        {
            "id": range(count),
            "prompt": [f"Name a {['pear', 'plum', 'fig'][id % 3]} {id}" for id in range(count)],
            "answer": [f"I think it is {'ripe' if right else 'green'} today" for right in correct],
            "correct": correct,
            "loss": np.random.default_rng(seed).permutation(count) / 4,
        }
    )


def expect_rows(page, frame, total):
    """The count, and the ids of the first rows."""
    counted = page.locator("main .finding").get_by_role("status")
    expect(counted).to_have_text(f"{total:,} rows" if len(frame) == total else f"{len(frame):,} of {total:,} rows")
    for place, id in enumerate(frame["id"][:5]):
        expect(column(page, "id").nth(place)).to_have_text(str(id))


@pytest.fixture
def pair(log):
    """The second trial has its rows in another order."""
    base, tuned = answers(0), answers(2)
    log("base", [{"loss": 1, "samples": Table(base)}])
    log("tuned", [{"loss": 2, "samples": Table(tuned[::-1])}])
    return base, tuned


def test_rows_are_searched_filtered_sorted_and_saved_as_pandas_does_it(served, log, visit):
    frame = answers(0, 2000)
    log("a", [{"samples": Table(frame)}])
    page = visit(served.url, "screen=tables")
    expect_rows(page, frame, 2000)
    page.get_by_role("searchbox", name="Search rows").fill("PLUM")
    expect_rows(page, frame := frame[frame["prompt"].str.contains("plum")], 2000)
    page.get_by_label("Filter rows").fill("correct = 0 and los > 100")
    expect(page.locator(".verdict .problem")).to_contain_text("los")
    page.get_by_label("Filter rows").fill("correct = 0 and loss > 100")
    expect_rows(page, frame := frame.query("not correct and loss > 100"), 2000)
    from_menu(page, "Options for the column loss", "Sort from highest")
    from_menu(page, "Options for the column answer", "Hide")
    page.reload()
    expect_rows(page, frame := frame.sort_values("loss", ascending=False), 2000)
    table = pd.read_csv(downloaded(page, button(page.get_by_role("main"), "CSV")).path())
    assert table.to_dict("list") == frame.drop(columns="answer").to_dict("list")


def test_table_of_ten_megabytes_wraps_its_text_and_every_row_opens_in_full(served, log, visit):
    random = np.random.default_rng(0)
    texts = [f"{id}: {random.bytes(2000).hex(' ', 2)} end" for id in range(2000)]
    log("a", [{"samples": Table({"id": range(2000), "text": texts})}])
    page = visit(served.url, "screen=media")
    button(page, "Open all 2,000 rows").click()
    first = column(page, "text").first
    expect(first).to_contain_text(texts[0][:200])
    assert first.bounding_box()["height"] > 60 and page.locator("main .grid").bounding_box()["height"] > 600
    first.press("End")
    expect(column(page, "id").last).to_have_text("1999")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(texts[1999])
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("dialog")).to_contain_text(texts[1998])


def test_selected_trials_are_joined_by_id_with_what_differs_and_the_verdict(store, served, pair, visit):
    base, tuned = pair
    page = visit(served.url, "screen=tables")
    checkbox(page, "Select base").click()
    checkbox(page, "Select tuned").click()
    for score in "loss", "correct":
        page.get_by_label("Compared column").select_option(score)
        found = store.compare_examples("tuned", "base", "samples", score)
        for line in found.verdict.splitlines():
            expect(page.locator(".verdict")).to_contain_text(line.removeprefix("- "))
    expect(column(page, "prompt").first).to_have_text(base["prompt"][0])

    page.get_by_label("Which rows").select_option(label="rows that differ")
    expect_rows(page, base[base["correct"] != tuned["correct"]], 300)
    page.get_by_label("Which rows").select_option(label="tuned is higher")
    expect_rows(page, better := base[tuned["correct"] > base["correct"]], 300)
    assert len(better) == found.only_a
    expect(column(page, "answer (base)").first.locator("mark")).to_have_text(["green"])
    expect(column(page, "answer (tuned)").first.locator("mark")).to_have_text(["ripe"])
    column(page, "id").first.click()
    expect(page.get_by_role("dialog").locator("dt:text-is('answer') + dd mark")).to_have_text(["green", "ripe"])


def test_two_steps_of_a_trial_are_joined(store, served, log, visit):
    frames = [answers(seed) for seed in range(3)]
    log("a", [{"samples": Table(frame)} for frame in frames])
    page = visit(served.url, "screen=tables&score=correct")
    page.get_by_label("Compare with").select_option(label="an earlier step")
    expect(column(page, "loss (a @2)").first).to_have_text(f"{frames[1]['loss'][0]:g}")
    page.get_by_label("Step of trial 2").select_option(label="step 1")
    page.get_by_label("Which rows").select_option(label="rows that differ")
    expect_rows(page, frames[0][frames[0]["correct"] != frames[2]["correct"]], 300)
    found = store.compare_examples(("a", 1), "a", "samples", "correct")
    expect(page.locator(".verdict p").first).to_have_text(found.verdict.splitlines()[0])


@pytest.mark.parametrize("in_a_report", [False, True])
def test_row_opens_with_its_image_and_its_sound(store, served, log, visit, in_a_report):
    row = {"text": HOSTILE, "image": Image(np.zeros((5, 7)), caption="a digit"), "sound": Audio(np.zeros(8000), 8000)}
    log("a", [{"samples": Table([row])}])
    page = visit(store.report() if in_a_report else served.url, "screen=tables")
    expect(column(page, "image").get_by_role("img")).to_have_js_property("naturalWidth", 7)
    column(page, "sound").click()
    dialog = page.get_by_role("dialog", name="The row in full")
    expect(dialog).to_contain_text(HOSTILE)
    expect(dialog.get_by_role("img", name="a digit")).to_have_js_property("naturalWidth", 7)
    expect(dialog.locator("audio")).to_have_js_property("duration", 1)


def test_report_has_the_first_rows_and_the_verdict_and_says_what_it_left_out(store, pair, visit):
    base, _ = pair
    page = visit(store.report())
    go_to(page, "Tables")
    expect_rows(page, base[:200], 300)
    expect(page.locator(".left-out")).to_contain_text("Rows past the first 200.")
    page.get_by_role("searchbox", name="Search rows").fill("plum")
    from_menu(page, "Options for the column loss", "Sort from lowest")
    expect_rows(page, base[:200].query("id % 3 == 1").sort_values("loss"), 300)

    page.get_by_role("searchbox", name="Search rows").fill("")
    page.get_by_label("Compare with").select_option(label="tuned")
    found = store.compare_examples("tuned", "base", "samples", "correct")
    expect(page.locator(".verdict p").first).to_have_text(found.verdict.splitlines()[0])
    page.get_by_label("Which rows").select_option(label="rows that differ")
    expect(page.locator("main .finding").get_by_role("status")).to_have_text(f"{len(found.rows)} of 300 rows")
