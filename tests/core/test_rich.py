"""Images, sounds, videos, histograms, tables and files: what they take, what they refuse, and what comes back."""

import copy
import io
import json
import math
import os
import pickle
import struct
import wave
import zipfile
import zlib
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from hypothesis import given, settings, strategies as st
from matplotlib.figure import Figure

from resultstore import Audio, File, Histogram, Image, Table, Video
from resultstore.core import values
from resultstore.errors import InvalidValueError, LimitError, ResultStoreWarning
from tests.support import run_python

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
CLIP = np.random.default_rng(1).integers(0, 256, (5, 6, 8, 3), np.uint8)
TONE = np.sin(np.arange(800) / 5) / 2
MARKUP = '"><script>alert(1)</script>'


def shown(image):
    return np.asarray(image.load()).tolist()


def png_claiming(width, height):
    data = bytearray(Image(PIXELS).read())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def written(name, data):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(data)
    return name


def test_every_kind_comes_back_from_the_store_as_it_was_made(store, log):
    made = {
        "image": Image(PIXELS, "cat"),
        "batch": [Image(frame) for frame in CLIP],
        "audio": Audio(TONE, 8000),
        "video": Video(CLIP),
        "bins": Histogram(TONE),
        "table": Table([[1, Image(PIXELS)]], ["n", "picture"]),
        "file": File(written("notes.txt", b"kept")),
        "checkpoint": File("notes.txt", copy=False),
    }
    log("a", [made])
    (found,) = store.results("a")
    assert found == made == pickle.loads(pickle.dumps(made))
    assert shown(found["image"]) == shown(found["table"].load()["picture"][0]) == PIXELS.tolist()
    assert (found["file"].load(), found["checkpoint"].load()) == (b"kept", Path("notes.txt").absolute())
    assert store.sql("SELECT sum(count) AS n FROM histograms")["n"][0] == len(TONE)
    carried = pickle.loads(pickle.dumps(found)), copy.deepcopy(found)
    store.delete("a")
    assert [one["video"].load().tolist() for one in carried] == [CLIP.tolist()] * 2


@pytest.mark.parametrize(
    "data",
    [
        PIXELS,
        PIXELS.transpose(2, 0, 1),
        PIXELS / 255,
        PIXELS.astype("f2"),
        PIXELS.tolist(),
        PIL.Image.fromarray(PIXELS),
    ],
    ids=["HWC", "CHW", "0 to 1", "floats to 255", "lists", "PIL"],
)
def test_image_has_the_same_pixels_in_every_form(data):
    assert shown(Image(data)) == PIXELS.tolist()


def test_grey_transparent_boolean_and_slightly_overshooting_images():
    grey = PIXELS[..., 0]
    assert shown(Image(grey)) == shown(Image(grey[None])) == shown(Image(grey[..., None])) == grey.tolist()
    assert Image(np.zeros((5, 6, 4))).load().mode == "RGBA"
    assert shown(Image([[True, False]])) == shown(Image([[1.02, -0.01]])) == [[255, 0]]
    assert shown(Image(PIL.Image.new("F", (1, 1), 1.0))) == [[255]]
    assert shown(Image(PIL.Image.new("CMYK", (1, 1), (0, 255, 255, 0)))) == [[[255, 0, 0]]]
    assert Image(grey, np.int64(7)).caption == "7"


def test_files_keep_their_bytes_and_are_typed_by_their_content():
    PIL.Image.fromarray(PIXELS).save("misnamed.png", "JPEG")
    PIL.Image.fromarray(PIXELS).save("clip.gif", save_all=True, append_images=[PIL.Image.fromarray(CLIP[0])])
    made = {
        "misnamed.png": (Image, "image/jpeg"),
        written("plot.svg", b'<svg xmlns="http://www.w3.org/2000/svg"/>'): (Image, "image/svg+xml"),
        written("tone", Audio(TONE, 8000).read()): (Audio, "audio/wav"),
        written("song.flac", b"fLaC...."): (Audio, "audio/flac"),
        written("clip.mp4", b"\0\0\0\x18ftypisom"): (Video, "video/mp4"),
        "clip.gif": (Video, "image/gif"),
    }
    for name, (kind, media_type) in made.items():
        assert (kind(Path(name)).read(), kind(name).media_type) == (Path(name).read_bytes(), media_type)
    assert (Video("clip.gif").load().shape, Video("clip.mp4").load()) == ((2, 6, 8, 3), b"\0\0\0\x18ftypisom")


@pytest.mark.parametrize("side", [9_000, 12_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_file_that_claims_a_huge_image_is_refused_undecoded(side, monkeypatch):
    name = written("huge.png", png_claiming(side, side))
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda _: pytest.fail("It was decoded."))
    for kind in (Image, Video):
        with pytest.raises(LimitError, match="67,108,864"):
            kind(name)
    if side < 60_000:
        with PIL.Image.open(name) as lazy, pytest.raises(LimitError):
            Image(lazy)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Image(np.zeros((2, 5, 5))), r"not \(2, 5, 5\)"),
        (lambda: Image(CLIP), "For a batch, log a list"),
        (lambda: Image(np.zeros(5)), "HW, HWC or CHW"),
        (lambda: Image(np.full((2, 2), np.nan)), "NaN"),
        (lambda: Image([[-1.0, 1.0]]), "from -1 to 1"),
        (lambda: Image([[0.0, 1.4]]), "from 0 to 1.4"),
        (lambda: Image([[0, 256]]), "from 0 to 256"),
        (lambda: Image(np.zeros((0, 4))), "empty"),
        (lambda: Image(None), "not NoneType"),
        (lambda: Image([[1, 2], [3]]), "cannot read this list"),
        (lambda: Image(np.broadcast_to(0.0, (9000, 9000))), "past the limit"),
        (lambda: Image("gone.png"), "no file at .*gone.png"),
        (lambda: Image("."), "is a folder"),
        (lambda: Image(written("a.png", b"text")), "none of PNG"),
        (lambda: Image(written("a.png", Image(PIXELS).read()[:-30])), "cut off"),
        (lambda: Audio(TONE), "sample_rate"),
        (lambda: Audio(TONE, 0), "sample_rate"),
        (lambda: Audio([0.0, math.inf], 8000), "infinite"),
        (lambda: Audio(np.zeros((20, 20)), 8000), "channels"),
        (lambda: Audio(np.array([0, 100_000], np.int64), 8000), "full scale"),
        (lambda: Audio(np.broadcast_to(0.0, 2**24), 8000), "32 MiB"),
        (lambda: Audio(written("a.wav", b"text")), "none of WAV"),
        (lambda: Video(PIXELS[0]), "THW, THWC or TCHW"),
        (lambda: Video(CLIP, fps=0), "fps"),
        (lambda: Video(CLIP * np.nan), "NaN"),
        (lambda: Video(np.broadcast_to(0.0, (600, 1000, 1000))), "past the limit"),
        (lambda: Video(written("a.mp4", b"text")), "none of MP4"),
        (lambda: Histogram([]), "empty"),
        (lambda: Histogram(["a"]), "real numbers"),
        (lambda: Histogram([1j]), "real numbers"),
        (lambda: Histogram([1], bins=0), "bins"),
        (lambda: Histogram([1], bins=[0, 1]), "from_counts"),
        (lambda: Histogram([1], bins=10**9), "limit of 10,000"),
        (lambda: Histogram.from_counts([0, 1, 2], [1, 1]), "counts come first"),
        (lambda: Histogram.from_counts([1], [1, 0]), "rising"),
        (lambda: Histogram.from_counts([math.nan], [0, 1]), "counts must"),
        (lambda: Table([[1, 2], [3]]), "Row 1 .* 1 cells for 2"),
        (lambda: Table(["ab"]), "Row 0 .* not str"),
        (lambda: Table({"a": [1], "b": []}), "differ in length"),
        (lambda: Table([{"a": 1}], ["b"]), "no column 'b'"),
        (lambda: Table([]), "no rows"),
        (lambda: Table(np.broadcast_to(0, (10**6, 100))), "limit of 50,000,000"),
        (lambda: File("gone.pt"), "no file at .*gone.pt"),
        (lambda: File(""), "no file at ''"),
        (lambda: File(3), "takes a path"),
    ],
)
def test_bad_input_raises_with_its_cause_where_the_value_is_made(make, cause):
    with pytest.raises(InvalidValueError, match=cause):
        make()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.floats(), min_size=1), st.integers(1, 70), st.sampled_from(["f8", "f4", "f2"]))
def test_histogram_counts_each_value_in_the_bin_that_holds_it(numbers, bins, dtype):
    with np.errstate(over="ignore"):
        array = np.array(numbers).astype(dtype)
    counts, edges, not_finite = Histogram(array, bins).load()
    finite = [number for number in array.tolist() if math.isfinite(number)]
    assert (sum(counts), not_finite) == (len(finite), len(numbers) - len(finite))
    for index, count in enumerate(counts):
        low, high = edges[index : index + 2]
        assert count == sum(low <= one < high or (one == high and index == len(counts) - 1) for one in finite)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i8", "?"])
def test_histogram_of_a_large_strided_array_equals_numpys(dtype):
    array = (np.random.default_rng(0).normal(size=(600, 500)) * 20).astype(int).astype(dtype).T[::2]
    counts, edges = np.histogram(array.astype(float), 64)
    assert Histogram(array) == Histogram.from_counts(counts, edges)
    assert Histogram(array).load().counts.tolist() == counts.tolist()


def test_sound_is_a_wav_that_gives_its_samples_back():
    stereo = np.stack([TONE, -TONE])
    with wave.open(io.BytesIO(Audio(stereo, 8000).read())) as file:
        assert file.getparams()[:4] == (2, 2, 8000, 800)
    assert Audio(stereo, 8000) == Audio(stereo.T, 8000)
    assert Audio(stereo, 8000).load().samples == pytest.approx(stereo.T, abs=2**-15)
    assert Audio([4.0, -2.0], 8000).load().samples == pytest.approx([1, -0.5], abs=2**-14)
    for samples in (np.int16([2**14, 0]), np.int32([2**30, 0]), np.uint8([192, 128])):
        assert Audio(samples, 8000).load().samples.tolist() == [0.5, 0]


def test_video_keeps_its_frames_their_repeats_and_its_speed():
    assert Video(CLIP) == Video(CLIP.transpose(0, 3, 1, 2) / 255) == Video(list(CLIP))
    for order in ([0, 1, 1, 1, 2], [0, 0, 0], [3]):
        assert Video(CLIP[order], fps=30).load().tolist() == CLIP[order].tolist()
    animation = PIL.Image.open(io.BytesIO(Video(CLIP, fps=5).read()))
    animation.load()
    assert (animation.format, animation.n_frames, animation.info["duration"]) == ("WEBP", 5, 200)
    tiled = Video(np.stack([CLIP, CLIP[::-1], CLIP])).load()
    assert (tiled.shape, tiled[:, :6, 8:].tolist()) == ((5, 12, 16, 3), CLIP[::-1].tolist())


def test_table_is_the_same_from_every_form_and_is_strict_json():
    frame = pd.DataFrame({"n": [1, 2**60], "x": [0.1, math.nan], "text": ["é\0", "=1"]})
    forms = [Table(frame.to_dict("records")), Table(frame.to_dict("list")), Table(frame.values, frame.columns)]
    assert forms == [Table(frame)] * 3
    pd.testing.assert_frame_equal(Table(frame).load(), frame)
    json.loads(Table(frame).read(), parse_constant=pytest.fail)
    assert Table(frame, ["x"]).load().columns.tolist() == ["x"]
    assert Table([], ["a"]).load().shape == (0, 1)


def test_table_keeps_an_index_that_says_something_and_odd_cells():
    frame = pd.DataFrame({"g": list("aab"), "x": [1, 3, 5]}).groupby("g").agg({"x": ["min", "max"]})
    assert Table(frame).load().to_dict("list") == {"g": ["a", "b"], "x/min": [1, 5], "x/max": [3, 5]}
    cells = [{"type": "image"}, np.arange(2), pd.NA, pd.Timestamp("2020-01-02"), -math.inf, np.float32(0.5)]
    expected = [{"type": "image"}, [0, 1], None, "2020-01-02 00:00:00", -math.inf, 0.5]
    assert Table([cells]).load().iloc[0].tolist() == expected


def test_file_is_copied_when_it_is_made_and_a_large_one_only_when_asked():
    small = File(written("ck.pt", b"first"))
    os.truncate("ck.pt", 32 * 2**20 + 1)
    assert (small.read(), small.path) == (b"first", os.path.abspath("ck.pt"))
    assert (File("ck.pt").sha256, File("ck.pt").size) == (None, 32 * 2**20 + 1)
    assert File("ck.pt", copy=True).read() == Path("ck.pt").read_bytes()
    with pytest.raises(FileNotFoundError):
        File("gone.pt")


def test_folder_is_a_zip_that_does_not_depend_on_the_times_of_its_files():
    written("model/a.bin", b"12"), written("model/sub/b.bin", b"345")
    first = File("model")
    os.utime("model/a.bin", (0, 0))
    assert File("model") == first
    assert zipfile.ZipFile(io.BytesIO(first.load())).read("sub/b.bin") == b"345"
    assert File("model", copy=False).size == 5
    assert (File("model", copy=False).save("copy") / "a.bin").read_bytes() == b"12"


@pytest.mark.posix
def test_pipe_is_refused_and_not_waited_for():
    os.mkfifo("pipe")
    with pytest.raises(InvalidValueError, match="pipe or socket"):
        File("pipe")


def test_pil_image_figure_and_dataframe_need_no_wrapper_except_in_a_config(store, log):
    figure, frame, picture = Figure((2, 1), dpi=50), pd.DataFrame({"a": [1]}), PIL.Image.fromarray(PIXELS)
    figure.subplots().plot([1, 2])
    log("a", [{"figure": figure, "val": {"frame": frame}, "batch": [picture], "config": {"picture": picture}}])
    (found,) = store.results("a")
    assert found == {"figure": Image(figure), "val/frame": Table(frame), "batch": [Image(picture)]}
    assert found["figure"].load().size == (100, 50)
    assert isinstance(store.trial("a").config["picture"], str)


def test_bare_dataframe_past_the_limit_is_stored_as_text_with_the_reason(store, log):
    with pytest.warns(ResultStoreWarning, match="stored as its text. A table of 51,000,000 cells"):
        log("a", [{"frame": pd.DataFrame(np.zeros((10**6, 51), bool)), "x": 1}])
    assert "1000000 rows" in store.trial("a").last_result["frame"]


def test_result_with_too_many_bytes_is_refused_and_the_logger_goes_on(store, logger):
    large = File(written("large", bytes(values.MAX_ATTACHED // 64)))
    with logger() as log:
        with pytest.raises(LimitError, match="256 MiB"):
            log.on_result({"files": [large] * 65})
        log.on_result({"x": 1})
    assert list(store.results("a")) == [{"x": 1}]


def test_notebook_shows_each_kind_and_users_text_stays_text():
    class Page(HTMLParser):
        def __init__(self, value):
            super().__init__()
            self.tags, self.text = set(), ""
            self.feed(value._repr_html_())

        def handle_starttag(self, tag, attrs):
            self.tags.add(tag)

        def handle_data(self, data):
            self.text += data

    svg = written("a.svg", b"<svg><script>alert(1)</script></svg>")
    for value, tag in [
        (Image(PIXELS, MARKUP), "img"),
        (Image(svg, MARKUP), "img"),
        (Audio(TONE, 8000, MARKUP), "audio"),
        (Video(CLIP, caption=MARKUP), "img"),
        (Table([[MARKUP, Image(PIXELS, MARKUP)]], [MARKUP, "b"]), "img"),
        (File(svg, caption=MARKUP), "code"),
    ]:
        page = Page(value)
        assert (tag in page.tags, "script" in page.tags, MARKUP in page.text) == (True, False, True)
    assert Page(Histogram([1, 2, math.nan])).text == "2 values from 1 to 2, and 1 not finite"


def test_logging_numbers_and_naming_the_types_imports_no_array_image_or_system_library():
    script = """
        from resultstore import Audio, File, Histogram, Image, Table, Video
        with SQLLogger(console=True) as log:
            log.on_result({"x": 1, "table": Table([[1]])})
        sys.exit(" ".join({"numpy", "PIL", "pandas", "pynvml"} & set(sys.modules)) or 0)
    """
    assert run_python(script).stderr == ""
