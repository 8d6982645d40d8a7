"""Arithmetic on keys, such as `val/loss - train/loss`, worked out at each step that has them all."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from resultstore.errors import InvalidValueError, not_found
from resultstore.storage.series import Floats

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "log2", "log10", "sqrt")},
    "min": np.minimum,
    "max": np.maximum,
}
_TOKEN = re.compile(
    r'"(?P<quoted>(?:[^"]|"")+)"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<word>\w[\w/.@]*)|\S'
)
_END_OF_WORD = re.compile(r"(?!\w)")
_LONGEST = 500
_ADVICE = f"It can have keys, numbers, + - * / ^, brackets and {', '.join(_FUNCTIONS)}."


class Formula(NamedTuple):
    keys: list[str]
    tree: ast.expr  # In which the first key is `k0`, and so on.

    @classmethod
    def of(cls, text: str, known: Collection[str]) -> "Formula":
        """As in a filter, a key's name wins over a division, and any name can be put in double quotes."""
        if len(text) > _LONGEST:
            raise InvalidValueError(f"The expression is longer than {_LONGEST} characters. Log a part of it as a key.")
        keys, parts, at = list[str](), [], 0
        while token := _TOKEN.search(text, at):
            ends = [end.start() for end in _END_OF_WORD.finditer(text, token.start() + 1)]
            name = next((text[token.start() : end] for end in reversed(ends) if text[token.start() : end] in known), "")
            is_call = text[token.end() :].lstrip().startswith("(") and token[0] in _FUNCTIONS
            if token["quoted"] or (name and not is_call and name != token["number"]):
                at = token.end() if token["quoted"] else token.start() + len(name)
                if (name := (token["quoted"] or "").replace('""', '"') or name) not in known:
                    raise not_found("key", name, known)
                keys += [] if name in keys else [name]
                parts.append(f"k{keys.index(name)}")
            elif token["word"] and not is_call:
                raise not_found("key", token["word"], known)
            else:
                parts.append(token[0].replace("^", "**"))
                at = token.end()
        try:
            formula = cls(keys, ast.parse(" ".join(parts).replace("* *", "**"), mode="eval").body)
            formula.values(dict.fromkeys(keys, np.ones(1)))
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            raise InvalidValueError(f"The expression cannot be read. {_ADVICE}") from None
        if not keys:
            raise InvalidValueError(f"The expression names no key. {_ADVICE}")
        return formula

    def values(self, columns: Mapping[str, Floats]) -> Floats:
        def value(node: ast.expr) -> Any:
            match node:
                case ast.Constant(value=int() | float() as number):
                    return float(number)
                case ast.Name(id=name) if name not in _FUNCTIONS:
                    return columns[self.keys[int(name[1:])]]
                case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                    return _OPERATORS[type(op)](value(operand))
                case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                    return _OPERATORS[type(op)](value(left), value(right))
                case ast.Call(ast.Name(id=name), given, []) if (
                    name in _FUNCTIONS and len(given) == _FUNCTIONS[name].nin
                ):
                    return _FUNCTIONS[name](*map(value, given))
            raise ValueError

        with np.errstate(all="ignore"):
            return np.asarray(value(self.tree), dtype=float)
