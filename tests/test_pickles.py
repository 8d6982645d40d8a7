"""A pickle names only public modules of ours, so that no move of a file breaks it."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest
from tensorboardX.summary import scalar

import resultstore
from resultstore import CLIReporter, File, Histogram, Image, JsonLogger, SQLLogger, UnifiedLogger
from resultstore.core.attachments import MAX_BYTES
from resultstore.integrations import tensorboard, wandb
from resultstore.integrations._recording import Recording
from tests.support import modules_named_by, run_python

PUBLIC = {
    "resultstore",
    "resultstore.errors",
    "resultstore.integrations",
    "resultstore.integrations.tensorboard",
    "resultstore.integrations.wandb",
}
CLASSES = [
    pytest.param(getattr(module, name), id=f"{module.__name__}.{name}")
    for module in (resultstore, tensorboard, wandb)
    for name in module.__all__
    if inspect.isclass(getattr(module, name))
]


@pytest.mark.parametrize("kind", CLASSES)
def test_class_pickles_by_its_public_name(kind):
    assert modules_named_by(kind) <= PUBLIC
    assert pickle.loads(pickle.dumps(kind)) is kind


def test_class_that_is_imported_by_its_private_path_pickles_by_its_public_name():
    done = run_python("""
        import pickle
        from resultstore.core.rich.histogram import Histogram
        print(pickle.dumps(Histogram, 0).split()[:2])
    """)
    assert done.stdout == "[b'cresultstore', b'Histogram']\n"


def assert_portable(*objects):
    assert modules_named_by(objects) <= PUBLIC
    Path("saved.pkl").write_bytes(pickle.dumps(objects))
    done = run_python("""
        import pickle
        for name in [name for name in sys.modules if name.startswith("resultstore")]:
            del sys.modules[name]
        print(*(type(one).__name__ for one in pickle.load(open("saved.pkl", "rb"))))
    """)
    assert done.stdout.split() == [type(one).__name__ for one in objects], done.stderr


def test_loggers_and_rich_values_hold_nothing_private(tmp_path):
    Path("large").write_bytes(bytes(MAX_BYTES + 1))
    with (
        SQLLogger(store=f"postgresql://me:hunter2hunter2@/db?host={tmp_path}", offline=True) as remote,
        UnifiedLogger({"lr": 0.1}, "runs/a", [SQLLogger, JsonLogger], sync_function=max) as unified,
    ):
        values = Image(np.zeros((2, 2))), Histogram([1, 2]), File("large", copy=True)
        assert_portable(Recording(remote, None, {}), remote, unified, CLIReporter(), *values)


def test_stand_ins_hold_nothing_private():
    with tensorboard.SummaryWriter("runs/a") as writer, wandb.init(config={"lr": 0.1}, sync_tensorboard=True) as run:
        writer.file_writer.add_summary(scalar("loss", 1.0), 1)
        run.log({"image": wandb.Image(np.zeros((2, 2)))})
        others = tensorboard.SummaryWriter("runs/synced"), tensorboard.SummaryWriter(write_to_disk=False)
        assert_portable(wandb.watching.Hook(), writer, *others, run, run.config, run.summary, wandb.Table())


def test_json_logger_pickles_no_secret_of_the_environment(monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2hunter2")
    pickled = pickle.dumps(JsonLogger({}, "a"))
    assert b"hunter2" not in pickled
    pickle.loads(pickled).update_config({"note": "hunter2hunter2"})
    assert "hunter2" not in Path("a/params.json").read_text()
