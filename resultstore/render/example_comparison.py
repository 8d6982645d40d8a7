"""`ExampleComparison`: what `Store.compare_examples` returns."""

import html
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pandas as pd

from resultstore.core.pickling import public
from resultstore.core.text import printable
from resultstore.query.trials import Columns
from resultstore.render import frames
from resultstore.scoring.examples.two_tables import Outcome, verdict


@public
class ExampleComparison:
    """What `Store.compare_examples` returns. It prints as its verdict. Every figure is of the `n` paired examples.

    Attributes:
        n: How many examples have a score in both tables.
        mean_a, mean_b: Each table's mean score.
        stderr_a, stderr_b: Their standard errors.
        difference: `mean_a` minus `mean_b`.
        stderr, ci_low, ci_high: Its standard error and its 95% interval.
        test, p: The test's name, and its two-sided p.
        detectable: The true difference that this many examples would show four times in five.
        only_a, only_b: On how many examples each has the higher score: for 0 and 1, where only it is right.
        unmatched: How many ids only one of the tables has.
        unscored: How many ids both have, but not both with a finite score.
        notes: What was left out, and what makes the answer less sure.
        verdict: The answer in words, then the notes.
    """

    def __init__(self, outcome: Outcome, read_rows: Callable[[Outcome], Columns]) -> None:
        self._outcome, self._read_rows = outcome, read_rows
        self.n, (self.mean_a, self.mean_b), (self.stderr_a, self.stderr_b) = outcome.n, outcome.means, outcome.stderrs
        self.difference, self.stderr, self.ci_low, self.ci_high, self.p, self.detectable, self.test = outcome.test
        (self.only_a, self.only_b), self.unmatched, self.unscored = outcome.higher, outcome.unmatched, outcome.unscored
        self.notes = list(outcome.notes)
        self.verdict = "\n".join(map(printable, [*verdict(outcome), *(f"- {note}" for note in self.notes)]))

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The examples whose scores differ, the largest difference first. Columns that differ end in `_a` and `_b`."""
        return frames.frame(self._read_rows(self._outcome))

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes but `rows`, by their names."""
        return {name: value for name, value in vars(self).items() if name[0] != "_" and name != "rows"}

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return f"<p>{'<br>'.join(map(html.escape, self.verdict.splitlines()))}</p>"
