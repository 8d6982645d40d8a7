"""Turn what users log into plain values: numbers, booleans, text, None, lists and dicts of those.

Everything is copied, so that a caller may change its objects as soon as a call returns.
"""

import enum
import re
import reprlib
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from resultstore.core import containers
from resultstore.core.attachments import Attachment
from resultstore.core.masking import Masker
from resultstore.core.objects import CIRCULAR, Describer
from resultstore.core.rich import detection
from resultstore.core.scalars import MAX_ARRAY, MAX_EXACT_INT as MAX_EXACT_INT, as_text as as_text, key_text, unpacked
from resultstore.core.text import Namer
from resultstore.errors import InvalidTypeError, InvalidValueError, LimitError

MAX_DEPTH = 64
MAX_KEYS = 100_000
MAX_NAME_BYTES = 2_000  # PostgreSQL indexes no entry over 2,704 bytes.
MAX_SIZE = 32 * 2**20
MAX_ATTACHED = 256 * 2**20
MAX_INT_DIGITS = 100_000

_ITEM_SIZE = 16
_NUMBERS = frozenset({float, int, bool, type(None)})
_SURELY_SHORT = MAX_NAME_BYTES // 8
_RAISED = re.compile(r"^([A-Za-z_][\w.]*)(?::|$)", re.MULTILINE)


def flatten(mapping: Mapping[Any, Any], notices: dict[str, str] | None = None) -> dict[str, Any]:
    """A mapping as plain values under `/`-joined keys. `notices` gets a warning for each altered value."""
    flat = flat_numbers(mapping)
    return _Copier(notices).flatten(mapping) if flat is None else flat


def distinct_keys(keys: list[str]) -> list[str]:
    """The keys, with each repeat renamed `key (2)`, `key (3)` and so on."""
    namer, names = Namer(keys, "{} ({})"), dict[str, None]()
    for key in keys:
        names[namer.take(key) if key in names else key] = None
    return list(names)


def plain_config(config: object, masker: Masker | None = None) -> dict[str, Any]:
    """A config of any supported kind as a nested dict of plain values.

    Secrets that are only found by looking into its objects are masked, and `masker` learns them.
    """
    nested = _Copier(None, masker or Masker()).config(config)
    flatten(nested)  # Raises past the limits on keys.
    return nested


def plain_value(value: object) -> Any:
    """One value as the store would give it back. The fields of its objects have their secrets masked."""
    return _Copier(None, Masker()).plain(value, "value")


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
    if type(step) is int and abs(step) <= MAX_EXACT_INT:  # Nearly every call's.
        return step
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


def checked_new_name(name: object, kind: str) -> str:
    """`checked_name` for a name that a person has typed, where only whitespace counts as empty."""
    return checked_name(name if not isinstance(name, str) or name.strip() else "", kind)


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


def flat_numbers(mapping: Mapping[Any, Any]) -> dict[str, Any] | None:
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


def _has_entries(value: object) -> bool:
    return issubclass(type(value), Mapping) and containers.size(value) > 0


class _Copier:
    """One walk through a user's object, which stops at the limits before the cost is paid."""

    def __init__(self, notices: dict[str, str] | None, masker: Masker | None = None) -> None:
        """With a masker, objects are described by their fields."""
        self._notices = {} if notices is None else notices
        self._describer = masker and Describer(masker)
        # Inside a dict or a dataclass, an attrs object or a ConfigDict is described as any other object is.
        self._reads_declared = False
        self._size_left, self._attached_bytes = MAX_SIZE, 0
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
        # Two paths give the same key. The less nested path keeps it, whatever the order of the mapping.
        keys, values, self._size_left, self._attached_bytes = [], [], MAX_SIZE, 0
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
        depth = len(self._path)
        try:
            return self._other(value, key)
        except LimitError:
            raise
        except Exception:
            del self._path[depth:]
            return self._text(value, key)

    def config(self, config: Any) -> dict[str, Any]:
        mapping = containers.as_mapping(config)
        if mapping is None:
            self._reads_declared = True
            is_named_tuple = isinstance(config, tuple) and hasattr(config, "_asdict")
            mapping = config._asdict() if is_named_tuple else containers.declared_fields(config)
        if mapping is None and self._describer:
            mapping = self._describer.as_config(config)
        if mapping is None:
            raise InvalidTypeError(
                "A config must be a mapping or an object with fields, such as a dataclass or an argparse.Namespace, "
                f"not {type(config).__name__}. Pass one such as {{'lr': 0.01}}."
            )
        nested: dict[str, Any] = self._dict(config, mapping, "config")
        return nested

    def _other(self, value: Any, key: str) -> Any:
        if isinstance(value, Attachment):
            return self._text(value, key) if self._describer else self._attached(value, key)
        if isinstance(value, enum.Enum):
            return self._text(value, key)
        if isinstance(value, float):
            return float(value)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, str):
            return self.plain(str.__str__(value), key)
        mapping = containers.as_mapping(value) if self._describer or isinstance(value, Mapping) else None
        if mapping is None and self._reads_declared:
            mapping = containers.declared_fields(value)
        if mapping is not None:
            return self._dict(value, mapping, key)
        if isinstance(value, set | frozenset):
            return sorted(self._list(value, key), key=lambda item: (0, item) if type(item) is int else (1, str(item)))
        if isinstance(value, bytes | bytearray):
            self._spend(len(value), key)
            return self._text(value, key)
        if isinstance(value, Sequence | deque):
            return self._list(value, key)
        if (number_or_list := unpacked(value)) is not value:
            return self.plain(number_or_list, key)
        return self.plain(self._describer.describe(value), key) if self._describer else self._rich_or_text(value, key)

    def _rich_or_text(self, value: object, key: str) -> Any:
        try:
            attachment = None if key.startswith("config/") else detection.as_attachment(value)
        except InvalidValueError as error:
            text = self._text(value, key)
            self._notices[key] = f"The value of {key!r} is stored as its text. {error}"
            return text
        return self._text(value, key) if attachment is None else self._attached(attachment, key)

    def _attached(self, attachment: Attachment, key: str) -> Attachment:
        self._attached_bytes += len(attachment.data or b"")
        if self._attached_bytes > MAX_ATTACHED:
            raise LimitError(
                f"With {key[:60]!r}, this call passes the limit of {MAX_ATTACHED >> 20} MiB of images and other rich "
                "values. Log them in several calls."
            )
        return attachment

    def _walk(
        self, mapping: Mapping[Any, Any], prefix: str, keys: list[str], values: list[Any], leaves_first: bool
    ) -> None:
        if len(keys) + containers.size(mapping) > MAX_KEYS:
            raise LimitError(f"More than the limit of {MAX_KEYS:,} keys at once. Log them in several calls.")
        if len(prefix) > _SURELY_SHORT:
            _check_length(prefix, "The key")
        self._enter(mapping, prefix)
        items: Any = mapping.items() if type(mapping) is dict else containers.entries(mapping)
        if leaves_first:
            items = sorted(items, key=lambda item: issubclass(type(item[1]), Mapping))
        for key, value in items:
            key = prefix + (key if type(key) is str else key_text(key))
            kind = type(value)
            if kind in _NUMBERS:
                pass
            elif kind is str:
                self._size_left -= len(value)
            elif kind is list:
                value = self._list(value, key)
            elif (value if kind is dict else _has_entries(value)) and id(value) not in self._path:
                self._walk(value, key + "/", keys, values, leaves_first)
                continue
            else:
                value = self.plain(value, key)
            keys.append(key)
            values.append(value)
        self._path.pop()
        if self._size_left < 0:
            longest = max(zip(keys, values, strict=True), key=lambda item: len(item[1]) if type(item[1]) is str else 0)
            self._spend(0, longest[0])

    def _distinct(self, keys: list[str], values: list[Any]) -> dict[str, Any]:
        names = distinct_keys(keys)
        for key, name in zip(keys, names, strict=True):
            if name != key:
                self._notices[name] = f"Two values flatten to the key {key!r}. One is stored as {name!r}."
        return dict(zip(names, values, strict=True))

    def _list(self, items: Any, key: str) -> Any:
        if id(items) in self._path:
            return CIRCULAR
        self._spend(_ITEM_SIZE * len(items), key)
        copy = containers.items(items)
        if _NUMBERS.issuperset(map(type, copy)):
            return copy
        self._enter(items, key)
        copy = [self.plain(item, key) for item in copy]
        self._path.pop()
        return copy

    def _dict(self, owner: object, mapping: Mapping[Any, Any], key: str) -> Any:
        if id(owner) in self._path:
            return CIRCULAR
        self._spend(_ITEM_SIZE * containers.size(mapping), key)
        self._enter(owner, key)
        entries = containers.entries(mapping)
        names = [self.plain(key_text(name), key) for name, _ in entries]
        values = [self.plain(value, name) for name, (_, value) in zip(names, entries, strict=True)]
        self._path.pop()
        return self._distinct(names, values)

    def _text(self, value: object, key: str) -> Any:
        if type(value) is containers.Unreadable:
            self._notices[key] = f"Reading the value of {key!r} raised an exception, so it is stored as {value}."
        else:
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
        self._size_left -= size
        if self._size_left < 0:
            raise LimitError(
                f"With {key[:60]!r}, this call passes the limit of {MAX_SIZE:,} characters of text or "
                f"{MAX_SIZE // _ITEM_SIZE:,} list items. Save large data to a file and log its path."
            )
