"""A repeated import reads only what is new, and still notices a log that was written over."""

import json
import os
import random
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import delete, update

from resultstore import SQLLogger, Store
from resultstore.db.backends import database_at
from resultstore.db.location import locate
from resultstore.importers import fingerprints, pipeline
from resultstore.storage import models
from tests.logs import MLFLOW, content, database, event_file, purge, results, scalar


@pytest.fixture
def parsed(monkeypatch):
    """Runs an import, and gives its report and how many rows the readers made for it."""
    made, rows = [], pipeline._rows
    monkeypatch.setattr(pipeline, "_rows", lambda *given: (made.append(row) or row for row in rows(*given)))

    def run(store, **options):
        made.clear()
        return store.import_logs("logs", **options), len(made)

    return run


@pytest.fixture
def execute(url):
    def run(statement):
        opened = database_at(locate(url))
        with opened.write(5) as conn:
            conn.execute(statement)
        opened.close()

    return run


def json_lines(write):
    lines = [
        json.dumps({"training_iteration": n % 40, "done": n == 99, "é": "ü", **row})
        for n, row in enumerate(results(0, 100))
    ]
    lines[20] = lines[80] = "oops"
    return "a/result.json", ("\ufeff" + "\r\n".join(lines) + "\r\n").encode()


def table(write):
    lines = [f'{n % 70};{1600000000 + n};{n},5;"two\nlines";{n}%' for n in range(100)]
    lines[20] = lines[80] = "1;2"
    lines[75] = "epoch;timestamp;y;text;share"
    return "a/history.csv", ("A title\nepoch;timestamp;x;text;share\n" + "\n".join(lines) + "\n").encode()


def event_records(write):
    steps = [scalar("x", step, step) for step in range(60)]
    path = event_file(write, "a", [*steps, purge(50), *(scalar("x", -step, step) for step in range(50, 90))])
    return f"a/{path.name}", path.read_bytes()


def monitor(write):
    return "a/monitor.csv", b'#{"t_start": 1600000000}\nr,t\n' + b"".join(b"1.5,%d\n" % n for n in range(200))


def mlflow_metric(write):
    write("1/a/meta.yaml", "run_id: a\nstart_time: 1600000000000\n")
    return "1/a/metrics/x", b"".join(b"%d 0.5 %d\n" % (16 * 10**11 + n, n % 70) for n in range(100))


@pytest.mark.parametrize("log", [json_lines, table, event_records, monitor, mlflow_metric])
def test_log_imported_as_it_grows_is_read_once_and_equals_one_imported_whole(store, new_url, write, parsed, log):
    name, data = log(write)
    ends = sorted(random.Random(0).sample(range(len(data) // 2, len(data)), 4))
    if log not in (json_lines, event_records):  # A row that is cut in its last cell cannot be told from a whole one.
        mark = b"%\n" if log is table else b"\n"
        ends = [data.rindex(mark, 0, end) + len(mark) + 3 * (number % 2) for number, end in enumerate(ends)]
    made = 0
    for end in [*ends, len(data)]:
        write(name, data[:end])
        report, rows = parsed(store)
        made += rows
    with Store.create(new_url()) as whole:
        expected = whole.import_logs("logs")
        assert content(store) == content(whole)
    assert (made, report.results, report.skipped, report.notes) == (
        *[expected.results] * 2,
        expected.skipped,
        expected.notes,
    )


def test_unchanged_runs_are_not_read_and_their_report_is_the_same(store, write, parsed):
    write("a/history.csv", "x,y\n1,2%\n1,2,3\n5")
    write("b/log.jsonl", results(0, 9))
    event_file(write, "c", [scalar("x", 1, 1)])
    database(write, MLFLOW)
    first = store.import_logs("logs")
    again, rows = parsed(store)
    assert rows == 0
    assert again.runs == [run._replace(new_results=0, is_new=False) for run in first.runs]
    assert (len(again.skipped), again.skipped, again.notes) == (2, first.skipped, first.notes)


def test_only_the_run_that_changed_in_a_database_is_read(store, write, parsed):
    path = database(write, MLFLOW)
    store.import_logs("logs")
    with closing(sqlite3.connect(path)) as conn, conn:
        conn.execute("INSERT INTO metrics VALUES ('x', 5, 1600000000000, 'r2', 1, 0)")
    report, rows = parsed(store)
    assert (report.new_trials, report.new_results, rows) == (0, 1, 1)


@pytest.mark.parametrize("added", ["", '{"x": 7}\n'], ids=["same size", "longer"])
@pytest.mark.parametrize("is_long", [False, True])
def test_log_written_over_in_place_with_its_time_put_back_is_noticed(store, write, monkeypatch, added, is_long):
    monkeypatch.setattr(fingerprints, "CHECKED_WHOLE", 5000 if is_long else 10**6)
    lines = [json.dumps({"x": 1, "text": "t" * 100}) + "\n"] * 100
    path = write("a/log.jsonl", "".join(lines))
    before = path.stat()
    store.import_logs("logs")
    lines[50] = lines[50].replace("1", "2")
    write("a/log.jsonl", "".join(lines) + added)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "new trial, 'a-2'" in str(store.import_logs("logs"))
    assert [store.progress(name)["x"][50] for name in ("a", "a-2")] == [1, 2]


@pytest.mark.skipif(os.name == "nt", reason="its files have no time of change, so their bytes are always compared")
def test_file_with_settled_times_is_not_opened_until_they_change(write, monkeypatch):
    path = write("a.jsonl", [{"x": 1}])
    monkeypatch.setattr(fingerprints.time, "time_ns", lambda: path.stat().st_ctime_ns + 3 * 10**9)
    fingerprint = fingerprints.fingerprint_of(str(path))._replace(checksum=0)
    assert fingerprints.renewed(str(path), fingerprint) is fingerprint
    while path.stat().st_ctime_ns == fingerprint.times[1]:
        os.utime(path, ns=(0, fingerprint.times[0]))
    assert fingerprints.renewed(str(path), fingerprint) is None


def test_rows_written_during_an_import_arrive_once(store, write, monkeypatch):
    write("a/log.jsonl", results(0, 3))
    with monkeypatch.context() as patch:
        patch.setattr(
            pipeline,
            "fingerprint_of",
            lambda path: (fingerprints.fingerprint_of(path), write(path, results(3, 5), "a"))[0],
        )
        assert store.import_logs("logs").results == 5
    write("a/log.jsonl", results(5, 6), "a")
    assert (store.import_logs("logs").new_results, len(store.progress())) == (1, 6)


def test_read_that_failed_is_tried_again(store, write, monkeypatch):
    def failing(run, diagnostics, bookmark):
        with diagnostics.guarding(run.folder):
            yield next(run.rows(diagnostics, bookmark))
            raise OSError("the share went away")

    write("a/log.jsonl", results(0, 3))
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "_rows", failing)
        assert "went away" in str(store.import_logs("logs"))
    report = store.import_logs("logs")
    assert (report.new_trials, report.new_results, report.skipped) == (0, 2, [])


def test_status_and_errors_that_change_beside_an_unchanged_log_arrive(store, write, parsed):
    write("t/params.json", {"lr": 1})
    write("t/result.json", [{"training_iteration": 1}])
    store.import_logs("logs")
    write("t/error.txt", "ValueError: no")
    assert (parsed(store)[1], store.trial("t").status, len(store.errors())) == (0, "ERROR", 1)


def test_results_that_a_merge_brought_are_not_imported_again(store, new_url, write):
    write("a/log.jsonl", results(0, 3))
    store.import_logs("logs")
    write("a/log.jsonl", results(3, 10), "a")
    with Store.create(new_url()) as other:
        other.import_logs("logs")
        store.merge(other)
    assert len(store.progress()) == 10
    write("a/log.jsonl", results(10, 12), "a")
    assert (store.import_logs("logs").new_results, len(store.progress())) == (2, 12)


@pytest.mark.parametrize("is_released", [False, True], ids=["with sources", "as release 0.1 left it"])
@pytest.mark.parametrize("experiment", [None, "mine"])
def test_run_is_found_whatever_its_trial_is_called(store, write, execute, parsed, is_released, experiment):
    write("a/log.jsonl", results(0, 3))
    store.import_logs("logs", experiment)
    if is_released:
        execute(delete(models.sources))
    execute(update(models.trials).values(name="best"))
    execute(update(models.experiments).values(name="paper"))
    write("a/log.jsonl", results(3, 10), "a")
    (run,) = store.import_logs("logs", experiment).runs
    assert (run.experiment, run.trial, run.new_results, len(store.trials())) == ("paper", "best", 7, 1)
    report, rows = parsed(store, experiment=experiment)
    assert (report.runs[0].trial, rows) == ("best", 0)


@pytest.mark.parametrize("is_released", [False, True], ids=["with sources", "as release 0.1 left it"])
@pytest.mark.parametrize("in_rows", [{}, {"config": {"lr": 1}}])
def test_config_that_was_corrected_is_not_sent_again(store, url, write, execute, is_released, in_rows):
    write("t/params.json", {"lr": 1, "depth": 2})
    write("t/result.json", [{"training_iteration": 1, **in_rows}])
    store.import_logs("logs")
    SQLLogger({"lr": 5}, store=url, experiment="logs", trial="t", if_exists="append").close()
    if is_released:
        execute(delete(models.sources))
    write("t/result.json", [{"training_iteration": 2, **in_rows}], "a")
    assert (store.import_logs("logs").new_results, store.trial("t").config) == (1, {"lr": 5})


def test_deleted_trial_comes_back_whole(store, write):
    write("a/log.jsonl", results(0, 3))
    store.import_logs("logs")
    store.delete("a")
    assert store.import_logs("logs").new_results == 3
