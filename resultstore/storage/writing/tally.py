"""The running summary of one key in one trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from resultstore.core.cells import NUMERIC, Cell, escape


@dataclass(slots=True)
class Tally:
    """The columns of a summary row. NaN is skipped, except as the last value."""

    has_numbers: bool = False
    count: int = 0
    total: float = 0.0
    residue: float = 0.0
    min: float | None = None
    min_step: int | None = None
    max: float | None = None
    max_step: int | None = None
    last_attempt: int = -1
    last_step: int = 0
    last: Cell = Cell(None, None, "none")  # noqa: RUF009

    @classmethod
    def of_row(cls, row: Any) -> "Tally":
        _, _, has_numbers, count, total, residue, _, *extremes_and_place, value, text, type, exact = row
        total = math.nan if total is None else total
        return cls(has_numbers, count, total, residue, *extremes_and_place, Cell(value, text, type, exact))  # type: ignore[call-arg]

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
        # Carrying the residue makes the mean the same however the numbers were split into batches.
        parts = [*numbers, self.total, self.residue]
        try:
            self.total = math.fsum(parts)
            parts.append(-self.total)
            self.residue = math.fsum(parts) if math.isfinite(self.total) else 0.0
        except (OverflowError, ValueError):
            self.total, self.residue = sum(parts), 0.0

    def take_back(self, numbers: Sequence[float]) -> None:
        """Out of the count and a finite total. The extremes stay."""
        self.count -= len(numbers)
        parts = [self.total, self.residue, *(-number for number in numbers)] if self.count else []
        self.total = math.fsum(parts)
        self.residue = math.fsum([*parts, -self.total])

    def offer_last(self, attempt: int, step: int, cell: Cell) -> None:
        """Offer values in logged order: the latest attempt's highest step wins, and of equal steps the later."""
        if (attempt, step) >= (self.last_attempt, self.last_step):
            self.last_attempt, self.last_step, self.last = attempt, step, cell

    def add_value(self, attempt: int, step: int, cell: Cell) -> None:
        self.offer_last(attempt, step, cell)
        self.has_numbers |= bool(cell.kind & NUMERIC)
        if cell.value is not None:
            self.add_numbers([cell.value], [step])
