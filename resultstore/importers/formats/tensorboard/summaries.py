"""TensorBoard's histograms, images, audio and text, as TensorFlow 1 and PyTorch write them and as TensorFlow 2 does."""

import math
import re
import struct
from typing import Any

from resultstore.core.attachments import Attachment
from resultstore.core.rich import audio, image
from resultstore.core.rich.histogram import Histogram
from resultstore.core.rich.inputs import check_size
from resultstore.errors import InvalidValueError

PLUGINS = ("histograms", "images", "audio", "text")

_FLOATS = {1: ("f", "float_val"), 2: ("d", "double_val")}  # By TensorFlow's number for the type.
_ONE_OF_A_BATCH = re.compile(r"(.+)/(?:image|audio|histogram)/\d+", re.DOTALL)


def read(value: Any, plugin: str) -> Any:
    """Text, an attachment or a list of either. Raises `InvalidValueError` for what is damaged or past a limit."""
    match value.WhichOneof("value"), plugin:
        case "histo", _:
            held = value.histo
            return limited_histogram(list(held.bucket), list(held.bucket_limit), held.min, held.max)
        case "image", _:
            return _image(value.image.encoded_image_string)
        case "audio", _:
            return _audio(value.audio.encoded_audio_string, b"")
        case _, "histograms":
            return _histogram(value.tensor)
        case _, "images":
            return _unless_one(list(map(_image, value.tensor.string_val[2:])))  # After the width and the height.
        case _, "audio":
            held = value.tensor.string_val
            return _unless_one(list(map(_audio, held[::2], held[1::2])))
    return _text(value.tensor)


def batch_of(tag: str) -> str | None:
    """The key of the list that a tag such as `samples/image/0` is part of."""
    match = _ONE_OF_A_BATCH.fullmatch(tag)
    return match[1] if match else None


def _unless_one(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def _image(data: bytes) -> Attachment:
    check_size(len(data), "An image")
    is_svg = data.lstrip().startswith((b"<?xml", b"<svg"))
    media_type = image.SVG if is_svg else image.media_type_of(data, "An image")
    return Attachment("video" if media_type == "image/gif" else "image", media_type, data)


def _audio(data: bytes, label: bytes) -> Attachment:
    check_size(len(data), "A sound")
    return Attachment("audio", audio.media_type_of(data, "A sound"), data, label.decode(errors="replace") or None)


def _text(tensor: Any) -> Any:
    texts = [text.decode(errors="replace") for text in tensor.string_val]
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    if len(shape) == 2 and math.prod(shape) == len(texts) > 1 and shape[1] > 0:
        return [texts[start : start + shape[1]] for start in range(0, len(texts), shape[1])]
    return _unless_one(texts)


def limited_histogram(counts: list[float], limits: list[float], low: float, high: float) -> Attachment:
    """The outer limits may be the largest floats, so they are clipped to `low` and `high`, as TensorBoard does."""
    if len(counts) != len(limits):
        raise InvalidValueError("A histogram has more or fewer limits than counts.")
    if not (filled := [index for index, count in enumerate(counts) if count]):
        return Histogram.of_nothing()
    inner = limits[filled[0] : filled[-1]]
    edges = [min([low, *inner[:1]]), *inner, max([high, *inner[-1:]])]
    return Histogram.from_counts(counts[filled[0] : filled[-1] + 1], edges)


def _histogram(tensor: Any) -> Attachment:
    """A row of left edge, right edge and count for each bin."""
    code, field = _FLOATS.get(tensor.dtype, ("d", "double_val"))
    size = struct.calcsize(code)
    numbers = list(getattr(tensor, field)) or list(
        struct.unpack_from(f"<{len(tensor.tensor_content) // size}{code}", tensor.tensor_content)
    )
    if len(numbers) % 3:
        raise InvalidValueError("A histogram does not have three numbers for each bin.")
    if not numbers:
        return Histogram.of_nothing()
    return Histogram.from_counts(numbers[2::3], [*numbers[::3], numbers[-2]])
