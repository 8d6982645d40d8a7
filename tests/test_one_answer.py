"""On generated histories, Python, the command line, the routes and the report give the numbers of plain pandas."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

from tests import histories
from tests.dashboard.browsing import chromium, curves, data_of, ids, saved, visit  # noqa: F401
from tests.dashboard.conftest import api, served  # noqa: F401
from tests.histories import assert_same
from tests.support import cli, examples

# ruff: noqa: F811
SEEDS = [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, examples(8)))]


def exported(api, tmp_path, **asked):
    (path := tmp_path / "exported.html").write_bytes(api.post("report", json=asked).raise_for_status().content)
    return path


@pytest.mark.parametrize("seed", SEEDS)
def test_scores_across_seeds_agree(store, url, logger, api, seed):
    trials, values = histories.generate(logger, seed)
    for key, unfinished in ("acc", False), ("loss", False), ("acc", True):
        expected = histories.ranking(trials, values, key, unfinished)
        asked, flags = {"metric": key, "mode": "max", "unfinished": unfinished}, ["--unfinished"] * unfinished
        top = store.top(**asked, over="seed")
        printed = cli("top", key, "--mode=max", "--over=seed", "-s", url, "-f", "json", *flags).stdout
        answers = [top, pd.DataFrame(json.loads(printed))]
        for seeds in api.post("seeds", json=asked).json(), data_of(store.report(**asked))["parts"][0]["seeds"]:
            answers.append(
                pd.DataFrame({"config/method": [one[-1] for one in seeds["config"]], **dict(seeds["figures"])})
            )
        for answer in answers:
            assert answer["config/method"].tolist() == expected.index.tolist()
            np.testing.assert_allclose(answer[["n", "mean", "std"]].astype(float), expected[["count", "mean", "std"]])

        expected = expected.sort_index()
        cells = store.compare(**asked, by="method", over="seed").cells
        np.testing.assert_allclose(cells[["n", "mean", "std"]], expected[["count", "mean", "std"]])
        assert cells["diverged"].astype(bool).tolist() == expected["diverged"].tolist()
        assert (
            cells["method"][cells["best"]].tolist()
            == expected[~expected["diverged"]].nlargest(1, "mean").index.tolist()
        )
        shown = [entries[0]["value"] for _, entries in api.post("comparison", json=asked).json()["tables"][0]["rows"]]
        np.testing.assert_allclose(np.array(shown, dtype=float), expected["mean"])


@pytest.mark.parametrize("seed", SEEDS)
def test_curves_agree(store, url, logger, api, tmp_path, seed):
    trials, values = histories.generate(logger, seed)
    values, id_of = histories.with_times(store, values), ids(api)
    for x, key, smooth in zip(histories.AXES * 2, ["loss"] * 4 + ["acc"] * 4, [0, 0.6, 0.6] * 3, strict=False):
        axis = x if x in ("step", "time") else f"result/{x}"
        names = values["trial"][values["key"] == key].unique()
        plotted = store.plot(key, x=x, smooth=smooth).data.set_index("name")
        routed = curves(api, key, [[id_of[name]] for name in names], x=axis, smooth=smooth)
        embedded = data_of(exported(api, tmp_path, x=axis))["curves"][key]
        for name, line in zip(names, routed, strict=True):
            for found in plotted.loc[name], line:
                assert_same(found, histories.curve(values, name, key, x, smooth))
            gaps, numbers, _ = embedded[id_of[name]]
            assert_same({"x": np.cumsum(gaps), "y": numbers}, histories.curve(values, name, key, x, 0), 1e-5)

        expected = histories.mean_curves(trials, values, key, x, smooth, key)
        plotted = store.plot(key, x=x, smooth=smooth, over="seed").data.set_index("name")
        subjects = api.post("../page/listing", json={"metric": key, "mode": "max", "group": ["seeds"]}).json()[
            "subjects"
        ]
        assert set(plotted.index) == set(expected)
        assert {one["label"] for one in subjects} >= set(expected)
        for name, subject in ((one["label"], one["ids"]) for one in subjects):
            for line in curves(api, key, [subject], x=axis, smooth=smooth):
                assert_same(line, expected[name])
                assert_same(plotted.loc[name], expected[name])
                if len(subject) > 1:
                    assert_same(
                        {"x": line["x"], "y": np.subtract(line["high"], line["y"])},
                        expected[name].assign(y=expected[name]["std"]),
                    )

    cli("plot", key, "-x", x, "--smooth", str(smooth), "--over=seed", "-s", url, "-o", "plot.html")
    spec = json.loads(re.search(r"const spec = (.*);", (tmp_path / "plot.html").read_text(encoding="utf-8"))[1])
    (lines,) = spec["datasets"].values()
    assert len(lines) == len(expected)
    for line in lines:
        assert_same(line, expected[line["name"]])


@pytest.mark.browser
@pytest.mark.parametrize("seed", range(3))
def test_means_that_the_dashboard_and_the_report_draw_agree(store, logger, served, api, visit, tmp_path, seed):
    trials, values = histories.generate(logger, seed)
    values = histories.with_times(store, values)
    for x, key, smooth in zip(histories.AXES, ["loss", "acc", "loss", "loss"], [0.6, 0, 0, 0.6], strict=True):
        axis = x if x in ("step", "time") else f"result/{x}"
        expected = histories.mean_curves(trials, values, key, x, smooth, "acc")
        for place in served.url, exported(api, tmp_path, x=axis):
            page = visit(place, f"group=seeds&x={axis}&smooth={smooth}")
            page.wait_for_selector("aside tr.group")
            order = [name.get_attribute("title")[-1] for name in page.locator("aside tr.group td.name div").all()]
            assert order == histories.ranking(trials, values, "acc").index.tolist()
            drawn = pd.read_csv(io.BytesIO(saved(page, key, "CSV")))
            assert set(drawn["line"]) == set(expected) and ("smoothing" in drawn) == bool(smooth)
            for name, line in drawn.groupby("line"):
                assert_same({"x": line.iloc[:, 1], "y": line["smoothed" if smooth else "value"]}, expected[name], 1e-4)
            page.close()
