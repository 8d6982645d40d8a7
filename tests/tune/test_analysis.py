"""ExperimentAnalysis and unnest_checkpoints."""

import json
import math
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from resultstore import ExperimentAnalysis, ResultStoreWarning, SQLLogger, TuneError, tabular, unnest_checkpoints


def run(logdir, config, *results, **options):
    with SQLLogger(config, logdir, **options) as logger:
        for result in results:
            logger.on_result(result)


def sweep(folder="sweep", **options):
    run(f"{folder}/a", {"lr": 0.1, "net": {"depth": 2}}, {"val": {"acc": 0.9}}, {"val": {"acc": 0.2}}, **options)
    run(f"{folder}/b", {"lr": 0.2, "net": {"depth": 3}}, {"val": {"acc": 0.6}, "lr": 0.05}, **options)
    run(f"{folder}/c", {"lr": 0.3, "net": {"depth": 4}}, {"val": {"acc": math.nan}}, **options)


@pytest.fixture
def analysis(url):
    sweep(store=url)
    with ExperimentAnalysis(url) as opened:
        yield opened


def test_dataframe_has_a_row_per_trial_with_bare_config_keys_where_the_name_is_free(analysis):
    frame = analysis.dataframe()
    assert list(frame["trial_id"]) == ["a", "b", "c"]
    assert frame.iloc[1].to_dict() == {
        "trial_id": "b",
        "status": "TERMINATED",
        "logdir": os.path.abspath("sweep/b"),
        "val/acc": 0.6,
        "lr": 0.05,
        "config/lr": 0.2,
        "config/net/depth": 3,
        "net/depth": 3,
    }


def test_dataframe_is_cached_until_refresh(analysis, url):
    first = analysis.dataframe()
    run("sweep/d", {}, {"val": {"acc": 1.0}}, store=url)
    assert analysis.dataframe() is first
    assert analysis.get_best_info("val/acc")["trial_id"] == "d"
    assert len(analysis.dataframe(refresh=True)) == 4


def test_logged_key_never_replaces_a_column_of_ours():
    run("sweep/a", {"status": 1}, {"status": "fine", "trial_id": "a"})
    row = ExperimentAnalysis("sweep").dataframe().iloc[0].drop("logdir").to_dict()
    assert row == {"trial_id": "a", "status": "TERMINATED", "result/status": "fine", "config/status": 1}


def test_best_goes_by_the_last_value_and_nan_never_wins(analysis):
    assert analysis.get_best_config("val/acc") == {"lr": 0.2, "net": {"depth": 3}}
    assert analysis.get_best_logdir("val/acc", "min") == os.path.abspath("sweep/a")
    assert analysis.get_best_trainable("val/acc", dict, "min") == {"config": {"lr": 0.1, "net": {"depth": 2}}}
    assert analysis.get_best_info("val/acc") == analysis.dataframe().iloc[1].to_dict()
    with pytest.raises(ValueError, match="'min' or 'max'"):
        analysis.get_best_config("val/acc", "maximum")
    with pytest.raises(ValueError, match="Closest: 'val/acc'"):
        analysis.get_best_info("val_acc")


def test_unflattened_info_is_nested_and_loses_no_value():
    run("sweep/a", {"net": {"depth": 3}}, {"loss/train": 2, "loss": 1, "val": {"top": {"1": 3}}})
    info = ExperimentAnalysis("sweep").get_best_info("loss", flatten=False)
    assert info["config"] == {"net": {"depth": 3}}
    assert info["last_result"] == {"loss/train": 2, "loss": 1, "val": {"top": {"1": 3}}}


def test_each_trial_has_its_progress_and_an_unknown_id_is_a_value_error(analysis):
    assert list(analysis.trial_dataframe("a")["val/acc"]) == [0.9, 0.2]
    assert {id: len(frame) for id, frame in analysis.get_all_trial_dataframes().items()} == {"a": 2, "b": 1, "c": 1}
    with pytest.raises(ValueError, match="No trial 'z'"):
        analysis.trial_dataframe("z")


def test_trials_are_those_passed_else_the_stored_ones(analysis, store):
    assert [trial.name for trial in analysis.trials] == ["a", "b", "c"]
    assert ExperimentAnalysis(store, trials=[]).trials == []


def test_stats_give_times_and_counts_and_runner_data_is_empty(url):
    before = time.time() - 0.1
    sweep(store=url)
    with ExperimentAnalysis(url) as analysis:
        stats = analysis.stats()
        assert before < stats["start_time"] < stats["timestamp"] < time.time() + 0.1
        assert (stats["num_trials"], stats["trial_counts"], analysis.runner_data()) == (3, {"TERMINATED": 3}, {})


def test_home_folder_expands(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    sweep()
    assert len(ExperimentAnalysis("~/sweep").dataframe()) == 3


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_best_logdir_is_where_the_folder_is_now(relocate):
    sweep()
    relocate("sweep", "archive")
    assert ExperimentAnalysis("archive").get_best_logdir("val/acc") == os.path.abspath("archive/b")


def test_moved_folder_of_the_tabular_logger_is_its_own_logdir():
    tabular.start("es")
    tabular.record_tabular("x", 1)
    tabular.stop()
    shutil.move("es", "archive")
    assert ExperimentAnalysis("archive").get_best_logdir("x") == os.path.abspath("archive")


def test_folder_finds_its_experiment_in_the_shared_store(url, monkeypatch):
    monkeypatch.setenv("RESULTSTORE_URL", url)
    sweep()
    run("other/a", {}, {"val": {"acc": 1.0}})
    with ExperimentAnalysis("sweep") as one, ExperimentAnalysis(url) as both:
        assert list(one.dataframe()["trial_id"]) == ["a", "b", "c"]
        assert list(both.get_all_trial_dataframes()) == ["sweep/a", "b", "c", "other/a"]
        assert ExperimentAnalysis(both.store, experiment="other").stats()["num_trials"] == 1


def test_path_that_is_no_experiment_is_a_tune_error_and_stays_as_it_was(store):
    Path("empty").mkdir()
    Path("notes.txt").write_text("not a database, but long enough to be looked at")
    for given in ("missing", "empty", "notes.txt", store):
        with pytest.raises(TuneError, match="no experiment"):
            ExperimentAnalysis(given)
    assert (os.listdir("empty"), os.path.exists("missing")) == ([], False)


def test_ray_folder_with_no_store_is_read_and_left_untouched(tmp_path, monkeypatch):
    folder, scratch = Path("ray"), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    checkpoints = []
    for id, lr in (("1e5", 0.1), ("7f3a", 0.2)):
        trial = folder / f"train_{id}_lr={lr}"
        trial.mkdir(parents=True)
        results = [{"trial_id": id, "training_iteration": step, "score": lr * step} for step in (1, 2)]
        (trial / "result.json").write_text("".join(json.dumps(result) + "\n" for result in results))
        (trial / "params.json").write_text(json.dumps({"lr": lr}))
        checkpoints.append(
            {"trial_id": id, "status": "TERMINATED", "logdir": f"/gone/ray/{trial.name}", "config": {"lr": lr}}
        )
    for day in (1, 2):
        state = {
            "checkpoints": checkpoints,
            "runner_data": {"day": day},
            "stats": {"start_time": day, "timestamp": -math.inf},
        }
        (folder / f"experiment_state-2019-06-0{day}_00-00-00.json").write_text(json.dumps(state))
    before = {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}

    with ExperimentAnalysis(folder) as analysis:
        assert sorted(analysis.dataframe()["trial_id"]) == ["1e5", "7f3a"]
        assert list(analysis.trial_dataframe("7f3a")["score"]) == [0.2, 0.4]
        assert analysis.get_best_config("score") == {"lr": 0.2}
        assert analysis.get_best_logdir("score") == os.path.abspath("ray/train_7f3a_lr=0.2")
        assert (analysis.runner_data(), analysis.stats()["start_time"]) == ({"day": 2}, 2)
        assert analysis.stats()["timestamp"] > 0
    assert {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))} == before
    assert os.listdir(scratch) == []


def test_unreadable_part_of_a_ray_folder_is_told():
    Path("ray/t").mkdir(parents=True)
    Path("ray/t/result.json").write_text('{"training_iteration": 1, "score": 1}\n{"training_iteration": 2, "sc')
    with pytest.warns(ResultStoreWarning, match=r"result\.json"):
        assert ExperimentAnalysis("ray").get_best_info("score")["score"] == 1


def test_unnest_checkpoints_lifts_config_and_last_result_into_flat_copies():
    checkpoint = {"id": "a", "config": {"net": {"sizes": [1]}}, "last_result": {"loss": 0.5}, "resources": {"cpu": 1}}
    flat, bare = unnest_checkpoints([checkpoint, {"id": "b"}])
    assert (flat, bare) == ({"id": "a", "resources/cpu": 1, "net/sizes": [1], "loss": 0.5}, {"id": "b"})
    flat["net/sizes"].append(2)
    assert checkpoint["config"] == {"net": {"sizes": [1]}}
