"""Write a comparison's table for LaTeX. It needs booktabs, and no other package."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from resultstore.core.text import printable
from resultstore.errors import InvalidValueError, warn
from resultstore.render.paper.table import Entry, Table

_SPELT = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # After `\\` or a rule, these would be read as the start of an argument.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    **{sign: f"${name}$" for sign, name in zip("−±×≤≥≈∞→↑↓", (
        "-", r"\pm", r"\times", r"\leq", r"\geq", r"\approx", r"\infty", r"\rightarrow", r"\uparrow", r"\downarrow"
    ), strict=True)},
    **{
        sign: f"$\\{unicodedata.name(sign).split()[-1].lower().replace('lamda', 'lambda')}$"
        for sign in "αβγδεζηθικλμνξπρστυφχψω"
    },
    **{
        sign: f"$\\{unicodedata.name(sign).split()[-1].title().replace('Lamda', 'Lambda')}$"
        for sign in "ΓΔΘΛΞΠΣΥΦΨΩ"
    },
}  # fmt: skip
# What pdflatex sets with no package: ASCII, these signs, and Latin letters with these accents.
_SET_AS_IT_IS = re.compile(r"[ -~ßæÆœŒøØłŁı°µ²³·–—‘’“”…]|[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
_LABEL = re.compile(r"[^\\{}%#~^\x00-\x1f]+")


def latex(table: Table, comments: Sequence[str], caption: str | None, label: str | None, raw: Collection[str]) -> str:
    """A `tabular` or, with a caption, a `table`. The names in `raw`, and the caption, are LaTeX already."""
    if label is not None and (caption is None or not _LABEL.fullmatch(label)):
        raise InvalidValueError(f"label needs a caption, and a plain name such as 'tab:main', not {label!r}.")

    def named(name: str) -> str:
        return name if name in raw else escaped(name)

    names = [table.corner, *table.columns, *table.rows]
    if foreign := sorted({sign for name in names for sign in named(name) if not _can_set(sign)}):
        warn(f"pdflatex cannot set {' '.join(foreign)} unaided. Rename with `labels`, or use XeLaTeX or LuaLaTeX.", 3)
    rows = [
        [named(table.corner), *map(named, table.columns)],
        *([named(name), *map(_entry, row)] for name, row in zip(table.rows, table.entries, strict=True)),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    head, *body = (" & ".join(map(str.ljust, row, widths)) + r" \\" for row in rows)
    lines = [rf"\begin{{tabular}}{{l{'c' * len(table.columns)}}}", r"\toprule", head, r"\midrule", *body]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if caption is not None:
        titles = [rf"\caption{{{caption}}}", *([rf"\label{{{label}}}"] if label else [])]
        lines = [r"\begin{table}", r"\centering", *titles, *lines, r"\end{table}"]
    return "\n".join([*(f"% {escaped(comment)}" for comment in comments), *lines])


def escaped(text: str) -> str:
    spelt = "".join(_SPELT.get(sign, sign) for sign in unicodedata.normalize("NFC", printable(text)))
    return re.sub(r"([-'])(?=\1)", r"\1{}", spelt)


def _can_set(sign: str) -> bool:
    return bool(_SET_AS_IT_IS.fullmatch(unicodedata.normalize("NFD", sign)))


def _entry(entry: Entry) -> str:
    if not entry.value:
        return "--"
    value, spread = _signed(entry.value), _signed(entry.spread)
    said = rf"\textbf{{{value}}}" if entry.best else rf"\underline{{{value}}}" if entry.tied else value
    said += rf" $\pm$ {spread}" if spread else ""
    said += f" [{', '.join(map(_signed, entry.interval))}]" if entry.interval else ""
    if entry.power:
        said = rf"{f'({said})' if spread or entry.interval else said} $\times 10^{{{entry.power}}}$"
    return f"{said} {entry.seeds}".rstrip()


def _signed(number: str) -> str:
    return number.replace("-", "$-$")
