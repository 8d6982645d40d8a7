"""The Trials screen, in Chromium: its columns, groups and selection."""

import re
from urllib.parse import urlencode

import pandas as pd
import pytest

from tests.dashboard.browsing import (
    button,
    chart,
    checkbox,
    column,
    downloaded,
    drag,
    expect,
    from_menu,
    go_to,
    names,
    points,
    submit,
)
from tests.studies import fill, trial

pytestmark = [pytest.mark.browser, pytest.mark.sqlite_only]


def heading(page, title):
    return page.locator(f"aside th[title='{title}']")


def headings(page):
    """The labels of the columns that can be arranged."""
    return page.locator("aside th[title] span")


def for_column(page, title, action):
    from_menu(page, f"Options for the column {title}", action)


def selected(page):
    return page.locator("aside tr:has(.tick[aria-checked=true]) [data-action=open]")


@pytest.fixture
def six(log):
    for number in range(6):
        log(f"t{number}", [{"loss": number}], {"lr": number})


def test_arranged_columns_survive_a_reload_and_a_saved_view(served, sweep, visit):
    page = visit(served.url, "screen=trials")
    button(page, "Columns").click()
    for title in "status", "step", "duration", "started":
        checkbox(page, title).uncheck()
    checkbox(page, "data").check()
    page.get_by_label("Search columns").fill("acc")
    checkbox(page, "test/acc (mean)").check()
    submit(page, "Done")
    expect(headings(page)).to_have_text(["val/loss", "data", "test/acc", "lr", "depth", "seed", "test/acc"])
    expect(column(page, "test/acc (mean)").first).to_have_text("0.3000")

    for_column(page, "test/acc (last)", "Hide")
    for_column(page, "depth", "Move left")
    expect(headings(page)).to_have_text(["val/loss", "data", "test/acc", "depth", "lr", "seed"])
    heading(page, "data").locator("span").drag_to(heading(page, "lr"))
    expect(headings(page)).to_have_text(["val/loss", "test/acc", "depth", "lr", "data", "seed"])
    for_column(page, "seed", "Pin")
    width = heading(page, "lr").bounding_box()["width"]
    grip = heading(page, "lr").locator(".grip")
    drag(page, grip, (0.25, 0.5), (0.25 + 300 / grip.bounding_box()["width"], 0.5))
    for_column(page, "lr", "Wider")
    assert "sort=" not in page.url
    from_menu(page, "Views", "Save this view…")
    page.get_by_label("Name", exact=True).fill("mine")
    submit(page, "Save")

    page.reload()
    other = visit(served.url)
    from_menu(other, "Views", "mine")
    for shown in page, other:
        expect(headings(shown)).to_have_text(["val/loss", "seed", "test/acc", "depth", "lr", "data"])
        assert heading(shown, "lr").bounding_box()["width"] == pytest.approx((width + 300) * 1.5, abs=2)

    page.set_viewport_size({"width": 800, "height": 600})
    page.locator("aside .grid").evaluate("grid => grid.scrollLeft = 9999")
    expect(heading(page, "data")).to_be_in_viewport()
    name, seed = names(page).first.bounding_box(), heading(page, "seed").bounding_box()
    assert 0 < name["x"] < seed["x"] and heading(page, "lr").bounding_box()["x"] < seed["x"]
    button(page, "Columns").click()
    submit(page, "Back to the default columns")
    expect(heading(page, "status")).to_be_attached()
    expect(heading(page, "data")).to_have_count(0)


@pytest.mark.parametrize("in_a_report", [False, True])
def test_csv_and_copy_are_the_table_as_shown_in_all_its_digits(store, served, sweep, visit, in_a_report):
    place = store.report() if in_a_report else served.url
    page = visit(place, "screen=trials", permissions=["clipboard-read", "clipboard-write"])
    for title in "step", "duration", "started", "seed":
        for_column(page, title, "Hide")
    for_column(page, "lr", "Move right")
    page.get_by_label("Filter trials").fill("d10-")
    for_column(page, "val/loss (last)", "Sort from highest")
    last = store.progress(where={"config/depth": 10}).query("step == 5").sort_values("val/loss", ascending=False)
    expect(names(page)).to_have_text(last["trial"].tolist())

    download = downloaded(page, button(page, "CSV"))
    table = pd.read_csv(download.path())
    assert download.suggested_filename == "exp-trials.csv"
    assert list(table) == ["trial", "val/loss (last)", "config/depth", "config/lr", "test/acc (last)", "status"]
    assert table["trial"].tolist() == last["trial"].tolist()
    for key in "val/loss", "test/acc":
        assert table[f"{key} (last)"].tolist() == pytest.approx(last[key].tolist(), rel=1e-14)
    button(page, "Copy").click()
    expect(page.get_by_text("Copied.")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == download.path().read_text().replace(",", "\t")


@pytest.mark.parametrize("in_a_report", [False, True])
def test_groups_fold_and_their_means_are_those_of_pandas(store, served, sweep, visit, in_a_report):
    page = visit(store.report() if in_a_report else served.url, "screen=trials")
    for_column(page, "lr", "Group by this")
    button(page, "Fold all").click()
    last = store.progress().query("step == 5")
    means = last.groupby(last["trial"].str.extract("lr(.*?)-")[0])["val/loss"].mean().sort_values()
    expect(page.locator("aside [data-action=fold]")).to_have_text([f"lr={lr}" for lr in means.index])
    expect(column(page, "val/loss (last)")).to_have_text([f"{mean:.3f}" for mean in means])
    expect(names(page)).to_have_count(0)

    button(page, "lr=0.1").click()
    expect(names(page)).to_have_text([re.compile("^lr0.1-")] * 6)
    checkbox(page, "Select lr=1").click()
    expect(page.get_by_role("toolbar", name="Selection")).to_contain_text("6 selected")
    table = pd.read_csv(downloaded(page, button(page, "CSV")).path())
    assert len(table) == 4 + 6
    assert table.query("trial == '(mean)'")["val/loss (last)"].tolist() == pytest.approx(means.tolist())
    button(page, "Remove grouped by lr").click()
    expect(selected(page)).to_have_text([re.compile("^lr1-")] * 6)


def test_selecting_changes_no_chart_and_hiding_changes_no_selection(served, six, visit):
    page = visit(served.url)
    checkbox(page, "Select t1").click()
    checkbox(page, "Select t3").click(modifiers=["Shift"])
    expect(selected(page)).to_have_text(["t1", "t2", "t3"])
    assert points(page, "loss")["line"].nunique() == 6
    checkbox(page, "Show t3").click()
    checkbox(page, "Show t5").click(modifiers=["Shift"])
    expect(page.locator(".summary")).to_contain_text("3 hidden")
    assert points(page, "loss")["line"].tolist() == ["t0", "t1", "t2"]
    expect(selected(page)).to_have_text(["t1", "t2", "t3"])

    from_menu(page, "More for the selection", "Show only these in the charts")
    assert points(page, "loss")["line"].tolist() == ["t1", "t2", "t3"]
    checkbox(page, "Select all").click()
    expect(page.get_by_role("toolbar", name="Selection")).to_contain_text("6 selected")
    button(page, "Clear the selection").click()
    expect(selected(page)).to_have_count(0)


def test_thousands_of_trials_scroll_to_their_end_with_few_rows_in_the_page(store, served, visit):
    fill(store, [trial("m", "t", seed, [{"loss": seed}]) for seed in range(2500)])
    page = visit(served.url, "screen=trials")
    checkbox(page, "Select all").click()
    page.get_by_role("checkbox", name="Select m-t-1-").click()
    expect(page.get_by_role("toolbar", name="Selection")).to_contain_text("2,499 selected")
    names(page).first.hover()
    page.mouse.wheel(0, 10**6)
    expect(column(page, "seed").last).to_have_text("2499")
    expect(column(page, "seed").last).to_be_in_viewport()
    assert page.locator("aside tr").count() < 60 and len(page.url) < 200
    assert pd.read_csv(downloaded(page, button(page, "CSV")).path())["config/seed"].tolist() == list(range(2500))

    for_column(page, "seed", "Sort from highest")
    expect(column(page, "seed").first).to_have_text("2499")
    # "All" must not come to mean other trials than were selected.
    page.get_by_label("Filter trials").fill("seed < 5")
    expect(names(page)).to_have_count(5)
    expect(page.get_by_role("toolbar", name="Selection")).to_be_hidden()


def test_any_set_of_experiments_is_listed_together(served, log, visit):
    for loss, experiment in enumerate(["audio", "text", "vision"]):
        log("a", [{"loss": loss}], experiment=experiment)
    page = visit(served.url, "screen=trials&experiment=audio")
    page.get_by_label("Experiment", exact=True).select_option(label="Choose several…")
    page.get_by_role("dialog").get_by_label("vision").check()
    submit(page, "Show")
    expect(names(page)).to_have_text(["audio/a", "vision/a"])
    page.reload()
    expect(page.get_by_label("Experiment", exact=True).locator(":checked")).to_have_text("audio and vision")
    go_to(page, "Curves")
    assert points(page, "loss")["value"].tolist() == [0, 2]


def test_tags_are_chips_and_each_can_be_a_column(served, log, visit):
    log("a", [{"loss": 1}], tags={"baseline": "", "paper": "icml", "note": "No chip.", "goal/loss": "min"})
    log("b", [{"loss": 2}])
    page = visit(served.url, "screen=trials")
    expect(column(page, "tags").locator(".tag")).to_have_text(["baseline", "paper: icml"])
    expect(column(page, "note (tag)")).to_have_text(["No chip.", ""])
    button(page, "Columns").click()
    checkbox(page, "baseline (tag)").check()
    expect(column(page, "baseline (tag)")).to_have_text(["✓", ""])


@pytest.mark.parametrize("in_a_report", [False, True])
def test_long_config_value_opens_whole(store, served, log, visit, in_a_report):
    prompts = [" ".join(f"{name}{number}" for number in range(300)) for name in "ab"]
    for loss, prompt in enumerate(prompts):
        log(f"t{loss}", [{"loss": loss}], {"prompt": prompt})
    page = visit(store.report() if in_a_report else served.url, "screen=trials")
    column(page, "prompt").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(prompts[0])
    button(page, "Next").click()
    expect(page.get_by_role("dialog")).to_contain_text(prompts[1])
    submit(page, "Close")
    button(page, "t1").click()
    page.get_by_role("tab", name="Config").click()
    expect(page.get_by_role("tabpanel")).to_contain_text(prompts[1])


def test_trials_are_filtered_sorted_selected_and_tagged_by_keyboard_alone(store, served, six, visit):
    def reach(target, key="Tab"):
        expect(target).to_be_visible()
        for _ in range(60):
            if target.evaluate("node => node === document.activeElement"):
                return
            page.keyboard.press(key)
        pytest.fail(f"{key} does not reach {target}")

    page = visit(served.url)
    expect(names(page)).to_have_count(6)
    reach(page.get_by_role("link", name="Trials"))
    page.keyboard.press("Enter")
    reach(page.get_by_label("Filter trials"))
    page.keyboard.type("lr < 4")
    expect(names(page)).to_have_text(["t0", "t1", "t2", "t3"])
    reach(checkbox(page, "Select t0"))
    page.keyboard.press("ArrowUp")
    reach(button(page, "Options for the column lr"), "ArrowRight")
    page.keyboard.press("Enter")
    reach(button(page, "Sort from highest"), "ArrowDown")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["t3", "t2", "t1", "t0"])

    page.keyboard.press("ArrowDown")
    reach(checkbox(page, "Select t3"), "ArrowLeft")
    for key in "Space", "ArrowDown", "ArrowDown", "Space":
        page.keyboard.press(key)
    expect(page.get_by_role("toolbar", name="Selection")).to_contain_text("2 selected")
    reach(button(page, "Tag"))
    page.keyboard.press("Enter")
    page.keyboard.type("odd\n")
    expect(column(page, "tags")).to_have_text(["odd", "", "odd", ""])
    assert [name for name in store.trials()["trial"] if store.trial(name).tags] == ["t1", "t3"]
    expect(button(page, "Tag")).to_be_focused()


def test_view_that_the_release_before_saved_still_opens(store, served, sweep, visit):
    old = {
        "experiment": "exp",
        "columns": "min:val/loss",
        "brushes": '["config/lr","levels",0.1]',
        "sort": "result/val/loss:min",
        "descending": 1,
        "wide": 1,
        "pinned": '["val/loss","test/acc"]',
        "large": "test/acc",
        "logged": "val/loss",
    }
    store.save_view("old", urlencode(old))
    page = visit(served.url)
    from_menu(page, "Views", "old")
    lowest = store.progress(where={"config/lr": 0.1}).groupby("trial")["val/loss"].min().sort_values(ascending=False)
    expect(names(page)).to_have_text(lowest.index.tolist())
    expect(column(page, "val/loss (min)")).to_have_text([f"{value:.3f}" for value in lowest])
    assert points(page, "val/loss, test/acc")["line"].nunique() == 2 * 6
    expect(chart(page, "test/acc")).to_contain_class("large")
    button(chart(page, "val/loss"), "More for val/loss").click()
    expect(button(page, "Linear scale")).to_be_visible()
