"""Take in the arrays and files that rich values are made of, within the limits of size."""

import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resultstore.core.attachments import MAX_BYTES
from resultstore.errors import InvalidTypeError, InvalidValueError, LimitError

if TYPE_CHECKING:
    from numpy.typing import NDArray


class NoFileError(InvalidValueError, FileNotFoundError):
    """The file that a rich value is to be made of is not there."""


def numbers(data: Any, what: str) -> "NDArray[Any]":
    """An array, tensor or nested list as a NumPy array of real numbers. It may share the caller's memory."""
    import numpy as np

    try:
        array = np.asarray(_from_torch(data) if is_torch(data) else _on_host(data))
        if array.dtype.name.startswith(("bfloat", "float8")):
            array = array.astype(np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidTypeError(f"{what} cannot read this {type(data).__name__} as an array: {error}") from None
    if array.dtype.kind not in "biuf":
        held = f"{type(data).__name__} of {array.dtype}" if array.ndim else type(data).__name__
        raise InvalidTypeError(f"{what} takes an array or tensor of real numbers, not {held}.")
    if not array.size:
        raise InvalidValueError(f"{what} was given an empty array, of shape {array.shape}.")
    return array


def is_torch(data: object) -> bool:
    return hasattr(data, "detach") and hasattr(data, "is_floating_point")


def finite_range(array: "NDArray[Any]", what: str) -> tuple[float, float]:
    low, high = float(array.min()), float(array.max())
    if not -float("inf") < low <= high < float("inf"):
        raise InvalidValueError(f"{what} was given NaN or infinite values. Replace them, as with nan_to_num.")
    return low, high


def existing(path: object, what: str) -> tuple[Path, os.stat_result]:
    """A file's or folder's absolute path and status."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"{what} takes a path, not {type(path).__name__}.")
    whole = Path(os.path.abspath(os.path.expanduser(path)))
    try:
        status = os.stat(whole if os.fspath(path) else "")
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise NoFileError(f"{what} found no file at {str(whole) if path else ''!r}. Save it first.") from None
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise InvalidValueError(f"{what} takes an ordinary file, and {str(whole)!r} is a device, pipe or socket.")
    return whole, status


def file_bytes(path: object, what: str) -> tuple[Path, bytes]:
    whole, status = existing(path, what)
    if stat.S_ISDIR(status.st_mode):
        raise InvalidValueError(f"{what} takes a file, and {str(whole)!r} is a folder. File takes those.")
    check_size(status.st_size, f"The file {str(whole)!r}")
    with open(whole, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    check_size(len(data), f"The file {str(whole)!r}")
    return whole, data


def check_size(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise LimitError(
            f"{what} takes {size:,} bytes, past the limit of {MAX_BYTES >> 20} MiB. "
            "Make it smaller, or keep it in a file and log File(path, copy=True)."
        )


def checked_rate(rate: Any, name: str, lowest: float, highest: float) -> float:
    if isinstance(rate, str | bool) or not hasattr(rate, "__float__") or not lowest <= rate <= highest:
        raise InvalidValueError(f"{name} must be a number from {lowest:,} to {highest:,}, not {rate!r}.")
    return float(rate)


def caption_text(caption: object) -> str | None:
    """A label is often a number, or a tensor of one."""
    if caption is None:
        return None
    item = getattr(caption, "item", None) if getattr(caption, "shape", None) == () else None
    return str.__str__(str(item() if item else caption))


def _from_torch(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    tensor = tensor.to_dense() if "sparse" in str(tensor.layout) else tensor
    # NumPy has no bfloat16 or float8.
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def _on_host(data: Any) -> Any:
    if isinstance(data, list | tuple) and data and is_torch(data[0]):
        return [_from_torch(item) for item in data]
    return data.get() if hasattr(data, "__cuda_array_interface__") and hasattr(data, "get") else data
