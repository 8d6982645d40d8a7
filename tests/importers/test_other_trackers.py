"""Sacred, DVCLive, Trackio and MMEngine, from files that they wrote."""

import base64
import json
import math
import sqlite3
import zlib
from contextlib import closing
from datetime import datetime

import numpy as np
import pytest

from resultstore.importers.parsers import jsonpickles
from resultstore.importers.parsers.markdown_config import table_config
from tests.support import exact


def curve(store, key, trial=None):
    its = f" AND trial = '{trial}'" if trial else ""
    return store.sql(f"SELECT step, value FROM metrics WHERE key = '{key}'{its} ORDER BY step").values.tolist()


def assert_known_after_a_move(store, folder):
    moved = folder.rename(folder.with_name("moved"))
    report = store.import_logs(moved)
    assert report.trials and (report.new_trials, report.new_results) == (0, 0)


def test_sacred_run_gives_config_metrics_result_artifacts_and_failure(store, sample):
    folder = sample("sacred")
    assert store.import_logs(folder).skipped == []
    trial = store.trial("1", "faces")
    assert trial.config == {"fail": False, "layers": [3, 4], "lr": 0.1, "scale": 0.5, "seed": 1}
    assert curve(store, "loss", "1") == [[0, 1], [10, 0.5], [20, 1 / 3]]
    assert curve(store, "ret", "1") == [[100, 1.5], [200, 2.5]]
    *_, last = store.results("1")
    assert last.pop("artifacts/model.txt").read() == b"weights"
    assert last == {"result": 0.9, "info/arr": [0, 1], "info/f": 0.5}
    assert list(store.sql("SELECT line FROM console")["line"]) == ["hello"]
    began = json.loads((folder / "1/run.json").read_text())["start_time"]
    assert store.attempts("1")["started_at"][0].isoformat() == began[:-3] + "000+00:00"
    assert (trial.status, store.trial("2").status) == ("TERMINATED", "ERROR")
    assert store.errors()[["trial", "type", "message"]].values.tolist() == [["2", "ValueError", "boom"]]
    assert_known_after_a_move(store, folder)


def test_sacred_file_caught_half_written_gives_what_is_whole_and_no_second_trial(store, sample):
    run = sample("sacred") / "1"
    whole = (run / "metrics.json").read_text()
    for text, keys in ((whole[: whole.index("val.acc")], 0), (whole, 1), ("", 1), (whole[:150], 1), (whole, 1)):
        (run / "metrics.json").write_text(text)
        report = store.import_logs(run)
        assert ("cut off" in str(report)) == (text != whole)
        assert (len(store.trials()), len(curve(store, "loss")), len(curve(store, "val.acc"))) == (1, 3, keys)


def test_sacred_artifact_outside_its_folder_is_left_out(store, sample):
    run = sample("sacred") / "1"
    (run / "run.json").write_text((run / "run.json").read_text().replace("model.txt", "../2/config.json"))
    assert "outside the run's folder" in str(store.import_logs(run))
    assert store.attachments().empty


def scalar(value):
    return {"py/object": "numpy.float64", "dtype": "float64", "value": value}


def packed(array, **fields):
    values = base64.b64encode(zlib.compress(array.tobytes("A"))).decode()
    about = {"dtype": array.dtype.name, "byteorder": array.dtype.str[0], "shape": array.shape, "values": values}
    return {"py/object": "numpy.ndarray"} | about | fields


def view(base, **fields):
    return {"py/object": "numpy.ndarray", "dtype": "float64", "base": base, "shape": [20]} | fields


@pytest.fixture
def with_info(store, sample):
    """The report and the last result of a Sacred run that has this `info`."""

    def imported(info, version="0.8.7"):
        run = sample("sacred") / "1"
        (run / "info.json").write_text(json.dumps(info, sort_keys=True, indent=2))
        (run / "run.json").write_text((run / "run.json").read_text().replace("==0.8.7", f"=={version}"))
        report = store.import_logs(run)
        *_, last = store.results("1")
        return report, {key.removeprefix("info/"): value for key, value in last.items() if key.startswith("info/")}

    return imported


TWENTY, GRID = np.arange(20.0), np.arange(18, dtype=">i2").reshape(3, 6)


@pytest.mark.parametrize(
    ("info", "values"),
    [
        ({"a": {"py/id": 1}, "z": [3, 4]}, {"a": [3, 4], "z": [3, 4]}),
        ({"a": [scalar(1.0), scalar(2.0), {"py/id": 2}]}, {"a": [1, 2, 1]}),
        ({"a": {"py/tuple": [[1], [2]]}, "b": {"py/id": 2}}, {"a": [[1], [2]], "b": [2]}),
        ({"a": {"json://1": 0.5, 'json://{"py/tuple": [1, 2]}': 3}}, {"a/1": 0.5, "a/(1, 2)": 3}),
        ({"a": packed(np.asfortranarray(GRID), order="F")}, {"a": GRID.tolist()}),
        ({"a": view(packed(TWENTY), shape=[4, 5])}, {"a": TWENTY.reshape(4, 5).tolist()}),
        (
            {"a": view({"py/id": 1}, offset=152, strides=[-8]), "b": packed(TWENTY)},
            {"a": TWENTY[::-1].tolist(), "b": TWENTY.tolist()},
        ),
    ],
)
def test_sacred_repeats_packed_arrays_and_keys_that_are_no_text_give_their_values(with_info, info, values):
    report, found = with_info(info)
    assert (found, report.skipped, report.notes) == (values, [], [])


@pytest.mark.parametrize(("version", "first"), [("0.8.7", 1), ("0.8.2", 0)])
def test_sacred_curves_that_share_steps_or_repeat_a_point_are_whole(store, with_info, version, first):
    """Logged in the order z, z_T, best, best_T."""
    info = {"z": [0.1, 0.2, 0.3], "z_T": [10, 20, 30], "best_T": {"py/id": first + 1}}
    report, _ = with_info(info | {"best": [scalar(1.0), scalar(7.0), {"py/id": first + 4}]}, version)
    assert (curve(store, "best"), report.skipped) == ([[10, 1], [20, 7], [30, 7]], [])


def test_sacred_repeat_that_fits_several_points_of_its_curve_is_the_latest_with_a_note(store, with_info):
    report, _ = with_info({"best": [scalar(1.0), scalar(7.0), {"py/id": 3}], "best_T": [1, 2, 3]})
    assert curve(store, "best") == [[1, 1], [2, 7], [3, 7]]
    assert "fits several" in report.notes[0].reason


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"py/id": 1}, "does not tell which"),
        ({"py/id": 0}, "does not tell which"),
        ({"py/id": 99}, "does not tell which"),
        (packed(TWENTY, values="AAAA"), "damaged"),
        (packed(TWENTY, dtype="__import__('os')"), "damaged"),
        (packed(np.zeros(10**6), shape=[20]), "damaged"),
        (view(packed(TWENTY), offset=8), "damaged"),
        (view(packed(TWENTY), offset=-8), "damaged"),
        (view(packed(TWENTY), shape=[10**5, 10**5], strides=[0, 0]), "past 1,000,000 items"),
        (packed(np.zeros(0), shape=[10**12, 0]), "past 1,000,000 items"),
    ],
)
def test_sacred_value_that_cannot_be_read_is_reported_and_costs_no_other(with_info, value, cause):
    report, found = with_info({"a": [1], "b": [2], "c": value})
    assert (found, [cause in one.reason for one in report.skipped]) == ({"a": [1], "b": [2]}, [True])


def test_sacred_repeats_that_multiply_themselves_stop_at_the_limit(store, with_info, monkeypatch):
    monkeypatch.setattr(jsonpickles, "MAX_ITEMS", 1000)
    report, found = with_info({"a": [[1], *([{"py/id": level}] * 10 for level in range(2, 30))]})
    assert (found["a"][1], found["a"][-1], len(curve(store, "loss"))) == ([[1]] * 10, [None] * 10, 3)
    assert "past 1,000 items" in report.skipped[0].reason


def test_dvclive_folder_is_one_trial(store, sample):
    folder = sample("dvclive")
    report = store.import_logs("logs")
    assert (report.trials, report.skipped) == (1, [])
    assert store.trial("dvclive").config == {"lr": 0.01, "net": {"depth": 2}}
    _, second, _, last = store.results("dvclive")
    assert second.pop("images/sample").read() == (folder / "plots/images/sample/1.png").read_bytes()
    assert exact(second) == exact({"acc": math.nan, "phase": "warm", "train/loss": 0.5})
    assert (last.pop("images/matrix").kind, last.pop("plots/pr").kind) == ("image", "table")
    assert last == {"test/acc": 0.9, "best": 2}
    assert_known_after_a_move(store, folder)


def test_dvclive_value_that_is_written_over_goes_on_in_its_trial_unless_the_config_differs(store, sample, write):
    sample("dvclive")
    store.import_logs("logs")
    write("dvclive/plots/metrics/acc.tsv", "3\t0.8\n", "a")
    write("dvclive/metrics.json", {"acc": 0.8, "test": {"acc": 0.9}, "best": 3, "step": 3})
    report = store.import_logs("logs")
    assert (report.new_trials, report.new_results, curve(store, "best")) == (0, 2, [[2, 2], [3, 3]])
    write("dvclive/params.yaml", "lr: 1\n")
    write("dvclive/metrics.json", {"test": {"acc": 0.1}, "best": 3})
    assert store.import_logs("logs").new_trials == 1


@pytest.mark.parametrize("place", ["live/scalars", "live"])
def test_dvclive_folders_before_release_1_are_read(store, write, place):
    write("live.json", {"step": 1, "a": 2, "b": 3})
    write(f"{place}/a.tsv", "timestamp\tstep\ta\n1700000000000\t0\t1\n1700000001000\t1\t2\n")
    write(f"{place}/b.tsv", "timestamp\tstep\tb\n1700000001000\t1\t3\n")
    assert store.import_logs("logs").trials == 1
    assert list(store.results("live")) == [{"a": 1}, {"a": 2, "b": 3}]


@pytest.mark.parametrize(
    ("text", "values", "reason"),
    [
        ("loss\tstep\ttimestamp\n0.5\t1\t1700000000000\n", [[1, 0.5]], None),
        ("step\tloss\tRemarks\n1\t0.5\tchecked\n", [[1, 0.5]], None),
        ("timestamp\tstep\tloss\n1700000000000\t1\t0.5\nTotal\t1\t0.5\n", [[1, 0.5]], "timestamp is no number"),
        ("timestamp\tstep\n1700000000000\t1\n", [], "has no column 'loss'"),
    ],
)
def test_dvclive_table_from_a_spreadsheet_gives_its_own_column(store, sample, write, text, values, reason):
    sample("dvclive")
    write("dvclive/plots/metrics/train/loss.tsv", text)
    skipped = [one.reason for one in store.import_logs("logs").skipped]
    assert (curve(store, "train/loss"), [reason in one for one in skipped]) == (values, [True] if reason else [])


def execute(path, script):
    with closing(sqlite3.connect(path)) as conn:
        conn.executescript(script)


def test_trackio_file_gives_a_trial_for_each_run_and_then_only_what_is_new(store, sample):
    folder = sample("trackio")
    execute(folder / "faces.db", (folder / "faces.sql").read_text())
    assert store.import_logs(folder).skipped == []
    trial = store.trial("one", "faces")
    assert (trial.config, trial.tags) == ({"lr": 0.1, "net": {"depth": 2}}, {"group": "base"})
    *numbers, rich = store.results("one")
    assert exact(numbers) == exact([{"loss": 0.1}, {"loss": math.nan, "val/acc": 0.5}])
    assert (rich["img"].caption, rich["img"].read()) == ("cat", next(folder.rglob("*.png")).read_bytes())
    assert (json.loads(rich["h"].read())["counts"], rich["m"]) == ([1, 3], "# hi")
    assert json.loads(rich["t"].read()) == {"columns": ["x", "y"], "data": [[1, "a"]]}
    columns = "run_id, run_name, timestamp"
    added = f"""INSERT INTO metrics ({columns}, step, metrics) SELECT {columns}, 2, '{{"b": 1}}' FROM metrics LIMIT 1"""
    samples = f"""CREATE TABLE system_metrics AS SELECT {columns}, '{{"cpu/load": 3}}' metrics FROM metrics LIMIT 1"""
    execute(folder / "faces.db", f"{added}; {samples}")
    assert (store.import_logs(folder).new_results, curve(store, "b"), len(store.attempts())) == (1, [[2, 1]], 2)
    assert list(store.messages()["message"]) == ["Diverged: loss is NaN"]
    assert store.sql("SELECT key, value FROM system").values.tolist() == [["cpu/load", 3]]
    assert_known_after_a_move(store, folder)


def test_trackio_file_without_ids_or_configs_is_read(store, write):
    rows = "('2025-06-01T10:00:00', 'a', 0, '{\"x\": 1}'), ('?', 'a', 1, '[')"
    script = f"CREATE TABLE metrics (timestamp, run_name, step, metrics); INSERT INTO metrics VALUES {rows}"
    execute(write("p.db"), script)
    assert "left out" in str(store.import_logs("logs"))
    assert list(store.results("a", "p")) == [{"x": 1}]


def inbox_record(step, kind="metric", **fields):
    record = {"v": 1, "kind": kind, "project": "fa.ces", "run": "three", "run_id": "3c", "metrics": {"loss": step}}
    return record | {"step": step, "timestamp": f"2027-01-01T00:00:0{step}+00:00", "log_id": f"{kind}{step}"} | fields


@pytest.mark.parametrize("path", ["", "inbox", "inbox/b", "inbox/b/00000000.jsonl"])
def test_trackio_inbox_gives_its_runs(store, write, path):
    trace, picture = {"_type": "trackio.trace"}, {"_type": "trackio.image", "file_path": "faces/a.png"}
    write("media/faces/a.png", b"picture")
    write("inbox/b/00000000.jsonl", [inbox_record(0, config={"lr": 0.1, "_Group": "g"}), inbox_record(1, v=2)])
    write("inbox/b/00000001.jsonl", [inbox_record(1, "system_metric"), inbox_record(1, "alert", title="Slow")])
    write("inbox/a/00000000.jsonl", [inbox_record(2, metrics={"loss": "NaN", "t": trace, "ts": [trace], "i": picture})])
    write("inbox/a/00000001.jsonl", '{"v": 1, "kin')
    report = store.import_logs(f"logs/{path}")
    assert ([(run.experiment, run.trial) for run in report.runs], len(report.skipped)) == ([("faces", "three")], 2)
    assert (store.trial("three").config, store.trial("three").tags) == ({"lr": 0.1}, {"group": "g"})
    first, last = store.results("three")
    assert (last.pop("i").read(), exact([first, last])) == (b"picture", exact([{"loss": 0}, {"loss": math.nan}]))
    assert (list(store.messages()["message"]), len(store.system())) == (["Slow"], 1)


@pytest.mark.parametrize("path", ["", "faces.db", "inbox"])
def test_trackio_run_comes_once_and_whole_as_its_inbox_moves_into_the_database(store, sample, write, path):
    folder = sample("trackio")
    writers = {"b": inbox_record(0, config={"lr": 1}), "c": inbox_record(1), "a": inbox_record(2)}
    files = {name: write(f"trackio/inbox/{name}/00000000.jsonl", [record]) for name, record in writers.items()}
    store.import_logs(folder)
    execute(folder / "faces.db", (folder / "faces.sql").read_text())
    execute(folder / "faces.db", """INSERT INTO configs VALUES (9, '3c', 'three', '{"lr": 1}', '2027-02-01')""")
    write("trackio/inbox/d/00000000.jsonl", [inbox_record(3)])
    for name, record in sorted(writers.items()):
        values = *map(record.get, ("run_id", "timestamp", "run", "step")), json.dumps(record["metrics"])
        execute(
            folder / "faces.db", f"INSERT INTO metrics VALUES (NULL, {str(values)[1:-1]}, '{record['log_id']}', '')"
        )
        for _ in range(2):
            assert store.import_logs(folder / path).skipped == []
            assert curve(store, "loss", "three") == [[step, step] for step in range(4)]
            files[name].unlink(missing_ok=True)
    assert sorted(store.trials()["trial"]) == (["three"] if path == "inbox" else ["one", "three", "two"])


def test_mmengine_run_is_one_attempt_with_validation_at_the_step_of_training(store, sample):
    (run,) = (sample("mmengine") / "net").iterdir()
    marker = run / "ran"
    source = (run / "vis_data/config.txt").read_text() + f"hook = open({str(marker)!r}, 'w')\nlow = -1\n"
    (run / "vis_data/config.py").write_text(source)
    (run / f"{run.name}.json").write_text('{"accuracy/top1": 40.0}')
    report = store.import_logs("logs")
    assert (report.trials, report.results, report.skipped, len(store.attempts())) == (1, 7, [], 1)
    assert (curve(store, "accuracy/top1"), curve(store, "test/accuracy/top1")) == ([[4, 25], [8, 50]], [[8, 40]])
    assert [step for step, _ in curve(store, "time")] == [2, 4, 6, 8]
    config = store.trial(run.name, "net").config
    assert config["optim_wrapper"] == {"optimizer": {"type": "AdamW", "lr": 0.01, "betas": [0.9, 0.99]}}
    assert config["hook"].startswith("open(") and config["low"] == -1 and not marker.exists()
    printed = datetime.strptime((run / f"{run.name}.log").read_text()[:19], "%Y/%m/%d %H:%M:%S")
    assert store.progress(metrics="loss")["logged_at"][0].timestamp() == printed.timestamp()
    assert store.import_logs(run / "vis_data/scalars.json").new_trials == 0


def test_markdown_table_of_a_config_gives_typed_values():
    config = {"lr": 0.00025, "cuda": True, "entity": None, "env": "a|b", "note": "x\ny", "tag": "", "sizes": [1, 2]}
    text = "|param|value|\n|-|-|\n" + "\n".join(f"|{key}|{value}|" for key, value in config.items())
    assert exact(table_config(text)) == exact(config)
    assert table_config("|prompt|answer|\n|-|-|\n|a|b|") is None
    assert table_config("|param|value|\n|-|-|\n|a|1|\nand some prose") is None
