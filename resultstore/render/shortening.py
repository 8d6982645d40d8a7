"""Shorten names where they agree, so that they can still be told apart. Widths are a terminal's cells."""

import bisect
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells

MARK = "…"

# A number such as 0.01 or 1e-05 is one token, since a part of it would read as another number.
_TOKEN = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![^\W_])|[^\W_]+(?:\.\d+)?|.", re.DOTALL)
_WORTH_CUTTING = 4


def widest(texts: Iterable[str]) -> int:
    return max(map(cell_len, texts), default=0)


def clipped(text: str, width: int, tail: int = 0) -> str:
    """Its start and, for up to `tail` cells, its end."""
    if cell_len(text) <= width:
        return text
    end = _start(text[::-1], min(tail, width - 1))[::-1]
    return f"{_start(text, width - 1 - cell_len(end))}{MARK}{end}"


def told_apart(names: Sequence[str], width: int) -> list[str]:
    """Names that fit are left alone."""
    long = [name for name in dict.fromkeys(names) if cell_len(name) > width]
    short = dict(zip(long, _cut(long, width), strict=True))
    return [short.get(name, name) for name in names]


def _start(text: str, width: int) -> str:
    start = chop_cells(text[: 4 * width], width)[0] if width > 0 else ""
    return start if cell_len(start) <= width else ""


def _cut(names: list[str], width: int) -> list[str]:
    """The plainest cut of those that keep the most names distinct."""
    if len(names) < 2:
        return [clipped(name, width, width // 3) for name in names]
    tokens = [_TOKEN.findall(name) for name in names]
    best: list[str] = []
    for trimmed in (_without_shared_ends(tokens, width), _without_shared_parts(tokens)):
        for tail in (0, width // 2, width):
            cut = [re.sub(f"{MARK}+", MARK, clipped(name, width, tail)) for name in trimmed]
            if len(set(cut)) == len(names):
                return cut
            best = max(best, cut, key=lambda one: len(set(one)))
    # Those that still look alike agree in more than all the names do.
    alike = defaultdict(list)
    for name, short in zip(names, best, strict=True):
        alike[short].append(name)
    again = {name: short for short, group in alike.items() for name in group}
    for group in alike.values():
        if 1 < len(group) < len(names):
            again.update(zip(group, _cut(group, width), strict=True))
    return max(best, [again[name] for name in names], key=lambda one: len(set(one)))


def _without_shared_ends(tokens: list[list[str]], width: int) -> list[str]:
    """Of the start and the end that all share, the longer goes first, and no more of either than must."""
    start = list(os.path.commonprefix(tokens))  # noqa: RUF071  These are not paths.
    end = list(os.path.commonprefix([one[len(start) :][::-1] for one in tokens]))  # noqa: RUF071
    excess = widest(map("".join, tokens)) - width
    gone = [0, 0]
    for side, shared in sorted(enumerate((start, end)), key=lambda pair: -len("".join(pair[1]))):
        if excess > 0 and len("".join(shared)) >= _WORTH_CUTTING:
            saved = list(itertools.accumulate(map(cell_len, shared), initial=-len(MARK)))
            gone[side] = min(bisect.bisect_left(saved, excess), len(shared))
            excess -= saved[gone[side]]
    before, after = (MARK if count else "" for count in gone)
    return [before + "".join(one[gone[0] : len(one) - gone[1]]) + after for one in tokens]


def _without_shared_parts(tokens: list[list[str]]) -> list[str]:
    """For names of one pattern, as a sweep makes them."""
    agree = [len(set(place)) == 1 for place in itertools.zip_longest(*tokens)]

    def without(one: list[str]) -> Iterable[str]:
        for shared, run in itertools.groupby(zip(one, agree, strict=False), key=lambda pair: pair[1]):
            text = "".join(token for token, _ in run)
            yield MARK if shared and len(text) >= _WORTH_CUTTING else text

    return ["".join(without(one)) for one in tokens]
