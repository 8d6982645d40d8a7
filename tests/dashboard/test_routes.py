"""What the routes answer."""

import math
import os
import re
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from resultstore import Attachment, Histogram, Image
from resultstore.dashboard.api import ROUTES
from resultstore.dashboard.routes import sql, trial as details
from tests.dashboard.browsing import curves, ids
from tests.support import ROOT, cli, wait_until


def test_manual_lists_every_route():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/dashboard.md").read_text().partition("## Routes")[2], re.M)
    assert sorted(listed) == sorted(path.removeprefix("/api/v1/") for path in ROUTES if "/v1/" in path)


def test_trials_are_ranked_as_top_ranks_them_with_the_columns_asked_for(store, sweep, api):
    board = api.get("trials", params={"scope": "best", "columns": "max:test/acc"}).json()
    top = store.top("val/loss", "min", None, scope="best", report="test/acc", report_at="last")
    assert board["trials"]["name"] == top["trial"].tolist()
    columns = {column["name"]: column["values"] for column in board["columns"]}
    assert columns == {name.removeprefix("config/"): top[name].tolist() for name in top.columns[3:]}
    assert board["constants"] == [["data", "digits"]]
    assert api.get("seeds").json()["config"][0] == "lr=0.01, depth=2"


def test_program_that_gives_an_earlier_version_gets_the_whole_list(log, api):
    log("a", [{"loss": 2}])
    version = api.get("trials").json()["version"]
    log("b", [{"loss": 1}])
    wait_until(lambda: api.get("trials").json()["version"] != version)
    answer = api.get("trials", params={"since": version}).json()
    assert "places" not in answer and answer["trials"]["name"] == ["b", "a"]


def test_goal_tag_gives_the_direction_that_the_user_and_the_objective_do_not(store, log, api):
    def ranking(**asked):
        return tuple(api.get("trials", params=asked).json()["ranking"][part] for part in ("metric", "mode"))

    for name in "ab":
        log(name, [{"epoch": 1, "val/energy": 1, "val/gap[0]": 1, "val/fid": 1}])
        store.tag(name, {"goal/val/*": "max", "goal/val/energ*": "min", "goal/val/gap[0]": "min"})
    store.tag("b", {"goal/val/fid": "min"})
    assert ranking() == ("val/energy", "min")
    assert ranking(metric="val/gap[0]") == ("val/gap[0]", "min")
    assert ranking(metric="val/fid") == ("val/fid", None)
    assert ranking(metric="val/energy", mode="max") == ("val/energy", "max")
    store.tag("a", {"objective": "val/energy:max"})
    wait_until(lambda: ranking() == ("val/energy", "max"))


def test_text_is_given_where_it_changed(log, api):
    log("a", [{"phase": phase, "loss": 1} for phase in ("warm", "warm", 3, "train", "train", "done")])
    uid = ids(api)["a"]
    assert api.get("media_keys").json() == [{"key": "phase", "kind": "plain", "trials": [uid]}]
    found = api.get("texts", params={"trials": uid, "key": "phase", "step": 5}).json()
    assert found["steps"] == [1, 4, 6]
    assert [(item["step"], item["text"]) for item in found["trials"][0]["items"]] == [(4, "train"), (1, "warm")]


def test_spike_survives_thinning_and_zooming_reaches_every_point(log, api):
    log("a", [{"loss": 99.5 if step == 1234 else math.sin(step)} for step in range(1, 3001)])
    (line,) = curves(api, "loss", [[ids(api)["a"]]], width=20)
    assert line["thinned"] and line["points"] <= 42
    assert line["x"][line["y"].index(99.5)] == 1234
    (line,) = curves(api, "loss", [[ids(api)["a"]]], width=20, range=[1230, 1240])
    assert (line["thinned"], line["x"]) == (False, list(range(1229, 1242)))
    (line,) = curves(api, "loss", [[ids(api)["a"]]], width=20, smooth=0.9)
    expected = pd.Series([99.5 if step == 1234 else math.sin(step) for step in range(1, 3001)]).ewm(alpha=0.1).mean()
    assert line["y"] == pytest.approx([expected[x - 1] for x in line["x"]]) and 99.5 in line["raw"]


def test_mean_is_nan_where_a_seed_is_and_says_when_one_ends_early(log, api):
    log("a", [{"loss": value} for value in (1, 2, 3, 4)])
    log("b", [{"loss": value} for value in (3, math.inf, 5)])
    (line,) = curves(api, "loss", [list(ids(api).values())], band="range")
    assert line["y"] == pytest.approx([2, math.nan, 4, 4], nan_ok=True)
    assert (line["low"][0], line["high"][0], line["uneven"], line["not_finite"]) == (1, 3, True, 1)
    assert api.get("trials").json()["diverged"] == []
    log("c", [{"loss": 0.1}, {"loss": math.nan}])
    log("d", [{"loss": -math.inf}])
    wait_until(lambda: len(api.get("trials").json()["diverged"]) == 2)


def test_another_key_is_the_x_only_at_steps_that_have_it(logger, api):
    with logger() as one:
        for step in range(1, 5):
            one.on_result({"loss": step / 10, "step": step})
            if step % 2 == 0:
                one.on_result({"tokens": 100 * step, "step": step})
    (line,) = curves(api, "loss", [[ids(api)["a"]]], x="result/tokens")
    assert (line["x"], line["y"], line["unplaced"]) == ([200, 400], [0.2, 0.4], 2)
    (line,) = curves(api, "loss", [[ids(api)["a"]]], x="time")
    assert 0 <= line["x"][0] <= line["x"][-1] < 60


def test_version_changes_with_all_that_a_page_shows_and_nothing_stale_is_served(store, logger, api):
    def version():
        return [one["version"] for one in api.get("experiments").json()["experiments"]]

    one = logger(config={"lr": 1})
    one.flush()
    uid, seen = ids(api)["a"], version()
    assert curves(api, "loss", [[uid]]) == []
    changes = [
        lambda: (one.on_result({"loss": 1}), one.flush()),
        one.close,
        lambda: store.tag("a", {"k": "v"}),
        lambda: store.rename("a", "b"),
        lambda: store.set_config("b", {"lr": 2}),
        lambda: store.archive("b"),
    ]
    for change in changes:
        change()
        wait_until(lambda seen=seen: version() != seen)
        seen = version()
        assert curves(api, "loss", [[uid]])[0]["y"] == [1]
    assert (ids(api), ids(api, archived=True), version()) == ({}, {"b": uid}, seen)


def test_edit_renames_tags_notes_and_archives(store, log, api):
    log("a", [{"loss": 1}])
    log("b", [{"loss": 2}])
    uid = ids(api)["a"]
    assert api.post("edit", json={"trials": [uid], "name": "b"}).status_code == 400
    change = {"trials": [uid], "name": "c", "note": "good", "tags": {"k": "v"}, "archived": True}
    assert api.post("edit", json=change).status_code == 200
    assert (store.trial("c").tags, list(ids(api))) == ({"k": "v", "note": "good"}, ["b"])


def test_trial_has_its_config_history_errors_and_media(logger, api):
    with pytest.raises(KeyError), logger(config={"lr": 1}) as one:
        for step in range(1, 4):
            one.on_result({"loss": math.inf, "w": Histogram([step, 9]), "x": [Image(np.full((2, 2), step / 9))] * 2})
            one.update_config({"lr": step})
        raise KeyError("lost")
    uid = ids(api)["a"]
    trial = api.get("trial", params={"id": uid}).json()
    assert (trial["config"], [value for _, _, value in trial["history"]]) == ([["lr", 3]], [1, 2, 3])
    assert trial["errors"][0]["traceback"].strip().endswith("KeyError: 'lost'")
    assert [(key["key"], key["kind"]) for key in api.get("media_keys").json()] == [("w", "histogram"), ("x", "image")]
    media = api.get("media", params={"trials": uid, "key": "x", "step": 2}).json()
    assert (media["steps"], [item["step"] for item in media["trials"][0]["items"]]) == ([1, 2, 3], [2, 2])
    found = api.get("histograms", params={"id": uid, "key": "w"}).json()["histograms"]
    assert [(one["step"], sum(one["counts"])) for one in found] == [(1, 2), (2, 2), (3, 2)]
    assert "sha256" in dict(api.get("schema", params={"experiment": "exp"}).json())["attachments"]


def test_trial_has_its_last_lines_of_output_its_samples_and_its_last_nan(logger, store, api, monkeypatch):
    monkeypatch.setattr(details, "_LINES", 2)
    with logger(console=True, system=0.05) as one:
        print("first\nsecond\nthird")
        one.on_result({"loss": 1, "phase": "warm"})
        one.on_result({"loss": math.nan})
        wait_until(lambda: len(store.sql("SELECT * FROM system")))
    trial = api.get("trial", params={"id": ids(api)["a"]}).json()
    assert ([one["line"] for one in trial["console"]["lines"]], trial["console"]["earlier"]) == (["second", "third"], 1)
    assert [(one["key"], one["last"], one["min"]) for one in trial["results"]] == [
        ("loss", "NaN", 1),
        ("phase", "warm", None),
    ]
    assert next(one for one in trial["system"] if one["key"] == "process/memory_bytes")["y"][0] > 10**6


def test_bad_request_gets_the_cause(log, api):
    log("a", [{"val/acc": 1}])
    for route, body, status, cause in [
        ("trials", '{"metric": "val_acc"}', 404, "Closest: 'val/acc'"),
        ("trials", '{"experimnt": []}', 400, "unknown field `experimnt`"),
        ("trial", '{"id": "gone"}', 404, "may have been deleted"),
        ("curves", '{"keys": [], "subjects": [], "smooth": 1}', 400, "smooth"),
        ("sql", "SELECT 1", 400, "must be JSON"),
    ]:
        answer = api.post(route, content=body)
        assert answer.status_code == status and cause in answer.json()["error"]


def test_comparison_and_importance_are_the_stores_for_the_filtered_trials(store, study, log, api, monkeypatch):
    log("old", [{"val/acc": 1, "test/acc": 1}], {"lr": 0.1, "seed": 0, "task": "cats", "method": "adam"})
    store.archive(["old"])
    every = ids(api, archived=True)
    kept = [id for name, id in every.items() if not name.endswith("-2")]
    asked = {"metric": "test/acc", "mode": "max", "trials": kept}
    design = {"by": "method", "across": "task", "over": "seed", "select": ("val/acc", "max")}
    for trials, where in ((None, None), (kept, '"config/seed" < 2')):
        got = api.post("comparison", json=asked | {"trials": trials}).json()
        wanted = store.compare("test/acc", "max", **design, where=where)
        entries = [entry for _, row in got["tables"][0]["rows"] for entry in row]
        assert [[one["value"], *one["spread"]] for one in entries] == wanted.cells[["mean", "std"]].to_numpy().tolist()
        assert [one["mark"] == "best" for one in entries] == wanted.cells["best"].tolist()
        assert [row[2]["value"] for _, row in got["tables"][1]["rows"]] == wanted.overall["iqm"].tolist()
        assert got["verdict"] == wanted.verdict.splitlines()
        assert got["notes"] == [note for note in wanted.notes if not (trials and "archived" in note)]

    bars = api.post("importance", json=asked | {"within": "task"}).json()["bars"]
    weighed = store.importance("test/acc", "max", within="task", where='"config/seed" < 2')
    assert [bar[:2] for bar in bars] == weighed[["key", "importance"]].to_numpy().tolist()

    assert "differ in 'lr'" in api.get("comparison", params={"select": ""}).json()["problem"]
    ignoring = {"ignore": "config/lr", "over": "config/seed"}
    assert [bar[0] for bar in api.get("importance", params={"ignore": "config/lr"}).json()["bars"]].count("lr") == 0
    wanted = store.compare("val/acc", "max", by="method", across="task", over="seed", ignore="lr")
    assert api.get("comparison", params=ignoring).json()["verdict"] == wanted.verdict.splitlines()
    assert "No chosen trial" in api.post("comparison", json=asked | {"trials": [], "by": "method"}).json()["problem"]
    monkeypatch.setitem(sys.modules, "sklearn.ensemble", None)
    assert "[importance]" in api.get("importance").json()["problem"]


def test_edit_is_made_whole_or_not_at_all(api, store, log):
    log("a", []), log("b", [])
    a, b = api.get("trials").json()["trials"]["id"]
    for refused in ({"trials": [a], "name": "b"}, {"trials": [a], "name": " "}, {"trials": [a, b, "gone"]}):
        assert api.post("edit", json={**refused, "archived": True, "tags": {"k": ""}, "note": "x"}).is_client_error
    assert [(one.archived, one.tags) for one in map(store.trial, "ab")] == [(False, {})] * 2


def test_saved_view_follows_its_experiment(store, log):
    log("a", [], experiment="old one"), log("b", [], experiment="other")
    (
        store.save_view("v", "screen=trial&experiment=old+one&search=experiment%3Dold"),
        store.save_view("w", "experiment=other"),
    )
    store.rename_experiment("old one", "new/é&")
    store.move("b", "last")
    assert store.saved_views() == {
        "v": "screen=trial&experiment=new/%C3%A9%26&search=experiment%3Dold",
        "w": "experiment=last",
    }


def test_query_is_saved_as_the_command_prints_it(api, url, log):
    log("a", [{"text": "é\n" + "x" * 30_000}, {"text": "=1+1"}, *[{"text": "more"}] * 10_000])
    query = "SELECT text, -9007199254740993 AS n, NULL AS gap FROM metrics ORDER BY step"
    saved = api.post("sql", json={"query": query, "format": "csv"}).text
    assert saved == cli("sql", query, "--format", "csv", "--store", url).stdout
    assert "x" * 30_000 in saved and ",-9007199254740993," in saved and saved.count("more") == 10_000
    assert api.post("sql", json={"query": "SELECT trial FROM errors"}).json()["columns"] == ["trial"]


def test_query_stops_fetching_at_a_limit_on_bytes(api, log, monkeypatch):
    monkeypatch.setattr(sql, "LIMITS", {name: one._replace(size=2**20) for name, one in sql.LIMITS.items()})
    log("a", [{"file": Attachment("file", "application/octet-stream", os.urandom(2**19))} for _ in range(60)])
    api.post("sql", json={"query": "SELECT 1"})
    tracemalloc.start()
    try:
        answer = api.post("sql", json={"query": "SELECT * FROM contents"}).json()
        assert (len(answer["rows"]), answer["more"], tracemalloc.get_traced_memory()[1] < 10 * 2**20) == (2, True, True)
    finally:
        tracemalloc.stop()
    assert "too large" in api.post("sql", json={"query": "SELECT * FROM contents", "format": "csv"}).json()["error"]


def test_sweep_has_its_progress_and_the_newest_alerts_are_listed_with_secrets_masked(store, log, api, monkeypatch):
    monkeypatch.setattr("resultstore.dashboard.routes.sweeps._ALERTS", 2)
    log("a", [{"loss": 1}])
    store.add_sweep({"name": "grid", "method": "grid", "parameters": {"lr": {"values": [1, 2, 3]}}})
    with store.claim("grid") as claimed:
        for title in ("first", "second", "third"):
            claimed.alert(title, "At postgresql://me:hunter2hunter2@db/runs")
    (sweep,) = api.get("../page/sweeps").json()
    assert (sweep["experiment"], sweep["counts"]) == ("grid", "1 of 3 done, 2 waiting")
    assert sweep["segments"] == {"finished": 1, "failed": 0, "running": 0, "waiting": 2}
    alerts = api.get("../page/alerts").json()
    assert ([one["title"] for one in alerts["newest"]], alerts["total"], alerts["more"]) == (["third", "second"], 3, 1)
    assert alerts["newest"][0]["id"] == ids(api)[alerts["newest"][0]["trial"]]
    assert "hunter2" not in str(alerts)
    assert api.get("../page/sweeps?experiment=exp").json() == []
    assert api.get("../page/alerts?experiment=exp").json()["total"] == 0
