"""Read a SQL condition: which columns its names mean, which bare words are text, and what it compares."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from resultstore.core.wording import listed
from resultstore.errors import QueryError, not_found
from resultstore.query import sql_tokens
from resultstore.query.filter_columns import BOOLEAN, NUMBER, TEXT, Column, Columns
from resultstore.query.sql_tokens import Token, unquoted

# A condition is matched with a letter for each term: n a column, v a value, s a sign, f a search, u an unknown name,
# q a name in a subquery, ? anything else, and a keyword's letter below.
KEYWORDS = {"AND": "A", "OR": "O", "NOT": "N", "IN": "I", "BETWEEN": "B", "WHEN": "O", "THEN": "O"}
KEYWORDS |= {"TRUE": "v", "FALSE": "v", "SELECT": "S", "WITH": "S", "AS": ":", "::": ":", "COLLATE": ":"}
KEYWORDS |= dict.fromkeys(("IS", "NULL", "LIKE", "ILIKE", "GLOB", "ESCAPE", "CASE", "ELSE", "DISTINCT", "FROM"), "?")
KEYWORDS |= {sign: sign for sign in "(),"}
_COMPARISON = re.compile(r"(?:^|(?<=[(AO]))N*(?P<whole>nsv|vsn|nN?I\(v(?:,v)*\)|nN?BvAv)(?=$|[)AO])")
_LONE = re.compile(r"B[^A]*A.|(?:^|(?<=[AON])|(?<=\()(?=n[AO]))(?P<lone>n)(?=$|[)AO])")  # Not the end of a BETWEEN.
_MIRRORED = {"=": "=", "==": "=", "!=": "=", "<>": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_BARE_VALUE = re.compile(r"""[^\s,()'"]+""")
_LONGEST_NAME = 40  # In tokens.


class Term(NamedTuple):
    letter: str
    start: int
    end: int
    meaning: Any  # The column, the value, the word that is searched for, or the text as it stands.


class Comparison(NamedTuple):
    """A column against values that are written out."""

    start: int
    end: int
    column: Column
    sign: str  # `<`, `<=`, `>`, `>=`, `BETWEEN`, or `=` for any of the values.
    values: list[Any]
    negated: bool


class UnknownName(QueryError):
    def __init__(self, columns: Columns, name: str) -> None:
        self.cause = columns.unknown(name)
        super().__init__(f"{self.cause} Put text in 'single quotes'.")

    def __reduce__(self) -> tuple[object, ...]:
        return QueryError, self.args


class AmbiguousName(QueryError):
    def __init__(self, name: str, paths: Sequence[str] = (), start: int = 0) -> None:
        super().__init__(name)
        self.name, self.paths, self.start = name, paths, start

    def __str__(self) -> str:
        return f"{self.name!r} could mean {listed(self.paths).replace(' and ', ' or ')}. Write the one that you mean."


def terms_of(condition: str, columns: Columns) -> list[Term]:
    """A subquery's names are not ours, so they are left as they are."""
    tokens, at = sql_tokens.tokens(condition), 0
    terms: list[Term] = []
    in_subquery, compared = [False], None
    while at < len(tokens):
        token, before = tokens[at], "".join(term.letter for term in terms[-2:])
        if in_subquery[-1]:
            letter = token[0] if token[0] in "()" else "q" if token.lastgroup in ("word", "quoted") else "?"
            term = Term(letter, *token.span(), unquoted(token))
        elif before.endswith(":") or (token[0].upper() == "END" and any(t.meaning == "CASE" for t in terms)):
            term = Term("?", *token.span(), token[0])
        else:
            is_operand = compared and before[-1] in "s(,BA"
            term = (is_operand and compared and _bare_value(token, compared, columns)) or _term(tokens, at, columns)
            if is_operand and compared and term.letter == "u" and columns.texts(compared):
                texts = map(str, columns.shown_values(compared))
                missing = not_found("text", term.meaning, texts, repr(compared.path))
                raise QueryError(f"{missing} Text that no trial has needs 'single quotes'.")
        if term.letter == "n":
            compared = term.meaning
        elif term.letter not in "sNI(,vB" and before + term.letter != "BvA":
            compared = None
        if term.letter == "(":
            in_subquery.append(in_subquery[-1])
        elif term.letter == ")" and len(in_subquery) > 1:
            in_subquery.pop()
        elif term.letter == "," and len(in_subquery) == 1:
            raise QueryError(
                "A comma cannot stand here. Write `seed in (1, 2)` for several values, or join with `and`."
            )
        in_subquery[-1] |= term.letter == "S"
        terms.append(term)
        while at < len(tokens) and tokens[at].start() < term.end:
            at += 1
    return terms


def comparisons_in(terms: Sequence[Term]) -> Iterator[Comparison]:
    """Those that stand whole between AND, OR, NOT and brackets."""
    for match in _COMPARISON.finditer("".join(term.letter for term in terms)):
        shape, own = match["whole"], terms[match.start("whole") : match.end()]
        written = own[1].meaning if "s" in shape else "BETWEEN" if "B" in shape else "="
        sign = _MIRRORED[written] if shape == "vsn" or _MIRRORED.get(written) == "=" else written
        values = [term.meaning for term in own if term.letter == "v"]
        negated = "N" in shape or written in ("!=", "<>")
        yield Comparison(own[0].start, own[-1].end, own[shape.index("n")].meaning, sign, values, negated)


def lone_columns(terms: Sequence[Term]) -> Iterator[Term]:
    """Those that are a whole condition, as in `not correct`."""
    letters = "".join("?" if term.letter == "O" and term.meaning == "THEN" else term.letter for term in terms)
    return (terms[match.start("lone")] for match in _LONE.finditer(letters) if match["lone"])


def _term(tokens: list[Token], at: int, columns: Columns) -> Term:
    token, following = tokens[at], tokens[at + 1 : at + 4]
    kind, start, word = token.lastgroup, token.start(), token[0].upper()
    if kind == "quoted":
        name = unquoted(token)
        return Term("n", *token.span(), columns.exact(name) or _only_meaning(name, token.start(), [], columns))
    is_call = kind == "word" and bool(following) and following[0][0] == "("
    # The longest run of tokens with no space between them that is a name. So `val/acc` is no division.
    run = [token]
    for one in tokens[at + 1 : at + _LONGEST_NAME] if kind in ("word", "number") else ():
        if one.start() != run[-1].end():
            break
        run.append(one)
    may_stand_alone = kind == "word" and not is_call and word not in KEYWORDS
    for count in range(len(run), 0 if may_stand_alone else 1, -1):
        end, after = run[count - 1].end(), tokens[at + count : at + count + 2]
        if columns.has(name := token.string[start:end]):
            return Term("n", start, end, _only_meaning(name, start, after, columns))
    if word == "SEARCH" and is_call and [one.lastgroup for one in following] == ["other", "text", "other"]:
        return Term("f", start, following[2].end(), unquoted(following[1]))
    if word in KEYWORDS:
        return Term(KEYWORDS[word], *token.span(), word == "TRUE" if KEYWORDS[word] == "v" else word)
    if kind == "number":
        return Term("v", *token.span(), int(Decimal(word)) if word.lstrip("+-").isdigit() else float(word))
    if may_stand_alone:
        return Term("u", *token.span(), re.compile(r"[\w/.@-]+").match(token.string, start)[0])  # type: ignore[index]
    return Term("v" if kind == "text" else "s" if word in _MIRRORED else "?", *token.span(), unquoted(token))


def _only_meaning(name: str, start: int, after: Sequence[Token], columns: Columns) -> Column:
    """A metric wins over config keys and tags that hold no number, as in `loss < 1` beside a config's `loss="mse"`."""
    if not (found := columns.meanings(name)):
        raise UnknownName(columns, name)
    operand = after[1] if found[1:] and len(after) == 2 and after[0].lastgroup == "sign" else None
    against_text = operand and (
        operand.lastgroup == "text" or any(_bare_value(operand, one, columns) for one in found[1:])
    )
    is_metric = found[0].path.startswith("result/") and not against_text
    if found[1:] and not (is_metric and not any(columns.kinds(rival) & {NUMBER, BOOLEAN} for rival in found[1:])):
        raise AmbiguousName(name, [column.path for column in found], start)
    return found[0]


def _bare_value(token: Token, column: Column, columns: Columns) -> Term | None:
    """Text with no quotes, where the column that it is compared with has such a text; or a date."""
    if token.lastgroup not in ("word", "number") or not (bare := _BARE_VALUE.match(token.string, token.start())):
        return None
    if column.is_time:
        return Term("v", *bare.span(), bare[0]) if re.match(r"\d+[-/]\d", bare[0]) else None
    if (token.lastgroup == "number" and bare[0] == token[0]) or bare[0].upper() in KEYWORDS:
        return None
    if (other := columns.exact(bare[0])) and TEXT in columns.kinds(other):
        return None  # Two columns of text are compared.
    alike = [text for text in columns.texts(column) if text.lower() == bare[0].lower()]
    return (
        Term("v", *bare.span(), bare[0] if bare[0] in alike else alike[0])
        if bare[0] in alike or len(alike) == 1
        else None
    )
