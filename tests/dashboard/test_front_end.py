"""What the report and the dashboard share, in Chromium, on a report."""

import csv
import io
import math
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from tests.dashboard.browsing import HOSTILE, chart, column, drag, expect, go_to, names, saved
from tests.studies import fill, trial
from tests.support import cli

pytestmark = [pytest.mark.browser, pytest.mark.sqlite_only]


def test_trials_sort_numbers_as_numbers_and_names_by_the_numbers_in_them(store, log, visit):
    for name, depth in {"lr0.1": 10, "lr0.05": 2, "lr1e-4": 1234567}.items():
        log(name, [{"val/loss": depth + 0.4}], {"depth": depth})
    log("bare", [{"val/loss": math.nan}])
    page = visit(store.report())
    expect(column(page, "val/loss (last)")).to_have_text(["2.400", "10.40", "1234567", "NaN"])
    for order in (["2", "10", "1234567"], ["1234567", "10", "2"]):
        page.click("aside th button:has-text('depth')")
        expect(column(page, "depth")).to_have_text([*order, ""])
    page.click("aside th button:has-text('trial')")
    expect(names(page)).to_have_text(["bare", "lr1e-4", "lr0.05", "lr0.1"])


def test_report_searches_for_words_and_filters_each_column(store, log, visit):
    for index, (name, optimizer) in enumerate({"a": "sgd", "b": "adam", "c": "adam"}.items()):
        log(name, [{"loss": index}], {"optimizer": optimizer})
    page = visit(store.report())
    page.get_by_label("Filter trials").fill("ADAM")
    expect(names(page)).to_have_text(["b", "c"])
    page.get_by_label("Filter trials").fill("loss<1")
    expect(page.locator(".problems")).to_contain_text("choose a column")
    expect(names(page)).to_have_count(0)
    page.get_by_label("Filter trials").fill("")
    page.get_by_label("Filter a column").select_option("config/optimizer")
    page.get_by_role("dialog").get_by_label("adam").check()
    page.get_by_role("dialog").get_by_role("button", name="Filter").click()
    page.get_by_label("Filter a column").select_option(label="loss (last)")
    page.get_by_role("dialog").get_by_label("To").fill("1")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["b"])


def test_report_smooths_a_long_skewed_curve_to_its_mean(store, visit):
    values = np.random.default_rng(0).exponential(size=100_000).tolist()
    fill(store, [trial("a", "x", 0, [{"loss": value} for value in values])])
    drawn = pd.read_csv(io.BytesIO(saved(visit(store.report(), "smooth=0.99"), "loss", "CSV")))
    assert drawn["value"].mean() > 2.5 and drawn["smoothed"].mean() == pytest.approx(1, abs=0.05)


def test_back_and_reload_show_what_the_controls_say(store, sweep, visit):
    page = visit(store.report(), "screen=compare")
    page.get_by_label("Value to compare").select_option(label="test/acc (last)")
    page.get_by_label("Filter trials").fill("lr1-")
    page.reload()
    expect(names(page)).to_have_count(6)
    chart(page, "test/acc by depth")
    page.go_back()
    expect(page.get_by_label("Filter trials")).to_have_value("")
    expect(names(page)).to_have_count(24)
    page.go_back()
    expect(page.get_by_label("Value to compare")).to_have_value("result/val/loss:last")
    plot = chart(page, "val/loss by lr").get_by_role("img")

    drag(page, plot, (0.4, 0.4), (0.52, 0.4))
    expect(column(page, "lr")).to_have_text(["0.01"] * 6)
    page.get_by_role("button", name="Remove lr: 0.01").click()
    drag(page, chart(page, "val/loss (last) by config").get_by_role("img"), (0.36, 0.12), (0.36, 0.45))
    expect(column(page, "depth")).to_have_text(["10"] * 12)


def test_charts_follow_the_shown_trials_and_their_means_are_those_of_pandas(store, sweep, visit):
    page = visit(store.report())
    page.get_by_role("checkbox", name="Show all").click()
    expect(chart(page, "val/loss")).to_contain_text("Every trial is hidden")
    page.get_by_role("checkbox", name="Show lr1-d10-s2").press("Space")
    expect(page.get_by_role("checkbox", name="Show lr1-d10-s2")).to_be_focused()
    assert set(pd.read_csv(io.BytesIO(saved(page, "val/loss", "CSV")))["line"]) == {"lr1-d10-s2"}
    assert saved(page, "val/loss", "PNG").startswith(b"\x89PNG")

    expect(page.get_by_role("checkbox", name="Show all")).to_have_attribute("aria-checked", "mixed")
    page.get_by_role("checkbox", name="Show all").click()
    page.get_by_label("Group by").select_option("seeds")
    drawn = pd.read_csv(io.BytesIO(saved(page, "test/acc", "CSV"))).query("line == 'lr=1, depth=2'")
    by_step = store.progress(where={"config/lr": 1, "config/depth": 2}).groupby("step")["test/acc"]
    assert drawn["value"].tolist() == pytest.approx(by_step.mean().tolist())
    assert drawn["high"].tolist() == pytest.approx((by_step.mean() + by_step.std()).tolist())


def test_nan_is_marked_and_never_bridged(store, log, visit):
    log("gap", [{"loss": value} for value in (4, 3, math.nan, 2, 1, math.nan)])
    page = visit(store.report())
    expect(chart(page, "loss")).to_contain_text("Diverged: gap. A line breaks at NaN or an infinity: 2")
    expect(page.locator("aside tbody")).to_contain_text("diverged")
    line = ElementTree.fromstring(saved(page, "loss", "SVG")).find("{*}svg/{*}path")
    assert re.sub("[^ML]", "", line.get("d")) == "MLML"


def test_on_a_phone_long_names_are_told_apart_and_a_tap_reads_a_value(store, log, visit):
    for start, middle, end in ("a", 1, 0), ("a", 1, 1), ("a", 2, 0), ("b", 2, 0):
        name = f"{start}_PPO_MountainCarContinuous_with_a_long_name_lr={middle}_and_much_more_that_is_shared_{end}"
        log(name, [{"loss": 1234567 + step} for step in range(9)], {f"key{n}": name for n in range(9)})
    page = visit(store.report(), viewport={"width": 390, "height": 700}, has_touch=True)
    plot = chart(page, "loss").get_by_role("img")
    plot.tap(position={"x": plot.bounding_box()["width"] - 14, "y": 20})
    expect(page.locator(".tip")).to_contain_text("1234575")
    tip = page.locator(".tip").bounding_box()
    assert 0 <= tip["x"] <= tip["x"] + tip["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.get_by_role("link", name="Trials").tap()
    expect(names(page).first).to_contain_text(re.compile("^a.*….*lr=1.*….*0$"))
    assert len(set(names(page).all_text_contents())) == 4
    page.locator("aside .grid").evaluate("grid => grid.scrollLeft = 900")
    for box in (names(page).first.bounding_box(), page.locator("aside td.score").first.bounding_box()):
        assert 0 <= box["x"] <= box["x"] + box["width"] <= 390


def test_each_failed_trial_stands_under_its_own_traceback(store, logger, visit):
    def in_loading():
        raise ValueError("out of memory")

    def in_training():
        raise ValueError("out of memory")

    for index in range(30):
        with pytest.raises(ValueError), logger(f"t{index}"):
            (in_training if index % 2 else in_loading)()
    page = visit(store.report(), "screen=failures")
    expect(page.locator("summary").first).to_have_text("30 × ValueError: out of memory")
    expect(page.locator("details details", has_text="t28").locator("pre")).to_contain_text("in in_loading")
    page.locator(".failures").get_by_role("button", name="t29").click()
    expect(page.locator("main pre").first).to_contain_text("in in_training")


def test_experiments_show_one_at_a_time_unless_pooled(store, log, visit):
    log("a", [{"loss": 1}], experiment="vision")
    log("b", [{"reward": 1}], experiment="control")
    page = visit(store.report())
    for experiment, trials, charts in ("control", ["b"], 1), ("vision", ["a"], 1), ("", ["control/b", "vision/a"], 2):
        page.get_by_label("Experiment", exact=True).select_option(experiment)
        expect(names(page)).to_have_text(trials)
        expect(page.get_by_role("img")).to_have_count(charts)


def test_users_text_stays_text_in_the_report_and_in_a_plot(store, url, logger, visit, tmp_path):
    for index in range(2):
        config = {HOSTILE: HOSTILE * index, "seed": 0, f"same{HOSTILE}": HOSTILE, "huge": 10**400 * index}
        with pytest.raises(ValueError), logger(f"={HOSTILE}{index}", config, experiment=HOSTILE) as one:
            one.on_result({HOSTILE: 1.0, "\ud800": math.inf, "__proto__": 1})
            one.on_result({HOSTILE: 1e308 * (-1) ** index})
            raise ValueError(HOSTILE)
    page = visit(store.report(metric=HOSTILE, mode="min", over="seed"), "screen=curves")
    assert page.title() == page.text_content("h1") == HOSTILE
    expect(names(page).first).to_have_attribute("title", f"={HOSTILE}1")
    assert HOSTILE in "".join(ElementTree.fromstring(saved(page, HOSTILE, "SVG")).itertext())
    assert list(csv.reader(io.StringIO(saved(page, HOSTILE, "CSV").decode())))[1][0] == f"'={HOSTILE}1"
    for screen in ("Compare", "Trial", "Failures"):
        go_to(page, screen)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        assert page.locator("img").count() == 0

    cli("plot", HOSTILE, "--color", HOSTILE, "-s", url, "-o", "plot.html")
    page = visit(tmp_path / "plot.html")
    page.wait_for_selector("#vis canvas, #vis svg.marks")
    assert page.locator("img").count() == 0


def test_report_opens_with_no_trials_and_with_no_numbers(store, log, visit):
    expect(visit(store.report("empty.html")).locator("main")).to_have_text("No trials")
    log("a", [{"phase": "warm"}])
    page = visit(store.report())
    expect(names(page)).to_have_text(["a"])
    expect(page.locator("main")).to_contain_text("No numbers yet")
