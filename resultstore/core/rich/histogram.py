"""The distribution of an array's values."""

import json
import math
from collections.abc import Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any, SupportsIndex

from resultstore.core.attachments import Attachment
from resultstore.core.decoding import Bins
from resultstore.core.pickling import public
from resultstore.core.rich.inputs import numbers
from resultstore.errors import InvalidValueError, LimitError

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_BINS = 10_000

_AT_ONCE = 2**16  # Values that are copied and sorted together, so that memory stays flat.
_MAX_COUNT = 2**53


@public
class Histogram(Attachment):
    """Counts in equal bins from the lowest to the highest finite value. NaN and infinities are counted apart.

    Args:
        values: An array, tensor or list of numbers, of any shape.
        bins: How many bins, up to 10,000.

    Raises:
        InvalidValueError: The values are empty or no numbers, or `bins` is out of range.
    """

    def __init__(self, values: Any, bins: SupportsIndex = 64) -> None:
        if isinstance(bins, bool) or not isinstance(bins, Integral) or bins < 1:
            raise InvalidValueError(
                f"bins must be a whole number from 1, not {bins!r}. For edges of your own, use Histogram.from_counts."
            )
        _check_bins(int(bins))
        self._fill(_counted(numbers(values, "Histogram"), int(bins)))

    @classmethod
    def from_counts(cls, counts: Any, edges: Any) -> "Histogram":
        """Return a histogram of bins that are counted already, as by `numpy.histogram`.

        Args:
            counts: A count from 0 for each bin.
            edges: Finite and rising, one more than the counts. Others raise `InvalidValueError`.
        """
        import numpy as np

        counts, edges = numbers(counts, "counts").astype(float), numbers(edges, "edges").astype(float)
        if counts.ndim != 1 or edges.shape != (len(counts) + 1,):
            raise InvalidValueError(
                f"A histogram has one more edge than counts, not counts of shape {counts.shape} and edges of "
                f"shape {edges.shape}. The counts come first."
            )
        _check_bins(len(counts))
        if not (np.isfinite(edges).all() and (edges[1:] >= edges[:-1]).all()):
            raise InvalidValueError("A histogram's edges must be finite and in rising order.")
        if not ((counts >= 0) & (counts <= _MAX_COUNT)).all():
            raise InvalidValueError("A histogram's counts must be numbers from 0 to 2**53.")
        histogram = cls.__new__(cls)
        histogram._fill(Bins(counts.astype(np.int64) if (counts % 1 == 0).all() else counts, edges, 0))
        return histogram

    @classmethod
    def of_nothing(cls) -> "Histogram":
        """Return a histogram with no bins, as other tools log for an empty tensor."""
        import numpy as np

        histogram = cls.__new__(cls)
        histogram._fill(Bins(np.zeros(0), np.zeros(0), 0))
        return histogram

    def _fill(self, bins: Bins) -> None:
        content = {"edges": bins.edges.tolist(), "counts": bins.counts.tolist(), "not_finite": bins.not_finite}
        super().__init__("histogram", "application/json", json.dumps(content, separators=(",", ":")).encode())


def _check_bins(count: int) -> None:
    if count > MAX_BINS:
        raise LimitError(f"A histogram of {count:,} bins is past the limit of {MAX_BINS:,}. Use fewer.")


def _counted(values: "NDArray[Any]", bins: int) -> Bins:
    import numpy as np

    low, high = float(values.min()), float(values.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        low, high = math.inf, -math.inf
        for piece in _pieces(values):
            finite = piece[np.isfinite(piece)].astype(float)
            low, high = min(low, finite.min(initial=low)), max(high, finite.max(initial=high))
    if low > high:
        return Bins(np.zeros(0, np.int64), np.zeros(0), values.size)
    edges = _edges(low, high, bins)
    below = np.zeros(len(edges), np.int64)
    for piece in _pieces(values):
        # Sorted in its own type, which is quicker, and compared with the edges as doubles. NaN sorts last.
        ordered = np.sort(piece).astype(float, copy=False)
        below[:-1] += ordered.searchsorted(edges[:-1])
        below[-1] += ordered.searchsorted(edges[-1], "right")
    return Bins(np.diff(below), edges, values.size - int(below[-1] - below[0]))


def _edges(low: float, high: float, bins: int) -> "NDArray[Any]":
    """Fewer where doubles cannot tell that many apart."""
    import numpy as np

    if low == high:
        low, high = low - 0.5, high + 0.5
    # Quartered where the width of the range would overflow.
    scale = 4 if max(-low, high) > 1e307 else 1
    edges = np.linspace(low / scale, high / scale, bins + 1) * scale
    edges[0], edges[-1] = low, high
    distinct = np.unique(edges)
    return distinct if len(distinct) > 1 else edges[:2]


def _pieces(values: "NDArray[Any]") -> Iterator["NDArray[Any]"]:
    import numpy as np

    kind = np.float32 if values.dtype.itemsize < 4 else None
    flags: Any = ["external_loop", "buffered"]
    pieces: Any = np.nditer(values, flags, op_dtypes=kind, buffersize=_AT_ONCE)
    yield from pieces
