"""Fit a table to a terminal: keep the columns that say most, and tell what was left out."""

import itertools
import os
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.cells import cell_len

from resultstore.core.text import as_text, printable
from resultstore.render.columns import Column, console, wrapped
from resultstore.render.shortening import MARK, clipped
from resultstore.storage.names import CONFIG_PREFIX

_GAP = 2
_NARROWEST, _NARROWEST_TEXT, _TEXT = 30, 10, 20
# A column that does not fit may be passed over for a narrower one, but not for one that says much less.
_PASSED_OVER = 3
_LISTED_LINES, _SAMPLE = 2, 50


@dataclass(frozen=True)
class Layout:
    """What matters in a table. Columns that it does not name come last, and names that are no column are ignored."""

    names: Sequence[str] = ("experiment", "trial", "status")  # Those that say which row it is. They come first.
    asked: Sequence[str] = ()  # These come next, even where every row has the same value.
    turns: Sequence[Sequence[str]] = ()  # The room that is left goes to one column of each of these in turn.
    prose: Collection[str] = ()  # Wrapped, where other text is cut.
    beneath: str | None = None  # A column of text that few rows have, which goes whole under each of them.
    omitted: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Names of rows left out, by a title for them.
    advice: str = "Choose with --columns, or get everything with --wide or --format csv."


def terminal_width() -> int | None:
    """None for a pipe or a file, unless COLUMNS says how wide its reader is."""
    if sys.stdout.isatty() or os.environ.get("COLUMNS", "").strip("0").isdecimal():
        return max(shutil.get_terminal_size().columns, _NARROWEST)
    return None


def fitted(headings: Sequence[str], values: Sequence[Sequence[Any]], width: int, layout: Layout) -> str:
    """`values` has a sequence for each column, with None for an empty cell."""
    if not values or not values[0]:
        return "No rows."
    first = list(dict.fromkeys((*layout.names, *layout.asked)))
    order = sorted(range(len(headings)), key=lambda at: _place(headings[at], first))
    notes = values[order.pop(order.index(headings.index(layout.beneath)))] if layout.beneath else ()
    beneath = [[f"  {line}" for line in wrapped(printable(text), width - 2)] if text else [] for text in notes]

    def columns(digits: int) -> list[Column]:
        return [_column(headings[at], values[at], digits, layout) for at in order]

    whole = columns(6)
    if all(taken <= width + _GAP for taken in itertools.accumulate(one.full_width + _GAP for one in whole)):
        return _footed(_lines({column: column.full_width for column in whole}, beneath), [], False, width, layout)

    every = columns(4)
    for column in every:
        if (key := column.name.removeprefix(CONFIG_PREFIX)) not in headings:
            column.heading = key
    plain = [one for one in every if _says_nothing(one, layout)]
    telling = [one for one in every if one not in plain]
    if not telling:
        plain, telling = [], every
    widths = _widths(telling, first, layout, width)
    lines = _lines({column: widths[column] for column in every if column in widths}, beneath)
    hidden = [one for one in _in_turn(telling, layout) if one not in widths]
    same = [f"{one.heading}={clipped(one.texts[0].strip(), 40)}" for one in plain if not one.is_empty]
    told = [
        _listed("In every row" if len(values[0]) > 1 else "With", same, width),
        _listed("Empty", [one.heading for one in plain if one.is_empty], width, 1),
        _listed("Not shown", [one.name for one in hidden], width),
    ]
    return _footed(lines, told, bool(hidden) or any(MARK in line for line in lines), width, layout)


def _footed(lines: list[str], told: list[tuple[list[str], bool]], is_cut: bool, width: int, layout: Layout) -> str:
    told = [*told, *(_listed(title, list(map(printable, names)), width) for title, names in layout.omitted.items())]
    is_cut = is_cut or any(layout.omitted.values()) or any(is_short for _, is_short in told)
    below = [*(line for said, _ in told for line in said), *(wrapped(layout.advice, width) if is_cut else ())]
    return "\n".join([*lines, *([""] if below else []), *below])


def paragraphs(text: str, width: int | None) -> str:
    """Each line wrapped between its words, under an indent. A path or a name is never broken, so it can be copied."""
    if width is None:
        return text
    lines = []
    for line in text.splitlines():
        words = line.lstrip(" ").split(" ")
        indent = " " * (len(line) - len(line.lstrip(" ")))
        lines.append(indent + words[0])
        for word in words[1:]:
            if cell_len(lines[-1]) + 1 + cell_len(word) <= width:
                lines[-1] += f" {word}"
            else:
                lines.append(f"{indent}  {word}")
    return "\n".join(lines)


def _place(name: str, among: Sequence[str]) -> int:
    return among.index(name) if name in among else len(among)


def _column(name: str, values: Sequence[Any], digits: int, layout: Layout) -> Column:
    is_exact = name.startswith(CONFIG_PREFIX)
    return Column(name, values, digits, 17 if is_exact else 6 if name in layout.asked else 0, name in layout.prose)


def _says_nothing(column: Column, layout: Layout) -> bool:
    """Whether a line below the table can say as much as the column."""
    if column.name in layout.asked:
        return False
    return column.is_empty or (column.is_constant and (len(column.values) > 1 or column.name == "experiment"))


def _in_turn(columns: list[Column], layout: Layout) -> list[Column]:
    """The order in which columns are offered room. A wasteful one comes later, and so does a copy of another."""
    by_name = {column.name: column for column in columns}
    turns = [sorted((by_name[name] for name in turn if name in by_name), key=_is_wasteful) for turn in layout.turns]
    taking = [column for one_each in itertools.zip_longest(*turns) for column in one_each if column]
    originals: dict[str, Column] = {}
    for column in (*(by_name[name] for name in layout.names if name in by_name), *sorted(taking, key=_is_wasteful)):
        # Small integers and flags are often equal by chance.
        sample = column.values[:_SAMPLE]
        is_telling = len({value for value in sample if isinstance(value, float | str)}) > 1
        originals.setdefault(as_text(sample) if is_telling else column.name, column)
    return list(dict.fromkeys([*originals.values(), *taking, *columns]))


def _is_wasteful(column: Column) -> bool:
    """Long text, a deep key, or a config key that most rows lack."""
    if column.name.startswith(CONFIG_PREFIX) and sum(one is None for one in column.values) > len(column.values) / 2:
        return True
    texts = (as_text(value) for value in column.values[:_SAMPLE] if isinstance(value, str | list | dict))
    return len(column.heading) > 2 * _TEXT or any(len(text) > _TEXT for text in texts)


def _widths(columns: list[Column], first: Sequence[str], layout: Layout, width: int) -> dict[Column, int]:
    """The columns that fit, each with its width."""
    needed = [column for column in columns if column.name in first] or columns[:1]

    def least(column: Column, of_text: int) -> int:
        return column.least_width(of_text * 3 // 2 if column.is_prose else of_text)

    def room(widths: dict[Column, int]) -> int:
        return width + _GAP - sum(one + _GAP for one in widths.values())

    for of_text in range(max(width // 4, _TEXT), _NARROWEST_TEXT - 1, -1):
        widths = {column: least(column, of_text) for column in needed}
        if room(widths) >= 0:
            break
    else:
        # Rather fewer columns than all of them unreadable.
        widths = {column: least(column, (_TEXT + _NARROWEST_TEXT) // 2) for column in needed}
        while room(widths) < 0 and len(widths) > 1:
            widths.popitem()
        widths = {column: min(one, width) for column, one in widths.items()}
    passed = 0
    for column in _in_turn(columns, layout) if len(widths) == len(needed) else ():
        if column not in widths and passed < _PASSED_OVER:
            if least(column, _TEXT) + _GAP <= room(widths):
                widths[column] = least(column, _TEXT)
            else:
                passed += 1
    # What is left goes to the text that is cut, the narrowest first, and then to unfolding headings.
    for _ in range(room(widths)):
        if cut := [column for column in widths if widths[column] < column.text_width]:
            widths[min(cut, key=widths.__getitem__)] += 1
    for column in sorted(widths, key=lambda one: one.full_width - widths[one]):
        if 0 < column.full_width - widths[column] <= room(widths):
            widths[column] = column.full_width
    return widths


def _lines(widths: dict[Column, int], beneath: list[list[str]]) -> list[str]:
    """The table's lines, with each row's lines of `beneath` under it."""
    from rich.padding import Padding
    from rich.segment import Segment, Segments
    from rich.table import Table
    from rich.text import Text

    rows = zip(*(column.cells(width) for column, width in widths.items()), strict=True)
    row_lines = [list(itertools.zip_longest(*cells, fillvalue="")) for cells in rows]
    table, bodies = Table(box=None, padding=0), []
    # rich takes far longer over a cell than over a line, so each column's body is one cell, with no padding to apply.
    for (column, width), body in zip(widths.items(), zip(*itertools.chain(*row_lines), strict=True), strict=True):
        title = "\n".join([*column.heading_lines(width), "-" * width])
        heading = Text(title, justify="right" if column.is_numeric else "left")
        table.add_column(Padding(heading, (0, _GAP, 0, 0)), width=width + _GAP, no_wrap=True)
        segments = (Segment(line.rjust(width) if column.is_numeric else line) for line in body)
        bodies.append(Segments(segments, new_lines=True))
    table.add_row(*bodies)
    rendered = console().render_lines(table, console().options.update_width(sum(widths.values()) + _GAP * len(widths)))
    padded = ("".join(segment.text for segment in line).rstrip() for line in rendered)
    lines = list(itertools.islice(padded, len(rendered) - sum(map(len, row_lines))))
    for row, under in itertools.zip_longest(row_lines, beneath, fillvalue=()):
        lines += (*itertools.islice(padded, len(row)), *under)
    return lines


def _listed(title: str, items: Sequence[str], width: int, most_lines: int = _LISTED_LINES) -> tuple[list[str], bool]:
    """As many as fit on a few lines, and whether any are only counted."""
    shown: list[str] = []
    is_short = False
    for count in range(1, len(items) + 1):
        more = f" and {len(items) - count:,} more" if count < len(items) else ""
        named = ", ".join(clipped(item, width - 4, width // 2) for item in items[:count])
        lines = paragraphs(f"{title}: {named}{more}.", width).splitlines()
        if len(lines) <= most_lines or count == 1:
            shown, is_short = lines, bool(more) or MARK in named
        elif len(lines) > most_lines + 1:
            break
    return shown, is_short
