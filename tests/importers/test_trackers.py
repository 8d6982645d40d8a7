"""MLflow's and Optuna's stores."""

import json
import math
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from resultstore.importers.parsers import databases
from tests.logs import MLFLOW, MS, OPTUNA, database
from tests.support import exact


def folder_run(write, id, status):
    write("mlruns/1/meta.yaml", "experiment_id: '1'\nname: faces\n")
    write(f"mlruns/1/{id}/meta.yaml", f"run_id: {id}\nstatus: {status}\nstart_time: {MS}\nend_time: {MS + 9000}\n")
    write(f"mlruns/1/{id}/tags/mlflow.runName", "same")
    return f"mlruns/1/{id}"


def test_mlflow_folder_gives_metrics_typed_params_tags_and_times(store, write):
    run = folder_run(write, "aaaa1111", 3)
    write(f"{run}/metrics/loss", f"{MS + 1} 0.5 0\n{MS + 3} nan 1\n{MS + 5} 0.")
    write(f"{run}/metrics/val/acc", f"{MS + 4} 0.75 1\n")
    write(f"{run}/artifacts/predictions.csv", "x,y\n1,2\n")
    write("mlruns/models/m/version-1/meta.yaml", "run_id: aaaa1111\nversion: 1\n")
    params = {"id": "1e5", "lr": 1e-05, "layers": [64, 32], "depth": 3, "bias": False, "tag": "007", "none": None}
    for key, value in params.items():
        write(f"{run}/params/{key}", str(value))
    report = store.import_logs("logs")
    trial = store.trial("same", "faces")
    assert (report.trials, trial.trial_id, trial.tags) == (1, "aaaa1111", {"mlflow.runName": "same"})
    assert exact(trial.config) == exact(params)
    assert exact(list(store.results("same"))) == exact([{"loss": 0.5}, {"loss": math.nan, "val/acc": 0.75}])
    assert store.attempts()["ended_at"][0].timestamp() == MS / 1000 + 9
    assert "line 3: cut off" in str(report)


def test_mlflow_runs_of_one_name_are_told_apart_by_id(store, write):
    folder_run(write, "aaaa1111", 3)
    folder_run(write, "bbbb2222", 4)
    store.import_logs("logs")
    assert dict(store.trials()[["trial", "status"]].values) == {"same-aaaa1111": "TERMINATED", "same-bbbb2222": "ERROR"}


def test_mlflow_run_that_finishes_later_gains_its_status_params_and_last_values(store, write):
    run = folder_run(write, "a", 1)
    write(f"{run}/metrics/loss", f"{MS} 0.5 0\n{MS + 1} 0.25 0\n")
    store.import_logs("logs")
    folder_run(write, "a", 3)
    write(f"{run}/metrics/test", f"{MS + 2} 0.9 0\n")
    write(f"{run}/params/late", "1")
    store.import_logs("logs")
    assert list(store.results("same")) == [{"loss": 0.5}, {"loss": 0.25}, {"test": 0.9}]
    assert (store.trial("same").status, store.trial("same").config) == ("TERMINATED", {"late": 1})


def test_mlflow_database_gives_nan_infinity_and_marks_deleted_runs(store, write):
    store.import_logs(database(write, MLFLOW))
    assert exact(list(store.results("owl", "taxi"))) == exact([{"x": math.nan}, {"x": math.inf}])
    assert store.trial("owl").config == {"depth": 3}
    assert (store.trial("cat").status, store.trial("cat").tags) == (
        "INTERRUPTED",
        {"mlflow.lifecycle_stage": "deleted"},
    )


@pytest.mark.parametrize("writer_is_open", [False, True])
def test_nothing_is_written_beside_a_wal_database(store, write, snapshot, writer_is_open):
    with closing(sqlite3.connect(write("mlflow.db"))) as writer:
        writer.executescript("PRAGMA journal_mode = WAL;" + MLFLOW)
        if not writer_is_open:
            writer.close()
        before = snapshot("logs")
        assert store.import_logs("logs").trials == 2
        assert snapshot("logs") == before


def test_optuna_study_gives_typed_params_states_and_values(store, write):
    store.import_logs(database(write, OPTUNA))
    best = store.best("value", "min", experiment="forest")
    assert (best.trial, best.step) == ("trial_0", 3)
    assert exact(best.config) == exact({"trees": 45, "rate": 2.0, "kind": "1e5"})
    assert list(store.results("trial_0")) == [
        {"intermediate_value": math.inf},
        {"state": "COMPLETE", "value": 0.5, "duration_s": 2.5, "user_attrs/folds": [1, 2]},
    ]
    assert store.trial("trial_0").start_time == MS / 1000
    assert store.trials()["status"].tolist() == ["TERMINATED", "TERMINATED", "ERROR", "PENDING"]
    assert [store.trial(f"trial_{n}").tags for n in (0, 1)] == [
        {"objective": "value:min"},
        {"objective": "value:min", "pruned": "yes"},
    ]


@pytest.mark.parametrize("names", [None, ["error", "size"]])
def test_optuna_objectives_have_their_names(store, write, names):
    named = f"INSERT INTO study_system_attributes VALUES (1, 'study:metric_names', '{json.dumps(names)}');"
    second = (
        "INSERT INTO trial_values VALUES (1, 1, 7, 'FINITE'); INSERT INTO study_directions VALUES (1, 'MAXIMIZE', 1);"
    )
    store.import_logs(database(write, OPTUNA + second + named))
    assert store.trial("trial_0").tags == {"objective": "error:min" if names else "values/0:min"}
    last = store.trial("trial_0").last_result
    assert [last[key] for key in names or ("values/0", "values/1")] == [0.5, 7]


def test_other_databases_are_named_and_the_rest_imported(store, write):
    database(write, "CREATE TABLE users (name)")
    write("broken.db", "not a database, whatever its name may say")
    write("a.csv", "x\n1\n")
    report = store.import_logs("logs")
    assert (report.trials, sorted(skip.path.name for skip in report.skipped)) == (1, ["broken.db", "tracking.db"])


def test_mlflow_numbers_are_read_however_python_printed_them(store, write):
    lines = [f"{MS} 0.5 50.0", f"{MS + 1}.0 1 6e1", f"{MS + 2} np.float32(0.25) tensor(70)", f"{MS + 3} 9 70.5"]
    write(f"{folder_run(write, 'a', 3)}/metrics/loss", "\n".join(lines) + "\n")
    (skipped,) = store.import_logs("logs").skipped
    assert store.progress()[["step", "loss"]].values.tolist() == [[50, 0.5], [60, 1], [70, 0.25]]
    assert "line 4: has a step that is no whole number" in str(skipped)


def test_mlflow_database_step_with_a_fraction_is_not_rounded(store, write):
    added = f"INSERT INTO metrics VALUES ('y', 1, {MS}, 'r2', 50.0, 0), ('y', 2, {MS}, 'r2', 50.5, 0);"
    assert "no whole number" in str(store.import_logs(database(write, MLFLOW + added)))
    assert store.progress("cat")[["step", "y"]].values.tolist() == [[50, 1]]


@pytest.mark.parametrize(
    ("version", "written_at", "doubt"),
    [("4.2.0", 9000, "under Optuna 5 (which writes UTC)"), ("5.1.0", -9000, "read as UTC"), ("5.1.0", 9000, None)],
)
def test_doubt_about_the_zone_of_optunas_times_is_told(store, write, version, written_at, doubt):
    path = database(write, OPTUNA.replace("5.0.0", version))
    os.utime(path, (0, MS / 1000 + written_at))
    assert [doubt in note.reason for note in store.import_logs(path).notes] == ([True] if doubt else [])


@pytest.mark.skipif(sys.platform == "win32", reason="a share's path is played by a file that is named like one")
def test_database_on_a_windows_share_opens(write):
    share = PureWindowsPath("//server/share/my runs/mlflow.db")
    database(write, MLFLOW).rename(str(share))
    with closing(databases._connect(share, "mode=ro")) as conn:
        assert len(conn.execute("SELECT * FROM runs").fetchall()) == 2
