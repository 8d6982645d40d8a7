"""Split a user's SQL into tokens, as far as we need to know it: names, values and parameters."""

import re
from collections.abc import Callable, Iterator

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/) | (?P<text>'(?:[^']|'')*') | (?P<quoted>"(?:[^"]|"")*"|`(?:[^`]|``)*`)
      | (?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])) | (?P<word>\w+) | (?P<sign>[<>=!]+)
      | (?P<parameter>:[^\W\d]\w*|\?) | (?P<other>::|\[[^\]]*\]|\S)""",
    re.VERBOSE | re.DOTALL,
)

Token = re.Match[str]  # Its kind is `lastgroup`.


def tokens(sql: str) -> list[Token]:
    return [token for token in _TOKEN.finditer(sql) if token.lastgroup != "comment"]


def unquoted(token: Token) -> str:
    text = token[0]
    return text[1:-1].replace(text[0] * 2, text[0]) if token.lastgroup in ("text", "quoted") else text


def names_in(sql: str) -> Iterator[str]:
    """Each name or keyword."""
    return (unquoted(token) for token in _TOKEN.finditer(sql) if token.lastgroup in ("word", "quoted"))


def replaced(sql: str, kind: str, replace: Callable[[Token], str]) -> str:
    return _TOKEN.sub(lambda token: replace(token) if token.lastgroup == kind else token[0], sql)
