"""A sound, from samples or a file."""

import io
import os
import re
from typing import TYPE_CHECKING, Any

from resultstore.core.attachments import Attachment
from resultstore.core.pickling import public
from resultstore.core.rich.inputs import caption_text, check_size, checked_rate, file_bytes, finite_range, numbers
from resultstore.errors import InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import NDArray

WAV = "audio/wav"

_MAX_CHANNELS = 8
_STARTS = {
    WAV: rb"RIFF....WAVE",
    "audio/flac": rb"fLaC",
    "audio/ogg": rb"OggS",
    "audio/mp4": rb"....ftyp",
    "audio/aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "audio/mpeg": rb"ID3|\xff[\xe0-\xff]",
}


@public
class Audio(Attachment):
    """A sound, stored as a 16-bit WAV, or as a file's own bytes.

    Args:
        data: A path, or an array of samples in up to 8 channels. Floats go from -1 to 1; louder ones are scaled down.
        sample_rate: Samples a second. An array needs it.
        caption: Text to show with it.

    Raises:
        InvalidValueError: The data is no sound or is over 32 MiB, or an array has no rate.
    """

    def __init__(self, data: Any, sample_rate: float | None = None, caption: object = None) -> None:
        if isinstance(data, str | os.PathLike):
            path, content = file_bytes(data, "Audio")
            media_type = media_type_of(content, f"The file {str(path)!r}")
        else:
            rate = round(checked_rate(sample_rate, "An array's sample_rate", 1, 1_000_000))
            content, media_type = _wav(_by_channel(numbers(data, "Audio")), rate), WAV
        super().__init__("audio", media_type, content, caption_text(caption))


def media_type_of(content: bytes, what: str) -> str:
    for media_type, start in _STARTS.items():
        if re.match(start, content, re.DOTALL):
            return media_type
    raise InvalidValueError(f"{what} is none of WAV, FLAC, Ogg, M4A, AAC and MP3. Log it as a File.")


def _by_channel(array: "NDArray[Any]") -> "NDArray[Any]":
    """A column for each channel. Of two axes, the shorter is the channels."""
    if array.ndim == 1:
        return array[:, None]
    if array.ndim != 2 or min(array.shape) > _MAX_CHANNELS:
        raise InvalidValueError(
            f"Audio takes one axis of samples, and may have one of up to {_MAX_CHANNELS} channels, "
            f"not the shape {array.shape}. For a batch, log a list."
        )
    return array if array.shape[1] <= array.shape[0] else array.T


def _wav(samples: "NDArray[Any]", rate: int) -> bytes:
    import wave

    import numpy as np

    check_size(44 + 2 * samples.size, "The sound")
    low, high = finite_range(samples, "Audio")
    if samples.dtype.kind == "f":
        samples = np.rint(samples.astype(float) / max(1, -low, high) * 2**15).clip(max=2**15 - 1)
    elif samples.dtype == np.uint8:
        samples = (samples.astype(np.int16) - 128) * 256
    elif low < -(2**15) or high >= 2**15:
        if samples.dtype != np.int32:
            raise InvalidValueError(
                f"Audio takes floats from -1 to 1, or samples of 8, 16 or 32 bits, and these {samples.dtype} "
                f"go from {low:g} to {high:g}. Divide them by their full scale."
            )
        samples = samples >> 16
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((samples.shape[1], 2, rate, len(samples), "NONE", ""))
        file.writeframes(samples.astype(np.int16).tobytes())
    return content.getvalue()
