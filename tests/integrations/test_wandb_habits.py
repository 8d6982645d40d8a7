"""What real scripts do with W&B that a first reading of its interface misses."""

import os
import pickle

import cloudpickle
import numpy as np
import pytest
from sklearn import metrics

from resultstore import Image, Store
from resultstore.integrations import wandb
from resultstore.integrations.tensorboard import SummaryWriter
from tests.integrations.test_wandb import HEAD, own_store  # noqa: F401
from tests.support import cli, rows, run_python

charts = pytest.mark.filterwarnings("ignore:A chart of wandb.plot")


@pytest.mark.sqlite_only
def test_new_dir_at_each_launch_resumes_in_one_store(monkeypatch):
    monkeypatch.delenv("RESULTSTORE_URL")
    for launch in ("first", "second"):
        os.mkdir(launch)
        with wandb.init(id="a", resume="allow", dir=launch) as run:
            run.log({"x": 1})
    with Store("results.db") as store:
        assert [row["step"] for row in rows(store)] == [0, 1]


@pytest.mark.parametrize(("after", "status"), [("pass", "TERMINATED"), ("raise", "ERROR")])
def test_exit_counts_only_if_nobody_catches_it(store, after, status):
    done = run_python(
        f"{HEAD}wandb.init(name='a')\ntry: sys.exit(2)\nexcept SystemExit as e: print(repr(e), e.code); {after}"
    )
    assert (store.trial("a").status, done.stdout, done.stderr) == (status, "SystemExit(2) 2\n", "")
    assert done.returncode == 2 * (status == "ERROR")


@pytest.mark.parametrize("order", [1, -1])
def test_shared_mode_is_one_trial_whoever_opens_it(store, order):
    roles = [{"name": "a", "config": {"lr": 1}}, {"settings": {"x_primary": False}}][::order]
    runs = [wandb.init(id="job", mode="shared", reinit="create_new", **role) for role in roles]
    for rank, run in enumerate(runs):
        run.log({f"loss{rank}": 1})
    for run in runs:
        run.finish()
    trial = store.trial("a")
    assert (len(store.trials()), trial.config, trial.last_result) == (1, {"lr": 1}, {"loss0": 1, "loss1": 1})


def test_config_that_is_changed_in_place_is_stored_by_the_next_call(store):
    given = {"data": {"batch": 1, "sizes": [1]}}
    run = wandb.init(name="a", config=given)
    run.config["data"]["batch"] = 32
    run.log({"x": 1}), run._logger.flush()
    assert store.trial("a").config["data"]["batch"] == 32 and given["data"]["batch"] == 1
    sizes = run.config.data["sizes"]
    run.log({"x": 2}), sizes.append(2), run.finish()
    assert store.trial("a").config == {"data": {"batch": 32, "sizes": [1, 2]}}


@pytest.mark.parametrize(
    ("name", "shape"), [("loss", lambda x: {"loss": x}), ("val.loss", lambda x: {"val": {"loss": x}})]
)
def test_defined_summary_decides_rankings_and_survives_a_resume(store, name, shape):
    def summary(run):
        return run.summary["loss"] if name == "loss" else run.summary["val"]["loss"]

    for trial, losses in {"a": [3, 1, 4], "b": [3, 2, 2]}.items():
        with wandb.init(id=trial, config={"model": trial, "size": 1}) as run:
            run.define_metric(name, summary="min")
            run.log(shape(0), commit=False)
            for loss in losses:
                run.log(shape(loss))
            assert summary(run)["min"] == min(losses)
    key = name.replace(".", "/")
    assert (store.best(key, "min").trial, store.best(key, "min", scope="last").trial) == ("a", "b")
    assert store.top(key, "min")[key].tolist() == [1, 2] and store.top(key, "max")[key].tolist() == [4, 2]
    assert store.compare(key, "min", by="model").cells["mean"].tolist() == [1, 2]
    assert "its lowest value" in cli("best", key, "--mode", "min").stderr
    assert store.pareto({key: "min", "config/size": "min"})["trial"].tolist() == ["a"]
    assert f"Best {key}: 1 at step 1" in cli("watch", "--once").stdout
    with wandb.init(id="a", resume="must") as run:
        assert summary(run) == 4
        run.define_metric(name, summary="min,mean"), run.log(shape(8))
        assert summary(run) == {"min": 1, "mean": 4}


def test_function_that_uses_the_module_can_be_sent_to_a_worker():
    assert cloudpickle.loads(cloudpickle.dumps(lambda: (wandb, wandb.util)))() == (wandb, wandb.util)


def test_resuming_while_a_run_is_open_raises():
    wandb.init(id="a").finish(), wandb.init(id="b")
    with pytest.raises(wandb.Error, match="Run 'b' is open"):
        wandb.init(id="a", resume="must")


def test_attached_copy_shares_the_steps_and_holds_no_secret(store):
    run = wandb.init(name="a", config={"password": "correct-horse-7"})
    run.log({"x": 0})
    assert b"horse" not in pickle.dumps(run._attach_id)
    run_python(f"{HEAD}wandb._attach({run._attach_id!r}); wandb.log({{'x': 1}})", check=True)
    run.log({"x": 2}), run.finish()
    assert sorted((row["step"], row["x"]) for row in rows(store)) == [(0, 0), (1, 1), (2, 2)]


@charts
@pytest.mark.parametrize("classes", [["dog", "cat", "emu"], [0, 1, 2], [1, 2, 3]])
@pytest.mark.parametrize("names", [None, ["dog", "cat", "emu"]])
def test_charts_agree_with_scikit_learn(classes, names):
    rng, order = np.random.default_rng(0), classes if names else sorted(classes)
    truth, scores = rng.choice(classes, 60), rng.dirichlet([1, 1, 1], 60).round(2)
    predicted = np.array(order)[scores.argmax(axis=1)]
    for given in ({"preds": predicted}, {"probs": scores}):
        matrix = wandb.plot.confusion_matrix(y_true=truth, class_names=names, **given).load()
        assert (
            matrix["nPredictions"].tolist() == metrics.confusion_matrix(truth, predicted, labels=order).ravel().tolist()
        )
    roc, pr = (make(truth, scores, names).load() for make in (wandb.plot.roc_curve, wandb.plot.pr_curve))
    for column, (label, name) in enumerate(zip(order, names or order, strict=True)):
        rates = metrics.roc_curve(truth == label, scores[:, column], drop_intermediate=False)[:2]
        assert np.allclose(roc[roc["class"] == name][["fpr", "tpr"]].T, rates)
        precision, recall, _ = metrics.precision_recall_curve(truth == label, scores[:, column])
        assert np.allclose(pr[pr["class"] == name][["precision", "recall"]].T, [precision[-2::-1], recall[-2::-1]])


@charts
def test_curve_of_a_class_stays_its_own_when_another_is_absent():
    roc = wandb.plot.roc_curve([0, 2], [[0.9, 0.1, 0], [0, 0, 1]]).load()
    assert roc[roc["class"] == 2][["fpr", "tpr"]].values.tolist() == [[0, 0], [0, 1], [1, 1]]


def test_pictures_with_a_bright_speck_or_of_wide_integers_are_kept(store):
    grey = np.full((8, 8), 0.6)
    grey[0, 0] = 2.5
    for picture in (wandb.Image(grey), Image(grey)):
        assert np.unique(np.asarray(picture.load())).tolist() == [153, 255]
    ramp = np.arange(10, 202).reshape(3, 8, 8)
    with SummaryWriter("runs/a") as writer:
        writer.add_image("ramp", ramp), writer.add_image("mask", ramp % 2)
    (result,) = store.results("a")
    assert np.array_equal(result["ramp"].load(), ramp.transpose(1, 2, 0))
    assert np.unique(result["mask"].load()).tolist() == [0, 255]
