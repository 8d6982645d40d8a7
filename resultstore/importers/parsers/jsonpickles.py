"""The plain values of what jsonpickle wrote. Nothing that a file names is imported or called."""

import base64
import json
import math
import re
import zlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, ValidationError, convert

from resultstore.core.scalars import key_text
from resultstore.importers.parsers.cells import MISSING
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.jsonpickle_ids import Numbering, is_numpy, is_reference
from resultstore.importers.parsers.rich_values import LeftOutError

MAX_ITEMS, _MAX_SEARCHED = 1_000_000, 5_000_000  # In a file.

_ITEM_BYTES = 16
_DTYPE = re.compile(r"bool|object|(?:u?int|float)\d+|[<>|][USifu]\d{1,4}|(?:datetime|timedelta)64\[\w+\]")
_KEY = "json://"


class _Array(Struct):
    dtype: str
    values: Any = None
    base: Any = None
    shape: list[int] = []
    strides: list[int] | None = None
    offset: int = 0
    order: Literal["C", "F"] = "C"
    byteorder: Literal["<", ">", "|", "S"] = "|"


class Decoder:
    """For one file. A value that cannot be read is reported and left out; in a list, it is None."""

    def __init__(self, root: Any, path: Path, diagnostics: Diagnostics, numbers_dicts: bool) -> None:
        self._root, self._path, self._diagnostics, self._numbers_dicts = root, path, diagnostics, numbers_dicts
        self._items = self._searched = 0
        self._expanding: list[int] = []

    def plain(self, value: Any, fits: Callable[[Any], bool] = lambda _: True) -> Any:
        """A part of the file. If it repeats another, that one `fits`."""
        try:
            return self._plain(value, fits)
        except LeftOutError as error:
            if self._expanding:
                raise
            self._diagnostics.skip(self._path, str(error))
            return MISSING

    def _plain(self, value: Any, fits: Callable[[Any], bool]) -> Any:
        if self._expanding:
            self._expand(1 + (len(value) // _ITEM_BYTES if type(value) is str else 0))
        if type(value) is list:
            return [None if item is MISSING else item for item in map(self.plain, value)]
        if type(value) is not dict:
            return value
        if is_reference(value):
            target = self._target(value, fits)
            self._expanding.append(id(value))
            try:
                return self._plain(target, fits)
            finally:
                self._expanding.pop()
        if is_numpy(value):
            return self._numpy(value)
        if tag := next((tag for tag in ("py/tuple", "py/set") if tag in value), None):
            return self.plain(value[tag])
        entries = ((self._key(key), self.plain(item, _fitting(value, key))) for key, item in value.items())
        return {key: item for key, item in entries if item is not MISSING}

    def _key(self, key: str) -> str:
        if self._expanding:
            self._expand(len(key) // _ITEM_BYTES)
        try:
            given = self._plain(json.loads(key.removeprefix(_KEY)), bool) if key.startswith(_KEY) else key
        except (ValueError, LeftOutError):
            return key
        return key_text(tuple(given) if type(given) is list else given)

    @cached_property
    def _numbering(self) -> Numbering:
        return Numbering(self._root, self._numbers_dicts, self._search)

    def _target(self, reference: dict[str, Any], fits: Callable[[Any], bool]) -> Any:
        try:
            if id(reference) in self._expanding:
                raise ValueError(reference)
            target, is_sure = self._numbering.target(reference, fits)
        except ValueError:
            raise LeftOutError(
                "repeats values by a number (py/id) that does not tell which, so those were left out."
            ) from None
        if not is_sure:
            reason = (
                "repeats values by a number (py/id) that fits several. Each was read as an earlier one of its list."
            )
            self._diagnostics.note(self._path, reason)
        return target

    def _search(self, amount: int) -> None:
        self._searched += amount
        if self._searched > _MAX_SEARCHED:
            raise ValueError(amount)

    def _expand(self, items: int) -> None:
        if self._items + items > MAX_ITEMS:
            raise LeftOutError(f"has packed arrays or repeats past {MAX_ITEMS:,} items, so those were left out.")
        self._items += items

    def _numpy(self, given: dict[str, Any]) -> Any:
        if "value" in given or type(given.get("values", "")) is not str:
            return self.plain(given.get("value", given.get("values")))
        try:
            array = self._array(given)
            return (array.astype(str) if array.dtype.kind in "MmS" else array).tolist()
        except (ValidationError, ValueError, TypeError, OverflowError, zlib.error):
            raise LeftOutError("has arrays that are damaged or of an unknown type, so those were left out.") from None

    def _array(self, given: dict[str, Any], is_base: bool = False) -> Any:
        import numpy as np

        about = convert(given, _Array)
        if not _DTYPE.fullmatch(about.dtype) or min([about.offset, *about.shape]) < 0:
            raise ValueError(about.dtype)
        dtype = np.dtype(about.dtype).newbyteorder(about.byteorder)
        size = math.prod(about.shape) * dtype.itemsize
        # An array of no elements can still have any number of empty rows.
        self._expand(math.prod(filter(None, about.shape)) * (1 + dtype.itemsize // _ITEM_BYTES))
        if about.base is not None:
            base = self._target(about.base, is_numpy) if is_reference(about.base) else about.base
            if is_base or dtype.hasobject:
                raise ValueError(about.dtype)
            viewed = self._array(base, is_base=True)
            dtype = np.dtype(about.dtype).newbyteorder(viewed.dtype.byteorder).newbyteorder(about.byteorder)
            return np.ndarray(about.shape, dtype, viewed.tobytes("A"), about.offset, about.strides)
        if type(about.values) is not str:
            values = np.array(self.plain(about.values), object)
            self._expand(values.size * (1 + dtype.itemsize // _ITEM_BYTES))
            return values.astype(dtype, order=about.order)
        limit = (MAX_ITEMS - self._items) * _ITEM_BYTES if dtype.hasobject else size
        data = zlib.decompressobj().decompress(base64.b64decode(about.values), limit + 1)
        if dtype.hasobject:  # Packed as JSON.
            self._expand(len(data) // 2)
            return np.array(json.loads(data), object)
        return np.frombuffer(data, dtype).reshape(about.shape, order=about.order)


def _fitting(entries: dict[str, Any], key: str) -> Callable[[Any], bool]:
    """The steps under `x_T` are as many whole numbers as the curve under `x` has points."""
    curve = entries.get(key.removesuffix("_T"))
    if not key.endswith("_T") or type(curve) is not list:
        return lambda _: True

    def are_steps(value: Any) -> bool:
        if type(value) is not list:
            is_array = is_numpy(value) and "int" in value["dtype"] and "value" not in value
            return is_array and value.get("shape") in (None, [len(curve)])
        if value is curve or len(value) != len(curve):
            return False
        return all(type(step) is int or (is_numpy(step) and "int" in step["dtype"]) for step in value)

    return are_steps
