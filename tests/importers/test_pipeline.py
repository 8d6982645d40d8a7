"""What holds for every format: repeating, growing, moving, and being killed."""

import os
import shutil
import sys
import tracemalloc

import pytest

from resultstore import ResultStoreError, SQLLogger, Store
from resultstore.ingest import batching
from resultstore.ingest.applier import Applier
from tests.logs import content, results


def test_importing_again_changes_nothing(store, write):
    write("a/log.jsonl", [*results(0, 10), {}, {"list": [float("nan")], "none": None, "zero": -0.0}])
    path = write("b/history.csv", "epoch,x\n0,1\n0,nan\n")
    store.import_logs("logs")
    before = content(store)
    os.utime(path, (2 * 10**9, 2 * 10**9))
    for given in ("logs", path, ["logs/a", "logs"]):
        report = store.import_logs(given)
        assert (report.new_trials, report.new_results) == (0, 0)
    assert content(store) == before


@pytest.mark.parametrize("cut", [1, 4, 7, 9])
def test_run_imported_as_it_grows_equals_one_imported_whole(store, new_url, write, cut):
    write("a/log.jsonl", results(0, cut))
    write("a/log.jsonl", '{"step": ', "a")
    store.import_logs("logs")
    write("a/log.jsonl", results(0, 16))
    assert store.import_logs("logs").new_results == 16 - cut
    with Store.create(new_url()) as whole:
        whole.import_logs("logs")
        assert content(store) == content(whole)


def test_column_that_the_writer_adds_later_keeps_the_run(store, write):
    write("a/progress.csv", "x\n1\n")
    store.import_logs("logs")
    write("a/progress.csv", "y,x\n,1\n5,2\n")
    store.import_logs("logs")
    assert list(store.results("a")) == [{"x": 1}, {"x": 2, "y": 5}]


def test_run_written_over_an_imported_one_is_a_new_trial(store, write):
    write("a/history.csv", "x\n1\n2\n")
    store.import_logs("logs")
    write("a/history.csv", "x\n1\n5\n6\n")
    assert "new trial, 'a-2'" in str(store.import_logs("logs"))
    assert store.import_logs("logs").new_results == 0
    assert [store.progress(name)["x"].tolist() for name in ("a", "a-2")] == [[1, 2], [1, 5, 6]]


def test_moved_folder_stays_its_trial_and_a_copy_is_another(store, write):
    write("a/log.jsonl", results(0, 3))
    store.import_logs("logs")
    os.rename("logs/a", "logs/renamed")
    path = write("renamed/log.jsonl", results(3, 5), "a")
    report = store.import_logs("logs")
    assert (report.new_trials, report.new_results, store.trial("a").logdir) == (0, 2, str(path.parent))
    shutil.copytree("logs/renamed", "logs/copy")
    assert store.import_logs("logs").new_trials == 1


def test_runs_with_equal_folder_names_stay_apart(store, write):
    for parent in ("small", "large"):
        write(f"{parent}/lightning_logs/version_0/metrics.csv", "step,x\n0,1\n")
    store.import_logs("logs")
    assert sorted(store.trials("lightning_logs")["trial"]) == ["large/version_0", "small/version_0"]
    for parent in ("small", "large"):
        store.import_logs(f"logs/{parent}", experiment="one by one")
    assert sorted(store.trials("one by one")["trial"]) == ["version_0", "version_0-2"]


def test_users_tags_and_late_results_outlast_another_import(store, write):
    write("a/history.csv", "x\n1\n")
    store.import_logs("logs")
    store.tag("a", {"keep": "yes"})
    store.add_result("a", {"x": 7}, step=5)
    write("a/history.csv", "2\n", "a")
    store.import_logs("logs")
    assert (store.progress()["x"].tolist(), store.trial("a").tags) == ([1, 7, 2], {"keep": "yes"})


def test_run_that_a_logger_stored_is_not_imported_beside_itself(store, url, write):
    with SQLLogger({}, "logs/a", store=url) as logger:
        logger.on_result({"x": 1})
    write("a/progress.csv", "x\n1\n")
    assert "wrote this run to the store already" in str(store.import_logs("logs"))
    assert len(store.progress()) == 1


def test_import_that_stopped_between_two_transactions_can_be_run_again(store, write, monkeypatch):
    write("a/log.jsonl", [{"x": n} for n in range(300)])
    monkeypatch.setattr(batching, "_TRANSACTION_BYTES", 50_000)
    apply = Applier.apply
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Applier, "apply", lambda *arguments: (apply(*arguments), sys.exit()))
        store.import_logs("logs")
    assert 0 < len(store.progress()) < 300
    store.import_logs("logs")
    assert (store.progress()["x"].tolist(), store.trial("a").status) == (list(range(300)), "TERMINATED")


@pytest.mark.slow
@pytest.mark.sqlite_only
def test_memory_does_not_grow_with_the_file(store, write, monkeypatch):
    def peak(action, *arguments, **options):
        tracemalloc.start()
        try:
            action(*arguments, **options)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    paths = [write(f"{rows}.jsonl", [{"x": 1, "text": "t" * 4000}] * rows) for rows in (100, 400)]
    monkeypatch.setattr(batching, "_TRANSACTION_BYTES", 125_000)
    store.import_logs(write("warm.jsonl", [{"x": 1, "text": "t"}]))  # Loading modules would swamp the first peak.
    store.export("out.jsonl")
    small, large = (peak(store.import_logs, path) for path in paths)
    assert large < 1.3 * small
    monkeypatch.setattr(batching, "_TRANSACTION_BYTES", 25 * 10**6)
    paths = [write(f"{rows}.jsonl", [{"text": "t" * 2000, "x": 1}] * rows) for rows in (2100, 4200)]
    store.import_logs(paths)
    small, large = (peak(store.export, "out.jsonl", trial=path.stem) for path in paths)
    assert large < 1.5 * small


def test_folder_with_nothing_to_import_says_what_was_looked_for(store, write):
    write("notes.txt", "to do")
    write("package.json", {"version": 1})
    with pytest.raises(ValueError, match=r"Nothing to import.*result\.json.*TensorBoard.*Optuna") as caught:
        store.import_logs("logs")
    assert isinstance(caught.value, ResultStoreError)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        store.import_logs("nowhere")


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges there, and pipes are no files")
def test_links_are_followed_once_and_pipes_left_alone(store, write):
    write("a/history.csv", "x\n1\n")
    os.symlink("a", "logs/latest")
    os.symlink("..", "logs/a/loop")
    os.mkfifo("logs/pipe.csv")
    assert store.import_logs("logs").trials == 1
