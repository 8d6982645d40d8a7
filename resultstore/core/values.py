"""Turn what users log into plain values: numbers, booleans, text, None, lists and dicts of those.

Everything is copied, so that a caller may change its objects as soon as a call returns.
"""

import argparse
import dataclasses
import enum
import math
import re
import reprlib
import sys
import types
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from resultstore.errors import InvalidTypeError, InvalidValueError, LimitError

MAX_DEPTH = 64
MAX_KEYS = 100_000
MAX_NAME_BYTES = 2_000  # PostgreSQL indexes no entry over 2,704 bytes.
MAX_SIZE = 32 * 2**20
MAX_ARRAY = 10_000
MAX_INT_DIGITS = 100_000
MAX_EXACT_INT = 2**53  # Up to here a float holds every integer.

_ITEM_SIZE = 16
_NUMBERS = frozenset({float, int, bool, type(None)})
_SURELY_SHORT = MAX_NAME_BYTES // 8
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_RAISED = re.compile(r"^([A-Za-z_][\w.]*)(?::|$)", re.MULTILINE)
_CIRCULAR = "<circular reference>"


def flatten(mapping: Mapping[Any, Any], notices: dict[str, str] | None = None) -> dict[str, Any]:
    """A mapping as plain values under `/`-joined keys. What had to be changed is told in `notices`."""
    flat = _flat_numbers(mapping)
    return _Copier(notices).flatten(mapping) if flat is None else flat


def plain_config(config: object) -> dict[str, Any]:
    """A config of any supported kind as a nested dict of plain values."""
    mapping = _as_mapping(config)
    if mapping is None:
        raise InvalidTypeError(
            f"A config must be a mapping, a dataclass, an argparse.Namespace, or a pydantic or OmegaConf "
            f"object, not {type(config).__name__}. Pass one such as {{'lr': 0.01}}."
        )
    nested: dict[str, Any] = _Copier(None, objects=True).plain(mapping, "config")
    flatten(nested)  # Raises past the limits on keys.
    return nested


def plain_value(value: object) -> Any:
    """One value as the store would give it back."""
    return _Copier(None, objects=True).plain(value, "value")


def whole_number(value: object) -> int | None:
    """The value as a step, or None when it cannot be one."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and abs(value) <= MAX_EXACT_INT else None


def own_step(flat: Mapping[str, Any]) -> int | None:
    """The step that a result's keys give, if any."""
    step = whole_number(flat.get("step"))
    return whole_number(flat.get("training_iteration")) if step is None else step


def failure_in(text: str) -> tuple[str | None, str]:
    """The type and message of the exception in a printed traceback; for other text, None and the text."""
    _, found, rest = text.rpartition("Traceback (most recent call last):")
    match = _RAISED.search(rest) if found else None
    return (match[1].rpartition(".")[2], rest[match.end() :].strip()) if match else (None, text.strip())


def checked_step(step: object, argument: str = "step") -> int:
    number = whole_number(step)
    if number is None and (number := whole_number(plain_value(step))) is None:
        raise InvalidTypeError(
            f"{argument} must be a whole number up to 2**53, not {reprlib.repr(step)}. "
            "Log a fraction, such as an epoch of 1.5, as an ordinary key."
        )
    return number


def checked_name(name: object, kind: str) -> str:
    """The name of a trial, experiment or tag."""
    if type(name) is int:
        name = str(name)
    if not isinstance(name, str):
        raise InvalidTypeError(f"The {kind}'s name must be text, not {type(name).__name__}.")
    if not name:
        raise InvalidValueError(f"The {kind}'s name is empty. Give it one.")
    _check_length(name, f"The {kind}'s name")
    return str.__str__(name)


def checked_result(result: object) -> Mapping[Any, Any]:
    if not isinstance(result, Mapping):
        raise InvalidTypeError(
            f"A result must be a mapping of keys to values, not {type(result).__name__}. "
            "Pass one such as {'loss': 0.5}."
        )
    return result


def split_config(result: Mapping[Any, Any]) -> tuple[Mapping[Any, Any], Mapping[Any, Any] | None]:
    """A result's metrics, and the config that it carries, if any."""
    if "config" not in result or not isinstance(result["config"], Mapping):
        return result, None
    metrics = dict(result)
    return metrics, metrics.pop("config")


def as_text(value: object) -> str:
    """An object's text, free of what differs between two runs of one program."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    try:
        return _ADDRESS.sub("", str(value))
    except Exception:
        return f"<{type(value).__qualname__} object>"


def _flat_numbers(mapping: Mapping[Any, Any]) -> dict[str, Any] | None:
    """The usual result, a flat dict of numbers, recognised with no loop in Python."""
    if type(mapping) is not dict or len(mapping) > MAX_KEYS:
        return None
    flat = mapping.copy()
    if not _NUMBERS.issuperset(map(type, flat.values())):
        return None
    try:
        short = len("".join(flat)) <= _SURELY_SHORT or max(map(len, flat)) <= _SURELY_SHORT
    except TypeError:  # A key that is no text.
        return None
    return flat if short else None


def _check_length(name: str, what: str) -> None:
    # A NUL or a lone surrogate is stored as 7 bytes.
    if len(name) > MAX_NAME_BYTES or len(name.encode(errors="namereplace")) + 6 * name.count("\0") > MAX_NAME_BYTES:
        raise LimitError(f"{what} {name[:40]!r}... is longer than the limit of {MAX_NAME_BYTES:,} bytes. Shorten it.")


def _as_mapping(value: Any) -> Mapping[Any, Any] | None:
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf and isinstance(value, omegaconf.DictConfig):
        try:
            return dict(omegaconf.OmegaConf.to_container(value, resolve=True))
        except omegaconf.errors.OmegaConfBaseException:
            return dict(omegaconf.OmegaConf.to_container(value))
    if isinstance(value, Mapping):
        return value
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    pydantic = sys.modules.get("pydantic")
    return dict(value) if pydantic and isinstance(value, pydantic.BaseModel) else None


def _key_text(key: object) -> str:
    return str.__str__(key) if isinstance(key, str) else as_text(key)


def _unpacked(array: Any) -> Any:
    """An array or tensor as a number or a list; the array itself when it is neither."""
    try:
        size = math.prod(array.shape)
        if size > MAX_ARRAY or getattr(getattr(array, "dtype", None), "kind", "") in ("M", "m"):
            return array
        source = array if hasattr(array, "tolist") else array.numpy()
        unpacked = source.item() if size == 1 else source.tolist()
        # NumPy's long double has no Python twin, and unpacks to itself.
        return float(unpacked) if hasattr(unpacked, "shape") and unpacked.dtype.kind == "f" else unpacked
    except Exception:
        return array


class _Copier:
    """One walk through a user's object, which stops at the limits before the cost is paid."""

    def __init__(self, notices: dict[str, str] | None, objects: bool = False) -> None:
        self._notices = {} if notices is None else notices
        self._objects = objects
        self._room = MAX_SIZE
        self._path: list[int] = []

    def flatten(self, mapping: Mapping[Any, Any]) -> dict[str, Any]:
        keys: list[str] = []
        values: list[Any] = []
        self._walk(mapping, "", keys, values, leaves_first=False)
        if max(map(len, keys), default=0) > _SURELY_SHORT:
            for key in keys:
                _check_length(key, "The key")
        flat = dict(zip(keys, values, strict=True))
        if len(flat) == len(keys):
            return flat
        # Two paths spell one key. The less nested one keeps it, whatever the order of the mapping.
        keys, values, self._room = [], [], MAX_SIZE
        self._walk(mapping, "", keys, values, leaves_first=True)
        return self._distinct(keys, values)

    def plain(self, value: Any, key: str) -> Any:
        kind = type(value)
        if kind in _NUMBERS:
            return value
        if kind is str:
            self._spend(len(value), key)
            return value
        if kind is list or kind is tuple:
            return self._list(value, key)
        if isinstance(value, enum.Enum):
            return self._text(value, key)
        if isinstance(value, float):
            return float(value)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, str):
            return self.plain(str.__str__(value), key)
        if (mapping := _as_mapping(value)) is not None and (self._objects or isinstance(value, Mapping)):
            return self._dict(value, mapping, key)
        if isinstance(value, set | frozenset):
            return sorted(self._list(value, key), key=lambda item: (0, item) if type(item) is int else (1, str(item)))
        if isinstance(value, Sequence | deque) and not isinstance(value, bytes | bytearray):
            return self._list(value, key)
        if hasattr(value, "shape") and (unpacked := _unpacked(value)) is not value:
            return self.plain(unpacked, key)
        return self._text(value, key)

    def _walk(
        self, mapping: Mapping[Any, Any], prefix: str, keys: list[str], values: list[Any], leaves_first: bool
    ) -> None:
        if len(keys) + len(mapping) > MAX_KEYS:
            raise LimitError(f"More than the limit of {MAX_KEYS:,} keys at once. Log them in several calls.")
        if len(prefix) > _SURELY_SHORT:
            _check_length(prefix, "The key")
        self._enter(mapping, prefix)
        items: Any = mapping.items()
        if leaves_first:
            items = sorted(items, key=lambda item: isinstance(item[1], Mapping))
        for key, value in items:
            key = prefix + (key if type(key) is str else _key_text(key))
            kind = type(value)
            if kind in _NUMBERS:
                pass
            elif kind is str:
                self._room -= len(value)
            elif kind is list:
                value = self._list(value, key)
            elif (kind is dict or isinstance(value, Mapping)) and value and id(value) not in self._path:
                self._walk(value, key + "/", keys, values, leaves_first)
                continue
            else:
                value = self.plain(value, key)
            keys.append(key)
            values.append(value)
        self._path.pop()
        if self._room < 0:
            longest = max(zip(keys, values, strict=True), key=lambda item: len(item[1]) if type(item[1]) is str else 0)
            self._spend(0, longest[0])

    def _distinct(self, keys: list[str], values: list[Any]) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        taken = set(keys)
        for key, value in zip(keys, values, strict=True):
            name, number = key, 1
            while name in flat or (number > 1 and name in taken):
                number += 1
                name = f"{key} ({number})"
            if number > 1:
                self._notices[name] = f"Two values flatten to the key {key!r}. One is stored as {name!r}."
            flat[name] = value
        return flat

    def _list(self, items: Any, key: str) -> Any:
        if id(items) in self._path:
            return _CIRCULAR
        self._spend(_ITEM_SIZE * len(items), key)
        if _NUMBERS.issuperset(map(type, items)):
            return list(items)
        self._enter(items, key)
        copy = [self.plain(item, key) for item in items]
        self._path.pop()
        return copy

    def _dict(self, owner: object, mapping: Mapping[Any, Any], key: str) -> Any:
        if id(owner) in self._path:
            return _CIRCULAR
        self._spend(_ITEM_SIZE * len(mapping), key)
        self._enter(owner, key)
        names = [self.plain(_key_text(name), key) for name in mapping]
        values = [self.plain(value, name) for name, value in zip(names, mapping.values(), strict=True)]
        self._path.pop()
        return self._distinct(names, values)

    def _text(self, value: object, key: str) -> Any:
        if isinstance(value, bytes | bytearray):
            self._spend(len(value), key)
        self._notices[key] = (
            f"The value of {key!r} is a {type(value).__name__}, so it is stored as its text. "
            f"Log a number, text, a list or an array of up to {MAX_ARRAY:,} elements to get it back exactly."
        )
        return self.plain(as_text(value), key)

    def _enter(self, container: object, key: str) -> None:
        if len(self._path) >= MAX_DEPTH:
            raise LimitError(f"{key[:60]!r} is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
        self._path.append(id(container))

    def _spend(self, size: int, key: str) -> None:
        self._room -= size
        if self._room < 0:
            raise LimitError(
                f"With {key[:60]!r}, this call passes the limit of {MAX_SIZE:,} characters of text or "
                f"{MAX_SIZE // _ITEM_SIZE:,} list items. Save large data to a file and log its path."
            )
