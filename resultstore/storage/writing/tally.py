"""The running summary of one key in one trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from resultstore.core.cells import NUMERIC, Cell, escape

_ROUNDING = 2.0**-53  # The relative error of one operation on floats.
_TOLERANCE = 2.0**-46  # The relative error that a total may have.


@dataclass(slots=True)
class Tally:
    """The columns of a summary row. NaN is skipped, except as the last value."""

    has_numbers: bool = False
    count: int = 0
    total: float = 0.0
    residue: float = 0.0  # What rounding took from `total`.
    min: float | None = None
    min_step: int | None = None
    max: float | None = None
    max_step: int | None = None
    last_attempt: int = -1  # The generation of the last value.
    last_step: int = 0
    last: Cell = Cell(None, None, "none")  # noqa: RUF009
    error: float = 0.0  # Not stored: how far `total + residue` may be from the exact sum.
    last_number: int = 0  # Not stored: the number of the attempt that logged the last value, where that matters.

    @classmethod
    def of_row(cls, row: Any) -> "Tally":
        _, _, has_numbers, count, total, residue, _, *extremes_and_place, value, text, type, exact = row
        tally = cls(has_numbers, count, math.nan if total is None else total, residue, *extremes_and_place)
        tally.last = Cell(value, text, type, exact)
        tally.estimate_error()
        return tally

    @property
    def magnitude(self) -> float:
        """The largest absolute value."""
        return max(abs(self.min or 0.0), abs(self.max or 0.0))

    @property
    def total_is_unreliable(self) -> bool:
        """Whether the values have cancelled so far that earlier rounding, or an overflow, shows in the total."""
        if math.isfinite(self.total):
            return self.error > _TOLERANCE * abs(self.total)
        return math.isfinite(self.magnitude) and (self.min or 0) < 0 < (self.max or 0)

    def estimate_error(self) -> None:
        """For a total and residue that were summed elsewhere, with twice a float's precision."""
        self.error = (8 * self.count * _ROUNDING) ** 2 * self.magnitude

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count and self.total == self.total else None

    def as_row(self, trial_id: int, position: int) -> tuple[Any, ...]:
        value, text, type, exact = self.last
        total = self.total if self.total == self.total else None
        return (
            *(trial_id, position, self.has_numbers, self.count, total, self.residue, self.mean),
            *(self.min, self.min_step, self.max, self.max_step, self.last_attempt, self.last_step),
            *(value, text and escape(text), type, exact),
        )

    def add_numbers(self, numbers: Sequence[float], steps: Sequence[int]) -> None:
        """Take in numbers, none of them NaN, in logged order. Of equal extremes, the first stays."""
        if not numbers:
            return
        self.count += len(numbers)
        low, high = min(numbers), max(numbers)
        if self.min is None or low < self.min:
            self.min, self.min_step = float(low), steps[numbers.index(low)]
        if self.max is None or high > self.max:
            self.max, self.max_step = float(high), steps[numbers.index(high)]
        self._add_to_total(numbers)

    def remove_numbers(self, numbers: Sequence[float]) -> None:
        """Take numbers out of the count and the total. The extremes stay."""
        self.count -= len(numbers)
        self._add_to_total([-number for number in numbers])

    def _add_to_total(self, numbers: Sequence[float]) -> None:
        # Carrying the residue makes the mean the same however the numbers were split into batches.
        parts = [*numbers, self.total, self.residue]
        try:
            self.total = math.fsum(parts)
            parts.append(-self.total)
            self.residue = math.fsum(parts) if math.isfinite(self.total) else 0.0
            self.error += abs(self.residue) * _ROUNDING
        except (OverflowError, ValueError):
            self.total, self.residue, self.error = sum(parts), 0.0, math.inf

    def offer_last(self, generation: int, step: int, attempt: int, cell: Cell) -> None:
        """Offer values in logged order. Of equals in these three, the later wins."""
        if (generation, step, attempt) >= (self.last_attempt, self.last_step, self.last_number):
            self.last_attempt, self.last_step, self.last_number, self.last = generation, step, attempt, cell

    def add_value(self, generation: int, step: int, attempt: int, cell: Cell) -> None:
        self.offer_last(generation, step, attempt, cell)
        self.has_numbers |= bool(cell.kind & NUMERIC)
        if cell.value is not None:
            self.add_numbers([cell.value], [step])
