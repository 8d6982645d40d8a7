"""Write a comparison's table as text, Markdown or HTML."""

import html
from collections.abc import Callable

from tabulate import tabulate

from resultstore.render.paper.table import Entry, Table
from resultstore.render.tables import line, render


def text(table: Table) -> str:
    rows = _rows(table, str, lambda entry: plain(entry) + (" *" if entry.best else " ~" if entry.tied else ""))
    return render([table.corner, *table.columns], rows, whole=True)


def markdown(table: Table) -> str:
    def marked(entry: Entry) -> str:
        return f"**{plain(entry)}**" if entry.best else f"<ins>{plain(entry)}</ins>" if entry.tied else plain(entry)

    return _tabulated(table, "pipe", marked)


def page(table: Table) -> str:
    def marked(entry: Entry) -> str:
        said = html.escape(plain(entry))
        return f"<b>{said}</b>" if entry.best else f"<u>{said}</u>" if entry.tied else said

    return _tabulated(table, "unsafehtml", marked)


def _tabulated(table: Table, fmt: str, marked: Callable[[Entry], str]) -> str:
    rows = _rows(table, lambda name: line(name, fmt), marked)
    headings = [line(name, fmt) for name in (table.corner, *table.columns)]
    alignment = ["left", *["right"] * len(table.columns)]
    return str(tabulate(rows, headings, fmt, disable_numparse=True, colalign=alignment))


def _rows(table: Table, named: Callable[[str], str], marked: Callable[[Entry], str]) -> list[list[str]]:
    return [[named(name), *map(marked, row)] for name, row in zip(table.rows, table.entries, strict=True)]


def plain(entry: Entry) -> str:
    said = entry.value + (f" ± {entry.spread}" if entry.spread else "")
    said += f" [{', '.join(entry.interval)}]" if entry.interval else ""
    if entry.power and entry.value:
        said = f"{said if said == entry.value else f'({said})'}e{entry.power}"
    return f"{said} {entry.seeds}".strip() or "–"
