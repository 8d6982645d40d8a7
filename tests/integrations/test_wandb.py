"""The stand-in for wandb, with no framework. tests/integrations/frameworks compares it with the real package."""

import argparse
import copy
import io
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest

from resultstore import Store
from resultstore.errors import ResultStoreWarning, WarnOnce
from resultstore.integrations import wandb
from tests.support import cli, rows, run_forked

HEAD = "from resultstore.integrations import wandb\n"


@pytest.fixture(autouse=True)
def own_store(url, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RESULTSTORE_URL", url)
    monkeypatch.setattr(wandb.errors, "_warn_once", WarnOnce())
    yield
    wandb.finish()


def test_init_names_the_trial_and_its_tags(store):
    run = wandb.init(
        project="p", name="a", config={"lr": 0.1}, entity="lab", group="g", job_type="train", notes="n", tags=["x"]
    )
    assert wandb.run is run
    assert (run.name, run.project, run.path, wandb.config.lr) == ("a", "p", f"lab/p/{run.id}", 0.1)
    run.tags += ("y",)
    run.tags = run.tags[1:]
    run.name = "b"
    wandb.finish()
    assert wandb.run is None
    trial = store.trial("b", "p")
    assert (trial.status, trial.config, trial.trial_id) == ("TERMINATED", {"lr": 0.1}, run.id)
    assert trial.tags == {"group": "g", "job_type": "train", "notes": "n", "y": ""}


@pytest.mark.sqlite_only
def test_store_is_in_dir_only_if_it_has_one_and_variables_name_the_run(monkeypatch):
    monkeypatch.delenv("RESULTSTORE_URL")
    for name, value in {
        "PROJECT": "p",
        "NAME": "a",
        "RUN_GROUP": "g",
        "TAGS": "x,y",
        "DIR": "out",
        "RUN_ID": "i",
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    Store.create("out/").close()
    wandb.init().finish()
    wandb.init(
        name="b", dir="other", settings=wandb.Settings(run_name="c", run_group="h", start_method="fork")
    ).finish()
    with Store("out") as first, Store("results.db") as second:
        assert (first.trial("a", "p").tags, first.trial("a").trial_id) == ({"x": "", "y": "", "group": "g"}, "i")
        assert second.trial("b", "p").tags["group"] == "h"


def test_two_runs_with_one_name_are_two_trials(store):
    for _ in range(2):
        with wandb.init(project="p", name="a", config={"lr": 1}) as run:
            run.log({"x": 1})
    assert store.trials()["trial"].tolist() == ["a", "a-2"]


def test_steps_count_as_in_wandb_and_an_earlier_step_is_kept(store):
    run = wandb.init(name="a")
    wandb.log({"a": 1})
    wandb.log({"a": 2}, commit=False)
    wandb.log({"b": 3})
    wandb.log({"a": 4}, step=10)
    wandb.log({"b": 5}, step=np.int64(10))
    assert run.step == 10
    wandb.log({"c": 6})
    wandb.log({"late": 7}, step=1)
    wandb.log({"a": 8}, step=5)
    wandb.log({"a": 9})
    wandb.finish()
    assert rows(store) == [
        {"step": 0, "a": 1},
        {"step": 1, "a": 2, "b": 3, "late": 7},
        {"step": 10, "a": 4, "b": 5, "c": 6},
        {"step": 5, "a": 8},
        {"step": 11, "a": 9},
    ]


def test_threads_never_share_a_step(store):
    wandb.init(name="a")
    threads = [threading.Thread(target=lambda: [wandb.log({"x": n}) for n in range(200)]) for _ in range(4)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    wandb.finish()
    assert sorted(store.progress("a")["step"]) == list(range(800))


def test_config_takes_every_form_and_keeps_its_history(store):
    Path("config-defaults.yaml").write_text("wandb_version: 1\ndepth: {desc: layers, value: 3}\n")
    wandb.init(name="a", config=argparse.Namespace(lr=0.1, secret=1), config_exclude_keys=["secret"])
    wandb.config.batch = 8
    wandb.config.update({"--net": {"width": 2}})
    wandb.config.setdefaults({"lr": 5, "seed": 0})
    wandb.log({"x": 1})
    wandb.config = {"lr": 0.01}
    expected = {"depth": 3, "lr": 0.01, "batch": 8, "net": {"width": 2}, "seed": 0}
    assert dict(wandb.config) == expected == pickle.loads(pickle.dumps(wandb.config)).as_dict()
    copy.deepcopy(wandb.config).lr = 7
    wandb.finish()
    assert store.trial("a").config == expected
    assert store.sql("SELECT value FROM param_history WHERE key = 'lr' ORDER BY from_step")["value"].tolist() == [
        0.1,
        0.01,
    ]


def test_summary_values_can_be_ranked_and_change_no_curve(store):
    for name, accs in {"a": [0.9, 0.5], "b": [0.6, 0.7]}.items():
        with wandb.init(name=name) as run:
            for acc in accs:
                run.log({"acc": acc})
            assert run.summary["acc"] == accs[-1]
            run.summary["acc"] = wandb.summary["best"] = max(accs)
            run.summary.update({"test": {"f1": accs[0]}})
            run.summary["test"]["n"] = 5
    assert [store.best(key, "max").trial for key in ("best", "summary/acc", "test/f1", "acc")] == ["a", "a", "a", "b"]
    assert rows(store)[-1] == {"step": 1, "acc": 0.5, "summary/acc": 0.9, "best": 0.9, "test/f1": 0.9, "test/n": 5}


def test_id_with_resume_finds_the_trial_whatever_its_name(store):
    with wandb.init(project="p", name="a", id="i", resume="allow", config={"lr": 1, "seed": 0}) as run:
        assert not run.resumed
        run.log({"x": 1})
        run.summary["best"] = 1
    store.rename("a", "kept")
    store.move("kept", "q")
    with wandb.init(project="p", name="a at noon", id="i", resume="must", config={"lr": 2}) as run:
        assert (run.resumed, run.step, run.summary["best"], dict(run.config)) == (True, 1, 1, {"lr": 2, "seed": 0})
        run.log({"x": 2})
        run.summary["best"] = 2
    assert rows(store, "kept") == [{"step": 0, "x": 1}, {"step": 1, "x": 2, "best": 2}]
    assert len(store.trials()) == 1
    with pytest.raises(wandb.UsageError, match="Use another id"):
        wandb.init(project="p", id="i", resume="never")
    with pytest.raises(wandb.errors.UsageError, match="cannot be resumed"):
        wandb.init(project="p", id="other", resume="must")


def test_resume_over_stored_steps_supersedes_as_resume_from_does(store):
    with wandb.init(name="a", id="i") as run:
        for step in range(3):
            run.log({"x": step})
    with wandb.init(id="i", resume=True) as run:
        run.log({"x": 20}, step=2)
    assert store.progress("a")["x"].tolist() == [0, 1, 20]
    with wandb.init(resume_from="i?_step=1") as run:
        run.log({"x": 200})
    assert store.progress("a")["x"].tolist() == [0, 1, 200]


def test_resume_auto_goes_on_with_a_run_that_failed_and_no_other(store):
    ids = []
    for code in (1, 0, 0):
        ids.append(wandb.init(resume="auto").id)
        wandb.finish(code)
    assert ids[0] == ids[1] != ids[2]
    assert store.attempts()["status"].tolist() == ["ERROR", "TERMINATED", "TERMINATED"]


def test_an_imported_run_is_resumed_by_its_id(store):
    store.import_logs(next(Path(__file__).parent.parent.glob("importers/samples/wandb/*good1")))
    before = store.trial(*store.trials()["trial"])
    with wandb.init(project=before.experiment, id="good1", resume="must") as run:
        run.log({"x": 1})
    assert store.trial(*store.trials()["trial"]).last_step == before.last_step + 1


def test_a_second_init_never_mixes_runs_silently(store):
    first = wandb.init(name="a")
    with pytest.warns(ResultStoreWarning, match="reinit=True") as told:
        assert wandb.init(name="b") is first
    assert told[0].filename == __file__
    second = wandb.init(name="c", reinit=True)
    with wandb.init(name="d", reinit="create_new"):
        assert wandb.run is second
    assert wandb.run is second
    assert dict(store.trials()[["trial", "status"]].values) == {"a": "TERMINATED", "c": "RUNNING", "d": "TERMINATED"}


@pytest.mark.parametrize("by_variable", [False, True])
def test_disabled_stores_nothing_and_everything_still_works(store, monkeypatch, by_variable):
    if by_variable:
        monkeypatch.setenv("WANDB_MODE", "disabled")
    before = set(os.listdir())
    run = wandb.init(config={"lr": 1}, mode=None if by_variable else "disabled", resume="must", id="i", save_code=True)
    wandb.log({"x": 1, "image": wandb.Image(np.zeros((2, 2)))})
    wandb.define_metric("x", summary="max")
    wandb.log_artifact(wandb.Artifact("m", "model"))
    run.summary["y"] = wandb.config.lr
    assert (wandb.save("*"), dict(wandb.summary)["y"], os.path.isdir(run.dir)) == ([], 1, True)
    wandb.finish()
    assert store.trials().empty
    assert set(os.listdir()) == before


def test_define_metric_sets_the_axis_and_the_default_pick(store):
    for name, gap in (("a", 3.0), ("b", 1.0)):
        with wandb.init(name=name) as run:
            wandb.define_metric("val/*", step_metric=wandb.define_metric("epoch"))
            wandb.define_metric("val/gap", summary="min")
            run.log({"epoch": 7, "acc": gap})
            run.log({"val/gap": gap})
    assert store.trial("a").tags == {"axis/val/*": "epoch", "goal/val/gap": "min", "scope/val/gap": "best"}
    assert rows(store)[1] == {"step": 1, "epoch": 7, "val/gap": 3.0}
    assert "Best val/gap: 1 at step 1 (lower is better, by its goal tag)" in cli("watch", "--once").stdout


def test_media_take_what_wandb_takes(store):
    from matplotlib.figure import Figure

    table = wandb.Table(columns=["id", "image"])
    table.add_data(1, wandb.Image(np.zeros((2, 2))))
    table.add_column("score", [0.5])
    gif = io.BytesIO()
    wandb.Image(np.zeros((2, 2))).image.save(gif, "GIF")
    with wandb.init(name="a"):
        wandb.log(
            {
                "normalised": wandb.Image(np.array([[-2.0, 2.0]]), caption=3),
                "batch": wandb.Image(np.zeros((4, 3, 5, 6))),
                "axes": Figure(figsize=(1, 1)).add_subplot(),
                "clip": wandb.Video(np.zeros((2, 3, 5, 4), np.uint8), fps=2, format="mp4"),
                "bytes": wandb.Video(gif, format="gif"),
                "counted": wandb.Histogram(np_histogram=np.histogram([1, 2, 2], 2)),
                "long": np.arange(100),
                "short": np.arange(2),
                "nested": {"table": table},
                "page": wandb.Html("<b>x</b>"),
                "cloud": wandb.Object3D(np.zeros((1, 3))),
            }
        )
        table.add_data(2, None, 0.1)
    (result,) = store.results("a")
    assert (np.asarray(result["normalised"].load()).tolist(), result["normalised"].caption) == ([[0, 255]], "3")
    assert [result[key].load().size for key in ("batch", "axes")] == [(12, 10), (100, 100)]
    assert (result["clip"].load().shape, result["bytes"].media_type) == ((2, 5, 4, 3), "image/gif")
    assert (result["counted"].load().counts.tolist(), len(result["long"].load().counts), result["short"]) == (
        [1, 2],
        32,
        [0, 1],
    )
    assert result["nested/table"].load()[["id", "score"]].values.tolist() == [[1, 0.5]]
    assert (result["page"].read(), result["cloud"].read()) == (b"<b>x</b>", b"[[0.0, 0.0, 0.0]]")


def test_charts_are_kept_as_tables_with_one_warning(store):
    from sklearn import metrics

    truth, scores = [0, 1, 1, 0, 1], np.array([0.1, 0.8, 0.4, 0.4, 0.9])
    both = np.stack([1 - scores, scores], axis=1)
    with wandb.init(name="a"), pytest.warns(ResultStoreWarning, match="kept as its table") as told:
        wandb.log(
            {"roc": wandb.plot.roc_curve(truth, both), "pr": wandb.plot.pr_curve(truth, both, labels=["no", "yes"])}
        )
    assert len(told) == 1
    (result,) = store.results("a")
    roc, pr = result["roc_table"].load().query("`class` == 1"), result["pr_table"].load().query("`class` == 'yes'")
    assert metrics.auc(roc["fpr"], roc["tpr"]) == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert pr["precision"].tolist() == pytest.approx(metrics.precision_recall_curve(truth, scores)[0][-2::-1])


def test_saved_files_and_artifacts_come_back(store):
    Path("out").mkdir()
    model = Path("out/model.pt")
    with wandb.init(project="p", name="a", id="i") as run:
        wandb.save("out/*.pt")
        for epoch, acc in enumerate([0.5, 0.9, 0.7]):
            model.write_text(f"weights {epoch}" + "!" * epoch)
            run.log({"acc": acc})
            wandb.save(str(model))
            artifact = wandb.Artifact("model", type="model", metadata={"acc": acc})
            artifact.add_file(model)
            with artifact.new_file("note.txt") as file:
                file.write("note")
            run.log_artifact(artifact, aliases=["latest"]).wait()
        Path(run.dir, "log.txt").write_text("text")
    best = store.best("acc", "max", scope="best").result
    assert (best["artifacts/model/model.pt"].read(), best["artifacts/model/note.txt"].read()) == (
        b"weights 1!",
        b"note",
    )
    assert store.attachments(key="files/out/model.pt")["size"].tolist() == [9, 11]
    assert store.trial("a").logdir == run.dir
    for name, text in {"out/model.pt": "weights 2!!", "log.txt": "text"}.items():
        with wandb.restore(name, "lab/p/i", root="back") as file:
            assert file.read() == text


def test_log_code_keeps_sources_outside_environments(store):
    for name in ("train.py", "data.csv", "env/lib.py", "env/pyvenv.cfg", "nets/net.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    with wandb.init(name="a") as run:
        run.log_code(".")
    assert store.attachments()["key"].tolist() == ["code/nets/net.py", "code/train.py"]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: wandb.Api(), "resultstore.Store"),
        (lambda: wandb.controller("id"), "wandb.agent"),
        (lambda: wandb.init().use_artifact("data:latest"), "resultstore files"),
        (lambda: wandb.log({"x": 1}), "wandb.init"),
        (lambda: wandb.config.lr, "wandb.init"),
        (lambda: wandb.init(mode="of"), "'offline'"),
        (lambda: wandb.init(resume_from="i"), "_step=200"),
    ],
)
def test_what_cannot_work_says_what_to_do(call, advice):
    with pytest.raises(wandb.Error, match=advice):
        call()


@pytest.mark.posix
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.kill(os.getpid(), 9)", "CRASHED"),
        ("sys.exit(3)", "ERROR"),
        ("1 / 0", "ERROR"),
        ("sys.exit()", "TERMINATED"),
    ],
)
def test_an_uncommitted_step_and_the_status_outlast_any_end(url, ending, status):
    run_forked(f"{HEAD}wandb.init(name='a'); wandb.log({{'x': 1}}, commit=False); wandb.log({{'y': 2}}, 0); {ending}")
    with Store(url) as store:
        assert (rows(store), store.trial("a").status) == ([{"step": 0, "x": 1, "y": 2}], status)


def test_a_pickled_run_logs_to_the_same_trial(store):
    with wandb.init(name="a", config={"lr": 1}) as run:
        other = pickle.loads(pickle.dumps(run))
        other.log({"x": other.config.lr}, step=4)
        other.finish()
        assert wandb.run is run
    assert rows(store) == [{"step": 4, "x": 1}]


def test_restart_by_id_that_gives_its_steps_has_each_once(store):
    run = wandb.init(name="a", id="i")
    for step in range(1, 6):
        run.log({"loss": 0.1 if step == 5 else 1.0}, step=step)
    run.finish(1)
    with wandb.init(id="i", resume="must") as run:
        for step in (3, 4):
            run.log({"loss": 0.5}, step=step)
        run.log({"val": 1})
    assert rows(store, "a") == [
        *({"step": step, "loss": loss} for step, loss in [(1, 1.0), (2, 1.0), (3, 0.5)]),
        {"step": 4, "loss": 0.5, "val": 1},
    ]
    assert store.best("loss", "min", scope="all").value == 0.5


@pytest.mark.parametrize("resumed", [False, True])
def test_summary_that_is_set_again_replaces_itself_and_stays_off_curves(store, resumed):
    run = wandb.init(name="a", id="i")
    for step in range(3):
        run.log({"acc": step / 10, "val": {"acc": step / 5}})
        run.summary["test"] = 0.1
        run._logger.flush()
    if resumed:
        run.finish(1)
        run = wandb.init(id="i", resume="must")
    run.summary.update({"test": 0.9, "acc": 0.9, "val/acc": 0.8})
    run.summary["val"] = {"acc": 0.7}
    run.finish()
    values = store.sql("SELECT key, value FROM metrics ORDER BY key, step").groupby("key")["value"].apply(list)
    curves = {"acc": [0, 0.1, 0.2], "val/acc": [0, 0.2, 0.4]}
    assert values.to_dict() == curves | {"test": [0.9], "summary/acc": [0.9], "summary/val/acc": [0.7]}
    assert (store.trial("a").status, store.check()) == ("ERROR" if resumed else "TERMINATED", [])


def test_fork_from_branches_a_run_by_its_id(store):
    with wandb.init(name="a", id="i") as run:
        for step in range(3):
            run.log({"x": step})
    with wandb.init(name="b", fork_from="i?_step=1") as run:
        run.log({"x": 20})
    assert store.progress("b", inherited=True)[["step", "x"]].values.tolist() == [[0, 0], [1, 1], [2, 20]]
    assert (store.trial("b").parent, store.trial("b").fork_step) == ("a", 1)
    with pytest.raises(wandb.UsageError, match="no run with the id 'other'"):
        wandb.init(fork_from="other?_step=1")
    assert len(store.trials()) == 2
