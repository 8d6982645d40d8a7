"""The dashboard's filter box: it takes a `where` or words to search for, and offers keys and values as one types."""

import re

from resultstore.db.dialect import literal, quote
from resultstore.errors import InvalidValueError
from resultstore.query.filter_columns import Columns
from resultstore.query.filter_parser import KEYWORDS, terms_of

_OPERATOR = re.compile(
    r"[<>=!~(]|(?:^|\s)(?:and|or|not|in|is|isnull|notnull|i?like|glob|between)(?:\s|$)", re.IGNORECASE
)
QUOTED = r""""[^"]*"|'[^']*'"""
_TYPED = re.compile(r"""[^\s,()<>=!]*$""")
_AWAITS_VALUE = re.compile(r"n(s|N?I\((v,)*)$")
_OFFERS = 20


def as_condition(typed: str) -> str:
    """Words with no operator are a search for all of them."""
    if _OPERATOR.search(re.sub(QUOTED, "", typed)):
        return typed
    return " and ".join(f"search({literal(unquoted(word))})" for word in re.findall(rf"{QUOTED}|\S+", typed))


def completions(columns: Columns, typed: str) -> list[str]:
    """Whole texts for the box, in which the last word has become a key, or a value of the key before it."""
    last = _TYPED.search(typed)
    before, word = (typed[: last.start()], last[0].strip("'\"").lower()) if last else (typed, "")
    try:
        terms = terms_of(before, columns)
    except InvalidValueError:
        return []
    letters = "".join(term.letter for term in terms)
    if awaited := _AWAITS_VALUE.search(letters):
        column = terms[awaited.start()].meaning
        offered = [literal(one) if type(one) is str else str(one) for one in columns.shown_values(column)]
    elif not letters or letters[-1] in "(AON":
        unique = {paths[0]: name for name, paths in columns.names.items() if len(paths) == 1}
        offered = [written_name(name) + " " for name in unique.values()]
    else:
        return []
    return [before + one for one in offered if word in one.lower()][:_OFFERS]


def written_name(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d][\w/.@-]*", name) and name.upper() not in KEYWORDS else quote(name)


def unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(QUOTED, text) else text
