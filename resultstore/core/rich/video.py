"""A moving picture, from frames or a file."""

import io
import itertools
import math
import os
import re
from typing import TYPE_CHECKING, Any

from resultstore.core.attachments import MAX_BYTES, Attachment
from resultstore.core.decoding import check_frames
from resultstore.core.pickling import public
from resultstore.core.rich import image
from resultstore.core.rich.inputs import caption_text, check_size, checked_rate, file_bytes, is_torch, numbers
from resultstore.errors import InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_STARTS = {
    "video/quicktime": rb"....(ftypqt|moov|wide|mdat)",
    "video/mp4": rb"....ftyp",
    "video/webm": rb"\x1a\x45\xdf\xa3",
    "video/ogg": rb"OggS",
    "video/x-msvideo": rb"RIFF....AVI ",
}
_ANIMATION = re.compile(rb"GIF8|RIFF....WEBP|\x89PNG", re.DOTALL)
# WebP joins equal frames into a longer one, so the file notes how many there were.
_FRAMES = b'<x:xmpmeta xmlns:x="adobe:ns:meta/" frames="%d"/>'


@public
class Video(Attachment):
    """A moving picture, stored as an animated WebP, or as a file's own bytes.

    Args:
        data: A path, or a THW, THWC or TCHW array with pixels as for `Image`. A batch of arrays is tiled.
        fps: An array's frames a second.
        caption: Text to show with it.

    Raises:
        InvalidValueError: The data is no video, or is past the limit of pixels or bytes.
    """

    def __init__(self, data: Any, fps: float = 4, caption: object = None) -> None:
        if isinstance(data, str | os.PathLike):
            path, content = file_bytes(data, "Video")
            media_type = media_type_of(content, f"The file {str(path)!r}")
        else:
            fps = checked_rate(fps, "fps", 0.01, 1000)
            from_torch = is_torch(data[0] if isinstance(data, list | tuple) and data else data)
            content, media_type = _webp(_frames(numbers(data, "Video"), from_torch), fps), "image/webp"
        super().__init__("video", media_type, content, caption_text(caption))


def media_type_of(content: bytes, what: str) -> str:
    if _ANIMATION.match(content):
        return image.media_type_of(content, what)
    for media_type, start in _STARTS.items():
        if re.match(start, content, re.DOTALL):
            return media_type
    raise InvalidValueError(f"{what} is none of MP4, WebM, MOV, AVI, Ogg, GIF and WebP. Log it as a File.")


def _frames(array: "NDArray[Any]", from_torch: bool) -> "NDArray[Any]":
    pixels = array[..., None] if array.ndim == 3 else None
    if array.ndim in (4, 5):
        pixels = image.channels_last(array, from_torch)
    if pixels is None:
        raise InvalidValueError(
            f"Video takes the shape THW, THWC or TCHW with 1, 3 or 4 channels, or a batch of them, not {array.shape}."
        )
    return tiled(pixels if pixels.ndim == 5 else pixels[None])


def tiled(batch: "NDArray[Any]") -> "NDArray[Any]":
    """Clips as NTHWC, side by side in one of THWC and eight bits."""
    import numpy as np

    count, length, height, width, channels = batch.shape
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    check_frames(length, columns * width, rows * height)
    batch = image.eight_bits(batch, "Video")
    if count == 1:
        return batch.reshape(batch.shape[1:])
    whole = np.zeros((length, rows * height, columns * width, channels), np.uint8)
    for number, clip in enumerate(batch):
        top, left = number // columns * height, number % columns * width
        whole[:, top : top + height, left : left + width] = clip
    return whole


def _webp(frames: "NDArray[Any]", fps: float) -> bytes:
    first, *rest = map(image.picture_of, frames)
    starts = [round(1000 * number / fps) for number in range(len(frames) + 1)]
    is_small = frames.nbytes <= MAX_BYTES // 2
    file = io.BytesIO()
    first.save(
        file,
        "WEBP",
        save_all=True,
        append_images=rest,
        duration=[end - start for start, end in itertools.pairwise(starts)],
        xmp=_FRAMES % len(frames),
        lossless=is_small,
        quality=0 if is_small else 80,  # Without loss, this is only how hard it tries.
        method=0,
    )
    check_size(file.tell(), "The video")
    return file.getvalue()
