"""Builders of other tools' logs."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

VIEWS = ("trials", "attempts", "param_history", "tags", "metrics", "errors")


def content(store):
    return {view: sorted(map(repr, store.sql(f"SELECT * FROM {view}").values.tolist())) for view in VIEWS}


def results(start, stop):
    return [
        {"step": n % 7, "timestamp": 16 * 10**8 + n, "x": n / 3, "config": {"lr": n // 4}} for n in range(start, stop)
    ]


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
CREATE TABLE study_directions (study_id, direction, objective);
INSERT INTO study_directions VALUES (1, 'MINIMIZE', 0);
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


def scalar(tag, value, step):
    return Event(wall_time=1.6e9 + step, step=step, summary=Summary(value=[Summary.Value(tag=tag, simple_value=value)]))


def event_file(write, folder, events, created=1_600_000_000):
    path = write(f"{folder}/events.out.tfevents.{created}.host")
    writer = RecordWriter(str(path))
    for event in events:
        writer.write(event.SerializeToString())
    writer.close()
    return path


def purge(step):
    return Event(wall_time=1.6e9, step=step, session_log={"status": "START"})


@pytest.fixture
def write(tmp_path):
    """Writes a file under `logs`: bytes, text as it is, a list as JSON Lines, or a dict as JSON."""

    def make(name, content="", mode="w"):
        path = tmp_path.resolve() / "logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = "".join(json.dumps(line) + "\n" for line in content)
        elif isinstance(content, dict):
            content = json.dumps(content, indent=2)
        with open(path, mode + "b") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return path

    return make


@pytest.fixture
def snapshot():
    """Every name under a folder, with its content and time."""
    return lambda folder: {
        path: (path.is_file() and path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*")
    }
