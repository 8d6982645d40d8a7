"""Ray Tune folders, from every generation of Ray."""

import json
import os
import pickle
from pathlib import Path

import pytest

START = 1_600_000_000  # 2020-09-13 12:26:40 UTC
TRACEBACK = (
    "Failure # 1 (occurred at 2020-09-13_14-27-10)\n\x1b[36mray::Trainable.train()\x1b[39m (pid=1)\n"
    '  File "train.py", line 3, in step\nZeroDivisionError: division by zero\n\n'
)


def result(iteration, seconds=None, **values):
    seconds = iteration if seconds is None else seconds
    stamp = {"timestamp": START + seconds, "date": f"2020-09-13_14-{26 + (40 + seconds) // 60}-{(40 + seconds) % 60}"}
    return {"training_iteration": iteration, "trial_id": "1e5", **stamp, **values}


def state(shape, *trials, launch=1):
    entries = {
        "objects": {"checkpoints": list(trials)},
        "strings": {"checkpoints": [json.dumps(trial) for trial in trials]},
        "pairs": {"trial_data": [[json.dumps(trial), json.dumps({"start_time": START - 5})] for trial in trials]},
    }[shape]
    return {**entries, "runner_data": {"_iteration": launch}, "stats": {"start_time": START - launch}}


@pytest.mark.parametrize("shape", ["objects", "strings", "pairs"])
def test_state_file_gives_status_id_and_start_of_a_moved_trial(store, write, shape):
    trial = {"trial_id": "1e5", "status": "PAUSED", "logdir": "C:\\old\\exp\\t0", "start_time": START - 5}
    write("exp/experiment_state-2020.json", state(shape, trial))
    write("exp/t0/params.json", {"lr": 0.1})
    path = write("exp/t0/result.json", [result(1, info={"loss": 0.5}), result(2, info={"loss": 0.25})])
    assert store.import_logs("logs").skipped == []
    found = store.trial("t0", "exp")
    assert (found.status, found.trial_id, found.config) == ("PAUSED", "1e5", {"lr": 0.1})
    assert (found.logdir, found.start_time) == (str(path.parent), START - 5)
    progress = store.progress("t0")
    assert progress["info/loss"].tolist() == [0.5, 0.25]
    assert [time.timestamp() for time in progress["logged_at"]] == [START + 1, START + 2]


def test_renamed_folder_is_found_in_the_state_by_its_id(store, write):
    write("exp/experiment_state.json", state("strings", {"trial_id": "1e5", "status": "ERROR", "logdir": "/x/t0"}))
    write("exp/best/result.json", [result(1)])
    assert store.import_logs("logs").skipped == []
    assert store.trial("best").status == "ERROR"


def test_each_launch_counts_and_the_latest_wins(store, write):
    first = [{"trial_id": name, "status": "RUNNING", "logdir": name} for name in ("a", "b", "gone")]
    write("exp/experiment_state-2020-02.json", state("objects", {**first[0], "status": "TERMINATED"}, launch=2))
    write("exp/experiment_state-2020-01.json", state("objects", *first))
    for name in "ab":
        write(f"exp/{name}/result.json", [result(1)])
    (skipped,) = store.import_logs("logs").skipped
    assert dict(store.trials()[["trial", "status"]].values) == {"a": "TERMINATED", "b": "CRASHED"}
    assert skipped.path.name == "gone"


def test_only_the_most_exact_file_is_read(store, write):
    write("t/params.json", {})
    write("t/result.json", [result(1, x=0.123456789012345)])
    write("t/progress.csv", "training_iteration,x\n1,0.1235\n")
    write("t/lightning_logs/version_0/metrics.csv", "step,x\n1,0.12\n")
    assert store.import_logs("logs").results == 1
    assert store.trial("t").last_result["x"] == 0.123456789012345


def test_progress_csv_alone_gives_text_ids_nested_keys_and_config(store, write):
    write("t/params.json", {"tag": "1e5", "net": {"depth": 3}, "lr": 0.5})
    header = "training_iteration,trial_id,info,config/tag,config/net/depth,config/lr\n"
    write("t/progress.csv", header + "1,1e5,\"{'a': nan, 'b': {'c': True}}\",1e5,3,0.1\n2,1e5,,1e5,3,0.5\n")
    store.import_logs("logs")
    first = next(store.results("t"))
    assert (first["trial_id"], first["info/b/c"], len(first)) == ("1e5", True, 4)
    assert store.trial("t").config == {"tag": "1e5", "net": {"depth": 3}, "lr": 0.5}
    history = store.sql("SELECT value FROM param_history WHERE key = 'lr' ORDER BY from_step")
    assert history["value"].tolist() == [0.1, 0.5]


def test_config_in_results_is_config_with_its_history(store, write):
    write("t/result.json", [result(step, config={"lr": lr}) for step, lr in ((1, 0.1), (2, 0.1), (3, 0.2))])
    store.import_logs("logs")
    assert "config/lr" not in store.progress("t")
    history = store.sql("SELECT from_step, value FROM param_history ORDER BY from_step")
    assert history.values.tolist() == [[0, 0.1], [3, 0.2]]


def test_trial_that_failed_before_any_result_has_its_error(store, write):
    write("t/params.json", {"lr": 0})
    write("t/result.json")
    write("t/error.txt", TRACEBACK + TRACEBACK.replace("# 1", "# 2"))
    for _ in range(2):
        store.import_logs("logs")
    errors = store.errors()
    assert errors[["type", "message"]].values.tolist() == [["ZeroDivisionError", "division by zero"]] * 2
    assert "\x1b" not in errors["traceback"][0]
    assert store.trial("t").status == "ERROR"


def test_retry_is_a_new_attempt_and_the_failure_stays_with_the_first(store, write):
    write("t/params.json", {})
    write("t/error.txt", TRACEBACK)
    write("t/result.json", [result(1), result(2), result(1, 40), result(2, 41)])
    store.import_logs("logs")
    assert store.attempts()["status"].tolist() == ["ERROR", "TERMINATED"]
    assert store.progress("t")["attempt"].tolist() == [1, 1, 2, 2]
    error = store.errors().iloc[0]
    assert (error["attempt"], error["logged_at"].timestamp()) == (1, START + 30)
    assert store.trial("t").status == "TERMINATED"


def test_last_result_that_is_done_outranks_a_stale_state(store, write):
    write("exp/experiment_state.json", state("pairs", {"trial_id": "1e5", "status": "RUNNING", "logdir": "t"}))
    write("exp/t/result.json", [result(1, done=True)])
    store.import_logs("logs")
    assert store.trial("t").status == "TERMINATED"


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_nothing_is_unpickled_or_written(store, write, snapshot):
    blob = {"_type": "CLOUDPICKLE_FALLBACK", "value": pickle.dumps(Trap()).hex()}
    write("exp/experiment_state.json", state("objects", {"trial_id": "x", "logdir": "t", "config": {"f": blob}}))
    write("exp/basic-variant-state-2020.json", pickle.dumps(Trap()))
    write("exp/t/params.pkl", pickle.dumps(Trap()))
    write("exp/t/result.json", [result(1)])
    before = snapshot("logs")
    assert store.import_logs("logs").skipped == []
    assert not Path("sprung").exists()
    assert snapshot("logs") == before


def test_damaged_state_and_params_cost_only_themselves(store, write):
    bad = {write("exp/experiment_state.json", '{"checkpoints": [{"tri'), write("exp/t/params.json", "[" * 10**5)}
    write("exp/t/result.json", [result(1)])
    report = store.import_logs("logs")
    assert (report.results, {skip.path for skip in report.skipped}) == (1, bad)
