"""MLflow's and Optuna's stores."""

import json
import math
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.support import exact

MS = 1_600_000_000_000
MLFLOW = f"""
CREATE TABLE experiments (experiment_id, name);
CREATE TABLE runs (run_uuid, name, status, start_time, end_time, lifecycle_stage, experiment_id);
CREATE TABLE metrics (key, value, timestamp, run_uuid, step, is_nan);
CREATE TABLE params (key, value, run_uuid);
CREATE TABLE tags (key, value, run_uuid);
INSERT INTO experiments VALUES (1, 'taxi');
INSERT INTO runs VALUES ('r1', 'owl', 'FINISHED', {MS}, {MS + 9000}, 'active', 1),
    ('r2', 'cat', 'KILLED', {MS}, {MS}, 'deleted', 1);
INSERT INTO metrics VALUES ('x', 0, {MS + 1}, 'r1', 1, 1), ('x', {sys.float_info.max!r}, {MS + 2}, 'r1', 2, 0);
INSERT INTO params VALUES ('depth', '3', 'r1');
"""
OPTUNA = """
CREATE TABLE version_info (library_version);
CREATE TABLE studies (study_id, study_name);
CREATE TABLE study_system_attributes (study_id, key, value_json);
CREATE TABLE trials (trial_id, number, study_id, state, datetime_start, datetime_complete);
CREATE TABLE trial_params (trial_id, param_name, param_value, distribution_json);
CREATE TABLE trial_values (trial_id, objective, value, value_type);
CREATE TABLE trial_intermediate_values (trial_id, step, intermediate_value, intermediate_value_type);
CREATE TABLE trial_user_attributes (trial_id, key, value_json);
CREATE TABLE trial_system_attributes (trial_id, key, value_json);
INSERT INTO version_info VALUES ('5.0.0');
INSERT INTO studies VALUES (1, 'forest');
INSERT INTO trials VALUES (1, 0, 1, 'COMPLETE', '2020-09-13 12:26:40.000000', '2020-09-13 12:26:42.500000'),
    (2, 1, 1, 'PRUNED', '2020-09-13 12:27:00.000000', '2020-09-13 12:27:01.000000'),
    (3, 2, 1, 'FAIL', '2020-09-13 12:28:00.000000', '2020-09-13 12:28:01.000000'), (4, 3, 1, 'WAITING', NULL, NULL);
INSERT INTO trial_params VALUES (1, 'trees', 45.0, '{"name": "IntDistribution", "attributes": {}}'),
    (1, 'rate', 2.0, '{"name": "FloatDistribution", "attributes": {}}'),
    (1, 'kind', 1.0, '{"name": "CategoricalDistribution", "attributes": {"choices": [null, "1e5"]}}');
INSERT INTO trial_values VALUES (1, 0, 0.5, 'FINITE'), (2, 0, 0.1, 'FINITE');
INSERT INTO trial_intermediate_values VALUES (1, 3, NULL, 'INF_POS'), (2, 0, 0.1, 'FINITE');
INSERT INTO trial_user_attributes VALUES (1, 'folds', '[1, 2]');
"""


def database(write, script):
    path = write("odd name #1?/tracking.db" if sys.platform != "win32" else "odd name #1/tracking.db")
    with closing(sqlite3.connect(path)) as conn:
        conn.executescript(script)
    return path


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


@pytest.mark.parametrize("names", [None, ["error", "size"]])
def test_optuna_objectives_have_their_names(store, write, names):
    named = f"INSERT INTO study_system_attributes VALUES (1, 'study:metric_names', '{json.dumps(names)}');"
    store.import_logs(database(write, OPTUNA + "INSERT INTO trial_values VALUES (1, 1, 7, 'FINITE');" + named))
    last = store.trial("trial_0").last_result
    assert [last[key] for key in names or ("values/0", "values/1")] == [0.5, 7]


def test_other_databases_are_named_and_the_rest_imported(store, write):
    database(write, "CREATE TABLE users (name)")
    write("broken.db", "not a database, whatever its name may say")
    write("a.csv", "x\n1\n")
    report = store.import_logs("logs")
    assert (report.trials, sorted(skip.path.name for skip in report.skipped)) == (1, ["broken.db", "tracking.db"])
