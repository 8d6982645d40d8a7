"""Decode the few protobuf messages of W&B's that hold a run's results. Bad bytes raise ValueError."""

import json
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import DecodeError
from msgspec.json import Decoder

from resultstore.core.values import MAX_DEPTH

HISTORY, SUMMARY, OUTPUT, CONFIG, STATS, ALERT, METRIC, RAW_OUTPUT, RUN, EXIT = 2, 3, 4, 5, 7, 10, 12, 13, 17, 18

_KINDS = frozenset({HISTORY, SUMMARY, OUTPUT, CONFIG, STATS, ALERT, METRIC, RAW_OUTPUT, RUN, EXIT})
_FIXED_SIZES = {1: 8, 5: 4}
_strict_json = Decoder().decode

Item = tuple[list[str], Any]  # A value, under the keys that lead to it.


class Message:
    """Its fields by number. One that is absent has protobuf's default."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[int | bytes]] = {}
        for number, value in _fields(data):
            self._fields.setdefault(number, []).append(value)

    def all(self, number: int) -> list[bytes]:
        return [value for value in self._fields.get(number, ()) if isinstance(value, bytes)]

    def last(self, number: int) -> bytes:
        return [b"", *self.all(number)][-1]

    def text(self, number: int) -> str:
        return self.last(number).decode(errors="replace")

    def integer(self, number: int) -> int:
        value = self._fields.get(number, [0])[-1]
        return 0 if isinstance(value, bytes) else value - (value >> 63 << 64)

    def seconds(self, number: int) -> float:
        time = Message(self.last(number))
        return time.integer(1) + time.integer(2) / 1e9

    def items(self, number: int = 1) -> list[Item]:
        """Those of a history, summary or config."""
        return list(map(_item, self.all(number)))


class Header(NamedTuple):
    """What a record of the kind `RUN` says. One comes first, and another with each change of name or tags."""

    id: str
    project: str
    name: str
    started_at: float
    config: list[Item]
    tags: dict[str, str | None]

    @classmethod
    def of(cls, run: Message) -> "Header":
        tags = {"group": run.text(6), "job_type": run.text(7), "notes": run.text(9), "sweep": run.text(12)}
        labels = dict.fromkeys((label.decode(errors="replace") for label in run.all(10) if label), "")
        config = Message(run.last(4)).items()
        given: dict[str, str | None] = {**labels, **{key: text for key, text in tags.items() if text}}
        return cls(run.text(1), run.text(3), run.text(8), run.seconds(17), config, given)


def kind_of(record: bytes) -> tuple[int, bytes]:
    """A record's kind and message; 0 for the kinds that hold nothing for a store."""
    for number, value in _fields(record):
        if number in _KINDS and isinstance(value, bytes):
            return number, value
    return 0, b""


def nested(items: list[Item], into: dict[str, Any] | None = None) -> dict[str, Any]:
    whole = {} if into is None else into
    for keys, value in items:
        inner = whole
        for key in keys[:-1]:
            if type(inner.get(key)) is not dict:
                inner[key] = {}
            inner = inner[key]
        inner[keys[-1]] = value
    return whole


def remove(whole: Any, keys: list[str]) -> None:
    for key in keys[:-1]:
        whole = whole.get(key) if type(whole) is dict else None
    if type(whole) is dict:
        whole.pop(keys[-1], None)


def _item(data: bytes) -> Item:
    """A value is JSON in field 16. Fields 4 to 8 can hold it by its type instead."""
    key, keys = "", []
    value: Any = None
    for number, field in _fields(data):
        if isinstance(field, int):
            if number in (4, 5):
                value = bool(field) if number == 4 else (field >> 1) ^ -(field & 1)
        elif number == 1:
            key = field.decode(errors="replace")
        elif number == 2:
            keys.append(field.decode(errors="replace"))
        elif number in (8, 16) and field:
            value = _json(field)
        elif number == 6 and len(field) == 8:
            (value,) = struct.unpack("<d", field)
        elif number == 7:
            value = field.decode(errors="replace")
    if len(keys) > MAX_DEPTH:
        raise ValueError("a key is nested too deeply")
    return keys or [key], value


def _json(data: bytes) -> Any:
    try:
        return _strict_json(data)
    except DecodeError:  # As for NaN.
        return json.loads(data.decode(errors="replace"))


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at, size = 0, len(data)
    while at < size:
        tag, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
        wire = tag & 7
        if wire == 2:
            length, at = (data[at], at + 1) if at < size and data[at] < 128 else _varint(data, at)
        elif wire == 0:
            value, at = _varint(data, at)
            yield tag >> 3, value
            continue
        elif not (length := _FIXED_SIZES.get(wire, 0)):
            raise ValueError("a field has an unknown type")
        if at + length > size:
            raise ValueError("a field is longer than its message")
        yield tag >> 3, data[at : (at := at + length)]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value & (2**64 - 1), at + count + 1
    raise ValueError("a number has no end")
