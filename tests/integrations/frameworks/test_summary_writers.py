"""Our SummaryWriter against PyTorch's and tensorboardX's: one script, their files imported, and the stores compared."""

import inspect
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
import tensorboardX
import torch
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from torch.utils import tensorboard as pytorch

from resultstore import Store
from resultstore.core.attachments import Attachment
from resultstore.integrations.tensorboard import SummaryWriter

pytestmark = pytest.mark.filterwarnings("ignore:Trial .* (has finished|has results up to)")
REAL = {"pytorch": pytorch.SummaryWriter, "tensorboardX": tensorboardX.SummaryWriter}
T = 1_700_000_000


@pytest.fixture(params=REAL)
def real(request):
    return REAL[request.param]


def curves(Writer):
    with Writer("runs/digits/a") as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n|lr|0.001|\n|env|Pong-v5|\n|cuda|False|", None, T)
        for step in range(4):
            writer.add_scalar("loss", torch.tensor([1 / 2**step], requires_grad=True), step, T + step)
            writer.add_scalar("charts/count", step, np.int64(step), walltime=T + step)
            writer.add_scalars("acc/top", {"train": np.float32(0.25), "val": step / 8}, torch.tensor(step), T + step)
        writer.add_scalar("late", math.inf, 1.9)
        writer.add_scalar("loss", True, 3, T + 9)
        writer.add_text("sample", "naïve *text*", 2)
        writer.add_text("loss", "a number's key", 2)
        writer.add_hparams({"depth": 3, "name": "x"}, {"hparam/best": 0.5}, global_step=4)


def splits(Writer):
    train, val = Writer("runs/digits/a/train"), Writer(log_dir=Path("runs/digits/a/val"))
    for step in range(3):
        train.add_scalar("loss", step, step, T + step)
        if step:
            val.add_scalar("loss", -step, step, T + step)
    train.close()
    val.close()


def launches(Writer):
    for name, value, first, options in (
        ("a", 9, 0, {}),
        ("b", 5, 2, {"purge_step": 2}),
        ("c", 1, 1, {"purge_step": 1}),
    ):
        with Writer("runs/digits/a", filename_suffix=name, **options) as writer:
            for step in range(first, 4):
                writer.add_scalar("loss", value, step, T + 100 * (9 - value) + step)


def media(Writer):
    random = np.random.default_rng(0)
    figure = Figure((1, 1), 40)
    figure.add_subplot().plot([0, 1])
    with Writer("runs/digits/a") as writer:
        writer.add_text("start", "", 0, T)
        writer.add_image("chw", torch.tensor(random.random((3, 4, 5), np.float32)))
        writer.add_image("hwc", random.integers(0, 256, (3, 4, 3), np.uint8), dataformats="HWC")
        writer.add_image("wh", random.random((4, 5), np.float32), dataformats="WH")
        writer.add_images("grid", torch.tensor(random.random((11, 1, 2, 3), np.float32)))
        writer.add_images("nhwc", random.random((3, 2, 4, 3), np.float32), dataformats="NHWC")
        writer.add_image_with_boxes("boxes", np.zeros((3, 20, 20), np.float32), torch.tensor([[2, 3, 15, 12]]))
        writer.add_figure("figure", figure)
        writer.add_figure("figures", [figure, figure])
        values = random.normal(size=500)
        writer.add_histogram("auto", values, bins="auto")
        writer.add_histogram("edges", values, bins=writer.default_bins)
        writer.add_histogram("ten", torch.tensor(values), bins=10)
        writer.add_histogram_raw("raw", 0.5, 2.5, 6, 9, 20, [1, 2, 3], [1, 2, 3])


def summaries(Writer):
    """As the many subclasses do that keep `add_hparams` out of a subfolder."""
    with Writer("runs/digits/a") as writer:
        for summary in pytorch.summary.hparams({"lr": 0.5, "net": "wide"}, {"score": 0}):
            own = summary if Writer is not REAL["tensorboardX"] else summary.SerializeToString()
            own = tensorboardX.summary.Summary.FromString(own) if isinstance(own, bytes) else own
            writer._get_file_writer().add_summary(own)
        make = tensorboardX.summary.scalar if Writer is REAL["tensorboardX"] else pytorch.summary.scalar
        writer.file_writer.add_summary(make("score", 0.75), 7, T)


def comparable(value):
    if not isinstance(value, Attachment):
        return value
    if value.kind == "image":
        return np.asarray(value.load()).tolist()
    counts, edges, _ = value.load()
    return counts.tolist(), [f"{edge:.9g}" for edge in edges]


def contents(store):
    (trial,) = store.trials().itertuples()
    rows = store.progress(trial.trial)[["attempt", "step", "logged_at"]].values
    places = [(attempt, step, at if at.year == 2023 else "now") for attempt, step, at in rows]
    results = [{key: comparable(value) for key, value in result.items()} for result in store.results(trial.trial)]
    about = trial.experiment, trial.trial, trial.status, store.trial(trial.trial).config
    return about, places, results


@pytest.mark.parametrize("script", [curves, splits, launches, media, summaries])
def test_store_equals_the_import_of_the_real_writers_files(store, real, script):
    script(real)
    assert store.import_logs("runs").skipped == []
    os.rename("runs", "theirs")
    script(SummaryWriter)
    with Store("runs/digits") as ours:
        (*about, results), (*expected_about, expected) = contents(ours), contents(store)
    assert about == expected_about
    for result, wanted in zip(results, expected, strict=True):
        assert result == wanted


def test_default_folder_is_named_as_the_real_one(real, monkeypatch):
    with real(comment="_x") as theirs, SummaryWriter(comment="_x") as ours:
        names = [str(writer.file_writer.get_logdir()) for writer in (theirs, ours)]
    assert len({(len(name), name[:8], name[19:]) for name in names}) == 1


def test_sound_and_pr_curve_have_pytorchs_values():
    random = np.random.default_rng(0)
    sound, labels, scores = random.normal(size=(1, 50)), random.integers(0, 2, 99), random.random(99)
    for Writer, folder in ((pytorch.SummaryWriter, "theirs"), (SummaryWriter, "ours")):
        with Writer(folder) as writer:
            writer.add_audio("sound", sound, sample_rate=8000)
            writer.add_pr_curve("pr", labels, scores, num_thresholds=11, weights=scores + 1)
    with Store("results.db") as store:
        store.import_logs("theirs")
        ours, theirs = (next(store.results(name)) for name in ("ours", "theirs"))
        assert ours["sound"].load().sample_rate == 8000
        np.testing.assert_allclose(ours["sound"].load().samples, theirs["sound"].load().samples, atol=1e-4)
        (curve,) = EventAccumulator("theirs").Reload().Tensors("pr")
        np.testing.assert_allclose(ours["pr"].load().values[:, 1:].T, make_ndarray(curve.tensor_proto), atol=1e-5)


def test_export_of_scalars_is_tensorboardxs():
    exported = []
    for Writer in (tensorboardX.SummaryWriter, SummaryWriter):
        with Writer("run") as writer:
            writer.add_scalars("loss", {"a": 0.5, "b": 2}, 3, T)
            writer.export_scalars_to_json("all.json")
        exported.append(json.loads(Path("all.json").read_text()))
    assert exported[0] == exported[1] != {}


# Where the two packages give one place to different arguments, ours has PyTorch's, and tells the other by its type.
OTHER_PLACES = {"add_hparams": 3, "add_image_with_boxes": 6, "add_scalar": 5, "add_onnx_graph": 1, "__init__": 1}


def test_every_public_method_takes_the_real_ones_arguments(real):
    names = [name for name, _ in inspect.getmembers(real, inspect.isfunction) if name[0] != "_" or name == "__init__"]
    assert len(names) > 20
    for name in names:
        theirs, ours = (inspect.signature(getattr(kind, name)).parameters for kind in (real, SummaryWriter))
        theirs = {key: one for key, one in theirs.items() if one.kind != one.VAR_KEYWORD}
        agreed = OTHER_PLACES.get(name) if real is REAL["tensorboardX"] else None
        assert list(ours)[: len(theirs)][:agreed] == list(theirs)[:agreed], name
        for key, one in theirs.items():
            assert one.default is one.empty or key == "comet_config" or ours[key].default == one.default, (name, key)
            assert key in ours, (name, key)


def test_public_attributes_of_the_real_writer_are_there(real):
    with real("theirs") as theirs, SummaryWriter("ours") as ours:
        missing = {name for name in vars(theirs) if name[0] != "_" and not hasattr(ours, name)}
    assert missing <= {"kwargs", "scalar_dict"}
