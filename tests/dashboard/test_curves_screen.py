"""The Curves screen, in Chromium: what can be set for a chart, and the charts that the user adds."""

import datetime
import re
from xml.etree import ElementTree

import pytest

from resultstore.ingest.applier import Applier
from resultstore.ingest.bulk import apply_stream
from resultstore.journal import events
from tests.dashboard.browsing import (
    button,
    chart,
    checkbox,
    drag,
    expect,
    exported,
    from_menu,
    names,
    points,
    saved,
    submit,
)

pytestmark = [pytest.mark.browser, pytest.mark.sqlite_only]


def fill_in(page, fields):
    for label, value in fields.items():
        control = page.get_by_role("dialog").get_by_label(label, exact=True)
        if control.evaluate("node => node.matches('select')"):
            control.select_option(label=value)
        else:
            control.fill(value)


def set_chart(page, title, fields):
    from_menu(page, f"More for {title}", "Settings…")
    fill_in(page, fields)
    submit(page, "Apply")


def add_chart(page, keys, fields=None):
    button(page, "Add a chart").click()
    for key in keys:
        page.get_by_label("Add a key").select_option(key)
    fill_in(page, fields or {})
    submit(page, "Add")


def titles(page):
    return page.locator("main figure h3")


def legend(page, title):
    return chart(page, title).get_by_role("list", name="Legend").get_by_role("listitem")


def inks(page, title):
    """The colour and the dashes of each line of a saved figure, in the order of its legend."""
    lines = ElementTree.fromstring(saved(page, title, "SVG")).findall("{*}path[@stroke-width='2']")
    return [(line.get("stroke"), line.get("stroke-dasharray")) for line in lines]


def written(page, title):
    return list(ElementTree.fromstring(saved(page, title, "SVG")).itertext())


@pytest.fixture
def pair(log):
    for scale, name in enumerate("ab", 1):
        log(
            name,
            [{"loss": scale * 10**n, "acc": n / 4, "gap": scale, "epoch": 10 * n} for n in range(4)],
            {"lr": scale},
        )


def test_charts_settings_change_only_that_chart_and_survive_a_reload(store, served, pair, visit):
    page = visit(served.url)
    others = points(page, "acc")
    set_chart(page, "loss", {"x axis": "epoch", "Smoothing": "0.5", "y scale": "log", "Legend": "always"})
    set_chart(page, "gap", {"Lowest y": "1.5", "Highest y": "900", "Title": "The gap"})
    page.reload()
    line = points(page, "loss").query("line == 'a'")
    assert line["epoch"].tolist() == [0, 10, 20, 30]
    assert line["smoothed"].tolist() == pytest.approx(store.progress(trial="a")["loss"].ewm(alpha=0.5).mean().tolist())
    assert {"1", "10", "100"} <= set(written(page, "loss"))
    expect(legend(page, "loss")).to_have_text(["a", "b"])
    expect(chart(page, "The gap")).to_contain_text("Some values are outside its y range.")
    assert "800" in written(page, "The gap")
    assert points(page, "acc").equals(others)
    expect(legend(page, "acc")).to_have_count(0)


def test_tip_in_a_long_run_tells_the_step_the_elapsed_and_the_clock_time(store, served, visit):
    start, attempt = datetime.datetime(2026, 3, 1, 8, tzinfo=datetime.timezone.utc).timestamp(), events.new_attempt_id()
    stream = [events.Started(int(start * 1e6), "exp", "a", {})]
    stream += [events.Result(int((start + 10 * step) * 1e6), step, {"loss": step, "acc": 1}) for step in range(4000)]
    list(apply_stream(Applier(store._open.database), ((attempt, n, one) for n, one in enumerate(stream, 1)), 60))
    page = visit(served.url, "x=time&zoom=36000,36100", timezone_id="UTC")
    plot = chart(page, "loss").get_by_role("img")
    plot.press("ArrowRight")
    expect(page.locator(".tip p")).to_have_text("step 3600 · 10:00:00.00 elapsed · 2026-03-01 18:00:00")
    plot.press("ArrowRight")
    expect(page.locator(".tip p")).to_have_text("step 3601 · 10:00:10.00 elapsed · 2026-03-01 18:00:10")

    set_chart(page, "loss", {"x axis": "clock time"})
    assert points(page, "loss")["clock time"].tolist() == [start + 10 * step for step in range(4000)]
    assert "12:00" in written(page, "loss")


def test_chart_has_a_panel_for_each_task_with_each_method_in_one_colour(store, served, study, visit):
    page = visit(served.url, "group=config/method&group=config/task&search=val/acc")
    set_chart(page, "val/acc", {"A panel for each": "task"})
    expect(titles(page)).to_have_text(["val/acc: task=cats", "val/acc: task=dogs"])
    for task in "cats", "dogs":
        means = points(page, f"val/acc: task={task}").set_index("line")["value"]
        own = store.progress(where={"config/task": task, "config/method": "adam"})
        assert len(means) == 2 and means["method=adam"] == pytest.approx(own["val/acc"].mean())
        expect(legend(page, f"val/acc: task={task}")).to_have_count(2)
    assert inks(page, "val/acc: task=cats") == inks(page, "val/acc: task=dogs")


def test_charts_are_added_ordered_sized_hidden_and_removed_and_a_saved_view_keeps_them(served, log, visit):
    log("a", [dict.fromkeys("uvw", step) for step in range(3)])
    page = visit(served.url)
    add_chart(page, "uv", {"Title": "mine"})
    from_menu(page, "More for w", "Move earlier")
    expect(titles(page)).to_have_text(["mine", "u", "w", "v"])
    chart(page, "w").get_by_role("heading").drag_to(chart(page, "u"))
    expect(titles(page)).to_have_text(["mine", "w", "u", "v"])
    from_menu(page, "More for u", "Hide")
    from_menu(page, "More for v", "Enlarge")
    from_menu(page, "More for mine", "Remove")
    expect(titles(page)).to_have_text(["w", "v"])
    button(page, "Undo").click()
    from_menu(page, "Views", "Save this view…")
    page.get_by_label("Name", exact=True).fill("mine")
    submit(page, "Save")

    page = visit(served.url)
    from_menu(page, "Views", "mine")
    expect(titles(page)).to_have_text(["mine", "w", "v"])
    expect(legend(page, "mine")).to_have_text(["u", "v"])
    assert chart(page, "v").bounding_box()["width"] > 1.9 * chart(page, "w").bounding_box()["width"]
    button(page, "Show the chart u").click()
    expect(titles(page)).to_have_text(["mine", "w", "u", "v"])


def test_key_is_drawn_against_a_config_value(store, served, sweep, visit):
    page = visit(served.url)
    add_chart(page, ["test/acc"], {"x axis": "lr (config)"})
    drawn = points(page, "test/acc by lr").set_index("trial")
    last = store.progress().query("step == 5").set_index("trial")
    assert drawn.iloc[:, 1].to_dict() == pytest.approx(last["test/acc"].to_dict())
    assert drawn["lr"].to_dict() == store.trials().set_index("trial")["config/lr"].to_dict()


def test_expression_is_drawn_and_a_wrong_one_is_refused_with_the_reason(store, served, pair, visit):
    page = visit(served.url)
    button(page, "Add a chart").click()
    for typed, reason in ("loss - nothing", "nothing"), ("loss -", "."):
        fill_in(page, {"Expression": typed})
        with page.expect_response("**/curves"):
            button(page, "Add").click()
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(reason)
    fill_in(page, {"Expression": "loss - 2 * acc"})
    submit(page, "Add")
    assert points(page, "loss - 2 * acc")["value"].tolist() == store.progress().eval("loss - 2 * acc").tolist()


def test_own_charts_are_the_same_in_an_exported_report(served, pair, visit, tmp_path):
    page = visit(served.url)
    add_chart(page, ["loss", "acc"], {"x axis": "epoch"})
    add_chart(page, [], {"Expression": "loss / gap", "Title": "ratio"})
    add_chart(page, ["acc"], {"x axis": "lr (config)"})
    add_chart(page, ["gap"], {"A panel for each": "lr"})
    from_menu(page, "More for gap", "Hide")
    report = visit(exported(page, tmp_path / "view.html"))
    for title in "loss, acc", "ratio", "acc by lr", "gap: lr=2":
        assert saved(report, title, "CSV") == saved(page, title, "CSV")
    expect(titles(report)).to_have_text(titles(page).all_text_contents())


def test_each_of_several_keys_is_named_and_has_one_colour_in_every_chart(served, log, visit):
    log("a", [dict.fromkeys("uvwxyz", step) for step in range(3)])
    page = visit(served.url)
    add_chart(page, "uvwxyz", {"Title": "all"})
    add_chart(page, "zv", {"Title": "two"})
    expect(legend(page, "all")).to_have_text(list("uvwxyz"))
    every = dict(zip("uvwxyz", inks(page, "all"), strict=True))
    assert len(set(every.values())) == 6 and inks(page, "two") == [every["z"], every["v"]]

    log("b", [dict.fromkeys("uvwxyz", step) for step in range(3)])
    expect(legend(page, "all")).to_have_count(12)
    assert len(set(inks(page, "all"))) == 12


def test_few_shown_trials_never_share_a_colour_and_one_can_be_chosen(served, log, visit):
    for number in range(24):
        log(f"t{number}", [{"loss": number}])
    page = visit(served.url, viewport={"width": 1280, "height": 1100})
    checkbox(page, "Show t0").click(modifiers=["Alt"])
    checkbox(page, "Show t20").click()
    (first, _), (second, _) = inks(page, "loss")
    assert first != second
    expect(checkbox(page, "Show t20")).to_have_attribute("style", f"--color: {second}")

    from_menu(page, "More for t20", "Choose its colour…")
    page.get_by_label("Another colour").fill(first)
    page.reload()
    (moved, _), (chosen, _) = inks(page, "loss")
    assert chosen == first != moved


@pytest.mark.parametrize("in_a_report", [False, True])
def test_fork_is_marked_where_it_parts_and_a_resume_at_its_first_step(store, served, log, visit, in_a_report):
    log("a", [{"loss": 9 - step} for step in range(5)])
    log("a", [{"loss": 4}] * 3, resume_from=4)
    log("fork", [{"loss": 1}] * 2, fork_from=("a", 2))
    page = visit(store.report() if in_a_report else served.url)
    expect(chart(page, "loss")).to_contain_text("◇ forked, ▷ resumed.")
    assert points(page, "loss").query("line == 'fork'")["value"].tolist() == [9, 8, 1, 1]
    plot, marked = chart(page, "loss").get_by_role("img"), {}
    for step in range(1, 8):
        plot.press("ArrowRight")
        expect(page.locator(".tip p")).to_have_text(f"step {step}")
        marked |= dict.fromkeys(re.findall(r"(\w+) here", page.locator(".tip").text_content()), step)
    assert marked == {"forked": 2, "resumed": 5}


def test_bookkeeping_keys_are_folded_away_until_opened_or_searched(served, log, visit):
    log("a", [{"loss": 1, "pid": 7, "timestamp": 1e9}])
    page = visit(served.url)
    expect(titles(page)).to_have_text(["loss"])
    page.get_by_label("Search keys").fill("pid")
    expect(titles(page)).to_have_text(["pid"])
    page.get_by_label("Search keys").fill("")
    page.get_by_role("button", name="bookkeeping").click()
    expect(titles(page)).to_have_text(["loss", "pid", "timestamp"])


def test_charts_stay_drawn_when_the_zoom_changes_while_the_server_is_away(store, log, visit):
    log("a", [{"loss": step, "acc": step} for step in range(50)])
    with store.ui(0) as served:
        page = visit(served.url)
        plot = chart(page, "loss").get_by_role("img")
        chart(page, "acc")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    drag(page, plot, (0.4, 0.5), (0.7, 0.5))
    for key in "loss", "acc":
        expect(chart(page, key)).to_contain_text("Not up to date.")
        chart(page, key).get_by_role("img").hover()
        expect(page.locator(".tip")).to_contain_text(re.compile(r"step 2\d"))
    expect(names(page)).to_have_text(["a"])
