"""Read YAML, with the Python objects that `yaml.dump` writes into it as plain data.

A tag is only ever compared as text: nothing that the file names is imported, called or unpickled.
"""

import copy
import datetime
import io
import math
import pickletools
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import yaml
from msgspec import Struct, ValidationError, convert

from resultstore.core.objects import CIRCULAR, CLASS_KEY
from resultstore.core.scalars import MAX_ARRAY

_PYTHON = "tag:yaml.org,2002:python/"
_DTYPE = re.compile(r"[biufcSUOMm]\d{1,6}")
_TORCH_TYPES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": "<u2", "Bool": "|b1"}
_TORCH_TYPES |= {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "|i1", "Byte": "|u1"}
_SAME_AS = {"tuple": "seq", "list": "seq", "dict": "map", "none": "null", "long": "int", "unicode": "str"}
_SAME_AS |= {"bytes": "binary", "bool": "bool", "int": "int", "float": "float", "str": "str"}


class _Reduced(Struct):
    """An object as Python takes it apart for pickling."""

    args: list[Any] = []
    kwds: dict[Any, Any] = {}
    state: Any = None
    listitems: list[Any] | None = None
    dictitems: dict[Any, Any] | None = None


class _Dtype(str):
    """The name of a NumPy type, which remembers how its bytes are laid out."""

    layout: Any


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node in self.recursive_objects:  # As from each value of an OmegaConf to its parent.
            return CIRCULAR
        try:
            return super().construct_object(node, deep=True)
        except (LookupError, AttributeError):
            if not isinstance(node, yaml.ScalarNode):
                raise
            # PyYAML's own answer to `!!bool maybe` and `!!timestamp soon`.
            raise yaml.YAMLError(f"{node.value!r} is no {node.tag.rpartition(':')[2]}") from None

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """A key may be a tuple or any object, which is a list or a dict by now."""
        if not isinstance(node, yaml.MappingNode):
            raise yaml.YAMLError(f"line {node.start_mark.line + 1} has no mapping where its tag needs one")
        self.flatten_mapping(node)
        return {_key(self.construct_object(key)): self.construct_object(value) for key, value in node.value}

    def tagged(self, tag: str, node: Any) -> Any:
        kind, _, name = tag.removeprefix(_PYTHON).partition(":")
        if kind in _SAME_AS:
            plain = copy.copy(node)
            plain.tag = f"tag:yaml.org,2002:{_SAME_AS[kind]}"
            return self.construct_object(plain)
        if isinstance(node, yaml.ScalarNode):
            return name if kind in ("name", "module") else node.value
        held: Any = (
            self.construct_mapping(node) if isinstance(node, yaml.MappingNode) else self.construct_sequence(node)
        )
        if kind == "object":
            return _object(name, _Reduced(state=held))
        if kind in ("object/apply", "object/new"):
            return _object(name, _Reduced(args=held) if isinstance(held, list) else convert(held, _Reduced))
        return held


_Loader.add_multi_constructor("", _Loader.tagged)


def load_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


def _key(value: Any) -> Any:
    if not isinstance(value, list | dict):
        return value
    # One level only: through aliases, a short file can hold a list of any size.
    return str(tuple("..." if isinstance(item, list | dict) else item for item in value))


def _object(name: str, parts: _Reduced) -> Any:
    for pattern, read in _READERS:
        if pattern.fullmatch(name):
            with suppress(ValidationError, ValueError, OverflowError):  # The object is not what its name suggests.
                return read(name, parts)
    return _any_object(name, parts)


def _any_object(name: str, parts: _Reduced) -> Any:
    """The object's items, else its fields, else its arguments, such as an Enum member's value."""
    if parts.dictitems is not None or parts.listitems is not None:
        return parts.listitems if parts.dictitems is None else parts.dictitems
    # A class with slots has a pair of dicts for its state.
    states = [state for state in (parts.state if isinstance(parts.state, list) else [parts.state]) if state is not None]
    if states and all(isinstance(state, dict) for state in states):
        fields = {key: value for state in states for key, value in state.items()}
        if "training" in fields and "_modules" in fields:  # A torch module: its hooks and weights are no config.
            public = {key: value for key, value in fields.items() if key != "training" and str(key)[:1] != "_"}
            return {CLASS_KEY: name, **public, **convert(fields["_modules"], dict)}
        return fields["__dict__"] if "__pydantic_fields_set__" in fields and "__dict__" in fields else fields or name
    given = [*parts.args, *filter(None, [parts.kwds]), *states]
    return given[0] if len(given) == 1 else given or name


def _fields(name: str, parts: _Reduced) -> dict[Any, Any]:
    return convert(parts.state or {}, dict)


def _mapping(name: str, parts: _Reduced) -> dict[Any, Any]:
    given = parts.args[0] if parts.args and not name.endswith("defaultdict") else {}
    pairs = given.items() if isinstance(given, dict) else convert(given, list[tuple[Any, Any]])
    return {_key(key): value for key, value in pairs} | (parts.dictitems or {})


def _items(name: str, parts: _Reduced) -> Any:
    items = [*convert(parts.args[0] if parts.args else [], list), *(parts.listitems or [])]
    return frozenset(map(_key, items)) if name.endswith("set") else items


def _path(name: str, parts: _Reduced) -> str:
    return str((PureWindowsPath if "Windows" in name else PurePosixPath)(*convert(parts.args, list[str])))


def _fraction(name: str, parts: _Reduced) -> float:
    """Python has written `(1, 3)` and `("1/3",)`."""
    given = (
        convert(parts.args, tuple[int, int]) if len(parts.args) == 2 else convert(parts.args, tuple[str])[0].split("/")
    )
    top, bottom = map(int, [*given, 1][:2])
    return top / bottom if bottom else math.nan


def _partial(name: str, parts: _Reduced) -> dict[Any, Any]:
    function, args, keywords, _ = convert(parts.state, tuple[Any, list[Any], dict[Any, Any] | None, Any])
    return {"func": function, **({"args": args} if args else {}), **(keywords or {})}


def _omegaconf(name: str, parts: _Reduced) -> Any:
    """An interpolation stays as it was written, since a resolver can run anything."""
    fields = _fields(name, parts)
    return fields.get("_content", fields.get("_val"))


def _dtype(name: str, parts: _Reduced) -> _Dtype:
    import numpy as np

    code, state = convert(parts.args[:1], tuple[str])[0], convert(parts.state, list)
    if not _DTYPE.fullmatch(code) or state[1:2] not in (["<"], [">"], ["|"]):
        raise ValueError(code)
    if code[0] in "Mm":
        unit, count = convert(state[-1], tuple[Any, tuple[bytes, int, int, int]])[1][:2]
        code += f"[{count}{unit.decode()}]"
    try:
        layout = np.dtype(state[1] + ("O" if code[0] == "O" else code))
    except TypeError:  # NumPy's word for a type that it does not have.
        raise ValueError(code) from None
    named = _Dtype(layout.name)
    named.layout = layout
    return named


def _numbers(dtype: Any, data: Any, shape: list[int], by_columns: bool = False) -> Any:
    import numpy as np

    if not isinstance(dtype, _Dtype) or not isinstance(data, list if dtype.layout.hasobject else bytes):
        raise ValueError(dtype)
    if math.prod(filter(None, shape)) > MAX_ARRAY:
        return f"<{dtype} array of shape {tuple(shape)}>"
    if isinstance(data, list):
        return np.fromiter(data, object).reshape(shape).tolist()
    array = np.frombuffer(data, dtype.layout).reshape(shape, order="F" if by_columns else "C")
    return (array.astype(str) if array.dtype.kind in "Mm" else array).tolist()


def _scalar(name: str, parts: _Reduced) -> Any:
    return _numbers(*convert(parts.args, tuple[Any, Any]), shape=[])


def _array(name: str, parts: _Reduced) -> Any:
    _, shape, dtype, by_columns, data = convert(parts.state, tuple[int, list[int], Any, bool, Any])
    return _numbers(dtype, data, shape, by_columns)


def _tensor(name: str, parts: _Reduced) -> Any:
    """Its storage is five pickles, whose opcodes are listed and not run, then a length and the numbers."""
    import numpy as np

    saved, offset, shape, strides = convert(parts.args[:4], tuple[bytes, int, list[int], list[int]])
    file = io.BytesIO(saved)
    classes = [text for _ in range(5) for code, text, _ in pickletools.genops(file) if code.name == "GLOBAL"]
    kind = "".join(map(str, classes)).removeprefix("torch ").removesuffix("Storage")
    if kind not in _TORCH_TYPES or math.prod(filter(None, shape)) > MAX_ARRAY:
        return f"<tensor of shape {tuple(shape)}>"
    flat = np.frombuffer(saved, _TORCH_TYPES[kind], offset=file.tell() + 8)
    if kind == "BFloat16":  # The upper half of a float32.
        flat = (flat.astype("<u4") << 16).view("<f4")
    places = np.asarray(offset + sum(at * stride for at, stride in zip(np.indices(shape), strides, strict=True)))
    if places.size and not 0 <= places.min() <= places.max() < flat.size:
        raise ValueError(shape)
    return flat[places].tolist()


def _call(name: str, parts: _Reduced) -> str:
    return f"{name.rpartition('.')[2]}({', '.join(map(str, convert(parts.args, list[int | None])))})"


def _only(kind: Any, parts: _Reduced) -> Any:
    return convert(parts.args[:1], tuple[kind])[0]


def _time(name: str, parts: _Reduced) -> str:
    hour, minute, second, *micro = _only(bytes, parts)
    return str(datetime.time(hour % 128, minute, second, int.from_bytes(micro, "big")))


_BY_NAME: dict[str, Callable[[str, _Reduced], Any]] = {
    r"argparse\.Namespace|types\.SimpleNamespace": _fields,
    r"collections\.(OrderedDict|defaultdict|Counter)": _mapping,
    r"collections\.deque|builtins\.(frozen)?set|torch\.Size": _items,
    r"pathlib\.[\w.]*Path": _path,
    r"builtins\.(range|slice)": _call,
    r"builtins\.getattr": lambda _, parts: ".".join(convert(parts.args, tuple[str, str])),
    r"decimal\.Decimal": lambda _, parts: float(_only(str, parts)),
    r"fractions\.Fraction": _fraction,
    r"datetime\.timedelta": lambda _, parts: str(datetime.timedelta(*convert(parts.args, tuple[int, int, int]))),
    r"datetime\.time": _time,
    r"uuid\.UUID": lambda name, parts: str(uuid.UUID(int=convert(_fields(name, parts).get("int"), int))),
    r"re\._compile": lambda _, parts: _only(str, parts),
    r"functools\.partial": _partial,
    r"omegaconf\.(dictconfig\.DictConfig|listconfig\.ListConfig|nodes\.\w+)": _omegaconf,
    r"numpy\.dtype": _dtype,
    r"numpy\._?core\.multiarray\.scalar": _scalar,
    r"numpy\._?core\.multiarray\._reconstruct": _array,
    r"torch\.device": lambda _, parts: ":".join(map(str, convert(parts.args, list[str | int]))),
    r"torch\._utils\._rebuild_tensor(_v2)?": _tensor,
    r"torch\._utils\._rebuild_parameter": lambda _, parts: _only(Any, parts),
}
_READERS = [(re.compile(pattern), read) for pattern, read in _BY_NAME.items()]
