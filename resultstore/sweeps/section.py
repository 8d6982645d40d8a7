"""Read one mapping of a sweep's definition, with errors that give the key's path."""

import difflib
import math
import reprlib
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from resultstore.core.text import as_text
from resultstore.core.values import whole_number
from resultstore.errors import InvalidValueError, warn


class Section:
    """A key with no value counts as absent."""

    def __init__(self, content: Any, path: str = "") -> None:
        if not isinstance(content, dict):
            raise InvalidValueError(f"The sweep's {path} is {shown(content)}. Give it keys, each as `key: value`.")
        self.content: dict[str, Any] = content
        self.path = path

    def has(self, key: str) -> bool:
        return self.content.get(key) is not None

    def child(self, key: str) -> "Section":
        return Section(self.content.get(key), self._path_of(key))

    def error(self, key: str, advice: str) -> InvalidValueError:
        found = shown(self.content[key]) if key in self.content else "missing"
        return InvalidValueError(f"The sweep's {self._path_of(key)} is {found}. {advice}")

    def drop_unknown(self, known: Collection[str]) -> None:
        """Refuses what looks like a misspelling, and warns of the rest, as W&B runs such files."""
        for key in [key for key in self.content if key not in known]:
            if hint := did_you_mean(key, [name for name in known if name not in self.content], cutoff=0.8):
                raise InvalidValueError(f"The sweep's {self._path_of(key)} is not a known key. {hint}")
            warn(f"The sweep's {self._path_of(key)} is not a known key, and is ignored.")
            del self.content[key]

    def text(self, key: str) -> str | None:
        value = self.content.get(key)
        if isinstance(value, dict | list):
            raise self.error(key, "Give one text.")
        return None if value in (None, "") else as_text(value)

    def one_of(self, key: str, choices: Collection[str]) -> str:
        choice = (self.text(key) or "").strip().lower()
        if choice not in choices:
            raise self.error(key, did_you_mean(choice, choices) or f"Give one of {', '.join(choices)}.")
        return choice

    def items(self, key: str) -> list[Any]:
        value = self.content.get(key)
        if not isinstance(value, list) or not value:
            raise self.error(key, "Give a list of one item or more, as in [a, b].")
        return value

    def number(self, key: str, default: float | None = None, above: float = -math.inf) -> float:
        number = as_number(self.content[key] if self.has(key) else default)
        if number is None or number <= above:
            raise self.error(key, f"Give a number{f' above {above}' if above > -math.inf else ''}.")
        return number

    def whole(self, key: str, above: float = -math.inf) -> int:
        number = self.number(key, above=above)
        whole = number if isinstance(number, int) else whole_number(number)
        if whole is None:
            raise self.error(key, "Give a whole number.")
        return whole

    def _path_of(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key


def as_number(value: Any) -> float | None:
    """A finite number, also from its text. An int stays one."""
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return value if isinstance(value, int) else float(value)
    return None


def shown(value: Any) -> str:
    return "empty" if value in (None, {}, []) else as_text(value, reprlib.repr)


def did_you_mean(word: str, known: Collection[str], cutoff: float = 0.6) -> str:
    closest = difflib.get_close_matches(word.lower(), known, n=1, cutoff=cutoff)
    return f"Did you mean {closest[0]!r}?" if closest else ""
