"""The Ray Tune adapter and its example, on a cluster of two local nodes."""

import copy
import itertools
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
import ray
from ray import cloudpickle, tune
from ray.cluster_utils import Cluster
from ray.tune.schedulers import PopulationBasedTraining
from sqlalchemy import make_url

from resultstore import Store
from resultstore.core.values import flatten
from resultstore.integrations.ray import ResultStoreCallback
from tests.integrations.frameworks.records import (
    checkpoints,
    example,
    files,
    only_error,
    statuses,
)
from tests.support import ROOT, run_python

SCOPES = ["last", "all", "avg", "last-5-avg", "last-10-avg"]

# Workers cannot import this file.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Ray listens without a password. Run these tests under scripts/loopback-only.", pytrace=False)
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray asks the clouds' metadata services where it runs, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # Not under tmp_path, which is too long for the path of a socket.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_TMPDIR", scratch)
        nodes = Cluster()
        try:
            for name in ("first", "second"):
                nodes.add_node(num_cpus=1, resources={name: 1}, object_store_memory=80 * 2**20, include_dashboard=False)
            ray.init(nodes.address)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


class Descent(tune.Trainable):
    """Gradient descent on a parabola. It fails at step `fail_at`, on its first `failures` runs."""

    def setup(self, config):
        self.x = 1.0

    def step(self):
        if self.iteration + 1 == self.config.get("fail_at"):
            marks = Path(self.config["marks"])
            if (count := len(list(marks.glob("failed-*")))) < self.config["failures"]:
                (marks / f"failed-{count}").touch()
                if self.config.get("dies"):
                    os._exit(1)
                raise OSError(f"failure {count + 1}")
        self.x -= self.config["lr"] * 2 * self.x
        return {"loss": self.x**2, "node": ray.get_runtime_context().get_node_id()}

    def save_checkpoint(self, folder):
        return {"x": self.x}

    def load_checkpoint(self, state):
        self.x = state["x"]

    def reset_config(self, config):
        self.x = 1.0
        return True


def sweep(callback, space, *, trainable=Descent, steps=5, every=0, retries=0, tuning=None, name="exp", **options):
    run = tune.RunConfig(
        name=name,
        storage_path=os.path.abspath("runs"),
        callbacks=[callback] if callback else [],
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=every, checkpoint_at_end=False),
        **{"stop": {"training_iteration": steps}, "failure_config": tune.FailureConfig(retries), **options},
    )
    return tune.Tuner(trainable, param_space=space, run_config=run, tune_config=tune.TuneConfig(**tuning or {})).fit()


def failing(failures, **more):
    return {"lr": 0.1, "fail_at": 4, "failures": failures, "marks": os.getcwd(), **more}


def name_of(store, result):
    (name,) = store.sql("SELECT trial FROM trials WHERE logdir = :path", {"path": result.path})["trial"]
    return name


def result_file(result):
    """By step. When a trial restarts, Ray may put an older copy of this file in its place, and lose rows."""
    rows = map(json.loads, Path(result.path, "result.json").read_text().splitlines())
    return {row["training_iteration"]: flatten({key: row[key] for key in row if key != "config"}) for row in rows}


def test_example_stores_rays_results_and_picks_rays_best_for_every_scope(store, url, cluster):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/ray_sweep.py", "--name", "asha"],
        env={**os.environ, "RESULTSTORE_URL": url, "RAY_ADDRESS": cluster.address},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Number of trials: 6 (6 TERMINATED)" in done.stdout
    grid = tune.ResultGrid(tune.ExperimentAnalysis(os.path.abspath("runs/ray/asha")))
    assert len({result.metrics["training_iteration"] for result in grid}) > 1, "ASHA stopped no trial"

    for result in grid:
        name = name_of(store, result)
        ours, rays = list(store.results(name)), result_file(result)
        assert [row["training_iteration"] for row in ours] == list(range(1, result.metrics["training_iteration"] + 1))
        assert len(rays) >= len(ours) - 2
        assert {step: ours[step - 1] for step in rays} == rays
        assert store.attachments(name_of(store, result))["path"].iloc[-1] == result.checkpoint.path
        assert store.trial(name).config == result.config

    winners = set()
    for metric, mode, scope in itertools.product(["loss", "val/loss"], ["min", "max"], SCOPES):
        ours, rays = store.best(metric, mode, scope=scope), grid.get_best_result(metric, mode, scope)
        assert (ours.logdir, ours.config) == (rays.path, rays.config), (metric, mode, scope)
        winners.add(ours.trial)
    assert len(winners) > 2

    (error,) = store.errors().itertuples()
    assert (error.type, error.message, error.step) == ("RuntimeError", "This trial fails once, to show a retry.", 2)
    assert statuses(store, error.trial) == ["ERROR", "TERMINATED"]


def test_best_leads_to_the_checkpoint_of_a_class(store, url):
    (result,) = sweep(ResultStoreCallback(store=url), {"lr": 0.1}, steps=4, every=2)
    assert checkpoints(store, name_of(store, result)) == [(2, "checkpoint_000000"), (4, "checkpoint_000001")]
    assert store.best("loss", "min").result["checkpoint"].path == result.checkpoint.path


def test_population_based_training_stores_the_config_of_each_step(store, url):
    records = defaultdict(list)

    class Witnessed(ResultStoreCallback):
        def on_trial_result(self, trial, result, **info):
            records[trial.path].append(copy.deepcopy(result))
            super().on_trial_result(trial=trial, result=result, **info)

    scheduler = PopulationBasedTraining(
        "training_iteration", "loss", "min", 2, hyperparam_mutations={"lr": tune.uniform(0.01, 0.2)}, synch=True
    )
    space = {"lr": tune.grid_search([0.001, 0.1])}
    grid = sweep(Witnessed(store=url), space, steps=6, tuning={"scheduler": scheduler, "reuse_actors": True})
    history = store.sql("SELECT trial, from_step, value FROM param_history WHERE key = 'lr' ORDER BY from_step")
    assert len(history) > 2
    for result in grid:
        name, record = name_of(store, result), records[result.path]
        changes = history[history["trial"] == name]
        for row in record:
            assert changes[changes["from_step"] <= row["training_iteration"]]["value"].iloc[-1] == row["config"]["lr"]
        assert list(store.progress(name)["loss"]) == [row["loss"] for row in record]
        assert store.trial(name).config == result.config
        assert statuses(store, name) == ["PAUSED", "PAUSED", "TERMINATED"]
    assert store.best("loss", "min").logdir == grid.get_best_result("loss", "min").path


def test_trials_on_two_nodes_reach_one_store_under_names_of_their_own(store, url):
    placed = tune.with_resources(Descent, lambda config: {"cpu": 1, config["node"]: 1})
    space = {"lr": 0.1, "node": tune.grid_search(["first", "second"])}
    callback = ResultStoreCallback({"data": "parabola"}, store=url, experiment="nodes")
    sweep(callback, space, trainable=placed, tuning={"trial_name_creator": lambda trial: "same"})
    trials = store.trials("nodes")
    assert set(trials["node"]) == {node["NodeID"] for node in ray.nodes()}
    assert (
        trials[["status", "config/data", "training_iteration"]].values.tolist() == [["TERMINATED", "parabola", 5]] * 2
    )


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("every", "attempts"), [(2, [1, 1, 2, 2, 2]), (0, [2] * 5)])
def test_retry_supersedes_the_steps_after_its_checkpoint_or_all_if_it_has_none(store, url, every, attempts):
    (result,) = sweep(ResultStoreCallback(store=url), failing(1), every=every, retries=1)
    name = name_of(store, result)
    assert list(store.progress(name)["attempt"]) == attempts
    assert list(store.progress(name)["step"]) == [1, 2, 3, 4, 5]
    assert len(store.progress(name, superseded=True)) == 3 + attempts.count(2)
    assert statuses(store, name) == ["ERROR", "TERMINATED"]


def test_each_failure_is_stored_once_and_a_restored_sweep_continues_the_trial(store, url):
    (result,) = sweep(ResultStoreCallback(store=url), failing(2), every=2, retries=1)
    name, errors = name_of(store, result), store.errors()
    assert statuses(store, name) == ["ERROR", "ERROR"]
    assert errors[["type", "message"]].values.tolist() == [["OSError", "failure 1"], ["OSError", "failure 2"]]
    assert all("in step" in traceback and "\x1b" not in traceback for traceback in errors["traceback"])
    assert Path(result.path, "error.txt").read_text().count("OSError: failure 2") == 1

    tune.Tuner.restore(os.path.abspath("runs/exp"), Descent, resume_errored=True).fit()
    assert statuses(store, name) == ["ERROR", "ERROR", "TERMINATED"]
    assert list(store.progress(name)["attempt"]) == [1, 1, 3, 3, 3]


def test_worker_that_dies_is_an_error_in_the_store_of_the_experiments_folder():
    (result,) = sweep(ResultStoreCallback(), failing(1, dies=True))
    with Store("runs/exp") as store:
        name = name_of(store, result)
        assert store.trial(name, "exp").status == "ERROR"
        assert "died" in only_error(store, name).message


@pytest.mark.sqlite_only
def test_trial_stopped_with_the_whole_experiment_has_finished(store, url):
    class AfterThree(tune.Stopper):
        steps = 0

        def __call__(self, trial_id, result):
            self.steps = result["training_iteration"]
            return False

        def stop_all(self):
            return self.steps >= 3

    (result,) = sweep(ResultStoreCallback(store=url), {"lr": 0.1}, stop=AfterThree())
    assert statuses(store, name_of(store, result)) == ["TERMINATED"]


@pytest.mark.sqlite_only
def test_ctrl_c_interrupts_the_running_trial(store, url):
    class CtrlC(ResultStoreCallback):
        def on_trial_save(self, **_):
            signal.raise_signal(signal.SIGINT)

    sweep(CtrlC(store=url), {"lr": 0.1}, every=2)
    assert store.trials()[["status", "training_iteration"]].values.tolist() == [["INTERRUPTED", 2]]


def test_example_in_the_docs_runs():
    exec(example("Ray Tune"), {})
    with Store("runs/parabola") as store:
        assert store.best("loss", "min").config == {"lr": 0.4}


@pytest.mark.postgres_only
def test_sweep_goes_on_while_the_server_is_down_and_every_result_arrives_once(store, url, monkeypatch, capsys):
    control = os.environ["RESULTSTORE_TEST_PG_CTL"]
    # A driver that waited for the server would then outlast the test's own limit.
    monkeypatch.setenv("RESULTSTORE_TIMEOUT", "1000")

    class Outage(ResultStoreCallback):
        def setup(self, **_):
            subprocess.run([control, "stop"], check=True)

        def on_experiment_end(self, trials, **info):
            subprocess.run([control, "start"], check=True)
            super().on_experiment_end(trials, **info)

    sweep(Outage(store=url), failing(1), every=2, retries=1)
    capsys.readouterr()  # A long outage is warned of.
    with Store(url) as reopened:
        assert reopened.progress()[["attempt", "step"]].values.tolist() == [[1, 1], [1, 2], [2, 3], [2, 4], [2, 5]]
        assert list(reopened.trials()["status"]) == ["TERMINATED"]


@pytest.mark.sqlite_only
def test_sweep_runs_and_saves_the_same_trials_as_without_it(url):
    def outcome(callback, name):
        space = {"lr": tune.grid_search([0.1, 0.3])}
        grid = sweep(callback, space, steps=4, every=2, name=name, tuning={"reuse_actors": True})
        # An event file's name holds the time.
        saved = [{name for name in files(result.path) if "tfevents" not in name} for result in grid]
        return [(result.config, result.metrics["loss"]) for result in grid], saved

    ours = outcome(ResultStoreCallback(store=url), "with")
    assert ours == outcome(None, "without")
    assert "checkpoint_000001" in str(ours[1])


@pytest.mark.postgres_only
@pytest.mark.parametrize("variable", ["RESULTSTORE_URL", "PGPASSWORD"])
def test_password_is_in_no_file_and_a_restored_sweep_takes_it_from_the_environment(store, url, cluster, variable):
    password = make_url(url).password
    (result,) = sweep(ResultStoreCallback({"store": url}, store=url), failing(1), every=2)
    name = name_of(store, result)
    written = [path for folder in ("runs", os.environ["RAY_TMPDIR"]) for path in Path(folder).rglob("*")]
    assert "tuner.pkl" in {path.name for path in written}
    assert [path for path in written if path.is_file() and password.encode() in path.read_bytes()] == []

    Path("trainable.pkl").write_bytes(cloudpickle.dumps(Descent))
    restore = """
        import pickle
        from ray import tune
        with open("trainable.pkl", "rb") as file:
            tune.Tuner.restore(os.path.abspath("runs/exp"), pickle.load(file), resume_errored=True).fit()
    """
    given = {variable: password if variable == "PGPASSWORD" else url, "RAY_ADDRESS": cluster.address}
    done = run_python(restore, env={**os.environ, **given})
    assert done.returncode == 0, done.stderr
    assert statuses(store, name) == ["ERROR", "TERMINATED"]


@pytest.mark.parametrize("form", ["postgresql://me:secret@127.0.0.1/db", "postgresql://127.0.0.1/db?password=secret"])
def test_pickle_holds_no_password(form):
    assert b"secret" not in pickle.dumps(ResultStoreCallback({"arguments": [form]}, store=form))
