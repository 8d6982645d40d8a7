"""The SummaryWriter drop-in on its own. frameworks/test_summary_writers.py compares it with the real ones."""

import io
import os
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from resultstore import Store
from resultstore.errors import InvalidTypeError, ResultStoreWarning
from resultstore.integrations.tensorboard import SummaryWriter
from tests.support import run_python

goes_on = pytest.mark.filterwarnings("ignore:Trial .* exists in")


@pytest.fixture
def store(store, url, monkeypatch):
    monkeypatch.setenv("RESULTSTORE_URL", url)
    return store


def curve(store, key="loss", trial="a"):
    return store.progress(trial).dropna(subset=key)[["step", key]].values.tolist()


def statuses(store, trial="a"):
    return list(store.attempts(trial)["status"])


def configs(store):
    return {name: store.trial(name).config for name in store.trials()["trial"]}


def table(lr):
    return f"|param|value|\n|-|-|\n|lr|{lr}|"


@pytest.mark.parametrize(
    ("log_dir", "path", "experiment", "trial", "key"),
    [
        ("runs/a", "runs", "runs", "a", "loss"),
        (Path("runs/digits/a/val"), "runs/digits", "digits", "a", "val/loss"),
        (".", ".", "above", "here", "loss"),
    ],
)
def test_folder_gives_the_store_and_the_names(monkeypatch, log_dir, path, experiment, trial, key):
    os.makedirs("above/here")
    monkeypatch.chdir("above/here")
    with SummaryWriter(log_dir) as writer:
        writer.add_scalar("loss", 0.1, 3)
        assert writer.log_dir == writer.logdir == writer.get_logdir() == log_dir
    with Store(path) as store:
        assert store.trial(trial, experiment).last_result == {key: 0.1}
    assert str(Path(path, "results.db").resolve()) in Path(log_dir, "events.resultstore").read_text()


def test_bucket_names_the_trial_and_warns_of_where_the_store_is():
    with pytest.warns(ResultStoreWarning, match="RESULTSTORE_URL"), SummaryWriter("gs://lab/digits/a") as writer:
        writer.add_scalar("loss", 1)
    with Store("results.db") as store:
        assert store.trial("a", "digits").last_result == {"loss": 1}
    assert not list(Path().glob("gs*"))


def test_takes_the_loggers_arguments_and_refuses_others(url):
    SummaryWriter(logdir="runs/a", store=url, experiment="mine", config={"lr": 1}).close()
    with Store(url) as store:
        assert store.trial("a", "mine").config == {"lr": 1}
    with pytest.raises(InvalidTypeError, match="log_folder"):
        SummaryWriter(log_folder="runs/a")


def test_flush_shows_calls_at_one_step_as_one_result(store):
    with SummaryWriter("runs/a") as writer:
        for key in ("loss", "acc"):
            writer.add_scalar(key, np.array([0.5]), 1)
            writer.add_scalar(key, 2, 2)
            writer.flush()
        with writer.use_metadata(global_step=5, walltime=1e9):
            writer.add_scalar("loss", 3)
        writer.add_scalar("first", 4)
    assert list(store.results("a")) == [{"loss": 0.5, "acc": 0.5}, {"loss": 2, "acc": 2}, {"loss": 3}, {"first": 4}]
    assert curve(store, "first") == [[0, 4]]
    assert store.progress("a").set_index("step")["logged_at"][5].timestamp() == 1e9


@pytest.mark.sqlite_only
def test_flush_does_not_raise_for_a_locked_store(store, url, monkeypatch):
    monkeypatch.setattr("resultstore.integrations.tensorboard.trials._FLUSH_SECONDS", 0.01)
    with SummaryWriter("runs/a") as writer, closing(sqlite3.connect(url)) as other:
        other.execute("BEGIN IMMEDIATE")
        writer.add_scalar("loss", 1, 1)
        writer.flush()
    assert curve(store) == [[1, 1]]


def test_writer_that_is_closed_at_every_step_goes_on_in_two_attempts(store):
    writer = SummaryWriter("runs/a")
    for step in range(5):
        writer.add_scalar("loss", step, step)
        writer.close()
        assert (writer.file_writer, store.trial("a").status, len(curve(store))) == (None, "TERMINATED", step + 1)
    writer.add_scalar("loss", 5, 5)
    writer.flush()
    assert statuses(store) == ["TERMINATED", "RUNNING"]
    writer.close()


def test_exception_in_one_writers_block_fails_the_attempt_that_its_siblings_share(store):
    with SummaryWriter("runs/a/train") as train:
        with pytest.raises(ZeroDivisionError), SummaryWriter("runs/a/val"):
            train.add_scalar("loss", 1 / 0)
        train.add_scalar("loss", 1, 1)
    assert (statuses(store), list(store.errors()["type"])) == (["ERROR"], ["ZeroDivisionError"])


def test_dropped_writer_is_ended(store):
    SummaryWriter("runs/a").add_scalar("loss", 1, 1)
    SummaryWriter("runs/b").close()
    assert statuses(store) == ["TERMINATED"]


def test_each_siblings_purge_step_counts_on_its_own_scale(store):
    with SummaryWriter("runs/a/train") as train, SummaryWriter("runs/a/val") as val:
        for epoch in (1, 2, 3):
            train.add_scalar("loss", 9, 100 * epoch)
            val.add_scalar("loss", 9, epoch)
    with SummaryWriter("runs/a/train", purge_step=201) as train, SummaryWriter("runs/a/val", purge_step=3) as val:
        train.add_scalar("loss", 1, 300)
        val.add_scalar("loss", 1, 3)
    assert curve(store, "train/loss") == [[100, 9], [200, 9], [300, 1]]
    assert curve(store, "val/loss") == [[1, 9], [2, 9], [3, 1]]


def launch(value, before=None, after=None, **options):
    with SummaryWriter("runs/a", **options) as writer:
        if before:
            writer.add_text("hyperparameters", table(before))
        writer.add_scalar("loss", value, 1)
        if after:
            writer.add_hparams({"lr": after}, {"score": value})


def test_second_launch_is_a_trial_of_its_own_unless_it_purges(store):
    launch(1), launch(2)
    assert (curve(store), curve(store, trial="a-2")) == ([[1, 1]], [[1, 2]])
    launch(3, purge_step=0)
    assert (curve(store), curve(store, trial="a-2")) == ([[1, 1]], [[1, 3]])


@goes_on
def test_second_launch_that_gives_its_config_first_gets_that_configs_trial(store):
    for value, lr in enumerate((0.1, 0.2, 0.1)):
        launch(value, before=lr)
    assert configs(store) == {"a": {"lr": 0.1}, "a-2": {"lr": 0.2}, "a-3": {"lr": 0.1}}
    assert [curve(store, trial=trial) for trial in ("a", "a-2", "a-3")] == [[[1, 0]], [[1, 1]], [[1, 2]]]


@goes_on
def test_second_launch_that_gives_its_config_last_leaves_the_first_its_score(store):
    launch(1, after=0.1)
    with pytest.warns(ResultStoreWarning, match="another value for 'lr'"):
        launch(2, after=0.2)
    assert configs(store) == {"a": {"lr": 0.1}, "a/hparams": {"lr": 0.2}}
    assert [store.best("score", mode).config["lr"] for mode in ("min", "max")] == [0.1, 0.2]


def test_sweep_through_one_writer_gives_each_config_its_own_scores(store):
    with SummaryWriter("runs/a") as writer, pytest.warns(ResultStoreWarning, match="add_hparams made") as warned:
        for epoch in (0, 1):
            writer.add_hparams({"lr": 1}, {"score": 1 + epoch}, global_step=epoch)
            writer.add_hparams({"lr": 2}, {"score": 3 + epoch}, None, None, epoch)
            writer.add_hparams({"lr": 3}, {"score": 5 + epoch}, "wide", epoch)  # In tensorboardX's order.
        writer.add_hparams({"net": {"depth": 2}}, {})
    assert configs(store) == {"a": {"lr": 1, "net": {"depth": 2}}, "a/hparams": {"lr": 2}, "a/wide": {"lr": 3}}
    assert [curve(store, "score", name) for name in configs(store)] == [[[0, n], [1, n + 1]] for n in (1, 3, 5)]
    assert len(warned) == 1


def test_subclass_may_name_its_attributes_freely_and_override_calls(store):
    class Counting(SummaryWriter):
        def __init__(self, logdir):
            self.step = self._step = self._writer = self._prefix = self.logger = 7
            super().__init__(logdir, flush_secs=1)

        def add_scalar(self, tag, value):
            super().add_scalar(f"own/{tag}", value, self.step)

    with Counting("runs/a") as writer:
        writer.add_scalar("loss", 1)
        writer.add_hparams({"lr": 1}, {"score": 2})
    assert list(store.results("a")) == [{"own/loss": 1}, {"score": 2}]


def test_what_tensorboard_has_plugins_for_is_a_table_or_a_file(store):
    points = np.arange(6.0).reshape(2, 3)
    Path("net.onnx").write_bytes(b"graph")
    with SummaryWriter("runs/a") as writer:
        writer.add_embedding(points, [["a", 1], ["b", 2]], np.ones((2, 1, 2, 2)), metadata_header=["word", "id"])
        writer.add_embedding(points, np.array([5, 6]), tag="plain")
        writer.add_mesh("mesh", points[None], faces=[[[0, 1, 1]]])
        writer.add_tensor("tensor", points)
        writer.add_pr_curve_raw("pr", [2, 1], [2, 0], [0, 2], [0, 1], [0.5, 1], [1, 0.5])
        writer.add_onnx_graph("net.onnx")
        writer.add_video("video", np.linspace(0, 1, 96).reshape(1, 2, 3, 4, 4))
        writer.add_histogram("weights", [1, 2, np.nan], max_bins=2)
        writer.add_images("list", [np.ones((2, 5, 3))] * 2, dataformats="HWC")
        writer.add_image_with_boxes("boxes", np.zeros((30, 40)), np.array([[1, 1, 30, 25]]), 0, None, "HW", ["cat"])
    (result,) = store.results("a")
    loaded = {key: value.load() for key, value in result.items()}
    assert loaded["embeddings/default"].drop(columns="image").values.tolist() == [["a", 1, 0, 1, 2], ["b", 2, 3, 4, 5]]
    assert list(loaded["embeddings/plain"]["label"]) == [5, 6]
    assert np.load(io.BytesIO(loaded["mesh"]))["faces"].tolist() == [[[0, 1, 1]]]
    assert np.load(io.BytesIO(loaded["tensor"]))["tensor"].tolist() == points.tolist()
    assert loaded["pr"][["threshold", "recall"]].values.tolist() == [[0, 1], [1, 0.5]]
    assert (loaded["onnx_graph"], loaded["video"].shape, loaded["list"].size) == (b"graph", (2, 4, 4, 3), (10, 2))
    assert (loaded["weights"].counts.tolist(), loaded["weights"].not_finite) == ([1, 1], 1)
    assert (loaded["boxes"].size, loaded["boxes"].getpixel((30, 5))) == ((40, 30), (255, 0, 0))


def test_what_cannot_be_stored_warns_once_and_stops_nothing(store):
    with SummaryWriter("runs/a") as writer, pytest.warns(ResultStoreWarning) as warned:
        for step in range(2):
            writer.add_graph(object())
            writer.add_custom_scalars({})
            writer.add_custom_scalars_multilinechart(["loss"])
            writer.add_image("image", np.zeros((8, 8, 3)), step)
            writer.add_audio("sound", np.array([np.nan]), step)
            writer.add_scalar("loss", step, step)
    causes = ["graph", "layout", "Check dataformats", "NaN"]
    assert [cause in str(one.message) for cause, one in zip(causes, warned, strict=True)] == [True] * 4
    assert {one.filename for one in warned} == {__file__}
    assert list(store.results("a")) == [{"loss": 0}, {"loss": 1}]


def test_scalar_of_several_numbers_is_refused(store):
    with SummaryWriter("runs/a") as writer, pytest.raises(InvalidTypeError, match=r"'loss'.*shape \(2,\)"):
        writer.add_scalar("loss", np.ones(2))


def test_writer_that_is_told_not_to_write_leaves_nothing():
    with SummaryWriter("runs/a", write_to_disk=False) as writer:
        writer.add_scalar("loss", 1)
        writer.add_image("image", None)
        writer.add_hparams({"lr": 1}, {"score": 1})
        writer.add_graph(None)
    assert os.listdir() == []


@goes_on
def test_threads_and_a_pickled_copy_log_to_one_trial(store):
    launch(0)
    with SummaryWriter("runs/a") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: writer.add_scalar("loss", step, step), range(2, 10)))
        with pickle.loads(pickle.dumps(writer)) as copy:
            copy.add_scalar("loss", 10, 10)
    with pickle.loads(pickle.dumps(writer)) as copy:
        copy.add_scalar("loss", 11, 11)
    assert (sorted(step for step, _ in curve(store)), len(statuses(store))) == (list(range(1, 12)), 4)


@pytest.mark.posix
@goes_on
def test_forked_workers_log_without_the_real_packages_and_a_kill_loses_no_call(store):
    launch(0)
    done = run_python(
        """
        sys.modules.update(dict.fromkeys(["torch", "tensorboard", "tensorboardX"]))
        import multiprocessing
        from resultstore.integrations.tensorboard import SummaryWriter

        def work(step):
            writer.add_scalar("loss", step, step)

        writer = SummaryWriter("runs/a")
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, [2, 3, 4])
        writer.add_text("hyperparameters", "|param|value|\\n|-|-|\\n|lr|1|", 5)
        writer.add_image("image", [[0.5]], 5, dataformats="HW")
        writer.add_scalar("loss", 5, 5)
        os.kill(os.getpid(), 9)
        """
    )
    assert done.returncode == -9, done.stderr
    with Store(os.environ["RESULTSTORE_URL"]) as later:
        assert sorted(step for step, _ in curve(later)) == [1, 2, 3, 4, 5]
        assert [sorted(one) for one in later.results("a") if len(one) > 1] == [["hyperparameters", "image", "loss"]]
        assert configs(later) == {"a": {"lr": 1}}


@pytest.mark.parametrize("offline", [False, True])
def test_rerun_has_the_steps_and_keys_of_the_first_run(store, url, offline):
    for _ in range(2):
        with SummaryWriter("runs/a", offline=offline, if_exists="auto") as writer:
            writer.add_hparams({"lr": 1}, {"hp_metric": -1})
            for step in range(3):
                writer.add_scalar("lr", 0.1, step), writer.add_scalar("loss", 1.0, step)
            writer.add_hparams({"lr": 1}, {"loss": 0.2})
    Store.sync(url)
    assert list(store.results("a-2")) == list(store.results("a"))
    assert (curve(store, trial="a-2"), store.trial("a-2").last_result["summary/loss"]) == (
        [[0, 1], [1, 1], [2, 1]],
        0.2,
    )


def test_final_scores_stay_off_curves_and_an_evaluation_keeps_the_status(store):
    with pytest.raises(ZeroDivisionError), SummaryWriter("runs/a") as writer:
        for step in (1, 2):
            writer.add_scalar("loss", 1.0, step)
        writer.add_hparams({"lr": 1}, {"loss": 0.5, "test": 0.1})
        raise ZeroDivisionError
    with SummaryWriter("runs/a") as writer:
        writer.add_hparams({"lr": 1}, {"loss": 0.4, "test": 0.9})
    assert [curve(store, key) for key in ("loss", "summary/loss", "test")] == [[[1, 1], [2, 1]], [[0, 0.4]], [[0, 0.9]]]
    assert store.trials()["status"].tolist() == ["ERROR"]
