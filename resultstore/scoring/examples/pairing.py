"""Pair two tables' examples, and check that they are the same examples."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from resultstore.core.cells import TEXT, unescape
from resultstore.core.text import shortened
from resultstore.core.wording import counted
from resultstore.errors import InvalidValueError
from resultstore.query.equality import is_same
from resultstore.query.tables.joining import differing_pairs
from resultstore.query.tables.rows import Indexes
from resultstore.scoring.examples.scores import ExampleScores

INPUT = re.compile(
    r"(inputs?|prompts?|questions?|quer(y|ies)|problem|instruction|text|sentence|context|source|src|doc|document|x"
    r"|image|audio|file(name)?|path|index|idx|.*_id|targets?|labels?|expected|reference|gold|(ground.)?truth|y(.true)?)",
    re.IGNORECASE,
)
_OUTPUT = re.compile(
    r".*(output|answer|pred|completion|resp|generat|guess|hypothes|reason|explanation|error|feedback).*", re.IGNORECASE
)
_SAMPLE = 100
GIVE_IDS = "Give each row an id: a column `id`, or one that Table(id=...) names."


class Pairing:
    """`of_a` and `of_b` have the indexes of the examples that both tables have."""

    def __init__(self, a: ExampleScores, b: ExampleScores) -> None:
        self.a, self.b = a, b
        self.of_a = self.of_b = np.arange(len(a.ids))
        if a.ids != b.ids:
            index = dict(zip(b.ids, range(len(b.ids)), strict=True))
            found = np.array([index.get(id, -1) for id in a.ids], dtype=np.intp)
            self.of_a, self.of_b = np.flatnonzero(found >= 0), found[found >= 0]
        self.unmatched = len(a.ids) + len(b.ids) - 2 * len(self.of_a)
        shared = [name for name in a.rows.kinds if name in b.rows.kinds and name != a.column]
        self._inputs = list(filter(INPUT.fullmatch, shared))
        if a.by_place or b.by_place:
            self._check_places([name for name in shared if a.rows.kinds[name] & TEXT and not _OUTPUT.fullmatch(name)])

    def check_shared(self) -> None:
        if not len(self.of_a):
            has = " and ".join(f"{one.name} has {_some(one.ids) or 'none'}" for one in (self.a, self.b))
            raise InvalidValueError(f"The tables have no id in common: {has}. They seem to be of different examples.")

    def notes(self) -> Iterator[str]:
        for one, paired in ((self.a, self.of_a), (self.b, self.of_b)) if self.unmatched else ():
            if alone := [one.ids[at] for at in np.setdiff1d(np.arange(len(one.ids)), paired, True).tolist()]:
                yield f"Left out, as only {one.name} has them: {counted(len(alone), 'example')} ({_some(alone)})."
        yield from self.doubts()

    def doubts(self) -> Iterator[str]:
        if self.a.by_place or self.b.by_place:
            yield "Rows are paired by their place, for lack of ids."
            return
        # Under one id the prompts may rightly differ, as those of two templates do. So this only tells.
        sample = np.unique(np.linspace(0, len(self.of_a) - 1, min(_SAMPLE, len(self.of_a))).astype(np.intp))
        for name in self._inputs:
            if count := len(self._differing(name, sample)):
                yield (
                    f"Under the same id, {name!r} differs in {count} of the {counted(len(sample), 'example')} "
                    "that were checked. If they are different examples, the pairing means nothing."
                )

    def values(self, names: list[str], pairs: Indexes) -> list[dict[str, list[Any]]]:
        """For each of the two tables, these pairs' cells."""
        return [
            one.rows.cells(one.places(its[pairs]), names) for one, its in ((self.a, self.of_a), (self.b, self.of_b))
        ]

    def _check_places(self, others: list[str]) -> None:
        """Every column that is named like an input must agree. Failing those, one other column of text must."""
        a, b, names = self.a, self.b, self._inputs or others
        unlike = {name: found for name in names if (found := self._first_difference(name))}
        if unlike and (self._inputs or len(unlike) == len(names)):
            name, (pair, *values) = next(iter(unlike.items()))
            shown = " against ".join(shortened(repr(value), 60) for value in values)
            raise InvalidValueError(
                f"The rows of {a.name} and {b.name} would be paired by their place, but their {name!r} differs, "
                f"first in row {self.of_a[pair]}: {shown}. {GIVE_IDS}"
            )
        if not names and (self.unmatched or a.by_place != b.by_place):
            sizes = f"{a.name} has {counted(len(a.ids), 'example')} and {b.name} {len(b.ids):,}"
            cause = sizes if self.unmatched else f"only {(b if a.by_place else a).name} has ids"
            raise InvalidValueError(f"The rows cannot be paired by their place: {cause}. {GIVE_IDS}")

    def _first_difference(self, name: str) -> tuple[int, Any, Any] | None:
        a, b = self.a, self.b
        found = differing_pairs(name, a.rows, a.first_rows[self.of_a], b.rows, b.first_rows[self.of_b])
        return next((self._differing(name, pairs[:1])[0] for pairs in found), None)

    def _differing(self, name: str, pairs: Indexes) -> list[tuple[int, Any, Any]]:
        of_a, of_b = (cells[name] for cells in self.values([name], pairs))
        return [found for found in zip(pairs.tolist(), of_a, of_b, strict=True) if not is_same(*found[1:])]


def _some(ids: list[str]) -> str:
    return ", ".join(shortened(repr(unescape(id)), 30) for id in ids[:3]) + (", ..." if ids[3:] else "")
