"""A line as the curves engine gives it, and what its notes say."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resultstore.core.wording import listed
from resultstore.storage.series import Floats, Indexes

STEP, TIME, CLOCK = "step", "time", "clock"  # The last two count seconds: since the trial started, and since 1970.
FORK, RESUME = "fork", "resume"
BANDS = {"std": "± one standard deviation", "ci": "its 95% confidence interval", "range": "the lowest to the highest"}
# By what a line counts. The page is given these too, and fills in the sum of the counts and the lines' names.
NOTES = {
    "diverged": "Diverged: {names}.",
    "not_finite": "A line breaks at NaN or an infinity: {count} in all.",
    "uneven": "Means that lack a seed for some or all of their length: {count}.",
    "unplaced": "Values not drawn, as their step has no {x}: {count}, of {names}.",
    "unmatched": "No step has all the keys of the expression: {names}.",
    "untimed": "Not drawn, as their logs hold no times: {names}.",
    "merged": "Values at the same {x} are averaged.",
    "winding": "As {x} does not only rise, points are joined in logged order.",
    "thinned": "Thinned; spikes kept.",
}


class Line(NamedTuple):
    """NaN and infinities stay where they were logged."""

    x: Floats
    y: Floats
    steps: Indexes | Floats
    notes: Counter[str]  # By the keys of `NOTES`.
    starts: Sequence[int] = ()  # The places at which an attempt went back, and the line starts anew.
    raw: Floats | None = None  # Behind a smoothed line, where a spike would otherwise vanish.
    low: Floats | None = None  # A mean's band, or the range of a trial's values at each x.
    high: Floats | None = None
    ends: Sequence[float] = ()  # In a mean, each x at which a seed ends early.
    marks: Sequence[tuple[float, str]] = ()  # Each x at which the trial was forked or resumed.
    origin: float | None = None  # Along a time: when the trial started, by the clock.

    @property
    def parts(self) -> dict[str, Floats]:
        """What is drawn at each x."""
        parts = {"y": self.y, "raw": self.raw, "low": self.low, "high": self.high}
        return {name: part for name, part in parts.items() if part is not None}

    def noting(self, kind: str) -> "Line":
        return self._replace(notes=Counter({**self.notes, kind: 1}))

    def pieces(self) -> Iterator[slice]:
        return itertools.starmap(slice, itertools.pairwise([0, *self.starts, len(self.x)]))

    def take(self, places: Indexes) -> "Line":
        starts = sorted(set(np.searchsorted(places, self.starts).tolist()) - {0, len(places)}) if self.starts else ()
        parts = {name: part[places] for name, part in self.parts.items()}
        return self._replace(x=self.x[places], steps=self.steps[places], starts=starts, **parts)  # type: ignore[arg-type]


def notes_on(lines: Sequence[tuple[str, Line]], x: str) -> Iterator[tuple[str, str]]:
    """For named lines, each kind of note that applies, and its text."""
    for kind, text in NOTES.items():
        if names := list(dict.fromkeys(name for name, line in lines if line.notes[kind])):
            count = sum(line.notes[kind] for _, line in lines)
            yield kind, text.format(count=f"{count:,}", names=listed(names, 2), x=x)
