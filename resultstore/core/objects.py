"""Describe an object in a config, so that two objects that differ in a field get different descriptions.

An object keeps its own text where that shows every field, because stores hold that text and a resume must find it.
Of a library's object only the constructor's arguments count: the rest is state, which differs between processes.
"""

import enum
import functools
import os
import re
import types
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from resultstore.core import containers, library_arguments
from resultstore.core.masking import MASK, Masker, masked
from resultstore.core.origins import is_library
from resultstore.core.scalars import array_text, as_text, digest, is_unordered, key_text, unpacked, without_addresses

CIRCULAR = "<circular reference>"
CLASS_KEY, TEXT_KEY = "__class__", "__text__"

_MAX_VISITS, _MAX_WALK_DEPTH = 200_000, 60
# Past these, a field is stored as a digest.
_MAX_KEYS, _MAX_ITEMS, _MAX_DEPTH, _MAX_KEY_LENGTH, _MAX_TEXT = 200, 1_000, 8, 50, 10_000
_SCALARS = frozenset({bool, int, float, str})
_MARKER_MODULES = ("abc", "typing", "typing_extensions")
_HANDLE_MODULES = {"_io", "_thread", "asyncio", "concurrent", "logging", "multiprocessing", "queue", "threading"}


class Describer:
    """Describes the objects of one config, with one bound on the work for them all."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._secrets: list[str] = []
        self._visits = 0
        self._path: list[int] = []
        # For each value that was met, the ways in which a text could show it.
        self._expected_texts: list[tuple[str, ...]] = []

    def describe(self, value: Any) -> Any:
        """Text, or a dict of plain values."""
        text = as_text(value)
        if containers.is_config_dict(value) and ":" in text:
            return text  # It is YAML, and complete.
        self._expected_texts, self._secrets = [], []
        tree = self._tree(value)
        if type(tree) is not dict:
            return tree
        # A secret is recognised by its field's name, which the object's text may leave out.
        if self._shows_all(value, text) and not any(secret in masked(text) for secret in self._secrets):
            return self._masker.value(text)
        return {name: _or_digest(field) for name, field in tree.items()} if len(tree) <= _MAX_KEYS else _or_digest(tree)

    def as_config(self, value: Any) -> dict[str, Any] | None:
        """The fields of an object of the user's that is itself the config."""
        kind = value if isinstance(value, type) else type(value)
        if is_library(kind.__module__) or _library_bases(kind):
            return None
        fields = _class_fields(kind) | ({} if value is kind else _instance_fields(value))
        self._path = [id(value)]
        return {name: _or_digest(field) for name, field in self._dict(fields).items()} or None

    def _shows_all(self, value: Any, text: str) -> bool:
        if isinstance(value, type) or containers.is_flags(value) or not _text_owner(type(value)):
            return False
        if _inherits_text(value):
            # Such a text, a network's for one, is full of numbers that are not these fields'.
            fields = _instance_fields(value).items()
            return all(
                _is_handle(field) or re.search(rf"\b{re.escape(f'{name}={as_text(field)}')}(?![\w.])", text)
                for name, field in fields
            )
        if len(self._expected_texts) > _MAX_ITEMS:
            return False
        # Each value needs a place of its own in the text.
        for spellings in sorted(self._expected_texts, key=lambda ways: -max(map(len, ways), default=0)):
            for spelling in spellings:
                text, found = re.subn(rf"(?<![\w.-]){re.escape(spelling)}(?!\w|\.\d)", "\0", text, count=1)
                if found:
                    break
            else:
                return False
        return True

    def _tree(self, value: Any) -> Any:
        if value is None:
            return None
        if type(value) in _SCALARS:
            return self._scalar(value)
        if id(value) in self._path:
            return CIRCULAR
        self._visits += 1
        if len(self._path) >= _MAX_WALK_DEPTH or self._visits > _MAX_VISITS:
            return self._mark_not_shown(f"<{type(value).__qualname__} object>")
        self._path.append(id(value))
        try:
            return self._branch(value)
        except Exception:
            return self._leaf(value)
        finally:
            self._path.pop()

    def _branch(self, value: Any) -> Any:
        if isinstance(value, enum.Enum | bytes | bytearray | range):
            return self._leaf(value)
        if isinstance(value, str):
            return self._scalar(str.__str__(value))
        if (number_or_list := unpacked(value)) is not value:
            before = len(self._expected_texts)
            tree = self._tree(number_or_list)
            if type(tree) in _SCALARS:
                self._expected_texts[before:] = [(str(tree), as_text(value))]
            return tree
        if isinstance(value, Mapping):
            return self._mapping(value)
        if isinstance(value, Sequence | deque | set | frozenset):
            return self._list(value)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if text := array_text(value):
            return self._mark_not_shown(text)
        return self._object(value)

    def _object(self, value: Any) -> Any:
        kind = value if isinstance(value, type) else type(value)
        fields, shared = _fields(value), _class_fields(kind) if _reads_class(value) else {}
        if not fields and not shared:
            return self._library_object(value)
        if len(self._path) > 1:
            self._expected_texts.append((kind.__name__, _class_name(kind)))
        own = self._dict(fields)
        before = len(self._expected_texts)
        tree = {CLASS_KEY: _class_name(kind), **self._dict({k: v for k, v in shared.items() if k not in own}), **own}
        if len(self._path) == 1:
            del self._expected_texts[before:]  # A text need not show its class's constants.
        return tree | {TEXT_KEY: as_text(value)} if _inherits_text(value) else tree

    def _library_object(self, value: Any) -> Any:
        """A library object's text, with its constructor's arguments if the text hides any."""
        text = as_text(value) if _text_owner(type(value)) else ""
        if not (given := library_arguments.missing_from(text, value)):
            return self._leaf(value)
        self._mark_not_shown("")
        return {CLASS_KEY: _class_name(type(value)), **self._dict(given)} | ({TEXT_KEY: text} if text else {})

    def _mapping(self, mapping: Mapping[Any, Any]) -> Any:
        if containers.size(mapping) > _MAX_VISITS:
            return self._mark_not_shown(f"<{type(mapping).__qualname__} of {containers.size(mapping)}>")
        entries = containers.entries(mapping)
        found = {key_text(key): value for key, value in entries}
        if any(is_unordered(key) for key, _ in entries):
            self._mark_not_shown("")  # A text that has the key in order does so by chance.
        if type(path := found.get("PATH")) is str and (mapping is os.environ or path == os.environ.get("PATH")):
            return "<environment>"
        self._expected_texts += [(key,) for key in found] or [("{}",)]
        return self._dict(found)

    def _dict(self, fields: Mapping[Any, Any]) -> dict[str, Any]:
        self._visits += len(fields)
        tree = {}
        for key, value in fields.items():
            name, before = key_text(key), len(self._expected_texts)
            tree[name] = self._tree(value)
            if isinstance(value, str | bytes) and self._masker.value(tree[name], name) == MASK:
                self._secrets.append(tree[name])
                tree[name] = MASK
                del self._expected_texts[before:]  # The text need not show a secret.
            elif name.startswith("_") and tree[name] in ([], {}):
                del self._expected_texts[before:]  # A cache, still empty.
        return tree

    def _list(self, container: Any) -> Any:
        if containers.size(container) > 10 * _MAX_VISITS:
            return self._mark_not_shown(f"<{type(container).__qualname__} of {containers.size(container)}>")
        items = containers.items(container)
        is_set = isinstance(container, set | frozenset)
        if len(items) > _MAX_ITEMS and not is_set and _SCALARS.issuperset(map(type, items)):
            self._visits += len(items) // 100
            return self._mark_not_shown(_or_digest(items))
        self._visits += len(items)
        tree = [self._tree(item) for item in items]
        if not items:
            self._expected_texts.append(("[]", "()", "set()"))
        if is_set and len(items) > 1 and any(type(item) is not int for item in items):
            self._mark_not_shown("")  # Its text has another order in each process.
        return sorted(tree, key=_canonical) if is_set else tree

    def _function(self, function: types.FunctionType) -> str:
        """A name says which function it is, but for a lambda, and for what a nested function has captured."""
        code = function.__code__
        is_lambda = function.__name__ == "<lambda>"
        if not (is_lambda or "<locals>" in function.__qualname__):
            return self._leaf(function)
        captured = dict(
            zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        )
        captured |= function.__kwdefaults__ or {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                captured[name] = cell.cell_contents
        if is_library(function.__module__):  # Such as one of optax's schedules.
            captured, is_lambda = library_arguments.settings(function.__module__, captured), False
        if not captured and not is_lambda:
            return self._leaf(function)
        parts = [as_text(function)]
        if is_lambda:
            parts.append(f"code {_code_digest(code)}")
            known = function.__globals__
            captured |= {name: known[name] for name in code.co_names if type(known.get(name)) in _SCALARS}
        parts += [f"{name}={_canonical(_or_digest(value))}" for name, value in self._dict(captured).items()]
        return self._mark_not_shown(", ".join(parts))

    def _scalar(self, value: Any) -> Any:
        if type(value) is not str:
            text = _canonical(value)
            self._expected_texts.append((text, repr(value)) if abs(value) < 1e300 else (text,))
            return value
        self._expected_texts.append((repr(value), value) if value else ("''", '""'))
        return self._masker.value(value)

    def _leaf(self, value: Any) -> str:
        if len(self._path) > 1 and _is_handle(value):
            return f"<{type(value).__qualname__} object>"
        text = as_text(value)
        if len(self._path) > 1:
            self._expected_texts.append((text, without_addresses(str(containers.read(repr, value)))))
        return text

    def _mark_not_shown(self, text: str) -> str:
        self._expected_texts.append(())
        return text


def _fields(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, type):
        return {}
    if isinstance(value, functools.partial):
        return {"func": value.func, **{f"args.{n}": arg for n, arg in enumerate(value.args)}, **value.keywords}
    if isinstance(value, types.MethodType):
        owner = value.__self__
        is_users = not isinstance(owner, type) and not is_library(type(owner).__module__)
        return {"method": value.__qualname__, "self": owner} if is_users else {}
    if is_library(type(value).__module__) and hasattr(type(value), "__attrs_attrs__"):
        return {}
    return containers.as_mapping(value) or containers.declared_fields(value) or _instance_fields(value)


def _instance_fields(value: Any) -> dict[str, Any]:
    """What the user's code has put on an object. No property is run: it may be slow, or change something."""
    kind = type(value)
    own = _own_classes(kind)
    if not own:
        return {}
    fields = dict(vars(value)) if kind.__dictoffset__ else {}
    members = {name: member for owner in own for name, member in vars(owner).items()}
    for name, member in members.items():
        if isinstance(member, types.MemberDescriptorType):
            with suppress(AttributeError):
                fields[name] = member.__get__(value)
        elif isinstance(member, functools.cached_property):
            fields.pop(name, None)
    if _library_bases(kind):
        # The rest is the library's state, such as a module's weights and hooks.
        codes = [getattr(vars(owner).get("__init__"), "__code__", None) for owner in own]
        named = {name for code in codes if code for name in code.co_names}
        fields = {name: field for name, field in fields.items() if name in named}
    return {name: field for name, field in fields.items() if not name.startswith("__")}


def _class_fields(kind: type) -> dict[str, Any]:
    members = {name: member for owner in _own_classes(kind) for name, member in vars(owner).items()}
    return {
        name: member
        for name, member in members.items()
        if not name.startswith("_") and not hasattr(type(member), "__get__")
    }


def _reads_class(value: Any) -> bool:
    """A class is named, unless it has no methods: then it is only a holder of values."""
    if not isinstance(value, type):
        return True
    members = [member for owner in _own_classes(value) for member in vars(owner).values()]
    return not _library_bases(value) and not any(isinstance(member, types.FunctionType) for member in members)


def _own_classes(kind: type) -> list[type]:
    return [owner for owner in reversed(kind.__mro__) if not is_library(owner.__module__)]


def _library_bases(kind: type) -> list[type]:
    bases = kind.__mro__[:-1]
    return [base for base in bases if is_library(base.__module__) and base.__module__ not in _MARKER_MODULES]


def _text_owner(kind: type) -> type | None:
    """The class that gives its objects their text, unless that is only a name and an address."""
    owners = (owner for name in ("__str__", "__repr__") for owner in kind.__mro__[:-1] if name in vars(owner))
    return next(owners, None)


def _inherits_text(value: Any) -> bool:
    """Whether an object of the user's is shown by a library's base class."""
    owner = _text_owner(type(value))
    return owner is not None and is_library(owner.__module__) and bool(_own_classes(type(value)))


def _class_name(kind: type) -> str:
    return (
        kind.__qualname__
        if kind.__module__ in ("__main__", "__mp_main__")
        else f"{kind.__module__}.{kind.__qualname__}"
    )


def _is_handle(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in _HANDLE_MODULES


def _code_digest(code: types.CodeType) -> str:
    constants = [
        _code_digest(item) if isinstance(item, types.CodeType) else f"{type(item).__name__} {as_text(item)}"
        for item in code.co_consts
    ]
    return digest(code.co_code, repr((constants, code.co_names)))


def _or_digest(tree: Any) -> Any:
    """A plain value, or its digest where it is too large to be read as part of a config."""
    if type(tree) is str and len(tree) > _MAX_TEXT:
        return f"<text of {len(tree)}, digest {digest(tree)}>"
    if type(tree) not in (list, dict):
        return tree
    keys = 0
    for count, (key, value, depth) in enumerate(_nodes(tree, 1)):
        keys += key is not None
        too_long = len(key or "") > _MAX_KEY_LENGTH or (type(value) is str and len(value) > _MAX_TEXT)
        if count >= _MAX_ITEMS or keys > _MAX_KEYS or depth > _MAX_DEPTH or too_long:
            name = tree.get(CLASS_KEY, f"dict of {len(tree)}") if type(tree) is dict else f"list of {len(tree)}"
            return f"<{name}, digest {digest(_canonical(tree))}>"
    return tree


def _nodes(tree: Any, depth: int) -> Iterator[tuple[str | None, Any, int]]:
    for key, value in tree.items() if type(tree) is dict else ((None, item) for item in tree):
        yield key, value, depth
        if type(value) in (list, dict):
            yield from _nodes(value, depth + 1)


def _canonical(tree: Any) -> str:
    """A plain value's text, whatever the order of its keys, and the same for 1 and 1.0."""
    if type(tree) is dict:
        return "{" + ", ".join(f"{key!r}: {_canonical(tree[key])}" for key in sorted(tree)) + "}"
    if type(tree) is list:
        return "[" + ", ".join(map(_canonical, tree)) + "]"
    if type(tree) is int and tree.bit_length() > 2000:
        return hex(tree)  # Python refuses to write so many decimal digits.
    return repr(int(tree) if type(tree) is float and tree.is_integer() else tree)
