"""The HTML report: what the file holds, and how it behaves in Chromium."""

import itertools
import json
import math
import re
import shutil

import numpy as np
import pytest

from resultstore import ResultStoreError
from resultstore.ingest.applier import Applier
from resultstore.ingest.bulk import apply_stream
from resultstore.journal import events
from resultstore.web import report
from tests.support import cli

HOSTILE = "</script><img src=x onerror=alert(1)><!-- $title \"'&amp;"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def data_of(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


@pytest.fixture
def sweep(log):
    """Eight configs and three seeds. Validation is best at step 3, and best of all for lr=0.01, depth=2."""
    for lr, depth, seed in itertools.product([0.001, 0.01, 0.1, 1], [2, 10], range(3)):
        floor = abs(math.log10(lr) + 2.2) + depth / 100 + seed / 1000
        results = [{"val/loss": floor + abs(step - 3), "test/acc": step / 10 - seed / 100} for step in range(1, 6)]
        log(f"lr{lr}-d{depth}-s{seed}", results, {"lr": lr, "depth": depth, "seed": seed, "data": "digits"})


def test_sweep_goes_from_training_to_leaderboard_banded_plot_and_report(store, sweep, tmp_path):
    top = store.top("val/loss", "min", scope="best", over="seed", report=["test/acc"])
    assert top["n"].tolist() == [3] * 8
    assert top.loc[0, ["config/lr", "config/depth", "mean", "test/acc"]].tolist() == pytest.approx(
        [0.01, 2, 0.221, 0.29]
    )

    store.plot("val/loss", over="seed").save(tmp_path / "loss.svg")
    drawn = (tmp_path / "loss.svg").read_text(encoding="utf-8")
    assert (drawn.count('class="mark-area'), drawn.count('class="mark-line')) == (8, 8)

    seeds = data_of(store.report("report.html", "val/loss", "min", scope="best", report=["test/acc"]))["seeds"]
    assert seeds["config"][0] == "lr=0.01, depth=2"
    assert {column["name"]: column["values"] for column in seeds["figures"]}["test/acc"] == top["test/acc"].tolist()


def test_report_ranks_as_top_does_and_does_not_name_the_store(store, url, sweep, tmp_path):
    done = cli("report", "test/acc", "--mode=min", "--max-step=2", '--where="config/depth" = 2', "-s", url)
    assert done.stdout == "Wrote report.html\n"
    data = data_of(tmp_path / "report.html")
    top = store.top("test/acc", "min", None, max_step=2, where={"config/depth": 2})
    assert data["trials"]["name"] == top["trial"].tolist()
    assert data["metrics"][0]["values"] == top["test/acc"].tolist()
    assert [setting["name"] for setting in data["settings"]] == ["lr", "seed"]
    assert url.rpartition("/")[2] not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_report_claims_no_ranking_where_the_direction_is_unknown(store, log):
    log("a", [{"energy": 1}])
    assert data_of(store.report())["trials"]["rank"] == [None]
    with pytest.raises(ResultStoreError, match="a mode of 'min' or 'max'"):
        store.report(scope="best")


def test_report_never_overwrites_a_file_that_is_no_page(store):
    with pytest.raises(ResultStoreError, match=r"end its name with \.html"):
        store.report("results.db")


@pytest.mark.sqlite_only
def test_thousand_trials_of_a_thousand_steps_fit_in_ten_megabytes(store, monkeypatch):
    """At a scale of 1 to 25: the trials, the budget of points and the bytes."""
    monkeypatch.setattr(report, "_POINTS", report._POINTS // 25)
    monkeypatch.setattr(report, "_LEADER_POINTS", report._LEADER_POINTS // 25)

    def stream():
        rng = np.random.default_rng(0)
        for trial in range(0, 1000, 25):
            attempt, at, values = events.new_attempt_id(), events.now(), rng.random(1000)
            values[trial] = 77
            started = events.Started(at, "big", f"t{trial}", {"lr": rng.random()})
            results = (events.Result(at, step, {"loss": value}) for step, value in enumerate(values.tolist()))
            for seq, event in enumerate([started, *results, events.Ended(at, "TERMINATED")], start=1):
                yield attempt, seq, event

    list(apply_stream(Applier(store._database), stream(), 60))
    path = store.report()
    assert path.stat().st_size < 10**7 / 25
    data = data_of(path)
    assert "thinned to at most" in data["notes"][0]
    spikes = [sum(gaps[: values.index(77) + 1]) for ((gaps, values),) in data["curves"][0]]
    assert [f"t{step}" for step in spikes] == data["trials"]["name"]


def test_report_names_the_keys_that_did_not_fit(store, log):
    for index in range(2):
        log(f"t{index}", [{f"m{key}": key for key in range(32)}], {f"c{key}": index for key in range(41)})
    assert data_of(store.report())["notes"] == ["Metrics: m30, m31.", "Settings: c40."]
    assert [one["name"] for one in data_of(store.report(metric="m1", metrics="m31"))["metrics"]] == ["m1", "m31"]


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium")
    assert path, "These tests need chromium on the PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def visit(chromium):
    """Opens a file. The test fails on any console message, dialog or other request."""
    page, opened, trouble = chromium.new_page(offline=True), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda request: request.url in opened or trouble.append(request.url))

    def go(path):
        opened.append(path.resolve().as_uri())
        page.goto(opened[-1])
        return page

    yield go
    page.close()
    assert not trouble


def column(page, name):
    place = page.locator("#leaderboard th button").all_text_contents().index(name) + 2
    return page.locator(f"#leaderboard td:nth-child({place})").all_text_contents()


@pytest.mark.browser
def test_leaderboard_sorts_numbers_as_numbers_with_gaps_last(store, sweep, log, visit):
    log("bare", [{"val/loss": math.nan}])
    page = visit(store.report())
    assert column(page, "trial")[0] == "lr0.01-d2-s0"
    for order in (["2", "10"], ["10", "2"]):
        page.click("#leaderboard th button:text-is('depth')")
        assert column(page, "depth") == [order[0]] * 12 + [order[1]] * 12 + [""]


@pytest.mark.browser
def test_filter_narrows_the_leaderboard_and_the_settings(store, sweep, visit):
    page = visit(store.report())
    for query, count in {
        "D10-s1": 4,
        "lr < 0.1 seed=2": 4,
        "config/lr>=1": 6,
        "status!=terminated": 0,
        "s0 d2": 4,
    }.items():
        page.fill("#filter", query)
        assert len(column(page, "trial")) == count
    assert page.locator("#settings figure").count() == 3
    assert "".join(path.get_attribute("d") for path in page.locator("#settings path").all()).count("M") == 3 * 4


@pytest.mark.browser
def test_curves_follow_the_selected_trials(store, sweep, visit):
    page = visit(store.report())

    def drawn():
        names = page.locator("#curves li").all_text_contents()
        assert page.locator("path.curve").count() == len(names)
        return names

    assert drawn() == column(page, "trial")[:5]
    page.click("#select-none")
    assert drawn() == []
    page.click("#leaderboard td:text-is('lr1-d10-s2')")
    page.click("#seeds td:text-is('lr=0.1, depth=2')")
    page.click("#leaderboard td:text-is('lr0.1-d2-s1')")
    assert drawn() == ["lr1-d10-s2", "lr0.1-d2-s0", "lr0.1-d2-s2"]

    def heights():
        return [float(y) for y in re.findall(r" ([\d.]+)", page.locator("path.curve").first.get_attribute("d"))]

    assert np.argmax(heights()) == 2
    page.select_option("#metric", "test/acc")
    page.check("#log")
    assert heights() == sorted(heights(), reverse=True)
    page.fill("#filter", "lr=1")
    page.click("#select-all")
    assert len(drawn()) == 8


@pytest.mark.browser
def test_users_text_stays_text_in_the_report_and_in_a_plot(store, url, logger, visit, tmp_path):
    for index in range(2):
        config = {HOSTILE: HOSTILE * index, "seed": 0, f"same{HOSTILE}": HOSTILE, "huge": 10**400 * index}
        with pytest.raises(ValueError), logger(f"{HOSTILE}{index}", config, experiment=HOSTILE) as one:
            one.on_result({HOSTILE: 1.0, "\ud800": math.inf})
            one.on_result({HOSTILE: 1e308 * (-1) ** index})
            raise ValueError(HOSTILE)
    page = visit(store.report(metric=HOSTILE, mode="min", over="seed"))
    assert page.title() == page.text_content("h1") == HOSTILE
    assert column(page, "trial") == [f"{HOSTILE}1", f"{HOSTILE}0"]
    assert page.text_content("#failures pre").endswith(f"ValueError: {HOSTILE}")
    assert page.locator("img").count() == 0

    cli("plot", HOSTILE, "--color", HOSTILE, "-s", url, "-o", "plot.html")
    page = visit(tmp_path / "plot.html")
    page.wait_for_selector("#vis canvas, #vis svg.marks")
    assert page.locator("img").count() == 0


@pytest.mark.browser
def test_report_opens_with_no_trials_and_with_no_numbers(store, log, visit):
    assert visit(store.report("empty.html")).text_content("#counts") == "0 trials"
    log("a", [{"phase": "warm"}])
    assert column(visit(store.report()), "trial") == ["a"]
