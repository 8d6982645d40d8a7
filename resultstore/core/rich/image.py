"""A picture, from pixels, a PIL image, a Matplotlib figure or a file."""

import io
import os
from typing import TYPE_CHECKING, Any

from resultstore.core.attachments import Attachment
from resultstore.core.containers import is_a
from resultstore.core.decoding import check_pixels, open_image
from resultstore.core.pickling import public
from resultstore.core.rich.inputs import caption_text, check_size, file_bytes, finite_range, is_torch, numbers
from resultstore.errors import InvalidValueError

if TYPE_CHECKING:
    import PIL.Image
    from numpy.typing import NDArray

SVG = "image/svg+xml"

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_CHANNELS = (1, 3, 4)
_SPECKS = 0.1  # For each pixel within the range, so many may be far above it.
_OVERSHOOT = 0.05  # Resampling leaves a picture slightly outside its range.


@public
class Image(Attachment):
    """A picture, stored as a PNG, or as a file's own bytes.

    Args:
        data: A path, a PIL image, a Matplotlib figure, or an HW, HWC or CHW array, from 0 to 255 or from 0.0 to 1.0.
        caption: Text to show with it.

    Raises:
        InvalidValueError: The data is no picture, or is past the limit of pixels or bytes.
    """

    def __init__(self, data: Any, caption: object = None) -> None:
        media_type = "image/png"
        if isinstance(data, str | os.PathLike):
            path, content = file_bytes(data, "Image")
            is_svg = path.suffix.lower() == ".svg" and b"<svg" in content
            media_type = SVG if is_svg else media_type_of(content, f"The file {str(path)!r}")
        elif is_picture(data):
            content = _png_of_picture(data)
        elif is_figure(data):
            content = _png_of_figure(data)
        else:
            content = _png_of_array(numbers(data, "Image"), is_torch(data))
        check_size(len(content), "The image")
        super().__init__("image", media_type, content, caption_text(caption))


def is_picture(value: object) -> bool:
    return is_a(value, "PIL.Image", "Image")


def is_figure(value: object) -> bool:
    return is_a(value, "matplotlib.figure", "Figure")


def media_type_of(content: bytes, what: str) -> str:
    """By what the bytes are, whatever their file is called. No pixel is decoded."""
    picture = open_image(content, what)
    try:
        picture.verify()
    except (OSError, SyntaxError, ValueError, IndexError):
        raise InvalidValueError(f"{what} is damaged or cut off. Save it again.") from None
    return "image/jpeg" if picture.format == "MPO" else f"image/{str(picture.format).lower()}"


def channels_last(array: "NDArray[Any]", from_torch: bool) -> "NDArray[Any] | None":
    """Of an array that ends in HWC or CHW. Where it could be either, PyTorch means CHW and the rest HWC."""
    import numpy as np

    first, last = array.shape[-3] in _CHANNELS, array.shape[-1] in _CHANNELS
    if first and (from_torch or not last):
        return np.moveaxis(array, -3, -1)
    return array if last else None


def eight_bits(array: "NDArray[Any]", what: str) -> "NDArray[Any]":
    import numpy as np

    if array.dtype == np.uint8:
        return array
    low, high = finite_range(array, what)
    is_float = array.dtype.kind == "f"
    if array.dtype.kind == "b" or (is_float and low >= -_OVERSHOOT and (high <= 1 + _OVERSHOOT or _has_specks(array))):
        scale = 255
    # Fractions up to 2 are a picture of 0 to 1 that has gone over, and would come out black.
    elif low >= 0 and high < 255.5 and not (is_float and high <= 2 and (array % 1).any()):
        scale = 1
    else:
        raise InvalidValueError(
            f"{what} takes values from 0 to 255, or floats from 0 to 1, and these go from {low:g} to {high:g}. "
            "Undo the normalisation, or clip them."
        )
    scaled = np.multiply(array, scale, dtype=np.float32)
    scaled += 0.5
    pixels: NDArray[Any] = scaled.clip(0, 255, out=scaled).astype(np.uint8)
    return pixels


def _has_specks(array: "NDArray[Any]") -> bool:
    """Whether it is a picture of 0 to 1 but for a few pixels, which would turn all the others black."""
    return bool((array > 1 + _OVERSHOOT).sum() <= _SPECKS * ((array > 0) & (array < 1)).sum())


def picture_of(pixels: "NDArray[Any]") -> "PIL.Image.Image":
    import PIL.Image

    return PIL.Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _png_of_array(array: "NDArray[Any]", from_torch: bool) -> bytes:
    pixels = array[..., None] if array.ndim == 2 else channels_last(array, from_torch) if array.ndim == 3 else None
    if pixels is None:
        hint = " For a batch, log a list of images." if array.ndim > 2 else ""
        raise InvalidValueError(
            f"Image takes the shape HW, HWC or CHW with 1, 3 or 4 channels, not {array.shape}.{hint}"
        )
    check_pixels(pixels.shape[1], pixels.shape[0], "The image")
    return _png(picture_of(eight_bits(pixels, "Image")))


def _png_of_picture(picture: "PIL.Image.Image") -> bytes:
    check_pixels(*picture.size, "The image")
    try:
        if picture.mode in ("F", "I"):
            return _png_of_array(numbers(picture, "Image"), from_torch=False)
        if picture.mode not in _PNG_MODES:
            picture = picture.convert("RGBA" if picture.mode in ("PA", "RGBa") else "RGB")
        return _png(picture)
    except OSError as error:
        raise InvalidValueError(f"The PIL image cannot be read: {error}") from None


def _png_of_figure(figure: Any) -> bytes:
    width, height = figure.get_size_inches() * figure.dpi
    check_pixels(int(width), int(height), "The figure")
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi="figure", metadata={"Software": None})
    return file.getvalue()


def _png(picture: "PIL.Image.Image") -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1)  # Training waits for this, and the higher levels save little.
    return file.getvalue()
