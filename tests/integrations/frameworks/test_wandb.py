"""One script with the real W&B client and with the stand-in, whose store must equal an import of the real files."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from resultstore import Store
from tests.integrations.frameworks.records import contents

SCRIPT = """
import argparse
import numpy as np, torch
from torch.utils.tensorboard import SummaryWriter

def init(name, **options):
    settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True)
    return wandb.init(project="p", name=name, settings=settings, **options)

config = argparse.Namespace(lr=0.1, net={"depth": 2}, sizes=[1, 2], drop=None)
run = init("steps", config=config, group="g", job_type="train", notes="n", tags=["x"])
wandb.config.batch = 8
wandb.config.update({"lr": 0.2}, allow_val_change=True)
run.tags += ("y",)
wandb.log({"loss": 1.5, "n": 1, "ok": True, "phase": "warm", "val": {"acc": 0.25}})
wandb.log({"loss": torch.tensor(0.5, requires_grad=True)}, commit=False)
wandb.log({"extra": np.float32(0.25), "nan": float("nan"), "inf": float("inf"), "list": [1, 2]})
wandb.log({"loss": 0.4, "step": 10}, step=10)
wandb.log({"loss": 0.3, "b": 2}, step=10)
wandb.log({"c": 3})
wandb.log({"d": 4}, commit=False)
wandb.log({}, commit=True)
wandb.log({"d": 5}, step=20, commit=True)
wandb.log({"d": run.step})
run.summary["best"] = 0.3
run.summary["loss"] = 0.1
wandb.finish()

with init("axes") as run:
    wandb.define_metric("val/*", step_metric="epoch")
    wandb.define_metric("loss", summary="min")
    wandb.define_metric("val/acc", step_metric="epoch", summary="max")
    wandb.define_metric("epoch", summary="min,max")
    for epoch in range(2):
        run.log({"epoch": epoch, "loss": 1.0})
        run.log({"val/acc": 0.5})

with init("media") as run:
    pixels = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
    table = wandb.Table(columns=["a", "b"], data=[[1, "x"]])
    table.add_data(2, "y")
    run.log({"image": wandb.Image(pixels, caption="c"), "many": [wandb.Image(pixels), wandb.Image(pixels[::-1])]})
    run.log({"tensor": wandb.Image(torch.from_numpy(pixels).permute(2, 0, 1)), "table": table})
    run.log({"histogram": wandb.Histogram(np.arange(50.0), num_bins=5), "array": np.arange(64.0)})
    run.log({"matrix": wandb.plot.confusion_matrix(y_true=[0, 1, 1], preds=[0, 1, 0], class_names=["u", "v"])})
    run.log({"lines": wandb.plot.line_series([1, 2], [[3, 4], [5, 6]])})

with init("tables", tags=["kept", "removed"], notes="removed") as run:
    growing = wandb.Table(columns=["n", "picture"], log_mode="INCREMENTAL")
    for n in range(3):
        growing.add_data(n, wandb.Image(pixels + n, caption=str(n)))
        run.log({"growing": growing})
    run.log({"once": wandb.Table(columns=["picture", "word"], data=[[wandb.Image(pixels), "Image"]])})
    run.tags, run.notes = ["kept"], ""

with init("synced", sync_tensorboard=True) as run, SummaryWriter("runs") as writer:
    for step in (100, 200, 300):
        writer.add_scalar("loss", step / 2, step)
        run.log({"own": step})

with init("watched") as run:
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 2)
    wandb.watch(model, log="all", log_freq=2)
    for step in range(4):
        model(torch.randn(5, 3)).square().sum().backward()
        run.log({"step_done": step})

init("code")
wandb.log({"x": 1})
wandb.finish(exit_code=2)

init("raised")
wandb.log({"x": 1}, commit=False)
raise KeyError("the end")
"""
SYNCED = """
from resultstore.integrations import wandb
from resultstore.integrations.tensorboard import SummaryWriter as Ours
from tensorboardX import SummaryWriter as X
from torch.utils.tensorboard import SummaryWriter as Torch

for name, kind in {"torch": Torch, "x": X, "ours": Ours}.items():
    with wandb.init(project="p", name=name, config={"lr": 0.1}, sync_tensorboard=True):
        writer = kind(f"runs/{name}")
        writer.add_text("hyperparameters", "|param|value|\\n|-|-|\\n|lr|0.10|\\n|seed|1|")
        for step in (5, 10):
            writer.add_scalar("loss", step / 2, step)
            writer.add_scalars("acc", {"train": 0.5, "val": 0.25}, step)
    writer.add_scalar("after", 1, 11)
    writer.close()
"""


def run(folder, script):
    folder.mkdir()
    (folder / "train.py").write_text(script)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    variables |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(folder)}
    return subprocess.run([sys.executable, "train.py"], cwd=folder, env=variables, capture_output=True, text=True)


def test_a_script_stores_what_importing_the_real_clients_files_gives(tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "The real client runs only in scripts/loopback-only."
    for name, line in {"real": "import wandb", "ours": "from resultstore.integrations import wandb"}.items():
        done = run(tmp_path / name, line + SCRIPT)
        assert "KeyError: 'the end'" in done.stderr, done.stderr
    Store.import_into("imported.db", "real/wandb")
    with Store("imported.db") as imported, Store("ours") as ours:
        expected, found = contents(imported), contents(ours)
        assert list(found) == ["steps", "axes", "media", "tables", "synced", "watched", "code", "raised"]
        assert found == expected and len(found["axes"]["about"][3]) == 7
        assert ours.errors("raised")["type"].tolist() == ["KeyError"]


@pytest.mark.sqlite_only
def test_sync_tensorboard_hears_each_kind_of_writer(tmp_path):
    done = run(tmp_path / "synced", SYNCED)
    assert done.returncode == 0, done.stderr
    with Store("synced") as store:
        found = contents(store)
    assert found["torch"] == found["x"] == found["ours"]
    assert found["torch"]["about"][2] == {"lr": 0.1, "seed": 1}
    assert found["torch"][10] == {"loss": "5.0", "acc/train": "0.5", "acc/val": "0.25"}
    assert not Path("synced/runs/results.db").exists()
