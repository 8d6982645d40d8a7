"""Taking results out."""

import csv
import json
import math
import random
import sys
from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from resultstore import ResultStoreError, Store
from tests.support import exact

RESULTS = [
    {"loss": 0.1 + 0.2, "n": 2**53, "ok": True, "note": "=1+1", "list": [1, 2.5], "trial": "mine"},
    {"loss": math.nan, "late": -1.5, "none": None},
]


@pytest.fixture
def filled(store, log):
    log("a", RESULTS, {"lr": 0.1, "net": {"depth": 3}})
    log("b", [{"loss": 0.5}], {"lr": 0.2})
    return store


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("what", ["progress", "trials"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet"])
def test_table_has_the_rows_and_columns_of_the_frame(filled, what, suffix):
    report = filled.export(f"out/all.{suffix}", what=what)
    read = {
        "csv": lambda path: pd.read_csv(path, dtype={"loss": object}),
        "jsonl": lambda path: pd.DataFrame(json_lines(path)),
        "json": lambda path: pd.DataFrame(json.loads(path.read_text())),
        "parquet": pd.read_parquet,
    }[suffix]
    frame, expected = read(report.path), getattr(filled, what)()
    assert (report.rows, sorted(frame)) == (len(expected), sorted(expected))
    assert exact(frame["loss"].astype(float).tolist()) == exact(expected["loss"].tolist())
    time = "logged_at" if what == "progress" else "started_at"
    assert pd.to_datetime(frame[time]).tolist() == expected[time].tolist()


def test_json_lines_hold_values_exactly(filled):
    filled.export("a.jsonl", trial="a")
    ours = ("experiment", "trial", "attempt", "step", "logged_at")
    found = [{key.removeprefix("result/"): row[key] for key in row if key not in ours} for row in json_lines("a.jsonl")]
    assert exact(found) == exact(RESULTS)


def test_parquet_columns_have_the_types_that_were_logged(filled):
    filled.export("all.parquet")
    first = pd.read_parquet("all.parquet", dtype_backend="pyarrow").iloc[0]
    assert exact([first[key] for key in ("n", "ok", "note", "list")]) == exact([2**53, True, "=1+1", "[1, 2.5]"])


def test_where_and_metrics_choose_rows_and_columns(filled):
    filled.export("a.csv", where='"config/lr" < 0.15', metrics="late")
    frame = pd.read_csv("a.csv")
    assert (list(frame)[5:], frame[["trial", "step", "late"]].values.tolist()) == (["late"], [["a", 2, -1.5]])
    assert filled.export("none.parquet", where={"config/lr": 9}).rows == len(pd.read_parquet("none.parquet")) == 0


def test_formulas_stay_text_and_negative_numbers_stay_numbers(store, log):
    log("@trial", [{"=key": "-2+3", "x": -1, "y": -0.5}])
    store.export("a.csv")
    with open("a.csv", newline="") as file:
        (row,) = csv.DictReader(file)
    assert [row[key] for key in ("trial", "'=key", "x", "y")] == ["'@trial", "'-2+3", "-1", "-0.5"]


def test_tensorboard_reads_the_exported_events(filled, new_url):
    filled.export("tb", format="tensorboard")
    scalars = EventAccumulator("tb/exp/a").Reload().Scalars("late")
    assert [(one.step, one.value) for one in scalars] == [(2, -1.5)]
    with Store.create(new_url()) as back:
        back.import_logs("tb")
        assert back.trial("a").config == {"lr": 0.1, "net/depth": 3}


def test_tune_folder_imports_back_equal(filled, logger, new_url):
    with logger("c/d", {"lr": 1}) as one:
        one.on_result({"step": 5, "config": "text", "timestamp": "noon", "big": 10**30})
        one.update_config({"lr": 2, "more": [math.inf]})
        one.on_result({}, step=9)
        one.on_message("hello", 30)
        one.on_error(ValueError("bad"))
        one.close("ERROR")
    with logger("c/d", if_exists="append") as one:
        one.on_result({"a": {"b": -0.0}}, step=10)
        one.update_config({"lr": 3})
        one.close("PAUSED")
    filled.add_trial("planned", {"lr": 4}, "exp")
    filled.add_result("b", {"test": 0.9})
    filled.tag("a", {"keep": "yes"})
    filled.export("tune", format="tune")
    assert json_lines("tune/exp/b/result.json")[0].keys() == {"loss", "training_iteration", "timestamp", "config"}
    assert pd.read_csv("tune/exp/a/progress.csv")["training_iteration"].tolist() == [1, 2]
    with Store.create(new_url()) as back:
        assert back.import_logs("tune").skipped == []
        assert back.import_logs("tune").new_results == 0
        for name in filled.trials()["trial"]:
            assert exact(list(back.results(name, "exp"))) == exact(list(filled.results(name)))
            assert exact(back.trial(name).config) == exact(filled.trial(name).config)
        for read in (Store.progress, Store.errors, Store.messages):
            pd.testing.assert_frame_equal(read(back), read(filled), check_like=True)
        # A late result's time counts as the trial's last update only where it came late.
        pd.testing.assert_frame_equal(
            *(one.trials().drop(columns="updated_at") for one in (back, filled)), check_like=True
        )
        history = "SELECT trial, key, value FROM param_history ORDER BY 1, 2, 3"
        pd.testing.assert_frame_equal(back.sql(history), filled.sql(history))


@pytest.mark.parametrize("format", ["tune", "tensorboard"])
def test_names_cannot_lead_outside_the_folder_or_collide(store, log, tmp_path, format):
    names = ["..", "../../out", str(tmp_path / "absolute"), "a\\..\\..\\b", "C:", "nul", "A", "a", "é" * 300]
    for name in names:
        log(name, [{"x": 1}], experiment="..")
    store.export("deep/down/here", format=format)
    (home,) = Path("deep/down/here").iterdir()
    assert len({path.name.casefold() for path in home.iterdir() if path.is_dir()}) == len(names)
    assert [path.name for path in (*Path("deep").iterdir(), *Path("deep/down").iterdir())] == ["down", "here"]
    assert not (tmp_path / "absolute").exists()


@pytest.mark.parametrize(
    ("destination", "options", "message"),
    [
        ("out.xyz", {}, "does not tell the format"),
        ("out", {"format": "parket"}, "Closest: 'parquet'"),
        ("out.csv", {"what": "runs"}, "'progress' or 'trials'"),
        ("out.csv", {"metrics": "los"}, "Closest: 'loss'"),
        ("used", {"format": "tune"}, "not an empty folder"),
        ("used", {"format": "csv"}, "is a folder"),
        ("-", {"format": "parquet"}, "cannot go to standard output"),
    ],
)
def test_bad_request_says_what_to_do(filled, destination, options, message):
    Path("used/work").mkdir(parents=True)
    with pytest.raises(ResultStoreError, match=message):
        filled.export(destination, **options)


@pytest.mark.sqlite_only
def test_store_is_never_written_over(filled, url):
    with pytest.raises(ResultStoreError, match="belongs to the store"):
        filled.export(url, format="csv")


def test_failed_export_leaves_the_earlier_file(filled, monkeypatch):
    Path("out").mkdir()
    Path("out/a.parquet").write_text("earlier")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match=r"resultstore\[parquet\]"):
        filled.export("out/a.parquet")
    assert [path.read_text() for path in Path("out").iterdir()] == ["earlier"]


def test_a_logged_tables_parquet_has_the_types_of_the_chosen_step(store, logger):
    with logger() as log:
        log.add_rows("t", {"v": [9, 10]}, 1), log.add_rows("t", {"v": ["n/a"]}, 2)
    store.export("t.parquet", table="t", step=1)
    assert pd.read_parquet("t.parquet")["v"].tolist() == [9, 10]


def test_csv_spells_floats_as_python_does(log, store, tmp_path):
    rng = random.Random(0)
    numbers = [rng.choice([-1, 1]) * rng.random() * 10.0**power for power in range(-320, 308)]
    numbers += [1e-4, 9.999999999999999e-5, 1e15, 1e16, 123456789012345680.0, 0.0, 5.0, math.inf, -math.inf]
    numbers += [rng.random() + 1 for _ in range(600)]
    log("a", [{"x": number} for number in numbers])
    lines = store.export(tmp_path / "a.csv").path.read_text().splitlines()
    assert [line.rpartition(",")[2] for line in lines[1:]] == list(map(repr, numbers))
