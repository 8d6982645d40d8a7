"""Decode a rich value's stored bytes into an image, samples, frames or bins, within the limits on pixels."""

import io
import json
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from resultstore.errors import InvalidValueError, LimitError

if TYPE_CHECKING:
    import PIL.Image
    from numpy.typing import NDArray

MAX_PIXELS = 8192 * 8192
_MAX_VIDEO_PIXELS = 2**29  # In all frames together.
_MAX_VIDEO_SIDE = 16_383  # WebP's own limit.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")


class Sound(NamedTuple):
    """What `load()` gives for a WAV: floats from -1 to 1, with a column for each channel if there are several."""

    samples: "NDArray[Any]"
    sample_rate: int


class Bins(NamedTuple):
    """What `load()` gives for a histogram. `counts` and `edges` are as `numpy.histogram` returns them."""

    counts: "NDArray[Any]"
    edges: "NDArray[Any]"
    not_finite: int


def decode(kind: str, media_type: str, data: bytes) -> Any:
    """Any kind but a table. A format that nothing here decodes comes back as its bytes."""
    match kind:
        case "image" if not media_type.startswith("image/svg"):
            return open_image(data, "The image")
        case "audio":
            return load_sound(data) or data
        case "video" if media_type.startswith("image/"):
            return _load_frames(data)
        case "histogram":
            return _load_bins(data)
        case "text":
            return data.decode(errors="replace")
    return data


def open_image(content: bytes, what: str) -> "PIL.Image.Image":
    """Reads only the header. `what` names the image in errors."""
    import PIL.Image

    try:
        picture = PIL.Image.open(io.BytesIO(content), formats=_FORMATS)
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise LimitError(f"{what} claims more than the limit of {MAX_PIXELS:,} pixels. Log it as a File.") from None
    except (OSError, ValueError):
        raise InvalidValueError(f"{what} is damaged, or none of {', '.join(_FORMATS)}. Log it as a File.") from None
    check_pixels(*picture.size, what)
    return picture


def check_pixels(width: int, height: int, what: str) -> None:
    if width * height > MAX_PIXELS:
        raise LimitError(f"{what} has {width:,} by {height:,} pixels, past the limit of {MAX_PIXELS:,}. Shrink it.")
    if not width * height:
        raise InvalidValueError(f"{what} is empty: it has {width} by {height} pixels.")


def check_frames(count: int, width: int, height: int) -> None:
    if count * width * height > _MAX_VIDEO_PIXELS or max(width, height) > _MAX_VIDEO_SIDE:
        raise LimitError(
            f"A video of {count:,} frames of {width:,} by {height:,} is past the limit of {_MAX_VIDEO_PIXELS:,} "
            f"pixels in all, or {_MAX_VIDEO_SIDE:,} a side. Log fewer or smaller frames."
        )


def load_sound(data: bytes) -> Sound | None:
    """None unless the data is a WAV of integer samples."""
    import wave

    import numpy as np

    try:
        with wave.open(io.BytesIO(data)) as file:
            channels, width, rate, frames = file.getparams()[:4]
            raw = file.readframes(frames)
    except (wave.Error, EOFError):
        return None
    if width > 4:
        return None
    parts = np.frombuffer(raw, np.uint8, len(raw) - len(raw) % (width * channels)).reshape(-1, width)
    wide = np.zeros((len(parts), 4), np.uint8)
    wide[:, 4 - width :] = parts ^ 0x80 if width == 1 else parts  # Only 8-bit samples are unsigned.
    samples = (wide.view("<i4") / 2**31).astype(np.float32).reshape(-1, channels)
    return Sound(samples[:, 0] if channels == 1 else samples, rate)


def _load_frames(data: bytes) -> "NDArray[Any]":
    """An animated image's frames as THWC."""
    import numpy as np
    from PIL import ImageSequence

    picture = open_image(data, "The video")
    noted = re.search(rb' frames="(\d{1,9})"', picture.info.get("xmp", b""))
    count = int(noted[1]) if noted else 0
    check_frames(max(count, getattr(picture, "n_frames", 1)), *picture.size)
    frames, lengths = [], []
    for frame in ImageSequence.Iterator(picture):
        frames.append(np.asarray(frame.convert("RGBA")))
        lengths.append(frame.info.get("duration") or 1)
    whole = np.stack(frames)
    if count:
        ends = np.rint(np.cumsum(lengths) * count / sum(lengths)).astype(int)
        whole = whole.repeat(np.diff(ends, prepend=0), axis=0)
    return whole[..., :3] if whole[..., 3].min() == 255 else whole


def _load_bins(data: bytes) -> Bins:
    import numpy as np

    content = json.loads(data)
    return Bins(np.array(content["counts"]), np.array(content["edges"], float), content["not_finite"])
