"""Read the containers that configs come in. An entry that raises becomes `Unreadable`, and the rest are read."""

import argparse
import dataclasses
import operator
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from resultstore.core.origins import is_library


class Unreadable:
    """Stands for a value that raised when it was read."""

    def __init__(self, error: Exception) -> None:
        self._cause = type(error).__name__

    def __repr__(self) -> str:
        return f"<unreadable: {self._cause}>"


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    """A mapping, or the fields of a dataclass, a namespace or a pydantic model."""
    if is_a(value, "omegaconf", "DictConfig"):
        try:
            return dict(sys.modules["omegaconf"].OmegaConf.to_container(value, resolve=True))
        except Exception:
            return dict(entries(value))
    if isinstance(value, Mapping):
        return value
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: read(getattr, value, field.name, None) for field in dataclasses.fields(value)}
    return dict(value) if is_a(value, "pydantic", "BaseModel") else None


def declared_fields(value: Any) -> dict[Any, Any] | None:
    """The fields of an attrs object, an ml_collections ConfigDict or absl's flags."""
    if (fields := getattr(type(value), "__attrs_attrs__", None)) is not None:
        return {field.name: read(getattr, value, field.name, None) for field in fields}
    if is_config_dict(value):
        return {key: read(operator.getitem, value, key) for key in value}
    return _flags(value) if is_flags(value) else None


def is_config_dict(value: object) -> bool:
    return is_a(value, "ml_collections.config_dict", "ConfigDict")


def is_flags(value: object) -> bool:
    return is_a(value, "absl.flags", "FlagValues")


def is_a(value: object, module: str, name: str) -> bool:
    """Whether the value is of a library's class, without importing that library."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def size(container: Any) -> int:
    try:
        return len(container)
    except OverflowError:
        return sys.maxsize
    except Exception:
        return 0


def entries(mapping: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    try:
        return list(mapping.items())
    except Exception:
        found = []
    try:
        for key in mapping:
            found.append((key, _entry(mapping, key)))
    except Exception as error:
        found.append(("...", Unreadable(error)))
    return found


def items(sequence: Any) -> list[Any]:
    try:
        return list(sequence)
    except Exception:
        return [_entry(sequence, index) for index in range(len(sequence))]


def read(reader: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return reader(*arguments)
    except Exception as error:
        return Unreadable(error)


def _entry(container: Any, key: Any) -> Any:
    value = read(operator.getitem, container, key)
    if type(value) is Unreadable and is_a(container, "omegaconf", "Container"):
        # As it was written: "???" or "${nowhere}".
        return read(lambda: sys.modules["omegaconf"].OmegaConf.to_container(container)[key])
    return value


def _flags(flags: Any) -> dict[str, Any]:
    """Without absl's own, and those of other libraries that were left alone: they come and go with imports."""
    foreign = {
        flag.name
        for module, defined in flags.flags_by_module_dict().items()
        for flag in defined
        if module.partition(".")[0] == "absl" or (flag.using_default_value and is_library(module))
    }
    return {flags[name].name: read(getattr, flags[name], "value") for name in flags if flags[name].name not in foreign}
