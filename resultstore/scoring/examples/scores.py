"""One table's score for each example, and an account of the rows that give none."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from resultstore.core.cells import TEXT
from resultstore.core.text import shortened
from resultstore.core.wording import counted, listed
from resultstore.errors import InvalidValueError, not_found
from resultstore.query.tables.rows import Place, TableRows
from resultstore.storage.series import Floats


class ExampleScores:
    """`ids` has each example once. `scores` has the mean of its rows that have a finite score, or else NaN.

    Where an id comes again at a later step of the table, only that step's rows count: they may be another model's.
    """

    def __init__(self, rows: TableRows, column: str, name: str) -> None:
        self.rows, self.column, self.name = rows, column, name
        self.where = f"the table {rows.tables[0].key!r} of {name}"
        self.check_has(column)
        if not len(self.rows):
            raise InvalidValueError(f"There are no rows in {self.where}.")
        scores = self.rows.numbers(column)
        if self.rows.kinds[column] & TEXT:
            self._refuse_text(scores)
        self.by_place = not any(sheet.id for sheet in self.rows.sheets.values())
        self.ids = list(map(str, range(len(scores)))) if self.by_place else [id or "" for id in self.rows.ids()]
        self.first_rows = np.arange(len(scores))  # Of each example.
        self.without_id = self.earlier = self.repeated = 0
        self.scores = np.where(np.isfinite(scores), scores, np.nan)
        self.unscored = int(np.isnan(self.scores).sum())
        if not self.by_place and len({"", *self.ids}) <= len(self.ids):
            self._average()

    def check_has(self, column: str) -> None:
        if column not in self.rows.kinds:
            raise not_found("column", column, self.rows.kinds, self.where)

    def places(self, examples: NDArray[np.intp]) -> list[Place]:
        """Of the first row of each of these."""
        return self.rows.places_of(self.first_rows[examples])

    def notes(self) -> Iterator[str]:
        if self.rows.replaced and len({span.launch for span in self.rows.spans}) > 1:
            yield f"{self.name} has rows of several launches: a later one replaced {self.rows.replaced:,} of them."
        if self.without_id:
            yield f"Left out, no id: {counted(self.without_id, 'row')} of {self.name}."
        if self.unscored:
            yield f"Left out, no finite {self.column}: {counted(self.unscored, 'row')} of {self.name}."
        if self.earlier:
            yield f"Left out, as a later step has their id: {counted(self.earlier, 'row')} of {self.name}."
        if self.repeated:
            yield f"Rows with one id are averaged first: {self.name} has {self.repeated:,} for {len(self.ids):,} ids."

    def _average(self) -> None:
        has_id = np.flatnonzero(list(map(bool, self.ids)))
        codes: dict[str, int] = {}
        examples = np.array([codes.setdefault(id, len(codes)) for id in self.ids if id], dtype=np.intp)
        spans = self.rows.spans
        steps = np.repeat([span.step or 0 for span in spans], [len(span.numbers) for span in spans])[has_id]
        latest = np.zeros(len(codes), dtype=steps.dtype)
        np.maximum.at(latest, examples, steps)
        rows, examples = (part[steps == latest[examples]] for part in (has_id, examples))
        self.without_id, self.earlier = len(self.ids) - len(has_id), len(has_id) - len(rows)
        self.ids, self.repeated = list(codes), len(rows) if len(rows) > len(codes) else 0
        self.first_rows = rows[np.unique(examples, return_index=True)[1]]
        is_scored = ~np.isnan(scores := self.scores[rows])
        self.unscored = int((~is_scored).sum())
        with np.errstate(invalid="ignore"):
            self.scores = np.bincount(examples, np.nan_to_num(scores)) / np.bincount(examples, is_scored)

    def _refuse_text(self, scores: Floats) -> None:
        texts = np.where(np.isnan(scores), self.rows.text_ids(self.column), np.nan)
        # A NaN has a text too, and all of a stretch's NaNs have the same.
        distinct, rows = np.unique(texts, return_index=True)
        found = self.rows.cells(self.rows.places_of(rows[~np.isnan(distinct)][:1000]), [self.column])[self.column]
        if examples := [shortened(repr(value), 40) for value in found if type(value) is not float]:
            numeric = [repr(name) for name, kinds in self.rows.kinds.items() if kinds and not kinds & TEXT]
            raise InvalidValueError(
                f"{self.column!r} in {self.where} holds values that are no numbers, such as {listed(examples[:2])}. "
                "A score is a number or a boolean. "
                + (f"Its columns of numbers are {listed(numeric, 10)}." if numeric else "Log a column of those.")
            )
