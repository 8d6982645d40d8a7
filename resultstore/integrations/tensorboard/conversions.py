"""Rich values from the arguments of a writer's methods, laid out as TensorBoard shows them."""

import io
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from resultstore.core.attachments import Attachment
from resultstore.core.decoding import check_pixels
from resultstore.core.rich.audio import Audio
from resultstore.core.rich.histogram import Histogram
from resultstore.core.rich.image import Image, picture_of
from resultstore.core.rich.inputs import check_size, numbers
from resultstore.core.rich.table import MAX_CELLS, Table
from resultstore.core.rich.video import Video
from resultstore.errors import InvalidValueError, LimitError
from resultstore.importers.formats.tensorboard.summaries import limited_histogram

_GRID_COLUMNS = 8
_BINS = 64
_MOST_THRESHOLDS = 127
_PR_COLUMNS = ("true_positives", "false_positives", "true_negatives", "false_negatives", "precision", "recall")


def image(data: Any, layout: str) -> Attachment:
    return Image(_picture(data, layout))


def image_with_boxes(data: Any, boxes: Any, layout: str, labels: Any, rescale: float) -> Attachment:
    from PIL import ImageDraw

    picture = _picture(data, layout)
    corners = numbers(boxes, "box_tensor").reshape(-1, np.shape(boxes)[-1])[:, :4].tolist() if len(boxes) else []
    labels = [labels] if isinstance(labels, str) else labels
    pen = ImageDraw.Draw(picture)
    for index, (left, top, right, bottom) in enumerate(corners):
        pen.line([(left, top), (left, bottom), (right, bottom), (right, top), (left, top)], "red", 2)
        if labels is not None and len(labels) == len(corners):
            pen.rectangle(pen.textbbox((left, bottom), str(labels[index]), anchor="ld"), "red")
            pen.text((left, bottom), str(labels[index]), "black", anchor="ld")
    return Image(picture.resize((max(int(picture.width * rescale), 1), max(int(picture.height * rescale), 1))))


def figure_pixels(figure: Any, close: bool) -> NDArray[Any]:
    """A Matplotlib figure as CHW."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.array(canvas.buffer_rgba())[..., :3].transpose(2, 0, 1)
    if close and (pyplot := sys.modules.get("matplotlib.pyplot")):
        pyplot.close(figure)
    return pixels


def video(data: Any, fps: float, layout: str) -> Attachment:
    return Video(_eight_bits(_arranged(numbers(data, "add_video"), layout, "NTHWC")), fps)


def audio(data: Any, sample_rate: float) -> Attachment:
    return Audio(np.atleast_1d(numbers(data, "add_audio").squeeze()).astype(float).clip(-1, 1), sample_rate)


def histogram(data: Any, bins: Any, max_bins: int | None) -> Attachment:
    if bins is None or (isinstance(bins, str) and bins == "tensorflow"):
        bins = _BINS
    if isinstance(bins, int | np.integer):
        return Histogram(data, min(int(bins), max_bins or int(bins)))
    array = numbers(data, "add_histogram").astype(float)
    finite = array[np.isfinite(array)]
    counts, edges = np.histogram(finite, bins)
    starts = np.arange(0, len(counts), -(-len(counts) // (max_bins or len(counts))))
    low, high = max(finite.min(initial=edges[-1]), edges[0]), min(finite.max(initial=edges[0]), edges[-1])
    return raw_histogram(np.add.reduceat(counts, starts), [*edges[starts[1:]], edges[-1]], low, high)


def raw_histogram(counts: Any, limits: Any, low: Any, high: Any) -> Attachment:
    return limited_histogram(list(map(float, counts)), list(map(float, limits)), float(low), float(high))


def pr_curve(labels: Any, predictions: Any, thresholds: int, weights: Any) -> Attachment:
    """A prediction counts as positive at each of the evenly spaced thresholds that it reaches."""
    truth, scores = numbers(labels, "labels").astype(float), numbers(predictions, "predictions")
    if truth.size != scores.size:
        raise InvalidValueError(f"add_pr_curve was given {truth.size:,} labels for {scores.size:,} predictions.")
    count = min(thresholds, _MOST_THRESHOLDS)
    places = np.floor(scores.reshape(truth.shape) * (count - 1))
    scale = 1 if weights is None else numbers(weights, "weights")
    hits, false_hits = (
        np.histogram(places, np.arange(count + 1), weights=share * scale)[0][::-1].cumsum()[::-1]
        for share in (truth, 1 - truth)
    )
    precision, recall = hits / np.maximum(hits + false_hits, 1e-7), hits / max(hits[0], 1e-7)
    return pr_table(hits, false_hits, false_hits[0] - false_hits, hits[0] - hits, precision, recall)


def pr_table(*columns: Any) -> Attachment:
    named = {name: numbers(column, name) for name, column in zip(_PR_COLUMNS, columns, strict=True)}
    return Table({"threshold": np.linspace(0, 1, len(named["recall"])), **named})


def embedding(data: Any, metadata: Any, images: Any, header: Any) -> Attachment:
    """A row for each point: its labels, its image and its coordinates."""
    points = numbers(data, "add_embedding")
    if points.ndim != 2:
        raise InvalidValueError(f"add_embedding takes a row for each point, not the shape {points.shape}.")
    if points.size > MAX_CELLS:
        raise LimitError(f"Its {points.size:,} coordinates pass a table's limit of {MAX_CELLS:,}. Log fewer points.")
    columns: dict[Any, Any] = {}
    if metadata is not None:
        columns = dict(zip(header, zip(*metadata, strict=False), strict=False)) if header else {"label": metadata}
    if images is not None:
        columns["image"] = [image(one, "CHW") for one in images]
    return Table(columns | {f"x{axis}": column for axis, column in enumerate(points.T)})


def arrays(name: str, **named: Any) -> Attachment:
    """A file that `numpy.load` reads."""
    given: dict[str, Any] = {key: numbers(data, key) for key, data in named.items() if data is not None}
    check_size(sum(array.nbytes for array in given.values()), f"The {name}")
    file = io.BytesIO()
    np.savez(file, **given)
    return Attachment("file", "application/octet-stream", file.getvalue(), f"{name}.npz")


def _picture(data: Any, layout: str) -> Any:
    """A batch is a grid, and grey is RGB."""
    batch = _eight_bits(_arranged(numbers(data, "add_image"), layout, "NHWC"))
    count, height, width, channels = batch.shape
    if channels not in (1, 3, 4):
        raise InvalidValueError(f"As {layout!r}, it has {channels} channels, not 1, 3 or 4. Check dataformats.")
    columns = min(count, _GRID_COLUMNS)
    rows = -(-count // columns)
    check_pixels(columns * width, rows * height, "The image")
    cells = np.zeros((rows * columns, height, width, max(channels, 3)), np.uint8)
    cells[:count] = batch
    grid = cells.reshape(rows, columns, height, width, -1).swapaxes(1, 2)
    return picture_of(grid.reshape(rows * height, columns * width, -1))


def _arranged(array: NDArray[Any], layout: str, wanted: str) -> NDArray[Any]:
    """With its axes in the wanted order, and one of length 1 for each that it lacks."""
    layout = layout.upper()
    if not len(layout) == len(set(layout) & set(wanted)) == array.ndim or not {"H", "W"} <= set(layout):
        raise InvalidValueError(f"Its shape {array.shape} is not {layout!r}. Name its axes in dataformats.")
    whole = layout + "".join(axis for axis in wanted if axis not in layout)
    return array.reshape(array.shape + (1,) * (len(wanted) - array.ndim)).transpose(list(map(whole.index, wanted)))


def _eight_bits(array: NDArray[Any]) -> NDArray[Any]:
    """Values go from 0 to 1, and are clipped to that, as in PyTorch, unless they are plainly bytes."""
    if array.dtype == np.uint8:
        return array
    if array.size and array.min() >= 0 and array.max() < 256 and (array > 2).sum() > ((array > 0) & (array <= 2)).sum():
        return array.round().clip(0, 255).astype(np.uint8)
    pixels: NDArray[Any] = (np.nan_to_num(array.astype(np.float32)).clip(0, 1) * 255).astype(np.uint8)
    return pixels
