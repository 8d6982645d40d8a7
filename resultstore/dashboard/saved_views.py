"""Migrate a saved view: one that holds a `filter` of terms gets the `where` that chooses the same trials."""

import json
import math
import re
from urllib.parse import parse_qsl, urlencode

from resultstore.dashboard.filter_box import QUOTED, unquoted, written_name
from resultstore.db.dialect import literal, quote
from resultstore.errors import InvalidValueError
from resultstore.query.configs import brief
from resultstore.query.filter_columns import BOOLEAN, NUMBER, Columns
from resultstore.query.snapshot import Snapshot
from resultstore.scoring.defaults import choose

_TERM = re.compile(
    rf"(?:(?P<name>{QUOTED}|[^\s,<>=!~]+)\s*)?(?P<sign>[<>=!]=|<>|[<>=~])\s*(?P<value>{QUOTED}|[^\s,]*)|{QUOTED}|[^\s,]+"
)
_FAR = 2**53
_OWN = {"name": "trial", "trial/name": "trial", "trial/status": "status", "trial/experiment": "experiment"}


def migrated(now: Snapshot, state: str) -> str:
    pairs = parse_qsl(state, keep_blank_values=True)
    if not (terms := (given := dict(pairs)).get("filter")):
        return state
    try:
        selection = now.select(given.get("experiment") or None)
        choice = choose(selection, given.get("metric"), given.get("mode"))
    except InvalidValueError:
        return state
    # The ranked metric's name stood for its score.
    statistic = {"best": choice and choice.mode, "avg": "mean"}.get(given.get("scope", ""))
    scores = {f"result/{choice.metric}": statistic} if choice and statistic else {}
    columns, alternatives = Columns(selection), [list[re.Match[str]]()]
    for term in _TERM.finditer(terms):
        if term[0].lower() in ("or", "||"):
            alternatives.append([])
        elif term[0].lower() not in ("and", "&", "&&"):
            alternatives[-1].append(term)
    ranges = {term: brush for term in alternatives[0] if not alternatives[1:] and (brush := _brush(term, columns))}
    conditions = (
        " and ".join(_condition(term, columns, scores) for term in own if term not in ranges) for own in alternatives
    )
    pairs = [
        ("where", " or ".join(filter(None, conditions))) if name == "filter" else (name, value) for name, value in pairs
    ]
    return urlencode([*pairs, *(("brushes", brush) for brush in ranges.values())], safe="/")


def _brush(term: re.Match[str], columns: Columns) -> str | None:
    """Only the page has a trial's rank and the step of its score, so a term on those becomes that column's filter."""
    name, sign = term["name"] or "", (term["sign"] or "").replace("==", "=")
    if (
        name in columns.names
        or name.removeprefix("trial/") not in ("rank", "step", "started")
        or not term["value"].isdigit()
    ):
        return None
    at = int(term["value"])
    ends = {"=": (at, at), "<": (-_FAR, at - 1), "<=": (-_FAR, at), ">": (at + 1, _FAR), ">=": (at, _FAR)}.get(sign)
    return json.dumps([f"trial/{name.removeprefix('trial/')}", "range", *ends]) if ends else None


def _condition(term: re.Match[str], columns: Columns, scores: dict[str, str]) -> str:
    """A term that names no one column stays as it is, and the page says what is wrong with it."""
    if not term["sign"]:
        return f"search({literal(unquoted(term[0]))})"
    name, sign, value = unquoted(term["name"] or ""), term["sign"].replace("==", "="), unquoted(term["value"])
    alike = next((paths for known, paths in columns.names.items() if known.lower() == name.lower()), [])
    paths = columns.names.get(name) or ([_OWN[name]] if name in _OWN else alike)
    if len(paths) != 1 or not (column := columns.exact(paths[0])):
        return term[0]
    named = written_name(name) if name in columns.names else quote(column.path)
    if sign == "~":
        pattern = re.sub(r"[%_!]", r"!\g<0>", value.lower())
        return f"lower(CAST({named} AS TEXT)) LIKE {literal(f'%{pattern}%')} ESCAPE '!'"
    try:
        is_plain = math.isfinite(float(value)) and NUMBER in columns.kinds(column)
    except ValueError:
        is_plain = value.lower() in ("true", "false") and BOOLEAN in columns.kinds(column)
    if value == "None" and sign in ("=", "!=", "<>"):
        return f"{named} IS {'' if sign == '=' else 'NOT '}NULL"
    # Text was equal in any case, and a number to what a cell showed, unless a trial had that very number.
    equal = [literal(text) for text in columns.texts(column) if text.lower() == value.lower() and not is_plain]
    if is_plain and value[0] not in "tTfF" and float(value) not in (held := columns.shown_values(column)):
        equal = [repr(one) for one in held if type(one) is float and float(brief(one)) == float(value)]
    if equal and sign in ("=", "!=", "<>"):
        return f"{named} {'' if sign == '=' else 'not '}in ({', '.join(equal)})"
    value = value if is_plain else literal(value)
    if column.key and column.path in scores:
        score = f"s.key = {literal(column.key.name)} AND s.{scores[column.path]} {sign} {value}"
        return f"(experiment, trial) IN (SELECT s.experiment, s.trial FROM summaries s WHERE {score})"
    return f"{named} {sign} {value}"
