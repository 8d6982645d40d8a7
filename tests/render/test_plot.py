"""Plots: what they hold, the files that they make, and the terminal's."""

import itertools
import math
import sys
import xml.etree.ElementTree as ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from resultstore import ResultStoreError
from tests.support import cli, run_python


def results(values, key="loss"):
    return [{key: value} for value in values]


def notes(chart):
    return " ".join(chart.to_dict()["title"].get("subtitle", []))


def texts(chart, tmp_path):
    chart.save(tmp_path / "chart.svg")
    return [node.text for node in ElementTree.parse(tmp_path / "chart.svg").iter() if node.text]


def test_long_curve_is_thinned_and_keeps_its_ends_and_spikes(store, log):
    values = np.random.default_rng(0).random(3000)
    values[[1234, 2345]] = 50, -50
    log("a", results(values.tolist()))
    chart = store.plot("loss", max_points=40)
    x, y = chart.data.loc[0, ["x", "y"]]
    assert len(x) <= 40
    assert {1, 1235, 2346, 3000} <= set(x)
    assert y == values[np.array(x, dtype=int) - 1].tolist()
    assert "Thinned" in notes(chart)


def test_smoothing_sees_every_value_and_leaves_the_raw_curve_behind(store, log):
    values = np.random.default_rng(1).random(200)
    log("a", results(values.tolist()))
    line = store.plot("loss", smooth=0.8, max_points=20).data.loc[0]
    expected = [np.average(values[: int(x)], weights=0.8 ** np.arange(int(x))[::-1]) for x in line["x"]]
    np.testing.assert_allclose(line["y"], expected)
    assert max(line["raw_y"]) == values.max()


def test_bands_across_seeds_agree_with_pandas_and_scipy(store, log):
    curves = {lr: pd.DataFrame(np.random.default_rng(lr).random((6, 3))) for lr in (1, 2)}
    for lr, frame in curves.items():
        for seed in frame:
            log(f"{lr}-{seed}", results(frame[seed].tolist()), {"lr": lr, "seed": seed})
    frame = curves[2]
    mean, std = frame.mean(axis=1), frame.std(axis=1)
    bands = {
        "std": (mean - std, mean + std),
        "ci": stats.ttest_1samp(frame, 0, axis=1).confidence_interval(0.95),
        "range": (frame.min(axis=1), frame.max(axis=1)),
    }
    for band, edges in bands.items():
        data = store.plot("loss", over="seed", band=band).data
        assert data["name"].tolist() == ["lr=1", "lr=2"]
        np.testing.assert_allclose(data.loc[1, ["y", "low", "high"]].tolist(), [mean, *edges], atol=1e-8)


def test_seeds_are_interpolated_between_their_steps_and_never_past_their_end(store, log):
    log("a", [{"step": step, "loss": step} for step in (0, 4)], {"seed": 0})
    log("b", [{"step": step, "loss": 10} for step in (0, 2, 6)], {"seed": 1})
    chart = store.plot("loss", over="seed")
    line = chart.data.loc[0]
    assert (line["x"], line["y"], line["low"][-1]) == ([0, 2, 4, 6], [5, 6, 7, 10], None)
    assert "lack a seed" in notes(chart)


def test_x_is_the_step_the_time_or_another_key(store, log):
    log("a", [{"loss": 3, "tokens": 100}, {"loss": 2}, {"loss": 1, "tokens": 300}])
    assert store.plot("loss", x="tokens").data.loc[0, ["x", "y"]].tolist() == [[100, 300], [3, 1]]
    elapsed = store.progress("a")["logged_at"] - store.trials()["started_at"][0]
    assert store.plot("loss", x="time").data["x"][0] == pytest.approx(elapsed.dt.total_seconds().tolist(), abs=1e-6)


def test_attempt_that_starts_again_is_a_line_of_its_own(store, log):
    for steps in ([1, 2], [3], [1, 2]):
        log("a", [{"step": step, "loss": 1} for step in steps], if_exists="append")
    assert store.plot("loss").data["x"].tolist() == [[1, 2, 3], [1, 2]]


def test_plot_says_what_it_could_not_draw(store, log):
    log("a", results([1.0, math.nan, "high", math.inf, -1.0, 0.1]))
    log("b", [{"acc": 1}])
    chart = store.plot("loss", log=True)
    assert chart.data["y"].tolist() == [[1.0, None, None, None, 0.1]]
    assert chart.to_dict()["layer"][0]["encoding"]["y"]["scale"]["type"] == "log"
    assert chart.to_dict()["title"]["subtitle"] == [
        "A line breaks at NaN or an infinity: 2 in all.",
        "Trials with nothing to draw: 1.",
        "Values not drawn, as a log scale has no place for them: 1.",
    ]


def test_colour_follows_a_config_key_in_its_numeric_order(store, log, tmp_path):
    for name, config in {"a": {"size": 128}, "b": {"size": 16}, "c": {"size": 128}, "d": {}}.items():
        log(name, results([0.5, 0.6]), config)
    chart = store.plot("loss", color="config/size")
    assert chart.data["color"].tolist() == ["128", "16", "128", "(not set)"]
    assert [text for text in texts(chart, tmp_path) if text in set(chart.data["color"])] == ["16", "128", "(not set)"]


def test_users_text_stays_text_in_a_chart(store, log, tmp_path):
    metric, key, name = 'a.b[0] \\"+datum+"', "k'\\.[x]", "</script><b>&"
    for index, value in enumerate([name, "constructor"]):
        log(f"{name}{index}", results([1, 2][: index + 1], metric), {key: value})
    assert {metric, key, name, "constructor"} <= set(texts(store.plot(metric, color=key, x=metric), tmp_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smooth": 1}, "under 1"),
        ({"band": "wide"}, "'std', 'ci' or 'range'"),
        ({"max_points": 1}, "4 or more"),
        ({"color": "sed"}, "Closest: 'seed'"),
        ({"color": "seed", "over": "seed"}, "averaged over"),
        ({"x": "epoch"}, "No metric 'epoch'"),
        ({"facet": "seed", "over": "seed"}, "averaged over"),
        ({"labels": "a"}, "must be a dict"),
        ({"log": True}, "a positive number"),
    ],
)
@pytest.mark.sqlite_only
def test_bad_argument_says_what_to_do(store, log, options, message):
    log("a", results([-1]), {"seed": 0})
    with pytest.raises(ResultStoreError, match=message):
        store.plot("loss", **options)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("kind", "start"), [("png", b"\x89PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")])
def test_command_writes_the_format_that_the_name_ends_in(url, log, tmp_path, kind, start):
    log("a", results([2, 1]))
    assert cli("plot", "loss", "-s", url, "-o", f"new/loss.{kind}").returncode == 0
    assert (tmp_path / f"new/loss.{kind}").read_bytes().startswith(start)


@pytest.mark.sqlite_only
def test_command_refuses_another_format(url, log):
    log("a", results([2, 1]))
    done = cli("plot", "loss", "-s", url, "-o", url)
    assert (done.returncode, ".png, .svg, .pdf or .html" in done.stderr) == (1, True)


@pytest.mark.sqlite_only
def test_terminal_plot_needs_no_extra_and_shows_a_spike_where_it_was(url, log, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")
    monkeypatch.setenv("PYTHONUTF8", "1")
    log("[red]a\x1b[2J", results([1.0] * 1500 + [9.0] + [1.0] * 1500))
    script = "sys.modules['altair'] = None; from resultstore.cli import main; main()"
    lines = run_python(script, "plot", "loss", "-s", url, encoding="utf-8").stdout.splitlines()
    assert max(map(len, lines)) <= 80
    label, top = lines[1].split("┤")
    assert (label.strip(), {place for place, dot in enumerate(top) if dot != " "}) == ("9", {36, 37})
    assert r"━━ [red]a\x1b[2J  ends at 1" in lines
    monkeypatch.setitem(sys.modules, "altair", None)
    monkeypatch.delitem(sys.modules, "resultstore.render.altair_chart", raising=False)
    monkeypatch.delattr("resultstore.render.altair_chart", raising=False)
    assert 'pip install ".[plot]"' in cli("plot", "loss", "-s", url, "-o", "a.png").stderr


@pytest.mark.parametrize("key", ["time", "step"])
def test_logged_key_named_like_an_axis_can_be_the_axis(store, logger, key):
    with logger() as one:
        for step in range(3):
            one.on_result({"loss": 1.0, key: step * 100 + 0.5}, step)
    assert store.plot("loss", x=f"result/{key}").data["x"].tolist() == [[0.5, 100.5, 200.5]]


@pytest.fixture
def tasks(log):
    for method, task, seed in itertools.product("ab", (10, 9), range(2)):
        config = {"method": method, "task": task, "classes": task + 1, "seed": seed}
        log(f"{method}{task}{seed}", [{"loss": task + seed, "acc": ord(method)}] * 2, config)


def test_each_metric_and_facet_gets_a_panel_and_a_method_keeps_its_colour(store, tasks):
    panels = store.plot(["loss", "acc"], facet="task", over="seed").concat
    assert [panel.title.text for panel in panels] == ["task=9", "task=10"] * 2
    assert [panel.data["color"].tolist() for panel in panels] == [["method=a", "method=b"]] * 4
    assert [[y[0] for y in panel.data["y"]] for panel in panels] == [[9.5, 9.5], [10.5, 10.5], [97, 98], [97, 98]]


def test_labels_rename_and_order_lines_panels_and_axes(store, tasks, tmp_path):
    labels = {"b": "Ours", "a": "Theirs", 10: "Large", "loss": "Error", "step": "Epoch"}
    for options in ({"over": "seed"}, {"color": "method"}):
        shown = texts(store.plot("loss", facet="task", labels=labels, **options), tmp_path)
        assert [text for text in shown if text in ("Ours", "Theirs")] == ["Ours", "Theirs"]
        assert [text for text in shown if text in ("Large", "task=9")] == ["Large", "task=9"]
        assert {"Error", "Epoch"} <= set(shown)


def test_facet_may_be_a_tag_and_a_panel_with_nothing_to_draw_is_named(store, log):
    log("a", results([1]), tags={"kind": "x"})
    log("b", results([2]))
    log("c", results([2], "acc"), tags={"kind": "y"})
    chart = store.plot("loss", facet="tag/kind")
    assert [panel.title.text for panel in chart.concat] == ["kind=(not set)", "x"]
    assert "No panel for loss of y" in notes(chart)


@pytest.mark.sqlite_only
def test_command_draws_each_panel_in_the_terminal(url, tasks):
    lines = cli("plot", "loss", "acc", "--facet=task", "--over=seed", "--label=a=Ours", "-s", url).stdout.splitlines()
    assert [line for line in lines if line.startswith("task=")] == [
        f"task={task}: {metric}" for metric in ("loss", "acc") for task in (9, 10)
    ]
    assert sum("Ours" in line for line in lines) == 4
