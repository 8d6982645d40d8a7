"""Text and rich values as TensorBoard's summary values."""

import io
import itertools
import json
from collections.abc import Iterator
from typing import Any

from tensorboardX.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata
from tensorboardX.proto.tensor_pb2 import TensorProto
from tensorboardX.proto.tensor_shape_pb2 import TensorShapeProto

from resultstore.core import decoding
from resultstore.core.attachments import Attachment, attachments_in, load_rows
from resultstore.core.rich import audio, image
from resultstore.errors import InvalidValueError
from resultstore.loggers.files import encoded

TEXT_SUFFIX = "/text_summary"

_SHOWN_AS_THEY_ARE = ("image/png", "image/jpeg", "image/gif", image.SVG)
_TABLE_ROWS = 1000


def text_value(tag: str, text: str) -> Any:
    return _strings(tag, [text], [1])


def rich_values(tag: str, value: Any) -> Iterator[Any | Attachment]:
    """For each attachment in a value, its summary value, or itself where TensorBoard has no place for it."""
    for position, attachment in enumerate(attachments_in(value)):
        # TensorFlow 1 tags the images and sounds of a batch so.
        kind = "image" if attachment.kind == "video" else attachment.kind
        own_tag = tag if attachment is value else f"{tag}/{kind}/{position}"
        try:
            written = _value(own_tag, attachment)
        except (InvalidValueError, OSError):
            written = None
        yield attachment if written is None else written


def _value(tag: str, attachment: Attachment) -> Any:
    if attachment.kind == "histogram":
        content = json.loads(attachment.read())
        return Summary.Value(tag=tag, histo=_histogram(content["edges"], content["counts"]))
    if attachment.kind in ("image", "video") and attachment.media_type.startswith("image/"):
        return Summary.Value(tag=tag, image=_image(attachment))
    if attachment.kind == "audio" and attachment.media_type == audio.WAV:
        return Summary.Value(tag=tag, audio=_audio(attachment.read()))
    if attachment.kind == "table":
        columns, rows = load_rows(attachment.read())
        shown = [columns, *rows[:_TABLE_ROWS]]
        if len(rows) > _TABLE_ROWS:
            shown.append([f"{len(rows) - _TABLE_ROWS:,} more rows"] * len(columns))
        return _strings(tag, [str(cell) for row in shown for cell in row], [len(shown), len(columns)])
    return text_value(tag, attachment.load()) if attachment.kind == "text" else None


def _strings(tag: str, texts: list[str], shape: list[int]) -> Any:
    sizes = TensorShapeProto(dim=[TensorShapeProto.Dim(size=size) for size in shape])
    tensor = TensorProto(dtype="DT_STRING", string_val=map(encoded, texts), tensor_shape=sizes)
    metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
    return Summary.Value(tag=tag + TEXT_SUFFIX, metadata=metadata, tensor=tensor)


def _histogram(edges: list[float], counts: list[float]) -> Any:
    """TensorBoard keeps only each bin's right edge, so an empty bin goes first. The sums are from the bins' middles."""
    filled = [(low, high, count) for (low, high), count in zip(itertools.pairwise(edges), counts, strict=True) if count]
    middles = [(low / 2 + high / 2, count) for low, high, count in filled]
    return HistogramProto(
        min=filled[0][0] if filled else 0,
        max=filled[-1][1] if filled else 0,
        num=sum(counts),
        sum=sum(middle * count for middle, count in middles),
        sum_squares=sum(middle * middle * count for middle, count in middles),
        bucket_limit=edges,
        bucket=[0, *counts] if counts else [],
    )


def _image(attachment: Attachment) -> Any:
    data = attachment.read()
    if attachment.media_type == image.SVG:
        return Summary.Image(encoded_image_string=data)
    picture = decoding.open_image(data, "The image")
    if attachment.kind == "video" and attachment.media_type != "image/gif":
        data = _gif(picture)
    elif attachment.media_type not in _SHOWN_AS_THEY_ARE:
        data = image.Image(picture).read()
    bands = len(picture.getbands())
    return Summary.Image(height=picture.height, width=picture.width, colorspace=bands, encoded_image_string=data)


def _gif(animation: Any) -> bytes:
    from PIL import ImageSequence

    frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(animation)]
    lengths = [frame.info.get("duration") or 100 for frame in frames]
    file = io.BytesIO()
    duration = lengths if len(frames) > 1 else lengths[0]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)
    return file.getvalue()


def _audio(data: bytes) -> Any:
    written = Summary.Audio(encoded_audio_string=data, content_type=audio.WAV)
    if sound := decoding.load_sound(data):
        written.sample_rate, written.length_frames = sound.sample_rate, len(sound.samples)
        written.num_channels = 1 if sound.samples.ndim == 1 else sound.samples.shape[1]
    return written
