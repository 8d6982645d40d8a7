"""TensorBoard event files, made by tensorboardX's own writer."""

import math
import os
import struct

import pytest
from tensorboardX import SummaryWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboardX.proto.tensor_pb2 import TensorProto
from tensorboardX.summary import hparams

from tests.logs import event_file, purge, scalar
from tests.support import exact


def tensor(tag, step, plugin="scalars", **fields):
    metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name=plugin))
    value = Summary.Value(tag=tag, tensor=TensorProto(**fields), metadata=metadata)
    return Event(wall_time=1.6e9, step=step, summary=Summary(value=[value]))


def test_scalars_of_both_kinds_make_one_result_a_step(store, write):
    events = [
        scalar("a", 0.5, 1),
        scalar("a", math.nan, 2),
        tensor("b", 1, dtype="DT_FLOAT", tensor_content=struct.pack("<f", 0.25)),
        tensor("c", 2, dtype="DT_DOUBLE", double_val=[0.1]),
        tensor("not a scalar", 3, "histograms", dtype="DT_DOUBLE", double_val=[1.0]),
    ]
    event_file(write, "run", events)
    store.import_logs("logs")
    assert exact(list(store.results("run"))) == exact([{"a": 0.5, "b": 0.25}, {"a": math.nan, "c": 0.1}])
    assert store.progress("run")["logged_at"][1].timestamp() == 1.6e9 + 2


def test_train_validation_and_hparams_are_one_trial(store, write):
    config = {"units": 16, "rate": 0.5, "optimizer": "1e5"}
    event_file(write, "run", [Event(summary=summary) for summary in hparams(config, {})])
    event_file(write, "run/train", [scalar("loss", 1, 0), scalar("loss", 0.5, 1)])
    event_file(write, "run/validation", [scalar("loss", 2, 0)])
    assert store.import_logs("logs").trials == 1
    assert list(store.results("run")) == [{"train/loss": 1, "validation/loss": 2}, {"train/loss": 0.5}]
    assert exact(store.trial("run").config) == exact(config)


def test_lines_of_one_chart_and_dated_hparams_join_their_run(store):
    with SummaryWriter("logs/run") as writer:
        writer.add_scalars("loss", {"train": 1, "val": 2}, 3)
        writer.add_hparams({"lr": 0.5}, {"score": 4}, name="1600000000.25")
    assert store.import_logs("logs").trials == 1
    trial = store.trial("run")
    assert (trial.config, sorted(trial.last_result.values())) == ({"lr": 0.5}, [1, 2, 4])
    assert trial.last_result["loss/val"] == 2


def test_restart_from_a_checkpoint_is_a_new_attempt(store, write):
    event_file(write, "run", [scalar("x", 1, step) for step in (1, 2, 3)])
    event_file(write, "run", [scalar("x", 2, step) for step in (2, 3)], created=1_600_000_100)
    store.import_logs("logs")
    assert store.progress("run")[["attempt", "step"]].values.tolist() == [[1, 1], [1, 2], [1, 3], [2, 2], [2, 3]]


def test_value_added_at_an_earlier_step_is_imported_once(store, write):
    events = [scalar("x", step, step) for step in range(3)]
    event_file(write, "run", events)
    store.import_logs("logs")
    event_file(write, "run", [*events, scalar("test", 9, 0), scalar("y", 8, 2)])
    assert [store.import_logs("logs").new_results for _ in range(2)] == [2, 0]
    assert list(store.results("run")) == [{"x": 0}, {"x": 1}, {"x": 2}, {"test": 9}, {"y": 8}]


def test_damaged_and_torn_records_are_skipped_and_named(store, write):
    path = event_file(write, "run", [scalar("x", value, step) for step, value in enumerate((1, 2.5, 3, 4))])
    path.write_bytes(path.read_bytes().replace(struct.pack("<f", 2.5), struct.pack("<f", 7))[:-3])
    write("run/events.out.tfevents.1600000001.host", "not an event file at all")
    reasons = " ".join(skip.reason for skip in store.import_logs("logs").skipped)
    assert store.progress("run")["x"].tolist() == [1, 3]
    assert all(cause in reasons for cause in ("damaged (", "cut off", "no TensorBoard event"))


def test_checksums_tell_sound_from_damaged_records_of_any_length(store, write):
    lengths = [*range(70), 200, 255, 256, 3000, *range(2**14 - 70, 2**14 - 56), 10**5] * 2
    texts = [
        tensor("t", step, "text", dtype="DT_STRING", string_val=[b"<%03d>" % step + b"x" * length])
        for step, length in enumerate(lengths)
    ]
    path = event_file(write, "run", [Event(), *texts])
    data, damaged = path.read_bytes(), [0, 69, 73, 74, 170, 177]
    for step in damaged:
        data = data.replace(b"<%03d>" % step, b"[%03d>" % step)
    path.write_bytes(data)
    (skipped,) = store.import_logs("logs").skipped
    assert (skipped.rows, sorted([*store.progress("run")["step"], *damaged])) == (6, list(range(len(texts))))


def test_run_that_happens_to_be_called_train_keeps_its_own_files(store, write):
    event_file(write, "detect/train", [scalar("x", 0.1, 1)])
    write("detect/train/results.csv", "epoch,x\n1,0.1\n")
    store.import_logs("logs")
    assert (store.trials()["trial"].tolist(), store.trial("train").last_result["x"]) == (["train"], 0.1)


def launch(name, values, **options):
    with SummaryWriter("logs/run", filename_suffix=name, **options) as writer:
        for step, value in values.items():
            writer.add_scalar("acc", value, step)


@pytest.mark.parametrize("imported_between", [False, True])
@pytest.mark.parametrize("last", [3, 5])
def test_purged_steps_are_superseded(store, imported_between, last):
    launch("a", {1: 0.125, 2: 0.25, 3: 0.99, last: 0.99})
    if imported_between:
        store.import_logs("logs")
    launch("b", {3: 0.5}, purge_step=3)
    assert store.import_logs("logs").notes == []
    assert store.progress("run")[["step", "acc"]].values.tolist() == [[1, 0.125], [2, 0.25], [3, 0.5]]
    assert store.best("acc", "max", scope="best").value == 0.5
    os.rename("logs/run", "logs/moved")
    assert (store.import_logs("logs").new_results, len(store.progress()), store.check()) == (0, 3, [])


def test_purges_of_two_writers_of_a_run_leave_each_others_new_values(store, write):
    for part in ("train", "val"):
        event_file(write, f"run/{part}", [scalar("x", 9, step) for step in (1, 2, 3)])
        event_file(write, f"run/{part}", [purge(2), scalar("x", 1, 2)], created=1_600_000_100)
    store.import_logs("logs")
    assert list(store.results("run")) == [{"train/x": 9, "val/x": 9}, {"train/x": 1, "val/x": 1}]


@pytest.mark.parametrize("start", [[scalar("x", 1, 0), purge(0)], [purge(0), scalar("x", 1, 0), purge(1)]])
def test_start_that_takes_nothing_back_begins_no_attempt(store, write, start):
    event_file(write, "run", [*start, scalar("x", 2, 1)])
    store.import_logs("logs")
    assert store.progress("run")[["attempt", "x"]].values.tolist() == [[1, 1], [1, 2]]


def test_purge_that_an_earlier_release_passed_over_is_told_and_costs_no_result(store, write):
    event_file(write, "run", [scalar("x", 9, 3)])
    event_file(write, "run", [scalar("x", 1, 3), scalar("x", 2, 4)], created=1_600_000_100)
    store.import_logs("logs")
    event_file(write, "run", [purge(3), scalar("x", 1, 3), scalar("x", 2, 4)], created=1_600_000_100)
    assert "without its purge at step 3" in str(store.import_logs("logs"))
    assert store.progress("run")["x"].tolist() == [9, 1, 2]


@pytest.mark.parametrize("own", [[], [Event(summary=hparams({"lr": 1}, {"x": 0})[0])]], ids=["empty", "declared"])
def test_folder_whose_events_only_head_its_runs_is_no_trial(store, write, own):
    event_file(write, "sweep", [Event(file_version="brain.Event:2"), *own])
    for name in "ab":
        event_file(write, f"sweep/{name}", [scalar("x", 1, 0)])
    assert [run.trial for run in store.import_logs("logs").runs] == ["a", "b"]
    event_file(write, "sweep", [*own, scalar("y", 1, 0)])
    assert store.import_logs("logs").new_trials == 1
