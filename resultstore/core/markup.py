"""A rich value as HTML, for a notebook. Whatever a user wrote stays text."""

import base64
import json
from html import escape
from typing import Any

from resultstore.core.text import printable, shortened

_ROWS, _COLUMNS, _CELL_CHARACTERS, _TEXT_CHARACTERS = 50, 40, 300, 20_000
_WIDTH, _HEIGHT = 400, 120


def figure(body: str, caption: str | None) -> str:
    below = f"<figcaption>{_text(caption)}</figcaption>" if caption else ""
    # The classes keep a notebook from typesetting text between dollar signs.
    return f'<figure class="tex2jax_ignore mathjax_ignore" style="margin:0">{body}{below}</figure>'


def code(text: str) -> str:
    return f"<code>{_text(text)}</code>"


def media(kind: str, media_type: str, data: bytes, caption: str | None) -> str:
    if kind == "histogram":
        return _histogram(**json.loads(data))
    if kind not in ("image", "audio", "video"):
        return f"<pre>{_text(shortened(data.decode(errors='replace'), _TEXT_CHARACTERS))}</pre>"
    source = escape(f"data:{media_type};base64,") + base64.b64encode(data).decode()
    if media_type.startswith("image/"):
        return f'<img src="{source}" alt="{_text(caption or kind)}" style="max-width:100%">'
    return f'<{kind} controls src="{source}"></{kind}>'


def _histogram(edges: list[float], counts: list[float], not_finite: int) -> str:
    apart = f", and {not_finite:,} not finite" if not_finite else ""
    if not counts:
        return f"<div>No finite values{apart}</div>"
    low, span, most = edges[0] / 2, edges[-1] / 2 - edges[0] / 2, max(counts) or 1
    places = [(edge / 2 - low) / span * _WIDTH if span else _WIDTH / 2 for edge in edges]
    bars = "".join(
        f'<rect x="{left:.1f}" y="{_HEIGHT * (1 - count / most):.1f}" width="{max(right - left, 1):.1f}" '
        f'height="{_HEIGHT * count / most:.1f}"/>'
        for left, right, count in zip(places, places[1:], counts, strict=False)
    )
    label = f"{sum(counts):,} values from {edges[0]:.4g} to {edges[-1]:.4g}{apart}"
    chart = f'<svg width="{_WIDTH}" height="{_HEIGHT}" role="img" aria-label="{label}" fill="steelblue">{bars}</svg>'
    return f"{chart}<div>{label}</div>"


def table(columns: list[str], rows: list[list[Any]]) -> str:
    head = "".join(f"<th>{_cell(name)}</th>" for name in columns[:_COLUMNS])
    body = "".join(f"<tr>{''.join(f'<td>{_cell(one)}</td>' for one in row[:_COLUMNS])}</tr>" for row in rows[:_ROWS])
    is_cut = len(rows) > _ROWS or len(columns) > _COLUMNS
    whole = f"<div>Part of {len(rows):,} rows and {len(columns):,} columns. load() gives all.</div>" if is_cut else ""
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{whole}"


def _cell(value: Any) -> str:
    if hasattr(value, "_repr_html_"):  # A rich value.
        return str(value._repr_html_())
    return "" if value is None else _text(shortened(str(value), _CELL_CHARACTERS))


def _text(text: str) -> str:
    return escape(printable(text, keep_lines=True))
