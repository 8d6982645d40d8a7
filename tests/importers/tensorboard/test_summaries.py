"""Histograms, images, audio and text, from TensorBoard's event files and back into them."""

import io
import os
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.compat.proto import summary_pb2
from tensorboard.data_compat import migrate_value
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboardX import SummaryWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from resultstore import Audio, File, Histogram, Image, Table, Video
from resultstore.errors import ResultStoreWarning
from tests.logs import event_file, purge, scalar

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
WEIGHTS = np.random.default_rng(0).normal(size=1000)
SOUND = Audio(np.sin(np.arange(80)), 8000)


def event(step, *values):
    held = [Summary.Value.FromString(value.SerializeToString()) for value in values]
    return Event(wall_time=1.6e9 + step, step=step, summary=Summary(value=held))


def picture(tag, shade):
    return summary_pb2.Summary.Value(tag=tag, image={"encoded_image_string": Image([[shade]]).read()})


def test_values_of_the_real_writer_arrive_and_what_does_not_is_told(store):
    with SummaryWriter("logs/run") as writer:
        writer.add_scalar("loss", 0.5, 1)
        writer.add_histogram("loss", WEIGHTS, 1)
        writer.add_image("sample", PIXELS, 1, dataformats="HWC")
        writer.add_text("said", "héllo", 1)
        writer.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.9]), 1)
    report = store.import_logs("logs")
    (result,) = store.results("run")
    assert (result["loss"], result["said"]) == (0.5, "héllo")
    assert np.array_equal(result["sample"].load(), PIXELS)
    counts, edges, _ = result["loss (2)"].load()
    assert (edges[0], edges[-1]) == (WEIGHTS.min(), WEIGHTS.max())
    assert counts.tolist() == np.histogram(WEIGHTS, edges)[0].tolist()
    assert ["'pr_curves'" in note.reason for note in report.notes] == [True]


def test_tensors_of_tensorflow_2_and_batches_of_tensorflow_1_arrive(store, write):
    sound = summary_pb2.Summary.Value(tag="sound", audio={"encoded_audio_string": SOUND.read()})
    values = [
        *histogram_pb("weights", WEIGHTS, 10).value,
        *text_pb("grid", [["a", "b"], ["c", "d"]]).value,
        *map(migrate_value, [picture("one", 5), sound]),
        *(picture(f"batch/image/{number}", number) for number in range(2)),
    ]
    event_file(write, "run", [event(1, *values), event(2, sound)])
    store.import_logs("logs")
    first, second = store.results("run")
    assert first.pop("weights").load().counts.tolist() == np.histogram(WEIGHTS, 10)[0].tolist()
    batch = [Image([[0]]), Image([[1]])]
    assert first == {"grid": [["a", "b"], ["c", "d"]], "one": Image([[5]]), "sound": SOUND, "batch": batch}
    assert second == {"sound": SOUND}


def test_media_at_repeated_and_earlier_steps_are_all_kept_and_begin_no_attempt(store, write):
    shown = [event(step, picture("p", shade)) for shade, step in enumerate([2, 0, 0])]
    event_file(write, "run", [scalar("x", 1, 1), *shown, scalar("x", 2, 2)])
    store.import_logs("logs")
    shades = [Image([[shade]]) for shade in range(3)]
    assert list(store.results("run")) == [{"x": 1}, {"p": shades[0], "x": 2}, {"p": shades[1]}, {"p": shades[2]}]
    assert len(store.attempts()) == 1


@pytest.mark.parametrize("has_numbers", [True, False])
def test_restart_that_logs_an_image_first_continues_the_imported_trial(store, write, has_numbers):
    for launch, steps in enumerate([(1, 2, 3), (2, 3)]):
        pairs = [(event(step, picture("p", 10 * launch + step)), scalar("x", 1, step)) for step in steps]
        event_file(write, "run", [one for pair in pairs for one in pair[: 1 + has_numbers]], created=10**9 + launch)
        assert store.import_logs("logs").new_results == len(steps)
    progress = store.progress("run")
    assert list(progress["p"]) == [Image([[shade]]) for shade in (1, 2, 3, 12, 13)]
    assert list(progress["attempt"]) == [1, 1, 1, *[1 + has_numbers] * 2]


def test_purged_media_are_superseded_and_damaged_ones_are_named(store, write):
    broken = picture("broken", 0)
    broken.image.encoded_image_string = broken.image.encoded_image_string[:-20]
    event_file(write, "run", [purge(0), event(2, picture("p", 1)), purge(2), event(2, picture("p", 2), broken)])
    (skip,) = store.import_logs("logs").skipped
    assert "'broken' that is left out. An image is damaged" in skip.reason
    assert list(store.results("run")) == [{"p": Image([[2]])}]


@pytest.mark.parametrize("place", ["run", "moved"])
def test_store_that_has_only_the_numbers_gains_the_rest_once(store, write, place):
    numbers = [scalar("x", 1, 1), scalar("x", 2, 2), scalar("x", 3, 1)]
    event_file(write, "run", numbers)
    store.import_logs("logs")
    media = [event(0, *text_pb("about", "text").value), event(1, picture("p", 1)), event(2, picture("x", 2))]
    event_file(write, "run", [*media, *numbers, event(3, picture("p", 3))])
    os.rename("logs/run", f"logs/{place}")
    assert [store.import_logs("logs").new_results for _ in range(2)] == [4, 0]
    os.rename(f"logs/{place}", "logs/elsewhere")
    assert (store.import_logs("logs").new_results, len(store.trials()), len(store.attachments())) == (0, 1, 3)
    assert store.progress(metrics="x")[["attempt", "x"]].values.tolist() == [[1, 1], [1, 2], [2, 3]]


def test_run_with_other_images_of_the_same_size_in_the_same_place_is_another_trial(store, write):
    for shade in (1, 2):
        event_file(write, "run", [event(1, picture("p", shade))])
        assert store.import_logs("logs").new_trials == 1


def test_tensorboard_reads_the_export_and_an_import_gives_it_back(store, log):
    same = {"bins": Histogram(WEIGHTS), "one": Image(PIXELS), "batch": [Image([[1]])] * 2, "sound": SOUND, "said": "hi"}
    Path("clip.mp4").write_bytes(b"\0\0\0\x18ftypisom")
    others = {"clip": Video(np.stack([PIXELS, ~PIXELS]), fps=5), "table": Table([[1, "a"]], ["n", "t"])}
    log("a", [same | others | {"mp4": Video("clip.mp4"), "file": File("clip.mp4"), "diverged": Histogram([np.nan])}])
    with pytest.warns(ResultStoreWarning, match="cannot show video/mp4"):
        store.export("boards", format="tensorboard")
    events = event_accumulator.EventAccumulator("boards/exp/a").Reload()
    (bins,), (one,), (sound,) = events.Histograms("bins"), events.Images("one"), events.Audio("sound")
    assert (bins.step, bins.histogram_value.num, bins.histogram_value.min) == (1, 1000, WEIGHTS.min())
    assert (one.width, one.height, one.encoded_image_string) == (8, 6, Image(PIXELS).read())
    assert (sound.sample_rate, sound.length_frames, sound.encoded_audio_string) == (8000, 80, SOUND.read())
    clip = PIL.Image.open(io.BytesIO(events.Images("clip")[0].encoded_image_string))
    assert (clip.format, clip.n_frames, clip.info["duration"]) == ("GIF", 2, 200)
    served = plugin_event_accumulator.EventAccumulator("boards/exp/a").Reload()
    assert served.PluginTagToContent("text").keys() == {"said/text_summary", "table/text_summary"}
    assert served.PluginTagToContent("images").keys() == {"one", "batch/image/0", "batch/image/1", "clip"}
    store.import_logs("boards", experiment="again")
    (back,) = store.results("a", experiment="again")
    assert {key: back[key] for key in same} == same
    assert (back["table"], back["clip"].kind) == ([["n", "t"], ["1", "a"]], "video")


def test_tune_export_puts_the_bytes_in_files_that_its_results_name(store, log):
    log("a", [{"one": Image(PIXELS)}])
    store.export("out", format="tune")
    (file,) = Path("out/exp/a/media").iterdir()
    assert file.read_bytes() == Image(PIXELS).read()
    assert all(f"media/{file.name}" in Path("out/exp/a", name).read_text() for name in ("result.json", "progress.csv"))
