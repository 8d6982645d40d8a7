"""Scripts that nobody changed, under `resultstore run` and with the real W&B client, whose files are imported."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from resultstore import Store
from resultstore.core.key_meanings import is_timing
from tests.integrations.frameworks.records import contents
from tests.integrations.frameworks.unchanged.random_calls import calls

SCRIPTS, BIN = Path(__file__).with_name("unchanged"), Path(sys.executable).parent
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
OFFLINE |= {f"WANDB__DISABLE_{part}": "true" for part in ("STATS", "META", "MACHINE_INFO")}
ON_LOOPBACK = ["--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29517"]


def start(folder, command, **variables):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "These run only in scripts/loopback-only."
    folder = shutil.copytree(SCRIPTS, Path(folder).resolve())
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    environment |= {"HOME": str(folder), "PYTHONPATH": str(folder), "NOTED": str(folder / "noted")}
    environment |= {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **variables}
    with open(folder / "output", "w") as output:
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)


def finish(folder, process, status=0):
    assert process.wait() == status, Path(folder, "output").read_text()[-3000:]


def under_run(*command, status=0, **variables):
    finish("ours", start("ours", ["resultstore", "run", *command], **variables), status)
    return Store("ours")


def both(*command, real=None, **variables):
    """What the real client's files give, and what `run` stored. Under `run`, W&B's own settings say to go online."""
    client = start("real", command, **OFFLINE, **variables, **real or {})
    try:
        ours = under_run(*command, WANDB_MODE="online", WANDB_BASE_URL="http://127.0.0.1:9", **variables)
        finish("real", client)
    finally:
        client.kill()
    assert "wandb-core" in Path("real/noted").read_text()
    noted = Path("ours/noted").read_text().splitlines()
    assert "subprocess.Popen git" in noted and not [line for line in noted if "wandb" in line or "socket" in line]
    assert "ResultStoreWarning" not in Path("ours/output").read_text()
    Store.import_into("imported.db", "real/wandb")
    with Store("imported.db") as imported, ours:
        return contents(imported), contents(ours)


def rounded(value):
    """W&B writes the 32 bits of an event's number with fewer digits."""
    try:
        return str(np.float32(value)) if isinstance(value, str) else value
    except ValueError:
        return value


def steps(trial, values=True):
    """Each step's values, or only their keys."""
    results = {step: result for step, result in trial.items() if step != "about"}
    return {
        step: {key: values and not is_timing(key) and rounded(value) for key, value in result.items()}
        for step, result in results.items()
    }


def assert_alike(expected, found, key, count):
    assert list(found) == list(expected) == ["a"]
    (experiment, status, config, tags), (*about, its_config, its_tags) = found["a"]["about"], expected["a"]["about"]
    assert [experiment, status] == about and status == "TERMINATED"
    assert (config.keys(), tags) == (its_config.keys(), its_tags)
    assert sum(key in result for result in steps(found["a"]).values()) == count


@pytest.mark.parametrize(
    ("command", "key", "count"),
    [
        ("python with_trl_sft.py", "train/mean_token_accuracy", 2),
        ("python with_trl_grpo.py", "completions", 3),
        ("python with_lightning.py", "loss", 8),
        ("python with_sb3.py", "time/fps", 3),
        ("accelerate launch --cpu with_accelerate.py", "loss", 3),
    ],
)
def test_a_librarys_own_hook_stores_what_the_real_client_does(command, key, count):
    expected, found = both(*command.split())
    assert_alike(expected, found, key, count)
    assert steps(found["a"]) == steps(expected["a"])


def test_transformers_logs_to_wandb_and_tensorboard_and_each_value_is_stored_once():
    expected, found = both("python", "with_transformers.py")
    assert_alike(expected, found, "eval/loss", 3)
    only_written = {"args", "model_config", "train/train_loss", "train/total_flos"}
    results = steps(found["a"]).items()
    kept = {
        step: {key: one[key] for key in one if key not in only_written and "/train_" not in key}
        for step, one in results
    }
    assert kept == steps(expected["a"]) and "args" in found["a"][0]
    assert list(Path("ours").rglob("*tfevents*"))


def test_lightnings_spawned_workers_log_to_their_parents_run():
    expected, found = both("python", "with_lightning.py", "ddp_spawn")
    assert_alike(expected, found, "test/loss", 1)
    assert steps(found["a"]) == steps(expected["a"])


def test_keras_callbacks_give_wandbs_keys():
    tensorflow = {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": f"{Path('real').resolve()}:{BIN.parent / 'tensorflow'}"}
    expected, found = both("python", "with_keras.py", real=tensorflow)
    assert_alike(expected, found, "epoch/val_loss", 2)
    assert steps(found["a"], values=False) == steps(expected["a"], values=False)
    with Store("ours") as store:
        assert store.attachments()["key"].str.endswith(".keras").sum() == 2


def test_torchrun_gives_one_trial_with_the_output_of_its_ranks():
    with under_run("torchrun", *ON_LOOPBACK, "with_accelerate.py") as store:
        assert (store.trial("a").status, store.trial("a").last_result["processes"]) == ("TERMINATED", 2)
        assert len(store.trials()) == 1


@pytest.mark.parametrize(("launcher", "logger"), [("basic", "wandb"), ("joblib", "wandb"), ("basic", "writer")])
def test_each_of_hydras_jobs_has_its_own_status_in_one_store(launcher, logger):
    overrides = ["+x=0,1", f"+logger={logger}", f"hydra/launcher={launcher}", "hydra.job.chdir=true"]
    with under_run("python", "with_hydra.py", "--multirun", *overrides, status=1) as store:
        assert dict(store.trials()[["trial", "status"]].values) == {"x0": "ERROR", "x1": "TERMINATED"}
        assert store.errors()["type"].tolist() == ["ZeroDivisionError"]


def test_one_line_stand_in_keeps_hydras_jobs_in_the_folder_of_the_launch():
    script = (
        (SCRIPTS / "with_hydra.py").read_text().replace("import wandb", "from resultstore.integrations import wandb")
    )
    Path("train.py").write_text(script)
    overrides = ["+x=0,1", "+logger=wandb", "hydra.job.chdir=true"]
    assert subprocess.run([sys.executable, "train.py", "--multirun", *overrides]).returncode == 1
    with Store("results.db") as store:
        assert dict(store.trials()[["trial", "status"]].values) == {"x0": "ERROR", "x1": "TERMINATED"}


def test_rays_callback_logs_from_its_actors():
    with under_run("python", "with_ray.py") as store:
        assert store.progress(experiment="p", metrics="score")["score"].tolist() == [10, 11]
        assert store.trials("p")["status"].tolist() == ["TERMINATED"]


def test_command_that_sets_its_own_pythonpath_still_finds_the_stand_in():
    with under_run("env", "PYTHONPATH=.", "python", "-c", "import wandb; wandb.init(name='a')", **OFFLINE) as store:
        assert store.trial("a").status == "TERMINATED"


def test_random_calls_give_what_the_real_client_gives():
    seeds = list(map(str, range(int(os.environ.get("RESULTSTORE_TEST_SEEDS", 40)))))
    expected, found = both("python", "random_calls.py", *seeds)
    real, ours = (json.loads(Path(folder, "seen.json").read_text()) for folder in ("real", "ours"))
    for seed in seeds:
        script = "\n".join(calls(int(seed)))
        assert ours[seed] == real[seed], script
        assert found[seed]["about"] == expected[seed]["about"], script
        assert curves_and_scores(found[seed]) == curves_and_scores(expected[seed]), script


def curves_and_scores(trial):
    """An import keeps each value that the summary has had, where the stand-in keeps the earlier ones as superseded."""
    values = sorted((step, key, value) for step, result in steps(trial).items() for key, value in result.items())
    is_score = {key: key.startswith(("best", "test/", "summary/")) for _, key, _ in values}
    return [one for one in values if not is_score[one[1]]], {key: value for _, key, value in values if is_score[key]}
